//! The ways to make an access, and the reasons for not using a better one.

use softwarp_ir::analysis::Shape;
use softwarp_ir::{Loc, Op, Value};
use std::fmt::{self, Display};

/// How a load, a store, an atomic or a texture read is compiled. The best come first.
///
/// Where a strategy's test fails at run time, Rust makes the access or reports its fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Strategy {
    Regular(Regular),
    /// The address probably has a `shape` that the analysis has lost, so the code tests for it.
    /// Leaving a divergent loop, as each unrolled grid-stride loop does, loses a stride so.
    Speculated {
        shape: Shape,
        then: Regular,
        /// For an address that data steers, and that may well fail the test.
        otherwise: Option<Scattered>,
    },
    /// Neighbouring lanes probably load neighbouring elements, as clamped, wrapped, padded and
    /// scaled indices do. Then loading a window and permuting it serves a group of lanes.
    Nearby {
        window: Window,
        /// For a load in a loop, where a warp that straddles two rows fails the test many times.
        otherwise: Option<Scattered>,
    },
    Scattered(Scattered),
    Texture(TextureStrategy),
    /// Another access of its bundle makes it.
    Bundled,
}

/// The memory that a group of lanes is expected to stay within.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Window {
    /// The lanes in a group.
    pub lanes: u32,
    /// It has this many elements for each of them: 1 or 2.
    pub registers: u32,
    /// How many bytes before the address of the group's first active lane it starts.
    pub lead: u32,
    /// For shared memory: whether the addresses are proven to be in range.
    pub proven: bool,
    pub prefetch: Option<Prefetch>,
}

/// An access whose addresses have a known pattern, with at most one scalar test for each row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Regular {
    /// A load from a constant place among the parameters.
    Param { offset: u32 },
    /// One local address in all lanes, so that each word is a vector. If it is `proven` to be in
    /// range, it is not tested.
    Local { proven: bool },
    /// One address for each row.
    Uniform(RowCheck),
    /// Elements a short step apart along each row: whole vectors are moved.
    Rows {
        step: u32,
        check: RowCheck,
        prefetch: Option<Prefetch>,
        /// What a store does when some lanes are idle; `None` for a load.
        partial: Option<PartialStore>,
    },
}

/// How the rows of an access are tested.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RowCheck {
    /// Against device memory, by the access itself.
    Global,
    /// Against shared memory, by the first access of a [`SharedGroup`].
    Shared(GroupId),
}

/// The number of a [`SharedGroup`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct GroupId(pub(super) usize);

/// Shared accesses at nearby offsets from one address, with no barrier between them.
#[derive(Clone, Debug)]
pub struct SharedGroup {
    pub address: Value,
    pub members: Vec<(Op, Loc)>,
    /// The bytes of a row that they touch, as offsets from its base.
    pub start: i64,
    pub end: i64,
    /// The bytes of the widest.
    pub alignment: u32,
    /// Whether the address's bounds put them all in range.
    pub proven: bool,
}

/// Where to ask for memory early, since the processor's own prefetcher cannot see the pattern.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Prefetch {
    /// A few turns ahead, and just beyond this warp's elements. A warp runs its whole loop,
    /// striding through memory, and the next warp then wants those.
    NextWarp,
    /// As far ahead as the access has moved since this warp last made it, be that in an earlier
    /// CTA.
    RepeatStep,
    /// A little further along each row, where the next warps or CTAs will be. The
    /// processor follows few streams at once, and each row of a CTA is one.
    AlongRow,
}

/// How rows are stored while some lanes are idle.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PartialStore {
    /// Loaded, blended and stored whole. That is the fastest, but only for memory that no other
    /// host thread writes.
    Blended,
    Masked,
    Scattered(Scattered),
}

/// An access with an address for each lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scattered {
    /// Tested in vector code, and moved by a short loop of scalar instructions. Few processors'
    /// own gathers are as fast, and some are several times slower.
    Inline { offsets: Offsets, walk: Walk },
    /// Both tested and moved by a handler of `run::gather`.
    Handler,
    /// Left to the machine, a lane at a time.
    General,
}

/// How the loop of a scattered access goes through the lanes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Walk {
    /// A register's worth at a time, idle lanes included. Only weak loads can do so.
    Groups,
    /// One active lane at a time, which is less code, and as fast if many are idle.
    Lanes,
}

/// How the addresses of a scattered access become offsets from one start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Offsets {
    /// They are offsets in shared memory, which need no test if they are `proven` to be in range.
    Shared { proven: bool },
    /// They are a constant step apart along each row.
    Strided { step: u32, prefetch: Option<Prefetch> },
    /// They come from a 32-bit index.
    Indexed { signed: bool, scale: u32 },
    /// They are distances of 64 bits from the start of device memory.
    Wide,
    /// They are places in the warp's interleaved local memory.
    Local,
}

/// How a texture is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TextureStrategy {
    /// With a gather for each channel that is used.
    Channels,
    /// By index, where many channels are nearly always four words, which are best loaded together.
    WholeTexels,
    Routine,
}

/// Why an access does not have a better strategy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Atomic,
    Indivisible,
    NoStride,
    AwkwardStep(i64),
    TooManyElements,
    StoreForEachRow,
    MisalignedOffset,
    ProbablyNotGlobal,
    IrregularParam,
    VaryingLocal,
    NarrowLocal,
    Erratic,
    FarApart,
    Contended,
    NoHandler,
    TextureForm,
    VaryingHandle,
}

impl Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Reason::Atomic => "it is an atomic",
            Reason::Indivisible => "its elements must move in one step",
            Reason::NoStride => "its address has no known stride",
            Reason::AwkwardStep(step) => return write!(f, "its lanes are {step} bytes apart"),
            Reason::TooManyElements => "each lane has too many elements",
            Reason::StoreForEachRow => "each row stores to one address of its own",
            Reason::MisalignedOffset => "its offset is not a multiple of its size",
            Reason::ProbablyNotGlobal => "its generic address is probably not a global one",
            Reason::IrregularParam => "it is no valid load from a constant place in the parameters",
            Reason::VaryingLocal => "its local address differs between lanes",
            Reason::NarrowLocal => "its local elements are narrower than a word",
            Reason::Erratic => "its address depends on data that differs between lanes",
            Reason::FarApart => "neighbouring lanes' addresses seem to be far apart",
            Reason::Contended => "lanes with one address are best served by one host atomic",
            Reason::NoHandler => "no handler has its form on this target",
            Reason::TextureForm => "it is neither by index nor a plain read in two dimensions",
            Reason::VaryingHandle => "its handle differs between lanes",
        })
    }
}

impl Display for Strategy {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Strategy::Regular(regular) => regular.fmt(f),
            Strategy::Speculated { then, .. } => write!(f, "speculated {then}"),
            Strategy::Nearby { .. } => f.write_str("nearby"),
            Strategy::Bundled => f.write_str("bundled"),
            Strategy::Scattered(scattered) => scattered.fmt(f),
            Strategy::Texture(TextureStrategy::Channels) => f.write_str("texture by channels"),
            Strategy::Texture(TextureStrategy::WholeTexels) => f.write_str("texture by texels"),
            Strategy::Texture(TextureStrategy::Routine) => f.write_str("texture routine"),
        }
    }
}

impl Display for Regular {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Regular::Param { .. } => f.write_str("parameter"),
            Regular::Local { proven: false } => f.write_str("local rows"),
            Regular::Local { proven: true } => f.write_str("local rows, proven"),
            Regular::Uniform(check) => write!(f, "uniform{check}"),
            Regular::Rows { step, check, prefetch, partial } => {
                write!(f, "rows, step {step}{check}")?;
                match prefetch {
                    Some(Prefetch::NextWarp) => f.write_str(", prefetch for the next warp")?,
                    Some(Prefetch::RepeatStep) => f.write_str(", prefetch a step ahead")?,
                    // That is what nearly every access outside a loop does.
                    Some(Prefetch::AlongRow) | None => {}
                }
                match partial {
                    Some(PartialStore::Blended) => f.write_str(", or blended"),
                    Some(PartialStore::Masked) => f.write_str(", or masked"),
                    Some(PartialStore::Scattered(scattered)) => write!(f, ", or {scattered}"),
                    None => Ok(()),
                }
            }
        }
    }
}

/// As a suffix.
impl Display for RowCheck {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            RowCheck::Global => Ok(()),
            RowCheck::Shared(GroupId(number)) => write!(f, ", group {number}"),
        }
    }
}

impl Display for Scattered {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Scattered::Inline { offsets, walk: Walk::Groups } => write!(f, "gather, {offsets}"),
            Scattered::Inline { offsets, walk: Walk::Lanes } => write!(f, "by lanes, {offsets}"),
            Scattered::Handler => f.write_str("handler"),
            Scattered::General => f.write_str("general"),
        }
    }
}

impl Display for Offsets {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Offsets::Shared { proven: false } => f.write_str("shared"),
            Offsets::Shared { proven: true } => f.write_str("shared, proven"),
            Offsets::Strided { step, .. } => write!(f, "step {step}"),
            Offsets::Indexed { .. } => f.write_str("indexed"),
            Offsets::Wide => f.write_str("64-bit"),
            Offsets::Local => f.write_str("local"),
        }
    }
}
