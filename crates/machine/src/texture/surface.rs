//! `suld`, `sust` and `sured`.

use softwarp_ir::{Binary, Boundary, Reduction, Space, SurfaceAccess, Type, eval};

use super::decode::half_toward_zero;
use super::resource::Level;
use super::texels::{Element, Texels, bad_operand, entry};
use super::{Channel, Format};
use crate::{AccessKind, BadAccess, FaultKind, LaneFault, Lanes, Launch, Mask, lanes_of};

/// Where one lane's access begins.
#[derive(Clone, Copy)]
struct Spot<'a> {
    texels: Texels<'a>,
    offset: u64,
}

impl Spot<'_> {
    fn format(self) -> Format {
        self.texels.image().format
    }

    fn element(self, index: usize, size: u8) -> Option<Element> {
        self.texels.element(self.offset + index as u64 * u64::from(size), size)
    }
}

/// Calls `visit` for each lane, with its spot unless the access falls outside and is to be dropped.
#[inline(always)]
fn for_each_spot<'a>(
    access: SurfaceAccess,
    kind: AccessKind,
    launch: &'a Launch,
    mask: Mask,
    args: &[Lanes],
    mut visit: impl FnMut(usize, Option<Spot<'a>>),
) -> Result<(), LaneFault> {
    let coordinates = &args[1 + usize::from(access.layered)..][..access.geometry.coordinates()];
    // Lanes nearly always share a surface, so the last lookup is kept.
    let mut last = None;
    for lane in lanes_of(mask) {
        let handle = args[0].b64()[lane];
        let texels = match last {
            Some((known, texels)) if known == handle => texels,
            _ => Texels::of(entry(launch, handle, lane)?, launch, lane)?.ok_or_else(|| {
                bad_operand(lane, &"the surface reference is not bound to an array")
            })?,
        };
        last = Some((handle, texels));

        let mut position = [0; 3];
        for (position, lanes) in position.iter_mut().zip(coordinates) {
            *position = i64::from(lanes.b32()[lane] as i32);
        }
        if access.layered {
            position[2] = args[1].b32()[lane].into();
        }
        visit(lane, locate(access, kind, texels, position, lane)?);
    }
    Ok(())
}

/// The spot at a position, as the access's boundary mode has it.
#[inline(always)]
fn locate(
    access: SurfaceAccess,
    kind: AccessKind,
    texels: Texels<'_>,
    mut position: [i64; 3],
    lane: usize,
) -> Result<Option<Spot<'_>>, LaneFault> {
    let image = texels.image();
    let Level { size, pitch, .. } = image.levels[0];
    let texel = image.format.bytes() as i64;
    let bytes = if access.formatted { texel } else { i64::from(access.bytes * access.count) };
    // From here on, x counts bytes.
    if access.formatted {
        position[0] *= texel;
    }
    if position[0] & (bytes - 1) != 0 {
        let address = image.address.wrapping_add_signed(position[0]);
        let bad = BadAccess { kind, space: Space::Global, address, size: bytes as u32 };
        return Err(LaneFault { lane, kind: FaultKind::Misaligned(bad) });
    }

    let [width, height, depth] = size.map(i64::from);
    let last = [(width * texel - bytes) & -bytes, height - 1, depth - 1];
    let clamped = [0, 1, 2].map(|axis| position[axis].min(last[axis]).max(0));
    // An access that is wider than a row fits nowhere, not even clamped.
    let fits = last[0] >= 0;
    if fits && (clamped == position || access.boundary == Boundary::Clamp) {
        let [x, y, z] = clamped.map(|index| index as u64);
        let offset = (z * height as u64 + y) * pitch + x;
        return Ok(Some(Spot { texels, offset }));
    } else if access.boundary != Boundary::Trap {
        return Ok(None);
    }
    let [x, y, z] = position;
    let message = format!(
        "{kind} of {bytes} bytes at byte {x}, row {y}, slice {z}, outside a surface of \
         {width} x {height} x {depth} texels of {texel} bytes"
    );
    Err(bad_operand(lane, &message))
}

/// A lane's element at `index`, of those that end the arguments.
fn operand(access: SurfaceAccess, args: &[Lanes], index: usize, lane: usize) -> u64 {
    let lanes = &args[args.len() - usize::from(access.count) + index];
    if access.bytes == 8 { lanes.b64()[lane] } else { lanes.b32()[lane].into() }
}

/// Runs [`softwarp_ir::Routine::SurfaceLoad`].
pub(crate) fn load(
    access: SurfaceAccess,
    launch: &Launch,
    mask: Mask,
    args: &[Lanes],
    results: &mut [Lanes],
) -> Result<(), LaneFault> {
    for_each_spot(access, AccessKind::Read, launch, mask, args, |lane, spot| {
        for (index, result) in results.iter_mut().enumerate() {
            let value = spot.map_or(0, |spot| read(spot, index, access.bytes));
            if access.bytes == 8 {
                result.b64_mut()[lane] = value
            } else {
                result.b32_mut()[lane] = value as u32
            }
        }
    })
}

/// Rows are packed tight, so an element that is aligned in its row may not be in memory.
fn read(spot: Spot, index: usize, size: u8) -> u64 {
    let byte = |at: usize| {
        spot.element(index * usize::from(size) + at, 1).map_or(0, Element::load) << (8 * at)
    };
    spot.element(index, size).map_or_else(|| (0..size.into()).map(byte).sum(), Element::load)
}

fn write(spot: Spot, index: usize, size: u8, value: u64) {
    if let Some(element) = spot.element(index, size) {
        return element.store(value);
    }
    for at in 0..usize::from(size) {
        if let Some(byte) = spot.element(index * usize::from(size) + at, 1) {
            byte.store(value >> (8 * at));
        }
    }
}

/// Runs [`softwarp_ir::Routine::SurfaceStore`].
pub(crate) fn store(
    access: SurfaceAccess,
    launch: &Launch,
    mask: Mask,
    args: &[Lanes],
) -> Result<(), LaneFault> {
    for_each_spot(access, AccessKind::Write, launch, mask, args, |lane, spot| {
        let Some(spot) = spot else { return };
        let format = spot.format();
        let count = usize::from(access.count);
        if access.formatted {
            for index in 0..format.channels.into() {
                let value =
                    if index < count { operand(access, args, index, lane) as u32 } else { 0 };
                write(spot, index, format.channel.bytes() as u8, encode(format, value).into());
            }
        } else {
            for index in 0..count {
                write(spot, index, access.bytes, operand(access, args, index, lane));
            }
        }
    })
}

/// A register's value as a channel. Integers saturate.
fn encode(format: Format, value: u32) -> u32 {
    let channel = format.channel;
    let spare = 32 - 8 * format.channel.bytes();
    match channel.unit().filter(|_| format.fractions) {
        Some(unit) => {
            let fraction =
                f32::from_bits(value).clamp(if channel.is_signed() { -1.0 } else { 0.0 }, 1.0);
            (fraction * unit).round_ties_even() as i32 as u32
        }
        None if channel == Channel::F16 => half_toward_zero(f32::from_bits(value)).into(),
        None if channel.is_signed() => {
            (value as i32).clamp(i32::MIN >> spare, i32::MAX >> spare) as u32
        }
        None => value.min(u32::MAX >> spare),
    }
}

/// Runs [`softwarp_ir::Routine::SurfaceReduce`].
pub(crate) fn reduce(
    access: SurfaceAccess,
    reduction: Reduction,
    launch: &Launch,
    mask: Mask,
    args: &[Lanes],
) -> Result<(), LaneFault> {
    let ty = if access.bytes == 8 { Type::B64 } else { Type::B32 };
    // The first lane whose element is not aligned in memory.
    let mut unfit = None;
    for_each_spot(access, AccessKind::Atomic, launch, mask, args, |lane, spot| {
        let Some(spot) = spot else { return };
        let is_signed =
            |said: bool| if access.formatted { spot.format().channel.is_signed() } else { said };
        let operation = match reduction {
            Reduction::Add => Binary::Add,
            Reduction::Min { signed } if is_signed(signed) => Binary::MinS,
            Reduction::Min { .. } => Binary::MinU,
            Reduction::Max { signed } if is_signed(signed) => Binary::MaxS,
            Reduction::Max { .. } => Binary::MaxU,
            Reduction::And => Binary::And,
            Reduction::Or => Binary::Or,
        };
        match spot.element(0, access.bytes) {
            Some(element) => element
                .update(|old| eval::binary(operation, ty, old, operand(access, args, 0, lane))),
            None => unfit = unfit.or(Some(lane)),
        }
    })?;
    unfit.map_or(Ok(()), |lane| {
        Err(bad_operand(lane, &"`sured` is wider than the texels of its surface"))
    })
}
