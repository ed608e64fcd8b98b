//! Launching kernels.

use super::context;
use super::event::cuEventRecord;
use super::function::{self, Function};
use super::stream::{self, AttributeValue};
use crate::abi::call::manners;
use crate::abi::prelude::*;

const END: u64 = 0;
const BUFFER_POINTER: u64 = 1;
const BUFFER_SIZE: u64 = 2;

/// A kernel's arguments, in one of the API's two forms.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct Arguments {
    /// A pointer to each argument.
    pub each: In<In<u8>>,
    /// Keys and values, which give the arguments packed in one buffer.
    pub extra: In<u64>,
}

impl Arguments {
    pub fn each(each: In<In<u8>>) -> Self {
        Self { each, extra: In::NULL }
    }

    pub fn pack(self, entry: &softwarp_lower::Kernel) -> Result<Vec<u8>> {
        if !self.extra.is_null() {
            require(self.each.is_null())?;
            return self.packed(entry);
        }
        let mut bytes = vec![0; entry.parameter_bytes as usize];
        for (index, parameter) in entry.parameters.iter().enumerate() {
            let (offset, size) = (parameter.offset as usize, parameter.size as usize);
            bytes[offset..offset + size].copy_from_slice(self.each.at(index)?.bytes(size)?);
        }
        Ok(bytes)
    }

    fn packed(self, entry: &softwarp_lower::Kernel) -> Result<Vec<u8>> {
        let (mut buffer, mut size) = (In::NULL, 0);
        for key in (0..).step_by(2) {
            match self.extra.at(key)? {
                END => break,
                BUFFER_POINTER => buffer = self.extra.cast().at(key + 1)?,
                BUFFER_SIZE => size = self.extra.cast::<In<usize>>().at(key + 1)?.get()?,
                _ => return Err(INVALID_VALUE),
            }
        }
        if size > entry.parameter_bytes as usize {
            let (name, wanted) = (&entry.name, entry.parameter_bytes);
            return Err(LAUNCH_OUT_OF_RESOURCES
                .hint(format!("`{name}` takes {wanted} bytes of arguments, not {size}")));
        }
        require(size != 0 || entry.parameter_bytes == 0)?;
        Ok(fit(buffer.bytes(size)?, entry))
    }
}

/// A packed buffer at the length that the kernel declares. NVIDIA's driver, too, takes one that stops short.
pub(crate) fn fit(bytes: &[u8], entry: &softwarp_lower::Kernel) -> Vec<u8> {
    bytes.iter().copied().chain(std::iter::repeat(0)).take(entry.parameter_bytes as usize).collect()
}

/// Submits a launch to a stream of the function's own context.
pub(crate) fn launch_with(
    function: Handle,
    shape: rt::Shape,
    stream: Handle,
    arguments: impl FnOnce(&Function) -> Result<Vec<u8>>,
) -> Status {
    let stream = stream::find(stream)?;
    stream.inner.context().check()?;
    let function = function::resolve(function, || context::find(stream.context))?;
    if !Arc::ptr_eq(function.kernel.module().context(), stream.inner.context()) {
        return Err(INVALID_HANDLE);
    }
    let launch = rt::Launch::new(&function.kernel, shape, arguments(&function)?)?;
    stream.inner.submit(rt::Op::Launch(launch))?;
    if driver()?.launches_block && stream.inner.capture().is_none() {
        stream.inner.synchronize()?;
    }
    Ok(())
}

pub(crate) fn launch(
    function: Handle,
    shape: rt::Shape,
    stream: Handle,
    arguments: Arguments,
) -> Status {
    launch_with(function, shape, stream, |function| arguments.pack(function.kernel.entry()))
}

/// `CUlaunchConfig` and `cudaLaunchConfig_t`.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct Configuration {
    grid: [u32; 3],
    block: [u32; 3],
    shared: u32,
    /// Padding in the driver's structure.
    shared_high: u32,
    stream: Handle,
    attributes: In<Attribute>,
    attribute_count: u32,
}

/// `CUlaunchAttribute`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Attribute {
    id: u32,
    _padding: u32,
    value: AttributeValue,
}

pub(crate) const COOPERATIVE: u32 = 2;

api!(
    #[per_thread(ptsz)]
    fn cuLaunchKernel(
        function: Handle,
        grid_x: u32,
        grid_y: u32,
        grid_z: u32,
        block_x: u32,
        block_y: u32,
        block_z: u32,
        shared: u32,
        stream: Handle,
        each: In<In<u8>>,
        extra: In<u64>,
    ) -> Status {
        let (grid, block) = ([grid_x, grid_y, grid_z], [block_x, block_y, block_z]);
        launch(
            function,
            rt::Shape { grid, block, shared, cooperative: false },
            stream,
            Arguments { each, extra },
        )
    }

    #[per_thread(ptsz)]
    fn cuLaunchCooperativeKernel(
        function: Handle,
        grid_x: u32,
        grid_y: u32,
        grid_z: u32,
        block_x: u32,
        block_y: u32,
        block_z: u32,
        shared: u32,
        stream: Handle,
        each: In<In<u8>>,
    ) -> Status {
        let (grid, block) = ([grid_x, grid_y, grid_z], [block_x, block_y, block_z]);
        launch(
            function,
            rt::Shape { grid, block, shared, cooperative: true },
            stream,
            Arguments::each(each),
        )
    }

    #[per_thread(ptsz)]
    fn cuLaunchKernelEx(
        configuration: In<Configuration>,
        function: Handle,
        each: In<In<u8>>,
        extra: In<u64>,
    ) -> Status {
        let Configuration { grid, block, shared, shared_high, stream, attributes, attribute_count } =
            configuration.get()?;
        require(shared_high == 0 || !manners().runtime_api)?;
        let (mut shape, mut events) =
            (rt::Shape { grid, block, shared, cooperative: false }, Vec::new());
        for Attribute { id, value, .. } in attributes.to_vec(attribute_count as usize)? {
            match id {
                COOPERATIVE => shape.cooperative = value[0] != 0,
                4 if value[..3].iter().any(|&size| size > 1) => {
                    return Err(NOT_SUPPORTED.advise("clusters are not supported"));
                }
                // Events that may fire before the kernel ends, and so may also fire when it does.
                7 | 12 => events.push(u64::from(value[0]) | u64::from(value[1]) << 32),
                13 if value[0] != 0 => {
                    return Err(NOT_SUPPORTED.advise("graphs cannot be updated from the device"));
                }
                // Hints about caches, priorities and overlap.
                0..=16 => {}
                _ => return Err(INVALID_VALUE),
            }
        }
        launch(function, shape, stream, Arguments { each, extra })?;
        events.into_iter().try_for_each(|event| cuEventRecord(event, stream))
    }

    #[per_thread(ptsz)]
    fn cudaLaunchKernelExC(
        configuration: In<Configuration>,
        function: Handle,
        each: In<In<u8>>,
    ) -> Status {
        cuLaunchKernelEx(configuration, function, each, In::NULL)
    }
);
