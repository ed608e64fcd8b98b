//! The samples of a run: its tables, and what they say of each body.

use std::io::{self, Write};

use serde::Serialize;

use super::Scene;

/// A row for each sample: its step, and then three numbers for each body and each sensor.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct History(pub(super) Vec<f64>);

/// The mean and the range of a coefficient.
#[derive(Clone, Copy, Debug, Serialize)]
#[expect(missing_docs, reason = "the names say it all")]
pub struct Spread {
    pub mean: f64,
    pub min: f64,
    pub max: f64,
}

/// A body's coefficients over the end of a run.
#[derive(Clone, Debug, Serialize)]
pub struct Loads {
    /// The body's name.
    pub name: String,
    /// The force along the flow.
    pub drag: Spread,
    /// The force upwards.
    pub lift: Spread,
    /// The anticlockwise torque about its pivot.
    pub torque: Spread,
    /// The frequency of the lift, if that swings for at least one whole period.
    pub strouhal: Option<f64>,
}

impl History {
    fn rows(&self, scene: &Scene) -> std::slice::ChunksExact<'_, f64> {
        self.0.chunks_exact(scene.columns())
    }

    pub(super) fn last_step(&self, scene: &Scene) -> Option<u32> {
        self.rows(scene).next_back().map(|row| row[0] as u32)
    }

    pub(super) fn write_forces(&self, scene: &Scene, out: &mut dyn Write) -> io::Result<()> {
        let names: Vec<&str> = scene.bodies.iter().map(|body| &*body.name).collect();
        self.write_table(scene, "body,drag,lift,torque", &names, 0, out)
    }

    pub(super) fn write_sensors(&self, scene: &Scene, out: &mut dyn Write) -> io::Result<()> {
        let names: Vec<&str> = scene.sensors.iter().map(|sensor| &*sensor.name).collect();
        self.write_table(scene, "sensor,ux,uy,pressure", &names, scene.bodies.len(), out)
    }

    fn write_table(
        &self,
        scene: &Scene,
        header: &str,
        names: &[&str],
        first: usize,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        writeln!(out, "step,time,{header}")?;
        for row in self.rows(scene) {
            for (name, values) in names.iter().zip(row[1..].as_chunks::<3>().0.iter().skip(first)) {
                let [a, b, c] = values.map(|value| value as f32);
                writeln!(out, "{},{},{name},{a:?},{b:?},{c:?}", row[0], scene.time(row[0]) as f32)?;
            }
        }
        Ok(())
    }

    /// Each body's loads, from the scene's `average_from` on.
    pub(super) fn loads(&self, scene: &Scene) -> Vec<Loads> {
        let last_step = self.last_step(scene).expect("a run samples its last step");
        let from = scene.average_from.min(last_step);
        let rows: Vec<&[f64]> = self.rows(scene).filter(|row| row[0] >= f64::from(from)).collect();
        let spread = |column: usize| {
            let values = rows.iter().map(|row| row[column]);
            let min = values.clone().fold(f64::INFINITY, f64::min);
            let max = values.clone().fold(f64::NEG_INFINITY, f64::max);
            Spread { mean: values.sum::<f64>() / rows.len() as f64, min, max }
        };
        let loads = |(index, body): (usize, &super::Body)| {
            let [drag, lift, torque] = [1, 2, 3].map(|offset| spread(3 * index + offset));
            let period = period(rows.iter().map(|row| (row[0], row[3 * index + 2])), lift);
            Loads {
                name: body.name.clone(),
                drag,
                lift,
                torque,
                strouhal: period.map(|steps| 1.0 / scene.time(steps)),
            }
        };
        scene.bodies.iter().enumerate().map(loads).collect()
    }
}

/// The mean time between a signal's rises through its mean. It must fall well below that in
/// between, so that ripples do not count.
fn period(signal: impl Iterator<Item = (f64, f64)> + Clone, spread: Spread) -> Option<f64> {
    /// The least swing of a coefficient that is more than a steady flow's last ringing.
    const STEADY: f64 = 1e-2;
    let mut rises = Vec::new();
    let mut was_low = false;
    for ((before, low), (after, high)) in signal.clone().zip(signal.skip(1)) {
        was_low |= low < (spread.min + spread.mean) / 2.0;
        if was_low && high >= spread.mean {
            // The time of the crossing, by linear interpolation.
            rises.push(before + (after - before) * (spread.mean - low) / (high - low));
            was_low = false;
        }
    }
    match rises[..] {
        [first, .., last] if spread.max - spread.min > STEADY => {
            Some((last - first) / (rises.len() - 1) as f64)
        }
        _ => None,
    }
}
