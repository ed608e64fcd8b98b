//! What to watch for and where the results go, as the `SOFTWARP_*` variables say it.

use std::ffi::OsString;
use std::path::PathBuf;

use crate::Error;

/// The settings of a [`crate::Monitor`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Config {
    /// `SOFTWARP_CHECK`: look for bugs.
    pub check: bool,
    /// `SOFTWARP_LEAKS`: also for memory that is never freed.
    pub leaks: bool,
    /// `SOFTWARP_STRICT`: also for races between `volatile` accesses, and locks without a fence.
    pub strict: bool,
    /// `SOFTWARP_SCHEDULE`: the seed of another legal order of streams, blocks and warps.
    pub schedule: Option<u64>,
    /// `SOFTWARP_PROFILE`: count what each line does.
    pub profile: bool,
    /// `SOFTWARP_SUPPRESS`: a file of findings to leave out.
    pub suppress: Option<PathBuf>,
    /// `SOFTWARP_REPORT`: where all results go as JSON.
    pub report: Option<PathBuf>,
    /// `SOFTWARP_HTML`: where the profile goes as a web page.
    pub html: Option<PathBuf>,
    /// `SOFTWARP_LCOV`: where coverage goes.
    pub lcov: Option<PathBuf>,
    /// `SOFTWARP_JOURNAL`: a folder in which to leave results for `softwarp exec`, in place of all
    /// other output.
    pub journal: Option<PathBuf>,
}

impl Config {
    /// Reads the variables that `lookup` knows. An empty one counts as unset.
    pub fn from_variables(lookup: impl Fn(&str) -> Option<OsString>) -> Result<Self, Error> {
        let path = |name| lookup(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let switch = |name| {
            let value = lookup(name).unwrap_or_default().to_string_lossy().into_owned();
            match value.trim().to_ascii_lowercase().as_str() {
                "1" | "true" | "on" | "yes" => Ok(true),
                "" | "0" | "false" | "off" | "no" => Ok(false),
                _ => Err(Error::Switch { name, value }),
            }
        };
        let seed = |value: OsString| {
            let value = value.to_string_lossy();
            value.trim().parse().map_err(|_| Error::Seed(value.into_owned()))
        };
        let schedule = lookup("SOFTWARP_SCHEDULE").filter(|value| !value.is_empty());
        Ok(Self {
            check: switch("SOFTWARP_CHECK")?,
            leaks: switch("SOFTWARP_LEAKS")?,
            strict: switch("SOFTWARP_STRICT")?,
            schedule: schedule.map(seed).transpose()?,
            profile: switch("SOFTWARP_PROFILE")?,
            suppress: path("SOFTWARP_SUPPRESS"),
            report: path("SOFTWARP_REPORT"),
            html: path("SOFTWARP_HTML"),
            lcov: path("SOFTWARP_LCOV"),
            journal: path("SOFTWARP_JOURNAL"),
        })
    }

    /// The variables that give these settings, with absolute paths, since a child may change its
    /// folder.
    pub fn variables(&self) -> Vec<(&'static str, OsString)> {
        let switches = [
            ("SOFTWARP_CHECK", self.check),
            ("SOFTWARP_LEAKS", self.leaks),
            ("SOFTWARP_STRICT", self.strict),
            ("SOFTWARP_PROFILE", self.profile),
        ];
        let paths = [
            ("SOFTWARP_SUPPRESS", &self.suppress),
            ("SOFTWARP_REPORT", &self.report),
            ("SOFTWARP_HTML", &self.html),
            ("SOFTWARP_LCOV", &self.lcov),
            ("SOFTWARP_JOURNAL", &self.journal),
        ];
        let absolute = |path: &PathBuf| {
            std::path::absolute(path).unwrap_or_else(|_| path.clone()).into_os_string()
        };
        let switches =
            switches.into_iter().filter(|(_, on)| *on).map(|(name, _)| (name, "1".into()));
        let paths =
            paths.into_iter().filter_map(|(name, path)| Some((name, absolute(path.as_ref()?))));
        let seed = self.schedule.map(|seed| ("SOFTWARP_SCHEDULE", seed.to_string().into()));
        switches.chain(paths).chain(seed).collect()
    }

    /// Whether kernels are checked. A report with nothing else asked for is one of findings.
    pub fn checks(&self) -> bool {
        self.check || self.leaks || self.strict || (self.report.is_some() && !self.profiles())
    }

    /// Whether kernels are profiled.
    pub fn profiles(&self) -> bool {
        self.profile || self.html.is_some() || self.lcov.is_some()
    }

    /// Whether kernels are watched at all, and so interpreted.
    pub fn watches(&self) -> bool {
        self.checks() || self.profiles() || self.schedule.is_some()
    }
}
