//! The bytes that an operation touched, page by page, and which ways of touching them conflict.

use std::borrow::Cow;
use std::hash::Hasher;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHasher;

use crate::Program;
use crate::lines::{LINE, LINES, PAGE, span};

/// A copy or a fill of at most this many bytes may be one that sets or polls a flag.
const MAX_FLAG_BYTES: u64 = 64;
/// The values that an operation wrote are remembered if it touched at most this many pages.
const MAX_DIGESTED_PAGES: usize = 256;

/// A way to touch memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Use {
    /// A plain read.
    Read,
    /// A volatile, relaxed or acquiring load, with a scope beyond its block.
    StrongRead,
    /// A read by a copy that is small enough to be polling a flag.
    SmallRead,
    /// A read of some of these bytes, as by an operator that gathers.
    PartialRead,
    /// A stream's wait for a word. It races with nothing, and follows whatever wrote the word.
    Await,
    /// An atomic operation, with a scope beyond its block.
    Atomic,
    /// A volatile, relaxed or releasing store, with such a scope.
    StrongWrite,
    /// A write by a copy or a fill that is small enough to be setting a flag.
    SmallWrite,
    /// A write of some of these bytes, as by an operator that scatters.
    PartialWrite,
    /// A plain write.
    Write,
    /// A stream-ordered allocation.
    Allocate,
    /// A stream-ordered free.
    Free,
}

impl Use {
    /// How a copy or a fill of this size reads and writes.
    pub fn of_transfer(bytes: u64) -> (Self, Self) {
        if bytes <= MAX_FLAG_BYTES {
            (Self::SmallRead, Self::SmallWrite)
        } else {
            (Self::Read, Self::Write)
        }
    }

    pub(super) fn writes(self) -> bool {
        self >= Self::Atomic
    }

    pub(super) fn is_strong(self) -> bool {
        matches!(self, Self::StrongRead | Self::StrongWrite | Self::Atomic)
    }

    /// Whether it replaces the bytes with values that do not depend on them.
    fn is_store(self) -> bool {
        matches!(self, Self::Write | Self::SmallWrite | Self::StrongWrite)
    }

    /// Whether the two need to be ordered.
    pub(super) fn conflicts(self, other: Self) -> bool {
        let may_meet = |one: Self, two: Self| match one {
            Self::Await => true,
            Self::StrongRead | Self::StrongWrite => {
                two.is_strong() || matches!(two, Self::SmallRead | Self::SmallWrite)
            }
            Self::Atomic => two.is_strong(),
            Self::PartialWrite => matches!(two, Self::PartialRead | Self::PartialWrite),
            _ => false,
        };
        (self.writes() || other.writes()) && !may_meet(self, other) && !may_meet(other, self)
    }

    /// Whether it conflicts with all that `other` does.
    pub(super) fn covers(self, other: Self) -> bool {
        self == other || matches!(self, Self::Write | Self::Allocate | Self::Free)
    }

    pub(super) fn noun(self) -> &'static str {
        match self {
            Self::Atomic => "atomic operation",
            Self::Allocate => "allocation",
            Self::Free => "free",
            _ if self.writes() => "write",
            _ => "read",
        }
    }
}

/// When in its kernel an access was made, as programmatic dependent launch sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Phase {
    /// In a dependent kernel, before its block has waited for the kernel ahead.
    BeforeWait,
    Main,
    /// After its block has let the next kernel start.
    AfterTrigger,
}

/// Some bytes of a page.
#[derive(Clone)]
pub(super) enum Bytes {
    All,
    Some(Box<[u64; LINES]>),
}

impl Bytes {
    /// The bytes at these offsets.
    pub(super) fn of(offsets: Range<u64>) -> Self {
        if offsets == (0..PAGE) {
            return Self::All;
        }
        let mut bytes = Self::Some(Box::new([0; LINES]));
        bytes.add(offsets);
        bytes
    }

    pub(super) fn from_lines(lines: [u64; LINES]) -> Self {
        if lines == [u64::MAX; LINES] { Self::All } else { Self::Some(Box::new(lines)) }
    }

    fn lines(&self) -> &[u64; LINES] {
        match self {
            Self::All => &[u64::MAX; LINES],
            Self::Some(lines) => lines,
        }
    }

    fn add(&mut self, offsets: Range<u64>) {
        let Self::Some(lines) = self else { return };
        for part in cut(offsets, LINE) {
            lines[(part.start / LINE) as usize] |= span(part.start % LINE, part.end - part.start);
        }
    }

    /// The offset of the first byte that both have.
    pub(super) fn first_common(&self, other: &Self) -> Option<u64> {
        let common = self.lines().iter().zip(other.lines()).map(|(one, two)| one & two);
        let (mask, line) = common.zip(0..).find(|&(mask, _)| mask != 0)?;
        Some(line * LINE + u64::from(mask.trailing_zeros()))
    }

    /// Takes out the bytes of `other`, and says whether there were any.
    pub(super) fn remove(&mut self, other: &Self) -> bool {
        if self.first_common(other).is_none() {
            return false;
        }
        let rest = std::array::from_fn(|line| self.lines()[line] & !other.lines()[line]);
        match self {
            Self::All => *self = Self::Some(Box::new(rest)),
            Self::Some(lines) => **lines = rest,
        }
        true
    }

    pub(super) fn is_empty(&self) -> bool {
        self.lines().iter().all(|&mask| mask == 0)
    }

    /// A hash of which bytes these are, and of what they hold in the page at `page`.
    ///
    /// # Safety
    /// The bytes must be readable. The rest of their lines then is too.
    unsafe fn digest(&self, page: u64) -> u64 {
        let mut hasher = FxHasher::default();
        for (line, &mask) in (0..).zip(self.lines()) {
            if mask == 0 {
                continue;
            }
            let address = (page + line * LINE) as *const [u64; 8];
            // SAFETY: the caller vouches for a byte of the line, and a line is within one page.
            let mut words = unsafe { address.read_volatile() };
            if mask != u64::MAX {
                for (word, wanted) in words.iter_mut().zip(mask.to_le_bytes()) {
                    let spread = |byte| if wanted >> byte & 1 != 0 { 0xFF } else { 0 };
                    *word &= u64::from_ne_bytes(std::array::from_fn(spread));
                }
            }
            for word in [line, mask].into_iter().chain(words) {
                // The hasher multiplies, which alone would lose a word's high bits.
                hasher.write_u64(word ^ word >> 32 ^ hasher.finish());
            }
        }
        hasher.finish()
    }
}

/// Cuts `range` at each multiple of `unit`. It may reach the end of the address space.
fn cut(mut range: Range<u64>, unit: u64) -> impl Iterator<Item = Range<u64>> {
    std::iter::from_fn(move || {
        let end = (range.start / unit + 1).saturating_mul(unit).min(range.end);
        (range.start < end).then(|| std::mem::replace(&mut range.start, end)..end)
    })
}

/// The offsets of a range that lies within one page.
pub(super) fn offsets_in_page(range: &Range<u64>) -> Range<u64> {
    let start = range.start % PAGE;
    start..start + (range.end - range.start)
}

/// Roughly where in a page one instruction went: at these offsets of these lines.
#[derive(Clone, Copy)]
pub(super) struct SiteMark {
    pub(super) site: u32,
    pub(super) lines: u64,
    pub(super) offsets: u64,
}

/// The bytes of one page that were touched in one way.
pub(super) struct Touch {
    /// The page's address.
    pub(super) page: u64,
    pub(super) usage: Use,
    pub(super) phase: Phase,
    pub(super) bytes: Bytes,
    /// For a kernel, its first few instructions that did so.
    pub(super) sites: Box<[SiteMark]>,
    /// For a store, a hash of the bytes and their values.
    pub(super) digest: Option<u64>,
}

impl Touch {
    /// The instruction that is likeliest to have touched the byte at `offset`.
    pub(super) fn site_at(&self, offset: u64) -> Option<u32> {
        let misses = |mark: &&SiteMark| {
            (mark.lines >> (offset / LINE) & 1 == 0, mark.offsets >> (offset % LINE) & 1 == 0)
        };
        self.sites.iter().min_by_key(misses).map(|mark| mark.site)
    }
}

/// What did the touching.
pub(super) enum Agent {
    Kernel(Arc<Program>),
    /// Anything else, in words such as "a copy".
    Named(Cow<'static, str>),
}

/// All that a kernel, a copy or a library's routine touched.
pub struct Footprint {
    pub(super) agent: Agent,
    pub(super) touches: Vec<Touch>,
    /// Whether it ran a fence that orders its writes for the host.
    pub(super) fences_system: bool,
}

impl Footprint {
    /// An empty one. Findings call its operation `name`.
    pub fn new(name: impl Into<Cow<'static, str>>) -> Self {
        Self { agent: Agent::Named(name.into()), touches: Vec::new(), fences_system: false }
    }

    /// Adds a range. It is cheapest to add those of one use in the order of their addresses.
    pub fn add(&mut self, usage: Use, range: Range<u64>) {
        for part in cut(range, PAGE) {
            let page = part.start / PAGE * PAGE;
            let offsets = offsets_in_page(&part);
            match self.touches.last_mut() {
                Some(last) if last.page == page && last.usage == usage => last.bytes.add(offsets),
                _ => self.touches.push(Touch {
                    page,
                    usage,
                    phase: Phase::Main,
                    bytes: Bytes::of(offsets),
                    sites: Box::default(),
                    digest: None,
                }),
            }
        }
    }

    /// Notes what its stores left in memory, so that two of the same values do not race.
    ///
    /// # Safety
    /// All the bytes that it wrote must be readable.
    pub unsafe fn note_values(&mut self) {
        if self.touches.len() > MAX_DIGESTED_PAGES {
            return;
        }
        for touch in self.touches.iter_mut().filter(|touch| touch.usage.is_store()) {
            // SAFETY: the caller vouches for these bytes.
            touch.digest = Some(unsafe { touch.bytes.digest(touch.page) });
        }
    }

    /// Whether it orders its own accesses around those that it makes to a flag.
    pub(super) fn has_fences(&self) -> bool {
        match &self.agent {
            Agent::Kernel(program) => program.orders,
            Agent::Named(_) => true,
        }
    }
}
