//! A script's variables: `index`, `string` and `equal` with plain arithmetic.
//!
//! A variable of any other kind is an error only where a command that matters uses it.

use std::cell::Cell;
use std::collections::HashMap;

use softwarp_formats::{Error, Result, limits, quote};

use super::words::{self, Piece};

/// How deeply brackets and variables may nest in a formula.
const MAX_DEPTH: usize = 100;
/// How many terms the formulas of a script may take in all, as variables that double each other
/// grow without bound.
const MAX_TERMS: u64 = 1_000_000;
/// The longest command, in bytes, once its variables are replaced.
const MAX_COMMAND: u64 = 1 << 20;

enum Variable {
    /// Of the style `index`, as those of the command line are too.
    Index(String),
    Text(String),
    Formula(String),
    /// Of this style, which is not supported.
    Other(String),
}

#[derive(Default)]
pub(super) struct Variables {
    known: HashMap<String, Variable>,
    terms: Cell<u64>,
}

impl Variables {
    /// Carries out the arguments of a `variable` command.
    pub(super) fn define(&mut self, args: &[&str]) -> Result<()> {
        let (name, variable) = match *args {
            [name, "delete"] => {
                self.known.remove(name);
                return Ok(());
            }
            // The first definition of these stands, which lets the command line override a
            // script's.
            [name, "index" | "loop" | "world" | "universe", _, ..]
                if self.known.contains_key(name) =>
            {
                return Ok(());
            }
            [name, "index", value, ..] => (name, Variable::Index(value.to_owned())),
            [name, style @ ("string" | "equal"), _] if self.has_other_style(name, style) => {
                return Err(Error::invalid(format!(
                    "the variable {} has another style than {style}, which LAMMPS cannot change; \
                     to set it with --var, make it an index",
                    quote(name)
                )));
            }
            // Unlike other commands, this one replaces variables within quotation marks.
            [name, "string", value] => {
                (name, self.substitute(value).map_or(unknown_value(), Variable::Text))
            }
            [name, "equal", formula] => (name, Variable::Formula(formula.to_owned())),
            [name, style, _, ..] => (name, Variable::Other(style.to_owned())),
            _ => return Err(words::usage("variable NAME STYLE VALUE")),
        };
        self.known.insert(name.to_owned(), variable);
        Ok(())
    }

    fn has_other_style(&self, name: &str, style: &str) -> bool {
        match self.known.get(name) {
            Some(Variable::Index(_)) => true,
            Some(Variable::Text(_)) => style != "string",
            Some(Variable::Formula(_)) => style != "equal",
            Some(Variable::Other(_)) | None => false,
        }
    }

    /// Marks a variable whose definition could not be worked out.
    pub(super) fn define_unknown(&mut self, name: &str) {
        self.known.insert(name.to_owned(), unknown_value());
    }

    /// A command's words, with `$x`, `${name}` and `$(formula)` replaced outside quotation marks.
    pub(super) fn words(&self, command: &str) -> Result<Vec<String>> {
        let mut words = Vec::new();
        for piece in words::pieces(command)? {
            match piece {
                Piece::Bare(text) => {
                    words.extend(self.substitute(text)?.split_whitespace().map(str::to_owned))
                }
                Piece::Quoted(text) => words.push(text.to_owned()),
            }
        }
        Ok(words)
    }

    fn substitute(&self, mut text: &str) -> Result<String> {
        let mut done = String::new();
        while let Some((before, after)) = text.split_once('$') {
            done.push_str(before);
            let unclosed =
                move || Error::invalid(format!("the variable in {} is not complete", quote(text)));
            if let Some(rest) = after.strip_prefix('(') {
                let mut formula = Formula { variables: self, rest, depth: 0 };
                let value = formula.binary(0)?;
                let (format, rest) = formula.rest.split_once(')').ok_or_else(unclosed)?;
                done.push_str(&formatted(value, format.trim())?);
                text = rest;
            } else {
                let (name, rest) = match after.strip_prefix('{') {
                    Some(braced) => braced.split_once('}'),
                    None => after.split_at_checked(1),
                }
                .ok_or_else(unclosed)?;
                match self.known.get(name) {
                    Some(Variable::Index(value) | Variable::Text(value)) => done.push_str(value),
                    _ => done.push_str(&self.number(name, 0)?.to_string()),
                }
                text = rest;
            }
            limits::check("a command's length in bytes", done.len() as u128, MAX_COMMAND)?;
        }
        Ok(done + text)
    }

    fn number(&self, name: &str, depth: usize) -> Result<f64> {
        match self.known.get(name) {
            Some(Variable::Index(value) | Variable::Text(value)) => words::real(value),
            Some(Variable::Formula(text)) => {
                let mut formula = Formula { variables: self, rest: text, depth };
                let value = formula.binary(0)?;
                if formula.rest.trim().is_empty() { Ok(value) } else { Err(unknown(formula.rest)) }
            }
            Some(Variable::Other(style)) => {
                Err(Error::unsupported(format!("the variable {} ({style})", quote(name))))
            }
            None => Err(Error::invalid(format!(
                "the variable {} is not defined; give it with --var",
                quote(name)
            ))),
        }
    }
}

fn unknown_value() -> Variable {
    Variable::Other("a value that only LAMMPS knows".to_owned())
}

/// The value of `$(formula)`, where `format` is what follows the formula: nothing, or as in `:%.2f`.
fn formatted(value: f64, format: &str) -> Result<String> {
    if format.is_empty() {
        return Ok(value.to_string());
    }
    let specification = format.strip_prefix(":%").ok_or_else(|| unknown(format))?;
    let refuse = || {
        Error::unsupported(format!("the format {}; use one like %.2f, %.3e or %.9g", quote(format)))
    };
    let sizes = specification.strip_suffix(['f', 'e', 'g']).ok_or_else(refuse)?;
    let (width, precision) = sizes.split_once('.').unwrap_or((sizes, "6"));
    let small =
        |digits: &str| format!("0{digits}").parse::<u8>().map(usize::from).map_err(|_| refuse());
    // Padding with spaces would change no word.
    let zeros = small(width)? * usize::from(width.starts_with('0'));
    let precision = small(precision)?;
    Ok(match specification.as_bytes()[sizes.len()] {
        b'f' => format!("{value:0zeros$.precision$}"),
        b'e' => format!("{value:.precision$e}"),
        _ => words::real(&format!("{value:.*e}", precision.saturating_sub(1)))?.to_string(),
    })
}

fn unknown(rest: &str) -> Error {
    Error::unsupported(format!(
        "the formula at {}; use numbers, v_name, PI, + - * / ^, sqrt, exp and ln",
        quote(rest)
    ))
}

/// What is left of a formula that is being worked out.
struct Formula<'a, 'text> {
    variables: &'a Variables,
    rest: &'text str,
    depth: usize,
}

impl Formula<'_, '_> {
    fn eat(&mut self, mark: char) -> bool {
        let Some(rest) = self.rest.trim_start().strip_prefix(mark) else { return false };
        self.rest = rest;
        true
    }

    /// Operators from the weakest level on. All bind to the left, and more weakly than a sign, as
    /// in LAMMPS.
    fn binary(&mut self, level: usize) -> Result<f64> {
        const LEVELS: [&str; 3] = ["+-", "*/", "^"];
        let Some(marks) = LEVELS.get(level) else { return self.term() };
        let mut value = self.binary(level + 1)?;
        while let Some(mark) = marks.chars().find(|&mark| self.eat(mark)) {
            let right = self.binary(level + 1)?;
            value = match mark {
                '+' => value + right,
                '-' => value - right,
                '*' => value * right,
                '/' => value / right,
                _ => value.powf(right),
            };
        }
        Ok(value)
    }

    fn term(&mut self) -> Result<f64> {
        let terms = &self.variables.terms;
        terms.set(terms.get() + 1);
        limits::check("the number of terms worked out", terms.get().into(), MAX_TERMS)?;
        if self.depth >= MAX_DEPTH {
            return Err(Error::invalid(format!(
                "a formula nests more than {MAX_DEPTH} deep, or refers to itself"
            )));
        }
        self.depth += 1;
        let value = if self.eat('-') {
            -self.term()?
        } else if self.eat('(') {
            let value = self.binary(0)?;
            if !self.eat(')') {
                return Err(unknown(self.rest));
            }
            value
        } else {
            self.word()?
        };
        self.depth -= 1;
        Ok(value)
    }

    /// A number, a constant, a variable or a function of a term.
    fn word(&mut self) -> Result<f64> {
        let text = self.rest.trim_start();
        let is_number = text.starts_with(|c: char| c.is_ascii_digit() || c == '.');
        let ends = |&(at, c): &(usize, char)| {
            let exponent_sign =
                is_number && matches!(c, '+' | '-') && text[..at].ends_with(['e', 'E']);
            !(c.is_ascii_alphanumeric() || c == '_' || c == '.' || exponent_sign)
        };
        let (word, rest) =
            text.split_at(text.char_indices().find(ends).map_or(text.len(), |(at, _)| at));
        let before = std::mem::replace(&mut self.rest, rest);
        match word {
            _ if is_number => words::real(word),
            "PI" => Ok(std::f64::consts::PI),
            "sqrt" => self.term().map(f64::sqrt),
            "exp" => self.term().map(f64::exp),
            "ln" => self.term().map(f64::ln),
            _ => {
                let name = word.strip_prefix("v_").ok_or_else(|| unknown(before))?;
                self.variables.number(name, self.depth)
            }
        }
    }
}
