//! All that is specific to the operating system or the processor.

mod processor;
mod system;

pub use processor::{FloatMode, Simd};
pub(crate) use system::{Mapping, address_space_limit, limit_heaps, page_size};
pub use system::{monotonic_nanoseconds, physical_memory};
