//! Events.

use super::context::{self, Context};
use super::ipc::SharedEvent;
use super::{capture, stream};
use crate::abi::prelude::*;

pub(crate) static EVENTS: Table<Event> = Table::new(INVALID_HANDLE);

const KNOWN_FLAGS: u32 = CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING | CU_EVENT_INTERPROCESS;

pub(crate) struct Event {
    pub inner: rt::Event,
    pub context: u64,
    flags: u32,
    /// What other processes may see of it.
    pub shared: Option<Arc<SharedEvent>>,
}

pub(super) fn add(context: &Context, flags: u32, shared: Option<SharedEvent>) -> Handle {
    let shared = shared.map(Arc::new);
    let event = Event { inner: rt::Event::new(), context: context.id(), flags, shared };
    EVENTS.add_child(&context.objects, event)
}

impl Event {
    fn record(&self, stream: &Arc<rt::Stream>) -> Status {
        // Within a capture, an event only stands for an edge.
        if let Some(shared) = self.shared.as_ref().filter(|_| stream.capture().is_none()) {
            shared.record(stream)?;
        }
        Ok(stream.record(&self.inner)?)
    }

    /// Makes a stream's later work wait for it.
    pub fn make_wait(&self, stream: &Arc<rt::Stream>) -> Status {
        stream.wait(&self.inner)?;
        match &self.shared {
            Some(shared) if stream.capture().is_none() => shared.make_wait(stream),
            _ => Ok(()),
        }
    }

    /// The event for a graph's node, which other processes would not hear of.
    pub fn for_node(&self) -> Result<rt::Event> {
        match self.shared {
            Some(_) => {
                Err(NOT_SUPPORTED.advise("a graph's node cannot have an interprocess event"))
            }
            None => Ok(self.inner.clone()),
        }
    }
}

api!(
    const FAMILY: Family = Family::Driver;

    #[runtime(cudaEventCreateWithFlags)]
    fn cuEventCreate(event: Out<Handle>, flags: u32) -> Status {
        require(flags & !KNOWN_FLAGS == 0)?;
        require(flags & CU_EVENT_INTERPROCESS == 0 || flags & CU_EVENT_DISABLE_TIMING != 0)?;
        let context = context::current()?;
        let shared = (flags & CU_EVENT_INTERPROCESS != 0).then(|| SharedEvent::new(&context));
        event.make(|| Ok(add(&context, flags, shared.transpose()?)))
    }

    #[also(cuEventDestroy)]
    #[runtime(cudaEventDestroy)]
    fn cuEventDestroy_v2(event: Handle) -> Status {
        EVENTS.remove(event).map(drop)
    }

    #[runtime(cudaEventRecord)]
    #[per_thread(ptsz)]
    fn cuEventRecord(event: Handle, stream: Handle) -> Status {
        cuEventRecordWithFlags(event, stream, CU_EVENT_RECORD_DEFAULT)
    }

    #[runtime(cudaEventRecordWithFlags)]
    #[per_thread(ptsz)]
    fn cuEventRecordWithFlags(event: Handle, stream: Handle, flags: u32) -> Status {
        let event = EVENTS.get(event)?;
        let stream = stream::find(stream)?;
        if event.context != stream.inner.context().id() {
            return Err(INVALID_HANDLE);
        }
        match flags {
            CU_EVENT_RECORD_DEFAULT => event.record(&stream.inner),
            // An external record is captured as a node of its own, and means nothing otherwise.
            CU_EVENT_RECORD_EXTERNAL if stream.inner.capture().is_none() => Err(ILLEGAL_STATE),
            CU_EVENT_RECORD_EXTERNAL => {
                Ok(stream.inner.submit(rt::Op::Record(event.for_node()?))?)
            }
            _ => Err(INVALID_VALUE),
        }
    }

    #[runtime(cudaEventQuery)]
    fn cuEventQuery(event: Handle) -> Status {
        let event = EVENTS.get(event)?;
        let is_reached = event.inner.is_reached()?
            && event.shared.as_deref().is_none_or(SharedEvent::is_reached);
        capture::forbid()?;
        if is_reached { Ok(()) } else { Err(NOT_READY) }
    }

    #[runtime(cudaEventSynchronize)]
    fn cuEventSynchronize(event: Handle) -> Status {
        let event = EVENTS.get(event)?;
        event.inner.refuse_captured()?;
        capture::forbid()?;
        event.inner.synchronize()?;
        if let Some(shared) = &event.shared {
            shared.synchronize();
        }
        Ok(())
    }

    #[also(cuEventElapsedTime)]
    #[runtime(cudaEventElapsedTime, cudaEventElapsedTime_v2_cuda12)]
    fn cuEventElapsedTime_v2(milliseconds: Out<f32>, start: Handle, end: Handle) -> Status {
        let start = EVENTS.get(start)?;
        let end = EVENTS.get(end)?;
        if (start.flags | end.flags) & CU_EVENT_DISABLE_TIMING != 0 {
            return Err(INVALID_HANDLE);
        }
        let (start, end) = start.inner.time()?.zip(end.inner.time()?).ok_or(NOT_READY)?;
        // One of the two durations is zero, so events in the wrong order give a negative time.
        let seconds =
            end.duration_since(start).as_secs_f64() - start.duration_since(end).as_secs_f64();
        milliseconds.set((seconds * 1e3) as f32)
    }
);
