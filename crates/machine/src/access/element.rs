//! An element of memory that other host threads may touch, as one of the host's atomics.

/// Evaluates an expression with `$cell` as the atomic integer of `$size` bytes (1, 2, 4 or 8) at
/// the pointer `$at`.
///
/// It needs an `unsafe` block: the element must be aligned and accessible.
macro_rules! with_cell {
    ($at:expr, $size:expr, |$cell:ident| $body:expr) => {
        match $size {
            1 => with_cell!(@ AtomicU8, $at, $cell, $body),
            2 => with_cell!(@ AtomicU16, $at, $cell, $body),
            4 => with_cell!(@ AtomicU32, $at, $cell, $body),
            _ => with_cell!(@ AtomicU64, $at, $cell, $body),
        }
    };
    (@ $atomic:ident, $at:expr, $cell:ident, $body:expr) => {{
        let $cell = std::sync::atomic::$atomic::from_ptr($at.cast());
        $body
    }};
}
pub(crate) use with_cell;
