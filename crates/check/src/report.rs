//! All results of a run, and the files that hold them.

use std::fmt::Write as _;
use std::io::Write as _;
use std::path::Path;

use serde::Serialize;
use softwarp_atomic_file::Replacement;

use crate::profile::Profile;
use crate::sources::Sources;
use crate::{Config, Error, Finding};

/// What was found and counted.
#[derive(Clone, Debug, Default)]
pub struct Report {
    /// The findings, in the order in which they were first seen.
    pub findings: Vec<Finding>,
    /// How many more a suppression file hid.
    pub suppressed: u64,
    /// How many more were past [`crate::MAX_FINDINGS`].
    pub omitted: u64,
    /// How often a launch or other work faulted or was stopped.
    pub failures: u64,
    /// Whether a signal ended the program.
    pub was_killed: bool,
    /// The profile, which is empty unless one was asked for.
    pub profile: Profile,
}

#[derive(Serialize)]
struct Json<'a> {
    version: u32,
    findings: &'a [Finding],
    suppressed: u64,
    omitted: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    failures: Option<u64>,
    #[serde(skip_serializing_if = "Profile::is_empty")]
    profile: &'a Profile,
}

/// The text of some findings, with an empty line after each.
pub(crate) fn render(findings: &[Finding]) -> String {
    let mut text = String::new();
    let mut sources = Sources::default();
    for finding in findings {
        // Writing to a string cannot fail.
        _ = finding.render(&mut text, &mut sources).and_then(|()| writeln!(text));
    }
    text
}

impl Report {
    /// The words for a number of findings. A run that `was_cut_short` is never called clean.
    pub fn tally(findings: usize, was_cut_short: bool) -> String {
        match findings {
            0 if was_cut_short => "check: incomplete, as the run was cut short".to_owned(),
            0 => "check: no findings".to_owned(),
            1 => "check: 1 finding".to_owned(),
            count => format!("check: {count} findings"),
        }
    }

    /// One line that counts the findings, and those that are left out.
    pub fn summary(&self) -> String {
        let was_cut_short = self.failures > 0 || self.was_killed;
        let mut text = Self::tally(self.findings.len(), was_cut_short);
        for (count, what) in [(self.omitted, "more not shown"), (self.suppressed, "suppressed")] {
            if count > 0 {
                text += &format!(", {count} {what}");
            }
        }
        text
    }

    /// What a terminal should show of the results that `config` asks for.
    pub fn text(&self, config: &Config) -> String {
        let profile = config.profile.then(|| self.profile.to_string());
        let findings = (config.checks() || !self.findings.is_empty())
            .then(|| format!("{}{}\n", render(&self.findings), self.summary()));
        profile.into_iter().chain(findings).collect::<Vec<_>>().join("\n")
    }

    /// Writes each file that `config` names, whole or not at all.
    pub fn save(&self, config: &Config) -> Result<(), Error> {
        if let Some(path) = &config.report {
            self.save_json(path)?;
        }
        if let Some(path) = &config.html {
            write_whole(path, self.profile.html().as_bytes())?;
        }
        if let Some(path) = &config.lcov {
            write_whole(path, self.profile.lcov().as_bytes())?;
        }
        Ok(())
    }

    pub(crate) fn save_json(&self, path: &Path) -> Result<(), Error> {
        let json = Json {
            version: 1,
            findings: &self.findings,
            suppressed: self.suppressed,
            omitted: self.omitted,
            failures: Some(self.failures).filter(|&count| count > 0),
            profile: &self.profile,
        };
        let text =
            serde_json::to_string_pretty(&json).map_err(|error| Error::write(path, &error))?;
        write_whole(path, format!("{text}\n").as_bytes())
    }
}

pub(crate) fn write_whole(path: &Path, bytes: &[u8]) -> Result<(), Error> {
    let written = Replacement::create(path)
        .and_then(|mut file| file.write_all(bytes).and_then(|()| file.commit()));
    written.map_err(|error| Error::write(path, &error))
}
