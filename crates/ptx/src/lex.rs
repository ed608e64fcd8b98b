//! Cuts text into tokens, one at a time and without allocating.

use crate::Span;

/// The kinds of token. The text says which word or number it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// An identifier or an opcode.
    Word,
    /// A directive or a modifier, with its dot.
    Dotted,
    Number,
    /// A string, with its quotes.
    Text,
    /// One character of punctuation.
    Mark(u8),
    /// An operator of two characters.
    Marks(u8, u8),
    /// A comment or a string that never ends.
    Unclosed,
    /// A character that PTX has no use for.
    Stray,
    End,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Token {
    pub kind: Kind,
    pub span: Span,
    pub line: u32,
}

impl Token {
    /// Its part of the `text` that it was read from.
    pub fn spelling(self, text: &str) -> &str {
        &text[self.span.start as usize..self.span.end as usize]
    }
}

/// Whether each byte may continue an identifier.
static IN_WORD: [bool; 256] = {
    let mut table = [false; 256];
    let mut byte = 0u8;
    while byte < 128 {
        table[byte as usize] = byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'$';
        byte += 1;
    }
    table
};

#[derive(Clone)]
pub(crate) struct Lexer<'a> {
    bytes: &'a [u8],
    at: usize,
    line: u32,
}

impl<'a> Lexer<'a> {
    /// `text` must be shorter than 4 GiB.
    pub fn new(text: &'a str) -> Self {
        let at = if text.starts_with('\u{feff}') { '\u{feff}'.len_utf8() } else { 0 };
        Self { bytes: text.as_bytes(), at, line: 1 }
    }

    /// The byte at `at`, or 0 past the end, which starts and continues no token.
    fn byte(&self, at: usize) -> u8 {
        self.bytes.get(at).copied().unwrap_or(0)
    }

    fn skip_while(&mut self, keep: impl Fn(u8) -> bool) {
        let rest = &self.bytes[self.at..];
        self.at += rest.iter().position(|&byte| !keep(byte)).unwrap_or(rest.len());
    }

    fn skip_word(&mut self) {
        self.skip_while(|byte| IN_WORD[usize::from(byte)]);
    }

    /// Takes the modifiers that touch the last token, and returns where they end.
    pub fn touching_modifiers(&mut self) -> u32 {
        while self.byte(self.at) == b'.' && IN_WORD[usize::from(self.byte(self.at + 1))] {
            self.at += 1;
            self.modifier();
        }
        self.at as u32
    }

    /// The rest of a modifier, which may be qualified as in `.L2::128B`.
    fn modifier(&mut self) {
        self.skip_word();
        while self.byte(self.at) == b':' && self.byte(self.at + 1) == b':' {
            self.at += 2;
            self.skip_word();
        }
    }

    pub fn next(&mut self) -> Token {
        loop {
            let start = self.at;
            let line = self.line;
            let token = |kind, end: usize| Token {
                kind,
                span: Span { start: start as u32, end: end as u32 },
                line,
            };
            let Some(&first) = self.bytes.get(start) else { return token(Kind::End, start) };
            self.at += 1;
            let second = self.byte(self.at);
            let kind = match first {
                b' ' | b'\t' | b'\r' | 0x0b | 0x0c => continue,
                b'\n' => {
                    self.line += 1;
                    continue;
                }
                // Alone, it is the remainder operator. Otherwise it starts a register's name.
                b'%' if !IN_WORD[usize::from(second)] => Kind::Mark(first),
                b'a'..=b'z' | b'A'..=b'Z' | b'_' | b'$' | b'%' => {
                    self.skip_word();
                    Kind::Word
                }
                b'0'..=b'9' => self.number(start),
                b'.' if second.is_ascii_digit() => self.number(start),
                b'.' if IN_WORD[usize::from(second)] => {
                    self.modifier();
                    Kind::Dotted
                }
                b'/' if second == b'/' => {
                    self.skip_while(|byte| byte != b'\n');
                    continue;
                }
                // The line markers that a C preprocessor leaves.
                b'#' if second == b' ' || self.bytes[self.at..].starts_with(b"line") => {
                    self.skip_while(|byte| byte != b'\n');
                    continue;
                }
                b'/' if second == b'*' => {
                    if self.block_comment() {
                        continue;
                    }
                    Kind::Unclosed
                }
                b'"' => self.string(start),
                b'<' | b'>' | b'=' | b'!' | b'&' | b'|' if is_operator(first, second) => {
                    self.at += 1;
                    Kind::Marks(first, second)
                }
                _ if first.is_ascii_punctuation() => Kind::Mark(first),
                _ => {
                    // Take the whole character: these are UTF-8's continuation bytes.
                    self.skip_while(|byte| byte & 0xc0 == 0x80);
                    Kind::Stray
                }
            };
            return token(kind, self.at);
        }
    }

    /// Finds the end of a number. Whether its digits make sense is for the parser to say.
    fn number(&mut self, start: usize) -> Kind {
        self.at = start;
        let prefixed = self.byte(start) == b'0' && b"xXfFdDbB".contains(&self.byte(start + 1));
        if !prefixed {
            self.skip_while(|byte| byte.is_ascii_digit());
            if self.byte(self.at) == b'.' {
                self.at += 1;
                self.skip_while(|byte| byte.is_ascii_digit());
            }
            // An exponent's sign belongs to the number.
            if matches!((self.byte(self.at), self.byte(self.at + 1)), (b'e' | b'E', b'+' | b'-')) {
                self.at += 2;
            }
        }
        self.skip_word();
        Kind::Number
    }

    /// Returns whether the comment ends.
    fn block_comment(&mut self) -> bool {
        let rest = &self.bytes[self.at + 1..];
        let end = rest.windows(2).position(|pair| pair == b"*/");
        let length = end.map_or(rest.len(), |end| end + 2);
        self.line += rest[..length].iter().filter(|&&byte| byte == b'\n').count() as u32;
        self.at += 1 + length;
        end.is_some()
    }

    fn string(&mut self, start: usize) -> Kind {
        let within_line = |byte| byte != b'"' && byte != b'\n';
        self.skip_while(within_line);
        // A file's name may have been wrapped. In any other place a line break means a lost quote,
        // which is best reported where it happens.
        if self.byte(self.at) == b'\n' && self.line_before(start).starts_with(b".file") {
            let end_of_line = self.at;
            self.at += 1;
            self.skip_while(within_line);
            if self.byte(self.at) == b'"' && !self.line_before(self.at).starts_with(b".file") {
                self.line += 1;
            } else {
                self.at = end_of_line;
            }
        }
        if self.byte(self.at) != b'"' {
            return Kind::Unclosed;
        }
        self.at += 1;
        Kind::Text
    }

    /// What stands on a line before `at`, without its indentation.
    fn line_before(&self, at: usize) -> &[u8] {
        let mut lines = self.bytes[..at].rsplit(|&byte| byte == b'\n');
        lines.next().unwrap_or_default().trim_ascii_start()
    }
}

fn is_operator(first: u8, second: u8) -> bool {
    matches!(&[first, second], b"<<" | b">>" | b"<=" | b">=" | b"==" | b"!=" | b"&&" | b"||")
}
