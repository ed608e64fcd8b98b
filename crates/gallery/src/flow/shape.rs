//! The outlines of bodies. Lengths are in cells, and a cell's centre lies half a cell from its
//! corner.

use softwarp_formats::{Picture, Result, limits};

/// A place in the lattice, from its lower left corner.
pub type Point = [f64; 2];

/// A region of the plane.
#[derive(Clone, Debug)]
pub enum Shape {
    /// A disc.
    Circle {
        /// Its centre.
        center: Point,
        /// Its radius.
        radius: f64,
    },
    /// What a closed line through these corners encloses an odd number of times.
    Polygon(Vec<Point>),
    /// The dark parts of a picture.
    Mask(Mask),
}

/// A picture's darkness, stretched over the whole lattice. Shades of grey place an edge within a
/// cell.
#[derive(Clone, Debug)]
pub struct Mask {
    /// From the top row down. Clear pixels are not dark.
    pub(super) darkness: Vec<u8>,
    size: [usize; 2],
    pixels_per_cell: [f64; 2],
}

impl Mask {
    pub(super) fn new(picture: &Picture, lattice: [usize; 2]) -> Result<Self> {
        let (width, height, channels) = picture.size()?;
        let sample = picture.samples.dtype().size();
        let mut darkness = limits::try_vec(0, width * height)?;
        for (dark, pixel) in
            darkness.iter_mut().zip(picture.samples.bytes().chunks_exact(channels * sample))
        {
            // A sample's most significant byte is its last.
            let level = |channel: usize| usize::from(pixel[(channel + 1) * sample - 1]);
            let (colors, alpha) = if channels % 2 == 0 {
                (channels - 1, level(channels - 1))
            } else {
                (channels, 255)
            };
            let brightness = (0..colors).map(level).sum::<usize>() / colors;
            *dark = ((255 - brightness) * alpha / 255) as u8;
        }
        let pixels_per_cell = [width as f64 / lattice[0] as f64, height as f64 / lattice[1] as f64];
        Ok(Self { darkness, size: [width, height], pixels_per_cell })
    }

    fn contains(&self, point: Point) -> bool {
        let [across, up] = [0, 1]
            .map(|axis| linear_weights(point[axis] * self.pixels_per_cell[axis], self.size[axis]));
        let dark = |x: usize, y: usize| {
            f64::from(self.darkness[(self.size[1] - 1 - y) * self.size[0] + x])
        };
        up.iter().flat_map(|&(y, v)| across.map(|(x, u)| u * v * dark(x, y))).sum::<f64>() > 127.5
    }
}

/// The two of `count` cells in a row whose centres lie around `position`, each with its weight.
pub(super) fn linear_weights(position: f64, count: usize) -> [(usize, f64); 2] {
    let at = (position - 0.5).clamp(0.0, (count - 1) as f64);
    [(at.floor() as usize, 1.0 - at.fract()), (at.ceil() as usize, at.fract())]
}

/// Where a polygon's sides cross the height `y`.
fn crossings(corners: &[Point], y: f64) -> impl Iterator<Item = f64> {
    let sides = corners.iter().zip(corners.iter().cycle().skip(1));
    sides
        .filter(move |(a, b)| (a[1] > y) != (b[1] > y))
        .map(move |(a, b)| a[0] + (y - a[1]) / (b[1] - a[1]) * (b[0] - a[0]))
}

impl Shape {
    fn contains(&self, point: Point) -> bool {
        match self {
            Self::Circle { center, radius } => {
                (point[0] - center[0]).powi(2) + (point[1] - center[1]).powi(2) <= radius * radius
            }
            Self::Polygon(corners) => {
                crossings(corners, point[1]).filter(|&x| x > point[0]).count() % 2 == 1
            }
            Self::Mask(mask) => mask.contains(point),
        }
    }

    /// The lower left and upper right corners of a box around the shape.
    fn bounds(&self) -> [Point; 2] {
        match self {
            Self::Circle { center, radius } => {
                [center.map(|x| x - radius), center.map(|x| x + radius)]
            }
            Self::Polygon(corners) => {
                let mut low = corners[0];
                let mut high = corners[0];
                for &[x, y] in corners {
                    low = [low[0].min(x), low[1].min(y)];
                    high = [high[0].max(x), high[1].max(y)];
                }
                [low, high]
            }
            Self::Mask(mask) => {
                [[0.0; 2], [0, 1].map(|axis| mask.size[axis] as f64 / mask.pixels_per_cell[axis])]
            }
        }
    }

    /// The middle of the box around the shape.
    pub(super) fn middle(&self) -> Point {
        match (self, self.bounds()) {
            (Self::Circle { center, .. }, _) => *center,
            (_, [low, high]) => [0, 1].map(|axis| (low[axis] + high[axis]) / 2.0),
        }
    }

    /// How far the shape reaches from `pivot`.
    pub(super) fn reach(&self, pivot: Point) -> f64 {
        let distance = |point: &Point| (point[0] - pivot[0]).hypot(point[1] - pivot[1]);
        match self {
            Self::Circle { center, radius } => distance(center) + radius,
            Self::Polygon(corners) => corners.iter().map(distance).fold(0.0, f64::max),
            Self::Mask(_) => f64::INFINITY,
        }
    }

    /// The shape turned anticlockwise about `pivot`. A mask does not turn.
    pub(super) fn turned(&self, pivot: Point, angle: f64) -> Self {
        let (sin, cos) = angle.sin_cos();
        let turn = |point: &Point| {
            let x = point[0] - pivot[0];
            let y = point[1] - pivot[1];
            [pivot[0] + x * cos - y * sin, pivot[1] + x * sin + y * cos]
        };
        match self {
            Self::Circle { center, radius } => {
                Self::Circle { center: turn(center), radius: *radius }
            }
            Self::Polygon(corners) => Self::Polygon(corners.iter().map(turn).collect()),
            Self::Mask(_) => self.clone(),
        }
    }

    /// Calls `visit` with the index of each cell whose centre is inside.
    pub(super) fn each_cell(&self, [width, height]: [usize; 2], mut visit: impl FnMut(usize)) {
        let [low, high] = self.bounds();
        let span = |axis: usize, length: usize| {
            (low[axis] - 1.0) as usize..((high[axis] + 1.0) as usize).min(length)
        };
        for y in span(1, height) {
            let middle = y as f64 + 0.5;
            if let Self::Polygon(corners) = self {
                // A scanline fill: the cells between each odd crossing and the next are inside.
                let mut xs: Vec<f64> = crossings(corners, middle).collect();
                xs.sort_unstable_by(f64::total_cmp);
                let column = |x: f64| ((x - 0.5).ceil() as usize).min(width);
                for x in xs.chunks_exact(2).flat_map(|run| column(run[0])..column(run[1])) {
                    visit(y * width + x);
                }
            } else {
                for x in span(0, width).filter(|&x| self.contains([x as f64 + 0.5, middle])) {
                    visit(y * width + x);
                }
            }
        }
    }

    /// What fraction of `step` leads from `outside` to the surface, where the whole of it ends
    /// inside.
    pub(super) fn entry(&self, outside: Point, step: Point) -> f64 {
        // Bisection, to about the precision of an `f32`.
        let mut fraction = 0.5;
        for halvings in 2..24 {
            let point = [outside[0] + fraction * step[0], outside[1] + fraction * step[1]];
            let change = 0.5f64.powi(halvings);
            fraction += if self.contains(point) { -change } else { change };
        }
        fraction
    }
}
