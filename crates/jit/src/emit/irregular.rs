//! Accesses whose addresses have no shape that [`super::memory`] compiles. The ways to do one, best first:
//!
//! 1. If the addresses probably have such a shape after all, test for it. Leaving a divergent loop, as in every unrolled
//!    grid-stride loop, loses a stride only in the analysis.
//! 2. If they are probably close together, see [`super::nearby`].
//! 3. Check all lanes in vector code, then gather in hardware or have Rust move the data.
//! 4. Leave all of it to Rust.

use super::text::{I1, I32, I64, PTR, Ty, V};
use super::values::Parts;
use super::{Emitter, field};
use crate::run::{Task, has_mover};
use smallvec::smallvec;
use softwarp_ir::analysis::{Indexed, Linear, Shape};
use softwarp_ir::{Access, Binary, Inst, Op, Space, Unary, Value};

/// A warp's addresses as offsets in bytes from a start.
struct Located {
    start: V,
    offsets: V,
    /// All must hold, for the active lanes' accesses to be right.
    checks: Vec<V>,
}

impl Emitter<'_> {
    /// Gives the parts of the results.
    pub(super) fn irregular(&mut self, access: Access, inst: &Inst) -> Vec<V> {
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
                    let outer = std::mem::take(&mut e.segment.checked);
                    e.assumed = Some((address, shape, parts));
                    let results = e.regular(access, inst);
                    (e.assumed, e.segment.checked) = (None, outer);
                    results
                };
                return self.either(&holds, regular, |e| e.call_flat(inst, true));
            }
        }
        self.nearby(access, inst).unwrap_or_else(|| self.scattered(access, inst))
    }

    /// The step from lane to lane that a value has if lanes went round its loops equally often, and, with
    /// `edges`, if the warp is not where an index is clamped or wraps round.
    fn likely_step(&self, value: Value, edges: bool, budget: &mut u32) -> Option<i64> {
        if let Some(step) = self.form(value).step() {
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
                arg(0)?.checked_mul(self.form(value).ty.signed(factor))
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
        if self.row() < 32 || self.form(address).step().is_some() {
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
    fn test_shape(&mut self, value: Value, shape: Shape) -> (V, Parts) {
        let (vector, stride) = match (self.shape(value), shape) {
            (_, Shape::Indexed(Indexed { stride, .. })) => {
                (self.index(value, 0), stride.unwrap_or(0))
            }
            (Shape::Indexed(_), _) => (self.index(value, 0), 0),
            (_, Shape::Linear(Linear { stride, .. })) => (self.vector(value), stride),
            (_, Shape::Varying) => return (V::int(I1, 1), self.parts(value)),
        };
        let key = (vector.name.clone(), stride);
        let (holds, first) = self.segment.strided.get(&key).cloned().unwrap_or_else(|| {
            let ramp = V::table(vector.ty.as_int(vector.ty.bits()), |lane| {
                (stride as u64).wrapping_mul(lane.into())
            });
            let bases = self.t.op("sub", &vector, &ramp);
            let lane = if self.all_active() {
                V::i32(0)
            } else {
                self.t.intrinsic("cttz", I32, &[&self.mask, &V::int(I1, 1)])
            };
            let first = self.t.extract(&bases, &lane);
            let all = self.t.splat(&first, 32);
            let differ = self.t.test("icmp ne", &bases, &all);
            (self.in_no_active_lane(&differ), first)
        });
        self.segment.strided.insert(key, (holds.clone(), first.clone()));
        let parts = match (self.shape(value), shape) {
            (_, Shape::Indexed(_)) => smallvec![first, self.base(value, 0)],
            (Shape::Indexed(Indexed { signed, scale, .. }), _) => {
                smallvec![self.indexed_address(value, 0, &first, signed, scale)]
            }
            _ => smallvec![first],
        };
        (holds, parts)
    }

    pub(super) fn in_no_active_lane(&mut self, flags: &V) -> V {
        let bits = self.t.bitcast(flags, I32);
        let active = self.t.op("and", &bits, &self.mask);
        self.t.test_imm("icmp eq", &active, 0)
    }

    /// Ways 3 and 4.
    pub(super) fn scattered(&mut self, access: Access, inst: &Inst) -> Vec<V> {
        let result = inst.results.first().map(|&result| self.shape(result));
        // The machine makes one of the host's atomic operations serve all lanes with the same address.
        let contended = matches!(inst.op, Op::Atomic(..))
            && access.space != Space::Shared
            && self.shape(inst.args[0]).is_level();
        let located = if has_mover(inst.op, result, self.simd) && !contended {
            self.locate(access, inst.args[0])
        } else {
            None
        };
        let Some(Located { start, mut offsets, checks }) = located else {
            return self.call_flat(inst, false);
        };
        self.checked(checks, inst, |e| {
            if matches!(inst.op, Op::Load(_))
                && access.size <= 4
                && access.count == 1
                && !access.order.is_strong()
            {
                return vec![e.gather(access, &start, &offsets)];
            }
            if matches!(inst.op, Op::Load(_)) && !e.all_active() {
                let (active, lane) =
                    (e.active(), e.t.intrinsic("cttz", I32, &[&e.mask, &V::int(I1, 1)]));
                let valid = e.t.extract(&offsets, &lane);
                let valid = e.t.splat(&valid, 32);
                offsets = e.t.select(&active, &offsets, &valid);
            }
            let start = e.t.cast("ptrtoint", &start, I64);
            e.call_with(
                Task::Located(inst.op),
                &inst.args,
                &inst.results,
                false,
                Some([offsets, start]),
            )
            .into_iter()
            .flatten()
            .collect()
        })
    }

    /// The slack after memory allows reading a whole word for a byte.
    fn gather(&mut self, access: Access, start: &V, offsets: &V) -> V {
        let active = (!self.all_active()).then(|| self.active());
        let words = self.gather_words(start, offsets, active.as_ref());
        if access.size == 4 {
            words
        } else {
            self.t.op_imm("and", &words, (1 << (8 * access.size)) - 1)
        }
    }

    /// A word for each lane, or for those `wanted` and 0 for the rest.
    pub(super) fn gather_words(&mut self, start: &V, offsets: &V, wanted: Option<&V>) -> V {
        let eight = I32.times(8);
        let wanted = wanted
            .map_or(V::int(offsets.ty, u64::MAX), |wanted| self.t.cast("sext", wanted, offsets.ty));
        let mut group = |first: u32| {
            let [offsets, wanted] = [offsets, &wanted]
                .map(|whole| self.t.shuffle(whole, whole, 8, |lane| first + lane));
            self.t.named_intrinsic(
                "x86.avx2.gather.d.d.256",
                eight,
                &[&V::int(eight, 0), start, &offsets, &wanted, &V::int(Ty::int(8), 1)],
            )
        };
        let groups = [0, 8, 16, 24].map(&mut group);
        self.t.concat(&groups)
    }

    fn locate(&mut self, access: Access, address: Value) -> Option<Located> {
        let form = self.form(address);
        if access.space == Space::Shared {
            return Some(self.locate_shared(access, address));
        }
        if !self.is_global(access, address) {
            return None;
        }
        let bytes = i64::from(access.bytes());
        match (form.shape, form.step()) {
            (_, Some(step @ 0..0x100_0000)) if step % bytes == 0 => {
                let (starts, mut checks) = self.global_rows(
                    access,
                    address,
                    (step * i64::from(form.row - 1) + bytes) as u32,
                );
                let offsets = self.row_offsets(&starts, step, &mut checks);
                Some(Located { start: self.t.cast("inttoptr", &starts[0], PTR), offsets, checks })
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
    fn row_offsets(&mut self, starts: &[V], step: i64, checks: &mut Vec<V>) -> V {
        let mut gaps = vec![V::i32(0)];
        for start in &starts[1..] {
            let gap = self.t.op("sub", start, &starts[0]);
            let centred = self.t.op_imm("add", &gap, 1 << 30);
            checks.push(self.t.test_imm("icmp ult", &centred, 1 << 31));
            gaps.push(self.t.resize(&gap, 32, false));
        }
        self.ramp(&gaps, step)
    }

    fn locate_shared(&mut self, access: Access, address: Value) -> Located {
        let (vector, mut checks) = (self.vector(address), Vec::new());
        let vector = self.t.integer(&vector);
        let offsets = self.t.op_imm("add", &vector, i64::from(access.offset) as u64);
        if !self.is_in_bounds(access, address) {
            // Rotating the low bits to the top makes a misaligned address a large one.
            let (size, power) =
                (self.fixed(I32, field!(shared_size)), u64::from(access.bytes().trailing_zeros()));
            let (limit, mut element) =
                (self.t.op_imm("lshr", &size, power), self.t.op_imm("lshr", &offsets, power));
            if !self.is_aligned(address, access.offset, access.bytes()) {
                let low = self.t.op_imm("shl", &offsets, 32 - power);
                element = self.t.op("or", &element, &low);
            }
            let limit = self.t.splat(&limit, 32);
            let outside = self.t.test("icmp uge", &element, &limit);
            checks.push(self.in_no_active_lane(&outside));
        }
        Located { start: V::named(PTR, "%shared"), offsets, checks }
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
            (self.fixed(I64, field!(memory_start)), self.fixed(I64, field!(memory_size)));
        let rows = self.form(address).bases();
        let reach = (if rows == 1 { i64::from(i32::MAX) } else { 1 << 29 }) / scale;
        let (mut checks, mut bases, mut lows, mut highs) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for row in 0..rows {
            let base = self.base(address, row);
            let base = self.t.op_imm("add", &base, i64::from(access.offset) as u64);
            checks.extend(self.alignment_check(address, &base, access.offset, access.bytes()));
            let (below, last) = (
                self.t.op("sub", &base, &start),
                self.t.op_imm("sub", &size, access.bytes().into()),
            );
            checks.push(self.t.test("icmp ule", &below, &last));
            let above = self.t.op("sub", &last, &below);
            let [below, above] = [below, above].map(|bytes| {
                let elements = self.t.op_imm("udiv", &bytes, scale as u64);
                let elements =
                    self.t.intrinsic("umin", I64, &[&elements, &V::int(I64, reach as u64)]);
                self.t.resize(&elements, 32, false)
            });
            lows.push(if signed { self.t.op("sub", &V::i32(0), &below) } else { V::i32(0) });
            highs.push(above);
            bases.push(base);
        }
        let (index, low, high) =
            (self.index(address, 0), self.ramp(&lows, 0), self.ramp(&highs, 0));
        let (under, over) =
            (self.t.test("icmp slt", &index, &low), self.t.test("icmp sgt", &index, &high));
        let outside = self.t.op("or", &under, &over);
        checks.push(self.in_no_active_lane(&outside));
        let (index, gaps) = (self.t.integer(&index), self.row_offsets(&bases, 0, &mut checks));
        let scaled = self.t.op_imm("mul", &index, scale as u64);
        Located {
            start: self.t.cast("inttoptr", &bases[0], PTR),
            offsets: self.t.op("add", &scaled, &gaps),
            checks,
        }
    }
}
