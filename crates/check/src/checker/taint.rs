//! Follows bits that have no defined value, from the load or shuffle that gave them to where they
//! matter.
//!
//! Moving, masking and shifting such bits is harmless: that is how a struct's padding gets copied.
//! Arithmetic spoils its whole result, which is a finding once it is stored or steers anything. One
//! that a select throws away is none, as compilers compute ahead of their conditions.

use rustc_hash::FxHashMap;
use softwarp_interp::Step;
use softwarp_ir::{
    Access, Atomic, Binary, Collective, Edge, Function, Inst, Op, Space, Terminator, Type, Unary,
    Value, eval,
};
use softwarp_machine::{FULL, Mask, WARP, lanes_of};

use super::matrices;

/// Where a lane's undefined bits came from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Cause {
    /// The load or the shuffle.
    pub(super) site: u32,
    /// The number of the thread that ran it.
    pub(super) thread: u16,
    /// The generic address that it read, or the lane.
    pub(super) source: u64,
}

impl Cause {
    pub(super) fn new(site: u32, warp: usize, lane: usize, source: u64) -> Self {
        Self { site, thread: (warp * WARP + lane) as u16, source }
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct Taint {
    pub(super) bits: u64,
    /// Whether the value is more than a copy of them.
    pub(super) spoilt: bool,
    /// Whether they came through a matrix product. Kernels compute whole tiles, and drop the rows
    /// that they never filled only on the way to global memory.
    pub(super) may_be_padding: bool,
    pub(super) cause: Cause,
}

/// The undefined bits of one value, lane by lane.
pub(super) type Tainted = [Taint; WARP];

impl Taint {
    /// Bits just as they were read.
    pub(super) fn new(bits: u64, cause: Cause) -> Self {
        Self { bits, cause, ..Self::default() }
    }

    pub(super) fn with(self, bits: u64) -> Self {
        Self { bits, ..self }
    }

    /// The bits of both. The cause is a spoilt one's if there is one, as that will be reported.
    pub(super) fn or(self, other: Self) -> Self {
        let first = if self.bits != 0 && (self.spoilt || other.bits == 0) { self } else { other };
        first.with(self.bits | other.bits)
    }
}

/// The possible padding that a block has stored in shared and local memory, by the word, so that a
/// finding about it names the read that it first came from.
#[derive(Default)]
pub(super) struct Parked(FxHashMap<(u64, Option<u16>), Taint>);

impl Parked {
    pub(super) fn clear(&mut self) {
        if !self.0.is_empty() {
            self.0.clear();
        }
    }

    fn word(access: Cause, byte: u64) -> (u64, Option<u16>) {
        let is_local = Space::resolve(access.source).0 == Space::Local;
        ((access.source + byte) / 4, is_local.then_some(access.thread))
    }

    /// Notes the undefined `bytes` of a store.
    pub(super) fn keep(&mut self, taint: Taint, store: Cause, bytes: u32) {
        for byte in lanes_of(bytes).filter(|_| taint.may_be_padding) {
            self.0.insert(Self::word(store, byte as u64), taint);
        }
    }

    /// What is known of the bits that a load has just found undefined.
    pub(super) fn recall(&self, loaded: Taint) -> Taint {
        self.0.get(&Self::word(loaded.cause, 0)).map_or(loaded, |kept| kept.with(loaded.bits))
    }
}

/// Whether an atomic is of the kinds that update one byte or half, and put the rest of its word back
/// as it was, written or not.
pub(super) fn may_update_part_of_word(op: Op) -> bool {
    let bitwise = |op| matches!(op, Atomic::Integer(Binary::And | Binary::Or | Binary::Xor));
    matches!(op, Op::Atomic(op, _) if op == Atomic::CompareSwap || bitwise(op))
}

/// The edges that lanes are about to take, each with those lanes.
pub(super) fn taken_edges<'a>(
    step: &Step<'_>,
    terminator: &'a Terminator,
) -> impl Iterator<Item = (&'a Edge, Mask)> + use<'a> {
    let taken = match *terminator {
        Terminator::Branch(condition, _) => step.value(condition).pred(),
        _ => FULL,
    };
    let masks = [step.mask & taken, step.mask & !taken];
    terminator.edges().iter().zip(masks).filter(|(_, mask)| *mask != 0)
}

/// Undefined bits that reached something which depends on them.
pub(super) struct Use {
    pub(super) cause: Cause,
    pub(super) what: &'static str,
}

/// The values of one warp that have undefined bits in some lane.
#[derive(Default)]
pub(super) struct Taints(FxHashMap<Value, Box<Tainted>>);

impl Taints {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn clear(&mut self) {
        if !self.0.is_empty() {
            self.0.clear();
        }
    }

    fn get(&self, value: Value) -> Tainted {
        self.0.get(&value).map_or([Taint::default(); WARP], |lanes| **lanes)
    }

    pub(super) fn set(&mut self, value: Value, mask: Mask, taint: impl Fn(usize) -> Taint) {
        let mut lanes = self.get(value);
        for lane in lanes_of(mask) {
            lanes[lane] = taint(lane);
        }
        if lanes.iter().any(|taint| taint.bits != 0) {
            self.0.insert(value, Box::new(lanes));
        } else {
            self.0.remove(&value);
        }
    }

    /// Adds to the undefined bits that a value has.
    pub(super) fn add(&mut self, value: Value, mask: Mask, more: &Tainted) {
        let old = self.get(value);
        self.set(value, mask, |lane| old[lane].or(more[lane]));
    }

    /// Takes a value as defined in the lanes where some of its bits are.
    fn excuse_partial(&mut self, value: Value, mask: Mask, ones: u64) {
        let old = self.get(value);
        self.set(
            value,
            mask,
            |lane| if old[lane].bits == ones { old[lane] } else { Taint::default() },
        );
    }

    fn forget(&mut self, value: Value, mask: Mask) {
        if self.0.contains_key(&value) {
            self.set(value, mask, |_| Taint::default());
        }
    }

    /// Notes a use of each undefined lane of `value`, which then counts as defined so that one bug
    /// is one finding.
    fn require(&mut self, value: Value, mask: Mask, what: &'static str, uses: &mut Vec<Use>) {
        if let Some(lanes) = self.0.get(&value) {
            for lane in lanes_of(mask).filter(|&lane| lanes[lane].bits != 0) {
                uses.push(Use { cause: lanes[lane].cause, what });
            }
            self.forget(value, mask);
        }
    }

    /// Carries undefined bits through an instruction that is about to run. A store's values are
    /// left to `stored`.
    pub(super) fn step(
        &mut self,
        step: &Step<'_>,
        inst: &Inst,
        body: &Function,
        uses: &mut Vec<Use>,
    ) {
        let mask = step.mask;
        if inst.args.iter().any(|arg| self.0.contains_key(arg)) {
            if let Op::Routine(routine) = inst.op
                && routine.effects().collective
            {
                let args: Vec<_> = inst.args.iter().map(|&arg| self.get(arg)).collect();
                let results = matrices::flow(step, inst, routine, &args);
                for (&result, lanes) in inst.results.iter().zip(results) {
                    self.set(result, mask, |lane| lanes[lane]);
                }
                return;
            }
            if may_update_part_of_word(inst.op) {
                for &arg in &inst.args[1..] {
                    self.excuse_partial(arg, mask, body.values.ty(arg).ones());
                }
            }

            // How many of the first operands must be defined, and what a finding calls them.
            let (required, what) = match inst.op {
                Op::Load(_) | Op::Store(_) => (1, "an address"),
                Op::Atomic(..) => (inst.args.len(), "an atomic operation"),
                Op::Collective(_) => (1, "a member mask"),
                Op::Barrier { .. } => (inst.args.len(), "a barrier"),
                Op::Routine(routine) if routine.effects().reads => (inst.args.len(), "an operand"),
                _ => (0, ""),
            };
            for &arg in inst.args[..required].iter() {
                self.require(arg, mask, what, uses);
            }
            if required < inst.args.len() && !inst.results.is_empty() {
                let args: Vec<_> = inst.args.iter().map(|&arg| self.get(arg)).collect();
                for &result in &inst.results {
                    let ones = body.values.ty(result).ones();
                    self.set(result, mask, |lane| {
                        let taint = flow(step, inst, body, &args, lane);
                        taint.with(taint.bits & ones)
                    });
                }
                return;
            }
        }
        for &result in inst.results.iter() {
            self.forget(result, mask);
        }
    }

    /// The undefined bytes that a lane stores, and where they came from. Spoilt values are uses, and
    /// so are padding and wholly undefined values if the store is `lasting`.
    pub(super) fn stored(
        &self,
        access: Access,
        values: &[Value],
        lane: usize,
        lasting: bool,
        uses: &mut Vec<Use>,
    ) -> (u32, Taint) {
        let mut bytes = 0;
        let mut all = Taint::default();
        for (index, value) in values.iter().enumerate() {
            let Some(lanes) = self.0.get(value) else { continue };
            let size = usize::from(access.size);
            let own: u32 = (0..size)
                .map(|byte| u32::from(lanes[lane].bits >> (8 * byte) & 0xFF != 0) << byte)
                .sum();
            bytes |= own << (index * size);
            all = all.or(lanes[lane].with(own.into()));
        }
        let is_use = match lasting {
            true => all.spoilt || bytes.count_ones() == access.bytes(),
            false => all.spoilt && !all.may_be_padding,
        };
        if bytes != 0 && is_use {
            uses.push(Use {
                cause: all.cause,
                what: if all.spoilt { "a result that is stored" } else { "global memory" },
            });
            return (0, all);
        }
        (bytes, all)
    }

    /// Carries undefined bits along the edges that lanes are about to take.
    pub(super) fn leave(
        &mut self,
        step: &Step<'_>,
        terminator: &Terminator,
        body: &Function,
        uses: &mut Vec<Use>,
    ) {
        if let Terminator::Branch(condition, _) = *terminator {
            self.require(condition, step.mask, "a branch", uses);
        }
        for (edge, mask) in taken_edges(step, terminator) {
            // An edge assigns its parameters in parallel, so read every argument first.
            let carried: Vec<_> = edge.args.iter().map(|arg| self.0.get(arg).cloned()).collect();
            for (&param, lanes) in body.blocks[edge.to].params.iter().zip(carried) {
                match lanes {
                    Some(lanes) => self.set(param, mask, |lane| lanes[lane]),
                    None => self.forget(param, mask),
                }
            }
        }
    }
}

/// The undefined bits of a result in one lane, given those of the operands.
fn flow(step: &Step<'_>, inst: &Inst, body: &Function, args: &[Tainted], lane: usize) -> Taint {
    let taint = |index: usize| args[index][lane];
    let ty = |index: usize| body.values.ty(inst.args[index]);
    let value = |index: usize| {
        let lanes = step.value(inst.args[index]);
        match ty(index) {
            Type::Pred => u64::from(lanes.pred() >> lane & 1),
            Type::B32 => lanes.b32()[lane].into(),
            Type::B64 => lanes.b64()[lane],
        }
    };
    // Any undefined bit of any operand, in any of `lanes`, spoils the whole result.
    let spoil = |lanes: Mask| {
        let all = args
            .iter()
            .flat_map(|arg| lanes_of(lanes).map(|lane| arg[lane]))
            .fold(Taint::default(), Taint::or);
        Taint { bits: if all.bits == 0 { 0 } else { u64::MAX }, spoilt: true, ..all }
    };
    match inst.op {
        // Shadow bits move as the value's bits do, as in Memcheck.
        Op::Unary(op @ (Unary::Truncate | Unary::ZeroExtend | Unary::SignExtend)) => {
            taint(0).with(eval::unary(op, ty(0), taint(0).bits))
        }
        Op::Binary(op) if op.is_shift() && taint(1).bits == 0 => {
            taint(0).with(eval::binary(op, ty(0), taint(0).bits, value(1)))
        }
        Op::Binary(op @ (Binary::And | Binary::Or)) => {
            // A defined 0 decides an `and`, and a defined 1 an `or`.
            let decides = |index: usize| {
                !taint(index).bits & if op == Binary::And { !value(index) } else { value(index) }
            };
            taint(0)
                .with(taint(0).bits & !decides(1))
                .or(taint(1).with(taint(1).bits & !decides(0)))
        }
        Op::Select if taint(0).bits == 0 => taint(if value(0) != 0 { 1 } else { 2 }),
        Op::Collective(Collective::Shuffle) if taint(2).bits == 0 => {
            let source = value(2) as usize % WARP;
            if step.mask >> source & 1 == 0 { Taint::default() } else { args[1][source] }
        }
        Op::Collective(Collective::Ballot) => {
            let undefined =
                lanes_of(step.mask & value(0) as Mask).filter(|&member| args[1][member].bits != 0);
            undefined.fold(Taint::default(), |all, member| {
                all.or(Taint { bits: 1 << member, spoilt: true, ..args[1][member] })
            })
        }
        Op::Collective(Collective::Match | Collective::Reduce(_)) => {
            spoil(step.mask & value(0) as Mask)
        }
        _ => spoil(1 << lane),
    }
}
