//! How a value of each shape lies in memory, where compiled code and Rust pass it to each other.
//!
//! A vector comes first, as [`Lanes`] has it. Scalars follow in cells of 8 bytes: the bases of a
//! linear value, or the first indices and then the bases of an indexed one.

use softwarp_ir::Type;
use softwarp_ir::analysis::{Indexed, Linear, Shape};
use softwarp_machine::{FULL, Lanes, Mask, WARP};

const LANES: u32 = WARP as u32;
/// The bytes that each scalar takes.
const CELL: u32 = 8;
/// The lanes in the shortest row. So each group of this many lanes lies in one row.
const GROUP: usize = 8;
const GROUPS: usize = WARP / GROUP;

/// The cell that follows a vector of 32-bit indices.
const CELL_AFTER_INDICES: usize = WARP * size_of::<u32>() / CELL as usize;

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

impl Part {
    fn size(self) -> u32 {
        if self.vector { LANES * self.ty.bits() / 8 } else { CELL }
    }
}

impl ValueLayout {
    /// Whether the whole warp is one row.
    pub fn is_one_row(self) -> bool {
        self.row == LANES
    }

    /// The number of bases.
    pub fn bases(self) -> u32 {
        if self.shape.has_rows() { LANES / self.row } else { 1 }
    }

    /// The number of parts that an indexed value's index has.
    pub fn indices(self) -> u32 {
        match self.shape {
            Shape::Indexed(Indexed { stride: None, .. }) => 1,
            _ => self.bases(),
        }
    }

    /// Which part is the base of a row. A value with one base has it in every row.
    pub fn base_part(self, row: u32) -> usize {
        debug_assert_ne!(self.shape, Shape::Varying, "a varying value has no base");
        let first = if matches!(self.shape, Shape::Indexed(_)) { self.indices() } else { 0 };
        (first + row % self.bases()) as usize
    }

    /// Which part is an indexed value's vector of indices, or its first index in a row.
    pub fn index_part(self, row: u32) -> usize {
        debug_assert!(matches!(self.shape, Shape::Indexed(_)), "{:?} has no index", self.shape);
        (row % self.indices()) as usize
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

    /// The bytes from the start of a row's first access to the end of its last, if they take
    /// `bytes` each and are `step` apart.
    pub fn row_span(self, step: u32, bytes: u32) -> u32 {
        step * (self.row - 1) + bytes
    }

    /// The lanes that share the base with this number.
    pub fn lanes_of_base(self, base: u32) -> Mask {
        if self.shape.has_rows() { FULL >> (LANES - self.row) << (base * self.row) } else { FULL }
    }

    /// Its parts, in order. A varying predicate is one `B32` of bits.
    pub fn parts(self) -> impl Iterator<Item = Part> {
        // The type of its vector, its cells of 32 bits, and its cells of its own type.
        let (vector, words, bases) = match self.shape {
            Shape::Varying if self.ty == Type::Pred => (None, 1, 0),
            Shape::Varying => (Some(self.ty), 0, 0),
            Shape::Linear(_) => (None, 0, self.bases()),
            Shape::Indexed(Indexed { stride: None, .. }) => (Some(Type::B32), 0, self.bases()),
            Shape::Indexed(_) => (None, self.bases(), self.bases()),
        };
        let vector = vector.map(|ty| Part { ty, vector: true, offset: 0 });
        let first_cell = vector.map_or(0, Part::size);
        let cells = (0..words + bases).map(move |cell| Part {
            ty: if cell < words { Type::B32 } else { self.ty },
            vector: false,
            offset: first_cell + CELL * cell,
        });
        vector.into_iter().chain(cells)
    }

    /// The bytes that it takes.
    pub fn size(self) -> u32 {
        self.parts().map(Part::size).sum()
    }

    /// Turns the stored value into one for each lane.
    #[inline(always)]
    pub fn expand(&self, lanes: &mut Lanes) {
        let first_cell = lanes.b64()[0];
        match (self.shape, self.ty) {
            (Shape::Varying, _) => {}
            (shape, Type::B32) if shape.is_uniform() => {
                *lanes.b32_mut() = [first_cell as u32; WARP]
            }
            (shape, Type::B64) if shape.is_uniform() => *lanes.b64_mut() = [first_cell; WARP],
            _ => self.expand_rows(lanes),
        }
    }

    #[inline(never)]
    fn expand_rows(self, lanes: &mut Lanes) {
        match self.shape {
            Shape::Varying => {}
            Shape::Linear(Linear { stride, .. }) => {
                let starts = self.group_starts(lanes, 0, stride);
                match self.ty {
                    Type::Pred => {
                        let holds = |lane: usize| starts[lane / GROUP] as u32 & 1;
                        lanes.set_pred((0..WARP).fold(0, |bits, lane| bits | holds(lane) << lane));
                    }
                    Type::B32 => *lanes.b32_mut() = ramp32(starts, stride),
                    Type::B64 => *lanes.b64_mut() = ramp64(starts, stride),
                }
            }
            Shape::Indexed(Indexed { stride, signed, scale, .. }) => {
                let (indices, first_base) = match stride {
                    None => (*lanes.b32(), CELL_AFTER_INDICES),
                    Some(stride) => {
                        (ramp32(self.group_starts(lanes, 0, stride), stride), self.bases() as usize)
                    }
                };
                let bases = self.group_starts(lanes, first_base, 0);
                *lanes = Lanes::from_b64(|lane| {
                    let index = indices[lane];
                    let extended = if signed { index as i32 as u64 } else { index.into() };
                    bases[lane / GROUP].wrapping_add(extended.wrapping_mul(scale as u64))
                });
            }
        }
    }

    /// What the first lane of each group has, if the rows start at the cells from `first_cell` on.
    #[inline(always)]
    fn group_starts(self, stored: &Lanes, first_cell: usize, stride: i64) -> [u64; GROUPS] {
        std::array::from_fn(|group| {
            // A row's length is a power of two.
            let lane = group * GROUP;
            let row = if self.shape.has_rows() { lane >> self.row.trailing_zeros() } else { 0 };
            let place = lane & (self.row as usize - 1);
            stored.b64()[first_cell + row].wrapping_add((stride as u64).wrapping_mul(place as u64))
        })
    }

    /// The inverse of [`ValueLayout::expand`], for the result of a call, which is varying or the
    /// same along each row. A row with no lane in `mask` gets 0, which any such result can be.
    #[inline(always)]
    pub fn compress(&self, lanes: &mut Lanes, mask: Mask) {
        if self.shape == Shape::Varying {
            return;
        }
        debug_assert!(self.shape.is_row_uniform());
        let all = *lanes;
        for base in 0..self.bases() {
            let lane = (mask & self.lanes_of_base(base)).trailing_zeros() as usize;
            lanes.b64_mut()[base as usize] = if lane < WARP { all.get(self.ty, lane) } else { 0 };
        }
    }
}

/// Lanes that step by `stride` from the start of each group.
#[inline(always)]
fn ramp64(starts: [u64; GROUPS], stride: i64) -> [u64; WARP] {
    let mut lanes = [0; WARP];
    for (group, start) in lanes.chunks_exact_mut(GROUP).zip(starts) {
        for (lane, place) in group.iter_mut().zip(0..) {
            *lane = start.wrapping_add((stride as u64).wrapping_mul(place));
        }
    }
    lanes
}

/// The same in 32 bits.
#[inline(always)]
fn ramp32(starts: [u64; GROUPS], stride: i64) -> [u32; WARP] {
    let mut lanes = [0; WARP];
    for (group, start) in lanes.chunks_exact_mut(GROUP).zip(starts) {
        for (lane, place) in group.iter_mut().zip(0..) {
            *lane = (start as u32).wrapping_add((stride as u32).wrapping_mul(place));
        }
    }
    lanes
}
