//! A run's state on disk, from which it goes on with the same bits.
//!
//! All is little-endian. After the magic come five `u32`: the version, the width, the height, the
//! scene's fingerprint and the step. Then come nine planes of `f32` populations, the history's
//! `f64` rows, and a CRC-32 of all before it.

use std::io::Write;

use softwarp_formats::{Error, limits};

use super::{History, Scene, Shape, Solver};

const MAGIC: &[u8; 8] = b"SWARPFLO";
const VERSION: u32 = 1;

/// A checksum of all that the flow and the history's columns depend on. The run's length and its
/// outputs may change.
fn fingerprint(scene: &Scene) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    // Rounded, as a turned polygon's last bits depend on the system's sine.
    let mut add = |numbers: &[f64]| {
        for &number in numbers.iter() {
            hasher.update(&(number as f32).to_le_bytes());
        }
    };
    add(&[
        f64::from(scene.walls as u8),
        f64::from(scene.inlet as u8),
        scene.speed,
        scene.length,
        scene.viscosity,
        scene.ramp.into(),
    ]);
    for body in &scene.bodies {
        add(&[body.pivot[0], body.pivot[1], body.spin]);
        match &body.shape {
            Shape::Circle { center, radius } => add(&[center[0], center[1], *radius]),
            Shape::Polygon(corners) => add(corners.as_flattened()),
            Shape::Mask(mask) => add(&crc32fast::hash(&mask.darkness).to_le_bytes().map(f64::from)),
        }
    }
    for sensor in scene.sensors.iter() {
        add(&sensor.at);
    }
    hasher.finalize()
}

pub(super) fn write(
    out: &mut dyn Write,
    scene: &Scene,
    solver: &Solver,
    history: &History,
) -> crate::Result<()> {
    let mut hasher = crc32fast::Hasher::new();
    let mut put = |bytes: &[u8]| {
        hasher.update(bytes);
        out.write_all(bytes)
    };
    put(MAGIC)?;
    put(bytemuck::cast_slice(&[
        VERSION,
        scene.size[0] as u32,
        scene.size[1] as u32,
        fingerprint(scene),
        solver.step(),
    ]))?;
    for k in 0..9 {
        put(bytemuck::cast_slice(&solver.populations(k)?))?;
    }
    put(bytemuck::cast_slice(&history.0))?;
    Ok(out.write_all(&hasher.finalize().to_le_bytes())?)
}

/// What a checkpoint holds.
#[derive(Clone, Debug)]
pub struct Checkpoint {
    /// How many steps were made.
    pub step: u32,
    /// What [`Solver::restore`] takes.
    pub populations: Vec<f32>,
    /// The samples so far.
    pub history: History,
}

impl Checkpoint {
    /// Parses a checkpoint, which must belong to `scene`.
    pub fn parse(bytes: &[u8], scene: &Scene) -> softwarp_formats::Result<Self> {
        let damaged = || Error::invalid("the checkpoint is damaged or cut short");
        let rest = bytes
            .strip_prefix(MAGIC)
            .ok_or_else(|| Error::invalid("this is not a checkpoint of a flow"))?;
        let (header, rest) = rest.split_first_chunk::<20>().ok_or_else(damaged)?;
        let [version, width, height, stamp, step]: [u32; 5] = bytemuck::cast(*header);
        if version != VERSION {
            return Err(Error::unsupported(format!(
                "checkpoints of version {version}; this program reads version {VERSION}"
            )));
        }
        let (body, checksum) = rest.split_last_chunk().ok_or_else(damaged)?;
        if crc32fast::hash(&bytes[..bytes.len() - 4]) != u32::from_le_bytes(*checksum) {
            return Err(damaged());
        }
        if [width as usize, height as usize] != scene.size || stamp != fingerprint(scene) {
            return Err(Error::invalid(
                "the checkpoint is of another scene; only [run], [output] and names may change",
            ));
        }
        if step > scene.steps {
            return Err(Error::invalid(format!(
                "the checkpoint is at step {step}, past the scene's last step, {}",
                scene.steps
            )));
        }
        let (populations, history) =
            body.split_at_checked(9 * 4 * scene.size[0] * scene.size[1]).ok_or_else(damaged)?;
        if history.len() % (8 * scene.columns()) != 0 {
            return Err(damaged());
        }
        Ok(Self { step, populations: aligned(populations)?, history: History(aligned(history)?) })
    }
}

fn aligned<T: bytemuck::Pod>(bytes: &[u8]) -> softwarp_formats::Result<Vec<T>> {
    let mut values = limits::try_vec(T::zeroed(), bytes.len() / size_of::<T>())?;
    bytemuck::cast_slice_mut(&mut values).copy_from_slice(bytes);
    Ok(values)
}
