//! `softwarp compare`: the same launch or job on two devices, and how their buffers differ.

use std::io::Write;

use clap::{Args, ValueEnum};
use serde::Serialize;
use softwarp::{Device, Engine};

use crate::difference::{Difference, Tolerance};
use crate::error::{At, Error, Result};
use crate::flags::EngineFlags;
use crate::job::words::{self, JobArgs};
use crate::output;
use crate::runner::Runner;
use crate::source::Sources;
use crate::supervisor::Supervisor;

#[derive(Args, Debug)]
#[command(after_help = words::HELP)]
pub(crate) struct CompareArgs {
    #[command(flatten)]
    job: JobArgs,

    /// What gives the reference values
    #[arg(long, value_enum, default_value = "gpu")]
    against: Reference,

    /// Print the report as JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    tolerance: Tolerance,

    #[command(flatten)]
    engine: EngineFlags,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Reference {
    /// An NVIDIA GPU
    Gpu,
    /// The CPU's interpreter
    Interp,
}

#[derive(Serialize)]
struct Report {
    version: u32,
    device: String,
    reference: String,
    agree: bool,
    buffers: Vec<BufferReport>,
}

#[derive(Serialize)]
struct BufferReport {
    name: String,
    #[serde(rename = "type")]
    dtype: String,
    shape: Vec<usize>,
    #[serde(skip)]
    layout: String,
    #[serde(flatten)]
    difference: Difference,
}

impl CompareArgs {
    pub(crate) fn run(&self) -> Result<()> {
        let job = self.job.job()?;
        let reference = match self.against {
            Reference::Gpu => Device::gpu()?,
            Reference::Interp => {
                Device::cpu_with(&self.engine.options().engine(Engine::Interpreter))?
            }
        };
        let cpu = Device::cpu_with(&self.engine.options())?;
        let supervisor = Supervisor::start(self.engine.timeout, false);
        let mut sources = Sources::default();
        // The CPU goes first: it names the line of a fault, where a GPU only says that there was
        // one.
        let mut run_on = |device: &Device| {
            let mut runner = Runner::new(&job, device.clone(), &mut sources)?;
            runner.run(&supervisor, &mut |_, _, _| Ok(())).map(|()| runner)
        };
        let ours = run_on(&cpu)?;
        let theirs = run_on(&reference).at(reference.name())?;

        let mut buffers = Vec::new();
        for name in job.buffers.iter().map(|buffer| &buffer.item.name) {
            let (dtype, shape) = ours.layout(name);
            buffers.push(BufferReport {
                name: name.clone(),
                dtype: dtype.to_string(),
                shape: shape.to_vec(),
                layout: output::layout(dtype, shape),
                difference: Difference::of(
                    &ours.array(name)?,
                    0,
                    &theirs.array(name)?,
                    self.tolerance,
                ),
            });
        }
        let failing =
            buffers.iter().filter(|buffer| buffer.difference.beyond_tolerance > 0).count();
        let report = Report {
            version: 1,
            device: cpu.name(),
            reference: reference.name(),
            agree: failing == 0,
            buffers,
        };
        if self.json {
            crate::print_json(&report)?
        } else {
            report.print()?
        }
        if report.agree {
            return Ok(());
        }
        let all = report.buffers.len();
        Err(Error::Mismatch(format!(
            "{failing} of {all} buffers differ by more than --ulps, --abs and --rel allow"
        )))
    }
}

impl Report {
    fn print(&self) -> std::io::Result<()> {
        let mut out = std::io::stdout().lock();
        writeln!(out, "{} against {}", self.device, self.reference)?;
        for BufferReport { name, layout, difference, .. } in &self.buffers {
            let Difference { values, differing, beyond_tolerance, max_abs, .. } = difference;
            if *differing == 0 {
                writeln!(out, "{name}: {layout}, equal")?;
                continue;
            }
            write!(
                out,
                "{name}: {layout}, {differing} of {values} values differ, by at most \
                 {max_abs:.3e}; "
            )?;
            writeln!(out, "{beyond_tolerance} beyond the tolerance{}", difference.examples())?;
        }
        Ok(())
    }
}
