//! Modules compiled by the driver, and launching their kernels.

use std::ffi::{CStr, CString};
use std::ptr;
use std::sync::Arc;

use softwarp_abi::{
    CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
    CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, CU_JIT_ERROR_LOG_BUFFER,
    CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES, CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
    CU_LAUNCH_ATTRIBUTE_COOPERATIVE, CUlaunchAttribute, CUlaunchAttributeValue,
    CUlaunchAttributeValue_clusterDim, CUlaunchConfig,
};

use crate::driver::Handle;
use crate::{Context, Error, Result, Stream, Texture};

fn c_string(text: &str) -> Result<CString> {
    CString::new(text).map_err(|_| Error::Invalid("the text holds a zero byte"))
}

/// A loaded module.
pub struct Module {
    context: Arc<Context>,
    handle: Handle,
}

impl Module {
    /// Has the driver compile `ptx`. A failure carries the compiler's log.
    pub fn load(context: &Arc<Context>, ptx: &str) -> Result<Arc<Self>> {
        let image = c_string(ptx)?;
        let mut handle = Handle::default();
        let mut log = vec![0u8; 8192];
        let keys = [CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
        let mut values = [log.as_mut_ptr() as usize, log.len() - 1];
        // SAFETY: the image ends in a zero, and the options describe `log`, which outlives the
        // call.
        let mut loaded = context.enter(|driver| unsafe {
            driver.cuModuleLoadDataEx(
                &mut handle,
                image.as_ptr(),
                keys.len() as u32,
                keys.as_ptr(),
                values.as_mut_ptr(),
            )
        });
        let log = CStr::from_bytes_until_nul(&log).expect("its last byte is zero");
        let log = log.to_string_lossy();
        if let Err(Error::Call { detail, .. }) = &mut loaded
            && !log.is_empty()
        {
            *detail = log.trim_end().to_owned();
        }
        loaded.map(|()| Arc::new(Self { context: context.clone(), handle }))
    }

    /// Looks up a kernel.
    pub fn function(self: &Arc<Self>, name: &str) -> Result<Function> {
        let name = c_string(name)?;
        let mut handle = Handle::default();
        // SAFETY: the module is alive and the name ends in a zero.
        self.context.enter(|driver| unsafe {
            driver.cuModuleGetFunction(&mut handle, self.handle, name.as_ptr())
        })?;
        Ok(Function { module: self.clone(), handle })
    }

    /// The address and size of a `.global` or `.const` variable.
    pub fn variable(&self, name: &str) -> Result<(u64, usize)> {
        let name = c_string(name)?;
        let mut address = 0;
        let mut bytes = 0;
        // SAFETY: the module is alive, the name ends in a zero, and the outputs are locals.
        self.context.enter(|driver| unsafe {
            driver.cuModuleGetGlobal_v2(&mut address, &mut bytes, self.handle, name.as_ptr())
        })?;
        Ok((address, bytes))
    }

    /// Points the texture reference `name` at `texture`, for later launches.
    pub fn bind_texture(&self, name: &str, texture: &Texture) -> Result<()> {
        let name = c_string(name)?;
        let mut reference = Handle::default();
        // SAFETY: the module is alive and the name ends in a zero.
        self.context.enter(|driver| unsafe {
            driver.cuModuleGetTexRef(&mut reference, self.handle, name.as_ptr())
        })?;
        texture.bind(reference)
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: we own the module, and its functions hold an `Arc` of it.
        self.context.release(|driver| unsafe { driver.cuModuleUnload(self.handle) });
    }
}

/// The shape of a launch.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    /// Blocks in the grid.
    pub grid: [u32; 3],
    /// Threads in a block.
    pub block: [u32; 3],
    /// Bytes of dynamic shared memory.
    pub shared_bytes: u32,
    /// Whether all blocks must be resident at once.
    pub cooperative: bool,
    /// Blocks in a cluster, if the launch has clusters.
    pub cluster: Option<[u32; 3]>,
}

/// A kernel.
pub struct Function {
    module: Arc<Module>,
    handle: Handle,
}

impl Function {
    /// Queues a launch, with one slice of bytes for each parameter.
    ///
    /// # Safety
    /// `arguments` must have the number and sizes of the kernel's parameters, as the driver reads
    /// that much.
    pub unsafe fn launch(
        &self,
        stream: Option<&Stream>,
        shape: Shape,
        arguments: &[&[u8]],
    ) -> Result<()> {
        let Shape {
            grid: [gx, gy, gz],
            block: [bx, by, bz],
            shared_bytes: shared,
            cooperative,
            ..
        } = shape;
        let stream = stream.map_or(Handle::default(), |stream| stream.handle);
        let pointers: Vec<_> = arguments.iter().map(|argument| argument.as_ptr()).collect();
        // SAFETY: the handles are alive, and the caller vouches for the arguments.
        self.module.context.enter(|driver| unsafe {
            // Past 48 kB in all, a kernel must ask. Its static share is not known here, so it
            // always asks.
            if shared > 0 {
                driver.cuFuncSetAttribute(
                    self.handle,
                    CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                    shared.min(i32::MAX as u32) as i32,
                )?;
            }
            let arguments = pointers.as_ptr();
            if let Some(cluster) = shape.cluster {
                // The driver still refuses a cluster that this GPU cannot hold.
                let non_portable = CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED;
                driver.cuFuncSetAttribute(self.handle, non_portable, 1)?;
                let attributes = launch_attributes(cluster, cooperative);
                let config = CUlaunchConfig {
                    gridDimX: gx,
                    gridDimY: gy,
                    gridDimZ: gz,
                    blockDimX: bx,
                    blockDimY: by,
                    blockDimZ: bz,
                    sharedMemBytes: shared,
                    hStream: stream.0 as u64,
                    attrs: attributes.as_ptr() as u64,
                    numAttrs: attributes.len() as u32,
                    ..Default::default()
                };
                driver.cuLaunchKernelEx(&config, self.handle, arguments, ptr::null())
            } else if cooperative {
                driver.cuLaunchCooperativeKernel(
                    self.handle,
                    gx,
                    gy,
                    gz,
                    bx,
                    by,
                    bz,
                    shared,
                    stream,
                    arguments,
                )
            } else {
                driver.cuLaunchKernel(
                    self.handle,
                    gx,
                    gy,
                    gz,
                    bx,
                    by,
                    bz,
                    shared,
                    stream,
                    arguments,
                    ptr::null(),
                )
            }
        })
    }
}

fn launch_attributes([x, y, z]: [u32; 3], cooperative: bool) -> [CUlaunchAttribute; 2] {
    let cluster =
        CUlaunchAttributeValue::from_clusterDim(CUlaunchAttributeValue_clusterDim { x, y, z });
    let cooperative = CUlaunchAttributeValue::from_cooperative(cooperative.into());
    [
        (CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, cluster),
        (CU_LAUNCH_ATTRIBUTE_COOPERATIVE, cooperative),
    ]
    .map(|(id, value)| CUlaunchAttribute { id, value, ..Default::default() })
}
