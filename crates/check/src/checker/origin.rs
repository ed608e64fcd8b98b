//! Which allocation or shared variable each address was derived from, so that an access which
//! strays into another one is still out of bounds. Only sums of one known pointer and plain
//! integers have an origin.

use std::ops::Range;

use softwarp_ir::{Binary, Inst, Kernel, Op, SecondaryMap, Space, Special, Type, Unary, Value};
use softwarp_machine::{Launch, Purpose};

use super::CheckedLaunch;
use super::buffers::Buffers;
use crate::Program;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Origin {
    /// Not reached yet.
    #[default]
    Unseen,
    Integer,
    /// The allocation that starts at this address.
    Global(u64),
    /// The shared variable with this index.
    Shared(usize),
    /// Whatever this value of 64 bits points into, which is read from memory.
    Loaded(Value),
    /// Perhaps a pointer, or a difference of two.
    Unknown,
}

impl Origin {
    fn merge(self, other: Self) -> Self {
        match (self, other) {
            (Self::Unseen, one) | (one, Self::Unseen) => one,
            _ if self == other => self,
            _ => Self::Unknown,
        }
    }
}

/// Each pass carries origins round loops once more. If so many do not settle them, none is trusted.
const MAX_PASSES: usize = 16;

/// Pointer provenance for one launch: a forward dataflow analysis, iterated to a fixed point.
pub(super) fn analyse(
    kernel: &Kernel,
    launch: &Launch,
    buffers: &Buffers,
    shared: &[Range<u64>],
) -> SecondaryMap<Value, Origin> {
    let body = &kernel.body;
    let mut analysis = Analysis { kernel, launch, buffers, shared, origins: SecondaryMap::new() };
    for value in body.values.all() {
        if let Some(bits) = body.values.constant(value) {
            analysis.origins[value] = analysis.of_constant(bits);
        }
    }
    for _ in 0..MAX_PASSES {
        let mut changed = false;
        for block in body.blocks.values() {
            for inst in &block.insts {
                for (index, &result) in inst.results.iter().enumerate() {
                    analysis.origins[result] = analysis.of_result(inst, index);
                }
            }
            let origins = &mut analysis.origins;
            for edge in block.terminator.edges() {
                for (&arg, &param) in edge.args.iter().zip(&body.blocks[edge.to].params) {
                    let merged = origins[param].merge(origins[arg]);
                    changed |= origins[param] != merged;
                    origins[param] = merged;
                }
            }
        }
        if !changed {
            return analysis.origins;
        }
    }
    SecondaryMap::new()
}

impl CheckedLaunch {
    /// Whether it polls global memory, and only where its own blocks may write.
    pub(crate) fn awaits_own_blocks(&self, program: &Program) -> bool {
        // `None` if it touches no global memory, and `Some(None)` if it may touch any.
        let allocation = |inst: &Inst| match (inst.op.access()?.space, self.origins[inst.args[0]]) {
            (Space::Global | Space::Generic, Origin::Global(start)) => Some(Some(start)),
            (_, Origin::Shared(_)) => None,
            (Space::Global | Space::Generic, _) => Some(None),
            _ => None,
        };
        let insts = || program.kernel().body.blocks.values().flat_map(|block| &block.insts);
        let is_written = |polled: Option<u64>| {
            let writes = insts().filter(|inst| !matches!(inst.op, Op::Load(_)));
            writes.filter_map(allocation).any(|to| to.is_none() || polled.is_none() || to == polled)
        };
        // The host may write these at any time.
        let is_hosts = |start: u64| {
            let purpose = self.buffers.find(start).map(|buffer| buffer.allocation.purpose);
            matches!(purpose, Some(Purpose::Pinned | Purpose::Registered))
        };
        let mut polled = program.polls().filter_map(allocation).peekable();
        polled.peek().is_some() && polled.all(|at| is_written(at) && !at.is_some_and(is_hosts))
    }
}

struct Analysis<'a> {
    kernel: &'a Kernel,
    launch: &'a Launch,
    buffers: &'a Buffers,
    shared: &'a [Range<u64>],
    origins: SecondaryMap<Value, Origin>,
}

impl Analysis<'_> {
    /// The origin of 64 bits that may be a global address.
    fn of_bits(&self, bits: u64) -> Origin {
        // A pointer just past an allocation may be what an index counts down from.
        if bits >> 32 != 0
            && let Some(buffer) = self.buffers.find(bits).or_else(|| self.buffers.find(bits - 1))
            && buffer.allocation.purpose != Purpose::Registered
        {
            return Origin::Global(buffer.allocation.address);
        }
        // Adding the shared window makes an address generic, and leaves its origin.
        let is_small = (bits as i64).unsigned_abs() >> 32 == 0;
        if is_small || bits == Space::Shared.window() { Origin::Integer } else { Origin::Unknown }
    }

    /// A constant that equals a shared variable's address is taken for it. Padding makes that safe.
    fn of_constant(&self, bits: u64) -> Origin {
        let offset = if let (Space::Shared, offset) = Space::resolve(bits) { offset } else { bits };
        match self.shared.binary_search_by_key(&offset, |variable| variable.start) {
            Ok(index) if offset != 0 => Origin::Shared(index),
            _ => self.of_bits(bits),
        }
    }

    /// The origin of element `index` of a load from the parameters, if its address is a constant.
    fn of_parameter(&self, address: Value, offset: i32, index: usize) -> Option<Origin> {
        let address = self.kernel.body.values.constant(address)? as u32;
        let at = address.wrapping_add_signed(offset) as usize + 8 * index;
        let bytes = self.launch.params.get(at..)?.first_chunk()?;
        Some(self.of_bits(u64::from_le_bytes(*bytes)))
    }

    /// The transfer function.
    fn of_result(&self, inst: &Inst, index: usize) -> Origin {
        let arg = |index: usize| self.origins[inst.args[index]];
        let ty = self.kernel.body.values.ty(inst.results[index]);
        match inst.op {
            _ if ty == Type::Pred => Origin::Integer,
            Op::Binary(Binary::Add | Binary::Sub) if arg(1) == Origin::Integer => arg(0),
            Op::Binary(Binary::Add) if arg(0) == Origin::Integer => arg(1),
            Op::Unary(Unary::Truncate)
                if matches!(arg(0), Origin::Global(_) | Origin::Loaded(_)) =>
            {
                Origin::Unknown
            }
            Op::Unary(Unary::Truncate | Unary::ZeroExtend) => arg(0),
            Op::Select => arg(1).merge(arg(2)),
            Op::Load(access) if ty == Type::B64 && access.space == Space::Param => {
                let loaded = Origin::Loaded(inst.results[index]);
                self.of_parameter(inst.args[0], access.offset, index).unwrap_or(loaded)
            }
            // The checker reads such a pointer again, which it cannot if others may change it.
            Op::Load(access) if ty == Type::B64 && !access.order.is_strong() => {
                Origin::Loaded(inst.results[index])
            }
            Op::Special(Special::Variable(variable)) => {
                self.of_bits(self.launch.variables()[variable as usize])
            }
            Op::Special(Special::MemoryBase) => self.of_bits(self.launch.memory.origin()),
            Op::Load(_) | Op::Atomic(..) | Op::Routine(_) | Op::Special(_) => {
                if ty == Type::B64 {
                    Origin::Unknown
                } else {
                    Origin::Integer
                }
            }
            _ if (0..inst.args.len()).all(|index| arg(index) == Origin::Integer) => Origin::Integer,
            _ => Origin::Unknown,
        }
    }
}
