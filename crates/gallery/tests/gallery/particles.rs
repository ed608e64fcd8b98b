//! `forces` and `neighbors`, against loops over all pairs and all images.

use std::fs::read_to_string;

use softwarp_gallery::lammps::System;
use softwarp_gallery::{forces, neighbors};

use crate::lammps::system;
use crate::{assert_near, assert_refused, cpu, example};

/// An example with one piece of its script or data replaced.
fn variant(name: &str, old: &str, new: &str) -> System {
    let [script, data] =
        ["in", "data"].map(|kind| read_to_string(example(&format!("{name}.{kind}"))).unwrap());
    assert!(script.contains(old) || data.contains(old));
    system(&script.replacen(old, new, 1), &data.replacen(old, new, 1)).unwrap()
}

/// Each ordered pair within `reach`, with the first atom's offset from the second.
fn all_pairs(system: &System, reach: f64) -> Vec<(usize, usize, [f64; 3], f64)> {
    let atoms = &system.data.atoms;
    let cell = &system.data.cell;
    let [a, b, c] = [0, 1, 2]
        .map(|axis| i32::from(system.periodic[axis]) * (reach / cell.widths()[axis] + 1.5) as i32);
    let shifts: Vec<_> = (-a..=a)
        .flat_map(|a| (-b..=b).flat_map(move |b| (-c..=c).map(move |c| [a, b, c])))
        .collect();
    let mut pairs = Vec::new();
    for (i, j) in (0..atoms.len()).flat_map(|i| (0..atoms.len()).map(move |j| (i, j))) {
        for shift in &shifts {
            let image = cell.shifted(atoms[j].position, shift.map(f64::from));
            let d = [0, 1, 2].map(|axis| atoms[i].position[axis] - image[axis]);
            let r = (d[0] * d[0] + d[1] * d[1] + d[2] * d[2]).sqrt();
            if r > 0.0 && r <= reach {
                pairs.push((i, j, d, r));
            }
        }
    }
    pairs
}

/// The fewest bonds between each two atoms, if that is at most 3.
fn bonds_apart(system: &System) -> Vec<Vec<usize>> {
    let count = system.data.atoms.len();
    let mut apart: Vec<Vec<usize>> =
        (0..count).map(|i| (0..count).map(|j| if i == j { 0 } else { 9 }).collect()).collect();
    for row in &mut apart {
        for &[a, b] in system.data.bonds.iter().cycle().take(3 * system.data.bonds.len()) {
            let a = a as usize;
            let b = b as usize;
            row[a] = row[a].min(row[b] + 1);
            row[b] = row[b].min(row[a] + 1);
        }
    }
    apart
}

fn erfc(x: f64) -> f64 {
    let t = 1.0 / (1.0 + 0.3275911 * x);
    [1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592]
        .iter()
        .fold(0.0, |sum, c| (sum + c) * t)
        * (-x * x).exp()
}

fn check_forces(system: &System) {
    let atoms = &system.data.atoms;
    let apart = bonds_apart(system);
    let g = system.g_ewald.unwrap();
    let mut force = vec![[0.0; 3]; atoms.len()];
    let mut totals = [0.0; 8];
    let reach = system
        .coefficients
        .iter()
        .map(|pair| pair.cutoff)
        .fold(system.pair.coulomb_cutoff, f64::max);
    for (i, j, d, r) in all_pairs(system, reach) {
        let is_nearest = (0..3).all(|axis| {
            !system.periodic[axis] || d[axis].abs() <= system.data.cell.lengths()[axis] / 2.0
        });
        let [w, u] = system.special.map(|weights| {
            if is_nearest && apart[i][j] <= 3 { weights[apart[i][j] - 1] } else { 1.0 }
        });
        let pair = system.coefficients[atoms[i].kind * system.data.types + atoms[j].kind];
        let (m, n) = pair.powers;
        let depth = w
            * f64::from(r < pair.cutoff)
            * pair.epsilon
            * match (m, n) {
                (9, 6) => 6.75,
                (12, 4) => 1.5 * 3f64.sqrt(),
                (12, 5) => 12.0 / 7.0 * 2.4f64.powf(5.0 / 7.0),
                _ => 4.0,
            };
        let well = |r: f64| depth * ((pair.sigma / r).powi(m) - (pair.sigma / r).powi(n));
        let bare = f64::from(r < system.pair.coulomb_cutoff)
            * system.coulomb_constant
            * atoms[i].charge
            * atoms[j].charge
            / r;
        let coulomb = bare * (erfc(g * r) - (1.0 - u));
        let push = depth
            * (f64::from(m) * (pair.sigma / r).powi(m) - f64::from(n) * (pair.sigma / r).powi(n))
            + coulomb
            + bare * std::f64::consts::FRAC_2_SQRT_PI * g * r * (-(g * r).powi(2)).exp();
        let f = d.map(|d| push * d / (r * r));
        for axis in 0..3 {
            force[i][axis] += f[axis];
        }
        let energy = well(r) - if system.pair.shift { well(pair.cutoff) } else { 0.0 };
        let parts = [
            energy,
            coulomb,
            f[0] * d[0],
            f[1] * d[1],
            f[2] * d[2],
            f[0] * d[1],
            f[0] * d[2],
            f[1] * d[2],
        ];
        for (total, part) in totals.iter_mut().zip(parts) {
            *total += part / 2.0;
        }
    }

    let found = forces::evaluate(&cpu(), system, &mut ()).unwrap();
    let largest =
        |values: &[f64]| values.iter().fold(0.0, |largest: f64, value| largest.max(value.abs()));
    let tolerance = 1e-5 * largest(force.as_flattened());
    assert_eq!(found.atoms.len(), atoms.len());
    for ((_, found), wanted) in found.atoms.iter().zip(&force) {
        for axis in 0..3 {
            assert_near(found[axis], wanted[axis], tolerance);
        }
    }
    assert_near(found.e_vdwl, totals[0], 1e-5 * totals[0].abs());
    assert_near(found.e_coul, totals[1], 1e-5 * totals[1].abs());
    for n in 0..6 {
        assert_near(found.virial[n], totals[2 + n], 1e-4 * largest(&totals[2..]));
    }
}

#[test]
fn forces_match_the_reference() {
    for (old, new) in [
        ("", ""),
        ("long 12.0", "long 9.0 21.0"),
        ("lj9_6 ", "lj12_5 "),
        ("bond_coeff", "pair_modify shift yes\ndielectric 3\nbond_coeff"),
        ("units           real", "units metal\nboundary p f s"),
        ("zhi\n", "zhi\n4.8 -9.6 14.4 xy xz yz\n"),
    ] {
        check_forces(&variant("brine", old, new));
    }
}

#[test]
fn forces_keep_their_precision_far_from_the_origin_and_in_si_units() {
    let mut far = variant("brine", "0 33.6 xlo", "0 3e7 xlo");
    for atom in far.data.atoms.iter_mut() {
        atom.position[0] += 2e7;
    }
    check_forces(&far);

    let mut si = variant("brine", "units           real", "units si");
    for atom in &mut si.data.atoms {
        atom.position = atom.position.map(|x| x * 1e-10);
        atom.charge *= 1.6e-19;
    }
    for pair in &mut si.coefficients {
        pair.epsilon *= 7e-21;
        pair.sigma *= 1e-10;
        pair.cutoff *= 1e-10;
    }
    si.data.cell.high = [33.6e-10; 3];
    si.pair.coulomb_cutoff = 12e-10;
    si.g_ewald = Some(0.2e10);
    check_forces(&si);
}

#[test]
fn forces_refuse_what_has_no_answer() {
    let evaluate = |system: &System| forces::evaluate(&cpu(), system, &mut ());
    assert_refused(evaluate(&variant("brine", "kspace_modify", "#")), "G vector");
    assert_refused(
        evaluate(&variant("brine", "long 12.0", "long 1e6")),
        "script:7: the number of atoms and images",
    );
    let mut overlapping = variant("brine", "", "");
    overlapping.data.atoms[20].position = overlapping.data.atoms[40].position;
    assert_refused(evaluate(&overlapping), "lies on top of it");
}

#[test]
fn neighbors_match_the_reference() {
    for (old, new, skin) in [
        ("", "", 0.0),
        ("", "", 0.7),
        ("3.0 1.0 4.0", "3.0 1.0 11.5", 0.0),
        ("units           lj", "dimension 2", 0.0),
        ("units           lj", "boundary f p m", 0.0),
        ("zhi\n", "zhi\n-5 3 4 xy xz yz\n", 0.0),
    ] {
        let system = variant("rods", old, new);
        let kind = |atom: usize| system.data.atoms[atom].kind;
        let mut wanted = all_pairs(&system, 12.0);
        wanted.retain(|&(i, j, d, r)| {
            (i < j || i == j && d > [0.0; 3])
                && r <= system.coefficients[2 * kind(i) + kind(j)].cutoff + skin
        });
        wanted.sort_by_key(|&(i, j, _, r)| (i, j, r.to_bits()));
        let found = neighbors::find(&cpu(), &system, skin, &mut ()).unwrap();
        assert!(found.len() == wanted.len() && found.len() > 400);
        for (found, (i, j, _, r)) in found.iter().zip(wanted) {
            assert_eq!(
                (found.atoms, usize::from(found.form)),
                ([i as u32, j as u32], kind(i) + kind(j))
            );
            assert_near(found.distance, r, 1e-12);
        }
    }
}

#[test]
fn a_missing_cutoff_is_mixed() {
    assert_near(
        variant("rods", "pair_coeff      1 2", "#").coefficients[1].cutoff,
        10f64.sqrt(),
        1e-15,
    );
    assert_near(
        variant("rods", "pair_coeff      1 2", "pair_modify mix arithmetic #").coefficients[2]
            .cutoff,
        3.25,
        0.0,
    );
}
