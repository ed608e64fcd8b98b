//! Pure instructions, done on as little as their result's shape needs: on bases, on masks, or on whole vectors.

use super::text::{I32, I64, Ty, V};
use super::values::Parts;
use super::{Emitter, field};
use smallvec::smallvec;
use softwarp_ir::analysis::{Indexed, Linear, Shape};
use softwarp_ir::{Binary, Compare, Inst, Op, Special, Type, Unary, Value};

impl Emitter<'_> {
    pub(super) fn pure(&mut self, inst: &Inst) {
        let result = inst.results[0];
        let form = self.form(result);
        if !self.is_inline(inst, form.shape == Shape::Varying) {
            return self.delegate(inst);
        }
        let parts = match form.shape {
            Shape::Linear(_) => (0..form.bases()).map(|row| self.on_bases(inst, row)).collect(),
            Shape::Indexed(_) => self.indexed(inst),
            Shape::Varying => match self.varying_shortcut(inst) {
                Some(part) => smallvec![part],
                None => {
                    let operand = |(index, &arg): (usize, &Value)| match inst.op {
                        Op::Select if index == 0 && self.shape(arg).is_uniform() => {
                            self.base(arg, 0)
                        }
                        _ => self.vector(arg),
                    };
                    let args: Vec<V> = inst.args.iter().enumerate().map(operand).collect();
                    let vector = self.arithmetic(inst, &args);
                    return self.define_vector(result, vector);
                }
            },
        };
        self.define(result, parts);
    }

    fn on_bases(&mut self, inst: &Inst, row: u32) -> V {
        if let (Op::Unary(Unary::Truncate), Shape::Indexed(indexed)) =
            (inst.op, self.shape(inst.args[0]))
        {
            return self.truncated(inst.args[0], indexed, row);
        }
        let args: Vec<V> = inst.args.iter().map(|&arg| self.base(arg, row)).collect();
        self.arithmetic(inst, &args)
    }

    fn truncated(&mut self, value: Value, indexed: Indexed, row: u32) -> V {
        let (base, index) = (self.base(value, row), self.index(value, row));
        let mut low = self.t.resize(&base, 32, false);
        if index.ty.lanes > 0 {
            let bases: Vec<V> =
                self.parts(value)[1..].iter().map(|base| self.t.resize(base, 32, false)).collect();
            low = self.ramp(&bases, 0);
        }
        let scaled = self.t.op_imm("mul", &index, indexed.scale as u64);
        self.t.op("add", &low, &scaled)
    }

    fn indexed(&mut self, inst: &Inst) -> Parts {
        let form = self.form(inst.results[0]);
        match inst.op {
            Op::Unary(_) => {
                let mut parts = match self.shape(inst.args[0]) {
                    Shape::Linear(_) => self.parts(inst.args[0]),
                    _ => smallvec![self.vector(inst.args[0])],
                };
                parts.extend((0..form.bases()).map(|_| V::int(I64, 0)));
                parts
            }
            Op::Select => {
                let (a, b) = (self.reshaped(inst.args[1], form), self.reshaped(inst.args[2], form));
                let mut pick = |(part, (a, b)): (u32, (&V, &V))| {
                    let condition = match part.checked_sub(form.indices()) {
                        None if a.ty.lanes > 0 => self.vector(inst.args[0]),
                        row => self.base(inst.args[0], row.unwrap_or(part)),
                    };
                    self.t.select(&condition, a, b)
                };
                (0..).zip(a.iter().zip(&b)).map(&mut pick).collect()
            }
            _ => {
                let source = inst.args[usize::from(self.shape(inst.args[0]).is_level())];
                let mut parts: Parts =
                    (0..form.indices()).map(|row| self.index(source, row)).collect();
                parts.extend((0..form.bases()).map(|row| self.on_bases(inst, row)));
                parts
            }
        }
    }

    /// The varying results that need no work on whole vectors of the operands.
    fn varying_shortcut(&mut self, inst: &Inst) -> Option<V> {
        let first = inst.args[0];
        if let (Op::Unary(Unary::Truncate), Shape::Indexed(indexed)) = (inst.op, self.shape(first))
        {
            return Some(self.truncated(first, indexed, 0));
        }
        if let Op::Compare(op) = inst.op {
            return self.threshold(op, first, inst.args[1]);
        }
        let are_vectors = inst.args.iter().all(|arg| self.segment.vectors.contains_key(arg));
        if self.form(inst.results[0]).ty != Type::Pred || are_vectors && inst.op != Op::Select {
            return None;
        }
        let bits: Vec<V> = inst.args.iter().map(|&arg| self.bits(arg)).collect();
        if let [condition, a, b] = &bits[..] {
            let differ = self.t.op("xor", a, b);
            let flips = self.t.op("and", &differ, condition);
            return Some(self.t.op("xor", b, &flips));
        }
        Some(self.arithmetic(inst, &bits))
    }

    /// Compares a value that counts along the row with one that does not: the answer is a run of bits.
    fn threshold(&mut self, op: Compare, a: Value, b: Value) -> Option<V> {
        let counts = |value| matches!(self.shape(value), Shape::Linear(Linear { stride: 1, .. }));
        let (counter, limit) =
            [(a, b), (b, a)].into_iter().find(|&(x, y)| counts(x) && self.shape(y).is_level())?;
        let (signed, equality) =
            (matches!(op, Compare::LtS | Compare::LeS), matches!(op, Compare::Eq | Compare::Ne));
        let (values, wide) = (&self.plan.function.values, self.form(a).ty == Type::B64);
        let modest = |value| {
            let bound = self.plan.shapes.bounds.of(values, value);
            bound.low >= if signed { -(1 << 61) } else { 0 } && bound.high <= 1 << 61
        };
        let exact = if wide {
            modest(counter)
        } else {
            self.plan.shapes.never_wraps(values, counter, signed)
        };
        if op.is_float() || !(equality || exact) {
            return None;
        }
        let row = self.row();
        let mut bits = V::i32(0);
        for number in 0..32 / row {
            let (first, limit) = (self.base(counter, number), self.base(limit, number));
            let run = if equality {
                let gap = self.t.op("sub", &limit, &first);
                let (gap, within) =
                    (self.t.resize(&gap, 32, false), self.t.test_imm("icmp ult", &gap, row.into()));
                let bit = self.t.op("shl", &V::i32(1), &gap);
                self.t.select(&within, &bit, &V::i32(0))
            } else {
                // The lanes in which the counter is below the limit, or at most the limit.
                let inclusive = matches!(op, Compare::LeS | Compare::LeU) == (counter == a);
                let (first, mut limit) =
                    (self.t.resize(&first, 64, signed), self.t.resize(&limit, 64, signed));
                if wide {
                    limit = self.t.intrinsic(
                        if signed { "smin" } else { "umin" },
                        I64,
                        &[&limit, &V::int(I64, 1 << 62)],
                    );
                    limit = self.t.intrinsic(
                        "smax",
                        I64,
                        &[&limit, &V::int(I64, (-1i64 << 62) as u64)],
                    );
                }
                let gap = self.t.op("sub", &limit, &first);
                let gap = self.t.op_imm("add", &gap, inclusive.into());
                let gap = self.t.intrinsic("smax", I64, &[&gap, &V::int(I64, 0)]);
                let gap = self.t.intrinsic("smin", I64, &[&gap, &V::int(I64, row.into())]);
                let above = self.t.op("shl", &V::int(I64, u64::MAX), &gap);
                let above = self.t.resize(&above, 32, false);
                self.t.not(&above)
            };
            let run = self.t.op_imm("shl", &run, (number * row).into());
            bits = if number == 0 { run } else { self.t.op("or", &bits, &run) };
        }
        let opposite = if equality { op == Compare::Ne } else { counter == b };
        Some(if opposite { self.t.not(&bits) } else { bits })
    }

    pub(super) fn special(&mut self, special: Special, inst: &Inst) {
        let (result, geometry) = (inst.results[0], self.plan.geometry);
        let (ty, warp) = (Ty::of(special.ty()), self.warp.number.clone());
        let scalar = match special {
            Special::Thread(axis) => return self.thread_index(usize::from(axis), result),
            Special::Lane => {
                return self
                    .define(result, (0..32).step_by(self.row() as usize).map(V::i32).collect());
            }
            Special::Clock => return self.delegate(inst),
            Special::Warp => warp,
            Special::BlockSize(axis) => V::i32(geometry.block[usize::from(axis)]),
            Special::Block(axis) => self.fixed(ty, field!(block_index) + 4 * i64::from(axis)),
            Special::GridSize(axis) => self.fixed(ty, field!(grid) + 4 * i64::from(axis)),
            Special::DynamicSharedSize => self.fixed(ty, field!(dynamic_shared)),
            Special::LocalSize => self.fixed(ty, field!(local_size)),
            Special::GridWorkspace => self.fixed(ty, field!(grid_workspace)),
            Special::MemoryBase => self.fixed(ty, field!(memory_base)),
        };
        self.define(result, smallvec![scalar]);
    }

    /// Lanes with no thread take the index of one that exists, so that the value's bounds hold for every base.
    fn thread_index(&mut self, axis: usize, result: Value) {
        let (geometry, form) = (self.plan.geometry, self.form(result));
        let first = self.t.op_imm("mul", &self.warp.number.clone(), 32);
        let numbers: Vec<V> = if form.shape == Shape::Varying {
            let all = self.t.splat(&first, 32);
            vec![self.t.op("add", &all, &V::table(I32.times(32), u64::from))]
        } else {
            (0..form.bases())
                .map(|row| self.t.op_imm("add", &first, (row * form.row).into()))
                .collect()
        };
        let mut along_axis = |mut number: V| {
            if !geometry.threads().is_multiple_of(32) {
                number = self.t.intrinsic(
                    "umin",
                    number.ty,
                    &[&number, &V::int(number.ty, (geometry.threads() - 1).into())],
                );
            }
            let number = self.t.op_imm(
                "udiv",
                &number,
                geometry.block[..axis].iter().product::<u32>().into(),
            );
            let outermost = geometry.block[axis + 1..].iter().all(|&size| size == 1);
            if outermost {
                number
            } else {
                self.t.op_imm("urem", &number, geometry.block[axis].into())
            }
        };
        let parts = numbers.into_iter().map(&mut along_axis).collect();
        self.define(result, parts);
    }

    /// The value in each lane, if that depends on the lane's number alone.
    pub(super) fn lane_constant(&self, value: Value, budget: &mut u32) -> Option<[u64; 32]> {
        if let Some(bits) = self.constant(value) {
            return Some([bits; 32]);
        }
        *budget = budget.checked_sub(1)?;
        let inst = self.plan.definitions[value]?;
        let is_thread = |value| {
            self.plan.definitions[value]
                .is_some_and(|inst| inst.op == Op::Special(Special::Thread(0)))
        };
        match (inst.op, &inst.args[..]) {
            (Op::Special(Special::Lane), _) => Some(std::array::from_fn(|lane| lane as u64)),
            (Op::Binary(Binary::And), &[thread, mask])
                if is_thread(thread) && self.plan.geometry.regular() =>
            {
                let mask = self.constant(mask).filter(|&mask| mask < self.row().into())?;
                Some(std::array::from_fn(|lane| lane as u64 & mask))
            }
            (op, args) => {
                let ty = self.form(*args.first()?).ty;
                let args: Vec<[u64; 32]> = args
                    .iter()
                    .map(|&arg| self.lane_constant(arg, budget))
                    .collect::<Option<_>>()?;
                let lane = |lane: usize| {
                    softwarp_ir::eval::arithmetic(
                        op,
                        ty,
                        &args.iter().map(|arg| arg[lane]).collect::<Vec<_>>(),
                    )
                };
                (0..32).map(lane).collect::<Option<Vec<u64>>>()?.try_into().ok()
            }
        }
    }
}
