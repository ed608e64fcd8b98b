//! What kernels ask of the driver: a heap, `printf`, `assert` and the device runtime.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use softwarp_ir::DEVICE_CALL_ARGUMENTS;

use super::heap::Heap;
use super::print::{self, Thread};
use crate::{
    FaultKind, LaneFault, Lanes, Level, Mask, Memory, Purpose, Simd, WARP, Warp, lanes_of, lock,
};

/// The bytes of the device heap unless the program asks for another size, as in CUDA.
const DEFAULT_HEAP_SIZE: u64 = 8 << 20;
/// The most printed text that waits to be taken. Beyond it the oldest is dropped, as on a GPU.
const MAX_OUTPUT: usize = 64 << 20;

/// The state that a context's kernels share: the heap, and what they have printed.
#[derive(Debug)]
pub struct Services {
    pub(super) simd: Level,
    heap: Mutex<LazyHeap>,
    output: Mutex<VecDeque<u8>>,
    printed: AtomicBool,
}

/// The heap takes device memory only once a kernel calls `malloc`.
#[derive(Debug)]
struct LazyHeap {
    size: u64,
    made: Option<(u64, Heap)>,
}

/// Which blocks of the heap were allocated, at some time.
pub struct HeapBooks(Option<(u64, Heap)>);

impl Default for Services {
    fn default() -> Self {
        Self::new(Simd::Avx512)
    }
}

impl Services {
    /// A fresh state, whose routines use vector instructions up to `simd`.
    pub fn new(simd: Simd) -> Self {
        let heap = Mutex::new(LazyHeap { size: DEFAULT_HEAP_SIZE, made: None });
        Self {
            simd: Level::at_most(simd),
            heap,
            output: Mutex::default(),
            printed: AtomicBool::new(false),
        }
    }

    /// The size of the heap in bytes.
    pub fn heap_size(&self) -> u64 {
        lock(&self.heap).size
    }

    /// Sets the size of the heap, and says whether that was possible: it is not once a kernel has
    /// used it.
    #[must_use]
    pub fn set_heap_size(&self, size: u64) -> bool {
        let mut heap = lock(&self.heap);
        if heap.made.is_none() {
            heap.size = size;
        }
        heap.size == size
    }

    /// Gives the heap's memory back, as when its context ends. No kernel may be running.
    pub fn release_heap(&self, memory: &Memory) {
        if let Some((address, _)) = lock(&self.heap).made.take() {
            // The owner may have freed all of the context's memory already.
            let _ = memory.free(address);
        }
    }

    /// Copies the heap's books, so that a debugger can run a launch again.
    pub fn save_heap(&self) -> HeapBooks {
        HeapBooks(lock(&self.heap).made.clone())
    }

    /// Undoes each `malloc` and `free` since the books were saved.
    pub fn restore_heap(&self, books: HeapBooks, memory: &Memory) {
        match books.0 {
            None => self.release_heap(memory),
            made => lock(&self.heap).made = made,
        }
    }

    /// Takes what kernels have printed, for the caller to write out.
    pub fn take_output(&self) -> Vec<u8> {
        if !self.printed.load(Ordering::Acquire) {
            return Vec::new();
        }
        let mut output = lock(&self.output);
        self.printed.store(false, Ordering::Release);
        std::mem::take(&mut *output).into()
    }

    pub(super) fn malloc(
        &self,
        memory: &Memory,
        mask: Mask,
        args: &[Lanes],
        addresses: &mut Lanes,
    ) {
        let LazyHeap { size, made } = &mut *lock(&self.heap);
        if made.is_none() {
            *made = memory
                .allocate(*size, Purpose::Heap)
                .ok()
                .map(|start| (start, Heap::new(start..start + *size)));
        }
        for lane in lanes_of(mask) {
            let size = args[0].b64()[lane];
            let alignment = args[1].b64()[lane];
            let block = made.as_mut().and_then(|(_, heap)| heap.allocate_aligned(size, alignment));
            // A full heap gives a null pointer.
            addresses.b64_mut()[lane] = block.unwrap_or(0);
        }
    }

    pub(super) fn free(&self, mask: Mask, addresses: &Lanes) -> Result<(), LaneFault> {
        let made = &mut lock(&self.heap).made;
        for lane in lanes_of(mask) {
            let address = addresses.b64()[lane];
            if address != 0 && !made.as_mut().is_some_and(|(_, heap)| heap.free(address)) {
                let message = format!(
                    "`free` of {address:#x}, which `malloc` did not give or which is already freed"
                );
                return Err(LaneFault { lane, kind: FaultKind::BadOperand(message) });
            }
        }
        Ok(())
    }

    pub(super) fn printf(
        &self,
        warp: Warp,
        mask: Mask,
        args: &[Lanes],
        counts: &mut Lanes,
    ) -> Result<(), LaneFault> {
        // One lock for the warp keeps its lines together and in order, as a GPU does.
        let mut output = lock(&self.output);
        self.printed.store(true, Ordering::Release);
        let mut write = |text: &[u8]| {
            let excess = (output.len() + text.len()).saturating_sub(MAX_OUTPUT).min(output.len());
            output.drain(..excess);
            output.extend(text);
        };
        for lane in lanes_of(mask) {
            let thread = Thread { warp, lane };
            counts.b32_mut()[lane] = match args[0].b64()[lane] {
                // `printf` returns -1 for a null format.
                0 => u32::MAX,
                address => {
                    let format = thread.string(address, None)?;
                    print::format(thread, &format, args[1].b64()[lane], &mut write)?
                }
            };
        }
        Ok(())
    }
}

/// The host's side of CUDA's device runtime, for one launch.
pub trait DeviceCalls: Send + Sync {
    /// Serves a call by the thread with this number in the grid. An error is the kernel's fault.
    fn call(&self, thread: u64, arguments: [u64; DEVICE_CALL_ARGUMENTS]) -> Result<u64, String>;
}

pub(super) fn call_device_runtime(
    warp: Warp,
    mask: Mask,
    args: &[Lanes],
    answers: &mut Lanes,
) -> Result<(), LaneFault> {
    let launch = warp.launch;
    let first_warp = warp.cta.number.wrapping_mul(launch.warps() as u64);
    let first_thread = (first_warp + warp.number as u64).wrapping_mul(WARP as u64);
    for lane in lanes_of(mask) {
        let arguments = std::array::from_fn(|index| args[index].b64()[lane]);
        let answer = match &launch.device_calls {
            Some(host) => host.call(first_thread + lane as u64, arguments),
            None => Err("only a program under `softwarp exec` has the device runtime".to_owned()),
        };
        let fault = |message| LaneFault { lane, kind: FaultKind::BadOperand(message) };
        answers.b64_mut()[lane] = answer.map_err(fault)?;
    }
    Ok(())
}

/// Always a fault: that of the first lane's assertion, or of reading its text.
pub(super) fn fail_assertion(warp: Warp, mask: Mask, args: &[Lanes]) -> Result<(), LaneFault> {
    let Some(lane) = lanes_of(mask).next() else { return Ok(()) };
    let text = |index: usize| {
        Thread { warp, lane }
            .string(args[index].b64()[lane], None)
            .map(|text| String::from_utf8_lossy(&text).into_owned())
    };
    let message = format!(
        "{}:{}: {}: Assertion `{}` failed.",
        text(1)?,
        args[2].b32()[lane],
        text(3)?,
        text(0)?
    );
    Err(LaneFault { lane, kind: FaultKind::Assertion(message) })
}
