//! Which allocation or shared variable each address was derived from, so that an access which strays into another one
//! is still out of bounds. Only sums of one known pointer and plain integers have an origin.

use std::ops::Range;

use softwarp_ir::{Binary, Kernel, Op, SecondaryMap, Space, Special, Type, Unary, Value};
use softwarp_machine::{Launch, Purpose};

use super::buffers::Buffers;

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

pub(super) fn analyse(
    kernel: &Kernel,
    launch: &Launch,
    buffers: &Buffers,
    shared: &[Range<u64>],
) -> SecondaryMap<Value, Origin> {
    let body = &kernel.body;
    let pointer = |bits: u64| {
        // A pointer just past an allocation may be what an index counts down from.
        let buffer = (bits >> 32 != 0)
            .then(|| buffers.find(bits).or_else(|| buffers.find(bits - 1)))
            .flatten();
        match buffer.map(|buffer| buffer.allocation) {
            Some(allocation) if allocation.purpose != Purpose::Registered => {
                Origin::Global(allocation.address)
            }
            _ if (bits as i64).unsigned_abs() >> 32 == 0 || bits == Space::Shared.window() => {
                Origin::Integer
            }
            _ => Origin::Unknown,
        }
    };
    let mut origins = SecondaryMap::new();
    for (value, bits) in
        body.values.all().filter_map(|value| Some((value, body.values.constant(value)?)))
    {
        let offset = if let (Space::Shared, offset) = Space::resolve(bits) { offset } else { bits };
        let variable = shared
            .binary_search_by_key(&offset, |variable| variable.start)
            .ok()
            .filter(|_| offset != 0);
        origins[value] = variable.map_or_else(|| pointer(bits), Origin::Shared);
    }
    let parameter = |address: Value, offset: i32, index: usize| {
        let at = (body.values.constant(address)? as u32).wrapping_add_signed(offset) as usize
            + 8 * index;
        Some(pointer(u64::from_le_bytes(*launch.params.get(at..)?.first_chunk()?)))
    };
    // Each pass carries origins round loops once more. If a few do not settle them, none is trusted.
    for _ in 0..16 {
        let mut changed = false;
        for block in body.blocks.values() {
            for (inst, index, &result) in block
                .insts
                .iter()
                .flat_map(|inst| inst.results.iter().enumerate().map(move |(i, r)| (inst, i, r)))
            {
                let (arg, wide) =
                    (|index: usize| origins[inst.args[index]], body.values.ty(result) == Type::B64);
                origins[result] = match inst.op {
                    _ if body.values.ty(result) == Type::Pred => Origin::Integer,
                    Op::Binary(Binary::Add | Binary::Sub) if arg(1) == Origin::Integer => arg(0),
                    Op::Binary(Binary::Add) if arg(0) == Origin::Integer => arg(1),
                    Op::Unary(Unary::Truncate) if matches!(arg(0), Origin::Global(_)) => {
                        Origin::Unknown
                    }
                    Op::Unary(Unary::Truncate | Unary::ZeroExtend) => arg(0),
                    Op::Select => arg(1).merge(arg(2)),
                    Op::Load(access) if wide && access.space == Space::Param => {
                        parameter(inst.args[0], access.offset, index).unwrap_or(Origin::Unknown)
                    }
                    Op::Special(Special::Variable(variable)) => {
                        pointer(launch.variables()[variable as usize])
                    }
                    Op::Special(Special::MemoryBase) => pointer(launch.memory.origin()),
                    Op::Load(_) | Op::Atomic(..) | Op::Routine(_) | Op::Special(_) => {
                        if wide {
                            Origin::Unknown
                        } else {
                            Origin::Integer
                        }
                    }
                    _ if inst.args.iter().all(|&arg| origins[arg] == Origin::Integer) => {
                        Origin::Integer
                    }
                    _ => Origin::Unknown,
                };
            }
            for edge in block.terminator.edges() {
                for (&arg, &param) in edge.args.iter().zip(&body.blocks[edge.to].params) {
                    let merged = origins[param].merge(origins[arg]);
                    changed |= std::mem::replace(&mut origins[param], merged) != merged;
                }
            }
        }
        if !changed {
            return origins;
        }
    }
    SecondaryMap::new()
}
