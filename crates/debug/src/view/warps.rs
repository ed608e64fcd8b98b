//! Where the lanes of each warp are, and what they wait for.

use softwarp_interp::Wait;
use softwarp_ir::GroupBarrier;
use softwarp_machine::{WARP, lanes_of};

use super::View;
use crate::protocol::{PathView, WarpView};
use crate::trace::{CtaShadow, Status, Thread};

/// The most blocks that are listed. Only blocks that wait for others are ever so many at once.
const MAX_BLOCKS: usize = 64;

impl View<'_> {
    pub(super) fn warps(&self) -> Vec<WarpView> {
        let mut shadows: Vec<&CtaShadow> = self.threads.resident().collect();
        let focus = self.cause.map(|thread| thread.cta);
        shadows.sort_by_key(|shadow| (Some(shadow.cta.number) != focus, shadow.cta.number));
        shadows.truncate(MAX_BLOCKS);
        shadows.sort_by_key(|shadow| shadow.cta.number);

        let mut warps = Vec::new();
        for shadow in shadows {
            for (number, warp) in shadow.warps.iter().enumerate().filter(|(_, warp)| warp.live != 0)
            {
                warps.push(WarpView {
                    block: shadow.cta.index,
                    number: number as u32,
                    has_begun: warp.status != Status::NotBegun,
                    paths: self.paths(shadow, number),
                });
            }
        }
        warps
    }

    fn paths(&self, shadow: &CtaShadow, warp: usize) -> Vec<PathView> {
        // Each path, with the function and the instruction that its lanes are at.
        let mut paths: Vec<(PathView, _)> = Vec::new();
        for lane in lanes_of(shadow.warps[warp].live) {
            let thread = Thread { cta: shadow.cta.number, number: warp * WARP + lane };
            let Some(frame) = self.frames(Some(thread)).ok().and_then(|all| all.first().copied())
            else {
                continue;
            };
            let place = (frame.id, frame.instruction);
            let state = self.state(shadow, thread);
            match paths.iter_mut().find(|(path, known)| *known == place && path.state == state) {
                Some((path, _)) => path.mask |= 1 << lane,
                None => paths.push((
                    PathView { mask: 1 << lane, line: frame.describe().line, state },
                    place,
                )),
            }
        }
        paths.into_iter().map(|(path, _)| path).collect()
    }

    fn state(&self, shadow: &CtaShadow, thread: Thread) -> String {
        let warp = &shadow.warps[thread.warp()];
        let is_running = self.running.lane_of(thread).is_some();
        let has_turn = self.running.mask != 0
            && (self.running.cta, self.running.warp) == (thread.cta, thread.warp());
        let path = warp.idle.iter().find(|path| path.mask >> thread.lane() & 1 != 0);
        let is_first = path.is_some_and(|path| path.mask == warp.idle[0].mask);
        let text = match (warp.status, path.and_then(|path| path.wait)) {
            (Status::NotBegun, _) => "has not begun",
            (Status::Barrier(id), _) => return format!("waits at barrier {id}"),
            (Status::Group(GroupBarrier::Warpgroup), _) => "waits for its warpgroup",
            (Status::Group(_), _) => "waits at the cluster's barrier",
            (Status::Mbarrier(address), None) => {
                return format!("waits for the mbarrier at shared offset {address}");
            }
            (Status::Spinning, _) if is_running => "running, and has been spinning in a loop",
            _ if is_running => "running",
            (_, Some(Wait::Barrier)) => "waits at a barrier for the rest of its warp",
            (_, Some(Wait::Collective | Wait::WholeWarp)) => "waits for other lanes of its warp",
            (_, Some(Wait::Turn)) => "spins in a loop, and lets other lanes run",
            _ if has_turn || !is_first => "diverged",
            (Status::Spinning, _) if shadow.is_parked => "spins in a loop that reads global memory",
            (Status::Spinning, _) => "spins in a loop",
            _ => "ready",
        };
        text.to_owned()
    }
}
