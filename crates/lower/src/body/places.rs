//! Where each instruction came from: its PTX line, and the source line that `.loc` gives, with the
//! calls inlined there.

use rustc_hash::FxHashMap;
use softwarp_ir::{Loc, Location, Locations, SourcePlace};
use softwarp_ptx::ast::{self, Position};

use crate::Module;

/// Gathers the [`Locations`] of a program.
#[derive(Default)]
pub(crate) struct Places {
    locations: Locations,
    files: FxHashMap<String, u32>,
    sources: FxHashMap<SourcePlace, u32>,
    /// The latest `.loc` of this function at each position: the one that an `inlined_at` means.
    latest: FxHashMap<Position, u32>,
    current: Location,
}

impl Places {
    pub(crate) fn finish(self) -> Locations {
        self.locations
    }

    /// Starts a function of `module`.
    pub(super) fn enter(&mut self, module: &Module) {
        self.latest = FxHashMap::default();
        self.current =
            Location { ptx_file: self.file(&module.source.name), ptx_line: 0, source: None };
    }

    /// The place of an instruction on `ptx_line`.
    pub(super) fn at(&mut self, ptx_line: u32) -> Loc {
        self.locations.places.push(Location { ptx_line, ..self.current })
    }

    /// Takes in a `.loc`, which holds for the instructions after it.
    pub(super) fn follow(&mut self, module: &Module, loc: &ast::Loc) {
        let call = loc.inlined.and_then(|(_, call)| {
            self.latest.get(&call).copied().or_else(|| self.source(module, call, None))
        });
        // Line 0 marks code that the compiler made up.
        self.current.source =
            if loc.position.line == 0 { call } else { self.source(module, loc.position, call) };
        self.latest.extend(self.current.source.map(|source| (loc.position, source)));
    }

    fn source(
        &mut self,
        module: &Module,
        position: Position,
        inlined_at: Option<u32>,
    ) -> Option<u32> {
        let file = self.file(module.files.get(&position.file)?);
        let place = SourcePlace { file, line: position.line, column: position.column, inlined_at };
        Some(*self.sources.entry(place).or_insert_with(|| {
            self.locations.sources.push(place);
            self.locations.sources.len() as u32 - 1
        }))
    }

    fn file(&mut self, name: &str) -> u32 {
        self.files.get(name).copied().unwrap_or_else(|| {
            let index = self.locations.files.len() as u32;
            self.locations.files.push(name.to_owned());
            self.files.insert(name.to_owned(), index);
            index
        })
    }
}
