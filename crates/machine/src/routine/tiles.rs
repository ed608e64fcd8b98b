//! The exchanges between lanes in `ldmatrix`, `stmatrix` and `movmatrix`.
//!
//! A fragment holds an 8 by 8 tile of halves row by row, two to a lane.

use softwarp_ir::Tiles;

use super::vector::{Each, Level, each, vectorised};
use crate::Lanes;

#[inline(always)]
pub(super) fn transposed(tile: &Each<u32>) -> Each<u32> {
    // A lane takes the same half from the words of two rows.
    let word = |lane: usize, second: usize| {
        tile[(lane % 4 * 2 + second) * 4 + lane / 8] >> (lane / 4 % 2 * 16)
    };
    let low = each(|lane| word(lane, 0));
    let high = each(|lane| word(lane, 1));
    each(|lane| low[lane] & 0xFFFF | high[lane] << 16)
}

/// Runs [`softwarp_ir::Routine::Transpose`].
pub(super) fn transpose(simd: Level, tile: &Lanes, result: &mut Lanes) {
    vectorised!(simd, {
        *result.b32_mut() = transposed(tile.b32());
    })
}

/// Runs [`softwarp_ir::Routine::RowsToFragments`].
pub(super) fn rows_to_fragments(
    simd: Level,
    tiles: Tiles,
    words: &[Lanes],
    fragments: &mut [Lanes],
) {
    vectorised!(simd, {
        let mut rows = [[0; 4]; 32];
        for (lane, row) in rows.iter_mut().enumerate() {
            *row = [
                words[0].b32()[lane],
                words[1].b32()[lane],
                words[2].b32()[lane],
                words[3].b32()[lane],
            ];
        }
        for (fragment, tile) in fragments.iter_mut().zip(rows.as_flattened().as_chunks().0) {
            *fragment.b32_mut() = if tiles.transposed { transposed(tile) } else { *tile };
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
    vectorised!(simd, {
        let mut rows = [[0; 32]; 4];
        for (tile, fragment) in rows.iter_mut().zip(fragments) {
            *tile = if tiles.transposed { transposed(fragment.b32()) } else { *fragment.b32() };
        }
        for (index, word) in words[..4].iter_mut().enumerate() {
            *word.b32_mut() = each(|lane| rows.as_flattened()[4 * lane + index]);
        }
    })
}
