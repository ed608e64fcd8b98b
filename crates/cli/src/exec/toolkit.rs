//! Finding the libraries of the CUDA toolkit that a build uses.

use std::path::{Path, PathBuf};
use std::{env, fs};

/// Where a toolkit keeps its libraries: in NVIDIA's packages, conda's, and pip's.
const LIBRARY_FOLDERS: [&str; 5] =
    ["lib64", "targets/x86_64-linux/lib", "targets/sbsa-linux/lib", "lib", "lib/x86_64-linux-gnu"];

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Toolkit {
    /// The folder of its runtime.
    pub libraries: PathBuf,
    /// The number that ends the soname of its runtime.
    pub major: u32,
}

impl Toolkit {
    /// The toolkit whose runtime is in `folder`, or in `lib` if `folder` is a missing `lib64`.
    /// pip's nvcc names such a folder.
    pub fn with_libraries_in(folder: &Path) -> Option<Self> {
        if folder.ends_with("lib64") && !folder.exists() {
            return Self::with_libraries_in(&folder.with_file_name("lib"));
        }
        // This tells a toolkit from softwarp's own folder.
        if !folder.join("libcudadevrt.a").exists() {
            return None;
        }
        let major_of = |entry: fs::DirEntry| {
            entry.file_name().to_str()?.strip_prefix("libcudart.so.")?.parse().ok()
        };
        let major = fs::read_dir(folder).ok()?.flatten().filter_map(major_of).max()?;
        Some(Self { libraries: fs::canonicalize(folder).ok()?, major })
    }

    /// The toolkit that build systems would choose from the environment.
    pub fn of_environment() -> Option<Self> {
        let path = env::var_os("PATH").unwrap_or_default();
        let on_path = env::split_paths(&path).map(|folder| folder.join("nvcc"));
        let compilers = env::var_os("CUDACXX").map(PathBuf::from).into_iter().chain(on_path);
        let root_of = |nvcc| Some(fs::canonicalize(nvcc).ok()?.parent()?.parent()?.to_owned());
        let named = ["CUDA_PATH", "CUDA_HOME"].into_iter().filter_map(env::var_os);
        compilers.filter_map(root_of).chain(named.map(PathBuf::from)).find_map(|root| {
            LIBRARY_FOLDERS.iter().find_map(|folder| Self::with_libraries_in(&root.join(folder)))
        })
    }

    /// Whether it is laid out as pip's is, whose nvcc looks in a `lib64` that is not there.
    pub fn is_from_pip(&self) -> bool {
        self.libraries.parent().is_some_and(|root| {
            root.join("bin/nvcc.profile").exists() && !root.join("lib64").exists()
        })
    }
}
