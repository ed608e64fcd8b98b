//! `softwarp exec` and `softwarp env`: the environment in which an unmodified CUDA program runs on
//! the CPU.

mod environment;
pub(crate) mod folder;
mod libraries;
mod linker;
mod ptxas;
mod python;
mod smi;
mod system;
mod thin;
mod toolkit;
pub(crate) mod tools;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{ErrorKind, Write};
use std::os::unix::process::CommandExt;
use std::process::Command;

use clap::Args;

use self::environment::Flags;
use crate::checking::Supervision;
use crate::error::Result;
use crate::{print_json, tell};

#[derive(Args, Debug)]
#[command(after_help = "The exit status is the command's: 127 if it was not found, and 1 if it \
                        succeeded but a check found something.\nSOFTWARP_LOG=1 traces each call.")]
pub(crate) struct ExecArgs {
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    #[arg(value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,

    #[command(flatten)]
    flags: Flags,
}

impl ExecArgs {
    pub(crate) fn run(self) -> Result<u8> {
        let mut command = Command::new(&self.command[0]);
        command.args(&self.command[1..]).envs(self.flags.variables(&folder::prepare()?)?);
        let watch = self.flags.watch()?;
        if !self.flags.has_results(&watch)? {
            // With nothing to gather, the command takes this process's place, and so its signals
            // and its status.
            return Ok(self.cannot_start(&command.exec()));
        }
        let supervision = Supervision::start(watch)?;
        let status = match system::supervise(command.envs(supervision.variables())) {
            Ok(status) => status,
            Err(error) => return Ok(self.cannot_start(&error)),
        };
        let found = supervision.finish(status)?;
        Ok(if found && status.success() { 1 } else { system::end_as(status) })
    }

    /// The statuses are a shell's.
    fn cannot_start(&self, error: &std::io::Error) -> u8 {
        tell(format_args!("error: cannot run `{}`: {error}", self.command[0].display()));
        if error.kind() == ErrorKind::NotFound { 127 } else { 126 }
    }
}

#[derive(Args, Debug)]
#[command(after_help = "In a shell: eval \"$(softwarp env)\"")]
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
        let folder = folder::prepare()?;
        let mut out = std::io::stdout();
        if self.folder {
            return Ok(out.write_all(&[folder.as_os_str().as_encoded_bytes(), b"\n"].concat())?);
        }
        let mut variables = self.flags.variables(&folder)?;
        let watch = self.flags.watch()?;
        if self.flags.has_results(&watch)? {
            variables.extend(watch.variables());
        }
        if self.json {
            let texts = variables.iter().map(|(name, value)| (name, value.to_string_lossy()));
            return Ok(print_json(&texts.collect::<BTreeMap<_, _>>())?);
        }
        for (name, value) in variables {
            // Within single quotes, only a single quote needs escaping.
            let parts: Vec<_> = value.as_encoded_bytes().split(|&byte| byte == b'\'').collect();
            out.write_all(
                &[b"export ", name.as_bytes(), b"='", &parts.join(&b"'\\''"[..]), b"'\n"].concat(),
            )?;
        }
        Ok(())
    }
}
