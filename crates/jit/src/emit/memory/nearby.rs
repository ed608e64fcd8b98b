//! Loads whose neighbouring lanes read neighbouring elements.
//!
//! If each group of lanes stays within a [`Window`] round its first, loading that and permuting it
//! serves the group. That is tested once for an index, however many arrays it is used on. Where it
//! fails, the lanes are gathered.

use softwarp_ir::Space;
use softwarp_ir::analysis::{Indexed, Shape};

use super::Transfer;
use crate::emit::builder::{I32, Intrinsic, LlvmValue, Predicate};
use crate::emit::calls::Frequency;
use crate::emit::{Emitter, LANES, SHARED, neon, x86};
use crate::plan::access::{Scattered, Window};
use crate::target::Architecture;

/// What tells a warp's lanes apart: their addresses, or only the indices in those.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(in crate::emit) struct Positions {
    vector: LlvmValue,
    /// For indices, the bytes that each counts.
    scale: Option<u32>,
    window: Window,
    /// The bytes of an element, and of a lane's access.
    size: u32,
    alignment: u32,
}

/// A warp's [`Positions`], cut into groups.
#[derive(Clone)]
pub(in crate::emit) struct Windows {
    /// Whether each active lane is within its group's window.
    all_inside: LlvmValue,
    /// The position of each group's first active lane.
    firsts: Vec<LlvmValue>,
    /// For each group: the number in its window of each lane's element.
    places: Vec<LlvmValue>,
}

impl Emitter<'_> {
    pub(super) fn nearby(
        &mut self,
        transfer: &Transfer,
        window: Window,
        otherwise: Option<Scattered>,
    ) -> Vec<LlvmValue> {
        let (vector, scale) = match transfer.layout.shape {
            Shape::Indexed(Indexed { stride: None, scale, .. }) => {
                (transfer.index(0), Some(scale as u32))
            }
            _ => (self.vector(transfer.address()), None),
        };
        let size = transfer.access.size.into();
        let positions = Positions { vector, scale, window, size, alignment: transfer.alignment() };
        let cut = |e: &mut Self| e.windows(positions);
        let windows = self.cached(|segment| &mut segment.addresses.windows, positions, cut);

        let mut checks = vec![windows.all_inside];
        let pointers = if transfer.access.space == Space::Shared {
            self.shared_windows(transfer, positions, &windows.firsts, &mut checks)
        } else {
            self.global_windows(transfer, positions, &windows.firsts, &mut checks)
        };
        if let Some(prefetch) = window.prefetch {
            self.prefetch(prefetch, &pointers[..1], LANES * size);
        }
        let holds = self.all_of(&checks).expect("the windows are checked");

        let permute = |e: &mut Self| {
            let mut results = Vec::new();
            for placement in transfer.placements(false) {
                let mut groups = Vec::new();
                for (&pointer, &places) in pointers.iter().zip(&windows.places) {
                    let start = e.builder.offset_imm(pointer, placement.offsets[0]);
                    let table = e.load_window(transfer, window, start);
                    groups.push(e.look_up(&table, places));
                }
                results.push(e.builder.concat(&groups));
            }
            results
        };
        // At the edges of a picture this may fail for many warps.
        self.either(holds, permute, |e| match otherwise {
            Some(scattered) => e.scattered(transfer, scattered),
            None => e.transfer_in_rust(transfer, Frequency::Hot),
        })
    }

    /// A window's elements, as registers of words.
    fn load_window(
        &mut self,
        transfer: &Transfer,
        window: Window,
        start: LlvmValue,
    ) -> Vec<LlvmValue> {
        let register_span = window.lanes * u32::from(transfer.access.size);
        let mut registers = Vec::new();
        for index in 0..window.registers {
            let at = self.builder.offset_imm(start, (index * register_span).into());
            let elements = self.builder.load(transfer.element().times(window.lanes), at);
            registers.push(self.builder.zext_loaded(elements, 32));
        }
        registers
    }

    /// For each place, the word that its low bits name in a table of 1, 2, 4 or 8 registers.
    pub(in crate::emit) fn look_up(&mut self, table: &[LlvmValue], places: LlvmValue) -> LlvmValue {
        let permuted = match self.plan.target.architecture {
            Architecture::X86_64 => x86::permute_words(&mut self.builder, table, places),
            Architecture::Aarch64 => neon::permute_words(&mut self.builder, table, places),
        };
        permuted.unwrap_or_else(|| {
            let (lower, upper) = table.split_at(table.len() / 2);
            let from_lower = self.look_up(lower, places);
            let from_upper = self.look_up(upper, places);
            // Move the bit that chooses the half to the sign, which a blend reads as it is.
            let choosing_bit = (lower.len() as u32 * places.ty.lanes).ilog2();
            let signs = self.builder.shl_imm(places, (31 - choosing_bit).into());
            let is_upper = self.builder.icmp_imm(Predicate::Slt, signs, 0);
            self.builder.select(is_upper, from_upper, from_lower)
        })
    }

    /// A pointer to each group's window. Only the active lanes need be in range.
    fn shared_windows(
        &mut self,
        transfer: &Transfer,
        positions: Positions,
        firsts: &[LlvmValue],
        checks: &mut Vec<LlvmValue>,
    ) -> Vec<LlvmValue> {
        if !positions.window.proven {
            checks.push(self.check_shared_lanes(transfer, positions.vector));
        }
        let mut pointers = Vec::new();
        for &first in firsts {
            let address = self.builder.add_imm(first, transfer.offset());
            let pointer = self.builder.offset(SHARED, address);
            pointers.push(self.builder.offset_imm(pointer, -i64::from(positions.window.lead)));
        }
        pointers
    }

    /// A pointer to each group's window, which must be in range as a whole.
    fn global_windows(
        &mut self,
        transfer: &Transfer,
        positions: Positions,
        firsts: &[LlvmValue],
        checks: &mut Vec<LlvmValue>,
    ) -> Vec<LlvmValue> {
        let Window { lanes, registers, lead, .. } = positions.window;
        let range = self.global_range(lanes * registers * positions.size + transfer.extent, checks);
        let mut pointers = Vec::new();
        for (&first, group) in firsts.iter().zip(0..) {
            let mut address = first;
            if let Some(scale) = positions.scale {
                // The windows hold no negative index, so either extension is right.
                let index = self.builder.zext_or_trunc(first, 64);
                let scaled = self.builder.mul_imm(index, scale.into());
                address = self.builder.add(transfer.base(group * lanes / self.row()), scaled);
            }
            let start = self.builder.add_imm(address, transfer.offset().wrapping_sub(lead.into()));
            let distance = self.distance(range, start);
            checks.push(self.check_distance(range, distance, positions.alignment));
            pointers.push(self.builder.int_to_ptr(start));
        }
        pointers
    }

    fn windows(&mut self, positions: Positions) -> Windows {
        let Positions { vector, scale, window, size, alignment } = positions;
        let vector = self.builder.integer(vector);
        let firsts = self.first_of_each_group(vector, window.lanes);
        let origins = self.ramp(&firsts, 0);

        // Count from the start of the window, in bytes or in indices as the positions do.
        let builder = &mut self.builder;
        let unit = scale.unwrap_or(1);
        let gaps = builder.sub(vector, origins);
        let gaps = builder.add_imm(gaps, (window.lead / unit).into());
        let window_bytes = window.lanes * window.registers * size;
        let allowed_bits = ((window_bytes - 1) & !(alignment - 1)) / unit;
        let mut stray_bits = builder.and_imm(gaps, !u64::from(allowed_bits));
        if scale.is_some() {
            // Between indices with no sign, a difference cannot be small because it has wrapped.
            let signs = builder.and_imm(vector, 1 << 31);
            stray_bits = builder.or(stray_bits, signs);
        }
        let is_outside = builder.icmp_imm(Predicate::Ne, stray_bits, 0);

        let gaps = builder.zext_or_trunc(gaps, 32);
        let numbers = match scale {
            Some(scale) => builder.mul_imm(gaps, (scale / size).into()),
            None => builder.lshr_imm(gaps, size.ilog2().into()),
        };
        let places = (0..LANES)
            .step_by(window.lanes as usize)
            .map(|first_lane| builder.permute(numbers, window.lanes, |lane| first_lane + lane))
            .collect();
        Windows { all_inside: self.in_no_active_lane(is_outside), firsts, places }
    }

    /// What a vector has in each group's first active lane, or else in the next one round the warp.
    fn first_of_each_group(&mut self, vector: LlvmValue, group: u32) -> Vec<LlvmValue> {
        let starts = (0..LANES).step_by(group as usize);
        if self.all_active() {
            return starts.map(|lane| self.builder.extract(vector, LlvmValue::i32(lane))).collect();
        }
        let lanes = self.spill(vector, 0);
        let mut firsts = Vec::new();
        for start in starts {
            let rotation = [self.mask, self.mask, LlvmValue::int(I32, start.into())];
            let from_start = self.builder.intrinsic(Intrinsic::FunnelShiftRight, &rotation);
            let skipped = self.builder.lowest_lane(from_start);
            let lane = self.builder.add_imm(skipped, start.into());
            let lane = self.builder.and_imm(lane, (LANES - 1).into());
            firsts.push(self.read_lane(lanes, lane));
        }
        firsts
    }
}
