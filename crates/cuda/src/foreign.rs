//! Noticing code that cannot work on softwarp, and saying what its user can do. That depends on who
//! built it: nobody can relink a wheel.

use std::ffi::CStr;

/// The file names of NVIDIA's compilers contain these. They ask for export tables too, and do
/// without.
const COMPILERS: [&str; 5] = ["nvrtc", "nvJitLink", "nvvm", "nvfatbin", "ptxas"];
/// The file names of NVIDIA's libraries of kernels start with these.
const LIBRARIES: [&str; 10] = [
    "libcublas",
    "libcudnn",
    "libcufft",
    "libcurand",
    "libcusolver",
    "libcusparse",
    "libcutensor",
    "libnccl",
    "libnpp",
    "libnvshmem",
];

const REBUILD_PACKAGE: &str = "Install that package from its source, with the installer under \
                               `softwarp exec`,\n  or leave out the code that needs it.";

/// Who built a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Origin {
    Nvidia,
    PyTorch,
    /// The maker of some other installed Python package.
    Package,
    User,
}

impl Origin {
    fn of(path: &str) -> Self {
        let name = path.rsplit_once('/').map_or(path, |(_, name)| name);
        if LIBRARIES.iter().any(|library| name.starts_with(library)) {
            Self::Nvidia
        } else if name.starts_with("libtorch_cuda") {
            Self::PyTorch
        } else if path.split('/').any(|part| matches!(part, "site-packages" | "dist-packages")) {
            Self::Package
        } else {
            Self::User
        }
    }
}

/// Called when an export table is refused. Only under `softwarp exec` is anything said.
pub(crate) fn explain_refusal() {
    if !crate::output::is_under_exec() {
        return;
    }
    let is_compiler = |file: &str| COMPILERS.iter().any(|compiler| file.contains(compiler));
    if let Some(file) = caller().filter(|file| !is_compiler(file)) {
        crate::output::say_once(&advice_on_static_runtime(&file));
    }
}

fn advice_on_static_runtime(file: &str) -> String {
    let remedy = match Origin::of(file) {
        Origin::Nvidia | Origin::PyTorch => {
            "softwarp cannot run this library's calls. Use a kernel of your own in their place,\n  \
             or in Python a PyTorch operator, or leave out the code that needs them."
        }
        Origin::Package => REBUILD_PACKAGE,
        Origin::User => {
            "Link it again, with the build under `softwarp exec`: for example, remove the\n  \
             program and run `softwarp exec -- make`. That needs CUDA 12 or 13."
        }
    };
    let cause = "has NVIDIA's CUDA runtime linked into it, and that runs only on NVIDIA's driver";
    format!("{file} {cause}.\n  {remedy}")
}

/// What to say of a fatbin without PTX, if it lies in a loaded file.
pub(crate) fn advice_on_machine_code(fatbin: u64) -> Option<String> {
    let file = file_of(fatbin as *const _)?;
    let remedy = match Origin::of(&file) {
        Origin::Nvidia => {
            "Use a kernel of your own in its place, or leave out the code that needs it."
        }
        Origin::PyTorch => {
            "In Python under `softwarp exec`, PyTorch's CPU kernels take their place, unless\n  \
             PYTHONPATH was cleared or TORCH_DEVICE_BACKEND_AUTOLOAD is 0. If neither is so,\n  \
             this call bypasses PyTorch's dispatcher: make it on CPU tensors."
        }
        Origin::Package => REBUILD_PACKAGE,
        Origin::User => {
            "Compile it again, with the build under `softwarp exec`: for example,\n  \
             `softwarp exec -- make clean all`."
        }
    };
    Some(format!("{file} holds no PTX, only machine code, which softwarp cannot run.\n  {remedy}"))
}

/// The file of the nearest code on the stack that is not this library's.
fn caller() -> Option<String> {
    let own = file_of(caller as *const _)?;
    return_addresses().into_iter().filter_map(file_of).find(|file| *file != own)
}

#[cfg(target_env = "gnu")]
fn return_addresses() -> Vec<*const libc::c_void> {
    let mut addresses = [std::ptr::null_mut(); 32];
    // SAFETY: the length is the array's.
    let count = unsafe { libc::backtrace(addresses.as_mut_ptr(), addresses.len() as _) };
    addresses.into_iter().take(count as usize).map(<*mut _>::cast_const).collect()
}

#[cfg(not(target_env = "gnu"))]
fn return_addresses() -> Vec<*const libc::c_void> {
    Vec::new()
}

fn file_of(address: *const libc::c_void) -> Option<String> {
    // SAFETY: `dladdr` takes any address and fills plain data, whose name is a C string while the
    // code is loaded.
    unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        let known = libc::dladdr(address, &raw mut found) != 0 && !found.dli_fname.is_null();
        known.then(|| CStr::from_ptr(found.dli_fname).to_string_lossy().into_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_users_own_files_are_to_be_linked_again() {
        let says_relink = |file| advice_on_static_runtime(file).contains("Link it again");
        assert!(says_relink("build/solver"));
        assert!(!says_relink("/usr/local/cuda/lib64/libcublasLt.so.13"));
        assert!(!says_relink("/env/lib/python3.12/site-packages/cupy/runtime.so"));
    }
}
