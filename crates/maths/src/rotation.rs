//! Constructing Givens rotations, plain and modified, with the conventions of the reference BLAS.

use num_complex::Complex64;

/// A rotation that takes a vector `(a, b)` to `(length, 0)`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Givens {
    /// The first component afterwards.
    pub length: Complex64,
    /// The cosine.
    pub cosine: f64,
    /// The sine.
    pub sine: Complex64,
}

impl Givens {
    /// The rotation of real numbers, and BLAS's `z`, from which it can be had again. The length has
    /// the sign of the greater component.
    pub fn real(a: f64, b: f64) -> (Self, f64) {
        if b == 0.0 {
            return (Self { length: a.into(), cosine: 1.0, sine: Complex64::ZERO }, 0.0);
        }
        let is_a_greater = a.abs() > b.abs();
        let length = a.hypot(b).copysign(if is_a_greater { a } else { b });
        let cosine = a / length;
        let sine = b / length;
        let z = match cosine {
            _ if is_a_greater => sine,
            0.0 => 1.0,
            _ => cosine.recip(),
        };
        (Self { length: length.into(), cosine, sine: sine.into() }, z)
    }

    /// The rotation of complex numbers. The length has the phase of `a`.
    pub fn complex(a: Complex64, b: Complex64) -> Self {
        if a == Complex64::ZERO {
            return Self { length: b, cosine: 0.0, sine: Complex64::ONE };
        }
        let norm = a.norm().hypot(b.norm());
        let phase = a / a.norm();
        Self { length: phase * norm, cosine: a.norm() / norm, sine: phase * b.conj() / norm }
    }
}

/// A modified rotation: a 2 × 2 matrix, and BLAS's flag for which of its elements are implied.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Modified {
    flag: f64,
    /// Column by column.
    matrix: [f64; 4],
}

impl Modified {
    const IDENTITY: f64 = -2.0;
    const FULL: f64 = -1.0;
    const UNIT_DIAGONAL: f64 = 0.0;
    const UNIT_ANTIDIAGONAL: f64 = 1.0;

    /// Reads BLAS's `param`.
    pub fn from_parameters([flag, h11, h21, h12, h22]: [f64; 5]) -> Self {
        let matrix = match flag {
            Self::IDENTITY => [1.0, 0.0, 0.0, 1.0],
            ..0.0 => [h11, h21, h12, h22],
            Self::UNIT_DIAGONAL => [1.0, h21, h12, 1.0],
            _ => [h11, -1.0, 1.0, h22],
        };
        Self { flag, matrix }
    }

    /// BLAS's `param`, with the implied elements too.
    pub fn parameters(self) -> [f64; 5] {
        let [h11, h21, h12, h22] = self.matrix;
        [self.flag, h11, h21, h12, h22]
    }

    /// The matrix row by row, unless it is the identity.
    pub fn rows(self) -> Option<[f64; 4]> {
        let [h11, h21, h12, h22] = self.matrix;
        (self.flag != Self::IDENTITY).then_some([h11, h12, h21, h22])
    }

    /// The rotation that zeroes the second component of `(√d1 x, √d2 y)`. It updates the squared
    /// scales and `x`.
    pub fn new(scales: &mut [f64; 2], x: &mut f64, y: f64) -> Self {
        let [d1, d2] = *scales;
        let weighted_x = d1 * *x;
        let weighted_y = d2 * y;
        if d1 >= 0.0 && weighted_y == 0.0 {
            return Self::from_parameters([Self::IDENTITY, 0.0, 0.0, 0.0, 0.0]);
        }
        let is_x_greater = (weighted_x * *x).abs() > (weighted_y * y).abs();
        if d1 < 0.0 || (!is_x_greater && weighted_y * y < 0.0) {
            // No real rotation does it.
            *scales = [0.0; 2];
            *x = 0.0;
            return Self { flag: Self::FULL, matrix: [0.0; 4] };
        }
        let mut rotation;
        if is_x_greater {
            let matrix = [1.0, -y / *x, weighted_y / weighted_x, 1.0];
            let growth = 1.0 - matrix[1] * matrix[2];
            rotation = Self { flag: Self::UNIT_DIAGONAL, matrix };
            *scales = [d1 / growth, d2 / growth];
            *x *= growth;
        } else {
            let matrix = [weighted_x / weighted_y, -1.0, 1.0, *x / y];
            let growth = 1.0 + matrix[0] * matrix[3];
            rotation = Self { flag: Self::UNIT_ANTIDIAGONAL, matrix };
            *scales = [d2 / growth, d1 / growth];
            *x = y * growth;
        }
        *x *= rotation.rescale(0, &mut scales[0]);
        rotation.rescale(1, &mut scales[1]);
        rotation
    }

    /// Brings a squared scale between 2^-24 and 2^24, at the cost of a row of the matrix. Returns
    /// what the row was multiplied by.
    fn rescale(&mut self, row: usize, scale: &mut f64) -> f64 {
        const STEP: f64 = 4096.0;
        const LIMIT: f64 = STEP * STEP;
        let mut factor = 1.0;
        while scale.is_normal() && (scale.abs() <= LIMIT.recip() || scale.abs() >= LIMIT) {
            let step = if scale.abs() < 1.0 { STEP.recip() } else { STEP };
            *scale /= step * step;
            factor *= step;
            self.flag = Self::FULL;
        }
        self.matrix[row] *= factor;
        self.matrix[row + 2] *= factor;
        factor
    }
}
