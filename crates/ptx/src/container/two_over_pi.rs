//! The bits of 2/π, from Ramanujan's series 2/π = Σ C(2n, n)³ (42n + 5) / 2^(12n + 3).
//!
//! Each term is the last times a small fraction, so fixed-point numbers and short division are
//! enough.

/// The first `count` 32-bit words after the binary point, most significant first.
pub(super) fn words(count: usize) -> Vec<u32> {
    // One word for the whole part, and two that soak up the rounding.
    let mut sum = vec![0; count + 3];
    let mut term = sum.clone();
    term[1] = 1 << 29;
    for n in 0u64.. {
        if term.iter().all(|&word| word == 0) {
            break;
        }
        add_multiple(&mut sum, &term, 42 * n + 5);
        let previous = std::mem::replace(&mut term, vec![0; count + 3]);
        add_multiple(&mut term, &previous, (2 * n + 1).pow(3));
        divide(&mut term, (n + 1).pow(3));
        divide(&mut term, 512);
    }
    sum[1..=count].to_vec()
}

fn add_multiple(sum: &mut [u32], number: &[u32], factor: u64) {
    let mut carry = 0;
    for (word, &digit) in sum.iter_mut().zip(number).rev() {
        carry += u64::from(*word) + u64::from(digit) * factor;
        *word = carry as u32;
        carry >>= 32;
    }
}

fn divide(number: &mut [u32], divisor: u64) {
    let mut remainder = 0;
    for word in number {
        let current = remainder << 32 | u64::from(*word);
        *word = (current / divisor) as u32;
        remainder = current % divisor;
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn matches_the_known_digits() {
        assert_eq!(
            super::words(6),
            [0xa2f9_836e, 0x4e44_1529, 0xfc27_57d1, 0xf534_ddc0, 0xdb62_9599, 0x3c43_9041]
        );
        assert_eq!(super::words(36)[34..], [0x6bfb_5fb1, 0x1f8d_5d08]);
    }
}
