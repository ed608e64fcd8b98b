//! Loading one module: its table of symbols, and the check of every function.

use rustc_hash::FxHashMap;
use softwarp_ptx::ast::{self, Item, Linkage, Statement};
use softwarp_ptx::limits::REPORTED_ERRORS;
use softwarp_ptx::{Error, Name, Problem, Source, Span, StateSpace};

use crate::body::{self, Facts};
use crate::convention::Shape;
use crate::instruction::Form;
use crate::layout::{Contents, Layout, Relocation};
use crate::{Kernel, Result, limits};

/// Something that a module names, as an index into its variables or functions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Symbol {
    Variable(usize),
    Function(usize),
}

/// A variable that outlives a call: one at module scope, or a function's own in shared, global or
/// constant memory.
#[derive(Debug)]
pub(crate) struct StaticVariable {
    /// Its definition, or its declaration if it has none here.
    pub declaration: ast::Variable,
    pub layout: Layout,
    pub bytes: Vec<u8>,
    pub relocations: Vec<Relocation<Symbol>>,
    /// The first function that it points at, which gives its signature to a call that names the
    /// variable as its table.
    pub first_function: Option<usize>,
    /// Whether it is declared in a function, so that nothing outside can name it.
    pub scoped: bool,
}

impl StaticVariable {
    /// Whether it names the shared memory whose size the launch gives.
    pub fn is_dynamic_shared(&self) -> bool {
        self.declaration.space == StateSpace::Shared && self.layout.size == 0
    }
}

#[derive(Debug)]
pub(crate) struct Function {
    /// Its definition, or its declaration if it has none here.
    pub syntax: ast::Function,
    pub shape: Shape,
    pub kernel: Option<Kernel>,
    /// The function whose body it shares.
    pub alias: Option<usize>,
    pub facts: Facts,
}

/// A PTX file that has been parsed and found legal.
#[derive(Debug)]
pub struct Module {
    pub(crate) source: Source,
    /// The syntax tree, less its items, which have moved to `variables` and `functions`.
    pub(crate) syntax: ast::Module,
    pub(crate) variables: Vec<StaticVariable>,
    pub(crate) functions: Vec<Function>,
    /// Each name at module scope, and where it is first declared.
    pub(crate) symbols: FxHashMap<Name, (Symbol, Span)>,
    /// The static variables declared in functions, by where their name starts.
    pub(crate) scoped: FxHashMap<(u32, Name), usize>,
    /// For each mnemonic.
    pub(crate) forms: Vec<Form>,
    /// For each name such as `%r12`, its prefix and number, where the prefix is a name too.
    pub(crate) numbered: Vec<Option<(Name, u32)>>,
    /// The paths of `.file`, by number.
    pub(crate) files: FxHashMap<u32, String>,
}

impl Module {
    /// Parses `source` and checks all of it.
    ///
    /// # Errors
    /// What is invalid, past a limit or too new. What is merely unsupported fails later, in the
    /// kernels that reach it.
    pub fn load(source: Source) -> std::result::Result<Self, Error> {
        let mut syntax = softwarp_ptx::parse(&source)?;
        let items = std::mem::take(&mut syntax.items);
        let dialect = (syntax.architecture(), syntax.version);
        let mut module = Self {
            forms: syntax.mnemonics.iter().map(|mnemonic| Form::new(mnemonic, dialect)).collect(),
            numbered: syntax.names.iter().map(|name| split_number(&syntax, name)).collect(),
            files: std::mem::take(&mut syntax.files).into_iter().collect(),
            source,
            syntax,
            variables: Vec::new(),
            functions: Vec::new(),
            symbols: FxHashMap::default(),
            scoped: FxHashMap::default(),
        };
        let mut problems: Vec<_> = items
            .into_iter()
            .filter_map(|item| module.declare(item).err())
            .take(REPORTED_ERRORS)
            .collect();
        problems.extend(module.check_constant_memory().err());
        problems.extend(module.check_aliases().err());
        // A faulty declaration would make each use of its name an error too.
        if problems.is_empty() {
            for index in 0..module.functions.len() {
                module.functions[index].facts = body::check(&module, index, &mut problems);
            }
        }
        if problems.is_empty() { Ok(module) } else { Err(module.source.error(problems)) }
    }

    /// Makes the module a whole program. As in NVIDIA's assembler, a variable that it only declares
    /// is then its own.
    pub fn close(&mut self) {
        for variable in self.variables.iter_mut().filter(|variable| variable.layout.size > 0) {
            if variable.declaration.linkage == Linkage::Extern {
                variable.declaration.linkage = Linkage::Visible;
            }
        }
    }

    /// What an alias stands for may be defined later in the text, but not in another module.
    fn check_aliases(&self) -> Result<()> {
        for target in self.functions.iter().filter_map(|function| function.alias) {
            let target = &self.functions[target].syntax;
            if target.body.is_none() {
                let predicate = "has an alias, so this module must define it";
                return Err(self.invalid(target.name, target.span, predicate));
            }
        }
        Ok(())
    }

    fn check_constant_memory(&self) -> Result<()> {
        let mut bytes = 0;
        for StaticVariable { declaration, layout, .. } in &self.variables {
            if declaration.space == StateSpace::Const && declaration.linkage != Linkage::Extern {
                bytes += layout.size;
            }
            if bytes > limits::CONSTANT_BYTES {
                let message = format!(
                    "the constant variables take more than the limit of {} bytes",
                    limits::CONSTANT_BYTES
                );
                return Err(Problem::limit(declaration.span, message));
            }
        }
        Ok(())
    }

    /// The text and its name.
    pub fn source(&self) -> &Source {
        &self.source
    }

    /// The `.version`, major then minor.
    pub fn version(&self) -> (u32, u32) {
        self.syntax.version
    }

    /// The words of the `.target`.
    pub fn target(&self) -> &[String] {
        &self.syntax.target
    }

    /// The `.address_size`, or 32 where none is given.
    pub fn address_bits(&self) -> u32 {
        self.syntax.address_bits
    }

    pub(crate) fn name(&self, name: Name) -> &str {
        &self.syntax.names[name]
    }

    /// An error that reads "`name` {predicate}".
    pub(crate) fn invalid(&self, name: Name, span: Span, predicate: &str) -> Problem {
        Problem::invalid(span, format!("`{:.200}` {predicate}", self.name(name)))
    }

    pub(crate) fn error(&self, problem: Problem) -> Error {
        self.source.locate(problem).into()
    }

    fn declare(&mut self, item: Item) -> Result<()> {
        match item {
            Item::Variable(variable) => self.declare_variable(variable),
            Item::Function(function) => self.declare_function(function),
            Item::Alias { name, target, span } => self.declare_alias(name, target, span),
        }
    }

    fn declare_alias(&mut self, name: Name, target: Name, span: Span) -> Result<()> {
        let function = |name| match self.symbols.get(&name) {
            Some(&(Symbol::Function(index), _)) if !self.functions[index].syntax.is_kernel => {
                Ok(index)
            }
            _ => Err(self.invalid(name, span, "is not a declared function")),
        };
        let alias = function(name)?;
        let target = function(target)?;
        let has_body = self.functions[alias].syntax.body.is_some();
        if has_body || self.functions[alias].shape != self.functions[target].shape {
            let predicate = "must have no body, and the prototype of what it stands for";
            return Err(self.invalid(name, span, predicate));
        }
        self.functions[alias].alias = Some(target);
        Ok(())
    }

    fn declare_variable(&mut self, declaration: ast::Variable) -> Result<()> {
        let name = declaration.name;
        let span = declaration.span;
        if declaration.space == StateSpace::Param {
            return Err(self.invalid(name, span, "is a parameter outside any function"));
        }
        if matches!(declaration.space, StateSpace::Reg | StateSpace::Local)
            && self.version() >= (3, 0)
        {
            return Err(self.invalid(
                name,
                span,
                &format!("is `{}`, so it must be in a function", declaration.space),
            ));
        }
        // The name is entered first, as an initialiser may hold the variable's own address.
        let fresh = (Symbol::Variable(self.variables.len()), span);
        let (symbol, first) = *self.symbols.entry(name).or_insert(fresh);
        let variable = self.lay_out(declaration, &FxHashMap::default(), false);
        let earlier = match symbol {
            _ if first == span && symbol == fresh.0 => {
                self.variables.push(variable.inspect_err(|_| _ = self.symbols.remove(&name))?);
                return Ok(());
            }
            Symbol::Variable(index) => &mut self.variables[index],
            Symbol::Function(_) => return Err(self.invalid(name, span, "is already a function")),
        };
        // It is a redeclaration. One of the two must be `.extern`, and a definition replaces that.
        let variable = variable?;
        let old = &earlier.declaration;
        let new = &variable.declaration;
        let sizes = [earlier.layout.size, variable.layout.size];
        if old.linkage != Linkage::Extern && new.linkage != Linkage::Extern {
            return Err(self.invalid(name, span, "is defined twice"));
        }
        if old.space != new.space || (sizes[0] != sizes[1] && !sizes.contains(&0)) {
            return Err(self.invalid(name, span, "does not match its earlier declaration"));
        }
        if old.linkage == Linkage::Extern {
            *earlier = variable;
        }
        Ok(())
    }

    /// `nearer` holds the function's own variables, which an initialiser may name.
    fn lay_out(
        &self,
        mut declaration: ast::Variable,
        nearer: &FxHashMap<Name, usize>,
        scoped: bool,
    ) -> Result<StaticVariable> {
        let name = declaration.name;
        let span = declaration.span;
        let layout = Layout::of(&declaration)?;
        let external = declaration.linkage == Linkage::Extern;
        if layout.size == 0 && !external {
            return Err(self.invalid(
                name,
                span,
                "needs a length, or an initialiser to take it from",
            ));
        }
        if external && !declaration.initializer.is_empty() {
            return Err(self.invalid(name, span, "is `.extern`, so it cannot have an initialiser"));
        }
        if (declaration.managed || declaration.linkage == Linkage::Common)
            && declaration.space != StateSpace::Global
        {
            return Err(self.invalid(name, span, "must be `.global`, to be managed or common"));
        }
        let Contents { bytes, relocations } = Contents::of(&declaration, layout)?;
        let resolve = |Relocation { at, size, target, addend, byte }: Relocation<Name>| {
            let own = nearer.get(&target).map(|&index| Symbol::Variable(index));
            let symbol = own.or_else(|| self.symbols.get(&target).map(|&(symbol, _)| symbol));
            let symbol = symbol.ok_or_else(|| {
                self.invalid(target, span, "is not declared before this initialiser")
            })?;
            if let Symbol::Variable(index) = symbol
                && let Some(variable) = self.variables.get(index)
                && !matches!(variable.declaration.space, StateSpace::Global | StateSpace::Const)
            {
                return Err(self.invalid(
                    target,
                    span,
                    "has no fixed address for an initialiser to hold",
                ));
            }
            Ok(Relocation { at, size, target: symbol, addend, byte })
        };
        let relocations = relocations.into_iter().map(resolve).collect::<Result<Vec<_>>>()?;
        let first_function = relocations.iter().find_map(|relocation| match relocation.target {
            Symbol::Function(index) => Some(index),
            Symbol::Variable(_) => None,
        });
        // The bytes have replaced the syntax, which may be large. Only a reference's fields remain.
        declaration.initializer.retain(|step| matches!(step, ast::Initial::Field { .. }));
        declaration.initializer.shrink_to_fit();
        Ok(StaticVariable { declaration, layout, bytes, relocations, first_function, scoped })
    }

    fn declare_function(&mut self, syntax: ast::Function) -> Result<()> {
        let name = syntax.name;
        let span = syntax.span;
        if syntax.linkage == Linkage::Extern && syntax.body.is_some() {
            return Err(self.invalid(name, span, "is `.extern`, so it cannot have a body"));
        }
        let misplaced = |tuning: &&ast::Tuning| {
            let for_functions = tuning.name == "noreturn"
                || tuning.name.starts_with("abi_")
                || tuning.name == "local_maxnreg";
            for_functions == syntax.is_kernel
        };
        if let Some(tuning) = syntax.tuning.iter().find(misplaced) {
            return Err(self.invalid(
                name,
                tuning.span,
                &format!("cannot have `.{}`", tuning.name),
            ));
        }
        let kernel = syntax
            .is_kernel
            .then(|| Kernel::describe(&self.source, &self.syntax, &syntax))
            .transpose()?;
        let shape = Shape::of(&syntax.signature)?;
        let function = Function { syntax, shape, kernel, alias: None, facts: Facts::default() };
        let fresh = (Symbol::Function(self.functions.len()), span);
        let (symbol, _) = *self.symbols.entry(name).or_insert(fresh);
        let index = match symbol {
            Symbol::Function(index) => index,
            Symbol::Variable(_) => return Err(self.invalid(name, span, "is already a variable")),
        };
        match self.functions.get(index) {
            None => self.functions.push(function),
            Some(earlier)
                if earlier.shape != function.shape
                    || earlier.syntax.is_kernel != function.syntax.is_kernel =>
            {
                return Err(self.invalid(name, span, "does not match its earlier declaration"));
            }
            Some(_) if function.syntax.body.is_none() => return Ok(()),
            Some(earlier) if earlier.syntax.body.is_some() => {
                return Err(self.invalid(name, span, "is defined twice"));
            }
            Some(_) => self.functions[index] = function,
        }
        self.declare_scoped(index)
    }

    /// Declares a function's own static variables.
    fn declare_scoped(&mut self, function: usize) -> Result<()> {
        let mut nearer = FxHashMap::default();
        for statement in self.functions[function].syntax.body.iter().flatten() {
            if let Statement::Variable(declaration) = statement
                && !matches!(
                    declaration.space,
                    StateSpace::Reg | StateSpace::Param | StateSpace::Local
                )
            {
                let variable = self.lay_out((**declaration).clone(), &nearer, true)?;
                nearer.insert(declaration.name, self.variables.len());
                self.scoped
                    .insert((declaration.span.start, declaration.name), self.variables.len());
                self.variables.push(variable);
            }
        }
        Ok(())
    }
}

/// Splits `%r12` into `%r` and 12, if the module has the name `%r`.
fn split_number(module: &ast::Module, name: &str) -> Option<(Name, u32)> {
    let prefix = name.trim_end_matches(|c: char| c.is_ascii_digit());
    let number = name[prefix.len()..].parse().ok()?;
    Some((module.names.find(prefix)?, number))
}
