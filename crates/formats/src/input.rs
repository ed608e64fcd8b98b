//! Reading a file into memory as bytes or as text.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::limits::{self, MAX_ARRAY_BYTES, MAX_TEXT_BYTES};
use crate::{Error, Result};

const GZIP_MAGIC: &[u8] = &[0x1f, 0x8b];

/// Reads a whole file of at most `limit` bytes.
pub fn read_bytes(path: &Path, limit: u64) -> Result<Vec<u8>> {
    let read = || {
        let file = File::open(path)?;
        let metadata = file.metadata()?;
        if metadata.is_dir() {
            return Err(Error::invalid("this is a folder, not a file"));
        }
        let size = limits::check("the file's size in bytes", metadata.len().into(), limit)?;
        // A pipe or a device may never end.
        read_up_to(file, size, if metadata.is_file() { limit } else { limit.min(MAX_TEXT_BYTES) })
    };
    read().map_err(|error| error.in_file(path))
}

/// Reads a whole binary file of any size that an array may have.
pub(crate) fn read_binary<T>(path: &Path, parse: impl FnOnce(Vec<u8>) -> Result<T>) -> Result<T> {
    parse(read_bytes(path, MAX_ARRAY_BYTES)?).map_err(|error| error.in_file(path))
}

fn read_up_to(source: impl Read, expected: usize, limit: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    limits::reserve(&mut bytes, expected)?;
    source.take(limit.saturating_add(1)).read_to_end(&mut bytes)?;
    limits::check("the size in bytes", bytes.len() as u128, limit)?;
    Ok(bytes)
}

/// Reads a text file, which may be compressed with gzip. See [`decode_text`].
pub fn read_text(path: &Path) -> Result<String> {
    let read = || {
        let mut bytes = read_bytes(path, MAX_TEXT_BYTES)?;
        if bytes.starts_with(GZIP_MAGIC) {
            bytes = read_up_to(flate2::read::MultiGzDecoder::new(&bytes[..]), 0, MAX_TEXT_BYTES)?;
        }
        decode_text(&bytes)
    };
    read().map_err(|error| error.in_file(path))
}

/// Decodes UTF-8, or UTF-16 with a byte-order mark, and ends every line with `\n`.
///
/// Bytes of other encodings become U+FFFD, which is harmless in a comment or a title and an error
/// in a number.
pub fn decode_text(bytes: &[u8]) -> Result<String> {
    // A byte-order mark overrides the encoding that is named here.
    let (text, _, _) = encoding_rs::UTF_8.decode(bytes);
    if text.contains('\0') {
        return Err(Error::invalid(
            "the file holds zero bytes, so it is not text; if it is UTF-16, save it as UTF-8",
        ));
    }
    if !text.contains('\r') {
        return Ok(text.into_owned());
    }
    // Returns before a line feed are dropped, and any other is a line break of its own.
    let mut unix = String::with_capacity(text.len());
    for line in text.split_inclusive('\n') {
        match line.strip_suffix('\n') {
            Some(line) => unix.extend([&line.trim_end_matches('\r').replace('\r', "\n"), "\n"]),
            None => unix.push_str(&line.replace('\r', "\n")),
        }
    }
    Ok(unix)
}

/// The file's extension in lower case, looking through a final `.gz`.
pub fn extension(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let name = name.strip_suffix(".gz").unwrap_or(&name);
    name.rsplit_once('.').map_or("", |(_, extension)| extension).to_owned()
}
