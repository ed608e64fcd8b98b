//! What a race is between, and what would order it.

use softwarp_ir::Space;

use super::agents::{Agent, Work};
use super::order::IN_FLIGHT;
use super::record::{AccessFlags, Record};

/// Who made the earlier of two accesses, as the later one sees it.
pub(super) fn rival(old: &Record, new: &Record) -> &'static str {
    match Agent::of(old.tick).map(Agent::work) {
        Some(Work::Product) => "a `wgmma` that has not been waited for",
        Some(_) => "a bulk copy that has not been waited for",
        None if old.tick == IN_FLIGHT => "a `cp.async` that has not been waited for",
        None if old.block != new.block => "another block",
        None if old.warp != new.warp => "another warp",
        None => "another lane of its warp",
    }
}

/// How far apart the threads of a race are.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Reach {
    Warp,
    Block,
    Grid,
}

impl Reach {
    pub(super) fn of(old: &Record, new: &Record) -> Self {
        if old.same_warp(new) {
            Self::Warp
        } else if old.block == new.block {
            Self::Block
        } else {
            Self::Grid
        }
    }
}

/// The cure for a race. It is the same whichever of the two happened to run first.
pub(super) fn cure(old: &Record, new: &Record, space: Space) -> &'static str {
    if let Some(cure) = of_asynchronous(old, new) {
        return cure;
    }
    let both = |flags| old.flags.has(flags) && new.flags.has(flags);
    let either = |flags| old.flags.has(flags) || new.flags.has(flags);
    if old.same_warp(new) && old.site == new.site && both(AccessFlags::WRITE) {
        "let one lane write, give each its own address, or use an atomic; if they are to take \
         turns, put `__syncwarp()` between them"
    } else if old.same_warp(new) {
        "put `__syncwarp()` between the two: the lanes of a warp need not run in step"
    } else if either(AccessFlags::STRICT) && both(AccessFlags::STRONG) {
        "`volatile` orders nothing: put `__threadfence()` before the write of the flag or lock and \
         after the wait for it, or within a block, `__syncthreads()` between the two"
    } else if old.block == new.block {
        "put `__syncthreads()` between the two, or make both atomic"
    } else if space == Space::Shared {
        "put `cluster.sync()` between the two, or make both atomic"
    } else if both(AccessFlags::STRONG) {
        "give both the device's scope: `atomicAdd`, say, in place of `atomicAdd_block`"
    } else {
        "blocks run in any order: make both atomic, or split the kernel in two; if a flag or a \
         lock guards this, put `__threadfence()` before its write and after the wait for it"
    }
}

fn of_asynchronous(old: &Record, new: &Record) -> Option<&'static str> {
    let work = |record: &Record| Agent::of(record.tick).map(Agent::work);
    let refills = new.is_asynchronous() && new.flags.has(AccessFlags::WRITE);
    Some(match (work(old), work(new)) {
        _ if old.tick == IN_FLIGHT => {
            "wait for the copy's group with `cp.async.wait_group`, and if another thread uses the \
             bytes, put `__syncthreads()` after that"
        }
        (Some(Work::Product), _) => {
            "release the tile only after a `wgmma.wait_group` that completes this product, and \
             wait for that release before writing"
        }
        (Some(Work::BulkRead), _) => {
            "put `cp.async.bulk.commit_group` and `cp.async.bulk.wait_group.read` after the copy, \
             and then `__syncthreads()` if another thread writes"
        }
        (Some(Work::BulkWrite), _) => {
            "put `cp.async.bulk.commit_group` and `cp.async.bulk.wait_group`, without `.read`, \
             after the copy"
        }
        (Some(Work::Counted), _) => {
            "wait for the copy's `mbarrier` first, in the right phase; its `expect_tx` must count \
             the bytes of every copy in that phase"
        }
        (None, Some(Work::Counted)) if refills => {
            "readers must wait for the copy's `mbarrier`, and the copy for the readers of the old \
             tile: on an `mbarrier` where all of them arrive, or at `__syncthreads()`"
        }
        (None, Some(Work::Product | Work::BulkRead)) => {
            "after the write, put `fence.proxy.async` and then `__syncthreads()`"
        }
        _ => return None,
    })
}

/// The cure for a deadlock that the scheduler describes so, or nothing if there is no usual one.
pub(super) fn of_deadlock(description: &str) -> &'static str {
    let cures = [
        (" bytes", "give `expect_tx` just the bytes that the copies of this phase deliver"),
        ("more arrival", "give `mbarrier.init` the number of arrivals that each phase gets"),
        (
            "cannot start",
            "launch with `cudaLaunchCooperativeKernel`, and no more blocks than \
             `cudaOccupancyMaxActiveBlocksPerMultiprocessor` allows",
        ),
    ];
    cures.iter().find(|(symptom, _)| description.contains(symptom)).map_or("", |(_, cure)| cure)
}
