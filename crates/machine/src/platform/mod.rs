//! All that is specific to the operating system or the processor.

mod guest;
mod processor;
mod system;

pub(crate) use guest::on_own_thread;
pub use guest::{STACK_BYTES, isolate_from_host};
pub(crate) use processor::{CACHE_LINE, prefetch_line};
pub use processor::{FloatMode, Simd};
pub(crate) use system::{Mapping, address_space_limit, page_size};
pub use system::{monotonic_nanoseconds, physical_memory};
