//! Passes a half-run block to the interpreter, which can let lanes wait for each other in any way.

use super::{Compiled, Context, EXITED, FIRST_HANDOVER, LIVE, PLACE};
use softwarp_interp::{Interpreter, WarpState};
use softwarp_ir::{self as ir, Value};
use softwarp_machine::{Block, Lanes, Launch, Outcome};

/// A place where compiled code may give up, with the frame offsets of the masks that it saves there.
pub struct Handover {
    /// The instruction that the active lanes are about to run.
    pub place: (ir::Block, usize),
    pub mask: u32,
    /// The blocks at which other lanes may wait.
    pub waiting: Vec<(ir::Block, u32)>,
}

impl Compiled {
    #[cold]
    pub(super) fn hand_over(
        &self,
        status: u32,
        context: &Context,
        frames: &[u8],
        launch: &Launch,
        block: &mut Block,
    ) -> Outcome {
        let (map, body) = (&self.map, &self.kernel.body);
        let bytes = |warp: usize, offset: u32| {
            &frames[warp * map.frame_size() as usize + offset as usize..]
        };
        let word =
            |warp, offset| bytes(warp, offset).first_chunk().copied().map_or(0, u32::from_ne_bytes);
        let handover =
            status.checked_sub(FIRST_HANDOVER).map(|number| &map.handovers[number as usize]);
        // The warps before this one have had their turn in this round, and those after it have not.
        let current = if handover.is_some() { context.warp as usize } else { launch.warps() };
        let place = |warp| match map.barriers.is_empty() {
            true if warp < current => EXITED,
            true => 0,
            false => word(warp, PLACE),
        };
        let barrier = |warp| map.barriers.get(place(warp).checked_sub(1)? as usize).copied();
        let state = |warp: usize| match (handover.filter(|_| warp == current), barrier(warp)) {
            (Some(Handover { place: (at, index), mask, waiting }), _) => {
                let waiting = waiting
                    .iter()
                    .map(|&(at, mask)| (word(warp, mask), at, 0))
                    .filter(|&(lanes, ..)| lanes != 0);
                WarpState {
                    live: word(warp, LIVE),
                    at: waiting.chain([(word(warp, *mask), *at, *index)]).collect(),
                }
            }
            (None, Some((at, index))) => {
                let live = word(warp, LIVE);
                WarpState { live, at: vec![(live, at, index + usize::from(warp > current))] }
            }
            (None, None) if place(warp) == EXITED => WarpState { live: 0, at: Vec::new() },
            (None, None) => WarpState {
                live: launch.lanes(warp),
                at: vec![(launch.lanes(warp), ir::Block::ENTRY, 0)],
            },
        };
        let mut fill = |warp: usize, value: Value, lanes: &mut Lanes| {
            let released = barrier(warp).filter(|_| warp > current);
            if released
                .is_some_and(|(at, index)| body.blocks[at].insts[index].results.contains(&value))
            {
                *lanes = Lanes::from_b32(|_| context.votes);
            } else if let Some((offset, layout)) = map.slots[value] {
                let stored = bytes(warp, offset)[..layout.size() as usize].as_chunks().0;
                lanes
                    .b64_mut()
                    .iter_mut()
                    .zip(stored)
                    .for_each(|(cell, &bytes)| *cell = u64::from_ne_bytes(bytes));
                layout.expand(lanes);
            }
        };
        let warps: Vec<WarpState> = (0..launch.warps()).map(state).collect();
        self.interpreter
            .get_or_init(|| Interpreter::new(&self.kernel, self.simd))
            .adopt(launch, block, &warps, &mut fill)
    }
}
