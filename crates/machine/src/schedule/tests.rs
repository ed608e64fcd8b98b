use std::sync::Arc;

use softwarp_ir::Trap;

use super::*;
use crate::Memory;

/// A kernel whose blocks call `begin`, then park until `ready`.
struct Toy<B, R> {
    begin: B,
    ready: Arc<R>,
}

struct Until<R>(Arc<R>);

impl<R: Fn(u64) -> bool + Send + Sync + 'static> Parked for Until<R> {
    fn resume(self: Box<Self>, _: &Launch, block: &mut Block) -> Outcome {
        if self.0(block.number) { Outcome::Done } else { Outcome::Parked(self) }
    }
}

impl<B: Fn(&Launch, &Block) -> Option<Outcome> + Sync, R: Fn(u64) -> bool + Send + Sync + 'static>
    Engine for Toy<B, R>
{
    fn name(&self) -> &str {
        "toy"
    }

    fn footprint(&self) -> Footprint {
        Footprint::default()
    }

    fn run_block(&self, launch: &Launch, block: &mut Block) -> Outcome {
        (self.begin)(launch, block)
            .unwrap_or_else(|| Box::new(Until(Arc::clone(&self.ready))).resume(launch, block))
    }
}

fn run(
    threads: usize,
    grid: [u32; 3],
    begin: impl Fn(&Launch, &Block) -> Option<Outcome> + Sync,
    ready: impl Fn(u64) -> bool + Send + Sync + 'static,
) -> Result<(), FaultKind> {
    let launch =
        Launch::new(Arc::new(Memory::with_size(0).unwrap()), grid, [1024, 1, 1], Vec::new());
    Pool::new(threads)
        .run(&Toy { begin, ready: Arc::new(ready) }, &launch)
        .map_err(|fault| fault.kind)
}

#[test]
fn every_block_runs_once_with_its_index() {
    let seen = Mutex::new(Vec::new());
    let note = |_: &Launch, block: &Block| {
        lock(&seen).push((block.number, block.index));
        None
    };
    assert_eq!(run(3, [7, 5, 3], note, |_| true), Ok(()));
    let mut seen = seen.into_inner().unwrap();
    seen.sort_unstable();
    assert_eq!(
        seen,
        (0..105).map(|n| (u64::from(n), [n % 7, n / 7 % 5, n / 35])).collect::<Vec<_>>()
    );
}

#[test]
fn a_grid_barrier_completes() {
    for threads in [1, 3] {
        let arrived = Arc::new(AtomicU64::new(0));
        let counter = Arc::clone(&arrived);
        let arrive = |_: &Launch, _: &Block| {
            counter.fetch_add(1, Ordering::SeqCst);
            None
        };
        assert_eq!(
            run(threads, [200, 1, 1], arrive, move |_| arrived.load(Ordering::SeqCst) == 200),
            Ok(())
        );
    }
}

#[test]
fn a_chain_longer_than_a_gpu_holds_completes() {
    let turn = AtomicU64::new(0);
    let my_turn =
        move |n| turn.compare_exchange(n, n + 1, Ordering::SeqCst, Ordering::SeqCst).is_ok();
    assert_eq!(run(3, [3000, 1, 1], |_, _| None, my_turn), Ok(()));
}

#[test]
fn a_backlog_in_a_chain_drains_before_more_blocks_join_it() {
    let (turn, started, late_waits) =
        (AtomicU64::new(0), Arc::new(AtomicU64::new(0)), Arc::new(AtomicU64::new(0)));
    let (counter, waits) = (Arc::clone(&started), Arc::clone(&late_waits));
    let start = |_: &Launch, _: &Block| {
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
    assert_eq!(run(1, [1000, 1, 1], start, my_turn), Ok(()));
    assert_eq!(late_waits.load(Ordering::SeqCst), 0);
}

#[test]
fn a_fault_or_the_flag_ends_blocks_that_wait_for_ever() {
    let trap = FaultKind::Trap(Trap::Instruction);
    let fault = |_: &Launch, b: &Block| {
        (b.number == 9).then(|| Outcome::Fault(Fault::of_launch("toy", trap.clone())))
    };
    assert_eq!(run(2, [50, 1, 1], fault, |_| false), Err(trap));
    let time_out = |launch: &Launch, _: &Block| {
        launch.stop.raise(StopReason::Timeout);
        None
    };
    assert_eq!(
        run(2, [50, 1, 1], time_out, |_| false),
        Err(FaultKind::Stopped(StopReason::Timeout))
    );
}
