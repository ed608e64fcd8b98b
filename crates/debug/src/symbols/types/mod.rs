//! C++ types: those that are built in, and those of a module, which `builder` makes.

mod builder;

use std::sync::{Arc, LazyLock, OnceLock, Weak};

pub(super) use self::builder::{Builder, window};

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
