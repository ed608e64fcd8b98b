//! Why a launch ended early, and where.

use std::fmt;

use softwarp_ir::{Space, Trap};

use crate::StopReason;

/// What an access does to memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum AccessKind {
    Read,
    Write,
    Atomic,
}

impl fmt::Display for AccessKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Read => "read",
            Self::Write => "write",
            Self::Atomic => "atomic update",
        })
    }
}

/// An access by one thread that the machine refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BadAccess {
    /// What it would have done.
    pub kind: AccessKind,
    /// The space that the address lies in; never generic.
    pub space: Space,
    /// The address in that space.
    pub address: u64,
    /// Its bytes.
    pub size: u32,
}

/// The name of a space in messages.
pub fn space_name(space: Space) -> &'static str {
    match space {
        Space::Generic | Space::Global => "global",
        Space::Shared => "shared",
        Space::Local => "local",
        Space::Param => "parameter",
    }
}

impl fmt::Display for BadAccess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kind, space, address, size } = *self;
        let unit = if size == 1 { "byte" } else { "bytes" };
        write!(f, "{kind} of {size} {unit} at {} address {address:#x}", space_name(space))
    }
}

/// The cause of a [`Fault`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FaultKind {
    /// An access outside the memory of its space.
    #[error("out-of-bounds {0}")]
    OutOfBounds(BadAccess),
    /// An address that is no multiple of the access's size.
    #[error("misaligned {0}")]
    Misaligned(BadAccess),
    /// A write to parameters, or an atomic on local memory.
    #[error("{0}, which that space does not allow")]
    WrongSpace(BadAccess),
    /// The kernel stopped itself.
    #[error("{}", match .0 {
        Trap::Instruction => "the kernel ran `trap`",
        Trap::StackOverflow => "stack overflow: calls or `alloca` need more than the stack size limit",
        Trap::BadCall => "an indirect call through a pointer that is no function of that signature",
        Trap::BadBranch => "the index of `brx.idx` is past the end of its table",
    })]
    Trap(Trap),
    /// A device `assert` failed, with this message.
    #[error("{0}")]
    Assertion(String),
    /// A texture, surface or heap operation got a handle, coordinate or address that it cannot take.
    #[error("{0}")]
    BadOperand(String),
    /// An instruction was run in a way that PTX does not allow, such as on barrier 16.
    #[error("{0}")]
    IllegalInstruction(String),
    /// Threads wait for something that can never happen.
    #[error("deadlock: {0}")]
    Deadlock(String),
    /// The host has no memory for a block's shared and local memory, which take this many bytes.
    #[error("out of host memory for the {0} bytes of a block's shared and local memory")]
    OutOfMemory(u64),
    /// The launch was stopped from outside.
    #[error("{0}")]
    Stopped(StopReason),
    /// A bug in softwarp.
    #[error("internal error: {0}")]
    Internal(String),
}

impl FaultKind {
    /// The refused access, if that is the cause.
    pub fn access(&self) -> Option<BadAccess> {
        match *self {
            Self::OutOfBounds(access) | Self::Misaligned(access) | Self::WrongSpace(access) => {
                Some(access)
            }
            _ => None,
        }
    }
}

/// A fault in one lane of a warp. [`crate::Warp::locate`] makes it a [`Fault`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LaneFault {
    /// The lane.
    pub lane: usize,
    /// The cause.
    pub kind: FaultKind,
}

/// What ended a launch early.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    /// The cause, with the address if it was an access.
    pub kind: FaultKind,
    /// The kernel's name.
    pub kernel: String,
    /// The instruction's line in the PTX, or 0 if no instruction is at fault.
    pub ptx_line: u32,
    /// The instruction's source file and line, where the PTX has line information.
    pub source: Option<(String, u32)>,
    /// The block's and the thread's index, if one thread is at fault.
    pub thread: Option<([u32; 3], [u32; 3])>,
}

impl Fault {
    /// A fault of the whole launch.
    pub fn of_launch(kernel: &str, kind: FaultKind) -> Box<Self> {
        Box::new(Self { kind, kernel: kernel.to_owned(), ptx_line: 0, source: None, thread: None })
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "kernel `{}`", self.kernel)?;
        if self.ptx_line != 0 {
            write!(f, ", PTX line {}", self.ptx_line)?;
        }
        if let Some((file, line)) = &self.source {
            write!(f, " ({file}:{line})")?;
        }
        if let Some(([bx, by, bz], [x, y, z])) = self.thread {
            write!(f, ", block ({bx}, {by}, {bz}), thread ({x}, {y}, {z})")?;
        }
        write!(f, ": {}", self.kind)
    }
}

impl std::error::Error for Fault {}
