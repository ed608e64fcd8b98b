//! What a module says about its source: lines from `.loc`, and from DWARF the scopes, the variables
//! and their types.
//!
//! PTX has no addresses, so here the address of an instruction or a label is its offset in the text.
//! Damaged DWARF is reported once, and leaves the lines.
//!
//! | file | what it reads |
//! |---|---|
//! | `assemble` | `.section` directives, into bytes |
//! | `entries` | those bytes, into a tree |
//! | `location`, `types`, `scopes` | that tree |
//! | `lines` | each function's instructions, with the frames that each stands in |
//! | `inlined` | those frames, for the checker |
//! | `names` | C++ names and file paths |

mod assemble;
mod entries;
mod inlined;
mod lines;
mod location;
pub(crate) mod names;
mod scopes;
pub(crate) mod types;

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, OnceLock};

use softwarp_lower::Module;
use softwarp_ptx::Source;
use softwarp_ptx::ast::Item;

use self::assemble::Sections;
pub use self::inlined::InlinedCalls;
pub(crate) use self::lines::{Function, Spot};
pub(crate) use self::location::{Location, Storage};
pub(crate) use self::scopes::{Dwarf, Variable};
use crate::protocol::Line;

/// A loaded module, whose symbols are read when they are first needed.
pub(crate) struct Unit {
    pub module: Arc<Module>,
    symbols: OnceLock<Symbols>,
}

impl Unit {
    pub fn new(module: Arc<Module>) -> Self {
        Self { module, symbols: OnceLock::new() }
    }

    pub fn source(&self) -> &Source {
        self.module.source()
    }

    pub fn symbols(&self) -> &Symbols {
        self.symbols.get_or_init(|| Symbols::read(self.source()))
    }

    /// A line as the front end gets it.
    pub fn line(&self, file: &str, line: u32) -> Line {
        let path = self.find_file(file).map(|path| path.to_string_lossy().into_owned());
        Line { file: file.to_owned(), path, line }
    }

    /// Looks for a source file from here, from where it was compiled, and beside the PTX.
    fn find_file(&self, file: &str) -> Option<PathBuf> {
        let file = Path::new(file);
        let beside = Path::new(&self.source().name).parent().unwrap_or(Path::new(""));
        let candidates = [
            file.to_owned(),
            Path::new(&self.symbols().dwarf.folder).join(file),
            beside.join(file),
            beside.join(file.file_name()?),
        ];
        let found = candidates.into_iter().find(|path| path.is_file())?;
        // An editor takes a path with `..` for another file. It may know the file through a link,
        // though, so links are followed only then.
        if found.components().any(|part| part == Component::ParentDir) {
            found.canonicalize().ok()
        } else {
            std::path::absolute(found).ok()
        }
    }
}

/// The debug data of one module.
#[derive(Default)]
pub(crate) struct Symbols {
    /// Those that have a body.
    pub functions: Vec<Function>,
    pub dwarf: Dwarf,
    /// Whether it was compiled without `-G`, so that the code of its lines may be interleaved.
    pub is_optimised: bool,
    /// What is wrong with the DWARF, of which nothing is then used.
    pub damage: Option<String>,
}

impl Symbols {
    /// The names of the functions, files and module variables.
    pub fn names(&self) -> BTreeSet<String> {
        let mut names = BTreeSet::new();
        for instruction in self.functions.iter().flat_map(|function| &function.instructions) {
            for spot in instruction.chain.iter() {
                names.insert(&*spot.function);
                names.extend(spot.file.rsplit('/').next());
            }
        }
        names.extend(self.dwarf.globals.iter().map(|&it| self.dwarf.variables[it].name.as_str()));
        names.into_iter().map(str::to_owned).collect()
    }

    pub fn read(source: &Source) -> Self {
        // A module that has been loaded parses, unless memory has run out since.
        let syntax = match softwarp_ptx::parse(source) {
            Ok(syntax) => syntax,
            Err(error) => return Self { damage: Some(error.to_string()), ..Self::default() },
        };
        let (sections, mut damage) = match Sections::assemble(source, &syntax) {
            Ok(sections) => (sections, None),
            Err(cause) => (Sections::default(), Some(cause)),
        };
        let dwarf = Dwarf::read(&sections).unwrap_or_else(|cause| {
            damage = Some(format!("{}: {cause}", source.name));
            Dwarf::default()
        });
        let reader = lines::Reader::new(source, &syntax, &sections, &dwarf);
        let functions = syntax.items.iter().filter_map(|item| match item {
            Item::Function(function) => reader.function(function),
            _ => None,
        });
        Self {
            functions: functions.collect(),
            dwarf,
            is_optimised: syntax.target.iter().all(|word| word != "debug"),
            damage,
        }
    }
}
