//! Runs our code on a thread of the host's, untouched by that thread's state.
//!
//! The host's thread may have a stack of 64 kB, and a float mode that flushes, rounds upward or
//! traps. The parser and the passes recurse and fold constants, and compiled kernels spill their
//! vectors. So all of these run on a stack of ours, in the IEEE mode.

use std::cell::Cell;

use corosensei::stack::DefaultStack;

use super::FloatMode;

/// The stack that our code runs on, whether its thread is the pool's or the host's.
pub const STACK_BYTES: usize = 8 << 20;

thread_local! {
    /// Whether the thread is already on such a stack and in that mode.
    static IS_ISOLATED: Cell<bool> = const { Cell::new(false) };
    /// Kept from call to call, as mapping it takes longer than an empty launch.
    static SPARE_STACK: Cell<Option<DefaultStack>> = const { Cell::new(None) };
}

/// Calls `work` on a stack of [`STACK_BYTES`] with a guard page, and in the IEEE float mode.
///
/// `work` should not call the host back: runtimes such as Python's check where their stack is.
#[inline]
pub fn isolate_from_host<T>(work: impl FnOnce() -> T) -> T {
    if IS_ISOLATED.get() {
        return work();
    }
    let mut isolation = Isolation::begin();
    match &mut isolation.stack {
        Some(stack) => corosensei::on_stack(stack, work),
        // The address space is full, and the thread's own stack is the only chance left.
        None => work(),
    }
}

/// Runs the body of a thread that we have started with a stack of [`STACK_BYTES`].
pub(crate) fn on_own_thread(body: impl FnOnce()) {
    // A new thread inherits the float mode of the one that started it.
    let _mode = FloatMode::ieee();
    IS_ISOLATED.set(true);
    body();
}

/// Gives the thread back as it was when it is dropped, even by a panic.
struct Isolation {
    stack: Option<DefaultStack>,
    _mode: FloatMode,
}

impl Isolation {
    fn begin() -> Self {
        IS_ISOLATED.set(true);
        // An exit handler runs after the thread's storage has been destroyed.
        let spare = SPARE_STACK.try_with(Cell::take).ok().flatten();
        let stack = spare.or_else(|| DefaultStack::new(STACK_BYTES).ok());
        Self { stack, _mode: FloatMode::ieee() }
    }
}

impl Drop for Isolation {
    fn drop(&mut self) {
        IS_ISOLATED.set(false);
        let _ = SPARE_STACK.try_with(|spare| spare.set(self.stack.take()));
    }
}

#[cfg(test)]
mod tests {
    use std::hint::black_box;

    use super::*;

    #[inline(never)]
    fn use_a_mebibyte_of_stack() -> usize {
        black_box(&mut [1_u8; 1 << 20]).len()
    }

    #[test]
    fn a_small_thread_can_run_deep_code_even_after_a_panic() {
        let body = || {
            let panicked = std::panic::catch_unwind(|| {
                isolate_from_host(|| std::panic::resume_unwind(Box::new(())));
            });
            assert!(panicked.is_err());
            isolate_from_host(|| isolate_from_host(use_a_mebibyte_of_stack))
        };
        let thread = std::thread::Builder::new().stack_size(32 << 10).spawn(body).unwrap();
        assert_eq!(thread.join().unwrap(), 1 << 20);
    }
}
