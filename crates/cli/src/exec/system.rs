//! What `exec` needs of the operating system beyond the standard library.

#![allow(unsafe_code)]

use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};

use libc::{SIGALRM, SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, c_int, sigset_t};

const PASSED_ON: [c_int; 7] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGALRM, SIGUSR1, SIGUSR2];

pub(super) fn user() -> u32 {
    // SAFETY: `geteuid` has no preconditions.
    unsafe { libc::geteuid() }
}

fn set_of(signals: impl IntoIterator<Item = c_int>) -> sigset_t {
    // SAFETY: a set is plain data, and these calls only write to it.
    unsafe {
        let mut set = std::mem::zeroed();
        libc::sigemptyset(&raw mut set);
        for signal in signals {
            libc::sigaddset(&raw mut set, signal);
        }
        set
    }
}

/// Changes the thread's mask of signals, and returns what it was.
fn mask(how: c_int, set: &sigset_t) -> sigset_t {
    let mut old = set_of([]);
    // SAFETY: both sets are valid.
    unsafe { libc::pthread_sigmask(how, set, &raw mut old) };
    old
}

/// Runs a command to its end, and passes on the signals that are sent to this process, which has
/// one thread. They stay blocked afterwards, so that a second Ctrl-C does not cost the results.
pub(super) fn supervise(command: &mut Command) -> io::Result<ExitStatus> {
    let awaited = set_of(PASSED_ON.into_iter().chain([SIGCHLD]));
    let inherited = mask(libc::SIG_BLOCK, &awaited);
    // SAFETY: the default action is always valid. Were the signal ignored, the child's status
    // would be thrown away.
    unsafe { libc::signal(SIGCHLD, libc::SIG_DFL) };
    let restore = move || {
        mask(libc::SIG_SETMASK, &inherited);
        Ok(())
    };
    // SAFETY: setting the mask is safe between `fork` and `exec`.
    let mut child = unsafe { command.pre_exec(restore) }.spawn()?;
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        // SAFETY: the information is plain data for the call to fill, and the child's id is still
        // its own, as nothing has waited for it.
        unsafe {
            let mut information: libc::siginfo_t = std::mem::zeroed();
            let signal = libc::sigwaitinfo(&raw const awaited, &raw mut information);
            // The terminal's keys reach the child by themselves.
            let from_keyboard =
                information.si_code == libc::SI_KERNEL && matches!(signal, SIGINT | SIGQUIT);
            if PASSED_ON.contains(&signal) && !from_keyboard {
                libc::kill(child.id() as libc::pid_t, signal);
            }
        }
    }
}

/// Ends this process as the command ended: by the same signal, or with the status returned.
pub(super) fn end_as(status: ExitStatus) -> u8 {
    let Some(signal) = status.signal() else {
        return status.code().expect("no signal ended it, so it exited") as u8;
    };
    // SAFETY: these only change how this process dies. A core file of ours would overwrite the
    // command's.
    unsafe {
        libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
        libc::signal(signal, libc::SIG_DFL);
        mask(libc::SIG_UNBLOCK, &set_of([signal]));
        libc::raise(signal);
    }
    128 + signal as u8
}
