//! The connection to the front end, and what all the launches of a runtime share.
//!
//! A thread of its own reads the socket. It sets breakpoints and takes Ctrl-C at any time, and passes
//! all else to the launch that has stopped.

use std::io::{self, BufReader};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use softwarp_lower::Image;
use softwarp_machine::{Stop, StopReason, isolate_from_host, lock};

use crate::breakpoints::{self, Table};
use crate::protocol::{self, Breakpoint, FromAgent, ThreadId, ToAgent};
use crate::snapshot::Budget;
use crate::symbols::Unit;

/// After Ctrl-C, how long a launch at full speed has to end by itself, or the next one to begin.
const GRACE: Duration = Duration::from_millis(300);
const POLL: Duration = Duration::from_millis(5);

/// Takes what kernels have printed.
type Print = dyn Fn(&[u8]) + Send + Sync;

/// The debugger, within the debugged process.
pub struct Agent {
    socket: Mutex<UnixStream>,
    /// Whichever launch has stopped holds this.
    pub(crate) orders: Mutex<Receiver<ToAgent>>,
    units: Mutex<Vec<Arc<Unit>>>,
    pub(crate) table: Mutex<Table>,
    pub(crate) launches: AtomicU64,
    pub(crate) activity: Mutex<Activity>,
    /// Raised by Ctrl-C, and lowered by the next stop.
    pub(crate) is_interrupted: AtomicBool,
    findings: Mutex<Vec<Finding>>,
    pub(crate) has_findings: AtomicBool,
    pub(crate) budget: Mutex<Budget>,
    pub(crate) print: Box<Print>,
}

/// The launches that have begun and not ended.
#[derive(Default)]
pub(crate) struct Activity {
    pub traced: usize,
    pub fast: Vec<FastLaunch>,
}

pub(crate) struct FastLaunch {
    pub number: u64,
    pub stop: Arc<Stop>,
    /// Whether there is a copy of memory to run it again from.
    pub can_repeat: bool,
    /// Whether we have raised its flag.
    pub is_interrupted: bool,
}

/// What the checker has found in a launch.
pub(crate) struct Finding {
    pub text: String,
    pub thread: Option<ThreadId>,
    kernel: String,
}

impl Agent {
    /// Connects to `softwarp debug`, and waits for its breakpoints. From then on, the process ends
    /// if that does.
    ///
    /// # Errors
    /// Nobody listens at `path`, or no thread can be started.
    pub fn connect(
        path: &Path,
        print: impl Fn(&[u8]) + Send + Sync + 'static,
    ) -> io::Result<Arc<Self>> {
        let socket = UnixStream::connect(path)?;
        let mut reader = BufReader::new(socket.try_clone()?);
        let (sender, orders) = channel();
        let agent = Arc::new(Self {
            socket: Mutex::new(socket),
            orders: Mutex::new(orders),
            units: Mutex::default(),
            table: Mutex::default(),
            launches: AtomicU64::new(0),
            activity: Mutex::default(),
            is_interrupted: AtomicBool::new(false),
            findings: Mutex::default(),
            has_findings: AtomicBool::new(false),
            budget: Mutex::default(),
            print: Box::new(print),
        });
        agent.take(protocol::receive(&mut reader)?, &sender);
        let weak = Arc::downgrade(&agent);
        let thread = std::thread::Builder::new().name("softwarp-debug".into());
        thread.spawn(move || listen(reader, &weak, &sender))?;
        Ok(agent)
    }

    /// Binds the breakpoints in an image that has just been loaded.
    pub fn load(&self, image: &Image) {
        let units = self.units_of(image);
        let entries = lock(&self.table).entries.clone();
        for entry in entries {
            self.announce(&entry.breakpoint, &units);
        }
    }

    /// Stops the launch that the checker has just found something in.
    pub fn found(&self, kernel: &str, text: String, thread: Option<ThreadId>) {
        let mut findings = lock(&self.findings);
        findings.push(Finding { text, thread, kernel: kernel.to_owned() });
        self.has_findings.store(true, Relaxed);
    }

    /// The new findings in a kernel. The others are not at any thread, and only the checker tells them.
    pub(crate) fn take_findings(&self, kernel: &str) -> Vec<Finding> {
        let mut findings = lock(&self.findings);
        self.has_findings.store(false, Relaxed);
        findings.drain(..).filter(|finding| finding.kernel == kernel).collect()
    }

    /// The unit of each module of an image.
    pub(crate) fn units_of(&self, image: &Image) -> Vec<Arc<Unit>> {
        let mut units = lock(&self.units);
        // The program has unloaded a module that nothing else holds.
        units.retain(|unit| Arc::strong_count(&unit.module) > 1);
        let mut unit_of = |module| {
            let known = units.iter().position(|unit| Arc::ptr_eq(&unit.module, module));
            let index = known.unwrap_or_else(|| {
                units.push(Arc::new(Unit::new(Arc::clone(module))));
                units.len() - 1
            });
            units[index].clone()
        };
        image.modules().iter().map(&mut unit_of).collect()
    }

    pub(crate) fn send(&self, message: &FromAgent) {
        // If the front end has gone, the thread that listens ends the process.
        let _ = protocol::send(&*lock(&self.socket), message);
    }

    pub(crate) fn note(&self, text: String) {
        self.send(&FromAgent::Note(text));
    }

    fn take(&self, message: ToAgent, stopped: &Sender<ToAgent>) {
        match message {
            ToAgent::Breakpoints(list) => {
                let added = lock(&self.table).replace(list);
                let units = lock(&self.units).clone();
                for breakpoint in added {
                    self.announce(&breakpoint, &units);
                }
                self.send(&FromAgent::Ready);
            }
            ToAgent::Interrupt => self.interrupt(),
            order => stopped.send(order).expect("the agent holds the receiver"),
        }
    }

    /// Tells the front end where a breakpoint has code in these units, if it has any.
    fn announce(&self, breakpoint: &Breakpoint, units: &[Arc<Unit>]) {
        for unit in units {
            let sites = isolate_from_host(|| breakpoints::bind(unit, &breakpoint.target));
            if let Some(site) = sites.first() {
                self.send(&FromAgent::Bound(breakpoint.id, site.line(unit)));
            }
        }
    }

    fn interrupt(&self) {
        let is_repeated = self.is_interrupted.swap(true, Relaxed);
        // A traced launch sees the flag by itself, and any launch that begins now is traced.
        let is_taken =
            |activity: &Activity| activity.traced > 0 || !self.is_interrupted.load(Relaxed);
        let start = Instant::now();
        while !is_taken(&lock(&self.activity)) && start.elapsed() < GRACE {
            std::thread::sleep(POLL);
        }
        let mut activity = lock(&self.activity);
        if is_taken(&activity) {
            return;
        }
        match activity.fast.last_mut() {
            None => {
                self.is_interrupted.store(false, Relaxed);
                self.send(&FromAgent::Idle);
            }
            Some(launch) if launch.can_repeat || is_repeated => {
                launch.is_interrupted = true;
                launch.stop.raise(StopReason::Interrupted);
            }
            Some(_) => self.note(
                "A launch is running at full speed, and could not be taken up again if it were \
                 stopped. The next one will stop. Interrupt again to give this one up."
                    .to_owned(),
            ),
        }
    }
}

fn listen(mut reader: BufReader<UnixStream>, agent: &Weak<Agent>, stopped: &Sender<ToAgent>) {
    loop {
        let message = protocol::receive(&mut reader);
        let Some(agent) = agent.upgrade() else { return };
        match message {
            Ok(message) => agent.take(message, stopped),
            // The front end has gone. Exit handlers would wait for a stopped launch.
            Err(_) => signal_hook::low_level::exit(1),
        }
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        // This ends the thread that listens.
        let _ = lock(&self.socket).shutdown(Shutdown::Both);
    }
}
