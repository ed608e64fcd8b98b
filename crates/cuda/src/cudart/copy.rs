//! Copies and fills, which the runtime API describes by a direction, by symbols, and in an array's elements.

use super::register;
use crate::abi::prelude::*;
use crate::driver::array::ARRAYS;
use crate::driver::copy::{self, ARRAY, Copy3d, DEVICE, End, HOST, UNIFIED};
use crate::driver::{device, fill, primary, stream};

const DEVICE_TO_DEVICE: u32 = 3;
const BY_ADDRESS: u32 = 4;

/// `cudaExtent` and `cudaPos`.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub(crate) struct Extent(pub [u64; 3]);

/// `cudaPitchedPtr`.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pitched {
    pub address: u64,
    pub pitch: u64,
    pub width: u64,
    pub height: u64,
}

/// One half of `cudaMemcpy3DParms`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Side {
    array: Handle,
    start: Extent,
    linear: Pitched,
}

/// `cudaMemcpy3DParms`.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct Volume {
    from: Side,
    to: Side,
    size: Extent,
    direction: u32,
}

/// `cudaMemcpy3DPeerParms`.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct PeerVolume {
    from: Side,
    from_device: i32,
    to: Side,
    to_device: i32,
    size: Extent,
}

/// The kinds of memory that a direction goes to and from.
fn kinds(direction: u32) -> Result<(u32, u32)> {
    let kinds =
        [(HOST, HOST), (DEVICE, HOST), (HOST, DEVICE), (DEVICE, DEVICE), (UNIFIED, UNIFIED)];
    kinds.get(direction as usize).copied().ok_or(INVALID_DIRECTION)
}

/// The kind of the source, in a direction that must lead to the device.
fn source(direction: u32) -> Result<u32> {
    kinds(direction)
        .and_then(|(to, from)| if to == HOST { Err(INVALID_DIRECTION) } else { Ok(from) })
}

/// The kind of the destination, in a direction that must lead from the device.
fn destination(direction: u32) -> Result<u32> {
    kinds(direction)
        .and_then(|(to, from)| if from == HOST { Err(INVALID_DIRECTION) } else { Ok(to) })
}

pub(super) fn row(to: u64, from: u64, size: u64, direction: u32) -> Result<Copy3d> {
    let kinds = kinds(direction)?;
    Ok(Copy3d::row((kinds.0, to), (kinds.1, from), size))
}

fn in_symbol(symbol: u64, offset: u64, size: u64) -> Result<(u32, u64)> {
    let (address, room) = register::variable(symbol)?;
    require(offset.checked_add(size).is_some_and(|end| end <= room))
        .map(|()| (DEVICE, address + offset))
}

pub(super) fn to_symbol(
    symbol: u64,
    from: u64,
    size: u64,
    offset: u64,
    direction: u32,
) -> Result<Copy3d> {
    Ok(Copy3d::row(in_symbol(symbol, offset, size)?, (source(direction)?, from), size))
}

pub(super) fn from_symbol(
    to: u64,
    symbol: u64,
    size: u64,
    offset: u64,
    direction: u32,
) -> Result<Copy3d> {
    Ok(Copy3d::row((destination(direction)?, to), in_symbol(symbol, offset, size)?, size))
}

fn rows(kind: u32, address: u64, pitch: u64, width: u64, height: u64) -> Result<End> {
    match height {
        2.. if width > pitch => Err(INVALID_PITCH),
        // A single row may come with no pitch at all.
        1 if width > pitch && pitch != 0 => Err(INVALID_VALUE),
        _ => Ok(End::linear(kind, address, pitch)),
    }
}

fn flat(
    (to, to_pitch): (u64, u64),
    (from, from_pitch): (u64, u64),
    width: u64,
    height: u64,
    direction: u32,
) -> Result<Copy3d> {
    let (to_kind, from_kind) = kinds(direction)?;
    let (to, from) = (
        rows(to_kind, to, to_pitch, width, height)?,
        rows(from_kind, from, from_pitch, width, height)?,
    );
    Ok(Copy3d::flat(to, from, width, height))
}

fn to_array(
    to: End,
    from: u64,
    pitch: u64,
    width: u64,
    height: u64,
    direction: u32,
) -> Result<Copy3d> {
    Ok(Copy3d::flat(to, rows(source(direction)?, from, pitch, width, height)?, width, height))
}

fn from_array(
    to: u64,
    pitch: u64,
    from: End,
    width: u64,
    height: u64,
    direction: u32,
) -> Result<Copy3d> {
    Ok(Copy3d::flat(rows(destination(direction)?, to, pitch, width, height)?, from, width, height))
}

/// A run of bytes in an array, which goes on from row to row.
fn run(array: Handle, x: u64, y: u64, size: u64) -> Result<(u32, u64)> {
    copy::in_array(
        array,
        ARRAYS.get(array)?.layout.pitch().saturating_mul(y).saturating_add(x),
        size,
    )
}

impl Side {
    /// The bytes of what its positions count.
    fn unit(&self) -> Result<u64> {
        Ok(if self.array == 0 { 1 } else { ARRAYS.get(self.array)?.layout.format.bytes() as u64 })
    }

    fn end(&self, kind: u32) -> Result<End> {
        require(self.array == 0 || self.linear.address == 0)?;
        let ([x, y, z], Pitched { address, pitch, height, .. }) = (self.start.0, self.linear);
        let end = End::linear(if self.array == 0 { kind } else { ARRAY }, address, pitch);
        Ok(End { x: x.saturating_mul(self.unit()?), y, z, array: self.array, height, ..end })
    }

    fn of(end: End) -> Result<Self> {
        let address = if end.kind == HOST { end.host } else { end.device };
        let (array, address) = if end.kind == ARRAY { (end.array, 0) } else { (0, address) };
        let linear = Pitched { address, pitch: end.pitch, width: end.pitch, height: end.height };
        let mut side = Self { array, start: Extent([end.x, end.y, end.z]), linear };
        side.start.0[0] /= side.unit()?;
        Ok(side)
    }
}

impl Volume {
    pub(super) fn of(Copy3d { from, to, size }: Copy3d) -> Result<Self> {
        let direction = (0..BY_ADDRESS)
            .find(|&direction| kinds(direction).ok() == Some((to.kind, from.kind)))
            .unwrap_or(BY_ADDRESS);
        let mut volume =
            Self { from: Side::of(from)?, to: Side::of(to)?, size: Extent(size), direction };
        volume.size.0[0] /= volume.unit()?;
        Ok(volume)
    }

    fn unit(&self) -> Result<u64> {
        Ok(self.to.unit()?.max(self.from.unit()?))
    }

    fn to_driver(self) -> Result<Copy3d> {
        let ((to, from), [width, height, depth]) = (kinds(self.direction)?, self.size.0);
        let size = [width.saturating_mul(self.unit()?), height, depth];
        Ok(Copy3d { from: self.from.end(from)?, to: self.to.end(to)?, size })
    }
}

impl PeerVolume {
    fn to_driver(self) -> Result<Copy3d> {
        device::check(self.to_device).and(device::check(self.from_device))?;
        Volume { from: self.from, to: self.to, size: self.size, direction: DEVICE_TO_DEVICE }
            .to_driver()
    }
}

pub(crate) fn describe(volume: In<Volume>) -> Result<Copy3d> {
    volume.get()?.to_driver()
}

api!(
    #[per_thread(ptds)]
    fn cudaMemcpy(to: u64, from: u64, size: u64, direction: u32) -> Status {
        row(to, from, size, direction)?.now()
    }

    #[per_thread(ptsz)]
    fn cudaMemcpyAsync(to: u64, from: u64, size: u64, direction: u32, stream: Handle) -> Status {
        row(to, from, size, direction)?.submit(stream)
    }

    #[per_thread(ptds)]
    fn cudaMemcpyToSymbol(
        symbol: u64,
        from: u64,
        size: u64,
        offset: u64,
        direction: u32,
    ) -> Status {
        to_symbol(symbol, from, size, offset, direction)?.now()
    }

    #[per_thread(ptsz)]
    fn cudaMemcpyToSymbolAsync(
        symbol: u64,
        from: u64,
        size: u64,
        offset: u64,
        direction: u32,
        stream: Handle,
    ) -> Status {
        to_symbol(symbol, from, size, offset, direction)?.submit(stream)
    }

    #[per_thread(ptds)]
    fn cudaMemcpyFromSymbol(
        to: u64,
        symbol: u64,
        size: u64,
        offset: u64,
        direction: u32,
    ) -> Status {
        from_symbol(to, symbol, size, offset, direction)?.now()
    }

    #[per_thread(ptsz)]
    fn cudaMemcpyFromSymbolAsync(
        to: u64,
        symbol: u64,
        size: u64,
        offset: u64,
        direction: u32,
        stream: Handle,
    ) -> Status {
        from_symbol(to, symbol, size, offset, direction)?.submit(stream)
    }

    #[per_thread(ptds)]
    fn cudaMemcpy2D(
        to: u64,
        to_pitch: u64,
        from: u64,
        from_pitch: u64,
        width: u64,
        height: u64,
        direction: u32,
    ) -> Status {
        flat((to, to_pitch), (from, from_pitch), width, height, direction)?.now()
    }

    #[per_thread(ptsz)]
    fn cudaMemcpy2DAsync(
        to: u64,
        to_pitch: u64,
        from: u64,
        from_pitch: u64,
        width: u64,
        height: u64,
        direction: u32,
        stream: Handle,
    ) -> Status {
        flat((to, to_pitch), (from, from_pitch), width, height, direction)?.submit(stream)
    }

    #[per_thread(ptds)]
    fn cudaMemcpy2DToArray(
        array: Handle,
        x: u64,
        y: u64,
        from: u64,
        pitch: u64,
        width: u64,
        height: u64,
        direction: u32,
    ) -> Status {
        to_array(End::array(array, x, y), from, pitch, width, height, direction)?.now()
    }

    #[per_thread(ptsz)]
    fn cudaMemcpy2DToArrayAsync(
        array: Handle,
        x: u64,
        y: u64,
        from: u64,
        pitch: u64,
        width: u64,
        height: u64,
        direction: u32,
        stream: Handle,
    ) -> Status {
        to_array(End::array(array, x, y), from, pitch, width, height, direction)?.submit(stream)
    }

    #[per_thread(ptds)]
    fn cudaMemcpy2DFromArray(
        to: u64,
        pitch: u64,
        array: Handle,
        x: u64,
        y: u64,
        width: u64,
        height: u64,
        direction: u32,
    ) -> Status {
        from_array(to, pitch, End::array(array, x, y), width, height, direction)?.now()
    }

    #[per_thread(ptsz)]
    fn cudaMemcpy2DFromArrayAsync(
        to: u64,
        pitch: u64,
        array: Handle,
        x: u64,
        y: u64,
        width: u64,
        height: u64,
        direction: u32,
        stream: Handle,
    ) -> Status {
        from_array(to, pitch, End::array(array, x, y), width, height, direction)?.submit(stream)
    }

    #[per_thread(ptds)]
    fn cudaMemcpy2DArrayToArray(
        to_array: Handle,
        to_x: u64,
        to_y: u64,
        from_array: Handle,
        from_x: u64,
        from_y: u64,
        width: u64,
        height: u64,
        direction: u32,
    ) -> Status {
        source(direction).and(destination(direction))?;
        Copy3d::flat(
            End::array(to_array, to_x, to_y),
            End::array(from_array, from_x, from_y),
            width,
            height,
        )
        .now()
    }

    #[per_thread(ptds)]
    fn cudaMemcpyToArray(
        array: Handle,
        x: u64,
        y: u64,
        from: u64,
        size: u64,
        direction: u32,
    ) -> Status {
        Copy3d::row(run(array, x, y, size)?, (source(direction)?, from), size).now()
    }

    #[per_thread(ptsz)]
    fn cudaMemcpyToArrayAsync(
        array: Handle,
        x: u64,
        y: u64,
        from: u64,
        size: u64,
        direction: u32,
        stream: Handle,
    ) -> Status {
        Copy3d::row(run(array, x, y, size)?, (source(direction)?, from), size).submit(stream)
    }

    #[per_thread(ptds)]
    fn cudaMemcpyFromArray(
        to: u64,
        array: Handle,
        x: u64,
        y: u64,
        size: u64,
        direction: u32,
    ) -> Status {
        Copy3d::row((destination(direction)?, to), run(array, x, y, size)?, size).now()
    }

    #[per_thread(ptsz)]
    fn cudaMemcpyFromArrayAsync(
        to: u64,
        array: Handle,
        x: u64,
        y: u64,
        size: u64,
        direction: u32,
        stream: Handle,
    ) -> Status {
        Copy3d::row((destination(direction)?, to), run(array, x, y, size)?, size).submit(stream)
    }

    #[per_thread(ptds)]
    fn cudaMemcpyArrayToArray(
        to_array: Handle,
        to_x: u64,
        to_y: u64,
        from_array: Handle,
        from_x: u64,
        from_y: u64,
        size: u64,
        direction: u32,
    ) -> Status {
        source(direction).and(destination(direction))?;
        Copy3d::row(run(to_array, to_x, to_y, size)?, run(from_array, from_x, from_y, size)?, size)
            .now()
    }

    #[per_thread(ptds)]
    fn cudaMemcpy3D(volume: In<Volume>) -> Status {
        describe(volume)?.now()
    }

    #[per_thread(ptsz)]
    fn cudaMemcpy3DAsync(volume: In<Volume>, stream: Handle) -> Status {
        describe(volume)?.submit(stream)
    }

    fn cudaMemcpyPeer(to: u64, to_device: i32, from: u64, from_device: i32, size: u64) -> Status {
        copy::between(
            &row(to, from, size, DEVICE_TO_DEVICE)?,
            [primary::hold(to_device)?, primary::hold(from_device)?],
        )
    }

    fn cudaMemcpyPeerAsync(
        to: u64,
        to_device: i32,
        from: u64,
        from_device: i32,
        size: u64,
        stream: Handle,
    ) -> Status {
        device::check(to_device).and(device::check(from_device))?;
        cudaMemcpyAsync(to, from, size, DEVICE_TO_DEVICE, stream)
    }

    #[per_thread(ptds)]
    fn cudaMemcpy3DPeer(volume: In<PeerVolume>) -> Status {
        let volume = volume.get()?;
        copy::between(
            &volume.to_driver()?,
            [primary::hold(volume.to_device)?, primary::hold(volume.from_device)?],
        )
    }

    #[per_thread(ptsz)]
    fn cudaMemcpy3DPeerAsync(volume: In<PeerVolume>, stream: Handle) -> Status {
        volume.get()?.to_driver()?.submit(stream)
    }

    #[per_thread(ptds)]
    fn cudaMemset3D(to: Pitched, value: u32, size: Extent) -> Status {
        cudaMemset3DAsync(to, value, size, 0)?;
        stream::cuStreamSynchronize(0)
    }

    #[per_thread(ptsz)]
    fn cudaMemset3DAsync(to: Pitched, value: u32, size: Extent, stream: Handle) -> Status {
        let [width, height, depth] = if size.0.contains(&0) { [0; 3] } else { size.0 };
        require(depth <= 1 || height <= to.height)?;
        let slices = (0..depth).map(|z| {
            to.address.saturating_add(z.saturating_mul(to.pitch).saturating_mul(to.height))
        });
        { slices }.try_for_each(|slice| {
            fill::cuMemsetD2D8Async(slice, to.pitch, value, width, height, stream)
        })
    }
);
