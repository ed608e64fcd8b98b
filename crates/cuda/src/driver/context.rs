//! Contexts, and each thread's stack of current ones.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::mem::ManuallyDrop;

use smallvec::SmallVec;

use super::stream::{GREATEST_PRIORITY, Stream};
use super::{array, device, event, library, memory, module, primary, stream, texture};
use crate::abi::call::manners;
use crate::abi::handle;
use crate::abi::prelude::*;

pub(crate) static CONTEXTS: Table<Context> = Table::new(INVALID_CONTEXT);

thread_local! {
    /// Never dropped, as programs call the API from their exit handlers, after the thread's destructors have run.
    static STACK: ManuallyDrop<RefCell<SmallVec<[Handle; 8]>>> =
        const { ManuallyDrop::new(RefCell::new(SmallVec::new_const())) };
}

pub(crate) struct Context {
    pub handle: Handle,
    pub device: i32,
    pub inner: Arc<rt::Context>,
    pub default_stream: Arc<Stream>,
    /// By `pthread_t`, which the system reuses, so that threads that come and go leave nothing behind.
    pub thread_streams: Mutex<BTreeMap<usize, Arc<Stream>>>,
    pub peers: Mutex<BTreeSet<i32>>,
    pub preferences: Mutex<Preferences>,
}

/// What a program may set and read back, but which changes nothing on a CPU.
#[derive(Default)]
pub(crate) struct Preferences {
    pub flags: u32,
    cache: u32,
    /// The limits from `CU_LIMIT_DEV_RUNTIME_SYNC_DEPTH` on.
    limits: [u64; 4],
    /// References from `cuCtxAttach`.
    attached: u32,
}

impl Context {
    pub fn create(handle: Handle, device: i32, flags: u32) -> Result<Arc<Self>> {
        let inner = rt::Context::new(runtime()?);
        let context = Arc::new(Self {
            handle,
            device,
            default_stream: Arc::new(Stream::around(inner.default_stream(), handle, device)),
            inner,
            thread_streams: Mutex::default(),
            peers: Mutex::default(),
            preferences: Mutex::new(Preferences {
                flags,
                limits: [2, 2048, 64, 0],
                ..Preferences::default()
            }),
        });
        CONTEXTS.put(handle, context.clone());
        Ok(context)
    }

    /// Tells this context from earlier ones under the same handle.
    pub fn id(&self) -> u64 {
        self.inner.id()
    }

    /// Waits for the context's work, then frees all that it owns.
    pub fn destroy(&self) {
        self.inner.close();
        super::capture::forget_ended();
        library::forget_context(self);
        module::MODULES.forget_where(|module| module.context == self.id());
        stream::STREAMS.forget_where(|stream| stream.inner.context().id() == self.id());
        event::EVENTS.forget_where(|event| event.context == self.id());
        array::forget_context(self);
        texture::forget_context(self);
        memory::forget_context(self);
    }
}

pub(crate) fn check_flags(flags: u32) -> Result<u32> {
    // The low three bits hold at most one way of scheduling.
    require(flags <= 0xff && (flags & 7).count_ones() <= 1).map(|()| flags)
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
            Some(device) if manners().runtime_api => primary::hold(device),
            _ => Err(CONTEXT_IS_DESTROYED),
        }),
        None if manners().runtime_api => {
            primary::hold(0).inspect(|context| set_current(context.handle))
        }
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

/// Host memory can always be mapped.
const MAP_HOST: u32 = 8;

const STACK_LIMIT: u32 = 0;
const PRINTF_LIMIT: u32 = 1;
const HEAP_LIMIT: u32 = 2;

fn no_such_limit(limit: u32) -> Failure {
    // The last three concern sharing the device with graphics.
    if limit < 10 { UNSUPPORTED_LIMIT } else { INVALID_VALUE }
}

/// `CUctxCreateParams`.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct CreateParameters {
    _affinities: u64,
    affinity_count: i32,
    graphics: u64,
}

api!(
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
        parameters: In<CreateParameters>,
        flags: u32,
        device: i32,
    ) -> Status {
        match parameters.get() {
            Ok(parameters) if parameters.graphics != 0 => Err(NOT_SUPPORTED),
            Ok(parameters) => cuCtxCreate_v3(context, 0, parameters.affinity_count, flags, device),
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
        let attached = lock(&context.preferences).attached;
        if attached == 0 {
            return cuCtxDestroy_v2(handle);
        }
        lock(&context.preferences).attached = attached - 1;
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
        context.offer(STACK.with(|stack| stack.borrow_mut().pop()).ok_or(INVALID_CONTEXT)?);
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
        // The version at which contexts last changed, whichever CUDA made them.
        version.set(3020)
    }

    #[also(cudaGetDeviceFlags)]
    fn cuCtxGetFlags(flags: Out<u32>) -> Status {
        flags.set(lock(&current_unchecked()?.preferences).flags | MAP_HOST)
    }

    fn cuCtxSetFlags(flags: u32) -> Status {
        lock(&current()?.preferences).flags = check_flags(flags)?;
        Ok(())
    }

    #[also(cudaDeviceSynchronize)]
    fn cuCtxSynchronize() -> Status {
        cuCtxSynchronize_v2(0)
    }

    fn cuCtxSynchronize_v2(context: Handle) -> Status {
        Ok(named(context)?.inner.synchronize()?)
    }

    #[also(cudaDeviceSetLimit)]
    fn cuCtxSetLimit(limit: u32, value: u64) -> Status {
        let context = current()?;
        match limit {
            STACK_LIMIT => context.inner.set_limit(rt::Limit::Stack, value)?,
            PRINTF_LIMIT => context.inner.set_limit(rt::Limit::Printf, value)?,
            HEAP_LIMIT => context.inner.set_limit(rt::Limit::Heap, value)?,
            _ => {
                *lock(&context.preferences)
                    .limits
                    .get_mut(limit as usize - 3)
                    .ok_or(no_such_limit(limit))? = value
            }
        }
        Ok(())
    }

    #[also(cudaDeviceGetLimit)]
    fn cuCtxGetLimit(value: Out<u64>, limit: u32) -> Status {
        let context = current()?;
        value.set(match limit {
            STACK_LIMIT => context.inner.limit(rt::Limit::Stack),
            PRINTF_LIMIT => context.inner.limit(rt::Limit::Printf),
            HEAP_LIMIT => context.inner.limit(rt::Limit::Heap),
            _ => *lock(&context.preferences)
                .limits
                .get(limit as usize - 3)
                .ok_or(no_such_limit(limit))?,
        })
    }

    #[also(cudaDeviceGetCacheConfig)]
    fn cuCtxGetCacheConfig(config: Out<u32>) -> Status {
        config.set(lock(&current()?.preferences).cache)
    }

    #[also(cudaDeviceSetCacheConfig)]
    fn cuCtxSetCacheConfig(config: u32) -> Status {
        require(config <= 3)?;
        lock(&current()?.preferences).cache = config;
        Ok(())
    }

    // Banks are four bytes wide whatever is asked for, as on every GPU since Maxwell.
    #[also(cudaDeviceGetSharedMemConfig)]
    fn cuCtxGetSharedMemConfig(config: Out<u32>) -> Status {
        current()?;
        config.set(1)
    }

    #[also(cudaDeviceSetSharedMemConfig)]
    fn cuCtxSetSharedMemConfig(config: u32) -> Status {
        current()?;
        require(config <= 2)
    }

    #[also(cudaDeviceGetStreamPriorityRange)]
    fn cuCtxGetStreamPriorityRange(least: Out<i32>, greatest: Out<i32>) -> Status {
        current()?;
        least.offer(0);
        greatest.offer(GREATEST_PRIORITY);
        Ok(())
    }

    // No line of the cache persists, and no profiler of NVIDIA's is attached, so a GPU too would do nothing.
    #[also(
        cudaCtxResetPersistingL2Cache,
        cuProfilerStart,
        cuProfilerStop,
        cudaProfilerStart,
        cudaProfilerStop
    )]
    fn cuCtxResetPersistingL2Cache() -> Status {
        current().map(drop)
    }
);
