//! The rows that a tensor copy moves, in the order in which shared memory holds them.
//!
//! A row is a run of bytes that is contiguous in the tensor: the innermost side of a box, the
//! channels of one im2col pixel, or one unit of an interleaved tensor.

use std::ops::Range;

use softwarp_ir::tensor_map::MAX_RANK;

use crate::FaultKind;
use crate::span::CHUNK;
use crate::tensor_map::{TensorMap, Window};

/// A dimension along which rows follow each other.
#[derive(Clone, Copy, Default)]
struct Axis {
    /// The coordinates that lie inside the tensor are those below this.
    size: i64,
    stride: u64,
    /// The coordinate of the next row, before `offset` is added.
    position: i64,
    offset: i64,
    step: i64,
    /// The position at which the axis carries into the next one and goes back to `restart`.
    end: i64,
    restart: i64,
}

/// One row of a copy.
pub(super) struct Row {
    /// Its place in shared memory, from the start of the copy and before swizzling.
    pub shared: u32,
    /// Which of its bytes lie inside the tensor. The start is a multiple of 16.
    pub inside: Range<u32>,
    /// The address of the first of those, if there are any.
    pub global: u64,
}

/// The rows of one copy.
#[derive(Clone)]
pub(super) struct Rows {
    axes: [Axis; MAX_RANK],
    /// Those that have an axis.
    dimensions: Range<usize>,
    /// The bytes of a row, a multiple of 16.
    pub bytes: u32,
    /// The distance between rows in shared memory.
    pub pitch: u32,
    /// How many there are.
    pub count: u32,
    next: u32,
    /// The bytes of each row that the innermost dimension does not clip.
    inside: Range<u32>,
    /// The address of those bytes, where the other coordinates are 0.
    origin: u64,
}

impl Rows {
    /// The rows from `coordinates` on. `offsets` are those of an im2col load.
    pub fn new(map: &TensorMap, coordinates: &[i32], offsets: &[u32]) -> Result<Self, FaultKind> {
        // An interleaved tensor has one more dimension, within its unit, which is never clipped.
        let first_axis = usize::from(map.interleave == 0);
        let element = map.element.bytes();
        let (bytes, start, tensor_bytes) = if map.interleave == 0 {
            let start = i64::from(coordinates[0]) * i64::from(element);
            (map.inner_side() * element, start, map.sizes[0] as i64 * i64::from(element))
        } else {
            (map.interleave, 0, map.interleave.into())
        };
        if start % i64::from(CHUNK) != 0 {
            return Err(FaultKind::IllegalInstruction(format!(
                "a tensor copy must start on {CHUNK} bytes, not at element {} of {element} bytes",
                coordinates[0]
            )));
        }
        let clip = |byte: i64| (byte - start).clamp(0, bytes.into()) as u32;
        let inside = clip(0)..clip(tensor_bytes);

        let mut axes = [Axis::default(); MAX_RANK];
        for (dimension, axis) in axes.iter_mut().enumerate().take(map.rank).skip(first_axis) {
            let position = coordinates[dimension].into();
            *axis = Axis {
                size: map.sizes[dimension] as i64,
                stride: dimension.checked_sub(1).map_or(bytes.into(), |outer| map.strides[outer]),
                position,
                offset: 0,
                step: map.steps[dimension].into(),
                end: i64::MAX,
                restart: position,
            };
        }
        let dimensions = first_axis..map.rank;
        let count = bound(map, &mut axes, dimensions.clone(), offsets)?;

        // A row that is shorter than the swizzle still takes a whole one.
        let pitch = if map.interleave == 0 { bytes.max(map.swizzle) } else { bytes };
        let fits = |count: &u32| count.checked_mul(pitch).is_some_and(|all| all < 1 << 24);
        let count = u32::try_from(count).ok().filter(fits).ok_or_else(|| {
            FaultKind::IllegalInstruction(format!(
                "a box of {count} rows of {pitch} bytes is larger than any shared memory"
            ))
        })?;
        let origin = map.address.wrapping_add_signed(start + i64::from(inside.start));
        Ok(Self { axes, dimensions, bytes, pitch, count, next: 0, inside, origin })
    }
}

/// Sets where each axis carries into the next, and gives the number of rows.
fn bound(
    map: &TensorMap,
    axes: &mut [Axis; MAX_RANK],
    dimensions: Range<usize>,
    offsets: &[u32],
) -> Result<u64, FaultKind> {
    // The slices of an interleaved tensor's channels come just before its images. Whatever the map
    // says, a copy takes only one of them.
    let slices = (map.interleave != 0).then(|| map.rank - 2);
    if let Some(slices) = slices {
        axes[slices].end = axes[slices].position + 1;
    }
    match map.window {
        Window::Tiled(sides) => {
            let mut count = 1;
            for dimension in dimensions.filter(|&dimension| Some(dimension) != slices) {
                let axis = &mut axes[dimension];
                axis.end = axis.position + i64::from(sides[dimension]);
                count *= u64::from(sides[dimension].div_ceil(map.steps[dimension]));
            }
            Ok(count)
        }
        Window::Im2col { pixels, lower, upper, .. } => {
            // The offsets share 16 bits. The last axis counts the images, and never carries.
            let spatial = map.rank - 2;
            let offset_mask = (1 << (16 / spatial)) - 1;
            for (index, axis) in axes[dimensions][..spatial].iter_mut().enumerate() {
                axis.restart = lower[index].into();
                axis.end = axis.size + i64::from(upper[index]);
                axis.offset = offsets.get(index).map_or(0, |offset| (offset & offset_mask).into());
                if !(axis.restart..axis.end).contains(&axis.position) {
                    return Err(FaultKind::IllegalInstruction(format!(
                        "an im2col copy must start between its map's corners, {} and {}, not at {}",
                        axis.restart,
                        axis.end - 1,
                        axis.position
                    )));
                }
            }
            Ok(pixels.into())
        }
    }
}

impl Iterator for Rows {
    type Item = Row;

    #[inline]
    fn next(&mut self) -> Option<Row> {
        if self.next == self.count {
            return None;
        }
        let axes = &mut self.axes[self.dimensions.clone()];
        let mut row = Row {
            shared: self.next * self.pitch,
            inside: self.inside.clone(),
            global: self.origin,
        };
        for axis in axes.iter() {
            let coordinate = axis.position + axis.offset;
            if !(0..axis.size).contains(&coordinate) {
                row.inside = 0..0;
            }
            row.global = row.global.wrapping_add(axis.stride.wrapping_mul(coordinate as u64));
        }

        self.next += 1;
        for axis in axes {
            axis.position += axis.step;
            if axis.position < axis.end {
                break;
            }
            axis.position = axis.restart;
        }
        Some(row)
    }
}
