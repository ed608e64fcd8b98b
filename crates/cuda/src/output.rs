//! All that the library writes: what kernels print, and on standard error, what a code alone would
//! leave a mystery.

use std::collections::BTreeSet;
use std::io::Write;
use std::sync::{LazyLock, Mutex};

use softwarp_runtime::{Notice, Settings, lock};

/// After this many different messages, a program that keeps failing has been told enough.
const MAX_MESSAGES: usize = 100;

/// Whether `SOFTWARP_LOG` is on. Tracing starts before the driver does.
pub(crate) fn is_tracing() -> bool {
    static ON: LazyLock<bool> =
        LazyLock::new(|| Settings::from_env().is_ok_and(|settings| settings.log));
    *ON
}

/// Whether the program was started by `softwarp exec`, or in the environment that `softwarp env`
/// prints.
pub(crate) fn is_under_exec() -> bool {
    static UNDER: LazyLock<bool> =
        LazyLock::new(|| std::env::var_os("SOFTWARP_LIBRARIES").is_some());
    *UNDER
}

/// Writes a message in one piece, so that those of several threads or processes do not mix.
pub(crate) fn say(message: &str) {
    // There is nobody to tell that standard error is closed.
    let _ = std::io::stderr().write_all(format!("softwarp: {}\n", message.trim_end()).as_bytes());
}

pub(crate) fn say_once(message: &str) {
    static SAID: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    let mut said = lock(&SAID);
    if said.len() < MAX_MESSAGES && said.insert(message.to_owned()) {
        say(message);
    }
}

pub(crate) fn notice(notice: Notice<'_>) {
    match notice {
        Notice::Printed(bytes) => print(bytes),
        other => say(&other.to_string()),
    }
}

/// Goes through C's `stdout`, to stay in order with what the program itself has printed.
fn print(bytes: &[u8]) {
    unsafe extern "C" {
        #[cfg_attr(target_vendor = "apple", link_name = "__stdoutp")]
        static mut stdout: *mut libc::FILE;
    }
    // SAFETY: the C library keeps `stdout` valid and locks it, and the length is the slice's.
    unsafe {
        libc::fwrite(bytes.as_ptr().cast(), 1, bytes.len(), stdout);
        libc::fflush(stdout);
    }
}
