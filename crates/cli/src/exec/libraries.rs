//! NVIDIA's libraries that softwarp stands in for, and making the [thin](super::thin) file of each.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use object::Endianness;
use object::elf::{FileHeader64, SHT_DYNSYM};
use object::read::elf::{FileHeader, Sym};

use super::folder::{CORE, RUNTIME_STUBS, STUBS, ensure_file, ensure_link};
use super::thin::{self, Body, Function};

/// The driver is the core itself.
pub(super) const DRIVER: &str = "libcuda.so.1";
/// In the core, this marks the form of a function that CUDA 12 has in place of CUDA 13's.
const CUDA_12_MARK: &str = "_cuda12";
const CUDA_ERROR_STUB_LIBRARY: u16 = 34;
/// The file that says for which core the thin libraries were made.
const STAMP: &str = "made-for";

/// A major release of the CUDA toolkit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Release {
    Cuda12,
    Cuda13,
}

/// How a library comes into a program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Role {
    /// The loader or the linker finds it on its path.
    Found,
    /// It is also preloaded, which beats a path to NVIDIA's that is built into the program.
    Preloaded,
    /// It is preloaded to hide NVIDIA's, and nothing is to be linked against it.
    Hiding,
    /// It is preloaded under another name, and gets some calls before they go on to NVIDIA's.
    InFront,
}

#[derive(Debug)]
pub(super) struct Library {
    /// What follows `-l`.
    pub name: &'static str,
    /// The number that ends its soname in CUDA 12, and in CUDA 13.
    numbers: [u32; 2],
    /// Its functions are those of the core that start so, unless they fit a longer prefix.
    /// `libcuda.map` must list each prefix too.
    prefixes: &'static [&'static str],
    /// Whether its symbols have its soname for a version.
    versioned: bool,
    role: Role,
}

const fn library(
    name: &'static str,
    numbers: [u32; 2],
    prefixes: &'static [&'static str],
    role: Role,
) -> Library {
    Library { name, numbers, prefixes, versioned: true, role }
}

const LIBRARIES: &[Library] = &[
    library("cudart", [12, 13], &["cuda", "__cuda"], Role::Preloaded),
    // Without NVIDIA's linker, numba-cuda and cuda.core keep their kernels as PTX.
    library("nvJitLink", [12, 13], &["__nvJitLink"], Role::Hiding),
    library("cupti", [12, 13], &["cupti"], Role::Hiding),
    library("nvrtc", [12, 13], &["nvrtc"], Role::InFront),
    library("cublas", [12, 13], &["cublas"], Role::Found),
    library("cublasLt", [12, 13], &["cublasLt"], Role::Found),
    library("cufft", [11, 12], &["cufft"], Role::Found),
    library("curand", [10, 10], &["curand"], Role::Found),
    Library { versioned: false, ..library("nvidia-ml", [1, 1], &["nvml"], Role::Found) },
];

impl Library {
    /// The library that programs are to be linked against in place of NVIDIA's `-lNAME`.
    pub fn for_linking(name: &str) -> Option<&'static Self> {
        LIBRARIES.iter().find(|library| library.name == name && library.can_be_linked())
    }

    fn can_be_linked(&self) -> bool {
        matches!(self.role, Role::Found | Role::Preloaded)
    }

    pub fn soname(&self, release: Release) -> String {
        format!("lib{}.so.{}", self.name, self.numbers[release as usize])
    }

    fn file_name(&self, release: Release) -> String {
        match self.role {
            Role::InFront => format!("softwarp-{}", self.soname(release)),
            _ => self.soname(release),
        }
    }

    /// The releases in which it has a file of its own, newest first.
    fn releases(&self) -> &'static [Release] {
        let is_shared = self.numbers[0] == self.numbers[1];
        if is_shared { &[Release::Cuda13] } else { &[Release::Cuda13, Release::Cuda12] }
    }
}

/// What `LD_PRELOAD` must hold. A name that asks for no version gets the newest release's.
pub(super) fn preloaded() -> String {
    let mut names = Vec::new();
    for library in LIBRARIES.iter().filter(|library| library.role != Role::Found) {
        names.extend(library.releases().iter().map(|&release| library.file_name(release)));
    }
    names.join(":")
}

/// The library that a function of the core belongs to. The driver's have none.
fn owner(function: &str) -> Option<&'static Library> {
    let fit = |library: &Library| {
        let fitting = library.prefixes.iter().filter(|prefix| function.starts_with(**prefix));
        fitting.map(|prefix| prefix.len()).max()
    };
    LIBRARIES.iter().filter(|library| fit(library).is_some()).max_by_key(|library| fit(library))
}

/// What a library exports in a release, given its functions in the core.
fn exports<'a>(own: &[&'a str], release: Release) -> Vec<Function<'a>> {
    let mut targets = BTreeMap::new();
    for &target in own {
        if !target.contains(CUDA_12_MARK) {
            targets.entry(target.to_owned()).or_insert(target);
        } else if release == Release::Cuda12 {
            targets.insert(target.replace(CUDA_12_MARK, ""), target);
        }
    }
    targets.into_iter().map(|(name, target)| Function { name, target }).collect()
}

/// The names that a shared library defines.
fn defined_names(file: &[u8]) -> object::Result<Vec<String>> {
    let header = FileHeader64::<Endianness>::parse(file)?;
    let endian = header.endian()?;
    let symbols = header.sections(endian, file)?.symbols(endian, file, SHT_DYNSYM)?;
    let mut names = Vec::new();
    for symbol in symbols.iter().filter(|symbol| !symbol.is_undefined(endian)) {
        names.push(String::from_utf8_lossy(symbols.symbol_name(endian, symbol)?).into_owned());
    }
    Ok(names)
}

/// Makes or mends every library in `folder`, and the names for linkers in its folder of stubs.
pub(super) fn install(folder: &Path, core: &Path) -> io::Result<()> {
    for name in [CORE, DRIVER, "libcuda.so"] {
        ensure_link(&folder.join(name), core)?;
    }

    // The stamp's first line identifies the core, and each other line is a file that was made.
    let metadata = fs::metadata(core)?;
    let identity = format!("{} {}.{}", metadata.len(), metadata.ctime(), metadata.ctime_nsec());
    let stamp = fs::read_to_string(folder.join(STAMP)).unwrap_or_default();
    let mut lines = stamp.lines();
    if lines.next() == Some(&identity) && lines.all(|name| folder.join(name).exists()) {
        return Ok(());
    }
    let made = make_all(folder, core)?;
    ensure_file(&folder.join(STAMP), format!("{identity}\n{}\n", made.join("\n")))
}

/// Gives the paths, within `folder`, of what it made.
fn make_all(folder: &Path, core: &Path) -> io::Result<Vec<String>> {
    let names = defined_names(&fs::read(core)?)
        .map_err(|error| io::Error::other(format!("{}: {error}", core.display())))?;
    let owned_by = |library: Option<&str>| -> Vec<&str> {
        let names = names.iter().map(String::as_str);
        names.filter(|name| owner(name).map(|owner| owner.name) == library).collect()
    };

    let mut made = Vec::new();
    for library in LIBRARIES {
        let own = owned_by(Some(library.name));
        if own.is_empty() {
            continue;
        }
        for &release in library.releases() {
            let file_name = library.file_name(release);
            let soname = library.soname(release);
            let thin = thin::Library {
                soname: &file_name,
                version: library.versioned.then_some(&soname),
                functions: exports(&own, release),
                body: Body::JumpInto(CORE),
            };
            ensure_file(&folder.join(&file_name), thin.write())?;
            made.push(file_name);
        }
        if library.can_be_linked() {
            let newest = folder.join(library.soname(Release::Cuda13));
            let plain_name = format!("lib{}.so", library.name);
            let stubs = if library.name == "cudart" { RUNTIME_STUBS } else { STUBS };
            for name in [format!("{stubs}/{plain_name}"), plain_name] {
                ensure_link(&folder.join(&name), &newest)?;
                made.push(name);
            }
        }
    }

    // Linked against the core, a program would take the other libraries' functions from the driver
    // too, and so could not run on a GPU.
    let mut functions = exports(&owned_by(None), Release::Cuda13);
    functions.retain(|function| function.name.starts_with("cu"));
    let body = Body::Return(CUDA_ERROR_STUB_LIBRARY);
    let stub = thin::Library { soname: DRIVER, version: None, functions, body };
    let name = format!("{STUBS}/libcuda.so");
    ensure_file(&folder.join(&name), stub.write())?;
    made.push(name);
    Ok(made)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_prefix_owns_a_function() {
        let owner = |function| owner(function).map(|library| library.name);
        assert_eq!(owner("cublasLtMatmul"), Some("cublasLt"));
        assert_eq!(owner("cublasSgemm_v2"), Some("cublas"));
        assert_eq!(owner("__cudaRegisterVar"), Some("cudart"));
        assert_eq!(owner("cuInit"), None);
    }

    #[test]
    fn only_cuda_12_gets_the_marked_functions() {
        let own = ["cudaA_cuda12_ptsz", "cudaA_ptsz", "cudaB"];
        let targets = |release| -> Vec<_> {
            exports(&own, release).into_iter().map(|it| (it.name, it.target)).collect()
        };
        let shared = ("cudaB".to_owned(), "cudaB");
        assert_eq!(targets(Release::Cuda13), [("cudaA_ptsz".into(), own[1]), shared.clone()]);
        assert_eq!(targets(Release::Cuda12), [("cudaA_ptsz".into(), own[0]), shared]);
    }

    #[test]
    fn the_version_script_lists_every_prefix() {
        let script = include_str!("../../libcuda.map");
        let listed: Vec<_> =
            script.split([' ', ';']).filter_map(|it| it.strip_suffix('*')).collect();
        for prefix in LIBRARIES.iter().flat_map(|library| library.prefixes) {
            assert!(listed.iter().any(|it| !it.is_empty() && prefix.starts_with(it)), "{prefix}");
        }
    }
}
