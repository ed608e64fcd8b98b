//! Lends the checker the inlined calls that only DWARF knows of. nvcc's `-G` and Triton leave those
//! out of `.loc`.

use rustc_hash::FxHashMap;
use softwarp_ir::{Locations, SourcePlace};
use softwarp_lower::Image;

use super::Symbols;
use super::lines::Chain;

/// For each module's name, the chain of each line of it that is in an inlined call.
pub struct InlinedCalls(Vec<(String, FxHashMap<u32, Chain>)>);

impl InlinedCalls {
    /// Reads the modules of an image.
    pub fn of(image: &Image) -> Self {
        let sources = || image.modules().iter().map(|module| module.source());
        let mut modules = Vec::new();
        for source in sources().filter(|source| source.text.contains(".debug_info")) {
            // Where linked modules share a name, it is not known whose a line is.
            if sources().filter(|other| other.name == source.name).count() == 1 {
                let functions = Symbols::read(source).functions.into_iter();
                let instructions = functions.flat_map(|function| function.instructions);
                let inlined = instructions.filter(|it| it.chain.len() > 1);
                let chains = inlined.map(|it| (it.ptx_line, it.chain)).collect();
                modules.push((source.name.clone(), chains));
            }
        }
        Self(modules)
    }

    /// Adds them to the places of a program that was lowered from that image.
    pub fn add_to(&self, locations: &mut Locations) {
        for (name, chains) in &self.0 {
            if let Some(file) = locations.files.iter().position(|file| file == name) {
                add_chains(locations, file as u32, chains);
            }
        }
    }
}

fn add_chains(locations: &mut Locations, ptx_file: u32, chains: &FxHashMap<u32, Chain>) {
    let Locations { places, sources, files, .. } = locations;
    let mut known: FxHashMap<SourcePlace, u32> = FxHashMap::default();
    for place in places.values_mut().filter(|place| place.ptx_file == ptx_file) {
        let own = place.source.map(|source| sources[source as usize]);
        let Some(own) = own.filter(|own| own.inlined_at.is_none()) else { continue };
        let Some(chain) = chains.get(&place.ptx_line) else { continue };
        let mut intern = |place: SourcePlace| {
            *known.entry(place).or_insert_with(|| {
                sources.push(place);
                sources.len() as u32 - 1
            })
        };
        let mut inlined_at = None;
        for caller in &chain[..chain.len() - 1] {
            let file = files.iter().position(|file| **file == *caller.file).unwrap_or_else(|| {
                files.push(caller.file.to_string());
                files.len() - 1
            });
            let call = SourcePlace { file: file as u32, line: caller.line, column: 0, inlined_at };
            inlined_at = Some(intern(call));
        }
        place.source = Some(intern(SourcePlace { inlined_at, ..own }));
    }
}
