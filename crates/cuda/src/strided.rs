//! The bytes that a tensor occupies, for telling the checker what the host did with it.

/// A strided array as contiguous runs of bytes.
pub(crate) struct Runs {
    /// The length of each run.
    pub bytes: u64,
    /// The count and the step in bytes of each axis along which runs repeat.
    axes: Vec<(u64, u64)>,
}

impl Runs {
    pub fn new(element_bytes: u64, sizes: &[u64], strides: &[u64]) -> Self {
        if sizes.contains(&0) {
            // An axis with a count of zero leaves no run to visit.
            return Self { bytes: 0, axes: vec![(0, 0)] };
        }
        let steps = strides.iter().map(|stride| stride * element_bytes);
        let mut axes: Vec<_> = sizes.iter().copied().zip(steps).collect();
        axes.sort_by_key(|&(_, step)| step);
        // From the innermost outwards, an axis that leaves no gap only makes the runs longer.
        let mut bytes = element_bytes;
        axes.retain(|&(count, step)| {
            let has_gaps = count > 1 && step > bytes;
            if !has_gaps {
                bytes += (count - 1) * step;
            }
            has_gaps
        });
        Self { bytes, axes }
    }

    /// Calls `each` with the address of every run of the array at `address`.
    pub fn visit(&self, address: u64, each: &mut dyn FnMut(u64)) {
        fn walk(axes: &[(u64, u64)], address: u64, each: &mut dyn FnMut(u64)) {
            let Some((&(count, step), inner)) = axes.split_last() else { return each(address) };
            for index in 0..count {
                walk(inner, address + index * step, each);
            }
        }
        walk(&self.axes, address, each);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn runs(sizes: &[u64], strides: &[u64]) -> Vec<std::ops::Range<u64>> {
        let runs = Runs::new(4, sizes, strides);
        let mut found = Vec::new();
        runs.visit(100, &mut |start| found.push(start..start + runs.bytes));
        found
    }

    #[test]
    fn a_dense_array_is_one_run_in_any_order_of_axes() {
        for (sizes, strides) in [([2, 3], [3, 1]), ([2, 3], [1, 2]), ([5, 6], [0, 1])] {
            assert_eq!(runs(&sizes, &strides), vec![100..124; 1]);
        }
    }

    #[test]
    fn gaps_are_left_out() {
        assert_eq!(runs(&[2, 2], &[5, 1]), [100..108, 120..128]);
        assert_eq!(runs(&[2, 2], &[6, 2]), [100..104, 108..112, 124..128, 132..136]);
        assert_eq!(runs(&[0, 2], &[2, 1]), []);
    }
}
