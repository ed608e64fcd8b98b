//! What the JIT is told when it starts.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use crate::Error;
use crate::llvm::find;

/// Which LLVM to use.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Library {
    /// The newest in the first of [`Config::folders`] that has one, or else llvmlite's.
    #[default]
    Search,
    /// This one.
    At(PathBuf),
    /// None.
    Off,
}

/// The JIT's settings.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Config {
    /// `SOFTWARP_LLVM`.
    pub library: Library,
    /// Where to look for it, in order.
    pub folders: Vec<PathBuf>,
    /// `PATH`, which leads to the Python environments that may have llvmlite.
    pub program_folders: Vec<PathBuf>,
    /// The cache's folder, unless the cache is off.
    pub cache: Option<PathBuf>,
    /// `SOFTWARP_LISTINGS`: where to write each kernel that is compiled, as IR and as LLVM text.
    pub listings: Option<PathBuf>,
    /// Whether to tell `perf` the names of compiled kernels.
    pub perf_map: bool,
}

impl Default for Config {
    /// The system's LLVM, and no cache.
    fn default() -> Self {
        Self::from_variables(|_| None)
    }
}

impl Config {
    /// Reads the variables that `lookup` knows. An empty one counts as unset.
    pub fn from_variables(lookup: impl Fn(&str) -> Option<OsString>) -> Self {
        let get = |name| lookup(name).filter(|value| !value.is_empty());
        let library = match get("SOFTWARP_LLVM") {
            None => Library::Search,
            Some(value) if value == "none" => Library::Off,
            Some(path) => Library::At(path.into()),
        };

        let absolute_paths = |name| -> Vec<PathBuf> {
            let list = get(name).unwrap_or_default();
            std::env::split_paths(&list).filter(|folder| folder.is_absolute()).collect()
        };
        // The order is the loader's, with conda's environment as a last resort.
        let mut folders = absolute_paths("LD_LIBRARY_PATH");
        folders.extend(find::SYSTEM_FOLDERS.map(PathBuf::from));
        folders.extend(absolute_paths("CONDA_PREFIX").iter().map(|prefix| prefix.join("lib")));

        let is_cache_on = get("CUDA_CACHE_DISABLE").is_none_or(|value| value != "1");
        Self {
            library,
            folders,
            program_folders: absolute_paths("PATH"),
            cache: crate::cache_folder(&lookup).filter(|_| is_cache_on),
            listings: get("SOFTWARP_LISTINGS").map(PathBuf::from),
            perf_map: false,
        }
    }

    /// The libraries to try, best first. There is at least one.
    pub(crate) fn libraries(&self) -> Result<Arc<[PathBuf]>, Error> {
        let mut found = match &self.library {
            Library::Off => return Err(Error::Disabled),
            Library::At(name) => vec![find::resolve(name, &self.folders)],
            Library::Search => find::candidates(&self.folders),
        };
        if found.is_empty() {
            found.extend(find::from_pip(&self.program_folders));
        }
        if found.is_empty() { Err(Error::NotFound) } else { Ok(found.into()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(variables: &[(&str, &str)]) -> Config {
        let lookup = |asked: &str| variables.iter().find(|(name, _)| *name == asked);
        Config::from_variables(|asked| lookup(asked).map(|(_, value)| value.into()))
    }

    #[test]
    fn the_cache_is_where_the_most_specific_variable_says() {
        let all = [
            ("CUDA_CACHE_DISABLE", "1"),
            ("SOFTWARP_CACHE", "/own"),
            ("XDG_CACHE_HOME", "/caches"),
            ("HOME", "/home"),
        ];
        assert_eq!(with(&all).cache, None);
        assert_eq!(with(&all[1..]).cache, Some("/own".into()));
        assert_eq!(with(&all[2..]).cache, Some("/caches/softwarp".into()));
        assert_eq!(with(&all[3..]).cache, Some("/home/.cache/softwarp".into()));
    }
}
