//! Decodes a kernel, once, into a list of handlers with their operands' slots.

mod loops;
mod sharing;
mod slots;

use std::ops::Range;

use softwarp_ir::{
    self as ir, Block, EntityRef, Kernel, Op, SecondaryMap, Terminator, Type, Value,
};

pub(crate) use self::loops::PATIENCE;
use self::sharing::Sharing;
pub(crate) use self::slots::Move;
use crate::registers::{Layout, Slot};
use crate::step;
use crate::vector::{Handler, Level, Neighbours};
use crate::{Interest, Site};

/// An index into [`Code::insts`].
pub(crate) type Pc = usize;
/// What a handler returns when the warp has no lanes left to run.
pub(crate) const LEAVE: Pc = Pc::MAX;

/// A decoded instruction. Handlers that are not in a hurry look at the IR for their operands instead.
#[derive(Clone, Copy)]
pub(crate) struct Inst {
    pub(crate) handler: Handler,
    pub(crate) result: Slot,
    pub(crate) args: [Slot; 3],
    /// An access's offset, or the index of a terminator's first edge.
    pub(crate) number: u32,
    /// The elements of an access.
    pub(crate) count: u8,
    /// Whether an access is ordered.
    pub(crate) strong: bool,
    pub(crate) interest: Interest,
}

pub(crate) struct Edge {
    pub(crate) to: Pc,
    /// Its part of [`Code::moves`].
    pub(crate) moves: Range<usize>,
    /// For an edge that leads back, the patience that it costs.
    pub(crate) cost: Option<u32>,
}

pub(crate) struct Code {
    pub(crate) kernel: Kernel,
    /// What runs once for a launch, what runs once for a block, then the blocks of the kernel.
    pub(crate) insts: Vec<Inst>,
    /// Where each instruction stands in the kernel.
    pub(crate) sites: Vec<Site>,
    pub(crate) block_prologue: Pc,
    pub(crate) starts: SecondaryMap<Block, Pc>,
    pub(crate) edges: Vec<Edge>,
    pub(crate) moves: Vec<Move>,
    pub(crate) slots: SecondaryMap<Value, Slot>,
    pub(crate) constants: Vec<(Slot, Type, u64)>,
    pub(crate) layout: Layout,
    pub(crate) neighbours: Neighbours,
}

impl Code {
    pub(crate) fn new(kernel: &Kernel, level: Level, interest: &dyn Fn(Op) -> Interest) -> Self {
        let body = &kernel.body;
        let (sharing, loops, mut layout) =
            (sharing::analyse(kernel), loops::find(body), Layout::default());
        let mut code = Self {
            kernel: kernel.clone(),
            insts: Vec::new(),
            sites: Vec::new(),
            block_prologue: 0,
            starts: SecondaryMap::new(),
            edges: Vec::new(),
            moves: Vec::new(),
            slots: slots::assign(body, &loops, &sharing, &mut layout),
            constants: Vec::new(),
            layout,
            neighbours: Neighbours::new(level),
        };
        code.place_constants(body);
        let spare = [Type::Pred, Type::B32, Type::B64].map(|ty| code.layout.in_frame(ty));
        let shared_by = |inst: &ir::Inst| {
            inst.results.first().map_or(Sharing::Thread, |&result| sharing[result])
        };
        let insts = |block: Block, wanted: Sharing| {
            let numbered = body.blocks[block].insts.iter().enumerate();
            numbered
                .filter(move |(_, inst)| shared_by(inst) == wanted)
                .map(move |(index, inst)| (Site { block, index }, inst))
        };
        for prologue in [Sharing::Launch, Sharing::Block] {
            code.block_prologue = code.insts.len();
            for (site, inst) in body.blocks.keys().flat_map(|block| insts(block, prologue)) {
                code.decode(site, inst, level, Interest::None);
            }
            code.push(Site { block: Block::ENTRY, index: 0 }, Handler::plain(|_, _, _| LEAVE));
        }
        let costs = loops::costs(body, &loops);
        for (block, data) in body.blocks.iter() {
            code.starts[block] = code.insts.len();
            insts(block, Sharing::Thread)
                .for_each(|(site, inst)| code.decode(site, inst, level, interest(inst.op)));
            code.terminate(body, block, level);
            for edge in data.terminator.edges() {
                let copy = |(&from, &to)| Move {
                    to: code.slots[to],
                    from: code.slots[from],
                    ty: body.values.ty(to),
                };
                let (first, moves) = (
                    code.moves.len(),
                    edge.args.iter().zip(&body.blocks[edge.to].params).map(copy),
                );
                slots::order(moves.collect(), spare, &mut code.moves);
                let cost = (edge.to <= block).then_some(costs[block]);
                code.edges.push(Edge { to: edge.to.index(), moves: first..code.moves.len(), cost });
            }
        }
        code.edges.iter_mut().for_each(|edge| edge.to = code.starts[Block::new(edge.to)]);
        code
    }

    fn place_constants(&mut self, body: &ir::Function) {
        for value in body.blocks.values().flat_map(|block| block.uses()) {
            if let Some(bits) =
                body.values.constant(value).filter(|_| !self.slots[value].is_common())
            {
                self.slots[value] = self.layout.in_common(body.values.ty(value));
                self.constants.push((self.slots[value], body.values.ty(value), bits));
            }
        }
    }

    fn push(&mut self, site: Site, handler: Handler) -> &mut Inst {
        let (result, args, interest) = (Slot::default(), [Slot::default(); 3], Interest::None);
        self.sites.push(site);
        self.insts.push(Inst {
            handler,
            result,
            args,
            number: 0,
            count: 0,
            strong: false,
            interest,
        });
        let last = self.insts.len() - 1;
        &mut self.insts[last]
    }

    fn decode(&mut self, site: Site, source: &ir::Inst, level: Level, interest: Interest) {
        if matches!(source.op, Op::Note(_) | Op::Pause) && interest == Interest::None {
            return;
        }
        let slot = |values: &[Value], index: usize| {
            values.get(index).map_or_else(Slot::default, |&v| self.slots[v])
        };
        let (result, args) =
            (slot(&source.results, 0), std::array::from_fn(|index| slot(&source.args, index)));
        let inst = self.push(site, step::choose(source, &self.kernel.body.values, level));
        (inst.result, inst.args, inst.interest) = (result, args, interest);
        if let Some(access) = source.op.access() {
            (inst.number, inst.count, inst.strong) =
                (access.offset as u32, access.count, access.order.is_strong());
        }
    }

    fn terminate(&mut self, body: &ir::Function, block: Block, level: Level) {
        let (data, number) = (&body.blocks[block], self.edges.len() as u32);
        let condition = match data.terminator {
            Terminator::Branch(condition, _) => self.slots[condition],
            _ => Slot::default(),
        };
        let inst = self.push(
            Site { block, index: data.insts.len() },
            step::terminator(&data.terminator, level),
        );
        (inst.args[0], inst.number) = (condition, number);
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
}
