//! Finds an LLVM without loading it, which a kernel in the cache never needs.

use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::{llvmlite, spawn};
use crate::target::Architecture;

/// The oldest LLVM that reads what the emitter writes.
const OLDEST: u32 = 15;

/// Where distributions install it.
pub const SYSTEM_FOLDERS: [&str; 4] = [DEBIAN_FOLDER, "/usr/lib64", "/usr/lib", "/usr/local/lib"];

const DEBIAN_FOLDER: &str = match Architecture::HOST {
    Architecture::X86_64 => "/usr/lib/x86_64-linux-gnu",
    Architecture::Aarch64 => "/usr/lib/aarch64-linux-gnu",
};

/// The major version in a name such as `libLLVM-15.so.1` or `libLLVM.so.19.1`.
pub fn version_in_name(path: &Path) -> Option<u32> {
    let rest = path.file_name()?.to_str()?.strip_prefix("libLLVM")?;
    let rest = rest
        .strip_prefix(".so.")
        .or_else(|| rest.strip_prefix('-').filter(|rest| rest.contains(".so")))?;
    rest.split(|letter: char| !letter.is_ascii_digit()).next()?.parse().ok()
}

/// The libraries worth trying: those of the first folder that has any, newest first.
pub fn candidates(folders: &[PathBuf]) -> Vec<PathBuf> {
    let mut by_folder = folders.iter().map(|folder| libraries_in(folder));
    by_folder.find(|found| !found.is_empty()).unwrap_or_default()
}

/// llvmlite's library: in the Python environment that softwarp is installed in, or else in the first
/// of those whose `bin` folders are given.
pub fn from_pip(program_folders: &[PathBuf]) -> Option<PathBuf> {
    let own_file = spawn::own_file().ok();
    let own_folder = own_file.as_deref().and_then(Path::parent);
    let folders = own_folder.into_iter().chain(program_folders.iter().map(PathBuf::as_path));
    folders.filter_map(Path::parent).find_map(llvmlite::find_in)
}

fn libraries_in(folder: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
        if let Some(version) = version_in_name(entry.file_name().as_ref())
            && version >= OLDEST
            && let Ok(path) = entry.path().canonicalize()
            // A Rust toolchain's copy, which cargo puts on the path, is built for its own use.
            && !path.to_string_lossy().contains("-rust-")
        {
            found.push((version, path));
        }
    }
    found.sort_by(|a, b| b.cmp(a));
    found.dedup();
    found.into_iter().map(|(_, path)| path).collect()
}

/// The file that the user means. A bare name is looked for in `folders`, as the loader would.
pub fn resolve(name: &Path, folders: &[PathBuf]) -> PathBuf {
    let found = if name.as_os_str().as_bytes().contains(&b'/') {
        std::path::absolute(name).ok()
    } else {
        folders.iter().map(|folder| folder.join(name)).find(|path| path.is_file())
    };
    found.unwrap_or_else(|| name.to_owned())
}

/// Stands for a library in the cache's keys, and changes when the file does. There is none for a
/// name that only the loader can resolve, so what that library makes is not cached.
pub fn stamp(library: &Path) -> Option<u128> {
    let about = std::fs::metadata(library).ok().filter(|_| library.is_absolute())?;
    Some(crate::cache::hash(&[
        library.as_os_str().as_bytes(),
        &about.len().to_le_bytes(),
        &about.mtime().to_le_bytes(),
    ]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_read_from_each_style_of_name() {
        let version = |name: &str| version_in_name(Path::new(name));
        assert_eq!(
            ["libLLVM-15.so.1", "libLLVM.so.19.1", "libLLVM-22.so"].map(version),
            [Some(15), Some(19), Some(22)]
        );
        assert_eq!(["libLLVM.so", "libLLVMCore.a", "libLLVM-15.a"].map(version), [None; 3]);
    }
}
