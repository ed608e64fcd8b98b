//! The other legal orders that [`crate::Launch::schedule`] asks for.
//!
//! One host thread runs the launch, and one generator makes every choice, so a seed repeats. A few
//! clusters are under way at once and take short turns, as do their warps. Whatever waits goes back
//! to the plain order, which knows how to end waits and how to find deadlocks.

use fastrand::Rng;

use crate::{Mask, lanes_of};

/// So many clusters take turns with each other.
pub(super) const INTERLEAVED_CLUSTERS: usize = 4;
/// After so many passes in which warps spun, a cluster ends its turn in the plain order.
pub(super) const MAX_SPINNING_PASSES: u32 = 64;
/// A cluster that has been parked so often stays in the plain order.
pub(super) const MAX_PARKINGS: u32 = 16;

/// The members of a set, in a random order.
pub(super) fn shuffled(set: Mask, rng: &mut Rng) -> Vec<usize> {
    let mut members = Vec::from_iter(lanes_of(set));
    rng.shuffle(&mut members);
    members
}
