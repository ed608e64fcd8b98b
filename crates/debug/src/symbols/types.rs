//! C++ types, and how they are made from DWARF.

use std::sync::{Arc, LazyLock, OnceLock, Weak};

use rustc_hash::FxHashMap;
use softwarp_ir::Space;

use super::entries::{Entries, Entry};

/// Bounds a chain of typedefs, pointers and arrays, which damage could make circular.
const MAX_DEPTH: usize = 64;
/// A longer name is cut.
const MAX_NAME_BYTES: usize = 1024;

pub(crate) type Ty = Arc<Type>;
/// The members of a struct. They are filled in late, as they may point to the struct.
pub(crate) type Fields = OnceLock<Vec<Field>>;

#[derive(Clone, Debug)]
pub(crate) struct Type {
    pub name: String,
    pub size: u64,
    pub kind: Kind,
}

#[derive(Clone, Debug)]
pub(crate) enum Kind {
    /// `void`, a function, or what could not be read.
    Opaque,
    Bool,
    Int {
        is_signed: bool,
    },
    Char {
        is_signed: bool,
    },
    Float(Float),
    /// The names of its values.
    Enum(Arc<[(i64, String)]>),
    /// `window` makes its value a generic address.
    Pointer {
        target: Ty,
        window: u64,
    },
    Reference(Ty),
    /// Its length is 0 where it is not known.
    Array(Ty, u64),
    /// The module's [`Dwarf`](super::Dwarf) owns the members.
    Record(Weak<Fields>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Float {
    Half,
    Brain,
    Single,
    Double,
}

#[derive(Clone, Debug)]
pub(crate) struct Field {
    /// None for a base class or an anonymous member, whose own members count as the struct's.
    pub name: Option<String>,
    pub ty: Ty,
    pub offset: u64,
    /// For a bit field, its lowest bit from `offset`, and its width.
    pub bits: Option<(u64, u64)>,
}

/// C's arithmetic types, by the names that expressions give them.
static BUILTIN: LazyLock<Vec<Ty>> = LazyLock::new(|| {
    let signed = Kind::Int { is_signed: true };
    let unsigned = Kind::Int { is_signed: false };
    let table = [
        ("int", 4, signed.clone()),
        ("unsigned int", 4, unsigned.clone()),
        ("long", 8, signed.clone()),
        ("unsigned long", 8, unsigned.clone()),
        ("float", 4, Kind::Float(Float::Single)),
        ("double", 8, Kind::Float(Float::Double)),
        ("bool", 1, Kind::Bool),
        ("char", 1, Kind::Char { is_signed: true }),
        ("unsigned char", 1, Kind::Char { is_signed: false }),
        ("short", 2, signed),
        ("unsigned short", 2, unsigned),
        ("half", 2, Kind::Float(Float::Half)),
        ("bfloat16", 2, Kind::Float(Float::Brain)),
        ("void", 0, Kind::Opaque),
    ];
    table.into_iter().map(|(name, size, kind)| Type::new(name, size, kind)).collect()
});

impl Type {
    pub fn new(name: impl Into<String>, size: u64, kind: Kind) -> Ty {
        let mut name = name.into();
        while name.len() > MAX_NAME_BYTES {
            name.pop();
        }
        Arc::new(Self { name, size, kind })
    }

    pub fn find_builtin(name: &str) -> Option<Ty> {
        BUILTIN.iter().find(|ty| ty.name == name).cloned()
    }

    pub fn builtin(name: &str) -> Ty {
        Self::find_builtin(name).expect("the name is in the table")
    }

    /// The C type of a PTX type, given by its name.
    pub fn of_ptx(name: &str) -> Ty {
        Self::builtin(match name {
            "pred" => "bool",
            "s8" => "char",
            "u8" | "b8" => "unsigned char",
            "s16" => "short",
            "u16" | "b16" => "unsigned short",
            "s32" => "int",
            "s64" => "long",
            "u64" | "b64" => "unsigned long",
            "f16" => "half",
            "bf16" => "bfloat16",
            "f32" => "float",
            "f64" => "double",
            _ => "unsigned int",
        })
    }

    pub fn pointer(target: &Ty) -> Ty {
        let kind = Kind::Pointer { target: target.clone(), window: 0 };
        Self::new(decorated(&target.name, "*"), 8, kind)
    }

    pub fn array(element: &Ty, length: u64) -> Ty {
        // The new extent is the outermost, and so comes first.
        let (base, extents) = match element.name.find(" [") {
            Some(at) => (&element.name[..at], &element.name[at + 1..]),
            None => (element.name.as_str(), ""),
        };
        let extent = if length == 0 { String::new() } else { length.to_string() };
        let size = element.size.saturating_mul(length);
        Self::new(format!("{base} [{extent}]{extents}"), size, Kind::Array(element.clone(), length))
    }

    /// The type of `threadIdx`.
    pub fn dim3() -> Ty {
        static AXES: LazyLock<Arc<Fields>> = LazyLock::new(|| {
            let axes = ["x", "y", "z"].into_iter().zip([0, 4, 8]).map(|(name, offset)| Field {
                name: Some(name.to_owned()),
                ty: Type::builtin("unsigned int"),
                offset,
                bits: None,
            });
            Arc::new(Vec::from_iter(axes).into())
        });
        static DIM3: LazyLock<Ty> =
            LazyLock::new(|| Type::new("dim3", 12, Kind::Record(Arc::downgrade(&AXES))));
        DIM3.clone()
    }

    /// The members of a struct, with those of its bases and anonymous members in their places.
    pub fn members(&self) -> Vec<Field> {
        let mut members = Vec::new();
        // Damage could make a struct its own base, many times over.
        let mut budget = 1 << 12;
        self.add_members(0, &mut budget, &mut members);
        members
    }

    fn add_members(&self, start: u64, budget: &mut u32, members: &mut Vec<Field>) {
        let Kind::Record(fields) = &self.kind else { return };
        let Some(fields) = fields.upgrade() else { return };
        for field in fields.get().into_iter().flatten() {
            if *budget == 0 {
                return;
            }
            *budget -= 1;
            let offset = start.wrapping_add(field.offset);
            match field.name {
                Some(_) => members.push(Field { offset, ..field.clone() }),
                None => field.ty.add_members(offset, budget, members),
            }
        }
    }
}

/// `int` and `*` make `int *`, and that and `*` make `int **`.
fn decorated(name: &str, mark: &str) -> String {
    let space = if name.ends_with('*') { "" } else { " " };
    format!("{name}{space}{mark}")
}

/// Makes the types of one module.
pub(super) struct Builder<'a> {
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
pub(super) fn window(class: Option<u64>) -> u64 {
    match class {
        Some(6) => Space::Local.window(),
        Some(7) => Space::Param.window(),
        Some(8) => Space::Shared.window(),
        _ => 0,
    }
}
