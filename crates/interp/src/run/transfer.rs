//! Describes a warp in the terms of the IR, and takes one up from such a description.

use softwarp_ir::analysis::Liveness;
use softwarp_machine::{self as machine, Turns, WarpState};

use super::{Core, Path};

impl Core<'_> {
    pub(crate) fn save(&self, liveness: &Liveness) -> WarpState {
        let paths = self.paths();
        let waiting = paths.waiting().iter().map(|&(path, _)| path);
        let turns = paths.turns.iter().zip(self.code.yields.wait_loops());
        WarpState {
            paths: paths
                .ready()
                .chain(waiting)
                .map(|path| self.save_path(path, liveness))
                .collect(),
            turns: turns
                .map(|(&taken, wait_loop)| Turns { taken, budget: wait_loop.budget })
                .collect(),
        }
    }

    fn save_path(&self, path: Path, liveness: &Liveness) -> machine::Path {
        let site = self.code.site_before(path.pc);
        let live = liveness.before(&self.code.kernel.body, site.block, site.index);
        let with_lanes = |value| (value, *self.registers.lanes(self.code.slots[value]));
        machine::Path { site, mask: path.mask, values: live.into_iter().map(with_lanes).collect() }
    }

    pub(crate) fn adopt(&mut self, saved: &WarpState) {
        let code = self.code;
        let live = saved.paths.iter().fold(0, |live, path| live | path.mask);
        let paths = self.paths_mut();
        let frame = paths.frame;
        paths.reset(live, saved.turns.len());
        paths.frame = frame;
        paths.spun_at = code.pc_of(saved.paths[0].site);
        for (turns, saved) in paths.turns.iter_mut().zip(&saved.turns) {
            *turns = saved.taken;
        }
        for path in &saved.paths {
            self.paths_mut().add(Path { pc: code.pc_of(path.site), mask: path.mask });
            for (value, lanes) in &path.values {
                // What the whole CTA shares was computed when it started.
                let slot = code.slots[*value];
                if !slot.is_common() {
                    self.registers.set_lanes(
                        slot,
                        code.kernel.body.values.ty(*value),
                        path.mask,
                        lanes,
                    );
                }
            }
        }
    }
}
