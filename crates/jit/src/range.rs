//! Why compiled code stays in range, and the numbers that the argument rests on.
//!
//! There is no signal handler, so a kernel must not be able to make the code touch any byte but
//! these: the valid range of a space, and the [`SLACK`] on both sides of it. It may change only
//! what an active lane validly stores to. Guard pages follow the slack, to expose a mistake in what
//! follows.
//!
//! **What is trusted.** `Shapes` are exact and `Bounds` sound, in active and idle lanes alike, and
//! for the base of every row: so wherever Rust gives the code a value, a row with no active lane
//! needs a base within the value's bounds. For the results of calls that is 0. The bounds assume a
//! launch within `softwarp_ir::limits`, which `Geometry::new` asserts. A call that records a fault
//! returns to code that stops, so nothing runs on its results.
//!
//! Each strategy of `plan::access` then has its reason. `emit::memory::checks` prints all the
//! tests. A bundle is tested as one access that spans all of its members.
//!
//! 1. **Parameters** are read at constant offsets within the kernel's parameters, and no launch has
//!    fewer bytes than those.
//! 2. **Global rows** test the whole span of each row, idle lanes included, and that a 32-bit index
//!    does not wrap along it. A load with gaps also reads the gap after its last element, which is
//!    less than [`MAX_ROW_STEP`].
//! 3. **Shared rows** test likewise, once for a group of offsets from one address. The test is left
//!    out if the bounds put every thread in range: lanes with no thread, and idle lanes under a
//!    speculated stride, are then within [`MAX_ROW_SPAN`] of one that is. If the test fails, Rust
//!    checks the active lanes. A row that has one is then within that span of the range, and the
//!    others are moved to its start, from where a group reaches [`SHARED_GROUP`] and a span. Idle
//!    lanes' bytes are stored back unchanged, which is safe as one host thread runs the CTA.
//! 4. **Local rows** have one address, which is tested or bounded. Its rows belong to the warp.
//! 5. **Nearby** loads from global memory test each window whole. Those from shared memory test
//!    the active lanes, and each window is within [`MAX_WINDOW_BYTES`] of one.
//! 6. **Scattered** accesses test the active lanes, and make offsets that cannot wrap. Idle lanes
//!    are skipped, or read at offset 0, which is valid if any lane is. A gather reads whole words,
//!    four at a time, and so less than [`MAX_OVERREAD`] bytes too far.
//! 7. **Textures** clamp every lane's frozen coordinate to an image that is in device memory and
//!    under 2 GiB, and likewise read whole words.
//! 8. **Prefetches** take any address.
//! 9. **Serial** loops test each access of their one lane.
//! 10. All else, and each access whose test fails, is left to Rust, which checks the active lanes
//!     against a `ValidRange`.

use softwarp_machine::{SLACK, WARP};

const LAST_LANE: u64 = WARP as u64 - 1;

/// The bytes of the widest element, and of the widest access or bundle of one lane.
const MAX_ELEMENT_BYTES: u64 = 8;
pub const MAX_ACCESS_BYTES: u64 = 8 * MAX_ELEMENT_BYTES;

/// The most elements from one lane's address to the next in an access by rows.
pub const MAX_ROW_PITCH: u8 = 4;
/// The same, in bytes.
pub const MAX_ROW_STEP: u64 = MAX_ROW_PITCH as u64 * MAX_ELEMENT_BYTES;
/// The most bytes that one row of such an access touches.
pub const MAX_ROW_SPAN: u64 = LAST_LANE * MAX_ROW_STEP + MAX_ACCESS_BYTES;

/// Shared accesses from one address share a test if their offsets lie in one aligned range of this
/// size.
pub const SHARED_GROUP: i32 = 2048;

/// The most bytes in the window of a nearby load.
pub const MAX_WINDOW_BYTES: u64 = 128;
/// The widest load of a gather.
pub const MAX_OVERREAD: u64 = 16;

/// Device memory has at least this many valid bytes, so a smaller extent can be subtracted from its
/// size with no test.
pub const MIN_GLOBAL_SIZE: u64 = SLACK;

/// In a scattered access, each row starts less than this far from the first, on either side.
pub const MAX_ROW_GAP: u64 = 1 << 30;
/// If there are several rows, each lane is at most this far from the start of its own.
pub const MAX_REACH_IN_ROW: u64 = 1 << 29;
/// A scattered access with a constant step has one below this.
pub const MAX_SCATTERED_STEP: u64 = 1 << 24;

// Points 2 and 3: what idle lanes touch is within the slack.
const _: () = assert!(MAX_ROW_STEP <= SLACK);
const _: () = assert!(SHARED_GROUP as u64 + MAX_ROW_SPAN <= SLACK);
// Points 2 and 5: the common extents need no test of the size.
const _: () = assert!(MAX_ROW_SPAN <= MIN_GLOBAL_SIZE);
const _: () = assert!(MAX_WINDOW_BYTES + MAX_ACCESS_BYTES <= MIN_GLOBAL_SIZE);
// Points 6 and 7: offsets fit in an `i32`, and a word may start at the last valid byte.
const _: () = assert!(LAST_LANE * MAX_SCATTERED_STEP + MAX_ACCESS_BYTES <= MAX_REACH_IN_ROW);
const _: () = assert!(MAX_ROW_GAP + MAX_REACH_IN_ROW <= i32::MAX as u64);
const _: () = assert!(MAX_OVERREAD <= SLACK);
