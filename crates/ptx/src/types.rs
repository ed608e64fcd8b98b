//! PTX's fundamental types and state spaces.

use std::fmt;

/// How the bits of a [`Type`] are read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// True or false.
    Pred,
    /// Untyped bits.
    Bits,
    /// An unsigned integer, or a pack of them.
    Unsigned,
    /// A two's complement integer, or a pack of them.
    Signed,
    /// A floating-point number in any format, or a pack of them.
    Float,
}

macro_rules! types {
    ($($variant:ident $name:literal $bits:literal $class:ident,)*) => {
        /// A type, as a declaration or an instruction spells it.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Type {
            $(#[doc = concat!("`.", $name, "`")] $variant,)*
        }

        impl Type {
            /// The type spelt `name`, without its dot.
            pub fn from_name(name: &str) -> Option<Self> {
                match name {
                    $($name => Some(Self::$variant),)*
                    _ => None,
                }
            }

            /// Its spelling, without the dot.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// The width of a whole value: 32 for `.f16x2`.
            pub fn bits(self) -> u32 {
                match self { $(Self::$variant => $bits,)* }
            }

            /// How its bits are read.
            pub fn class(self) -> Class {
                match self { $(Self::$variant => Class::$class,)* }
            }
        }
    };
}

types! {
    Pred "pred" 1 Pred,
    B1 "b1" 1 Bits,
    B8 "b8" 8 Bits,
    B16 "b16" 16 Bits,
    B32 "b32" 32 Bits,
    B64 "b64" 64 Bits,
    B128 "b128" 128 Bits,
    U2 "u2" 2 Unsigned,
    U4 "u4" 4 Unsigned,
    U8 "u8" 8 Unsigned,
    U16 "u16" 16 Unsigned,
    U32 "u32" 32 Unsigned,
    U64 "u64" 64 Unsigned,
    U16x2 "u16x2" 32 Unsigned,
    S2 "s2" 2 Signed,
    S4 "s4" 4 Signed,
    S8 "s8" 8 Signed,
    S16 "s16" 16 Signed,
    S32 "s32" 32 Signed,
    S64 "s64" 64 Signed,
    S16x2 "s16x2" 32 Signed,
    F16 "f16" 16 Float,
    F16x2 "f16x2" 32 Float,
    BF16 "bf16" 16 Float,
    BF16x2 "bf16x2" 32 Float,
    TF32 "tf32" 32 Float,
    F32 "f32" 32 Float,
    F32x2 "f32x2" 64 Float,
    F64 "f64" 64 Float,
    E4M3 "e4m3" 8 Float,
    E5M2 "e5m2" 8 Float,
    E4M3x2 "e4m3x2" 16 Float,
    E5M2x2 "e5m2x2" 16 Float,
    E2M1x2 "e2m1x2" 8 Float,
    E2M3x2 "e2m3x2" 16 Float,
    E3M2x2 "e3m2x2" 16 Float,
    UE8M0x2 "ue8m0x2" 16 Float,
}

impl Type {
    /// The size in memory.
    pub fn bytes(self) -> u32 {
        self.bits().div_ceil(8)
    }

    /// Whether it is a signed integer.
    pub fn is_signed(self) -> bool {
        self.class() == Class::Signed
    }

    /// Whether it is a signed or unsigned integer.
    pub fn is_integer(self) -> bool {
        matches!(self.class(), Class::Signed | Class::Unsigned)
    }

    /// Whether it is a floating-point format.
    pub fn is_float(self) -> bool {
        self.class() == Class::Float
    }

    /// Whether a variable may have this type; the others appear only on instructions.
    pub fn is_fundamental(self) -> bool {
        use Type::*;
        match self.class() {
            Class::Pred => true,
            Class::Float => matches!(self, F16 | F16x2 | F32 | F64),
            _ => self.bits() >= 8 && !matches!(self, U16x2 | S16x2),
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, ".{}", self.name())
    }
}

/// Where a variable lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum StateSpace {
    /// A register.
    Reg,
    /// A kernel's or a function's parameter.
    Param,
    /// Memory private to a thread.
    Local,
    /// Memory shared by a CTA.
    Shared,
    /// The shared memory of all CTAs of a cluster. Instructions name it; variables cannot.
    SharedCluster,
    /// Device memory.
    Global,
    /// Read-only device memory.
    Const,
    /// PTX 1.x's space of texture references.
    Tex,
}

impl StateSpace {
    /// The space spelt `name`, without its dot.
    pub fn from_name(name: &str) -> Option<Self> {
        use StateSpace::*;
        [Reg, Param, Local, Shared, Global, Const, Tex]
            .into_iter()
            .find(|space| space.name() == name)
    }

    /// Whether an instruction that names this space can reach a variable of the `declared` one.
    pub fn holds(self, declared: Self) -> bool {
        self == declared || (self, declared) == (Self::SharedCluster, Self::Shared)
    }

    /// Its spelling, without the dot.
    pub fn name(self) -> &'static str {
        match self {
            Self::Reg => "reg",
            Self::Param => "param",
            Self::Local => "local",
            Self::Shared => "shared",
            Self::SharedCluster => "shared::cluster",
            Self::Global => "global",
            Self::Const => "const",
            Self::Tex => "tex",
        }
    }
}

impl fmt::Display for StateSpace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, ".{}", self.name())
    }
}
