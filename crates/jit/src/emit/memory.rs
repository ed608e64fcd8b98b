//! Loads and stores.
//!
//! Two shapes are regular: one address for a row, and elements a short step apart along it. Each takes one scalar check
//! for the row, which covers its idle lanes too. When that fails, Rust judges the active lanes one by one. The other
//! shapes are [`super::irregular`].

use super::text::{I1, I32, I64, PTR, Ty, V};
use super::values::Parts;
use super::{Emitter, field};
use crate::layout::Form;
use crate::run::Task;
use smallvec::smallvec;
use softwarp_ir::analysis::{Indexed, Shape};
use softwarp_ir::{Access, Inst, Op, Order, Space, Value};
use softwarp_machine::{SLACK, Simd};

/// Shared accesses from one address share a check if their offsets lie in one aligned range of this size. It is small
/// enough that a group stays within the slack, even after a fault.
const GROUP: i32 = SLACK as i32 / 2;

impl Emitter<'_> {
    pub(super) fn transfer(&mut self, access: Access, inst: &Inst) {
        let orders =
            !matches!(access.order, Order::Weak | Order::Async | Order::Volatile | Order::Relaxed);
        if orders {
            self.t.line(format_args!("fence release"));
        }
        let parts = if self.is_compiled(access, inst) {
            self.regular(access, inst)
        } else {
            self.irregular(access, inst)
        };
        if orders {
            self.t.line(format_args!("fence acquire"));
        }
        for (&result, parts) in
            inst.results.iter().zip(parts.chunks(parts.len().max(1).div_ceil(access.count.into())))
        {
            self.define(result, parts.iter().cloned().collect());
        }
    }

    /// Gives the parts of the results.
    pub(super) fn regular(&mut self, access: Access, inst: &Inst) -> Vec<V> {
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
        let level = shape.is_level() && !(stores && shape.has_rows());
        // A load reads what lies between its elements too.
        let longest = if stores { bytes } else { 4 * i64::from(access.size) };
        let close = self
            .form(address)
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

    fn param(&mut self, access: Access, inst: &Inst) -> Vec<V> {
        let start =
            (self.constant(inst.args[0]).unwrap_or(0) as u32).wrapping_add_signed(access.offset);
        let mut element = |index: u32| {
            let at = self
                .t
                .at(&V::named(PTR, "%params"), (start + index * u32::from(access.size)).into());
            let bits = self.t.load_fixed(Ty::int(8 * u32::from(access.size)), &at);
            self.t.resize(&bits, access.element().bits(), false)
        };
        (0..access.count.into()).map(&mut element).collect()
    }

    /// The results of `compiled` if all `checks` hold, and otherwise those of Rust's doing the instruction.
    pub(super) fn checked(
        &mut self,
        checks: Vec<V>,
        inst: &Inst,
        compiled: impl FnOnce(&mut Self) -> Vec<V>,
    ) -> Vec<V> {
        let Some(fine) = checks.into_iter().reduce(|a, b| self.t.op("and", &a, &b)) else {
            return compiled(self);
        };
        self.either(&fine, compiled, |e| e.call_flat(inst, true))
    }

    pub(super) fn is_aligned(&self, address: Value, offset: i32, bytes: u32) -> bool {
        let zeros = self.plan.shapes.bounds.of(&self.plan.function.values, address).zeros;
        zeros.min(offset.trailing_zeros()) >= bytes.trailing_zeros()
    }

    /// Whether the low bits of `address` are zero, unless that is known of `value`, which it is made from.
    pub(super) fn alignment_check(
        &mut self,
        value: Value,
        address: &V,
        offset: i32,
        bytes: u32,
    ) -> Option<V> {
        (!self.is_aligned(value, offset, bytes)).then(|| {
            let low = self.t.op_imm("and", address, (bytes - 1).into());
            self.t.test_imm("icmp eq", &low, 0)
        })
    }

    /// The bytes from the start of a row's access to its end.
    fn span(&self, access: Access, address: Value) -> u32 {
        access.bytes() + self.form(address).step().unwrap_or(0) as u32 * (self.row() - 1)
    }

    /// `base + scale × extend(index)`, for one row of an indexed value.
    pub(super) fn indexed_address(
        &mut self,
        value: Value,
        row: u32,
        index: &V,
        signed: bool,
        scale: i64,
    ) -> V {
        let (base, wide) = (self.base(value, row), self.t.resize(index, 64, signed));
        let scaled = self.t.op_imm("mul", &wide, scale as u64);
        self.t.op("add", &base, &scaled)
    }

    /// The first address in each row of a strided access, and the checks that `span` bytes from each are valid.
    pub(super) fn global_rows(
        &mut self,
        access: Access,
        value: Value,
        span: u32,
    ) -> (Vec<V>, Vec<V>) {
        let form = self.form(value);
        let (start, size) =
            (self.fixed(I64, field!(memory_start)), self.fixed(I64, field!(memory_size)));
        let last = self.t.op_imm("sub", &size, span.into());
        let (mut checks, mut addresses) = (Vec::new(), Vec::new());
        if u64::from(span) > SLACK {
            checks.push(self.t.test_imm("icmp uge", &size, span.into()));
        }
        for row in 0..form.bases() {
            let mut address = self.base(value, row);
            if let Shape::Indexed(Indexed { stride: Some(stride), signed, scale, .. }) = form.shape
            {
                let (index, reach) = (self.index(value, row), stride * i64::from(form.row - 1));
                let (least, greatest) = if signed {
                    (i32::MIN.into(), i32::MAX.into())
                } else {
                    (0, i64::from(u32::MAX))
                };
                let test = [["icmp uge", "icmp ule"], ["icmp sge", "icmp sle"]]
                    [usize::from(signed)][usize::from(reach > 0)];
                let unwrapped = self.t.test_imm(
                    test,
                    &index,
                    (if reach > 0 { greatest } else { least } - reach) as u64,
                );
                checks.push(if reach.unsigned_abs() >> 32 == 0 {
                    unwrapped
                } else {
                    V::int(I1, 0)
                });
                address = self.indexed_address(value, row, &index, signed, scale);
            }
            let address = self.t.op_imm("add", &address, i64::from(access.offset) as u64);
            let distance = self.t.op("sub", &address, &start);
            // Memory starts aligned, so rotating the low bits to the top makes a misaligned address a distant one.
            let power = u64::from(access.bytes().trailing_zeros());
            let (turned, limit) = (
                self.t.intrinsic("fshr", I64, &[&distance, &distance, &V::int(I64, power)]),
                self.t.op_imm("lshr", &last, power),
            );
            checks.push(self.t.test("icmp ule", &turned, &limit));
            addresses.push(address);
        }
        (addresses, checks)
    }

    fn global(&mut self, access: Access, inst: &Inst) -> Vec<V> {
        let (address, span) = (inst.args[0], self.span(access, inst.args[0]));
        let (addresses, checks) = self.global_rows(access, address, span);
        let pointers: Vec<V> =
            addresses.iter().map(|address| self.t.cast("inttoptr", address, PTR)).collect();
        if !self.shape(address).is_level() {
            self.prefetch(address, &pointers, span);
        }
        self.checked(checks, inst, |e| e.access_rows(access, inst, &pointers))
    }

    /// Where each row of a shared access starts. The first access of a group checks for all that follow it.
    fn shared_pointers(&mut self, access: Access, address: Value) -> Vec<V> {
        let group = access.offset.div_euclid(GROUP);
        if !self.segment.checked.contains_key(&(address, group)) {
            let pointers = self.check_group(address, group);
            self.segment.checked.insert((address, group), pointers);
        }
        let starts = self.segment.checked[&(address, group)].clone();
        starts
            .iter()
            .map(|start| self.t.at(start, access.offset.rem_euclid(GROUP).into()))
            .collect()
    }

    /// Gives, for each base, the pointer that the group's lowest possible offset leads to.
    fn check_group(&mut self, address: Value, group: i32) -> Vec<V> {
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
        for base in &bases {
            checks.extend(self.alignment_check(
                address,
                base,
                0,
                accesses().map(Access::bytes).max().unwrap_or(1),
            ));
            if !proven {
                let (first, size) =
                    (self.t.op_imm("add", base, low as u64), self.fixed(I64, field!(shared_size)));
                let first = self.t.resize(&first, 64, false);
                let last = self.t.op_imm("add", &first, (row_end - low) as u64);
                checks.push(self.t.test("icmp ule", &last, &size));
            }
        }
        if let Some(fine) = checks.into_iter().reduce(|a, b| self.t.op("and", &a, &b)) {
            let task = Task::Verify {
                accesses: members.iter().map(|inst| (inst.op, inst.loc)).collect(),
                harmless: low.wrapping_neg() as u32,
            };
            bases = self.either(
                &fine,
                |_| bases,
                |e| e.call(task, &[address], &[address], true).remove(0).into_vec(),
            );
        }
        let mut start = |base: &V| {
            let first = self.t.op_imm("add", base, low as u64);
            let first = self.t.resize(&first, 64, true);
            let first = self.t.offset(&V::named(PTR, "%shared"), &first);
            self.t.at(&first, i64::from(group) * i64::from(GROUP) - low)
        };
        bases.iter().map(&mut start).collect()
    }

    fn access_rows(&mut self, access: Access, inst: &Inst, pointers: &[V]) -> Vec<V> {
        let level = self.shape(inst.args[0]).is_level();
        match inst.results.first() {
            Some(&result) => {
                self.load_rows(access, self.form(inst.args[0]), self.form(result), pointers)
            }
            None if level => self.store_once(access, inst, &pointers[0]),
            None if self.all_active() => self.store_rows(access, inst, pointers, false),
            None => {
                let (full, [plain, masked, after]) = (
                    self.t.test_imm("icmp eq", &self.mask, u64::MAX),
                    [(); 3].map(|()| self.t.label()),
                );
                self.t.branch(&full, plain, masked);
                for side in [plain, masked] {
                    self.t.start(side);
                    let can_mask = access.space == Space::Shared
                        || access.size >= 4
                        || self.simd == Simd::Avx512;
                    self.aside(|e| match side == masked && !(can_mask && access.count == 1) {
                        true => e.scattered(access, inst),
                        false => e.store_rows(access, inst, pointers, side == masked),
                    });
                    self.t.jump(after);
                }
                self.t.start(after);
                Vec::new()
            }
        }
    }

    fn load_rows(&mut self, access: Access, address: Form, result: Form, pointers: &[V]) -> Vec<V> {
        let (level, pitch) =
            (address.shape.is_level(), address.step().unwrap_or(0) as u32 / u32::from(access.size));
        let (stored, volatile) = (
            Ty::int(8 * u32::from(access.size)).times(result.row * pitch),
            access.order.is_strong(),
        );
        let whole: Vec<V> = pointers
            .iter()
            .filter(|_| !level)
            .map(|pointer| self.t.load(stored, pointer, volatile))
            .collect();
        let mut element = |index: u8| -> Parts {
            let mut read = |(row, pointer): (usize, &V)| {
                let bits = match whole.get(row) {
                    Some(all) if pitch == 1 => all.clone(),
                    Some(all) => {
                        self.t.shuffle(all, all, result.row, |lane| lane * pitch + u32::from(index))
                    }
                    None => {
                        let at = self.t.at(pointer, (index * access.size).into());
                        self.t.load(stored, &at, volatile)
                    }
                };
                self.t.resize(&bits, result.ty.bits(), false)
            };
            let rows: Parts = pointers.iter().enumerate().map(&mut read).collect();
            match (level, result.shape) {
                (true, Shape::Varying) => {
                    smallvec![
                        self.spread(Form { shape: Shape::level(rows.len() > 1), ..result }, &rows)
                    ]
                }
                (true, _) => rows,
                (false, _) => smallvec![
                    self.t.concat(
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
    fn store_once(&mut self, access: Access, inst: &Inst, pointer: &V) -> Vec<V> {
        for (&value, index) in inst.args[1..].iter().zip(0..) {
            let bits = if self.shape(value).is_uniform() {
                self.base(value, 0)
            } else {
                let (vector, above) = (
                    self.vector(value),
                    self.t.intrinsic("ctlz", I32, &[&self.mask, &V::int(I1, 1)]),
                );
                let lane = self.t.op_imm("xor", &above, 31);
                self.t.extract(&vector, &lane)
            };
            let (bits, at) = (
                self.t.resize(&bits, 8 * u32::from(access.size), false),
                self.t.at(pointer, index * i64::from(access.size)),
            );
            self.t.store(&bits, &at, access.order.is_strong());
        }
        Vec::new()
    }

    fn store_rows(&mut self, access: Access, inst: &Inst, pointers: &[V], masked: bool) -> Vec<V> {
        let (row, count) = (self.row(), u32::from(access.count));
        let mut element = |&value: &Value| {
            let vector = self.vector(value);
            self.t.resize(&vector, 8 * u32::from(access.size), false)
        };
        let elements: Vec<V> = inst.args[1..].iter().map(&mut element).collect();
        let (all, flags) = (self.t.concat(&elements), masked.then(|| self.active()));
        for (pointer, first) in pointers.iter().cycle().zip((0..32).step_by(row as usize)) {
            let mut cut = |whole: &V| match (row, count) {
                (32, 1) => whole.clone(),
                _ => self
                    .t
                    .shuffle(whole, whole, row * count, |at| first + at / count + at % count * 32),
            };
            let (piece, flags) = (cut(&all), flags.as_ref().map(cut));
            match flags {
                None => self.t.store(&piece, pointer, access.order.is_strong()),
                Some(flags) if access.space == Space::Shared => {
                    self.store_blended(&piece, pointer, &flags)
                }
                Some(flags) => self.t.intrinsic_effect(
                    &format!("masked.store.{}.p0", piece.ty.suffix()),
                    &[&piece, pointer, &V::i32(1), &flags],
                ),
            }
        }
        Vec::new()
    }

    /// Faster than a masked store, but only for memory that no other of the host's threads writes.
    fn store_blended(&mut self, vector: &V, pointer: &V, flags: &V) {
        let old = self.t.load(vector.ty, pointer, false);
        let new = self.t.select(flags, vector, &old);
        self.t.store(&new, pointer, false);
    }

    /// One local address in all lanes: each word is a vector.
    fn local(&mut self, access: Access, inst: &Inst) -> Vec<V> {
        let (value, words) = (inst.args[0], I32.times(32));
        let base = self.base(value, 0);
        let address = self.t.op_imm("add", &base, i64::from(access.offset) as u64);
        let address = self.t.resize(&address, 64, false);
        let mut checks: Vec<V> = self
            .alignment_check(value, &address, access.offset, access.bytes())
            .into_iter()
            .collect();
        let bound = self.plan.shapes.bounds.of(&self.plan.function.values, value);
        let (low, high) =
            (bound.low + i64::from(access.offset), bound.high + i64::from(access.offset));
        if low < 0 || high + i64::from(access.bytes()) > self.plan.kernel.local_size.into() {
            let (end, size) = (
                self.t.op_imm("add", &address, access.bytes().into()),
                self.fixed(I32, field!(local_size)),
            );
            let size = self.t.resize(&size, 64, false);
            checks.push(self.t.test("icmp ule", &end, &size));
        }
        self.checked(checks, inst, |e| {
            let (start, rows) = (e.local_memory(), e.t.op_imm("mul", &address, 32));
            let (start, halves) = (e.t.offset(&start, &rows), u32::from(access.size / 4));
            let mut loaded = Vec::new();
            for element in 0..u32::from(access.count) {
                let rows: Vec<V> = (0..halves)
                    .map(|half| e.t.at(&start, (128 * (element * halves + half)).into()))
                    .collect();
                if let Some(&value) = inst.args.get(1 + element as usize) {
                    let vector = e.vector(value);
                    let vector = e.t.bitcast(&vector, I32.times(32 * halves));
                    for (row, half) in rows.iter().zip(0..) {
                        let piece = e.t.shuffle(&vector, &vector, 32, |lane| lane * halves + half);
                        match e.all_active() {
                            true => e.t.store(&piece, row, false),
                            false => {
                                let active = e.active();
                                e.store_blended(&piece, row, &active);
                            }
                        }
                    }
                } else {
                    let pieces: Vec<V> =
                        rows.iter().map(|row| e.t.load(words, row, false)).collect();
                    let joined =
                        e.t.shuffle(&pieces[0], &pieces[pieces.len() - 1], 32 * halves, |at| {
                            at / halves + at % halves * 32
                        });
                    loaded.push(e.t.bitcast(&joined, Ty::of(access.element()).times(32)));
                }
            }
            loaded
        })
    }
}
