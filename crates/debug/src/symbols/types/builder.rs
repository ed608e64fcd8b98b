//! Makes types from DWARF's entries.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use softwarp_ir::Space;

use super::{Field, Fields, Float, Kind, Ty, Type, decorated};
use crate::symbols::entries::{Entries, Entry};

/// Bounds a chain of typedefs, pointers and arrays, which damage could make circular.
const MAX_DEPTH: usize = 64;

/// Makes the types of one module.
pub(in crate::symbols) struct Builder<'a> {
    entries: &'a Entries,
    made: FxHashMap<usize, Ty>,
    /// Each struct, with its entry. Those from `filled` on have no members yet.
    records: Vec<(Arc<Fields>, &'a Entry)>,
    filled: usize,
}

impl<'a> Builder<'a> {
    pub fn new(entries: &'a Entries) -> Self {
        Self { entries, made: FxHashMap::default(), records: Vec::new(), filled: 0 }
    }

    /// The type that a variable, a member or another type refers to.
    pub fn type_of(&mut self, entry: &Entry) -> Ty {
        self.referred(entry, 0)
    }

    /// The type that the entry with this index describes.
    pub fn described(&mut self, index: usize) -> Ty {
        self.make(index, 0)
    }

    /// Fills in every struct, and gives what must be kept for the types to have their members.
    pub fn finish(mut self) -> Vec<Arc<Fields>> {
        let entries = self.entries;
        while let Some((fields, entry)) = self.records.get(self.filled).cloned() {
            self.filled += 1;
            let members = entries.children(entry).filter_map(|member| self.field(member));
            let members = members.collect();
            fields.get_or_init(|| members);
        }
        self.records.into_iter().map(|(fields, _)| fields).collect()
    }

    fn referred(&mut self, entry: &Entry, depth: usize) -> Ty {
        let Some(offset) = self.entries.with_origins(entry).find_map(|entry| entry.ty) else {
            return Type::builtin("void");
        };
        match self.entries.find(offset).filter(|_| depth < MAX_DEPTH) {
            Some(index) => self.make(index, depth + 1),
            None => Type::new("<damaged type>", 0, Kind::Opaque),
        }
    }

    fn make(&mut self, index: usize, depth: usize) -> Ty {
        if let Some(made) = self.made.get(&index) {
            return made.clone();
        }
        let entry = &self.entries.list[index];
        let name = entry.name.as_deref().unwrap_or("<anonymous>");
        let size = entry.number(gimli::DW_AT_byte_size).unwrap_or(0);
        let ty = match entry.tag {
            gimli::DW_TAG_base_type => Type::new(name, size, base_kind(entry, size)),
            gimli::DW_TAG_enumeration_type => {
                let values = self.entries.children(entry).filter_map(|value| {
                    Some((value.number(gimli::DW_AT_const_value)? as i64, value.name.clone()?))
                });
                Type::new(name, size, Kind::Enum(values.collect()))
            }
            gimli::DW_TAG_structure_type | gimli::DW_TAG_class_type | gimli::DW_TAG_union_type => {
                Type::new(name, size, self.record(entry, name, size))
            }
            gimli::DW_TAG_array_type => self.array(entry, depth),
            gimli::DW_TAG_subroutine_type => Type::new("<function>", 0, Kind::Opaque),
            gimli::DW_TAG_unspecified_type => Type::new(name, 0, Kind::Opaque),
            _ => self.derived(entry, name, depth),
        };
        self.made.insert(index, ty.clone());
        ty
    }

    fn record(&mut self, entry: &'a Entry, name: &str, size: u64) -> Kind {
        // CUDA's narrow floats are structs around their bits.
        match (name, size) {
            ("__half", 2) => return Kind::Float(Float::Half),
            ("__nv_bfloat16", 2) => return Kind::Float(Float::Brain),
            _ => {}
        }
        let fields = Arc::new(Fields::new());
        let kind = Kind::Record(Arc::downgrade(&fields));
        self.records.push((fields, entry));
        kind
    }

    fn array(&mut self, entry: &Entry, depth: usize) -> Ty {
        let mut ty = self.referred(entry, depth);
        for &extent in entry.children.iter().take(MAX_DEPTH).rev() {
            let extent = &self.entries.list[extent];
            let bound = extent.number(gimli::DW_AT_upper_bound).map(|last| last.wrapping_add(1));
            ty = Type::array(&ty, extent.number(gimli::DW_AT_count).or(bound).unwrap_or(0));
        }
        ty
    }

    /// A pointer, a reference, a typedef or a qualified type.
    fn derived(&mut self, entry: &Entry, name: &str, depth: usize) -> Ty {
        let target = self.referred(entry, depth);
        let address_size = self.entries.address_size.into();
        let renamed = |name: String| Type::new(name, target.size, target.kind.clone());
        let qualified = |word: &str| match target.kind {
            Kind::Pointer { .. } => renamed(decorated(&target.name, word)),
            _ => renamed(format!("{word} {}", target.name)),
        };
        match entry.tag {
            gimli::DW_TAG_pointer_type => {
                let window = window(entry.number(gimli::DW_AT_address_class));
                let name = decorated(&target.name, "*");
                Type::new(name, address_size, Kind::Pointer { target, window })
            }
            gimli::DW_TAG_reference_type | gimli::DW_TAG_rvalue_reference_type => {
                Type::new(decorated(&target.name, "&"), address_size, Kind::Reference(target))
            }
            gimli::DW_TAG_typedef => renamed(name.to_owned()),
            gimli::DW_TAG_const_type => qualified("const"),
            gimli::DW_TAG_volatile_type => qualified("volatile"),
            gimli::DW_TAG_restrict_type => target,
            _ => Type::new(name, 0, Kind::Opaque),
        }
    }

    fn field(&mut self, member: &Entry) -> Option<Field> {
        if !matches!(member.tag, gimli::DW_TAG_member | gimli::DW_TAG_inheritance) {
            return None;
        }
        let ty = self.type_of(member);
        // nvcc makes each base class a member with such a name.
        let name = member.name.clone().filter(|name| !name.is_empty() && !name.starts_with("__b_"));
        let first_bit = member.number(gimli::DW_AT_data_bit_offset);
        // A static member has no offset, and a virtual base none that we read.
        let is_in_union =
            member.parent.is_some_and(|of| self.entries.list[of].tag == gimli::DW_TAG_union_type);
        let offset = member
            .number(gimli::DW_AT_data_member_location)
            .or((is_in_union || first_bit.is_some()).then_some(0))?;
        let Some(width) = member.number(gimli::DW_AT_bit_size) else {
            return Some(Field { name, ty, offset, bits: None });
        };
        let first_bit = first_bit.or_else(|| {
            // DWARF 2 counts from the most significant bit of the storage unit.
            let unit = member.number(gimli::DW_AT_byte_size).unwrap_or(ty.size).checked_mul(8)?;
            unit.wrapping_sub(member.number(gimli::DW_AT_bit_offset)?).checked_sub(width)
        })?;
        let offset = offset.wrapping_add(first_bit / 8);
        (1..=64).contains(&width).then_some(Field {
            name,
            ty,
            offset,
            bits: Some((first_bit % 8, width)),
        })
    }
}

fn base_kind(entry: &Entry, size: u64) -> Kind {
    let encoding = entry.number(gimli::DW_AT_encoding).unwrap_or(0);
    match (gimli::DwAte(encoding as u8), size) {
        (gimli::DW_ATE_float, 2) if entry.name.as_deref() == Some("__bf16") => {
            Kind::Float(Float::Brain)
        }
        (gimli::DW_ATE_float, 2) => Kind::Float(Float::Half),
        (gimli::DW_ATE_float, 4) => Kind::Float(Float::Single),
        (gimli::DW_ATE_float, 8) => Kind::Float(Float::Double),
        (gimli::DW_ATE_boolean, 1..=8) => Kind::Bool,
        (gimli::DW_ATE_signed_char, 1) => Kind::Char { is_signed: true },
        (gimli::DW_ATE_unsigned_char, 1) => Kind::Char { is_signed: false },
        (gimli::DW_ATE_signed, 1..=16) => Kind::Int { is_signed: true },
        (gimli::DW_ATE_unsigned | gimli::DW_ATE_UTF, 1..=16) => Kind::Int { is_signed: false },
        _ => Kind::Opaque,
    }
}

/// What makes an address in one of NVIDIA's address classes a generic one.
pub(in crate::symbols) fn window(class: Option<u64>) -> u64 {
    match class {
        Some(6) => Space::Local.window(),
        Some(7) => Space::Param.window(),
        Some(8) => Space::Shared.window(),
        _ => 0,
    }
}
