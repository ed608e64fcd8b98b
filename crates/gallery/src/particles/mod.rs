//! Full neighbour lists, built on the device, which `forces` and `neighbors` both start from.

mod bonded;
mod sites;

use softwarp::{Buffer, Launch, Module};
use softwarp_formats::limits;

use crate::lammps::System;
use crate::target::ptx;
use crate::{Result, Target};
pub(crate) use sites::Sites;

/// Where a list entry keeps the number of bonds between its two atoms, as in `list.cuh`.
const BONDS_SHIFT: u32 = 30;
/// The most entries in all lists together. Each pair has two.
const MAX_ENTRIES: u64 = 2_000_000_000;

/// Every atom's neighbours within a reach.
pub(crate) struct Lists {
    pub sites: Sites,
    pub module: Module,
    /// The sites' x, y and z.
    pub coordinates: [Buffer<f64>; 3],
    /// A copy of `sites.own`.
    pub own: Buffer<i32>,
    pub atoms: i32,
    /// Where each atom's list starts, and where the last one ends.
    pub starts: Buffer<i32>,
    pub entries: Buffer<u32>,
    /// The shape that gives each atom a warp.
    pub shape: Launch,
}

/// The shape that gives each of `atoms` a row of `lanes` threads.
pub(crate) fn row_for_each(target: &Target, atoms: usize, lanes: u32) -> Launch {
    let rows = target.choose(1024, 128) / lanes;
    Launch::new((atoms as u32).div_ceil(rows), (lanes, rows))
}

impl Lists {
    /// Counts each atom's neighbours, lists them, and marks those that it is bonded to.
    pub(crate) fn build(target: &Target, system: &System, reach: f64) -> Result<Self> {
        let blame = |error| system.pair_place.blame(error);
        let device = &target.device;
        let module = target.load(ptx!("neighbors.ptx"))?;
        let sites = Sites::new(system, reach).map_err(blame)?;
        let coordinate = |axis: usize| -> Result<Buffer<f64>> {
            // The search reads a warp's width past the last site.
            let buffer = device.zeros(sites.all.len() + 32)?;
            buffer.write_at(0, &sites.map(|site| site.position[axis])?)?;
            Ok(buffer)
        };
        let coordinates = [coordinate(0)?, coordinate(1)?, coordinate(2)?];
        let [x, y, z] = &coordinates;
        let own = device.upload(&sites.own)?;
        let cells = device.upload(&sites.own_cell)?;
        let ranges = device.upload(&sites.ranges)?;
        let atoms = sites.own.len() as i32;
        let shape = row_for_each(target, sites.own.len(), 32);
        let starts = device.zeros::<i32>(sites.own.len() + 1)?;

        // With a null list, the search only counts.
        let search = module.kernel("neighbors_search")?;
        search.launch(
            shape,
            &[x, y, z, &own, &cells, &ranges, &atoms, &(reach * reach), &starts, &0u64],
        )?;
        let mut counts = starts.to_vec()?;
        let total = counts.iter().map(|&count| count as u128).sum();
        let total =
            limits::check("the number of neighbours within this cutoff", total, MAX_ENTRIES)
                .map_err(blame)?;
        // An exclusive prefix sum turns the counts into the lists' starts.
        let mut start = 0;
        for count in &mut counts {
            start += std::mem::replace(count, start);
        }
        starts.write(&counts)?;
        let entries = device.zeros::<u32>(total.max(1))?;
        search.launch(
            shape,
            &[x, y, z, &own, &cells, &ranges, &atoms, &(reach * reach), &starts, &entries],
        )?;

        if !system.data.bonds.is_empty() {
            let (first, partners) = bonded::partners(system, &sites).map_err(blame)?;
            let first = device.upload(&first)?;
            let partners = device.upload(&partners)?;
            let site_atom = device.upload(&sites.map(|site| site.atom)?)?;
            let lengths = system.data.cell.lengths();
            // Only the nearest image of a partner is the bonded one.
            let [half_x, half_y, half_z] = &[0, 1, 2].map(|axis| {
                if system.periodic[axis] { lengths[axis] / 2.0 } else { f64::INFINITY }
            });
            let mark = module.kernel("neighbors_mark")?;
            mark.launch(
                shape,
                &[
                    x, y, z, &own, &site_atom, &first, &partners, &atoms, half_x, half_y, half_z,
                    &starts, &entries,
                ],
            )?;
        }
        Ok(Self { sites, module, coordinates, own, atoms, starts, entries, shape })
    }
}
