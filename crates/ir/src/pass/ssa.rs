//! Turns variables into values.
//!
//! A read looks back for what reaches it, and makes a parameter where ways may disagree (Braun et
//! al., "Simple and efficient construction of static single assignment form"). Blocks are in a
//! preorder of the dominator tree, so the search jumps over all blocks since the last write at
//! once: its cost does not grow with the length of a live range.
//!
//! A value that leaves the loop that made it always passes through a parameter (LCSSA). Lanes leave
//! in different iterations, and the parameter is where each keeps its own last value.

use super::TooLarge;
use super::demote::demote;
use crate::analysis::{Flow, Loop};
use crate::{Block, EntityRef, Function, Op, SecondaryMap, Value, Var};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::collections::VecDeque;

/// The most values that all edges may pass. Many variables at a join of many edges need their
/// product.
const MAX_ARGUMENTS: u64 = 1 << 24;

/// A block that writes a variable, and what it leaves there once the sweep has passed.
type Writer = (Block, Option<Value>);

struct Search {
    flow: Flow,
    /// For each variable, from the lowest.
    writers: SecondaryMap<Var, SmallVec<[Writer; 1]>>,
    /// What a variable holds at the start of a block.
    found: FxHashMap<(Var, Block), Value>,
    /// Parameters that still lack their arguments, in the order of their making.
    open: VecDeque<(Var, Block)>,
}

impl Search {
    fn new(function: &Function) -> Search {
        let mut search = Search {
            flow: Flow::new(function),
            writers: SecondaryMap::new(),
            found: FxHashMap::default(),
            open: VecDeque::new(),
        };
        for (block, data) in &function.blocks {
            for inst in &data.insts {
                if let Op::Set(var) = inst.op
                    && search.writers[var].last() != Some(&(block, None))
                {
                    search.writers[var].push((block, None));
                }
            }
        }
        search
    }

    /// The last block before this one that writes the variable, and the first from it on.
    fn writers_around(&self, var: Var, block: Block) -> (Option<Block>, Option<Block>) {
        let writers = &self.writers[var];
        let (earlier, later) =
            writers.split_at(writers.partition_point(|&(writer, _)| writer < block));
        (earlier.last().map(|writer| writer.0), later.first().map(|writer| writer.0))
    }

    /// The place for what a block writes to a variable, if it writes it.
    fn written(&mut self, var: Var, block: Block) -> Option<&mut Option<Value>> {
        let index = self.writers[var].binary_search_by_key(&block, |&(writer, _)| writer).ok()?;
        Some(&mut self.writers[var][index].1)
    }

    /// What a variable holds after as much of a block as the sweep has passed.
    fn read(&mut self, function: &mut Function, var: Var, mut block: Block) -> Value {
        let mut passed = Vec::new();
        let value = loop {
            if let Some(&mut Some(value)) = self.written(var, block) {
                break value;
            }
            // The value can have changed after the last writer, or at the header of a loop that
            // writes the variable further on. With neither, it is still 0.
            let (last, next) = self.writers_around(var, block);
            let rewrites = |around: &Loop| next.is_some_and(|next| around.contains(next));
            let header = self.flow.loops_around(block).find(rewrites).map(|around| around.header);
            let Some(since) = header.max(last.map(|last| Block::new(last.index() + 1))) else {
                break function.values.intern(function.vars[var], 0);
            };
            // Nothing writes the variable on any way from here to the block.
            let top = self.flow.first_dominator_from(since, block);
            if let Some(&value) = self.found.get(&(var, top)) {
                break value;
            }
            passed.push(top);
            // A parameter (a phi) is needed at that header, at a loop's exit, and at a join that a
            // write since the common dominator may reach by only some ways.
            let parent = self.flow.parent(top);
            let escapes = self.flow.headed_by(parent).is_some_and(|left| !left.contains(top));
            let joins = self.flow.predecessors[top].get(1).is_some_and(|&second| second < top);
            if header == Some(top) || escapes || joins && last > Some(parent) {
                let param = function.values.fresh(function.vars[var]);
                function.blocks[top].params.push(param);
                self.open.push_back((var, top));
                break param;
            }
            block = parent;
        };
        self.found.extend(passed.into_iter().map(|top| ((var, top), value)));
        value
    }

    /// Gives each new parameter its arguments. Looking for those can open more parameters.
    fn pass_arguments(&mut self, function: &mut Function) -> Result<(), TooLarge> {
        let mut arguments = 0;
        while let Some((var, block)) = self.open.pop_front() {
            let mut sources = self.flow.predecessors[block].clone();
            arguments += sources.len() as u64;
            TooLarge::check("values passed between blocks", arguments, MAX_ARGUMENTS)?;
            sources.dedup();
            for source in sources {
                let value = self.read(function, var, source);
                let edges = function.blocks[source].terminator.edges_mut();
                for edge in edges.iter_mut().filter(|edge| edge.to == block) {
                    edge.args.push(value);
                }
            }
        }
        Ok(())
    }
}

pub(super) fn build_ssa(function: &mut Function) -> Result<(), TooLarge> {
    let mut search = Search::new(function);
    let mut alias: SecondaryMap<Value, Option<Value>> = SecondaryMap::new();
    for block in function.blocks.keys() {
        let mut insts = std::mem::take(&mut function.blocks[block].insts);
        insts.retain_mut(|inst| {
            for arg in inst.args.iter_mut() {
                *arg = alias[*arg].unwrap_or(*arg);
            }
            match inst.op {
                Op::Get(var) => alias[inst.results[0]] = Some(search.read(function, var, block)),
                Op::Set(var) => {
                    let place = search.written(var, block).expect("every writer was listed");
                    *place = Some(inst.args[0]);
                }
                _ => return true,
            }
            false
        });
        function.blocks[block].insts = insts;
        function.blocks[block].terminator.map_uses(|value| alias[value].unwrap_or(value));
    }
    search.pass_arguments(function)?;
    function.vars.clear();
    Ok(())
}

/// Restores LCSSA form: the parameters at loops' exits, which simplifying removes.
pub(super) fn close_loops(function: &mut Function) -> Result<(), TooLarge> {
    let flow = Flow::new(function);
    if demote(function, |home, user| {
        flow.innermost(home).is_some_and(|inner| !inner.contains(user))
    }) {
        build_ssa(function)?;
    }
    Ok(())
}
