//! The weights that each output sample gives its inputs along one axis.

use std::f64::consts::PI;

/// The shape of the window.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Filter {
    /// Lanczos with three lobes.
    #[default]
    #[value(alias = "lanczos")]
    Lanczos3,
    /// Lanczos with two lobes.
    Lanczos2,
    /// Keys' cubic with a = -0.75, as in OpenCV and FFmpeg's CUDA scaler.
    Bicubic,
    /// Keys' cubic with a = -0.5, which Pillow calls bicubic.
    CatmullRom,
}

impl Filter {
    fn radius(self) -> f64 {
        if self == Self::Lanczos3 { 3.0 } else { 2.0 }
    }

    fn at(self, offset: f64) -> f64 {
        let x = offset.abs();
        let sinc = |x: f64| if x == 0.0 { 1.0 } else { (x * PI).sin() / (x * PI) };
        // Cubic convolution (Keys, 1981), in Horner's form.
        let keys = |a: f64| {
            if x < 1.0 {
                ((a + 2.0) * x - (a + 3.0)) * x * x + 1.0
            } else {
                (((x - 5.0) * x + 8.0) * x - 4.0) * a
            }
        };
        match self {
            _ if x >= self.radius() => 0.0,
            Self::Lanczos3 | Self::Lanczos2 => sinc(x) * sinc(x / self.radius()),
            Self::Bicubic => keys(-0.75),
            Self::CatmullRom => keys(-0.5),
        }
    }
}

/// How one axis of a plane changes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Axis {
    pub from: usize,
    pub to: usize,
    /// Input samples for each output sample.
    scale: f64,
    /// Where a sample lies within its extent, from 0 to 1.
    site: f64,
}

impl Axis {
    /// An axis of `from` pixels that becomes `to`.
    pub(super) fn new(from: usize, to: usize) -> Self {
        Self { from, to, scale: from as f64 / to as f64, site: 0.5 }
    }

    /// The same axis in a chroma plane that has one sample for `factor` pixels: amid them, or else
    /// on the first.
    pub(super) fn subsampled(self, factor: usize, centred: bool) -> Self {
        let site = if centred { 0.5 } else { 0.5 / factor as f64 };
        Self { from: self.from.div_ceil(factor), to: self.to.div_ceil(factor), site, ..self }
    }

    /// Whether every sample stays where it is.
    pub(super) fn is_identity(self) -> bool {
        self.scale == 1.0
    }
}

/// Each output's first input and count of inputs, and its weights, padded to `taps`.
pub(super) struct Weights {
    pub windows: Vec<[i32; 2]>,
    pub taps: usize,
    pub values: Vec<f64>,
}

impl Weights {
    /// The window widens when shrinking, so that nothing aliases. At the edges it is cut, and still
    /// sums to 1.
    pub(super) fn new(filter: Filter, axis: Axis) -> Self {
        let stretch = axis.scale.max(1.0);
        let reach = filter.radius() * stretch;
        let taps = (2 * reach.ceil() as usize + 1).min(axis.from);
        let mut windows = Vec::with_capacity(axis.to);
        let mut values = vec![0.0; axis.to * taps];
        for (output, weights) in values.chunks_exact_mut(taps).enumerate() {
            // The last chroma sample of a picture of odd size may lie past the input's edge.
            let centre = ((output as f64 + axis.site) * axis.scale + (0.5 - axis.site))
                .min(axis.from as f64);
            let first = (centre - reach + 0.5) as usize;
            let count = ((centre + reach + 0.5) as usize).min(axis.from) - first;
            for (input, weight) in (first..).zip(&mut weights[..count]) {
                *weight = filter.at((input as f64 - centre + 0.5) / stretch);
            }
            let sum: f64 = weights.iter().sum();
            for weight in weights.iter_mut() {
                *weight /= sum;
            }
            windows.push([first as i32, count as i32]);
        }
        Self { windows, taps, values }
    }
}
