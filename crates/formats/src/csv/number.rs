//! Numbers as spreadsheets spell them: with a decimal comma, grouped digits or a typographic minus.

use std::borrow::Cow;

use super::Decimal;
use crate::Number;

/// Marks that only ever group digits.
const SPACERS: [char; 5] = [' ', '\u{a0}', '\u{202f}', '\'', '\u{2019}'];

/// Reads `cell`, or gives `None` if it is no number under this decimal mark.
pub(super) fn parse(cell: &str, decimal: Decimal) -> Option<Number> {
    if (decimal == Decimal::Point || !cell.contains('.'))
        && let Some(number) = plain(cell)
    {
        return Some(number);
    }
    // Otherwise spell it as Rust does, and try again.
    let (mark, other) = if decimal == Decimal::Point { ('.', ',') } else { (',', '.') };
    let (sign, digits) = match cell.strip_prefix(['-', '\u{2212}']) {
        Some(digits) => ("-", digits),
        None => ("", cell.strip_prefix('+').unwrap_or(cell)),
    };
    let (whole, fraction) = digits.split_once(mark).unwrap_or((digits, ""));
    let point = if whole.len() < digits.len() { "." } else { "" };
    let whole = ungroup(whole, |c| c == other || SPACERS.contains(&c))?;
    // Fortran writes a double's exponent with a D.
    let fraction = fraction.replace(['D', 'd'], "e").replace('\u{2212}', "-");
    plain(&format!("{sign}{whole}{point}{fraction}"))
}

fn plain(cell: &str) -> Option<Number> {
    if let Ok(value) = cell.parse::<i128>() {
        // An integer would lose the sign of `-0`.
        return Some(if value == 0 && cell.starts_with('-') {
            Number::Float(-0.0)
        } else {
            Number::Int(value)
        });
    }
    if let Some(digits) = cell.strip_prefix("0x").or_else(|| cell.strip_prefix("0X")) {
        return u64::from_str_radix(digits, 16).ok().map(|value| Number::Int(value.into()));
    }
    // Digits that overflow are a mistake, unlike a cell that says `inf`.
    let value: f64 = cell.parse().ok()?;
    (value.is_finite() || !cell.contains(|c: char| c.is_ascii_digit()))
        .then_some(Number::Float(value))
}

/// Takes the marks out of `1,234,567`, and refuses groups of any other shape.
fn ungroup(whole: &str, is_mark: impl Fn(char) -> bool + Copy) -> Option<Cow<'_, str>> {
    let Some((head, tail)) = whole.split_once(is_mark) else { return Some(whole.into()) };
    let digits = |group: &str| group.bytes().all(|byte| byte.is_ascii_digit());
    let head_fits = (1..=3).contains(&head.len()) && digits(head) && !head.starts_with('0');
    let tail_fits = tail.split(is_mark).all(|group| group.len() == 3 && digits(group));
    (head_fits && tail_fits).then(|| whole.replace(is_mark, "").into())
}

/// Whether `cell` is a number under either decimal mark.
pub(super) fn is_number(cell: &str) -> bool {
    parse(cell, Decimal::Point).or_else(|| parse(cell, Decimal::Comma)).is_some()
}

/// Whether `cell` was meant as a value, even if it is mistyped or missing, so that it cannot be a
/// heading.
pub(super) fn is_value(cell: &str) -> bool {
    const MISSING: [&str; 7] = ["na", "n/a", "#n/a", "null", "none", "-", "?"];
    const BEFORE_DIGITS: &str = "-+\u{2212}.( $€£<>=≤≥~≈±";
    let unsigned = cell.trim_start_matches(|c| BEFORE_DIGITS.contains(c));
    let is_error = cell.starts_with('#') && cell.ends_with(['!', '?']);
    // `1O0` is a slip, but `2024-01-01` and `1st run` may be headings.
    let mistyped = unsigned.starts_with(char::is_numeric)
        && cell.chars().filter(|c| c.is_alphabetic()).count() <= 1
        && !unsigned.contains(['/', ':', '-']);
    let has_unit = unsigned.split_once(' ').is_some_and(|(first, _)| is_number(first));
    mistyped
        || has_unit
        || is_error
        || is_number(cell)
        || MISSING.iter().any(|word| word.eq_ignore_ascii_case(cell))
}
