//! What a debugger does to a CTA's memory, so that a launch repeats when it is run again.

use std::ops::Range;

use super::Warp;
use crate::access::local;
use crate::{Cta, Mask, lanes_of};

impl Cta {
    fn cluster_shared(&self) -> impl Iterator<Item = *mut u8> {
        (0..).map_while(|rank| self.peer_shared(rank))
    }

    /// Copies the shared memory of its whole cluster, which is not running.
    pub fn save_shared(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        for start in self.cluster_shared() {
            // SAFETY: each CTA has so many bytes there, and only this thread runs the cluster.
            bytes.extend(unsafe { std::slice::from_raw_parts(start, self.shared_size() as usize) });
        }
        bytes
    }

    /// Puts back what [`Cta::save_shared`] gave for a CTA of the same launch.
    pub fn restore_shared(&self, bytes: &[u8]) {
        let size = self.shared_size() as usize;
        for (rank, start) in self.cluster_shared().enumerate() {
            let saved = &bytes[rank * size..][..size];
            // SAFETY: as in `save_shared`.
            unsafe { start.copy_from_nonoverlapping(saved.as_ptr(), size) };
        }
    }
}

impl Warp<'_> {
    /// Clears the words of local memory that `range` touches, in some lanes.
    pub fn clear_local(&self, mask: Mask, range: Range<u32>) {
        let first = range.start - range.start % local::WORD_BYTES;
        let end = range.end.min(self.cta.local_size());
        for address in (first..end).step_by(local::WORD_BYTES as usize) {
            for lane in lanes_of(mask) {
                let offset = local::offset(address as usize, lane);
                // SAFETY: the word is aligned, and within this warp's local memory.
                unsafe { self.cta.local(self.number).add(offset).cast::<u32>().write(0) };
            }
        }
    }
}
