//! Making NVIDIA's compilers keep the PTX in the cubins that they write, as `ptxas` does when it is
//! asked for line information. The machine code stays the same.

use std::ffi::{CStr, c_char, c_int, c_void};

use crate::abi::prelude::*;

/// What `softwarp exec` puts in `PTXAS_FLAGS`. nvcc itself uses the long spelling.
const KEEP_PTX: &CStr = c"-lineinfo";
/// The same, as an option of NVRTC.
const NVRTC_KEEP_PTX: &CStr = c"--ptxas-options=-lineinfo";
const NVRTC_ERROR_INTERNAL_ERROR: c_int = 11;

/// Whether this option asks for a debugger's data, which includes the PTX.
fn is_debug_option(option: &[u8]) -> bool {
    matches!(option, b"-g" | b"-G" | b"--device-debug")
}

#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: unsafe extern "C" fn(c_int, *mut *const c_char) = spare_ptxas_a_conflict;

/// Given both `-g` and [`KEEP_PTX`], `ptxas` warns, which fails a build under `-Werror`. A variable
/// cannot depend on a command's options, so where this library is preloaded into `ptxas`, it turns
/// the one option into a repetition of the other.
///
/// # Safety
/// The arguments must be those that `main` will get, which glibc passes to constructors.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
unsafe extern "C" fn spare_ptxas_a_conflict(count: c_int, arguments: *mut *const c_char) {
    if count <= 0 || arguments.is_null() {
        return;
    }
    // SAFETY: the array has `count` C strings, and no other thread runs yet in a preloaded library.
    let text = |index| unsafe { CStr::from_ptr(*arguments.add(index)) };
    let name = text(0).to_bytes().rsplit(|&byte| byte == b'/').next();
    if name != Some(b"ptxas") || !crate::output::is_under_exec() {
        return;
    }
    let mut options = 1..count as usize;
    let debug = options.clone().map(text).find(|option| is_debug_option(option.to_bytes()));
    if let (Some(debug), Some(ours)) = (debug, options.find(|&index| text(index) == KEEP_PTX)) {
        // SAFETY: the index is within the array, which a program may change.
        unsafe { *arguments.add(ours) = debug.as_ptr() };
    }
}

/// Whether NVRTC would make a cubin that has no PTX in it.
fn makes_bare_cubin(options: &[&[u8]]) -> bool {
    let has_lines =
        |option: &[u8]| option.ends_with(b"-lineinfo") || option.ends_with(b"--generate-line-info");
    // The architecture may follow `-arch=` or be an option by itself.
    let names_a_gpu = |option: &[u8]| {
        option.split(|byte| b"= ".contains(byte)).any(|part| part.starts_with(b"sm_"))
    };
    options.iter().any(|option| names_a_gpu(option))
        && !options.iter().any(|option| is_debug_option(option) || has_lines(option))
}

type Compile = unsafe extern "C" fn(*mut c_void, c_int, *const *const c_char) -> c_int;

/// NVIDIA's `nvrtcCompileProgram`, from the first of these libraries that the program has loaded.
fn real_compile(sonames: [&CStr; 3]) -> Option<Compile> {
    // SAFETY: the names are C strings, and the function has this signature in every release. The
    // program holds the library open, since it has one of its objects.
    sonames.into_iter().find_map(|soname| unsafe {
        let library = libc::dlopen(soname.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        if library.is_null() {
            return None;
        }
        let function = libc::dlsym(library, c"nvrtcCompileProgram".as_ptr());
        libc::dlclose(library);
        std::mem::transmute::<*mut c_void, Option<Compile>>(function)
    })
}

fn compile(sonames: [&CStr; 3], program: *mut c_void, count: c_int, given: In<Text>) -> c_int {
    let Some(real) = real_compile(sonames) else {
        crate::output::say_once("nvrtcCompileProgram: NVIDIA's libnvrtc is not loaded");
        return NVRTC_ERROR_INTERNAL_ERROR;
    };
    let pointers = given.to_vec(count.max(0) as usize).unwrap_or_default();
    // What cannot be read is NVRTC's to refuse.
    let options: Result<Vec<&CStr>> = pointers.iter().map(Text::c_str).collect();
    let options = options.unwrap_or_default();
    let texts: Vec<_> = options.iter().map(|option| option.to_bytes()).collect();
    if !makes_bare_cubin(&texts) {
        // SAFETY: these are the caller's own arguments.
        return unsafe { real(program, count, given.address() as *const _) };
    }
    let all: Vec<_> = options.into_iter().chain([NVRTC_KEEP_PTX]).map(CStr::as_ptr).collect();
    // SAFETY: the program is the caller's, and the options are C strings that outlive the call.
    unsafe { real(program, all.len() as c_int, all.as_ptr()) }
}

#[unsafe(no_mangle)]
extern "C" fn nvrtcCompileProgram(program: *mut c_void, count: c_int, options: In<Text>) -> c_int {
    // A program that looks the name up with no version gets this one, whatever its release.
    compile([c"libnvrtc.so.13", c"libnvrtc.alt.so.13", c"libnvrtc.so.12"], program, count, options)
}

#[unsafe(no_mangle)]
extern "C" fn nvrtcCompileProgram_cuda12(
    program: *mut c_void,
    count: c_int,
    options: In<Text>,
) -> c_int {
    compile([c"libnvrtc.so.12", c"libnvrtc.alt.so.12", c"libnvrtc.so"], program, count, options)
}

#[cfg(test)]
mod tests {
    use super::makes_bare_cubin;

    #[test]
    fn only_a_cubin_without_line_information_needs_the_option() {
        assert!(makes_bare_cubin(&[b"--gpu-architecture=sm_80"]));
        assert!(makes_bare_cubin(&[b"-arch", b"sm_90a", b"-DX=1"]));
        assert!(!makes_bare_cubin(&[b"-arch=compute_80"]));
        assert!(!makes_bare_cubin(&[b"-arch=sm_80", b"-G"]));
        assert!(!makes_bare_cubin(&[b"-arch=sm_80", b"-lineinfo"]));
    }
}
