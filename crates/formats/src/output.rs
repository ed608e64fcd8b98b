//! Output files, which are written whole or not at all and are named in their errors.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use softwarp_atomic_file::Replacement;

use crate::{Error, Result};

/// A file that appears under its name only at [`commit`](Self::commit). Dropped earlier, it leaves
/// nothing behind.
///
/// Create it before long work, so that a bad path is reported at once.
#[derive(Debug)]
pub struct WholeFile {
    writer: Replacement,
    path: PathBuf,
}

impl WholeFile {
    /// Starts a file that will replace `path`.
    pub fn create(path: &Path) -> Result<Self> {
        let writer = Replacement::create(path).map_err(|error| Error::from(error).in_file(path))?;
        Ok(Self { writer, path: path.to_owned() })
    }

    /// Lets `fill` write the rest of the contents, and commits them.
    pub fn finish(mut self, fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
        fill(&mut self).map_err(|error| error.in_file(&self.path))?;
        self.commit()
    }

    /// Puts the finished file in place.
    pub fn commit(self) -> Result<()> {
        self.writer.commit().map_err(|error| Error::from(error).in_file(&self.path))
    }
}

impl Write for WholeFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.writer.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.writer.flush()
    }
}

/// Replaces `path` with what `fill` writes, or leaves it as it was if anything fails.
pub fn write_whole(path: &Path, fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    WholeFile::create(path)?.finish(fill)
}
