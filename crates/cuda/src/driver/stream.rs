//! Streams, and the host functions that run in them.

use std::collections::BTreeMap;

use super::context::{self, Context};
use super::event::EVENTS;
use super::launch::{read_attribute, write_attribute};
use crate::abi::call::{self, call_back};
use crate::abi::prelude::*;

pub(crate) static STREAMS: Table<Stream> = Table::new(INVALID_HANDLE);

pub(crate) const GREATEST_PRIORITY: i32 = -5;

pub(crate) struct Stream {
    pub inner: Arc<rt::Stream>,
    pub context: Handle,
    pub device: i32,
    flags: u32,
    /// Hints to a GPU, the priority among them, which are kept only to be read back.
    attributes: Mutex<BTreeMap<u32, CUlaunchAttributeValue>>,
    pub lent: Mutex<LentDependencies>,
}

/// What `cuStreamGetCaptureInfo` last lent to the caller.
#[derive(Default)]
pub(crate) struct LentDependencies {
    pub nodes: Vec<Handle>,
    pub edges: Vec<CUgraphEdgeData>,
}

impl Stream {
    pub fn around(inner: Arc<rt::Stream>, context: Handle, device: i32) -> Self {
        Self {
            inner,
            context,
            device,
            flags: 0,
            attributes: Mutex::default(),
            lent: Mutex::default(),
        }
    }

    fn new(context: &Context, flags: u32) -> Self {
        let blocking = match flags {
            CU_STREAM_NON_BLOCKING => rt::Blocking::No,
            _ => rt::Blocking::Yes,
        };
        let inner = rt::Stream::new(&context.inner, blocking);
        Self { flags, ..Self::around(inner, context.handle, context.device) }
    }

    /// An attribute that was never set is all zeros.
    fn attribute(&self, which: u32) -> CUlaunchAttributeValue {
        lock(&self.attributes).get(&which).copied().unwrap_or_default()
    }
}

/// The stream that a handle means in this call.
pub(crate) fn find(handle: Handle) -> Result<Arc<Stream>> {
    if handle > CU_STREAM_PER_THREAD {
        return STREAMS.get(handle);
    }
    let context = context::current_unchecked()?;
    if handle == CU_STREAM_LEGACY || (handle == 0 && !call::is_per_thread()) {
        return Ok(context.default_stream.clone());
    }
    // SAFETY: `pthread_self` has no preconditions.
    let thread = unsafe { libc::pthread_self() } as usize;
    Ok(lock(&context.thread_streams)
        .entry(thread)
        .or_insert_with(|| Arc::new(Stream::new(&context, CU_STREAM_DEFAULT)))
        .clone())
}

/// Likewise, for a call that asks about the stream's work, which a graph would not repeat.
fn find_to_wait_for(handle: Handle) -> Result<Arc<Stream>> {
    let stream = find(handle)?;
    // The default stream has an error of its own, which comes first.
    super::capture::forbid().map_err(|failure| match stream.inner.check_unblocked() {
        Ok(()) => failure,
        Err(error) => error.into(),
    })?;
    Ok(stream)
}

pub(crate) fn submit(stream: Handle, op: rt::Op) -> Status {
    Ok(find(stream)?.inner.submit(op)?)
}

/// A function of the program, and its argument.
#[derive(Clone, Copy)]
pub(crate) struct HostCall {
    pub function: extern "C" fn(u64),
    pub data: u64,
}

impl HostCall {
    pub fn op(function: Option<extern "C" fn(u64)>, data: u64) -> Result<rt::Op> {
        Ok(rt::Op::Host(Arc::new(Self { function: function.ok_or(INVALID_VALUE)?, data })))
    }
}

impl rt::HostFunction for HostCall {
    fn call(&self, fault: Option<&rt::Error>) {
        if fault.is_none() {
            call_back(|| (self.function)(self.data));
        }
    }
}

api!(
    const FAMILY: Family = Family::Driver;

    #[runtime(cudaStreamCreateWithPriority)]
    fn cuStreamCreateWithPriority(stream: Out<Handle>, flags: u32, priority: i32) -> Status {
        require(matches!(flags, CU_STREAM_DEFAULT | CU_STREAM_NON_BLOCKING))?;
        let context = context::current()?;
        let made = Stream::new(&context, flags);
        let priority = CUlaunchAttributeValue::from_priority(priority.clamp(GREATEST_PRIORITY, 0));
        lock(&made.attributes).insert(CU_LAUNCH_ATTRIBUTE_PRIORITY, priority);
        stream.make(|| Ok(STREAMS.add_child(&context.objects, made)))
    }

    #[runtime(cudaStreamCreateWithFlags)]
    fn cuStreamCreate(stream: Out<Handle>, flags: u32) -> Status {
        cuStreamCreateWithPriority(stream, flags, 0)
    }

    #[also(cuStreamDestroy)]
    #[runtime(cudaStreamDestroy)]
    fn cuStreamDestroy_v2(stream: Handle) -> Status {
        let stream = STREAMS.remove(stream)?;
        stream.inner.abandon_capture();
        super::capture::forget_ended();
        Ok(stream.inner.context().check()?)
    }

    #[runtime(cudaStreamSynchronize)]
    #[per_thread(ptsz)]
    fn cuStreamSynchronize(stream: Handle) -> Status {
        Ok(find_to_wait_for(stream)?.inner.synchronize()?)
    }

    #[runtime(cudaStreamQuery)]
    #[per_thread(ptsz)]
    fn cuStreamQuery(stream: Handle) -> Status {
        if find_to_wait_for(stream)?.inner.is_idle()? { Ok(()) } else { Err(NOT_READY) }
    }

    #[runtime(cudaStreamWaitEvent)]
    #[per_thread(ptsz)]
    fn cuStreamWaitEvent(stream: Handle, event: Handle, flags: u32) -> Status {
        let event = EVENTS.get(event)?;
        match flags {
            CU_EVENT_WAIT_DEFAULT => event.make_wait(&find(stream)?.inner),
            // An external wait is captured as a node of its own, and means nothing otherwise.
            CU_EVENT_WAIT_EXTERNAL if find(stream)?.inner.capture().is_none() => Err(ILLEGAL_STATE),
            CU_EVENT_WAIT_EXTERNAL => submit(stream, rt::Op::Wait(event.for_node()?)),
            _ => Err(INVALID_VALUE),
        }
    }

    #[runtime(cudaLaunchHostFunc)]
    #[per_thread(ptsz)]
    fn cuLaunchHostFunc(stream: Handle, function: Option<extern "C" fn(u64)>, data: u64) -> Status {
        submit(stream, HostCall::op(function, data)?)
    }

    #[runtime(cudaStreamAddCallback)]
    #[per_thread(ptsz)]
    fn cuStreamAddCallback(
        stream: Handle,
        function: Option<extern "C" fn(Handle, u32, u64)>,
        data: u64,
        flags: u32,
    ) -> Status {
        require(flags == 0)?;
        let function = function.ok_or(INVALID_VALUE)?;
        let target = find(stream)?;
        target.inner.refuse_capture()?;
        let call = move |fault: Option<&rt::Error>| {
            let code = fault.map_or(CUDA_SUCCESS, |fault| Failure::from(fault.clone()).code);
            call_back(|| function(stream, code, data));
        };
        Ok(target.inner.submit(rt::Op::Host(Arc::new(call)))?)
    }

    #[runtime(cudaStreamGetFlags)]
    #[per_thread(ptsz)]
    fn cuStreamGetFlags(stream: Handle, flags: Out<u32>) -> Status {
        flags.set(find(stream)?.flags)
    }

    #[runtime(cudaStreamGetPriority)]
    #[per_thread(ptsz)]
    fn cuStreamGetPriority(stream: Handle, priority: Out<i32>) -> Status {
        priority.set(find(stream)?.attribute(CU_LAUNCH_ATTRIBUTE_PRIORITY).priority())
    }

    #[runtime(cudaStreamGetId)]
    #[per_thread(ptsz)]
    fn cuStreamGetId(stream: Handle, id: Out<u64>) -> Status {
        id.set(find(stream)?.inner.id())
    }

    #[runtime(cudaStreamGetDevice)]
    #[per_thread(ptsz)]
    fn cuStreamGetDevice(stream: Handle, device: Out<i32>) -> Status {
        device.set(find(stream)?.device)
    }

    #[per_thread(ptsz)]
    fn cuStreamGetCtx(stream: Handle, context: Out<Handle>) -> Status {
        context.set(find(stream)?.context)
    }

    #[per_thread(ptsz)]
    fn cuStreamGetCtx_v2(stream: Handle, context: Out<Handle>, green: Out<Handle>) -> Status {
        context.set_if_present(find(stream)?.context);
        green.set_if_present(0);
        Ok(())
    }

    fn cuStreamGetGreenCtx(stream: Handle, green: Out<Handle>) -> Status {
        find(stream)?;
        green.set(0)
    }

    #[runtime(cudaStreamGetAttribute)]
    #[per_thread(ptsz)]
    fn cuStreamGetAttribute(
        stream: Handle,
        which: u32,
        value: Out<CUlaunchAttributeValue>,
    ) -> Status {
        write_attribute(which, value, find(stream)?.attribute(which))
    }

    #[runtime(cudaStreamSetAttribute)]
    #[per_thread(ptsz)]
    fn cuStreamSetAttribute(
        stream: Handle,
        which: u32,
        value: In<CUlaunchAttributeValue>,
    ) -> Status {
        require(matches!(
            which,
            CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW
                | CU_LAUNCH_ATTRIBUTE_SYNCHRONIZATION_POLICY
                | CU_LAUNCH_ATTRIBUTE_PRIORITY
                | CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN_MAP
                | CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN
        ))?;
        lock(&find(stream)?.attributes).insert(which, read_attribute(which, value)?);
        Ok(())
    }

    #[runtime(cudaStreamCopyAttributes)]
    #[per_thread(ptsz)]
    fn cuStreamCopyAttributes(to: Handle, from: Handle) -> Status {
        let attributes = lock(&find(from)?.attributes).clone();
        *lock(&find(to)?.attributes) = attributes;
        Ok(())
    }
);
