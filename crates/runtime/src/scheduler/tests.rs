//! The scheduler alone, with closures for tasks.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc::channel;
use std::thread;

use super::jobs::CHECKPOINT_INTERVAL;
use super::*;

enum Test {
    Plain(Box<dyn FnOnce() + Send>),
    Host(Box<dyn FnOnce() + Send>),
    /// Stalls until the condition holds, and then does something.
    Spin(Box<dyn Fn() -> bool + Send>, Box<dyn FnOnce() + Send>),
    Blocked(Arc<AtomicBool>),
}

impl Task for Test {
    fn is_blocked(&self) -> bool {
        matches!(self, Self::Blocked(open) if !open.load(SeqCst))
    }

    fn may_block_unseen(&self) -> bool {
        matches!(self, Self::Host(_))
    }

    fn run(self, turn: Turn<'_, Self>) {
        match self {
            Self::Plain(body) | Self::Host(body) => body(),
            Self::Spin(is_over, then) => {
                while !is_over() {
                    turn.stall();
                    thread::yield_now();
                }
                then();
            }
            Self::Blocked(_) => {}
        }
    }
}

fn plain(body: impl FnOnce() + Send + 'static) -> Test {
    Test::Plain(Box::new(body))
}

fn scheduler() -> Arc<Scheduler<Test>> {
    Scheduler::new(None, |error| panic!("{error}"))
}

fn stream(id: usize) -> StreamId {
    StreamId { context: 1, role: Role::NonBlocking, id: id as u64 }
}

#[test]
fn jobs_of_independent_streams_run_in_the_order_of_submission() {
    let scheduler = scheduler();
    let (sender, receiver) = channel();
    let count = 9 * CHECKPOINT_INTERVAL;
    for index in 0..count {
        let sender = sender.clone();
        scheduler.submit(stream(index % 3), plain(move || sender.send(index).unwrap()), None);
    }
    scheduler.wait(Scope::Everything);
    assert!(receiver.try_iter().eq(0..count));
}

#[test]
fn a_job_runs_with_nobody_waiting() {
    let scheduler = scheduler();
    let (sender, receiver) = channel();
    scheduler.submit(stream(0), plain(move || sender.send(7).unwrap()), None);
    assert_eq!(receiver.recv(), Ok(7));
}

#[test]
fn a_waiting_thread_runs_its_own_jobs_and_no_others() {
    let scheduler = scheduler();
    // With a worker that is counted but never comes, only the waiting thread can run anything.
    lock(&scheduler.state).ticking_workers = 1;
    let (sender, receiver) = channel();
    let report = |index| {
        let sender = sender.clone();
        plain(move || sender.send(index).unwrap())
    };
    let first = scheduler.submit(stream(0), report(0), None);
    scheduler.submit(stream(1), report(1), Some(Scope::Until(first)));
    scheduler.submit(stream(2), report(2), None);
    scheduler.wait(Scope::AheadOf(stream(1)));
    assert!(receiver.try_iter().eq(0..2));
}

#[test]
fn the_default_stream_takes_turns_with_blocking_streams_of_its_context_only() {
    let scheduler = scheduler();
    let default = StreamId { role: Role::Default, ..stream(0) };
    let blocking = StreamId { role: Role::Blocking, ..stream(1) };
    let other_blocking = StreamId { role: Role::Blocking, ..stream(2) };
    let open = Arc::new(AtomicBool::new(false));
    let is_free = |stream| scheduler.is_done(Scope::AheadOf(stream));

    scheduler.submit(blocking, Test::Blocked(open.clone()), None);
    assert!(!is_free(default) && is_free(other_blocking));
    scheduler.submit(default, plain(|| ()), None);
    assert!(!is_free(other_blocking));
    assert!(is_free(stream(3)) && is_free(StreamId { context: 2, ..default }));

    open.store(true, SeqCst);
    scheduler.wait(Scope::AheadOf(other_blocking));
    assert!(scheduler.is_done(Scope::Everything));
}

#[test]
fn a_host_function_that_blocks_holds_up_only_what_depends_on_it() {
    let scheduler = scheduler();
    let (release, released) = channel();
    let blocks = Test::Host(Box::new(move || released.recv().unwrap()));
    let first = scheduler.submit(stream(0), blocks, None);
    let second = scheduler.submit(stream(1), plain(|| ()), Some(Scope::Until(first)));
    let free = scheduler.submit(stream(2), plain(|| ()), None);
    scheduler.wait(Scope::Until(free));
    assert!(!scheduler.is_done(Scope::Until(first)) && !scheduler.is_done(Scope::Until(second)));
    release.send(()).unwrap();
    scheduler.wait(Scope::Until(second));
    assert!(scheduler.is_done(Scope::Everything));
}

#[test]
fn stalled_jobs_end_when_each_waits_for_the_next_and_never_run_at_once() {
    const COUNT: usize = 100;
    let scheduler = scheduler();
    let remaining = Arc::new(AtomicUsize::new(COUNT));
    let inside = Arc::new(AtomicBool::new(false));
    let overlaps = Arc::new(AtomicUsize::new(0));
    for index in 0..COUNT {
        let seen = remaining.clone();
        let remaining = remaining.clone();
        let inside = inside.clone();
        let overlaps = overlaps.clone();
        let is_last = move || {
            overlaps.fetch_add(inside.swap(true, SeqCst).into(), SeqCst);
            thread::yield_now();
            inside.store(false, SeqCst);
            seen.load(SeqCst) == index + 1
        };
        let end = move || remaining.store(index, SeqCst);
        scheduler.submit(stream(index), Test::Spin(Box::new(is_last), Box::new(end)), None);
    }
    scheduler.wait(Scope::Everything);
    assert_eq!(remaining.load(SeqCst), 0);
    assert_eq!(overlaps.load(SeqCst), 0);
}

#[test]
fn closing_lets_stalled_jobs_see_that_they_are_stopped() {
    let scheduler = scheduler();
    let stop = Arc::new(AtomicBool::new(false));
    let (sender, receiver) = channel();
    for index in 0..3 {
        let stop = stop.clone();
        let sender = sender.clone();
        let end = Box::new(move || sender.send(()).unwrap());
        scheduler.submit(stream(index), Test::Spin(Box::new(move || stop.load(SeqCst)), end), None);
    }
    // Once a later job has run, all three have started.
    let later = scheduler.submit(stream(3), plain(|| ()), None);
    scheduler.wait(Scope::Until(later));
    scheduler.close(Duration::ZERO);
    stop.store(true, SeqCst);
    scheduler.close(Duration::from_secs(3600));
    assert_eq!(receiver.try_iter().count(), 3);
}

#[test]
fn many_threads_may_submit_and_wait_at_once() {
    let scheduler = scheduler();
    thread::scope(|scope| {
        for id in 0..4 {
            let scheduler = &scheduler;
            scope.spawn(move || {
                let done = Arc::new(AtomicUsize::new(0));
                for round in 1..=300 {
                    // A job of each kind waits for one that is submitted after it.
                    let flag = Arc::new(AtomicBool::new(false));
                    let seen = flag.clone();
                    let is_set = move || seen.load(SeqCst);
                    let waits = match round % 10 {
                        0 => Test::Host(Box::new(move || {
                            while !is_set() {
                                thread::yield_now();
                            }
                        })),
                        1..5 => Test::Blocked(flag.clone()),
                        _ => Test::Spin(Box::new(is_set), Box::new(|| ())),
                    };
                    let count = done.clone();
                    scheduler.submit(stream(id), waits, None);
                    scheduler.submit(
                        stream(id),
                        plain(move || _ = count.fetch_add(1, SeqCst)),
                        None,
                    );
                    scheduler.submit(stream(id + 4), plain(move || flag.store(true, SeqCst)), None);
                    scheduler.wait(Scope::AheadOf(stream(id)));
                    assert_eq!(done.load(SeqCst), round);
                }
            });
        }
    });
}

/// The order in which a seed runs three jobs of each of three streams. The host dawdles or not.
fn order_under(seed: u64, pause: Duration) -> Vec<usize> {
    let scheduler = Scheduler::new(Some(seed), |error| panic!("{error}"));
    let (sender, receiver) = channel();
    for index in 0..9 {
        let sender = sender.clone();
        scheduler.submit(stream(index % 3), plain(move || sender.send(index).unwrap()), None);
        if index == 5 {
            scheduler.wait(Scope::AheadOf(stream(0)));
        }
        thread::sleep(pause);
    }
    scheduler.wait(Scope::Everything);
    scheduler.close(Duration::ZERO);
    receiver.try_iter().collect()
}

#[test]
fn a_seed_gives_one_legal_order_and_others_give_others() {
    let mut orders = std::collections::BTreeSet::new();
    for seed in 0..12 {
        let order = order_under(seed, Duration::ZERO);
        assert_eq!(order, order_under(seed, 3 * TICK), "seed {seed}");
        for first in 0..3 {
            let own = order.iter().copied().filter(|index| index % 3 == first);
            assert!(own.eq([first, first + 3, first + 6]), "{order:?}");
        }
        orders.insert(order);
    }
    assert!(orders.len() >= 10, "{orders:?}");
}

#[test]
fn work_that_a_seed_holds_back_still_runs_with_nobody_waiting() {
    let scheduler = Scheduler::new(Some(1), |error| panic!("{error}"));
    let (sender, receiver) = channel();
    scheduler.submit(stream(0), plain(move || sender.send(7).unwrap()), None);
    assert_eq!(receiver.recv(), Ok(7));
}

#[test]
fn advancing_returns_from_work_that_waits_for_the_host() {
    let scheduler = scheduler();
    let is_open = Arc::new(AtomicBool::new(false));
    let (sender, receiver) = channel();
    let flag = is_open.clone();
    let waiting = [
        Test::Blocked(is_open.clone()),
        Test::Host(Box::new(move || receiver.recv().unwrap())),
        Test::Spin(Box::new(move || flag.load(SeqCst)), Box::new(|| {})),
    ];
    for (index, task) in waiting.into_iter().enumerate() {
        let end = Scope::Until(scheduler.submit(stream(index), task, None));
        scheduler.advance(end);
        assert!(!scheduler.is_done(end));
    }
    let end = Scope::Until(scheduler.submit(stream(3), plain(|| {}), None));
    scheduler.advance(end);

    is_open.store(true, SeqCst);
    sender.send(()).unwrap();
    scheduler.wait(Scope::Everything);
}
