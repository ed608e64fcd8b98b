//! Decodes a kernel, once, into a list of handlers with their operands' slots.

mod sharing;
mod slots;

use std::ops::Range;
use std::sync::Arc;

use softwarp_ir::analysis::{Flow, WaitLoop, YieldPoints};
use softwarp_ir::{self as ir, Block, Kernel, Op, SecondaryMap, Site, Terminator, Type, Value};
use softwarp_machine::Level;
use softwarp_machine::access::order::Fence;

use self::sharing::Sharing;
pub(crate) use self::slots::Move;
use crate::Interest;
use crate::registers::{Layout, Slot};
use crate::run::trace;
use crate::step;
use crate::vector::{Handler, Neighbours};

/// An index into [`Code::insts`].
pub(crate) type Pc = usize;
/// What a handler returns when the warp yields, or has no lanes left to run.
pub(crate) const LEAVE: Pc = Pc::MAX;

/// A decoded instruction. Handlers that are not in a hurry look at the IR for their operands.
#[derive(Clone, Copy)]
pub(crate) struct Inst {
    pub(crate) handler: Handler,
    pub(crate) result: Slot,
    pub(crate) args: [Slot; 3],
    /// An access's offset, or the index of a terminator's first edge.
    pub(crate) number: u32,
    /// The elements of an access.
    pub(crate) count: u8,
    /// What goes before a store, or after a load.
    pub(crate) fence: Option<Fence>,
    pub(crate) interest: Interest,
}

impl Inst {
    fn new(handler: Handler) -> Inst {
        Inst {
            handler,
            result: Slot::default(),
            args: [Slot::default(); 3],
            number: 0,
            count: 0,
            fence: None,
            interest: Interest::None,
        }
    }
}

pub(crate) struct Edge {
    pub(crate) to: Pc,
    /// Its part of [`Code::moves`].
    pub(crate) moves: Range<usize>,
    pub(crate) kind: EdgeKind,
}

pub(crate) enum EdgeKind {
    Forward,
    /// The one way into a loop that may wait.
    IntoWaitLoop(WaitLoop),
    Back(BackEdge),
}

/// The edge that ends a turn of a loop.
pub(crate) struct BackEdge {
    pub(crate) wait_loop: Option<WaitLoop>,
    /// The instructions in the loop.
    pub(crate) work: i32,
    /// Whether compiled code can take a warp over at the loop's header.
    pub(crate) is_entry: bool,
}

pub(crate) struct Code {
    pub(crate) kernel: Arc<Kernel>,
    pub(crate) yields: YieldPoints,
    /// What runs once for a launch, what runs once for a CTA, then the blocks of the kernel.
    pub(crate) insts: Vec<Inst>,
    /// Where each instruction stands in the kernel.
    pub(crate) sites: Vec<Site>,
    /// In a kernel that was lowered for a debugger, each instruction's own handler.
    pub(crate) traced_handlers: Vec<Handler>,
    pub(crate) cta_prologue: Pc,
    pub(crate) starts: SecondaryMap<Block, Pc>,
    pub(crate) edges: Vec<Edge>,
    pub(crate) moves: Vec<Move>,
    pub(crate) slots: SecondaryMap<Value, Slot>,
    pub(crate) constants: Vec<(Slot, Type, u64)>,
    pub(crate) layout: Layout,
    pub(crate) neighbours: Neighbours,
}

impl Code {
    pub(crate) const LAUNCH_PROLOGUE: Pc = 0;

    pub(crate) fn new(
        kernel: Arc<Kernel>,
        level: Level,
        interest: &dyn Fn(Op) -> Interest,
    ) -> Self {
        let body = &kernel.body;
        let flow = Flow::new(body);
        let sharing = sharing::analyse(&kernel);
        let mut layout = Layout::default();
        let mut code = Self {
            kernel: Arc::clone(&kernel),
            yields: YieldPoints::new(body, &flow),
            insts: Vec::new(),
            sites: Vec::new(),
            traced_handlers: Vec::new(),
            cta_prologue: 0,
            starts: SecondaryMap::new(),
            edges: Vec::new(),
            moves: Vec::new(),
            slots: slots::assign(body, &flow, &sharing, &mut layout),
            constants: Vec::new(),
            layout,
            neighbours: Neighbours::new(level),
        };
        code.place_constants(body);

        // The instructions of a block whose results are shared by just so many threads.
        let insts = |block: Block, wanted: Sharing| {
            let sharing = &sharing;
            body.blocks[block].insts.iter().enumerate().filter_map(move |(index, inst)| {
                let shared_by =
                    inst.results.first().map_or(Sharing::Thread, |&result| sharing[result]);
                (shared_by == wanted).then_some((Site { block, index }, inst))
            })
        };
        let decode_prologue = |code: &mut Code, prologue: Sharing| {
            for (site, inst) in body.blocks.keys().flat_map(|block| insts(block, prologue)) {
                code.decode(site, inst, level, Interest::None);
            }
            code.push(Site::start_of(Block::ENTRY), Inst::new(Handler::plain(|_, _, _| LEAVE)));
        };
        decode_prologue(&mut code, Sharing::Launch);
        code.cta_prologue = code.insts.len();
        decode_prologue(&mut code, Sharing::Cta);

        let mut edges = 0;
        for (block, data) in &body.blocks {
            code.starts[block] = code.insts.len();
            for (site, inst) in insts(block, Sharing::Thread) {
                code.decode(site, inst, level, interest(inst.op));
            }
            code.decode_terminator(block, data, level, edges);
            edges += data.terminator.edges().len() as u32;
        }
        code.decode_edges(body);
        if !kernel.info.symbols.is_empty() {
            code.show_to_tracers();
        }
        code
    }

    /// Leads each operation that is not pure through [`trace::traced`].
    fn show_to_tracers(&mut self) {
        self.traced_handlers = self.insts.iter().map(|inst| inst.handler).collect();
        for pc in self.starts[Block::ENTRY]..self.insts.len() {
            let Site { block, index } = self.sites[pc];
            let source = self.kernel.body.blocks[block].insts.get(index);
            if source.is_some_and(|source| !source.op.is_pure()) {
                self.insts[pc].handler = Handler::plain(trace::traced);
            }
        }
    }

    /// Gives each constant that is used a slot in the common area.
    fn place_constants(&mut self, body: &ir::Function) {
        for value in body.blocks.values().flat_map(|block| block.uses()) {
            if let Some(bits) = body.values.constant(value)
                && !self.slots[value].is_common()
            {
                let ty = body.values.ty(value);
                self.slots[value] = self.layout.in_common(ty);
                self.constants.push((self.slots[value], ty, bits));
            }
        }
    }

    fn push(&mut self, site: Site, inst: Inst) {
        self.sites.push(site);
        self.insts.push(inst);
    }

    fn decode(&mut self, site: Site, source: &ir::Inst, level: Level, interest: Interest) {
        let is_trace = matches!(source.op, Op::Note(ir::Note::Trace(_)));
        if matches!(source.op, Op::Note(_)) && interest == Interest::None && !is_trace {
            return;
        }
        let mut inst = Inst::new(step::choose(source, &self.kernel.body.values, level));
        inst.interest = interest;
        if interest == Interest::Instead {
            inst.handler = Handler::plain(|_, _, pc| pc + 1);
        }
        if let Some(&result) = source.results.first() {
            inst.result = self.slots[result];
        }
        for (slot, &arg) in inst.args.iter_mut().zip(&source.args) {
            *slot = self.slots[arg];
        }
        if let Some(access) = source.op.access() {
            inst.number = access.offset as u32;
            inst.count = access.count;
            inst.fence = Fence::before(source.op).or(Fence::after(source.op));
        }
        self.push(site, inst);
    }

    fn decode_terminator(
        &mut self,
        block: Block,
        data: &ir::BlockData,
        level: Level,
        first_edge: u32,
    ) {
        let mut inst = Inst::new(step::terminator(&data.terminator, level));
        inst.number = first_edge;
        if let Terminator::Branch(condition, _) = data.terminator {
            inst.args[0] = self.slots[condition];
        }
        self.push(Site { block, index: data.insts.len() }, inst);
    }

    /// Lists the edges in the order of their blocks, once it is known where each block starts.
    fn decode_edges(&mut self, body: &ir::Function) {
        let spare = [Type::Pred, Type::B32, Type::B64].map(|ty| self.layout.in_frame(ty));
        for (block, data) in &body.blocks {
            for edge in data.terminator.edges() {
                let copies = edge.args.iter().zip(&body.blocks[edge.to].params);
                let moves = copies.map(|(&from, &to)| Move {
                    to: self.slots[to],
                    from: self.slots[from],
                    ty: body.values.ty(to),
                });
                let first_move = self.moves.len();
                slots::order(moves.collect(), spare, &mut self.moves);

                let to = self.starts[edge.to];
                let wait_loop = self.yields.wait_loop(edge.to);
                let kind = if edge.to <= block {
                    let latch = self.pc_of(Site { block, index: data.insts.len() });
                    let work = (latch + 1 - to) as i32;
                    EdgeKind::Back(BackEdge {
                        wait_loop,
                        work,
                        is_entry: self.yields.is_entry(edge.to),
                    })
                } else {
                    wait_loop.map_or(EdgeKind::Forward, EdgeKind::IntoWaitLoop)
                };
                self.edges.push(Edge { to, moves: first_move..self.moves.len(), kind });
            }
        }
    }

    /// The IR of an instruction that is no terminator.
    #[inline]
    pub(crate) fn source(&self, pc: Pc) -> &ir::Inst {
        let Site { block, index } = self.sites[pc];
        &self.kernel.body.blocks[block].insts[index]
    }

    /// The first instruction that runs at or after a place in the kernel.
    pub(crate) fn pc_of(&self, site: Site) -> Pc {
        let entry = self.starts[Block::ENTRY];
        entry + self.sites[entry..].partition_point(|&earlier| earlier < site)
    }

    /// The earliest place in the kernel from which `pc` is the next to run. What lies between is
    /// notes, and values that a prologue computes.
    pub(crate) fn site_before(&self, pc: Pc) -> Site {
        let block = self.sites[pc].block;
        if pc == self.starts[block] { Site::start_of(block) } else { self.sites[pc - 1].next() }
    }
}
