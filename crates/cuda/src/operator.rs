//! How the Python package tells the checker of PyTorch's operators, which it runs on the host in
//! the place of kernels. Like those of `harness`, these functions change with the package.

use std::sync::atomic::{AtomicBool, Ordering};

use softwarp_check::streams::{Callers, Footprint, Frame, Open, Unseen, Use};

use crate::abi::prelude::*;
use crate::driver::stream;
use crate::harness::enter;
use crate::strided::Runs;

/// Whether PyTorch frees each tensor by itself, where on a GPU its allocator would keep the memory.
static FREES_TENSORS: AtomicBool = AtomicBool::new(false);

/// Has the wait in a free of device memory order nothing, if a GPU would not have made the call.
pub(crate) fn hide_wait_of_free() -> Option<Unseen> {
    FREES_TENSORS.load(Ordering::Relaxed).then(Unseen::begin)
}

/// Says that PyTorch's caching allocator is off.
#[unsafe(no_mangle)]
extern "C" fn softwarpFreesTensors() {
    FREES_TENSORS.store(true, Ordering::Relaxed);
}

/// Lets the host touch all memory, until the result is given to [`softwarpCloseMemory`].
#[unsafe(no_mangle)]
extern "C" fn softwarpOpenMemory() -> Option<Box<Open>> {
    enter(|runtime| Ok(runtime.streams().map(|streams| Box::new(streams.open_memory()))))
}

#[unsafe(no_mangle)]
extern "C" fn softwarpCloseMemory(open: Option<Box<Open>>) {
    // In a forked child, or once the driver has stopped, the checker must be left alone.
    let open = std::mem::ManuallyDrop::new(open);
    enter(|_| {
        drop(std::mem::ManuallyDrop::into_inner(open));
        Ok(())
    });
}

/// Has this thread's waits order nothing, until it gives the result to [`softwarpShowWaits`].
#[unsafe(no_mangle)]
extern "C" fn softwarpHideWaits() -> Box<Unseen> {
    Box::new(Unseen::begin())
}

#[unsafe(no_mangle)]
extern "C" fn softwarpShowWaits(_unseen: Box<Unseen>) {}

/// Has this thread's calls count as made at a line of Python, or with 0, from where they are.
#[unsafe(no_mangle)]
extern "C" fn softwarpSetCaller(file: Text, line: u32, function: Text) {
    let frame = || {
        let file = file.string().ok()?.into_owned();
        Some(Frame { function: function.string().ok()?.into_owned(), file, line })
    };
    Callers::give((line != 0).then(frame).flatten());
}

/// Declares an operator that this thread has just run: as the next operation of `stream`, or as
/// the host function that the thread is in.
///
/// For each array, `words` has how it was used, its address, the bytes of an element, its rank, its
/// sizes and its strides.
#[unsafe(no_mangle)]
extern "C" fn softwarpDeclareOperator(name: Text, stream: Handle, count: usize, words: In<u64>) {
    const USES: [Use; 4] = [Use::Read, Use::Write, Use::PartialRead, Use::PartialWrite];
    enter(|runtime| {
        let mut footprint = Footprint::new(format!("`{}`", name.string()?));
        let words = words.to_vec(count)?;
        let mut rest = words.as_slice();
        while let [usage, address, element_bytes, rank, ref axes @ ..] = *rest {
            let usage = *USES.get(usage as usize).ok_or(INVALID_VALUE)?;
            let (sizes, axes) = axes.split_at_checked(rank as usize).ok_or(INVALID_VALUE)?;
            let (strides, next) = axes.split_at_checked(rank as usize).ok_or(INVALID_VALUE)?;
            rest = next;
            // The host has done with pageable memory when an operator returns.
            if runtime.memory().find(address).is_some() {
                let runs = Runs::new(element_bytes, sizes, strides);
                runs.visit(address, &mut |start| footprint.add(usage, start..start + runs.bytes));
            }
        }
        if let Some(footprint) = footprint.submit_as_operator() {
            stream::find(stream)?.inner.run_now(|| footprint.submit());
        }
        Ok(())
    });
}

/// Forgets the accesses to pinned memory that PyTorch's allocator may now hand out again.
#[unsafe(no_mangle)]
extern "C" fn softwarpForgetAccesses(address: u64, size: u64) {
    enter(|runtime| {
        if let Some(streams) = runtime.streams() {
            streams.forget(address..address.saturating_add(size));
        }
        Ok(())
    });
}
