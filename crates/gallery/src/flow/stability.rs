//! The limits within which the method is stable, and advice for a scene that is beyond them.

use softwarp_formats::{Error, Result, limits};

use super::{Inlet, Scene};

/// The fastest surface or flow through a gap, in cells a step. Vortices are faster still, and sound
/// moves at 0.577.
const MAX_SPEED: f64 = 0.25;
/// The greatest Reynolds number of one cell at that speed. Beyond it, noise between neighbouring
/// cells grows.
const MAX_CELL_REYNOLDS: f64 = 50.0;
/// The greatest viscosity, in cells squared a step. Beyond it, the fluid slips along walls.
const MAX_VISCOSITY: f64 = 0.5;

impl Scene {
    /// The lattice's height over the fluid's height in the column that the bodies narrow most.
    fn narrowing(&self) -> Result<f64> {
        let [width, height] = self.size;
        let mut solid = limits::try_vec(false, width * height)?;
        let mut open = limits::try_vec(height, width)?;
        for body in &self.bodies {
            body.shape.each_cell(self.size, |cell| {
                if !solid[cell] {
                    solid[cell] = true;
                    open[cell % width] -= 1;
                }
            });
        }
        // A channel that is shut has an error of its own.
        let narrowest =
            open.into_iter().min().filter(|&cells| cells > 0 && self.inlet != Inlet::Closed);
        Ok(narrowest.map_or(1.0, |cells| height as f64 / cells as f64))
    }

    /// The fastest that a body's surface moves, or the inflow where the channel is `narrowing`
    /// times narrower.
    pub(super) fn peak_speed(&self, narrowing: f64) -> f64 {
        let inflow =
            narrowing * self.speed * if self.inlet == Inlet::Parabolic { 1.5 } else { 1.0 };
        let surfaces = self
            .bodies
            .iter()
            .filter(|body| body.spin != 0.0)
            .map(|body| body.spin.abs() * body.shape.reach(body.pivot));
        surfaces.fold(inflow, f64::max)
    }

    /// Refuses a scene that would diverge, at the line of the key that the advice is about.
    pub(super) fn check_stability(&self, speed_line: usize, reynolds_line: usize) -> Result<()> {
        // Rounds a limit down to two digits, so that following the advice is enough.
        let at_most = |limit: f64| {
            let unit = 10f64.powf(limit.log10().floor() - 1.0);
            ((limit / unit).floor() * unit) as f32
        };
        let peak = self.peak_speed(self.narrowing()?);
        // A scene that is exactly at a limit passes, whatever the rounding.
        let slack = 1.0 + 1e-6;
        let unstable = |line: usize, message: String| {
            Err(Error::invalid(format!("this scene would be unstable: {message}")).at_line(line))
        };
        if peak > MAX_SPEED * slack {
            let speed = at_most(self.speed * MAX_SPEED / peak);
            let message = format!(
                "a surface or the flow through the narrowest gap moves {peak:.3} cells a step, \
                 and the limit is {MAX_SPEED}; set `speed` to {speed} or less"
            );
            return unstable(speed_line, message);
        }
        let cell_reynolds = peak / self.viscosity;
        if cell_reynolds > MAX_CELL_REYNOLDS * slack {
            let excess = cell_reynolds / MAX_CELL_REYNOLDS;
            let length = (self.length * excess).ceil();
            let reynolds = at_most(self.speed * self.length / self.viscosity / excess);
            let message = format!(
                "one cell's Reynolds number is {cell_reynolds:.0}, and the limit is \
                 {MAX_CELL_REYNOLDS}; enlarge the scene until `length` is {length} cells, or \
                 lower `reynolds` to {reynolds}"
            );
            return unstable(reynolds_line, message);
        }
        if self.viscosity > MAX_VISCOSITY * slack {
            let speed = at_most(self.speed * MAX_VISCOSITY / self.viscosity);
            let message = format!(
                "the viscosity is {:.3} cells squared a step, and the limit is {MAX_VISCOSITY}; \
                 set `speed` to {speed} or less",
                self.viscosity
            );
            return unstable(speed_line, message);
        }
        Ok(())
    }
}
