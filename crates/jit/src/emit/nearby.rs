//! Gathers whose neighbouring lanes read neighbouring elements, as clamped, wrapped and scaled indices mostly do.
//!
//! If each group of eight lanes stays within eight elements of its first, one load and a permutation serve the group.
//! That is tested once for an index, however many arrays it is used on. Rust does the other gathers.

use super::text::{I32, I64, PTR, Ty, V};
use super::{Emitter, field};

use softwarp_ir::analysis::{Indexed, Shape};
use softwarp_ir::{Access, Binary, Inst, Op, Value};
use softwarp_machine::Simd;

const GROUP: u32 = 8;

/// An index, cut into groups.
#[derive(Clone)]
pub(super) struct Windows {
    /// Whether every lane is within its group's window.
    near: V,
    /// Each group's first index, extended.
    firsts: Vec<V>,
    /// Each lane's place in its group's window.
    places: Vec<V>,
}

impl Emitter<'_> {
    /// Loads this way, if it is likely to work.
    pub(super) fn nearby(&mut self, access: Access, inst: &Inst) -> Option<Vec<V>> {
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
            || self.simd == Simd::Baseline
            || !self.is_smooth(address, &mut 48)
        {
            return None;
        }
        let windows = self.windows(address, signed);
        let (start, size) =
            (self.fixed(I64, field!(memory_start)), self.fixed(I64, field!(memory_size)));
        let last = self.t.op_imm("sub", &size, (GROUP * u32::from(access.size)).into());
        let (mut fine, mut pointers, mut farthest) = (windows.near.clone(), Vec::new(), None);
        for (first, group) in windows.firsts.iter().zip(0..) {
            let (base, scaled) = (
                self.base(address, group * GROUP / self.row()),
                self.t.op_imm("mul", first, scale as u64),
            );
            let base = self.t.op_imm("add", &base, i64::from(access.offset) as u64);
            if let Some(aligned) =
                self.alignment_check(address, &base, access.offset, access.bytes())
            {
                fine = self.t.op("and", &fine, &aligned);
            }
            let at = self.t.op("add", &base, &scaled);
            let distance = self.t.op("sub", &at, &start);
            farthest = Some(farthest.map_or(distance.clone(), |other| {
                self.t.intrinsic("umax", I64, &[&other, &distance])
            }));
            pointers.push(self.t.cast("inttoptr", &at, PTR));
        }
        if let Some(farthest) = farthest {
            let within = self.t.test("icmp ule", &farthest, &last);
            fine = self.t.op("and", &fine, &within);
        }
        let permuted = |e: &mut Self| {
            let mut group = |(pointer, places): (&V, &V)| {
                let window =
                    e.t.load(Ty::int(8 * u32::from(access.size)).times(GROUP), pointer, false);
                let window = e.t.resize(&window, 32, false);
                e.t.named_intrinsic("x86.avx2.permd", window.ty, &[&window, places])
            };
            let groups: Vec<V> = pointers.iter().zip(&windows.places).map(&mut group).collect();
            vec![e.t.concat(&groups)]
        };
        Some(self.either(&fine, permuted, |e| e.call_flat(inst, false)))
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
        let key = (index.name.clone(), signed);
        if let Some(windows) = self.segment.windows.get(&key) {
            return windows.clone();
        }
        let (index, mut firsts, mut places, mut beyond) =
            (self.t.integer(&index), Vec::new(), Vec::new(), None);
        for first in (0..32).step_by(GROUP as usize) {
            let own = self.t.shuffle(&index, &index, GROUP, |lane| first + lane);
            let origin = self.t.shuffle(&own, &own, GROUP, |_| 0);
            // A difference may be small only because it has wrapped.
            let (place, below) = (
                self.t.op("sub", &own, &origin),
                self.t.test(if signed { "icmp slt" } else { "icmp ult" }, &own, &origin),
            );
            let below = self.t.cast("sext", &below, place.ty);
            let outside = self.t.op("or", &place, &below);
            beyond =
                Some(beyond.map_or(outside.clone(), |others| self.t.op("or", &others, &outside)));
            let origin = self.t.extract(&own, &V::int(I32, 0));
            firsts.push(self.t.resize(&origin, 64, signed));
            places.push(place);
        }
        let beyond = self.t.bitcast(&beyond.unwrap_or(index), I64.times(4));
        let apart = self.t.named_intrinsic(
            "x86.avx.ptestz.256",
            I32,
            &[&beyond, &V::int(beyond.ty, !0x7_0000_0007)],
        );
        let windows = Windows { near: self.t.test_imm("icmp ne", &apart, 0), firsts, places };
        self.segment.windows.insert(key, windows.clone());
        windows
    }
}
