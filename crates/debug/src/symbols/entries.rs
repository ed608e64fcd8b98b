//! Reads `.debug_info` into a tree of plain entries, with only the attributes that we use.

use std::ops::Range;

use gimli::{AttributeValue, DwAt, DwTag, LittleEndian, RawLocListEntry};
use rustc_hash::FxHashMap;

use super::assemble::Sections;
use super::location::{self, Bytes, Location, Storage};

/// The attributes whose values are numbers.
const NUMBERS: [DwAt; 14] = [
    gimli::DW_AT_byte_size,
    gimli::DW_AT_encoding,
    gimli::DW_AT_count,
    gimli::DW_AT_upper_bound,
    gimli::DW_AT_const_value,
    gimli::DW_AT_bit_size,
    gimli::DW_AT_bit_offset,
    gimli::DW_AT_data_bit_offset,
    gimli::DW_AT_data_member_location,
    gimli::DW_AT_address_class,
    gimli::DW_AT_call_file,
    gimli::DW_AT_call_line,
    gimli::DW_AT_low_pc,
    gimli::DW_AT_high_pc,
];
/// Bounds a chain of origins, which damage could make circular.
const MAX_ORIGINS: usize = 8;

/// A debugging information entry.
pub(super) struct Entry {
    pub tag: DwTag,
    pub name: Option<String>,
    /// The offset in the section of its type's entry.
    pub ty: Option<usize>,
    /// That of the entry that it is an instance or the definition of.
    origin: Option<usize>,
    numbers: Vec<(DwAt, u64)>,
    pub storage: Option<Storage>,
    pub parent: Option<usize>,
    pub children: Vec<usize>,
}

impl Entry {
    pub fn number(&self, name: DwAt) -> Option<u64> {
        self.numbers.iter().find(|(known, _)| *known == name).map(|&(_, number)| number)
    }

    /// The code that it covers.
    pub fn range(&self) -> Option<Range<u64>> {
        Some(self.number(gimli::DW_AT_low_pc)?..self.number(gimli::DW_AT_high_pc)?)
    }
}

/// Every entry of a module, each after its parent.
#[derive(Default)]
pub(super) struct Entries {
    pub list: Vec<Entry>,
    by_offset: FxHashMap<usize, usize>,
    /// The bytes of a pointer.
    pub address_size: u8,
    /// Where the compiler ran.
    pub folder: String,
}

impl Entries {
    pub fn read(sections: &Sections) -> gimli::Result<Self> {
        let dwarf = gimli::Dwarf::load(|id| {
            gimli::Result::Ok(Bytes::new(sections.get(id.name()), LittleEndian))
        })?;
        let mut entries = Self::default();
        let mut headers = dwarf.units();
        while let Some(header) = headers.next()? {
            entries.address_size = header.address_size();
            // A `gimli::Unit` would want `.debug_line`, which only NVIDIA's assembler makes.
            let abbreviations = dwarf.abbreviations(&header)?;
            let unit = UnitReader { dwarf: &dwarf, header: &header, sections };
            let mut cursor = header.entries(&abbreviations);
            let mut ancestors: Vec<usize> = Vec::new();
            while let Some(found) = cursor.next_dfs()? {
                ancestors.truncate(found.depth().max(0) as usize);
                let index = entries.list.len();
                let entry = unit.entry(found, ancestors.last().copied())?;
                if let Some(parent) = entry.parent {
                    entries.list[parent].children.push(index);
                }
                if let Some(folder) = found.attr_value(gimli::DW_AT_comp_dir) {
                    entries.folder = unit.string(folder)?;
                }
                entries.by_offset.insert(header.offset().0 + found.offset().0, index);
                entries.list.push(entry);
                ancestors.push(index);
            }
        }
        Ok(entries)
    }

    /// The index of the entry at an offset in the section.
    pub fn find(&self, offset: usize) -> Option<usize> {
        self.by_offset.get(&offset).copied()
    }

    /// An entry, and then those that it inherits its attributes from.
    pub fn with_origins<'a>(&'a self, entry: &'a Entry) -> impl Iterator<Item = &'a Entry> {
        let origin = |entry: &&Entry| Some(&self.list[self.find(entry.origin?)?]);
        std::iter::successors(Some(entry), origin).take(MAX_ORIGINS)
    }

    pub fn name<'a>(&'a self, entry: &'a Entry) -> Option<&'a str> {
        self.with_origins(entry).find_map(|entry| entry.name.as_deref())
    }

    pub fn children<'a>(&'a self, entry: &'a Entry) -> impl Iterator<Item = &'a Entry> {
        entry.children.iter().map(|&child| &self.list[child])
    }
}

struct UnitReader<'r, 'a> {
    dwarf: &'r gimli::Dwarf<Bytes<'a>>,
    header: &'r gimli::UnitHeader<Bytes<'a>>,
    sections: &'r Sections,
}

impl<'a> UnitReader<'_, 'a> {
    fn entry(
        &self,
        found: &gimli::DebuggingInformationEntry<Bytes<'a>>,
        parent: Option<usize>,
    ) -> gimli::Result<Entry> {
        let mut entry = Entry {
            tag: found.tag(),
            name: None,
            ty: None,
            origin: None,
            numbers: Vec::new(),
            storage: None,
            parent,
            children: Vec::new(),
        };
        for attribute in found.attrs() {
            let value = attribute.raw_value();
            match attribute.name() {
                gimli::DW_AT_name => entry.name = Some(self.string(value)?),
                gimli::DW_AT_type => entry.ty = self.reference(value),
                gimli::DW_AT_abstract_origin | gimli::DW_AT_specification => {
                    entry.origin = self.reference(value);
                }
                gimli::DW_AT_location => entry.storage = Some(self.storage(attribute.value())?),
                name if NUMBERS.contains(&name) => {
                    let base = match (name, value) {
                        // As a constant, the end of the code is counted from its start.
                        (gimli::DW_AT_high_pc, AttributeValue::Addr(_)) => None,
                        (gimli::DW_AT_high_pc, _) => entry.number(gimli::DW_AT_low_pc),
                        _ => None,
                    };
                    if let Some(number) = number(name, value) {
                        entry.numbers.push((name, number.wrapping_add(base.unwrap_or(0))));
                    }
                }
                _ => {}
            }
        }
        Ok(entry)
    }

    fn string(&self, value: AttributeValue<Bytes<'a>>) -> gimli::Result<String> {
        Ok(self.dwarf.attr_line_string(value)?.to_string_lossy().into_owned())
    }

    fn reference(&self, value: AttributeValue<Bytes<'a>>) -> Option<usize> {
        match value {
            AttributeValue::UnitRef(offset) => self.header.offset().0.checked_add(offset.0),
            AttributeValue::DebugInfoRef(offset) => Some(offset.0),
            _ => None,
        }
    }

    fn storage(&self, value: AttributeValue<Bytes<'a>>) -> gimli::Result<Storage> {
        let offset = match value {
            AttributeValue::Exprloc(expression) => {
                return Ok(Storage::Fixed(self.location(expression)));
            }
            AttributeValue::LocationListsRef(offset) => offset,
            _ => return Ok(Storage::Fixed(Location::Unknown)),
        };
        let mut ranges = Vec::new();
        // The compilers write labels here, whatever base the unit has.
        let mut list = self.dwarf.locations.raw_locations(offset, self.header.encoding())?;
        while let Some(item) = list.next()? {
            if let RawLocListEntry::AddressOrOffsetPair { begin, end, data } = item
                && begin < end
            {
                ranges.push((begin..end, self.location(data)));
            }
        }
        Ok(Storage::Moving(ranges))
    }

    fn location(&self, expression: gimli::Expression<Bytes<'a>>) -> Location {
        location::decode(expression.0, self.header.address_size(), self.sections)
    }
}

fn number(name: DwAt, value: AttributeValue<Bytes<'_>>) -> Option<u64> {
    match value {
        AttributeValue::Addr(address) => Some(address),
        AttributeValue::Sdata(number) => Some(number as u64),
        AttributeValue::Block(bytes) | AttributeValue::Exprloc(gimli::Expression(bytes)) => {
            if name == gimli::DW_AT_data_member_location {
                return location::member_offset(bytes);
            }
            // A float's constant value is its bytes.
            let mut bits = [0; 8];
            bits.get_mut(..bytes.len())?.copy_from_slice(bytes.slice());
            Some(u64::from_le_bytes(bits))
        }
        _ => value.udata_value(),
    }
}
