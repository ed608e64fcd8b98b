//! Finds the system's libLLVM without loading it, which a kernel in the cache never needs.

use std::path::{Path, PathBuf};

/// The oldest LLVM that reads what the emitter writes.
pub const OLDEST: u32 = 15;

/// The major version in a name such as `libLLVM-15.so.1` or `libLLVM.so.19.1`.
pub fn version_in_name(path: &Path) -> Option<u32> {
    let rest = path.file_name()?.to_str()?.strip_prefix("libLLVM")?;
    let rest = rest
        .strip_prefix(".so.")
        .or_else(|| rest.strip_prefix('-').filter(|rest| rest.contains(".so")))?;
    rest.split(|letter: char| !letter.is_ascii_digit()).next()?.parse().ok()
}

/// The libraries worth trying, best first: by folder, as the system's loader would look, and there the newest.
pub fn candidates() -> Vec<PathBuf> {
    let mut folders: Vec<PathBuf> =
        std::env::var_os("LD_LIBRARY_PATH").iter().flat_map(std::env::split_paths).collect();
    folders.retain(|folder| folder.is_absolute());
    let system = ["/usr/lib/x86_64-linux-gnu", "/usr/lib64", "/usr/lib", "/usr/local/lib"];
    folders.extend(system.map(PathBuf::from));
    folders.extend(std::env::var_os("CONDA_PREFIX").map(|prefix| Path::new(&prefix).join("lib")));
    let within = |folder: &PathBuf| {
        let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
        let named =
            entries.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"libLLVM"));
        let mut found: Vec<(u32, PathBuf)> = named
            .filter_map(|entry| {
                Some((version_in_name(&entry.path())?, entry.path().canonicalize().ok()?))
            })
            .collect();
        found.sort_by(|a, b| b.cmp(a));
        found.dedup();
        // A Rust toolchain's own copy, which cargo puts on the path, may be built for its own use alone.
        let usable = |(version, path): &(u32, PathBuf)| {
            *version >= OLDEST && !path.to_string_lossy().contains("-rust-")
        };
        found.into_iter().filter(usable).map(|(_, path)| path).collect::<Vec<_>>()
    };
    folders.iter().map(within).find(|found| !found.is_empty()).unwrap_or_default()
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
