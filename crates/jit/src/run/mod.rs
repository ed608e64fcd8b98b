//! Runs compiled code: what it is given, what it calls, and what happens when it gives up a block.

#[cfg(target_arch = "x86_64")]
mod gather;
mod handover;
#[cfg(target_arch = "x86_64")]
mod locate;
mod sites;

pub use handover::Handover;
pub use sites::{Site, Task, has_gather_handler, is_contended};

use crate::layout::ValueLayout;
use crate::link::Code;
use rustc_hash::FxHashMap;
use softwarp_interp::Interpreter;
use softwarp_ir::analysis::Geometry;
use softwarp_ir::{self as ir, Kernel, SecondaryMap, Value};
use softwarp_machine::texture::DirectTexture;
use softwarp_machine::{Block, Engine, Fault, Footprint, Lanes, Launch, Outcome, SLACK, Simd};
use std::sync::OnceLock;

/// What compiled code returns when all warps have exited.
pub const DONE: u32 = 0;
/// When it has seen the stop flag.
pub const STOPPED: u32 = 1;
/// When all warps are at barriers that cannot simply be released.
pub const MIXED_BARRIERS: u32 = 2;
/// This plus the number of a [`Handover`].
pub const FIRST_HANDOVER: u32 = 3;

/// In a warp's frame: 0 before it starts, then the number of its barrier from 1, then [`EXITED`].
pub const PLACE: u32 = 0;
/// In a warp's frame: its lanes that have not exited.
pub const LIVE: u32 = 4;
pub const EXITED: u32 = u32::MAX;

/// In a warp's frame: the texture that a handle last stood for. It has no channels unless it is plain.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Binding {
    pub handle: u64,
    pub texture: DirectTexture,
}

/// What the emitter tells Rust about the code.
pub struct Map {
    pub sites: Vec<Site>,
    pub handovers: Vec<Handover>,
    /// The most operands and results that a site has.
    pub operands: usize,
    barriers: Vec<(ir::Block, usize)>,
    slots: SecondaryMap<Value, Option<(u32, ValueLayout)>>,
    bindings: FxHashMap<(Value, bool), u32>,
    frame_end: u32,
}

impl Map {
    pub fn new(barriers: &[(ir::Block, usize)]) -> Map {
        let (sites, handovers, slots, bindings) = Default::default();
        Map {
            sites,
            handovers,
            operands: 0,
            barriers: barriers.to_vec(),
            slots,
            bindings,
            frame_end: LIVE + 4,
        }
    }

    /// Makes room in each warp's frame.
    pub fn reserve(&mut self, size: u32) -> u32 {
        let offset = self.frame_end.next_multiple_of(if size >= 64 { 64 } else { 4 });
        self.frame_end = offset + size;
        offset
    }

    /// A value's offset in the frame.
    pub fn slot(&mut self, value: Value, layout: ValueLayout) -> u32 {
        let slot = self.slots[value].unwrap_or_else(|| (self.reserve(layout.size()), layout));
        self.slots[value].insert(slot).0
    }

    /// The offset in the frame of a handle's [`Binding`].
    pub fn binding(&mut self, handle: Value, by_index: bool) -> u32 {
        let offset = self.bindings.get(&(handle, by_index)).copied();
        let offset = offset.unwrap_or_else(|| self.reserve(size_of::<Binding>() as u32));
        *self.bindings.entry((handle, by_index)).or_insert(offset)
    }

    pub fn frame_size(&self) -> u32 {
        self.frame_end.next_multiple_of(64)
    }
}

/// What compiled code reads, and passes to each [`Site`].
#[repr(C)]
pub struct Context {
    pub memory_start: u64,
    /// At least [`SLACK`], so that subtracting the bytes of a row cannot wrap.
    pub memory_size: u64,
    pub shared_size: u64,
    pub stop: *const u32,
    pub sites: *const Site,
    pub block_index: [u32; 3],
    pub grid: [u32; 3],
    /// The warp whose turn it is.
    pub warp: u32,
    /// The result of the last barrier that counted.
    pub votes: u32,
    pub dynamic_shared: u32,
    pub local_size: u32,
    pub local: *mut u8,
    pub grid_workspace: u64,
    pub memory_base: u64,
    pub variables: *const u64,
    shared: *mut u8,
    frames: *mut u8,
    frame_size: usize,
    operands: *mut Lanes,
    kernel: *const Kernel,
    launch: *const Launch,
    block: *const Block,
    /// Set by a [`Site`]. The code tests it for null after each call that may fault.
    pub fault: Option<Box<Fault>>,
}

/// What a thread keeps from block to block.
struct Worker {
    /// The [`Block::epoch`] that the context was made in.
    epoch: u64,
    context: Context,
    frames: Vec<Lanes>,
    operands: Vec<Lanes>,
}

// SAFETY: the context's pointers are followed only during `run_block`, which first makes sure that they are current.
unsafe impl Send for Worker {}

type Entry = unsafe extern "C" fn(*mut Context, *const u8, *mut u8, *mut u8, *mut Lanes) -> u32;

/// A kernel compiled for one [`Geometry`].
pub struct Compiled {
    code: Code,
    map: Map,
    kernel: Kernel,
    geometry: Geometry,
    simd: Simd,
    /// For blocks that are handed over. It runs the same specialised kernel, so values have the same numbers.
    interpreter: OnceLock<Interpreter>,
}

impl Compiled {
    /// `code` and `map` must be what the emitter made of `kernel`, `geometry` and `simd`.
    pub(crate) fn new(
        code: Code,
        map: Map,
        kernel: Kernel,
        geometry: Geometry,
        simd: Simd,
    ) -> Compiled {
        Compiled { code, map, kernel, geometry, simd, interpreter: OnceLock::new() }
    }

    #[cold]
    fn worker(&self, old: Option<Box<Worker>>, launch: &Launch, block: &Block) -> Box<Worker> {
        let suits = Geometry::new(launch.grid, launch.block) == self.geometry;
        assert!(
            suits && launch.params.len() >= self.kernel.info.param_size as usize,
            "the launch does not suit the code"
        );
        let (mut frames, mut operands) =
            old.map(|old| (old.frames, old.operands)).unwrap_or_default();
        if !self.map.bindings.is_empty() {
            // Zeros are the binding of handle 0, which is no texture.
            frames.clear();
        }
        frames.resize(
            frames.len().max(
                (launch.warps() * self.map.frame_size() as usize).div_ceil(size_of::<Lanes>()),
            ),
            Lanes::ZERO,
        );
        operands.resize(operands.len().max(self.map.operands), Lanes::ZERO);
        let memory = launch.memory.valid();
        let context = Context {
            memory_start: memory.start,
            memory_size: (memory.end - memory.start).max(SLACK),
            shared_size: block.shared_size().into(),
            stop: launch.stop.as_ptr(),
            sites: self.map.sites.as_ptr(),
            block_index: block.index,
            grid: launch.grid,
            warp: 0,
            votes: 0,
            dynamic_shared: launch.dynamic_shared,
            local_size: block.local_size(),
            local: block.local(0),
            grid_workspace: launch.grid_workspace,
            memory_base: launch.memory.origin(),
            variables: launch.variables().as_ptr(),
            shared: block.shared(),
            frames: frames.as_mut_ptr().cast(),
            frame_size: self.map.frame_size() as usize,
            operands: operands.as_mut_ptr(),
            kernel: &self.kernel,
            launch,
            block,
            fault: None,
        };
        Box::new(Worker { epoch: block.epoch(), context, frames, operands })
    }
}

impl Engine for Compiled {
    fn name(&self) -> &str {
        &self.kernel.info.name
    }

    fn footprint(&self) -> Footprint {
        Footprint::of(&self.kernel)
    }

    fn run_block(&self, launch: &Launch, block: &mut Block) -> Outcome {
        let mut worker = match block.scratch::<Option<Box<Worker>>>().take() {
            Some(worker)
                if worker.epoch == block.epoch()
                    && std::ptr::eq(worker.context.kernel, &self.kernel) =>
            {
                worker
            }
            old => self.worker(old, launch, block),
        };
        let context = &mut worker.context;
        (context.block_index, context.block) = (block.index, &raw const *block);
        let (frames, frame_size) = (context.frames, context.frame_size);
        // SAFETY: there is a frame for each warp. The code has the signature of `Entry`, was compiled for this launch's
        // geometry, and touches only the context, the frames, the operands, and memory that it has checked.
        let status = unsafe {
            if !self.map.barriers.is_empty() {
                (0..launch.warps()).for_each(|warp| {
                    frames.add(warp * frame_size + PLACE as usize).cast::<u32>().write(0)
                });
            }
            let entry = std::mem::transmute::<*const u8, Entry>(self.code.entry());
            entry(context, launch.params.as_ptr(), frames, context.shared, context.operands)
        };
        let outcome = match (context.fault.take(), status) {
            (Some(fault), _) => Outcome::Fault(fault),
            (None, DONE) => Outcome::Done,
            (None, STOPPED) => Outcome::Stopped,
            (None, _) => {
                // SAFETY: these are the frames' bytes, which nothing else refers to now.
                let frames =
                    unsafe { std::slice::from_raw_parts(frames, launch.warps() * frame_size) };
                self.hand_over(status, context, frames, launch, block)
            }
        };
        *block.scratch() = Some(worker);
        outcome
    }
}
