//! Splitting LAMMPS's text into commands, words and numbers.

use std::ops::RangeInclusive;

use softwarp_formats::{Error, Result, quote};

/// The commands of a script, each with its first line. A line that ends in `&`, or inside `"""`,
/// goes on.
pub(super) fn commands(text: &str) -> impl Iterator<Item = (usize, String)> {
    let mut lines = (1..).zip(text.lines());
    std::iter::from_fn(move || {
        let (first, mut line) = lines.next()?;
        let mut command = String::new();
        let mut quoted = false;
        loop {
            quoted ^= line.matches(r#"""""#).count() % 2 == 1;
            match line.trim_end().strip_suffix('&') {
                Some(start) => command.push_str(start),
                None if quoted => command.extend([line, "\n"]),
                None => return Some((first, command + line)),
            }
            let Some((_, next)) = lines.next() else { return Some((first, command)) };
            line = next;
        }
    })
}

/// A piece of a command: bare text, or what stood between quotation marks.
pub(super) enum Piece<'a> {
    Bare(&'a str),
    Quoted(&'a str),
}

/// Cuts a command at its quotation marks, and drops its comment.
pub(super) fn pieces(mut command: &str) -> Result<Vec<Piece<'_>>> {
    let mut pieces = Vec::new();
    loop {
        let (bare, rest) =
            command.split_at(command.find(['#', '"', '\'']).unwrap_or(command.len()));
        pieces.push(Piece::Bare(bare));
        let Some(mark) = [r#"""""#, "\"", "'"].into_iter().find(|mark| rest.starts_with(mark))
        else {
            return Ok(pieces);
        };
        let (quoted, rest) = rest[mark.len()..]
            .split_once(mark)
            .ok_or_else(|| Error::invalid("a quotation mark is never closed"))?;
        pieces.push(Piece::Quoted(quoted));
        command = rest;
    }
}

/// A finite number.
pub(super) fn real(word: &str) -> Result<f64> {
    let finite = word.parse().ok().filter(|value: &f64| value.is_finite());
    finite.ok_or_else(|| Error::invalid(format!("{} is not a number", quote(word))))
}

/// A finite number above zero.
pub(super) fn positive(what: &str, word: &str) -> Result<f64> {
    Some(real(word)?)
        .filter(|&value| value > 0.0)
        .ok_or_else(|| Error::invalid(format!("{what} must be above 0, not {word}")))
}

/// A whole number that is not negative.
pub(super) fn whole(word: &str) -> Result<u64> {
    word.parse().map_err(|_| Error::invalid(format!("{} is not a whole number", quote(word))))
}

pub(super) fn yes_or_no(word: &str) -> Result<bool> {
    match word {
        "yes" | "on" | "true" | "1" => Ok(true),
        "no" | "off" | "false" | "0" => Ok(false),
        _ => Err(Error::invalid(format!("{} is neither yes nor no", quote(word)))),
    }
}

/// An atom type, counted from 0 in the result.
pub(super) fn atom_type(word: &str, types: usize) -> Result<usize> {
    let known = word.parse().ok().filter(|number| (1..=types).contains(number));
    known.map(|number| number - 1).ok_or_else(|| {
        Error::invalid(format!("{} is not an atom type from 1 to {types}", quote(word)))
    })
}

/// The atom types that `3`, `*`, `2*`, `*4` or `2*4` name, counted from 0.
pub(super) fn atom_types(word: &str, types: usize) -> Result<RangeInclusive<usize>> {
    let (low, high) = word.split_once('*').unwrap_or((word, word));
    let bound =
        |word: &str, open: usize| if word.is_empty() { Ok(open) } else { atom_type(word, types) };
    Ok(bound(low, 0)?..=bound(high, types - 1)?)
}

/// The error for a command whose arguments do not fit `form`.
pub(super) fn usage(form: &str) -> Error {
    Error::invalid(format!("expected `{form}`"))
}
