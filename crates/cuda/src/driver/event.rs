//! Events.

use super::{context, stream};
use crate::abi::prelude::*;

pub(crate) static EVENTS: Table<Event> = Table::new(INVALID_HANDLE);

const DISABLE_TIMING: u32 = 2;
const INTERPROCESS: u32 = 4;

pub(crate) struct Event {
    pub inner: rt::Event,
    pub context: u64,
    flags: u32,
}

api!(
    #[also(cudaEventCreateWithFlags)]
    fn cuEventCreate(event: Out<Handle>, flags: u32) -> Status {
        require(flags < 8 && (flags & INTERPROCESS == 0 || flags & DISABLE_TIMING != 0))?;
        let context = context::current()?.id();
        event.make(|| Ok(EVENTS.add(Event { inner: rt::Event::new(), context, flags })))
    }

    fn cudaEventCreate(event: Out<Handle>) -> Status {
        cuEventCreate(event, 0)
    }

    #[also(cuEventDestroy, cudaEventDestroy)]
    fn cuEventDestroy_v2(event: Handle) -> Status {
        EVENTS.remove(event).map(drop)
    }

    #[also(cudaEventRecord)]
    #[per_thread(ptsz)]
    fn cuEventRecord(event: Handle, stream: Handle) -> Status {
        cuEventRecordWithFlags(event, stream, 0)
    }

    #[also(cudaEventRecordWithFlags)]
    #[per_thread(ptsz)]
    fn cuEventRecordWithFlags(event: Handle, stream: Handle, flags: u32) -> Status {
        let (event, stream) = (EVENTS.get(event)?, stream::find(stream)?);
        if event.context != stream.inner.context().id() {
            return Err(INVALID_HANDLE);
        }
        match flags {
            0 => Ok(stream.inner.record(&event.inner)?),
            // An external record is captured as a node of its own.
            1 => Ok(stream.inner.submit(rt::Op::Record(event.inner.clone()))?),
            _ => Err(INVALID_VALUE),
        }
    }

    #[also(cudaEventQuery)]
    fn cuEventQuery(event: Handle) -> Status {
        if EVENTS.get(event)?.inner.is_reached()? { Ok(()) } else { Err(NOT_READY) }
    }

    #[also(cudaEventSynchronize)]
    fn cuEventSynchronize(event: Handle) -> Status {
        Ok(EVENTS.get(event)?.inner.synchronize()?)
    }

    #[also(cuEventElapsedTime, cudaEventElapsedTime)]
    fn cuEventElapsedTime_v2(milliseconds: Out<f32>, start: Handle, end: Handle) -> Status {
        let (start, end) = (EVENTS.get(start)?, EVENTS.get(end)?);
        if (start.flags | end.flags) & DISABLE_TIMING != 0 {
            return Err(INVALID_HANDLE);
        }
        let (start, end) = start.inner.time()?.zip(end.inner.time()?).ok_or(NOT_READY)?;
        let seconds =
            end.duration_since(start).as_secs_f64() - start.duration_since(end).as_secs_f64();
        milliseconds.set((seconds * 1e3) as f32)
    }
);
