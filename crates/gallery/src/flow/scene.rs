//! A scene in lattice units, and its conversion from a file.

use std::collections::HashSet;
use std::path::Path;

use softwarp_formats::{Error, Picture, Result, limits, quote, read_text};
use toml::Spanned;

use super::file::{self, File, Inlet, VERSION, Versioned, Walls, point};
use super::shape::{Mask, Point, Shape};

/// The most cells in a lattice.
pub const MAX_CELLS: u64 = 1 << 27;
/// The most bodies, and the most sensors.
pub const MAX_ITEMS: u64 = 60_000;
/// The most corners of a polygon.
pub const MAX_CORNERS: u64 = 10_000;
/// The most numbers in the tables of forces and sensors.
pub const MAX_SAMPLED: u64 = 1 << 26;

/// An obstacle.
#[derive(Clone, Debug)]
pub struct Body {
    /// Its name in the tables.
    pub name: String,
    /// Its outline at the start.
    pub shape: Shape,
    /// The point that it turns about, and that its torque is taken about.
    pub pivot: Point,
    /// How fast it turns anticlockwise, in radians a step.
    pub spin: f64,
    pub(super) line: usize,
}

impl Body {
    /// Whether turning changes which cells it covers.
    pub(super) fn moves(&self) -> bool {
        self.spin != 0.0
            && !matches!(self.shape, Shape::Circle { center, .. } if center == self.pivot)
    }

    /// Its velocity at `point`, once it has spun up.
    pub(super) fn velocity(&self, point: Point) -> Point {
        [-self.spin * (point[1] - self.pivot[1]), self.spin * (point[0] - self.pivot[0])]
    }
}

/// A point at which velocity and pressure are recorded.
#[derive(Clone, Debug)]
pub struct Sensor {
    /// Its name in the tables.
    pub name: String,
    /// Where it is.
    pub at: Point,
    pub(super) line: usize,
}

/// Everything that a run depends on. Lengths are in cells and times in steps.
#[derive(Clone, Debug)]
pub struct Scene {
    /// Width and height.
    pub size: [usize; 2],
    /// What lies above and below.
    pub walls: Walls,
    /// What enters on the left.
    pub inlet: Inlet,
    /// The mean inflow.
    pub speed: f64,
    /// The length that the Reynolds number, times and coefficients refer to.
    pub length: f64,
    /// The kinematic viscosity.
    pub viscosity: f64,
    /// How long the inflow and the bodies take to start.
    pub ramp: u32,
    /// How long the run is.
    pub steps: u32,
    /// The time between rows of the tables.
    pub sample_every: u32,
    /// The time between pictures, if there are more than the last.
    pub frame_every: Option<u32>,
    /// The time between VTK files, if there are more than the last.
    pub vtk_every: Option<u32>,
    /// Where the summary's averages start.
    pub average_from: u32,
    /// The obstacles.
    pub bodies: Vec<Body>,
    /// The sensors.
    pub sensors: Vec<Sensor>,
}

/// The state of the inflow and the bodies as they start from rest.
pub(super) struct SpinUp {
    /// Their share of their full speed, from 0 to 1.
    pub share: f64,
    /// How many steps at full speed would have brought them as far.
    pub steps: f64,
}

/// Where each line of the scene's text ends, to put errors at their lines.
struct Lines(Vec<usize>);

impl Lines {
    fn at(&self, offset: usize) -> usize {
        1 + self.0.partition_point(|&end| end < offset)
    }

    fn of<T>(&self, value: &Spanned<T>) -> usize {
        self.at(value.span().start)
    }

    fn error(&self, error: &toml::de::Error) -> Error {
        Error {
            line: error.span().map(|span| self.at(span.start)),
            ..Error::invalid(error.message().trim_end())
        }
    }

    fn positive(&self, key: &str, value: &Spanned<f64>) -> Result<f64> {
        let number = *value.get_ref();
        let fits = number > 0.0 && number.is_finite();
        fits.then_some(number).ok_or_else(|| {
            Error::invalid(format!("`{key}` must be above 0, not {number}")).at_line(self.of(value))
        })
    }
}

impl Scene {
    /// Reads a scene. The masks that it names lie beside it.
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(&read_text(path)?, &|mask| Picture::read(&path.with_file_name("").join(mask)))
            .map_err(|error| error.in_file(path))
    }

    /// Parses a scene, and touches no file but through `open`.
    pub fn parse(text: &str, open: &dyn Fn(&Path) -> Result<Picture>) -> Result<Self> {
        let lines = Lines(text.match_indices('\n').map(|(at, _)| at).collect());
        let Versioned { version } = toml::from_str(text).map_err(|error| lines.error(&error))?;
        if let Some(version) = version.filter(|version| *version.get_ref() != VERSION) {
            let message =
                format!("scenes of version {version}; this program reads version {VERSION}");
            return Err(Error::unsupported(message).at_line(lines.of(&version)));
        }
        let File { lattice, flow, run, output, body, sensor, .. } =
            toml::from_str(text).map_err(|error| lines.error(&error))?;

        if let Some(side) =
            [&lattice.width, &lattice.height].into_iter().find(|side| *side.get_ref() < 3)
        {
            return Err(
                Error::invalid("a lattice needs at least 3 cells each way").at_line(lines.of(side))
            );
        }
        let size = [*lattice.width.get_ref(), *lattice.height.get_ref()];
        limits::check("the number of cells", size[0] as u128 * size[1] as u128, MAX_CELLS)
            .map_err(|error| error.at_line(lines.of(&lattice.width)))?;
        let reynolds = lines.positive("reynolds", &flow.reynolds)?;
        let length = lines.positive("length", &flow.length)?;
        let speed = flow.speed.as_ref().map_or(Ok(0.05), |speed| lines.positive("speed", speed))?;

        // Times in the file are in units of length over speed.
        let to_steps = |key: &str, time: &Option<Spanned<f64>>| {
            let convert = |time: &Spanned<f64>| {
                let steps = (time.get_ref() * length / speed).round();
                let message =
                    || format!("`{key}` is {steps} steps, and must be from 0 to {}", u32::MAX - 1);
                let fits = *time.get_ref() >= 0.0 && steps < f64::from(u32::MAX);
                fits.then_some(steps as u32)
                    .ok_or_else(|| Error::invalid(message()).at_line(lines.of(time)))
            };
            time.as_ref().map(convert).transpose()
        };
        let interval = |key: &str, time: &Option<Spanned<f64>>| {
            time.as_ref().map(|time| lines.positive(key, time)).transpose()?;
            Ok::<_, Error>(to_steps(key, time)?.map(|steps| steps.max(1)))
        };
        let steps = match (
            interval("time", &run.get_ref().time)?,
            run.get_ref().steps.as_ref().map(Spanned::get_ref),
        ) {
            (Some(steps), None) | (None, Some(&steps)) if steps > 0 && steps < u32::MAX => steps,
            _ => {
                return Err(Error::invalid("[run] needs either `time` or `steps`, above 0")
                    .at_line(lines.of(&run)));
            }
        };

        limits::check(
            "the number of bodies or sensors",
            body.len().max(sensor.len()) as u128,
            MAX_ITEMS,
        )?;
        let mut scene = Self {
            size,
            walls: lattice.walls,
            inlet: flow.inlet,
            speed,
            length,
            viscosity: speed * length / reynolds,
            ramp: to_steps("ramp", &flow.ramp)?.unwrap_or((3.0 * length / speed).round() as u32),
            steps,
            sample_every: interval("sample_every", &output.sample_every)?
                .unwrap_or((0.05 * length / speed).round().max(1.0) as u32),
            frame_every: interval("frame_every", &output.frame_every)?,
            vtk_every: interval("vtk_every", &output.vtk_every)?,
            average_from: to_steps("average_from", &output.average_from)?
                .unwrap_or(steps - steps / 5),
            bodies: Vec::new(),
            sensors: Vec::new(),
        };
        let mut names = HashSet::new();
        for body in body {
            let line = lines.of(&body);
            let body = scene
                .body(body.into_inner(), line, &mut names, open)
                .map_err(|error| error.at_line(line))?;
            scene.bodies.push(body);
        }
        names.clear();
        for sensor in sensor {
            let line = lines.of(&sensor);
            let sensor = scene
                .sensor(sensor.into_inner(), line, &mut names)
                .map_err(|error| error.at_line(line))?;
            scene.sensors.push(sensor);
        }
        let sampled = u128::from(steps / scene.sample_every) * scene.columns() as u128;
        limits::check(
            "the number of values that `sample_every` would record",
            sampled,
            MAX_SAMPLED,
        )
        .map_err(|error| error.at_line(lines.of(&run)))?;
        scene.check_stability(
            flow.speed.as_ref().map_or(lines.of(&flow.reynolds), |speed| lines.of(speed)),
            lines.of(&flow.reynolds),
        )?;
        Ok(scene)
    }

    fn body(
        &self,
        body: file::Body,
        line: usize,
        names: &mut HashSet<String>,
        open: &dyn Fn(&Path) -> Result<Picture>,
    ) -> Result<Body> {
        let shape = match (body.circle, body.polygon, body.mask) {
            (Some(circle), None, None) if circle.radius > 0.0 && circle.radius < 1e9 => {
                Shape::Circle { center: point(&circle.center)?, radius: circle.radius }
            }
            (Some(_), None, None) => {
                return Err(Error::invalid("a circle's radius must be above 0 and below 10^9"));
            }
            (None, Some(corners), None) if corners.len() >= 3 => {
                limits::check("the number of corners", corners.len() as u128, MAX_CORNERS)?;
                Shape::Polygon(corners.iter().map(|corner| point(corner)).collect::<Result<_>>()?)
            }
            (None, Some(_), None) => {
                return Err(Error::invalid("a polygon needs at least 3 corners"));
            }
            (None, None, Some(_)) if body.spin != 0.0 || body.angle != 0.0 => {
                return Err(Error::unsupported("turning a mask; draw the body as a polygon"));
            }
            (None, None, Some(path)) => Shape::Mask(Mask::new(
                &open(&path).map_err(|error| Error::invalid(error.to_string()))?,
                self.size,
            )?),
            _ => {
                return Err(Error::invalid(
                    "a body needs exactly one of `circle`, `polygon` and `mask`",
                ));
            }
        };
        if !body.spin.is_finite() || !body.angle.is_finite() {
            return Err(Error::invalid("`spin` and `angle` must be finite"));
        }
        let pivot = body.pivot.as_deref().map_or(Ok(shape.middle()), point)?;
        Ok(Body {
            name: unique_name(body.name, "body", names)?,
            shape: if body.angle == 0.0 {
                shape
            } else {
                shape.turned(pivot, body.angle.to_radians())
            },
            pivot,
            spin: body.spin * self.speed / self.length,
            line,
        })
    }

    fn sensor(
        &self,
        sensor: file::Sensor,
        line: usize,
        names: &mut HashSet<String>,
    ) -> Result<Sensor> {
        let at = point(&sensor.at)?;
        if (0..2).any(|axis| !(0.0..=self.size[axis] as f64).contains(&at[axis])) {
            return Err(Error::invalid("this sensor lies outside the lattice"));
        }
        Ok(Sensor { name: unique_name(sensor.name, "sensor", names)?, at, line })
    }

    /// The numbers in a sample: its step, and three for each body and each sensor.
    pub(super) fn columns(&self) -> usize {
        1 + 3 * (self.bodies.len() + self.sensors.len())
    }

    /// The time after `steps`, in units of length over speed.
    pub fn time(&self, steps: f64) -> f64 {
        steps * self.speed / self.length
    }

    /// How far the start has come at `step`.
    pub(super) fn spin_up(&self, step: u32) -> SpinUp {
        let step = f64::from(step);
        let ramp = f64::from(self.ramp);
        if step >= ramp {
            return SpinUp { share: 1.0, steps: step - ramp / 2.0 };
        }
        // Smoothstep, which has no kink to send out a pressure wave, and its integral.
        let t = step / ramp;
        SpinUp { share: t * t * (3.0 - 2.0 * t), steps: ramp * t.powi(3) * (1.0 - t / 2.0) }
    }
}

fn unique_name(name: Option<String>, kind: &str, taken: &mut HashSet<String>) -> Result<String> {
    let name = name.unwrap_or_else(|| format!("{kind}{}", taken.len() + 1));
    if name.is_empty() || name.contains(|c: char| c.is_control() || c == ',' || c == '"') {
        return Err(Error::invalid("a name cannot be empty, or hold a comma or a quotation mark"));
    }
    if !taken.insert(name.clone()) {
        return Err(Error::invalid(format!("an earlier {kind} is named {} too", quote(&name))));
    }
    Ok(name)
}
