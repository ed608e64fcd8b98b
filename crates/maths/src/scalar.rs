//! The types that routines compute in.

use std::ops::Neg;

use num_complex::{Complex, Complex64};
use num_traits::{Float, NumAssign};

use crate::element::{Format, Run};
use crate::matrix::Matrix;

/// A type that any vector can be loaded into and stored from.
pub trait Scalar: Copy + NumAssign + Neg<Output = Self> + Send + Sync + 'static {
    fn load(vector: Matrix<'_>, values: &mut [Self]);
    fn store(vector: Matrix<'_>, values: &[Self]);
}

/// `f32` or `f64`.
pub trait Real: Scalar + Float {
    const FORMAT: Format;
    fn from_f32(value: f32) -> Self;
    fn from_f64(value: f64) -> Self;
    fn as_f32(self) -> f32;
    fn as_f64(self) -> f64;
}

macro_rules! real {
    ($($type:ty: $format:ident),*) => {$(
        impl Real for $type {
            const FORMAT: Format = Format::$format;

            #[inline]
            fn from_f32(value: f32) -> Self {
                value as _
            }

            #[inline]
            fn from_f64(value: f64) -> Self {
                value as _
            }

            #[inline]
            fn as_f32(self) -> f32 {
                self as _
            }

            #[inline]
            fn as_f64(self) -> f64 {
                self as _
            }
        }

        impl Scalar for $type {
            fn load(vector: Matrix<'_>, values: &mut [Self]) {
                let run = vector.run(values.len());
                // SAFETY: a matrix's elements are readable, and `run` has checked their number.
                unsafe { vector.element().format.load(run, values) }
            }

            fn store(vector: Matrix<'_>, values: &[Self]) {
                assert!(!vector.element().is_complex, "the imaginary parts would be left over");
                let run = vector.run(values.len());
                // SAFETY: a matrix's elements are writable, and `run` has checked their number.
                unsafe { vector.element().format.store(run, values) }
            }
        }
    )*};
}

real!(f32: F32, f64: F64);

impl<T: Real> Scalar for Complex<T> {
    fn load(vector: Matrix<'_>, values: &mut [Self]) {
        if let Some(run) = interleaved::<T>(vector, values.len()) {
            // SAFETY: the vector holds this very type.
            unsafe { run.load(values, |value: Self| value) };
        } else {
            let real = vector.real_part().to_vec::<T>();
            let imaginary = match vector.imaginary_part() {
                Some(part) => part.to_vec(),
                None => vec![T::zero(); real.len()],
            };
            assert_eq!(values.len(), real.len());
            for (value, (re, im)) in values.iter_mut().zip(real.into_iter().zip(imaginary)) {
                *value = Self::new(re, im);
            }
        }
        if vector.is_conjugated() {
            for value in values {
                *value = value.conj();
            }
        }
    }

    /// A real vector takes the real parts.
    fn store(vector: Matrix<'_>, values: &[Self]) {
        assert!(!vector.is_conjugated(), "results are never conjugated");
        if let Some(run) = interleaved::<T>(vector, values.len()) {
            // SAFETY: the vector holds this very type.
            return unsafe { run.store(values, |value| value) };
        }
        vector.real_part().store(&values.iter().map(|value| value.re).collect::<Vec<_>>());
        if let Some(part) = vector.imaginary_part() {
            part.store(&values.iter().map(|value| value.im).collect::<Vec<_>>());
        }
    }
}

/// The vector's run, if its elements are `Complex<T>` as they stand.
fn interleaved<T: Real>(vector: Matrix<'_>, count: usize) -> Option<Run> {
    let layout = vector.layout();
    let is_same = layout.element.is_complex
        && layout.element.format == T::FORMAT
        && layout.imaginary_offset == size_of::<T>() as i64;
    is_same.then(|| vector.run(count))
}

/// `f64` or its complex numbers: what all but matrix products and Fourier transforms compute in.
/// Real data is not treated as complex, since that would turn its infinities into NaNs.
pub trait Field: Scalar {
    /// A real type drops the imaginary part.
    fn narrow(value: Complex64) -> Self;
    fn widen(self) -> Complex64;
    fn conjugate(self) -> Self;
    /// A quotient that does not overflow on the way.
    fn divide(self, divisor: Self) -> Self;
    /// BLAS's measure of size: the sum of the parts' magnitudes.
    fn size(self) -> f64;

    fn real(self) -> Self {
        Self::narrow(self.widen().re.into())
    }
}

impl Field for f64 {
    fn narrow(value: Complex64) -> Self {
        value.re
    }

    fn widen(self) -> Complex64 {
        self.into()
    }

    fn conjugate(self) -> Self {
        self
    }

    fn divide(self, divisor: Self) -> Self {
        self / divisor
    }

    fn size(self) -> f64 {
        self.abs()
    }
}

impl Field for Complex64 {
    fn narrow(value: Complex64) -> Self {
        value
    }

    fn widen(self) -> Complex64 {
        self
    }

    fn conjugate(self) -> Self {
        self.conj()
    }

    fn divide(self, divisor: Self) -> Self {
        self.fdiv(divisor)
    }

    fn size(self) -> f64 {
        self.l1_norm()
    }
}

/// Evaluates `body` with `T` as the [`Field`] of an element type.
macro_rules! in_field {
    ($element:expr, $field:ident => $body:expr) => {
        if $element.is_complex {
            type $field = num_complex::Complex64;
            $body
        } else {
            type $field = f64;
            $body
        }
    };
}

pub(crate) use in_field;

pub(crate) fn conjugate_all<T: Field>(values: &mut [T]) {
    for value in values {
        *value = value.conjugate();
    }
}

/// `sums += factor * terms`.
pub(crate) fn add_scaled<T: Field>(sums: &mut [T], factor: T, terms: &[T]) {
    debug_assert_eq!(sums.len(), terms.len());
    for (sum, &term) in sums.iter_mut().zip(terms) {
        *sum += factor * term;
    }
}

/// The sum of the products, with no conjugation.
pub(crate) fn dot<T: Field>(x: &[T], y: &[T]) -> T {
    // Several sums side by side can be vectorised, and do not wait for each other.
    const LANES: usize = 8;
    debug_assert_eq!(x.len(), y.len());
    let (x_groups, x_rest) = x.as_chunks::<LANES>();
    let (y_groups, y_rest) = y.as_chunks::<LANES>();
    let mut sums = [T::zero(); LANES];
    for (x, y) in x_groups.iter().zip(y_groups) {
        for lane in 0..LANES {
            sums[lane] += x[lane] * y[lane];
        }
    }
    let rest = x_rest.iter().zip(y_rest).map(|(&x, &y)| x * y);
    sums.into_iter().chain(rest).fold(T::zero(), |sum, term| sum + term)
}
