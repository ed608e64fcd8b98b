//! Atoms and their periodic images, sorted into cells.
//!
//! Only occupied cells are stored, so a box that is mostly vacuum costs nothing.

use softwarp_formats::{Error, Result, limits};

use crate::lammps::System;

/// The most atoms and images together.
const MAX_SITES: u64 = 400_000_000;
/// The most distances that a search may test.
const MAX_TESTS: u64 = 1 << 36;
/// How many cells span the reach along x. Thin cells fit a sphere better, and a row of them is
/// still one run of sites.
const SLICES: i32 = 4;
/// Keeps rounding from hiding a pair at exactly the reach.
const MARGIN: f64 = 1.0 + 1e-6;

/// An atom, or one of its images.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Site {
    pub position: [f64; 3],
    /// The atom's index in the system.
    pub atom: u32,
    pub is_image: bool,
    /// Its cell's z, y and x.
    cell: [i32; 3],
}

/// Sites in the order of their cells.
pub(crate) struct Sites {
    pub all: Vec<Site>,
    /// The sites that are no images. The kernels' atoms are in this order.
    pub own: Vec<i32>,
    /// For each of those, the number of its cell.
    pub own_cell: Vec<i32>,
    /// For each cell, the first site and the end of each of the nine rows of cells around it.
    pub ranges: Vec<[[i32; 2]; 9]>,
}

impl Sites {
    /// Arranges `system` for finding the pairs within `reach`.
    pub(crate) fn new(system: &System, reach: f64) -> Result<Self> {
        let mut all = with_images(system, reach * MARGIN)?;
        for axis in 0..3 {
            let low = all.iter().map(|site| site.position[axis]).fold(f64::INFINITY, f64::min);
            let width = reach * MARGIN / if axis == 0 { f64::from(SLICES) } else { 1.0 };
            for site in &mut all {
                let cell = (site.position[axis] - low) / width;
                if !(0.0..1e9).contains(&cell) {
                    let id = system.data.atoms[site.atom as usize].id;
                    return Err(Error::invalid(format!(
                        "atom {id} is more than 10^8 cutoffs away from another"
                    )));
                }
                site.cell[2 - axis] = cell as i32;
            }
        }
        all.sort_unstable_by_key(|site| (site.cell, site.atom));

        let mut own = Vec::new();
        let mut own_cell = Vec::new();
        let mut ranges = Vec::<[[i32; 2]; 9]>::new();
        limits::reserve(&mut own, system.data.atoms.len())?;
        limits::reserve(&mut own_cell, system.data.atoms.len())?;
        // Cells come in order, so each bound only ever moves forward.
        let mut bounds = [[0; 2]; 9];
        let mut current = None;
        let mut tests = 0;
        for (index, site) in all.iter().enumerate().filter(|(_, site)| !site.is_image) {
            if current.replace(site.cell) != Some(site.cell) {
                let [z, y, x] = site.cell;
                for (row, range) in (0..).zip(&mut bounds) {
                    for (bound, x) in range.iter_mut().zip([x - SLICES, x + SLICES + 1]) {
                        let cell = [z + row / 3 - 1, y + row % 3 - 1, x];
                        let rest = &all[*bound as usize..];
                        *bound += rest.iter().take_while(|site| site.cell < cell).count() as i32;
                    }
                }
                limits::reserve(&mut ranges, 1)?;
                ranges.push(bounds);
            }
            own.push(index as i32);
            own_cell.push(ranges.len() as i32 - 1);
            tests += bounds.iter().map(|[first, end]| (end - first) as u128).sum::<u128>();
        }
        limits::check("the number of distances to test at this cutoff", tests, MAX_TESTS)?;
        Ok(Self { all, own, own_cell, ranges })
    }

    /// A value for each site.
    pub(crate) fn map<T>(&self, value: impl Fn(&Site) -> T) -> Result<Vec<T>> {
        let mut values = Vec::new();
        limits::reserve(&mut values, self.all.len())?;
        values.extend(self.all.iter().map(value));
        Ok(values)
    }
}

/// Each atom moved into the box, and its images within `reach` of the box.
fn with_images(system: &System, reach: f64) -> Result<Vec<Site>> {
    let cell = &system.data.cell;
    // The reach as a fraction of the box, along each edge.
    let skin = cell.widths().map(|width| reach / width);
    // The atom's place in the box, and the least and greatest shift of its images along each edge.
    let place = |position: [f64; 3]| {
        let fractions = cell.fractions(position);
        let inward =
            std::array::from_fn(
                |axis| if system.periodic[axis] { -fractions[axis].floor() } else { 0.0 },
            );
        let shifts: [[f64; 2]; 3] = std::array::from_fn(|axis| {
            let inside = fractions[axis] + inward[axis];
            if system.periodic[axis] {
                [(-skin[axis] - inside).ceil(), (1.0 + skin[axis] - inside).floor()]
            } else {
                [0.0; 2]
            }
        });
        (cell.shifted(position, inward), shifts)
    };
    // Count first: a tiny box with a long cutoff has more images than any memory holds.
    let mut count = 0.0;
    for atom in &system.data.atoms {
        let (position, shifts) = place(atom.position);
        if !cell.fractions(position).iter().all(|fraction| fraction.is_finite()) {
            return Err(Error::invalid(format!("atom {} is too far from the box", atom.id)));
        }
        count += shifts.iter().map(|[low, high]| high - low + 1.0).product::<f64>();
    }
    let count = if count.is_nan() { u128::MAX } else { count as u128 };
    let mut sites = Vec::new();
    let count =
        limits::check("the number of atoms and images within this cutoff", count, MAX_SITES)?;
    limits::reserve(&mut sites, count)?;
    for (index, atom) in (0..).zip(&system.data.atoms) {
        let (position, shifts) = place(atom.position);
        let [along_a, along_b, along_c] = shifts.map(|[low, high]| low as i32..=high as i32);
        for c in along_c {
            for b in along_b.clone() {
                sites.extend(along_a.clone().map(|a| Site {
                    position: cell.shifted(position, [a, b, c].map(f64::from)),
                    atom: index,
                    is_image: [a, b, c] != [0; 3],
                    cell: [0; 3],
                }));
            }
        }
    }
    Ok(sites)
}
