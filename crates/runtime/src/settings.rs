//! The choices that a user makes with `SOFTWARP_*` variables or the flags of the same names.

use std::ffi::OsString;
use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

use crate::limits::MAX_MULTIPROCESSORS;
use crate::{Capability, Error, Simd};

/// The most threads that may run kernels.
pub const MAX_THREADS: usize = 4096;
/// The most devices that one process may show.
pub const MAX_DEVICES: u32 = 64;

/// Which engine runs kernels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Engine {
    /// Interpret a kernel until compiling it would have paid off.
    #[default]
    Auto,
    /// Always interpret.
    Interp,
    /// Always compile; a kernel that cannot be compiled is an error.
    Jit,
}

impl Engine {
    /// Every choice.
    pub const ALL: [Self; 3] = [Self::Auto, Self::Interp, Self::Jit];

    /// How the flag and the variable spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Interp => "interp",
            Self::Jit => "jit",
        }
    }
}

/// Everything that a [`Runtime`](crate::Runtime) is told when it starts.
#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    /// `SOFTWARP_ENGINE`.
    pub engine: Engine,
    /// `SOFTWARP_THREADS`: how many threads run kernels; by default, one for each core.
    pub threads: Option<usize>,
    /// `SOFTWARP_TIMEOUT`: how long one launch may run.
    pub timeout: Option<Duration>,
    /// `SOFTWARP_EXACT`: whether approximations and matrix sums have an H100's bits.
    pub exact: bool,
    /// `SOFTWARP_LLVM`, `SOFTWARP_CACHE`, `SOFTWARP_PERF_MAP` and the JIT's other variables.
    pub jit: softwarp_jit::Config,
    /// `SOFTWARP_STATS`: whether to end with a table of the kernels that ran.
    pub stats: bool,
    /// Whether warps change engine as often as they can. Only softwarp's own tests set it.
    pub shuttle_warps: bool,
    /// `SOFTWARP_SIMD`; by default, the widest that the processor has.
    pub simd: Option<Simd>,
    /// `SOFTWARP_LOG`: whether to trace what happens.
    pub log: bool,
    /// `SOFTWARP_CHECK`, `SOFTWARP_PROFILE`, and the variables that say where their results go.
    pub watch: softwarp_check::Config,
    /// `SOFTWARP_DEBUGGER`: where `softwarp debug` listens.
    pub debugger: Option<std::path::PathBuf>,
    /// `SOFTWARP_DEVICES`: how many devices to show.
    pub devices: u32,
    /// `SOFTWARP_MULTIPROCESSORS`: how many a device reports; by default, one for each thread.
    pub multiprocessors: Option<u32>,
    /// `SOFTWARP_CAPABILITY`.
    pub capability: Capability,
    /// The bytes of address space to add for programs that reserve ranges of it.
    pub spare_addresses: u64,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            engine: Engine::Auto,
            threads: None,
            timeout: None,
            exact: false,
            jit: softwarp_jit::Config::default(),
            stats: false,
            shuttle_warps: false,
            simd: None,
            log: false,
            watch: softwarp_check::Config::default(),
            debugger: None,
            devices: 1,
            multiprocessors: None,
            capability: Capability::new(8, 0),
            spare_addresses: 0,
        }
    }
}

impl Settings {
    /// Reads the process's environment. An empty variable counts as unset.
    pub fn from_env() -> Result<Self, Error> {
        Self::from_variables(|name| std::env::var_os(name))
    }

    /// Reads the variables that `lookup` knows.
    pub fn from_variables(lookup: impl Fn(&str) -> Option<OsString>) -> Result<Self, Error> {
        let variables = Variables(lookup);
        let defaults = Self::default();
        let engines = Engine::ALL.map(|engine| (engine.name(), engine));
        Ok(Self {
            spare_addresses: 0,
            engine: variables
                .parse("SOFTWARP_ENGINE", "auto, interp or jit", |text| choose(text, &engines))?
                .unwrap_or_default(),
            threads: variables.count("SOFTWARP_THREADS", MAX_THREADS)?,
            timeout: variables.parse(
                "SOFTWARP_TIMEOUT",
                "a number of seconds above 0",
                |text| {
                    Duration::try_from_secs_f64(text.parse().ok()?)
                        .ok()
                        .filter(|timeout| !timeout.is_zero())
                },
            )?,
            exact: variables.switch("SOFTWARP_EXACT")?,
            jit: softwarp_jit::Config {
                perf_map: variables.switch("SOFTWARP_PERF_MAP")?,
                ..softwarp_jit::Config::from_variables(&variables.0)
            },
            stats: variables.switch("SOFTWARP_STATS")?,
            shuttle_warps: false,
            simd: variables.parse("SOFTWARP_SIMD", "sse2, avx2 or avx512", Simd::from_name)?,
            log: variables.switch("SOFTWARP_LOG")?,
            watch: softwarp_check::Config::from_variables(&variables.0)?,
            debugger: variables.get(softwarp_debug::protocol::VARIABLE).map(Into::into),
            devices: variables.count("SOFTWARP_DEVICES", MAX_DEVICES)?.unwrap_or(defaults.devices),
            multiprocessors: variables.count("SOFTWARP_MULTIPROCESSORS", MAX_MULTIPROCESSORS)?,
            capability: variables
                .parse("SOFTWARP_CAPABILITY", Capability::EXPECTED, |text| text.parse().ok())?
                .unwrap_or(defaults.capability),
        })
    }
}

struct Variables<F>(F);

impl<F: Fn(&str) -> Option<OsString>> Variables<F> {
    fn get(&self, name: &str) -> Option<OsString> {
        self.0(name).filter(|value| !value.is_empty())
    }

    fn parse<T>(
        &self,
        name: &'static str,
        expected: &str,
        read: impl Fn(&str) -> Option<T>,
    ) -> Result<Option<T>, Error> {
        let Some(value) = self.get(name) else { return Ok(None) };
        let value = value.to_string_lossy();
        match read(value.trim()) {
            None => Err(Error::Setting {
                name,
                value: value.into_owned(),
                expected: expected.to_owned(),
            }),
            parsed => Ok(parsed),
        }
    }

    /// A number from 1 to `most`.
    fn count<T>(&self, name: &'static str, most: T) -> Result<Option<T>, Error>
    where
        T: Copy + Display + From<u8> + FromStr + PartialOrd,
    {
        let read =
            |text: &str| text.parse().ok().filter(|count| (T::from(1)..=most).contains(count));
        self.parse(name, &format!("a number from 1 to {most}"), read)
    }

    fn switch(&self, name: &'static str) -> Result<bool, Error> {
        let on = ["1", "true", "on", "yes"].map(|word| (word, true));
        let off = ["0", "false", "off", "no"].map(|word| (word, false));
        Ok(self
            .parse(name, "1 or 0", |text| choose(text, &on).or(choose(text, &off)))?
            .unwrap_or(false))
    }
}

fn choose<T: Copy>(text: &str, choices: &[(&str, T)]) -> Option<T> {
    choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text)).map(|&(_, choice)| choice)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(name: &str, value: &str) -> Result<Settings, Error> {
        Settings::from_variables(|asked| (asked == name).then(|| value.into()))
    }

    #[test]
    fn values_are_read() {
        assert_eq!(with("SOFTWARP_ENGINE", "").unwrap(), Settings::default());
        assert_eq!(with("SOFTWARP_ENGINE", "jit").unwrap().engine, Engine::Jit);
        assert_eq!(
            with("SOFTWARP_TIMEOUT", "0.5").unwrap().timeout,
            Some(Duration::from_millis(500))
        );
        assert_eq!(with("SOFTWARP_LLVM", "none").unwrap().jit.library, softwarp_jit::Library::Off);
        assert_eq!(
            with("SOFTWARP_CAPABILITY", "7.5").unwrap().capability,
            Capability { major: 7, minor: 5 }
        );
        assert!(!with("SOFTWARP_CHECK", "0").unwrap().watch.check);
    }

    #[test]
    fn a_bad_value_names_the_variable_and_what_would_do() {
        let message = with("SOFTWARP_ENGINE", "fast").unwrap_err().to_string();
        assert_eq!(message, "SOFTWARP_ENGINE is `fast`, but must be auto, interp or jit");
        let bad = [
            ("THREADS", "0"),
            ("TIMEOUT", "-1"),
            ("TIMEOUT", "nan"),
            ("DEVICES", "65"),
            ("MULTIPROCESSORS", "0"),
            ("CAPABILITY", "10.0"),
        ];
        for (name, value) in bad {
            assert!(with(&format!("SOFTWARP_{name}"), value).is_err(), "{name}={value}");
        }
    }
}
