//! A recursive-descent parser with one token of lookahead.
//!
//! After an error it skips to the next statement or item and goes on, so that one run reports
//! several faults. This file holds the handling of tokens; the grammar is in the files beside it.

mod body;
mod constant;
mod item;
mod operand;
mod variable;

use crate::ast::{Module, Operand};
use crate::lex::{Kind, Lexer, Token};
use crate::{Error, ErrorKind, Name, Problem, Source, Span, limits};

type Result<T> = std::result::Result<T, Problem>;

/// Parses a whole module.
///
/// # Errors
/// The syntax errors, up to [`limits::REPORTED_ERRORS`] of them.
pub fn parse(source: &Source) -> std::result::Result<Module, Error> {
    if source.text.len() > limits::TEXT_BYTES {
        return Err(Error::too_long(&source.name));
    }
    limits::ensure_memory(source.text.len() * limits::BYTES_PER_BYTE).map_err(|need| {
        Error::in_file(ErrorKind::Limit, &source.name, format!("loading the PTX {need}"))
    })?;
    let mut lexer = Lexer::new(&source.text);
    let mut parser = Parser {
        text: &source.text,
        token: lexer.next(),
        previous: Span::default(),
        lexer,
        module: Module::default(),
        pending: Vec::new(),
        problems: Vec::new(),
        depth: 0,
        expansion_budget: source.text.len() + limits::NUMBERED_NAME_BYTES,
    };
    parser.module();
    if parser.problems.is_empty() { Ok(parser.module) } else { Err(source.error(parser.problems)) }
}

struct Parser<'a> {
    text: &'a str,
    lexer: Lexer<'a>,
    /// The next token, not yet taken.
    token: Token,
    /// The last token taken.
    previous: Span,
    module: Module,
    /// The operands of the lists that are still open, innermost last.
    pending: Vec<Operand>,
    problems: Vec<Problem>,
    /// How deep the current expression or operand is nested.
    depth: usize,
    /// How many more bytes of names the shorthand `L<n>` may stand for.
    expansion_budget: usize,
}

impl<'a> Parser<'a> {
    fn slice(&self, span: Span) -> &'a str {
        &self.text[span.start as usize..span.end as usize]
    }

    /// The text of the next token.
    fn spelling(&self) -> &'a str {
        self.slice(self.token.span)
    }

    /// Takes the next token, and returns its text.
    fn advance(&mut self) -> &'a str {
        self.previous = self.token.span;
        self.token = self.lexer.next();
        self.slice(self.previous)
    }

    /// The kind of the token after the next.
    fn second(&self) -> Kind {
        self.lexer.clone().next().kind
    }

    fn at(&self, mark: u8) -> bool {
        self.token.kind == Kind::Mark(mark)
    }

    fn eat(&mut self, mark: u8) -> bool {
        let found = self.at(mark);
        if found {
            self.advance();
        }
        found
    }

    /// Takes the next token if it is the word or directive `spelling`.
    fn eat_word(&mut self, spelling: &str) -> bool {
        let found = self.spelling() == spelling;
        if found {
            self.advance();
        }
        found
    }

    fn expect(&mut self, mark: u8) -> Result<()> {
        if self.eat(mark) { Ok(()) } else { Err(self.missing(mark)) }
    }

    fn expect_word(&mut self, spelling: &str) -> Result<()> {
        if self.eat_word(spelling) { Ok(()) } else { Err(self.expected(&format!("`{spelling}`"))) }
    }

    /// Takes a token of `kind`, which an error calls `what`.
    fn take(&mut self, kind: Kind, what: &str) -> Result<&'a str> {
        if self.token.kind == kind { Ok(self.advance()) } else { Err(self.expected(what)) }
    }

    fn name(&mut self) -> Result<Name> {
        let text = self.take(Kind::Word, "a name")?;
        Ok(self.module.names.intern(text))
    }

    /// The names that `prefix<count>` stands for.
    fn numbered(&mut self, prefix: &str, count: u32, span: Span) -> Result<Vec<Name>> {
        let bytes = (count as usize).saturating_mul(prefix.len() + 2);
        let left = self.expansion_budget.checked_sub(bytes);
        self.expansion_budget =
            left.ok_or_else(|| Problem::limit(span, "this stands for too many names"))?;
        Ok((0..count).map(|index| self.module.names.intern(&format!("{prefix}{index}"))).collect())
    }

    fn string(&mut self) -> Result<&'a str> {
        Ok(self.take(Kind::Text, "a string")?.trim_matches('"'))
    }

    /// One or more of `element`, with commas between them.
    fn separated<T>(&mut self, mut element: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut list = vec![element(self)?];
        while self.eat(b',') {
            list.push(element(self)?);
        }
        Ok(list)
    }

    /// Runs `inner` one level deeper, so that no input can exhaust the stack.
    fn nested<T>(&mut self, inner: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth == limits::EXPRESSION_DEPTH {
            let message =
                format!("this is nested deeper than the limit of {}", limits::EXPRESSION_DEPTH);
            return Err(Problem::limit(self.token.span, message));
        }
        self.depth += 1;
        let result = inner(self);
        self.depth -= 1;
        result
    }

    /// Whether the next token is the first on its line.
    fn at_line_start(&self) -> bool {
        self.slice(Span { start: self.previous.end, end: self.token.span.start }).contains('\n')
    }

    #[cold]
    fn missing(&self, mark: u8) -> Problem {
        if mark == b';' && self.at_line_start() {
            let end = self.previous.end;
            return Problem::invalid(
                Span { start: end, end },
                "expected `;` at the end of the statement",
            );
        }
        self.expected(&format!("`{}`", char::from(mark)))
    }

    #[cold]
    fn expected(&self, what: &str) -> Problem {
        let message = match self.token.kind {
            Kind::End => {
                return Problem::invalid(
                    self.previous,
                    format!("expected {what}, but the text ends here"),
                );
            }
            Kind::Unclosed if self.spelling().starts_with('"') => {
                "this string has no closing quote".to_owned()
            }
            Kind::Unclosed => "this comment has no closing `*/`".to_owned(),
            Kind::Stray => format!(
                "expected {what}, found the character `{}`",
                self.spelling().escape_default()
            ),
            _ => format!("expected {what}, found `{:.60}`", self.spelling()),
        };
        Problem::invalid(self.token.span, message)
    }

    /// Records `problem`; after too many, or one past a limit, it makes the text seem to end.
    fn report(&mut self, problem: Problem) {
        if !self.gave_up() {
            self.problems.push(problem);
        }
        if self.gave_up() {
            self.lexer = Lexer::new("");
            self.token = self.lexer.next();
            self.previous = self.token.span;
        }
    }

    fn gave_up(&self) -> bool {
        self.problems.len() >= limits::REPORTED_ERRORS
            || self.problems.last().is_some_and(|last| last.kind() != ErrorKind::Invalid)
    }
}
