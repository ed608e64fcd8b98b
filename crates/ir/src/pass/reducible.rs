//! Makes control flow reducible without copying code: a cycle with several entries gets one header,
//! which dispatches on a variable that every edge to an old entry sets.

use super::TooLarge;
use super::components::components;
use super::demote::demote;
use crate::analysis::{Predecessors, predecessors};
use crate::{Block, Builder, EntityRef, Function, Terminator, Type};
use rustc_hash::FxHashMap;

/// Several passes take time in proportion to the depth of loops.
const MAX_LOOP_DEPTH: u64 = 256;

pub(super) fn make_reducible(mut function: Function) -> Result<Function, TooLarge> {
    remove_unreachable_edges(&mut function);
    let from = predecessors(&function);
    let irreducible = irreducible_cycles(&function, &from)?;
    if irreducible.is_empty() {
        return Ok(function);
    }

    // The new headers change which blocks dominate which, so no value may cross a block.
    demote(&mut function, |_, _| true);
    let mut builder = Builder::resume(function, Block::ENTRY);
    for entries in irreducible {
        builder.loc = builder.function.blocks[entries[0]].loc;
        let header = builder.new_block();
        let label = builder.var(Type::B32);
        for (number, &entry) in entries.iter().enumerate() {
            // A landing shared by edges from inside and outside the cycle would be a second way in.
            for &source in &from[entry] {
                let landing = builder.new_block();
                builder.switch_to(landing);
                let number = builder.b32(number as u32);
                builder.set(label, number);
                builder.jump(header);
                let edges = builder.function.blocks[source].terminator.edges_mut();
                for edge in edges.iter_mut().filter(|edge| edge.to == entry) {
                    edge.to = landing;
                }
            }
        }
        builder.switch_to(header);
        let label = builder.get(label);
        builder.dispatch(label, &entries);
    }
    Ok(builder.function)
}

/// The entries of each cycle that has several.
fn irreducible_cycles(
    function: &Function,
    from: &Predecessors,
) -> Result<Vec<Vec<Block>>, TooLarge> {
    // Each cycle is found as it would be once those around it are mended, as mending only cuts
    // edges to entries.
    let mut irreducible: Vec<Vec<Block>> = Vec::new();
    let mut regions: Vec<(Vec<Block>, u64)> = vec![(function.blocks.keys().collect(), 0)];
    while let Some((region, depth)) = regions.pop() {
        TooLarge::check("loops within each other", depth, MAX_LOOP_DEPTH)?;
        let number: FxHashMap<Block, usize> = region.iter().copied().zip(0..).collect();
        let within = |node: usize| {
            function.blocks[region[node]].successors().filter_map(|to| number.get(&to).copied())
        };
        for mut cycle in components(region.len(), 0..region.len(), within)
            .into_iter()
            .filter(|found| found.len() > 1)
        {
            cycle.sort_unstable();
            let inside = |block: &Block| {
                number.get(block).is_some_and(|node| cycle.binary_search(node).is_ok())
            };
            let (entries, rest): (Vec<Block>, Vec<Block>) = cycle
                .iter()
                .map(|&node| region[node])
                .partition(|&block| !from[block].iter().all(inside));
            if entries.len() > 1 {
                irreducible.push(entries);
            }
            // Without its entries, what is left of the cycle holds the cycles nested in it.
            regions.push((rest, depth + 1));
        }
    }
    Ok(irreducible)
}

/// Empties the blocks that nothing reaches, whose edges would count as entries.
fn remove_unreachable_edges(function: &mut Function) {
    let mut reached = vec![false; function.blocks.len()];
    let mut work = vec![Block::ENTRY];
    while let Some(block) = work.pop() {
        if !std::mem::replace(&mut reached[block.index()], true) {
            work.extend(function.blocks[block].successors());
        }
    }
    for (data, _) in function.blocks.values_mut().zip(reached).filter(|&(_, reached)| !reached) {
        data.insts.clear();
        data.terminator = Terminator::Exit;
    }
}
