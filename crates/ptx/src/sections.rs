//! The `.section` directives of a module, which hold its debug data.
//!
//! Loading a module only skips them. A debugger reads them from the text when it needs them, so
//! that damage in them costs a program nothing.

use crate::lex::{Kind, Lexer, Token};
use crate::{Problem, Span};

/// One `.section`.
#[derive(Clone, Debug)]
pub struct Section<'a> {
    /// Such as `.debug_info`.
    pub name: &'a str,
    /// Its data, in order.
    pub data: Vec<Datum<'a>>,
    /// Its labels, each with the number of bytes before it.
    pub labels: Vec<(&'a str, u64)>,
}

/// One number of a section: `addend + plus - minus`, in `bytes` bytes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Datum<'a> {
    /// 1, 2, 4 or 8.
    pub bytes: u8,
    /// The sum of its literals.
    pub addend: u64,
    /// A label, variable or section whose address is added.
    pub plus: Option<&'a str>,
    /// One whose address is subtracted.
    pub minus: Option<&'a str>,
}

/// Reads every section of a module's text, which is shorter than 4 GiB.
///
/// # Errors
/// The first thing in a section that is neither a label nor a list of data.
pub fn read(text: &str) -> Result<Vec<Section<'_>>, Problem> {
    let mut lexer = Lexer::new(text);
    let mut reader = Reader { text, token: lexer.next(), lexer };
    let mut sections = Vec::new();
    while reader.token.kind != Kind::End {
        if reader.advance() == ".section" {
            sections.push(reader.section()?);
        }
    }
    Ok(sections)
}

struct Reader<'a> {
    text: &'a str,
    lexer: Lexer<'a>,
    /// The next token, not yet taken.
    token: Token,
}

impl<'a> Reader<'a> {
    fn advance(&mut self) -> &'a str {
        std::mem::replace(&mut self.token, self.lexer.next()).spelling(self.text)
    }

    fn eat(&mut self, mark: u8) -> bool {
        let found = self.token.kind == Kind::Mark(mark);
        if found {
            self.advance();
        }
        found
    }

    fn section(&mut self) -> Result<Section<'a>, Problem> {
        let mut section = Section { name: self.advance(), data: Vec::new(), labels: Vec::new() };
        if !self.eat(b'{') {
            return Err(expected("`{`", self.token.span));
        }
        let mut size = 0;
        while !self.eat(b'}') {
            let token = self.token;
            let bytes = match self.advance() {
                ".b8" => 1,
                ".b16" => 2,
                ".b32" => 4,
                ".b64" => 8,
                label if token.kind == Kind::Word && self.eat(b':') => {
                    section.labels.push((label, size));
                    continue;
                }
                _ => return Err(expected("a label, `.b8`, `.b16`, `.b32` or `.b64`", token.span)),
            };
            loop {
                section.data.push(self.datum(bytes)?);
                size += u64::from(bytes);
                if !self.eat(b',') {
                    break;
                }
            }
        }
        Ok(section)
    }

    fn datum(&mut self, bytes: u8) -> Result<Datum<'a>, Problem> {
        let mut datum = Datum { bytes, ..Datum::default() };
        let mut is_negative = self.eat(b'-');
        loop {
            let Token { kind, span, .. } = self.token;
            let word = self.advance();
            let symbol = if is_negative { &mut datum.minus } else { &mut datum.plus };
            match (kind, integer(word)) {
                (Kind::Number, Some(number)) => {
                    let term = if is_negative { number.wrapping_neg() } else { number };
                    datum.addend = datum.addend.wrapping_add(term);
                }
                (Kind::Word | Kind::Dotted, _) if symbol.is_none() => *symbol = Some(word),
                _ => return Err(expected("a number or a label", span)),
            }
            is_negative = self.eat(b'-');
            if !is_negative && !self.eat(b'+') {
                return Ok(datum);
            }
        }
    }
}

fn integer(word: &str) -> Option<u64> {
    match word.strip_prefix("0x").or_else(|| word.strip_prefix("0X")) {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => word.parse().ok(),
    }
}

fn expected(what: &str, span: Span) -> Problem {
    Problem::invalid(span, format!("expected {what} in this section"))
}
