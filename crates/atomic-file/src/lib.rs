//! Internal to softwarp: writing a file whole or not at all.
//!
//! It is apart from `softwarp-formats` so that the checker, which lives in other people's
//! processes, brings no decoders.

#![cfg_attr(
    not(test),
    warn(clippy::panic, clippy::unwrap_used, clippy::print_stdout, clippy::print_stderr)
)]
#![forbid(unsafe_code)]

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

/// A file that appears under its name only at [`commit`](Self::commit). Dropped earlier, it leaves
/// nothing behind.
#[derive(Debug)]
pub struct Replacement {
    writer: BufWriter<File>,
    /// The temporary name and the final one. A pipe or a device has none, as it is written
    /// directly.
    rename: Option<(tempfile::TempPath, PathBuf)>,
}

impl Replacement {
    /// Starts a file that will replace `path`, and keep its permissions.
    pub fn create(path: &Path) -> io::Result<Self> {
        let old = fs::metadata(path).ok();
        let (file, rename) = match &old {
            Some(old) if old.is_dir() => {
                return Err(io::Error::other("this is a folder, not a file"));
            }
            Some(old) if !old.is_file() => (File::options().write(true).open(path)?, None),
            _ => {
                // Write through a symbolic link, and not over it.
                let target = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
                let folder = target
                    .parent()
                    .filter(|parent| *parent != Path::new(""))
                    .unwrap_or(Path::new("."));
                if !folder.is_dir() {
                    return Err(io::Error::other(format!(
                        "the folder {} does not exist",
                        folder.display()
                    )));
                }
                // It lies beside its target, as a rename is atomic only within one file system.
                let create = |name: &Path| File::create_new(name);
                let (file, name) = tempfile::Builder::new()
                    .prefix(".partial-")
                    .make_in(folder, create)?
                    .into_parts();
                if let Some(old) = old {
                    file.set_permissions(old.permissions())?;
                }
                (file, Some((name, target)))
            }
        };
        Ok(Self { writer: BufWriter::with_capacity(1 << 16, file), rename })
    }

    /// Puts the finished file in place.
    pub fn commit(mut self) -> io::Result<()> {
        self.writer.flush()?;
        match self.rename {
            Some((name, target)) => name.persist(target).map_err(|failure| failure.error),
            None => Ok(()),
        }
    }
}

impl Write for Replacement {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.writer.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.writer.flush()
    }
}
