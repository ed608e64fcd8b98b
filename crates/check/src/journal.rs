//! How the processes under `softwarp exec` hand it their results.
//!
//! Each device appends a line of JSON to a file of its own as soon as it finds something, so a
//! process that is killed loses nothing. Its profile is a second file, which is replaced whole from
//! time to time.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::log::Findings;
use crate::profile::Profile;
use crate::report::write_whole;
use crate::{Error, Finding, Report};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Entry {
    Found(Box<Finding>),
    /// The finding with this number in the file was seen this many more times.
    Again(usize, u64),
    /// The finding with this number has a better cure.
    Help(usize, String),
    Suppressed,
    Omitted,
    /// A launch or other work did not run to its end.
    Failed,
}

pub(crate) struct Journal {
    file: File,
    path: PathBuf,
}

impl Journal {
    pub(crate) fn create(folder: &Path) -> Result<Self, Error> {
        // The names sort in the order in which the processes began.
        let prefix = format!("{:020}-", softwarp_machine::monotonic_nanoseconds());
        let file = tempfile::Builder::new().prefix(&prefix).suffix(".findings").tempfile_in(folder);
        let (file, path) =
            file.and_then(|file| Ok(file.keep()?)).map_err(|error| Error::write(folder, &error))?;
        Ok(Self { file, path })
    }

    pub(crate) fn append(&self, entry: &Entry) -> Result<(), Error> {
        let line =
            serde_json::to_string(entry).map_err(|error| Error::write(&self.path, &error))?;
        (&self.file)
            .write_all(format!("{line}\n").as_bytes())
            .map_err(|error| Error::write(&self.path, &error))
    }

    pub(crate) fn save_profile(&self, profile: &Profile) -> Result<(), Error> {
        let path = self.path.with_extension("profile");
        let json = serde_json::to_vec(profile).map_err(|error| Error::write(&path, &error))?;
        write_whole(&path, &json)
    }
}

impl Report {
    /// Merges what processes have left in a journal folder. A last line that was cut short is
    /// passed over.
    pub fn from_journal(folder: &Path) -> Result<Self, Error> {
        let unreadable = |error: std::io::Error| Error::Read {
            path: folder.to_owned(),
            cause: error.to_string(),
        };
        let entries = std::fs::read_dir(folder)
            .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        let mut paths: Vec<PathBuf> = entries.map_err(unreadable)?;
        paths.sort();
        let mut findings = Findings::default();
        let mut profile = Profile::default();
        paths.retain(|path| path.extension().is_some_and(|ending| ending == "findings"));
        for path in &paths {
            // The merged number of each finding of this file.
            let mut numbers = Vec::new();
            let bytes = std::fs::read(path).map_err(unreadable)?;
            for line in bytes.split(|&byte| byte == b'\n') {
                let Ok(entry) = serde_json::from_slice(line) else { continue };
                match entry {
                    Entry::Found(finding) => numbers.push(findings.add(*finding).0),
                    Entry::Again(number, count) => {
                        findings.count(numbers.get(number).copied().flatten(), count)
                    }
                    Entry::Help(number, help) => {
                        findings.set_help(numbers.get(number).copied().flatten(), help)
                    }
                    Entry::Suppressed => findings.suppressed += 1,
                    Entry::Omitted => findings.omitted += 1,
                    Entry::Failed => findings.failures += 1,
                }
            }
            if let Ok(bytes) = std::fs::read(path.with_extension("profile"))
                && let Ok(own) = serde_json::from_slice(&bytes)
            {
                profile.merge(own);
            }
        }
        Ok(findings.report(profile))
    }
}
