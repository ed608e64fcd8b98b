//! Finding NVIDIA's own cuRAND. The loader would not, since ours has its name and comes first.

use std::ffi::{CStr, OsStr, c_char, c_uint, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use libloading::Library;

use crate::error::{Error, Result, Status};

const SONAME: &str = "libcurand.so.10";
/// NVIDIA's file has megabytes of tables, while one of ours only leads to the drop-in.
const LEAST_BYTES: u64 = 1 << 20;

static LOADED: LazyLock<Option<Library>> = LazyLock::new(|| {
    let is_nvidias = |path: &PathBuf| path.metadata().is_ok_and(|file| file.len() >= LEAST_BYTES);
    // SAFETY: it is the library that the program would have loaded without ours.
    candidates().into_iter().filter(is_nvidias).find_map(|path| unsafe { Library::new(path) }.ok())
});

pub(super) fn is_installed() -> bool {
    LOADED.is_some()
}

/// The address of one of its functions.
pub(super) fn function(name: &str) -> Result<usize> {
    // SAFETY: the symbol is taken only as an address.
    let found =
        LOADED.as_ref().and_then(|library| unsafe { library.get::<usize>(name.as_bytes()) }.ok());
    found.map(|address| *address).ok_or_else(|| {
        Error::unimplemented(
            "MTGP32, MT19937 and Sobol, but takes them from NVIDIA's libcurand.so.10.\n  \
             Add that library's folder to LD_LIBRARY_PATH, or use XORWOW, MRG32k3a or Philox.",
        )
    })
}

pub(super) fn check(status: u32) -> Status {
    if status == 0 { Ok(()) } else { Err(Error::quiet(status)) }
}

/// Where the loader would look, and then the toolkits that the environment names.
fn candidates() -> Vec<PathBuf> {
    let mut paths: Vec<_> = search_path().into_iter().map(|folder| folder.join(SONAME)).collect();
    let cache = std::fs::read("/etc/ld.so.cache").unwrap_or_default();
    let cached = cache.split(|&byte| byte == 0).map(|text| Path::new(OsStr::from_bytes(text)));
    paths
        .extend(cached.filter(|path| path.is_absolute() && path.ends_with(SONAME)).map(Into::into));

    let homes = ["CUDA_HOME", "CUDA_PATH"].into_iter().filter_map(std::env::var_os);
    let mut toolkits: Vec<_> = homes.map(PathBuf::from).collect();
    let programs = std::env::var_os("PATH").unwrap_or_default();
    let with_nvcc = std::env::split_paths(&programs).filter(|folder| folder.join("nvcc").exists());
    toolkits.extend(with_nvcc.map(|folder| folder.join("..")));
    toolkits.push("/usr/local/cuda".into());
    for toolkit in toolkits {
        paths.extend(["lib64", "lib"].map(|folder| toolkit.join(folder).join(SONAME)));
    }
    paths
}

/// The folders in which the loader looks for the program's libraries.
#[cfg(target_env = "gnu")]
fn search_path() -> Vec<PathBuf> {
    /// The start of `Dl_serinfo`, which `count` entries follow.
    #[repr(C)]
    struct Header {
        size: usize,
        count: c_uint,
    }
    /// `Dl_serpath`.
    #[repr(C)]
    struct Entry {
        name: *const c_char,
        flags: c_uint,
    }

    // SAFETY: this is the protocol of dlinfo(3): ask for the size, and then fill a buffer of that
    // size whose header has been set in the same way. The names point into the buffer.
    unsafe {
        let program = libc::dlopen(std::ptr::null(), libc::RTLD_LAZY);
        let ask = |request, place: *mut c_void| libc::dlinfo(program, request, place) == 0;
        let mut header = Header { size: 0, count: 0 };
        if !ask(libc::RTLD_DI_SERINFOSIZE, (&raw mut header).cast()) {
            return Vec::new();
        }
        let mut buffer = vec![0_u64; header.size.div_ceil(8)];
        let start = buffer.as_mut_ptr().cast::<Header>();
        if !ask(libc::RTLD_DI_SERINFOSIZE, start.cast())
            || !ask(libc::RTLD_DI_SERINFO, start.cast())
        {
            return Vec::new();
        }
        let entries =
            std::slice::from_raw_parts(start.add(1).cast::<Entry>(), header.count as usize);
        let folder =
            |entry: &Entry| OsStr::from_bytes(CStr::from_ptr(entry.name).to_bytes()).into();
        entries.iter().map(folder).collect()
    }
}

#[cfg(not(target_env = "gnu"))]
fn search_path() -> Vec<PathBuf> {
    std::env::split_paths(&std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default()).collect()
}
