//! Texture and surface instructions. Their work is done by routines; this file sorts out their
//! operands.

use softwarp_ir::{
    Boundary, Detail, Geometry, Property, Reduction, Routine, SurfaceAccess, TextureRead, Unary,
    Value, Values,
};
use softwarp_ptx::Type::{self, *};
use softwarp_ptx::ast::{Constant, Operand, OperandKind};

use super::Handler;
use crate::Result;
use crate::body::Cx;
use crate::instruction::{Form, Inst};
use crate::math::compute;

pub(super) fn handler(form: &Form) -> Option<Handler> {
    Some(match &*form.opcode {
        // Only graphics APIs can make a multisampled texture.
        "tex" if form.modifiers().any(|word| word.ends_with("2dms")) => super::unsupported,
        "tex" | "tld4" => read_texture,
        "txq" | "suq" => query,
        "suld" => load_surface,
        "sust" => store_surface,
        "sured" => reduce_surface,
        _ => return None,
    })
}

/// Each geometry, and whether it is layered. Surfaces have the first five, and gathers the last
/// four.
const GEOMETRIES: [(&str, (Geometry, bool)); 7] = [
    ("1d", (Geometry::D1, false)),
    ("3d", (Geometry::D3, false)),
    ("a1d", (Geometry::D1, true)),
    ("2d", (Geometry::D2, false)),
    ("a2d", (Geometry::D2, true)),
    ("cube", (Geometry::Cube, false)),
    ("acube", (Geometry::Cube, true)),
];

/// Reads the first `count` words of a vector, which may be padded to four. A register may have any
/// 32-bit type, and `ty` says only how a decimal literal is meant.
fn words(cx: &mut Cx<'_>, operand: &Operand, count: usize, ty: Type) -> Result<Values> {
    let length = cx.length(operand);
    if length < count || !matches!(length, 1 | 2 | 4) {
        return Err(cx.misfit(
            operand,
            &format!("must have {} elements here, not {length}", count.next_power_of_two()),
        ));
    }
    let mut values = match operand.kind {
        OperandKind::Name(_) => cx.read_vector(operand, B32, length)?,
        _ => {
            let is_decimal =
                |element: &Operand| matches!(element.kind, OperandKind::Constant(Constant::F64(_)));
            let elements = cx.elements(operand).iter();
            elements
                .map(|element| cx.read(element, if is_decimal(element) { ty } else { B32 }))
                .collect::<Result<_>>()?
        }
    };
    values.truncate(count);
    Ok(values)
}

fn read_texture(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    let channels = [("r", 0), ("g", 1), ("b", 2), ("a", 3)];
    let gather = if inst.opcode == "tld4" { Some(inst.one_of(&channels)?) } else { None };
    let ways = [("base", Detail::Base), ("level", Detail::Level), ("grad", Detail::Gradients)];
    let detail = if gather.is_none() { inst.choice(&ways) } else { None };
    let (geometry, layered) = inst.one_of(&GEOMETRIES[if gather.is_some() { 3 } else { 0 }..])?;
    let ty =
        inst.ty(if gather.is_some() { &[U32, S32, F32] } else { &[U32, S32, F32, F16, F16x2] })?;
    inst.require(if ty == F16x2 { "v2" } else { "v4" })?;
    let coordinate_type =
        inst.ty(if gather.is_some() || geometry == Geometry::Cube { &[F32] } else { &[F32, S32] })?;
    inst.finish()?;

    let detail = detail.unwrap_or(Detail::Base);
    let axes = geometry.coordinates();
    // How many operands choose the mipmap level.
    let details = match detail {
        Detail::Base => 0,
        Detail::Level => 1,
        Detail::Gradients => 2,
    };
    let Some(([d, place], rest)) =
        inst.operands.split_first_chunk().filter(|(_, rest)| rest.len() >= details)
    else {
        return Err(inst.invalid(format!(
            "takes at least {} operands, not {}",
            2 + details,
            inst.operands.len()
        )));
    };
    let inside = cx.bracketed(place)?;
    let Some((coordinates, handles @ ([_] | [_, _]))) = inside.split_last() else {
        return Err(cx.misfit(place, "must hold a texture, perhaps a sampler, and coordinates"));
    };
    let mut args: Values = handles.iter().map(|handle| cx.handle(handle)).collect::<Result<_>>()?;
    args.extend(words(cx, coordinates, usize::from(layered) + axes, coordinate_type)?);
    for operand in &rest[..details] {
        args.extend(words(cx, operand, if detail == Detail::Level { 1 } else { axes }, F32)?);
    }
    // Offsets and a depth may follow, either without the other. Only the offsets are a vector.
    let is_vector = |operand: &Operand| {
        matches!(operand.kind, OperandKind::Vector(_)) || cx.length(operand) > 1
    };
    let (offsets, depth) = match &rest[details..] {
        [offsets, depth @ ..] if is_vector(offsets) && geometry != Geometry::Cube => {
            (Some(offsets), depth)
        }
        depth => (None, depth),
    };
    if let Some(offsets) = offsets {
        args.extend(words(cx, offsets, axes, S32)?);
    }
    // CUDA has no depth textures, and the hardware ignores a depth to compare with on any other.
    match depth {
        [] => {}
        [depth] if geometry != Geometry::D3 => _ = cx.read(depth, F32)?,
        [.., extra] => return Err(cx.misfit(extra, "is one operand too many")),
    }

    let integer = coordinate_type == S32;
    let sampler = handles.len() == 2;
    let offsets = offsets.is_some();
    let form = TextureRead { geometry, layered, integer, detail, gather, sampler, offsets };
    let channels = cx.routine(Routine::Texture(form), &args);
    write_channels(cx, d, ty, &channels)
}

/// Writes `{channels}` or `{channels}|resident`.
fn write_channels(cx: &mut Cx<'_>, operand: &Operand, ty: Type, channels: &[Value]) -> Result<()> {
    let (d, resident) = cx.pair(operand);
    if ty == F16 || ty == F16x2 {
        let halves: Values =
            channels.iter().map(|&channel| cx.unary(Unary::ToHalf, channel)).collect();
        let pair = |pair: &[Value]| compute(cx, [pair[0], pair[1]], |[low, high]| high << 16 | low);
        let values = if ty == F16 { halves } else { halves.chunks(2).map(pair).collect() };
        cx.write_vector(d, ty, &values)?;
    } else {
        cx.write_vector(d, B32, channels)?;
    }
    // There are no sparse textures, so every texel is resident.
    let always = cx.pred(true);
    resident.map_or(Ok(()), |resident| cx.write_or_sink(resident, Pred, always))
}

fn query(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    use Property::*;
    // A level has the first three, a surface the first seven, and a texture all but the last of
    // those.
    const PROPERTIES: [(&str, Property); 15] = [
        ("width", Width),
        ("height", Height),
        ("depth", Depth),
        ("channel_data_type", ChannelDataType),
        ("channel_order", ChannelOrder),
        ("array_size", ArraySize),
        ("memory_layout", MemoryLayout),
        ("normalized_coords", NormalizedCoords),
        ("num_mipmap_levels", MipmapLevels),
        ("num_samples", Samples),
        ("force_unnormalized_coords", ForceUnnormalizedCoords),
        ("filter_mode", FilterMode),
        ("addr_mode_0", AddressMode(0)),
        ("addr_mode_1", AddressMode(1)),
        ("addr_mode_2", AddressMode(2)),
    ];
    let of_level = inst.opcode == "txq" && inst.flag("level");
    let property = match inst.opcode {
        "suq" => match inst.one_of(&PROPERTIES[..7])? {
            Height => SurfaceHeight,
            Depth => SurfaceDepth,
            other => other,
        },
        _ if of_level => inst.one_of(&PROPERTIES[..3])?,
        _ => inst.one_of(&[&PROPERTIES[..6], &PROPERTIES[7..]].concat())?,
    };
    inst.ty(&[B32])?;
    let operands: &[_] = if of_level { inst.args::<3>()? } else { inst.args::<2>()? };
    let [handle] = cx.bracketed(&operands[1])?[..] else {
        return Err(cx.misfit(&operands[1], "must hold one texture, sampler or surface"));
    };
    let handle = cx.handle(&handle)?;
    let level =
        operands.get(2).map(|level| cx.read(level, S32)).transpose()?.unwrap_or_else(|| cx.b32(0));
    let answer = cx.routine(Routine::Query(property), &[handle, level])[0];
    cx.write(&operands[0], B32, answer)
}

/// Takes what all surface accesses share, and reads `[surface, coordinates]`.
fn locate(
    cx: &mut Cx<'_>,
    inst: &mut Inst<'_>,
    place: &Operand,
    formatted: bool,
    ty: Type,
    count: usize,
) -> Result<(SurfaceAccess, Values)> {
    let (geometry, layered) = inst.one_of(&GEOMETRIES[..5])?;
    let boundary = inst.choice(&[
        ("trap", Boundary::Trap),
        ("clamp", Boundary::Clamp),
        ("zero", Boundary::Zero),
    ]);
    inst.finish()?;
    if count > 4 || count as u32 * ty.bits() > 128 {
        return Err(inst.invalid("cannot move more than four elements or 128 bits"));
    }
    let [handle, coordinates] = cx.bracketed(place)?[..] else {
        return Err(cx.misfit(place, "must hold a surface and coordinates"));
    };
    let mut args = Values::from_slice(&[cx.handle(&handle)?]);
    args.extend(words(cx, &coordinates, usize::from(layered) + geometry.coordinates(), S32)?);
    let bytes = ty.bytes() as u8;
    let count = count as u8;
    let boundary = boundary.unwrap_or(Boundary::Trap);
    Ok((SurfaceAccess { geometry, layered, formatted, bytes, count, boundary }, args))
}

fn is_formatted(inst: &mut Inst<'_>) -> Result<bool> {
    inst.one_of(&[("b", false), ("p", true)])
}

fn load_surface(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    if is_formatted(inst)? {
        return Err(inst.unsupported());
    }
    inst.any(&["ca", "cg", "cs", "cv"]);
    let ty = inst.ty(&[B8, B16, B32, B64])?;
    let count = inst.vector();
    let [d, place] = inst.args()?;
    let (access, args) = locate(cx, inst, place, false, ty, count)?;
    let values = cx.routine(Routine::SurfaceLoad(access), &args);
    cx.write_vector_wide(d, ty, &values)
}

fn store_surface(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    let formatted = is_formatted(inst)?;
    inst.any(&["wb", "cg", "cs", "wt"]);
    let ty = inst.ty(if formatted { &[B32] } else { &[B8, B16, B32, B64] })?;
    let count = inst.vector();
    let [place, values] = inst.args()?;
    let (access, mut args) = locate(cx, inst, place, formatted, ty, count)?;
    args.extend(cx.read_vector_wide(values, ty, count)?);
    cx.routine(Routine::SurfaceStore(access), &args);
    Ok(())
}

fn reduce_surface(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    use Reduction::*;
    let formatted = is_formatted(inst)?;
    let signed = inst.peek_type().is_some_and(Type::is_signed);
    let reduction = inst.one_of(&[
        ("add", Add),
        ("min", Min { signed }),
        ("max", Max { signed }),
        ("and", And),
        ("or", Or),
    ])?;
    let ty = inst.ty(match (formatted, reduction) {
        (true, Min { .. } | Max { .. }) => &[B32, B64],
        (true, _) | (false, And | Or) => &[B32],
        (false, Add) => &[U32, S32, U64],
        (false, _) => &[U32, S32, U64, S64],
    })?;
    let [place, value] = inst.args()?;
    let (access, mut args) = locate(cx, inst, place, formatted, ty, 1)?;
    args.extend(cx.read_vector(value, ty, 1)?);
    cx.routine(Routine::SurfaceReduce(access, reduction), &args);
    Ok(())
}
