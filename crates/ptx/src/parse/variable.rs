//! Declarations of variables, registers and parameters, and their initialisers.

use super::constant::WARP_SIZE;
use super::{Parser, Result};
use crate::ast::{Constant, Element, Initial, Linkage, Variable};
use crate::lex::Kind;
use crate::{Problem, StateSpace, Type, limits};

/// What a declaration says before its first name.
#[derive(Default)]
struct Qualifiers {
    space: Option<StateSpace>,
    align: Option<u32>,
    lanes: Option<u32>,
    element: Option<Element>,
    managed: bool,
    pointer: bool,
}

impl Parser<'_> {
    /// Whether a declaration starts at the next token.
    pub(super) fn at_declaration(&self) -> bool {
        let word = self.spelling().strip_prefix('.');
        word.is_some_and(|word| {
            matches!(word, "align" | "attribute") || StateSpace::from_name(word).is_some()
        })
    }

    /// A declaration of one or more variables, with its `;`.
    pub(super) fn declaration(&mut self, linkage: Linkage) -> Result<Vec<Variable>> {
        let qualifiers = self.qualifiers()?;
        let variables = self.separated(|parser| {
            let mut variable = parser.declarator(&qualifiers, linkage)?;
            if variable.count.is_none() && parser.eat(b'=') {
                parser.initializer(&mut variable.initializer)?;
            }
            Ok(variable)
        })?;
        self.expect(b';')?;
        let mut all = Vec::with_capacity(variables.len());
        for variable in variables {
            match variable.count {
                // Registers are numbered by the thousand, and stay as one declaration.
                Some(count) if variable.space != StateSpace::Reg => {
                    let prefix = self.slice(variable.span);
                    let names = self.numbered(prefix, count, variable.span)?;
                    all.extend(names.into_iter().map(|name| Variable {
                        name,
                        count: None,
                        ..variable.clone()
                    }));
                }
                _ => all.push(variable),
            }
        }
        Ok(all)
    }

    /// A parenthesised list of parameters, if there is one.
    pub(super) fn parameters(&mut self) -> Result<Vec<Variable>> {
        if !self.eat(b'(') || self.eat(b')') {
            return Ok(Vec::new());
        }
        let parameters = self.separated(|parser| {
            // The manual lacks this word, but `ptxas` takes it, and the parameter keeps its place.
            parser.eat_word(".hidden");
            let qualifiers = parser.qualifiers()?;
            let parameter = parser.declarator(&qualifiers, Linkage::Internal)?;
            if parameter.count.is_some() {
                return Err(Problem::invalid(
                    parameter.span,
                    "each parameter needs a name of its own",
                ));
            }
            Ok(parameter)
        })?;
        self.expect(b')')?;
        Ok(parameters)
    }

    fn qualifiers(&mut self) -> Result<Qualifiers> {
        let mut found = Qualifiers::default();
        while self.token.kind == Kind::Dotted {
            let span = self.token.span;
            let word = &self.advance()[1..];
            let repeated = match word {
                // After `.ptr`, a space and an alignment describe what the parameter points at.
                "ptr" => std::mem::replace(&mut found.pointer, true),
                "global" | "shared" | "const" | "local" | "texref" | "samplerref" | "surfref"
                    if found.pointer =>
                {
                    false
                }
                "align" if found.pointer => self.alignment().map(|_| false)?,
                "align" => {
                    found.align = found.align.max(Some(self.alignment()?));
                    false
                }
                "attribute" => {
                    found.managed |= self.attributes()?;
                    false
                }
                "v2" => found.lanes.replace(2).is_some(),
                "v4" => found.lanes.replace(4).is_some(),
                "texref" => found.element.replace(Element::Texture).is_some(),
                "samplerref" => found.element.replace(Element::Sampler).is_some(),
                "surfref" => found.element.replace(Element::Surface).is_some(),
                _ => match (
                    StateSpace::from_name(word),
                    Type::from_name(word).filter(|ty| ty.is_fundamental()),
                ) {
                    (Some(space), _) => found.space.replace(space).is_some(),
                    (_, Some(ty)) => found.element.replace(Element::Scalar(ty)).is_some(),
                    _ => {
                        return Err(Problem::invalid(
                            span,
                            format!("a variable cannot be declared `.{word:.60}`"),
                        ));
                    }
                },
            };
            if word == "const" {
                self.constant_bank()?;
            }
            if repeated {
                return Err(Problem::invalid(
                    span,
                    format!("`.{word}` conflicts with what precedes it"),
                ));
            }
        }
        Ok(found)
    }

    /// The `[2]` of `.const[2]`, in old files. All banks are one memory here.
    pub(super) fn constant_bank(&mut self) -> Result<()> {
        if self.module.version < (2, 2) && self.eat(b'[') {
            self.literal::<u8>()?;
            self.expect(b']')?;
        }
        Ok(())
    }

    fn alignment(&mut self) -> Result<u32> {
        let bytes: u32 = self.literal()?;
        if !bytes.is_power_of_two() {
            return Err(Problem::invalid(self.previous, "an alignment must be a power of two"));
        }
        Ok(bytes)
    }

    /// The list after `.attribute`. Returns whether it has `.managed`.
    pub(super) fn attributes(&mut self) -> Result<bool> {
        self.expect(b'(')?;
        let managed = self.separated(|parser| {
            if parser.eat_word(".unified") {
                parser.expect(b'(')?;
                parser.separated(Self::literal::<u64>)?;
                return parser.expect(b')').map(|()| false);
            }
            parser.expect_word(".managed").map(|()| true)
        })?;
        self.expect(b')')?;
        Ok(managed.contains(&true))
    }

    fn declarator(&mut self, qualifiers: &Qualifiers, linkage: Linkage) -> Result<Variable> {
        let space =
            qualifiers.space.ok_or_else(|| self.expected("a state space such as `.param`"))?;
        let element = qualifiers.element.ok_or_else(|| self.expected("a type such as `.b32`"))?;
        let span = self.token.span;
        let name = self.name()?;
        let mut count = None;
        if self.eat(b'<') {
            count = Some(self.literal()?);
            self.expect(b'>')?;
        }
        let mut dimensions = Vec::new();
        while count.is_none() && self.eat(b'[') {
            if dimensions.len() == limits::EXPRESSION_DEPTH {
                let message =
                    format!("an array may have at most {} dimensions", limits::EXPRESSION_DEPTH);
                return Err(Problem::limit(span, message));
            }
            // An extent that is left out is 0.
            dimensions.push(if self.at(b']') { 0 } else { self.integer()? as u64 });
            self.expect(b']')?;
        }
        let Qualifiers { align, managed, pointer, .. } = *qualifiers;
        let lanes = qualifiers.lanes.unwrap_or(1);
        let initializer = Vec::new();
        Ok(Variable {
            name,
            span,
            linkage,
            space,
            align,
            lanes,
            element,
            count,
            dimensions,
            managed,
            pointer,
            initializer,
        })
    }

    fn initializer(&mut self, steps: &mut Vec<Initial>) -> Result<()> {
        if !self.eat(b'{') {
            steps.push(self.initial()?);
            return Ok(());
        }
        steps.push(Initial::Open);
        let mut more = !self.at(b'}');
        while more {
            self.nested(|parser| parser.initializer(steps))?;
            more = self.eat(b',');
        }
        steps.push(Initial::Close);
        self.expect(b'}')
    }

    fn initial(&mut self) -> Result<Initial> {
        let start = self.token.span;
        // A sampler's field, such as `filter_mode = nearest`.
        if self.token.kind == Kind::Word && self.second() == Kind::Mark(b'=') {
            let key = self.name()?;
            self.advance();
            let kind = if self.token.kind == Kind::Word { Kind::Word } else { Kind::Number };
            let value = self.take(kind, "a value")?;
            return Ok(Initial::Field { key, value: self.module.names.intern(value) });
        }
        let value = self.address_or_constant()?;
        // `0xFF00(x)` stands for one byte of `x`.
        let mask = match value {
            Initial::Constant(Constant::Int(mask)) if self.at(b'(') => mask,
            _ => return Ok(value),
        };
        let byte = (0..8u8).find(|byte| mask == 0xff << (8 * byte));
        let byte = byte.ok_or_else(|| {
            Problem::invalid(start, "a mask must pick one whole byte, as `0xFF00` does")
        })?;
        self.advance();
        let masked = match self.address_or_constant()? {
            Initial::Address { name, offset, generic, .. } => {
                Initial::Address { name, offset, generic, byte: Some(byte) }
            }
            Initial::Constant(Constant::Int(value)) => {
                Initial::Constant(Constant::Int((value >> (8 * byte)) & 0xff))
            }
            _ => {
                return Err(Problem::invalid(
                    self.previous,
                    "a mask takes an address or an integer",
                ));
            }
        };
        self.expect(b')')?;
        Ok(masked)
    }

    fn address_or_constant(&mut self) -> Result<Initial> {
        if self.token.kind != Kind::Word || self.spelling() == WARP_SIZE {
            return self.constant().map(Initial::Constant);
        }
        let generic =
            self.second() == Kind::Mark(b'(') && self.eat_word("generic") && self.eat(b'(');
        let name = self.name()?;
        if generic {
            self.expect(b')')?;
        }
        Ok(Initial::Address { name, offset: self.offset()?, generic, byte: None })
    }
}
