//! How clusters are handed out and parked. `crates/interp/tests` and the filetests have real warps.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use softwarp_ir::{Builder, Info, Kernel, Location, PrimaryMap, Program, Trap};

use super::*;
use crate::{Cta, Fault, FaultKind, Launch, Memory, Pool, StopReason, Warp, lock};

type Begin = dyn Fn(&Launch, &Cta) -> Option<Yield> + Send + Sync;

/// A kernel whose first warp calls `begin`, and then spins until `ready`.
struct Toy {
    begin: Box<Begin>,
    ready: Box<dyn Fn(u64) -> bool + Send + Sync>,
}

impl Engine for Toy {
    /// Whether the CTA has begun.
    type State = bool;

    fn prepare(&self, _: &mut bool, _: &Launch, _: &Cta) {}

    fn start(&self, begun: &mut bool, _: &Launch, _: &Cta) {
        *begun = false;
    }

    fn run_warp(&self, begun: &mut bool, warp: Warp<'_>) -> Yield {
        if warp.number > 0 {
            return Yield::Exited;
        }
        if !std::mem::replace(begun, true)
            && let Some(yielded) = (self.begin)(warp.launch, warp.cta)
        {
            return yielded;
        }
        let is_ready = (self.ready)(warp.cta.number);
        if is_ready { Yield::Exited } else { Yield::Spin { streak: 1, withheld: false } }
    }

    fn deliver_votes(&self, _: &mut bool, _: Warp<'_>, _: u32) {
        unreachable!()
    }

    fn save(&self, _: &mut bool, _: Warp<'_>) -> WarpState {
        unreachable!()
    }

    fn take_outside_reads(&self, _: &mut bool) -> bool {
        true
    }
}

impl Interpret for Toy {
    fn adopt(&self, _: &mut bool, _: Warp<'_>, _: &WarpState) {
        unreachable!()
    }

    fn part_lanes(&self, _: &mut bool, _: Warp<'_>) {
        unreachable!()
    }

    fn is_in_lockstep(&self, _: &bool, _: usize) -> bool {
        unreachable!()
    }

    fn stop_at_entries(&self, _: &mut bool) {
        unreachable!()
    }

    fn notify(&self, _: &mut bool, _: Event<'_>) {}
}

fn launch(grid: [u32; 3]) -> Launch {
    Launch::new(Arc::new(Memory::with_size(0).unwrap()), grid, [1024, 1, 1], Vec::new())
}

fn run(
    threads: usize,
    launch: Launch,
    begin: impl Fn(&Launch, &Cta) -> Option<Yield> + Send + Sync + 'static,
    ready: impl Fn(u64) -> bool + Send + Sync + 'static,
) -> Result<(), FaultKind> {
    let mut info = Info::default();
    let mut functions = PrimaryMap::new();
    let entry =
        functions.push(Builder::new(info.locations.places.push(Location::default())).function);
    let kernel = Kernel::new(Program { info, functions, entry }, Default::default()).unwrap();
    let toy = Toy { begin: Box::new(begin), ready: Box::new(ready) };
    let tiers = InterpreterOnly { kernel: &kernel, interpreter: &toy };
    Pool::new(threads).run(&tiers, &launch, &|| {}).map_err(|fault| fault.kind)
}

/// The number, the index and the rank of each CTA that a launch runs, from the lowest.
fn ctas_of(launch: Launch) -> Vec<(u64, [u32; 3], u32)> {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let list = Arc::clone(&seen);
    let note = move |_: &Launch, cta: &Cta| {
        lock(&list).push((cta.number, cta.index, cta.rank()));
        None
    };
    assert_eq!(run(3, launch, note, |_| true), Ok(()));
    let mut seen = lock(&seen).clone();
    seen.sort_unstable();
    seen
}

#[test]
fn every_cta_runs_once_with_its_index() {
    let expected = (0..105).map(|n| (u64::from(n), [n % 7, n / 7 % 5, n / 35], 0));
    assert_eq!(ctas_of(launch([7, 5, 3])), expected.collect::<Vec<_>>());
}

#[test]
fn ranks_count_x_first_within_each_cluster() {
    let mut clustered = launch([4, 6, 2]);
    clustered.cluster = Some([2, 3, 1]);
    let expected = (0..48).map(|n| {
        let x = n % 4;
        let y = n / 4 % 6;
        let z = n / 24;
        (u64::from(n), [x, y, z], x % 2 + y % 3 * 2)
    });
    assert_eq!(ctas_of(clustered), expected.collect::<Vec<_>>());
}

#[test]
fn a_grid_barrier_completes() {
    for threads in [1, 3] {
        let arrived = Arc::new(AtomicU64::new(0));
        let counter = Arc::clone(&arrived);
        let arrive = move |_: &Launch, _: &Cta| {
            counter.fetch_add(1, Ordering::SeqCst);
            None
        };
        assert_eq!(
            run(threads, launch([200, 1, 1]), arrive, move |_| arrived.load(Ordering::SeqCst)
                == 200),
            Ok(())
        );
    }
}

#[test]
fn a_chain_longer_than_a_gpu_holds_completes() {
    let turn = AtomicU64::new(0);
    let my_turn =
        move |n| turn.compare_exchange(n, n + 1, Ordering::SeqCst, Ordering::SeqCst).is_ok();
    assert_eq!(run(3, launch([3000, 1, 1]), |_, _| None, my_turn), Ok(()));
}

#[test]
fn a_backlog_in_a_chain_drains_before_more_blocks_join_it() {
    let turn = AtomicU64::new(0);
    let started = Arc::new(AtomicU64::new(0));
    let late_waits = Arc::new(AtomicU64::new(0));
    let counter = Arc::clone(&started);
    let waits = Arc::clone(&late_waits);
    let start = move |_: &Launch, _: &Cta| {
        counter.fetch_add(1, Ordering::SeqCst);
        None
    };
    let my_turn = move |n| {
        let held_up = started.load(Ordering::SeqCst) < 50;
        let ready =
            !held_up && turn.compare_exchange(n, n + 1, Ordering::SeqCst, Ordering::SeqCst).is_ok();
        waits.fetch_add(u64::from(!ready && n >= 200), Ordering::SeqCst);
        ready
    };
    assert_eq!(run(1, launch([1000, 1, 1]), start, my_turn), Ok(()));
    assert_eq!(late_waits.load(Ordering::SeqCst), 0);
}

#[test]
fn a_fault_or_the_flag_ends_blocks_that_wait_for_ever() {
    const TRAP: FaultKind = FaultKind::Trap(Trap::Instruction);
    let fault =
        |_: &Launch, b: &Cta| (b.number == 9).then(|| Yield::Fault(Fault::of_launch("toy", TRAP)));
    assert_eq!(run(2, launch([50, 1, 1]), fault, |_| false), Err(TRAP));
    let time_out = |launch: &Launch, _: &Cta| {
        launch.stop.raise(StopReason::Timeout);
        None
    };
    assert_eq!(
        run(2, launch([50, 1, 1]), time_out, |_| false),
        Err(FaultKind::Stopped(StopReason::Timeout))
    );
}
