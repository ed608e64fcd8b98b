//! `--check` and `--profile`: their flags, and showing their results when `run` or `exec` is over.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitStatus;

use clap::Args;
use softwarp::{Device, Options};
use softwarp_check::{Config, Report, Suppressions};
use tempfile::TempDir;

use crate::error::{Error, Result};
use crate::tell;

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Checking and profiling")]
pub(crate) struct CheckFlags {
    /// Look for bad accesses, uninitialised memory, races, and misused barriers
    #[arg(long)]
    check: bool,

    /// Check, and also report races between volatile accesses, and locks without a fence
    #[arg(long)]
    strict: bool,

    /// Run streams, blocks and warps in another legal order, which this number chooses
    #[arg(long, value_name = "SEED")]
    schedule: Option<u64>,

    /// Leave out the findings that this file's rules match
    #[arg(long, value_name = "FILE")]
    suppress: Option<PathBuf>,

    /// Count each line's instructions, active lanes, sectors and bank conflicts
    #[arg(long)]
    profile: bool,

    /// Write the findings, and any profile, as JSON
    #[arg(long, value_name = "FILE.json")]
    report: Option<PathBuf>,

    /// Write the profile as a web page, beside the source
    #[arg(long, value_name = "FILE.html")]
    html: Option<PathBuf>,

    /// Write line coverage in lcov's format
    #[arg(long, value_name = "FILE")]
    lcov: Option<PathBuf>,
}

impl CheckFlags {
    /// What the flags ask for, and the `SOFTWARP_*` variables where they are silent.
    pub(crate) fn config(&self) -> Result<Config> {
        let usual = Config::from_variables(|name| std::env::var_os(name))?;
        Ok(Config {
            check: self.check || usual.check,
            strict: self.strict || usual.strict,
            schedule: self.schedule.or(usual.schedule),
            profile: self.profile || usual.profile,
            suppress: self.suppress.clone().or(usual.suppress),
            report: self.report.clone().or(usual.report),
            html: self.html.clone().or(usual.html),
            lcov: self.lcov.clone().or(usual.lcov),
            ..usual
        })
    }
}

/// Writes empty results, so that a bad path or rule shows before any work, and no stale report
/// outlives a failure.
pub(crate) fn begin(config: &Config) -> Result<()> {
    config.suppress.as_deref().map(Suppressions::load).transpose()?;
    Ok(Report::default().save(config)?)
}

/// Adds what `config` asks for to a device's options.
pub(crate) fn options(config: &Config, mut options: Options) -> Options {
    if let Some(file) = &config.suppress {
        options = options.suppressions(file);
    }
    if let Some(file) = &config.report {
        options = options.report(file);
    }
    if let Some(seed) = config.schedule {
        options = options.schedule(seed);
    }
    options.check(config.checks()).strict(config.strict).profile(config.profiles())
}

/// Shows and saves what a device of our own has found and counted, and says whether there is a
/// finding.
pub(crate) fn conclude(config: &Config, device: &Device, has_failed: bool) -> Result<bool> {
    let profile = device.profile();
    let findings = device.findings();
    for (file, text) in [
        (&config.html, softwarp::Profile::to_html as fn(&_) -> _),
        (&config.lcov, softwarp::Profile::to_lcov),
    ] {
        if let Some(file) = file {
            softwarp_formats::write_whole(file, |out| {
                Ok(out.write_all(text(&profile).as_bytes())?)
            })?;
        }
    }
    if config.profile {
        tell(format_args!("{profile}"));
    }
    for finding in findings.iter() {
        tell(format_args!("{finding}"));
    }
    if config.checks() {
        tell(format_args!("{}", Report::tally(findings.len(), has_failed)));
    }
    Ok(!findings.is_empty())
}

/// Gathers the results of every process that a command starts.
pub(crate) struct Supervision {
    config: Config,
    journal: TempDir,
}

impl Supervision {
    /// Makes the folder in which the processes leave their results.
    pub(crate) fn start(config: Config) -> Result<Self> {
        begin(&config)?;
        let journal = tempfile::Builder::new().prefix("softwarp-").tempdir();
        let journal = journal
            .map_err(|error| Error::input(format!("cannot make a folder for findings: {error}")))?;
        Ok(Self { config, journal })
    }

    /// The variables that the command needs.
    pub(crate) fn variables(&self) -> Vec<(&'static str, OsString)> {
        Config { journal: Some(self.journal.path().to_owned()), ..self.config.clone() }.variables()
    }

    /// Shows and saves the results, however the command ended, and says whether there is a finding.
    pub(crate) fn finish(self, status: ExitStatus) -> Result<bool> {
        let was_killed = status.code().is_none();
        let report = Report { was_killed, ..Report::from_journal(self.journal.path())? };
        let text = report.text(&self.config);
        if !text.is_empty() {
            tell(format_args!("{}", text.trim_end()));
        }
        report.save(&self.config)?;
        Ok(!report.findings.is_empty())
    }
}
