//! Loads and stores.
//!
//! Two shapes are regular: one address for a row, and elements a short step apart along it. Each takes one scalar check
//! for the row, which covers its idle lanes too. When that fails, Rust judges the active lanes one by one. The other
//! shapes are [`super::irregular`].

use super::builder::{I32, I64, Intrinsic, LlvmValue, Ordering, PTR, Predicate, Ty};
use super::calls::Frequency;
use super::values::Parts;
use super::{Emitter, PARAMS, SHARED, field};
use crate::layout::ValueLayout;
use crate::run::Task;
use smallvec::smallvec;
use softwarp_ir::analysis::{Indexed, Shape};
use softwarp_ir::{Access, Inst, Op, Order, Space, Value};
use softwarp_machine::SLACK;

/// Shared accesses from one address share a check if their offsets lie in one aligned range of this size. It is small
/// enough that a group stays within the slack, even after a fault.
const GROUP: i32 = SLACK as i32 / 2;

impl Emitter<'_> {
    pub(super) fn transfer(&mut self, access: Access, inst: &Inst) {
        let orders =
            !matches!(access.order, Order::Weak | Order::Async | Order::Volatile | Order::Relaxed);
        if orders {
            self.builder.fence(Ordering::Release);
        }
        let parts = if self.is_compiled(access, inst) {
            self.regular(access, inst)
        } else {
            self.irregular(access, inst)
        };
        if orders {
            self.builder.fence(Ordering::Acquire);
        }
        for (&result, parts) in
            inst.results.iter().zip(parts.chunks(parts.len().max(1).div_ceil(access.count.into())))
        {
            self.define(result, parts.iter().cloned().collect());
        }
    }

    /// Gives the parts of the results.
    pub(super) fn regular(&mut self, access: Access, inst: &Inst) -> Vec<LlvmValue> {
        match access.space {
            Space::Param => self.param(access, inst),
            Space::Shared => {
                let pointers = self.shared_pointers(access, inst.args[0]);
                self.access_rows(access, inst, &pointers)
            }
            Space::Local => self.local(access, inst),
            Space::Global | Space::Generic => self.global(access, inst),
        }
    }

    /// Whether an address is best tried as a global one.
    pub(super) fn is_global(&self, access: Access, address: Value) -> bool {
        let bound = self.plan.shapes.bounds.of(&self.plan.function.values, address);
        access.space == Space::Global
            || access.space == Space::Generic && bound.low < (Space::Shared.window() / 2) as i64
    }

    pub(super) fn is_compiled(&self, access: Access, inst: &Inst) -> bool {
        if matches!(inst.op, Op::Atomic(..)) {
            return false;
        }
        let (address, stores) = (inst.args[0], inst.results.is_empty());
        let (shape, bytes) = (self.shape(address), i64::from(access.bytes()));
        let level = shape.is_row_uniform() && !(stores && shape.has_rows());
        // A load reads what lies between its elements too.
        let longest = if stores { bytes } else { 4 * i64::from(access.size) };
        let close = self
            .layout(address)
            .step()
            .is_some_and(|step| (bytes..=longest).contains(&step) && step % bytes == 0);
        let regular = (level || close && access.count <= 4) && !access.is_indivisible();
        let aligned = access.offset % access.bytes() as i32 == 0;
        match access.space {
            Space::Param => self.constant(address).is_some_and(|at| {
                let at = u64::from((at as u32).wrapping_add_signed(access.offset));
                !stores
                    && at % u64::from(access.bytes()) == 0
                    && at + u64::from(access.bytes()) <= self.plan.kernel.info.param_size.into()
            }),
            Space::Local => shape.is_uniform() && access.size >= 4,
            Space::Shared => regular && aligned,
            Space::Global | Space::Generic => regular && self.is_global(access, address),
        }
    }

    /// Whether the bounds of a shared access's address put it within static shared memory, and aligned.
    pub(super) fn is_in_bounds(&self, access: Access, address: Value) -> bool {
        let bound = self.plan.shapes.bounds.of(&self.plan.function.values, address);
        let (offset, bytes) = (i64::from(access.offset), i64::from(access.bytes()));
        access.space == Space::Shared
            && self.is_aligned(address, access.offset, access.bytes())
            && bound.low + offset >= 0
            && bound.high + offset + bytes <= self.plan.kernel.info.shared_size.into()
    }

    fn param(&mut self, access: Access, inst: &Inst) -> Vec<LlvmValue> {
        let start =
            (self.constant(inst.args[0]).unwrap_or(0) as u32).wrapping_add_signed(access.offset);
        let mut element = |index: u32| {
            let at =
                self.builder.offset_imm(PARAMS, (start + index * u32::from(access.size)).into());
            let bits = self.builder.load_invariant(Ty::int(8 * u32::from(access.size)), at);
            self.builder.zext_or_trunc(bits, access.element().bits())
        };
        (0..access.count.into()).map(&mut element).collect()
    }

    /// The results of `compiled` if all `checks` hold, and otherwise those of Rust's doing the instruction.
    pub(super) fn checked(
        &mut self,
        checks: Vec<LlvmValue>,
        inst: &Inst,
        compiled: impl FnOnce(&mut Self) -> Vec<LlvmValue>,
    ) -> Vec<LlvmValue> {
        let Some(fine) = checks.into_iter().reduce(|a, b| self.builder.and(a, b)) else {
            return compiled(self);
        };
        self.either(fine, compiled, |e| e.run_in_rust(inst, Frequency::Cold))
    }

    pub(super) fn is_aligned(&self, address: Value, offset: i32, bytes: u32) -> bool {
        let zeros = self.plan.shapes.bounds.of(&self.plan.function.values, address).zeros;
        zeros.min(offset.trailing_zeros()) >= bytes.trailing_zeros()
    }

    /// Whether the low bits of `address` are zero, unless that is known of `value`, which it is made from.
    pub(super) fn alignment_check(
        &mut self,
        value: Value,
        address: LlvmValue,
        offset: i32,
        bytes: u32,
    ) -> Option<LlvmValue> {
        (!self.is_aligned(value, offset, bytes)).then(|| {
            let low = self.builder.and_imm(address, (bytes - 1).into());
            self.builder.icmp_imm(Predicate::Eq, low, 0)
        })
    }

    /// The bytes from the start of a row's access to its end.
    fn span(&self, access: Access, address: Value) -> u32 {
        access.bytes() + self.layout(address).step().unwrap_or(0) as u32 * (self.row() - 1)
    }

    /// `base + scale × extend(index)`, for one row of an indexed value.
    pub(super) fn indexed_address(
        &mut self,
        value: Value,
        row: u32,
        index: LlvmValue,
        signed: bool,
        scale: i64,
    ) -> LlvmValue {
        let (base, wide) = (self.base(value, row), self.builder.resize(index, 64, signed));
        let scaled = self.builder.mul_imm(wide, scale as u64);
        self.builder.add(base, scaled)
    }

    /// The first address in each row of a strided access, and the checks that `span` bytes from each are valid.
    pub(super) fn global_rows(
        &mut self,
        access: Access,
        value: Value,
        span: u32,
    ) -> (Vec<LlvmValue>, Vec<LlvmValue>) {
        let layout = self.layout(value);
        let (start, size) =
            (self.invariant(I64, field!(memory_start)), self.invariant(I64, field!(memory_size)));
        let last = self.builder.sub_imm(size, span.into());
        let (mut checks, mut addresses) = (Vec::new(), Vec::new());
        if u64::from(span) > SLACK {
            checks.push(self.builder.icmp_imm(Predicate::Uge, size, span.into()));
        }
        for row in 0..layout.bases() {
            let mut address = self.base(value, row);
            if let Shape::Indexed(Indexed { stride: Some(stride), signed, scale, .. }) =
                layout.shape
            {
                let (index, reach) = (self.index(value, row), stride * i64::from(layout.row - 1));
                let (least, greatest) = if signed {
                    (i32::MIN.into(), i32::MAX.into())
                } else {
                    (0, i64::from(u32::MAX))
                };
                let test = [[Predicate::Uge, Predicate::Ule], [Predicate::Sge, Predicate::Sle]]
                    [usize::from(signed)][usize::from(reach > 0)];
                let unwrapped = self.builder.icmp_imm(
                    test,
                    index,
                    (if reach > 0 { greatest } else { least } - reach) as u64,
                );
                checks.push(if reach.unsigned_abs() >> 32 == 0 {
                    unwrapped
                } else {
                    LlvmValue::bool(false)
                });
                address = self.indexed_address(value, row, index, signed, scale);
            }
            let address = self.builder.add_imm(address, i64::from(access.offset) as u64);
            let distance = self.builder.sub(address, start);
            // Memory starts aligned, so rotating the low bits to the top makes a misaligned address a distant one.
            let power = u64::from(access.bytes().trailing_zeros());
            let (turned, limit) = (
                self.builder.intrinsic(
                    Intrinsic::FunnelShiftRight,
                    &[distance, distance, LlvmValue::int(I64, power)],
                ),
                self.builder.lshr_imm(last, power),
            );
            checks.push(self.builder.icmp(Predicate::Ule, turned, limit));
            addresses.push(address);
        }
        (addresses, checks)
    }

    fn global(&mut self, access: Access, inst: &Inst) -> Vec<LlvmValue> {
        let (address, span) = (inst.args[0], self.span(access, inst.args[0]));
        let (addresses, checks) = self.global_rows(access, address, span);
        let pointers: Vec<LlvmValue> =
            addresses.iter().map(|&address| self.builder.int_to_ptr(address)).collect();
        if !self.shape(address).is_row_uniform() {
            self.prefetch(address, &pointers, span);
        }
        self.checked(checks, inst, |e| e.access_rows(access, inst, &pointers))
    }

    /// Where each row of a shared access starts. The first access of a group checks for all that follow it.
    fn shared_pointers(&mut self, access: Access, address: Value) -> Vec<LlvmValue> {
        let group = access.offset.div_euclid(GROUP);
        if !self.segment.addresses.shared_groups.contains_key(&(address, group)) {
            let pointers = self.check_group(address, group);
            self.segment.addresses.shared_groups.insert((address, group), pointers);
        }
        let starts = self.segment.addresses.shared_groups[&(address, group)].clone();
        starts
            .iter()
            .map(|&start| self.builder.offset_imm(start, access.offset.rem_euclid(GROUP).into()))
            .collect()
    }

    /// Gives, for each base, the pointer that the group's lowest possible offset leads to.
    fn check_group(&mut self, address: Value, group: i32) -> Vec<LlvmValue> {
        let (plan, (block, index)) = (self.plan, self.place);
        let segment = plan.function.blocks[block].insts[index..]
            .iter()
            .take_while(|inst| !matches!(inst.op, Op::Barrier { .. }));
        let members: Vec<&Inst> = segment
            .filter(|inst| matches!(inst.op, Op::Load(access) | Op::Store(access) if access.space == Space::Shared
                && inst.args[0] == address && access.offset.div_euclid(GROUP) == group && self.is_compiled(access, inst)))
            .collect();
        let accesses = || members.iter().filter_map(|inst| inst.op.access());
        let low = accesses().map(|access| i64::from(access.offset)).min().unwrap_or(0);
        let ends = accesses()
            .map(|access| i64::from(access.offset) + i64::from(self.span(access, address)));
        let row_end = ends.max().unwrap_or(0);
        let proven = accesses().all(|access| self.is_in_bounds(access, address));

        let (mut bases, mut checks) = (self.parts(address).into_vec(), Vec::new());
        for &base in &bases {
            checks.extend(self.alignment_check(
                address,
                base,
                0,
                accesses().map(Access::bytes).max().unwrap_or(1),
            ));
            if !proven {
                let (first, size) = (
                    self.builder.add_imm(base, low as u64),
                    self.invariant(I64, field!(shared_size)),
                );
                let first = self.builder.zext_or_trunc(first, 64);
                let last = self.builder.add_imm(first, (row_end - low) as u64);
                checks.push(self.builder.icmp(Predicate::Ule, last, size));
            }
        }
        if let Some(fine) = checks.into_iter().reduce(|a, b| self.builder.and(a, b)) {
            let task = Task::Verify {
                accesses: members.iter().map(|inst| (inst.op, inst.loc)).collect(),
                harmless: low.wrapping_neg() as u32,
            };
            bases = self.either(
                fine,
                |_| bases,
                |e| e.call(task, &[address], &[address], Frequency::Cold).remove(0).into_vec(),
            );
        }
        let mut start = |base: LlvmValue| {
            let first = self.builder.add_imm(base, low as u64);
            let first = self.builder.resize(first, 64, true);
            let first = self.builder.offset(SHARED, first);
            self.builder.offset_imm(first, i64::from(group) * i64::from(GROUP) - low)
        };
        bases.into_iter().map(&mut start).collect()
    }

    fn access_rows(
        &mut self,
        access: Access,
        inst: &Inst,
        pointers: &[LlvmValue],
    ) -> Vec<LlvmValue> {
        let level = self.shape(inst.args[0]).is_row_uniform();
        match inst.results.first() {
            Some(&result) => {
                self.load_rows(access, self.layout(inst.args[0]), self.layout(result), pointers)
            }
            None if level => self.store_once(access, inst, pointers[0]),
            None if self.all_active() => self.store_rows(access, inst, pointers, false),
            None => {
                let (full, [plain, masked, after]) = (
                    self.builder.icmp_imm(Predicate::Eq, self.mask, u64::MAX),
                    [(); 3].map(|()| self.builder.create_block()),
                );
                self.builder.branch(full, plain, masked);
                for side in [plain, masked] {
                    self.builder.switch_to_block(side);
                    let can_mask = access.space == Space::Shared
                        || access.size >= self.plan.target.min_masked_store_size;
                    self.cold_path(|e| match side == masked && !(can_mask && access.count == 1) {
                        true => e.scattered(access, inst),
                        false => e.store_rows(access, inst, pointers, side == masked),
                    });
                    self.builder.jump(after);
                }
                self.builder.switch_to_block(after);
                Vec::new()
            }
        }
    }

    fn load_rows(
        &mut self,
        access: Access,
        address: ValueLayout,
        result: ValueLayout,
        pointers: &[LlvmValue],
    ) -> Vec<LlvmValue> {
        let (level, pitch) = (
            address.shape.is_row_uniform(),
            address.step().unwrap_or(0) as u32 / u32::from(access.size),
        );
        let (stored, volatile) = (
            Ty::int(8 * u32::from(access.size)).times(result.row * pitch),
            access.order.is_strong(),
        );
        let whole: Vec<LlvmValue> = pointers
            .iter()
            .filter(|_| !level)
            .map(|&pointer| self.builder.load_as(stored, pointer, volatile))
            .collect();
        let mut element = |index: u8| -> Parts {
            let mut read = |(row, pointer): (usize, LlvmValue)| {
                let bits = match whole.get(row) {
                    Some(&all) if pitch == 1 => all,
                    Some(&all) => self
                        .builder
                        .permute(all, result.row, |lane| lane * pitch + u32::from(index)),
                    None => {
                        let at = self.builder.offset_imm(pointer, (index * access.size).into());
                        self.builder.load_as(stored, at, volatile)
                    }
                };
                self.builder.zext_or_trunc(bits, result.ty.bits())
            };
            let rows: Parts = pointers.iter().copied().enumerate().map(&mut read).collect();
            match (level, result.shape) {
                (true, Shape::Varying) => {
                    smallvec![self.spread(
                        ValueLayout { shape: Shape::row_uniform(rows.len() > 1), ..result },
                        &rows
                    )]
                }
                (true, _) => rows,
                (false, _) => smallvec![
                    self.builder.concat(
                        &rows
                            .iter()
                            .cycle()
                            .take((32 / result.row) as usize)
                            .cloned()
                            .collect::<Vec<_>>()
                    )
                ],
            }
        };
        (0..access.count).flat_map(&mut element).collect()
    }

    /// All lanes store to one address, and the highest wins.
    fn store_once(&mut self, access: Access, inst: &Inst, pointer: LlvmValue) -> Vec<LlvmValue> {
        for (&value, index) in inst.args[1..].iter().zip(0..) {
            let bits = if self.shape(value).is_uniform() {
                self.base(value, 0)
            } else {
                let vector = self.vector(value);
                let lane = self.builder.highest_lane(self.mask);
                self.builder.extract(vector, lane)
            };
            let (bits, at) = (
                self.builder.zext_or_trunc(bits, 8 * u32::from(access.size)),
                self.builder.offset_imm(pointer, index * i64::from(access.size)),
            );
            self.builder.store_as(bits, at, access.order.is_strong());
        }
        Vec::new()
    }

    fn store_rows(
        &mut self,
        access: Access,
        inst: &Inst,
        pointers: &[LlvmValue],
        masked: bool,
    ) -> Vec<LlvmValue> {
        let (row, count) = (self.row(), u32::from(access.count));
        let mut element = |&value: &Value| {
            let vector = self.vector(value);
            self.builder.zext_or_trunc(vector, 8 * u32::from(access.size))
        };
        let elements: Vec<LlvmValue> = inst.args[1..].iter().map(&mut element).collect();
        let (all, flags) = (self.builder.concat(&elements), masked.then(|| self.active()));
        for (&pointer, first) in pointers.iter().cycle().zip((0..32).step_by(row as usize)) {
            let mut cut = |whole: LlvmValue| match (row, count) {
                (32, 1) => whole,
                _ => self
                    .builder
                    .permute(whole, row * count, |at| first + at / count + at % count * 32),
            };
            let (piece, flags) = (cut(all), flags.map(cut));
            match flags {
                None => self.builder.store_as(piece, pointer, access.order.is_strong()),
                Some(flags) if access.space == Space::Shared => {
                    self.store_blended(piece, pointer, flags)
                }
                Some(flags) => self.builder.masked_store(piece, pointer, flags),
            }
        }
        Vec::new()
    }

    /// Faster than a masked store, but only for memory that no other of the host's threads writes.
    fn store_blended(&mut self, vector: LlvmValue, pointer: LlvmValue, flags: LlvmValue) {
        let old = self.builder.load(vector.ty, pointer);
        let new = self.builder.select(flags, vector, old);
        self.builder.store(new, pointer);
    }

    /// The start of this warp's local memory.
    fn local_memory(&mut self) -> LlvmValue {
        let start = self.invariant(PTR, field!(local));
        let size = self.invariant(I32, field!(local_size));
        let size = self.builder.zext_or_trunc(size, 64);
        let number = self.builder.zext_or_trunc(self.warp.number, 64);
        let rows = self.builder.mul(size, number);
        let bytes = self.builder.mul_imm(rows, 32);
        self.builder.offset(start, bytes)
    }

    /// One local address in all lanes: each word is a vector.
    fn local(&mut self, access: Access, inst: &Inst) -> Vec<LlvmValue> {
        let (value, words) = (inst.args[0], I32.times(32));
        let base = self.base(value, 0);
        let address = self.builder.add_imm(base, i64::from(access.offset) as u64);
        let address = self.builder.zext_or_trunc(address, 64);
        let mut checks: Vec<LlvmValue> = self
            .alignment_check(value, address, access.offset, access.bytes())
            .into_iter()
            .collect();
        let bound = self.plan.shapes.bounds.of(&self.plan.function.values, value);
        let (low, high) =
            (bound.low + i64::from(access.offset), bound.high + i64::from(access.offset));
        if low < 0 || high + i64::from(access.bytes()) > self.plan.kernel.local_size.into() {
            let (end, size) = (
                self.builder.add_imm(address, access.bytes().into()),
                self.invariant(I32, field!(local_size)),
            );
            let size = self.builder.zext_or_trunc(size, 64);
            checks.push(self.builder.icmp(Predicate::Ule, end, size));
        }
        self.checked(checks, inst, |e| {
            let (start, rows) = (e.local_memory(), e.builder.mul_imm(address, 32));
            let (start, halves) = (e.builder.offset(start, rows), u32::from(access.size / 4));
            let mut loaded = Vec::new();
            for element in 0..u32::from(access.count) {
                let rows: Vec<LlvmValue> = (0..halves)
                    .map(|half| {
                        e.builder.offset_imm(start, (128 * (element * halves + half)).into())
                    })
                    .collect();
                if let Some(&value) = inst.args.get(1 + element as usize) {
                    let vector = e.vector(value);
                    let vector = e.builder.bitcast(vector, I32.times(32 * halves));
                    for (&row, half) in rows.iter().zip(0..) {
                        let piece = e.builder.permute(vector, 32, |lane| lane * halves + half);
                        match e.all_active() {
                            true => e.builder.store(piece, row),
                            false => {
                                let active = e.active();
                                e.store_blended(piece, row, active);
                            }
                        }
                    }
                } else {
                    let pieces: Vec<LlvmValue> =
                        rows.iter().map(|&row| e.builder.load(words, row)).collect();
                    let joined =
                        e.builder.shuffle(pieces[0], pieces[pieces.len() - 1], 32 * halves, |at| {
                            at / halves + at % halves * 32
                        });
                    loaded.push(e.builder.bitcast(joined, Ty::of(access.element()).times(32)));
                }
            }
            loaded
        })
    }
}
