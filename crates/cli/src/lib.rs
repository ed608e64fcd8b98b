//! Internal to softwarp: the `softwarp` command. It is a library so that a fuzzer can reach the
//! parser of jobs.

#![deny(unsafe_code)]

mod checking;
mod compare;
mod debug;
mod difference;
mod doctor;
mod error;
mod exec;
mod expect;
mod flags;
mod inspect;
mod job;
mod output;
mod run;
mod runner;
mod source;
mod supervisor;

use std::io::Write;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

pub use error::{Error, Result};
pub use job::Job;

/// Run CUDA kernels without a GPU
#[derive(Debug, Parser)]
#[command(name = "softwarp", version, max_term_width = 120)]
#[command(
    after_help = "Exit status: 0 done, 1 the input or a kernel is at fault or a check failed, 2 \
                  bad usage."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Launch a kernel from a PTX file, or run a job file
    Run(Box<run::RunArgs>),
    /// Run an unmodified CUDA program on the CPU
    Exec(exec::ExecArgs),
    /// Step through the kernels of a program, a launch or a job, forwards and backwards
    Debug(debug::DebugArgs),
    /// Print what `exec` would set, for shells, notebooks, editors and build scripts
    Env(exec::EnvArgs),
    /// Check a PTX file, and list its kernels, parameters, variables and memory needs
    Inspect(inspect::InspectArgs),
    /// Run a launch or a job on the CPU and on a GPU, and report the differences
    Compare(compare::CompareArgs),
    /// Say what was found on this machine: vector width, LLVM, cache, GPU
    Doctor(doctor::DoctorArgs),
    /// Print a script that completes this command in a shell
    Completions {
        /// The shell that will read the script
        shell: clap_complete::Shell,
    },
}

impl Command {
    /// Gives the exit status.
    fn run(self) -> Result<u8> {
        match self {
            Self::Run(args) => return args.run(),
            Self::Exec(args) => return args.run(),
            Self::Debug(args) => args.run()?,
            Self::Env(args) => args.run()?,
            Self::Inspect(args) => args.run()?,
            Self::Doctor(args) => args.run()?,
            Self::Compare(args) => args.run()?,
            Self::Completions { shell } => {
                // The generator panics if it cannot write, so it writes to memory.
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "softwarp", &mut script);
                std::io::stdout().write_all(&script)?;
            }
        }
        Ok(0)
    }
}

/// Runs the command that the process's arguments describe.
pub fn main() -> ExitCode {
    let outcome = exec::tools::run_if_invoked().unwrap_or_else(|| Cli::parse().command.run());
    let outcome = outcome.and_then(|status| Ok(std::io::stdout().flush().map(|()| status)?));
    let status = match outcome {
        Ok(status) => status,
        Err(error) if error.is_broken_pipe() => 0,
        Err(error) => {
            tell(format_args!("error: {error}"));
            error.status()
        }
    };
    ExitCode::from(status)
}

/// Writes a line to the standard error. Unlike `eprintln!`, it does not panic if that is closed.
fn tell(message: std::fmt::Arguments<'_>) {
    let _ = writeln!(std::io::stderr(), "{message}");
}

fn print_json(value: &impl serde::Serialize) -> std::io::Result<()> {
    writeln!(std::io::stdout(), "{}", serde_json::to_string_pretty(value)?)
}
