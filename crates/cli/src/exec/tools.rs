//! The other programs that the command is, when a link in the libraries' folder starts it under
//! their names.

use std::io;
use std::path::Path;

use super::folder::{LINKERS, ensure_link};
use super::{linker, ptxas, smi};
use crate::error::Result;

/// The folder, within the libraries', that goes first on `PATH`.
pub(super) const BIN: &str = "bin";

/// Runs the program that this process was started as, if it is one of these.
pub(crate) fn run_if_invoked() -> Option<Result<u8>> {
    let program = std::env::args_os().next()?;
    let name = Path::new(&program).file_name()?.to_str()?;
    if let Some(wrapper) = ptxas::WRAPPERS.into_iter().find(|wrapper| wrapper.name == name) {
        return Some(wrapper.run());
    }
    if linker::NAMES.contains(&name) {
        return Some(linker::run(name));
    }
    (name == smi::NAME).then(smi::run)
}

/// Links each name to the command.
pub(super) fn install(folder: &Path, command: &Path) -> io::Result<()> {
    for wrapper in ptxas::WRAPPERS {
        ensure_link(&folder.join(wrapper.name), command)?;
    }
    for name in linker::NAMES {
        ensure_link(&folder.join(LINKERS).join(name), command)?;
    }
    ensure_link(&folder.join(BIN).join(smi::NAME), command)
}
