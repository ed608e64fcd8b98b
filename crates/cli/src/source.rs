//! Reading PTX as people have it.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use softwarp_ptx::container::{self, Extracted};
use softwarp_ptx::{Source, limits};

use crate::error::Result;

/// Reads the PTX in the file at `path`, and warns of whatever had to be assumed.
pub(crate) fn read(path: &Path) -> Result<Source> {
    let bytes = softwarp_formats::read_bytes(path, limits::TEXT_BYTES as u64)?;
    let Extracted { source, warning } = container::extract(&path.display().to_string(), &bytes)?;
    if let Some(warning) = warning {
        crate::tell(format_args!("warning: {warning}"));
    }
    Ok(source)
}

/// The files read so far, so that each is read, and warned of, once.
#[derive(Default)]
pub(crate) struct Sources(HashMap<PathBuf, Source>);

impl Sources {
    pub(crate) fn get(&mut self, path: &Path) -> Result<&Source> {
        if !self.0.contains_key(path) {
            self.0.insert(path.to_owned(), read(path)?);
        }
        Ok(&self.0[path])
    }
}

/// The C++ signature behind a mangled name.
pub(crate) fn demangle(name: &str) -> Option<String> {
    Some(softwarp_runtime::demangle(name).into_owned()).filter(|signature| signature != name)
}
