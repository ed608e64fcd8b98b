//! Copies to the host of bytes that nothing wrote. The host's use of them is not seen, so the copy
//! is the last chance to tell. The padding of structs and rows is copied too, and is no bug.

use std::ops::Range;

use super::Streams;
use super::ticket::running_operation;

/// No member of a struct is aligned more strictly than this.
const MAX_ALIGNMENT: u64 = 16;
/// The largest struct that is taken to have a single gap, when it is copied by itself.
const MAX_LONE_STRUCT: u64 = 64;
/// The most bytes for each gap in an array of structs.
const MAX_STRUCT: u64 = 128;

/// Whether a hole could be what a compiler leaves before a member that is more strictly aligned.
fn may_be_padding(hole: &Range<u64>) -> bool {
    let size = hole.end - hole.start;
    size < MAX_ALIGNMENT && hole.end.is_multiple_of((size + 1).next_power_of_two())
}

/// Whether the `holes` in a row of `width` bytes look like the gaps of structs.
fn are_gaps(holes: &[Range<u64>], width: u64) -> bool {
    let is_dense_enough = match holes {
        [only] => width <= MAX_LONE_STRUCT && only.end - only.start < width,
        _ => width <= holes.len() as u64 * MAX_STRUCT,
    };
    is_dense_enough && holes.iter().all(may_be_padding)
}

impl Streams {
    /// Checks the rows of device memory that this thread's operation copies to the host. Says
    /// whether it has found something.
    pub fn check_copy_to_host(&self, rows: impl Iterator<Item = Range<u64>>) -> bool {
        // The Rust API's buffers start as zeros.
        let Some(operation) = running_operation().filter(|_| self.watches_host()) else {
            return false;
        };
        let mut first = None;
        let mut unwritten = 0;
        let mut copied = 0;
        let mut row_count = 0;
        // For each row that ends in a hole and has no other, where in the row that starts.
        let mut margins = Vec::new();
        for row in rows {
            let width = row.end - row.start;
            copied += width;
            row_count += 1;
            let holes = self.buffers.undefined(row.clone());
            if let [only] = &holes[..]
                && row.start < only.start
                && only.end == row.end
            {
                margins.push(only.start - row.start);
            }
            if !holes.is_empty() && !are_gaps(&holes, width) {
                first.get_or_insert(holes[0].start);
                unwritten += holes.iter().map(|hole| hole.end - hole.start).sum::<u64>();
            }
        }
        // Images are often copied with the padding that rounds their rows up.
        let has_margin = row_count > 1
            && margins.len() == row_count
            && margins.iter().all(|&start| start == margins[0]);
        let Some(address) = first.filter(|_| !has_margin) else { return false };
        self.report_unwritten(&operation, address, unwritten, copied);
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gaps(holes: &[(u64, u64)], width: u64) -> bool {
        are_gaps(&holes.iter().map(|&(start, end)| start..end).collect::<Vec<_>>(), width)
    }

    #[test]
    fn the_padding_of_structs_is_told_from_elements_that_were_missed() {
        // `{ double; int; }`, alone and in an array, and `{ char; int; }`.
        assert!(gaps(&[(12, 16)], 16));
        assert!(gaps(&[(12, 16), (28, 32), (44, 48)], 48));
        assert!(gaps(&[(1, 4)], 8));
        // The last of 32 ints, a whole result, the first of four ints, and a long tail.
        assert!(!gaps(&[(124, 128)], 128));
        assert!(!gaps(&[(4, 8)], 4));
        assert!(!gaps(&[(0, 4)], 16));
        assert!(!gaps(&[(32, 64)], 64));
    }
}
