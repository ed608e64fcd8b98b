//! Starts a compiler process that the host does not notice.
//!
//! - The host's `wait` and `SIGCHLD` handler never see it. It is started by a go-between that has
//!   no exit signal, and that exits at once, so the system's reaper adopts it.
//! - It holds none of the host's files and pipes, and is outside the host's process group, where
//!   Ctrl-C does not reach it.
//! - Like `posix_spawn`, this copies no page table and runs no `pthread_atfork` handler.

use std::ffi::{CString, OsStr, OsString, c_char, c_int, c_void};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::ptr::{null, null_mut};

use super::{protocol, server};

/// The running program's file, even if it has been deleted.
const THIS_PROGRAM: &str = "/proc/self/exe";
/// A part of every glibc that does nothing. The loader will take it for a program.
const EMPTY_PROGRAM: &str = "libutil.so.1";
/// Where the new process finds a shared library whose path `LD_PRELOAD` cannot hold.
const LIBRARY_DESCRIPTOR: RawFd = 3;

/// What to preload softwarp into, where it is part of a shared library.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Carrier {
    /// An empty program, so that none of the host's libraries is loaded and started.
    #[default]
    Empty,
    /// The host's program, for a library that needs symbols from it, as a Python extension does.
    Host,
}

/// A running compiler.
pub struct Process {
    pub socket: UnixStream,
    /// Its standard output and error. Neither end blocks.
    pub last_words: UnixStream,
    pub id: libc::pid_t,
    /// Whether it has become the host's child after all, as the host is itself the reaper.
    adopted: bool,
}

impl Process {
    /// Starts one. The caller has blocked all signals, since the go-between shares its memory.
    pub fn start(carrier: Carrier, _: &BlockedSignals) -> io::Result<Self> {
        let command = Command::new(carrier)?;
        let (socket, their_socket) = socket_pair()?;
        let (last_words, their_output) = socket_pair()?;
        enlarge_send_buffer(&socket);
        last_words.set_nonblocking(true)?;
        their_output.set_nonblocking(true)?;

        let mut descriptors = vec![their_socket.as_raw_fd()];
        descriptors.extend([their_output.as_raw_fd(); 2]);
        descriptors.extend(command.library.as_ref().map(File::as_raw_fd));
        let mut errand = Errand {
            program: command.program.as_ptr(),
            arguments: pointers(&command.arguments),
            environment: pointers(&command.environment),
            descriptors,
        };
        errand.run()?;
        let id = receive_id(&socket)?;
        // SAFETY: it asks after that one process, and has no other effect if it still runs.
        let adopted = unsafe { libc::waitpid(id, null_mut(), libc::WNOHANG) } == 0;
        Ok(Self { socket, last_words, id, adopted })
    }

    /// Waits for the process to end, if nobody else will.
    pub fn reap(&self) {
        if self.adopted {
            // SAFETY: it waits for that one process.
            unsafe { libc::waitpid(self.id, null_mut(), 0) };
        }
    }
}

/// Takes the new process's id, which the go-between has sent before its exit. It cannot simply store
/// it, as emulators run the go-between in a copy of the host's memory.
fn receive_id(mut socket: &UnixStream) -> io::Result<libc::pid_t> {
    let mut bytes = [0; size_of::<libc::pid_t>()];
    socket.set_nonblocking(true)?;
    socket.read_exact(&mut bytes)?;
    socket.set_nonblocking(false)?;
    Ok(libc::pid_t::from_ne_bytes(bytes))
}

/// Neither end is a standard descriptor, even if the host has closed those.
fn socket_pair() -> io::Result<(UnixStream, UnixStream)> {
    let (ours, theirs) = UnixStream::pair()?;
    Ok((ours.try_clone()?, theirs.try_clone()?))
}

/// Asks for room for the largest requests. The system grants what it allows.
fn enlarge_send_buffer(socket: &UnixStream) {
    let bytes: c_int = 4 << 20;
    let size = size_of_val(&bytes) as libc::socklen_t;
    let value = (&raw const bytes).cast();
    // SAFETY: the option takes an `int`.
    unsafe { libc::setsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_SNDBUF, value, size) };
}

fn pointers(strings: &[CString]) -> Vec<*const c_char> {
    strings.iter().map(|string| string.as_ptr()).chain([null()]).collect()
}

/// Whether a process with this id exists.
pub fn is_alive(id: libc::pid_t) -> bool {
    // SAFETY: signal 0 sends nothing.
    let status = unsafe { libc::kill(id, 0) };
    status == 0 || io::Error::last_os_error().raw_os_error() != Some(libc::ESRCH)
}

/// Whether the program is setuid, or has capabilities. The loader then ignores `LD_PRELOAD`.
pub fn is_privileged() -> bool {
    // SAFETY: it has no preconditions.
    unsafe { libc::getauxval(libc::AT_SECURE) != 0 }
}

/// Blocks all signals on this thread until it is dropped. Threads started meanwhile keep them so.
pub struct BlockedSignals(libc::sigset_t);

impl BlockedSignals {
    pub fn new() -> Self {
        // SAFETY: sets are plain data, and the calls only write to them.
        unsafe {
            let mut all = std::mem::zeroed();
            let mut before = std::mem::zeroed();
            libc::sigfillset(&raw mut all);
            libc::pthread_sigmask(libc::SIG_BLOCK, &raw const all, &raw mut before);
            Self(before)
        }
    }
}

impl Drop for BlockedSignals {
    fn drop(&mut self) {
        // SAFETY: this is the mask that the thread had.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &raw const self.0, null_mut()) };
    }
}

/// What to execute so that [`server::CONSTRUCTOR`] runs.
struct Command {
    program: CString,
    arguments: Vec<CString>,
    environment: Vec<CString>,
    /// To be passed as [`LIBRARY_DESCRIPTOR`].
    library: Option<File>,
}

impl Command {
    fn new(carrier: Carrier) -> io::Result<Self> {
        if is_privileged() {
            return Err(io::Error::other("the program has raised privileges"));
        }
        let maps = read_maps()?;
        // SAFETY: these have no preconditions.
        let [entry, loader] =
            [libc::AT_ENTRY, libc::AT_BASE].map(|key| unsafe { libc::getauxval(key) });
        let ours = mapped_file(&maps, own_address())?;
        let host = mapped_file(&maps, entry)?;
        // The kernel reports no loader if the host was started as `ld.so PROGRAM`.
        let started_by_loader = loader == 0;

        let mut program = PathBuf::from(THIS_PROGRAM);
        let mut arguments = vec![server::NAME.to_owned()];
        let is_shared_library = ours != host;
        if is_shared_library && carrier == Carrier::Empty {
            if !started_by_loader {
                program = mapped_file(&maps, loader)?;
            }
            arguments.push(c_string(empty_program(&maps))?);
        } else if started_by_loader {
            arguments.push(c_string(&host)?);
        }

        let marker = OsStr::from_bytes(server::MARKER.to_bytes());
        let for_host = format!("{}:{}", protocol::VERSION, std::process::id());
        let mut variables: Vec<(OsString, OsString)> = vec![(marker.into(), for_host.into())];
        // These three would bring the host's tools into the compiler.
        let is_inherited = |name: &OsStr| {
            !["LD_PRELOAD", "LD_AUDIT", "LD_DEBUG"].iter().any(|&dropped| name == dropped)
        };
        variables.extend(std::env::vars_os().filter(|(name, _)| is_inherited(name)));
        let mut library = None;
        if is_shared_library {
            // The loader would pass over a file that it cannot open, and run the carrier.
            let file = File::open(&ours)
                .map_err(|error| io::Error::other(format!("{}: {error}", ours.display())))?;
            let mut preload = ours.into_os_string();
            if preload.as_bytes().iter().any(|byte| b" :$".contains(byte)) {
                preload = format!("/proc/self/fd/{LIBRARY_DESCRIPTOR}").into();
                library = Some(file.try_clone()?);
            }
            variables.push(("LD_PRELOAD".into(), preload));
        }
        let environment = variables
            .into_iter()
            .map(|(name, value)| c_string([name, value].join(OsStr::new("="))))
            .collect::<io::Result<_>>()?;
        Ok(Self { program: c_string(program)?, arguments, environment, library })
    }
}

/// Finds [`EMPTY_PROGRAM`] beside the C library. Given the bare name, the loader would look only in
/// `ld.so.cache`, which a small container may lack.
fn empty_program(maps: &[u8]) -> PathBuf {
    #[cfg(target_env = "gnu")]
    // SAFETY: it has no preconditions.
    let in_c_library = unsafe { libc::gnu_get_libc_version() } as u64;
    #[cfg(not(target_env = "gnu"))]
    let in_c_library = libc::sysconf as *const () as u64;
    let beside = mapped_file(maps, in_c_library).map(|file| file.with_file_name(EMPTY_PROGRAM));
    beside.ok().filter(|path| path.is_file()).unwrap_or_else(|| EMPTY_PROGRAM.into())
}

fn c_string(text: impl Into<OsString>) -> io::Result<CString> {
    Ok(CString::new(text.into().into_vec())?)
}

/// The program or the shared library that holds this code.
pub fn own_file() -> io::Result<PathBuf> {
    mapped_file(&read_maps()?, own_address())
}

fn own_address() -> u64 {
    // Taking the constructor from its section also keeps the linker from dropping it.
    *std::hint::black_box(&server::CONSTRUCTOR) as usize as u64
}

fn read_maps() -> io::Result<Vec<u8>> {
    std::fs::read("/proc/self/maps")
        .map_err(|error| io::Error::other(format!("/proc/self/maps: {error}")))
}

/// The file that is mapped at an address, given the text of `/proc/self/maps`.
fn mapped_file(maps: &[u8], address: u64) -> io::Result<PathBuf> {
    let file_in = |line: &[u8]| {
        let range = str::from_utf8(line.split(|&byte| byte == b' ').next()?).ok()?;
        let (start, end) = range.split_once('-')?;
        let range = u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?;
        let path = &line[line.iter().position(|&byte| byte == b'/')?..];
        // After an upgrade the path leads to another file, which will check the protocol's version.
        let path = path.strip_suffix(b" (deleted)").unwrap_or(path);
        range.contains(&address).then(|| PathBuf::from(OsStr::from_bytes(path)))
    };
    maps.split(|&byte| byte == b'\n')
        .find_map(file_in)
        .ok_or_else(|| io::Error::other("the program's code is not mapped from a file"))
}

/// What the go-between is to do. All is made ready beforehand, as it must not allocate or lock.
struct Errand {
    program: *const c_char,
    arguments: Vec<*const c_char>,
    environment: Vec<*const c_char>,
    /// The descriptors that become 0, 1, 2 and perhaps 3. None of them is below 3 now.
    descriptors: Vec<RawFd>,
}

impl Errand {
    /// Runs the go-between to its end. Its status is 0, or an error number.
    fn run(&mut self) -> io::Result<()> {
        const STACK_BYTES: usize = 64 << 10;
        let mut stack = Vec::<u128>::with_capacity(STACK_BYTES / size_of::<u128>());
        let top = stack.spare_capacity_mut().as_mut_ptr_range().end;
        let errand: *mut Self = self;
        let start = |exit_signal| {
            let flags = libc::CLONE_VM | libc::CLONE_VFORK | exit_signal;
            // SAFETY: this thread sleeps until the go-between exits, so the errand and the stack
            // outlive it, and nothing else uses them or this thread's own storage meanwhile.
            unsafe { libc::clone(go_between, top.cast(), flags, errand.cast()) }
        };
        let mut id = start(0);
        if id < 0 && io::Error::last_os_error().raw_os_error() == Some(libc::EINVAL) {
            // QEMU knows no other exit signal.
            id = start(libc::SIGCHLD);
        }
        if id < 0 {
            return Err(io::Error::last_os_error());
        }
        let mut status = 0;
        // SAFETY: it waits for that one process.
        unsafe { libc::waitpid(id, &raw mut status, libc::__WALL) };
        match libc::WEXITSTATUS(status) {
            0 => Ok(()),
            number => Err(io::Error::from_raw_os_error(number)),
        }
    }
}

/// Shares the host's memory, but has its own copy of the table of descriptors.
extern "C" fn go_between(errand: *mut c_void) -> c_int {
    // SAFETY: `Errand::run` passes itself. These are all plain system calls, but for `posix_spawn`,
    // which neither allocates nor locks when it has no actions. The lists end with a null.
    unsafe {
        let errand = &*errand.cast::<Errand>();
        for (target, &source) in (0..).zip(&errand.descriptors) {
            libc::dup2(source, target);
            libc::fcntl(target, libc::F_SETFD, 0);
        }
        let first_unwanted = errand.descriptors.len() as c_int;
        if libc::syscall(libc::SYS_close_range, first_unwanted, c_int::MAX, 0) != 0 {
            // Linux before 5.9. The limit on descriptors may be a billion, far past any in use.
            let limit = libc::sysconf(libc::_SC_OPEN_MAX).clamp(1024, 1 << 16) as c_int;
            for descriptor in first_unwanted..limit {
                libc::close(descriptor);
            }
        }
        libc::setpgid(0, 0);
        let mut id = 0;
        let status = libc::posix_spawn(
            &raw mut id,
            errand.program,
            null(),
            null(),
            errand.arguments.as_ptr().cast(),
            errand.environment.as_ptr().cast(),
        );
        // Unlike `write`, this is no point at which the host's thread could be cancelled.
        libc::syscall(libc::SYS_write, libc::STDIN_FILENO, &raw const id, size_of_val(&id));
        status
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_file_at_an_address_is_found_whatever_its_name() {
        let maps = b"1000-2000 r-xp 00000000 fe:00 12   /a b/lib.so (deleted)\n\
                     2000-3000 rw-p 00000000 00:00 0\n\
                     3000-4000 r-xp 00000000 fe:00 13   /bin/program\n";
        assert_eq!(mapped_file(maps, 0x1fff).unwrap(), PathBuf::from("/a b/lib.so"));
        assert_eq!(mapped_file(maps, 0x3000).unwrap(), PathBuf::from("/bin/program"));
        assert!(mapped_file(maps, 0x2000).is_err());
    }
}
