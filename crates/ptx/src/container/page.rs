//! PTX in the middle of other text: a web page, a message, or a raw string in a program.

use crate::lex::{Kind, Lexer};

const ITEM_DIRECTIVES: [&str; 10] = [
    ".target", ".visible", ".extern", ".weak", ".entry", ".func", ".global", ".const", ".shared",
    ".file",
];

/// How many stretches of PTX the warning names.
const MAX_LISTED_RANGES: usize = 8;

/// Whether a module, or a fragment of one, could start with `line`.
pub(super) fn starts_module(line: &str) -> bool {
    let mut words = line.split_whitespace();
    let Some(first) = words.next() else { return false };
    let Some(second) = words.next() else { return false };
    ITEM_DIRECTIVES.contains(&first)
        || (first == ".version" && second.starts_with(|c: char| c.is_ascii_digit()))
}

/// `text` without HTML's markup and the odd spaces that browsers copy, and with all its line
/// breaks.
pub(super) fn plain_text(text: &str) -> String {
    let text = text.replace(['\u{a0}', '\u{feff}', '\u{200b}'], " ");
    if !["</html>", "</pre>", "</code>"].iter().any(|tag| text.contains(tag)) {
        return text;
    }
    let mut pieces = text.split('<');
    let mut plain = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        // The `<` of `%r<8>` opens no tag.
        let is_tag = piece.starts_with(|c: char| c.is_ascii_alphabetic() || "/!".contains(c));
        match piece.split_once('>').filter(|_| is_tag) {
            Some((tag, after)) => {
                plain.extend(tag.matches('\n'));
                plain.push_str(after);
            }
            None => plain.extend(["<", piece]),
        }
    }
    // `&amp;` comes last, so that what it leaves is not decoded again.
    let entities = [
        ("&lt;", "<"),
        ("&gt;", ">"),
        ("&quot;", "\""),
        ("&#34;", "\""),
        ("&nbsp;", " "),
        ("&amp;", "&"),
    ];
    entities.iter().fold(plain, |text, (entity, meaning)| text.replace(entity, meaning))
}

/// `text` with all but its PTX reduced to empty lines. A page may show several files, with text
/// between them.
pub(super) fn isolate(text: &str, assumed: &mut Vec<String>) -> Option<String> {
    let mut ptx = String::new();
    let mut rest = text;
    let mut next = Some(start(text)?);
    let mut lines = 1;
    let mut ranges = Vec::new();
    let mut has_prose = false;
    loop {
        let (prose, after) = rest.split_at(next.unwrap_or(rest.len()));
        has_prose |= Lexer::new(prose).next().kind != Kind::End;
        // This is a mistake, for the parser to show: no kernel is dropped in silence.
        if !ranges.is_empty() && prose.contains(".entry ") {
            ptx.push_str(prose);
        } else {
            ptx.extend(prose.matches('\n'));
        }
        if next.is_none() {
            break;
        }
        let (code, tail) = after.split_at(end(after));
        rest = tail;
        let first = lines + prose.matches('\n').count();
        lines = first + code.matches('\n').count();
        ranges.push(format!("{first} to {}", lines - usize::from(code.ends_with('\n'))));
        ptx.push_str(code);
        next = first_item(rest);
    }
    if has_prose {
        let more = if ranges.len() > MAX_LISTED_RANGES { " and more" } else { "" };
        ranges.truncate(MAX_LISTED_RANGES);
        assumed.push(format!(
            "took lines {}{more} for PTX and ignored the text around them",
            ranges.join(", ")
        ));
    }
    Some(ptx)
}

/// At `.version`, which may follow the opening of a raw string; failing that, at the first line
/// that looks like PTX.
fn start(text: &str) -> Option<usize> {
    let header = text.match_indices(".version").map(|(at, _)| at).find(|&at| {
        let lead = text[..at].trim_end_matches([' ', '\t']);
        (lead.is_empty() || lead.ends_with(['\n', '(', '"', '\'', '`']))
            && text[at + ".version".len()..].trim_start().starts_with(|c: char| c.is_ascii_digit())
    });
    header.or_else(|| first_item(text))
}

fn first_item(text: &str) -> Option<usize> {
    let mut offset = 0;
    for line in text.split_inclusive('\n') {
        if starts_module(line) {
            return Some(offset);
        }
        offset += line.len();
    }
    None
}

/// Where, outside all braces, an item has ended and what follows is no directive.
fn end(text: &str) -> usize {
    let mut lexer = Lexer::new(text);
    let mut depth = 0usize;
    let mut last = lexer.next();
    let mut file_line = 0;
    loop {
        let token = lexer.next();
        // `.file` has no semicolon, and ends with its line.
        let item_ended = matches!(last.kind, Kind::Mark(b'}' | b';'))
            || (last.line == file_line && token.line > file_line);
        match token.kind {
            Kind::End => return text.len(),
            Kind::Dotted if token.spelling(text) == ".file" => file_line = token.line,
            Kind::Dotted | Kind::Mark(b';' | b',') => {}
            _ if depth == 0 && item_ended => return last.span.end as usize,
            Kind::Mark(b'{') => depth += 1,
            Kind::Mark(b'}') => depth = depth.saturating_sub(1),
            _ => {}
        }
        last = token;
    }
}
