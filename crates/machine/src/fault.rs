//! Why a launch ended early, and where.

use std::borrow::Cow;
use std::fmt;

use softwarp_ir::{Info, Loc, Space, Trap};

use crate::{StopReason, isolate_from_host};

/// A C++ name as it was written; any other name as it is.
pub fn demangle(name: &str) -> Cow<'_, str> {
    // Without the prefix, a kernel called `i` would be read as the type `int`.
    if !name.starts_with("_Z") {
        return name.into();
    }
    // Templates nest deeply, and the demangler recurses.
    let signature = isolate_from_host(|| cpp_demangle::Symbol::new(name).ok()?.demangle().ok());
    signature.map_or(name.into(), Cow::Owned)
}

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
    /// An access to the shared memory of a CTA that the cluster does not have.
    #[error("out-of-bounds {0}, in a block that the cluster does not have")]
    NoSuchRank(BadAccess),
    /// An address that is no multiple of the access's size.
    #[error("misaligned {0}")]
    Misaligned(BadAccess),
    /// A write to parameters, or an atomic on local memory.
    #[error("{0}, which that space does not allow")]
    WrongSpace(BadAccess),
    /// The kernel stopped itself.
    #[error("{}", describe_trap(*.0))]
    Trap(Trap),
    /// A device `assert` failed, with this message.
    #[error("{0}")]
    Assertion(String),
    /// A texture, surface or heap operation got an operand that it cannot take.
    #[error("{0}")]
    BadOperand(String),
    /// An instruction was run in a way that PTX does not allow, such as on barrier 16.
    #[error("{0}")]
    IllegalInstruction(String),
    /// Threads wait for something that can never happen.
    #[error("deadlock: {0}")]
    Deadlock(String),
    /// The host cannot give this many bytes for a block's shared and local memory.
    #[error("out of host memory for the {0} bytes of a block's shared and local memory")]
    OutOfMemory(u64),
    /// The launch was stopped from outside.
    #[error("{0}")]
    Stopped(StopReason),
    /// A bug in softwarp.
    #[error("internal error: {0}")]
    Internal(String),
}

fn describe_trap(trap: Trap) -> &'static str {
    match trap {
        Trap::Instruction => "the kernel ran `trap`",
        Trap::StackOverflow => {
            "stack overflow: calls or `alloca` need more than the stack size limit"
        }
        Trap::BadCall => "an indirect call through a pointer that is no function of that signature",
        Trap::BadBranch => "the index of `brx.idx` is past the end of its table",
    }
}

impl FaultKind {
    /// The refused access, if that is the cause.
    pub fn access(&self) -> Option<BadAccess> {
        match *self {
            Self::OutOfBounds(access)
            | Self::NoSuchRank(access)
            | Self::Misaligned(access)
            | Self::WrongSpace(access) => Some(access),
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
    /// The kernel's name in the PTX.
    pub kernel: String,
    /// The instruction's line in the PTX, or 0 if no instruction is at fault.
    pub ptx_line: u32,
    /// Where the PTX has line information: the instruction's source file and line, and then those
    /// of the calls that it was inlined at.
    pub source: Vec<(String, u32)>,
    /// The block's and the thread's index, if one thread is at fault.
    pub thread: Option<([u32; 3], [u32; 3])>,
}

impl Fault {
    /// A fault of the whole launch.
    pub fn of_launch(kernel: &str, kind: FaultKind) -> Box<Self> {
        let kernel = kernel.to_owned();
        Box::new(Self { kind, kernel, ptx_line: 0, source: Vec::new(), thread: None })
    }

    /// A fault of one thread of one block, at the instruction `loc` of a kernel.
    pub fn of_thread(
        kind: FaultKind,
        info: &Info,
        loc: Loc,
        block: [u32; 3],
        thread: [u32; 3],
    ) -> Box<Self> {
        let locations = &info.locations;
        let mut source = Vec::new();
        let mut next = locations.places.get(loc).and_then(|place| place.source);
        while let Some(index) = next {
            let place = locations.sources[index as usize];
            source.push((locations.files[place.file as usize].clone(), place.line));
            next = place.inlined_at;
        }
        Box::new(Self {
            kind,
            kernel: info.name.clone(),
            ptx_line: locations.ptx_line(loc),
            source,
            thread: Some((block, thread)),
        })
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "kernel `{}`", demangle(&self.kernel))?;
        if self.ptx_line != 0 {
            write!(f, ", PTX line {}", self.ptx_line)?;
        }
        if let [(file, line), calls @ ..] = &self.source[..] {
            write!(f, " ({file}:{line}")?;
            for (file, line) in calls {
                write!(f, ", inlined at {file}:{line}")?;
            }
            write!(f, ")")?;
        }
        if let Some(([bx, by, bz], [x, y, z])) = self.thread {
            write!(f, ", block ({bx}, {by}, {bz}), thread ({x}, {y}, {z})")?;
        }
        write!(f, ": {}", self.kind)
    }
}

impl std::error::Error for Fault {}
