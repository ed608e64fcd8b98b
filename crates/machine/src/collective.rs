//! What the lanes of a warp compute together, once all members are present.

use softwarp_ir::{Binary, Collective, Type, eval};

use crate::{Lanes, Mask, WARP, lanes_of};

/// The result of a collective in each lane of `present`, which are the lanes that take part.
///
/// `operands` are the member masks and then those that [`Collective`] lists, of which the value
/// has type `ty`. Each lane sees only the present lanes that its own mask names.
#[inline(always)]
pub fn evaluate(op: Collective, ty: Type, present: Mask, operands: &[&Lanes]) -> Lanes {
    let members = |lane: usize| operands[0].b32()[lane] & present;
    match op {
        Collective::Sync => Lanes::ZERO,
        Collective::Ballot => Lanes::from_b32(|lane| operands[1].pred() & members(lane)),
        Collective::Shuffle => Lanes::from_b32(|lane| {
            let source = operands[2].b32()[lane] as usize % WARP;
            // All ones if the source takes part, without a branch, so that this is vector code.
            let keep = (members(lane) >> source & 1).wrapping_neg();
            operands[1].b32()[source] & keep
        }),
        Collective::Match => {
            let keys = Lanes::from_b64(|lane| operands[1].get(ty, lane));
            let keys = keys.b64();
            Lanes::from_b32(|lane| {
                let mut same = 0;
                for (other, key) in keys.iter().enumerate() {
                    same |= u32::from(*key == keys[lane]) << other;
                }
                same & members(lane)
            })
        }
        Collective::Reduce(op) => reduce(op, present, operands[0].b32(), operands[1].b32()),
    }
}

fn reduce(op: Binary, present: Mask, members: &[Mask; WARP], values: &[u32; WARP]) -> Lanes {
    let mut result = Lanes::ZERO;
    for (group, named) in groups(members, present) {
        let terms = lanes_of(named & present).map(|lane| u64::from(values[lane]));
        // There are no terms only for a lane that leaves itself out, whose result is undefined.
        let total = terms.reduce(|a, b| eval::binary(op, Type::B32, a, b)).unwrap_or(0);
        for lane in lanes_of(group) {
            result.b32_mut()[lane] = total as u32;
        }
    }
    result
}

/// Splits `lanes` into groups that name the same members, and gives each with those members.
pub fn groups(members: &[Mask; WARP], mut lanes: Mask) -> impl Iterator<Item = (Mask, Mask)> {
    std::iter::from_fn(move || {
        let named = members[lanes_of(lanes).next()?];
        let mut group = 0;
        for (lane, &other) in members.iter().enumerate() {
            group |= u32::from(other == named) << lane;
        }
        group &= lanes;
        lanes &= !group;
        Some((group, named))
    })
}
