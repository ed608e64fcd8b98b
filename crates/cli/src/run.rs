//! `softwarp run`: one launch, or a job.

use std::io::Write;
use std::path::PathBuf;
use std::time::Instant;

use clap::{Args, ValueEnum};
use softwarp::Device;

use crate::checking::{self, CheckFlags};
use crate::difference::Tolerance;
use crate::error::{At, Error, Result};
use crate::flags::EngineFlags;
use crate::job::words::{self, JobArgs};
use crate::job::{self, Action, Expectation, Job, Output, Placed, Wanted};
use crate::output::Outputs;
use crate::runner::Runner;
use crate::source::Sources;
use crate::supervisor::Supervisor;
use crate::tell;

#[derive(Args, Debug)]
#[command(after_help = words::HELP)]
pub(crate) struct RunArgs {
    #[command(flatten)]
    job: JobArgs,

    /// Where the kernels run
    #[arg(long, value_enum, default_value = "cpu")]
    device: DeviceKind,

    /// Show no progress and no summary
    #[arg(long, short)]
    quiet: bool,

    /// Print all of a buffer's values, as CSV
    #[arg(long, value_name = "NAME", help_heading = "Results")]
    print: Vec<String>,

    /// Save a buffer as .npy, .csv, .png, .jpg or raw bytes
    #[arg(long, value_name = "NAME=FILE", help_heading = "Results")]
    save: Vec<String>,

    /// Fail unless a buffer ends with these values
    #[arg(long, value_name = "NAME=BUFFER", help_heading = "Results")]
    expect: Vec<String>,

    /// The folder for output files, made if need be [default: the current one]
    #[arg(long, value_name = "DIR", help_heading = "Results")]
    out: Option<PathBuf>,

    #[command(flatten)]
    tolerance: Tolerance,

    #[command(flatten)]
    engine: EngineFlags,

    #[command(flatten)]
    checks: CheckFlags,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum DeviceKind {
    /// This machine's processor
    Cpu,
    /// An NVIDIA GPU, through NVIDIA's driver
    Gpu,
}

impl RunArgs {
    /// The job, with the outputs and expectations of the flags added.
    fn job(&self) -> Result<Job> {
        let mut job = self.job.job()?;
        for buffer in &self.print {
            let item = Output { buffer: buffer.clone(), ..Output::default() };
            job.outputs.push(Placed { place: format!("--print {buffer}"), item });
        }
        for word in &self.save {
            let place = format!("--save {word}");
            let (buffer, file) = words::assignment(word).at(&place)?;
            let item =
                Output { buffer: buffer.to_owned(), file: Some(file.into()), ..Output::default() };
            job.outputs.push(Placed { place, item });
        }
        for word in &self.expect {
            let place = format!("--expect {word}");
            let (buffer, text) = words::assignment(word).at(&place)?;
            let data = words::buffer(buffer, text).at(&place).map_err(Error::into_usage)?;
            let wanted = Wanted::Values { data, at: None };
            let item = Expectation { buffer: buffer.to_owned(), wanted, tolerance: self.tolerance };
            job.expectations.push(Placed { place, item });
        }
        job.check_names().map_err(Error::into_usage)?;
        Ok(job)
    }

    pub(crate) fn run(&self) -> Result<u8> {
        let job = self.job()?;
        let config = self.checks.config()?;
        if config.watches() && matches!(self.device, DeviceKind::Gpu) {
            return Err(Error::Usage(
                "kernels can be checked, profiled and scheduled only on the CPU".to_owned(),
            ));
        }
        checking::begin(&config)?;
        // The time at a debugger's prompt is neither progress nor too long.
        let is_debugged = std::env::var_os(softwarp_debug_ui::VARIABLE).is_some();
        let limit = self.engine.timeout.filter(|_| !is_debugged);
        let supervisor = Supervisor::start(limit, self.quiet || is_debugged);
        let device = match self.device {
            DeviceKind::Cpu => {
                Device::cpu_with(&checking::options(&config, self.engine.options()))?
            }
            DeviceKind::Gpu => Device::gpu()?,
        };
        let mut runner = Runner::new(&job, device.clone(), &mut Sources::default())?;
        // Findings are reported even after a fault, which they often explain.
        let outcome = self.perform(&job, &mut runner, &device, &supervisor);
        let found = checking::conclude(&config, &device, outcome.is_err())?;
        outcome.map(|()| u8::from(found))
    }

    fn perform(
        &self,
        job: &Job,
        runner: &mut Runner<'_>,
        device: &Device,
        supervisor: &Supervisor,
    ) -> Result<()> {
        let (outputs, has_results) = self.prepare_results(job, runner, supervisor)?;

        let started = Instant::now();
        let mut frames = 0;
        let mut last_frame = None;
        runner.run(supervisor, &mut |output, array, iteration| {
            if let Some(path) = outputs.write(output, array, iteration)? {
                frames += 1;
                last_frame = Some(path);
            }
            Ok(())
        })?;
        let count = job::launch_count(&job.steps);
        let seconds = started.elapsed().as_secs_f64();
        let plural = if count == 1 { "" } else { "es" };
        self.note(format_args!("{count} launch{plural} in {seconds:.3} s on {}", device.name()));
        match last_frame {
            Some(path) if frames > 1 => {
                self.note(format_args!("wrote {frames} files, up to {}", path.display()))
            }
            Some(path) => self.note(format_args!("wrote {}", path.display())),
            None => {}
        }

        for Placed { place, item } in &job.outputs {
            let array = runner.array(&item.buffer).at(place)?;
            if let Some(path) = outputs.write(item, array, 0).at(place)? {
                self.note(format_args!("wrote {}", path.display()));
            }
        }
        if !has_results && !self.quiet {
            for name in job.buffers.iter().map(|buffer| &buffer.item.name) {
                writeln!(std::io::stdout(), "{name}: {}", runner.preview(name)?)?;
            }
        }
        self.judge(job, runner)
    }

    /// Checks that every result can be delivered, and says whether any is asked for.
    fn prepare_results<'a>(
        &'a self,
        job: &Job,
        runner: &Runner<'_>,
        supervisor: &'a Supervisor,
    ) -> Result<(Outputs<'a>, bool)> {
        let folder = self.out.as_deref().unwrap_or("".as_ref());
        std::fs::create_dir_all(folder)
            .map_err(|error| softwarp_formats::Error::from(error).in_file(folder))?;
        let mut outputs = Outputs { folder, headings: false, supervisor };
        let mut all = job.expectations.len();
        let mut printed = 0;
        let mut check = |output: &Output| {
            all += 1;
            printed += usize::from(output.file.is_none());
            outputs.check(output, runner.layout(&output.buffer).1)
        };
        for Placed { place, item } in &job.outputs {
            check(item).at(place)?;
        }
        job::each_action(&job.steps, &mut |action| match action {
            Action::Output(output) => check(output),
            _ => Ok(()),
        })?;
        for Placed { place, item } in &job.expectations {
            let (dtype, shape) = runner.layout(&item.buffer);
            item.check(dtype, shape).at(place)?;
        }
        outputs.headings = printed > 1;
        Ok((outputs, all > 0))
    }

    /// Tries every expectation, and fails with all that are not met.
    fn judge(&self, job: &Job, runner: &Runner<'_>) -> Result<()> {
        let mut failures = Vec::new();
        for Placed { place, item } in &job.expectations {
            let failure =
                runner.array(&item.buffer).and_then(|array| item.failure(&array)).at(place)?;
            failures.extend(failure.map(|failure| format!("{place}: {failure}")));
        }
        match job.expectations.len() {
            _ if !failures.is_empty() => return Err(Error::Mismatch(failures.join("\n"))),
            0 => {}
            1 => self.note(format_args!("the expectation holds")),
            count => self.note(format_args!("all {count} expectations hold")),
        }
        Ok(())
    }

    fn note(&self, message: std::fmt::Arguments<'_>) {
        if !self.quiet {
            tell(message);
        }
    }
}
