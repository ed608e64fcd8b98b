//! The return addresses on the calling thread's stack, and the files that hold their code.

use std::ffi::{CStr, c_int, c_void};

unsafe extern "C" {
    fn _Unwind_Backtrace(
        visit: extern "C" fn(*mut c_void, *mut c_void) -> c_int,
        data: *mut c_void,
    ) -> c_int;
    fn _Unwind_GetIP(context: *mut c_void) -> usize;
    fn _Unwind_GetCFA(context: *mut c_void) -> usize;
}

const CONTINUE: c_int = 0;
const END_OF_STACK: c_int = 5;

/// A call that has not returned.
#[derive(Clone, Copy)]
pub(super) struct Return {
    pub(super) address: usize,
    /// Where the stack holds that address, if the processor pushes it at the call.
    pub(super) slot: usize,
}

impl Return {
    /// Whether the slot holds the address.
    ///
    /// # Safety
    /// The slot must be in the part of the calling thread's stack that is in use.
    pub(super) unsafe fn is_on_stack(self) -> bool {
        // SAFETY: the caller vouches for the slot.
        unsafe { (self.slot as *const usize).read_volatile() == self.address }
    }
}

/// The innermost calls, up to `limit`.
pub(super) fn returns(limit: usize) -> Vec<Return> {
    struct Walk {
        found: Vec<Return>,
        limit: usize,
    }

    extern "C" fn visit(context: *mut c_void, data: *mut c_void) -> c_int {
        // SAFETY: the unwinder passes its own context, and the pointer that it was given below.
        let (walk, address, stack) =
            unsafe { (&mut *data.cast::<Walk>(), _Unwind_GetIP(context), _Unwind_GetCFA(context)) };
        // The outermost frame returns nowhere.
        if address != 0 {
            walk.found.push(Return { address, slot: stack - size_of::<usize>() });
        }
        if walk.found.len() < walk.limit { CONTINUE } else { END_OF_STACK }
    }

    let mut walk = Walk { found: Vec::with_capacity(limit), limit };
    // SAFETY: `visit` expects a `Walk`, which outlasts the call.
    unsafe { _Unwind_Backtrace(visit, (&raw mut walk).cast()) };
    walk.found
}

/// A program or shared library in memory.
pub(super) struct Object {
    pub(super) path: String,
    pub(super) base: usize,
}

impl Object {
    /// The one that holds `address`.
    pub(super) fn at(address: usize) -> Option<Self> {
        // SAFETY: all zeros is a valid value, `dladdr` takes any address, and the name that it
        // gives is a C string of the loader's.
        unsafe {
            let mut info: libc::Dl_info = std::mem::zeroed();
            if libc::dladdr(address as *const _, &raw mut info) == 0 || info.dli_fname.is_null() {
                return None;
            }
            let path = CStr::from_ptr(info.dli_fname).to_string_lossy().into_owned();
            Some(Self { path, base: info.dli_fbase as usize })
        }
    }

    /// Whether it holds softwarp's code.
    pub(super) fn is_ours(&self) -> bool {
        Self::at(returns as *const () as usize).is_some_and(|own| own.base == self.base)
    }

    /// Whether it is the program itself.
    pub(super) fn is_program(&self) -> bool {
        // SAFETY: `getauxval` has no preconditions.
        let headers = unsafe { libc::getauxval(libc::AT_PHDR) };
        Self::at(headers as usize).is_some_and(|program| program.base == self.base)
    }
}
