//! The folder of all that a program under `exec` needs: the libraries, the programs that stand in
//! for NVIDIA's or wrap them, and the Python package.
//!
//! Packages cannot hold links, and ship only one library, so the folder is made on first use.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use softwarp_runtime::{cache_folder, create_private_folder};

use super::{libraries, python, system, tools};
use crate::error::{Error, Result, refuse};

/// The file with the code of every library, which is installed beside the command.
pub(super) const CORE: &str = "softwarp-libcuda";
/// What nvcc links by default. Ours is a linker script that leads to the shared runtime, for builds
/// outside `exec` that name this folder.
const STATIC_RUNTIME: &str = "libcudart_static.a";
const STATIC_RUNTIME_SCRIPT: &str = "INPUT(libcudart.so.13 AS_NEEDED(libcuda.so.1))\n";
/// The folder within where linkers and CMake find the libraries. CMake knows by this name that it
/// is not for the loader.
pub(super) const STUBS: &str = "stubs";
/// The same for the runtime alone. CMake takes its folder for the toolkit's, and so is shown this one
/// only if the toolkit has no `libcudart.so`.
pub(super) const RUNTIME_STUBS: &str = "stubs/runtime";
/// The folder within that holds the wrappers of linkers.
pub(super) const LINKERS: &str = "softwarp-linkers";
/// The folder within that holds the Python package.
pub(crate) const PYTHON: &str = "python";

fn command() -> Result<PathBuf> {
    std::env::current_exe()
        .and_then(fs::canonicalize)
        .map_err(|error| Error::input(format!("cannot tell where softwarp is installed: {error}")))
}

/// Finds the library.
pub(crate) fn library() -> Result<PathBuf> {
    let library = command()?.with_file_name(CORE);
    if !library.is_file() {
        refuse!(
            "{} is missing; it is built and installed with `softwarp`, and must stay beside it",
            library.display()
        );
    }
    Ok(library)
}

/// Makes or mends the folder, in the user's cache if possible, and returns its path.
pub(crate) fn prepare() -> Result<PathBuf> {
    let command = command()?;
    let library = library()?;
    let mut hasher = DefaultHasher::new();
    library.hash(&mut hasher);
    let name = format!("lib-{:016x}", hasher.finish());
    let mut problems = Vec::new();
    for parent in parents() {
        let folder = parent.join(&name);
        match create(&parent, &folder).and_then(|()| fill(&folder, &command, &library)) {
            Ok(()) => return Ok(folder),
            Err(error) => problems.push(format!("{}: {error}", folder.display())),
        }
    }
    refuse!(
        "cannot make a folder for the libraries ({}); set SOFTWARP_CACHE to one",
        problems.join("; ")
    )
}

/// Where the folder may go, best first.
fn parents() -> impl Iterator<Item = PathBuf> {
    let path = |name| {
        let value = std::env::var_os(name).filter(|value| !value.is_empty())?;
        std::path::absolute(value).ok()
    };
    let cache = cache_folder(|name| std::env::var_os(name));
    let temporary = path("TMPDIR").unwrap_or("/tmp".into());
    cache.into_iter().chain([temporary.join(format!("softwarp-{}", system::user()))])
}

fn create(parent: &Path, folder: &Path) -> io::Result<()> {
    if folder.as_os_str().as_encoded_bytes().iter().any(|byte| b":;$".contains(byte)) {
        let problem = "LD_LIBRARY_PATH cannot hold a path with `:`, `;` or `$` in it";
        return Err(io::Error::other(problem));
    }
    create_private_folder(parent)?;
    create_private_folder(folder)?;
    Ok(())
}

fn fill(folder: &Path, command: &Path, library: &Path) -> io::Result<()> {
    for inner in [STUBS, RUNTIME_STUBS, LINKERS, tools::BIN] {
        create_private_folder(&folder.join(inner))?;
    }
    libraries::install(folder, library)?;
    tools::install(folder, command)?;
    ensure_file(&folder.join(STATIC_RUNTIME), STATIC_RUNTIME_SCRIPT)?;
    python::install(&folder.join(PYTHON))
}

pub(super) fn ensure_link(path: &Path, target: &Path) -> io::Result<()> {
    if fs::read_link(path).is_ok_and(|found| found == target) {
        return Ok(());
    }
    replace(path, |temporary| symlink(target, temporary))
}

pub(super) fn ensure_file(path: &Path, contents: impl AsRef<[u8]>) -> io::Result<()> {
    let contents = contents.as_ref();
    // An earlier release may have left a link here.
    if !path.is_symlink() && fs::read(path).is_ok_and(|found| found == contents) {
        return Ok(());
    }
    replace(path, |temporary| fs::write(temporary, contents))
}

/// Makes a file under another name and renames it, since many processes may start at once.
fn replace(path: &Path, make: impl FnMut(&Path) -> io::Result<()>) -> io::Result<()> {
    let folder = path.parent().expect("each file is within the folder");
    tempfile::Builder::new().make_in(folder, make)?.persist(path)?;
    Ok(())
}
