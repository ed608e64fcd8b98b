//! Launching kernels.

use super::event::cuEventRecord;
use super::function::{self, Function};
use super::{cluster, context, stream};
use crate::abi::prelude::*;

/// A kernel's arguments, in one of the API's two forms.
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
            let offset = parameter.offset as usize;
            let size = parameter.size as usize;
            // SAFETY: the array has a pointer for each of the kernel's parameters.
            let argument = unsafe { self.each.at(index) }?;
            bytes[offset..offset + size].copy_from_slice(argument.bytes(size)?);
        }
        Ok(bytes)
    }

    fn packed(self, entry: &softwarp_lower::Kernel) -> Result<Vec<u8>> {
        let mut buffer = In::NULL;
        let mut size = 0;
        for index in (0..).step_by(2) {
            // SAFETY: the list has a value after each key, up to the key that ends it.
            let key = unsafe { self.extra.at(index) }?;
            // SAFETY: likewise.
            let value = || unsafe { self.extra.cast::<In<u8>>().at(index + 1) };
            match u32::try_from(key) {
                Ok(CU_LAUNCH_PARAM_END_AS_INT) => break,
                Ok(CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT) => buffer = value()?,
                Ok(CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT) => size = value()?.cast().get()?,
                _ => return Err(INVALID_VALUE),
            }
        }
        if size > entry.parameter_bytes as usize {
            let name = &entry.name;
            let wanted = entry.parameter_bytes;
            return Err(LAUNCH_OUT_OF_RESOURCES
                .hint(format!("`{name}` takes {wanted} bytes of arguments, not {size}")));
        }
        require(size != 0 || entry.parameter_bytes == 0)?;
        Ok(fit(buffer.bytes(size)?, entry))
    }
}

/// A packed buffer at the length that the kernel declares. NVIDIA's driver, too, takes one that
/// stops short.
pub(crate) fn fit(bytes: &[u8], entry: &softwarp_lower::Kernel) -> Vec<u8> {
    bytes.iter().copied().chain(std::iter::repeat(0)).take(entry.parameter_bytes as usize).collect()
}

/// Submits a launch to a stream of the function's own context.
/// With `is_dependent`, it is a programmatic dependent launch.
pub(super) fn submit(
    function: Handle,
    shape: rt::Shape,
    is_dependent: bool,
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
    stream.inner.submit(rt::Op::Launch(launch.dependent(is_dependent)))?;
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
    submit(function, shape, false, stream, |function| arguments.pack(function.kernel.entry()))
}

/// The shape and the attributes in a caller's `CUlaunchConfig`.
pub(super) fn read_config(config: &CUlaunchConfig) -> Result<(rt::Shape, Vec<CUlaunchAttribute>)> {
    let grid = [config.gridDimX, config.gridDimY, config.gridDimZ];
    let block = [config.blockDimX, config.blockDimY, config.blockDimZ];
    // SAFETY: the field is an array of `numAttrs` attributes.
    let attributes = unsafe { In::from_address(config.attrs) }.to_vec(config.numAttrs as usize)?;
    Ok((rt::Shape::plain(grid, block, config.sharedMemBytes), attributes))
}

/// Launches with the attributes of a `CUlaunchConfig` or a `cudaLaunchConfig_t`.
pub(crate) fn launch_with_attributes(
    function: Handle,
    mut shape: rt::Shape,
    stream: Handle,
    arguments: Arguments,
    attributes: &[CUlaunchAttribute],
) -> Status {
    // These may fire before the kernel ends, and so may also fire when it does.
    let mut events = Vec::new();
    let mut is_dependent = false;
    for CUlaunchAttribute { id, value, .. } in attributes {
        match *id {
            CU_LAUNCH_ATTRIBUTE_COOPERATIVE => shape.cooperative = value.cooperative() != 0,
            CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION => shape.cluster = cluster::shape_of(value),
            CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION => {
                is_dependent = value.programmaticStreamSerializationAllowed() != 0;
            }
            CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_EVENT => events.push(value.programmaticEvent().event),
            CU_LAUNCH_ATTRIBUTE_LAUNCH_COMPLETION_EVENT => {
                events.push(value.launchCompletionEvent().event);
            }
            CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE
                if value.deviceUpdatableKernelNode().deviceUpdatable != 0 =>
            {
                return Err(NOT_SUPPORTED.advise("graphs cannot be updated from the device"));
            }
            // The rest are hints about caches, priorities and overlap.
            ..=CU_LAUNCH_ATTRIBUTE_NVLINK_UTIL_CENTRIC_SCHEDULING => {}
            _ => return Err(INVALID_VALUE),
        }
    }
    let pack = |function: &Function| arguments.pack(function.kernel.entry());
    submit(function, shape, is_dependent, stream, pack)?;
    for event in events {
        cuEventRecord(event, stream)?;
    }
    Ok(())
}

/// The bytes of the member of a `CUlaunchAttributeValue` that an attribute of a stream or a node
/// uses. No more may be touched: the union was smaller before CUDA 11.8, under the same calls.
fn hint_size(which: u32) -> usize {
    match which {
        CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW => size_of::<CUaccessPolicyWindow>(),
        CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN_MAP => size_of::<CUlaunchMemSyncDomainMap>(),
        CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION | CU_LAUNCH_ATTRIBUTE_PREFERRED_CLUSTER_DIMENSION => {
            size_of::<CUlaunchAttributeValue_clusterDim>()
        }
        _ => size_of::<u32>(),
    }
}

pub(crate) fn read_attribute(
    which: u32,
    value: In<CUlaunchAttributeValue>,
) -> Result<CUlaunchAttributeValue> {
    value.get_prefix(hint_size(which))
}

pub(crate) fn write_attribute(
    which: u32,
    out: Out<CUlaunchAttributeValue>,
    value: CUlaunchAttributeValue,
) -> Status {
    out.set_prefix(value, hint_size(which))
}

api!(
    const FAMILY: Family = Family::Driver;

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
        let grid = [grid_x, grid_y, grid_z];
        let block = [block_x, block_y, block_z];
        launch(function, rt::Shape::plain(grid, block, shared), stream, Arguments { each, extra })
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
        let grid = [grid_x, grid_y, grid_z];
        let block = [block_x, block_y, block_z];
        let shape = rt::Shape { cooperative: true, ..rt::Shape::plain(grid, block, shared) };
        launch(function, shape, stream, Arguments::each(each))
    }

    #[per_thread(ptsz)]
    fn cuLaunchKernelEx(
        config: In<CUlaunchConfig>,
        function: Handle,
        each: In<In<u8>>,
        extra: In<u64>,
    ) -> Status {
        let config = config.get()?;
        let (shape, attributes) = read_config(&config)?;
        let arguments = Arguments { each, extra };
        launch_with_attributes(function, shape, config.hStream, arguments, &attributes)
    }
);
