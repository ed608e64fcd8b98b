//! The operands of instructions.

use super::constant::WARP_SIZE;
use super::{Parser, Result};
use crate::ast::{Operand, OperandKind, OperandList, Reference};
use crate::lex::Kind;

impl Parser<'_> {
    /// An instruction's operands, up to and with its `;`. In a call, parentheses hold lists and not
    /// arithmetic.
    pub(super) fn instruction_operands(&mut self, is_call: bool) -> Result<OperandList> {
        self.pending.clear();
        self.operand_list(0, b';', |parser| {
            let first =
                if is_call && parser.at(b'(') { parser.arguments()? } else { parser.operand()? };
            if !parser.eat(b'|') {
                return Ok(first);
            }
            let second = parser.operand()?;
            let pair = pool(&mut parser.module.operands, [first, second]);
            Ok(Operand { kind: OperandKind::Pair(pair), span: first.span.to(second.span) })
        })
    }

    /// The predicate after `@`.
    pub(super) fn guard(&mut self) -> Result<OperandList> {
        let start = self.token.span;
        let form = if self.eat(b'!') { OperandKind::Not } else { OperandKind::Name };
        let kind = form(Reference { name: self.name()?, selector: None });
        Ok(pool(&mut self.module.operands, [Operand { kind, span: start.to(self.previous) }]))
    }

    /// Reads operands up to and with `close`, and pools them with those pending since `first`.
    fn operand_list(
        &mut self,
        first: usize,
        close: u8,
        element: impl Fn(&mut Self) -> Result<Operand>,
    ) -> Result<OperandList> {
        let mut more = !self.at(close);
        while more {
            let operand = element(self)?;
            self.pending.push(operand);
            more = self.eat(b',');
        }
        self.expect(close)?;
        Ok(pool(&mut self.module.operands, self.pending.drain(first..)))
    }

    fn arguments(&mut self) -> Result<Operand> {
        let start = self.token.span;
        self.advance();
        let list = self.operand_list(self.pending.len(), b')', Self::operand)?;
        Ok(Operand { kind: OperandKind::Arguments(list), span: start.to(self.previous) })
    }

    fn at_reference(&self) -> bool {
        self.token.kind == Kind::Word && self.spelling() != WARP_SIZE
    }

    fn operand(&mut self) -> Result<Operand> {
        let start = self.token.span;
        let next = self.token.kind;
        let kind = match next {
            Kind::Word if self.eat_word("_") => OperandKind::Sink,
            Kind::Word if self.at_reference() => self.named()?,
            Kind::Mark(b'[') => self.bracketed()?,
            Kind::Mark(b'{') => {
                self.advance();
                OperandKind::Vector(self.nested(|parser| {
                    parser.operand_list(parser.pending.len(), b'}', Self::operand)
                })?)
            }
            Kind::Mark(sign @ (b'!' | b'-')) if self.sign_precedes_name() => {
                self.advance();
                let form = if sign == b'!' { OperandKind::Not } else { OperandKind::Negated };
                form(self.reference()?)
            }
            Kind::Word | Kind::Number | Kind::Mark(b'(' | b'+' | b'-' | b'!' | b'~') => {
                OperandKind::Constant(self.constant()?)
            }
            _ => return Err(self.expected("an operand")),
        };
        Ok(Operand { kind, span: start.to(self.previous) })
    }

    fn sign_precedes_name(&self) -> bool {
        let next = self.lexer.clone().next();
        next.kind == Kind::Word && self.slice(next.span) != WARP_SIZE
    }

    fn reference(&mut self) -> Result<Reference> {
        let name = self.name()?;
        // A component, as in `%tid.x`. At the start of a line it would be the next directive.
        let selector = (self.token.kind == Kind::Dotted && !self.at_line_start()).then(|| {
            let dotted = self.advance();
            self.module.names.intern(&dotted[1..])
        });
        Ok(Reference { name, selector })
    }

    fn named(&mut self) -> Result<OperandKind> {
        let reference = self.reference()?;
        Ok(match self.token.kind {
            Kind::Mark(b'+' | b'-') => OperandKind::Offset(reference, self.offset()?),
            Kind::Mark(b'[') if reference.selector.is_none() => {
                self.advance();
                let (index, offset) = if self.at_reference() {
                    (Some(self.name()?), self.offset()?)
                } else {
                    (None, self.integer()?)
                };
                self.expect(b']')?;
                OperandKind::Element(reference.name, index, offset)
            }
            _ => OperandKind::Name(reference),
        })
    }

    fn bracketed(&mut self) -> Result<OperandKind> {
        self.advance();
        let start = self.token.span;
        let kind = if self.at_reference() {
            let base = self.reference()?;
            // A texture or surface, and then its coordinates.
            if self.at(b',') {
                let first = self.pending.len();
                self.pending
                    .push(Operand { kind: OperandKind::Name(base), span: start.to(self.previous) });
                self.advance();
                return self
                    .nested(|parser| parser.operand_list(first, b']', Self::operand))
                    .map(OperandKind::Coordinates);
            }
            OperandKind::Address(Some(base), self.offset()?)
        } else {
            OperandKind::Address(None, self.integer()?)
        };
        self.expect(b']')?;
        // All device memory is in one address range, so this promise changes nothing.
        self.eat_word(".unified");
        Ok(kind)
    }
}

/// Appends operands to the module's one list of them.
fn pool(pool: &mut Vec<Operand>, operands: impl IntoIterator<Item = Operand>) -> OperandList {
    let start = pool.len();
    pool.extend(operands);
    OperandList { start: start as u32, len: (pool.len() - start) as u32 }
}
