//! The builder's instructions on numbers, vectors and memory.

use super::{
    Builder, Cast, FloatOp, FloatPredicate, I32, I64, IntOp, Intrinsic, LlvmValue, Ordering, PTR,
    Predicate, Ty,
};
use std::cmp;

/// Defines `add(a, b)`, `add_imm(a, constant)` and their like.
macro_rules! integer_operators {
    ($($op:ident: $name:ident $name_imm:ident,)*) => {
        #[allow(dead_code, reason = "each operator has both forms")]
        impl Builder {$(
            pub fn $name(&mut self, a: LlvmValue, b: LlvmValue) -> LlvmValue {
                self.binary(IntOp::$op, a, b)
            }

            pub fn $name_imm(&mut self, a: LlvmValue, b: u64) -> LlvmValue {
                self.binary_imm(IntOp::$op, a, b)
            }
        )*}
    };
}

integer_operators! {
    Add: add add_imm,
    Sub: sub sub_imm,
    Mul: mul mul_imm,
    UDiv: udiv udiv_imm,
    URem: urem urem_imm,
    And: and and_imm,
    Or: or or_imm,
    Xor: xor xor_imm,
    Shl: shl shl_imm,
    LShr: lshr lshr_imm,
    AShr: ashr ashr_imm,
}

/// Conversions.
impl Builder {
    /// The same bits as another type.
    pub fn bitcast(&mut self, value: LlvmValue, to: Ty) -> LlvmValue {
        if value.ty == to {
            return value;
        }
        self.define(to, format_args!("bitcast {} to {to}", self.typed(value)))
    }

    /// The same bits as integers.
    pub fn integer(&mut self, value: LlvmValue) -> LlvmValue {
        debug_assert_ne!(value.ty, PTR, "a pointer has no bits to cast");
        self.bitcast(value, value.ty.to_int())
    }

    /// The same bits as floats.
    pub fn float(&mut self, value: LlvmValue) -> LlvmValue {
        self.bitcast(value, value.ty.as_float(value.ty.bits()))
    }

    /// A conversion. The operand of one that widens a vector of integers is frozen, to hide it.
    ///
    /// LLVM 15 turns the extension of a selection between two loads into a selection between two
    /// extending loads, even once vectors have been split into registers. The mask then keeps its
    /// old width, and on AVX2 code generation aborts. Any value may turn out to be such a selection
    /// once variables are gone, and an unsigned conversion to `f64` is expanded to an extension
    /// too.
    pub fn cast(&mut self, op: Cast, value: LlvmValue, to: Ty) -> LlvmValue {
        let extends =
            matches!(op, Cast::ZExt | Cast::SExt | Cast::UiToFp) && to.bits() > value.ty.bits();
        let is_computed_vector =
            value.ty.is_vector() && value.ty.bits() > 1 && !value.is_constant();
        let value = if extends && is_computed_vector { self.freeze(value) } else { value };
        self.plain_cast(op, value, to)
    }

    fn plain_cast(&mut self, op: Cast, value: LlvmValue, to: Ty) -> LlvmValue {
        self.define(to, format_args!("{op} {} to {to}", self.typed(value)))
    }

    /// Truncates or extends integers to a width.
    pub fn resize(&mut self, value: LlvmValue, bits: u32, signed: bool) -> LlvmValue {
        let value = self.integer(value);
        let op = match value.ty.bits().cmp(&bits) {
            cmp::Ordering::Equal => return value,
            cmp::Ordering::Greater => Cast::Trunc,
            cmp::Ordering::Less if signed => Cast::SExt,
            cmp::Ordering::Less => Cast::ZExt,
        };
        self.cast(op, value, value.ty.as_int(bits))
    }

    /// Truncates integers to a width, or extends them with zeros.
    pub fn zext_or_trunc(&mut self, value: LlvmValue, bits: u32) -> LlvmValue {
        self.resize(value, bits, false)
    }

    /// Extends integers that come straight from a load, so that the two can be one instruction.
    pub fn zext_loaded(&mut self, loaded: LlvmValue, bits: u32) -> LlvmValue {
        if loaded.ty.bits() == bits {
            return loaded;
        }
        self.plain_cast(Cast::ZExt, loaded, loaded.ty.as_int(bits))
    }

    pub fn int_to_ptr(&mut self, address: LlvmValue) -> LlvmValue {
        self.cast(Cast::IntToPtr, address, PTR)
    }

    pub fn ptr_to_int(&mut self, pointer: LlvmValue) -> LlvmValue {
        self.cast(Cast::PtrToInt, pointer, I64)
    }

    /// The value, with some one number in place of any lane that is poison.
    pub fn freeze(&mut self, value: LlvmValue) -> LlvmValue {
        self.define(value.ty, format_args!("freeze {}", self.typed(value)))
    }

    /// Some one value of a type. It costs no instruction, and unlike `undef` it is the same at
    /// each use, so the optimiser cannot let it spoil what it is combined with.
    pub fn arbitrary(&mut self, ty: Ty) -> LlvmValue {
        self.freeze(LlvmValue::poison(ty))
    }
}

/// Arithmetic.
impl Builder {
    pub fn binary(&mut self, op: IntOp, a: LlvmValue, b: LlvmValue) -> LlvmValue {
        let a = self.integer(a);
        let b = self.integer(b);
        debug_assert_eq!(a.ty, b.ty, "the operands of {op}");
        self.define(a.ty, format_args!("{op} {}, {}", self.typed(a), self.bare(b)))
    }

    pub fn binary_imm(&mut self, op: IntOp, a: LlvmValue, b: u64) -> LlvmValue {
        match (op, b) {
            (IntOp::Add | IntOp::Shl | IntOp::LShr, 0) | (IntOp::Mul, 1) => a,
            _ => self.binary(op, a, a.like(b)),
        }
    }

    pub fn not(&mut self, a: LlvmValue) -> LlvmValue {
        self.xor_imm(a, u64::MAX)
    }

    pub fn float_binary(&mut self, op: FloatOp, a: LlvmValue, b: LlvmValue) -> LlvmValue {
        let a = self.float(a);
        let b = self.float(b);
        self.define(a.ty, format_args!("{op} {}, {}", self.typed(a), self.bare(b)))
    }

    pub fn fneg(&mut self, a: LlvmValue) -> LlvmValue {
        let a = self.float(a);
        self.define(a.ty, format_args!("fneg {}", self.typed(a)))
    }

    pub fn icmp(&mut self, predicate: Predicate, a: LlvmValue, b: LlvmValue) -> LlvmValue {
        let a = self.integer(a);
        let b = self.integer(b);
        let ty = a.ty.as_int(1);
        self.define(ty, format_args!("icmp {predicate} {}, {}", self.typed(a), self.bare(b)))
    }

    pub fn icmp_imm(&mut self, predicate: Predicate, a: LlvmValue, b: u64) -> LlvmValue {
        self.icmp(predicate, a, a.like(b))
    }

    pub fn fcmp(&mut self, predicate: FloatPredicate, a: LlvmValue, b: LlvmValue) -> LlvmValue {
        let a = self.float(a);
        let b = self.float(b);
        let ty = a.ty.as_int(1);
        self.define(ty, format_args!("fcmp {predicate} {}, {}", self.typed(a), self.bare(b)))
    }

    /// `a` where the condition holds, and `b` elsewhere. A constant takes the other side's type.
    pub fn select(&mut self, condition: LlvmValue, a: LlvmValue, b: LlvmValue) -> LlvmValue {
        let ty = if a.constant().is_some() { b.ty } else { a.ty };
        let a = self.bitcast(a, ty);
        let b = self.bitcast(b, ty);
        self.define(ty, format_args!("select {}", self.list(&[condition, a, b])))
    }
}

/// Vectors.
impl Builder {
    /// A vector of `lanes` lanes, each picked from `a` followed by `b`.
    pub fn shuffle(
        &mut self,
        a: LlvmValue,
        b: LlvmValue,
        lanes: u32,
        source: impl Fn(u32) -> u32,
    ) -> LlvmValue {
        let b = self.bitcast(b, a.ty);
        let pattern = self.table(I32.times(lanes), |lane| source(lane).into());
        let operands = self.list(&[a, b, pattern]);
        self.define(a.ty.times(lanes), format_args!("shufflevector {operands}"))
    }

    /// A vector of `lanes` lanes, each picked from one vector.
    pub fn permute(
        &mut self,
        vector: LlvmValue,
        lanes: u32,
        source: impl Fn(u32) -> u32,
    ) -> LlvmValue {
        self.shuffle(vector, vector, lanes, source)
    }

    pub fn splat(&mut self, value: LlvmValue, lanes: u32) -> LlvmValue {
        let ty = value.ty.times(lanes);
        if let Some(bits) = value.constant() {
            return LlvmValue::int(ty, bits);
        }
        let poison = LlvmValue::poison(ty);
        let operands = self.list(&[poison, value, LlvmValue::i32(0)]);
        let first = self.define(ty, format_args!("insertelement {operands}"));
        let operands = self.list(&[first, poison, LlvmValue::int(I32.times(lanes), 0)]);
        self.define(ty, format_args!("shufflevector {operands}"))
    }

    /// A scalar in as many lanes as `vector` has, or a vector as it is.
    pub fn splat_like(&mut self, value: LlvmValue, vector: LlvmValue) -> LlvmValue {
        if value.ty.is_vector() { value } else { self.splat(value, vector.ty.lanes) }
    }

    /// A vector of these scalars.
    pub fn vector_of(&mut self, scalars: &[LlvmValue]) -> LlvmValue {
        let mut vector = LlvmValue::poison(scalars[0].ty.times(scalars.len() as u32));
        for (&scalar, lane) in scalars.iter().zip(0..) {
            let operands = self.list(&[vector, scalar, LlvmValue::i32(lane)]);
            vector = self.define(vector.ty, format_args!("insertelement {operands}"));
        }
        vector
    }

    /// Joins vectors of one length, whose number is a power of two.
    pub fn concat(&mut self, pieces: &[LlvmValue]) -> LlvmValue {
        debug_assert!(pieces.len().is_power_of_two());
        if let [only] = pieces {
            return *only;
        }
        let (low, high) = pieces.split_at(pieces.len() / 2);
        let low = self.concat(low);
        let high = self.concat(high);
        self.shuffle(low, high, 2 * low.ty.lanes, |lane| lane)
    }

    pub fn extract(&mut self, vector: LlvmValue, lane: LlvmValue) -> LlvmValue {
        let operands = self.list(&[vector, lane]);
        self.define(vector.ty.element(), format_args!("extractelement {operands}"))
    }

    /// The number of the lowest bit that is set in a mask, which must not be empty.
    pub fn lowest_lane(&mut self, mask: LlvmValue) -> LlvmValue {
        self.intrinsic(Intrinsic::Cttz, &[mask, LlvmValue::bool(true)])
    }

    /// The number of the highest.
    pub fn highest_lane(&mut self, mask: LlvmValue) -> LlvmValue {
        let above = self.intrinsic(Intrinsic::Ctlz, &[mask, LlvmValue::bool(true)]);
        self.xor_imm(above, 31)
    }
}

/// Memory. No access claims any alignment.
impl Builder {
    /// A pointer plus bytes.
    pub fn offset(&mut self, pointer: LlvmValue, bytes: LlvmValue) -> LlvmValue {
        if bytes.constant() == Some(0) {
            return pointer;
        }
        self.define(PTR, format_args!("getelementptr i8, {}", self.list(&[pointer, bytes])))
    }

    /// A pointer to one element of an array.
    pub fn element(&mut self, ty: Ty, array: LlvmValue, index: LlvmValue) -> LlvmValue {
        self.define(PTR, format_args!("getelementptr {ty}, {}", self.list(&[array, index])))
    }

    pub fn offset_imm(&mut self, pointer: LlvmValue, bytes: i64) -> LlvmValue {
        self.offset(pointer, LlvmValue::i64(bytes as u64))
    }

    pub fn load(&mut self, ty: Ty, pointer: LlvmValue) -> LlvmValue {
        self.load_as(ty, pointer, false)
    }

    /// A load that LLVM may neither move nor merge, if it is `volatile`.
    pub fn load_as(&mut self, ty: Ty, pointer: LlvmValue, volatile: bool) -> LlvmValue {
        let volatile = if volatile { "volatile " } else { "" };
        self.define(ty, format_args!("load {volatile}{ty}, {}, align 1", self.typed(pointer)))
    }

    /// Loads what does not change while the function runs.
    pub fn load_invariant(&mut self, ty: Ty, pointer: LlvmValue) -> LlvmValue {
        let pointer = self.typed(pointer);
        self.define(ty, format_args!("load {ty}, {pointer}, align 1, !invariant.load !0"))
    }

    pub fn store(&mut self, value: LlvmValue, pointer: LlvmValue) {
        self.store_as(value, pointer, false);
    }

    /// A store that LLVM may neither move nor drop, if it is `volatile`.
    pub fn store_as(&mut self, value: LlvmValue, pointer: LlvmValue, volatile: bool) {
        let value = self.integer(value);
        let volatile = if volatile { "volatile " } else { "" };
        self.effect(format_args!("store {volatile}{}, align 1", self.list(&[value, pointer])));
    }

    /// Stores the lanes whose flag is set, and does not touch the others' memory.
    pub fn masked_store(&mut self, vector: LlvmValue, pointer: LlvmValue, flags: LlvmValue) {
        let name = format!("masked.store.{}.p0", vector.ty.mangled());
        let alignment = LlvmValue::i32(1);
        self.void_intrinsic(&name, &[vector, pointer, alignment, flags]);
    }

    /// Asks for a line of data to be brought to a level of the cache, 1 or 2. Any address will do.
    pub fn prefetch(&mut self, pointer: LlvmValue, level: u32) {
        let for_reading = LlvmValue::i32(0);
        let locality = LlvmValue::i32(4 - level);
        let data_cache = LlvmValue::i32(1);
        self.void_intrinsic("prefetch.p0", &[pointer, for_reading, locality, data_cache]);
    }

    pub fn fence(&mut self, ordering: Ordering) {
        self.effect(format_args!("fence {ordering}"));
    }
}
