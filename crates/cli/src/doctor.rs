//! `softwarp doctor`: what was found on this machine, and the remedy for what was not.

use std::io::Write;
use std::path::Path;
use std::process::Command;

use clap::Args;
use serde::Serialize;
use softwarp::{Device, Engine, Launch, Options};
use softwarp_runtime::{Runtime, Settings};

use crate::error::{Error, Result};
use crate::exec::folder;

#[derive(Args, Debug)]
pub(crate) struct DoctorArgs {
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Findings {
    version: u32,
    softwarp: &'static str,
    items: Vec<Item>,
}

#[derive(Serialize)]
struct Item {
    name: &'static str,
    found: bool,
    /// What was found, or why not and what to do.
    detail: String,
}

type Outcome = std::result::Result<String, String>;

impl DoctorArgs {
    /// Nothing that it looks for is needed to run a kernel, so only a bad setting is an error.
    pub(crate) fn run(&self) -> Result<()> {
        let runtime = Settings::from_env().and_then(|settings| Runtime::new(settings, |_| {}));
        let runtime = runtime.map_err(|error| Error::input(error.to_string()))?;
        let gibibytes = runtime.memory().capacity() as f64 / f64::from(1 << 30);
        let libraries = folder::prepare().map_err(|error| error.to_string());
        let [pytorch, triton, nvcc] = match &libraries {
            Ok(folder) => python_tools(folder),
            Err(_) => unchecked("the libraries come first"),
        };
        let outcomes = [
            ("processor", Ok(processor(&runtime))),
            ("memory", Ok(format!("{gibibytes:.1} GiB for the device"))),
            ("LLVM", llvm(&runtime)),
            ("cache", cache(&runtime)),
            ("libraries", libraries.map(|folder| folder.display().to_string())),
            ("GPU", gpu()),
            ("PyTorch", pytorch),
            ("Triton", triton),
            ("nvcc", nvcc),
        ];
        let item = |(name, outcome): (_, Outcome)| Item {
            name,
            found: outcome.is_ok(),
            detail: outcome.unwrap_or_else(|why| why),
        };
        let findings = Findings {
            version: 1,
            softwarp: env!("CARGO_PKG_VERSION"),
            items: outcomes.map(item).into(),
        };
        if self.json {
            return Ok(crate::print_json(&findings)?);
        }
        let mut out = std::io::stdout().lock();
        writeln!(out, "softwarp {}", findings.softwarp)?;
        for Item { name, found, detail } in findings.items {
            writeln!(out, "{:<4}{name:<11}{detail}", if found { "ok" } else { "no" })?;
        }
        Ok(())
    }
}

fn processor(runtime: &Runtime) -> String {
    let simd = runtime.simd();
    let threads = runtime.pool().threads();
    format!(
        "{}, {} vectors, {threads} thread{}",
        std::env::consts::ARCH,
        simd.name(),
        if threads == 1 { "" } else { "s" }
    )
}

/// Loads LLVM and runs a compiled kernel, as a system may allow the first and forbid the second.
fn llvm(runtime: &Runtime) -> Outcome {
    const PTX: &str = ".version 8.0 .target sm_80 .address_size 64 .entry empty { }";
    let interpreted =
        |why: String| format!("{why}. Until then kernels run on the interpreter, more slowly");
    let (path, version) =
        runtime.jit().load_llvm().map_err(|error| interpreted(error.to_string()))?;
    let compile = |device: Device| {
        device.load(PTX)?.kernel("empty")?.launch(Launch::new(1, 1), &[])?;
        device.synchronize()
    };
    let compiled =
        Device::cpu_with(&Options::new().engine(Engine::Jit).check(false).profile(false))
            .and_then(compile);
    compiled.map_err(|error| format!("{} loads, but {error}", path.display()))?;
    Ok(version.map_or(String::new(), |version| format!("version {version}, "))
        + &path.display().to_string())
}

fn cache(runtime: &Runtime) -> Outcome {
    let Some(report) = runtime.jit().cache_report() else {
        return Err("off, so each run compiles again; unset CUDA_CACHE_DISABLE, and set HOME or \
                    SOFTWARP_CACHE"
            .into());
    };
    let folder = report.folder.display();
    match report.contents {
        Ok((kernels, bytes)) => {
            Ok(format!("{folder} (kernels: {kernels}, {:.1} MB)", bytes as f64 / 1e6))
        }
        Err(why) => {
            Err(format!("{folder} is not used: {why}; set SOFTWARP_CACHE to a folder of your own"))
        }
    }
}

fn gpu() -> Outcome {
    let remedy = |error| format!("{error}. Only `--device gpu` and `compare` need one");
    Device::gpu().map(|device| device.name()).map_err(remedy)
}

/// PyTorch, Triton and nvcc, as the Python package finds them in the `python3` on `PATH`.
fn python_tools(libraries: &Path) -> [Outcome; 3] {
    const SCRIPT: &str = "import runpy, sys; sys.path[0] = sys.argv[1]; \
                          runpy.run_module('softwarp.doctor', run_name='__main__')";
    let package = libraries.join(folder::PYTHON);
    let output = match Command::new("python3").args(["-c", SCRIPT]).arg(package).output() {
        Ok(output) => output,
        Err(error) => return unchecked(&format!("python3: {error}; install Python 3.10 or later")),
    };
    match serde_json::from_slice::<[(bool, String); 3]>(&output.stdout) {
        Ok(items) => {
            items.map(|(is_ready, detail)| if is_ready { Ok(detail) } else { Err(detail) })
        }
        Err(_) => {
            let said = String::from_utf8_lossy(&output.stderr);
            let cause = said.lines().last().unwrap_or("it said nothing");
            unchecked(&format!("python3 failed ({cause}); it must be 3.10 or later"))
        }
    }
}

fn unchecked(why: &str) -> [Outcome; 3] {
    std::array::from_fn(|_| Err(format!("not checked: {why}")))
}
