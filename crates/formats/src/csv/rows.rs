//! Splitting text into rows of cells, whatever separates them.

use crate::limits::{self, MAX_COLUMNS};
use crate::{Error, Result};

use super::Decimal;

/// What stands between cells.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Separator {
    Mark(u8),
    Spaces,
}

/// Excel's way to name the separator, on a line of its own.
fn declared(line: &str) -> Option<u8> {
    match line.trim_matches('"').as_bytes() {
        [b's', b'e', b'p', b'=', mark] => Some(*mark),
        _ => None,
    }
}

fn is_comment(line: &str) -> bool {
    // A spreadsheet's error values, such as #N/A and #DIV/0!, are cells.
    const ERRORS: [&str; 7] = ["#N/A", "#DIV/0", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!"];
    let line = line.trim_start();
    line.starts_with("//")
        || line.starts_with(['#', '%']) && !ERRORS.iter().any(|error| line.starts_with(error))
}

impl Separator {
    /// Looks at the last lines, which are data however long the title is.
    pub(super) fn detect(text: &str, decimal: Option<Decimal>) -> Self {
        if let Some(mark) = text.lines().next().and_then(declared) {
            return Self::Mark(mark);
        }
        let data = |line: &&str| !is_comment(line) && line.contains(|c: char| c.is_ascii_digit());
        let lines: Vec<&str> = text.lines().rev().filter(data).take(50).collect();
        // A mark separates if at least half of the lines have it outside quotes.
        let common = |mark: u8| {
            let holds = |line: &str| {
                line.trim().split('"').step_by(2).any(|bare| bare.contains(char::from(mark)))
            };
            2 * lines.iter().filter(|line| holds(line)).count() >= lines.len().max(1)
        };
        let mut marks = b";\t|,"
            .iter()
            .copied()
            .filter(|&mark| mark != b',' || decimal != Some(Decimal::Comma));
        match marks.find(|&mark| common(mark)) {
            Some(mark) => Self::Mark(mark),
            None if common(b' ') => Self::Spaces,
            // One column, whose cells may be quoted.
            None => Self::Mark(b'\t'),
        }
    }

    /// Calls `visit` with the line and cells of each row that has any, until it gives `false`.
    pub(super) fn each_row(
        self,
        text: &str,
        mut visit: impl FnMut(usize, &[&str]) -> Result<bool>,
    ) -> Result<()> {
        let mut quoted = csv::StringRecord::new();
        let mut lines = (1..).zip(text.split_inclusive('\n'));
        let mut cells = Vec::new();
        while let Some((number, line)) = lines.next() {
            if is_comment(line) || number == 1 && declared(line.trim_end()).is_some() {
                continue;
            }
            // Only so long a line can have too many cells.
            if line.len() as u64 > MAX_COLUMNS {
                let count = self.split(line).count();
                limits::check("the number of columns", count as u128, MAX_COLUMNS)
                    .map_err(|e| e.at_line(number))?;
            }
            let go_on = if line.contains('"') {
                // A quoted cell may hold line breaks.
                let mut record = line.to_owned();
                let mut open = line.matches('"').count() % 2 == 1;
                while open {
                    let unclosed =
                        || Error::invalid("a quotation mark is never closed").at_line(number);
                    let (_, more) = lines.next().ok_or_else(unclosed)?;
                    open ^= more.matches('"').count() % 2 == 1;
                    record.push_str(more);
                }
                let mark = if let Self::Mark(mark) = self { mark } else { b' ' };
                let mut reader = csv::ReaderBuilder::new();
                reader.delimiter(mark).has_headers(false).buffer_capacity(256);
                let read = reader.from_reader(record.as_bytes()).read_record(&mut quoted);
                read.map_err(|error| Error::invalid(error.to_string()).at_line(number))?;
                let cells = quoted.iter().map(|cell| cell.trim().trim_matches('"'));
                let cells: Vec<&str> =
                    cells.filter(|cell| self != Self::Spaces || !cell.is_empty()).collect();
                if cells == [""] {
                    // In a table of one column, this is how pandas writes a missing value.
                    visit(number, &cells).map_err(|error| error.at_line(number))
                } else {
                    visit_trimmed(number, &cells, &mut visit)
                }
            } else {
                cells.clear();
                // A comment may follow the data.
                let data = match line.split_once(" #") {
                    Some((data, comment)) if comment.starts_with(' ') => data,
                    _ => line,
                };
                cells.extend(self.split(data));
                visit_trimmed(number, &cells, &mut visit)
            };
            if !go_on? {
                break;
            }
        }
        Ok(())
    }

    fn split(self, line: &str) -> impl Iterator<Item = &str> {
        let separates = move |c: char| match self {
            Self::Mark(mark) => c == char::from(mark),
            Self::Spaces => c.is_ascii_whitespace(),
        };
        line.split(separates)
            .map(str::trim)
            .filter(move |cell| self != Self::Spaces || !cell.is_empty())
    }
}

/// Spreadsheets pad rows with empty cells.
fn visit_trimmed(
    line: usize,
    cells: &[&str],
    visit: &mut impl FnMut(usize, &[&str]) -> Result<bool>,
) -> Result<bool> {
    match cells.iter().rposition(|cell| !cell.is_empty()) {
        Some(last) => visit(line, &cells[..=last]).map_err(|error| error.at_line(line)),
        None => Ok(true),
    }
}
