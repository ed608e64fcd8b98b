//! The flags of `exec` and `env`, and the variables that they become.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum, value_parser};
use softwarp_check::Config;
use softwarp_runtime::limits::MAX_MULTIPROCESSORS;
use softwarp_runtime::{Capability, MAX_DEVICES, Settings};

use super::toolkit::Toolkit;
use super::{folder, libraries, tools};
use crate::checking::CheckFlags;
use crate::error::{Error, Result};
use crate::flags::EngineFlags;

pub(super) type Variables = BTreeMap<&'static str, OsString>;

#[derive(Args, Debug)]
pub(super) struct Flags {
    /// How many devices the program sees [default: 1]
    #[arg(long, value_name = "N")]
    #[arg(value_parser = value_parser!(u32).range(1..=i64::from(MAX_DEVICES)))]
    devices: Option<u32>,

    /// The compute capability that they report, up to 9.0 [default: 8.0]
    #[arg(long, value_name = "X.Y")]
    capability: Option<Capability>,

    /// How many multiprocessors they report [default: one for each thread]
    #[arg(long, value_name = "N")]
    #[arg(value_parser = value_parser!(u32).range(1..=i64::from(MAX_MULTIPROCESSORS)))]
    multiprocessors: Option<u32>,

    /// What the autotuners of Triton and torch.compile do [default: first]
    #[arg(long, value_enum, value_name = "MODE")]
    autotune: Option<Autotune>,

    #[command(flatten)]
    engine: EngineFlags,

    #[command(flatten)]
    checks: CheckFlags,

    /// Also report memory that is never freed
    #[arg(long)]
    leaks: bool,
}

/// The Python package acts on this.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Autotune {
    /// Take the first configuration that fits
    First,
    /// Also run each of the others once, and report those whose outputs disagree
    All,
    /// Time them all, as on a GPU
    Real,
}

impl Flags {
    /// What is to be checked or profiled.
    pub(super) fn watch(&self) -> Result<Config> {
        let config = self.checks.config()?;
        Ok(Config { leaks: config.leaks || self.leaks, ..config })
    }

    /// Whether the program's processes will have findings or a profile to report.
    pub(super) fn has_results(&self, watch: &Config) -> Result<bool> {
        Ok(watch.watches() || self.autotune()? == Autotune::All)
    }

    /// The mode that the flag asks for, or else the variable.
    fn autotune(&self) -> Result<Autotune> {
        if let Some(mode) = self.autotune {
            return Ok(mode);
        }
        let value = std::env::var_os("SOFTWARP_AUTOTUNE").unwrap_or_default();
        match value.to_string_lossy().trim() {
            "" => Ok(Autotune::First),
            text => Autotune::from_str(text, true).map_err(|_| {
                Error::Usage(format!(
                    "SOFTWARP_AUTOTUNE is `{text}`, but must be first, all or real"
                ))
            }),
        }
    }

    /// What leads a program to the libraries in `folder`, and tells them the flags.
    pub(super) fn variables(&self, folder: &Path) -> Result<Variables> {
        let mut variables = self.settings()?;
        // pip's toolkit has no `libcudart.so`, and its nvcc misses the libraries that it has.
        let pips_libraries =
            Toolkit::of_environment().filter(Toolkit::is_from_pip).map(|toolkit| toolkit.libraries);
        // CMake gives a program no path to a folder that the linker searches by itself, and we make
        // pip's folder one of those.
        let loaded = prepend("LD_LIBRARY_PATH", folder.as_os_str());
        variables.extend([
            extend(loaded, pips_libraries.as_slice()),
            prepend("LD_PRELOAD", libraries::preloaded().as_ref()),
            // AddressSanitizer refuses to start behind a preloaded library, though ours replaces
            // nothing of its.
            prepend("ASAN_OPTIONS", "verify_asan_link_order=0".as_ref()),
            append("PYTHONPATH", &[folder.join(folder::PYTHON)]),
            ("SOFTWARP_LIBRARIES", folder.into()),
            prepend("PATH", folder.join(tools::BIN).as_os_str()),
        ]);
        variables.extend(for_builds(folder, pips_libraries));
        Ok(variables)
    }

    /// The variables of the flags that were given.
    fn settings(&self) -> Result<Variables> {
        let EngineFlags { engine, threads, timeout, exact, stats, perf_map } = &self.engine;
        let flags = [
            ("SOFTWARP_ENGINE", engine.map(|engine| engine.name().to_owned())),
            ("SOFTWARP_THREADS", threads.map(|threads| threads.to_string())),
            ("SOFTWARP_TIMEOUT", timeout.map(|timeout| timeout.as_secs_f64().to_string())),
            ("SOFTWARP_EXACT", exact.then(|| "1".to_owned())),
            ("SOFTWARP_STATS", stats.then(|| "1".to_owned())),
            ("SOFTWARP_PERF_MAP", perf_map.then(|| "1".to_owned())),
            ("SOFTWARP_DEVICES", self.devices.map(|devices| devices.to_string())),
            ("SOFTWARP_CAPABILITY", self.capability.map(|capability| capability.to_string())),
            ("SOFTWARP_MULTIPROCESSORS", self.multiprocessors.map(|count| count.to_string())),
            ("SOFTWARP_AUTOTUNE", self.autotune.and_then(name_of)),
        ];
        let variables: Variables =
            flags.into_iter().filter_map(|(name, value)| Some((name, value?.into()))).collect();
        // The program would show a bad value only as an error code.
        let lookup = |name: &str| variables.get(name).cloned().or_else(|| std::env::var_os(name));
        Settings::from_variables(lookup).map_err(|error| Error::Usage(error.to_string()))?;
        self.autotune()?;
        Ok(variables)
    }
}

/// What makes nvcc, and the build systems around it, give programs that run on softwarp.
fn for_builds(folder: &Path, pips_libraries: Option<PathBuf>) -> Variables {
    // With line information, a cubin keeps its PTX.
    let mut ptxas_flags = std::env::var_os("PTXAS_FLAGS").unwrap_or_default();
    if !ptxas_flags.to_string_lossy().split(' ').any(|flag| flag == "-lineinfo") {
        ptxas_flags.push(if ptxas_flags.is_empty() { "-lineinfo" } else { " -lineinfo" });
    }
    let mut searched = vec![folder.join(folder::STUBS)];
    if let Some(libraries) = pips_libraries {
        searched.extend([folder.join(folder::RUNTIME_STUBS), libraries]);
    }
    Variables::from([
        ("PTXAS_FLAGS", ptxas_flags),
        prepend("COMPILER_PATH", folder.join(folder::LINKERS).as_os_str()),
        append("LIBRARY_PATH", &searched),
        append("CMAKE_LIBRARY_PATH", &searched),
    ])
}

/// A choice as it is written on the command line.
fn name_of(choice: impl ValueEnum) -> Option<String> {
    Some(choice.to_possible_value()?.get_name().to_owned())
}

/// A variable that holds a list, with `first` at its front.
fn prepend(name: &'static str, first: &OsStr) -> (&'static str, OsString) {
    let old = std::env::var_os(name).unwrap_or_default();
    let value = match old.as_encoded_bytes().strip_prefix(first.as_encoded_bytes()) {
        Some([] | [b':', ..]) => old,
        _ if old.is_empty() => first.to_owned(),
        _ => [first, &old].join(OsStr::new(":")),
    };
    (name, value)
}

/// A variable that holds a list, with `last` at its end, less those that are in it already.
fn append(name: &'static str, last: &[PathBuf]) -> (&'static str, OsString) {
    extend((name, std::env::var_os(name).unwrap_or_default()), last)
}

/// The same, for a variable that has this value so far.
fn extend(variable: (&'static str, OsString), last: &[PathBuf]) -> (&'static str, OsString) {
    let (name, mut value) = variable;
    for folder in last {
        if std::env::split_paths(&value).any(|entry| entry == *folder) {
            continue;
        }
        if !value.is_empty() {
            value.push(":");
        }
        value.push(folder);
    }
    (name, value)
}
