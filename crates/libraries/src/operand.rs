//! The arguments of a call that lie in device memory. No view of one is made before it has been
//! found to lie within an allocation.

use std::ops::Range;

use softwarp_maths::{Band, Banded, Element, Layout, Matrix};
use softwarp_runtime::Runtime;

const POINTER_BYTES: u64 = 8;

/// What a call does with an operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    Read,
    Write,
    Update,
}

/// Where each matrix of a batch starts.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Place {
    /// Evenly spaced along two axes, each with its count and its step in elements. The first runs
    /// fastest.
    Strided { address: u64, axes: [(usize, i64); 2] },
    /// At the addresses of an array in device memory, which is read when the work runs.
    Listed { array: u64, count: usize },
}

impl Place {
    pub fn single(address: u64) -> Self {
        Self::strided(address, 1, 0)
    }

    pub fn strided(address: u64, count: usize, stride: i64) -> Self {
        Self::Strided { address, axes: [(count, stride), (1, 0)] }
    }

    pub fn count(self) -> usize {
        match self {
            Self::Strided { axes, .. } => axes[0].0.saturating_mul(axes[1].0),
            Self::Listed { count, .. } => count,
        }
    }
}

/// A batch of matrices or vectors.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Operand {
    /// The parameter's name in NVIDIA's manual.
    pub name: &'static str,
    pub place: Place,
    pub layout: Layout,
    /// From each address to the first element, in bytes.
    pub offset: i64,
    /// The shape of a band matrix, whose layout is then a vector of all its memory.
    pub band: Option<Band>,
}

impl Operand {
    pub fn new(name: &'static str, place: Place, layout: Layout) -> Self {
        Self { name, place, layout, offset: 0, band: None }
    }

    /// Adjacent elements.
    pub fn array(name: &'static str, place: Place, element: Element, length: usize) -> Self {
        Self::new(name, place, Layout::dense(element, length, 1))
    }

    pub fn banded(name: &'static str, place: Place, element: Element, band: Band) -> Self {
        Self { band: Some(band), ..Self::array(name, place, element, band.span()) }
    }

    pub fn transposed(self) -> Self {
        Self { layout: self.layout.transposed(), ..self }
    }

    fn is_empty(&self) -> bool {
        self.layout.rows == 0 || self.layout.columns == 0 || self.place.count() == 0
    }

    /// The count and the step in bytes of each axis of a matrix. The parts of a number are one.
    fn axes(&self) -> Vec<(usize, i64)> {
        let Layout { element, rows, columns, row_step, column_step, imaginary_offset } =
            self.layout;
        let parts = 1 + usize::from(element.is_complex);
        vec![(parts, imaginary_offset), (rows, row_step), (columns, column_step)]
    }

    fn in_bytes(&self, (count, step): (usize, i64)) -> (usize, i64) {
        (count, step.saturating_mul(self.layout.element.bytes() as i64))
    }

    /// The addresses from the first byte to the last of an array, if they are in one allocation.
    fn bounds(
        &self,
        runtime: &Runtime,
        address: u64,
        axes: &[(usize, i64)],
    ) -> Result<Range<u64>, String> {
        let name = self.name;
        let size = self.layout.element.format.bytes() as u64;
        let mut start = i128::from(address) + i128::from(self.offset);
        let mut end = start + i128::from(size);
        for &(count, step) in axes {
            let reach = (count as i128 - 1).saturating_mul(step.into());
            start = start.saturating_add(reach.min(0));
            end = end.saturating_add(reach.max(0));
        }
        let Some(allocation) = runtime.memory().find(address) else {
            return Err(format!("{name} ({address:#x}) is not device memory"));
        };
        if start < allocation.address.into() || end > allocation.end().into() {
            return Err(format!(
                "{name} needs {} bytes from offset {} of the allocation at {:#x}, which has {}",
                end.saturating_sub(start),
                start.saturating_sub(allocation.address.into()),
                allocation.address,
                allocation.size,
            ));
        }
        if !address.is_multiple_of(size) {
            return Err(format!("{name} ({address:#x}) is not aligned to {size} bytes"));
        }
        Ok(start as u64..end as u64)
    }

    /// The array of pointers, if there is one.
    pub fn pointers(&self) -> Option<Self> {
        let Place::Listed { array, count } = self.place else { return None };
        let count = if self.is_empty() { 0 } else { count };
        Some(Self::array(self.name, Place::single(array), crate::data_type::I64, count))
    }

    /// Checks that every matrix is device memory at this moment, and fixes their addresses.
    pub fn resolve(&self, runtime: &Runtime) -> Result<Resolved, String> {
        let mut resolved = Resolved { operand: *self, listed: Vec::new(), bounds: Vec::new() };
        if self.is_empty() {
            return Ok(resolved);
        }
        match self.place {
            Place::Strided { address, axes: outer } => {
                let axes = [self.axes(), outer.map(|axis| self.in_bytes(axis)).into()].concat();
                match self.bounds(runtime, address, &axes) {
                    Ok(bounds) => {
                        resolved.bounds.push(bounds);
                        return Ok(resolved);
                    }
                    // A stride may also lead from one allocation to another.
                    Err(problem) if outer.iter().all(|&(count, step)| count == 1 || step == 0) => {
                        return Err(problem);
                    }
                    Err(_) => {}
                }
            }
            Place::Listed { array, count } => {
                self.pointers().expect("it is listed").resolve(runtime)?;
                let mut bytes = vec![0; count * POINTER_BYTES as usize];
                runtime.memory().read(array, &mut bytes).map_err(|error| error.to_string())?;
                let pointers = bytes.as_chunks().0.iter();
                resolved.listed = pointers.map(|&pointer| u64::from_ne_bytes(pointer)).collect();
            }
        }
        for index in 0..self.place.count() {
            let bounds = self.bounds(runtime, resolved.address(index), &self.axes());
            resolved
                .bounds
                .push(bounds.map_err(|why| format!("in item {index} of the batch, {why}"))?);
        }
        Ok(resolved)
    }
}

/// An operand that has been checked.
pub(crate) struct Resolved {
    operand: Operand,
    /// The addresses of a listed batch.
    listed: Vec<u64>,
    /// Ranges that cover it, each in one allocation.
    bounds: Vec<Range<u64>>,
}

impl Resolved {
    fn address(&self, index: usize) -> u64 {
        assert!(index < self.operand.place.count());
        match self.operand.place {
            _ if self.operand.is_empty() => 0,
            Place::Listed { .. } => self.listed[index],
            Place::Strided { address, axes } => {
                let [(count, inner), (_, outer)] = axes.map(|axis| self.operand.in_bytes(axis));
                address
                    .wrapping_add_signed(inner.wrapping_mul((index % count) as i64))
                    .wrapping_add_signed(outer.wrapping_mul((index / count) as i64))
            }
        }
    }

    /// A matrix of the batch.
    pub fn at(&self, index: usize) -> Matrix<'_> {
        let address = self.address(index).wrapping_add_signed(self.operand.offset);
        // SAFETY: all its elements are in an allocation, and freeing that waits for running work.
        unsafe { Matrix::new(address, self.operand.layout) }
    }

    pub fn banded_at(&self, index: usize) -> Banded<'_> {
        Banded { band: self.operand.band.expect("it is a band matrix"), memory: self.at(index) }
    }

    /// The memory that it occupies. Only the checker needs the gaps left out.
    pub fn ranges(&self, runtime: &Runtime) -> Vec<Range<u64>> {
        let operand = &self.operand;
        if runtime.monitor().is_none() || operand.is_empty() {
            return self.bounds.clone();
        }
        let mut ranges = Vec::new();
        for index in 0..operand.place.count() {
            let first = self.address(index).wrapping_add_signed(operand.offset);
            let Some(band) = operand.band else {
                push_runs(
                    &mut ranges,
                    first,
                    operand.layout.element.format.bytes(),
                    operand.axes(),
                );
                continue;
            };
            let bytes = operand.layout.element.bytes();
            for (rows, start) in (0..band.columns).map(|column| band.column(column)) {
                if !rows.is_empty() {
                    push(&mut ranges, first + (start * bytes) as u64, (rows.len() * bytes) as u64);
                }
            }
        }
        ranges
    }
}

/// Adds the contiguous runs of a strided array of items of `bytes`.
fn push_runs(ranges: &mut Vec<Range<u64>>, first: u64, bytes: usize, axes: Vec<(usize, i64)>) {
    let mut start = first;
    let mut upwards = Vec::new();
    for (count, step) in axes.into_iter().filter(|&(count, _)| count > 1) {
        start = start.wrapping_add_signed(step.min(0) * (count as i64 - 1));
        upwards.push((count as u64, step.unsigned_abs()));
    }
    upwards.sort_by_key(|&(_, step)| step);

    // From the innermost outwards, an axis either makes the runs longer or repeats them.
    let mut length = bytes as u64;
    let mut starts = vec![start];
    for (count, step) in upwards {
        if step <= length {
            length += (count - 1) * step;
        } else {
            let shifted = |index| starts.iter().map(move |start| start + index * step);
            starts = (0..count).flat_map(shifted).collect();
        }
    }
    for start in starts {
        push(ranges, start, length);
    }
}

fn push(ranges: &mut Vec<Range<u64>>, start: u64, length: u64) {
    // A batch whose stride is zero repeats itself.
    let range = start..start + length;
    if ranges.last() != Some(&range) {
        ranges.push(range);
    }
}
