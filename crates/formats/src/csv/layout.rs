//! Telling a table's title and header from its data, and choosing the columns to read.

use std::ops::Range;

use super::rows::Separator;
use super::{Decimal, Options, number};
use crate::{Cause, Error, Result, quote};

/// How many rows may stand above the header.
const MAX_TITLE_ROWS: usize = 100;

/// Where the data is.
pub(super) struct Layout {
    pub first_line: usize,
    width: usize,
    pub columns: Range<usize>,
    /// How many columns on the left are left out only because they are empty.
    margin: usize,
    /// What was guessed, where a wrong guess would lose a value.
    pub assumed: Vec<String>,
}

impl Layout {
    /// Refuses a row that would lose values in silence, or add some that are none.
    pub(super) fn check(&self, cells: &[&str]) -> Result<()> {
        const SUMMARIES: [&str; 6] =
            ["total", "totals", "grand total", "subtotal", "average", "mean"];
        let found = cells.len();
        let width = self.width;
        let first = self.first_line;
        if found > width {
            return Err(Error::invalid(format!(
                "this row has {found} cells, but the table has {width} columns"
            )));
        }
        if found < self.columns.end {
            return Err(Error::invalid(format!("this row ends after column {found} of {width}")));
        }
        if let Some(column) = cells[..self.margin].iter().position(|cell| !cell.is_empty()) {
            return Err(Error::invalid(format!(
                "column {} is empty in line {first}, but not here",
                column + 1
            )));
        }
        let label = cells[0].trim_end_matches(':');
        if self.columns.start > 0 && SUMMARIES.iter().any(|word| word.eq_ignore_ascii_case(label)) {
            let message = format!(
                "the row {} seems to sum up the others; delete it, or rename it",
                quote(cells[0])
            );
            return Err(Cause::Ambiguous(message).into());
        }
        Ok(())
    }
}

/// The first row that holds a value.
#[derive(Clone, Copy)]
struct FirstRow {
    line: usize,
    width: usize,
    /// How many cells on its left are empty.
    margin: usize,
}

/// What stands at the top of a table.
struct Top {
    /// The cells of the last row of text above the data, if there is one.
    header: Vec<String>,
    header_line: usize,
    /// How many rows the title and the header have together.
    rows_passed: usize,
    first_row: FirstRow,
}

/// Tells the title and the header from the data, without ever passing over a row of values.
/// `wanted` is the name or number of the chosen column, or is empty.
fn read_top(text: &str, separator: Separator, wanted: &str) -> Result<Top> {
    let mut header: Vec<String> = Vec::new();
    let mut start: Option<FirstRow> = None;
    let mut seen = 0;
    let mut header_line = 0;
    let mut rows_passed = 0;
    separator.each_row(text, |line, cells| {
        seen += 1;
        if cells == [""] {
            start.get_or_insert(FirstRow { line, width: 1, margin: 0 });
            return Ok(false);
        }
        let margin = cells.iter().take_while(|cell| cell.is_empty()).count();
        let values = cells.iter().filter(|cell| number::is_value(cell)).count();
        // pandas heads its index with nothing, and unnamed columns with 0, 1, 2.
        let numbered = margin == 1
            && cells.len() > 2
            && cells[1..].iter().zip(0..).all(|(cell, n)| cell.parse() == Ok(n));
        // Right under a header, a row of text may be data with a faulty value.
        let is_under = line == header_line + 1 && cells.len() <= header.len();
        let has_number = cells.iter().any(|cell| cell.split_whitespace().any(number::is_number));
        // With one column chosen, the others may be text in every row.
        let fills_columns = cells.len() > 1 && cells.len() == header.len();
        let is_faulty =
            is_under && (has_number || fills_columns && wanted.parse::<usize>().is_ok());
        // The header with the wanted name has been found, so no later row replaces it.
        let is_settled =
            !wanted.is_empty() && header.iter().any(|name| name.eq_ignore_ascii_case(wanted));
        // A row below one with values is a header only if that one may have been a title.
        let may_head =
            |width| cells.len() > width || cells.len() == width && wanted.parse::<usize>().is_err();
        let heads =
            values == 0 && !is_faulty && !is_settled && start.is_none_or(|row| may_head(row.width));
        if heads || start.is_none() && numbered {
            header = cells.iter().map(|&cell| cell.to_owned()).collect();
            header_line = line;
            rows_passed = seen;
            // Above a header, a row such as `Exported,2024` was part of the title.
            start = None;
            return Ok(true);
        }
        // Look further only while this row could still turn out to be part of a title.
        let all_values = margin + values == cells.len();
        start.get_or_insert(FirstRow { line, width: cells.len(), margin });
        Ok(!all_values && !is_settled && seen < MAX_TITLE_ROWS && header.len() != cells.len())
    })?;
    let first_row = start.ok_or_else(|| Error::invalid("the file holds no numbers"))?;
    Ok(Top { header, header_line, rows_passed, first_row })
}

/// Finds the rows and columns to read, and notes what had to be guessed.
pub(super) fn find(text: &str, separator: Separator, options: &Options) -> Result<Layout> {
    let wanted = options.column.as_deref().unwrap_or_default();
    let Top { mut header, header_line, rows_passed, first_row } =
        read_top(text, separator, wanted)?;
    let FirstRow { line: first_line, mut width, margin } = first_row;

    // Under one heading, `1,5` may be two cells or one number.
    if separator == Separator::Mark(b',')
        && width == 2
        && header.len() == 1
        && options.decimal.is_none()
    {
        let mut whole = true;
        separator.each_row(text, |line, cells| {
            whole &= line < first_line || !cells.iter().any(|cell| cell.contains('.'));
            Ok(whole)
        })?;
        if whole {
            let message = "this may be two columns, or one with a decimal comma; name the decimal \
                           mark, or both columns";
            return Err(Error::from(Cause::Ambiguous(message.into())).at_line(first_line));
        }
    }
    let mut assumed = Vec::new();
    let is_named = header.iter().any(|name| name.eq_ignore_ascii_case(wanted) && !name.is_empty());
    if rows_passed > 0 && !is_named {
        let above = if rows_passed > 1 { ", and what is above it for a title" } else { "" };
        let names = quote(&header.join(", "));
        assumed.push(format!("took line {header_line}, {names}, for the header{above}"));
    }
    if separator == Separator::Mark(b',')
        && header.len() < width
        && may_be_grouped(text, first_line)
    {
        let advice = "if they group digits, save the numbers without them";
        assumed.push(format!("took the commas to separate cells; {advice}"));
    }

    // A line of text that does not fit the columns is a title, and no header.
    if header.len() < width || separator == Separator::Spaces && header.len() != width {
        header.clear();
    }
    width = width.max(header.len());
    let unnamed = header.iter().take_while(|name| name.is_empty()).count();
    let columns = match &options.column {
        Some(wanted) => find_column(wanted, &header, width).map(|column| column..column + 1)?,
        // A margin is empty in the header too, and so is an index that pandas or R added.
        None if header.is_empty() => margin..width,
        None => unnamed.min(margin + 1)..width,
    };
    let margin = if options.column.is_none() && header.is_empty() { margin } else { 0 };
    Ok(Layout { first_line, width, columns, margin, assumed })
}

/// Whether each line of the data could be one number, such as `1,000`.
fn may_be_grouped(text: &str, first_line: usize) -> bool {
    let mut lines = text.lines().skip(first_line - 1).map(str::trim);
    lines.all(|line| line.is_empty() || number::parse(line, Decimal::Point).is_some())
}

fn find_column(wanted: &str, header: &[String], width: usize) -> Result<usize> {
    let named = |same: fn(&str, &str) -> bool| {
        (0..header.len()).filter(|&n| same(&header[n], wanted)).collect::<Vec<_>>()
    };
    let mut found = named(|a, b| a == b);
    if found.is_empty() {
        found = named(str::eq_ignore_ascii_case);
    }
    match (&found[..], wanted.parse::<usize>()) {
        (&[column], _) => Ok(column),
        ([], Ok(number)) if (1..=width).contains(&number) => Ok(number - 1),
        ([], _) => {
            let names = if header.is_empty() {
                String::new()
            } else {
                format!(", named {}", quote(&header.join(", ")))
            };
            Err(Error::invalid(format!(
                "there is no column {}; the table has {width}{names}",
                quote(wanted)
            )))
        }
        _ => Err(Cause::Ambiguous(format!(
            "several columns are named {}; give a number",
            quote(wanted)
        ))
        .into()),
    }
}
