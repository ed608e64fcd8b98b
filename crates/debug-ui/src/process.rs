//! The debugged program, which runs under `softwarp exec` or `softwarp run` in a session of its own.
//!
//! So the terminal's Ctrl-C reaches only the debugger, the program can still read the terminal, and
//! one signal reaches all that it starts.

#![allow(unsafe_code)]

use std::ffi::OsString;
use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};
use std::sync::mpsc::{Sender, channel};
use std::time::Duration;

use softwarp_debug::protocol::VARIABLE;

use crate::debugger::{Event, Signal};

/// How long the last output may take, once the program has ended.
const LAST_OUTPUT: Duration = Duration::from_secs(1);

/// The process group of the program that is running, or 0.
static GROUP: AtomicI32 = AtomicI32::new(0);

/// What to debug.
#[derive(Clone, Debug, Default)]
pub struct Program {
    /// The arguments of `softwarp` that run it, from `exec` or `run` on.
    pub words: Vec<OsString>,
    /// A file that may hold its PTX, so that breakpoints can be bound before it runs.
    pub file: PathBuf,
    /// Its working folder, if that is not ours.
    pub folder: Option<PathBuf>,
    /// Variables to set or, with no value, to remove.
    pub variables: Vec<(String, Option<String>)>,
}

/// What the program's standard streams are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Streams {
    Inherited,
    /// Our input is a script of commands, which the program must not take.
    NoInput,
    /// Its output comes as [`Event::Output`].
    Captured,
}

/// Starts the program. [`Signal::Exited`] follows when it has ended, with all that it started.
pub(crate) fn start(
    program: &Program,
    socket: &Path,
    streams: Streams,
    signals: &Sender<Signal>,
) -> io::Result<()> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(&program.words);
    for (name, value) in &program.variables {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    command.env(VARIABLE, socket);
    if let Some(folder) = &program.folder {
        command.current_dir(folder);
    }
    if streams != Streams::Inherited {
        command.stdin(Stdio::null());
    }
    if streams == Streams::Captured {
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
    }
    // SAFETY: both calls are safe between `fork` and `exec`, and change only the child.
    unsafe {
        command.pre_exec(|| {
            libc::setsid();
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
            Ok(())
        });
    }
    let mut child = command.spawn()?;
    GROUP.store(child.id() as i32, Relaxed);

    // The channel closes when both streams have.
    let (open, closed) = channel::<()>();
    if let Some((output, errors)) = child.stdout.take().zip(child.stderr.take()) {
        pass_on(output, "stdout", signals.clone(), open.clone());
        pass_on(errors, "stderr", signals.clone(), open.clone());
    }
    drop(open);
    let signals = signals.clone();
    std::thread::spawn(move || {
        let status = child.wait().expect("nothing else waits for the child");
        signal(libc::SIGKILL);
        GROUP.store(0, Relaxed);
        let _ = closed.recv_timeout(LAST_OUTPUT);
        let _ = signals.send(Signal::Exited(status));
    });
    Ok(())
}

/// Sends a signal to the program, if one is running, and to all that it has started.
pub(crate) fn signal(number: i32) {
    let group = GROUP.load(Relaxed);
    if group != 0 {
        // SAFETY: `killpg` has no preconditions.
        unsafe { libc::killpg(group, number) };
    }
}

fn pass_on(
    mut stream: impl Read + Send + 'static,
    name: &'static str,
    signals: Sender<Signal>,
    open: Sender<()>,
) {
    std::thread::spawn(move || {
        let mut pending = Vec::new();
        let mut buffer = [0; 1 << 14];
        while let Ok(count @ 1..) = stream.read(&mut buffer) {
            pending.extend(&buffer[..count]);
            // A character that the read has cut in two waits for its rest.
            let whole = match std::str::from_utf8(&pending) {
                Err(error) if error.error_len().is_none() => error.valid_up_to(),
                _ => pending.len(),
            };
            let text = String::from_utf8_lossy(&pending[..whole]).into_owned();
            pending.drain(..whole);
            let _ = signals.send(Signal::Event(Event::Output(name, text)));
        }
        drop(open);
    });
}
