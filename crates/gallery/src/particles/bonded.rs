//! Which atoms are one, two or three bonds apart.

use softwarp_formats::{Result, limits};

use super::{BONDS_SHIFT, Sites};
use crate::lammps::System;

/// The most atoms within three bonds of one atom.
const MAX_PARTNERS: u64 = 4096;

/// Where each atom's partners start, and the partners as list entries that hold atoms' indices.
///
/// Atoms are in the order of `sites.own`. A pair counts by its shortest path.
pub(super) fn partners(system: &System, sites: &Sites) -> Result<(Vec<i32>, Vec<u32>)> {
    let atoms = system.data.atoms.len();
    // Adjacency lists: both ends of each bond, sorted, and where each atom's start.
    let mut ends = Vec::new();
    limits::reserve(&mut ends, 2 * system.data.bonds.len())?;
    ends.extend(system.data.bonds.iter().flat_map(|&[a, b]| [(a, b), (b, a)]));
    ends.sort_unstable();
    ends.dedup();
    let mut first_end = limits::try_vec(ends.len(), atoms)?;
    for (index, &(atom, _)) in ends.iter().enumerate().rev() {
        first_end[atom as usize] = index;
    }

    let mut starts = vec![0];
    let mut partners = Vec::new();
    let mut seen_by = limits::try_vec(u32::MAX, atoms)?;
    let mut queue = Vec::new();
    for &site in &sites.own {
        // A breadth-first search to depth three. `seen_by` needs no clearing between atoms.
        let origin = sites.all[site as usize].atom;
        seen_by[origin as usize] = origin;
        queue.clear();
        queue.push((origin, 0));
        let mut next = 0;
        while let Some(&(atom, bonds @ 0..3)) = queue.get(next) {
            next += 1;
            for &(_, other) in
                ends[first_end[atom as usize]..].iter().take_while(|end| end.0 == atom)
            {
                if std::mem::replace(&mut seen_by[other as usize], origin) != origin {
                    queue.push((other, bonds + 1));
                }
            }
            limits::check(
                "the number of atoms within three bonds of one",
                queue.len() as u128 - 1,
                MAX_PARTNERS,
            )?;
        }
        limits::reserve(&mut partners, queue.len())?;
        partners.extend(
            queue[1..].iter().map(|&(atom, bonds): &(u32, u32)| atom | bonds << BONDS_SHIFT),
        );
        limits::check("the number of bonded pairs", partners.len() as u128, super::MAX_ENTRIES)?;
        starts.push(partners.len() as i32);
    }
    Ok((starts, partners))
}
