//! Writes a kernel as one LLVM function that runs a thread block.
//!
//! The function is a loop over warps. A warp runs until it exits or reaches a barrier, where it notes its place in its
//! frame; the loop goes round until all have exited. Within a warp, values are scalars or `<32 x T>` vectors as their
//! shapes allow ([`values`]), and control flow is real branches on scalar masks ([`control`]).

mod arithmetic;
mod calls;
mod collectives;
mod control;
mod irregular;
mod memory;
mod nearby;
mod prefetch;
mod shaped;
mod text;
mod textures;
mod values;
mod warps;

use crate::layout::Form;
use crate::plan::Plan;
use crate::run::{Handover, Map, Site};
use rustc_hash::FxHashMap;
use softwarp_ir::analysis::{Geometry, Shape};
use softwarp_ir::{Block, Inst, Kernel, Op, Order, SecondaryMap, Value};
use softwarp_machine::Simd;
use text::{Label, METADATA, PTR, Text, Ty, V};
use values::Parts;

/// The name of the function.
pub const ENTRY: &str = "block";

/// The offset of a field of the context.
macro_rules! field {
    ($name:ident) => {
        std::mem::offset_of!($crate::run::Context, $name) as i64
    };
}
use field;

/// What is known only within a run of instructions with no barrier in it.
#[derive(Default)]
struct Segment {
    parts: FxHashMap<Value, Parts>,
    vectors: FxHashMap<Value, V>,
    /// The mask, a lane at a time.
    flags: Option<V>,
    /// For a shared address and a range of offsets from it that has been checked: the pointer of each base.
    checked: FxHashMap<(Value, i32), Vec<V>>,
    /// For an index, by its name, and whether it is signed.
    windows: FxHashMap<(std::rc::Rc<str>, bool), nearby::Windows>,
    /// For a vector, by its name, and a stride: whether the active lanes have it, and their base.
    strided: FxHashMap<(std::rc::Rc<str>, i64), (V, V)>,
    /// For a handle, and whether it is read by index.
    textures: FxHashMap<(Value, bool), textures::Bound>,
    /// For a handle, a coordinate and its axis: its share of a texel's offset.
    texels: FxHashMap<(Value, Value, usize), V>,
    /// Member masks whose members are known to be here.
    present: Vec<Option<Value>>,
}

struct Emitter<'a> {
    plan: &'a Plan<'a>,
    simd: Simd,
    t: Text,
    map: Map,
    /// The block and the index of the instruction at hand.
    place: (Block, usize),
    /// The active lanes, as bits.
    mask: V,
    segment: Segment,
    /// Code off the main path must not add to `segment`, as it does not dominate what follows.
    aside: bool,
    /// A value that has been tested to have a better shape than its own, in the code at hand.
    assumed: Option<(Value, Shape, Parts)>,
    warp: warps::Warp,
    /// The variables of values that other blocks read.
    homes: SecondaryMap<Value, Vec<V>>,
    /// The variables that edges write a parameter to.
    inboxes: SecondaryMap<Value, Vec<V>>,
    /// The variable with the lanes that wait at a block.
    waiting: SecondaryMap<Block, Option<V>>,
    /// What each variable holds when a warp's turn starts.
    resets: Vec<(V, V)>,
    /// For each block: where it runs, and where it is tested for waiting lanes.
    labels: Vec<(Label, Label)>,
    /// The frame offsets of the counters of loops that may spin.
    counters: FxHashMap<Block, Option<u32>>,
}

/// The module's text, and what Rust needs to know to work with the code.
pub fn emit(kernel: &Kernel, geometry: Geometry, simd: Simd) -> (String, Map) {
    let plan = Plan::new(kernel, geometry);
    let mut t = Text::default();
    let labels = kernel.body.blocks.keys().map(|_| (t.label(), t.label())).collect();
    let (segment, homes, inboxes, waiting, resets, counters) = Default::default();
    let mut e = Emitter {
        plan: &plan,
        simd,
        warp: warps::Warp::new(&mut t),
        t,
        map: Map::new(&plan.barriers),
        place: (Block::ENTRY, 0),
        mask: V::i32(0),
        aside: false,
        assumed: None,
        segment,
        homes,
        inboxes,
        waiting,
        resets,
        labels,
        counters,
    };
    kernel.body.blocks.keys().for_each(|block| e.block(block));
    let warp_code = std::mem::take(&mut e.t.body);
    e.loop_over_warps();

    let Text { allocas, body, declarations, .. } = e.t;
    let declarations: Vec<String> = declarations.into_iter().collect();
    let text = format!(
        "{}\ndefine i32 @{ENTRY}(ptr %context, ptr %params, ptr %frames, ptr %shared, ptr %operands) #0 {{\n\
         {allocas}{body}{warp_code}}}\n\
         attributes #0 = {{ nounwind \"min-legal-vector-width\"=\"512\" \"prefer-vector-width\"=\"512\" \"probe-stack\"=\"inline-asm\" }}\n\
         {METADATA}",
        declarations.join("\n")
    );
    (text, e.map)
}

impl Emitter<'_> {
    fn shape(&self, value: Value) -> Shape {
        match self.assumed {
            Some((tested, shape, _)) if tested == value => shape,
            _ => self.plan.shapes.of(&self.plan.function.values, value),
        }
    }

    fn form(&self, value: Value) -> Form {
        Form { ty: self.plan.function.values.ty(value), shape: self.shape(value), row: self.row() }
    }

    fn constant(&self, value: Value) -> Option<u64> {
        self.plan.function.values.constant(value)
    }

    fn row(&self) -> u32 {
        self.plan.geometry.row()
    }

    fn all_active(&self) -> bool {
        self.mask.constant == Some(u32::MAX.into())
    }

    fn context(&mut self, offset: i64) -> V {
        self.t.at(&V::named(PTR, "%context"), offset)
    }

    /// A field of the context that stays the same while the block runs.
    fn fixed(&mut self, ty: Ty, offset: i64) -> V {
        let pointer = self.context(offset);
        self.t.load_fixed(ty, &pointer)
    }

    /// Emits code that does not dominate what follows.
    fn aside<T>(&mut self, body: impl FnOnce(&mut Self) -> T) -> T {
        let before = std::mem::replace(&mut self.aside, true);
        let result = body(self);
        self.aside = before;
        result
    }

    /// The results of `usual` if `holds`, and of `rare` otherwise.
    fn either(
        &mut self,
        holds: &V,
        usual: impl FnOnce(&mut Self) -> Vec<V>,
        rare: impl FnOnce(&mut Self) -> Vec<V>,
    ) -> Vec<V> {
        let (yes, no, after) = (self.t.label(), self.t.label(), self.t.label());
        self.t.expect(holds, yes, no);
        let ((a, from_a), (b, from_b)) = (self.side(yes, usual, after), self.side(no, rare, after));
        self.t.start(after);
        a.iter().zip(&b).map(|(a, b)| self.t.phi([(a, from_a), (b, from_b)])).collect()
    }

    /// One side of a branch: its results, and the block that it ends in.
    fn side(
        &mut self,
        start: Label,
        body: impl FnOnce(&mut Self) -> Vec<V>,
        after: Label,
    ) -> (Vec<V>, Label) {
        self.t.start(start);
        let results = self.aside(body).iter().map(|result| self.t.integer(result)).collect();
        self.t.jump(after);
        (results, self.t.here())
    }

    fn instruction(&mut self, inst: &Inst) {
        match inst.op {
            Op::Unary(_) | Op::Binary(_) | Op::Float { .. } | Op::Compare(_) | Op::Select => {
                self.pure(inst)
            }
            Op::Special(special) => self.special(special, inst),
            Op::Load(access) | Op::Store(access) | Op::Atomic(_, access) => {
                self.transfer(access, inst)
            }
            Op::Barrier { .. } => self.barrier(inst),
            Op::Collective(collective) => self.collective(collective, inst),
            Op::ActiveMask => {
                self.define(inst.results[0], [self.mask.clone()].into_iter().collect())
            }
            Op::Fence(Order::Sequential, scope) if scope != softwarp_ir::Scope::Block => {
                self.t.line(format_args!("fence seq_cst"))
            }
            Op::Fence(..) => self.t.line(format_args!("fence acq_rel")),
            Op::Routine(routine) if routine.kind() == softwarp_ir::RoutineKind::Collective => {
                self.await_members(None);
                self.delegate(inst);
            }
            Op::Routine(softwarp_ir::Routine::Texture(form)) => self.texture(form, inst),
            Op::Pause | Op::Note(_) => {}
            _ => self.delegate(inst),
        }
    }

    fn add_site(&mut self, site: Site) -> usize {
        self.map.operands = self.map.operands.max(site.results.len() + site.args.len());
        self.map.sites.push(site);
        self.map.sites.len() - 1
    }

    fn add_handover(&mut self, handover: Handover) -> u32 {
        self.map.handovers.push(handover);
        crate::run::FIRST_HANDOVER + self.map.handovers.len() as u32 - 1
    }
}
