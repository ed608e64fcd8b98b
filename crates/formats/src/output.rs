//! Writing a file whole or not at all.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use crate::{Error, Result};

/// A file that appears under its name only at [`commit`](Self::commit). Dropped earlier, it leaves nothing behind.
///
/// Create it before long work, so that a bad path is reported at once.
#[derive(Debug)]
pub struct WholeFile {
    writer: BufWriter<File>,
    path: PathBuf,
    /// The temporary name and the final one. A pipe or a device has none, as it is written directly.
    rename: Option<(tempfile::TempPath, PathBuf)>,
}

impl WholeFile {
    /// Starts a file that will replace `path`.
    pub fn create(path: &Path) -> Result<Self> {
        Self::open(path).map_err(|error| error.in_file(path))
    }

    fn open(path: &Path) -> Result<Self> {
        let old = fs::metadata(path).ok();
        let (file, rename) = match &old {
            Some(old) if old.is_dir() => return Err(Error::invalid("this is a folder, not a file")),
            Some(old) if !old.is_file() => (File::options().write(true).open(path)?, None),
            _ => {
                // Write through a symbolic link, and not over it.
                let target = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
                let folder = target.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new("."));
                if !folder.is_dir() {
                    return Err(Error::invalid(format!("the folder {} does not exist", folder.display())));
                }
                let create = |name: &Path| File::options().write(true).create_new(true).open(name);
                let (file, name) = tempfile::Builder::new().prefix(".partial-").make_in(folder, create)?.into_parts();
                if let Some(old) = old {
                    file.set_permissions(old.permissions())?;
                }
                (file, Some((name, target)))
            }
        };
        Ok(Self { writer: BufWriter::with_capacity(1 << 16, file), path: path.to_owned(), rename })
    }

    /// Lets `fill` write the rest of the contents, and commits them.
    pub fn finish(mut self, fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
        fill(&mut self).map_err(|error| error.in_file(&self.path))?;
        self.commit()
    }

    /// Puts the finished file in place.
    pub fn commit(mut self) -> Result<()> {
        let done = self.writer.flush().and_then(|()| match self.rename {
            Some((name, target)) => name.persist(target).map_err(|failure| failure.error),
            None => Ok(()),
        });
        done.map_err(|error| Error::from(error).in_file(&self.path))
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
