//! PTX's correctly rounded arithmetic, from stored bits to stored bits.

use softwarp_ir::{Float, Numerics, Unary};

use super::rounding::{self, Format, Round};
use super::term::Term;

/// The bit that makes an `f64` NaN quiet.
pub(super) const QUIET: u64 = 1 << 51;

/// What an operation's modifiers say.
#[derive(Clone, Copy)]
pub(crate) struct Ieee {
    pub format: Format,
    pub round: Round,
    /// `.ftz`
    pub flush: bool,
    /// `.sat`
    pub saturate: bool,
    /// `.relu`
    pub rectify: bool,
    pub numerics: Numerics,
}

impl Ieee {
    /// An operation on two sources.
    pub fn apply<'a>(self, op: Float, [a, b]: [Term<'a>; 2]) -> Term<'a> {
        let result = if self.format.is_half() {
            // An f32 is so much more precise that rounding twice is harmless.
            self.decode(a).float(op, false, &[self.decode(b)])
        } else {
            rounding::arithmetic(op, self.round, self.flush, a, &[b])
        };
        let precedence = if op == Float::Div { [a, b] } else { [b, a] };
        self.passing_nans(self.finish(result), &precedence)
    }

    /// `±a * b ± c`, rounded once.
    pub fn fma<'a>(
        self,
        [a, b, c]: [Term<'a>; 3],
        negates_product: bool,
        negates_addend: bool,
    ) -> Term<'a> {
        let widened = |x| Term::when(x, self.format.is_half(), |x| self.decode(x));
        let first = widened(a).when(negates_product, Term::fneg);
        let second = widened(b);
        let addend = widened(c).when(negates_addend, Term::fneg);
        let result = if self.format.is_half() {
            rounding::half_fma(self.format, [first, second, addend])
        } else {
            rounding::arithmetic(Float::Fma, self.round, self.flush, first, &[second, addend])
        };
        self.passing_nans(self.finish(result), &[b, c, a])
    }

    /// The square root of an `f32` or an `f64`.
    pub fn root(self, x: Term) -> Term {
        let root = rounding::root(self.decode(x), self.round);
        self.passing_nans(self.format.encode(root, None), &[x])
    }

    /// `abs` or `neg`.
    pub fn change_sign(self, op: Unary, x: Term) -> Term {
        let changed = self.decode(x).unary(op);
        // In f64 only a bit changes, which is the same on every host.
        let stored = changed.when(self.format != Format::F64, |x| self.format.store(x));
        self.passing_nans(stored, &[x])
    }

    /// An H100's `f64` arithmetic passes on the first NaN among `sources`, quieted. That costs a
    /// test of each, so only the exact mode does the same.
    pub fn passing_nans<'a>(self, result: Term<'a>, sources: &[Term<'a>]) -> Term<'a> {
        if self.format != Format::F64 || self.numerics == Numerics::Fast {
            return result;
        }
        let mut passed = result;
        for &source in sources.iter().rev() {
            passed = passed.unless(source.is_nan(), source | QUIET);
        }
        // `min` and `max` ignore a single NaN.
        result.unless(result.is_nan(), passed)
    }

    pub fn decode(self, bits: Term) -> Term {
        self.format.decode(bits, self.flush)
    }

    fn finish(self, result: Term) -> Term {
        let flushed = result.when(self.flush && self.format.is_half(), rounding::flush_half_result);
        self.format.encode(flushed.clamped(self.saturate).rectified(self.rectify), self.round)
    }
}
