//! The statements of a function's body.

use std::borrow::Cow;

use super::{Parser, Result};
use crate::ast::{
    Instruction, Linkage, Loc, OperandList, Position, Signature, Statement, Table, TableKind,
};
use crate::lex::Kind;
use crate::{Name, Problem, Span, limits};

impl Parser<'_> {
    /// Everything from a function's `{` to its `}`.
    pub(super) fn body(&mut self) -> Result<Vec<Statement>> {
        let opening = self.token.span;
        self.expect(b'{')?;
        let mut body = Vec::new();
        let mut depth = 0;
        loop {
            match self.token.kind {
                Kind::Mark(b'}') => {
                    self.advance();
                    if depth == 0 {
                        body.shrink_to_fit();
                        return Ok(body);
                    }
                    depth -= 1;
                    body.push(Statement::Close);
                }
                Kind::Mark(b'{') if depth == limits::SCOPE_DEPTH => {
                    let message = format!(
                        "scopes are nested deeper than the limit of {}",
                        limits::SCOPE_DEPTH
                    );
                    return Err(Problem::limit(self.token.span, message));
                }
                Kind::Mark(b'{') => {
                    self.advance();
                    depth += 1;
                    body.push(Statement::Open);
                }
                Kind::End => return Err(Problem::invalid(opening, "this `{` is never closed")),
                Kind::Dotted if self.spelling() == ".entry" => {
                    return Err(Problem::invalid(
                        opening,
                        "this `{` is not closed before the next kernel",
                    ));
                }
                _ => {
                    let start = self.token.span;
                    if let Err(problem) = self.statement(&mut body) {
                        self.report(problem);
                        self.skip_statement(start);
                    }
                }
            }
        }
    }

    /// Skips what is left of the statement that began at `start`: to its `;`, or to the end of the
    /// line.
    fn skip_statement(&mut self, start: Span) {
        while self.token.kind != Kind::End && (self.token.span == start || !self.at_line_start()) {
            if self.advance() == ";" {
                break;
            }
        }
    }

    fn statement(&mut self, body: &mut Vec<Statement>) -> Result<()> {
        let next = self.token.kind;
        match next {
            Kind::Word | Kind::Mark(b'@') => body.push(self.instruction_or_label()?),
            Kind::Dotted if self.eat_word(".loc") => body.push(Statement::Loc(self.loc()?)),
            Kind::Dotted if self.eat_word(".pragma") => self.pragma()?,
            Kind::Dotted if self.eat_word(".file") => self.file()?,
            Kind::Dotted if self.eat_word(".target") => self.target()?,
            _ => {
                let linkage =
                    if self.eat_word(".extern") { Linkage::Extern } else { Linkage::Internal };
                if linkage == Linkage::Extern && self.spelling() == ".func" {
                    return self.function(linkage, false);
                }
                if !self.at_declaration() {
                    return Err(self.expected("an instruction, a label or a declaration"));
                }
                for variable in self.declaration(linkage)? {
                    body.push(Statement::Variable(variable.into()));
                }
            }
        }
        Ok(())
    }

    fn instruction_or_label(&mut self) -> Result<Statement> {
        let guarded = self.eat(b'@');
        let guard = if guarded { self.guard()? } else { OperandList::default() };
        if self.token.kind != Kind::Word {
            return Err(self.expected("an instruction"));
        }
        let line = self.token.line;
        // An opcode and its modifiers become one token, so the usual mnemonic is a slice of the
        // text.
        let word_end = self.token.span.end;
        self.token.span.end = self.lexer.touching_modifiers();
        let mut span = self.token.span;
        let mut text = Cow::Borrowed(self.advance());
        if !guarded && span.end == word_end && self.eat(b':') {
            let name = self.module.names.intern(&text);
            return self.labelled(name, span);
        }
        if text.ends_with(".const") {
            self.constant_bank()?;
        }
        // Modifiers may also stand apart, as in `ld .global`.
        while self.token.kind == Kind::Dotted {
            self.token.span.end = self.lexer.touching_modifiers();
            span.end = self.token.span.end;
            text.to_mut().push_str(self.advance());
        }
        // The length is tested first only to spare the count.
        if text.len() > 2 * limits::MODIFIERS && text.matches('.').count() > limits::MODIFIERS {
            return Err(Problem::invalid(span, "no instruction has this many modifiers"));
        }
        let mnemonic = self.module.mnemonics.intern(&text);
        let operands = self.instruction_operands(text.starts_with("call"))?;
        Ok(Statement::Instruction(Instruction { mnemonic, span, line, guard, operands }))
    }

    fn labelled(&mut self, name: Name, span: Span) -> Result<Statement> {
        let kind = if self.eat_word(".branchtargets") {
            TableKind::Branches(self.branch_targets()?)
        } else if self.eat_word(".calltargets") {
            TableKind::Calls(self.separated(Self::name)?)
        } else if self.eat_word(".callprototype") {
            let results = self.parameters()?;
            self.expect_word("_")?;
            let parameters = self.parameters()?;
            self.tuning()?;
            TableKind::Prototype(Signature { results, parameters })
        } else {
            return Ok(Statement::Label(name, span));
        };
        self.expect(b';')?;
        Ok(Statement::Table(Box::new(Table { name, span, kind })))
    }

    /// A list of labels, in which `L<3>` stands for `L0, L1, L2`.
    fn branch_targets(&mut self) -> Result<Vec<Name>> {
        let mut labels = Vec::new();
        self.separated(|parser| {
            let prefix = parser.take(Kind::Word, "a label")?;
            if !parser.eat(b'<') {
                labels.push(parser.module.names.intern(prefix));
                return Ok(());
            }
            let count = parser.literal()?;
            labels.extend(parser.numbered(prefix, count, parser.previous)?);
            parser.expect(b'>')
        })?;
        Ok(labels)
    }

    fn position(&mut self) -> Result<Position> {
        Ok(Position { file: self.literal()?, line: self.literal()?, column: self.literal()? })
    }

    pub(super) fn loc(&mut self) -> Result<Loc> {
        let position = self.position()?;
        if !self.eat(b',') {
            return Ok(Loc { position, inlined: None });
        }
        self.expect_word("function_name")?;
        let label = if self.eat_word(".debug_str") {
            self.module.names.intern("$debug_str")
        } else {
            self.name()?
        };
        self.offset()?;
        self.expect(b',')?;
        self.expect_word("inlined_at")?;
        Ok(Loc { position, inlined: Some((label, self.position()?)) })
    }
}
