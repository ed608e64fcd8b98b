//! The source files that line information names, where they are on this machine.

use std::borrow::Cow;
use std::collections::HashMap;

/// A larger file is not shown.
const MAX_FILE_BYTES: u64 = 16 << 20;
/// A longer line is cut.
const MAX_LINE_CHARS: usize = 400;

#[derive(Default)]
pub(crate) struct Sources(HashMap<String, Vec<String>>);

impl Sources {
    /// The lines of a file; none if it cannot be read.
    pub(crate) fn lines(&mut self, file: &str) -> &[String] {
        self.0.entry(file.to_owned()).or_insert_with(|| {
            // The name comes from the PTX, and could be that of a pipe or a device.
            let plain = std::fs::metadata(file)
                .is_ok_and(|about| about.is_file() && (1..=MAX_FILE_BYTES).contains(&about.len()));
            let bytes = if plain { std::fs::read(file).unwrap_or_default() } else { Vec::new() };
            String::from_utf8_lossy(&bytes).lines().map(shortened).collect()
        })
    }

    pub(crate) fn line(&mut self, file: &str, line: u32) -> Option<&String> {
        self.lines(file).get(line.checked_sub(1)? as usize)
    }

    /// A line as a finding shows it, after its number.
    pub(crate) fn quote(&mut self, file: &str, line: u32) -> Option<String> {
        self.line(file, line).map(|text| format!("{line:>6} | {}", text.trim()))
    }
}

pub(crate) fn shortened(line: &str) -> String {
    line.char_indices()
        .nth(MAX_LINE_CHARS)
        .map_or_else(|| line.to_owned(), |(end, _)| format!("{}…", &line[..end]))
}

/// Text with nothing in it that a terminal would obey.
pub(crate) fn printable(text: &str) -> Cow<'_, str> {
    if text.contains(char::is_control) {
        text.replace(char::is_control, " ").into()
    } else {
        text.into()
    }
}
