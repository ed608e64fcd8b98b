//! Runs each [`Routine`], for both engines.

mod async_copy;
mod block_sum;
mod bulk;
pub mod dense;
mod directed;
mod heap;
mod print;
mod product;
mod residence;
mod services;
mod special;
pub mod steps;
mod tiles;
mod touch;
pub(crate) mod vector;
mod wgmma;

pub(crate) use residence::Places;
pub use services::{DeviceCalls, HeapBooks, Services};
use softwarp_ir::Routine;
pub use touch::{Touch, touches};

use self::dense::Registers;
use crate::texture::{query, sample, surface};
use crate::{LaneFault, Lanes, Mask, Warp};

/// Runs a routine in the lanes of `mask`, with the values that [`Routine::signature`] lists.
///
/// The idle lanes of `args` may hold anything, and those of `results` are left with anything.
pub fn run(
    routine: Routine,
    warp: Warp,
    mask: Mask,
    args: &[Lanes],
    results: &mut [Lanes],
) -> Result<(), LaneFault> {
    let launch = warp.launch;
    let services = &*launch.services;
    let simd = services.simd;
    match routine {
        Routine::Directed(form) => directed::run(simd, form, mask, args, &mut results[0]),
        Routine::Approximation(form) => {
            *results[0].b32_mut() = special::run(simd, form, args[0].b32())
        }
        Routine::Texture(form) => sample::run(simd, form, launch, mask, args, results)?,
        Routine::Query(property) => query::run(property, launch, mask, args, &mut results[0])?,
        Routine::SurfaceLoad(access) => surface::load(access, launch, mask, args, results)?,
        Routine::SurfaceStore(access) => surface::store(access, launch, mask, args)?,
        Routine::SurfaceReduce(access, reduction) => {
            surface::reduce(access, reduction, launch, mask, args)?
        }
        Routine::MatrixProduct(form) => product::run(simd, form, args, results),
        Routine::LoadTiles(tiles, offset) => {
            tiles::run_load(tiles, offset, &warp, mask, &args[0], results)?
        }
        Routine::RowsToFragments(form) => {
            tiles::rows_to_fragments(simd, form, args, &mut Registers::of(results))
        }
        Routine::FragmentsToRows(form) => tiles::fragments_to_rows(simd, form, args, results),
        Routine::Transpose => tiles::transpose(simd, &args[0], &mut results[0]),
        Routine::WarpgroupProduct(form) => {
            let lane = mask.trailing_zeros() as usize;
            wgmma::run(form, &warp, lane, args, results).map_err(|kind| LaneFault { lane, kind })?
        }
        Routine::AsyncCopy(form) => async_copy::run(form, warp, mask, args)?,
        Routine::BulkCopy(form) => {
            bulk::for_each_lane(mask, |lane| bulk::plain::run(form, warp, args, lane))?
        }
        Routine::TensorCopy(form) => {
            bulk::for_each_lane(mask, |lane| bulk::tensor::run(form, warp, args, lane))?
        }
        Routine::Printf => services.printf(warp, mask, args, &mut results[0])?,
        Routine::AssertFail => services::fail_assertion(warp, mask, args)?,
        Routine::Malloc => services.malloc(&launch.memory, mask, args, &mut results[0]),
        Routine::DeviceCall => services::call_device_runtime(warp, mask, args, &mut results[0])?,
        Routine::Residence(which) => results[0].b64_mut().fill(residence::value(which, warp)),
        Routine::Free => services.free(mask, &args[0])?,
    }
    Ok(())
}
