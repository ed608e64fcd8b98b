//! Contexts, and each thread's stack of current ones.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::mem::ManuallyDrop;

use smallvec::SmallVec;

use super::attribute::MAX_PERSISTING_CACHE;
use super::stream::{GREATEST_PRIORITY, Stream};
use super::{device, primary, texture};
use crate::abi::handle;
use crate::abi::prelude::*;

pub(crate) static CONTEXTS: Table<Context> = Table::new(INVALID_CONTEXT);

thread_local! {
    /// Never dropped, as programs call the API from their exit handlers, after the thread's
    /// destructors have run.
    static STACK: ManuallyDrop<RefCell<SmallVec<[Handle; 8]>>> =
        const { ManuallyDrop::new(RefCell::new(SmallVec::new_const())) };
}

pub(crate) struct Context {
    pub handle: Handle,
    pub device: i32,
    pub inner: Arc<rt::Context>,
    /// Its streams, events, modules, arrays and allocations.
    pub objects: Children,
    /// What each texture and surface object was made from, by the handle that kernels take.
    pub textures: Mutex<BTreeMap<u64, texture::Object>>,
    pub default_stream: Arc<Stream>,
    /// By `pthread_t`, which the system reuses, so that threads that come and go leave nothing
    /// behind.
    pub thread_streams: Mutex<BTreeMap<usize, Arc<Stream>>>,
    pub peers: Mutex<BTreeSet<i32>>,
    pub preferences: Mutex<Preferences>,
}

/// What a program may set and read back, but which changes nothing on a CPU.
#[derive(Default)]
pub(crate) struct Preferences {
    pub flags: u32,
    pub cache: u32,
    /// By `CUlimit`.
    limits: BTreeMap<u32, u64>,
    /// References from `cuCtxAttach`.
    attached: u32,
}

/// The limits that are only remembered, and their first values.
const INERT_LIMITS: [(u32, u64); 4] = [
    (CU_LIMIT_DEV_RUNTIME_SYNC_DEPTH, 2),
    (CU_LIMIT_DEV_RUNTIME_PENDING_LAUNCH_COUNT, 2048),
    (CU_LIMIT_MAX_L2_FETCH_GRANULARITY, 64),
    (CU_LIMIT_PERSISTING_L2_CACHE_SIZE, 0),
];

/// The version of CUDA at which contexts last changed, whichever version made them.
const API_VERSION: u32 = 3020;

impl Context {
    pub fn create(handle: Handle, device: i32, flags: u32) -> Result<Arc<Self>> {
        let inner = rt::Context::new(runtime()?);
        inner.device_runtime.get_or_init(|| crate::device_runtime::for_device(handle, device));
        let context = Arc::new(Self {
            handle,
            device,
            default_stream: Arc::new(Stream::around(inner.default_stream(), handle, device)),
            inner,
            objects: Children::default(),
            textures: Mutex::default(),
            thread_streams: Mutex::default(),
            peers: Mutex::default(),
            preferences: Mutex::new(Preferences {
                flags,
                limits: INERT_LIMITS.into(),
                ..Preferences::default()
            }),
        });
        CONTEXTS.insert(handle, context.clone(), None);
        Ok(context)
    }

    /// Tells this context from earlier ones under the same handle.
    pub fn id(&self) -> u64 {
        self.inner.id()
    }

    /// A limit by `CUlimit`.
    pub fn limit(&self, which: u32) -> Result<u64> {
        match enforced_limit(which) {
            Some(limit) => Ok(self.inner.limit(limit)),
            None => lock(&self.preferences).limits.get(&which).copied().ok_or(no_such_limit(which)),
        }
    }

    /// Waits for the context's work, then frees all that it owns.
    pub fn destroy(&self) {
        self.inner.close();
        super::capture::forget_ended();
        self.inner.runtime().report_leaks(|address| self.objects.contains(address));
        self.objects.clear();
    }
}

pub(crate) fn check_flags(flags: u32) -> Result<u32> {
    let ways_of_scheduling = (flags & CU_CTX_SCHED_MASK).count_ones();
    require(flags & !CU_CTX_FLAGS_MASK == 0 && ways_of_scheduling <= 1)?;
    Ok(flags)
}

pub(crate) fn find(handle: Handle) -> Result<Arc<Context>> {
    CONTEXTS
        .get(handle)
        .map_err(|missing| if handle::was_issued(handle) { CONTEXT_IS_DESTROYED } else { missing })
}

pub(crate) fn current_handle() -> Option<Handle> {
    STACK.with(|stack| stack.borrow().last().copied())
}

pub(crate) fn set_current(handle: Handle) {
    STACK.with(|stack| {
        let mut stack = stack.borrow_mut();
        stack.pop();
        stack.extend((handle != 0).then_some(handle));
    });
}

/// The thread's current context, even one with a fault. The runtime API falls back on device 0.
pub(crate) fn current_unchecked() -> Result<Arc<Context>> {
    match current_handle() {
        Some(handle) => CONTEXTS.get(handle).or_else(|_| match primary::device_of(handle) {
            Some(device) if is_runtime_api() => primary::hold(device),
            _ => Err(CONTEXT_IS_DESTROYED),
        }),
        None if is_runtime_api() => primary::hold(0).inspect(|context| set_current(context.handle)),
        None => Err(INVALID_CONTEXT),
    }
}

/// The thread's current context, or its fault.
pub(crate) fn current() -> Result<Arc<Context>> {
    let context = current_unchecked()?;
    context.inner.check()?;
    Ok(context)
}

/// A context that was named, or for null the current one.
pub(crate) fn named(handle: Handle) -> Result<Arc<Context>> {
    if handle == 0 { current_unchecked() } else { find(handle) }
}

/// Checks that a handle may be made current. A primary context's may, even while it is inactive.
fn check(handle: Handle) -> Status {
    if primary::device_of(handle).is_some() { Ok(()) } else { CONTEXTS.get(handle).map(drop) }
}

/// The limit that kernels obey, if `CUlimit` names one.
fn enforced_limit(limit: u32) -> Option<rt::Limit> {
    match limit {
        CU_LIMIT_STACK_SIZE => Some(rt::Limit::Stack),
        CU_LIMIT_PRINTF_FIFO_SIZE => Some(rt::Limit::Printf),
        CU_LIMIT_MALLOC_HEAP_SIZE => Some(rt::Limit::Heap),
        _ => None,
    }
}

fn no_such_limit(limit: u32) -> Failure {
    // The limits that we lack concern sharing the device with graphics.
    if limit < CU_LIMIT_MAX { UNSUPPORTED_LIMIT } else { INVALID_VALUE }
}

api!(
    const FAMILY: Family = Family::Driver;

    #[also(cuCtxCreate)]
    fn cuCtxCreate_v2(context: Out<Handle>, flags: u32, device: i32) -> Status {
        device::check(device)?;
        context
            .make(|| Ok(Context::create(handle::fresh(), device, check_flags(flags)?)?.handle))?;
        cuCtxPushCurrent_v2(context.get()?)
    }

    fn cuCtxCreate_v3(
        context: Out<Handle>,
        _affinities: u64,
        count: i32,
        flags: u32,
        device: i32,
    ) -> Status {
        if count != 0 {
            Err(UNSUPPORTED_EXEC_AFFINITY)
        } else {
            cuCtxCreate_v2(context, flags, device)
        }
    }

    fn cuCtxCreate_v4(
        context: Out<Handle>,
        parameters: In<CUctxCreateParams>,
        flags: u32,
        device: i32,
    ) -> Status {
        match parameters.get() {
            Ok(parameters) if parameters.cigParams != 0 => Err(NOT_SUPPORTED),
            Ok(parameters) => {
                cuCtxCreate_v3(context, 0, parameters.numExecAffinityParams, flags, device)
            }
            // The parameters may be null.
            Err(_) => cuCtxCreate_v2(context, flags, device),
        }
    }

    #[also(cuCtxDestroy)]
    fn cuCtxDestroy_v2(context: Handle) -> Status {
        require(context != 0)?;
        if primary::device_of(context).is_some() {
            return Err(INVALID_CONTEXT);
        }
        find(context)?;
        CONTEXTS.remove(context)?.destroy();
        if current_handle() == Some(context) {
            set_current(0);
        }
        Ok(())
    }

    fn cuCtxAttach(out: Out<Handle>, flags: u32) -> Status {
        require(flags == 0)?;
        let context = current_unchecked()?;
        out.set(context.handle)?;
        lock(&context.preferences).attached += 1;
        Ok(())
    }

    fn cuCtxDetach(handle: Handle) -> Status {
        let context = CONTEXTS.get(handle)?;
        let mut preferences = lock(&context.preferences);
        if preferences.attached == 0 {
            drop(preferences);
            return cuCtxDestroy_v2(handle);
        }
        preferences.attached -= 1;
        Ok(())
    }

    #[also(cuCtxPushCurrent)]
    fn cuCtxPushCurrent_v2(context: Handle) -> Status {
        require(context != 0)?;
        check(context)?;
        STACK.with(|stack| stack.borrow_mut().push(context));
        Ok(())
    }

    #[also(cuCtxPopCurrent)]
    fn cuCtxPopCurrent_v2(context: Out<Handle>) -> Status {
        let popped = STACK.with(|stack| stack.borrow_mut().pop());
        context.set_if_present(popped.ok_or(INVALID_CONTEXT)?);
        Ok(())
    }

    fn cuCtxSetCurrent(context: Handle) -> Status {
        if context != 0 {
            check(context)?;
        }
        set_current(context);
        Ok(())
    }

    fn cuCtxGetCurrent(context: Out<Handle>) -> Status {
        context.set(current_handle().unwrap_or(0))
    }

    fn cuCtxGetDevice(device: Out<i32>) -> Status {
        cuCtxGetDevice_v2(device, 0)
    }

    fn cuCtxGetDevice_v2(device: Out<i32>, context: Handle) -> Status {
        device.set(named(context)?.device)
    }

    fn cuCtxGetId(context: Handle, id: Out<u64>) -> Status {
        id.set(named(context)?.id())
    }

    fn cuCtxGetApiVersion(context: Handle, version: Out<u32>) -> Status {
        named(context)?;
        version.set(API_VERSION)
    }

    #[runtime(cudaGetDeviceFlags)]
    fn cuCtxGetFlags(flags: Out<u32>) -> Status {
        // Host memory can always be mapped.
        flags.set(lock(&current_unchecked()?.preferences).flags | CU_CTX_MAP_HOST)
    }

    fn cuCtxSetFlags(flags: u32) -> Status {
        lock(&current()?.preferences).flags = check_flags(flags)?;
        Ok(())
    }

    #[runtime(cudaDeviceSynchronize, cudaThreadSynchronize_cuda12)]
    fn cuCtxSynchronize() -> Status {
        cuCtxSynchronize_v2(0)
    }

    fn cuCtxSynchronize_v2(context: Handle) -> Status {
        Ok(named(context)?.inner.synchronize()?)
    }

    #[runtime(cudaDeviceSetLimit, cudaThreadSetLimit_cuda12)]
    fn cuCtxSetLimit(limit: u32, value: u64) -> Status {
        let context = current()?;
        if let Some(limit) = enforced_limit(limit) {
            return Ok(context.inner.set_limit(limit, value)?);
        }
        let is_cache = limit == CU_LIMIT_PERSISTING_L2_CACHE_SIZE;
        require(!is_cache || value <= MAX_PERSISTING_CACHE.into())?;
        *lock(&context.preferences).limits.get_mut(&limit).ok_or(no_such_limit(limit))? = value;
        Ok(())
    }

    #[runtime(cudaDeviceGetLimit, cudaThreadGetLimit_cuda12)]
    fn cuCtxGetLimit(value: Out<u64>, limit: u32) -> Status {
        value.set(current()?.limit(limit)?)
    }

    #[runtime(cudaDeviceGetCacheConfig, cudaThreadGetCacheConfig_cuda12)]
    fn cuCtxGetCacheConfig(config: Out<u32>) -> Status {
        config.set(lock(&current()?.preferences).cache)
    }

    #[runtime(cudaDeviceSetCacheConfig, cudaThreadSetCacheConfig_cuda12)]
    fn cuCtxSetCacheConfig(config: u32) -> Status {
        require(config <= CU_FUNC_CACHE_PREFER_EQUAL)?;
        lock(&current()?.preferences).cache = config;
        Ok(())
    }

    // Banks are four bytes wide whatever is asked for, as on every GPU since Maxwell.
    #[runtime(cudaDeviceGetSharedMemConfig)]
    fn cuCtxGetSharedMemConfig(config: Out<u32>) -> Status {
        current()?;
        config.set(CU_SHARED_MEM_CONFIG_FOUR_BYTE_BANK_SIZE)
    }

    #[runtime(cudaDeviceSetSharedMemConfig)]
    fn cuCtxSetSharedMemConfig(config: u32) -> Status {
        current()?;
        require(config <= CU_SHARED_MEM_CONFIG_EIGHT_BYTE_BANK_SIZE)
    }

    #[runtime(cudaDeviceGetStreamPriorityRange)]
    fn cuCtxGetStreamPriorityRange(least: Out<i32>, greatest: Out<i32>) -> Status {
        current()?;
        least.set_if_present(0);
        greatest.set_if_present(GREATEST_PRIORITY);
        Ok(())
    }

    // No line of the cache persists, and no profiler of NVIDIA's is attached, so a GPU too would do
    // nothing.
    #[also(cuProfilerStart, cuProfilerStop)]
    #[runtime(cudaCtxResetPersistingL2Cache, cudaProfilerStart, cudaProfilerStop)]
    fn cuCtxResetPersistingL2Cache() -> Status {
        current().map(drop)
    }
);
