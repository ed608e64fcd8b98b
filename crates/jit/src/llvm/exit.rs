//! Keeps a compilation from running while the process's exit destroys LLVM's globals.
//!
//! Exit handlers run last to first, so only one that is registered after LLVM is loaded runs before LLVM's own. As
//! LLVM's state belongs to the process, so does this.

use crate::Error;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{PoisonError, RwLock, RwLockReadGuard};

static EXITING: RwLock<bool> = RwLock::new(false);
/// A forked child has none of its parent's threads to wait for.
static OWNER: AtomicU32 = AtomicU32::new(0);

/// Holds the exit back.
pub struct Busy(#[expect(dead_code)] RwLockReadGuard<'static, bool>);

impl Busy {
    pub fn begin() -> Result<Busy, Error> {
        let exiting = EXITING.read().unwrap_or_else(PoisonError::into_inner);
        if *exiting {
            Err(Error::Internal("the process is exiting".into()))
        } else {
            Ok(Busy(exiting))
        }
    }
}

pub fn wait_at_exit() {
    extern "C" fn wait() {
        if OWNER.load(Ordering::Relaxed) == std::process::id() {
            *EXITING.write().unwrap_or_else(PoisonError::into_inner) = true;
        }
    }
    OWNER.store(std::process::id(), Ordering::Relaxed);
    // SAFETY: `wait` may run at any time, and the C library also runs it if this library is unloaded.
    unsafe { libc::atexit(wait) };
}
