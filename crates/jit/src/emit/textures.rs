//! Reads of a [`DirectTexture`] in vector code. Any other read is a routine.
//!
//! Each handle has a [`Binding`] in the warp's frame, which Rust renews when the handle differs
//! from last time.

use super::arithmetic::{float_like, pick};
use super::builder::{
    Cast, FloatOp, FloatPredicate, I32, I64, Intrinsic, LlvmValue, PTR, Predicate, Ty,
};
use super::calls::Frequency;
use super::memory::Chunk;
use super::{Emitter, LANES};
use crate::plan::access::{Strategy, TextureStrategy};
use crate::run::{Binding, Task};
use softwarp_ir::{Inst, TextureRead, Value};
use softwarp_machine::texture::DirectTexture;
use std::mem::offset_of;

/// A whole texel of four 32-bit channels.
const FOUR_WORDS: Chunk = Chunk { offset: 0, words: 4 };
const ONE_WORD: Chunk = Chunk { offset: 0, words: 1 };

/// The fields of a binding's [`DirectTexture`], loaded.
#[derive(Clone)]
pub(super) struct BoundTexture {
    /// Whether the handle stands for such a texture. If not, the rest is zeros.
    is_direct: LlvmValue,
    address: LlvmValue,
    last: [LlvmValue; 2],
    pitch: LlvmValue,
    texel_power: LlvmValue,
    channel_bytes: LlvmValue,
    channels: LlvmValue,
    kept: LlvmValue,
    unit: LlvmValue,
}

/// Where a warp reads.
#[derive(Clone, Copy)]
struct Texels {
    /// The offset of each lane's texel, which is in the texture even for an idle lane.
    offsets: LlvmValue,
    /// For a read by index: the lanes whose texel is the one asked for. The others read zeros.
    inside: Option<LlvmValue>,
}

impl Emitter<'_> {
    pub(super) fn texture(&mut self, read: TextureRead, inst: &Inst) {
        let Strategy::Texture(strategy) = self.strategy() else {
            unreachable!("{:?} has no texture's strategy", inst.op)
        };
        if strategy == TextureStrategy::Routine {
            return self.delegate(inst);
        }
        let texture = self.bind(inst.args[0], read.integer);
        let texels = if read.integer {
            self.texels_by_index(&texture, inst.args[1])
        } else {
            self.nearest_texels(&texture, inst)
        };

        let channels = if strategy == TextureStrategy::WholeTexels {
            let load = |e: &mut Self| e.gather(texture.address, texels.offsets, I32, &[FOUR_WORDS]);
            let suits = self.reads_four_words(&texture, texels);
            self.either(suits, load, |e| e.run_in_rust(inst))
        } else {
            let gather = |e: &mut Self| e.gather_channels(&texture, texels, &inst.results);
            self.either(texture.is_direct, gather, |e| e.run_in_rust(inst))
        };
        for (&result, vector) in inst.results.iter().zip(channels) {
            self.define_vector(result, vector);
        }
    }

    /// Whether each active lane reads a texel that exists and is four words.
    fn reads_four_words(&mut self, texture: &BoundTexture, texels: Texels) -> LlvmValue {
        let inside = texels.inside.expect("whole texels are read by index");
        let outside = self.builder.not(inside);
        let all_inside = self.in_no_active_lane(outside);
        let power = (4 * FOUR_WORDS.words).ilog2().into();
        let is_four_words = self.builder.icmp_imm(Predicate::Eq, texture.texel_power, power);
        let suits = self.builder.and(texture.is_direct, all_inside);
        self.builder.and(suits, is_four_words)
    }

    fn bind(&mut self, handle: Value, by_index: bool) -> BoundTexture {
        let emit = |e: &mut Self| {
            let binding = e.renewed_binding(handle, by_index);
            e.load_binding(binding)
        };
        self.cached(|segment| &mut segment.textures.bindings, (handle, by_index), emit)
    }

    /// A pointer to the handle's binding, which is now that of the handle's value.
    fn renewed_binding(&mut self, handle: Value, by_index: bool) -> LlvmValue {
        let offset = self.map.binding(handle, by_index);
        let binding = self.in_frame(offset);
        let wanted = self.base(handle, 0);
        let pointer = self.builder.offset_imm(binding, offset_of!(Binding, handle) as i64);
        let held = self.builder.load(I64, pointer);
        let is_current = self.builder.icmp(Predicate::Eq, held, wanted);
        let renew = |e: &mut Self| {
            let args = e.operands(&[handle]);
            e.call(Task::Bind { offset, by_index }, &args, &[], Frequency::Cold)
        };
        self.either(is_current, |_| Vec::new(), renew);
        binding
    }

    fn load_binding(&mut self, binding: LlvmValue) -> BoundTexture {
        let mut field = |ty: Ty, offset: usize| {
            let offset = offset_of!(Binding, texture) + offset;
            let pointer = self.builder.offset_imm(binding, offset as i64);
            self.builder.load(ty, pointer)
        };
        let channels = field(I32, offset_of!(DirectTexture, channels));
        BoundTexture {
            address: field(PTR, offset_of!(DirectTexture, address)),
            last: [0, 4].map(|offset| field(I32, offset_of!(DirectTexture, last) + offset)),
            pitch: field(I32, offset_of!(DirectTexture, pitch)),
            texel_power: field(I32, offset_of!(DirectTexture, texel_power)),
            channel_bytes: field(I32, offset_of!(DirectTexture, channel_bytes)),
            kept: field(I32, offset_of!(DirectTexture, kept)),
            unit: field(I32, offset_of!(DirectTexture, unit)),
            channels,
            is_direct: self.builder.icmp_imm(Predicate::Ne, channels, 0),
        }
    }

    fn texels_by_index(&mut self, texture: &BoundTexture, index: Value) -> Texels {
        let index = self.frozen(index);
        let builder = &mut self.builder;
        let power = builder.splat(texture.texel_power, LANES);
        let last = builder.splat(texture.last[0], LANES);
        let clamped = builder.intrinsic(Intrinsic::UMin, &[index, last]);
        Texels {
            offsets: builder.shl(clamped, power),
            inside: Some(builder.icmp(Predicate::Eq, clamped, index)),
        }
    }

    fn nearest_texels(&mut self, texture: &BoundTexture, inst: &Inst) -> Texels {
        // Neighbouring reads mostly share one coordinate.
        let [x, y] = [0, 1].map(|axis| {
            let coordinate = inst.args[1 + axis];
            self.cached(
                |segment| &mut segment.textures.offsets,
                (inst.args[0], coordinate, axis),
                |e| e.offset_along(texture, coordinate, axis),
            )
        });
        Texels { offsets: self.builder.add(x, y), inside: None }
    }

    /// A coordinate's share of its texel's offset. It is clamped to the texture, and NaN gives 0.
    fn offset_along(
        &mut self,
        texture: &BoundTexture,
        coordinate: Value,
        axis: usize,
    ) -> LlvmValue {
        let coordinate = self.frozen(coordinate);
        let builder = &mut self.builder;
        let last = builder.cast(Cast::SiToFp, texture.last[axis], I32.as_float(32));
        let last = builder.splat(last, LANES);
        let raised = pick(builder, FloatPredicate::Ogt, coordinate, float_like(coordinate, 0.0));
        let clamped = pick(builder, FloatPredicate::Olt, raised, last);
        let index = builder.cast(Cast::FpToSi, clamped, coordinate.ty);
        if axis == 0 {
            let power = builder.splat(texture.texel_power, LANES);
            builder.shl(index, power)
        } else {
            let pitch = builder.splat(texture.pitch, LANES);
            builder.mul(index, pitch)
        }
    }

    /// A vector of integers whose idle lanes, too, hold some one number, so that clamping works.
    fn frozen(&mut self, value: Value) -> LlvmValue {
        let vector = self.vector(value);
        let vector = self.builder.integer(vector);
        self.builder.freeze(vector)
    }

    fn gather_channels(
        &mut self,
        texture: &BoundTexture,
        texels: Texels,
        results: &[Value],
    ) -> Vec<LlvmValue> {
        let mut channels = Vec::new();
        for (&result, channel) in results.iter().zip(0..) {
            channels.push(if self.plan.used[result] {
                let number = self.gather_channel(texture, texels, channel);
                self.normalised(texture, number)
            } else {
                LlvmValue::int(I32.times(LANES), 0)
            });
        }
        channels
    }

    /// One channel of each lane's texel, extended to 32 bits.
    fn gather_channel(
        &mut self,
        texture: &BoundTexture,
        texels: Texels,
        channel: u64,
    ) -> LlvmValue {
        // In place of a channel that the texture lacks, read the first and keep none of its bits.
        let builder = &mut self.builder;
        let exists = builder.icmp_imm(Predicate::Ugt, texture.channels, channel);
        let skipped = builder.mul_imm(texture.channel_bytes, channel);
        let skipped = builder.select(exists, skipped, LlvmValue::i32(0));
        let kept = builder.select(exists, texture.kept, LlvmValue::i32(0));
        let start = builder.offset(texture.address, skipped);
        let mut words = self.gather(start, texels.offsets, I32, &[ONE_WORD])[0];
        if let Some(inside) = texels.inside {
            words = self.builder.select(inside, words, words.like(0));
        }

        // Extend with the sign, which `kept` then clears again if the channel is unsigned.
        let builder = &mut self.builder;
        let channel_bits = builder.mul_imm(texture.channel_bytes, 8);
        let spare_bits = builder.sub(LlvmValue::i32(32), channel_bits);
        let spare_bits = builder.splat(spare_bits, LANES);
        let kept = builder.splat(kept, LANES);
        let at_top = builder.shl(words, spare_bits);
        let extended = builder.ashr(at_top, spare_bits);
        builder.and(extended, kept)
    }

    /// A channel as a fraction of the texture's unit, if it has one.
    fn normalised(&mut self, texture: &BoundTexture, number: LlvmValue) -> LlvmValue {
        let builder = &mut self.builder;
        let before = builder.current_block();
        let divide = builder.create_block();
        let after = builder.create_block();
        let has_no_unit = builder.icmp_imm(Predicate::Eq, texture.unit, 0);
        builder.branch(has_no_unit, after, divide);

        builder.switch_to_block(divide);
        let real = builder.cast(Cast::SiToFp, number, number.ty.as_float(32));
        let unit = builder.splat(texture.unit, LANES);
        let fraction = builder.float_binary(FloatOp::Div, real, unit);
        let fraction = pick(builder, FloatPredicate::Ogt, fraction, float_like(number, -1.0));
        let fraction = builder.integer(fraction);
        builder.jump(after);

        builder.switch_to_block(after);
        builder.phi(&[(number, before), (fraction, divide)])
    }
}
