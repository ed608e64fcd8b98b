//! The compiler process.
//!
//! A library has no program of its own to start. So [`super::spawn`] loads the file that holds this
//! code into a new process, with [`MARKER`] set, and a constructor takes that process over before
//! any `main`. The socket to the host is its standard input.
//!
//! The main thread reads requests and watches the host. A second thread compiles. When the host has
//! gone, the jobs in hand are finished for the cache's sake, for [`LINGER`] at most.

use std::ffi::{CStr, c_int};
use std::fs::File;
use std::io::{self, Write};
use std::mem::ManuallyDrop;
use std::os::fd::FromRawFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use super::api::Llvm;
use super::llvmlite::{self, Llvmlite};
use super::protocol::{self, Object, Reply, Request};
use super::spawn::is_alive;
use crate::Error;
use crate::cache::{Cache, Key};

/// The variable that makes a process a compiler: the protocol's version, a colon, the host's id.
pub const MARKER: &CStr = c"SOFTWARP_COMPILER_FOR";
/// What `ps` and `top` call the process.
pub const NAME: &CStr = c"softwarp-llvm";

/// How long the process may outlive its host.
const LINGER: Duration = Duration::from_secs(30);
/// How often it looks whether it should end.
const TICK: Duration = Duration::from_millis(100);
/// LLVM recurses.
const STACK_BYTES: usize = 64 << 20;

/// The priority puts it before the program's own constructors.
#[used]
#[cfg_attr(target_os = "linux", unsafe(link_section = ".init_array.00101"))]
pub static CONSTRUCTOR: extern "C" fn() = take_over;

/// Whether the object being compiled would be of no use without the host: it cannot be cached, or
/// another process is compiling it too.
static ONLY_FOR_HOST: AtomicBool = AtomicBool::new(false);

extern "C" fn take_over() {
    // SAFETY: the name is a C string, and so is the value, if there is one.
    let marker = unsafe {
        let value = libc::getenv(MARKER.as_ptr());
        if value.is_null() {
            return;
        }
        CStr::from_ptr(value).to_string_lossy()
    };
    if let Err(error) = serve(&marker) {
        let _ = writeln!(io::stderr(), "{error}");
        exit(1);
    }
    exit(0);
}

/// Ends the process without the exit handlers, which belong to a program that never started.
pub fn exit(status: c_int) -> ! {
    // SAFETY: it has no preconditions.
    unsafe { libc::_exit(status) }
}

fn serve(marker: &str) -> io::Result<()> {
    // Whoever sets the marker chooses a library to load, which a setuid program must not allow.
    if super::spawn::is_privileged() {
        return Err(io::Error::other("a program with raised privileges cannot be the compiler"));
    }
    let host = marker
        .strip_prefix(protocol::VERSION)
        .and_then(|rest| rest.strip_prefix(':')?.parse().ok())
        .ok_or_else(|| io::Error::other("softwarp has been replaced since the program started"))?;
    prepare_process();

    // SAFETY: the host made this descriptor a socket, and it is never closed.
    let socket = ManuallyDrop::new(unsafe { UnixStream::from_raw_fd(libc::STDIN_FILENO) });
    socket.set_read_timeout(Some(LINGER))?;
    let replies = socket.try_clone()?;
    let (requests, queue) = mpsc::channel();
    thread::Builder::new().stack_size(STACK_BYTES).spawn(move || {
        let outcome = std::panic::catch_unwind(move || compile_all(&queue, &replies));
        exit(outcome.is_err().into());
    })?;

    // The socket alone does not tell that the host has gone, since its forks hold the socket too.
    loop {
        if protocol::wait_for_message(&socket, TICK) {
            let Ok(request) = Request::read(&socket) else { break };
            requests.send(request).map_err(io::Error::other)?;
        } else if !is_alive(host) {
            break;
        }
    }

    // The other thread now ends the process when it runs out of work.
    drop(requests);
    let deadline = Instant::now() + LINGER;
    while Instant::now() < deadline && !ONLY_FOR_HOST.load(Ordering::Relaxed) {
        thread::sleep(TICK);
    }
    Ok(())
}

/// Undoes what was inherited from the host, and makes a crash known to it.
fn prepare_process() {
    /// The host tells a crash from a kill by whether there are last words.
    extern "C" fn crashed(_: c_int) {
        const LAST_WORDS: &[u8] = b"it stopped on a fatal signal\n";
        // SAFETY: the length is the text's, and `write` may be called in a signal handler.
        unsafe { libc::write(libc::STDERR_FILENO, LAST_WORDS.as_ptr().cast(), LAST_WORDS.len()) };
        exit(1);
    }
    // SAFETY: this is the process's only thread, and the handler is safe at any moment.
    unsafe {
        #[cfg(target_os = "linux")]
        libc::prctl(libc::PR_SET_NAME, NAME.as_ptr());
        libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
        for signal in [libc::SIGABRT, libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE] {
            libc::signal(signal, crashed as *const () as libc::sighandler_t);
        }
        // A host that has gone, or a limit on the size of files, then only fails the write.
        libc::signal(libc::SIGPIPE, libc::SIG_IGN);
        libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
        libc::signal(libc::SIGTERM, libc::SIG_DFL);
        let mut none = std::mem::zeroed();
        libc::sigemptyset(&raw mut none);
        libc::pthread_sigmask(libc::SIG_SETMASK, &raw const none, std::ptr::null_mut());
    }
}

fn compile_all(queue: &Receiver<Request>, mut replies: &UnixStream) {
    let mut loaded = None;
    for request in queue {
        let cache = request.cache.clone().map(Cache::new);
        let claim: Option<File> = cache.as_ref().and_then(|cache| cache.claim(request.digest));
        ONLY_FOR_HOST.store(claim.is_none(), Ordering::Relaxed);

        // The host sends a process only requests that name the same libraries.
        let reply = match loaded.get_or_insert_with(|| load_first(&request.libraries)) {
            Ok(compiler) => compiler.compile(&request, cache.as_ref()),
            Err(error) => Err(error.clone()),
        };
        ONLY_FOR_HOST.store(false, Ordering::Relaxed);
        // If the host has gone, the object is still in the cache for its next run.
        let _ = replies.write_all(&protocol::encode_reply(&reply));
    }
}

/// The two ways to an LLVM.
enum Binding {
    C(Box<Llvm>),
    Python(Llvmlite),
}

impl Binding {
    fn load(library: &Path) -> Result<Self, Error> {
        if llvmlite::is_library(library) {
            Ok(Self::Python(Llvmlite::load(library)?))
        } else {
            Ok(Self::C(Box::new(Llvm::load(library)?)))
        }
    }

    fn compile(&mut self, request: &Request) -> Result<Vec<u8>, Error> {
        match self {
            Self::C(llvm) => llvm.compile(&request.text, request.simd),
            Self::Python(llvm) => llvm.compile(&request.text, request.simd),
        }
    }
}

/// A loaded LLVM.
struct Compiler {
    llvm: Binding,
    library: PathBuf,
    /// What the cache knows the library by, as it was when it was loaded.
    stamp: Option<u128>,
}

/// Loads the first library that will. The error is that of the best.
fn load_first(libraries: &[PathBuf]) -> Result<Compiler, Error> {
    let mut first_error = None;
    for library in libraries {
        let stamp = super::find::stamp(library);
        match Binding::load(library) {
            Ok(llvm) => {
                // Nothing relative is left to open, and the host's folder may be unmounted.
                let _ = std::env::set_current_dir("/");
                return Ok(Compiler { llvm, library: library.clone(), stamp });
            }
            Err(error) => first_error = first_error.or(Some(error)),
        }
    }
    Err(first_error.unwrap_or(Error::NotFound))
}

impl Compiler {
    fn compile(&mut self, request: &Request, cache: Option<&Cache>) -> Reply {
        let start = Instant::now();
        let entry = cache.zip(self.stamp.map(|library| Key { digest: request.digest, library }));
        // Another process may have compiled it while this request was in the queue.
        let bytes = match entry.and_then(|(cache, key)| cache.read(key)) {
            Some(bytes) => bytes,
            None => {
                let bytes = self.llvm.compile(request)?;
                if let Some((cache, key)) = entry {
                    cache.write(key, &bytes);
                }
                bytes
            }
        };
        Ok(Object { bytes, library: self.library.clone(), time: start.elapsed() })
    }
}
