//! Reads of [`Plain`] textures in vector code. Any other read is a routine.
//!
//! Each handle has a [`Binding`] in the warp's frame, which Rust renews when the handle differs from last time.

use super::Emitter;
use super::text::{I32, I64, PTR, Ty, V};
use crate::run::{Binding, Task, has_mover};
use softwarp_ir::analysis::Shape;
use softwarp_ir::{Access, Inst, Op, Order, Scope, Space, TextureRead, Value};
use softwarp_machine::texture::Plain;
use std::mem::offset_of;

const FOUR_WORDS: Access = Access {
    space: Space::Global,
    size: 4,
    count: 4,
    offset: 0,
    order: Order::Weak,
    scope: Scope::System,
};

/// A binding's fields, loaded.
#[derive(Clone)]
pub(super) struct Bound {
    plain: V,
    address: V,
    last: [V; 2],
    pitch: V,
    texel_power: V,
    channel_bytes: V,
    channels: V,
    kept: V,
    unit: V,
}

impl Emitter<'_> {
    pub(super) fn texture(&mut self, form: TextureRead, inst: &Inst) {
        let handle = inst.args[0];
        if !(Plain::suits(form)
            && self.shape(handle).is_uniform()
            && has_mover(Op::Load(FOUR_WORDS), Some(Shape::Varying), self.simd))
        {
            return self.delegate(inst);
        }
        let bound = self.bind(handle, form.integer);
        let (offsets, inside) = self.texel_offsets(&bound, form.integer, inst);
        let used: Vec<bool> = inst.results.iter().map(|&result| self.plan.used[result]).collect();
        // By index, many channels are nearly always four words, which are best loaded together.
        let whole = form.integer && used.iter().filter(|&&used| used).count() > 2;
        let mut fine = bound.plain.clone();
        if let Some(inside) = inside.as_ref().filter(|_| whole) {
            let (outside, sixteen) =
                (self.t.not(inside), self.t.test_imm("icmp eq", &bound.texel_power, 4));
            let within = self.in_no_active_lane(&outside);
            fine = [within, sixteen].iter().fold(fine, |all, check| self.t.op("and", &all, check));
        }
        let inline = |e: &mut Self| {
            if whole {
                let start = e.t.cast("ptrtoint", &bound.address, I64);
                return e
                    .call_with(
                        Task::Located(Op::Load(FOUR_WORDS)),
                        &[handle],
                        &inst.results,
                        false,
                        Some([offsets, start]),
                    )
                    .into_iter()
                    .flatten()
                    .collect();
            }
            let channel = |(index, &used): (usize, &bool)| {
                if used {
                    e.channel(&bound, &offsets, inside.as_ref(), index as u64)
                } else {
                    V::int(I32.times(32), 0)
                }
            };
            used.iter().enumerate().map(channel).collect()
        };
        let results = self.either(&fine, inline, |e| e.call_flat(inst, false));
        inst.results
            .iter()
            .zip(results)
            .for_each(|(&result, vector)| self.define_vector(result, vector));
    }

    fn bind(&mut self, handle: Value, by_index: bool) -> Bound {
        if let Some(bound) = self.segment.textures.get(&(handle, by_index)) {
            return bound.clone();
        }
        let offset = self.map.binding(handle, by_index);
        let (binding, wanted) = (self.in_frame(offset), self.base(handle, 0));
        let field = |e: &mut Self, ty: Ty, offset: usize| {
            let at = e.t.at(&binding, offset as i64);
            e.t.load(ty, &at, false)
        };
        let held = field(self, I64, offset_of!(Binding, handle));
        let current = self.t.test("icmp eq", &held, &wanted);
        self.either(
            &current,
            |_| Vec::new(),
            |e| {
                e.call(Task::Bind { offset, by_index }, &[handle], &[], true)
                    .into_iter()
                    .flatten()
                    .collect()
            },
        );
        let mut word = |offset: usize| field(self, I32, offset_of!(Binding, texture) + offset);
        let (last, pitch) = (
            [word(offset_of!(Plain, last)), word(offset_of!(Plain, last) + 4)],
            word(offset_of!(Plain, pitch)),
        );
        let (texel_power, channel_bytes) =
            (word(offset_of!(Plain, texel_power)), word(offset_of!(Plain, channel_bytes)));
        let (channels, kept, unit) = (
            word(offset_of!(Plain, channels)),
            word(offset_of!(Plain, kept)),
            word(offset_of!(Plain, unit)),
        );
        let address = field(self, PTR, offset_of!(Binding, texture) + offset_of!(Plain, address));
        let plain = self.t.test_imm("icmp ne", &channels, 0);
        let bound =
            Bound { plain, address, last, pitch, texel_power, channel_bytes, channels, kept, unit };
        self.segment.textures.insert((handle, by_index), bound.clone());
        bound
    }

    /// Each lane's texel, which is in the texture even for an idle lane, and by index, whether it is the one asked for.
    fn texel_offsets(&mut self, bound: &Bound, by_index: bool, inst: &Inst) -> (V, Option<V>) {
        let power = self.t.splat(&bound.texel_power, 32);
        if by_index {
            let (index, last) = (self.frozen(inst.args[1]), self.t.splat(&bound.last[0], 32));
            let held = self.t.intrinsic("umin", index.ty, &[&index, &last]);
            return (self.t.op("shl", &held, &power), Some(self.t.test("icmp eq", &held, &index)));
        }
        let [x, y] = [0, 1].map(|axis| {
            let key = (inst.args[0], inst.args[1 + axis], axis);
            let part = self.segment.texels.get(&key).cloned().unwrap_or_else(|| {
                let (at, last) = (
                    self.frozen(key.1),
                    self.t.cast("sitofp", &bound.last[axis], I32.as_float(32)),
                );
                let last = self.t.splat(&last, 32);
                let raised =
                    super::arithmetic::pick(&mut self.t, "fcmp ogt", &at, &V::int(at.ty, 0));
                let held = super::arithmetic::pick(&mut self.t, "fcmp olt", &raised, &last);
                let (index, pitch) =
                    (self.t.cast("fptosi", &held, at.ty), self.t.splat(&bound.pitch, 32));
                if axis == 0 {
                    self.t.op("shl", &index, &power)
                } else {
                    self.t.op("mul", &index, &pitch)
                }
            });
            self.segment.texels.insert(key, part.clone());
            part
        });
        (self.t.op("add", &x, &y), None)
    }

    /// A vector of integers whose idle lanes, too, hold some one number.
    fn frozen(&mut self, value: Value) -> V {
        let vector = self.vector(value);
        let vector = self.t.integer(&vector);
        self.t.def(vector.ty, format_args!("freeze {vector}"))
    }

    fn channel(&mut self, bound: &Bound, offsets: &V, inside: Option<&V>, index: u64) -> V {
        let (exists, skipped) = (
            self.t.test_imm("icmp ugt", &bound.channels, index),
            self.t.op_imm("mul", &bound.channel_bytes, index),
        );
        let (skipped, kept) = (
            self.t.select(&exists, &skipped, &V::i32(0)),
            self.t.select(&exists, &bound.kept, &V::i32(0)),
        );
        let start = self.t.offset(&bound.address, &skipped);
        let words = self.gather_words(&start, offsets, inside);
        let bits = self.t.op_imm("mul", &bound.channel_bytes, 8);
        let spare = self.t.op("sub", &V::i32(32), &bits);
        let (spare, kept) = (self.t.splat(&spare, 32), self.t.splat(&kept, 32));
        let top = self.t.op("shl", &words, &spare);
        let signed = self.t.op("ashr", &top, &spare);
        let number = self.t.op("and", &signed, &kept);
        let (as_is, [fraction, after], from) = (
            self.t.test_imm("icmp eq", &bound.unit, 0),
            [(); 2].map(|()| self.t.label()),
            self.t.here(),
        );
        self.t.branch(&as_is, after, fraction);
        self.t.start(fraction);
        let (real, unit) =
            (self.t.cast("sitofp", &number, number.ty.as_float(32)), self.t.splat(&bound.unit, 32));
        let ratio = self.t.op("fdiv", &real, &unit);
        let ratio = super::arithmetic::pick(
            &mut self.t,
            "fcmp ogt",
            &ratio,
            &V::int(number.ty, (-1f32).to_bits().into()),
        );
        let ratio = self.t.integer(&ratio);
        self.t.jump(after);
        self.t.start(after);
        self.t.phi([(&number, from), (&ratio, fraction)])
    }
}
