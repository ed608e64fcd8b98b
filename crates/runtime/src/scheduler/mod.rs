//! Runs the operations of all streams and graphs, each once its dependencies have finished.
//!
//! **One job has the turn at a time**, as a kernel already uses every core, and a fixed order makes
//! runs repeatable. `policy.rs` says which. A job that waits for a later one never keeps the turn:
//!
//! - A wait on a word of memory is not ready until the word passes its test. It takes no thread.
//! - A kernel whose blocks are all parked reports a stall. It goes behind the ready jobs, and its
//!   threads sleep until it has the turn again.
//! - A host function can block without a word, so it loses the turn if it is still running when a
//!   worker next looks. It then runs on beside the other jobs.
//!
//! **A thread that waits runs the jobs that it waits for**, so a launch followed by a wait wakes no
//! thread. Workers run the rest, and are started as they are needed. While jobs are arriving, one
//! worker looks in every [`TICK`], and takes only work that has lain there since its last look.

mod advance;
mod jobs;
mod policy;
#[cfg(test)]
mod tests;

use std::io;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use jobs::{Appended, Jobs};
pub(crate) use jobs::{GraphNode, Scope, SequencePoint};
use policy::Hold;
pub(crate) use softwarp_machine::{Role, StreamId};

use crate::lock;

/// How often an idle worker looks for work that nobody waits for, and at words that the host may
/// have written.
const TICK: Duration = Duration::from_micros(200);
/// How many looks without a new job send a worker to sleep.
const QUIET_TICKS: u32 = 2;
/// Further workers end when they have nothing to do.
const MAX_SLEEPING_WORKERS: usize = 2;
/// Host functions run on workers, and expect as much stack as a program's own thread has.
const WORKER_STACK: usize = 8 << 20;

/// What a job does. All but `run` are called under the scheduler's lock.
pub(crate) trait Task: Send + Sized + 'static {
    /// It has been given its place. Tasks hear this in the order of their submission.
    fn submitted(&self) {}
    /// Whether it must wait for something in memory before it starts.
    fn is_blocked(&self) -> bool;
    /// Whether it may wait for later jobs without calling [`Turn::stall`].
    fn may_block_unseen(&self) -> bool;
    /// Does the work. It must not unwind.
    fn run(self, turn: Turn<'_, Self>);
}

/// A running job's claim on the device.
pub(crate) struct Turn<'a, T> {
    scheduler: &'a Arc<Scheduler<T>>,
    job: SequencePoint,
}

impl<T: Task> Turn<'_, T> {
    /// Any thread of the job calls this when it may be waiting for another job. It returns once
    /// the jobs that are ready have had their turns.
    pub fn stall(&self) {
        self.scheduler.stall(self.job);
    }
}

/// The job that has the turn.
#[derive(Clone, Copy)]
struct Holder {
    job: SequencePoint,
    /// Whether a worker may take the turn away.
    is_revocable: bool,
}

struct State<T> {
    jobs: Jobs<T>,
    holder: Option<Holder>,
    /// How many turns have been given.
    turns: u64,
    /// How often a job has stalled.
    stalls: u64,
    /// Present under a seed.
    hold: Option<Hold>,
    /// The jobs that have started and not finished, with or without the turn.
    running: usize,
    /// Whether somebody is waiting for a worker, which should then not let a tick pass first.
    flush: bool,
    next_wait: u64,
    sleeping_waiters: usize,
    ticking_workers: usize,
    sleeping_workers: usize,
    /// Whether the last attempt to start a worker failed. Waiting threads then run any job.
    is_short_of_threads: bool,
    closed: bool,
}

impl<T: Task> State<T> {
    fn has_turn(&self, job: SequencePoint) -> bool {
        self.holder.is_some_and(|holder| holder.job == job)
    }

    /// Numbers a wait for `ends`, which lets work that is held back run until they are reached.
    fn begin_wait(&mut self, ends: &[SequencePoint]) -> u64 {
        let wait = self.next_wait;
        self.next_wait += 1;
        if let Some(hold) = &mut self.hold {
            hold.begin_wait(wait, ends);
        }
        wait
    }

    fn end_wait(&mut self, wait: u64) {
        if let Some(hold) = &mut self.hold {
            hold.end_wait(wait);
        }
    }

    /// Whether work is being held back. A job that has started may be waiting for any other.
    fn is_held(&self) -> bool {
        let applies = |hold: &Hold| hold.applies(|end| self.jobs.is_reached(end));
        self.hold.as_ref().is_some_and(applies) && self.running == 0
    }

    /// Gives the turn to a ready job. Returns its task for the caller to run, or if it had stalled,
    /// wakes its threads.
    fn give_turn(&mut self, job: SequencePoint) -> Option<T> {
        debug_assert!(self.holder.is_none());
        let task = self.jobs.take(job);
        let is_revocable = task.as_ref().is_some_and(T::may_block_unseen);
        self.holder = Some(Holder { job, is_revocable });
        self.turns += 1;
        self.flush = false;
        if let Some(resumed) = &self.jobs.get(job).resumed {
            resumed.notify_all();
        }
        task
    }

    /// If the turn is free, the job that should start now. A stalled job that comes first has
    /// threads of its own, so it simply gets the turn.
    fn next_to_start(&mut self) -> Option<SequencePoint> {
        if self.closed || self.holder.is_some() || self.is_held() {
            return None;
        }
        if self.jobs.ready.is_empty() && self.jobs.has_blocked() {
            self.jobs.poll_blocked();
        }
        let job = self.jobs.ready.choose(|_| true)?;
        if self.jobs.get(job).has_started() {
            self.give_turn(job);
            return None;
        }
        Some(job)
    }

    /// Whether there is work that no running job is certain to see to when it ends or stalls.
    fn needs_worker(&self) -> bool {
        let has_work = !self.jobs.ready.is_empty() || self.jobs.has_blocked();
        has_work && !self.closed && self.holder.is_none_or(|holder| holder.is_revocable)
    }
}

pub(crate) struct Scheduler<T> {
    state: Mutex<State<T>>,
    /// Idle workers wait here.
    work: Condvar,
    /// Threads that wait for jobs wait here.
    progress: Condvar,
    /// Hears why a worker could not be started. It must not call the scheduler.
    on_no_thread: Box<dyn Fn(&io::Error) + Send + Sync>,
}

type Guard<'a, T> = MutexGuard<'a, State<T>>;

fn sleep<'a, T>(on: &Condvar, state: Guard<'a, T>) -> Guard<'a, T> {
    on.wait(state).unwrap_or_else(PoisonError::into_inner)
}

/// Sleeps for a tick at most, and says whether a whole one passed.
fn tick<'a, T>(on: &Condvar, state: Guard<'a, T>) -> (Guard<'a, T>, bool) {
    let (state, wait) = on.wait_timeout(state, TICK).unwrap_or_else(PoisonError::into_inner);
    (state, wait.timed_out())
}

impl<T: Task> Scheduler<T> {
    /// With a `seed`, jobs run in another order, and later.
    pub fn new(
        seed: Option<u64>,
        on_no_thread: impl Fn(&io::Error) + Send + Sync + 'static,
    ) -> Arc<Self> {
        let state = State {
            jobs: Jobs::new(seed),
            holder: None,
            turns: 0,
            stalls: 0,
            hold: seed.map(|_| Hold::new()),
            running: 0,
            flush: false,
            next_wait: 0,
            sleeping_waiters: 0,
            ticking_workers: 0,
            sleeping_workers: 0,
            is_short_of_threads: false,
            closed: false,
        };
        Arc::new(Self {
            state: Mutex::new(state),
            work: Condvar::new(),
            progress: Condvar::new(),
            on_no_thread: Box::new(on_no_thread),
        })
    }

    /// Adds a job to the end of a stream, to start no sooner than `after`, and returns its end.
    pub fn submit(
        self: &Arc<Self>,
        stream: StreamId,
        task: T,
        after: Option<Scope>,
    ) -> SequencePoint {
        let mut state = lock(&self.state);
        let appended = state.jobs.append(stream, task, after);
        self.submitted(state, appended)
    }

    /// Likewise adds a graph, and `last` after all of it. Returns each node's end, and the whole's.
    pub fn submit_graph(
        self: &Arc<Self>,
        stream: StreamId,
        nodes: Vec<GraphNode<T>>,
        last: T,
        after: Option<SequencePoint>,
    ) -> (Vec<SequencePoint>, SequencePoint) {
        let mut state = lock(&self.state);
        let (ends, appended) = state.jobs.append_graph(stream, nodes, last, after);
        (ends, self.submitted(state, appended))
    }

    fn submitted(self: &Arc<Self>, mut state: Guard<'_, T>, appended: Appended) -> SequencePoint {
        if let Some(hold) = &mut state.hold {
            hold.note_activity();
        }
        self.wake_worker(&mut state);
        drop(state);
        if let Some(backlog) = appended.backlog {
            self.wait(Scope::Until(backlog));
        }
        appended.end
    }

    /// Whether a scope's work has all finished.
    pub fn is_done(&self, scope: Scope) -> bool {
        lock(&self.state).jobs.ends(scope).is_empty()
    }

    /// Likewise, for a program that asks. It is likely to ask again, so work starts at once.
    pub fn poll(self: &Arc<Self>, scope: Scope) -> bool {
        let mut state = lock(&self.state);
        if state.hold.is_some() {
            // The answer must not depend on how fast a worker is.
            drop(state);
            self.advance(scope);
            return self.is_done(scope);
        }
        let is_done = state.jobs.ends(scope).is_empty();
        if !is_done && state.next_to_start().is_some() {
            self.flush(&mut state);
        }
        is_done
    }

    /// Returns once the work that is now in a scope has finished, or the scheduler is closed.
    pub fn wait(self: &Arc<Self>, scope: Scope) {
        let mut state = lock(&self.state);
        let mut ends = state.jobs.ends(scope);
        let wait = state.begin_wait(&ends);
        state.jobs.mark_needed(&ends, wait);
        while let Some(&end) = ends.last().filter(|_| !state.closed) {
            if state.jobs.is_reached(end) {
                ends.pop();
                continue;
            }
            if let Some(job) = state.next_to_start() {
                // Any other job may never end unless this thread goes on, so it is a worker's.
                let is_needed = state.jobs.get(job).needed_by == Some(wait);
                if !is_needed {
                    self.flush(&mut state);
                }
                if is_needed || state.is_short_of_threads {
                    state = self.run(state, job);
                    continue;
                }
            }
            self.wake_worker(&mut state);
            state.jobs.get_mut(end).is_awaited = true;
            state.sleeping_waiters += 1;
            state = match state.is_short_of_threads {
                true => tick(&self.progress, state).0,
                false => sleep(&self.progress, state),
            };
            state.sleeping_waiters -= 1;
        }
        state.end_wait(wait);
        // This thread may have freed the turn, and now leaves the rest to others.
        if state.next_to_start().is_some() && state.sleeping_waiters > 0 {
            self.progress.notify_all();
        }
        self.wake_worker(&mut state);
    }

    /// Starts no more jobs, and waits up to `limit` for the running ones. Stalled ones go on.
    pub fn close(&self, limit: Duration) {
        let mut state = lock(&self.state);
        state.closed = true;
        while let Some(job) = state.jobs.ready.choose(|job| state.jobs.get(job).has_started()) {
            state.holder = None;
            state.give_turn(job);
        }
        self.work.notify_all();
        self.progress.notify_all();
        drop(self.progress.wait_timeout_while(state, limit, |state| state.running > 0));
    }

    /// Runs a ready job on this thread. The caller must then see that the turn is passed on.
    fn run<'a>(self: &'a Arc<Self>, mut state: Guard<'a, T>, job: SequencePoint) -> Guard<'a, T> {
        let task = state.give_turn(job).expect("the job has not started");
        state.running += 1;
        self.wake_worker(&mut state);
        drop(state);

        task.run(Turn { scheduler: self, job });

        let mut state = lock(&self.state);
        state.running -= 1;
        if state.has_turn(job) {
            state.holder = None;
        }
        let is_awaited = state.jobs.finish(job);
        let is_idle = state.running == 0 && state.jobs.ready.is_empty();
        if let Some(hold) = state.hold.as_mut().filter(|_| is_idle) {
            hold.restore();
        }
        if is_awaited || state.closed {
            self.progress.notify_all();
        }
        state
    }

    fn stall(self: &Arc<Self>, job: SequencePoint) {
        let mut state = lock(&self.state);
        state.stalls += 1;
        // Another of the job's threads may have given the turn up already.
        if state.has_turn(job) && !state.closed {
            state.jobs.poll_blocked();
            if state.jobs.ready.is_empty() {
                return;
            }
            state.holder = None;
            state.jobs.requeue(job);
            if state.next_to_start().is_some() {
                self.flush(&mut state);
                self.resume_if_nobody_can_start(&mut state);
            }
        }
        let resumed = state.jobs.get_mut(job).resumed.get_or_insert_default().clone();
        while !state.has_turn(job) && !state.closed {
            state = sleep(&resumed, state);
        }
    }

    /// With no thread for a new job, the stalled ones carry on, and try again at their next stall.
    fn resume_if_nobody_can_start(&self, state: &mut State<T>) {
        if state.is_short_of_threads && state.sleeping_waiters == 0 {
            let stalled = state.jobs.ready.choose(|job| state.jobs.get(job).has_started());
            state.give_turn(stalled.expect("the caller has just stalled"));
        }
    }

    /// Has a worker start the next job now.
    fn flush(self: &Arc<Self>, state: &mut State<T>) {
        if !state.flush && state.ticking_workers > 0 {
            self.work.notify_one();
        }
        state.flush = true;
        self.wake_worker(state);
    }

    /// Makes sure that some worker will look within a tick, if one is needed.
    fn wake_worker(self: &Arc<Self>, state: &mut State<T>) {
        if state.ticking_workers > 0 || !state.needs_worker() {
            return;
        }
        if state.sleeping_workers > 0 {
            self.work.notify_one();
            return;
        }
        let scheduler = self.clone();
        let thread = std::thread::Builder::new().name("softwarp-stream".into());
        match thread.stack_size(WORKER_STACK).spawn(move || scheduler.serve()) {
            // Until it runs, it counts as one that is about to look.
            Ok(_) => {
                state.ticking_workers += 1;
                state.is_short_of_threads = false;
            }
            Err(error) => {
                if !std::mem::replace(&mut state.is_short_of_threads, true) {
                    (self.on_no_thread)(&error);
                }
                self.progress.notify_all();
            }
        }
    }

    /// A worker's life.
    fn serve(self: Arc<Self>) {
        let mut state = lock(&self.state);
        state.ticking_workers -= 1;
        // Whether no other thread can be expected to start the next job.
        let mut is_overdue = false;
        let mut quiet_ticks = 0;
        while !state.closed {
            if let Some(job) = state.next_to_start()
                && (is_overdue || state.flush)
            {
                state = self.run(state, job);
                is_overdue = true;
                continue;
            }

            // This worker is free, so waiting threads need not run what is not theirs.
            state.is_short_of_threads = false;
            let is_needed = state.needs_worker();
            let is_held = is_needed && state.is_held();
            if let Some(hold) = state.hold.as_mut().filter(|_| is_held) {
                hold.note_idleness();
            }
            let turns = state.turns;
            let ticket = state.jobs.next_ticket();
            // Ticking on for a while spares the next submission the cost of waking a thread.
            if state.ticking_workers == 0 && (is_needed || quiet_ticks < QUIET_TICKS) {
                state.ticking_workers += 1;
                let (guard, is_whole_tick) = tick(&self.work, state);
                state = guard;
                state.ticking_workers -= 1;
                is_overdue = is_needed && is_whole_tick && state.turns == turns;
                quiet_ticks = match state.jobs.next_ticket() == ticket {
                    true => QUIET_TICKS.min(quiet_ticks + 1),
                    false => 0,
                };
            } else if state.sleeping_workers < MAX_SLEEPING_WORKERS {
                state.sleeping_workers += 1;
                state = sleep(&self.work, state);
                state.sleeping_workers -= 1;
                is_overdue = false;
                quiet_ticks = 0;
            } else {
                return;
            }
            if is_overdue && state.holder.is_some_and(|holder| holder.is_revocable) {
                state.holder = None;
            }
        }
    }
}
