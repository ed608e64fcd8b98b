//! Linking: joins modules into one set of kernels and variables.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use softwarp_ptx::ast::{Element, Initial, Linkage};
use softwarp_ptx::{Error, Name, Source, Span, StateSpace, Type};

use crate::convention::Shape;
use crate::family::call::Builtin;
use crate::layout::scalar;
use crate::module::{Function, StaticVariable, Symbol};
use crate::{Kernel, Module};

/// What kind of thing a [`Variable`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VariableKind {
    /// Bytes in global memory.
    Global,
    /// Bytes in constant memory.
    Const,
    /// A texture reference.
    Texture,
    /// A sampler reference.
    Sampler,
    /// A surface reference.
    Surface,
}

/// A variable that the host must give memory or a handle to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Variable {
    /// Its name.
    pub name: String,
    /// What it is.
    pub kind: VariableKind,
    /// The type of its elements.
    pub ty: Type,
    /// Its bytes.
    pub size: u64,
    /// Its alignment.
    pub align: u32,
    /// Whether the host may use its address too.
    pub managed: bool,
    /// A reference's first settings, such as `("filter_mode", "linear")`.
    pub fields: Vec<(String, String)>,
}

/// Where the host has put an image's variables.
#[derive(Clone, Copy, Debug)]
pub struct Placement<'a> {
    /// For each of [`Image::variables`], its device address, or a reference's handle. Constant
    /// variables must lie within 2 GiB of each other, and those of a 32-bit module in the first 4
    /// GiB from `memory_base`.
    pub addresses: &'a [u64],
    /// The address that 32-bit pointers are offsets from.
    pub memory_base: u64,
}

/// A symbol of one of an image's modules.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Id {
    pub module: usize,
    pub index: usize,
}

/// Linked modules: everything that their kernels need is defined.
#[derive(Debug)]
pub struct Image {
    modules: Vec<Arc<Module>>,
    /// The definition chosen for each name that modules share.
    exported: FxHashMap<String, (usize, Symbol)>,
    kernels: Vec<Kernel>,
    kernel_ids: Vec<Id>,
    kernel_names: FxHashMap<String, usize>,
    variables: Vec<Variable>,
    variable_ids: Vec<Id>,
    variable_names: FxHashMap<String, usize>,
    /// The functions whose addresses are taken: where a call through a pointer may go.
    pointed_at: FxHashMap<Shape, Vec<Id>>,
    /// How many functions the modules before each have.
    function_counts: Vec<usize>,
}

/// How a symbol takes part in linking.
struct Declared {
    name: Name,
    span: Span,
    linkage: Linkage,
    defined: bool,
    size: u64,
}

impl Module {
    /// The names that it defines for other modules.
    pub fn exports(&self) -> impl Iterator<Item = &str> {
        self.shared_names(true)
    }

    /// The names that it declares, and leaves to other modules to define.
    pub fn imports(&self) -> impl Iterator<Item = &str> {
        self.shared_names(false)
    }

    fn shared_names(&self, defined: bool) -> impl Iterator<Item = &str> {
        let shared = move |symbol: &Declared| {
            symbol.defined == defined && symbol.linkage != Linkage::Internal
        };
        self.all_symbols()
            .map(|symbol| self.declared(symbol))
            .filter(shared)
            .map(|symbol| self.name(symbol.name))
    }

    fn declared(&self, symbol: Symbol) -> Declared {
        match symbol {
            Symbol::Variable(index) => {
                let variable = &self.variables[index];
                let softwarp_ptx::ast::Variable { name, span, linkage, .. } = variable.declaration;
                let defined = linkage != Linkage::Extern || variable.is_dynamic_shared();
                let linkage =
                    if variable.is_dynamic_shared() { Linkage::Internal } else { linkage };
                Declared { name, span, linkage, defined, size: variable.layout.size }
            }
            Symbol::Function(index) => {
                let Function { syntax, alias, .. } = &self.functions[index];
                let defined = syntax.body.is_some() || alias.is_some();
                Declared {
                    name: syntax.name,
                    span: syntax.span,
                    linkage: syntax.linkage,
                    defined,
                    size: 0,
                }
            }
        }
    }

    fn all_symbols(&self) -> impl Iterator<Item = Symbol> + use<> {
        (0..self.variables.len())
            .map(Symbol::Variable)
            .chain((0..self.functions.len()).map(Symbol::Function))
    }

    fn link_error(&self, symbol: Symbol, predicate: &str) -> Error {
        let Declared { name, span, .. } = self.declared(symbol);
        self.error(self.invalid(name, span, predicate))
    }
}

impl Image {
    /// Loads a module that stands alone.
    ///
    /// # Errors
    /// Those of [`Module::load`] and [`Image::link`].
    pub fn load(source: Source) -> Result<Self, Error> {
        let mut module = Module::load(source)?;
        module.close();
        Self::link(vec![Arc::new(module)])
    }

    /// Links modules.
    ///
    /// # Errors
    /// A symbol is defined twice, is used but never defined, or is declared differently from its
    /// definition.
    pub fn link(modules: Vec<Arc<Module>>) -> Result<Self, Error> {
        let mut function_counts = Vec::new();
        let mut total = 0;
        for module in &modules {
            function_counts.push(total);
            total += module.functions.len();
        }
        let mut image = Self {
            exported: exports(&modules)?,
            function_counts,
            modules,
            kernels: Vec::new(),
            kernel_ids: Vec::new(),
            kernel_names: FxHashMap::default(),
            variables: Vec::new(),
            variable_ids: Vec::new(),
            variable_names: FxHashMap::default(),
            pointed_at: FxHashMap::default(),
        };
        for module in 0..image.modules.len() {
            image.check_uses(module)?;
            image.list(module);
        }
        for functions in image.pointed_at.values_mut() {
            functions.sort_unstable();
            functions.dedup();
        }
        Ok(image)
    }

    /// The modules, in the order given.
    pub fn modules(&self) -> &[Arc<Module>] {
        &self.modules
    }

    /// The kernels, in the order of the text.
    pub fn kernels(&self) -> &[Kernel] {
        &self.kernels
    }

    /// The index of the kernel called `name`.
    pub fn find_kernel(&self, name: &str) -> Option<usize> {
        self.kernel_names.get(name).copied()
    }

    /// The index of the kernel that has this address in the image's own code.
    pub fn kernel_at(&self, address: u64) -> Option<usize> {
        self.kernel_ids.binary_search_by_key(&address, |&id| self.function_address(id)).ok()
    }

    /// Whether its kernels may call the host's side of CUDA's device runtime.
    pub fn calls_device_runtime(&self) -> bool {
        let imports = self.modules.iter().flat_map(|module| module.imports());
        let call = Builtin::Routine(softwarp_ir::Routine::DeviceCall);
        imports.filter_map(Builtin::named).any(|builtin| builtin == call)
    }

    /// The variables in global and constant memory, and the references, in the order of the text.
    pub fn variables(&self) -> &[Variable] {
        &self.variables
    }

    /// The index of the variable at module scope called `name`.
    pub fn find_variable(&self, name: &str) -> Option<usize> {
        self.variable_names.get(name).copied()
    }

    /// The bytes that a variable starts with, addresses filled in. The rest of it, up to its size,
    /// starts as zeros.
    pub fn initial_bytes(&self, variable: usize, placement: Placement<'_>) -> Vec<u8> {
        let id = self.variable_ids[variable];
        let variable = self.variable(id);
        let narrow = self.modules[id.module].address_bits() == 32;
        let mut bytes = variable.bytes.clone();
        for relocation in &variable.relocations {
            let address = match relocation.target {
                Symbol::Function(index) => {
                    self.function_address(self.resolve_function(Id { index, ..id }))
                }
                Symbol::Variable(index) => {
                    let address =
                        self.address(self.resolve_variable(Id { index, ..id }), placement);
                    // A 32-bit pointer is an offset into device memory.
                    let offset = narrow && relocation.size < 8;
                    address.wrapping_sub(if offset { placement.memory_base } else { 0 })
                }
            };
            let address = address.wrapping_add_signed(relocation.addend);
            let value = relocation.byte.map_or(address, |byte| address >> (8 * byte) & 0xff);
            let size = relocation.size as usize;
            bytes[relocation.at as usize..][..size]
                .copy_from_slice(&u128::from(value).to_le_bytes()[..size]);
        }
        bytes
    }

    pub(crate) fn kernel_id(&self, kernel: usize) -> Id {
        self.kernel_ids[kernel]
    }

    pub(crate) fn function(&self, id: Id) -> &Function {
        &self.modules[id.module].functions[id.index]
    }

    pub(crate) fn variable(&self, id: Id) -> &StaticVariable {
        &self.modules[id.module].variables[id.index]
    }

    /// The index in [`Image::variables`] of a resolved variable, if it is one that the host places.
    pub(crate) fn variable_index(&self, id: Id) -> Option<usize> {
        self.variable_ids.binary_search(&id).ok()
    }

    /// The address or handle of a resolved variable that the host has placed.
    fn address(&self, id: Id, placement: Placement<'_>) -> u64 {
        self.variable_index(id).map_or(0, |index| placement.addresses[index])
    }

    /// Code has no place in memory, so a function's address is a small number that only a call can
    /// use.
    pub(crate) fn function_address(&self, id: Id) -> u64 {
        16 * (1 + self.function_counts[id.module] + id.index) as u64
    }

    pub(crate) fn pointed_at(&self, shape: &Shape) -> &[Id] {
        self.pointed_at.get(shape).map_or(&[], Vec::as_slice)
    }

    /// The definition that `symbol` stands for; itself, if there is no other.
    fn resolve(&self, module: usize, symbol: Symbol) -> (usize, Symbol) {
        let declared = self.modules[module].declared(symbol);
        let shared = declared.linkage != Linkage::Internal || !declared.defined;
        let definition =
            shared.then(|| self.exported.get(self.modules[module].name(declared.name)));
        definition.flatten().copied().unwrap_or((module, symbol))
    }

    pub(crate) fn resolve_variable(&self, id: Id) -> Id {
        match self.resolve(id.module, Symbol::Variable(id.index)) {
            (module, Symbol::Variable(index)) => Id { module, index },
            _ => id,
        }
    }

    pub(crate) fn resolve_function(&self, id: Id) -> Id {
        let (module, Symbol::Function(index)) = self.resolve(id.module, Symbol::Function(id.index))
        else {
            return id;
        };
        Id { module, index: self.modules[module].functions[index].alias.unwrap_or(index) }
    }

    /// Checks that what a module uses is defined as it expects, and notes the functions that it
    /// points at.
    fn check_uses(&mut self, index: usize) -> Result<(), Error> {
        let module = Arc::clone(&self.modules[index]);
        let facts = module.functions.iter().map(|function| &function.facts);
        let relocations = module.variables.iter().flat_map(|variable| &variable.relocations);
        let addressed = facts.clone().flat_map(|facts| facts.addressed.iter().copied());
        for symbol in addressed.chain(relocations.map(|relocation| relocation.target)) {
            self.check_use(index, symbol)?;
            if let Symbol::Function(function) = symbol
                && module.functions[function].kernel.is_none()
            {
                let id = self.resolve_function(Id { module: index, index: function });
                self.pointed_at
                    .entry(module.functions[function].shape.clone())
                    .or_default()
                    .push(id);
            }
        }
        facts
            .flat_map(|facts| &facts.callees)
            .try_for_each(|&callee| self.check_use(index, Symbol::Function(callee)))
    }

    /// Checks that a symbol which the module `user` names is defined, and as it declares it.
    fn check_use(&self, user: usize, symbol: Symbol) -> Result<(), Error> {
        let module = &self.modules[user];
        let (home, definition) = self.resolve(user, symbol);
        let (defined, agrees) = match (symbol, definition) {
            (Symbol::Variable(ours), Symbol::Variable(theirs)) => {
                let ours = &module.variables[ours];
                let theirs = &self.modules[home].variables[theirs];
                let agrees = ours.declaration.space == theirs.declaration.space
                    && ours.layout.size <= theirs.layout.size;
                (self.modules[home].declared(definition).defined, agrees)
            }
            (Symbol::Function(index), Symbol::Function(_)) => {
                let ours = &module.functions[index];
                let theirs = self.function(self.resolve_function(Id { module: user, index }));
                match Builtin::named(module.name(ours.syntax.name)) {
                    Some(builtin) if theirs.syntax.body.is_none() => {
                        (true, builtin.accepts(&ours.shape))
                    }
                    _ => (
                        theirs.syntax.body.is_some(),
                        ours.shape == theirs.shape
                            && ours.syntax.is_kernel == theirs.syntax.is_kernel,
                    ),
                }
            }
            _ => (true, false),
        };
        match (defined, agrees) {
            (false, _) => Err(module.link_error(symbol, "is used, but no module defines it")),
            (_, false) => Err(module.link_error(symbol, "is not declared as it is defined")),
            _ => Ok(()),
        }
    }

    /// Lists the kernels and variables whose chosen definition is in a module.
    fn list(&mut self, home: usize) {
        let module = Arc::clone(&self.modules[home]);
        for symbol in module.all_symbols() {
            if !module.declared(symbol).defined || self.resolve(home, symbol) != (home, symbol) {
                continue;
            }
            match symbol {
                Symbol::Function(index) => {
                    let Some(kernel) = &module.functions[index].kernel else { continue };
                    self.kernel_names.entry(kernel.name.clone()).or_insert(self.kernels.len());
                    self.kernels.push(kernel.clone());
                    self.kernel_ids.push(Id { module: home, index });
                }
                Symbol::Variable(index) => {
                    let Some(variable) = describe(&module, &module.variables[index]) else {
                        continue;
                    };
                    if !module.variables[index].scoped {
                        self.variable_names
                            .entry(variable.name.clone())
                            .or_insert(self.variables.len());
                    }
                    self.variables.push(variable);
                    self.variable_ids.push(Id { module: home, index });
                }
            }
        }
    }
}

/// Chooses among the definitions of each shared name: a visible one, or the largest common one, or
/// the first weak one.
fn exports(modules: &[Arc<Module>]) -> Result<FxHashMap<String, (usize, Symbol)>, Error> {
    let strength = |declared: &Declared| match declared.linkage {
        Linkage::Visible => (2, 0),
        Linkage::Common => (1, declared.size),
        _ => (0, 0),
    };
    let mut exported: FxHashMap<String, (usize, Symbol)> = FxHashMap::default();
    for (index, module) in modules.iter().enumerate() {
        for symbol in module.all_symbols() {
            let new = module.declared(symbol);
            if !new.defined || new.linkage == Linkage::Internal {
                continue;
            }
            match exported.entry(module.name(new.name).to_owned()) {
                Entry::Vacant(entry) => drop(entry.insert((index, symbol))),
                Entry::Occupied(mut entry) => {
                    let (home, old) = *entry.get();
                    let home = &modules[home];
                    let old = home.declared(old);
                    if old.linkage == Linkage::Visible && new.linkage == Linkage::Visible {
                        return Err(module.link_error(
                            symbol,
                            &format!("is already defined in {}", home.source.name),
                        ));
                    }
                    if strength(&new) > strength(&old) {
                        entry.insert((index, symbol));
                    }
                }
            }
        }
    }
    Ok(exported)
}

fn describe(module: &Module, variable: &StaticVariable) -> Option<Variable> {
    let declaration = &variable.declaration;
    let kind = match (declaration.space, declaration.element) {
        (StateSpace::Tex, _) | (_, Element::Texture) => VariableKind::Texture,
        (_, Element::Sampler) => VariableKind::Sampler,
        (_, Element::Surface) => VariableKind::Surface,
        (StateSpace::Global, _) => VariableKind::Global,
        (StateSpace::Const, _) => VariableKind::Const,
        _ => return None,
    };
    let field = |step: &Initial| match *step {
        Initial::Field { key, value } => {
            Some((module.name(key).to_owned(), module.name(value).to_owned()))
        }
        _ => None,
    };
    Some(Variable {
        name: module.name(declaration.name).to_owned(),
        kind,
        ty: scalar(declaration),
        size: variable.layout.size,
        align: variable.layout.align,
        managed: declaration.managed,
        fields: declaration.initializer.iter().filter_map(field).collect(),
    })
}
