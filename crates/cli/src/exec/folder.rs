//! The folder in which the one library appears under each of its names.
//!
//! Two copies of the library would each have their own devices, and packages cannot hold links, so the links are made
//! on first use.

use std::fs::{self, DirBuilder};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, symlink};
use std::path::{Path, PathBuf};

use crate::error::{Error, Result, refuse};

/// The library's file, which is installed beside the command.
const LIBRARY: &str = "softwarp-libcuda";
pub(super) const RUNTIME: &str = "libcudart.so.13";
pub(super) const LINKER: &str = "libnvJitLink.so.13";
const NAMES: [&str; 5] = ["libcuda.so.1", "libcuda.so", RUNTIME, "libcudart.so", LINKER];
/// What nvcc links by default. Ours is a linker script that leads to the shared runtime.
const STATIC_RUNTIME: (&str, &str) = ("libcudart_static.a", "INPUT(libcudart.so.13)\n");

/// Finds the library.
pub(crate) fn library() -> Result<PathBuf> {
    let command = std::env::current_exe().and_then(fs::canonicalize);
    let command = command.map_err(|error| {
        Error::input(format!("cannot tell where softwarp is installed: {error}"))
    })?;
    let library = command.with_file_name(LIBRARY);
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
    let library = library()?;
    let mut hasher = DefaultHasher::new();
    library.hash(&mut hasher);
    let name = format!("lib-{:016x}", hasher.finish());
    let mut problems = Vec::new();
    for parent in parents() {
        let folder = parent.join(&name);
        match fill(&parent, &folder, &library) {
            Ok(()) => return Ok(folder),
            Err(error) => problems.push(format!("{}: {error}", folder.display())),
        }
    }
    refuse!(
        "cannot make a folder for the libraries ({}); set SOFTWARP_CACHE to one",
        problems.join("; ")
    )
}

fn parents() -> impl Iterator<Item = PathBuf> {
    let path = |name| {
        std::env::var_os(name)
            .filter(|path| !path.is_empty())
            .and_then(|path| std::path::absolute(path).ok())
    };
    let caches = path("XDG_CACHE_HOME").or_else(|| Some(path("HOME")?.join(".cache")));
    let temporary =
        path("TMPDIR").unwrap_or("/tmp".into()).join(format!("softwarp-{}", super::system::user()));
    [path("SOFTWARP_CACHE").or(caches.map(|caches| caches.join("softwarp"))), Some(temporary)]
        .into_iter()
        .flatten()
}

fn fill(parent: &Path, folder: &Path, library: &Path) -> io::Result<()> {
    if folder.as_os_str().as_encoded_bytes().iter().any(|byte| b":;$".contains(byte)) {
        return Err(io::Error::other(
            "LD_LIBRARY_PATH cannot hold a path with `:`, `;` or `$` in it",
        ));
    }
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    for owned in [parent, folder] {
        // Whoever can change the folder chooses the code that our programs run.
        let (link, target) = (fs::symlink_metadata(owned)?, fs::metadata(owned)?);
        if [link.uid(), target.uid()] != [super::system::user(); 2] || target.mode() & 0o002 != 0 {
            return Err(io::Error::other("another user owns it or may write to it"));
        }
    }
    for name in NAMES {
        if !fs::read_link(folder.join(name)).is_ok_and(|target| target == library) {
            replace(folder, name, |path| symlink(library, path))?;
        }
    }
    let (name, script) = STATIC_RUNTIME;
    if !fs::read(folder.join(name)).is_ok_and(|text| text == script.as_bytes()) {
        replace(folder, name, |path| fs::write(path, script))?;
    }
    Ok(())
}

/// Makes a file under another name and renames it, since many processes may start at once.
fn replace(folder: &Path, name: &str, make: impl FnMut(&Path) -> io::Result<()>) -> io::Result<()> {
    tempfile::Builder::new().make_in(folder, make)?.persist(folder.join(name))?;
    Ok(())
}
