//! Tells Linux's `perf` the names of compiled kernels.

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::OpenOptionsExt;

/// Adds a line to this process's perf map. `perf report` looks for it in `/tmp` alone.
pub fn announce(code: Range<usize>, name: &str) -> io::Result<()> {
    let path = format!("/tmp/perf-{}.map", std::process::id());
    let mut options = OpenOptions::new();
    // Another user may have put a link or a pipe there.
    options.append(true).create(true).mode(0o600).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
    let line = format!("{:x} {:x} {name}\n", code.start, code.len());
    let written = options.open(&path).and_then(|mut map| map.write_all(line.as_bytes()));
    written.map_err(|error| io::Error::other(format!("{path}: {error}")))
}
