//! The `.approx` instructions with an H100's bits.

mod forms;
mod tables;
mod unit;

use softwarp_ir::{Approximation, SpecialFunction};

use super::vector::vectorised;
use crate::{Each, Level, WARP};

/// Runs [`softwarp_ir::Routine::Approximation`].
pub(super) fn run(simd: Level, form: Approximation, x: &Each<u32>) -> Each<u32> {
    use SpecialFunction::*;
    match (form.function, form.flush) {
        (Rcp, true) => vectorised!(simd, reciprocal(x)),
        (Rcp, false) => vectorised!(simd, forms::rcp(x)),
        (Sqrt, true) => vectorised!(simd, unit::square_root(x)),
        (Sqrt, false) => vectorised!(simd, forms::sqrt(x)),
        (Rsqrt, true) => vectorised!(simd, unit::reciprocal_root(x)),
        (Rsqrt, false) => vectorised!(simd, forms::rsqrt(x)),
        (Ex2, true) => vectorised!(simd, unit::exponential(x)),
        (Ex2, false) => vectorised!(simd, forms::ex2(x)),
        (Lg2, true) => vectorised!(simd, unit::logarithm(x)),
        (Lg2, false) => vectorised!(simd, forms::lg2(x)),
        (Sin | Cos, _) => vectorised!(simd, forms::sine(x, form.function == Cos)),
        (Tanh, _) => vectorised!(simd, unit::hyperbolic_tangent(x)),
        (Rcp64H, _) => vectorised!(simd, unit::reciprocal_high(x)),
        (Rsqrt64H, _) => vectorised!(simd, unit::reciprocal_root_high(x)),
    }
}

/// Divisions call this in the fast mode too, and their divisor is often the same in every lane.
#[inline(always)]
fn reciprocal(x: &Each<u32>) -> Each<u32> {
    let differences = x.iter().fold(0, |differences, lane| differences | lane ^ x[0]);
    if differences == 0 { [unit::reciprocal(&[x[0]])[0]; WARP] } else { unit::reciprocal(x) }
}

/// Unlike `array::map`, these are sure to be inlined, and so to be vectorised.
#[inline(always)]
fn map<const N: usize>(x: &[u32; N], function: impl Fn(u32) -> u32) -> [u32; N] {
    let mut results = *x;
    for result in &mut results {
        *result = function(*result);
    }
    results
}

#[inline(always)]
fn zip<T: Copy, const N: usize>(
    x: &[u32; N],
    y: &[T; N],
    function: impl Fn(u32, T) -> u32,
) -> [u32; N] {
    let mut results = *x;
    for (result, &y) in results.iter_mut().zip(y) {
        *result = function(*result, y);
    }
    results
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Simd, each};

    fn parse(mnemonic: &str) -> Approximation {
        let function = match mnemonic.split_once('.').unwrap().0 {
            "rcp" => SpecialFunction::Rcp,
            "sqrt" => SpecialFunction::Sqrt,
            "rsqrt" => SpecialFunction::Rsqrt,
            "ex2" => SpecialFunction::Ex2,
            "lg2" => SpecialFunction::Lg2,
            "sin" => SpecialFunction::Sin,
            "cos" => SpecialFunction::Cos,
            "tanh" => SpecialFunction::Tanh,
            other => panic!("`{other}` is no approximation"),
        };
        Approximation { function, flush: mnemonic.contains(".ftz") }
    }

    /// Each form, with the sum that `conformance/special_functions.py` took on an H100.
    fn recorded() -> impl Iterator<Item = (Approximation, u64)> {
        include_str!("checksums.txt").lines().map(|line| {
            let (mnemonic, sum) = line.split_once(' ').unwrap();
            (parse(mnemonic), u64::from_str_radix(sum, 16).unwrap())
        })
    }

    fn checksum(form: Approximation) -> u64 {
        let simd = Level::at_most(Simd::detect());
        let mut sum = 0_u64;
        for first in (0..=u32::MAX).step_by(WARP) {
            let inputs = each(|lane| first + lane as u32);
            for (x, y) in inputs.into_iter().zip(run(simd, form, &inputs)) {
                let weight = x.wrapping_mul(0x9E37_79B1) | 1;
                sum = sum.wrapping_add(u64::from(y) * u64::from(weight));
            }
        }
        sum
    }

    #[test]
    #[ignore = "takes minutes, even in a release build"]
    fn all_inputs_give_the_checksums_of_an_h100() {
        assert_eq!(recorded().count(), 15);
        std::thread::scope(|scope| {
            for (form, expected) in recorded() {
                scope.spawn(move || assert_eq!(checksum(form), expected, "{form:?}"));
            }
        });
    }

    #[test]
    fn one_divisor_in_every_lane_gives_what_it_does_among_others() {
        let simd = Level::at_most(Simd::detect());
        let form = parse("rcp.approx.ftz.f32");
        let divisors = each(|lane| (lane as u32).wrapping_mul(0x9E37_79B1));
        for (divisor, reciprocal) in divisors.into_iter().zip(run(simd, form, &divisors)) {
            assert_eq!(run(simd, form, &[divisor; WARP]), [reciprocal; WARP]);
        }
    }

    #[test]
    fn every_vector_level_gives_the_same_bits() {
        for (form, _) in recorded() {
            for warp in 0..256 {
                let inputs = each(|lane| ((warp * WARP + lane) as u32).wrapping_mul(0x9E37_79B1));
                let baseline = run(Level::at_most(Simd::Baseline), form, &inputs);
                assert_eq!(run(Level::at_most(Simd::detect()), form, &inputs), baseline);
            }
        }
    }
}
