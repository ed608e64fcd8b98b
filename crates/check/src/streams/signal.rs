//! The handlers of `SIGSEGV` and `SIGTRAP`. What is not ours goes to the handler that came before.
//!
//! Our faults are synchronous, and never come from inside the allocator or from under the checker's
//! lock. So the functions that judge them may allocate and take that lock.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::OnceLock;

use softwarp_machine::isolate_from_host;

/// The code of a fault on a page that is mapped, but not for this access.
const SEGV_ACCERR: c_int = 2;

/// An access that a page's protection forbade.
pub(super) struct PageFault {
    pub(super) address: u64,
    /// The instruction's address.
    pub(super) instruction: usize,
    /// Whether it is known to be a write.
    pub(super) is_write: bool,
    /// Whether [`Response::Step`] is possible.
    pub(super) can_step: bool,
}

/// What is to become of the instruction.
#[derive(PartialEq, Eq)]
pub(super) enum Response {
    /// The fault is the program's own.
    PassOn,
    /// It runs again.
    Retry,
    /// It runs again, and the second function of [`install`] is called after it.
    Step,
}

struct Handlers {
    on_fault: fn(&PageFault) -> Response,
    on_step: fn(),
    earlier_segv: libc::sigaction,
    earlier_trap: libc::sigaction,
}

static HANDLERS: OnceLock<Handlers> = OnceLock::new();

thread_local! {
    static IS_STEPPING: Cell<bool> = const { Cell::new(false) };
}

fn action_of(signal: c_int) -> libc::sigaction {
    // SAFETY: all zeros is a valid action, and the call only fills it in.
    unsafe {
        let mut action = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &raw mut action);
        action
    }
}

fn our_handler() -> libc::sighandler_t {
    handle as *const () as libc::sighandler_t
}

/// Installs the handlers. It may be called once.
pub(super) fn install(on_fault: fn(&PageFault) -> Response, on_step: fn()) {
    let earlier_segv = action_of(libc::SIGSEGV);
    let earlier_trap = action_of(libc::SIGTRAP);
    let is_first = HANDLERS.set(Handlers { on_fault, on_step, earlier_segv, earlier_trap }).is_ok();
    assert!(is_first, "the handlers are installed once");
    for (signal, mut action) in [(libc::SIGSEGV, earlier_segv), (libc::SIGTRAP, earlier_trap)] {
        action.sa_sigaction = our_handler();
        // A handler that reports a stack overflow needs the alternate stack.
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        // SAFETY: the handler is a plain function of a library that is never unloaded.
        unsafe { libc::sigaction(signal, &raw const action, std::ptr::null_mut()) };
    }
}

/// Whether a fault would come to us before any handler of the program's.
pub(super) fn is_first_in_line() -> bool {
    action_of(libc::SIGSEGV).sa_sigaction == our_handler()
}

extern "C" fn handle(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    let Some(handlers) = HANDLERS.get() else { return };
    // SAFETY: the system passes valid pointers, and `errno` is the thread's own.
    unsafe {
        let errno = libc::__errno_location();
        let saved_errno = *errno;
        let is_ours = handlers.try_handle(signal, &*info, &mut *context.cast());
        *errno = saved_errno;
        if !is_ours {
            let is_segv = signal == libc::SIGSEGV;
            let earlier = if is_segv { &handlers.earlier_segv } else { &handlers.earlier_trap };
            pass_on(earlier, signal, info, context);
        }
    }
}

impl Handlers {
    fn try_handle(
        &self,
        signal: c_int,
        info: &libc::siginfo_t,
        context: &mut libc::ucontext_t,
    ) -> bool {
        if signal == libc::SIGTRAP {
            let is_ours = IS_STEPPING.replace(false);
            if is_ours {
                processor::set_stepping(context, false);
                isolate_from_host(self.on_step);
            }
            return is_ours;
        }
        if info.si_code != SEGV_ACCERR {
            return false;
        }
        // SAFETY: a fault has an address, and the mask is the interrupted thread's.
        let (address, blocks_traps) = unsafe {
            (info.si_addr() as u64, libc::sigismember(&context.uc_sigmask, libc::SIGTRAP) == 1)
        };
        let hears_traps = !blocks_traps && action_of(libc::SIGTRAP).sa_sigaction == our_handler();
        let fault = PageFault {
            address,
            instruction: processor::instruction(context),
            is_write: processor::is_write(context),
            can_step: processor::CAN_STEP && hears_traps,
        };
        // The alternate stack is far too small to read debug information on.
        let response = isolate_from_host(|| (self.on_fault)(&fault));
        if response == Response::Step {
            IS_STEPPING.set(true);
            processor::set_stepping(context, true);
        }
        response != Response::PassOn
    }
}

/// Does what `action` would have done with a signal.
///
/// # Safety
/// The other arguments must be those of the running handler.
unsafe fn pass_on(
    action: &libc::sigaction,
    signal: c_int,
    info: *mut libc::siginfo_t,
    context: *mut c_void,
) {
    type Plain = extern "C" fn(c_int);
    type WithInfo = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);
    let handler = action.sa_sigaction;
    // SAFETY: the action's flags say what type its handler has.
    unsafe {
        if handler == libc::SIG_DFL || handler == libc::SIG_IGN {
            libc::sigaction(signal, action, std::ptr::null_mut());
            // A fault comes back by itself, with its own details. Nothing else does.
            if signal != libc::SIGSEGV || (*info).si_code <= 0 {
                libc::raise(signal);
            }
            return;
        }
        if action.sa_flags & libc::SA_RESETHAND != 0 {
            libc::signal(signal, libc::SIG_DFL);
        }
        if action.sa_flags & libc::SA_SIGINFO != 0 {
            std::mem::transmute::<libc::sighandler_t, WithInfo>(handler)(signal, info, context);
        } else {
            std::mem::transmute::<libc::sighandler_t, Plain>(handler)(signal);
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod processor {
    use libc::ucontext_t;

    pub const CAN_STEP: bool = true;
    const TRAP_FLAG: i64 = 1 << 8;
    /// In a page fault's error code.
    const WRITE_BIT: i64 = 1 << 1;

    pub fn instruction(context: &ucontext_t) -> usize {
        context.uc_mcontext.gregs[libc::REG_RIP as usize] as usize
    }

    pub fn is_write(context: &ucontext_t) -> bool {
        context.uc_mcontext.gregs[libc::REG_ERR as usize] & WRITE_BIT != 0
    }

    pub fn set_stepping(context: &mut ucontext_t, is_on: bool) {
        let flags = &mut context.uc_mcontext.gregs[libc::REG_EFL as usize];
        *flags = if is_on { *flags | TRAP_FLAG } else { *flags & !TRAP_FLAG };
    }
}

#[cfg(target_arch = "aarch64")]
mod processor {
    use libc::ucontext_t;

    /// Only a debugger can single-step.
    pub const CAN_STEP: bool = false;

    pub fn instruction(context: &ucontext_t) -> usize {
        context.uc_mcontext.pc as usize
    }

    pub fn is_write(_: &ucontext_t) -> bool {
        false
    }

    pub fn set_stepping(_: &mut ucontext_t, _: bool) {
        unreachable!("no fault says that it can be stepped");
    }
}
