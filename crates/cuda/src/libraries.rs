//! What the stand-ins for cuBLAS and NVIDIA's other libraries need of the driver. Like those, they
//! start it by themselves, and use the runtime API's current context.

use std::sync::Arc;

use softwarp_runtime::{Runtime, Stream};

use crate::abi::call::as_runtime_api;
pub use crate::abi::handle::{Handle, Table};
pub use crate::abi::pointer::{In, Out, Text};
pub use crate::abi::status::Failure;
use crate::driver::{context, device, stream};
use crate::{output, process};

/// What every device is called.
pub const DEVICE_NAME: &str = device::NAME;

/// The UUID of a device, by its number before `CUDA_VISIBLE_DEVICES` is applied.
pub fn uuid(physical: u32) -> [u8; 16] {
    device::physical_uuid(physical)
}

/// Starts the driver, and makes sure that the thread has a context.
pub fn start() -> Result<&'static Runtime, Failure> {
    as_runtime_api(|| {
        context::current_unchecked()?;
        Ok(&**process::runtime()?)
    })
}

/// The runtime, if something has started the driver.
pub fn started() -> Option<&'static Runtime> {
    process::runtime().ok().map(|runtime| &**runtime)
}

/// The stream that a handle means.
pub fn stream(handle: Handle) -> Result<Arc<Stream>, Failure> {
    as_runtime_api(|| Ok(stream::find(handle)?.inner.clone()))
}

/// Waits for a stream, as `cudaStreamSynchronize` does.
pub fn synchronize(handle: Handle) -> Result<(), Failure> {
    as_runtime_api(|| stream::cuStreamSynchronize(handle))
}

/// Whether `SOFTWARP_LOG` asks for a line on each call.
pub fn is_tracing() -> bool {
    output::is_tracing()
}

/// Writes a line of that trace.
pub fn trace(line: &str) {
    output::say(line);
}
