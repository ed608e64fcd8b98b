//! PTX that a C source holds, as a string or as an array of bytes.

use super::{fatbin, has_header};

/// The bytes of the first `{0x2f, 0x2f, …}` or list of 64-bit words, if they are PTX or a fatbin.
pub(super) fn byte_array(text: &str) -> Option<Vec<u8>> {
    let list = text
        .split('{')
        .skip(1)
        .find(|rest| rest.trim_start().starts_with(|c: char| c.is_ascii_digit()))?;
    let mut bytes = Vec::new();
    for item in list.split('}').next()?.split(',').map(str::trim).filter(|item| !item.is_empty()) {
        match item.trim_end_matches(['u', 'U', 'l', 'L']).strip_prefix("0x") {
            Some(digits) => {
                // The count of digits says how many bytes the item has.
                let value = u64::from_str_radix(digits, 16).ok()?.to_le_bytes();
                bytes.extend_from_slice(value.get(..digits.len().div_ceil(2))?);
            }
            None => bytes.push(item.parse().ok()?),
        }
    }
    (fatbin::starts(&bytes) || has_header(&String::from_utf8_lossy(&bytes))).then_some(bytes)
}

/// The first run of adjacent string literals that is PTX, each of its lines on the line of `text`
/// where it starts.
pub(super) fn string(text: &str) -> Option<String> {
    let mut reader = Reader { rest: text, line: 0 };
    loop {
        reader.skip(reader.rest.find('"')?);
        let lines = reader.literals();
        let first_code = lines.iter().find(|(_, line)| !super::first_word(line).is_empty());
        if lines.len() > 1 && first_code.is_some_and(|(_, line)| super::page::starts_module(line)) {
            return Some(arrange(&lines));
        }
    }
}

/// Lines that come to share a line lose their comments, which would swallow what follows.
fn arrange(lines: &[(usize, String)]) -> String {
    let mut text = String::new();
    let mut current = 0;
    for (number, line) in lines {
        text.extend(std::iter::repeat_n('\n', number - current));
        current = *number;
        let has_path = line.trim_start().starts_with(".file");
        text.push_str(line.split_once("//").filter(|_| !has_path).map_or(line, |(code, _)| code));
        text.push(' ');
    }
    text
}

struct Reader<'a> {
    rest: &'a str,
    /// How many lines have been passed.
    line: usize,
}

impl Reader<'_> {
    fn skip(&mut self, bytes: usize) {
        let (passed, rest) = self.rest.split_at(bytes);
        self.line += passed.matches('\n').count();
        self.rest = rest;
    }

    fn next(&mut self) -> Option<char> {
        let next = self.rest.chars().next()?;
        self.skip(next.len_utf8());
        Some(next)
    }

    /// Skips what may stand between two literals that C joins: spaces, comments and a macro's
    /// backslashes.
    fn skip_gap(&mut self) {
        loop {
            let trimmed = self.rest.trim_start_matches(|c: char| c.is_whitespace() || c == '\\');
            self.skip(self.rest.len() - trimmed.len());
            let end = match self.rest.as_bytes() {
                [b'/', b'/', ..] => "\n",
                [b'/', b'*', ..] => "*/",
                _ => return,
            };
            self.skip(self.rest.find(end).map_or(self.rest.len(), |at| at + end.len()));
        }
    }

    /// The lines of the literals that start here, each with the line of its first character.
    fn literals(&mut self) -> Vec<(usize, String)> {
        let mut lines = vec![(self.line, String::new())];
        while self.rest.starts_with('"') {
            self.next();
            while let Some(character) = self.next().filter(|&character| character != '"') {
                let line = self.line;
                let character = match character {
                    // No C string holds a bare line break.
                    '\n' => return Vec::new(),
                    '\\' => self.escape(),
                    _ => Some(character),
                };
                match (character, lines.last_mut()) {
                    (Some('\n'), _) => lines.push((line, String::new())),
                    (Some(character), Some((first_line, text))) => {
                        if text.is_empty() {
                            *first_line = line;
                        }
                        text.push(character);
                    }
                    _ => {}
                }
            }
            self.skip_gap();
        }
        lines
    }

    /// What follows a backslash, if it stands for anything.
    fn escape(&mut self) -> Option<char> {
        // A character's code: `\x` and up to two hexadecimal digits, or up to three octal ones.
        let (radix, skipped, most) =
            if self.rest.starts_with('x') { (16, 1, 2) } else { (8, 0, 3) };
        let digits = self.rest[skipped..]
            .chars()
            .take(most)
            .take_while(|digit| digit.is_digit(radix))
            .count();
        if let Ok(code) = u32::from_str_radix(&self.rest[skipped..skipped + digits], radix) {
            self.skip(skipped + digits);
            return char::from_u32(code).filter(|&character| character != '\0');
        }
        match self.next()? {
            'n' => Some('\n'),
            't' | 'r' | 'f' | 'v' => Some(' '),
            // A backslash at the end of a line joins the next to it.
            '\r' => self.next().filter(|&next| next != '\n'),
            '\n' => None,
            other => Some(other),
        }
    }
}
