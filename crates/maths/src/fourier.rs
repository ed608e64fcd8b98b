//! Discrete Fourier transforms of up to three dimensions, as passes of `rustfft` along each axis.
//!
//! The whole input is read before any output is written, so the two may overlap in any way.

use std::sync::{Arc, OnceLock};

use num_complex::Complex;
use num_traits::Zero;
use realfft::{ComplexToReal, ComplexToRealEven, ComplexToRealOdd};
use realfft::{RealToComplex, RealToComplexEven, RealToComplexOdd};
use rustfft::{Fft, FftDirection, FftNum, FftPlanner};

use crate::element::Element;
use crate::gemm::Precision;
use crate::matrix::{Buffer, Matrix};
use crate::processor::Processor;
use crate::scalar::Real;

/// What a transform takes and gives. None is normalised. The spectrum of real data is kept only up
/// to the middle of the innermost axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Complex data to its spectrum, with a negative exponent.
    Forward,
    /// And back.
    Inverse,
    /// Real data to its spectrum.
    RealForward,
    /// And back.
    RealInverse,
}

/// Gives the vectors along the innermost axis, by their number in row-major order. The batch is the
/// outermost axis.
pub type Lines<'a> = &'a (dyn Fn(usize) -> Matrix<'a> + Sync);

/// A transform of one size.
pub struct Transform {
    kind: Kind,
    precision: Precision,
    /// Outermost first.
    lengths: Vec<usize>,
    /// The tables are made on first use, when data of this size is known to exist.
    passes: OnceLock<Box<dyn Run>>,
}

impl Transform {
    /// The transform whose axes have these lengths, outermost first.
    pub fn new(kind: Kind, precision: Precision, lengths: &[usize]) -> Self {
        assert!(!lengths.is_empty() && !lengths.contains(&0));
        Self { kind, precision, lengths: lengths.to_vec(), passes: OnceLock::new() }
    }

    /// Transforms `batch` arrays.
    pub fn run(&self, processor: Processor<'_>, batch: usize, input: Lines<'_>, output: Lines<'_>) {
        let passes = self.passes.get_or_init(|| match self.precision {
            Precision::Single => Box::new(Passes::<f32>::new(self.kind, &self.lengths)),
            Precision::Double => Box::new(Passes::<f64>::new(self.kind, &self.lengths)),
        });
        passes.run(processor, batch, input, output);
    }
}

/// [`Passes`] of either precision.
trait Run: Send + Sync {
    fn run(&self, processor: Processor<'_>, batch: usize, input: Lines<'_>, output: Lines<'_>);
}

struct Passes<T> {
    innermost: Innermost<T>,
    /// The other axes, from the inside outwards.
    outer: Vec<Arc<dyn Fft<T>>>,
    /// The number of complex elements along the innermost axis.
    width: usize,
}

enum Innermost<T> {
    Complex(Arc<dyn Fft<T>>),
    FromReal(Box<dyn RealToComplex<T>>),
    ToReal(Box<dyn ComplexToReal<T>>),
}

impl<T: Real + FftNum> Passes<T> {
    fn new(kind: Kind, lengths: &[usize]) -> Self {
        let (&length, outer) = lengths.split_last().expect("there is an axis");
        let direction = match kind {
            Kind::Forward | Kind::RealForward => FftDirection::Forward,
            Kind::Inverse | Kind::RealInverse => FftDirection::Inverse,
        };
        let planner = &mut FftPlanner::new();
        let is_even = length.is_multiple_of(2);
        let innermost = match kind {
            Kind::Forward | Kind::Inverse => {
                Innermost::Complex(planner.plan_fft(length, direction))
            }
            Kind::RealForward if is_even => {
                Innermost::FromReal(Box::new(RealToComplexEven::new(length, planner)))
            }
            Kind::RealForward => {
                Innermost::FromReal(Box::new(RealToComplexOdd::new(length, planner)))
            }
            Kind::RealInverse if is_even => {
                Innermost::ToReal(Box::new(ComplexToRealEven::new(length, planner)))
            }
            Kind::RealInverse => {
                Innermost::ToReal(Box::new(ComplexToRealOdd::new(length, planner)))
            }
        };
        let is_complex = matches!(innermost, Innermost::Complex(_));
        Self {
            innermost,
            outer: outer.iter().rev().map(|&length| planner.plan_fft(length, direction)).collect(),
            width: if is_complex { length } else { length / 2 + 1 },
        }
    }

    /// Moves a line of the input to the work array, and transforms it unless that has to come last.
    fn read_line(&self, input: Matrix<'_>, work: Matrix<'_>) {
        match &self.innermost {
            Innermost::Complex(fft) => {
                let mut values = input.to_vec();
                fft.process(&mut values);
                work.store(&values);
            }
            Innermost::FromReal(fft) => {
                let mut spectrum = fft.make_output_vec();
                fft.process(&mut input.to_vec(), &mut spectrum).expect("the lengths are right");
                work.store(&spectrum);
            }
            Innermost::ToReal(_) => work.store(&input.to_vec::<Complex<T>>()),
        }
    }

    fn write_line(&self, work: Matrix<'_>, output: Matrix<'_>) {
        let mut spectrum = work.to_vec::<Complex<T>>();
        let Innermost::ToReal(fft) = &self.innermost else { return output.store(&spectrum) };
        // These frequencies are their own conjugates in the spectrum of any real data.
        spectrum[0].im = T::zero();
        if fft.len().is_multiple_of(2) {
            spectrum[self.width - 1].im = T::zero();
        }
        let mut values = fft.make_output_vec();
        fft.process(&mut spectrum, &mut values).expect("the spectrum is that of real data");
        output.store(&values);
    }
}

impl<T: Real + FftNum> Run for Passes<T> {
    fn run(&self, processor: Processor<'_>, batch: usize, input: Lines<'_>, output: Lines<'_>) {
        /// About how many simple operations a pass takes for an element.
        const COST: usize = 8;
        let lines = batch * self.outer.iter().map(|fft| fft.len()).product::<usize>();
        let work = Buffer::new(Element::complex(T::FORMAT), self.width, lines);
        processor.split(lines, COST * self.width, &|lines| {
            for line in lines {
                self.read_line(input(line), work.view().column(line));
            }
        });

        // With all inner axes taken as one column, an outer axis runs along the rows of a block.
        let mut inner = self.width;
        for fft in &self.outer {
            let length = fft.len();
            let matrix = work.reshaped(inner);
            processor.split(lines * self.width / length, COST * length, &|rows| {
                let mut values = vec![Complex::zero(); length];
                let mut scratch = vec![Complex::zero(); fft.get_inplace_scratch_len()];
                for index in rows {
                    let row = index % inner;
                    let first = index / inner * length;
                    let line = matrix.block(row..row + 1, first..first + length).transposed();
                    line.load(&mut values);
                    fft.process_with_scratch(&mut values, &mut scratch);
                    line.store(&values);
                }
            });
            inner *= length;
        }

        processor.split(lines, COST * self.width, &|lines| {
            for line in lines {
                self.write_line(work.view().column(line), output(line));
            }
        });
    }
}
