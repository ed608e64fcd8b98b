//! Products, quotients and roots that round in a direction.
//!
//! The processor rounds to nearest. Knowing on which side of that result the exact one lies is
//! enough to step to the right neighbour.

use rustc_apfloat::ieee::Double;
use rustc_apfloat::{Float, Round};
use softwarp_ir::{Arithmetic, Directed, Direction};

use super::vector::{flushed, vectorised};
use crate::{Lanes, Level, Mask, each, lanes_of};

/// Runs [`softwarp_ir::Routine::Directed`].
pub(super) fn run(simd: Level, form: Directed, mask: Mask, args: &[Lanes], result: &mut Lanes) {
    vectorised!(simd, {
        // The last operand stands in for those that the operation does not take.
        let [a, b, c] = [0, 1, 2].map(|index: usize| &args[index.min(args.len() - 1)]);
        if form.double {
            for lane in lanes_of(mask) {
                let operands = [a, b, c].map(|operand| f64::from_bits(operand.b64()[lane]));
                result.b64_mut()[lane] = double(form.operation, form.direction, operands).to_bits();
            }
            return;
        }
        let wide = |operand: &Lanes, lane: usize| {
            let value = f32::from_bits(operand.b32()[lane]);
            f64::from(if form.flush { flushed(value) } else { value })
        };
        // In f64, a product is exact, and a quotient or a root never lands on an f32 unless it is
        // exact.
        let close = match form.operation {
            Arithmetic::Mul => each(|lane| wide(a, lane) * wide(b, lane)),
            Arithmetic::Div => each(|lane| wide(a, lane) / wide(b, lane)),
            Arithmetic::Sqrt => each(|lane| wide(a, lane).sqrt()),
            Arithmetic::Fma => {
                each(|lane| odd_sum(wide(a, lane) * wide(b, lane), wide(c, lane), form.direction))
            }
        };
        *result.b32_mut() = each(|lane| {
            // Scaled up, the result shows whether it would be below the least normal if exponents
            // had no floor.
            let tiny = form.flush
                && narrow(close[lane] * 4.0, form.direction).abs() < 4.0 * f32::MIN_POSITIVE;
            narrow(close[lane], form.direction).to_bits() & if tiny { 1 << 31 } else { u32::MAX }
        });
    })
}

/// The sum, with its last bit set if it is inexact, so that it can be rounded again.
#[inline(always)]
fn odd_sum(a: f64, b: f64, direction: Direction) -> f64 {
    // Rounding down is the one direction in which opposites add up to -0.
    let sum = if direction == Direction::Down { -(-a - b) } else { a + b };
    // Taking the larger term from the sum is exact, and the other test never holds by mistake.
    let low = (sum - a < b) | (sum - b < a);
    let high = (sum - a > b) | (sum - b > a);
    let too_large = if sum > 0.0 { high } else { low };
    f64::from_bits((sum.to_bits() - u64::from(too_large)) | u64::from(low | high))
}

/// What to add to the bits of a nearest result that is below (`low`) or above (`high`) the exact.
#[inline(always)]
fn step(direction: Direction, negative: bool, low: bool, high: bool) -> i32 {
    let too_small = if negative { high } else { low };
    let too_large = if negative { low } else { high };
    let outward = direction == if negative { Direction::Down } else { Direction::Up };
    if outward { too_small.into() } else { -i32::from(too_large) }
}

#[inline(always)]
fn narrow(value: f64, direction: Direction) -> f32 {
    let nearest = value as f32;
    let low = f64::from(nearest) < value;
    let high = f64::from(nearest) > value;
    let step = step(direction, nearest.is_sign_negative(), low, high);
    f32::from_bits(nearest.to_bits().wrapping_add_signed(step))
}

/// One f64 operation. The operands that it does not take are ignored.
#[inline]
pub(super) fn double(operation: Arithmetic, direction: Direction, [a, b, c]: [f64; 3]) -> f64 {
    // Far from underflow and overflow, a fused multiply and add gives the sign of the error.
    let ordinary = |value: f64| (1e-140..1e140).contains(&value.abs());
    let (nearest, excess) = match operation {
        Arithmetic::Mul if ordinary(a) && ordinary(b) => (a * b, (-a).mul_add(b, a * b)),
        Arithmetic::Div if ordinary(a) && ordinary(b) => {
            (a / b, (a / b).mul_add(b, -a) * b.signum())
        }
        Arithmetic::Sqrt => {
            // Scaling by 2^256 keeps the error of a tiny root from underflowing.
            let scale = if a < 1e-140 { f64::from_bits((1023 + 256) << 52) } else { 1.0 };
            (a.sqrt(), (a.sqrt() * scale).mul_add(a.sqrt() * scale, -a * scale * scale))
        }
        _ => return in_software(operation, direction, [a, b, c]),
    };
    let step = step(direction, nearest.is_sign_negative(), excess < 0.0, excess > 0.0);
    f64::from_bits(nearest.to_bits().wrapping_add_signed(step.into()))
}

#[inline(never)]
fn in_software(operation: Arithmetic, direction: Direction, operands: [f64; 3]) -> f64 {
    let [a, b, c] = operands.map(|value| Double::from_bits(value.to_bits().into()));
    let round = match direction {
        Direction::Zero => Round::TowardZero,
        Direction::Down => Round::TowardNegative,
        Direction::Up => Round::TowardPositive,
    };
    let result = match operation {
        Arithmetic::Mul => a.mul_r(b, round),
        Arithmetic::Div => a.div_r(b, round),
        _ => a.mul_add_r(b, c, round),
    };
    f64::from_bits(result.value.to_bits() as u64)
}

#[cfg(test)]
mod tests {
    use rustc_apfloat::ieee::Single;

    use super::*;
    use crate::{FULL, Simd};

    const DIRECTIONS: [(Direction, Round); 3] = [
        (Direction::Zero, Round::TowardZero),
        (Direction::Down, Round::TowardNegative),
        (Direction::Up, Round::TowardPositive),
    ];

    fn noise(state: &mut u64) -> u64 {
        *state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        *state ^ *state >> 29
    }

    #[test]
    fn singles_agree_with_software_at_every_level() {
        let mut state = 1;
        for (direction, round) in DIRECTIONS.into_iter().cycle().take(600) {
            let args = [(); 3]
                .map(|()| Lanes::from_b32(|lane| (noise(&mut state) >> 20) as u32 >> lane << lane));
            for operation in [Arithmetic::Mul, Arithmetic::Div, Arithmetic::Fma] {
                for simd in [Simd::Baseline, Simd::Avx2, Simd::Avx512] {
                    let form = Directed { operation, double: false, flush: false, direction };
                    let mut result = Lanes::ZERO;
                    run(Level::at_most(simd), form, FULL, &args, &mut result);
                    for (lane, &got) in result.b32().iter().enumerate() {
                        let [a, b, c] = args.map(|arg| Single::from_bits(arg.b32()[lane].into()));
                        let want = match operation {
                            Arithmetic::Mul => a.mul_r(b, round).value,
                            Arithmetic::Div => a.div_r(b, round).value,
                            _ => a.mul_add_r(b, c, round).value,
                        };
                        let same = if want.is_nan() {
                            f32::from_bits(got).is_nan()
                        } else {
                            want.to_bits() == got.into()
                        };
                        assert!(same, "{form:?} of {a} {b} {c}");
                    }
                }
            }
        }
    }

    #[test]
    fn the_short_way_for_doubles_agrees_with_software() {
        let mut state = 2;
        for (direction, _) in DIRECTIONS.into_iter().cycle().take(30_000) {
            let operands =
                [(); 3].map(|()| f64::from_bits(noise(&mut state) & !1 << (state >> 58)));
            for operation in [Arithmetic::Mul, Arithmetic::Div] {
                let got = double(operation, direction, operands);
                let want = in_software(operation, direction, operands);
                assert_eq!(
                    got.to_bits(),
                    want.to_bits(),
                    "{operation:?} {direction:?} {operands:?}"
                );
            }
        }
    }

    #[test]
    fn roots_bracket_the_exact_one() {
        let root = |direction, value| double(Arithmetic::Sqrt, direction, [value; 3]);
        for value in [2.0, 1e-323, f64::MAX] {
            assert_eq!(root(Direction::Down, value).next_up(), root(Direction::Up, value));
        }
        assert_eq!(
            (root(Direction::Up, 9.0), root(Direction::Zero, f64::INFINITY)),
            (3.0, f64::INFINITY)
        );
    }
}
