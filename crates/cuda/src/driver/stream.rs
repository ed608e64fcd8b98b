//! Streams, and the host functions and words of memory that they can be ordered against.

use std::collections::BTreeMap;

use super::context::{self, Context};
use super::event::EVENTS;
use crate::abi::call::{call_back, manners};
use crate::abi::prelude::*;

pub(crate) static STREAMS: Table<Stream> = Table::new(INVALID_HANDLE);

pub(crate) const GREATEST_PRIORITY: i32 = -5;
const LEGACY: Handle = 1;
const PER_THREAD: Handle = 2;
const NON_BLOCKING: u32 = 1;
const PRIORITY_ATTRIBUTE: u32 = 8;

/// `CUlaunchAttributeValue`, as its bytes.
pub(crate) type AttributeValue = [u32; 16];

pub(crate) struct Stream {
    pub inner: Arc<rt::Stream>,
    pub context: Handle,
    pub device: i32,
    flags: u32,
    /// Hints to a GPU, the priority among them, which are kept only to be read back.
    attributes: Mutex<BTreeMap<u32, AttributeValue>>,
    /// What `cuStreamGetCaptureInfo` last lent to the caller.
    pub lent: Mutex<(Vec<Handle>, Vec<u64>)>,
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
        let blocking = if flags == NON_BLOCKING { rt::Blocking::No } else { rt::Blocking::Yes };
        Self {
            flags,
            ..Self::around(
                rt::Stream::new(&context.inner, blocking),
                context.handle,
                context.device,
            )
        }
    }

    fn attribute(&self, which: u32) -> AttributeValue {
        lock(&self.attributes).get(&which).copied().unwrap_or_default()
    }
}

/// The stream that a handle means in this call.
pub(crate) fn find(handle: Handle) -> Result<Arc<Stream>> {
    if handle > PER_THREAD {
        return STREAMS.get(handle);
    }
    let context = context::current_unchecked()?;
    if handle == LEGACY || (handle == 0 && !manners().per_thread) {
        return Ok(context.default_stream.clone());
    }
    // SAFETY: `pthread_self` has no preconditions.
    let thread = unsafe { libc::pthread_self() } as usize;
    Ok(lock(&context.thread_streams)
        .entry(thread)
        .or_insert_with(|| Arc::new(Stream::new(&context, 0)))
        .clone())
}

pub(crate) fn submit(stream: Handle, op: rt::Op) -> Status {
    Ok(find(stream)?.inner.submit(op)?)
}

/// `CUDA_HOST_NODE_PARAMS`: a function of the program and its argument.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct HostCall {
    function: Option<extern "C" fn(u64)>,
    data: u64,
}

impl HostCall {
    pub fn op(self) -> Result<rt::Op> {
        require(self.function.is_some()).map(|()| rt::Op::Host(Arc::new(self)))
    }
}

impl rt::HostFunction for HostCall {
    fn call(&self, fault: Option<&rt::Error>) {
        if let (Some(function), None) = (self.function, fault) {
            call_back(|| function(self.data));
        }
    }
}

fn word(address: u64, bytes: usize, value: u64) -> Result<rt::Word> {
    let allocation = runtime()?.memory().find(address).ok_or(INVALID_VALUE)?;
    require(address.is_multiple_of(bytes as u64) && address + bytes as u64 <= allocation.end())?;
    Ok(rt::Word { address, bytes, value })
}

fn wait_for(word: rt::Word, flags: u32) -> Result<rt::Op> {
    use rt::WordTest::{And, AtLeast, Equal, Nor};
    Ok(rt::Op::WaitWord(
        word,
        *[AtLeast, Equal, And, Nor].get(flags as usize).ok_or(INVALID_VALUE)?,
    ))
}

fn write(word: rt::Word, flags: u32) -> Result<rt::Op> {
    require(flags <= 1).map(|()| rt::Op::WriteWord(word))
}

/// `CUstreamBatchMemOpParams`.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct WordOperation {
    kind: u32,
    address: u64,
    value: u64,
    flags: u32,
    _rest: [u64; 2],
}

impl WordOperation {
    fn op(self) -> Result<rt::Op> {
        let word = |bytes| word(self.address, bytes, self.value);
        match self.kind {
            1 => wait_for(word(4)?, self.flags),
            2 => write(word(4)?, self.flags),
            4 => wait_for(word(8)?, self.flags),
            5 => write(word(8)?, self.flags),
            // A memory barrier, which the queue puts between any two operations.
            6 => Ok(rt::Op::Nothing),
            3 => Err(NOT_SUPPORTED),
            _ => Err(INVALID_VALUE),
        }
    }
}

api!(
    #[also(cudaStreamCreateWithPriority)]
    fn cuStreamCreateWithPriority(stream: Out<Handle>, flags: u32, priority: i32) -> Status {
        require(flags <= NON_BLOCKING)?;
        let made = Stream::new(&*context::current()?, flags);
        lock(&made.attributes).entry(PRIORITY_ATTRIBUTE).or_default()[0] =
            priority.clamp(GREATEST_PRIORITY, 0) as u32;
        stream.make(|| Ok(STREAMS.add(made)))
    }

    #[also(cudaStreamCreateWithFlags)]
    fn cuStreamCreate(stream: Out<Handle>, flags: u32) -> Status {
        cuStreamCreateWithPriority(stream, flags, 0)
    }

    fn cudaStreamCreate(stream: Out<Handle>) -> Status {
        cuStreamCreate(stream, 0)
    }

    #[also(cuStreamDestroy, cudaStreamDestroy)]
    fn cuStreamDestroy_v2(stream: Handle) -> Status {
        let stream = STREAMS.remove(stream)?;
        stream.inner.abandon_capture();
        super::capture::forget_ended();
        Ok(stream.inner.context().check()?)
    }

    #[also(cudaStreamSynchronize)]
    #[per_thread(ptsz)]
    fn cuStreamSynchronize(stream: Handle) -> Status {
        Ok(find(stream)?.inner.synchronize()?)
    }

    #[also(cudaStreamQuery)]
    #[per_thread(ptsz)]
    fn cuStreamQuery(stream: Handle) -> Status {
        if find(stream)?.inner.is_idle()? { Ok(()) } else { Err(NOT_READY) }
    }

    #[also(cudaStreamWaitEvent)]
    #[per_thread(ptsz)]
    fn cuStreamWaitEvent(stream: Handle, event: Handle, flags: u32) -> Status {
        let event = EVENTS.get(event)?.inner.clone();
        match flags {
            0 => Ok(find(stream)?.inner.wait(&event)?),
            // An external wait is captured as a node of its own.
            1 => submit(stream, rt::Op::Wait(event)),
            _ => Err(INVALID_VALUE),
        }
    }

    #[also(cudaLaunchHostFunc)]
    #[per_thread(ptsz)]
    fn cuLaunchHostFunc(stream: Handle, function: Option<extern "C" fn(u64)>, data: u64) -> Status {
        submit(stream, HostCall { function, data }.op()?)
    }

    #[also(cudaStreamAddCallback)]
    #[per_thread(ptsz)]
    fn cuStreamAddCallback(
        stream: Handle,
        function: Option<extern "C" fn(Handle, u32, u64)>,
        data: u64,
        flags: u32,
    ) -> Status {
        require(flags == 0)?;
        let (function, target) = (function.ok_or(INVALID_VALUE)?, find(stream)?);
        target.inner.refuse_capture()?;
        let call = move |fault: Option<&rt::Error>| {
            let code = fault.map_or(0, |fault| Failure::from(fault.clone()).code);
            call_back(|| function(stream, code, data));
        };
        Ok(target.inner.submit(rt::Op::Host(Arc::new(call)))?)
    }

    #[also(cudaStreamGetFlags)]
    #[per_thread(ptsz)]
    fn cuStreamGetFlags(stream: Handle, flags: Out<u32>) -> Status {
        flags.set(find(stream)?.flags)
    }

    #[also(cudaStreamGetPriority)]
    #[per_thread(ptsz)]
    fn cuStreamGetPriority(stream: Handle, priority: Out<u32>) -> Status {
        priority.set(find(stream)?.attribute(PRIORITY_ATTRIBUTE)[0])
    }

    #[also(cudaStreamGetId)]
    #[per_thread(ptsz)]
    fn cuStreamGetId(stream: Handle, id: Out<u64>) -> Status {
        id.set(find(stream)?.inner.id())
    }

    #[also(cudaStreamGetDevice)]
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
        context.offer(find(stream)?.context);
        green.offer(0);
        Ok(())
    }

    fn cuStreamGetGreenCtx(stream: Handle, green: Out<Handle>) -> Status {
        find(stream)?;
        green.set(0)
    }

    #[also(cudaStreamGetAttribute)]
    #[per_thread(ptsz)]
    fn cuStreamGetAttribute(stream: Handle, which: u32, value: Out<AttributeValue>) -> Status {
        value.set(find(stream)?.attribute(which))
    }

    #[also(cudaStreamSetAttribute)]
    #[per_thread(ptsz)]
    fn cuStreamSetAttribute(stream: Handle, which: u32, value: In<AttributeValue>) -> Status {
        // The cache's window, the way of waiting, the priority, and the domains of memory ordering.
        require(matches!(which, 1 | 3 | PRIORITY_ATTRIBUTE | 9 | 10))?;
        lock(&find(stream)?.attributes).insert(which, value.get()?);
        Ok(())
    }

    #[also(cudaStreamCopyAttributes)]
    #[per_thread(ptsz)]
    fn cuStreamCopyAttributes(to: Handle, from: Handle) -> Status {
        let attributes = lock(&find(from)?.attributes).clone();
        *lock(&find(to)?.attributes) = attributes;
        Ok(())
    }

    #[also(cuStreamWaitValue32)]
    #[per_thread(ptsz)]
    fn cuStreamWaitValue32_v2(stream: Handle, address: u64, value: u32, flags: u32) -> Status {
        submit(stream, wait_for(word(address, 4, value.into())?, flags)?)
    }

    #[also(cuStreamWaitValue64)]
    #[per_thread(ptsz)]
    fn cuStreamWaitValue64_v2(stream: Handle, address: u64, value: u64, flags: u32) -> Status {
        submit(stream, wait_for(word(address, 8, value)?, flags)?)
    }

    #[also(cuStreamWriteValue32)]
    #[per_thread(ptsz)]
    fn cuStreamWriteValue32_v2(stream: Handle, address: u64, value: u32, flags: u32) -> Status {
        submit(stream, write(word(address, 4, value.into())?, flags)?)
    }

    #[also(cuStreamWriteValue64)]
    #[per_thread(ptsz)]
    fn cuStreamWriteValue64_v2(stream: Handle, address: u64, value: u64, flags: u32) -> Status {
        submit(stream, write(word(address, 8, value)?, flags)?)
    }

    #[also(cuStreamBatchMemOp)]
    #[per_thread(ptsz)]
    fn cuStreamBatchMemOp_v2(
        stream: Handle,
        count: u32,
        operations: In<WordOperation>,
        flags: u32,
    ) -> Status {
        require(flags == 0)?;
        let ops = operations
            .to_vec(count as usize)?
            .into_iter()
            .map(WordOperation::op)
            .collect::<Result<Vec<_>>>()?;
        ops.into_iter().try_for_each(|op| submit(stream, op))
    }
);
