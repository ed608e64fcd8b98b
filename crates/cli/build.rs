//! Links `softwarp-libcuda` as a shared library, and gathers the Python package for the command to
//! carry. `cargo install` and maturin ship nothing but programs, so the library is declared as one.
//!
//! Cargo may reuse this script's output for a copy of the sources elsewhere, so nothing in the
//! output points into them.

use std::env::var;
use std::fmt::Write;
use std::path::Path;
use std::{fs, io};

/// A link to the package's folder. `cargo package` puts the files themselves in its place.
const PYTHON_PACKAGE: &str = "python";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let out = var("OUT_DIR")?;
    if var("CARGO_CFG_TARGET_OS")? == "linux" {
        link_as_library(&out)?;
    }

    println!("cargo::rerun-if-changed={PYTHON_PACKAGE}");
    let mut files = Vec::new();
    gather(Path::new(PYTHON_PACKAGE), "softwarp", &mut files)?;
    files.sort();
    let mut list = String::new();
    for (name, text) in files {
        writeln!(list, "({name:?}, {text:?}),")?;
    }
    Ok(fs::write(format!("{out}/python.rs"), format!("&[{list}]"))?)
}

fn link_as_library(out: &str) -> io::Result<()> {
    println!("cargo::rerun-if-changed=libcuda.map");
    let copy = format!("{out}/libcuda.map");
    fs::write(&copy, include_str!("libcuda.map"))?;
    let script = format!("--version-script={copy}");
    // The library's threads outlive `dlclose`, and its own calls must not reach another libcuda in
    // the process.
    let manners = "-Wl,-soname,libcuda.so.1,-z,nodelete,-Bsymbolic";
    for argument in ["-shared", manners, "-Xlinker", &script] {
        println!("cargo::rustc-link-arg-bin=softwarp-libcuda={argument}");
    }
    Ok(())
}

/// Adds the path and the text of each file under `folder`, whose own path is to be `prefix`.
fn gather(folder: &Path, prefix: &str, files: &mut Vec<(String, String)>) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if name == "__pycache__" || name.starts_with('.') {
            continue;
        }
        let path = format!("{prefix}/{name}");
        if entry.path().is_dir() {
            gather(&entry.path(), &path, files)?;
        } else {
            files.push((path, fs::read_to_string(entry.path())?));
        }
    }
    Ok(())
}
