//! The LLVM in PyPI's `llvmlite`, which `pip install softwarp` brings along.
//!
//! Its library hides LLVM's C API, and its own C functions change from release to release. Its
//! Python interface is documented, so the compiler process runs [`SCRIPT`] as a child.
//!
//! A message is a line that ends with a length, and then that many bytes. A request's line starts
//! with the processor and its features, and a reply's with `ready`, `object` or `error`.

use std::ffi::{CStr, OsStr};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use softwarp_machine::Simd;

use super::{recipe, server};
use crate::Error;

pub const SCRIPT: &str = include_str!("llvmlite.py");

/// Where the library lies within a folder of Python packages.
const LIBRARY: &str = "llvmlite/binding/libllvmlite.so";

/// Whether a path names llvmlite's library, and not a libLLVM.
pub fn is_library(path: &Path) -> bool {
    path.ends_with(LIBRARY)
}

/// Finds the library in a Python installation or environment, given the folder above its `bin`.
pub fn find_in(prefix: &Path) -> Option<PathBuf> {
    let pythons = std::fs::read_dir(prefix.join("lib")).ok()?.flatten();
    pythons
        .filter(|entry| entry.file_name().as_bytes().starts_with(b"python3"))
        // The second is Debian's name.
        .flat_map(|entry| ["site-packages", "dist-packages"].map(|name| entry.path().join(name)))
        .map(|packages| packages.join(LIBRARY))
        .filter(|library| library.is_file())
        .max()
}

/// The Python that a folder such as `PREFIX/lib/python3.12/site-packages` belongs to. llvmlite is
/// built for none in particular, so the one on `PATH` does where that is missing.
fn python_for(packages: &Path) -> PathBuf {
    let own = || {
        let version = packages.parent()?;
        let python = version.parent()?.with_file_name("bin").join(version.file_name()?);
        python.is_file().then_some(python)
    };
    own().unwrap_or_else(|| "python3".into())
}

fn argument(text: &CStr) -> &OsStr {
    OsStr::from_bytes(text.to_bytes())
}

/// The script, running.
pub struct Llvmlite {
    child: Child,
    /// Its standard input and output.
    socket: BufReader<UnixStream>,
    /// Its standard error, where LLVM's warnings go. Neither end blocks.
    messages: UnixStream,
}

impl Llvmlite {
    /// Starts the script with a library for which [`is_library`] holds, and waits until it is ready.
    pub fn load(library: &Path) -> Result<Self, Error> {
        let failed = |reason| Error::Unloadable { path: library.to_owned(), reason };
        let depth = Path::new(LIBRARY).components().count();
        let packages = library.ancestors().nth(depth).expect("the path ends with `LIBRARY`");
        let python = python_for(packages);
        let mut script = Self::start(&python, packages)
            .map_err(|error| failed(format!("{}: {error}", python.display())))?;
        match script.read_reply() {
            Ok(_) => Ok(script),
            // A traceback ends with its cause.
            Err(_) => Err(failed(script.last_words().lines().last().unwrap_or("").to_owned())),
        }
    }

    fn start(python: &Path, packages: &Path) -> io::Result<Self> {
        let (socket, their_socket) = UnixStream::pair()?;
        let (messages, their_messages) = UnixStream::pair()?;
        messages.set_nonblocking(true)?;
        their_messages.set_nonblocking(true)?;

        let mut command = Command::new(python);
        // Isolated, and without `site`: none of the user's variables, packages or start-up files.
        command.args(["-I", "-S", "-c", SCRIPT]).arg(packages).arg(argument(recipe::TRIPLE));
        command.arg(recipe::OPTIMISATION_LEVEL.to_string()).args(recipe::OPTIONS.map(argument));
        // These two have made this process a compiler, and would do the same to Python.
        command.env_remove(argument(server::MARKER)).env_remove("LD_PRELOAD");
        command.stdin(OwnedFd::from(their_socket.try_clone()?));
        command.stdout(OwnedFd::from(their_socket));
        command.stderr(OwnedFd::from(their_messages));
        // SAFETY: the hook makes one system call, which touches no memory.
        unsafe {
            command.pre_exec(|| {
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
                Ok(())
            })
        };
        Ok(Self { child: command.spawn()?, socket: BufReader::new(socket), messages })
    }

    /// Compiles a module's text to an ELF object. If the script dies, so does this process, and the
    /// host recovers as from any crash of LLVM.
    pub fn compile(&mut self, text: &str, simd: Simd) -> Result<Vec<u8>, Error> {
        let Ok((kind, body)) = self.request(text, simd) else {
            let _ = io::stderr().write_all(self.last_words().as_bytes());
            server::exit(1);
        };
        if recipe::warns_of_frame(&self.take_messages()) {
            return Err(Error::FrameTooLarge);
        }
        match kind.as_str() {
            "object" => Ok(body),
            _ => Err(Error::Internal(String::from_utf8_lossy(&body).into_owned())),
        }
    }

    fn request(&mut self, text: &str, simd: Simd) -> io::Result<(String, Vec<u8>)> {
        let (processor, features) = recipe::processor(simd);
        let [processor, features] = [processor, features].map(CStr::to_string_lossy);
        write!(self.socket.get_mut(), "{processor} {features} {}\n{text}", text.len())?;
        self.read_reply()
    }

    fn read_reply(&mut self) -> io::Result<(String, Vec<u8>)> {
        let mut line = String::new();
        self.socket.read_line(&mut line)?;
        let (kind, length) = line.trim_end().split_once(' ').ok_or(io::ErrorKind::InvalidData)?;
        let mut body = vec![0; length.parse().map_err(io::Error::other)?];
        self.socket.read_exact(&mut body)?;
        Ok((kind.to_owned(), body))
    }

    fn take_messages(&mut self) -> String {
        let mut bytes = Vec::new();
        // The read ends with an error when there is no more, and keeps what came before.
        let _ = self.messages.read_to_end(&mut bytes);
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// Waits for a script that has failed. It has no last words only if it was killed.
    fn last_words(&mut self) -> String {
        let _ = self.socket.get_ref().shutdown(std::net::Shutdown::Both);
        let status = self.child.wait();
        let words = self.take_messages();
        match status {
            Ok(status) if words.is_empty() && status.signal() != Some(libc::SIGKILL) => {
                format!("Python ended with {status}")
            }
            _ => words,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_environment_gives_its_library_and_its_own_python() {
        let prefix = tempfile::tempdir().unwrap();
        let create = |name: &str| {
            let path = prefix.path().join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(&path, "").unwrap();
            path
        };
        create("lib/python3.12/site-packages/numpy/__init__.py");
        assert_eq!(find_in(prefix.path()), None);
        let library = create("lib/python3.12/site-packages/llvmlite/binding/libllvmlite.so");
        assert_eq!(find_in(prefix.path()), Some(library));

        let packages = prefix.path().join("lib/python3.12/site-packages");
        assert_eq!(python_for(&packages), Path::new("python3"));
        let python = create("bin/python3.12");
        assert_eq!(python_for(&packages), python);
    }
}
