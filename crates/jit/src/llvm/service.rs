//! The host's side: one service for the whole process, which shares jobs among a few compilers.
//!
//! A job goes to its compiler at once and waits in that process's queue, so it still reaches the
//! cache if the host exits. A compiler works in order, so when one dies, the oldest unanswered job
//! is the one that it was working on. That job gets one more try; the others lose nothing.
//!
//! Nothing here is run at exit, and nothing but [`Job::wait`] waits for a compiler.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::net::Shutdown;
use std::num::NonZero;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use softwarp_machine::lock;

use super::protocol::{self, Reply, Request};
use super::spawn::{BlockedSignals, Carrier, Process, is_alive};
use crate::{Error, Warn};

/// With this many jobs unanswered, the service is busy.
const MAX_PENDING: usize = 64;
/// A compiler with nothing to do for this long is let go, with its 100 MB.
const IDLE: Duration = Duration::from_secs(5);
/// How much of a dead compiler's output goes into a message.
const MAX_LAST_WORDS: usize = 300;

/// A compilation that has been asked for.
pub struct Job {
    /// The kernel's name, for a warning.
    name: String,
    libraries: Arc<[PathBuf]>,
    /// The encoded [`Request`].
    message: Vec<u8>,
    warn: Warn,
    /// The process that asked. In a fork of it, no reply will come.
    host: u32,
    /// Whether a compiler has died over it.
    retried: AtomicBool,
    reply: Mutex<Option<Reply>>,
    replied: Condvar,
}

impl Job {
    /// Takes the reply, if it comes within `limit`.
    pub fn wait(&self, limit: Duration) -> Option<Reply> {
        if self.host != std::process::id() {
            return Some(Err(Error::Killed));
        }
        let waited =
            self.replied.wait_timeout_while(lock(&self.reply), limit, |reply| reply.is_none());
        waited.unwrap_or_else(PoisonError::into_inner).0.take()
    }

    /// Takes the reply, if it has come.
    pub fn poll(&self) -> Option<Reply> {
        self.reply.try_lock().ok()?.take()
    }

    fn finish(&self, reply: Reply) {
        *lock(&self.reply) = Some(reply);
        self.replied.notify_all();
    }
}

/// The compilers of one host process.
pub struct Service {
    host: u32,
    max_workers: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    workers: Vec<Worker>,
    carrier: Carrier,
}

/// A compiler process, with a thread that reads from it and one that writes to it.
struct Worker {
    process: Arc<Process>,
    libraries: Arc<[PathBuf]>,
    /// The unanswered jobs, oldest first.
    jobs: VecDeque<Arc<Job>>,
    /// To the writing thread: a job, and how many bytes of its message are sent already.
    backlog: Sender<(Arc<Job>, usize)>,
    /// How many jobs that thread has yet to finish writing.
    backlog_length: Arc<AtomicUsize>,
}

impl Service {
    /// This process's service.
    ///
    /// A fork inherits its parent's, without the threads and perhaps locked for ever. So it leaves
    /// that one alone and makes its own, which is why no lock guards the pointer.
    pub fn get() -> &'static Self {
        static CURRENT: AtomicPtr<Service> = AtomicPtr::new(std::ptr::null_mut());
        loop {
            let seen = CURRENT.load(Ordering::Acquire);
            // SAFETY: the pointer is null, or to a service that is never freed.
            let current = unsafe { seen.as_ref() };
            if let Some(service) = current.filter(|service| service.host == std::process::id()) {
                return service;
            }
            // Two at least, so that one long compilation does not hold up all the short ones.
            let cores = thread::available_parallelism().map_or(1, NonZero::get);
            let fresh = Box::into_raw(Box::new(Self::new((cores / 2).clamp(2, 4))));
            // A thread that loses the race leaks a few words.
            let _ = CURRENT.compare_exchange(seen, fresh, Ordering::AcqRel, Ordering::Acquire);
        }
    }

    pub(super) fn new(max_workers: usize) -> Self {
        Self { host: std::process::id(), max_workers, state: Mutex::default() }
    }

    /// Whether so many jobs are pending that one which can wait should not be added.
    pub fn is_busy(&self) -> bool {
        let state = lock(&self.state);
        state.workers.iter().map(|worker| worker.jobs.len()).sum::<usize>() >= MAX_PENDING
    }

    /// Hands a request to a compiler, and starts one if need be. `warn` hears if that one dies.
    pub fn submit(&'static self, name: &str, request: &Request, warn: Warn) -> Arc<Job> {
        let job = Arc::new(Job {
            name: name.to_owned(),
            libraries: request.libraries.clone(),
            message: request.encode(),
            warn,
            host: self.host,
            retried: AtomicBool::new(false),
            reply: Mutex::new(None),
            replied: Condvar::new(),
        });
        self.assign(&job);
        job
    }

    /// The ids of the compiler processes.
    #[cfg(test)]
    pub(super) fn processes(&self) -> Vec<libc::pid_t> {
        lock(&self.state).workers.iter().map(|worker| worker.process.id).collect()
    }

    fn assign(&'static self, job: &Arc<Job>) {
        let mut state = lock(&self.state);
        let suits = |worker: &Worker| worker.libraries == job.libraries;
        let suitable = || state.workers.iter().filter(|worker| suits(worker));
        let mut start_error = None;
        if suitable().count() < self.max_workers && suitable().all(|worker| worker.load() > 0) {
            match self.start_worker(state.carrier, &job.libraries) {
                Ok(worker) => state.workers.push(worker),
                Err(error) => start_error = Some(error),
            }
        }
        let suitable = state.workers.iter_mut().filter(|worker| suits(worker));
        match (suitable.min_by_key(|worker| worker.load()), start_error) {
            (Some(worker), _) => worker.send(job),
            (None, Some(error)) => job.finish(Err(Error::NoProcess(error.to_string()))),
            (None, None) => unreachable!("a worker is started if there is none"),
        }
    }

    fn start_worker(
        &'static self,
        carrier: Carrier,
        libraries: &Arc<[PathBuf]>,
    ) -> io::Result<Worker> {
        // The two threads keep signals blocked, so the host's handlers never run on them.
        let blocked = BlockedSignals::new();
        let process = Arc::new(Process::start(carrier, &blocked)?);
        let (backlog, to_write) = mpsc::channel();
        let backlog_length = Arc::new(AtomicUsize::new(0));
        thread::Builder::new().name("softwarp-send".into()).spawn({
            let process = process.clone();
            let backlog_length = backlog_length.clone();
            move || write_backlog(&process.socket, &to_write, &backlog_length)
        })?;
        thread::Builder::new().name("softwarp-recv".into()).spawn({
            let process = process.clone();
            move || self.attend(&process, carrier)
        })?;
        let libraries = libraries.clone();
        Ok(Worker { process, libraries, jobs: VecDeque::new(), backlog, backlog_length })
    }

    /// Passes on a compiler's replies until it dies or is let go.
    fn attend(&'static self, process: &Arc<Process>, carrier: Carrier) {
        let unanswered = loop {
            let has_news = protocol::wait_for_message(&process.socket, IDLE);
            let reply = has_news.then(|| protocol::read_reply(&process.socket));
            let mut state = lock(&self.state);
            let is_ours = |worker: &Worker| Arc::ptr_eq(&worker.process, process);
            let Some(index) = state.workers.iter().position(is_ours) else {
                unreachable!("only its own thread removes a worker");
            };
            let jobs = &mut state.workers[index].jobs;
            match reply {
                Some(Ok(reply)) => {
                    if let Some(job) = jobs.pop_front() {
                        job.finish(reply);
                    }
                }
                // Silence: it is still at work. If the host forked just as the compiler started,
                // the fork holds the other end of the socket, and a death is silent too.
                None if !jobs.is_empty() && is_alive(process.id) => {}
                None | Some(Err(_)) => break state.workers.remove(index).jobs,
            }
        };
        // Unlike closing, this also ends the connection for the host's forks.
        let _ = process.socket.shutdown(Shutdown::Both);
        self.recover(unanswered, last_words(process), carrier);
        process.reap();
    }

    /// Finds a new home for the jobs of a compiler that has died.
    fn recover(
        &'static self,
        mut jobs: VecDeque<Arc<Job>>,
        last_words: Option<String>,
        carrier: Carrier,
    ) {
        let needs_host = last_words.as_ref().is_some_and(|said| said.contains("undefined symbol"));
        if needs_host && carrier == Carrier::Empty {
            // It never started, through no fault of any job.
            lock(&self.state).carrier = Carrier::Host;
        } else if let Some(job) = jobs.pop_front() {
            let error = last_words.map_or(Error::Killed, Error::Crashed);
            if job.retried.swap(true, Ordering::Relaxed) {
                job.finish(Err(error));
            } else {
                (job.warn)(&format!("warning: `{}` is compiled again, as {error}", job.name));
                jobs.push_back(job);
            }
        }
        for job in &jobs {
            self.assign(job);
        }
    }
}

impl Worker {
    /// The bytes of the requests that it has yet to answer.
    fn load(&self) -> usize {
        self.jobs.iter().map(|job| job.message.len()).sum()
    }

    /// Sends what the socket takes at once, so that it arrives even if the host exits now. The rest
    /// is left to the writing thread.
    fn send(&mut self, job: &Arc<Job>) {
        self.jobs.push_back(job.clone());
        let mut sent = 0;
        if self.backlog_length.load(Ordering::Acquire) == 0 {
            sent = send_some(&self.process.socket, &job.message, libc::MSG_DONTWAIT).unwrap_or(0);
        }
        if sent < job.message.len() {
            self.backlog_length.fetch_add(1, Ordering::Relaxed);
            // The thread lives as long as this sender.
            let _ = self.backlog.send((job.clone(), sent));
        }
    }
}

fn write_backlog(socket: &UnixStream, backlog: &Receiver<(Arc<Job>, usize)>, length: &AtomicUsize) {
    for (job, mut sent) in backlog {
        while sent < job.message.len() {
            match send_some(socket, &job.message[sent..], 0) {
                Ok(count) => sent += count,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(_) => {
                    // Half a message is of no use. The reading thread sees the end, and recovers.
                    let _ = socket.shutdown(Shutdown::Both);
                    break;
                }
            }
        }
        length.fetch_sub(1, Ordering::Release);
    }
}

/// Like `write`, but a dead compiler raises no `SIGPIPE` in the host.
fn send_some(socket: &UnixStream, bytes: &[u8], flags: libc::c_int) -> io::Result<usize> {
    let flags = flags | libc::MSG_NOSIGNAL;
    // SAFETY: the length is the slice's.
    let count =
        unsafe { libc::send(socket.as_raw_fd(), bytes.as_ptr().cast(), bytes.len(), flags) };
    usize::try_from(count).map_err(|_| io::Error::last_os_error())
}

/// The first line that a dead compiler wrote. One that was killed wrote none.
fn last_words(process: &Process) -> Option<String> {
    let mut bytes = Vec::new();
    // What was read before an error is kept.
    let _ = (&process.last_words).read_to_end(&mut bytes);
    let text = String::from_utf8_lossy(&bytes);
    let line = text.lines().find(|line| !line.trim().is_empty())?;
    Some(line.chars().take(MAX_LAST_WORDS).collect())
}
