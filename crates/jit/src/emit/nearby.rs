//! Gathers whose neighbouring lanes read neighbouring elements, as clamped, wrapped and scaled indices mostly do.
//!
//! If each group of eight lanes stays within eight elements of its first, one load and a permutation serve the group.
//! That is tested once for an index, however many arrays it is used on. Rust does the other gathers.

use super::builder::{Cast, I32, I64, Intrinsic, LlvmValue, Predicate, Ty};
use super::calls::Frequency;
use super::{Emitter, field, x86};

use softwarp_ir::analysis::{Indexed, Shape};
use softwarp_ir::{Access, Binary, Inst, Op, Value};

const GROUP: u32 = 8;

/// An index, cut into groups.
#[derive(Clone)]
pub(super) struct Windows {
    /// Whether every lane is within its group's window.
    near: LlvmValue,
    /// Each group's first index, extended.
    firsts: Vec<LlvmValue>,
    /// Each lane's place in its group's window.
    places: Vec<LlvmValue>,
}

impl Emitter<'_> {
    /// Loads this way, if it is likely to work.
    pub(super) fn nearby(&mut self, access: Access, inst: &Inst) -> Option<Vec<LlvmValue>> {
        let address = inst.args[0];
        let Shape::Indexed(Indexed { stride: None, signed, scale, .. }) = self.shape(address)
        else {
            return None;
        };
        let plain = matches!(inst.op, Op::Load(_))
            && self.is_global(access, address)
            && !access.order.is_strong()
            && access.count == 1;
        if !plain
            || access.size > 4
            || scale != access.size.into()
            || !self.plan.target.has_variable_permute
            || !self.is_smooth(address, &mut 48)
        {
            return None;
        }
        let windows = self.windows(address, signed);
        let (start, size) =
            (self.invariant(I64, field!(memory_start)), self.invariant(I64, field!(memory_size)));
        let last = self.builder.sub_imm(size, (GROUP * u32::from(access.size)).into());
        let (mut fine, mut pointers, mut farthest) = (windows.near, Vec::new(), None);
        for (&first, group) in windows.firsts.iter().zip(0..) {
            let (base, scaled) = (
                self.base(address, group * GROUP / self.row()),
                self.builder.mul_imm(first, scale as u64),
            );
            let base = self.builder.add_imm(base, i64::from(access.offset) as u64);
            if let Some(aligned) =
                self.alignment_check(address, base, access.offset, access.bytes())
            {
                fine = self.builder.and(fine, aligned);
            }
            let at = self.builder.add(base, scaled);
            let distance = self.builder.sub(at, start);
            farthest = Some(farthest.map_or(distance, |other| {
                self.builder.intrinsic(Intrinsic::UMax, &[other, distance])
            }));
            pointers.push(self.builder.int_to_ptr(at));
        }
        if let Some(farthest) = farthest {
            let within = self.builder.icmp(Predicate::Ule, farthest, last);
            fine = self.builder.and(fine, within);
        }
        let permuted = |e: &mut Self| {
            let mut group = |(&pointer, &places): (&LlvmValue, &LlvmValue)| {
                let window =
                    e.builder.load(Ty::int(8 * u32::from(access.size)).times(GROUP), pointer);
                let window = e.builder.zext_or_trunc(window, 32);
                x86::permute_words(&mut e.builder, window, places)
            };
            let groups: Vec<LlvmValue> =
                pointers.iter().zip(&windows.places).map(&mut group).collect();
            vec![e.builder.concat(&groups)]
        };
        Some(self.either(fine, permuted, |e| e.run_in_rust(inst, Frequency::Hot)))
    }

    /// Whether a value is likely to change little from lane to lane: it comes from the thread's index, not from memory,
    /// a hash or a long stride.
    fn is_smooth(&self, value: Value, budget: &mut u32) -> bool {
        match self.shape(value) {
            Shape::Linear(linear) => return (0..=1).contains(&linear.stride),
            _ if *budget == 0 => return false,
            _ => *budget -= 1,
        }
        let Some(inst) = self.plan.definitions[value] else {
            return self.plan.sources(value).all(|source| self.is_smooth(source, budget));
        };
        let stretches = matches!(inst.op, Op::Binary(Binary::Mul | Binary::Shl | Binary::Xor))
            && self.shape(value) == Shape::Varying;
        let sources = &inst.args[usize::from(inst.op == Op::Select)..];
        inst.op.is_pure()
            && !stretches
            && sources.iter().all(|&source| self.is_smooth(source, budget))
    }

    fn windows(&mut self, address: Value, signed: bool) -> Windows {
        let index = self.index(address, 0);
        let key = (index, signed);
        if let Some(windows) = self.segment.addresses.windows.get(&key) {
            return windows.clone();
        }
        let (index, mut firsts, mut places, mut beyond) =
            (self.builder.integer(index), Vec::new(), Vec::new(), None);
        for first in (0..32).step_by(GROUP as usize) {
            let own = self.builder.permute(index, GROUP, |lane| first + lane);
            let origin = self.builder.permute(own, GROUP, |_| 0);
            // A difference may be small only because it has wrapped.
            let (place, below) = (
                self.builder.sub(own, origin),
                self.builder.icmp(
                    if signed { Predicate::Slt } else { Predicate::Ult },
                    own,
                    origin,
                ),
            );
            let below = self.builder.cast(Cast::SExt, below, place.ty);
            let outside = self.builder.or(place, below);
            beyond = Some(beyond.map_or(outside, |others| self.builder.or(others, outside)));
            let origin = self.builder.extract(own, LlvmValue::int(I32, 0));
            firsts.push(self.builder.resize(origin, 64, signed));
            places.push(place);
        }
        let near = x86::words_lack_bits(&mut self.builder, beyond.unwrap_or(index), !7);
        let windows = Windows { near, firsts, places };
        self.segment.addresses.windows.insert(key, windows.clone());
        windows
    }
}
