//! `mma`, and the instructions that move its fragments: `ldmatrix`, `stmatrix` and `movmatrix`.

use softwarp_ir::{
    Compare, Element, MatrixProduct, Note, Routine, Space, Special, Tiles, Value, Values, Variant,
};
use softwarp_ptx::StateSpace;
use softwarp_ptx::Type::{self, *};
use softwarp_ptx::ast::Operand;

use super::Handler;
use crate::Result;
use crate::body::{Address, Cx};
use crate::instruction::{Form, Inst};
use crate::math::rounding::ROUNDINGS;

pub(super) fn handler(form: &Form) -> Option<Handler> {
    // Block scaling, the 4- and 6-bit floats, and tiles of bytes came after sm_90.
    let is_later = |word: &str| {
        word.starts_with("kind::") || matches!(word, "block_scale" | "m16n16" | "m8n16" | "m16n8")
    };
    Some(match &*form.opcode {
        "mma" | "ldmatrix" | "stmatrix" if form.modifiers().any(is_later) => super::unsupported,
        "mma" => multiply,
        "ldmatrix" => load,
        "stmatrix" => store,
        "movmatrix" => transpose,
        "wmma" => super::wmma::lower,
        _ => return None,
    })
}

const ELEMENTS: [(Type, Element); 13] = [
    (F64, Element::F64),
    (F32, Element::F32),
    (TF32, Element::Tf32),
    (F16, Element::F16),
    (BF16, Element::Bf16),
    (E4M3, Element::E4m3),
    (E5M2, Element::E5m2),
    (S32, Element::S32),
    (S8, Element::S8),
    (U8, Element::U8),
    (S4, Element::S4),
    (U4, Element::U4),
    (B1, Element::B1),
];

/// Takes the next type, which must be one of `allowed`.
pub(super) fn element(inst: &mut Inst<'_>, allowed: &[Type]) -> Result<Element> {
    let ty = inst.ty(allowed)?;
    let found = ELEMENTS.iter().find(|(known, _)| *known == ty);
    found
        .map(|&(_, element)| element)
        .ok_or_else(|| inst.invalid(format!("has no matrices of `{ty}`")))
}

/// Takes a shape such as `.m16n8k16`.
pub(super) fn shape(inst: &mut Inst<'_>) -> Result<[usize; 3]> {
    let read = |word: &str| {
        let (m, rest) = word.strip_prefix('m')?.split_once('n')?;
        let (n, k) = rest.split_once('k')?;
        Some([m.parse().ok()?, n.parse().ok()?, k.parse().ok()?])
    };
    inst.take(read).ok_or_else(|| inst.invalid("needs a shape, such as `.m16n8k16`"))
}

/// Takes `.row` or `.col`, and says whether it was `.row`.
pub(super) fn is_by_row(inst: &mut Inst<'_>) -> Result<bool> {
    inst.one_of(&[("row", true), ("col", false)])
}

/// Takes `.sync.aligned`. Before PTX 6.3, the second went without saying.
pub(super) fn aligned(cx: &Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    inst.require("sync")?;
    if inst.flag("aligned") || cx.module.version() < (6, 3) {
        Ok(())
    } else {
        inst.require("aligned")
    }
}

/// Takes the types of D, A, B and C, and gives those of A, B, C and D.
pub(super) fn elements(inst: &mut Inst<'_>) -> Result<[Element; 4]> {
    use Element as E;
    let d = element(inst, &[F16, F32, F64, S32])?;
    let sources: &[Type] = match d {
        E::F16 => &[F16, E4M3, E5M2],
        E::F32 => &[F16, BF16, TF32, E4M3, E5M2],
        E::F64 => &[F64],
        _ => &[S8, U8, S4, U4, B1],
    };
    let a = element(inst, sources)?;
    let (b, c): (&[Type], &[Type]) = match a {
        E::F16 => (&[F16], &[F16, F32]),
        E::E4m3 | E::E5m2 => (&[E4M3, E5M2], &[F16, F32]),
        E::Bf16 => (&[BF16], &[F32]),
        E::Tf32 => (&[TF32], &[F32]),
        E::F64 => (&[F64], &[F64]),
        E::S8 | E::U8 => (&[S8, U8], &[S32]),
        E::S4 | E::U4 => (&[S4, U4], &[S32]),
        _ => (&[B1], &[S32]),
    };
    Ok([a, element(inst, b)?, element(inst, c)?, d])
}

/// Takes the modifiers that say how products of such elements are summed.
pub(super) fn variant(inst: &mut Inst<'_>, a: Element) -> Result<Variant> {
    Ok(match a {
        Element::F64 => inst.choice(&ROUNDINGS).flatten().map_or(Variant::Plain, Variant::Rounded),
        Element::B1 => inst
            .require("popc")
            .and(inst.one_of(&[("and", Variant::Plain), ("xor", Variant::Xor)]))?,
        Element::S8 | Element::U8 | Element::S4 | Element::U4 if inst.flag("satfinite") => {
            Variant::Saturating
        }
        _ => Variant::Plain,
    })
}

/// The type of the registers that hold such elements.
pub(super) fn register_type(element: Element) -> Type {
    match element {
        Element::F64 => F64,
        Element::F32 => F32,
        Element::S32 => S32,
        _ => B32,
    }
}

fn multiply(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    let is_sparse = inst.any(&["sp", "sp::ordered_metadata"]).is_some();
    aligned(cx, inst)?;
    let [m, n, k] = shape(inst)?;
    let [a, b, c, d] = elements(inst)?;
    let a_by_row = is_by_row(inst)?;
    let b_by_row = is_by_row(inst)?;
    let in_quads = [m, n, k] == [8, 8, 4] && a == Element::F16 && !is_sparse;
    // A tile is as wide as one register of each of four lanes.
    let tiles = if k % (4 * a.packed()) == 0 { k / (4 * a.packed()) } else { 0 };
    // Counted in tiles along K, nearly all types have the same shapes.
    let exists = match (m, n, a) {
        (16, 8, Element::F64 | Element::B1) if is_sparse => false,
        (16, 8, Element::E4m3 | Element::E5m2) if is_sparse => tiles == 4 && d == Element::F32,
        (16, 8, _) if is_sparse => matches!(tiles, 2 | 4),
        (16, 8, _) => matches!(tiles, 1 | 2) || tiles == 4 && a == Element::F64,
        (8, 8, _) => {
            in_quads || !is_sparse && tiles == 1 && matches!(d, Element::F64 | Element::S32)
        }
        _ => false,
    };
    if !exists {
        return Err(inst.invalid("has a shape that does not exist for its types"));
    } else if !in_quads && (!a_by_row || b_by_row) {
        return Err(inst.invalid("needs `.row.col`"));
    } else if c != d && !(in_quads && d == Element::F32) {
        return Err(inst.invalid("needs the same type for C and D"));
    }
    let variant = if in_quads {
        Variant::Quads { a_by_column: !a_by_row, b_by_row }
    } else {
        variant(inst, a)?
    };
    inst.finish()?;

    let operands: &[_] = if is_sparse { inst.args::<6>()? } else { inst.args::<4>()? };
    // The metadata fills one, two or all four of the lanes of a row, and the selector says which.
    let holders = tiles as i64 / if a.bits() >= 16 { 2 } else { 1 };
    let sparse =
        operands.get(5).map(|selector| cx.immediate(selector, 0..=4 / holders - 1)).transpose()?;
    let form = MatrixProduct {
        m: m as u8,
        k: k as u16,
        a,
        b,
        c,
        d,
        variant,
        sparse: sparse.map(|selector| selector as u8),
        numerics: cx.numerics(),
    };
    let mut args = Values::new();
    for ((operand, element), count) in operands[1..].iter().zip([a, b, c]).zip(form.registers()) {
        args.extend(read_fragment(cx, operand, element, count)?);
    }
    args.extend(operands.get(4).map(|metadata| cx.read(metadata, B32)).transpose()?);
    let results = cx.routine(Routine::MatrixProduct(form), &args);
    cx.write_vector(&operands[0], register_type(d), &results)
}

/// Reads the `count` registers of a fragment.
pub(super) fn read_fragment(
    cx: &mut Cx<'_>,
    operand: &Operand,
    element: Element,
    count: usize,
) -> Result<Values> {
    cx.read_vector(operand, register_type(element), count)
}

/// Takes the modifiers of `ldmatrix` or `stmatrix`, and reads its address.
fn tiles_at(cx: &mut Cx<'_>, inst: &mut Inst<'_>, address: &Operand) -> Result<(Tiles, Address)> {
    aligned(cx, inst)?;
    inst.require("m8n8")?;
    let tiles = Tiles {
        count: inst.one_of(&[("x1", 1), ("x2", 2), ("x4", 4)])?,
        transposed: inst.flag("trans"),
    };
    let space = inst.space(&[StateSpace::Shared]);
    inst.ty(&[B16])?;
    Ok((tiles, cx.shared_address(address, space)?))
}

/// Whether a lane's address is that of a row. The others may be anything.
fn names_a_row(cx: &mut Cx<'_>, tiles: Tiles) -> Value {
    let lane = cx.special(Special::Lane);
    cx.compare_imm(Compare::LtU, lane, 8 * u64::from(tiles.count))
}

/// Loads the fragments of tiles, whose rows the first lanes name.
pub(super) fn load_tiles(cx: &mut Cx<'_>, tiles: Tiles, address: Address) -> Values {
    if address.space == Space::Shared {
        return cx.routine(Routine::LoadTiles(tiles, address.offset), &[address.base]);
    }
    let words = load_rows(cx, tiles, address);
    cx.routine(Routine::RowsToFragments(tiles), &words)
}

/// Has each lane that names a row of a tile read it whole. The others get zeros.
pub(super) fn load_rows(cx: &mut Cx<'_>, tiles: Tiles, address: Address) -> Values {
    if tiles.count == 4 {
        return cx.load(address.access(4, 4), address.base);
    }
    let zero = cx.b32(0);
    let vars = [(); 4].map(|()| cx.holding(zero));
    let wanted = names_a_row(cx, tiles);
    cx.only_if(wanted, |cx| {
        let words = cx.load(address.access(4, 4), address.base);
        for (&var, word) in vars.iter().zip(words) {
            cx.set(var, word);
        }
    });
    vars.iter().map(|&var| cx.get(var)).collect()
}

fn load(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    let [d, address] = inst.args()?;
    let (tiles, address) = tiles_at(cx, inst, address)?;
    if tiles.count < 4 && cx.module.syntax.architecture() < 80 {
        cx.note_about(Note::UnusedRow(address.access(4, 4)), &[address.base]);
    }
    let fragments = load_tiles(cx, tiles, address);
    cx.write_vector(d, B32, &fragments)
}

fn store(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    let [address, fragments] = inst.args()?;
    let (tiles, address) = tiles_at(cx, inst, address)?;
    let fragments = cx.read_vector(fragments, B32, tiles.count.into())?;
    let words = cx.routine(Routine::FragmentsToRows(tiles), &fragments);
    let wanted = names_a_row(cx, tiles);
    cx.only_if(wanted, |cx| cx.store(address.access(4, 4), address.base, &words));
    Ok(())
}

fn transpose(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    aligned(cx, inst)?;
    inst.require("m8n8")?;
    inst.require("trans")?;
    inst.ty(&[B16])?;
    let [d, a] = inst.args()?;
    let a = cx.read(a, B32)?;
    let result = cx.routine(Routine::Transpose, &[a])[0];
    cx.write(d, B32, result)
}
