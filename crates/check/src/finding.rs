//! A finding, as data and as text.

use std::fmt;

use serde::{Deserialize, Serialize};
use softwarp_ir::Space;
use softwarp_machine::{demangle, space_name};

use crate::sources::{Sources, printable};

/// What sort of bug a finding is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[allow(missing_docs)]
pub enum Kind {
    OutOfBounds,
    Misaligned,
    UseAfterFree,
    InvalidFree,
    Leak,
    Uninitialised,
    Race,
    BarrierDivergence,
    WarpMask,
    Deadlock,
    Autotune,
    HostAccess,
    FailedCall,
}

impl Kind {
    /// Each kind, with its name in reports and suppression files.
    pub const NAMES: [(Self, &str); 13] = [
        (Self::OutOfBounds, "out-of-bounds"),
        (Self::Misaligned, "misaligned"),
        (Self::UseAfterFree, "use-after-free"),
        (Self::InvalidFree, "invalid-free"),
        (Self::Leak, "leak"),
        (Self::Uninitialised, "uninitialised"),
        (Self::Race, "race"),
        (Self::BarrierDivergence, "barrier-divergence"),
        (Self::WarpMask, "warp-mask"),
        (Self::Deadlock, "deadlock"),
        (Self::Autotune, "autotune"),
        (Self::HostAccess, "host-access"),
        (Self::FailedCall, "failed-call"),
    ];

    /// Its name in reports and suppression files.
    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize].1
    }
}

/// One frame of an instruction's place. The frames of an instruction go from the innermost inlined
/// function outwards.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Location {
    /// The source file, or the PTX's name where it has no line information.
    pub file: String,
    /// The line in `file`, from 1.
    pub line: u32,
    /// The column, from 1, or 0 if unknown.
    pub column: u32,
    /// The PTX's name.
    pub ptx_file: String,
    /// The instruction's line in the PTX.
    pub ptx_line: u32,
    /// That line's text.
    pub ptx: String,
    /// Which of a finding's sides this is a frame of.
    pub side: usize,
}

impl Location {
    /// Whether it is in a source file, not the PTX.
    pub fn has_source(&self) -> bool {
        self.file != self.ptx_file
    }

    /// The lines that quote it: its source if that can be found, and its PTX.
    pub(crate) fn excerpt(&self, sources: &mut Sources) -> Vec<String> {
        if !self.has_source() {
            return vec![format!("{:>6} | {}", self.line, self.ptx)];
        }
        let ptx = format!("       = PTX line {}: {}", self.ptx_line, self.ptx);
        sources.quote(&self.file, self.line).into_iter().chain([ptx]).collect()
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

/// The frame that a person wants to see: the innermost that is not in a library's header.
pub(crate) fn headline(frames: &[Location]) -> Option<&Location> {
    let own = |frame: &&Location| {
        frames.last().is_some_and(|outermost| outermost.file == frame.file)
            || frame.file.split('/').all(|part| part != "include")
    };
    frames.iter().find(own)
}

/// A thread that has a part in a finding.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Side {
    /// What its part is. The first side's is the finding's message.
    pub label: String,
    /// Its block's index.
    pub block: [u32; 3],
    /// Its index in the block.
    pub thread: [u32; 3],
}

/// The memory that a finding is about.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    /// `global`, `shared`, `local` or `parameter`.
    pub space: String,
    /// The address in that space.
    pub address: u64,
    /// The allocation or variable that it is in, or was meant to be in.
    pub allocation: Option<String>,
    /// That one's bytes.
    pub size: Option<u64>,
    /// The address, from that one's start.
    pub offset: Option<i64>,
}

impl Place {
    /// An address that is near no allocation or variable.
    pub(crate) fn nowhere(space: Space, address: u64) -> Self {
        let space = space_name(space).into();
        Self { space, address, allocation: None, size: None, offset: None }
    }
}

/// A size in words.
pub(crate) fn bytes(count: u64) -> String {
    format!("{count} {}", if count == 1 { "byte" } else { "bytes" })
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.allocation, self.size, self.offset) {
            (Some(name), Some(size), Some(offset)) => {
                write!(f, "at offset {offset} of {name} ({})", bytes(size))
            }
            _ => write!(f, "at address {:#x}, near no allocation", self.address),
        }
    }
}

/// One bug at one place. Its threads and addresses are those of the first time that it was seen.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    /// What sort of bug it is.
    pub kind: Kind,
    /// The kernel's name in the PTX; empty for a leak by the host.
    pub kernel: String,
    /// That name, demangled.
    pub function: String,
    /// What happened.
    pub message: String,
    /// What would cure it, or nothing if that is not known.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub help: String,
    /// How many times it was seen.
    pub count: u64,
    /// Every frame of each side.
    pub locations: Vec<Location>,
    /// The thread at fault, then any that it conflicts with.
    pub sides: Vec<Side>,
    /// Outside a launch, in place of `sides`: the operation at fault, then any other.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub operations: Vec<crate::streams::Party>,
    /// The memory, if it is about memory.
    pub memory: Option<Place>,
}

/// What makes two findings one: the kind, the kernel, and the lines of the sides, in any order.
pub(crate) type Identity = (Kind, String, Vec<Vec<(String, u32)>>);

impl Finding {
    /// A finding that was seen once, and as yet has no message or place.
    pub fn new(kind: Kind, kernel: &str) -> Self {
        Self {
            kind,
            kernel: kernel.to_owned(),
            function: demangle(kernel).into_owned(),
            message: String::new(),
            help: String::new(),
            count: 1,
            locations: Vec::new(),
            sides: Vec::new(),
            operations: Vec::new(),
            memory: None,
        }
    }

    fn frames(&self) -> impl Iterator<Item = &[Location]> {
        self.locations.chunk_by(|a, b| a.side == b.side)
    }

    pub(crate) fn identity(&self) -> Identity {
        let mut sides: Vec<Vec<_>> = self
            .frames()
            .map(|frames| frames.iter().map(|frame| (frame.file.clone(), frame.line)).collect())
            .collect();
        sides.sort();
        (self.kind, self.kernel.clone(), sides)
    }

    /// Writes it as a compiler would, with the lines of source that can be found.
    pub(crate) fn render(&self, out: &mut impl fmt::Write, sources: &mut Sources) -> fmt::Result {
        if !self.operations.is_empty() {
            return crate::streams::render(self, out, sources);
        }
        let mut line = |text: String| writeln!(out, "{}", printable(&text));
        line(format!("error[{}]: {}", self.kind.name(), self.message))?;
        for (number, frames) in self.frames().enumerate() {
            let Some(shown) = headline(frames) else { continue };
            let side = self.sides.get(number);
            if let Some(side) = side.filter(|side| !side.label.is_empty()) {
                line(format!("note: {}", side.label))?;
            }
            match shown.column {
                0 => line(format!("    --> {shown}"))?,
                column => line(format!("    --> {shown}:{column}"))?,
            }
            for text in shown.excerpt(sources) {
                line(text)?;
            }
            // An intrinsic or a library's function may be where the instruction really is.
            if frames[0] != *shown {
                line(format!("       = by way of {}", frames[0]))?;
            }
            for caller in frames.iter().skip_while(|frame| *frame != shown).skip(1) {
                line(format!("       = inlined at {caller}"))?;
            }
            if let Some(Side { block: [bx, by, bz], thread: [x, y, z], .. }) = side {
                line(format!("       = block ({bx}, {by}, {bz}), thread ({x}, {y}, {z})"))?;
            }
        }
        let times =
            if self.count == 1 { "once".to_owned() } else { format!("{} times", self.count) };
        line(if self.kernel.is_empty() {
            format!("       = seen {times}")
        } else {
            format!("       = seen {times} in kernel `{}`", self.function)
        })?;
        if self.help.is_empty() { Ok(()) } else { line(format!("help: {}", self.help)) }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.render(f, &mut Sources::default())
    }
}
