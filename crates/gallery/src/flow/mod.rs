//! Flow past bodies in two dimensions, by the lattice Boltzmann method.
//!
//! A [`Scene`] is laid on a lattice, its boundaries become rules, a [`Solver`] steps it, and
//! [`run`] writes what it finds.

mod checkpoint;
mod file;
mod history;
mod lattice;
mod rules;
mod scene;
mod shape;
mod snapshot;
mod solver;
mod stability;

use std::path::Path;
use std::time::{Duration, Instant};

use softwarp_formats::{Error as FileError, WholeFile, limits, save, write_whole};

use crate::{Error, Progress, Result, Target};
pub use checkpoint::Checkpoint;
pub use file::{Inlet, Walls};
pub use history::{History, Loads, Spread};
pub use lattice::DIRECTIONS;
pub use scene::{Body, MAX_CELLS, MAX_CORNERS, MAX_ITEMS, MAX_SAMPLED, Scene, Sensor};
pub use shape::{Mask, Point, Shape};
pub use solver::{Fields, Solver};

/// The checkpoint's name in the output folder.
pub const CHECKPOINT: &str = "checkpoint.bin";
/// How often the checkpoint and the tables are written during a run.
const SAVE_EVERY: Duration = Duration::from_secs(60);

/// What a finished run found.
#[derive(Clone, Debug, serde::Serialize)]
pub struct Summary {
    /// The last step.
    pub steps: u32,
    /// The time at that step.
    pub time: f64,
    /// The time from which the loads are taken.
    pub average_from: f64,
    /// How fast the steps ran, without the writing of files.
    #[serde(skip)]
    pub cell_updates_per_second: f64,
    /// Each body's loads.
    pub bodies: Vec<Loads>,
}

/// Runs a scene to its end, from rest or from `resume`, and writes its results into the folder
/// `out`.
///
/// A run that is interrupted leaves a checkpoint. One that diverges leaves its tables up to then.
pub fn run(
    target: &Target,
    scene: &Scene,
    out: &Path,
    resume: Option<Checkpoint>,
    progress: &mut dyn Progress,
) -> Result<Summary> {
    let mut run =
        Run { scene, out, solver: Solver::new(target, scene)?, history: History::default() };
    std::fs::create_dir_all(out).map_err(|error| FileError::from(error).in_file(out))?;
    // Find out now, and not after an hour, that the folder cannot be written.
    drop(WholeFile::create(&out.join(CHECKPOINT))?);
    if let Some(Checkpoint { step, populations, history }) = resume {
        run.solver.restore(step, &populations)?;
        run.history = history;
        // The earlier run's last sample was taken only because it ended there.
        if step < scene.steps
            && step % scene.sample_every != 0
            && run.history.last_step(scene) == Some(step)
        {
            run.history.0.truncate(run.history.0.len() - scene.columns());
        }
    }

    let cells = scene.size[0] * scene.size[1];
    // About a tenth of a second's work, so that progress shows and an interruption is heard.
    let batch = (target.choose(20_000_000, 2_000_000_000) / cells).clamp(1, 1000) as u32;
    let first = run.solver.step();
    let mut stepping = Duration::ZERO;
    let mut saved = Instant::now();
    while run.solver.step() < scene.steps {
        let step = run.solver.step();
        let started = Instant::now();
        // Stop at the next step at which anything is due.
        let intervals =
            [Some(scene.sample_every), scene.frame_every, scene.vtk_every].into_iter().flatten();
        let steps = intervals
            .map(|every| every - step % every)
            .fold(batch.min(scene.steps - step), u32::min);
        if let Err(error) = run.solver.advance(steps) {
            run.write_tables()?;
            return Err(error);
        }
        run.sample()?;
        stepping += started.elapsed();
        run.write_snapshots()?;
        progress.advance(run.solver.step().into(), Some(scene.steps.into()), "steps");
        if progress.is_interrupted() {
            run.save()?;
            return Err(Error::Interrupted);
        }
        if saved.elapsed() > SAVE_EVERY {
            run.save()?;
            saved = Instant::now();
        }
    }
    // A run that resumes at its last step still writes its results.
    if first == scene.steps {
        run.sample()?;
        run.write_snapshots()?;
    }
    run.save()?;
    Ok(Summary {
        steps: scene.steps,
        time: scene.time(scene.steps.into()),
        average_from: scene.time(scene.average_from.min(scene.steps).into()),
        cell_updates_per_second: cells as f64 * f64::from(scene.steps - first)
            / stepping.as_secs_f64().max(1e-9),
        bodies: run.history.loads(scene),
    })
}

struct Run<'a> {
    scene: &'a Scene,
    out: &'a Path,
    solver: Solver<'a>,
    history: History,
}

impl Run<'_> {
    /// Whether this step is a multiple of `every`, or the last.
    fn is_due(&self, every: Option<u32>) -> bool {
        self.solver.step() == self.scene.steps
            || every.is_some_and(|every| self.solver.step().is_multiple_of(every))
    }

    fn sample(&mut self) -> Result<()> {
        if self.is_due(Some(self.scene.sample_every))
            && self.history.last_step(self.scene) != Some(self.solver.step())
        {
            let samples = self.solver.sample()?;
            limits::reserve(&mut self.history.0, self.scene.columns())?;
            self.history.0.push(self.solver.step().into());
            self.history.0.extend(samples.as_flattened());
        }
        Ok(())
    }

    fn write_snapshots(&self) -> Result<()> {
        let frame = self.is_due(self.scene.frame_every);
        let vtk = self.is_due(self.scene.vtk_every);
        let step = self.solver.step();
        if !frame && !vtk {
            return Ok(());
        }
        let fields = self.solver.fields()?;
        if frame {
            for (name, picture) in snapshot::pictures(self.scene, &fields)? {
                save(&self.out.join(format!("{name}_{step:08}.png")), &picture)?;
            }
        }
        if vtk {
            write_whole(&self.out.join(format!("flow_{step:08}.vtk")), |out| {
                Ok(snapshot::write_vtk(out, self.scene, step, &fields)?)
            })?;
        }
        Ok(())
    }

    fn write_tables(&self) -> Result<()> {
        write_whole(&self.out.join("forces.csv"), |out| {
            Ok(self.history.write_forces(self.scene, out)?)
        })?;
        Ok(write_whole(&self.out.join("sensors.csv"), |out| {
            Ok(self.history.write_sensors(self.scene, out)?)
        })?)
    }

    fn save(&self) -> Result<()> {
        let path = self.out.join(CHECKPOINT);
        let mut file = WholeFile::create(&path)?;
        checkpoint::write(&mut file, self.scene, &self.solver, &self.history)
            .map_err(|error| error.in_file(&path))?;
        file.commit()?;
        self.write_tables()
    }
}
