//! Tables of numbers as people save them: with any separator, a title, a header, comments or a
//! decimal comma.
//!
//! Where a file can be read in two ways, reading stops and names the choice.

mod layout;
mod number;
mod rows;

use std::io::Write;

use crate::{Array, Cause, DType, Error, Result, limits, quote};
use layout::Layout;
use rows::Separator;

/// The mark between a number's whole part and its fraction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decimal {
    /// `1,234.5`
    Point,
    /// `1.234,5`
    Comma,
}

/// Choices that a table may leave open.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The only column to read: its name in the header, or its number from 1. Without it, all are
    /// read.
    pub column: Option<String>,
    /// The decimal mark. Without it, the cells decide.
    pub decimal: Option<Decimal>,
}

/// A table's values.
#[derive(Debug)]
pub struct Table {
    /// Rows and columns, or one axis if there is one column.
    pub array: Array,
    /// What was guessed about the table, for the user to see.
    pub assumed: Vec<String>,
}

/// Parses decoded text.
pub fn parse(text: &str, dtype: DType, options: &Options) -> Result<Table> {
    let separator = Separator::detect(text, options.decimal);
    let layout = layout::find(text, separator, options)?;
    // Visits the data's cells, until `visit` gives `false`.
    let each_cell = |visit: &mut dyn FnMut(usize, &str) -> Result<bool>| {
        separator.each_row(text, |line, cells| {
            if line < layout.first_line {
                return Ok(true);
            }
            layout.check(cells)?;
            for column in layout.columns.clone() {
                if !visit(column, cells[column])? {
                    return Ok(false);
                }
            }
            Ok(true)
        })
    };

    // The first cell that reads with only one decimal mark decides. If none does, a cell that reads
    // with both, to different values, is in doubt.
    let mut decimal = options.decimal;
    let mut doubt = None;
    if decimal.is_none() {
        each_cell(&mut |_, cell| {
            match (number::parse(cell, Decimal::Point), number::parse(cell, Decimal::Comma)) {
                (Some(_), None) => decimal = Some(Decimal::Point),
                (None, Some(_)) => decimal = Some(Decimal::Comma),
                // Only files with semicolons come from places where a point groups digits.
                (Some(_), Some(_))
                    if cell.contains(',')
                        || cell.contains('.') && separator == Separator::Mark(b';') =>
                {
                    doubt.get_or_insert_with(|| cell.to_owned());
                }
                _ => {}
            }
            Ok(decimal.is_none())
        })?;
    }
    let doubt = doubt.filter(|_| decimal.is_none());
    let decimal = decimal.unwrap_or(Decimal::Point);

    let mut bytes = Vec::new();
    each_cell(&mut |column, cell| {
        if doubt.as_deref() == Some(cell) {
            let fix = "name the decimal mark, or save the numbers without grouping and with commas \
                       between cells";
            return Err(Cause::Ambiguous(format!(
                "{} may hold a fraction or thousands; {fix}",
                quote(cell)
            ))
            .into());
        }
        let number =
            number::parse(cell, decimal).ok_or_else(|| not_a_number(cell, column, &layout))?;
        limits::reserve(&mut bytes, dtype.size())?;
        dtype.encode(number, &mut bytes).map(|()| true)
    })?;
    let count = bytes.len() / dtype.size();
    let width = layout.columns.len();
    let shape = if width == 1 { vec![count] } else { vec![count / width, width] };
    Ok(Table { array: Array::new(dtype, shape, bytes)?, assumed: layout.assumed })
}

fn not_a_number(cell: &str, column: usize, layout: &Layout) -> Error {
    let hint = if layout.columns.len() > 1 { "; fix it, or choose one column" } else { "" };
    let column = column + 1;
    Error::invalid(match cell {
        "" => format!("column {column} is empty{hint}"),
        _ if number::is_number(cell) => {
            format!("{} in column {column} has another decimal mark than the rest", quote(cell))
        }
        _ => format!("{} in column {column} is not a number{hint}", quote(cell)),
    })
}

/// Writes one row for each run of the last axis, or one value a row for a single axis.
pub fn write(out: &mut dyn Write, array: &Array) -> Result<()> {
    let width = if let [_, .., last] = array.shape() { *last } else { 1 };
    for (index, element) in array.bytes().chunks_exact(array.dtype().size()).enumerate() {
        let end = if (index + 1) % width == 0 { '\n' } else { ',' };
        write!(out, "{}{end}", array.dtype().format(element))?;
    }
    Ok(())
}
