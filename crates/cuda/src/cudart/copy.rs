//! Copies and fills, which the runtime API describes by a direction, by symbols, and in an array's
//! elements.

use super::register;
use crate::abi::prelude::*;
use crate::driver::array::ARRAYS;
use crate::driver::copy::{self, ARRAY, Copy3d, DEVICE, End, HOST, UNIFIED};
use crate::driver::{device, fill, primary};

/// Each direction, with the kinds of memory that it goes to and from.
const DIRECTIONS: [(u32, (u32, u32)); 5] = [
    (cudaMemcpyHostToHost, (HOST, HOST)),
    (cudaMemcpyHostToDevice, (DEVICE, HOST)),
    (cudaMemcpyDeviceToHost, (HOST, DEVICE)),
    (cudaMemcpyDeviceToDevice, (DEVICE, DEVICE)),
    (cudaMemcpyDefault, (UNIFIED, UNIFIED)),
];

/// One half of `cudaMemcpy3DParms`.
#[derive(Clone, Copy)]
struct Side {
    array: Handle,
    start: cudaPos,
    linear: cudaPitchedPtr,
}

fn kinds(direction: u32) -> Result<(u32, u32)> {
    let found = DIRECTIONS.into_iter().find(|&(known, _)| known == direction);
    found.map(|(_, kinds)| kinds).ok_or(INVALID_DIRECTION)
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

/// Checks a direction that must lead both from the device and to it.
fn check_within_device(direction: u32) -> Status {
    source(direction)?;
    destination(direction).map(drop)
}

pub(super) fn row(to: u64, from: u64, size: u64, direction: u32) -> Result<Copy3d> {
    let (to_kind, from_kind) = kinds(direction)?;
    Ok(Copy3d::row((to_kind, to), (from_kind, from), size))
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
    let to = rows(to_kind, to, to_pitch, width, height)?;
    let from = rows(from_kind, from, from_pitch, width, height)?;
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
    let offset = ARRAYS.get(array)?.layout.pitch().saturating_mul(y).saturating_add(x);
    copy::in_array(array, offset, size)
}

impl Side {
    /// The bytes of what its positions count.
    fn unit(&self) -> Result<u64> {
        Ok(if self.array == 0 { 1 } else { ARRAYS.get(self.array)?.layout.format.bytes() as u64 })
    }

    fn end(&self, kind: u32) -> Result<End> {
        require(self.array == 0 || self.linear.ptr == 0)?;
        let kind = if self.array == 0 { kind } else { ARRAY };
        Ok(End {
            x: self.start.x.saturating_mul(self.unit()?),
            y: self.start.y,
            z: self.start.z,
            array: self.array,
            height: self.linear.ysize,
            ..End::linear(kind, self.linear.ptr, self.linear.pitch)
        })
    }

    fn of(end: End) -> Result<Self> {
        let (array, ptr) = match end.kind {
            ARRAY => (end.array, 0),
            HOST => (0, end.host),
            _ => (0, end.device),
        };
        let linear = cudaPitchedPtr { ptr, pitch: end.pitch, xsize: end.pitch, ysize: end.height };
        let mut side = Self { array, start: cudaPos { x: end.x, y: end.y, z: end.z }, linear };
        side.start.x /= side.unit()?;
        Ok(side)
    }
}

pub(crate) fn describe(volume: cudaMemcpy3DParms) -> Result<Copy3d> {
    let (to_kind, from_kind) = kinds(volume.kind)?;
    let from = Side { array: volume.srcArray, start: volume.srcPos, linear: volume.srcPtr };
    let to = Side { array: volume.dstArray, start: volume.dstPos, linear: volume.dstPtr };
    // The width counts elements if either side is an array, and otherwise bytes.
    let unit = to.unit()?.max(from.unit()?);
    let cudaExtent { width, height, depth } = volume.extent;
    let size = [width.saturating_mul(unit), height, depth];
    Ok(Copy3d { from: from.end(from_kind)?, to: to.end(to_kind)?, size })
}

/// The reverse of [`describe`].
pub(super) fn volume_of(copy: Copy3d) -> Result<cudaMemcpy3DParms> {
    let direction = DIRECTIONS.into_iter().find(|&(_, it)| it == (copy.to.kind, copy.from.kind));
    let from = Side::of(copy.from)?;
    let to = Side::of(copy.to)?;
    let unit = to.unit()?.max(from.unit()?);
    let [width, height, depth] = copy.size;
    Ok(cudaMemcpy3DParms {
        srcArray: from.array,
        srcPos: from.start,
        srcPtr: from.linear,
        dstArray: to.array,
        dstPos: to.start,
        dstPtr: to.linear,
        extent: cudaExtent { width: width / unit, height, depth },
        kind: direction.map_or(cudaMemcpyDefault, |(direction, _)| direction),
        ..Default::default()
    })
}

fn describe_peer(volume: cudaMemcpy3DPeerParms) -> Result<Copy3d> {
    device::check(volume.dstDevice)?;
    device::check(volume.srcDevice)?;
    describe(cudaMemcpy3DParms {
        srcArray: volume.srcArray,
        srcPos: volume.srcPos,
        srcPtr: volume.srcPtr,
        dstArray: volume.dstArray,
        dstPos: volume.dstPos,
        dstPtr: volume.dstPtr,
        extent: volume.extent,
        kind: cudaMemcpyDeviceToDevice,
        ..Default::default()
    })
}

api!(
    const FAMILY: Family = Family::Runtime;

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
        check_within_device(direction)?;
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
        check_within_device(direction)?;
        Copy3d::row(run(to_array, to_x, to_y, size)?, run(from_array, from_x, from_y, size)?, size)
            .now()
    }

    #[per_thread(ptds)]
    fn cudaMemcpy3D(volume: In<cudaMemcpy3DParms>) -> Status {
        describe(volume.get()?)?.now()
    }

    #[per_thread(ptsz)]
    fn cudaMemcpy3DAsync(volume: In<cudaMemcpy3DParms>, stream: Handle) -> Status {
        describe(volume.get()?)?.submit(stream)
    }

    fn cudaMemcpyPeer(to: u64, to_device: i32, from: u64, from_device: i32, size: u64) -> Status {
        copy::between(
            &row(to, from, size, cudaMemcpyDeviceToDevice)?,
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
        device::check(to_device)?;
        device::check(from_device)?;
        cudaMemcpyAsync(to, from, size, cudaMemcpyDeviceToDevice, stream)
    }

    #[per_thread(ptds)]
    fn cudaMemcpy3DPeer(volume: In<cudaMemcpy3DPeerParms>) -> Status {
        let volume = volume.get()?;
        copy::between(
            &describe_peer(volume)?,
            [primary::hold(volume.dstDevice)?, primary::hold(volume.srcDevice)?],
        )
    }

    #[per_thread(ptsz)]
    fn cudaMemcpy3DPeerAsync(volume: In<cudaMemcpy3DPeerParms>, stream: Handle) -> Status {
        describe_peer(volume.get()?)?.submit(stream)
    }

    #[per_thread(ptds)]
    fn cudaMemset3D(to: cudaPitchedPtr, value: u32, size: cudaExtent) -> Status {
        cudaMemset3DAsync(to, value, size, 0)?;
        fill::finish_if_visible(to.ptr)
    }

    #[per_thread(ptsz)]
    fn cudaMemset3DAsync(
        to: cudaPitchedPtr,
        value: u32,
        size: cudaExtent,
        stream: Handle,
    ) -> Status {
        let cudaExtent { width, height, depth } = size;
        if width == 0 || height == 0 {
            return Ok(());
        }
        require(depth <= 1 || (width <= to.pitch && height <= to.ysize))?;
        for z in 0..depth {
            let slice = to.ptr.saturating_add(z.saturating_mul(to.pitch).saturating_mul(to.ysize));
            fill::cuMemsetD2D8Async(slice, to.pitch, value, width, height, stream)?;
        }
        Ok(())
    }
);
