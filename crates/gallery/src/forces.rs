//! The pair term of the SPICA force field: forces, energies and the virial.

use std::io::Write;

use bytemuck::{Pod, Zeroable};
use softwarp_formats::Error as FileError;

use crate::lammps::{Coefficients, Style, System};
use crate::particles::{Lists, row_for_each};
use crate::target::ptx;
use crate::{Progress, Result, Target};

/// The kernel's unit of coordinates, in its unit of length.
const QUANTUM: f64 = 1.0 / (1 << 28) as f64;

/// The pair term of a system, in its units.
#[derive(Clone, Debug, Default)]
pub struct Forces {
    /// Each atom's id and the force on it, in the order of the ids.
    pub atoms: Vec<(u64, [f64; 3])>,
    /// The Lennard-Jones energy.
    pub e_vdwl: f64,
    /// The real-space Coulomb energy.
    pub e_coul: f64,
    /// The sum over pairs of distance times force: xx, yy, zz, xy, xz, yz.
    pub virial: [f64; 6],
}

/// `Pair` in `forces.cu`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Pair {
    cut_squared: f32,
    repel: f32,
    attract: f32,
    powers: i32,
}

/// The kernel's units, which keep its floats near 1 in any of LAMMPS's.
struct Units {
    /// A power of two, so that a pair at exactly a round cutoff is still at exactly the cutoff.
    length: f64,
    energy: f64,
}

impl Units {
    /// A pair's coefficients, and its energy at the cutoff.
    fn pair(&self, coefficients: &Coefficients) -> (Pair, f32) {
        let (high, low) = coefficients.powers;
        let m = f64::from(high);
        let n = f64::from(low);
        // The factor that makes the well as deep as epsilon.
        let depth = m / (m - n) * (m / n).powf(n / (m - n)) * coefficients.epsilon / self.energy;
        let sigma = coefficients.sigma / self.length;
        let cutoff = coefficients.cutoff / self.length;
        let repel = depth * sigma.powi(high);
        let attract = depth * sigma.powi(low);
        let pair = Pair {
            cut_squared: (cutoff * cutoff) as f32,
            repel: repel as f32,
            attract: attract as f32,
            powers: high << 8 | low,
        };
        (pair, (repel / cutoff.powi(high) - attract / cutoff.powi(low)) as f32)
    }
}

/// The Ewald parameter, or 0 where the style has no Coulomb term.
fn ewald_parameter(system: &System) -> std::result::Result<f64, FileError> {
    match system.pair.style {
        Style::SpicaCoulomb | Style::LennardJonesCoulomb => system.g_ewald.ok_or_else(|| {
            FileError::invalid(
                "the Ewald parameter is not given, and LAMMPS tunes it to its grid: take it from \
                 the line `G vector (1/distance) = ...` of LAMMPS's log, and give it as --g-ewald \
                 or as `kspace_modify gewald`",
            )
        }),
        Style::Spica | Style::LennardJones => Ok(0.0),
        Style::GayBerne | Style::ReSquared => {
            Err(FileError::unsupported("forces between ellipsoids; use lj/spica/coul/long"))
        }
    }
}

/// Evaluates the pair term once.
pub fn evaluate(target: &Target, system: &System, progress: &mut dyn Progress) -> Result<Forces> {
    let g_ewald = ewald_parameter(system).map_err(|error| system.pair_place.blame(error))?;
    let atoms = &system.data.atoms;
    let coulomb_cutoff = system.pair.coulomb_cutoff;
    let reach = system.coefficients.iter().map(|pair| pair.cutoff).fold(coulomb_cutoff, f64::max);
    // With every cutoff at 0 no pair counts, but the cells still need a size.
    let reach = if reach > 0.0 { reach } else { 1.0 };
    progress.advance(0, Some(2), "stages");
    let lists = Lists::build(target, system, reach)?;
    progress.advance(1, Some(2), "stages");

    // The units: the reach rounded up, and the largest energy that one pair can have there.
    let length = reach.log2().ceil().exp2();
    let strongest =
        atoms.iter().map(|atom| system.coulomb_constant * atom.charge * atom.charge / length);
    let energy = system
        .coefficients
        .iter()
        .map(|pair| pair.epsilon.abs())
        .chain(strongest)
        .fold(f64::MIN_POSITIVE, f64::max);
    let units = Units { length, energy };
    let unit_charge = if coulomb_cutoff > 0.0 {
        (system.coulomb_constant / length).sqrt() / energy.sqrt()
    } else {
        0.0
    };

    let device = &target.device;
    let sites = device.upload(&lists.sites.map(|site| {
        // Fixed point that wraps: only differences matter, and those within the reach are exact.
        let [x, y, z] = site.position.map(|x| (x / length / QUANTUM).round() as i128 as i32);
        [x, y, z, atoms[site.atom as usize].kind as i32]
    })?)?;
    let charges = device.upload(
        &lists.sites.map(|site| (atoms[site.atom as usize].charge * unit_charge) as f32)?,
    )?;
    let (pairs, shifts): (Vec<Pair>, Vec<f32>) =
        system.coefficients.iter().map(|pair| units.pair(pair)).unzip();
    let pairs = device.upload(&pairs)?;
    let shifts = device.upload(&shifts)?;
    let [lj, coulomb] = system.special;
    // The two terms' weights, by the number of bonds between the atoms.
    let weights = [[1.0; 2], [lj[0], coulomb[0]], [lj[1], coulomb[1]], [lj[2], coulomb[2]]];
    let bonded = device.upload(&weights.map(|pair| pair.map(|weight| weight as f32)))?;
    let results = device.zeros::<[f32; 11]>(atoms.len())?;

    let lanes = target.choose(32, 8);
    target.load(ptx!("forces.ptx"))?.kernel(&format!("forces_{lanes}"))?.launch(
        row_for_each(target, atoms.len(), lanes),
        &[
            &sites,
            &charges,
            &lists.own,
            &lists.atoms,
            &lists.starts,
            &lists.entries,
            &pairs,
            &if system.pair.shift { shifts.address() } else { 0 },
            &(system.data.types as i32),
            &bonded,
            &((coulomb_cutoff / length).powi(2) as f32),
            &((g_ewald * length) as f32),
            &results,
        ],
    )?;

    let mut forces = Forces::default();
    for (&site, sums) in lists.sites.own.iter().zip(results.to_vec()?) {
        let id = atoms[lists.sites.all[site as usize].atom as usize].id;
        let [x, y, z, e_vdwl, e_coul, virial @ ..] = sums.map(|sum| f64::from(sum) * energy);
        if !sums.iter().all(|sum| sum.is_finite()) {
            return Err(FileError::invalid(format!(
                "the force on atom {id} is not finite: another atom lies on top of it"
            ))
            .into());
        }
        forces.atoms.push((id, [x, y, z].map(|force| force / length)));
        // Each pair was counted from both ends.
        forces.e_vdwl += e_vdwl / 2.0;
        forces.e_coul += e_coul / 2.0;
        for (total, part) in forces.virial.iter_mut().zip(virial) {
            *total += part / 2.0;
        }
    }
    forces.atoms.sort_unstable_by_key(|&(id, _)| id);
    Ok(forces)
}

impl Forces {
    /// Writes the forces as LAMMPS's `dump custom ... id fx fy fz` does at step 0.
    pub fn write_dump(&self, system: &System, out: &mut dyn Write) -> std::io::Result<()> {
        let cell = &system.data.cell;
        let tilted = cell.tilt != [0.0; 3];
        let [xy, xz, yz] = cell.tilt;
        writeln!(out, "ITEM: TIMESTEP\n0\nITEM: NUMBER OF ATOMS\n{}", self.atoms.len())?;
        writeln!(
            out,
            "ITEM: BOX BOUNDS {}{}",
            if tilted { "xy xz yz " } else { "" },
            system.boundary.join(" ")
        )?;
        // A tilted box is given by the upright one around it.
        for (axis, corners) in [[xy, xz, xy + xz], [yz; 3], [0.0; 3]].into_iter().enumerate() {
            let below = corners.into_iter().fold(0.0, f64::min);
            let above = corners.into_iter().fold(0.0, f64::max);
            let tilt = if tilted { format!(" {:e}", cell.tilt[axis]) } else { String::new() };
            writeln!(out, "{:e} {:e}{tilt}", cell.low[axis] + below, cell.high[axis] + above)?;
        }
        writeln!(out, "ITEM: ATOMS id fx fy fz")?;
        for (id, [x, y, z]) in &self.atoms {
            writeln!(out, "{id} {x:.8e} {y:.8e} {z:.8e}")?;
        }
        Ok(())
    }
}
