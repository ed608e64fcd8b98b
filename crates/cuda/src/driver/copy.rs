//! Copies. Every form comes down to two places and an extent.

use rt::{Extent, Place, Transfer};

use super::array::ARRAYS;
use super::pointer::Facts;
use super::{context, mapping, stream};
use crate::abi::prelude::*;

pub(crate) const HOST: u32 = CU_MEMORYTYPE_HOST;
pub(crate) const DEVICE: u32 = CU_MEMORYTYPE_DEVICE;
pub(crate) const ARRAY: u32 = CU_MEMORYTYPE_ARRAY;
pub(crate) const UNIFIED: u32 = CU_MEMORYTYPE_UNIFIED;

/// The source or the destination of a copy.
#[derive(Clone, Copy, Default)]
pub(crate) struct End {
    /// In bytes.
    pub x: u64,
    pub y: u64,
    pub z: u64,
    /// A `CUmemorytype`, which says which of the next three counts.
    pub kind: u32,
    pub host: u64,
    pub device: u64,
    pub array: Handle,
    pub pitch: u64,
    pub height: u64,
}

/// Any copy, as the program described it.
#[derive(Clone, Copy)]
pub(crate) struct Copy3d {
    pub from: End,
    pub to: End,
    pub size: [u64; 3],
}

impl End {
    pub fn linear(kind: u32, address: u64, pitch: u64) -> Self {
        Self { kind, host: address, device: address, pitch, ..Self::default() }
    }

    pub fn array(array: Handle, x: u64, y: u64) -> Self {
        Self { kind: ARRAY, array, x, y, ..Self::default() }
    }

    fn place(&self, extent: Extent) -> Result<Place> {
        let fits = |start: u64, size: u64, room: u64| {
            start.checked_add(size).is_some_and(|end| end <= room)
        };
        let (start, pitch, height) = match self.kind {
            ARRAY => {
                let array = ARRAYS.get(self.array)?;
                let pitch = array.layout.pitch();
                let [height, depth] = array.rows_and_slices();
                require(fits(self.x, extent.width, pitch) && fits(self.y, extent.height, height))?;
                require(fits(self.z, extent.depth, depth))?;
                (array.address, pitch, height)
            }
            HOST | DEVICE | UNIFIED => {
                // A single row needs no pitch, and a single slice no height.
                require(
                    (extent.height == 1 && self.y == 0) || fits(self.x, extent.width, self.pitch),
                )?;
                require(
                    (extent.depth == 1 && self.z == 0) || fits(self.y, extent.height, self.height),
                )?;
                (if self.kind == HOST { self.host } else { self.device }, self.pitch, self.height)
            }
            _ => return Err(INVALID_VALUE),
        };
        let slice = pitch.saturating_mul(height);
        let offsets = [self.x, self.y.saturating_mul(pitch), self.z.saturating_mul(slice)];
        require(start != 0)?;
        let address = offsets.into_iter().fold(start, u64::saturating_add);
        Ok(Place { address, pitch, slice, may_be_host: matches!(self.kind, HOST | UNIFIED) })
    }

    fn of(place: Place) -> Self {
        let kind = if place.may_be_host { UNIFIED } else { DEVICE };
        Self {
            // A single row has no pitch, and needs no height.
            height: place.slice.checked_div(place.pitch).unwrap_or(0),
            ..Self::linear(kind, place.address, place.pitch)
        }
    }
}

impl Copy3d {
    pub fn flat(to: End, from: End, width: u64, height: u64) -> Self {
        Self { from, to, size: [width, height, 1] }
    }

    /// One run of bytes. Each end is a `CUmemorytype` and an address.
    pub fn row((to_kind, to): (u32, u64), (from_kind, from): (u32, u64), size: u64) -> Self {
        Self::flat(End::linear(to_kind, to, 0), End::linear(from_kind, from, 0), size, 1)
    }

    /// A description that copies what `transfer` does.
    pub fn of(transfer: &Transfer) -> Self {
        let (to, from, Extent { width, height, depth }) = transfer.parts();
        Self { from: End::of(from), to: End::of(to), size: [width, height, depth] }
    }

    pub fn to_c(self) -> CUDA_MEMCPY3D {
        let Self { from, to, size } = self;
        CUDA_MEMCPY3D {
            srcXInBytes: from.x,
            srcY: from.y,
            srcZ: from.z,
            srcMemoryType: from.kind,
            srcHost: from.host,
            srcDevice: from.device,
            srcArray: from.array,
            srcPitch: from.pitch,
            srcHeight: from.height,
            dstXInBytes: to.x,
            dstY: to.y,
            dstZ: to.z,
            dstMemoryType: to.kind,
            dstHost: to.host,
            dstDevice: to.device,
            dstArray: to.array,
            dstPitch: to.pitch,
            dstHeight: to.height,
            WidthInBytes: size[0],
            Height: size[1],
            Depth: size[2],
            ..Default::default()
        }
    }

    pub fn transfer(&self) -> Result<Transfer> {
        let [width, height, depth] = self.size;
        let extent = Extent { width, height, depth };
        let place =
            |end: &End| if extent.is_empty() { Ok(Place::device(0)) } else { end.place(extent) };
        // SAFETY: the API has the program keep its own memory valid until the copy has run.
        let transfer =
            unsafe { Transfer::new(runtime()?, place(&self.to)?, place(&self.from)?, extent) }?;
        for span in transfer.spans() {
            mapping::check_mapped(span)?;
        }
        Ok(transfer)
    }

    /// Copies in the order of the null stream. It returns when that is done, unless the copy is
    /// within device memory, where the host cannot tell.
    pub fn now(&self) -> Status {
        let stream = stream::find(0)?;
        stream.inner.refuse_capture()?;
        let transfer = self.transfer()?;
        // The checker must not be told of a wait that a GPU would not make.
        let is_plain = driver()?.devices.len() == 1
            && !stream.inner.has_work()
            && runtime()?.streams().is_none();
        if !is_plain && let Some(ends) = device_ends(&transfer) {
            // A copy that reaches another device follows that device's work too.
            let others: Vec<_> = ends.iter().filter(|end| end.device != stream.device).collect();
            for context in others.iter().filter_map(|end| end.context()) {
                context::find(context)?.default_stream.inner.synchronize()?;
            }
            let flags = lock(&context::find(stream.context)?.preferences).flags;
            let must_wait = !others.is_empty() || flags & CU_CTX_SYNC_MEMOPS != 0;
            if !must_wait && ends.iter().all(Facts::is_device_only) {
                return Ok(stream.inner.submit(rt::Op::Copy(transfer))?);
            }
        }
        Ok(stream.inner.copy_now(&transfer)?)
    }

    pub fn submit(&self, stream: Handle) -> Status {
        let stream = stream::find(stream)?;
        stream.inner.context().check()?;
        Ok(stream.inner.submit_copy(self.transfer()?)?)
    }
}

/// What is known of a copy's destination and source, if the device knows both.
fn device_ends(transfer: &Transfer) -> Option<[Facts; 2]> {
    let (to, from, _) = transfer.parts();
    Some([Facts::of(to.address)?, Facts::of(from.address)?])
}

impl From<CUDA_MEMCPY2D> for Copy3d {
    fn from(copy: CUDA_MEMCPY2D) -> Self {
        let from = End {
            kind: copy.srcMemoryType,
            host: copy.srcHost,
            device: copy.srcDevice,
            pitch: copy.srcPitch,
            ..End::array(copy.srcArray, copy.srcXInBytes, copy.srcY)
        };
        let to = End {
            kind: copy.dstMemoryType,
            host: copy.dstHost,
            device: copy.dstDevice,
            pitch: copy.dstPitch,
            ..End::array(copy.dstArray, copy.dstXInBytes, copy.dstY)
        };
        Self::flat(to, from, copy.WidthInBytes, copy.Height)
    }
}

impl From<CUDA_MEMCPY3D> for Copy3d {
    fn from(copy: CUDA_MEMCPY3D) -> Self {
        // A pitch or a height that is left out is that of the copy itself.
        let or = |given: u64, default: u64| if given == 0 { default } else { given };
        let from = End {
            x: copy.srcXInBytes,
            y: copy.srcY,
            z: copy.srcZ,
            kind: copy.srcMemoryType,
            host: copy.srcHost,
            device: copy.srcDevice,
            array: copy.srcArray,
            pitch: or(copy.srcPitch, copy.WidthInBytes),
            height: or(copy.srcHeight, copy.Height),
        };
        let to = End {
            x: copy.dstXInBytes,
            y: copy.dstY,
            z: copy.dstZ,
            kind: copy.dstMemoryType,
            host: copy.dstHost,
            device: copy.dstDevice,
            array: copy.dstArray,
            pitch: or(copy.dstPitch, copy.WidthInBytes),
            height: or(copy.dstHeight, copy.Height),
        };
        Self { from, to, size: [copy.WidthInBytes, copy.Height, copy.Depth] }
    }
}

impl From<CUDA_MEMCPY3D_PEER> for Copy3d {
    fn from(copy: CUDA_MEMCPY3D_PEER) -> Self {
        // The two differ only in the contexts, which lie in the other's reserved fields.
        bytemuck::cast::<_, CUDA_MEMCPY3D>(copy).into()
    }
}

/// Where a run of bytes starts in an array, whose rows follow each other.
pub(crate) fn in_array(array: Handle, offset: u64, size: u64) -> Result<(u32, u64)> {
    let array = ARRAYS.get(array)?;
    require(offset.checked_add(size).is_some_and(|end| end <= array.layout.bytes()))?;
    Ok((DEVICE, array.address + offset))
}

/// A copy between devices that does not return early is ordered against the work of both.
pub(crate) fn between(copy: &Copy3d, contexts: [Arc<context::Context>; 2]) -> Status {
    for context in contexts {
        context.default_stream.inner.synchronize()?;
    }
    copy.now()
}

api!(
    const FAMILY: Family = Family::Driver;

    #[per_thread(ptds)]
    fn cuMemcpy(to: u64, from: u64, size: u64) -> Status {
        Copy3d::row((UNIFIED, to), (UNIFIED, from), size).now()
    }

    #[per_thread(ptsz)]
    fn cuMemcpyAsync(to: u64, from: u64, size: u64, stream: Handle) -> Status {
        Copy3d::row((UNIFIED, to), (UNIFIED, from), size).submit(stream)
    }

    #[per_thread(ptds)]
    fn cuMemcpyHtoD_v2(to: u64, from: u64, size: u64) -> Status {
        Copy3d::row((DEVICE, to), (HOST, from), size).now()
    }

    #[per_thread(ptsz)]
    fn cuMemcpyHtoDAsync_v2(to: u64, from: u64, size: u64, stream: Handle) -> Status {
        Copy3d::row((DEVICE, to), (HOST, from), size).submit(stream)
    }

    #[per_thread(ptds)]
    fn cuMemcpyDtoH_v2(to: u64, from: u64, size: u64) -> Status {
        Copy3d::row((HOST, to), (DEVICE, from), size).now()
    }

    #[per_thread(ptsz)]
    fn cuMemcpyDtoHAsync_v2(to: u64, from: u64, size: u64, stream: Handle) -> Status {
        Copy3d::row((HOST, to), (DEVICE, from), size).submit(stream)
    }

    #[per_thread(ptds)]
    fn cuMemcpyDtoD_v2(to: u64, from: u64, size: u64) -> Status {
        Copy3d::row((DEVICE, to), (DEVICE, from), size).now()
    }

    #[per_thread(ptsz)]
    fn cuMemcpyDtoDAsync_v2(to: u64, from: u64, size: u64, stream: Handle) -> Status {
        Copy3d::row((DEVICE, to), (DEVICE, from), size).submit(stream)
    }

    #[per_thread(ptds)]
    fn cuMemcpyPeer(
        to: u64,
        to_context: Handle,
        from: u64,
        from_context: Handle,
        size: u64,
    ) -> Status {
        let contexts = [context::find(to_context)?, context::find(from_context)?];
        between(&Copy3d::row((DEVICE, to), (DEVICE, from), size), contexts)
    }

    #[per_thread(ptsz)]
    fn cuMemcpyPeerAsync(
        to: u64,
        to_context: Handle,
        from: u64,
        from_context: Handle,
        size: u64,
        stream: Handle,
    ) -> Status {
        context::find(to_context)?;
        context::find(from_context)?;
        cuMemcpyDtoDAsync_v2(to, from, size, stream)
    }

    #[per_thread(ptds)]
    fn cuMemcpyDtoA_v2(to: Handle, offset: u64, from: u64, size: u64) -> Status {
        Copy3d::row(in_array(to, offset, size)?, (DEVICE, from), size).now()
    }

    #[per_thread(ptds)]
    fn cuMemcpyAtoD_v2(to: u64, from: Handle, offset: u64, size: u64) -> Status {
        Copy3d::row((DEVICE, to), in_array(from, offset, size)?, size).now()
    }

    #[per_thread(ptds)]
    fn cuMemcpyHtoA_v2(to: Handle, offset: u64, from: u64, size: u64) -> Status {
        Copy3d::row(in_array(to, offset, size)?, (HOST, from), size).now()
    }

    #[per_thread(ptsz)]
    fn cuMemcpyHtoAAsync_v2(
        to: Handle,
        offset: u64,
        from: u64,
        size: u64,
        stream: Handle,
    ) -> Status {
        Copy3d::row(in_array(to, offset, size)?, (HOST, from), size).submit(stream)
    }

    #[per_thread(ptds)]
    fn cuMemcpyAtoH_v2(to: u64, from: Handle, offset: u64, size: u64) -> Status {
        Copy3d::row((HOST, to), in_array(from, offset, size)?, size).now()
    }

    #[per_thread(ptsz)]
    fn cuMemcpyAtoHAsync_v2(
        to: u64,
        from: Handle,
        offset: u64,
        size: u64,
        stream: Handle,
    ) -> Status {
        Copy3d::row((HOST, to), in_array(from, offset, size)?, size).submit(stream)
    }

    #[per_thread(ptds)]
    fn cuMemcpyAtoA_v2(
        to: Handle,
        to_offset: u64,
        from: Handle,
        from_offset: u64,
        size: u64,
    ) -> Status {
        Copy3d::row(in_array(to, to_offset, size)?, in_array(from, from_offset, size)?, size).now()
    }

    #[also(cuMemcpy2DUnaligned_v2)]
    #[per_thread(ptds)]
    fn cuMemcpy2D_v2(copy: In<CUDA_MEMCPY2D>) -> Status {
        Copy3d::from(copy.get()?).now()
    }

    #[per_thread(ptsz)]
    fn cuMemcpy2DAsync_v2(copy: In<CUDA_MEMCPY2D>, stream: Handle) -> Status {
        Copy3d::from(copy.get()?).submit(stream)
    }

    #[per_thread(ptds)]
    fn cuMemcpy3D_v2(copy: In<CUDA_MEMCPY3D>) -> Status {
        Copy3d::from(copy.get()?).now()
    }

    #[per_thread(ptds)]
    fn cuMemcpy3DPeer(copy: In<CUDA_MEMCPY3D_PEER>) -> Status {
        let copy = copy.get()?;
        between(&copy.into(), [context::named(copy.dstContext)?, context::named(copy.srcContext)?])
    }

    #[also(cuMemcpy3DPeerAsync)]
    #[per_thread(ptsz)]
    fn cuMemcpy3DAsync_v2(copy: In<CUDA_MEMCPY3D>, stream: Handle) -> Status {
        Copy3d::from(copy.get()?).submit(stream)
    }

    #[runtime(cudaMemcpyBatchAsync_cuda12)]
    #[per_thread(ptsz)]
    fn cuMemcpyBatchAsync(
        to: In<u64>,
        from: In<u64>,
        sizes: In<u64>,
        count: usize,
        attributes: In<CUmemcpyAttributes>,
        starts: In<usize>,
        attribute_count: usize,
        failed: Out<usize>,
        stream: Handle,
    ) -> Status {
        // This value says that no one copy is at fault.
        failed.set_if_present(usize::MAX);
        let stream = stream::find(stream)?;
        let to = to.to_vec(count)?;
        let from = from.to_vec(count)?;
        let sizes = sizes.to_vec(count)?;
        let attributes = attributes.to_vec(attribute_count)?;
        let starts = starts.to_vec(attribute_count)?;
        require(
            starts.first().is_none_or(|&first| first == 0) && starts.is_sorted_by(|a, b| a < b),
        )?;

        // All are checked before any is submitted.
        let mut transfers = Vec::with_capacity(count);
        for index in 0..count {
            let copy = Copy3d::row((UNIFIED, to[index]), (UNIFIED, from[index]), sizes[index]);
            transfers.push(copy.transfer().inspect_err(|_| failed.set_if_present(index))?);
        }
        let is_known = |attributes: &CUmemcpyAttributes| {
            let orders = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM..=CU_MEMCPY_SRC_ACCESS_ORDER_ANY;
            orders.contains(&attributes.srcAccessOrder)
        };
        require(attributes.iter().all(is_known))?;

        for (index, transfer) in transfers.into_iter().enumerate() {
            // Each set of attributes holds from its start up to the next one's.
            let own = starts.partition_point(|&start| start <= index).checked_sub(1);
            match own.map(|own| attributes[own].srcAccessOrder) {
                None => stream.inner.submit_copy(transfer)?,
                Some(CU_MEMCPY_SRC_ACCESS_ORDER_DURING_API_CALL) => {
                    stream.inner.submit_copy_reading_now(transfer)?;
                }
                // Even pageable memory is read only when the stream gets there.
                _ => stream.inner.submit(rt::Op::Copy(transfer))?,
            }
        }
        Ok(())
    }

    #[runtime(cudaMemcpyBatchAsync)]
    #[per_thread(ptsz)]
    fn cuMemcpyBatchAsync_v2(
        to: In<u64>,
        from: In<u64>,
        sizes: In<u64>,
        count: usize,
        attributes: In<CUmemcpyAttributes>,
        starts: In<usize>,
        attribute_count: usize,
        stream: Handle,
    ) -> Status {
        let failed = Out::NULL;
        cuMemcpyBatchAsync(
            to,
            from,
            sizes,
            count,
            attributes,
            starts,
            attribute_count,
            failed,
            stream,
        )
    }
);
