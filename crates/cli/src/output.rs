//! Writing a buffer to a file or to the terminal.

use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use softwarp_formats::{Array, DType, Format, WholeFile};

use crate::error::{Result, refuse};
use crate::job::Output;
use crate::supervisor::Supervisor;

/// Where outputs go.
pub(crate) struct Outputs<'a> {
    /// What relative paths start from.
    pub(crate) folder: &'a Path,
    /// Whether printed values get their buffer's name above them. One buffer alone is plain CSV,
    /// for pipes.
    pub(crate) headings: bool,
    pub(crate) supervisor: &'a Supervisor,
}

impl Outputs<'_> {
    /// `{}` in a file's name stands for the iteration.
    fn path(&self, file: &Path, iteration: u64) -> PathBuf {
        match file.to_str() {
            Some(name) => self.folder.join(name.replace("{}", &format!("{iteration:04}"))),
            None => self.folder.join(file),
        }
    }

    /// Finds before the work what would stop `output` from being written after it.
    pub(crate) fn check(&self, output: &Output, shape: &[usize]) -> Result<()> {
        let is_picture = output
            .file
            .as_deref()
            .is_some_and(|file| matches!(Format::of(file), Format::Picture(_)));
        let is_painted = output.colormap.is_some() || output.range.is_some();
        if is_painted && !is_picture {
            refuse!("`colormap` and `range` go with a .png or .jpg file");
        }
        // A third axis holds channels, which a colour map has no use for.
        if is_picture && !matches!((shape, is_painted), ([_, _], _) | ([_, _, 1..=4], false)) {
            refuse!(
                "a picture needs a buffer of rows and columns, but `{}` has the shape {shape:?}",
                output.buffer
            );
        }
        let Some(file) = &output.file else { return Ok(()) };
        let path = self.path(file, 0);
        // Opening a pipe to try it would end its reader's input.
        if std::fs::metadata(&path).is_ok_and(|old| !old.is_file() && !old.is_dir()) {
            return Ok(());
        }
        Ok(self.supervisor.writing(|| WholeFile::create(&path).map(drop))?)
    }

    /// Writes or prints `array`, and returns the file's path if there is one.
    pub(crate) fn write(
        &self,
        output: &Output,
        array: Array,
        iteration: u64,
    ) -> Result<Option<PathBuf>> {
        let Some(file) = &output.file else {
            // If the reader has left, the other outputs and the expectations still count.
            return match self.supervisor.writing(|| self.print(&output.buffer, &array)) {
                Err(error) if !error.is_broken_pipe() => Err(error),
                _ => Ok(None),
            };
        };
        let array = match (output.colormap, output.range) {
            (None, None) => array,
            (colormap, range) => colormap.unwrap_or_default().paint(&array, range)?,
        };
        let path = self.path(file, iteration);
        self.supervisor.writing(|| softwarp_formats::save(&path, &array))?;
        Ok(Some(path))
    }

    fn print(&self, name: &str, array: &Array) -> Result<()> {
        let mut out = BufWriter::new(std::io::stdout().lock());
        if self.headings {
            writeln!(out, "# {name}: {}", layout(array.dtype(), array.shape()))?;
        }
        softwarp_formats::csv::write(&mut out, array).map_err(|error| match error.cause {
            softwarp_formats::Cause::Io(error) => crate::Error::Output(error),
            _ => error.into(),
        })?;
        Ok(out.flush()?)
    }
}

/// A type and shape as people read them: `f32[480x640]`.
pub(crate) fn layout(dtype: DType, shape: &[usize]) -> String {
    format!("{dtype}[{}]", shape.iter().map(usize::to_string).collect::<Vec<_>>().join("x"))
}
