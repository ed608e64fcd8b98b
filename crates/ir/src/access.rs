//! What an operation says of the memory that it touches: the space, the width, the ordering and the
//! atomic update.

use crate::{Binary, Type};

/// An address space.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Space {
    /// `B64`: a device address, or an offset within a [`Space::window`].
    Generic,
    /// `B64`: a device address. Constant memory is here too.
    Global,
    /// `B32`: an offset into the CTA's shared memory.
    Shared,
    /// `B32`: an offset into the thread's local memory.
    Local,
    /// `B32`: an offset into the launch's parameters, which are read-only.
    Param,
}

impl Space {
    /// The type of its addresses.
    #[inline]
    pub fn address_type(self) -> Type {
        match self {
            Space::Generic | Space::Global => Type::B64,
            _ => Type::B32,
        }
    }

    /// What turns an address in this space into a generic one. Each window is 4 GiB. They are just
    /// above x86-64's 47 bits of host addresses, and within Arm's 48, though far from where Linux
    /// maps anything unasked.
    #[inline]
    pub const fn window(self) -> u64 {
        match self {
            Space::Generic | Space::Global => 0,
            Space::Shared => 0x8001 << 32,
            Space::Local => 0x8003 << 32,
            Space::Param => 0x8005 << 32,
        }
    }

    /// The space that a generic address lies in, and the address there.
    #[inline]
    pub fn resolve(generic: u64) -> (Space, u64) {
        let windowed = [Space::Shared, Space::Local, Space::Param];
        match windowed.into_iter().find(|space| space.window() >> 32 == generic >> 32) {
            Some(space) => (space, generic & 0xFFFF_FFFF),
            None => (Space::Global, generic),
        }
    }
}

/// One access to memory, at the address operand plus `offset`, wrapped to the address's width.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Access {
    /// Where.
    pub space: Space,
    /// The bytes of one element: 1, 2, 4 or 8.
    pub size: u8,
    /// The number of elements: 1, 2, 4 or 8. The address must be a multiple of all their bytes.
    pub count: u8,
    /// Added to the address.
    pub offset: i32,
    /// How it is ordered.
    pub order: Order,
    /// Among whom, unless it is weak.
    pub scope: Scope,
}

impl Access {
    /// A weak access to one element.
    pub fn weak(space: Space, size: u8) -> Access {
        Access { space, size, count: 1, offset: 0, order: Order::Weak, scope: Scope::System }
    }

    /// The bytes of all elements.
    #[inline]
    pub fn bytes(self) -> u32 {
        u32::from(self.size) * u32::from(self.count)
    }

    /// Whether other CTAs must see all of its elements change at once. The manual promises that
    /// only of each element, but GPUs do it for up to 16 bytes, and single-pass scans pass a value
    /// beside its flag so.
    #[inline]
    pub fn is_indivisible(self) -> bool {
        self.order.is_strong()
            && self.count > 1
            && self.bytes() <= 16
            && matches!(self.space, Space::Generic | Space::Global)
    }

    /// The type that holds an element.
    #[inline]
    pub fn element(self) -> Type {
        if self.size == 8 { Type::B64 } else { Type::B32 }
    }
}

/// The orderings of PTX's memory model.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Order {
    Weak,
    /// A weak access that is half of a `cp.async`, which both engines finish at once.
    Async,
    Volatile,
    Relaxed,
    Acquire,
    Release,
    AcquireRelease,
    Sequential,
}

impl Order {
    /// Whether another thread may be meant to see, or to change, the memory meanwhile.
    #[inline]
    pub fn is_strong(self) -> bool {
        !matches!(self, Order::Weak | Order::Async)
    }

    /// Whether a read with it is an acquire.
    pub fn acquires(self) -> bool {
        matches!(self, Order::Acquire | Order::AcquireRelease | Order::Sequential)
    }

    /// Whether a write with it is a release.
    pub fn releases(self) -> bool {
        matches!(self, Order::Release | Order::AcquireRelease | Order::Sequential)
    }
}

/// The threads among which an ordering holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[allow(missing_docs)]
pub enum Scope {
    Block,
    Device,
    System,
}

/// Read-modify-write operations. Lanes take their turns from the lowest up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Atomic {
    /// `Add`, `And`, `Or`, `Xor`, or an integer minimum or maximum.
    Integer(Binary),
    /// `atom.inc`
    Increment,
    /// `atom.dec`
    Decrement,
    /// `atom.exch`
    Swap,
    /// `atom.cas`
    CompareSwap,
    /// `f32` or `f64` addition. In global memory, `f32` flushes subnormals.
    FAdd,
    /// On each 16-bit float of a 2- or 4-byte element.
    Half {
        /// The operation.
        op: HalfAtomic,
        /// Whether the floats are `f16` or `bf16`.
        format: HalfFormat,
    },
    /// Updates an `mbarrier` object: see [`crate::eval::mbarrier`].
    Mbarrier,
}

/// The floats of 16 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum HalfFormat {
    F16,
    Bf16,
}

/// Atomic operations on 16-bit floats.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum HalfAtomic {
    Add,
    Min,
    Max,
}
