//! What lowering makes (a [`Program`]) and what the engines run (a [`Kernel`]).

use crate::{FuncId, Function, Loc};
use cranelift_entity::{PrimaryMap, SecondaryMap};
use std::sync::Arc;

/// A named variable within shared or local memory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Region {
    /// Its name in the PTX.
    pub name: String,
    /// Its first byte.
    pub offset: u32,
    /// Its bytes.
    pub size: u32,
}

/// A place in a source file, from a `.loc` directive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SourcePlace {
    /// An index into [`Locations::files`].
    pub file: u32,
    /// From 1.
    pub line: u32,
    /// From 1, or 0 if unknown.
    pub column: u32,
    /// The call that this code was inlined at: an index into [`Locations::sources`].
    pub inlined_at: Option<u32>,
}

/// Where an instruction stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Location {
    /// The PTX module's name: an index into [`Locations::files`].
    pub ptx_file: u32,
    /// The line there, from 1.
    pub ptx_line: u32,
    /// An index into [`Locations::sources`].
    pub source: Option<u32>,
}

/// The places that a program's instructions came from.
#[derive(Clone, Debug, Default)]
pub struct Locations {
    /// Each [`Loc`].
    pub places: PrimaryMap<Loc, Location>,
    /// The places in source files.
    pub sources: Vec<SourcePlace>,
    /// The names of PTX modules and source files.
    pub files: Vec<String>,
    /// In a kernel for observers, each inlined copy of a function has places of its own.
    pub copies: SecondaryMap<Loc, Option<CopiedPlace>>,
}

/// A place in one copy of a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CopiedPlace {
    /// The place in the function itself.
    pub original: Loc,
    /// The call that the copy was made for.
    pub call: Loc,
}

impl Locations {
    /// A place as the program had it, before any function was copied.
    pub fn original(&self, loc: Loc) -> Loc {
        self.copies[loc].map_or(loc, |copy| copy.original)
    }

    /// The PTX line of a place, or 0 if it is not known.
    pub fn ptx_line(&self, loc: Loc) -> u32 {
        self.places.get(loc).map_or(0, |place| place.ptx_line)
    }
}

/// The facts about a kernel that no pass changes.
#[derive(Clone, Debug, Default)]
pub struct Info {
    /// The entry's name.
    pub name: String,
    /// The bytes of its parameters.
    pub param_size: u32,
    /// The bytes of its static shared memory, which is also where the dynamic part starts.
    pub shared_size: u32,
    /// Its static shared variables.
    pub shared: Vec<Region>,
    /// Whether its shared addresses may name a CTA of the cluster: see [`crate::cluster`].
    pub maps_ranks: bool,
    /// The number in its module's `.target`: 80 for `sm_80`.
    pub target: u32,
    /// Where its instructions came from.
    pub locations: Locations,
    /// The names in each function of the program, if it is lowered for a debugger.
    pub symbols: PrimaryMap<FuncId, crate::Symbols>,
}

/// A kernel and every function that it can reach, over mutable variables.
#[derive(Clone, Debug)]
pub struct Program {
    /// The facts about the kernel.
    pub info: Info,
    /// The functions.
    pub functions: PrimaryMap<FuncId, Function>,
    /// The kernel's own, which has no parameters: it loads them from [`crate::Space::Param`].
    pub entry: FuncId,
}

/// A kernel as one function in SSA form, with no calls or variables.
///
/// Its blocks are numbered in the order that a warp runs them: of the blocks at which lanes wait,
/// the lowest goes next. A loop is a run of blocks from its header to its one latch, whose edge to
/// the header is the only kind that leads back. [`crate::verify`] lists the invariants.
#[derive(Clone, Debug)]
pub struct Kernel {
    /// The facts about it.
    pub info: Arc<Info>,
    /// Its code.
    pub body: Function,
    /// The bytes of local memory that a thread needs, less the stack.
    pub local_size: u32,
    /// Whether it recurses or uses `alloca`, so that a launch must add the stack to `local_size`.
    pub uses_stack: bool,
    /// The frame of each function of the program, for [`crate::Note::EnterFrame`].
    pub frames: Arc<PrimaryMap<FuncId, crate::Frame>>,
}
