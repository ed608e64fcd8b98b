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
        Ok(Self {
            check: switch("SOFTWARP_CHECK")?,
            leaks: switch("SOFTWARP_LEAKS")?,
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
        switches.chain(paths).collect()
    }

    /// Whether kernels are checked. A report with nothing else asked for is one of findings.
    pub fn checks(&self) -> bool {
        self.check || self.leaks || (self.report.is_some() && !self.profiles())
    }

    /// Whether kernels are profiled.
    pub fn profiles(&self) -> bool {
        self.profile || self.html.is_some() || self.lcov.is_some()
    }

    /// Whether kernels are watched at all, and so interpreted.
    pub fn watches(&self) -> bool {
        self.checks() || self.profiles()
    }
}
