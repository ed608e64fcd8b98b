//! Errors that know their place in the text, and how they are shown.

use std::fmt;

/// A range of bytes in the text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    /// The first byte.
    pub start: u32,
    /// One past the last byte.
    pub end: u32,
}

impl Span {
    /// From the start of this span to the end of `last`.
    #[must_use]
    pub fn to(self, last: Span) -> Span {
        Span { start: self.start, end: last.end }
    }
}

/// Whose fault an error is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The text is not legal PTX.
    Invalid,
    /// The PTX is legal, but softwarp does not run it.
    Unsupported,
    /// The input is past one of softwarp's stated limits.
    Limit,
    /// The `.version` is newer than any that softwarp tries.
    Version,
}

/// One fault, not yet tied to a file. Boxed, so that a `Result` stays small on the hot paths.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem(Box<Details>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Details {
    kind: ErrorKind,
    span: Span,
    message: String,
}

impl Problem {
    /// A fault of any kind.
    #[cold]
    pub fn new(kind: ErrorKind, span: Span, message: impl Into<String>) -> Self {
        Self(Box::new(Details { kind, span, message: message.into() }))
    }

    /// The text at `span` is not legal PTX.
    pub fn invalid(span: Span, message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Invalid, span, message)
    }

    /// The text at `span` is past a limit.
    pub fn limit(span: Span, message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Limit, span, message)
    }

    /// Whose fault it is.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Where it is.
    pub fn span(&self) -> Span {
        self.0.span
    }
}

/// PTX text, with the name that messages call it by.
#[derive(Clone, Debug)]
pub struct Source {
    /// A path, or a description such as `<memory>`.
    pub name: String,
    /// The text.
    pub text: String,
}

/// How many characters of a line are shown on either side of a fault's start.
const EXCERPT_REACH: usize = 100;

impl Source {
    /// Names a text.
    pub fn new(name: impl Into<String>, text: impl Into<String>) -> Self {
        Self { name: name.into(), text: text.into() }
    }

    /// Ties `problem` to its file, line and column.
    pub fn locate(&self, problem: Problem) -> Diagnostic {
        let before = self.text.bytes().take(problem.span().start as usize);
        let line = 1 + before.filter(|&byte| byte == b'\n').count();
        self.locate_on_line(problem, line as u32)
    }

    /// As [`locate`](Self::locate), for a caller that knows the line and so spares the count.
    pub fn locate_on_line(&self, problem: Problem, line: u32) -> Diagnostic {
        let Details { kind, span, message } = *problem.0;
        let mut start = self.text.len().min(span.start as usize);
        while !self.text.is_char_boundary(start) {
            start -= 1;
        }
        let (before, after) = self.text.split_at(start);
        let before = before.rsplit_once('\n').map_or(before, |(_, line)| line);
        let column = before.chars().count();

        // The excerpt: part of the line around the fault, with nothing that a terminal would obey.
        let shown = |c: char| if c.is_control() { ' ' } else { c };
        let lead: String =
            before.chars().skip(column.saturating_sub(EXCERPT_REACH)).map(shown).collect();
        let lead = lead.trim_start();
        let rest: String =
            after.chars().take_while(|&c| c != '\n').take(EXCERPT_REACH).map(shown).collect();
        let rest = rest.trim_end();
        let width = (span.end.saturating_sub(span.start) as usize).min(rest.chars().count()).max(1);
        let from = lead.chars().count();
        Diagnostic {
            kind,
            message,
            file: self.name.clone(),
            line,
            column: column as u32 + 1,
            excerpt: format!("{lead}{rest}"),
            carets: from..from + width,
        }
    }

    /// Ties each of `problems` to the file, in the order of the text.
    pub fn error(&self, mut problems: Vec<Problem>) -> Error {
        problems.sort_by_key(|problem| problem.span().start);
        Error { diagnostics: problems.into_iter().map(|problem| self.locate(problem)).collect() }
    }
}

/// One fault, at its place in a file. It displays with the line and a caret.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic {
    /// Whose fault it is.
    pub kind: ErrorKind,
    /// The cause.
    pub message: String,
    /// The file's name.
    pub file: String,
    /// The line, from 1; 0 when the fault is in the file as a whole.
    pub line: u32,
    /// The column, in characters from 1.
    pub column: u32,
    excerpt: String,
    carets: std::ops::Range<usize>,
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { file, line, column, message, excerpt, carets, .. } = self;
        if *line == 0 {
            return write!(f, "{file}: {message}");
        }
        let gutter = line.to_string().len();
        writeln!(f, "{file}:{line}:{column}: {message}")?;
        writeln!(f, "  {line} | {excerpt}")?;
        write!(f, "  {:gutter$} | {}{}", "", " ".repeat(carets.start), "^".repeat(carets.len()))
    }
}

/// Why PTX could not be read, linked or lowered: one or more faults.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct Error {
    /// The faults, in the order of the text.
    pub diagnostics: Vec<Diagnostic>,
}

impl Error {
    /// A fault in `file` as a whole.
    pub fn in_file(kind: ErrorKind, file: &str, message: impl Into<String>) -> Self {
        let message = message.into();
        let file = file.to_owned();
        Diagnostic { kind, message, file, line: 0, column: 0, excerpt: String::new(), carets: 0..0 }
            .into()
    }

    pub(crate) fn too_long(file: &str) -> Self {
        let limit = crate::limits::TEXT_BYTES >> 20;
        Self::in_file(
            ErrorKind::Limit,
            file,
            format!("the PTX is longer than the limit of {limit} MiB"),
        )
    }

    /// The kind of the first fault.
    pub fn kind(&self) -> ErrorKind {
        self.diagnostics.first().map_or(ErrorKind::Invalid, |first| first.kind)
    }
}

impl From<Diagnostic> for Error {
    fn from(diagnostic: Diagnostic) -> Self {
        Self { diagnostics: vec![diagnostic] }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, diagnostic) in self.diagnostics.iter().enumerate() {
            write!(f, "{}{diagnostic}", if index == 0 { "" } else { "\n" })?;
        }
        Ok(())
    }
}
