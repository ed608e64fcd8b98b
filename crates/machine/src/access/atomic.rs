//! How an atomic update of up to 64 bits is made on the host.

use softwarp_ir::{Atomic, Binary, Order, Space, eval};
use std::sync::atomic::{AtomicU16, AtomicU32, AtomicU64, Ordering::Relaxed, Ordering::SeqCst};

/// One element of global or shared memory that has been checked.
///
/// One host thread at a time runs all the threads that see a shared address, so a plain load and
/// store update it. Global memory needs the host's atomic instructions.
///
/// All of this is inlined, so a constant size, space or operation leaves only its own code.
#[derive(Clone, Copy)]
pub struct AtomicCell {
    pointer: *mut u8,
    size: u8,
    is_global: bool,
}

/// Evaluates an expression with `$atomic` as the host's atomic for a cell.
macro_rules! with_atomic {
    ($cell:expr, |$atomic:ident| $body:expr) => {
        match $cell.size {
            2 => with_atomic!(AtomicU16, $cell, $atomic, $body),
            4 => with_atomic!(AtomicU32, $cell, $atomic, $body),
            _ => with_atomic!(AtomicU64, $cell, $atomic, $body),
        }
    };
    ($type:ty, $cell:expr, $atomic:ident, $body:expr) => {{
        // SAFETY: the caller of `AtomicCell::new` has promised an aligned element of this size.
        let $atomic = unsafe { <$type>::from_ptr($cell.pointer.cast()) };
        $body
    }};
}

#[allow(clippy::useless_conversion, reason = "one body serves each width")]
impl AtomicCell {
    /// The element of `size` bytes (2, 4 or 8) at `pointer`, in `space`: `Global` or `Shared`.
    ///
    /// # Safety
    /// While the cell is used, the element must be aligned, readable and writable.
    #[inline(always)]
    pub unsafe fn new(pointer: *mut u8, size: u8, space: Space) -> AtomicCell {
        debug_assert!(matches!(size, 2 | 4 | 8));
        debug_assert!(matches!(space, Space::Global | Space::Shared));
        AtomicCell { pointer, size, is_global: space == Space::Global }
    }

    /// Runs one lane's atomic, and gives what the element held.
    #[inline(always)]
    pub fn apply(self, op: Atomic, order: Order, expected: u64, value: u64) -> u64 {
        if op == Atomic::Integer(Binary::Add) {
            return self.fetch_add(value);
        }
        self.update(
            order,
            #[inline(always)]
            |held| eval::atomic(op, self.size, self.is_global, held, expected, value),
        )
    }

    /// Adds an integer, and gives what the element held. Unlike `update`, it never tries again.
    #[inline(always)]
    pub fn fetch_add(self, value: u64) -> u64 {
        if self.is_global {
            with_atomic!(self, |atomic| atomic.fetch_add(value as _, SeqCst).into())
        } else {
            self.update_alone(|held| held.wrapping_add(value))
        }
    }

    /// Replaces the element by `change` of it, in one step as other blocks see it, and gives what
    /// it held. `change` may be called several times; the last call is the one that counts.
    #[inline(always)]
    pub fn update(self, order: Order, mut change: impl FnMut(u64) -> u64) -> u64 {
        if !self.is_global {
            return self.update_alone(change);
        }
        with_atomic!(self, |atomic| {
            let mut held = atomic.load(SeqCst);
            loop {
                let new = change(held.into()) as _;
                // A relaxed update that changes nothing is a load, which leaves the cache line with
                // the other cores.
                if new == held && order == Order::Relaxed {
                    break held.into();
                }
                match atomic.compare_exchange_weak(held, new, SeqCst, SeqCst) {
                    Ok(_) => break held.into(),
                    Err(newer) => held = newer,
                }
            }
        })
    }

    /// An update of memory that no other host thread touches.
    #[inline(always)]
    fn update_alone(self, change: impl FnOnce(u64) -> u64) -> u64 {
        with_atomic!(self, |atomic| {
            let held = atomic.load(Relaxed).into();
            atomic.store(change(held) as _, Relaxed);
            held
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_update_touches_its_own_element_and_gives_the_old_one() {
        for space in [Space::Global, Space::Shared] {
            let mut word = 0x1111_2222_FFFF_FFFF_u64;
            // SAFETY: the low half of an aligned word that outlives the cell.
            let cell = unsafe { AtomicCell::new((&raw mut word).cast(), 4, space) };
            assert_eq!(cell.apply(Atomic::Integer(Binary::Add), Order::Relaxed, 0, 3), 0xFFFF_FFFF);
            assert_eq!(cell.apply(Atomic::CompareSwap, Order::Relaxed, 5, 9), 2);
            assert_eq!(cell.apply(Atomic::CompareSwap, Order::Acquire, 2, 7), 2);
            assert_eq!(word, 0x1111_2222_0000_0007);
        }
    }
}
