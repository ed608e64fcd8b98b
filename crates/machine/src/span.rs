//! Checked runs of bytes in global or shared memory, for the routines that move more than a lane's
//! worth at a time.

use softwarp_ir::{Order, Space, cluster};

use crate::access::AtomicCell;
use crate::{AccessKind, BadAccess, FaultKind, Warp};

/// The unit in which bulk copies and `wgmma` move data.
pub(crate) type Chunk = [u8; CHUNK as usize];
/// The bytes of a [`Chunk`].
pub(crate) const CHUNK: u32 = 16;

/// Bytes that a kernel may touch. Other threads may touch them too, so no reference is ever made.
#[derive(Clone, Copy)]
pub(crate) struct Span {
    space: Space,
    start: *mut u8,
    size: u32,
}

impl Warp<'_> {
    /// Checks a range whose address must be a multiple of `alignment`. Parameters can only be read.
    #[inline]
    pub(crate) fn span(&self, access: BadAccess, alignment: u32) -> Result<Span, FaultKind> {
        let BadAccess { kind, space, address, size } = access;
        if !address.is_multiple_of(alignment.into()) {
            return Err(FaultKind::Misaligned(access));
        }
        let start = match space {
            Space::Generic | Space::Global => {
                self.launch.memory.is_accessible(address, size.into()).then_some(address as *mut u8)
            }
            Space::Shared => self.cluster_shared(address as u32, size),
            Space::Param if kind == AccessKind::Read => {
                let rest = self.launch.params.get(address as usize..);
                rest.filter(|rest| rest.len() >= size as usize).map(|rest| rest.as_ptr().cast_mut())
            }
            Space::Param | Space::Local => return Err(FaultKind::WrongSpace(access)),
        };
        match start {
            Some(start) => Ok(Span { space, start, size }),
            None => Err(self.outside_cluster(access)),
        }
    }

    /// The fault of an access that could have reached the cluster's other CTAs, and lies nowhere.
    #[cold]
    pub(crate) fn outside_cluster(&self, access: BadAccess) -> FaultKind {
        let (rank, _) = cluster::split(access.address as u32);
        let is_missing = |rank| rank <= cluster::MAX_RANKS && self.cta.peer_shared(rank).is_none();
        if access.space == Space::Shared && rank.is_some_and(is_missing) {
            FaultKind::NoSuchRank(access)
        } else {
            FaultKind::OutOfBounds(access)
        }
    }

    /// Whether a shared address names another CTA of the cluster.
    #[inline]
    pub(crate) fn is_in_peer(&self, address: u32) -> bool {
        let (rank, _) = cluster::split(address);
        rank.is_some_and(|rank| rank != self.cta.rank())
    }

    /// Where `size` bytes at a shared address lie, if all are in the memory of a CTA of the cluster.
    #[inline]
    pub(crate) fn cluster_shared(&self, address: u32, size: u32) -> Option<*mut u8> {
        let (rank, offset) = cluster::split(address);
        let start = match rank {
            None => self.cta.shared(),
            Some(rank) => self.cta.peer_shared(rank)?,
        };
        let is_inside = offset.checked_add(size)? <= self.cta.shared_size();
        is_inside.then(|| start.wrapping_add(offset as usize))
    }
}

impl Span {
    #[inline(always)]
    fn at(self, offset: u32, size: usize) -> *mut u8 {
        assert!(offset as usize + size <= self.size as usize, "an access leaves its checked span");
        self.start.wrapping_add(offset as usize)
    }

    /// The `N` bytes at `offset`.
    #[inline(always)]
    pub fn read<const N: usize>(self, offset: u32) -> [u8; N] {
        // SAFETY: `at` keeps the bytes within the span, all of which is accessible.
        unsafe { self.at(offset, N).cast::<[u8; N]>().read() }
    }

    /// Copies the bytes from `offset` on into `bytes`.
    pub fn read_into(self, offset: u32, bytes: &mut [u8]) {
        // SAFETY: as in `read`; a slice of the host's is no part of a span.
        unsafe { self.at(offset, bytes.len()).copy_to(bytes.as_mut_ptr(), bytes.len()) }
    }

    /// Writes a chunk at `offset`.
    #[inline(always)]
    pub fn write(self, offset: u32, chunk: Chunk) {
        // SAFETY: as in `read`. A span that is made for writing is not of the parameters.
        unsafe { self.at(offset, chunk.len()).cast::<Chunk>().write(chunk) }
    }

    /// Fills the span from another of its size, which it may overlap.
    pub fn copy_from(self, source: Span) {
        let size = self.size as usize;
        // SAFETY: as in `write`.
        unsafe { self.start.copy_from(source.at(0, size), size) }
    }

    /// Replaces the element of 2, 4 or 8 bytes at `offset` by `change` of it, in one atomic step.
    #[inline]
    pub fn update(self, offset: u32, size: u32, change: impl Fn(u64) -> u64) {
        let at = self.at(offset, size as usize);
        assert!(at.addr().is_multiple_of(size as usize), "an atomic element is misaligned");
        // SAFETY: as in `write`, and the element is aligned.
        let cell = unsafe { AtomicCell::new(at, size as u8, self.space) };
        cell.update(Order::Relaxed, change);
    }
}
