//! Events.

use super::{capture, context, stream};
use crate::abi::prelude::*;

pub(crate) static EVENTS: Table<Event> = Table::new(INVALID_HANDLE);

const KNOWN_FLAGS: u32 = CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING | CU_EVENT_INTERPROCESS;

pub(crate) struct Event {
    pub inner: rt::Event,
    pub context: u64,
    flags: u32,
}

api!(
    const FAMILY: Family = Family::Driver;

    #[runtime(cudaEventCreateWithFlags)]
    fn cuEventCreate(event: Out<Handle>, flags: u32) -> Status {
        require(flags & !KNOWN_FLAGS == 0)?;
        require(flags & CU_EVENT_INTERPROCESS == 0 || flags & CU_EVENT_DISABLE_TIMING != 0)?;
        let context = context::current()?;
        let made = Event { inner: rt::Event::new(), context: context.id(), flags };
        event.make(|| Ok(EVENTS.add_child(&context.objects, made)))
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
            CU_EVENT_RECORD_DEFAULT => Ok(stream.inner.record(&event.inner)?),
            // An external record is captured as a node of its own, and means nothing otherwise.
            CU_EVENT_RECORD_EXTERNAL if stream.inner.capture().is_none() => Err(ILLEGAL_STATE),
            CU_EVENT_RECORD_EXTERNAL => {
                Ok(stream.inner.submit(rt::Op::Record(event.inner.clone()))?)
            }
            _ => Err(INVALID_VALUE),
        }
    }

    #[runtime(cudaEventQuery)]
    fn cuEventQuery(event: Handle) -> Status {
        let is_reached = EVENTS.get(event)?.inner.is_reached()?;
        capture::forbid()?;
        if is_reached { Ok(()) } else { Err(NOT_READY) }
    }

    #[runtime(cudaEventSynchronize)]
    fn cuEventSynchronize(event: Handle) -> Status {
        let event = EVENTS.get(event)?;
        event.inner.refuse_captured()?;
        capture::forbid()?;
        Ok(event.inner.synchronize()?)
    }

    #[also(cuEventElapsedTime)]
    #[runtime(cudaEventElapsedTime)]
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
