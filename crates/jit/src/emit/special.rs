//! The special registers, and the values that depend on a lane's number alone.

use super::builder::{I32, Intrinsic, LlvmValue, PTR, Ty};
use super::values::Parts;
use super::{Emitter, LANES, field};
use smallvec::smallvec;
use softwarp_ir::analysis::Shape;
use softwarp_ir::{Binary, Inst, Op, Special, Value, eval};
use softwarp_machine::WARP;

impl Emitter<'_> {
    pub(super) fn special(&mut self, special: Special, inst: &Inst) {
        let result = inst.results[0];
        match special {
            Special::Thread(axis) => self.thread_index(usize::from(axis), result),
            Special::Lane => {
                let first_lanes = (0..LANES).step_by(self.row() as usize);
                self.define(result, first_lanes.map(LlvmValue::i32).collect());
            }
            Special::Clock => self.delegate(inst),
            _ => {
                let scalar = self.uniform_special(special);
                self.define(result, smallvec![scalar]);
            }
        }
    }

    /// A special register that is the same in all lanes, and at all times.
    pub(super) fn uniform_special(&mut self, special: Special) -> LlvmValue {
        let ty = Ty::of(special.ty());
        let along = |field: i64, axis: u8| field + 4 * i64::from(axis);
        match special {
            Special::Thread(_) | Special::Lane | Special::Clock => {
                unreachable!("{special:?} varies")
            }
            Special::Warp => self.warp.number,
            Special::BlockSize(axis) => LlvmValue::i32(self.plan.geometry.block[usize::from(axis)]),
            Special::Block(axis) => self.invariant(ty, along(field!(block_index), axis)),
            Special::GridSize(axis) => self.invariant(ty, along(field!(grid), axis)),
            Special::ClusterSize(axis) => self.invariant(ty, along(field!(cluster), axis)),
            Special::ClusterRank => self.invariant(ty, field!(cluster_rank)),
            Special::DynamicSharedSize => self.invariant(ty, field!(dynamic_shared)),
            Special::LocalSize => self.invariant(ty, field!(local_size)),
            Special::GridWorkspace => self.invariant(ty, field!(grid_workspace)),
            Special::MemoryBase => self.invariant(ty, field!(memory_base)),
            Special::Variable(index) => {
                let table = self.invariant(PTR, field!(variables));
                let entry = self.builder.offset_imm(table, 8 * i64::from(index));
                self.builder.load_invariant(ty, entry)
            }
        }
    }

    /// `%tid` along an axis.
    fn thread_index(&mut self, axis: usize, result: Value) {
        let layout = self.layout(result);
        let builder = &mut self.builder;

        // The number in the CTA of each lane's thread, or of each row's first.
        let first = builder.mul_imm(self.warp.number, LANES.into());
        let threads: Parts = if layout.shape == Shape::Varying {
            let firsts = builder.splat(first, LANES);
            let lanes = builder.table(I32.times(LANES), u64::from);
            smallvec![builder.add(firsts, lanes)]
        } else {
            let rows = 0..layout.bases();
            rows.map(|row| builder.add_imm(first, (row * layout.row).into())).collect()
        };
        let parts = threads.into_iter().map(|thread| self.coordinate(thread, axis)).collect();
        self.define(result, parts);
    }

    /// The place along an axis of the threads with these numbers in the CTA.
    pub(super) fn coordinate(&mut self, mut thread: LlvmValue, axis: usize) -> LlvmValue {
        let geometry = self.plan.geometry;
        if !geometry.threads().is_multiple_of(LANES) {
            // Lanes with no thread take the last one's, so that the bounds hold for every base.
            let last = thread.like((geometry.threads() - 1).into());
            thread = self.builder.intrinsic(Intrinsic::UMin, &[thread, last]);
        }
        let threads_per_step: u32 = geometry.block[..axis].iter().product();
        let steps = self.builder.udiv_imm(thread, threads_per_step.into());
        let is_outermost = geometry.block[axis + 1..].iter().all(|&size| size == 1);
        if is_outermost { steps } else { self.builder.urem_imm(steps, geometry.block[axis].into()) }
    }

    /// The value in each lane, if that depends on the lane's number alone. `budget` is how many
    /// more instructions may be looked at.
    pub(super) fn lane_constant(&self, value: Value, budget: &mut u32) -> Option<[u64; WARP]> {
        if let Some(bits) = self.constant(value) {
            return Some([bits; WARP]);
        }
        *budget = budget.checked_sub(1)?;
        let inst = self.plan.definitions[value]?;
        let is_thread_x = |value: Value| {
            let definition = self.plan.definitions[value];
            definition.is_some_and(|inst| inst.op == Op::Special(Special::Thread(0)))
        };
        match (inst.op, &inst.args[..]) {
            (Op::Special(Special::Lane), _) => Some(std::array::from_fn(|lane| lane as u64)),
            // The low bits of `%tid.x` are those of the lane.
            (Op::Binary(Binary::And), &[thread, mask])
                if is_thread_x(thread) && self.plan.geometry.regular() =>
            {
                let mask = self.constant(mask).filter(|&mask| mask < self.row().into())?;
                Some(std::array::from_fn(|lane| lane as u64 & mask))
            }
            (op, args) => {
                let ty = self.layout(*args.first()?).ty;
                let args: Vec<[u64; WARP]> = args
                    .iter()
                    .map(|&arg| self.lane_constant(arg, budget))
                    .collect::<Option<_>>()?;
                let mut results = [0; WARP];
                for (lane, result) in results.iter_mut().enumerate() {
                    let operands: Vec<u64> = args.iter().map(|arg| arg[lane]).collect();
                    *result = eval::arithmetic(op, ty, &operands)?;
                }
                Some(results)
            }
        }
    }
}
