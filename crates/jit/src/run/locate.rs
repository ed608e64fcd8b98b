//! Checks a warp's addresses all at once, by their least and greatest, for the accesses that compiled code leaves whole
//! to Rust: those with 64-bit, generic or local addresses.

use super::Context;
use super::sites::{Site, Task};
use softwarp_ir::{Op, Space, Type};
use softwarp_machine::{Lanes, Mask, WARP};

/// Where a warp's offsets start from.
#[derive(Clone, Copy)]
pub(super) struct Spread {
    pub start: *mut u8,
    pub space: Space,
}

impl Spread {
    /// Where the byte that is `at` into each lane's access lies, less the lane's offset.
    #[inline(always)]
    pub fn byte(self, at: usize) -> *mut u8 {
        self.start.wrapping_add(if self.space == Space::Local {
            at / 4 * 4 * WARP + at % 4
        } else {
            at
        })
    }
}

/// Replaces a site's address by an offset for each lane, idle lanes repeating an active one. If that cannot be done, the
/// access may be at fault, and the address is left with a value for each lane.
#[inline(never)]
#[target_feature(enable = "avx2,bmi1,bmi2")]
pub(super) fn locate(
    context: &Context,
    site: &Site,
    mask: Mask,
    address: &mut Lanes,
) -> Option<Spread> {
    site.args[0].expand(address);
    let Task::Run(op @ (Op::Load(access) | Op::Store(access) | Op::Atomic(_, access)), _) =
        site.task
    else {
        return None;
    };
    let (first, bytes) = (mask.trailing_zeros() as usize % WARP, access.bytes());
    let active = |lane: usize| (mask >> lane & 1).wrapping_neg();
    // Each lane's distance from the first active one.
    let (mut steps, mut far) = ([0i32; WARP], 0);
    let origin = if site.args[0].ty == Type::B32 {
        let all = address.b32();
        (0..WARP).for_each(|lane| {
            steps[lane] = (all[lane].wrapping_sub(all[first]) & active(lane)) as i32
        });
        access.space.window() + u64::from(all[first].wrapping_add_signed(access.offset))
    } else {
        let all = address.b64();
        for lane in 0..WARP {
            let step = all[lane].wrapping_sub(all[first]);
            steps[lane] = (step as u32 & active(lane)) as i32;
            far |= (step.wrapping_add(1 << 31) >> 32) as u32 & active(lane);
        }
        all[first].wrapping_add_signed(access.offset.into())
    };
    let (low, high, bits) = steps.iter().fold((0, 0, origin as i32), |(low, high, bits), &step| {
        (step.min(low), step.max(high), bits | step)
    });
    if far != 0 || bits as u32 & (bytes - 1) != 0 || context.fault.is_some() {
        return None;
    }
    let (lowest, extent) =
        (origin.wrapping_add_signed(low.into()), u64::from(high.abs_diff(low)) + u64::from(bytes));
    let within = |space: Space, start: u64, size: u64| {
        let distance = lowest.wrapping_sub(start);
        (access.space == space || access.space == Space::Generic)
            && distance < size
            && extent <= size - distance
    };
    let (space, start) = if within(Space::Global, context.memory_start, context.memory_size) {
        (Space::Global, origin as *mut u8)
    } else if within(Space::Shared, Space::Shared.window(), context.shared_size) {
        (Space::Shared, context.shared.wrapping_add(origin as u32 as usize))
    } else if within(
        Space::Local,
        Space::Local.window(),
        u64::from(context.local_size).min(1 << 25),
    ) && !matches!(op, Op::Atomic(..))
    {
        for (lane, step) in steps.iter_mut().enumerate() {
            let at = origin as i32 + *step;
            *step = (at >> 2 << 7) + 4 * lane as i32 + (at & 3);
        }
        (
            Space::Local,
            context.local.wrapping_add(context.warp as usize * WARP * context.local_size as usize),
        )
    } else {
        return None;
    };
    address.b32_mut().iter_mut().zip(steps).for_each(|(offset, step)| *offset = step as u32);
    Some(Spread { start, space })
}
