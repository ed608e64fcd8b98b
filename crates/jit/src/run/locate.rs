//! Checks a warp's addresses all at once, by their least and greatest, for the accesses that
//! compiled code leaves whole to a handler: those with 64-bit, generic or local addresses.

use super::Context;
use softwarp_ir::{Access, Op, Space, Type};
use softwarp_machine::access::{ValidRange, is_aligned, local};
use softwarp_machine::{Lanes, Mask, WARP, each};

/// Where a warp's checked offsets start from.
#[derive(Clone, Copy)]
pub(super) struct Origin {
    pub start: *mut u8,
    /// `Global`, `Shared` or `Local`.
    pub space: Space,
}

impl Origin {
    /// Where byte number `byte` of each lane's access lies, less the lane's offset.
    #[inline(always)]
    pub fn byte(self, byte: usize) -> *mut u8 {
        let offset = if self.space == Space::Local { local::offset(byte, 0) } else { byte };
        self.start.wrapping_add(offset)
    }
}

/// Replaces a warp's addresses by an offset for each lane, idle lanes repeating an active one. If
/// that cannot be done, the access may be at fault, and the addresses are left as they were.
#[inline(never)]
#[target_feature(enable = "avx2,bmi1,bmi2")]
pub(super) fn locate(
    context: &Context,
    op: Op,
    mask: Mask,
    addresses: &mut Lanes,
) -> Option<Origin> {
    let access = op.access()?;
    let (first, mut offsets) = relative_to_first(access, mask, addresses)?;

    let mut least = 0;
    let mut greatest = 0;
    let mut all_bits = first as i32;
    for offset in offsets {
        least = offset.min(least);
        greatest = offset.max(greatest);
        all_bits |= offset;
    }
    if !is_aligned(all_bits as u64, access.bytes()) {
        return None;
    }
    let lowest = first.wrapping_add_signed(least.into());
    let extent = u64::from(greatest.abs_diff(least)) + u64::from(access.bytes());
    let lies_in = |space: Space, start: u64, size: u64| {
        let may_reach = access.space == space || access.space == Space::Generic;
        may_reach && ValidRange { start, size }.covers(lowest, extent)
    };

    let local_size = context.local_size.min(local::MAX_NARROW_ADDRESS).into();
    let origin = if lies_in(Space::Global, context.memory_start, context.memory_size) {
        Origin { start: first as *mut u8, space: Space::Global }
    } else if lies_in(Space::Shared, Space::Shared.window(), context.shared_size) {
        Origin { start: context.shared.wrapping_add(first as u32 as usize), space: Space::Shared }
    } else if lies_in(Space::Local, Space::Local.window(), local_size)
        && !matches!(op, Op::Atomic(..))
    {
        for (lane, offset) in offsets.iter_mut().enumerate() {
            let address = (first as u32).wrapping_add_signed(*offset);
            *offset = local::narrow_offset(address, lane) as i32;
        }
        let earlier_warps = u64::from(context.warp) * local::warp_bytes(context.local_size);
        Origin { start: context.local.wrapping_add(earlier_warps as usize), space: Space::Local }
    } else {
        return None;
    };
    *addresses.b32_mut() = each(|lane| offsets[lane] as u32);
    Some(origin)
}

/// The generic address of the first active lane, and how far each other active lane is from it,
/// unless that does not fit in 32 bits. Idle lanes get 0.
#[inline(always)]
fn relative_to_first(access: Access, mask: Mask, addresses: &Lanes) -> Option<(u64, [i32; WARP])> {
    let first_lane = mask.trailing_zeros() as usize % WARP;
    let ones_if_active = |lane: usize| (mask >> lane & 1).wrapping_neg();
    let mut offsets = [0; WARP];

    if access.space.address_type() == Type::B32 {
        let addresses = addresses.b32();
        let first = addresses[first_lane];
        for (lane, offset) in offsets.iter_mut().enumerate() {
            *offset = (addresses[lane].wrapping_sub(first) & ones_if_active(lane)) as i32;
        }
        let first = first.wrapping_add_signed(access.offset);
        return Some((access.space.window() + u64::from(first), offsets));
    }

    let addresses = addresses.b64();
    let first = addresses[first_lane];
    let mut overflow = 0;
    for (lane, offset) in offsets.iter_mut().enumerate() {
        let distance = addresses[lane].wrapping_sub(first);
        *offset = (distance as u32 & ones_if_active(lane)) as i32;
        // Adding 2³¹ leaves the high half 0 just if the distance fits in an `i32`.
        overflow |= (distance.wrapping_add(1 << 31) >> 32) as u32 & ones_if_active(lane);
    }
    (overflow == 0).then_some((first.wrapping_add_signed(access.offset.into()), offsets))
}
