//! The one queue behind all streams, and the threads that empty it.
//!
//! Jobs start in the order in which they were submitted, one at a time: a kernel already uses every core, and a fixed
//! order makes runs repeatable. Only a job that has run for [`PATIENCE`] may be overtaken, by jobs that do not depend
//! on it, since it may be waiting for one of them.
//!
//! A thread that waits for a job runs that job itself, so a launch followed by a wait wakes no thread. Background
//! workers exist for the jobs that nobody waits for. While jobs are arriving, a worker looks in every [`TICK`] and takes
//! only what has been lying there since its last look; otherwise it sleeps.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use crate::lock;

const PATIENCE: Duration = Duration::from_millis(50);
const TICK: Duration = Duration::from_micros(200);
/// How many looks without a new job send a worker to sleep.
const QUIET_TICKS: u32 = 2;
/// The most jobs that may be stuck at once without holding up the others.
const MAX_WORKERS: usize = 64;
/// How many jobs may be pending on a line before submitting waits, which bounds the queue's memory.
const MAX_PENDING: u64 = 4096;
/// Kernels are compiled on workers, and compilers recurse.
const WORKER_STACK: usize = 8 << 20;

/// Something that the queue can run.
pub(crate) trait Task: Send + 'static {
    /// Does the work. It must not unwind.
    fn run(self);
}

/// How a stream is ordered against the others of its context.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// The default stream: it takes turns with every blocking stream.
    Default,
    Blocking,
    NonBlocking,
}

/// A stream, as the queue sees it. The counts change only under the queue's lock.
#[derive(Debug)]
pub(crate) struct Line {
    context: u64,
    role: Role,
    submitted: AtomicU64,
    finished: AtomicU64,
}

impl Line {
    pub fn new(context: u64, role: Role) -> Arc<Self> {
        Arc::new(Self { context, role, submitted: AtomicU64::new(0), finished: AtomicU64::new(0) })
    }

    pub fn role(&self) -> Role {
        self.role
    }

    fn end(self: &Arc<Self>) -> Mark {
        Mark { line: self.clone(), count: self.submitted.load(Ordering::Relaxed) }
    }

    fn takes_turns_with(&self, other: &Self) -> bool {
        let roles = (self.role, other.role);
        self.context == other.context
            && matches!(roles, (Role::Default, Role::Blocking) | (Role::Blocking, Role::Default))
    }
}

/// The moment at which the first `count` jobs of a line have finished.
#[derive(Clone, Debug)]
pub(crate) struct Mark {
    line: Arc<Line>,
    count: u64,
}

impl Mark {
    pub fn is_reached(&self) -> bool {
        self.line.finished.load(Ordering::Acquire) >= self.count
    }

    fn needs(&self, job: &Mark) -> bool {
        Arc::ptr_eq(&self.line, &job.line) && job.count <= self.count
    }
}

pub(crate) type Marks = SmallVec<[Mark; 2]>;

struct Job<T> {
    task: T,
    /// The job's place among all jobs.
    ticket: u64,
    end: Mark,
    after: Marks,
}

impl<T> Job<T> {
    fn is_ready(&self) -> bool {
        self.end.line.finished.load(Ordering::Relaxed) + 1 == self.end.count
            && self.after.iter().all(Mark::is_reached)
    }
}

struct State<T> {
    jobs: VecDeque<Job<T>>,
    /// The lines with a job pending or running.
    busy: Vec<Arc<Line>>,
    /// The ticket and starting time of each running job, oldest first.
    running: Vec<(u64, Instant)>,
    next_ticket: u64,
    /// Workers take only jobs with a ticket below this.
    ripe: u64,
    waiters: usize,
    workers: usize,
    /// Idle workers, by [`Rest`].
    resting: [usize; 3],
    closed: bool,
}

/// How long an idle worker waits before it looks again.
#[derive(Clone, Copy)]
enum Rest {
    Tick,
    Patience,
    UntilRoused,
}

impl<T> State<T> {
    /// The position of the job that may start now.
    fn next(&self) -> Option<usize> {
        if self.closed || self.running.last().is_some_and(|(_, since)| since.elapsed() < PATIENCE) {
            return None;
        }
        self.jobs.iter().position(Job::is_ready)
    }

    fn ends(&self, wanted: impl Fn(&Arc<Line>) -> bool) -> Marks {
        self.busy.iter().filter(|line| wanted(line)).map(Line::end).collect()
    }
}

pub(crate) struct Queue<T> {
    state: Mutex<State<T>>,
    work: Condvar,
    progress: Condvar,
}

type Guard<'a, T> = MutexGuard<'a, State<T>>;

impl<T: Task> Queue<T> {
    pub fn new() -> Arc<Self> {
        let state = State {
            jobs: VecDeque::new(),
            busy: Vec::new(),
            running: Vec::new(),
            next_ticket: 0,
            ripe: 0,
            waiters: 0,
            workers: 0,
            resting: [0; 3],
            closed: false,
        };
        Arc::new(Self { state: Mutex::new(state), work: Condvar::new(), progress: Condvar::new() })
    }

    /// Adds a job to the end of `line`, to start no sooner than `after`, and returns the mark of its end.
    pub fn submit(self: &Arc<Self>, line: &Arc<Line>, task: T, after: Option<Mark>) -> Mark {
        let mut state = lock(&self.state);
        let mut marks = state.ends(|other| line.takes_turns_with(other));
        marks.extend(after);
        let count = line.submitted.fetch_add(1, Ordering::Relaxed) + 1;
        let pending = count - line.finished.load(Ordering::Relaxed);
        if pending == 1 {
            state.busy.push(line.clone());
        }
        let (ticket, end) = (state.next_ticket, line.end());
        state.next_ticket += 1;
        state.jobs.push_back(Job { task, ticket, end: end.clone(), after: marks });
        self.rouse(&mut state);
        drop(state);
        if pending > MAX_PENDING {
            self.wait(&[Mark { line: line.clone(), count: count - MAX_PENDING / 2 }]);
        }
        end
    }

    /// What a job submitted to `line` now would wait for.
    pub fn ahead_of(&self, line: &Arc<Line>) -> Marks {
        lock(&self.state).ends(|other| Arc::ptr_eq(line, other) || line.takes_turns_with(other))
    }

    /// The end of all unfinished work of a context, or of all contexts.
    pub fn unfinished(&self, context: Option<u64>) -> Marks {
        lock(&self.state).ends(|line| context.is_none_or(|context| line.context == context))
    }

    /// Whether every mark is reached. If not, the caller is likely to ask again, so work starts at once.
    pub fn poll(self: &Arc<Self>, marks: &[Mark]) -> bool {
        let reached = marks.iter().all(Mark::is_reached);
        if !reached {
            self.hurry(&mut lock(&self.state));
        }
        reached
    }

    /// Returns once every mark is reached, or the queue is closed.
    pub fn wait(self: &Arc<Self>, marks: &[Mark]) {
        let reached = || marks.iter().all(Mark::is_reached);
        if reached() {
            return;
        }
        let mut state = lock(&self.state);
        while !reached() && !state.closed {
            let next = state.next();
            // Another stream's job may never end unless this thread goes on, so it is left to a worker.
            let ours = next.filter(|&at| marks.iter().any(|mark| mark.needs(&state.jobs[at].end)));
            if let Some(at) = ours.or(next.filter(|_| state.workers == 0)) {
                state = self.run(state, at);
                continue;
            }
            if next.is_some() {
                self.hurry(&mut state);
            }
            state.waiters += 1;
            state = self
                .progress
                .wait_timeout(state, PATIENCE)
                .unwrap_or_else(PoisonError::into_inner)
                .0;
            state.waiters -= 1;
        }
        self.rouse(&mut state);
    }

    /// Starts no more jobs, and waits up to `limit` for the running ones.
    pub fn close(&self, limit: Duration) {
        let mut state = lock(&self.state);
        state.closed = true;
        state.waiters += 1;
        self.work.notify_all();
        self.progress.notify_all();
        drop(self.progress.wait_timeout_while(state, limit, |state| !state.running.is_empty()));
    }

    fn run<'a>(self: &'a Arc<Self>, mut state: Guard<'a, T>, at: usize) -> Guard<'a, T> {
        let Some(Job { task, ticket, end, .. }) = state.jobs.remove(at) else { return state };
        state.running.push((ticket, Instant::now()));
        self.rouse(&mut state);
        drop(state);
        task.run();
        let mut state = lock(&self.state);
        state.running.retain(|&(running, _)| running != ticket);
        end.line.finished.store(end.count, Ordering::Release);
        if end.line.submitted.load(Ordering::Relaxed) == end.count {
            state.busy.retain(|line| !Arc::ptr_eq(line, &end.line));
        }
        if state.waiters > 0 {
            self.progress.notify_all();
        }
        state
    }

    fn hurry(self: &Arc<Self>, state: &mut State<T>) {
        if state.ripe < state.next_ticket {
            state.ripe = state.next_ticket;
            self.work.notify_one();
        }
        self.rouse(state);
    }

    /// Makes sure that some worker will look at the pending jobs in time.
    fn rouse(self: &Arc<Self>, state: &mut State<T>) {
        let [ticking, patient, asleep] = state.resting;
        if state.jobs.is_empty() || ticking > 0 || (patient > 0 && !state.running.is_empty()) {
            return;
        }
        if patient + asleep > 0 {
            self.work.notify_one();
        } else if state.workers < MAX_WORKERS {
            let queue = self.clone();
            let thread =
                std::thread::Builder::new().name("softwarp-stream".into()).stack_size(WORKER_STACK);
            // Where no thread can be started, the waiting threads do all the work.
            if thread.spawn(move || queue.serve()).is_ok() {
                state.workers += 1;
                state.resting[Rest::Tick as usize] += 1;
            }
        }
    }

    fn serve(self: Arc<Self>) {
        let mut state = lock(&self.state);
        state.resting[Rest::Tick as usize] -= 1;
        let (mut seen, mut quiet) = (0, 0);
        while !state.closed {
            let next = state.next();
            if let Some(at) = next.filter(|&at| state.jobs[at].ticket < state.ripe) {
                state = self.run(state, at);
                state.ripe = state.next_ticket;
                continue;
            }
            quiet = if seen == state.next_ticket && next.is_none() { quiet + 1 } else { 0 };
            seen = state.next_ticket;
            let (rest, time) = match quiet {
                ..QUIET_TICKS => (Rest::Tick, TICK),
                _ if state.jobs.is_empty() => (Rest::UntilRoused, Duration::MAX),
                _ => (Rest::Patience, PATIENCE),
            };
            quiet = quiet.min(QUIET_TICKS);
            state.resting[rest as usize] += 1;
            state = self.work.wait_timeout(state, time).unwrap_or_else(PoisonError::into_inner).0;
            state.resting[rest as usize] -= 1;
            state.ripe = state.ripe.max(seen);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::channel;

    use super::*;

    type Closure = Box<dyn FnOnce() + Send>;

    impl Task for Closure {
        fn run(self) {
            self();
        }
    }

    #[test]
    fn jobs_of_all_lines_start_in_order() {
        let (queue, (sender, receiver)) = (Queue::<Closure>::new(), channel());
        let lines = [Line::new(1, Role::Default), Line::new(1, Role::Blocking)];
        for index in 0..3 * MAX_PENDING {
            let sender = sender.clone();
            queue.submit(
                &lines[index as usize % 2],
                Box::new(move || sender.send(index).unwrap()),
                None,
            );
        }
        queue.wait(&queue.ahead_of(&lines[0]));
        assert!(receiver.try_iter().eq(0..3 * MAX_PENDING));
        assert!(queue.unfinished(None).is_empty());
    }

    #[test]
    fn a_job_runs_with_nobody_waiting() {
        let (queue, (sender, receiver)) = (Queue::<Closure>::new(), channel());
        queue.submit(&Line::new(1, Role::Default), Box::new(move || sender.send(7).unwrap()), None);
        assert_eq!(receiver.recv(), Ok(7));
    }

    #[test]
    fn a_stuck_job_holds_up_only_what_depends_on_it() {
        let (queue, (release, released)) = (Queue::<Closure>::new(), channel());
        let [stuck, behind, free] = [(); 3].map(|()| Line::new(1, Role::NonBlocking));
        let first = queue.submit(&stuck, Box::new(move || released.recv().unwrap()), None);
        let second = queue.submit(&behind, Box::new(|| ()), Some(first.clone()));
        queue.wait(&[queue.submit(&free, Box::new(|| ()), None)]);
        assert!(!first.is_reached() && !second.is_reached());
        release.send(()).unwrap();
        queue.wait(&[second]);
        assert!(first.is_reached());
    }
}
