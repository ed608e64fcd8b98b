//! `ldmatrix`, and the exchanges between lanes in `stmatrix` and `movmatrix`.
//!
//! A fragment holds an 8 by 8 tile of halves row by row, two to a lane.

use std::hint::black_box;

use softwarp_ir::{Access, Space, Tiles};

use super::dense::Registers;
use super::dense::vectors::{Portable, Vectors, with_vectors};
use crate::span::{CHUNK, Chunk};
use crate::{Each, FULL, LaneFault, Lanes, Level, Mask, Warp, each};

/// The rows of a tile, and the lanes that name them.
pub(super) const ROWS: usize = 8;

/// All the shared memory of a CTA, as a source of tiles.
#[derive(Clone, Copy)]
pub(super) struct SharedMemory {
    start: *const u8,
    /// The address of the last chunk, which is negative if there is none.
    last: i32,
}

impl SharedMemory {
    #[inline(always)]
    pub fn of(warp: &Warp) -> Self {
        debug_assert!(warp.cta.shared_size().is_multiple_of(CHUNK));
        let last = warp.cta.shared_size().wrapping_sub(CHUNK) as i32;
        Self { start: warp.cta.shared(), last }
    }

    /// Whether a chunk may be read at an address.
    pub fn admits(self, address: u32) -> bool {
        Portable.are_chunks(&[[address; 8]], self.last)
    }

    /// The chunks at these addresses, if it admits them all.
    #[inline(always)]
    pub fn chunks<const M: usize, const N: usize>(
        self,
        vectors: impl Vectors,
        addresses: &[[u32; N]; M],
    ) -> Option<Chunks<'_, M, N>> {
        const { assert!((M * N).is_multiple_of(8)) };
        let is_valid = vectors.are_chunks(addresses.as_flattened().as_chunks().0, self.last);
        is_valid.then_some(Chunks { start: self.start, addresses })
    }
}

/// Chunks of shared memory whose addresses have been checked.
#[derive(Clone, Copy)]
pub(super) struct Chunks<'a, const M: usize, const N: usize> {
    start: *const u8,
    addresses: &'a [[u32; N]; M],
}

impl<const M: usize, const N: usize> Chunks<'_, M, N> {
    /// The tile whose rows have the addresses at the indices that `row` gives.
    #[inline(always)]
    pub fn tile(self, vectors: impl Vectors, row: impl Fn(usize) -> [usize; 2]) -> Each<u32> {
        let mut rows = [[0; _]; ROWS];
        for (number, chunk) in rows.iter_mut().enumerate() {
            let [outer, inner] = row(number);
            // SAFETY: the address has been checked. Reading it as volatile makes it one scalar
            // load, which is faster than taking it from a vector register.
            *chunk = unsafe {
                let address = std::ptr::from_ref(&self.addresses[outer][inner]).read_volatile();
                self.start.add(address as usize).cast::<Chunk>().read()
            };
        }
        vectors.join(rows)
    }
}

/// Runs [`softwarp_ir::Routine::LoadTiles`].
pub(super) fn run_load(
    tiles: Tiles,
    offset: i32,
    warp: &Warp,
    mask: Mask,
    bases: &Lanes,
    results: &mut [Lanes],
) -> Result<(), LaneFault> {
    let bases = bases.b32();
    with_vectors!(warp.launch.services.simd, |vectors| {
        let loader = TileLoader::new(warp, mask, tiles.transposed);
        let fragments = Registers::of(results);
        match tiles.count {
            1 => loader.load(vectors, &row_addresses::<1>(bases, offset), fragments),
            2 => loader.load(vectors, &row_addresses::<2>(bases, offset), fragments),
            _ => loader.load(vectors, &row_addresses::<4>(bases, offset), fragments),
        }
    })
}

/// The address of each row of each tile. The lanes that name no row may hold anything.
#[inline(always)]
pub(super) fn row_addresses<const COUNT: usize>(
    bases: &Each<u32>,
    offset: i32,
) -> [[u32; ROWS]; COUNT] {
    let mut rows = [[0; ROWS]; COUNT];
    for (address, base) in rows.as_flattened_mut().iter_mut().zip(bases) {
        *address = base.wrapping_add_signed(offset);
    }
    rows
}

/// What a warp's `ldmatrix` instructions of one form have in common.
#[derive(Clone, Copy)]
pub(super) struct TileLoader<'a> {
    warp: &'a Warp<'a>,
    mask: Mask,
    shared: SharedMemory,
    transposed: bool,
}

impl<'a> TileLoader<'a> {
    #[inline(always)]
    pub fn new(warp: &'a Warp<'a>, mask: Mask, transposed: bool) -> Self {
        Self { warp, mask, shared: SharedMemory::of(warp), transposed }
    }

    /// Loads the fragments of tiles.
    #[inline(always)]
    pub fn load<const COUNT: usize>(
        self,
        vectors: impl Vectors,
        rows: &[[u32; ROWS]; COUNT],
        mut fragments: Registers,
    ) -> Result<(), LaneFault> {
        let tiles = Tiles { count: COUNT as u8, transposed: self.transposed };
        // Being hidden, the addresses go to memory as whole vectors.
        let rows = black_box(rows);
        let Some(chunks) = self.shared.chunks(vectors, rows).filter(|_| self.mask == FULL) else {
            let addresses = rows.as_flattened();
            return load_by_lanes(tiles, self.warp, self.mask, addresses, fragments.starting_at(0));
        };
        for number in 0..COUNT {
            let tile = chunks.tile(vectors, |row| [number, row]);
            *fragments.get(number) = oriented(vectors, tiles, &tile);
        }
        Ok(())
    }

    /// Only finds the fault, if [`TileLoader::load`] would have one.
    #[inline(always)]
    pub fn check<const COUNT: usize>(
        self,
        vectors: impl Vectors,
        rows: &[[u32; ROWS]; COUNT],
    ) -> Result<(), LaneFault> {
        if self.shared.chunks(vectors, rows).is_some() {
            return Ok(());
        }
        read_by_lanes(self.warp, self.mask, rows.as_flattened()).map(drop)
    }
}

/// The words of each row whose lane is active, or else the fault.
#[cold]
fn read_by_lanes(warp: &Warp, mask: Mask, rows: &[u32]) -> Result<Box<[Lanes; 4]>, LaneFault> {
    let naming = FULL >> (32 - rows.len());
    let access = Access { count: 4, ..Access::weak(Space::Shared, 4) };
    let mut addresses = Lanes::ZERO;
    addresses.b32_mut()[..rows.len()].copy_from_slice(rows);
    let mut words = Box::new([Lanes::ZERO; 4]);
    warp.load(access, mask & naming, &addresses, &mut *words)?;
    Ok(words)
}

/// Finds the fault, or else leaves zeros in the rows whose lanes have exited.
#[cold]
fn load_by_lanes(
    tiles: Tiles,
    warp: &Warp,
    mask: Mask,
    rows: &[u32],
    mut fragments: Registers,
) -> Result<(), LaneFault> {
    let words = read_by_lanes(warp, mask, rows)?;
    rows_to_fragments(warp.launch.services.simd, tiles, &*words, &mut fragments);
    Ok(())
}

#[inline(always)]
fn oriented(vectors: impl Vectors, tiles: Tiles, tile: &Each<u32>) -> Each<u32> {
    if tiles.transposed { vectors.transposed(tile) } else { *tile }
}

/// Runs [`softwarp_ir::Routine::Transpose`].
pub(super) fn transpose(simd: Level, tile: &Lanes, result: &mut Lanes) {
    with_vectors!(simd, |vectors| *result.b32_mut() = vectors.transposed(tile.b32()))
}

/// Runs [`softwarp_ir::Routine::RowsToFragments`].
pub(super) fn rows_to_fragments(
    simd: Level,
    tiles: Tiles,
    words: &[Lanes],
    fragments: &mut Registers,
) {
    with_vectors!(simd, |vectors| {
        let mut rows = [[0; 4]; 32];
        for (lane, row) in rows.iter_mut().enumerate() {
            *row = [
                words[0].b32()[lane],
                words[1].b32()[lane],
                words[2].b32()[lane],
                words[3].b32()[lane],
            ];
        }
        let all = rows.as_flattened().as_chunks().0;
        for (number, tile) in all[..tiles.count.into()].iter().enumerate() {
            *fragments.get(number) = oriented(vectors, tiles, tile);
        }
    })
}

/// Runs [`softwarp_ir::Routine::FragmentsToRows`].
pub(super) fn fragments_to_rows(
    simd: Level,
    tiles: Tiles,
    fragments: &[Lanes],
    words: &mut [Lanes],
) {
    with_vectors!(simd, |vectors| {
        let mut rows = [[0; 32]; 4];
        for (tile, fragment) in rows.iter_mut().zip(fragments) {
            *tile = oriented(vectors, tiles, fragment.b32());
        }
        for (index, word) in words[..4].iter_mut().enumerate() {
            *word.b32_mut() = each(|lane| rows.as_flattened()[4 * lane + index]);
        }
    })
}
