//! What each instruction of a kernel is for, as far as the checker needs to know beforehand.

use rustc_hash::{FxHashMap, FxHashSet};
use softwarp_ir::analysis::{Flow, Loop};
use softwarp_ir::{Block, Function, Inst, Note, Op, Order, Terminator, Value};

/// Addresses are compared down to so many operations.
const MAX_DEPTH: u32 = 4;

/// The role of one site.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Role {
    /// It is a strong read, and a loop goes round until it gives the right value.
    pub(crate) polls: bool,
    /// It is an `ld.global.nc`.
    pub(super) is_non_coherent: bool,
    /// It is the store of a `cp.async`.
    pub(super) is_small_copy: bool,
}

/// The role of each instruction and terminator, in the order of the sites.
pub(crate) fn roles(body: &Function) -> Vec<Role> {
    let insts = || body.blocks.values().flat_map(|block| &block.insts);
    let polls = insts().any(is_strong_read).then(|| Polls::new(body));
    let mut roles = Vec::new();
    for block in body.blocks.values() {
        let mut follows_note = false;
        for inst in &block.insts {
            roles.push(Role {
                polls: polls.as_ref().is_some_and(|polls| polls.contains(inst)),
                is_non_coherent: follows_note,
                is_small_copy: matches!(inst.op, Op::Store(it) if it.order == Order::Async),
            });
            follows_note = inst.op == Op::Note(Note::NonCoherent);
        }
        roles.push(Role::default());
    }
    roles
}

fn is_strong_read(inst: &Inst) -> bool {
    match inst.op {
        Op::Load(access) => access.order.is_strong(),
        Op::Atomic(..) => true,
        _ => false,
    }
}

/// Where a value comes from.
#[derive(Clone, Copy)]
enum Definition<'a> {
    Result(Block, &'a Inst),
    Parameter(Block, usize),
}

/// The strong reads on which the exit of a loop around them depends, found by backward slicing.
struct Polls<'a> {
    body: &'a Function,
    definitions: FxHashMap<Value, Definition<'a>>,
    predecessors: FxHashMap<Block, Vec<Block>>,
    found: Vec<&'a Inst>,
}

impl<'a> Polls<'a> {
    fn new(body: &'a Function) -> Self {
        let mut polls = Self {
            body,
            definitions: FxHashMap::default(),
            predecessors: FxHashMap::default(),
            found: Vec::new(),
        };
        for (block, data) in &body.blocks {
            for (index, &param) in data.params.iter().enumerate() {
                polls.definitions.insert(param, Definition::Parameter(block, index));
            }
            for inst in &data.insts {
                for &result in &inst.results {
                    polls.definitions.insert(result, Definition::Result(block, inst));
                }
            }
            for successor in data.successors() {
                polls.predecessors.entry(successor).or_default().push(block);
            }
        }
        let flow = Flow::new(body);
        for around in body.blocks.keys().filter_map(|block| flow.headed_by(block)) {
            polls.slice(around);
        }
        polls
    }

    fn condition(&self, block: Block) -> Option<Value> {
        match self.body.blocks[block].terminator {
            Terminator::Branch(condition, _) => Some(condition),
            _ => None,
        }
    }

    fn before(&self, block: Block) -> &[Block] {
        self.predecessors.get(&block).map_or(&[], Vec::as_slice)
    }

    fn slice(&mut self, around: Loop) {
        let blocks = &self.body.blocks;
        let leaves = |&block: &Block| blocks[block].successors().any(|to| !around.contains(to));
        let exits = around.blocks().filter(leaves);
        let mut next: Vec<Value> = exits.filter_map(|block| self.condition(block)).collect();
        let mut seen = FxHashSet::default();
        while let Some(value) = next.pop() {
            match self.definitions.get(&value).copied() {
                _ if !seen.insert(value) => {}
                Some(Definition::Result(block, inst)) if around.contains(block) => {
                    if is_strong_read(inst) {
                        self.found.push(inst);
                    } else {
                        next.extend(&inst.args);
                    }
                }
                Some(Definition::Parameter(block, index)) if around.contains(block) => {
                    for &from in self.before(block) {
                        let edges = blocks[from].terminator.edges().iter();
                        let arriving = edges.filter(|edge| edge.to == block);
                        next.extend(arriving.map(|edge| edge.args[index]));
                        // After an `if`, the value also tells which way that went.
                        if block != around.header {
                            let deciders = self.before(from).iter().chain([&from]);
                            next.extend(deciders.filter_map(|&decider| self.condition(decider)));
                        }
                    }
                }
                _ => {}
            }
        }
    }

    /// Compilers peel a loop's first turn, so a read of the same address as a poll is one too.
    fn contains(&self, inst: &Inst) -> bool {
        let is_twin =
            |poll: &&Inst| poll.op == inst.op && self.is_same(poll.args[0], inst.args[0], 0);
        is_strong_read(inst) && self.found.iter().any(is_twin)
    }

    /// Whether two values are computed alike from the same values.
    fn is_same(&self, a: Value, b: Value, depth: u32) -> bool {
        let constant = |value| self.body.values.constant(value);
        if a == b || (constant(a).is_some() && constant(a) == constant(b)) {
            return true;
        }
        match (self.definitions.get(&a), self.definitions.get(&b)) {
            (Some(Definition::Result(_, a)), Some(Definition::Result(_, b))) => {
                let mut operands = a.args.iter().zip(&b.args);
                depth < MAX_DEPTH
                    && a.op == b.op
                    && a.op.is_pure()
                    && operands.all(|(&a, &b)| self.is_same(a, b, depth + 1))
            }
            _ => false,
        }
    }
}
