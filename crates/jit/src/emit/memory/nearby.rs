//! Loads whose neighbouring lanes read neighbouring elements.
//!
//! If each group of eight lanes stays within a window of eight elements from its first, one load
//! and a permutation serve the group. That is tested once for an index, however many arrays it is
//! used on. Where it fails, Rust gathers.

use super::Transfer;
use crate::emit::builder::{Cast, Intrinsic, LlvmValue, Predicate};
use crate::emit::calls::Frequency;
use crate::emit::{Emitter, LANES, x86};
use crate::range::WINDOW;
use crate::target::Architecture;

/// A vector of indices, cut into groups.
#[derive(Clone)]
pub(in crate::emit) struct Windows {
    /// Whether every lane, active or not, is within its group's window.
    all_inside: LlvmValue,
    /// Each group's first index, extended.
    firsts: Vec<LlvmValue>,
    /// Each lane's place in its group's window.
    places: Vec<LlvmValue>,
}

impl Emitter<'_> {
    pub(super) fn nearby(&mut self, transfer: &Transfer, signed: bool) -> Vec<LlvmValue> {
        let access = transfer.access;
        let indices = transfer.index(0);
        let cut = |e: &mut Self| e.windows(indices, signed);
        let windows = self.cached(|segment| &mut segment.addresses.windows, (indices, signed), cut);

        let mut checks = vec![windows.all_inside];
        let range = self.global_range(WINDOW * access.bytes(), &mut checks);
        let mut pointers = Vec::new();
        let mut farthest = None;
        for (&first, group) in windows.firsts.iter().zip(0..) {
            let base = transfer.base(group * WINDOW / self.row());
            let base = self.builder.add_imm(base, transfer.offset());
            checks.extend(self.check_alignment(
                base,
                transfer.address(),
                access.offset,
                access.bytes(),
            ));
            let offset = self.builder.mul_imm(first, access.bytes().into());
            let address = self.builder.add(base, offset);
            let distance = self.distance(range, address);
            farthest = Some(match farthest {
                Some(others) => self.builder.intrinsic(Intrinsic::UMax, &[others, distance]),
                None => distance,
            });
            pointers.push(self.builder.int_to_ptr(address));
        }
        checks.extend(farthest.map(|farthest| self.check_distance(range, farthest, 1)));
        let holds = self.all_of(&checks).expect("the windows are checked");

        let permute = |e: &mut Self| {
            let mut groups = Vec::new();
            for (&pointer, &places) in pointers.iter().zip(&windows.places) {
                let window = e.builder.load(transfer.element().times(WINDOW), pointer);
                let words = e.builder.zext_loaded(window, 32);
                groups.push(match e.plan.target.architecture {
                    Architecture::X86_64 => x86::permute_words(&mut e.builder, words, places),
                });
            }
            vec![e.builder.concat(&groups)]
        };
        // At the edges of a picture this fails for many warps.
        self.either(holds, permute, |e| e.transfer_in_rust(transfer, Frequency::Hot))
    }

    fn windows(&mut self, indices: LlvmValue, signed: bool) -> Windows {
        let builder = &mut self.builder;
        let indices = builder.integer(indices);
        let less = if signed { Predicate::Slt } else { Predicate::Ult };
        let mut firsts = Vec::new();
        let mut places = Vec::new();
        // The bits of all places together, and all ones for a lane that is before its window.
        let mut place_bits = None;
        for first_lane in (0..LANES).step_by(WINDOW as usize) {
            let group = builder.permute(indices, WINDOW, |lane| first_lane + lane);
            let origin = builder.permute(group, WINDOW, |_| 0);
            let place = builder.sub(group, origin);
            // A difference may be small only because it has wrapped.
            let is_before = builder.icmp(less, group, origin);
            let is_before = builder.cast(Cast::SExt, is_before, place.ty);
            let bits = builder.or(place, is_before);
            place_bits = Some(place_bits.map_or(bits, |others| builder.or(others, bits)));

            let first = builder.extract(group, LlvmValue::i32(0));
            firsts.push(builder.resize(first, 64, signed));
            places.push(place);
        }
        let place_bits = place_bits.expect("a warp has groups");
        let all_inside = match self.plan.target.architecture {
            Architecture::X86_64 => x86::words_lack_bits(builder, place_bits, !(WINDOW - 1)),
        };
        Windows { all_inside, firsts, places }
    }
}
