//! An instruction as a family's code sees it: modifiers to take in any order, and operands.
//!
//! A handler takes the modifiers that its form allows. Whatever it leaves is then reported as
//! illegal, so a handler never lists what is forbidden.

use softwarp_ptx::ast::{Instruction, Operand};
use softwarp_ptx::{ErrorKind, Problem, Span, StateSpace, Type};

use crate::Result;
use crate::family::availability::{self, Since};
use crate::family::{self, Handler};

/// The modifiers that NVIDIA's assembler lets an instruction have twice.
const REPEATABLE: [&str; 9] =
    ["sat", "sync", "approx", "cc", "uni", "shiftamt", "relu", "NaN", "satfinite"];

/// A mnemonic such as `ld.global.u32`, split once for all the instructions that share it.
#[derive(Debug)]
pub(crate) struct Form {
    pub text: Box<str>,
    pub opcode: Box<str>,
    modifiers: Vec<(Box<str>, Option<Type>)>,
    pub handler: Handler,
    /// The target and version that it needs, if its module's are older.
    pub unmet: Option<Since>,
}

impl Form {
    /// `dialect` is the module's target and version.
    pub fn new(text: &str, dialect: Since) -> Self {
        let mut words = text.split('.');
        let opcode = words.next().expect("a split gives at least one part");
        let mut modifiers: Vec<(Box<str>, _)> = Vec::new();
        for word in words {
            if !(REPEATABLE.contains(&word)
                && modifiers.iter().any(|(earlier, _)| **earlier == *word))
            {
                modifiers.push((word.into(), Type::from_name(word)));
            }
        }
        let mut form = Self {
            text: text.into(),
            opcode: opcode.into(),
            modifiers,
            handler: family::unknown,
            unmet: None,
        };
        form.unmet = availability::unmet(&form, dialect);
        form.handler = family::handler(&form);
        form
    }

    /// The modifiers, without their dots.
    pub fn modifiers(&self) -> impl Iterator<Item = &str> {
        self.modifiers.iter().map(|(word, _)| &**word)
    }

    /// Whether `name` is among the modifiers.
    pub fn has(&self, name: &str) -> bool {
        self.modifiers().any(|word| word == name)
    }

    /// The modifiers that are types, in order.
    pub fn types(&self) -> impl DoubleEndedIterator<Item = Type> {
        self.modifiers.iter().filter_map(|&(_, ty)| ty)
    }
}

/// One instruction, and which of its modifiers have been taken.
pub(crate) struct Inst<'a> {
    /// The mnemonic's first word.
    pub opcode: &'a str,
    pub form: &'a Form,
    pub operands: &'a [Operand],
    /// Where the mnemonic is written.
    pub span: Span,
    /// A bit for each of the form's modifiers.
    taken: u64,
    /// How many operands at the end have been dealt with, and are no longer in `operands`.
    consumed_operands: usize,
}

impl<'a> Inst<'a> {
    pub fn new(form: &'a Form, instruction: &Instruction, operands: &'a [Operand]) -> Self {
        Self {
            opcode: &form.opcode,
            form,
            operands,
            span: instruction.span,
            taken: 0,
            consumed_operands: 0,
        }
    }

    fn left(&self) -> impl Iterator<Item = (usize, &'a str, Option<Type>)> + use<'a> {
        let taken = self.taken;
        let all = self.form.modifiers.iter().enumerate();
        all.filter(move |(index, _)| taken >> index & 1 == 0)
            .map(|(index, (word, ty))| (index, &**word, *ty))
    }

    /// Takes the first modifier left that `read` makes something of.
    pub fn take<T>(&mut self, read: impl Fn(&'a str) -> Option<T>) -> Option<T> {
        let (index, value) = self.left().find_map(|(index, word, _)| Some((index, read(word)?)))?;
        self.taken |= 1 << index;
        Some(value)
    }

    /// Takes the modifier `name` (given without its dot), and says whether it was there.
    pub fn flag(&mut self, name: &str) -> bool {
        self.take(|word| (word == name).then_some(())).is_some()
    }

    /// Whether `name` is there and not yet taken.
    pub fn has(&self, name: &str) -> bool {
        self.left().any(|(_, word, _)| word == name)
    }

    /// Takes a modifier that must be there.
    pub fn require(&mut self, name: &str) -> Result<()> {
        if self.flag(name) { Ok(()) } else { Err(self.invalid(format!("needs `.{name}`"))) }
    }

    /// Takes the first modifier left that is one of `names`.
    pub fn any(&mut self, names: &[&str]) -> Option<&'a str> {
        self.take(|word| names.contains(&word).then_some(word))
    }

    /// Takes the first modifier left that `table` lists, and gives its meaning.
    pub fn choice<T: Copy>(&mut self, table: &[(&str, T)]) -> Option<T> {
        self.take(|word| table.iter().find(|(name, _)| *name == word).map(|&(_, meaning)| meaning))
    }

    /// As [`choice`](Self::choice), where one must be there.
    pub fn one_of<T: Copy>(&mut self, table: &[(&str, T)]) -> Result<T> {
        self.choice(table).ok_or_else(|| self.needs(table.iter().map(|&(name, _)| name)))
    }

    /// The next type, not taken.
    pub fn peek_type(&self) -> Option<Type> {
        self.left().find_map(|(.., ty)| ty)
    }

    /// Takes the next type, which must be one of `allowed`. Types are the only modifiers whose
    /// order matters.
    pub fn ty(&mut self, allowed: &[Type]) -> Result<Type> {
        let names = allowed.iter().map(|ty| ty.name());
        match self.left().find_map(|(index, _, ty)| Some((index, ty?))) {
            Some((index, ty)) if allowed.contains(&ty) => {
                self.taken |= 1 << index;
                Ok(ty)
            }
            Some((_, ty)) => Err(self
                .invalid(format!("cannot have the type `{ty}` here: it takes {}", listed(names)))),
            // A modifier that is left may be a misspelt type, which is the better thing to report.
            None => self.finish().and(Err(self.needs(names))),
        }
    }

    /// Takes one of the `allowed` state spaces; `None` means a generic address.
    pub fn space(&mut self, allowed: &[StateSpace]) -> Option<StateSpace> {
        self.take(|word| {
            let plain = match word {
                "shared::cta" => "shared",
                "param::entry" | "param::func" => "param",
                _ => word,
            };
            allowed.iter().copied().find(|space| space.name() == plain)
        })
    }

    /// Takes `.v2`, `.v4` or `.v8`, and gives the number of elements: 1 without any.
    pub fn vector(&mut self) -> usize {
        self.choice(&[("v2", 2), ("v4", 4), ("v8", 8)]).unwrap_or(1)
    }

    /// The operands, of which there must be `N`.
    pub fn args<const N: usize>(&self) -> Result<&'a [Operand; N]> {
        self.operands.try_into().map_err(|_| self.miscounted(N, false))
    }

    /// `N` operands, and one more that may be left out.
    pub fn args_and_optional<const N: usize>(
        &self,
    ) -> Result<(&'a [Operand; N], Option<&'a Operand>)> {
        match self.operands.split_first_chunk() {
            Some((required, rest)) if rest.len() <= 1 => Ok((required, rest.first())),
            _ => Err(self.miscounted(N, true)),
        }
    }

    /// Takes the last operand, such as one that goes with a modifier, out of `operands`.
    pub fn take_last_operand(&mut self) -> Option<&'a Operand> {
        let (last, rest) = self.operands.split_last()?;
        self.operands = rest;
        self.consumed_operands += 1;
        Some(last)
    }

    fn miscounted(&self, least: usize, or_one_more: bool) -> Problem {
        let least = least + self.consumed_operands;
        let wanted =
            if or_one_more { format!("{least} or {}", least + 1) } else { least.to_string() };
        let plural = if wanted == "1" { "" } else { "s" };
        self.invalid(format!(
            "takes {wanted} operand{plural}, not {}",
            self.operands.len() + self.consumed_operands
        ))
    }

    /// Fails if a modifier is left.
    pub fn finish(&self) -> Result<()> {
        match self.left().next() {
            None => Ok(()),
            Some((_, word, _)) => Err(self.invalid(format!("cannot have `.{word:.60}` here"))),
        }
    }

    fn needs<'n>(&self, names: impl Iterator<Item = &'n str>) -> Problem {
        self.invalid(format!("needs {}", listed(names)))
    }

    /// An error that reads "`mnemonic` {predicate}", as in "needs a rounding mode".
    pub fn invalid(&self, predicate: impl AsRef<str>) -> Problem {
        Problem::invalid(self.span, format!("`{:.100}` {}", self.form.text, predicate.as_ref()))
    }

    /// The instruction is legal, but softwarp does not run it.
    pub fn unsupported(&self) -> Problem {
        Problem::new(
            ErrorKind::Unsupported,
            self.span,
            format!("`{:.100}` is not supported", self.form.text),
        )
    }
}

/// ".a, .b or .c"
fn listed<'n>(names: impl Iterator<Item = &'n str>) -> String {
    let mut names: Vec<_> = names.map(|name| format!(".{name}")).collect();
    let last = names.pop().expect("there is something to choose from");
    if names.is_empty() { last } else { format!("{} or {last}", names.join(", ")) }
}
