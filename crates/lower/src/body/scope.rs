//! What each name means at a point in a function.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use softwarp_ir::Block;
use softwarp_ptx::ast::{self, Element, Statement, Table};
use softwarp_ptx::{Name, Span, StateSpace, Type};

use super::{Cx, Param};
use crate::Result;
use crate::layout::Layout;
use crate::module::Symbol;

/// A declared register. It gets its IR variables when it is first used, so a large `%r<N>` costs
/// nothing.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Register {
    pub ty: Type,
    /// 1, or a vector register's length.
    pub lanes: u8,
    /// Which element of a vector register is meant.
    pub lane: u8,
    /// Where the declaration's name starts, which tells registers of one name apart.
    pub(super) declaration: u32,
    /// The 12 of `%r12`.
    pub(super) number: u32,
}

impl Register {
    /// One element of a vector register.
    pub fn element(self, lane: u8) -> Self {
        Self { lanes: 1, lane, ..self }
    }
}

/// What a name stands for.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Binding<'a> {
    Register(Register),
    Label(Block),
    Table(&'a Table),
    /// A variable of the module, by index.
    Static(usize),
    /// A function of the module, by index.
    Function(usize),
    /// A variable in the frame: its offset, and the size of an element.
    Local(u32, u32),
    /// A kernel's parameter: its offset, and its declaration.
    KernelParam(u32, &'a ast::Variable),
    /// Any other `.param`.
    Param(Param<'a>),
}

#[derive(Clone, Copy)]
struct Declared<'a> {
    depth: usize,
    /// The `N` of `%r<N>`.
    count: u32,
    binding: Binding<'a>,
}

/// A name, and whether it is the prefix of numbered registers.
type Key = (Name, bool);

#[derive(Default)]
pub(super) struct Scopes<'a> {
    /// The declarations of each name, innermost last.
    names: FxHashMap<Key, SmallVec<[Declared<'a>; 1]>>,
    /// What has been declared, and how much of it before each open scope.
    order: Vec<Key>,
    marks: Vec<usize>,
    /// The labels of each scope that is yet to open. A label can be used before it is written.
    labels: VecDeque<Vec<&'a Statement>>,
}

impl<'a> Scopes<'a> {
    /// Sorts a body's labels and tables by the scope that they are in.
    pub fn find_labels(&mut self, body: &'a [Statement]) {
        self.labels.push_back(Vec::new());
        let mut open = vec![0];
        for statement in body {
            match statement {
                Statement::Open => {
                    open.push(self.labels.len());
                    self.labels.push_back(Vec::new());
                }
                Statement::Close => drop(open.pop()),
                Statement::Label(..) | Statement::Table(_) => {
                    let scope = open.last().expect("the parser has matched the braces");
                    self.labels[*scope].push(statement);
                }
                _ => {}
            }
        }
    }

    pub fn close(&mut self) {
        let mark = self.marks.pop().expect("the parser has matched the braces");
        for key in self.order.drain(mark..) {
            self.names.get_mut(&key).and_then(SmallVec::pop);
        }
    }

    /// The formal parameters belong to the function's outermost scope.
    fn depth(&self) -> usize {
        self.marks.len().max(1)
    }

    /// The innermost declaration of a name: as it stands, or as one of a range such as `%r<20>`.
    fn find(&self, name: Name, numbered: Option<(Name, u32)>) -> Option<Declared<'a>> {
        let exact = self.names.get(&(name, false)).and_then(|stack| stack.last()).copied();
        let ranged = numbered.and_then(|(prefix, number)| {
            let mut found = *self
                .names
                .get(&(prefix, true))?
                .iter()
                .rfind(|declared| number < declared.count)?;
            if let Binding::Register(register) = &mut found.binding {
                register.number = number;
            }
            Some(found)
        });
        match (exact, ranged) {
            (Some(exact), Some(ranged)) if ranged.depth > exact.depth => Some(ranged),
            _ => exact.or(ranged),
        }
    }
}

impl<'a> Cx<'a> {
    pub(super) fn open_scope(&mut self) -> Result<()> {
        self.scopes.marks.push(self.scopes.order.len());
        // Every label is bound even after an error, so that its uses are not reported too.
        let mut outcome = Ok(());
        let labels = self.scopes.labels.pop_front().expect("`find_labels` has seen every scope");
        for statement in labels {
            let (name, span, binding) = match statement {
                &Statement::Label(name, span) => (name, span, Binding::Label(self.new_block())),
                Statement::Table(table) => (table.name, table.span, Binding::Table(table)),
                _ => continue,
            };
            outcome = outcome.and(self.bind(name, span, None, binding));
        }
        outcome
    }

    /// Declares a name in the innermost scope, or a range of `count` numbered names.
    pub(super) fn bind(
        &mut self,
        name: Name,
        span: Span,
        count: Option<u32>,
        binding: Binding<'a>,
    ) -> Result<()> {
        let key = (name, count.is_some());
        let depth = self.scopes.depth();
        let earlier = match count {
            Some(_) => self.scopes.names.get(&key).and_then(|stack| stack.last()).copied(),
            None => self.scopes.find(name, self.module.numbered[name.index()]),
        };
        if earlier.is_some_and(|earlier| earlier.depth == depth) {
            return Err(self.module.invalid(name, span, "is declared twice in this scope"));
        }
        self.scopes.names.entry(key).or_default().push(Declared {
            depth,
            count: count.unwrap_or(0),
            binding,
        });
        self.scopes.order.push(key);
        Ok(())
    }

    pub(super) fn declare(&mut self, variable: &'a ast::Variable) -> Result<()> {
        let ast::Variable { name, span, .. } = *variable;
        let binding = match self.module.scoped.get(&(span.start, name)) {
            Some(&index) => Binding::Static(index),
            None => match (variable.space, Layout::of(variable)?) {
                (StateSpace::Reg, _) => Binding::Register(self.new_register(variable)?),
                (_, Layout { size: 0, .. }) => {
                    return Err(self.module.invalid(name, span, "needs a length"));
                }
                (StateSpace::Param, _) => Binding::Param(self.new_param(variable)?),
                (_, Layout { size, align, stride }) => {
                    Binding::Local(self.reserve(variable, size, align)?, stride)
                }
            },
        };
        self.bind(name, span, variable.count, binding)
    }

    pub(super) fn new_register(&self, variable: &ast::Variable) -> Result<Register> {
        let Element::Scalar(ty) = variable.element else {
            return Err(self.module.invalid(
                variable.name,
                variable.span,
                "is a reference, which cannot be a register",
            ));
        };
        Ok(Register {
            ty,
            lanes: variable.lanes as u8,
            lane: 0,
            declaration: variable.span.start,
            number: 0,
        })
    }

    /// What `name` means at `span`, if anything.
    pub fn find(&self, name: Name, span: Span) -> Option<Binding<'a>> {
        if let Some(declared) = self.scopes.find(name, self.module.numbered[name.index()]) {
            return Some(declared.binding);
        }
        let &(symbol, _) =
            self.module.symbols.get(&name).filter(|(_, declared)| declared.start <= span.start)?;
        Some(match symbol {
            Symbol::Variable(index) => Binding::Static(index),
            Symbol::Function(index) => Binding::Function(index),
        })
    }

    /// What `name` means at `span`.
    pub fn lookup(&self, name: Name, span: Span) -> Result<Binding<'a>> {
        self.find(name, span).ok_or_else(|| {
            let later = self.module.symbols.contains_key(&name);
            self.module.invalid(
                name,
                span,
                if later { "is used before it is declared" } else { "is not declared" },
            )
        })
    }
}
