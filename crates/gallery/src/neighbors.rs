//! The pairs of spheres and ellipsoids that lie inside their cutoff, split by form.

use std::io::Write;

use softwarp_formats::limits;

use crate::lammps::System;
use crate::particles::Lists;
use crate::{Progress, Result, Target};

/// The forms of a pair, by how many of the two are ellipsoids.
pub const FORMS: [&str; 3] = ["sphere-sphere", "sphere-ellipsoid", "ellipsoid-ellipsoid"];

/// Two particles inside their cutoff.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pair {
    /// Their indices in the system, the one with the lower id first.
    pub atoms: [u32; 2],
    /// How far apart they are.
    pub distance: f64,
    /// An index into [`FORMS`].
    pub form: u8,
}

/// Finds each pair once, in the order of the ids. In a small box two particles may meet through
/// several images.
///
/// Every cutoff is widened by `skin`. A bonded pair is left out if both of its special weights are
/// zero.
pub fn find(
    target: &Target,
    system: &System,
    skin: f64,
    progress: &mut dyn Progress,
) -> Result<Vec<Pair>> {
    let device = &target.device;
    let atoms = &system.data.atoms;
    let types = system.data.types;
    let ellipsoid = system.ellipsoid_types()?;
    let forms: Vec<i32> = (0..types * types)
        .map(|pair| i32::from(ellipsoid[pair / types]) + i32::from(ellipsoid[pair % types]))
        .collect();
    let cutoffs =
        system.coefficients.iter().map(|pair| pair.cutoff.max(system.pair.coulomb_cutoff) + skin);
    let reach = cutoffs.clone().fold(0.0, f64::max);
    // With every cutoff at 0 the cells still need a size.
    let reach = if reach > 0.0 { reach } else { 1.0 };
    // The Ewald sum needs its bonded pairs, to take them out again.
    let is_excluded = |bonds: &usize| {
        system.pair.coulomb_cutoff == 0.0
            && system.special.iter().all(|weights| weights[bonds - 1] == 0.0)
    };
    let excluded: u32 = (1..=3).filter(is_excluded).map(|bonds| 1 << bonds).sum();

    progress.advance(0, Some(4), "stages");
    let lists = Lists::build(target, system, reach)?;
    let sites = &lists.sites;
    let [x, y, z] = &lists.coordinates;
    let starts = lists.starts.to_vec()?;
    let site_types = device.upload(&sites.map(|site| atoms[site.atom as usize].kind as i32)?)?;
    let cut_squared = device.upload(&cutoffs.map(|cutoff| cutoff * cutoff).collect::<Vec<_>>())?;
    let form_table = device.upload(&forms)?;
    let kept = device.zeros::<u32>(lists.entries.len())?;
    let counts = device.zeros::<i32>(atoms.len())?;
    let select = lists.module.kernel("neighbors_select")?;

    let id = |atom: u32| atoms[atom as usize].id;
    let key = |pair: &Pair| (pair.atoms.map(id), pair.distance.to_bits());
    let site_ids = sites.map(|site| id(site.atom))?;
    let mut by_id: Vec<usize> = (0..atoms.len()).collect();
    by_id.sort_unstable_by_key(|&slot| site_ids[sites.own[slot] as usize]);

    let mut pairs = Vec::new();
    for form in (0..3).filter(|form| forms.contains(form)) {
        progress.advance(1 + form as u64, Some(4), "stages");
        select.launch(
            lists.shape,
            &[
                x,
                y,
                z,
                &lists.own,
                &site_types,
                &cut_squared,
                &form_table,
                &(types as i32),
                &lists.atoms,
                &lists.starts,
                &lists.entries,
                &form,
                &form,
                &excluded,
                &kept,
                &counts,
            ],
        )?;
        let kept = kept.to_vec()?;
        let counts = counts.to_vec()?;
        for &slot in &by_id {
            let own = sites.own[slot] as usize;
            let list = &kept[starts[slot] as usize..][..counts[slot] as usize];
            let first = &sites.all[own];
            let done = pairs.len();
            limits::reserve(&mut pairs, list.len())?;
            for &site in list {
                // Each pair is in both atoms' lists, and is taken from that of the lower id.
                if site_ids[site as usize] < site_ids[own] {
                    continue;
                }
                let second = &sites.all[site as usize];
                let [x, y, z] = [0, 1, 2].map(|axis| second.position[axis] - first.position[axis]);
                // Of an atom's own images, which come in opposite pairs, take the upper one.
                if second.atom != first.atom || [z, y, x] > [0.0; 3] {
                    pairs.push(Pair {
                        atoms: [first.atom, second.atom],
                        distance: (x * x + y * y + z * z).sqrt(),
                        form: form as u8,
                    });
                }
            }
            pairs[done..].sort_unstable_by_key(key);
        }
    }
    // Each form's pairs are in order already, so this only merges them.
    pairs.sort_by_key(key);
    Ok(pairs)
}

/// Writes a line for each pair: both ids, both types, the form and the distance.
pub fn write_pairs(pairs: &[Pair], system: &System, out: &mut dyn Write) -> std::io::Result<()> {
    for pair in pairs {
        let [a, b] = pair.atoms.map(|atom| &system.data.atoms[atom as usize]);
        let form = FORMS[usize::from(pair.form)];
        let distance = pair.distance as f32;
        writeln!(out, "{} {} {} {} {form} {distance:?}", a.id, b.id, a.kind + 1, b.kind + 1)?;
    }
    Ok(())
}
