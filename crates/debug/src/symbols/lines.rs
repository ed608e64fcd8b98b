//! Each function's instructions, with the chain of source lines that each stands in.
//!
//! A chain starts in the function itself, and has a further line for each inlined call. nvcc's
//! `-lineinfo` gives those calls in `.loc`; its `-G`, and Triton, give them in DWARF.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use softwarp_ptx::Source;
use softwarp_ptx::ast::{self, OperandKind, Position, Statement, TableKind};

use super::assemble::Sections;
use super::names;
use super::scopes::{Dwarf, ScopeId};

/// Inlined calls that are nested more deeply are left out.
const MAX_CHAIN: usize = 256;

/// One line of a chain.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Spot {
    pub function: Arc<str>,
    /// A source file or, for code with no line information, the module.
    pub file: Arc<str>,
    pub line: u32,
    /// Tells apart the inlined copies within one function, which itself is 0.
    pub instance: usize,
    /// The innermost scope in this copy.
    pub scope: Option<ScopeId>,
}

impl Spot {
    /// A line of a function itself, not of a call that was inlined into it.
    fn outermost(function: &Arc<str>, file: &Arc<str>, line: u32) -> Self {
        Self { function: function.clone(), file: file.clone(), line, instance: 0, scope: None }
    }

    pub fn is_same_line(&self, other: &Spot) -> bool {
        self.line == other.line && self.instance == other.instance && self.file == other.file
    }
}

/// From the outermost line to the innermost; never empty.
pub(crate) type Chain = Arc<[Spot]>;

pub(crate) struct Instruction {
    /// Its offset in the text.
    pub address: u64,
    pub ptx_line: u32,
    pub chain: Chain,
    /// The address of the last label, since the instruction before, that a branch leads to.
    pub label: Option<u64>,
    /// Whether it ends each thread that runs it.
    pub exits: bool,
}

pub(crate) struct Function {
    /// Its name in the PTX.
    pub name: String,
    pub title: Arc<str>,
    /// The line of its name in the PTX.
    pub ptx_line: u32,
    pub is_kernel: bool,
    /// Whether its lines are those of a source file.
    pub has_source: bool,
    pub has_brkpt: bool,
    pub instructions: Vec<Instruction>,
    /// The first instruction after the prologue, which only fetches the arguments.
    pub body: usize,
    pub scope: Option<ScopeId>,
}

impl Function {
    /// The first level of an instruction's chain that is a new line for a thread that comes from
    /// `previous`. There is none within a line, nor where an inlined call returns to it.
    pub fn new_line(&self, previous: Option<usize>, instruction: usize) -> Option<usize> {
        if instruction < self.body {
            return None;
        }
        let chain = &self.instructions[instruction].chain;
        let Some(previous) = previous.filter(|&previous| previous >= self.body) else {
            return Some(0);
        };
        let before = &self.instructions[previous].chain;
        let kept = chain.iter().zip(before.iter()).take_while(|(a, b)| a.is_same_line(b)).count();
        (kept < chain.len()).then_some(kept)
    }

    /// The number of instructions before an address.
    pub fn instructions_before(&self, address: u64) -> usize {
        self.instructions.partition_point(|instruction| instruction.address < address)
    }
}

/// What the functions of a module share.
pub(super) struct Reader<'a> {
    syntax: &'a ast::Module,
    sections: &'a Sections,
    dwarf: &'a Dwarf,
    module: Arc<str>,
    files: FxHashMap<u32, Arc<str>>,
}

/// What the `.loc` directives of one function have said so far.
#[derive(Default)]
struct Locs {
    current: Option<Chain>,
    /// The latest chain that ends at each position, which is the one that `inlined_at` means.
    latest: FxHashMap<Position, Chain>,
    /// A number for each inlined call, by the copy that it is in and its position.
    instances: FxHashMap<(usize, Position), usize>,
}

impl<'a> Reader<'a> {
    pub fn new(
        source: &Source,
        syntax: &'a ast::Module,
        sections: &'a Sections,
        dwarf: &'a Dwarf,
    ) -> Self {
        let files = syntax.files.iter().map(|(number, path)| (*number, path.as_str().into()));
        Self {
            syntax,
            sections,
            dwarf,
            module: source.name.as_str().into(),
            files: files.collect(),
        }
    }

    /// None for a function that is only declared.
    pub fn function(&self, syntax: &ast::Function) -> Option<Function> {
        let body = syntax.body.as_deref()?;
        let name = &self.syntax.names[syntax.name];
        let mut function = Function {
            name: name.to_owned(),
            title: names::plain(name).into(),
            ptx_line: syntax.line,
            is_kernel: syntax.is_kernel,
            has_source: false,
            has_brkpt: false,
            instructions: Vec::new(),
            body: 0,
            scope: None,
        };
        self.read_instructions(&mut function, body);

        // A function's code starts at a label between its name and its first instruction.
        let starts = &self.dwarf.functions;
        let first = starts.partition_point(|&(start, _)| start < syntax.span.start.into());
        let end = function.instructions.first().map_or(0, |first| first.address);
        function.scope = starts.get(first).filter(|(start, _)| *start < end).map(|&(_, id)| id);
        if let Some(root) = function.scope.filter(|_| function.has_source) {
            self.add_scopes(&mut function, root);
        }
        Some(function)
    }

    fn read_instructions(&self, function: &mut Function, body: &[Statement]) {
        let targets = self.branch_targets(body);
        let mut locs = Locs::default();
        let mut label = None;
        // The prologue has the function's first position, with no column.
        let mut prologue = body.iter().find_map(|statement| match statement {
            Statement::Loc(loc) => Some(loc.position),
            _ => None,
        });
        prologue = prologue.filter(|position| position.column == 0);
        for statement in body {
            match statement {
                Statement::Label(name, span) if targets.contains(name) => {
                    label = Some(span.start.into());
                }
                // Line 0 marks code that the compiler made up, which counts as the line before.
                Statement::Loc(loc) if loc.position.line != 0 => {
                    if prologue.take_if(|position| *position != loc.position).is_some() {
                        function.body = function.instructions.len();
                    }
                    self.follow(&mut locs, &function.title, loc);
                }
                Statement::Instruction(instruction) => {
                    let mnemonic = &self.syntax.mnemonics[instruction.mnemonic];
                    let opcode = mnemonic.split('.').next();
                    let ends =
                        opcode == Some("exit") || opcode == Some("ret") && function.is_kernel;
                    let own_line =
                        || Spot::outermost(&function.title, &self.module, instruction.line);
                    function.has_brkpt |= opcode == Some("brkpt");
                    function.has_source |= locs.current.is_some();
                    function.instructions.push(Instruction {
                        address: instruction.span.start.into(),
                        ptx_line: instruction.line,
                        chain: locs.current.clone().unwrap_or_else(|| [own_line()].into()),
                        label: label.take(),
                        exits: ends && self.syntax.operands(instruction.guard).is_empty(),
                    });
                }
                _ => {}
            }
        }
        // What comes before the first `.loc` is a prologue too.
        let unplaced =
            function.instructions.iter().take_while(|it| it.chain[0].file == self.module);
        if function.has_source {
            function.body = function.body.max(unplaced.count());
        }
        if function.body >= function.instructions.len() {
            function.body = 0;
        }
    }

    fn branch_targets(&self, body: &[Statement]) -> FxHashSet<softwarp_ptx::Name> {
        let mut targets = FxHashSet::default();
        for statement in body {
            match statement {
                Statement::Instruction(instruction)
                    if self.syntax.mnemonics[instruction.mnemonic].starts_with("bra") =>
                {
                    for operand in self.syntax.operands(instruction.operands) {
                        if let OperandKind::Name(label) = operand.kind {
                            targets.insert(label.name);
                        }
                    }
                }
                Statement::Table(table) => {
                    if let TableKind::Branches(labels) = &table.kind {
                        targets.extend(labels);
                    }
                }
                _ => {}
            }
        }
        targets
    }

    /// Takes in a `.loc`, which holds for the instructions after it.
    fn follow(&self, locs: &mut Locs, title: &Arc<str>, loc: &ast::Loc) {
        let Some(file) = self.files.get(&loc.position.file) else { return };
        let mut spot = Spot::outermost(title, file, loc.position.line);
        let mut chain = Vec::new();
        if let Some((label, call)) = loc.inlined {
            match (locs.latest.get(&call), self.files.get(&call.file)) {
                (Some(callers), _) => chain.extend(callers.iter().take(MAX_CHAIN).cloned()),
                (None, Some(file)) => chain.push(Spot::outermost(title, file, call.line)),
                (None, None) => return,
            }
            let caller = chain[chain.len() - 1].instance;
            let fresh = locs.instances.len() + 1;
            spot.instance = *locs.instances.entry((caller, call)).or_insert(fresh);
            let name = self.sections.string(&self.syntax.names[label]);
            spot.function = names::plain(name.unwrap_or("??")).into();
        }
        chain.push(spot);
        let chain: Chain = chain.into();
        locs.latest.insert(loc.position, chain.clone());
        locs.current = Some(chain);
    }

    /// Gives each instruction its scopes, and the inlined calls that only DWARF knows of.
    fn add_scopes(&self, function: &mut Function, root: ScopeId) {
        let mut innermost = vec![root; function.instructions.len()];
        for scope in self.dwarf.within(root) {
            let range = &self.dwarf.scopes[scope].range;
            let start = function.instructions_before(range.start);
            let end = function.instructions_before(range.end).max(start);
            innermost[start..end].fill(scope);
        }
        // Neighbours mostly have the same chain, and then share it.
        let mut last: Option<(Chain, ScopeId, Chain)> = None;
        for (instruction, scope) in function.instructions.iter_mut().zip(innermost) {
            let is_known = last.as_ref().is_some_and(|(plain, known, _)| {
                Arc::ptr_eq(plain, &instruction.chain) && *known == scope
            });
            if !is_known {
                let scoped = match &*instruction.chain {
                    [only] => self.chain_in(only, scope).into(),
                    _ => instruction.chain.clone(),
                };
                last = Some((instruction.chain.clone(), scope, scoped));
            }
            if let Some((_, _, scoped)) = &last {
                instruction.chain = scoped.clone();
            }
        }
    }

    /// The chain of a line that lies in a scope.
    fn chain_in(&self, line: &Spot, innermost: ScopeId) -> Vec<Spot> {
        let scopes = &self.dwarf.scopes;
        let path = std::iter::successors(Some(innermost), |&scope| scopes[scope].parent);
        let mut chain = Vec::new();
        let mut spot = line.clone();
        for id in Vec::from_iter(path).into_iter().rev() {
            let scope = &scopes[id];
            if let (Some((file, call_line)), Some(callee)) = (scope.call, &scope.function) {
                let Some(file) = self.files.get(&file) else { break };
                // An inlined call has one range, even where the optimiser has mixed it with its caller.
                let is_callers = *file == line.file && call_line == line.line;
                if is_callers && scope.variables.is_empty() {
                    break;
                }
                chain.push(Spot { file: file.clone(), line: call_line, ..spot.clone() });
                spot.function = callee.clone();
                // These numbers must differ from those that `.loc` gives.
                spot.instance = usize::MAX - id;
            }
            spot.scope = Some(id);
        }
        chain.push(spot);
        chain
    }
}
