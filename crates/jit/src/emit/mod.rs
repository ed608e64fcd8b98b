//! Prints a kernel's [`Plan`] as one LLVM function that runs a CTA.
//!
//! The function is a loop over warps ([`warps`]). A warp runs until it exits or yields, where it
//! notes its place in its frame ([`yields`]). Within a warp, values are scalars or `<32 x T>`
//! vectors as their shapes allow ([`values`]), and control flow is real branches on scalar masks
//! ([`control`]). A loop that few lanes may run also has a scalar form ([`serial`]).

mod arithmetic;
mod builder;
mod calls;
mod collectives;
mod control;
mod lanes;
mod memory;
mod neon;
mod segment;
mod serial;
mod shaped;
mod special;
mod tensor;
#[cfg(test)]
mod tests;
mod textures;
mod values;
mod warps;
mod x86;
mod yields;

use crate::layout::ValueLayout;
use crate::llvm::recipe;
use crate::plan::Plan;
use crate::plan::access::{Accesses, Strategy};
use crate::plan::tensor::runs_in_frame;
use crate::run::frame::Reason;
use crate::run::{Context, Map};
use crate::target::{Architecture, Target};
use builder::{Builder, Label, LlvmValue, PTR, Ty};
use control::Labels;
use rustc_hash::FxHashMap;
use segment::Segment;
use smallvec::smallvec;
use softwarp_ir::analysis::{Geometry, Shape};
use softwarp_ir::{Block, Inst, Kernel, Op, Routine, Value};
use softwarp_machine::WARP;
use softwarp_machine::access::order::Fence;
use values::Slots;

/// The name of the function.
pub const ENTRY: &str = "block";

// Its arguments.
const CONTEXT: LlvmValue = LlvmValue::argument(PTR, "context");
const PARAMS: LlvmValue = LlvmValue::argument(PTR, "params");
const FRAMES: LlvmValue = LlvmValue::argument(PTR, "frames");
const SHARED: LlvmValue = LlvmValue::argument(PTR, "shared");
const OPERANDS: LlvmValue = LlvmValue::argument(PTR, "operands");

/// The lanes of a vector.
const LANES: u32 = WARP as u32;

/// The offset of a field of the context.
macro_rules! field {
    ($name:ident) => {
        std::mem::offset_of!($crate::run::Context, $name) as i64
    };
}
use field;

struct Emitter<'a> {
    plan: &'a Plan<'a>,
    accesses: &'a Accesses,
    builder: Builder,
    /// What Rust will need to know of the code.
    map: Map,
    /// The block and the index of the instruction at hand.
    place: (Block, usize),
    /// The active lanes, as bits.
    mask: LlvmValue,
    /// What has been computed since the block's start or its last barrier.
    segment: Segment,
    /// The variables that carry values from block to block.
    slots: Slots,
    warp: warps::Warp,
    /// For each block.
    labels: Vec<Labels>,
    /// For the header of each loop that has an entry, that yield point's place.
    loop_places: FxHashMap<Block, u32>,
}

/// The module's text, and what Rust needs to know to work with the code.
pub fn emit(kernel: &Kernel, geometry: Geometry, target: Target) -> (String, Map) {
    let plan = Plan::new(kernel, geometry, target);
    let accesses = Accesses::new(&plan);
    let mut emitter = Emitter::new(&plan, &accesses);
    emitter.share_slots();
    for block in kernel.body.blocks.keys() {
        emitter.block(block);
    }
    emitter.builder.switch_to_entry();
    emitter.loop_over_warps();

    let mut attributes = recipe::frame_limit();
    if target.architecture == Architecture::X86_64 {
        attributes = format!("{attributes} {}", x86::KERNEL_ATTRIBUTES);
    }
    let context_size = size_of::<Context>();
    let arguments = [(CONTEXT, context_size), (PARAMS, 0), (FRAMES, 0), (SHARED, 0), (OPERANDS, 0)];
    (emitter.builder.finish(ENTRY, &arguments, &attributes), emitter.map)
}

impl<'a> Emitter<'a> {
    fn new(plan: &'a Plan<'a>, accesses: &'a Accesses) -> Emitter<'a> {
        let mut builder = Builder::default();
        let blocks = plan.function.blocks.keys();
        let labels = blocks
            .map(|_| Labels { body: builder.create_block(), test: builder.create_block() })
            .collect();
        Emitter {
            plan,
            accesses,
            warp: warps::Warp::new(&mut builder),
            builder,
            map: Map::new(plan.yields.wait_loops()),
            place: (Block::ENTRY, 0),
            mask: LlvmValue::i32(0),
            segment: Segment::default(),
            slots: Slots::default(),
            labels,
            loop_places: FxHashMap::default(),
        }
    }

    fn shape(&self, value: Value) -> Shape {
        self.plan.shape(value)
    }

    fn layout(&self, value: Value) -> ValueLayout {
        self.plan.layout(value)
    }

    fn constant(&self, value: Value) -> Option<u64> {
        self.plan.constant(value)
    }

    /// The strategy of the access at hand.
    fn strategy(&self) -> Strategy {
        let (block, index) = self.place;
        self.accesses.choice(block, index).strategy
    }

    /// The lanes in a row of the warp.
    fn row(&self) -> u32 {
        self.plan.geometry.row()
    }

    /// Whether all 32 lanes are known to be active.
    fn all_active(&self) -> bool {
        self.mask.constant() == Some(u32::MAX.into())
    }

    /// A pointer to a field of the context.
    fn context(&mut self, offset: i64) -> LlvmValue {
        self.builder.offset_imm(CONTEXT, offset)
    }

    /// A field of the context that stays the same while the function runs.
    fn invariant(&mut self, ty: Ty, offset: i64) -> LlvmValue {
        let pointer = self.context(offset);
        self.builder.load_invariant(ty, pointer)
    }

    /// Emits code that does not dominate what follows, so that nothing it computes is remembered.
    fn cold_path<T>(&mut self, body: impl FnOnce(&mut Self) -> T) -> T {
        let before = std::mem::replace(&mut self.segment.in_cold_path, true);
        let result = body(self);
        self.segment.in_cold_path = before;
        result
    }

    /// The results of `usual` if `holds`, and of `rare` otherwise.
    fn either(
        &mut self,
        holds: LlvmValue,
        usual: impl FnOnce(&mut Self) -> Vec<LlvmValue>,
        rare: impl FnOnce(&mut Self) -> Vec<LlvmValue>,
    ) -> Vec<LlvmValue> {
        let usual_start = self.builder.create_block();
        let rare_start = self.builder.create_block();
        let after = self.builder.create_block();
        self.builder.branch_likely(holds, usual_start, rare_start);
        let (usual_results, usual_end) = self.arm(usual_start, usual, after);
        let (rare_results, rare_end) = self.arm(rare_start, rare, after);
        assert_eq!(usual_results.len(), rare_results.len(), "the arms of a branch must agree");

        self.builder.switch_to_block(after);
        std::iter::zip(usual_results, rare_results)
            .map(|(usual, rare)| self.builder.phi(&[(usual, usual_end), (rare, rare_end)]))
            .collect()
    }

    /// One arm of a branch: its results, as integers or pointers, and the block that it ends in.
    fn arm(
        &mut self,
        start: Label,
        body: impl FnOnce(&mut Self) -> Vec<LlvmValue>,
        after: Label,
    ) -> (Vec<LlvmValue>, Label) {
        self.builder.switch_to_block(start);
        let results = self.cold_path(body);
        let plain = |result: LlvmValue| match result.ty {
            PTR => result,
            _ => self.builder.integer(result),
        };
        let results = results.into_iter().map(plain).collect();
        self.builder.jump(after);
        (results, self.builder.current_block())
    }

    fn instruction(&mut self, inst: &Inst) {
        match inst.op {
            _ if self.is_within_tensor_run() => {}
            Op::Unary(_) | Op::Binary(_) | Op::Float { .. } | Op::Compare(_) | Op::Select => {
                self.pure(inst)
            }
            Op::Special(special) => self.special(special, inst),
            Op::Load(_) | Op::Store(_) | Op::Atomic(..) => self.transfer(inst),
            Op::Barrier { kind, .. } => self.barrier(kind, inst),
            Op::GroupBarrier(barrier) => self.group_barrier(barrier),
            Op::MbarrierWait => self.suspend(Reason::Mbarrier, inst),
            Op::Pause => self.suspend(Reason::Pause, inst),
            Op::Collective(collective) => self.collective(collective, inst),
            Op::ActiveMask => self.define(inst.results[0], smallvec![self.mask]),
            Op::Fence(order, scope) => self.fence(Fence::of(order, scope)),
            op if runs_in_frame(op) => self.tensor_run(),
            Op::Routine(routine) if routine.effects().collective => {
                self.await_members(None);
                self.delegate(inst);
            }
            Op::Routine(Routine::Texture(read)) => self.texture(read, inst),
            Op::Note(_) => {}
            _ => self.delegate(inst),
        }
    }
}
