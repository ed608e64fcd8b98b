//! Pure instructions, done on as little as their result's shape needs: on bases, on masks, or on
//! whole vectors.

use super::builder::{Intrinsic, LlvmValue, Predicate};
use super::values::Parts;
use super::{Emitter, LANES};
use smallvec::smallvec;
use softwarp_ir::analysis::{Indexed, Linear, Shape};
use softwarp_ir::{Binary, Compare, Inst, Op, Type, Unary, Value};

/// A 64-bit counter is compared as a run of bits only if its magnitude is at most this. The limit
/// is then clamped to twice as much, so that their difference cannot wrap.
const MAX_WIDE_COUNTER: i64 = 1 << 61;

impl Emitter<'_> {
    pub(super) fn pure(&mut self, inst: &Inst) {
        let result = inst.results[0];
        let layout = self.layout(result);
        if !self.plan.is_inline(inst, layout.shape == Shape::Varying) {
            return self.delegate(inst);
        }
        let parts = match layout.shape {
            Shape::Linear(_) => (0..layout.bases()).map(|row| self.on_bases(inst, row)).collect(),
            Shape::Indexed(_) => self.indexed(inst),
            Shape::Varying => match self.varying_shortcut(inst) {
                Some(part) => smallvec![part],
                None => {
                    let vector = self.on_vectors(inst);
                    return self.define_vector(result, vector);
                }
            },
        };
        self.define(result, parts);
    }

    fn on_vectors(&mut self, inst: &Inst) -> LlvmValue {
        use Binary::{DivS, DivU, RemS, RemU};
        let mut args = Vec::new();
        for (index, &arg) in inst.args.iter().enumerate() {
            // LLVM can select between whole vectors by one scalar, and a division by one number
            // needs only one reciprocal.
            let may_be_scalar = matches!(
                (inst.op, index),
                (Op::Select, 0) | (Op::Binary(DivS | DivU | RemS | RemU), 1)
            );
            let stays_scalar = may_be_scalar && self.shape(arg).is_uniform();
            args.push(if stays_scalar { self.base(arg, 0) } else { self.vector(arg) });
        }
        match inst.op {
            Op::Unary(Unary::FRsqrt) => self.rsqrt_of_vector(args[0]),
            _ => self.arithmetic(inst, &args),
        }
    }

    /// The result's base in one row.
    fn on_bases(&mut self, inst: &Inst, row: u32) -> LlvmValue {
        if let Some(indexed) = self.truncates_indexed(inst) {
            return self.truncated(inst.args[0], indexed, row);
        }
        let args: Vec<LlvmValue> = inst.args.iter().map(|&arg| self.base(arg, row)).collect();
        self.arithmetic(inst, &args)
    }

    /// The shape of the operand, if the instruction truncates an indexed value.
    fn truncates_indexed(&self, inst: &Inst) -> Option<Indexed> {
        match (inst.op, self.shape(inst.args[0])) {
            (Op::Unary(Unary::Truncate), Shape::Indexed(indexed)) => Some(indexed),
            _ => None,
        }
    }

    /// The low 32 bits of an indexed value, which need no extension of the index: a vector if the
    /// index is one, and else the base of one row.
    fn truncated(&mut self, value: Value, indexed: Indexed, row: u32) -> LlvmValue {
        let index = self.index(value, row);
        let base = if index.ty.is_vector() {
            let mut bases = Vec::new();
            for row in 0..self.layout(value).bases() {
                let base = self.base(value, row);
                bases.push(self.builder.zext_or_trunc(base, 32));
            }
            self.ramp(&bases, 0)
        } else {
            let base = self.base(value, row);
            self.builder.zext_or_trunc(base, 32)
        };
        let scaled = self.builder.mul_imm(index, indexed.scale as u64);
        self.builder.add(base, scaled)
    }

    /// The parts of a result that is `base + scale × extend(index)`.
    fn indexed(&mut self, inst: &Inst) -> Parts {
        let layout = self.layout(inst.results[0]);
        match inst.op {
            // An extension: its operand is the index, and the bases are 0.
            Op::Unary(_) => {
                let mut parts = match self.shape(inst.args[0]) {
                    Shape::Linear(_) => self.parts(inst.args[0]),
                    _ => smallvec![self.vector(inst.args[0])],
                };
                parts.extend((0..layout.bases()).map(|_| LlvmValue::i64(0)));
                parts
            }
            // The condition is the same along each row, and selects part by part.
            Op::Select => {
                let if_true = self.reshaped(inst.args[1], layout);
                let if_false = self.reshaped(inst.args[2], layout);
                let rows = (0..layout.indices()).chain(0..layout.bases());
                let mut parts = Parts::new();
                for ((a, b), row) in std::iter::zip(if_true, if_false).zip(rows) {
                    let condition = if a.ty.is_vector() {
                        self.vector(inst.args[0])
                    } else {
                        self.base(inst.args[0], row)
                    };
                    parts.push(self.builder.select(condition, a, b));
                }
                parts
            }
            // Adding or scaling changes the bases, and leaves the indexed operand's index as it is.
            _ => {
                let first_is_indexed = matches!(self.shape(inst.args[0]), Shape::Indexed(_));
                let source = if first_is_indexed { inst.args[0] } else { inst.args[1] };
                let mut parts: Parts =
                    (0..layout.indices()).map(|row| self.index(source, row)).collect();
                parts.extend((0..layout.bases()).map(|row| self.on_bases(inst, row)));
                parts
            }
        }
    }

    /// The varying results that need no work on whole vectors of the operands.
    fn varying_shortcut(&mut self, inst: &Inst) -> Option<LlvmValue> {
        if let Some(indexed) = self.truncates_indexed(inst) {
            return Some(self.truncated(inst.args[0], indexed, 0));
        }
        if let Op::Compare(op) = inst.op {
            return self.threshold(op, inst.args[0], inst.args[1]);
        }
        if self.layout(inst.results[0]).ty != Type::Pred {
            return None;
        }
        // Logic on predicates is done on masks, unless all its operands are vectors already.
        let vectors = &self.segment.values.vectors;
        if inst.op != Op::Select && inst.args.iter().all(|arg| vectors.contains_key(arg)) {
            return None;
        }
        let masks: Vec<LlvmValue> = inst.args.iter().map(|&arg| self.bits(arg)).collect();
        if let [condition, if_true, if_false] = masks[..] {
            let differ = self.builder.xor(if_true, if_false);
            let flips = self.builder.and(differ, condition);
            return Some(self.builder.xor(if_false, flips));
        }
        Some(self.arithmetic(inst, &masks))
    }

    /// Compares a value that counts along each row with one that does not, as in `i < n`. The
    /// answer is a run of bits for each row, which scalar code can make.
    fn threshold(&mut self, op: Compare, a: Value, b: Value) -> Option<LlvmValue> {
        let counts = |value| matches!(self.shape(value), Shape::Linear(Linear { stride: 1, .. }));
        let (counter, limit) = [(a, b), (b, a)]
            .into_iter()
            .find(|&(counter, limit)| counts(counter) && self.shape(limit).is_row_uniform())?;
        let signed = matches!(op, Compare::LtS | Compare::LeS);
        let equality = matches!(op, Compare::Eq | Compare::Ne);
        if op.is_float() || !equality && !self.counts_without_wrapping(counter, signed) {
            return None;
        }

        // With the counter on the right, find where the comparison fails: `n < i` unless `i <= n`.
        let mirrored = counter == b;
        let inclusive = matches!(op, Compare::LeS | Compare::LeU) != mirrored;
        let mut bits = LlvmValue::i32(0);
        for row in 0..LANES / self.row() {
            let first = self.base(counter, row);
            let limit = self.base(limit, row);
            let run = if equality {
                self.lane_at_limit(first, limit)
            } else {
                self.lanes_below_limit(first, limit, signed, inclusive)
            };
            let run = self.builder.shl_imm(run, (row * self.row()).into());
            bits = if row == 0 { run } else { self.builder.or(bits, run) };
        }
        let inverted = if equality { op == Compare::Ne } else { mirrored };
        Some(if inverted { self.builder.not(bits) } else { bits })
    }

    fn counts_without_wrapping(&self, counter: Value, signed: bool) -> bool {
        if self.layout(counter).ty == Type::B64 {
            let bound = self.plan.bound(counter);
            let least = if signed { -MAX_WIDE_COUNTER } else { 0 };
            least <= bound.low && bound.high <= MAX_WIDE_COUNTER
        } else {
            self.plan.shapes.never_wraps(&self.plan.function.values, counter, signed)
        }
    }

    /// The lane of a row, if any, in which a counter that starts at `first` equals `limit`.
    fn lane_at_limit(&mut self, first: LlvmValue, limit: LlvmValue) -> LlvmValue {
        let gap = self.builder.sub(limit, first);
        let lane = self.builder.zext_or_trunc(gap, 32);
        // This tests all 64 bits of a wide gap.
        let in_row = self.builder.icmp_imm(Predicate::Ult, gap, self.row().into());
        let bit = self.builder.shl(LlvmValue::i32(1), lane);
        self.builder.select(in_row, bit, LlvmValue::i32(0))
    }

    /// The lanes of a row in which such a counter is below `limit`, or at it if `inclusive`.
    fn lanes_below_limit(
        &mut self,
        first: LlvmValue,
        limit: LlvmValue,
        signed: bool,
        inclusive: bool,
    ) -> LlvmValue {
        let row = LlvmValue::i64(self.row().into());
        let builder = &mut self.builder;
        let is_wide = limit.ty.bits() == 64;
        let first = builder.resize(first, 64, signed);
        let mut limit = builder.resize(limit, 64, signed);
        if is_wide {
            let far = 2 * MAX_WIDE_COUNTER;
            let min = if signed { Intrinsic::SMin } else { Intrinsic::UMin };
            limit = builder.intrinsic(min, &[limit, LlvmValue::i64(far as u64)]);
            limit = builder.intrinsic(Intrinsic::SMax, &[limit, LlvmValue::i64(-far as u64)]);
        }
        let count = builder.sub(limit, first);
        let count = builder.add_imm(count, inclusive.into());
        let count = builder.intrinsic(Intrinsic::SMax, &[count, LlvmValue::i64(0)]);
        let count = builder.intrinsic(Intrinsic::SMin, &[count, row]);
        // In 64 bits, since the count may be 32.
        let above = builder.shl(LlvmValue::i64(u64::MAX), count);
        let above = builder.zext_or_trunc(above, 32);
        builder.not(above)
    }
}
