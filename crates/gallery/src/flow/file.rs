//! A scene's file, as it is written. [`Scene`](super::Scene) checks it and converts it to lattice
//! units.

use std::path::PathBuf;

use serde::Deserialize;
use toml::Spanned;

use super::Point;

/// The version of the scene format that is read.
pub(super) const VERSION: u32 = 1;

/// Read first, so that a later version's new keys are not reported as mistakes.
#[derive(Deserialize)]
pub(super) struct Versioned {
    pub version: Option<Spanned<u32>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct File {
    #[serde(rename = "version")]
    _version: Option<u32>,
    pub lattice: Lattice,
    pub flow: Flow,
    pub run: Spanned<Run>,
    #[serde(default)]
    pub output: Output,
    #[serde(default)]
    pub body: Vec<Spanned<Body>>,
    #[serde(default)]
    pub sensor: Vec<Spanned<Sensor>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Lattice {
    pub width: Spanned<usize>,
    pub height: Spanned<usize>,
    #[serde(default)]
    pub walls: Walls,
}

/// What bounds the lattice above and below.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "kebab-case")]
pub enum Walls {
    /// Walls that the fluid sticks to.
    #[default]
    NoSlip = 0,
    /// Walls that it slides along.
    Slip = 1,
    /// What leaves above enters below.
    Periodic = 2,
}

/// What enters on the left.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "kebab-case")]
pub enum Inlet {
    /// The profile of a channel, whose peak is 1.5 times its mean.
    #[default]
    Parabolic = 0,
    /// One speed at every height.
    Uniform = 1,
    /// Nothing: both ends are walls.
    Closed = 2,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Flow {
    pub reynolds: Spanned<f64>,
    pub length: Spanned<f64>,
    pub speed: Option<Spanned<f64>>,
    #[serde(default)]
    pub inlet: Inlet,
    pub ramp: Option<Spanned<f64>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Run {
    pub time: Option<Spanned<f64>>,
    pub steps: Option<Spanned<u32>>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Output {
    pub sample_every: Option<Spanned<f64>>,
    pub frame_every: Option<Spanned<f64>>,
    pub vtk_every: Option<Spanned<f64>>,
    pub average_from: Option<Spanned<f64>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Body {
    pub name: Option<String>,
    pub circle: Option<Circle>,
    pub polygon: Option<Vec<Vec<f64>>>,
    pub mask: Option<PathBuf>,
    #[serde(default)]
    pub angle: f64,
    #[serde(default)]
    pub spin: f64,
    pub pivot: Option<Vec<f64>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Circle {
    #[serde(alias = "centre")]
    pub center: Vec<f64>,
    pub radius: f64,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Sensor {
    pub name: Option<String>,
    pub at: Vec<f64>,
}

/// Checks a point by hand, as an array type would drop a third number in silence.
pub(super) fn point(numbers: &[f64]) -> softwarp_formats::Result<Point> {
    match *numbers {
        [x, y] if x.abs() < 1e9 && y.abs() < 1e9 => Ok([x, y]),
        _ => {
            Err(softwarp_formats::Error::invalid("a point is two numbers, [x, y], each below 10^9"))
        }
    }
}
