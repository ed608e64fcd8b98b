//! Accesses to global and shared memory by rows: one address for each, or a short step along each.
//!
//! One scalar test covers a row, idle lanes included, so whole vectors can be moved.

use super::{Transfer, access_of};
use crate::emit::builder::{I64, LlvmValue, Predicate};
use crate::emit::calls::Frequency;
use crate::emit::{Emitter, LANES, SHARED, field};
use crate::layout::ValueLayout;
use crate::plan::access::{GroupId, PartialStore, Prefetch, RowCheck};
use crate::run::Task;
use softwarp_ir::analysis::Shape;
use softwarp_machine::FULL;

impl Emitter<'_> {
    pub(super) fn uniform(&mut self, transfer: &Transfer, check: RowCheck) -> Vec<LlvmValue> {
        let mut checks = Vec::new();
        let pointers = self.row_pointers(transfer, 0, check, &mut checks);
        let has_scalar_results =
            transfer.results().all(|result| self.shape(result) != Shape::Varying);
        if transfer.is_load() && has_scalar_results {
            // With the loads after the join, LLVM can fold them into the instructions that follow.
            let pointers = match self.all_of(&checks) {
                Some(holds) => self.either(holds, |_| pointers, |e| e.stage_uniform(transfer)),
                None => pointers,
            };
            return self.load_uniform(transfer, &pointers);
        }
        self.checked(&checks, transfer, |e| {
            if transfer.is_load() {
                return e.load_uniform(transfer, &pointers);
            }
            e.store_uniform(transfer, pointers[0]);
            Vec::new()
        })
    }

    /// Has Rust load for each row, and gives pointers to copies that lie as the memory does.
    fn stage_uniform(&mut self, transfer: &Transfer) -> Vec<LlvmValue> {
        let rows = transfer.layout.bases() as usize;
        let copies: Vec<LlvmValue> = (0..rows).map(|row| self.builder.scratch(row)).collect();
        let parts = self.transfer_in_rust(transfer, Frequency::Cold);
        for (placement, bases) in transfer.placements(false).iter().zip(parts.chunks(rows)) {
            for (&copy, &base) in copies.iter().zip(bases) {
                self.store_element(transfer, copy, placement, base);
            }
        }
        copies
    }

    pub(super) fn rows(
        &mut self,
        transfer: &Transfer,
        step: u32,
        check: RowCheck,
        prefetch: Option<Prefetch>,
        partial: Option<PartialStore>,
    ) -> Vec<LlvmValue> {
        let mut checks = Vec::new();
        let pointers = self.row_pointers(transfer, step, check, &mut checks);
        if let Some(prefetch) = prefetch {
            let span = transfer.layout.row_span(step, transfer.extent);
            self.prefetch(prefetch, &pointers, span);
        }
        self.checked(&checks, transfer, |e| match partial {
            None => {
                let mut results = Vec::new();
                for &member in &transfer.members {
                    let skipped = i64::from(access_of(member).offset - transfer.offset);
                    let starts: Vec<LlvmValue> =
                        pointers.iter().map(|&row| e.builder.offset_imm(row, skipped)).collect();
                    results.extend(e.load_rows(transfer, step, &starts));
                }
                results
            }
            Some(partial) => {
                e.store_rows(transfer, &pointers, partial);
                Vec::new()
            }
        })
    }

    /// A pointer for each of the address's bases. Adds the checks that must hold for their use.
    fn row_pointers(
        &mut self,
        transfer: &Transfer,
        step: u32,
        check: RowCheck,
        checks: &mut Vec<LlvmValue>,
    ) -> Vec<LlvmValue> {
        match check {
            RowCheck::Global => {
                let addresses = self.check_global_rows(transfer, step, checks);
                addresses.into_iter().map(|address| self.builder.int_to_ptr(address)).collect()
            }
            RowCheck::Shared(id) => {
                let verify = |e: &mut Self| e.verify_group(transfer, id);
                let starts =
                    self.cached(|segment| &mut segment.addresses.shared_groups, id, verify);
                let offset = i64::from(transfer.offset) - self.accesses.group(id).start;
                starts.into_iter().map(|start| self.builder.offset_imm(start, offset)).collect()
            }
        }
    }

    /// Stops at a fault in any member of a group. Gives a pointer to the group's start in each row.
    fn verify_group(&mut self, transfer: &Transfer, id: GroupId) -> Vec<LlvmValue> {
        let group = self.accesses.group(id);
        let mut bases = transfer.parts.to_vec();
        let mut checks = Vec::new();
        for &base in &bases {
            checks.extend(self.check_alignment(base, group.address, 0, group.alignment));
            if !group.proven {
                let start = self.builder.add_imm(base, group.start as u64);
                let size = self.invariant(I64, field!(shared_size));
                checks.push(self.check_extent(start, (group.end - group.start) as u64, size));
            }
        }
        if let Some(holds) = self.all_of(&checks) {
            // It may be only idle lanes that are outside. Rust then moves each idle row, so that
            // the group starts at address 0.
            let task = Task::Verify {
                accesses: group.members.clone(),
                idle_base: group.start.wrapping_neg() as u32,
            };
            let args = [(transfer.layout, transfer.parts.clone())];
            let verify = |e: &mut Self| {
                e.call_with_layouts(task, &args, &[transfer.layout], Frequency::Cold)
            };
            bases = self.either(holds, |_| bases, verify);
        }

        let mut starts = Vec::new();
        for base in bases {
            let start = self.builder.add_imm(base, group.start as u64);
            // With its sign, since a row's idle lanes may lie before address 0.
            let start = self.builder.resize(start, 64, true);
            starts.push(self.builder.offset(SHARED, start));
        }
        starts
    }

    /// A scalar load for each element and each row.
    fn load_uniform(&mut self, transfer: &Transfer, pointers: &[LlvmValue]) -> Vec<LlvmValue> {
        let mut parts = Vec::new();
        for (result, placement) in transfer.results().zip(transfer.placements(false)) {
            let layout = self.layout(result);
            let load = |&pointer: &LlvmValue| self.load_element(transfer, pointer, &placement);
            let bases: Vec<LlvmValue> = pointers.iter().map(load).collect();
            if layout.shape == Shape::Varying {
                // The analysis did not know that this address would be uniform, or not local.
                let loaded = ValueLayout { shape: Shape::row_uniform(bases.len() > 1), ..layout };
                parts.push(self.spread(loaded, &bases));
            } else {
                parts.extend(bases);
            }
        }
        parts
    }

    /// All lanes store to one address, and the highest wins.
    fn store_uniform(&mut self, transfer: &Transfer, pointer: LlvmValue) {
        for (&value, index) in transfer.values().iter().zip(0..) {
            let winner = if self.shape(value).is_uniform() {
                self.base(value, 0)
            } else {
                let vector = self.vector(value);
                let lane = self.builder.highest_lane(self.mask);
                self.builder.extract(vector, lane)
            };
            let element = self.builder.zext_or_trunc(winner, transfer.element().bits());
            let at = self.builder.offset_imm(pointer, index * i64::from(transfer.access.size));
            self.builder.store_as(element, at, transfer.is_volatile());
        }
    }

    /// Loads each row whole, gaps included, and picks each result's elements out of it.
    fn load_rows(
        &mut self,
        transfer: &Transfer,
        step: u32,
        pointers: &[LlvmValue],
    ) -> Vec<LlvmValue> {
        let row = self.row();
        let pitch = step / u32::from(transfer.access.size);
        let row_type = transfer.element().times(row * pitch);
        let loaded: Vec<LlvmValue> = pointers
            .iter()
            .map(|&pointer| self.builder.load_as(row_type, pointer, transfer.is_volatile()))
            .collect();

        let mut results = Vec::new();
        for index in 0..u32::from(transfer.access.count) {
            let mut rows = Vec::new();
            for &whole in &loaded {
                let elements = match pitch {
                    1 => whole,
                    _ => self.builder.permute(whole, row, |lane| lane * pitch + index),
                };
                rows.push(self.builder.zext_loaded(elements, transfer.access.element().bits()));
            }
            // If the rows share one base, they have all loaded the same.
            let rows = rows.repeat((LANES / row) as usize / rows.len());
            results.push(self.builder.concat(&rows));
        }
        results
    }

    fn store_rows(&mut self, transfer: &Transfer, pointers: &[LlvmValue], partial: PartialStore) {
        if self.all_active() {
            return self.store_whole_rows(transfer, pointers);
        }
        let whole = self.builder.create_block();
        let some_idle = self.builder.create_block();
        let after = self.builder.create_block();
        let all_active = self.builder.icmp_imm(Predicate::Eq, self.mask, FULL.into());
        self.builder.branch(all_active, whole, some_idle);

        self.builder.switch_to_block(whole);
        self.cold_path(|e| e.store_whole_rows(transfer, pointers));
        self.builder.jump(after);

        self.builder.switch_to_block(some_idle);
        self.cold_path(|e| e.store_active_lanes(transfer, pointers, partial));
        self.builder.jump(after);

        self.builder.switch_to_block(after);
    }

    fn store_whole_rows(&mut self, transfer: &Transfer, pointers: &[LlvmValue]) {
        let elements = self.stored_elements(transfer);
        // If the rows share one base, the last is stored last, and wins.
        for (row, &pointer) in self.cut_into_rows(elements).into_iter().zip(pointers.iter().cycle())
        {
            self.builder.store_as(row, pointer, transfer.is_volatile());
        }
    }

    fn store_active_lanes(
        &mut self,
        transfer: &Transfer,
        pointers: &[LlvmValue],
        partial: PartialStore,
    ) {
        if let PartialStore::Scattered(scattered) = partial {
            self.scattered(transfer, scattered);
            return;
        }
        debug_assert_eq!(transfer.access.count, 1);
        let elements = self.stored_elements(transfer);
        let active = self.active();
        let rows = std::iter::zip(self.cut_into_rows(elements), self.cut_into_rows(active));
        for ((row, flags), &pointer) in rows.zip(pointers.iter().cycle()) {
            if partial == PartialStore::Blended {
                self.store_blended(row, pointer, flags);
            } else {
                self.builder.masked_store(row, pointer, flags);
            }
        }
    }

    /// The vectors of all the values that are stored, cut to their size and joined.
    fn stored_elements(&mut self, transfer: &Transfer) -> LlvmValue {
        let mut elements = Vec::new();
        for &value in transfer.values() {
            let vector = self.vector(value);
            elements.push(self.builder.zext_or_trunc(vector, transfer.element().bits()));
        }
        self.builder.concat(&elements)
    }

    /// Each row of some joined vectors as it lies in memory, with a lane's elements side by side.
    fn cut_into_rows(&mut self, joined: LlvmValue) -> Vec<LlvmValue> {
        let row = self.row();
        if joined.ty.lanes == row {
            return vec![joined];
        }
        let count = joined.ty.lanes / LANES;
        let mut rows = Vec::new();
        for first_lane in (0..LANES).step_by(row as usize) {
            let source = |place: u32| place % count * LANES + first_lane + place / count;
            rows.push(self.builder.permute(joined, row * count, source));
        }
        rows
    }

    /// Faster than a masked store, but only for memory that no other of the host's threads writes.
    pub(super) fn store_blended(
        &mut self,
        vector: LlvmValue,
        pointer: LlvmValue,
        flags: LlvmValue,
    ) {
        let old = self.builder.load(vector.ty, pointer);
        let new = self.builder.select(flags, vector, old);
        self.builder.store(new, pointer);
    }
}
