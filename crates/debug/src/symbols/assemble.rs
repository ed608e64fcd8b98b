//! Turns a module's `.section` directives into bytes, by giving each name in them a number.

use rustc_hash::FxHashMap;
use softwarp_ptx::ast::{self, Item, Statement};
use softwarp_ptx::{Source, sections};

use crate::Result;

/// The address of the first variable that the sections name. Each has one address, whatever its
/// size, and all lie above the labels, whose addresses are offsets in the text.
const FIRST_VARIABLE: u64 = 1 << 31;

#[derive(Default)]
pub(super) struct Sections {
    bytes: FxHashMap<String, Vec<u8>>,
    /// The labels within sections, each with its offset there.
    labels: FxHashMap<String, u64>,
    variables: Vec<String>,
}

impl Sections {
    pub fn assemble(source: &Source, syntax: &ast::Module) -> Result<Self> {
        let sections = sections::read(&source.text).map_err(|problem| {
            let found = source.locate(problem);
            format!("{}:{}: {}", found.file, found.line, found.message)
        })?;
        let mut assembled = Self::default();

        // Sections of one name follow each other, so a label's offset counts the earlier ones.
        let mut sizes: FxHashMap<&str, u64> = FxHashMap::default();
        for section in &sections {
            let size = sizes.entry(section.name).or_default();
            for &(label, offset) in &section.labels {
                assembled.labels.insert(label.to_owned(), *size + offset);
            }
            *size += section.data.iter().map(|datum| u64::from(datum.bytes)).sum::<u64>();
        }

        let mut addresses = code_labels(syntax);
        for section in &sections {
            let mut bytes = assembled.bytes.remove(section.name).unwrap_or_default();
            for datum in &section.data {
                let plus = datum.plus.map_or(0, |name| assembled.address(name, &mut addresses));
                let minus = datum.minus.map_or(0, |name| assembled.address(name, &mut addresses));
                let value = datum.addend.wrapping_add(plus).wrapping_sub(minus);
                // An offset from a variable would be taken for another variable.
                let is_displaced = plus >= FIRST_VARIABLE && value != plus;
                let value = if is_displaced { u64::MAX } else { value };
                bytes.extend(&value.to_le_bytes()[..datum.bytes.into()]);
            }
            assembled.bytes.insert(section.name.to_owned(), bytes);
        }
        Ok(assembled)
    }

    fn address<'a>(&mut self, name: &'a str, known: &mut FxHashMap<&'a str, u64>) -> u64 {
        // A section's own name stands for its start.
        if name.starts_with('.') {
            return 0;
        }
        if let Some(&offset) = self.labels.get(name) {
            return offset;
        }
        *known.entry(name).or_insert_with(|| {
            self.variables.push(name.to_owned());
            FIRST_VARIABLE + self.variables.len() as u64 - 1
        })
    }

    /// The bytes of a section; none if the module lacks it.
    pub fn get(&self, name: &str) -> &[u8] {
        self.bytes.get(name).map_or(&[], Vec::as_slice)
    }

    /// The name of the variable at an address.
    pub fn variable(&self, address: u64) -> Option<&str> {
        let index = usize::try_from(address.checked_sub(FIRST_VARIABLE)?).ok()?;
        self.variables.get(index).map(String::as_str)
    }

    /// The text at a label of `.debug_str`.
    pub fn string(&self, label: &str) -> Option<&str> {
        let rest = self.get(".debug_str").get(*self.labels.get(label)? as usize..)?;
        std::ffi::CStr::from_bytes_until_nul(rest).ok()?.to_str().ok()
    }
}

fn code_labels(syntax: &ast::Module) -> FxHashMap<&str, u64> {
    let mut labels = FxHashMap::default();
    for item in &syntax.items {
        let Item::Function(function) = item else { continue };
        for statement in function.body.iter().flatten() {
            if let Statement::Label(name, span) = statement {
                labels.insert(&syntax.names[*name], span.start.into());
            }
        }
    }
    labels
}
