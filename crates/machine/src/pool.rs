//! A pool of threads that join in whatever work is on offer.
//!
//! The thread that brings work does it too, so a small launch never waits for another thread to
//! wake. Helpers spin for a moment before they sleep, which keeps a run of short launches free of
//! system calls. On every thread, work has a stack of [`STACK_BYTES`] and the IEEE float mode.

use std::any::Any;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Condvar, Mutex, OnceLock, PoisonError};
use std::thread::{self, JoinHandle, Thread};
use std::time::{Duration, Instant};

use crate::{STACK_BYTES, isolate_from_host, lock, platform};

/// How long a thread spins for news before it sleeps.
const SPIN: Duration = Duration::from_micros(200);
/// The address space that glibc may reserve for a thread's heap.
const HEAP_BYTES: u64 = 64 << 20;

/// Work that several threads can do at once. A call returns when nothing is left to start.
type Work<'a> = dyn Fn() + Sync + 'a;

struct Job {
    /// Borrowed from the frame of `Pool::share`, which outlasts every call: see there.
    work: &'static Work<'static>,
    helping: AtomicUsize,
    owner: Thread,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

#[derive(Default)]
struct Offers {
    /// Each job, with the number of helpers that it still has use for.
    jobs: Vec<(Arc<Job>, usize)>,
    sleeping: usize,
    closed: bool,
}

#[derive(Default)]
struct Shared {
    offers: Mutex<Offers>,
    /// Counts the changes to `offers`, for helpers to spin on.
    news: AtomicU64,
    wake: Condvar,
}

/// The threads that run blocks and large copies. Several launches may use it at once.
pub struct Pool {
    threads: usize,
    shared: Arc<Shared>,
    /// Started on first use. The id is that of their process, since a fork has none of them.
    helpers: OnceLock<(u32, Vec<JoinHandle<()>>)>,
    /// Storage that earlier launches have finished with.
    pub(crate) spare_clusters: Mutex<Vec<Box<dyn Any + Send>>>,
}

/// Under `ulimit -v`, keeps the threads' stacks and heaps to a quarter of the limit. Half of it is
/// the device's memory, and a machine with many cores would else leave nothing for the program.
fn affordable(threads: usize) -> usize {
    let Some(limit) = platform::address_space_limit() else { return threads };
    let per_thread = STACK_BYTES as u64 + HEAP_BYTES;
    threads.min((limit / 4 / per_thread) as usize)
}

impl Pool {
    /// A pool in which up to `threads` threads work on one job, the caller among them.
    pub fn new(threads: usize) -> Self {
        Self {
            threads: affordable(threads).max(1),
            shared: Arc::default(),
            helpers: OnceLock::new(),
            spare_clusters: Mutex::default(),
        }
    }

    /// The number of threads that can work on one job.
    pub fn threads(&self) -> usize {
        self.threads
    }

    /// Calls `each` for `0..count`, on several threads, and waits for all.
    pub fn for_each(&self, count: usize, each: impl Fn(usize) + Sync) {
        let next = AtomicUsize::new(0);
        self.share(count, &|| {
            loop {
                let index = next.fetch_add(1, Ordering::Relaxed);
                if index >= count {
                    break;
                }
                each(index);
            }
        });
    }

    /// Calls `work` on this thread and on free ones, `threads` at most, and waits for every call.
    pub(crate) fn share(&self, threads: usize, work: &Work<'_>) {
        let wanted = threads.min(self.threads).saturating_sub(1);
        if wanted == 0 {
            return isolate_from_host(work);
        }
        self.helpers.get_or_init(|| self.start());
        // SAFETY: a helper calls `work` only while it is counted in `helping`, and is counted only
        // while the job is on offer. This function withdraws the offer and waits for the count to
        // fall to zero, even if `work` panics.
        let erased = unsafe { std::mem::transmute::<&Work<'_>, &'static Work<'static>>(work) };
        let job = Job {
            work: erased,
            helping: AtomicUsize::new(0),
            owner: thread::current(),
            panic: Mutex::default(),
        };
        let job = Arc::new(job);
        self.shared.offer(&job, wanted);
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| isolate_from_host(work)));
        self.shared.withdraw(&job);
        let finished = || job.helping.load(Ordering::Acquire) == 0;
        if !spin_until(finished) {
            while !finished() {
                thread::park();
            }
        }
        if let Some(payload) = outcome.err().or_else(|| lock(&job.panic).take()) {
            panic::resume_unwind(payload);
        }
    }

    /// Starts the helpers. If the system refuses some, the others do their share.
    fn start(&self) -> (u32, Vec<JoinHandle<()>>) {
        let spawn = |number| {
            let shared = Arc::clone(&self.shared);
            let builder =
                thread::Builder::new().name(format!("softwarp-{number}")).stack_size(STACK_BYTES);
            builder.spawn(move || platform::on_own_thread(|| shared.help())).ok()
        };
        (std::process::id(), (1..self.threads).map_while(spawn).collect())
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        let Some((process, helpers)) = self.helpers.take() else { return };
        if process != std::process::id() {
            return std::mem::forget(helpers);
        }
        lock(&self.shared.offers).closed = true;
        self.shared.news.fetch_add(1, Ordering::Release);
        self.shared.wake.notify_all();
        for helper in helpers {
            // Helpers catch their panics, so joining cannot fail.
            let _ = helper.join();
        }
    }
}

impl Shared {
    fn offer(&self, job: &Arc<Job>, wanted: usize) {
        let mut offers = lock(&self.offers);
        offers.jobs.push((Arc::clone(job), wanted));
        let sleeping = offers.sleeping;
        drop(offers);
        self.news.fetch_add(1, Ordering::Release);
        if sleeping > wanted {
            for _ in 0..wanted {
                self.wake.notify_one();
            }
        } else if sleeping > 0 {
            self.wake.notify_all();
        }
    }

    fn withdraw(&self, job: &Arc<Job>) {
        lock(&self.offers).jobs.retain(|(offered, _)| !Arc::ptr_eq(offered, job));
    }

    fn help(&self) {
        while let Some(job) = self.next_job() {
            if let Err(payload) = panic::catch_unwind(AssertUnwindSafe(job.work)) {
                *lock(&job.panic) = Some(payload);
            }
            if job.helping.fetch_sub(1, Ordering::Release) == 1 {
                job.owner.unpark();
            }
        }
    }

    /// Waits for a job and joins it. Returns nothing once the pool is closed.
    fn next_job(&self) -> Option<Arc<Job>> {
        let mut may_spin = true;
        loop {
            let seen = self.news.load(Ordering::Acquire);
            let mut offers = lock(&self.offers);
            if offers.closed {
                return None;
            }
            if let Some((job, wanted)) = offers.jobs.iter_mut().find(|(_, wanted)| *wanted > 0) {
                *wanted -= 1;
                job.helping.fetch_add(1, Ordering::Relaxed);
                return Some(Arc::clone(job));
            }
            if may_spin {
                drop(offers);
                may_spin = spin_until(|| self.news.load(Ordering::Acquire) != seen);
            } else {
                offers.sleeping += 1;
                self.wake.wait(offers).unwrap_or_else(PoisonError::into_inner).sleeping -= 1;
                may_spin = true;
            }
        }
    }
}

/// Spins for a moment until `done`, and says whether that came to pass.
pub fn spin_until(done: impl Fn() -> bool) -> bool {
    let mut began = None;
    loop {
        for _ in 0..64 {
            if done() {
                return true;
            }
            std::hint::spin_loop();
        }
        if began.get_or_insert_with(Instant::now).elapsed() > SPIN {
            return false;
        }
        // The thread that we wait for may need this core.
        thread::yield_now();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn jobs_from_several_threads_each_run_every_index_once() {
        let pool = Pool::new(4);
        let sums = |count: usize| {
            for _ in 0..200 {
                let sum = AtomicUsize::new(0);
                pool.for_each(count, |index| _ = sum.fetch_add(index + 1, Ordering::Relaxed));
                assert_eq!(sum.into_inner(), count * (count + 1) / 2);
            }
        };
        thread::scope(|scope| {
            for count in [0, 1, 3, 500] {
                scope.spawn(move || sums(count));
            }
        });
    }
}
