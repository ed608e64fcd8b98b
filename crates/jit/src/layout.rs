//! How a value of each shape lies in memory, where compiled code and Rust pass it to each other.
//!
//! A vector comes first, as [`Lanes`] has it. Scalars follow in cells of 8 bytes: the bases of a linear value, or the
//! first indices and then the bases of an indexed one.

use softwarp_ir::Type;
use softwarp_ir::analysis::{Indexed, Linear, Shape};
use softwarp_machine::{Lanes, Mask, WARP};

/// A value's type and shape, in warps whose rows have `row` lanes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ValueLayout {
    pub ty: Type,
    pub shape: Shape,
    pub row: u32,
}

/// One scalar or vector of a stored value.
#[derive(Clone, Copy, Debug)]
pub struct Part {
    pub ty: Type,
    pub vector: bool,
    pub offset: u32,
}

impl ValueLayout {
    /// The number of bases.
    pub fn bases(self) -> u32 {
        if self.shape.has_rows() { WARP as u32 / self.row } else { 1 }
    }

    /// The difference from lane to lane along a row, if it is constant unless an index wraps.
    #[inline(always)]
    pub fn step(self) -> Option<i64> {
        match self.shape {
            Shape::Linear(Linear { stride, .. }) => Some(stride),
            Shape::Indexed(Indexed { stride, scale, .. }) => stride?.checked_mul(scale),
            Shape::Varying => None,
        }
    }

    /// The number of parts that an indexed value's index has.
    pub fn indices(self) -> u32 {
        if matches!(self.shape, Shape::Indexed(Indexed { stride: None, .. })) {
            1
        } else {
            self.bases()
        }
    }

    /// Its parts, in order. A varying predicate is one `B32` of bits.
    pub fn parts(self) -> impl Iterator<Item = Part> {
        let (vector, indices, bases) = match self.shape {
            Shape::Varying if self.ty == Type::Pred => (None, 1, 0),
            Shape::Varying => (Some(self.ty), 0, 0),
            Shape::Linear(_) => (None, 0, self.bases()),
            Shape::Indexed(Indexed { stride: None, .. }) => (Some(Type::B32), 0, self.bases()),
            Shape::Indexed(_) => (None, self.bases(), self.bases()),
        };
        let start = vector.map_or(0, |ty| 4 * ty.bits());
        let cell = move |index| Part {
            ty: if index < indices { Type::B32 } else { self.ty },
            vector: false,
            offset: start + 8 * index,
        };
        vector
            .map(|ty| Part { ty, vector: true, offset: 0 })
            .into_iter()
            .chain((0..indices + bases).map(cell))
    }

    /// The bytes that it takes.
    pub fn size(self) -> u32 {
        self.parts()
            .last()
            .map_or(0, |part| part.offset + if part.vector { 4 * part.ty.bits() } else { 8 })
    }

    /// Turns the stored value into one for each lane.
    #[inline(always)]
    pub fn expand(&self, lanes: &mut Lanes) {
        match (self.shape, self.ty, lanes.b64()[0]) {
            (Shape::Varying, ..) => {}
            (Shape::Linear(Linear { rows: false, stride: 0, .. }), Type::B32, bits) => {
                *lanes.b32_mut() = [bits as u32; WARP]
            }
            (Shape::Linear(Linear { rows: false, stride: 0, .. }), Type::B64, bits) => {
                *lanes.b64_mut() = [bits; WARP]
            }
            _ => self.expand_steps(lanes),
        }
    }

    #[inline(never)]
    fn expand_steps(self, lanes: &mut Lanes) {
        let count = self.bases() as usize;
        let cells = |first: usize| -> [u64; 4] {
            std::array::from_fn(|row| lanes.b64()[first + if row < count { row } else { 0 }])
        };
        // Rows are 8 lanes or a multiple, so each group of 8 has one base and one first place.
        let group = |number: usize| {
            (
                (8 * number) >> self.row.trailing_zeros(),
                ((8 * number) & (self.row as usize - 1)) as u64,
            )
        };
        let extend =
            |index: u32, signed: bool| if signed { index as i32 as u64 } else { index.into() };
        match self.shape {
            Shape::Varying => {}
            Shape::Linear(Linear { stride, .. }) => {
                let (bases, stride, mut bits) = (cells(0), stride as u64, 0);
                for number in 0..4 {
                    let (row, place) = group(number);
                    let first = bases[row & 3].wrapping_add(stride.wrapping_mul(place));
                    for step in 0..8 {
                        match self.ty {
                            Type::Pred => bits |= (first as u32 & 1) << (8 * number + step),
                            Type::B32 => {
                                lanes.b32_mut()[8 * number + step] = (first as u32)
                                    .wrapping_add((stride as u32).wrapping_mul(step as u32))
                            }
                            Type::B64 => {
                                lanes.b64_mut()[8 * number + step] =
                                    first.wrapping_add(stride.wrapping_mul(step as u64))
                            }
                        }
                    }
                }
                if self.ty == Type::Pred {
                    lanes.set_pred(bits);
                }
            }
            Shape::Indexed(Indexed { stride: None, signed, scale, .. }) => {
                let (bases, indices) = (cells(WARP / 2), *lanes.b32());
                *lanes = Lanes::from_b64(|lane| {
                    bases[group(lane / 8).0 & 3]
                        .wrapping_add(extend(indices[lane], signed).wrapping_mul(scale as u64))
                });
            }
            Shape::Indexed(Indexed { stride: Some(stride), signed, scale, .. }) => {
                let (indices, bases) = (cells(0), cells(count));
                *lanes = Lanes::from_b64(|lane| {
                    let (row, place) = group(lane / 8);
                    let index = indices[row & 3]
                        .wrapping_add((stride as u64).wrapping_mul(place + lane as u64 % 8));
                    bases[row & 3]
                        .wrapping_add(extend(index as u32, signed).wrapping_mul(scale as u64))
                });
            }
        }
    }

    /// The lanes that share the base with this number.
    pub fn lanes_of_base(self, base: u32) -> Mask {
        if self.shape.has_rows() {
            (Mask::MAX >> (WARP as u32 - self.row)) << (base * self.row)
        } else {
            Mask::MAX
        }
    }

    /// The inverse of [`ValueLayout::expand`], for a varying or level result. A row with no lane in `mask` gets 0.
    #[inline(always)]
    pub fn compress(&self, lanes: &mut Lanes, mask: Mask) {
        if !matches!(self.shape, Shape::Varying) {
            let all = *lanes;
            for base in 0..self.bases() {
                let lane = (mask & self.lanes_of_base(base)).trailing_zeros() as usize;
                lanes.b64_mut()[base as usize] =
                    if lane < WARP { lane_of(&all, self.ty, lane) } else { 0 };
            }
        }
    }
}

/// One lane of a value.
#[inline(always)]
pub fn lane_of(lanes: &Lanes, ty: Type, lane: usize) -> u64 {
    match ty {
        Type::Pred => (lanes.pred() >> lane & 1).into(),
        Type::B32 => lanes.b32()[lane].into(),
        Type::B64 => lanes.b64()[lane],
    }
}
