//! How each value differs between the lanes of a warp.
//!
//! A warp is cut into rows: one row, or one for each `%tid.y` in a CTA 8 or 16 threads wide.
//! Every shape is exact, wrap-around included. Where extending a strided index might wrap, the
//! shape keeps the index apart, and the access that uses it tests for that.

use super::{Bounds, Divergence, Flow, Geometry};
use crate::{
    Barrier, Binary, Collective, Function, Inst, Kernel, Op, SecondaryMap, Space, Special,
    Terminator, Type, Unary, Value, ValueTable,
};

/// `base + stride × (the lane's place in its row)`
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Linear {
    /// Whether each row has a base of its own.
    pub rows: bool,
    /// The step from lane to lane.
    pub stride: i64,
    /// Each base is a multiple of 2 to this power.
    pub zeros: u32,
}

/// `base + scale × extend(index)`: 64 bits from a 32-bit index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Indexed {
    /// Whether each row has a base of its own, and a first index if there is a stride.
    pub rows: bool,
    /// The index's step from lane to lane, or `None` if it is arbitrary.
    pub stride: Option<i64>,
    /// Whether the index is extended with its sign.
    pub signed: bool,
    /// What the index is multiplied by.
    pub scale: i64,
}

/// How a value differs between lanes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// By a constant step, which may be 0.
    Linear(Linear),
    /// Through an index.
    Indexed(Indexed),
    /// In any way.
    Varying,
}

impl Shape {
    /// The same in every lane.
    pub const UNIFORM: Shape = Shape::row_uniform(false);

    /// The same along each row.
    pub const fn row_uniform(rows: bool) -> Shape {
        Shape::Linear(Linear { rows, stride: 0, zeros: 0 })
    }

    /// Whether it is the same in every lane.
    pub fn is_uniform(self) -> bool {
        self.is_row_uniform() && !self.has_rows()
    }

    /// Whether it is the same along each row.
    pub fn is_row_uniform(self) -> bool {
        matches!(self, Shape::Linear(Linear { stride: 0, .. }))
    }

    /// Whether rows have bases of their own.
    pub fn has_rows(self) -> bool {
        matches!(
            self,
            Shape::Linear(Linear { rows: true, .. }) | Shape::Indexed(Indexed { rows: true, .. })
        )
    }

    /// The same shape, with a base for each row if `more` is set.
    fn with_rows(self, more: bool) -> Shape {
        match self {
            Shape::Linear(linear) => Shape::Linear(Linear { rows: linear.rows | more, ..linear }),
            Shape::Indexed(indexed) => {
                Shape::Indexed(Indexed { rows: indexed.rows | more, ..indexed })
            }
            Shape::Varying => self,
        }
    }

    /// The best shape that describes both.
    fn join(self, other: Shape) -> Shape {
        match (self.with_rows(other.has_rows()), other.with_rows(self.has_rows())) {
            (Shape::Linear(a), Shape::Linear(b)) if a.stride == b.stride => {
                Shape::Linear(Linear { zeros: a.zeros.min(b.zeros), ..a })
            }
            (a, b) if a == b => a,
            _ => Shape::Varying,
        }
    }
}

impl Geometry {
    /// The lanes in a row of a warp.
    pub fn row(self) -> u32 {
        if matches!(self.block[0], 8 | 16) && self.threads() > self.block[0] {
            self.block[0]
        } else {
            32
        }
    }

    /// Whether `%tid.x` counts up along each row, and the other axes stay the same.
    pub fn regular(self) -> bool {
        self.block[0].is_multiple_of(self.row()) || self.threads() == self.block[0]
    }
}

/// The [`Shape`] of each value, for one geometry or for any.
#[derive(Debug)]
pub struct Shapes {
    /// What divergent branches do.
    pub divergence: Divergence,
    /// The values' bounds.
    pub bounds: Bounds,
    known: SecondaryMap<Value, Option<Shape>>,
    geometry: Option<Geometry>,
    /// The lanes in a row.
    row: i64,
    has_local_memory: bool,
}

impl Shapes {
    /// Analyses a kernel, starting from the hope that loops keep every shape.
    pub fn new(kernel: &Kernel, flow: &Flow, geometry: Option<Geometry>) -> Shapes {
        let function = &kernel.body;
        let mut shapes = Shapes {
            divergence: Divergence::default(),
            bounds: Bounds::new(function, geometry),
            known: SecondaryMap::new(),
            geometry,
            row: geometry.map_or(32, Geometry::row).into(),
            has_local_memory: kernel.local_size > 0 || kernel.uses_stack,
        };
        while shapes.sweep(function, flow) {}
        shapes
    }

    /// Passes once over the blocks, and says whether a loop's parameter has changed.
    fn sweep(&mut self, function: &Function, flow: &Flow) -> bool {
        let values = &function.values;
        let mut again = false;
        for (block, data) in &function.blocks {
            // Lanes that came by different edges have had their parameters from different values.
            if self.divergence.joins(block) {
                for &param in &data.params {
                    self.known[param] = Some(Shape::Varying);
                }
            }
            for inst in &data.insts {
                let shape = self.transfer(values, inst);
                for &result in &inst.results {
                    self.known[result] = Some(shape);
                }
            }
            if let Terminator::Branch(condition, _) = data.terminator
                && !self.of(values, condition).is_uniform()
                && !self.divergence.splits(block)
            {
                self.divergence.split(function, flow, block);
            }
            for edge in data.terminator.edges() {
                for (&param, &arg) in function.blocks[edge.to].params.iter().zip(&edge.args) {
                    let old = self.known[param];
                    let arg = self.of(values, arg);
                    self.known[param] = Some(old.map_or(arg, |old| old.join(arg)));
                    again |= edge.to <= block && self.known[param] != old;
                }
            }
        }
        again
    }

    /// A value's shape.
    pub fn of(&self, values: &ValueTable, value: Value) -> Shape {
        // Only constants have no entry. The base of a row-uniform value is the value, so the bounds
        // know its zeros.
        match self.known[value].unwrap_or(Shape::UNIFORM) {
            Shape::Linear(Linear { rows, stride: 0, .. }) => Shape::Linear(Linear {
                rows,
                stride: 0,
                zeros: self.bounds.of(values, value).zeros,
            }),
            shape => shape,
        }
    }

    /// The low bits that tell a row's lanes apart, if they are zero in its base.
    fn lane_bits(&self, linear: Linear) -> Option<u64> {
        let span = u64::try_from(linear.stride.checked_mul(self.row - 1)?).ok()?;
        let width = 64 - span.leading_zeros();
        (width <= linear.zeros.min(31))
            .then(|| ((1 << width) - 1) & (u64::MAX << linear.stride.trailing_zeros().min(63)))
    }

    /// Whether a 32-bit value, read as signed or as unsigned, steps along each row without
    /// wrapping.
    pub fn never_wraps(&self, values: &ValueTable, value: Value, signed: bool) -> bool {
        let Shape::Linear(linear) = self.of(values, value) else { return false };
        let bound = self.bounds.of(values, value);
        // A step that wrapped would land at least 2³² less the stride away, which the bounds may
        // forbid.
        let bounded = (signed || bound.non_negative())
            && bound.high - bound.low + linear.stride.abs() < 1 << 32;
        // Or else the steps only fill in bits that are zero in the base, and so never carry.
        bounded || self.lane_bits(linear).is_some()
    }

    /// The shape of an instruction's results.
    fn transfer(&self, values: &ValueTable, inst: &Inst) -> Shape {
        let arg = |index: usize| self.of(values, inst.args[index]);
        let row_uniform = inst.args.iter().all(|&value| self.of(values, value).is_row_uniform());
        let rows = inst.args.iter().any(|&value| self.of(values, value).has_rows());
        let uniform_if = |holds: bool| if holds { Shape::UNIFORM } else { Shape::Varying };
        match inst.op {
            Op::Special(special) => self.special(special),
            op if op.is_pure() && row_uniform => Shape::row_uniform(rows),
            Op::Unary(op) => self.unary(values, op, inst.args[0]),
            Op::Binary(op) => self.binary(
                op,
                values.ty(inst.args[0]),
                arg(0),
                arg(1),
                values.constant(inst.args[1]),
            ),
            Op::Select if arg(0).is_row_uniform() => arg(1).join(arg(2)).with_rows(rows),
            // At one local address, each lane has its own value.
            Op::Load(access)
                if access.space == Space::Local
                    || access.space == Space::Generic && self.has_local_memory =>
            {
                Shape::Varying
            }
            Op::Load(_) if row_uniform => Shape::row_uniform(rows),
            Op::ActiveMask => Shape::UNIFORM,
            Op::Barrier { kind: Barrier::Count, .. } => uniform_if(arg(0).is_uniform()),
            Op::Collective(Collective::Ballot | Collective::Reduce(_)) => {
                uniform_if(arg(0).is_uniform())
            }
            Op::Collective(Collective::Shuffle) => {
                uniform_if(arg(0).is_uniform() && arg(2).is_uniform())
            }
            _ => Shape::Varying,
        }
    }

    fn special(&self, special: Special) -> Shape {
        let regular = self.geometry.is_some_and(Geometry::regular);
        // A row's first lane, and its first thread, are multiples of its length.
        let zeros = self.row.trailing_zeros();
        match special {
            Special::Lane => Shape::Linear(Linear { rows: self.row < 32, stride: 1, zeros }),
            Special::Thread(0) if regular => {
                Shape::Linear(Linear { rows: false, stride: 1, zeros })
            }
            Special::Thread(_) if regular => Shape::row_uniform(self.row < 32),
            Special::Thread(_) => Shape::Varying,
            _ => Shape::UNIFORM,
        }
    }

    fn unary(&self, values: &ValueTable, op: Unary, operand: Value) -> Shape {
        let signed = op == Unary::SignExtend;
        match (op, self.of(values, operand)) {
            (Unary::Truncate, Shape::Linear(linear)) => {
                Shape::Linear(Linear { stride: (linear.stride as i32).into(), ..linear })
            }
            (
                Unary::Truncate,
                Shape::Indexed(Indexed { rows, stride: Some(stride), scale, .. }),
            ) => Shape::Linear(Linear {
                rows,
                stride: (stride.wrapping_mul(scale) as i32).into(),
                zeros: 0,
            }),
            (Unary::SignExtend | Unary::ZeroExtend, shape) => match shape {
                Shape::Linear(_) if self.never_wraps(values, operand, signed) => shape,
                // The index is kept apart, and an access tests whether it has wrapped.
                Shape::Linear(Linear { rows, stride, .. }) => {
                    Shape::Indexed(Indexed { rows, stride: Some(stride), signed, scale: 1 })
                }
                _ => Shape::Indexed(Indexed { rows: false, stride: None, signed, scale: 1 }),
            },
            _ => Shape::Varying,
        }
    }

    /// `constant` is the value of `b`, if it is known.
    fn binary(&self, op: Binary, ty: Type, a: Shape, b: Shape, constant: Option<u64>) -> Shape {
        let wrapped = |stride: i64| ty.signed(stride as u64);
        // What the first operand is multiplied by, if that is what happens.
        let factor = match op {
            Binary::Mul => constant,
            Binary::Shl => {
                constant.filter(|&count| count < ty.bits().into()).map(|count| 1 << count)
            }
            _ => None,
        };
        match (op, a, b, factor) {
            (Binary::Add | Binary::Sub, Shape::Linear(x), Shape::Linear(y), _) => {
                let stride = if op == Binary::Add {
                    x.stride.wrapping_add(y.stride)
                } else {
                    x.stride.wrapping_sub(y.stride)
                };
                Shape::Linear(Linear {
                    rows: x.rows | y.rows,
                    stride: wrapped(stride),
                    zeros: x.zeros.min(y.zeros),
                })
            }
            (Binary::Add | Binary::Sub, Shape::Indexed(_), _, _) if b.is_row_uniform() => {
                a.with_rows(b.has_rows())
            }
            (Binary::Add, _, Shape::Indexed(_), _) if a.is_row_uniform() => {
                b.with_rows(a.has_rows())
            }
            (_, Shape::Linear(x), _, Some(factor)) => {
                let zeros = (x.zeros + factor.trailing_zeros()).min(64);
                Shape::Linear(Linear {
                    stride: wrapped(x.stride.wrapping_mul(factor as i64)),
                    zeros,
                    ..x
                })
            }
            (_, Shape::Indexed(x), _, Some(factor)) => {
                Shape::Indexed(Indexed { scale: x.scale.wrapping_mul(factor as i64), ..x })
            }
            // These take a thread's index apart into its warp and its lane.
            (Binary::And | Binary::ShrU | Binary::ShrS, Shape::Linear(x), ..) => {
                match (op, self.lane_bits(x), constant) {
                    (Binary::And, Some(bits), Some(mask)) if mask & bits == bits => a,
                    (Binary::And, Some(bits), Some(mask)) if mask & bits == 0 => {
                        Shape::row_uniform(x.rows)
                    }
                    (Binary::ShrU | Binary::ShrS, Some(bits), Some(count))
                        if bits >> count.min(63) == 0 =>
                    {
                        Shape::row_uniform(x.rows)
                    }
                    _ => Shape::Varying,
                }
            }
            _ => Shape::Varying,
        }
    }
}
