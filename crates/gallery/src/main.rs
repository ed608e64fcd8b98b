//! `softwarp-gallery`: five tools whose CUDA kernels run on the CPU or on a GPU.

#![forbid(unsafe_code)]

mod command;

use std::io::Write;
use std::process::ExitCode;

use clap::{Parser, Subcommand, ValueEnum};
use softwarp_gallery::{Error, Result, Target};

use command::{Terminal, flow, particles, reduce, resize};

/// Five tools whose CUDA kernels run on the CPU, through softwarp, or on an NVIDIA GPU.
#[derive(Parser)]
#[command(
    name = "softwarp-gallery",
    version,
    after_help = "The SOFTWARP_* variables, such as SOFTWARP_THREADS, set up the CPU."
)]
struct Cli {
    #[command(subcommand)]
    tool: Tool,
    /// Where the kernels run
    #[arg(long, global = true, value_enum, default_value = "cpu", display_order = 100)]
    device: DeviceKind,
    /// Show no progress
    #[arg(long, short, global = true, display_order = 101)]
    quiet: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum DeviceKind {
    Cpu,
    Gpu,
}

#[derive(Subcommand)]
enum Tool {
    /// Simulate flow past bodies in two dimensions
    Flow(flow::Args),
    /// Resize a PNG or JPEG picture, or Y4M video
    Resize(resize::Args),
    /// Work out the SPICA pair forces of a LAMMPS input
    Forces(particles::ForcesArgs),
    /// List the pairs of spheres and ellipsoids of a LAMMPS input
    #[command(alias = "neighbours")]
    Neighbors(particles::NeighborsArgs),
    /// Find the product, sum, least or greatest of a file of numbers
    Reduce(reduce::Args),
}

/// Runs the tool, and returns what it has to say on standard output.
fn run(cli: Cli) -> Result<String> {
    let target = match cli.device {
        DeviceKind::Cpu => Target::cpu()?,
        DeviceKind::Gpu => Target::gpu()?,
    };
    let terminal = &mut Terminal::new(cli.quiet);
    match cli.tool {
        Tool::Flow(args) => flow::run(&args, &target, terminal),
        Tool::Resize(args) => resize::run(&args, &target, terminal),
        Tool::Forces(args) => particles::forces(&args, &target, terminal),
        Tool::Neighbors(args) => particles::neighbors(&args, &target, terminal),
        Tool::Reduce(args) => reduce::run(&args, &target, terminal),
    }
}

fn main() -> ExitCode {
    match run(Cli::parse()).and_then(|report| Ok(std::io::stdout().write_all(report.as_bytes())?)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            command::note(format_args!("error: {error}"));
            ExitCode::from(if matches!(error, Error::Interrupted) { 130 } else { 1 })
        }
    }
}
