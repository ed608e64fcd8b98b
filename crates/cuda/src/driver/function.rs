//! Functions: their attributes and occupancy.

use std::ffi::{CString, c_char};
use std::sync::atomic::{AtomicI32, AtomicU32, Ordering};

use super::context::{self, Context};
use super::library::KERNELS;
use super::staged::Staged;
use crate::abi::prelude::*;

pub(crate) static FUNCTIONS: Table<Function> = Table::new(INVALID_HANDLE);

/// A multiprocessor has this many registers for each thread that it holds, so that they never limit
/// occupancy.
const MAX_REPORTED_REGISTERS: u32 = 32;

pub(crate) struct Function {
    module: Handle,
    pub kernel: rt::Kernel,
    name: CString,
    carveout: AtomicI32,
    /// A `CUclusterSchedulingPolicy`, kept only to be read back.
    pub(super) cluster_policy: AtomicU32,
    pub staged: Mutex<Staged>,
    /// The attributes that were set on the function itself, which beat those set on its kernel.
    own_attributes: Mutex<Vec<u32>>,
}

impl Function {
    pub fn new(module: Handle, kernel: rt::Kernel) -> Self {
        let name = c_name(&kernel.entry().name);
        let carveout = AtomicI32::new(CU_SHAREDMEM_CARVEOUT_DEFAULT);
        Self {
            module,
            kernel,
            name,
            carveout,
            cluster_policy: AtomicU32::default(),
            staged: Mutex::default(),
            own_attributes: Mutex::default(),
        }
    }

    /// An attribute by `CUfunction_attribute`.
    pub fn attribute(&self, which: u32) -> Result<i32> {
        let entry = self.kernel.entry();
        let capability = runtime()?.settings().capability;
        let value = match which {
            CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK => self.kernel.max_threads(),
            CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES => self.kernel.needs()?.shared_bytes,
            CU_FUNC_ATTRIBUTE_CONST_SIZE_BYTES => self.kernel.needs()?.const_bytes as u32,
            CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES => self.kernel.needs()?.local_bytes,
            CU_FUNC_ATTRIBUTE_NUM_REGS => {
                let allowed = entry.max_registers.unwrap_or(u32::MAX);
                self.kernel.needs()?.registers.min(allowed).clamp(1, MAX_REPORTED_REGISTERS)
            }
            CU_FUNC_ATTRIBUTE_PTX_VERSION => entry.target,
            CU_FUNC_ATTRIBUTE_BINARY_VERSION => capability.major * 10 + capability.minor,
            CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES => self.kernel.max_dynamic_shared()?,
            CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT => {
                return Ok(self.carveout.load(Ordering::Relaxed));
            }
            CU_FUNC_ATTRIBUTE_CACHE_MODE_CA => 0,
            _ => self.cluster_attribute(which)?,
        };
        Ok(value as i32)
    }

    /// Takes an attribute from the function's kernel, unless it has its own.
    pub fn inherit_attribute(&self, which: u32, value: i32) -> Status {
        let own = lock(&self.own_attributes);
        if own.contains(&which) { Ok(()) } else { self.store_attribute(which, value) }
    }

    fn set_attribute(&self, which: u32, value: i32) -> Status {
        let mut own = lock(&self.own_attributes);
        self.store_attribute(which, value)?;
        if !own.contains(&which) {
            own.push(which);
        }
        Ok(())
    }

    fn store_attribute(&self, which: u32, value: i32) -> Status {
        match which {
            CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES => {
                require(value >= 0)?;
                self.kernel.set_max_dynamic_shared(value as u32)?;
            }
            CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT => {
                let most = CU_SHAREDMEM_CARVEOUT_MAX_SHARED as i32;
                require((CU_SHAREDMEM_CARVEOUT_DEFAULT..=most).contains(&value))?;
                self.carveout.store(value, Ordering::Relaxed);
            }
            _ => self.set_cluster_attribute(which, value)?,
        }
        Ok(())
    }

    pub fn resident_blocks(&self, threads: i32, shared: u64) -> Result<i32> {
        require(threads > 0)?;
        Ok(self.kernel.resident_blocks(threads as u32, shared.try_into().unwrap_or(u32::MAX))?
            as i32)
    }
}

/// The function that a handle means: its own, or that in `context` of a kernel or of a registered
/// host function.
pub(crate) fn resolve(
    handle: Handle,
    context: impl FnOnce() -> Result<Arc<Context>>,
) -> Result<Arc<Function>> {
    FUNCTIONS.get(handle).or_else(|_| {
        let kernel = KERNELS.get(crate::cudart::register::kernel_of(handle).unwrap_or(handle))?;
        FUNCTIONS.get(kernel.function(&*context()?)?)
    })
}

pub(crate) fn find(handle: Handle) -> Result<Arc<Function>> {
    resolve(handle, context::current)
}

pub(crate) fn describe_parameter(
    entry: &softwarp_lower::Kernel,
    index: usize,
    offset: Out<u64>,
    size: Out<u64>,
) -> Status {
    let parameter = entry.parameters.get(index).ok_or(INVALID_VALUE)?;
    size.set_if_present(parameter.size.into());
    offset.set(parameter.offset.into())
}

api!(
    const FAMILY: Family = Family::Driver;

    fn cuFuncGetAttribute(value: Out<i32>, which: u32, function: Handle) -> Status {
        value.set(find(function)?.attribute(which)?)
    }

    #[runtime(cudaFuncSetAttribute)]
    fn cuFuncSetAttribute(function: Handle, which: u32, value: i32) -> Status {
        find(function)?.set_attribute(which, value)
    }

    #[also(cuFuncSetSharedMemConfig)]
    #[runtime(cudaFuncSetCacheConfig, cudaFuncSetSharedMemConfig)]
    fn cuFuncSetCacheConfig(function: Handle, config: u32) -> Status {
        find(function)?;
        require(config <= CU_FUNC_CACHE_PREFER_EQUAL)
    }

    fn cuFuncGetModule(module: Out<Handle>, function: Handle) -> Status {
        module.set(find(function)?.module)
    }

    #[runtime(cudaFuncGetName)]
    fn cuFuncGetName(name: Out<*const c_char>, function: Handle) -> Status {
        name.set(find(function)?.name.as_ptr())
    }

    #[runtime(cudaFuncGetParamInfo)]
    fn cuFuncGetParamInfo(
        function: Handle,
        index: usize,
        offset: Out<u64>,
        size: Out<u64>,
    ) -> Status {
        describe_parameter(find(function)?.kernel.entry(), index, offset, size)
    }

    fn cuFuncIsLoaded(state: Out<u32>, function: Handle) -> Status {
        state.set(match find(function)?.kernel.is_prepared() {
            true => CU_FUNCTION_LOADING_STATE_LOADED,
            false => CU_FUNCTION_LOADING_STATE_UNLOADED,
        })
    }

    fn cuFuncLoad(function: Handle) -> Status {
        Ok(find(function)?.kernel.prepare()?)
    }

    // The one flag concerns a cache that a CPU does not have.
    #[also(cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags)]
    #[runtime(
        cudaOccupancyMaxActiveBlocksPerMultiprocessor,
        cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags
    )]
    fn cuOccupancyMaxActiveBlocksPerMultiprocessor(
        blocks: Out<i32>,
        function: Handle,
        threads: i32,
        shared: u64,
    ) -> Status {
        blocks.set(find(function)?.resident_blocks(threads, shared)?)
    }

    #[also(cuOccupancyMaxPotentialBlockSizeWithFlags)]
    fn cuOccupancyMaxPotentialBlockSize(
        grid: Out<i32>,
        block: Out<i32>,
        function: Handle,
        shared_for: Option<extern "C" fn(i32) -> u64>,
        shared: u64,
        limit: i32,
    ) -> Status {
        let function = find(function)?;
        require(limit >= 0)?;
        let most =
            (function.kernel.max_threads() as i32).min(if limit == 0 { i32::MAX } else { limit });
        let mut best_blocks = 0;
        let mut best_threads = 0;
        // From the largest block down by whole warps, so that the largest wins a tie.
        for threads in (1..=(most + 31) / 32).rev().map(|warps| most.min(32 * warps)) {
            let shared = shared_for.map_or(shared, |shared_for| shared_for(threads));
            let blocks = function.resident_blocks(threads, shared)?;
            if blocks * threads > best_blocks * best_threads {
                best_blocks = blocks;
                best_threads = threads;
            }
        }
        grid.set(best_blocks * runtime()?.multiprocessors() as i32)?;
        block.set(best_threads)
    }

    #[runtime(cudaOccupancyAvailableDynamicSMemPerBlock)]
    fn cuOccupancyAvailableDynamicSMemPerBlock(
        shared: Out<u64>,
        function: Handle,
        blocks: i32,
        threads: i32,
    ) -> Status {
        let function = find(function)?;
        require((1..=function.resident_blocks(threads, 0)?).contains(&blocks))?;
        let limits = function.kernel.limits();
        let taken = function.kernel.needs()?.shared_bytes + limits.reserved_shared;
        let share = (limits.multiprocessor_shared / blocks as u32).saturating_sub(taken);
        shared.set(share.min(function.kernel.max_dynamic_shared()?).into())
    }
);
