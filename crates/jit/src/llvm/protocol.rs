//! What the host and a compiler process say to each other, over a Unix socket.
//!
//! The host sends [`Request`]s, and the compiler answers each in turn. A message is a count of
//! fields, and then each field as its length and its bytes.

use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use softwarp_machine::Simd;

use crate::Error;

/// Both sides must have the same. They differ if softwarp is upgraded while a program runs.
pub const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), "/1");

/// A module to compile.
pub struct Request {
    /// The libLLVM files to try, best first.
    pub libraries: Arc<[PathBuf]>,
    pub simd: Simd,
    /// The cache's folder, if the object is to be kept.
    pub cache: Option<PathBuf>,
    /// The hash of the text and of how it is to be compiled.
    pub digest: u128,
    pub text: String,
}

/// A compiled module.
#[derive(Clone, Debug)]
pub struct Object {
    /// An ELF file.
    pub bytes: Vec<u8>,
    /// The libLLVM that made it.
    pub library: PathBuf,
    /// How long that took.
    pub time: Duration,
}

/// The answer to a [`Request`].
pub type Reply = Result<Object, Error>;

impl Request {
    pub fn encode(&self) -> Vec<u8> {
        let digest = self.digest.to_le_bytes();
        let cache = self.cache.as_ref().map_or(&[][..], |folder| folder.as_os_str().as_bytes());
        // A request that fits the socket's buffer arrives even if the host exits at once.
        let module = lz4_flex::compress_prepend_size(self.text.as_bytes());
        let mut fields = vec![self.simd.name().as_bytes(), cache, &digest, &module];
        fields.extend(self.libraries.iter().map(|path| path.as_os_str().as_bytes()));
        encode(&fields)
    }

    pub fn read(socket: &UnixStream) -> io::Result<Self> {
        let fields = read_fields(socket)?;
        let [simd, cache, digest, module, libraries @ ..] = &fields[..] else {
            return Err(malformed());
        };
        Ok(Self {
            libraries: libraries.iter().map(|library| path(library)).collect(),
            simd: Simd::from_name(&text(simd)).ok_or_else(malformed)?,
            cache: (!cache.is_empty()).then(|| path(cache)),
            digest: number(digest)?,
            text: text(&lz4_flex::decompress_size_prepended(module).map_err(|_| malformed())?),
        })
    }
}

pub fn encode_reply(reply: &Reply) -> Vec<u8> {
    match reply {
        Ok(Object { bytes, library, time }) => encode(&[
            b"object",
            bytes,
            library.as_os_str().as_bytes(),
            &time.as_nanos().to_le_bytes(),
        ]),
        Err(Error::Unloadable { path, reason }) => {
            encode(&[b"unloadable", path.as_os_str().as_bytes(), reason.as_bytes()])
        }
        Err(Error::FrameTooLarge) => encode(&[b"frame"]),
        Err(Error::Internal(message)) => encode(&[b"internal", message.as_bytes()]),
        Err(other) => encode(&[b"internal", other.to_string().as_bytes()]),
    }
}

pub fn read_reply(socket: &UnixStream) -> io::Result<Reply> {
    let fields = read_fields(socket)?;
    let fields: Vec<&[u8]> = fields.iter().map(Vec::as_slice).collect();
    Ok(match fields[..] {
        [b"object", bytes, library, nanoseconds] => Ok(Object {
            bytes: bytes.to_vec(),
            library: path(library),
            time: Duration::from_nanos(number(nanoseconds)? as u64),
        }),
        [b"unloadable", library, reason] => {
            Err(Error::Unloadable { path: path(library), reason: text(reason) })
        }
        [b"frame"] => Err(Error::FrameTooLarge),
        [b"internal", message] => Err(Error::Internal(text(message))),
        _ => return Err(malformed()),
    })
}

/// Waits up to `limit` for a message, or for the other side to close. Says whether either came.
pub fn wait_for_message(socket: &UnixStream, limit: Duration) -> bool {
    let mut interest = libc::pollfd { fd: socket.as_raw_fd(), events: libc::POLLIN, revents: 0 };
    // SAFETY: `interest` is one valid entry.
    unsafe { libc::poll(&raw mut interest, 1, limit.as_millis() as libc::c_int) > 0 }
}

fn encode(fields: &[&[u8]]) -> Vec<u8> {
    let mut message = (fields.len() as u32).to_le_bytes().to_vec();
    for field in fields {
        message.extend_from_slice(&(field.len() as u32).to_le_bytes());
        message.extend_from_slice(field);
    }
    message
}

fn read_fields(mut socket: &UnixStream) -> io::Result<Vec<Vec<u8>>> {
    let mut fields = Vec::new();
    for _ in 0..read_length(socket)? {
        let mut field = vec![0; read_length(socket)?];
        socket.read_exact(&mut field)?;
        fields.push(field);
    }
    Ok(fields)
}

fn read_length(mut socket: &UnixStream) -> io::Result<usize> {
    let mut bytes = [0; 4];
    socket.read_exact(&mut bytes)?;
    Ok(u32::from_le_bytes(bytes) as usize)
}

fn path(field: &[u8]) -> PathBuf {
    OsStr::from_bytes(field).into()
}

fn text(field: &[u8]) -> String {
    String::from_utf8_lossy(field).into_owned()
}

fn number(field: &[u8]) -> io::Result<u128> {
    field.try_into().map(u128::from_le_bytes).map_err(|_| malformed())
}

fn malformed() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "a malformed message")
}
