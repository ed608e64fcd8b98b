//! Calls that are the driver's, with an argument left out or moved.

use crate::abi::names::{VERSION, cuGetProcAddress_v2};
use crate::abi::prelude::*;
use crate::driver::{conditional, event, library, stream};

api!(
    const FAMILY: Family = Family::Runtime;

    fn cudaStreamCreate(stream: Out<Handle>) -> Status {
        stream::cuStreamCreate(stream, CU_STREAM_DEFAULT)
    }

    fn cudaEventCreate(event: Out<Handle>) -> Status {
        event::cuEventCreate(event, CU_EVENT_DEFAULT)
    }

    fn cudaGraphConditionalHandleCreate(
        out: Out<Handle>,
        graph: Handle,
        default: u32,
        flags: u32,
    ) -> Status {
        conditional::cuGraphConditionalHandleCreate(out, graph, 0, default, flags)
    }

    fn cudaKernelSetAttributeForDevice(
        kernel: Handle,
        which: u32,
        value: i32,
        device: i32,
    ) -> Status {
        library::cuKernelSetAttribute(which, value, kernel, device)
    }

    #[per_thread(ptsz)]
    #[needs(Nothing)]
    fn cudaGetDriverEntryPoint(
        name: Text,
        function: Out<usize>,
        flags: u64,
        outcome: Out<u32>,
    ) -> Status {
        cuGetProcAddress_v2(name, function, VERSION, flags, outcome)
    }
);
