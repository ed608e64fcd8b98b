//! Has the machine take the steps of a run of tensor-core instructions, on a warp's frame.

use std::panic::{AssertUnwindSafe, catch_unwind};

use softwarp_machine::routine::steps;
use softwarp_machine::{Mask, Warp};

use super::Context;
use super::sites::{Site, Task, record_failure};

/// The handler of a [`Task::Tensor`].
pub(super) unsafe extern "C" fn serve(context: &mut Context, site: &Site, mask: Mask) {
    let Task::Tensor(steps) = &site.task else { unreachable!("it has no steps") };
    let number = context.warp as usize;
    // SAFETY: the context points to things that outlive the call of the compiled code.
    let warp = unsafe { Warp { launch: &*context.launch, cta: &*context.cta, number } };
    // SAFETY: each warp has a frame, and the code touches neither it nor the room meanwhile.
    let (frame, room) = unsafe {
        let start = context.frames.add(number * context.frame_size).cast::<u32>();
        let words = context.frame_size / size_of::<u32>();
        (std::slice::from_raw_parts_mut(start, words), &mut *context.room)
    };
    // A panic must not unwind into compiled code.
    match catch_unwind(AssertUnwindSafe(|| steps::run(steps, &warp, mask, frame, room))) {
        Ok(Ok(())) => {}
        Ok(Err(fault)) => record_failure(context, warp, Some(*fault)),
        Err(_) => record_failure(context, warp, None),
    }
}
