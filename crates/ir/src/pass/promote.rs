//! Scalar replacement: keeps a frame in variables, if every access to it is at a known offset.

use std::collections::BTreeMap;

use smallvec::smallvec;

use super::prune::Marks;
use crate::{Access, Function, Inst, Op, Space, Var};

/// Turns the frame's loads and stores into reads and writes of variables. Returns whether it did.
///
/// The function must be simplified, so that the accesses hold the offsets.
pub(super) fn promote_frame(function: &mut Function) -> bool {
    let mut is_frame = Marks::new();
    for inst in function.insts() {
        if inst.op == Op::FrameAddress {
            is_frame[inst.results[0]] = true;
        }
    }
    let Some(slots) = slots(function, &is_frame).filter(|slots| !slots.is_empty()) else {
        return false;
    };
    let mut vars: BTreeMap<i64, Var> = BTreeMap::new();
    for (offset, access) in slots {
        vars.insert(offset, function.vars.push(access.element()));
    }
    for data in function.blocks.values_mut() {
        for inst in std::mem::take(&mut data.insts) {
            let Some(access) = frame_access(&inst, &is_frame) else {
                data.insts.push(inst);
                continue;
            };
            for (index, offset) in element_offsets(access).enumerate() {
                let var = vars[&offset];
                let (op, args, results) = match inst.op {
                    Op::Load(_) => (Op::Get(var), smallvec![], smallvec![inst.results[index]]),
                    _ => (Op::Set(var), smallvec![inst.args[1 + index]], smallvec![]),
                };
                data.insts.push(Inst { op, args, results, loc: inst.loc });
            }
        }
    }
    true
}

fn frame_access(inst: &Inst, is_frame: &Marks) -> Option<Access> {
    let (Op::Load(access) | Op::Store(access)) = inst.op else { return None };
    (access.space == Space::Local && is_frame[inst.args[0]]).then_some(access)
}

fn element_offsets(access: Access) -> impl Iterator<Item = i64> {
    (0..i64::from(access.count))
        .map(move |index| i64::from(access.offset) + index * i64::from(access.size))
}

/// An access to each element of the frame, by offset. `None` if the frame's address escapes, or if
/// two elements overlap.
fn slots(function: &Function, is_frame: &Marks) -> Option<BTreeMap<i64, Access>> {
    let mut slots = BTreeMap::new();
    for data in function.blocks.values() {
        for inst in &data.insts {
            let mut others = &inst.args[..];
            if let Some(access) = frame_access(inst, is_frame) {
                others = &others[1..];
                for offset in element_offsets(access) {
                    if slots.entry(offset).or_insert(access).size != access.size {
                        return None;
                    }
                }
            }
            if others.iter().any(|&value| is_frame[value]) {
                return None;
            }
        }
        if data.terminator.uses().any(|value| is_frame[value]) {
            return None;
        }
    }
    let mut neighbours = slots.iter().zip(slots.keys().skip(1));
    let overlap =
        neighbours.any(|((offset, access), &next)| offset + i64::from(access.size) > next);
    (!overlap).then_some(slots)
}
