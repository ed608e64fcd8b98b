//! Contexts: the streams, textures and heap that belong together, and share a fault.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use softwarp_machine::routine::Services;
use softwarp_machine::texture::TextureTable;
use softwarp_machine::{self as machine, FaultKind, StopReason};

use crate::capture::Capture;
use crate::scheduler::{Role, Scope};
use crate::{
    CaptureError, DeviceRuntime, Error, Image, ManagedVariables, MemoryKind, Module, Notice,
    Runtime, Stream, limits, lock,
};

const DEFAULT_PRINTF_SIZE: u64 = 1 << 20;

/// A size that a program may change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    /// Each thread's stack.
    Stack,
    /// The buffer of `printf`. It is only remembered, as output is passed on after each launch.
    Printf,
    /// The heap of `malloc`.
    Heap,
}

/// One user of the device.
pub struct Context {
    id: u64,
    runtime: Arc<Runtime>,
    /// What all its launches have in common.
    pub(crate) template: machine::Launch,
    /// How many launches have started.
    pub(crate) launches: AtomicU64,
    /// What serves its kernels' calls of CUDA's device runtime. Only the C interfaces have one.
    pub device_runtime: OnceLock<DeviceRuntime>,
    textures: Mutex<TextureTable>,
    /// Whether that table was ever asked for. Until then, a launch need not lock it.
    has_used_textures: AtomicBool,
    stack_size: AtomicU64,
    printf_size: AtomicU64,
    /// Whether `fault` holds one, to ask without a lock.
    failed: AtomicBool,
    fault: Mutex<Option<Error>>,
    /// For each of its streams that is capturing, the capture and the stream's role.
    pub(crate) captures: Mutex<Vec<(Arc<Capture>, Role)>>,
    /// Whether any capture has ever begun. Until then, no call need lock that list.
    pub(crate) has_captured: AtomicBool,
}

impl Context {
    /// A context with nothing in it.
    pub fn new(runtime: &Arc<Runtime>) -> Arc<Self> {
        let id = runtime.fresh_id();
        let mut template =
            machine::Launch::new(runtime.memory().clone(), [1; 3], [1; 3], Vec::new());
        template.services = Arc::new(Services::new(runtime.simd()));
        template.multiprocessors = runtime.multiprocessors();
        runtime.register_stop(&template.stop);
        Arc::new(Self {
            id,
            runtime: runtime.clone(),
            stack_size: AtomicU64::new(template.stack_size.into()),
            template,
            launches: AtomicU64::new(0),
            device_runtime: OnceLock::new(),
            textures: Mutex::default(),
            has_used_textures: AtomicBool::new(false),
            printf_size: AtomicU64::new(DEFAULT_PRINTF_SIZE),
            failed: AtomicBool::new(false),
            fault: Mutex::default(),
            captures: Mutex::default(),
            has_captured: AtomicBool::new(false),
        })
    }

    /// A number that no other context has.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// The runtime that it belongs to.
    pub fn runtime(&self) -> &Arc<Runtime> {
        &self.runtime
    }

    /// The stream that takes turns with all blocking ones. Every call gives the same stream, in a
    /// new wrapper.
    pub fn default_stream(self: &Arc<Self>) -> Arc<Stream> {
        Stream::with_id(self, Role::Default, self.id)
    }

    /// Gives an image's variables their memory and first values.
    pub fn load(self: &Arc<Self>, image: Arc<Image>) -> Result<Arc<Module>, Error> {
        self.load_sharing(image, ManagedVariables::new(&self.runtime))
    }

    /// Likewise, with managed variables that other modules of the same image may have too.
    pub fn load_sharing(
        self: &Arc<Self>,
        image: Arc<Image>,
        managed: Arc<ManagedVariables>,
    ) -> Result<Arc<Module>, Error> {
        self.check()?;
        Module::new(self, image, managed)
    }

    /// Allocates memory, which holds whatever was there before.
    pub fn alloc(&self, bytes: u64, kind: MemoryKind) -> Result<u64, Error> {
        self.check()?;
        Ok(self.runtime.memory().allocate(bytes, kind)?)
    }

    /// Frees memory once the context's work is done, even after a fault.
    pub fn free(&self, address: u64) -> Result<(), Error> {
        self.finish();
        self.runtime.memory().free(address)?;
        Ok(())
    }

    /// The textures and surfaces. A change shows in launches that are submitted after it.
    pub fn textures(&self) -> MutexGuard<'_, TextureTable> {
        self.has_used_textures.store(true, Ordering::Release);
        lock(&self.textures)
    }

    /// The textures as they are now, unless there have never been any.
    pub(crate) fn snapshot_textures(&self) -> Option<TextureTable> {
        self.has_used_textures.load(Ordering::Acquire).then(|| lock(&self.textures).clone())
    }

    /// Waits for all streams, and returns the fault if there is one.
    pub fn synchronize(&self) -> Result<(), Error> {
        self.invalidate_captures(CaptureError::Unsupported, |_| true)?;
        self.finish();
        self.check()
    }

    /// Waits for all streams.
    pub fn finish(&self) {
        self.runtime.wait(Scope::Context(self.id));
    }

    /// Waits for all streams, and throws away their captures, which would keep the context alive.
    pub fn close(&self) {
        let captures = std::mem::take(&mut *lock(&self.captures));
        for (capture, _) in captures.iter() {
            drop(capture.end());
        }
        self.finish();
    }

    /// The fault, if there has been one. Until it is cleared, streams skip their work.
    pub fn check(&self) -> Result<(), Error> {
        if self.has_failed() { lock(&self.fault).clone().map_or(Ok(()), Err) } else { Ok(()) }
    }

    /// Waits for all streams, then clears the fault and returns it. Memory and modules stay.
    pub fn recover(&self) -> Option<Error> {
        self.finish();
        let mut fault = lock(&self.fault);
        self.template.stop.clear();
        self.failed.store(false, Ordering::Release);
        fault.take()
    }

    /// A limit's value in bytes.
    pub fn limit(&self, limit: Limit) -> u64 {
        match limit {
            Limit::Stack => self.stack_size.load(Ordering::Relaxed),
            Limit::Printf => self.printf_size.load(Ordering::Relaxed),
            Limit::Heap => self.template.services.heap_size(),
        }
    }

    /// Changes a limit for later launches.
    pub fn set_limit(&self, limit: Limit, bytes: u64) -> Result<(), Error> {
        match limit {
            Limit::Stack if bytes > limits::MAX_STACK => {
                return Err(Error::InvalidValue("a stack may have 512 KiB"));
            }
            Limit::Stack => self.stack_size.store(bytes.next_multiple_of(16), Ordering::Relaxed),
            Limit::Printf => self.printf_size.store(bytes, Ordering::Relaxed),
            Limit::Heap => {
                let free = self.runtime.memory().available();
                if bytes > free {
                    return Err(machine::MemoryError::OutOfMemory { requested: bytes, free }.into());
                }
                self.finish();
                if !self.template.services.set_heap_size(bytes) {
                    return Err(Error::InvalidValue(
                        "the heap's size cannot change once a kernel has used it",
                    ));
                }
            }
        }
        Ok(())
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.failed.load(Ordering::Acquire)
    }

    pub(crate) fn is_stopping(&self) -> bool {
        self.template.stop.is_raised()
    }

    /// Runs work of many launches, all within the time limit of one.
    pub(crate) fn timed(&self, run: impl FnOnce() -> Result<(), Error>) -> Result<(), Error> {
        self.runtime.within_limit(&self.template.stop, run)
    }

    /// Fails as a kernel called `name` would, if kernels have been asked to stop.
    pub(crate) fn check_stop(&self, name: &str) -> Result<(), Error> {
        match self.template.stop.reason() {
            Some(reason) => Err(machine::Fault::of_launch(name, FaultKind::Stopped(reason)).into()),
            None => Ok(()),
        }
    }

    /// Keeps the first fault. A kernel that was only stopped by another's fault leaves the place to
    /// that one.
    pub(crate) fn fail(&self, error: Error) {
        let stopped = |error: &Error, why| match error {
            Error::Fault(fault) => fault.kind == FaultKind::Stopped(why),
            _ => false,
        };
        let mut fault = lock(&self.fault);
        if fault.as_ref().is_some_and(|first| !stopped(first, StopReason::Fault)) {
            return;
        }
        *fault = Some(error.clone());
        self.failed.store(true, Ordering::Release);
        drop(fault);
        if let Some(monitor) = self.runtime.monitor() {
            monitor.count_failure();
        }
        let asked_for =
            matches!(error, Error::Interrupted) || stopped(&error, StopReason::Interrupted);
        if !asked_for && !stopped(&error, StopReason::Fault) {
            self.runtime.tell(Notice::Failed(&error));
        }
    }

    /// Invalidates the captures of the streams whose role passes a test, and fails if there are
    /// any.
    pub(crate) fn invalidate_captures(
        &self,
        why: CaptureError,
        affected: impl Fn(Role) -> bool,
    ) -> Result<(), Error> {
        if !self.has_captured.load(Ordering::Acquire) {
            return Ok(());
        }
        let mut outcome = Ok(());
        for (capture, _) in lock(&self.captures).iter().filter(|(_, role)| affected(*role)) {
            outcome = Err(capture.invalidate(why));
        }
        outcome
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        self.template.services.release_heap(self.runtime.memory());
    }
}
