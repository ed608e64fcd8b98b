//! Noticing NVIDIA's own runtime library, which cannot work on softwarp, and saying so.

use std::ffi::CStr;

/// The file names of NVIDIA's compilers contain these. They ask for export tables too, and do without.
const COMPILERS: [&str; 5] = ["nvrtc", "nvJitLink", "nvvm", "nvfatbin", "ptxas"];

/// Called when an export table is refused. Only under `softwarp exec` is anything said.
pub(crate) fn explain_refusal() {
    if !crate::output::is_under_exec() {
        return;
    }
    if let Some(file) =
        caller().filter(|file| !COMPILERS.iter().any(|compiler| file.contains(compiler)))
    {
        crate::output::say_once(&format!(
            "{file} has NVIDIA's CUDA runtime linked into it, and that runs only on NVIDIA's driver.\n  \
             Link it again with `nvcc -cudart shared`, or with `-L\"$(softwarp env --folder)\"`.\n  \
             In a build system, setting NVCC_APPEND_FLAGS to either does that."
        ));
    }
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
    // SAFETY: `dladdr` takes any address and fills plain data, whose name is a C string while the code is loaded.
    unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        let known = libc::dladdr(address, &raw mut found) != 0 && !found.dli_fname.is_null();
        known.then(|| CStr::from_ptr(found.dli_fname).to_string_lossy().into_owned())
    }
}
