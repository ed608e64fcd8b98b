//! LAMMPS input: a script, then after a NUL the text of every file that it names.
#![no_main]

use std::path::Path;

use softwarp_gallery::lammps::System;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (script, other) = text.split_once('\0').unwrap_or((text, ""));
    let open = |path: &Path| Ok((path.to_owned(), other.to_owned()));
    if let Err(error) = System::parse(Path::new("fuzz.in"), script, &[], &open) {
        assert!(!error.to_string().is_empty());
    }
});
