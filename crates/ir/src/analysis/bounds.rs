//! What is known of an integer in every lane: an interval, and how many low bits are zero.
//!
//! This is abstract interpretation with widening at loop headers. It never looks at a branch's
//! condition, so a bound holds in idle lanes too. The JIT drops range checks by these bounds, so
//! they must be sound, wrap-around included.

use crate::limits::{self, MAX_BLOCK, MAX_BLOCK_THREADS, MAX_GRID};
use crate::{
    Binary, Compare, Function, Inst, Op, SecondaryMap, Special, Type, Unary, Value, ValueTable,
};

/// The most threads across a [`Geometry::narrow`] grid.
const MAX_NARROW_THREADS: u32 = 1 << 30;

/// The most known zero bits that an access can use: the widest is 32 bytes.
const MAX_ALIGN_BITS: u32 = 5;

/// The launches that a kernel is specialised for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Geometry {
    /// The CTA's size.
    pub block: [u32; 3],
    /// Whether the grid is at most 2³⁰ threads wide, so that the usual global index cannot wrap.
    pub narrow: bool,
}

impl Geometry {
    /// The geometry of a launch, which must be within the [`limits`].
    pub fn new(grid: [u32; 3], block: [u32; 3]) -> Geometry {
        assert!(limits::allows(grid, block), "a launch of {grid:?} blocks of {block:?} threads");
        let width = u64::from(grid[0]) * u64::from(block[0]);
        Geometry { block, narrow: width <= MAX_NARROW_THREADS.into() }
    }

    /// The threads in a CTA.
    pub fn threads(self) -> u32 {
        self.block.iter().product()
    }
}

/// The bounds of a value read as a signed number; a predicate is 0 or 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bound {
    /// The least it can be.
    pub low: i64,
    /// The greatest.
    pub high: i64,
    /// It is a multiple of 2 to this power.
    pub zeros: u32,
}

impl Default for Bound {
    fn default() -> Bound {
        Bound { low: i64::MIN, high: i64::MAX, zeros: 0 }
    }
}

impl Bound {
    /// Any value of a type.
    pub fn any(ty: Type) -> Bound {
        match ty {
            Type::Pred => Bound::between(0, 1),
            Type::B32 => Bound::between(i32::MIN.into(), i32::MAX.into()),
            Type::B64 => Bound::default(),
        }
    }

    fn between(low: i64, high: i64) -> Bound {
        Bound { low, high, zeros: 0 }
    }

    fn exactly(ty: Type, bits: u64) -> Bound {
        let value = if ty == Type::Pred { bits as i64 } else { ty.signed(bits) };
        Bound { low: value, high: value, zeros: value.trailing_zeros() }
    }

    /// The exact ends of a result, which say nothing if it may have wrapped.
    fn wrapping(ty: Type, ends: &[i128], zeros: u32) -> Bound {
        let any = Bound { zeros: zeros.min(64), ..Bound::any(ty) };
        let low = ends.iter().copied().fold(i128::MAX, i128::min);
        let high = ends.iter().copied().fold(i128::MIN, i128::max);
        if low < any.low.into() || high > any.high.into() {
            any
        } else {
            Bound { low: low as i64, high: high as i64, ..any }
        }
    }

    fn union(self, other: Bound) -> Bound {
        Bound {
            low: self.low.min(other.low),
            high: self.high.max(other.high),
            zeros: self.zeros.min(other.zeros),
        }
    }

    /// Widening: what a loop's parameter becomes when it has grown from `old` to this. It could
    /// grow by one, or lose one known zero, in each turn, so go straight to where that would end.
    fn widened(mut self, old: Bound, ty: Type) -> Bound {
        let any = Bound::any(ty);
        if self.low < old.low {
            self.low = if self.non_negative() { 0 } else { any.low };
        }
        if self.high > old.high {
            self.high = any.high;
        }
        if self.zeros < old.zeros {
            self.zeros = self.zeros.min(MAX_ALIGN_BITS);
        }
        self
    }

    /// Whether it is never negative.
    pub fn non_negative(self) -> bool {
        self.low >= 0
    }

    /// Whether it and `offset` are both multiples of `bytes`, a power of two.
    pub fn is_aligned(self, offset: i32, bytes: u32) -> bool {
        self.zeros.min(offset.trailing_zeros()) >= bytes.trailing_zeros()
    }

    /// The bits that may be set.
    pub fn possible_bits(self) -> u64 {
        // A shift by 64 leaves no bits.
        let top = if self.non_negative() {
            u64::MAX.checked_shr(self.high.leading_zeros()).unwrap_or(0)
        } else {
            u64::MAX
        };
        top & u64::MAX.checked_shl(self.zeros).unwrap_or(0)
    }
}

/// The [`Bound`] of each value.
#[derive(Debug)]
pub struct Bounds {
    known: SecondaryMap<Value, Option<Bound>>,
    geometry: Option<Geometry>,
}

impl Bounds {
    /// Analyses a function that is in order. A loop's parameter loses its interval as soon as that
    /// grows.
    pub fn new(function: &Function, geometry: Option<Geometry>) -> Bounds {
        let mut bounds = Bounds { known: SecondaryMap::new(), geometry };
        while bounds.sweep(function) {}
        bounds
    }

    /// Passes once over the blocks, and says whether a loop's parameter has changed.
    fn sweep(&mut self, function: &Function) -> bool {
        let values = &function.values;
        let mut changed = false;
        for (block, data) in &function.blocks {
            for inst in &data.insts {
                self.define(values, inst);
            }
            for edge in data.terminator.edges() {
                let is_back_edge = edge.to <= block;
                for (&param, &arg) in function.blocks[edge.to].params.iter().zip(&edge.args) {
                    let mut new = self.of(values, arg);
                    if let Some(old) = self.known[param] {
                        new = new.union(old);
                        if is_back_edge && new != old {
                            new = new.widened(old, values.ty(param));
                            changed = true;
                        }
                    }
                    self.known[param] = Some(new);
                }
            }
        }
        changed
    }

    /// A value's bound.
    pub fn of(&self, values: &ValueTable, value: Value) -> Bound {
        match values.constant(value) {
            Some(bits) => Bound::exactly(values.ty(value), bits),
            None => self.known[value].unwrap_or(Bound::any(values.ty(value))),
        }
    }

    /// Works out the bounds of an instruction's results.
    pub(crate) fn define(&mut self, values: &ValueTable, inst: &Inst) {
        for &result in &inst.results {
            let ty = values.ty(result);
            let arg = |index: usize| self.of(values, inst.args[index]);
            self.known[result] = match inst.op {
                Op::Special(special) => self.special(special),
                Op::Unary(op) => unary(op, ty, arg(0)),
                Op::Binary(op) => binary(op, ty, arg(0), arg(1)),
                Op::Compare(op) => {
                    compare(op, arg(0), arg(1)).map(|holds| Bound::exactly(ty, holds.into()))
                }
                Op::Select => Some(arg(1).union(arg(2))),
                Op::Load(access) if access.size < 4 => {
                    Some(Bound::between(0, (1 << (8 * access.size)) - 1))
                }
                _ => None,
            };
        }
    }

    fn special(&self, special: Special) -> Option<Bound> {
        // The least and the greatest that the launch can be.
        let min_block = self.geometry.map_or([1; 3], |geometry| geometry.block);
        let max_block = self.geometry.map_or(MAX_BLOCK, |geometry| geometry.block);
        let max_threads = self.geometry.map_or(MAX_BLOCK_THREADS, Geometry::threads);
        let mut max_grid = MAX_GRID;
        if self.geometry.is_some_and(|geometry| geometry.narrow) {
            max_grid[0] = MAX_NARROW_THREADS / max_block[0];
        }

        let along = |size: [u32; 3], axis: u8| size[usize::from(axis)];
        let (low, high) = match special {
            Special::Thread(axis) => (0, along(max_block, axis) - 1),
            Special::BlockSize(axis) => (along(min_block, axis), along(max_block, axis)),
            Special::Block(axis) => (0, along(max_grid, axis) - 1),
            Special::GridSize(axis) => (1, along(max_grid, axis)),
            Special::Lane => (0, 31),
            Special::Warp => (0, (max_threads - 1) / 32),
            _ => return None,
        };
        Some(Bound::between(low.into(), high.into()))
    }
}

/// `None` says that nothing is known.
fn unary(op: Unary, ty: Type, a: Bound) -> Option<Bound> {
    Some(match op {
        Unary::ZeroExtend if !a.non_negative() => Bound { low: 0, high: u32::MAX.into(), ..a },
        Unary::ZeroExtend | Unary::SignExtend => a,
        Unary::Truncate => Bound::wrapping(ty, &[a.low.into(), a.high.into()], a.zeros),
        Unary::CountOnes | Unary::LeadingZeros => Bound::between(0, ty.bits().into()),
        Unary::ToHalf => Bound::between(0, 0xFFFF),
        _ => return None,
    })
}

fn binary(op: Binary, ty: Type, a: Bound, b: Bound) -> Option<Bound> {
    if ty == Type::Pred {
        return None;
    }
    // In 128 bits, no sum or product of the ends can wrap.
    let [al, ah, bl, bh] = [a.low, a.high, b.low, b.high].map(i128::from);
    let common = a.zeros.min(b.zeros);
    let both_non_negative = a.non_negative() && b.non_negative();
    // The second operand, if it is a constant that a shift can take as it is.
    let count = (b.low == b.high && (0..ty.bits().into()).contains(&b.low)).then_some(b.low as u32);
    let ends = |ends: &[i128], zeros: u32| Bound::wrapping(ty, ends, zeros);
    Some(match (op, count) {
        (Binary::Add, _) => ends(&[al + bl, ah + bh], common),
        (Binary::Sub, _) => ends(&[al - bh, ah - bl], common),
        (Binary::Mul, _) => ends(&[al * bl, al * bh, ah * bl, ah * bh], a.zeros + b.zeros),
        (Binary::Shl, Some(count)) => ends(&[al << count, ah << count], a.zeros + count),
        (Binary::Shl, None) => Bound { zeros: a.zeros, ..Bound::any(ty) },
        (Binary::ShrU, Some(count)) if !a.non_negative() => {
            ends(&[0, (ty.ones() >> count).into()], 0)
        }
        (Binary::ShrU | Binary::ShrS, Some(count)) => {
            ends(&[al >> count, ah >> count], a.zeros.saturating_sub(count))
        }
        (Binary::ShrU | Binary::ShrS, None) if a.non_negative() => ends(&[0, ah], 0),
        (Binary::And, _) => {
            // The result is no greater than a side that is not negative.
            let least =
                [a, b].into_iter().filter(|side| side.non_negative()).map(|side| side.high).min();
            Bound {
                zeros: a.zeros.max(b.zeros),
                ..least.map_or(Bound::any(ty), |high| Bound::between(0, high))
            }
        }
        (Binary::Or | Binary::Xor, _) if both_non_negative => {
            ends(&[0, (a.possible_bits() | b.possible_bits()).into()], common)
        }
        (Binary::Or | Binary::Xor, _) => Bound { zeros: common, ..Bound::any(ty) },
        (Binary::MinU, _) if !both_non_negative && b.non_negative() => ends(&[0, bh], common),
        (Binary::MinU | Binary::MaxU, _) if !both_non_negative => return None,
        (Binary::MinS | Binary::MinU, _) => ends(&[al.min(bl), ah.min(bh)], common),
        (Binary::MaxS | Binary::MaxU, _) => ends(&[al.max(bl), ah.max(bh)], common),
        (Binary::DivS | Binary::DivU, _) if a.non_negative() && bl > 0 => {
            ends(&[al / bh, ah / bl], 0)
        }
        (Binary::RemS, _) if a.non_negative() && bl > 0 => ends(&[0, ah.min(bh - 1)], 0),
        (Binary::RemU, _) if bl > 0 => ends(&[0, bh - 1], 0),
        _ => return None,
    })
}

/// The result, if the bounds decide it.
fn compare(op: Compare, a: Bound, b: Bound) -> Option<bool> {
    let decided = |always: bool, never: bool| (always || never).then_some(always);
    match op {
        Compare::LtU | Compare::LeU if !(a.non_negative() && b.non_negative()) => None,
        Compare::LtS | Compare::LtU => decided(a.high < b.low, a.low >= b.high),
        Compare::LeS | Compare::LeU => decided(a.high <= b.low, a.low > b.high),
        Compare::Eq => decided(false, a.high < b.low || b.high < a.low),
        Compare::Ne => decided(a.high < b.low || b.high < a.low, false),
        _ => None,
    }
}
