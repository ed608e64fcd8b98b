//! Accesses whose addresses have no shape that [`super::memory`] compiles. The ways to do one, best first:
//!
//! 1. If the addresses probably have such a shape after all, test for it. Leaving a divergent loop, as in every unrolled
//!    grid-stride loop, loses a stride only in the analysis.
//! 2. If they are probably close together, see [`super::nearby`].
//! 3. Check all lanes in vector code, then gather in hardware or have Rust move the data.
//! 4. Leave all of it to Rust.

use super::builder::{I32, I64, Intrinsic, LlvmValue, Predicate};
use super::calls::Frequency;
use super::values::Parts;
use super::{Emitter, SHARED, field, x86};
use crate::run::has_gather_handler;
use smallvec::smallvec;
use softwarp_ir::analysis::{Indexed, Linear, Shape};
use softwarp_ir::{Access, Binary, Inst, Op, Space, Unary, Value};

/// A warp's addresses as offsets in bytes from a start.
struct Located {
    start: LlvmValue,
    offsets: LlvmValue,
    /// All must hold, for the active lanes' accesses to be right.
    checks: Vec<LlvmValue>,
}

impl Emitter<'_> {
    /// Gives the parts of the results.
    pub(super) fn irregular(&mut self, access: Access, inst: &Inst) -> Vec<LlvmValue> {
        let address = inst.args[0];
        let suits_nearby =
            matches!(inst.op, Op::Load(_)) && access.size <= 4 && access.space != Space::Shared;
        if let Some(shape) =
            self.likely_shape(address, !suits_nearby).filter(|_| !matches!(inst.op, Op::Atomic(..)))
        {
            self.assumed = Some((address, shape, Parts::new()));
            let compiled = self.is_compiled(access, inst);
            self.assumed = None;
            if compiled {
                let (holds, parts) = self.test_shape(address, shape);
                let regular = |e: &mut Self| {
                    let outer = std::mem::take(&mut e.segment.addresses.shared_groups);
                    e.assumed = Some((address, shape, parts));
                    let results = e.regular(access, inst);
                    (e.assumed, e.segment.addresses.shared_groups) = (None, outer);
                    results
                };
                return self.either(holds, regular, |e| e.run_in_rust(inst, Frequency::Cold));
            }
        }
        self.nearby(access, inst).unwrap_or_else(|| self.scattered(access, inst))
    }

    /// The step from lane to lane that a value has if lanes went round its loops equally often, and, with
    /// `edges`, if the warp is not where an index is clamped or wraps round.
    fn likely_step(&self, value: Value, edges: bool, budget: &mut u32) -> Option<i64> {
        if let Some(step) = self.layout(value).step() {
            return Some(step);
        }
        *budget = budget.checked_sub(1)?;
        let Some(inst) = self.plan.definitions[value] else {
            // The value may be a loop's own, and is taken to change by the same amount in each lane.
            let steps: Vec<Option<i64>> = self
                .plan
                .sources(value)
                .map(|source| self.likely_step(source, edges, budget))
                .collect();
            let constants = self.plan.sources(value).all(|source| self.constant(source).is_some());
            return steps
                .first()
                .copied()?
                .filter(|_| !constants && steps.iter().all(|&step| step == steps[0]));
        };
        let mut arg = |index: usize| self.likely_step(inst.args[index], edges, budget);
        match (inst.op, inst.args.get(1).and_then(|&second| self.constant(second))) {
            (Op::Unary(Unary::Truncate | Unary::SignExtend | Unary::ZeroExtend), _) => arg(0),
            (Op::Binary(Binary::Add), _) => arg(0)?.checked_add(arg(1)?),
            (Op::Binary(Binary::Sub), _) => arg(0)?.checked_sub(arg(1)?),
            (Op::Binary(Binary::Mul), Some(factor)) => {
                arg(0)?.checked_mul(self.layout(value).ty.signed(factor))
            }
            (Op::Binary(Binary::Shl), Some(count @ 0..32)) => arg(0)?.checked_mul(1 << count),
            (
                Op::Select | Op::Binary(Binary::MinS | Binary::MinU | Binary::MaxS | Binary::MaxU),
                _,
            ) if edges => {
                let (a, b) = (arg(inst.args.len() - 2)?, arg(inst.args.len() - 1)?);
                Some(if a == 0 { b } else { a }).filter(|&step| step != 0 && (b == 0 || b == step))
            }
            (Op::Binary(Binary::RemS | Binary::RemU), None | Some(128..))
                if edges && arg(1) == Some(0) =>
            {
                arg(0)
            }
            (Op::Binary(Binary::And), Some(low @ 127..))
                if edges && low & low.wrapping_add(1) == 0 =>
            {
                arg(0)
            }
            (Op::Binary(_), _) => (arg(0)? == 0 && arg(1)? == 0).then_some(0),
            _ => None,
        }
    }

    fn likely_shape(&self, address: Value, edges: bool) -> Option<Shape> {
        if self.row() < 32 || self.layout(address).step().is_some() {
            return None;
        }
        let step = self.likely_step(address, edges, &mut 64)?;
        match self.shape(address) {
            Shape::Indexed(indexed) if step != 0 => (step.checked_rem(indexed.scale)? == 0)
                .then(|| Shape::Indexed(Indexed { stride: Some(step / indexed.scale), ..indexed })),
            _ => Some(Shape::Linear(Linear { rows: false, stride: step, zeros: 0 })),
        }
    }

    /// Whether the active lanes of a value have a shape, and its parts if so.
    fn test_shape(&mut self, value: Value, shape: Shape) -> (LlvmValue, Parts) {
        let (vector, stride) = match (self.shape(value), shape) {
            (_, Shape::Indexed(Indexed { stride, .. })) => {
                (self.index(value, 0), stride.unwrap_or(0))
            }
            (Shape::Indexed(_), _) => (self.index(value, 0), 0),
            (_, Shape::Linear(Linear { stride, .. })) => (self.vector(value), stride),
            (_, Shape::Varying) => return (LlvmValue::bool(true), self.parts(value)),
        };
        let key = (vector, stride);
        let (holds, first) =
            self.segment.addresses.strides.get(&key).cloned().unwrap_or_else(|| {
                let ramp = self.builder.table(vector.ty.as_int(vector.ty.bits()), |lane| {
                    (stride as u64).wrapping_mul(lane.into())
                });
                let bases = self.builder.sub(vector, ramp);
                let lane = if self.all_active() {
                    LlvmValue::i32(0)
                } else {
                    self.builder.lowest_lane(self.mask)
                };
                let first = self.builder.extract(bases, lane);
                let all = self.builder.splat(first, 32);
                let differ = self.builder.icmp(Predicate::Ne, bases, all);
                (self.in_no_active_lane(differ), first)
            });
        self.segment.addresses.strides.insert(key, (holds, first));
        let parts = match (self.shape(value), shape) {
            (_, Shape::Indexed(_)) => smallvec![first, self.base(value, 0)],
            (Shape::Indexed(Indexed { signed, scale, .. }), _) => {
                smallvec![self.indexed_address(value, 0, first, signed, scale)]
            }
            _ => smallvec![first],
        };
        (holds, parts)
    }

    /// Ways 3 and 4.
    pub(super) fn scattered(&mut self, access: Access, inst: &Inst) -> Vec<LlvmValue> {
        let result = inst.results.first().map(|&result| self.shape(result));
        // The machine makes one of the host's atomic operations serve all lanes with the same address.
        let contended = matches!(inst.op, Op::Atomic(..))
            && access.space != Space::Shared
            && self.shape(inst.args[0]).is_row_uniform();
        let located = if has_gather_handler(inst.op, result, self.plan.target.simd) && !contended {
            self.locate(access, inst.args[0])
        } else {
            None
        };
        let Some(Located { start, mut offsets, checks }) = located else {
            return self.run_in_rust(inst, Frequency::Hot);
        };
        self.checked(checks, inst, |e| {
            if matches!(inst.op, Op::Load(_))
                && access.size <= 4
                && access.count == 1
                && !access.order.is_strong()
            {
                return vec![e.gather(access, start, offsets)];
            }
            if matches!(inst.op, Op::Load(_)) && !e.all_active() {
                let (active, lane) = (e.active(), e.builder.lowest_lane(e.mask));
                let valid = e.builder.extract(offsets, lane);
                let valid = e.builder.splat(valid, 32);
                offsets = e.builder.select(active, offsets, valid);
            }
            e.call_prechecked(inst.op, (start, offsets), &inst.args[1..], &inst.results)
        })
    }

    /// The slack after memory allows reading a whole word for a byte.
    fn gather(&mut self, access: Access, start: LlvmValue, offsets: LlvmValue) -> LlvmValue {
        let active = (!self.all_active()).then(|| self.active());
        let words = self.gather_words(start, offsets, active);
        if access.size == 4 {
            words
        } else {
            self.builder.and_imm(words, (1 << (8 * access.size)) - 1)
        }
    }

    /// A word for each lane, or for those `wanted` and 0 for the rest.
    pub(super) fn gather_words(
        &mut self,
        start: LlvmValue,
        offsets: LlvmValue,
        wanted: Option<LlvmValue>,
    ) -> LlvmValue {
        x86::gather_words(&mut self.builder, start, offsets, wanted)
    }

    fn locate(&mut self, access: Access, address: Value) -> Option<Located> {
        let layout = self.layout(address);
        if access.space == Space::Shared {
            return Some(self.locate_shared(access, address));
        }
        if !self.is_global(access, address) {
            return None;
        }
        let bytes = i64::from(access.bytes());
        match (layout.shape, layout.step()) {
            (_, Some(step @ 0..0x100_0000)) if step % bytes == 0 => {
                let (starts, mut checks) = self.global_rows(
                    access,
                    address,
                    (step * i64::from(layout.row - 1) + bytes) as u32,
                );
                let offsets = self.row_offsets(&starts, step, &mut checks);
                Some(Located { start: self.builder.int_to_ptr(starts[0]), offsets, checks })
            }
            (
                Shape::Indexed(Indexed {
                    stride: None, signed, scale: scale @ 1..0x1_0000, ..
                }),
                _,
            ) if scale % bytes == 0 => Some(self.locate_indexed(access, address, signed, scale)),
            _ => None,
        }
    }

    /// Each lane's distance from the first row's start.
    fn row_offsets(
        &mut self,
        starts: &[LlvmValue],
        step: i64,
        checks: &mut Vec<LlvmValue>,
    ) -> LlvmValue {
        let mut gaps = vec![LlvmValue::i32(0)];
        for &start in &starts[1..] {
            let gap = self.builder.sub(start, starts[0]);
            let centred = self.builder.add_imm(gap, 1 << 30);
            checks.push(self.builder.icmp_imm(Predicate::Ult, centred, 1 << 31));
            gaps.push(self.builder.zext_or_trunc(gap, 32));
        }
        self.ramp(&gaps, step)
    }

    fn locate_shared(&mut self, access: Access, address: Value) -> Located {
        let (vector, mut checks) = (self.vector(address), Vec::new());
        let vector = self.builder.integer(vector);
        let offsets = self.builder.add_imm(vector, i64::from(access.offset) as u64);
        if !self.is_in_bounds(access, address) {
            // Rotating the low bits to the top makes a misaligned address a large one.
            let (size, power) = (
                self.invariant(I32, field!(shared_size)),
                u64::from(access.bytes().trailing_zeros()),
            );
            let (limit, mut element) =
                (self.builder.lshr_imm(size, power), self.builder.lshr_imm(offsets, power));
            if !self.is_aligned(address, access.offset, access.bytes()) {
                let low = self.builder.shl_imm(offsets, 32 - power);
                element = self.builder.or(element, low);
            }
            let limit = self.builder.splat(limit, 32);
            let outside = self.builder.icmp(Predicate::Uge, element, limit);
            checks.push(self.in_no_active_lane(outside));
        }
        Located { start: SHARED, offsets, checks }
    }

    /// The range of valid indices is found once for a base, and LLVM hoists that out of loops.
    fn locate_indexed(
        &mut self,
        access: Access,
        address: Value,
        signed: bool,
        scale: i64,
    ) -> Located {
        let (start, size) =
            (self.invariant(I64, field!(memory_start)), self.invariant(I64, field!(memory_size)));
        let rows = self.layout(address).bases();
        let reach = (if rows == 1 { i64::from(i32::MAX) } else { 1 << 29 }) / scale;
        let (mut checks, mut bases, mut lows, mut highs) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for row in 0..rows {
            let base = self.base(address, row);
            let base = self.builder.add_imm(base, i64::from(access.offset) as u64);
            checks.extend(self.alignment_check(address, base, access.offset, access.bytes()));
            let (below, last) =
                (self.builder.sub(base, start), self.builder.sub_imm(size, access.bytes().into()));
            checks.push(self.builder.icmp(Predicate::Ule, below, last));
            let above = self.builder.sub(last, below);
            let [below, above] = [below, above].map(|bytes| {
                let elements = self.builder.udiv_imm(bytes, scale as u64);
                let elements = self
                    .builder
                    .intrinsic(Intrinsic::UMin, &[elements, LlvmValue::int(I64, reach as u64)]);
                self.builder.zext_or_trunc(elements, 32)
            });
            lows.push(if signed {
                self.builder.sub(LlvmValue::i32(0), below)
            } else {
                LlvmValue::i32(0)
            });
            highs.push(above);
            bases.push(base);
        }
        let (index, low, high) =
            (self.index(address, 0), self.ramp(&lows, 0), self.ramp(&highs, 0));
        let (under, over) = (
            self.builder.icmp(Predicate::Slt, index, low),
            self.builder.icmp(Predicate::Sgt, index, high),
        );
        let outside = self.builder.or(under, over);
        checks.push(self.in_no_active_lane(outside));
        let (index, gaps) = (self.builder.integer(index), self.row_offsets(&bases, 0, &mut checks));
        let scaled = self.builder.mul_imm(index, scale as u64);
        Located {
            start: self.builder.int_to_ptr(bases[0]),
            offsets: self.builder.add(scaled, gaps),
            checks,
        }
    }
}
