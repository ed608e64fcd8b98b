//! The fluid at one step, as pictures and as a file for ParaView.

use std::io::{self, Write};

use softwarp_formats::{Array, Colormap, DType, Result, limits};

use super::{Fields, Scene};

/// Speed and vorticity as RGB samples, with bodies in grey. The scales follow from the scene, so
/// frames can be compared.
pub(super) fn pictures(scene: &Scene, fields: &Fields) -> Result<[(&'static str, Array); 2]> {
    let [width, height] = fields.size;
    let paint = |map: Colormap, range: (f64, f64), value: &dyn Fn(usize) -> f32| {
        let mut bytes = Vec::new();
        limits::reserve(&mut bytes, 4 * width * height)?;
        // A picture's rows run from the top, and NaN is painted grey.
        for cell in (0..height).rev().flat_map(|y| y * width..(y + 1) * width) {
            bytes.extend(if fields.solid[cell] { f32::NAN } else { value(cell) }.to_le_bytes());
        }
        map.paint(&Array::new(DType::F32, vec![height, width], bytes)?, Some(range))
    };
    let fast = 1.5 * scene.peak_speed(1.0);
    let turning = 4.0 * scene.peak_speed(1.0) / scene.length;
    let speed = |cell| fields.velocity(cell).iter().map(|part| part * part).sum::<f32>().sqrt();
    Ok([
        ("speed", paint(Colormap::Viridis, (0.0, fast), &speed)?),
        (
            "vorticity",
            paint(Colormap::Diverging, (-turning, turning), &|cell| fields.vorticity(cell))?,
        ),
    ])
}

/// Writes VTK's legacy binary format. Points are cells' centres, and values are scaled as the
/// sensors' are.
pub(super) fn write_vtk(
    out: &mut dyn Write,
    scene: &Scene,
    step: u32,
    fields: &Fields,
) -> io::Result<()> {
    let [width, height] = fields.size;
    let cells = fields.solid.len();
    let speed = scene.speed as f32;
    let length = scene.length as f32;
    writeln!(
        out,
        "# vtk DataFile Version 3.0\nflow at step {step}\nBINARY\nDATASET STRUCTURED_POINTS"
    )?;
    writeln!(
        out,
        "DIMENSIONS {width} {height} 1\nORIGIN 0.5 0.5 0\nSPACING 1 1 1\nPOINT_DATA {cells}"
    )?;
    let mut array = |header: &str, values: &mut dyn Iterator<Item = f32>| {
        writeln!(out, "{header}")?;
        for value in values {
            out.write_all(&value.to_be_bytes())?;
        }
        writeln!(out)
    };
    let scalars = |name: &str| format!("SCALARS {name} float\nLOOKUP_TABLE default");
    let velocities = (0..cells).map(|cell| fields.velocity(cell));
    array(
        "VECTORS velocity float",
        &mut velocities.flat_map(|[x, y]| [x / speed, y / speed, 0.0]),
    )?;
    array(
        &scalars("pressure"),
        &mut (0..cells).map(|cell| fields.pressure(cell) / (0.5 * speed * speed)),
    )?;
    array(
        &scalars("vorticity"),
        &mut (0..cells).map(|cell| fields.vorticity(cell) * length / speed),
    )?;
    array(&scalars("solid"), &mut fields.solid.iter().map(|&solid| f32::from(solid)))
}
