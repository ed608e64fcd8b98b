//! `softwarp exec` and `softwarp env`: the environment in which an unmodified CUDA program runs on the CPU.

pub(crate) mod folder;
mod system;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io::{ErrorKind, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use clap::{Args, ValueEnum};
use softwarp_check::Config;
use softwarp_runtime::{Capability, MAX_DEVICES, Settings};

use crate::checking::{CheckFlags, Supervision};
use crate::error::{Error, Result};
use crate::flags::EngineFlags;
use crate::{print_json, tell};

type Variables = BTreeMap<&'static str, OsString>;

#[derive(Args, Debug)]
struct Flags {
    /// How many devices the program sees [default: 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_DEVICES)))]
    devices: Option<u32>,

    /// The compute capability that they report, up to 8.9 [default: 8.0]
    #[arg(long, value_name = "X.Y")]
    capability: Option<Capability>,

    #[command(flatten)]
    engine: EngineFlags,

    #[command(flatten)]
    checks: CheckFlags,

    /// Also report memory that is never freed
    #[arg(long)]
    leaks: bool,
}

impl Flags {
    fn watch(&self) -> Result<Config> {
        let config = self.checks.config()?;
        Ok(Config { leaks: config.leaks || self.leaks, ..config })
    }

    /// What leads a program to the libraries in `folder`, and tells them the flags.
    fn variables(&self, folder: &Path) -> Result<Variables> {
        let EngineFlags { engine, threads, timeout, exact } = &self.engine;
        let flags = [
            (
                "SOFTWARP_ENGINE",
                engine.and_then(|engine| Some(engine.to_possible_value()?.get_name().to_owned())),
            ),
            ("SOFTWARP_THREADS", threads.map(|threads| threads.to_string())),
            ("SOFTWARP_TIMEOUT", timeout.map(|timeout| timeout.as_secs_f64().to_string())),
            ("SOFTWARP_EXACT", exact.then(|| "1".to_owned())),
            ("SOFTWARP_DEVICES", self.devices.map(|devices| devices.to_string())),
            ("SOFTWARP_CAPABILITY", self.capability.map(|capability| capability.to_string())),
        ];
        let mut variables: Variables =
            flags.into_iter().filter_map(|(name, value)| Some((name, value?.into()))).collect();
        // The program would show a bad value only as an error code.
        Settings::from_variables(|name| {
            variables.get(name).cloned().or_else(|| std::env::var_os(name))
        })
        .map_err(|error| Error::Usage(error.to_string()))?;
        // Preloading our runtime beats a path to NVIDIA's that is built into the program. Preloading a library without
        // NVIDIA's linker under that linker's name makes numba-cuda keep its kernels as PTX.
        let preload = format!("{}:{}", folder::RUNTIME, folder::LINKER);
        variables.extend([
            in_front("LD_LIBRARY_PATH", folder.as_os_str()),
            in_front("LD_PRELOAD", preload.as_ref()),
            // AddressSanitizer refuses to start behind a preloaded library, though ours replaces nothing of its.
            in_front("ASAN_OPTIONS", "verify_asan_link_order=0".as_ref()),
            ("SOFTWARP_LIBRARIES", folder.into()),
        ]);
        Ok(variables)
    }
}

/// A variable that holds a list, with `first` at its front.
fn in_front(name: &'static str, first: &OsStr) -> (&'static str, OsString) {
    let old = std::env::var_os(name).unwrap_or_default();
    let value = match old.as_encoded_bytes().strip_prefix(first.as_encoded_bytes()) {
        Some([] | [b':', ..]) => old,
        _ if old.is_empty() => first.to_owned(),
        _ => [first, &old].join(OsStr::new(":")),
    };
    (name, value)
}

#[derive(Args, Debug)]
#[command(
    after_help = "The exit status is the command's: 127 if it was not found, and 1 if it succeeded but a check \
                        found something.\nSOFTWARP_LOG=1 traces each call."
)]
pub(crate) struct ExecArgs {
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,

    #[command(flatten)]
    flags: Flags,
}

impl ExecArgs {
    pub(crate) fn run(self) -> Result<u8> {
        let mut command = Command::new(&self.command[0]);
        command.args(&self.command[1..]).envs(self.flags.variables(&folder::prepare()?)?);
        // With nothing to gather, the command takes this process's place, and so its signals and its status.
        let Some(supervision) = Supervision::start(self.flags.watch()?)? else {
            return Ok(self.cannot_start(&command.exec()));
        };
        let status = match system::supervise(command.envs(supervision.variables())) {
            Ok(status) => status,
            Err(error) => return Ok(self.cannot_start(&error)),
        };
        let found = supervision.finish()?;
        Ok(if found && status.success() { 1 } else { system::end_as(status) })
    }

    /// The statuses are a shell's.
    fn cannot_start(&self, error: &std::io::Error) -> u8 {
        tell(format_args!("error: cannot run `{}`: {error}", self.command[0].display()));
        if error.kind() == ErrorKind::NotFound { 127 } else { 126 }
    }
}

#[derive(Args, Debug)]
#[command(
    after_help = "In a shell: eval \"$(softwarp env)\"\nFor nvcc:   -L\"$(softwarp env --folder)\""
)]
pub(crate) struct EnvArgs {
    /// Print only the libraries' folder
    #[arg(long, conflicts_with = "json")]
    folder: bool,

    /// Print the variables as a JSON object, as Jupyter's kernel.json and editors take them
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    flags: Flags,
}

impl EnvArgs {
    pub(crate) fn run(self) -> Result<()> {
        let (folder, mut out) = (folder::prepare()?, std::io::stdout());
        if self.folder {
            return Ok(out.write_all(&[folder.as_os_str().as_encoded_bytes(), b"\n"].concat())?);
        }
        let mut variables = self.flags.variables(&folder)?;
        variables.extend(
            Some(self.flags.watch()?).filter(Config::watches).iter().flat_map(Config::variables),
        );
        if self.json {
            let texts = variables.iter().map(|(name, value)| (name, value.to_string_lossy()));
            return Ok(print_json(&texts.collect::<BTreeMap<_, _>>())?);
        }
        for (name, value) in variables {
            let parts: Vec<_> = value.as_encoded_bytes().split(|&byte| byte == b'\'').collect();
            out.write_all(
                &[b"export ", name.as_bytes(), b"='", &parts.join(&b"'\\''"[..]), b"'\n"].concat(),
            )?;
        }
        Ok(())
    }
}
