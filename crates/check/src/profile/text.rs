//! A profile as a table for the terminal, and as lcov.

use std::fmt::{self, Write};

use softwarp_machine::demangle;

use super::{Counts, Profile, by_line, coverage};
use crate::sources::{Sources, printable};

/// A kernel with more lines than this shows its costliest.
const MAX_LINES: usize = 60;

fn cells(f: &mut fmt::Formatter<'_>, cells: [impl fmt::Display; 4], label: &str) -> fmt::Result {
    for (cell, heading) in cells.iter().zip(Counts::HEADINGS) {
        write!(f, "  {cell:>0$}", heading.len())?;
    }
    writeln!(f, "  {}", printable(label.trim_end()))
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut sources = Sources::default();
        let kernels = self.kernels();
        for (name, sum, rows) in kernels.iter().filter(|kernel| kernel.1.instructions > 0) {
            let files = by_line(rows.iter().copied());
            let (run, all) = coverage(files.values().flat_map(|lines| lines.values()));
            writeln!(f, "profile of `{}`: {run} of {all} lines ran", printable(&demangle(name)))?;
            cells(f, Counts::HEADINGS, "line")?;
            let lines = files.iter().flat_map(|(&file, lines)| {
                lines.iter().map(move |(&number, line)| (file, number, line))
            });
            let mut lines: Vec<_> = lines.filter(|(_, _, line)| !line.rows.is_empty()).collect();
            // Keep the costliest lines, and show them in the order of the source.
            let left_out = lines.len().saturating_sub(MAX_LINES);
            lines.sort_by_key(|(_, _, line)| {
                std::cmp::Reverse(
                    line.counts.instructions
                        + line.counts.global_sectors
                        + line.counts.shared_wavefronts,
                )
            });
            lines.truncate(MAX_LINES);
            lines.sort_by_key(|&(file, number, _)| (file, number));
            let mut remarks = Vec::new();
            for (file, number, line) in lines {
                let first = &line.rows[0].locations[0];
                let text = if first.has_source() {
                    sources.line(file, number).map_or("", String::as_str)
                } else {
                    &first.ptx
                };
                let name = file.rsplit('/').next().unwrap_or(file);
                cells(f, line.counts.cells(), &format!("{name}:{number}  {:.60}", text.trim()))?;
                remarks
                    .extend(line.slow().into_iter().map(|why| format!("{name}:{number}: {why}")));
            }
            match left_out {
                0 => cells(f, sum.cells(), "in all")?,
                _ => cells(f, sum.cells(), &format!("in all, with {left_out} cheaper lines"))?,
            }
            if !remarks.is_empty() {
                writeln!(f, "  slow on this processor:")?;
            }
            for remark in remarks {
                writeln!(f, "    {}", printable(&remark))?;
            }
        }
        match kernels.iter().filter(|kernel| kernel.1.instructions == 0).count() {
            idle if idle == kernels.len() => writeln!(f, "profile: no kernel ran"),
            0 => Ok(()),
            idle => writeln!(f, "profile: {idle} of {} kernels never ran", kernels.len()),
        }
    }
}

impl Profile {
    /// Line coverage in lcov's format. A line's count is that of the threads that ran its busiest
    /// instruction.
    pub fn lcov(&self) -> String {
        let mut text = String::new();
        for (file, lines) in by_line(self.rows.iter()) {
            let (run, all) = coverage(lines.values());
            // Writing to a string cannot fail.
            let _ = writeln!(text, "TN:\nSF:{}", printable(file));
            for (number, line) in lines.iter() {
                _ = writeln!(text, "DA:{number},{}", line.hits);
            }
            let _ = writeln!(text, "LF:{all}\nLH:{run}\nend_of_record");
        }
        text
    }
}
