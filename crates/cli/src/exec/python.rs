//! The Python package. The command carries its text, so that it is there however softwarp was
//! installed, and in whichever environment the program runs.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use super::folder::ensure_file;

/// The path and the text of each file.
const FILES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/python.rs"));

const METADATA: &str =
    concat!("Metadata-Version: 2.1\nName: softwarp\nVersion: ", env!("CARGO_PKG_VERSION"), "\n");

/// How PyTorch and pytest find the package. `pyproject.toml` gives the wheel the same.
const ENTRY_POINTS: &str = "\
[torch.backends]
softwarp = softwarp.startup:on_torch_import

[pytest11]
softwarp = softwarp.pytest_plugin
";

/// Makes or mends the package in `root`, which is a folder for `PYTHONPATH`.
pub(super) fn install(root: &Path) -> io::Result<()> {
    let distribution = [
        ("softwarp.dist-info/METADATA", METADATA),
        ("softwarp.dist-info/entry_points.txt", ENTRY_POINTS),
    ];
    for (name, text) in FILES.iter().chain(&distribution) {
        let path = root.join(name);
        let folder = path.parent().expect("each file is within the root");
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        ensure_file(&path, text)?;
    }
    remove_strays(root, &root.join("softwarp"))
}

/// Removes the modules of other releases, which could hide those of this one.
fn remove_strays(root: &Path, folder: &Path) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let path = entry.path();
        if entry.file_type()?.is_dir() {
            remove_strays(root, &path)?;
        } else if path.extension().is_some_and(|extension| extension == "py")
            && !FILES.iter().any(|(name, _)| root.join(name) == path)
            && let Err(error) = fs::remove_file(&path)
            // Another process may be doing the same.
            && error.kind() != io::ErrorKind::NotFound
        {
            return Err(error);
        }
    }
    Ok(())
}
