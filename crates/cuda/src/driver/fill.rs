//! Setting memory to a value.

use super::stream;
use crate::abi::prelude::*;

fn fill(
    address: u64,
    pitch: u64,
    value: u32,
    element: u32,
    [width, height]: [u64; 2],
    stream: Handle,
) -> Status {
    stream::submit(stream, rt::Op::Fill(rt::Fill { address, pitch, value, element, width, height }))
}

/// A fill of device memory may return before it is done, but the host looks at its own memory
/// straight away.
pub(crate) fn finish_if_visible(address: u64) -> Status {
    match runtime()?.memory().find(address) {
        Some(allocation) if allocation.purpose != rt::MemoryKind::Device => {
            stream::cuStreamSynchronize(0)
        }
        _ => Ok(()),
    }
}

// Narrow values are taken as 32 bits, which is how they travel; only the low bytes are used.
api!(
    const FAMILY: Family = Family::Driver;

    #[runtime(cudaMemset)]
    #[per_thread(ptds)]
    fn cuMemsetD8_v2(address: u64, value: u32, count: u64) -> Status {
        cuMemsetD2D8_v2(address, 0, value, count, 1)
    }

    #[runtime(cudaMemsetAsync)]
    #[per_thread(ptsz)]
    fn cuMemsetD8Async(address: u64, value: u32, count: u64, stream: Handle) -> Status {
        cuMemsetD2D8Async(address, 0, value, count, 1, stream)
    }

    #[runtime(cudaMemset2D)]
    #[per_thread(ptds)]
    fn cuMemsetD2D8_v2(address: u64, pitch: u64, value: u32, width: u64, height: u64) -> Status {
        cuMemsetD2D8Async(address, pitch, value, width, height, 0)?;
        finish_if_visible(address)
    }

    #[runtime(cudaMemset2DAsync)]
    #[per_thread(ptsz)]
    fn cuMemsetD2D8Async(
        address: u64,
        pitch: u64,
        value: u32,
        width: u64,
        height: u64,
        stream: Handle,
    ) -> Status {
        fill(address, pitch, value, 1, [width, height], stream)
    }

    #[per_thread(ptds)]
    fn cuMemsetD16_v2(address: u64, value: u32, count: u64) -> Status {
        cuMemsetD2D16_v2(address, 0, value, count, 1)
    }

    #[per_thread(ptsz)]
    fn cuMemsetD16Async(address: u64, value: u32, count: u64, stream: Handle) -> Status {
        cuMemsetD2D16Async(address, 0, value, count, 1, stream)
    }

    #[per_thread(ptds)]
    fn cuMemsetD2D16_v2(address: u64, pitch: u64, value: u32, width: u64, height: u64) -> Status {
        cuMemsetD2D16Async(address, pitch, value, width, height, 0)?;
        finish_if_visible(address)
    }

    #[per_thread(ptsz)]
    fn cuMemsetD2D16Async(
        address: u64,
        pitch: u64,
        value: u32,
        width: u64,
        height: u64,
        stream: Handle,
    ) -> Status {
        fill(address, pitch, value, 2, [width, height], stream)
    }

    #[per_thread(ptds)]
    fn cuMemsetD32_v2(address: u64, value: u32, count: u64) -> Status {
        cuMemsetD2D32_v2(address, 0, value, count, 1)
    }

    #[per_thread(ptsz)]
    fn cuMemsetD32Async(address: u64, value: u32, count: u64, stream: Handle) -> Status {
        cuMemsetD2D32Async(address, 0, value, count, 1, stream)
    }

    #[per_thread(ptds)]
    fn cuMemsetD2D32_v2(address: u64, pitch: u64, value: u32, width: u64, height: u64) -> Status {
        cuMemsetD2D32Async(address, pitch, value, width, height, 0)?;
        finish_if_visible(address)
    }

    #[per_thread(ptsz)]
    fn cuMemsetD2D32Async(
        address: u64,
        pitch: u64,
        value: u32,
        width: u64,
        height: u64,
        stream: Handle,
    ) -> Status {
        fill(address, pitch, value, 4, [width, height], stream)
    }
);
