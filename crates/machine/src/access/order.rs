//! PTX's memory orders, as the host's fences.
//!
//! A strong access is one relaxed or volatile access of the host's, with the fences given here.
//! x86 needs an instruction only for `SeqCst`, so it hides every mistake in this table.
//!
//! - One host thread at a time runs all the threads that see a shared or local address, so those
//!   spaces need no fence, and no scope below the device needs `SeqCst`.
//! - Every strong load acquires and every strong store releases, which is more than `volatile` and
//!   `.relaxed` promise. Programs from before the memory model count on it.
//! - An atomic needs no fence, since [`super::AtomicCell`] makes it sequentially consistent.

use softwarp_ir::{Op, Order, Scope, Space};
use std::sync::atomic::{self, Ordering};

/// A fence of the host's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fence {
    /// Earlier loads come before later accesses.
    Acquire,
    /// Earlier accesses come before later stores.
    Release,
    /// Both.
    AcqRel,
    /// Also, earlier stores come before later loads.
    SeqCst,
}

impl Fence {
    /// What PTX's `fence` and `membar` are.
    #[inline(always)]
    pub fn of(order: Order, scope: Scope) -> Fence {
        if order == Order::Sequential && scope >= Scope::Device {
            Fence::SeqCst
        } else {
            Fence::AcqRel
        }
    }

    /// The fence that goes before an instruction's access, if any.
    #[inline(always)]
    pub fn before(op: Op) -> Option<Fence> {
        (matches!(op, Op::Store(_)) && is_seen_by_host_threads(op)).then_some(Fence::Release)
    }

    /// The fence that goes after it.
    #[inline(always)]
    pub fn after(op: Op) -> Option<Fence> {
        (matches!(op, Op::Load(_)) && is_seen_by_host_threads(op)).then_some(Fence::Acquire)
    }

    /// Runs it on this thread.
    #[inline(always)]
    pub fn issue(self) {
        match self {
            Fence::Acquire => atomic::fence(Ordering::Acquire),
            Fence::Release => atomic::fence(Ordering::Release),
            Fence::AcqRel => atomic::fence(Ordering::AcqRel),
            Fence::SeqCst => atomic::fence(Ordering::SeqCst),
        }
    }
}

/// Whether an access may synchronise with another of the host's threads.
#[inline(always)]
fn is_seen_by_host_threads(op: Op) -> bool {
    op.access().is_some_and(|access| {
        access.order.is_strong() && matches!(access.space, Space::Global | Space::Generic)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use softwarp_ir::Access;

    #[test]
    fn only_strong_accesses_that_other_blocks_can_see_are_fenced() {
        let fences = |op| (Fence::before(op), Fence::after(op));
        for order in [Order::Volatile, Order::Relaxed, Order::Acquire, Order::Release] {
            for space in [Space::Global, Space::Generic] {
                let access = Access { order, ..Access::weak(space, 4) };
                assert_eq!(fences(Op::Load(access)), (None, Some(Fence::Acquire)));
                assert_eq!(fences(Op::Store(access)), (Some(Fence::Release), None));
            }
            let shared = Access { order, ..Access::weak(Space::Shared, 4) };
            assert_eq!(fences(Op::Load(shared)), (None, None));
        }
        assert_eq!(fences(Op::Store(Access::weak(Space::Global, 4))), (None, None));
    }

    #[test]
    fn a_sequential_fence_is_dear_only_beyond_the_block() {
        assert_eq!(Fence::of(Order::Sequential, Scope::System), Fence::SeqCst);
        assert_eq!(Fence::of(Order::Sequential, Scope::Device), Fence::SeqCst);
        assert_eq!(Fence::of(Order::Sequential, Scope::Block), Fence::AcqRel);
        assert_eq!(Fence::of(Order::AcquireRelease, Scope::System), Fence::AcqRel);
    }
}
