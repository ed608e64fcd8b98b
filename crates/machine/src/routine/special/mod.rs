//! The `.approx` instructions with an H100's bits.

mod forms;
mod tables;
mod unit;

use softwarp_ir::{Approximation, SpecialFunction};

use super::vector::{Each, Level, each, vectorised};

/// Runs [`softwarp_ir::Routine::Approximation`].
pub(super) fn run(simd: Level, form: Approximation, bits: &Each<u32>) -> Each<u32> {
    let flush = form.flush;
    // A loop of its own for each function, so that it is vectorised.
    macro_rules! lanewise {
        (|$x:ident| $result:expr) => {
            vectorised!(
                simd,
                each(
                    #[inline(always)]
                    |lane| {
                        let $x = f32::from_bits(bits[lane]);
                        $result
                    }
                )
            )
        };
    }
    match form.function {
        SpecialFunction::Rcp => lanewise!(|x| forms::rcp(x, flush)),
        SpecialFunction::Sqrt => lanewise!(|x| forms::sqrt(x, flush)),
        SpecialFunction::Rsqrt => lanewise!(|x| forms::rsqrt(x, flush)),
        SpecialFunction::Ex2 => lanewise!(|x| forms::ex2(x, flush)),
        SpecialFunction::Lg2 => lanewise!(|x| forms::lg2(x, flush)),
        SpecialFunction::Sin => lanewise!(|x| forms::sine(x, false)),
        SpecialFunction::Cos => lanewise!(|x| forms::sine(x, true)),
        SpecialFunction::Tanh => lanewise!(|x| unit::hyperbolic_tangent(x.to_bits())),
        SpecialFunction::Rcp64H => lanewise!(|x| unit::reciprocal_high(x.to_bits())),
        SpecialFunction::Rsqrt64H => lanewise!(|x| unit::reciprocal_root_high(x.to_bits())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Simd, WARP};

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
