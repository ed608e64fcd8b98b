//! The floats of 8 bits or fewer, which only `cvt` and tensor cores know.

use softwarp_ir::{Direction, Unary};
use softwarp_ptx::Type;

use super::rounding::drop_bits;
use super::term::Term;

/// A format with a sign, an exponent and a fraction. PTX holds them in pairs.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Minifloat {
    exponent_bits: u64,
    fraction_bits: u64,
    greatest: f64,
}

impl Minifloat {
    /// It has no infinity, and only the code of all ones is NaN.
    const E4M3: Self = Self { exponent_bits: 4, fraction_bits: 3, greatest: 448.0 };
    /// It is the top of an `f16`. The narrower ones have neither infinity nor NaN.
    const E5M2: Self = Self { exponent_bits: 5, fraction_bits: 2, greatest: 57344.0 };

    /// The format of each half of a pair.
    pub fn of(pair: Type) -> Option<Self> {
        Some(match pair {
            Type::E4M3x2 => Self::E4M3,
            Type::E5M2x2 => Self::E5M2,
            Type::E2M3x2 => Self { exponent_bits: 2, fraction_bits: 3, greatest: 7.5 },
            Type::E3M2x2 => Self { exponent_bits: 3, fraction_bits: 2, greatest: 28.0 },
            Type::E2M1x2 => Self { exponent_bits: 2, fraction_bits: 1, greatest: 6.0 },
            _ => return None,
        })
    }

    fn bias(self) -> u64 {
        (1 << (self.exponent_bits - 1)) - 1
    }

    fn sign_position(self) -> u64 {
        self.exponent_bits + self.fraction_bits
    }

    /// The bits below the sign.
    fn size_mask(self) -> u64 {
        (1 << self.sign_position()) - 1
    }

    /// The code of the finite value nearest to an `f32`. A NaN gives the greatest positive code.
    pub fn encode(self, x: Term) -> Term {
        let dropped = 23 - self.fraction_bits;
        // The bits of the `f32` power of two that has this exponent field in the small format.
        let power = |exponent: u64| (127 + exponent - self.bias()) << 23;
        let size = x.fabs().min_u(self.greatest);
        let normal = (drop_bits(size, dropped, None) - power(0)) >> dropped;
        // Adding a float whose ulp is the least subnormal leaves their count in the low bits.
        let rounder = power(dropped + 1);
        let code = normal.unless(size.lt_u(power(1)), size.fadd(rounder) - rounder);
        (code | x.sign() >> (31 - self.sign_position())).unless(x.is_nan(), self.size_mask())
    }

    /// The `f32` that the low bits of `code` stand for.
    pub fn decode(self, code: Term) -> Term {
        // With its point in the place of an f16's, a code is off only by a power of two.
        let size = code & self.size_mask();
        let sign = (code >> self.sign_position() & 1) << 15;
        let misread = (sign | size << (10 - self.fraction_bits)).unary(Unary::FromHalf);
        let value = misread.when(self != Self::E5M2, |x| x.fmul((1 << (15 - self.bias())) as f64));
        value.when(self == Self::E4M3, |x| x.unless(size.eq(self.size_mask()), f64::NAN))
    }
}

/// The NaN of `ue8m0`, which is the exponent of an `f32` by itself: code `n` is 2^(n - 127).
const SCALE_NAN: u64 = 0xFF;

/// The magnitude of an `f32` as a `ue8m0`, rounded toward zero or up.
pub(crate) fn encode_scale(x: Term, direction: Direction, saturate: bool) -> Term {
    const LEAST: f64 = f32::MIN_POSITIVE as f64 / 2.0;
    let size = x.fabs();
    let code = drop_bits(size, 23, Some(direction)) >> 23;
    // Code 0 stands for a subnormal, so what is no greater does not round up to code 1.
    let code = code.unless(!size.fgt(LEAST), 0);
    code.when(saturate, |code| code.min_u(SCALE_NAN - 1)).unless(x.is_nan(), SCALE_NAN)
}

/// A `ue8m0` as a `bf16`.
pub(crate) fn decode_scale(code: Term) -> Term {
    (code << 7).unless(code.eq(0), 0x0040).unless(code.eq(SCALE_NAN), 0x7FFF)
}
