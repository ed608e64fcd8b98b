//! The PTX in a program's file, so that most breakpoints are bound, or known not to be, before it runs.

use std::path::Path;
use std::sync::Arc;

use softwarp_lower::Module;
use softwarp_ptx::{Source, container, limits};

use crate::breakpoints;
use crate::protocol::{Line, Target};
use crate::symbols::Unit;

/// The newest architecture whose PTX is taken from a fatbin.
const ARCHITECTURE: u32 = 90;

/// The modules that a program will probably load.
#[derive(Default)]
pub struct Preview(Vec<Unit>);

impl Preview {
    /// Reads a PTX file or an executable. What cannot be read has its error when it is run.
    pub fn of(path: &Path) -> Self {
        let is_plain =
            |about: std::fs::Metadata| about.is_file() && about.len() <= limits::TEXT_BYTES as u64;
        let bytes = std::fs::metadata(path).is_ok_and(is_plain).then(|| std::fs::read(path).ok());
        let bytes = bytes.flatten().unwrap_or_default();
        let name = path.display().to_string();
        let sources = match bytes.starts_with(b"\x7fELF") {
            true => embedded(&name, &bytes),
            false => Vec::from_iter(container::extract(&name, &bytes).map(|found| found.source)),
        };
        let modules = sources.into_iter().filter_map(|source| Module::load(source).ok());
        Self(modules.map(|module| Unit::new(Arc::new(module))).collect())
    }

    /// The line that a breakpoint would stand at.
    pub fn bind(&self, target: &Target) -> Option<Line> {
        self.0.iter().find_map(|unit| Some(breakpoints::bind(unit, target).first()?.line(unit)))
    }

    /// The names of the functions, files and module variables.
    pub fn names(&self) -> Vec<String> {
        self.0.iter().flat_map(|unit| unit.symbols().names()).collect()
    }
}

/// The PTX of each fatbin in an executable, where the linker has aligned them.
fn embedded(name: &str, bytes: &[u8]) -> Vec<Source> {
    let fatbins = (0..bytes.len()).step_by(8).filter_map(|start| {
        let rest = &bytes[start..];
        rest.get(..container::fatbin_length(rest.first_chunk()?)?)
    });
    fatbins.flat_map(|fatbin| container::unpack_all(name, fatbin, ARCHITECTURE)).flatten().collect()
}
