//! The size, alignment and first contents of a declared variable.

use softwarp_ptx::ast::{Constant, Element, Initial, Variable};
use softwarp_ptx::{Class, Name, Problem, StateSpace, Type};

use crate::{Result, limits};

/// The bytes that a variable takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Layout {
    /// 0 for an array of unstated length.
    pub size: u64,
    pub align: u32,
    /// The size of one element, which may be a vector.
    pub stride: u32,
}

/// The type of a variable's numbers. A texture, sampler or surface reference is a 64-bit handle.
pub(crate) fn scalar(variable: &Variable) -> Type {
    if let Element::Scalar(ty) = variable.element { ty } else { Type::U64 }
}

impl Layout {
    pub fn of(variable: &Variable) -> Result<Self> {
        let invalid = |message| Err(Problem::invalid(variable.span, message));
        let ty = scalar(variable);
        let stride = ty.bytes() * variable.lanes;
        if ty == Type::Pred && (variable.space != StateSpace::Reg || variable.lanes > 1) {
            return invalid("a predicate can only be a single register");
        }
        if stride > 16 {
            return invalid("this vector is too wide");
        }
        if variable.space == StateSpace::Reg && !variable.dimensions.is_empty() {
            return invalid("a register cannot be an array");
        }
        if variable.dimensions.iter().skip(1).any(|&extent| extent == 0) {
            return invalid("only an array's first dimension may be left out");
        }
        let initializable = matches!(variable.space, StateSpace::Global | StateSpace::Const);
        if !variable.initializer.is_empty() && !initializable {
            return invalid("only `.global` and `.const` variables can have an initialiser");
        }
        let align = variable.align.unwrap_or(1).max(stride);
        if align > limits::ALIGNMENT {
            return Err(Problem::limit(
                variable.span,
                format!("the limit on alignment is {}", limits::ALIGNMENT),
            ));
        }
        let extent =
            |&extent: &u64| if extent == 0 { outer_length(&variable.initializer) } else { extent };
        let size = variable.dimensions.iter().map(extent).fold(stride.into(), u64::saturating_mul);
        if size > limits::VARIABLE_BYTES {
            let message = format!(
                "this variable is larger than the limit of {} GiB",
                limits::VARIABLE_BYTES >> 30
            );
            return Err(Problem::limit(variable.span, message));
        }
        Ok(Self { size, align, stride })
    }
}

/// How many items stand directly within the outer braces.
fn outer_length(steps: &[Initial]) -> u64 {
    let mut depth = 0;
    let mut length = 0;
    for step in steps {
        length += u64::from(depth == 1 && *step != Initial::Close);
        depth += i32::from(*step == Initial::Open) - i32::from(*step == Initial::Close);
    }
    length
}

/// The bits of a literal as a value of `ty`, or `None` if it cannot be one.
pub(crate) fn constant_bits(constant: Constant, ty: Type) -> Option<u64> {
    Some(match (constant, ty) {
        (Constant::Int(value), Type::Pred) => (value != 0).into(),
        (Constant::Int(value), _) if ty.class() != Class::Float => {
            value as u64 & (u64::MAX >> (64 - ty.bits().min(64)))
        }
        // NVIDIA's assembler does not convert a `0f` literal to a double: it keeps the bits.
        (Constant::F32(bits), Type::F32 | Type::B32 | Type::F64) => bits.into(),
        (Constant::F64(bits), Type::F32) => (f64::from_bits(bits) as f32).to_bits().into(),
        (Constant::F64(bits), Type::F64 | Type::B64) => bits,
        _ => return None,
    })
}

/// In an initialiser, an untyped variable takes a float of either width.
fn untyped_float(constant: Constant, ty: Type) -> Option<u64> {
    constant_bits(constant, if ty.bits() == 64 { Type::F64 } else { Type::F32 })
        .filter(|_| ty.class() == Class::Bits)
}

/// A place in a variable that holds the address of a symbol.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Relocation<Target> {
    pub at: u64,
    pub size: u32,
    pub target: Target,
    pub addend: i64,
    /// The one byte of the address that is wanted.
    pub byte: Option<u8>,
}

/// Where an initialiser is not zero, or may not be.
#[derive(Clone, Debug, Default)]
pub(crate) struct Contents {
    pub bytes: Vec<u8>,
    pub relocations: Vec<Relocation<Name>>,
}

impl Contents {
    pub fn of(variable: &Variable, layout: Layout) -> Result<Self> {
        let mut contents = Self::default();
        let Element::Scalar(ty) = variable.element else { return Ok(contents) };
        let invalid = |message: &str| Err(Problem::invalid(variable.span, message));
        // Each dimension, and a vector's lanes, is one level of braces.
        let mut extents = variable.dimensions.clone();
        extents.extend((variable.lanes > 1).then_some(u64::from(variable.lanes)));
        // How many items each open brace has held so far.
        let mut counts: Vec<u64> = Vec::new();
        for &step in &variable.initializer {
            if step == Initial::Close {
                counts.pop();
                continue;
            }
            if let Some(level) = counts.len().checked_sub(1) {
                counts[level] += 1;
                if extents[level] != 0 && counts[level] > extents[level] {
                    return invalid("the initialiser has more elements than the variable");
                }
            }
            if (step == Initial::Open) != (counts.len() < extents.len()) {
                return invalid("the initialiser's braces do not match the variable's dimensions");
            }
            let size = ty.bytes();
            let bits = match step {
                Initial::Open => {
                    counts.push(0);
                    continue;
                }
                Initial::Constant(constant) => {
                    match constant_bits(constant, ty).or_else(|| untyped_float(constant, ty)) {
                        Some(bits) => bits,
                        None => {
                            return invalid(&format!(
                                "the initialiser holds a value that is no `{ty}`"
                            ));
                        }
                    }
                }
                Initial::Address { name, offset, byte, .. }
                    if !ty.is_float() && (size >= 4 || byte.is_some()) =>
                {
                    let at = contents.bytes.len() as u64;
                    contents.relocations.push(Relocation {
                        at,
                        size,
                        target: name,
                        addend: offset,
                        byte,
                    });
                    0
                }
                _ => return invalid(&format!("the initialiser holds something that is no `{ty}`")),
            };
            // As in NVIDIA's assembler, a short inner list is not padded: what follows it moves up.
            contents.bytes.extend_from_slice(&u128::from(bits).to_le_bytes()[..size as usize]);
        }
        debug_assert!(contents.bytes.len() as u64 <= layout.size);
        Ok(contents)
    }
}
