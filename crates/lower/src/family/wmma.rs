//! `wmma`, as loads, stores and one or two `mma` products.
//!
//! The manual leaves open which lane holds what, but kernels count on it, so fragments are laid out
//! as an H100 does: in the tiles of `mma`. A product with 8 rows and 32 columns is computed as its
//! transpose.

use softwarp_ir::{
    self as ir, Element, MatrixProduct, Numerics, Routine, Space, Special, Tiles, Value, Values,
};
use softwarp_ptx::StateSpace;
use softwarp_ptx::Type::*;
use softwarp_ptx::ast::Operand;

use super::matrix::{self, aligned, is_by_row, read_fragment, register_type};
use crate::Result;
use crate::body::{Address, Cx};
use crate::instruction::Inst;
use crate::math::compute;

#[derive(Clone, Copy, PartialEq)]
enum Role {
    A,
    B,
    Sum,
}

pub(super) fn lower(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    let lower =
        inst.one_of::<super::Handler>(&[("load", load), ("store", store), ("mma", multiply)])?;
    aligned(cx, inst)?;
    lower(cx, inst)
}

/// One matrix of a product, as the warp holds it.
///
/// It is cut into tiles of 8 lines, with four lanes to a line. The lines of A are its rows and
/// those of B its columns. Those of a sum are its rows, unless the product is transposed.
#[derive(Clone, Copy)]
struct Fragment {
    role: Role,
    element: Element,
    shape: [usize; 3],
}

impl Fragment {
    fn new(inst: &Inst<'_>, role: Role, element: Element, shape: [usize; 3]) -> Result<Self> {
        use Element::*;
        let (sources, sums): (&[_], &[_]) = match shape {
            [16, 16, 16] | [32, 8, 16] | [8, 32, 16] => (&[F16, Bf16, S8, U8], &[F16, F32, S32]),
            [16, 16, 8] => (&[Tf32], &[F32]),
            [8, 8, 4] => (&[F64], &[F64]),
            [8, 8, 32] => (&[S4, U4], &[S32]),
            [8, 8, 128] => (&[B1], &[S32]),
            _ => (&[], &[]),
        };
        let exists = if role == Role::Sum { sums } else { sources }.contains(&element);
        if exists {
            Ok(Self { role, element, shape })
        } else {
            Err(inst.invalid("has a shape that does not exist for its types"))
        }
    }

    fn is_transposed(self) -> bool {
        self.shape[..2] == [8, 32]
    }

    fn lines_are_rows(self) -> bool {
        self.role == Role::A || self.role == Role::Sum && !self.is_transposed()
    }

    /// The number of lines, and their length.
    fn size(self) -> (usize, usize) {
        let [m, n, k] = self.shape;
        match self.role {
            Role::A => (m, k),
            Role::B => (n, k),
            Role::Sum => (m.max(n), m.min(n)),
        }
    }

    /// The consecutive elements of a line that one lane holds of a tile.
    fn run(self) -> usize {
        if self.role == Role::Sum { 2 } else { self.element.packed() }
    }

    /// The first line of each tile and how far along them it starts, in the order of the registers.
    fn tiles(self) -> Vec<(usize, usize)> {
        let (lines, length) = self.size();
        let width = 4 * self.run();
        // The right-hand side of `mma` has one tile's lines, and the others have two.
        let is_right = self.role == if self.is_transposed() { Role::A } else { Role::B };
        let block = if is_right { 8 } else { lines.min(16) };
        let mut tiles = Vec::new();
        for first in (0..lines).step_by(block) {
            for along in (0..length).step_by(width) {
                tiles.extend((first..first + block).step_by(8).map(|line| (line, along)));
            }
        }
        tiles
    }

    /// The registers that hold anything new.
    fn distinct(self) -> usize {
        self.tiles().len() * self.run() / self.element.packed()
    }

    /// The registers that PTX names: a source of `f16` is repeated to fill eight.
    fn registers(self) -> usize {
        if self.element == Element::F16 && self.role != Role::Sum { 8 } else { self.distinct() }
    }

    fn read(self, cx: &mut Cx<'_>, operand: &Operand) -> Result<Values> {
        let mut values = read_fragment(cx, operand, self.element, self.registers())?;
        values.truncate(self.distinct());
        Ok(values)
    }
}

/// A fragment's matrix in memory.
struct Stored {
    fragment: Fragment,
    address: Address,
    /// The bytes from one row, or column, to the next.
    pitch: Value,
    /// Whether the fragment's lines run along memory.
    along: bool,
}

impl Stored {
    fn take(
        cx: &mut Cx<'_>,
        inst: &mut Inst<'_>,
        role: Role,
        address: &Operand,
        stride: Option<&Operand>,
    ) -> Result<Self> {
        let by_row = is_by_row(inst)?;
        let shape = matrix::shape(inst)?;
        let space = inst.space(&[StateSpace::Global, StateSpace::Shared]);
        let element = matrix::element(inst, &[F16, BF16, TF32, F32, F64, S8, U8, S4, U4, B1, S32])?;
        let fragment = Fragment::new(inst, role, element, shape)?;
        let along = by_row == fragment.lines_are_rows();
        let (lines, length) = fragment.size();
        let bits = element.bits() as u64;
        if bits < 8 && !along {
            return Err(inst.invalid("needs `.row` for A and `.col` for B"));
        }
        // Without a stride, the rows or columns are packed tight.
        let packed = if along { length } else { lines } as u32;
        let stride = stride
            .map(|stride| cx.read(stride, U32))
            .transpose()?
            .unwrap_or_else(|| cx.b32(packed));
        let pitch = compute(cx, [stride], |[stride]| {
            if bits < 8 { stride >> u64::from((8 / bits).ilog2()) } else { stride * (bits / 8) }
        });
        Ok(Self { fragment, address: cx.address(address, space)?, pitch, along })
    }

    fn bytes(&self, elements: usize) -> u64 {
        (elements * self.fragment.element.bits() / 8) as u64
    }

    /// Each lane's address for an element of a tile, which is `step` past the first of the lane's
    /// run.
    ///
    /// With `turned`, a tile whose lines cross memory is addressed as its transpose, whose lines do
    /// not.
    fn element(
        &self,
        cx: &mut Cx<'_>,
        (line, along): (usize, usize),
        step: usize,
        turned: bool,
    ) -> Address {
        let lane = cx.special(Special::Lane);
        let run = self.fragment.run();
        let ty = self.address.space.address_type();
        // The slow index counts pitches, and the fast one elements.
        let (slow, fast) = if self.along { (line, along + step) } else { (along + step, line) };
        let base = compute(cx, [self.address.base, self.pitch, lane], |[base, pitch, lane]| {
            let own = match self.along || turned {
                true => (lane >> 2) * pitch + (lane & 3) * self.bytes(run),
                false => (lane & 3) * run as u64 * pitch + (lane >> 2) * self.bytes(1),
            };
            base + pitch.resized(ty, false) * slow as u64 + own.resized(ty, false)
        });
        match self.address.offset.checked_add(self.bytes(fast) as i32) {
            Some(offset) => Address { base, offset, ..self.address },
            None => Address { base: cx.plus(base, self.bytes(fast) as i64), ..self.address },
        }
    }

    /// Whether a lane's run in a tile is one access, given that 16-bit tiles can be transposed in
    /// registers.
    fn moves_runs(&self) -> bool {
        self.along || self.fragment.element.bits() == 16
    }

    /// The size of a register, and how many hold a run.
    fn words(&self) -> (u32, usize) {
        let element = self.fragment.element;
        (element.bits().max(32) as u32 / 8, self.fragment.run() / element.packed())
    }

    fn load_tile(&self, cx: &mut Cx<'_>, tile: (usize, usize)) -> Values {
        if self.moves_runs() {
            let at = self.element(cx, tile, 0, true);
            let (size, count) = self.words();
            let words = cx.load(at.access(size, count), at.base);
            return if self.along { words } else { cx.routine(Routine::Transpose, &words) };
        }
        // Across memory, each element is a load of its own. Bytes are then packed into a register.
        let load = |step| {
            let at = self.element(cx, tile, step, false);
            cx.load(at.access(self.bytes(1) as u32, 1), at.base)[0]
        };
        let elements: Values = (0..self.fragment.run()).map(load).collect();
        match elements[..] {
            [a, b, c, d] => Values::from_slice(&[compute(cx, [a, b, c, d], |[a, b, c, d]| {
                a | b << 8 | c << 16 | d << 24
            })]),
            _ => elements,
        }
    }

    /// Loads 16-bit sources from shared memory as `ldmatrix` does, which is also what a GPU does.
    fn load_by_rows(&self, cx: &mut Cx<'_>, tiles: &[(usize, usize)]) -> Values {
        let lane = cx.special(Special::Lane);
        let base = compute(cx, [self.address.base, self.pitch, lane], |[base, pitch, lane]| {
            // A byte for each tile, from which each lane picks that of its own.
            let table = |part: fn(&(usize, usize)) -> usize| {
                tiles.iter().rev().fold(0, |bytes, tile| bytes << 8 | part(tile) as u64)
            };
            let [line, along] = [table(|tile| tile.0), table(|tile| tile.1)]
                .map(|table| lane.constant(ir::Type::B32, table) >> (lane & 24) & 0xFF);
            let (slow, fast) = if self.along { (line, along) } else { (along, line) };
            base + (slow + (lane & 7)) * pitch + fast * 2
        });
        matrix::load_tiles(
            cx,
            Tiles { count: tiles.len() as u8, transposed: !self.along },
            Address { base, ..self.address },
        )
    }

    fn store_tile(&self, cx: &mut Cx<'_>, tile: (usize, usize), words: &[Value]) {
        if self.moves_runs() {
            let at = self.element(cx, tile, 0, true);
            let (size, count) = self.words();
            let words =
                if self.along { words.into() } else { cx.routine(Routine::Transpose, words) };
            return cx.store(at.access(size, count), at.base, &words);
        }
        for (step, &word) in words.iter().enumerate() {
            let at = self.element(cx, tile, step, false);
            cx.store(at.access(self.bytes(1) as u32, 1), at.base, &[word]);
        }
    }
}

fn load(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    let role = inst.one_of(&[("a", Role::A), ("b", Role::B), ("c", Role::Sum)])?;
    let ([d, address], stride) = inst.args_and_optional()?;
    let stored = Stored::take(cx, inst, role, address, stride)?;
    let fragment = stored.fragment;
    let tiles = stored.fragment.tiles();
    let values: Values = if stored.address.space == Space::Shared
        && role != Role::Sum
        && fragment.element.bits() == 16
    {
        tiles.chunks(4).flat_map(|tiles| stored.load_by_rows(cx, tiles)).collect()
    } else {
        tiles.iter().flat_map(|&tile| stored.load_tile(cx, tile)).collect()
    };
    let values: Values = values.iter().copied().cycle().take(fragment.registers()).collect();
    cx.write_vector(d, register_type(fragment.element), &values)
}

fn store(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    inst.require("d")?;
    let ([address, values], stride) = inst.args_and_optional()?;
    let stored = Stored::take(cx, inst, Role::Sum, address, stride)?;
    let values = stored.fragment.read(cx, values)?;
    for (tile, words) in stored.fragment.tiles().into_iter().zip(values.chunks(stored.words().1)) {
        stored.store_tile(cx, tile, words);
    }
    Ok(())
}

fn multiply(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    let a_by_row = is_by_row(inst)?;
    let b_by_row = is_by_row(inst)?;
    let shape = matrix::shape(inst)?;
    let [a, b, c, d] = if inst.form.types().count() == 2 {
        let d = matrix::element(inst, &[F16, F32])?;
        let c = matrix::element(inst, &[F16, F32])?;
        // Floats could once be `.satfinite`.
        if cx.module.version() < (6, 5) && inst.has("satfinite") {
            return Err(inst.unsupported());
        }
        [Element::F16, Element::F16, c, d]
    } else {
        match matrix::elements(inst)? {
            [Element::F16, ..] => {
                return Err(
                    inst.invalid("names only the types of D and C where A and B are `.f16`")
                );
            }
            [a, b, ..] if a != b => return Err(inst.invalid("needs the same type for A and B")),
            elements => elements,
        }
    };
    if a.bits() < 8 && (!a_by_row || b_by_row) {
        return Err(inst.invalid("needs `.row.col`"));
    }
    let variant = matrix::variant(inst, a)?;
    let operands = inst.args::<4>()?;
    let mut read =
        |role, element, operand| Fragment::new(inst, role, element, shape)?.read(cx, operand);
    let left = read(Role::A, a, &operands[1])?;
    let right = read(Role::B, b, &operands[2])?;
    let sums = read(Role::Sum, c, &operands[3])?;
    let (left, right) = if Fragment::new(inst, Role::Sum, d, shape)?.is_transposed() {
        (right, left)
    } else {
        (left, right)
    };

    let form = MatrixProduct {
        m: shape[0].max(shape[1]).min(16) as u8,
        k: shape[2] as u16,
        a,
        b,
        c,
        d,
        variant,
        sparse: None,
        numerics: cx.numerics(),
    };
    let [left_count, right_count, sum_count, _] = form.registers();
    // One side has a part for each product, and the other is shared by both.
    let parts = left
        .chunks(left_count)
        .cycle()
        .zip(right.chunks(right_count).cycle())
        .zip(sums.chunks(sum_count));
    let results: Values =
        parts.flat_map(|((left, right), sums)| product(cx, form, left, right, sums)).collect();
    cx.write_vector(&operands[0], register_type(d), &results)
}

/// One `mma` product, from the registers of A, B and C to those of D.
fn product(cx: &mut Cx<'_>, form: MatrixProduct, a: &[Value], b: &[Value], c: &[Value]) -> Values {
    if form.a == Element::Tf32 && form.numerics == Numerics::Exact {
        // NVIDIA's assembler makes two products of it, each of which cuts its sum.
        let step = Routine::MatrixProduct(MatrixProduct { k: 4, ..form });
        let partial = cx.routine(step, &[&a[..2], &b[..1], c].concat());
        return cx.routine(step, &[&a[2..], &b[1..], &partial].concat());
    }
    cx.routine(Routine::MatrixProduct(form), &[a, b, c].concat())
}
