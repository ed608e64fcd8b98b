//! Takes over a block that compiled code has begun.

use std::sync::Arc;

use softwarp_ir::analysis::Liveness;
use softwarp_ir::{self as ir, Value};
use softwarp_machine::{Block, Lanes, Launch, Mask, Outcome};

use super::{Path, turn};
use crate::Site;
use crate::code::Code;

/// Where the lanes of one warp of a half-run block are.
#[derive(Clone, Debug, Default)]
pub struct WarpState {
    /// The lanes that have not exited.
    pub live: Mask,
    /// Sets of lanes, which together are `live`, each with the block and the index there of the instruction that it is
    /// about to run. A warp that waits at a barrier is about to run it again.
    pub at: Vec<(Mask, ir::Block, usize)>,
}

pub(crate) fn adopt(
    code: &Arc<Code>,
    liveness: &Liveness,
    launch: &Launch,
    block: &mut Block,
    warps: &[WarpState],
    fill: &mut dyn FnMut(usize, Value, &mut Lanes),
) -> Outcome {
    let (body, mut lanes) = (&code.kernel.body, Lanes::ZERO);
    turn(code, launch, block, |core| {
        core.begin(code);
        for (number, warp) in warps.iter().enumerate() {
            core.state.warps[number].live = warp.live;
            if warp.live == 0 {
                core.state.live &= !(1 << number);
                continue;
            }
            core.switch_to(number);
            for &(mask, block, index) in warp.at.iter().filter(|at| at.0 != 0) {
                // What the block shares has just been computed again.
                for value in liveness
                    .before(body, block, index)
                    .into_iter()
                    .filter(|&value| !code.slots[value].is_common())
                {
                    fill(number, value, &mut lanes);
                    core.registers.set_lanes(
                        code.slots[value],
                        body.values.ty(value),
                        mask,
                        &lanes,
                    );
                }
                core.paths_mut().add(Path { pc: code.pc_of(Site { block, index }), mask });
            }
        }
    })
}
