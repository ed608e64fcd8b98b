//! The breakpoints and watchpoints that are set, and the instructions that they stand at.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rustc_hash::{FxHashMap, FxHashSet};
use softwarp_ir::{FuncId, SecondaryMap};

use crate::Result;
use crate::expression::{self, Expr};
use crate::program::Program;
use crate::protocol::{Breakpoint, Line, Target};
use crate::symbols::types::Ty;
use crate::symbols::{Function, Unit, names};
use crate::trace::Thread;

pub(crate) struct Entry {
    pub breakpoint: Breakpoint,
    pub condition: Option<Result<Expr>>,
    /// How many more hits it lets pass.
    ignored: AtomicU64,
}

impl Entry {
    /// Counts a hit, and says whether it is one of those to let pass.
    pub fn ignores_hit(&self) -> bool {
        self.ignored.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok()
    }
}

/// Whose memory an address is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Owner {
    Device,
    /// The shared memory of the CTA with this number.
    Cta(u64),
    /// Local memory.
    Thread(Thread),
}

/// The memory that a watchpoint covers.
#[derive(Clone)]
pub(crate) struct Watch {
    pub id: u32,
    pub owner: Owner,
    /// The launch that the owner is of, unless that is the device.
    pub launch: u64,
    /// Generic addresses, as the owner sees them.
    pub range: Range<u64>,
    pub ty: Ty,
}

#[derive(Default)]
pub(crate) struct Table {
    pub entries: Vec<Arc<Entry>>,
    /// Those of disabled watchpoints stay, so that they cover the same memory when enabled.
    pub watches: Vec<Watch>,
    /// Counts the changes.
    pub generation: u64,
}

impl Table {
    /// Takes a new list, and gives the breakpoints that were not in the old one.
    pub fn replace(&mut self, list: Vec<Breakpoint>) -> Vec<Breakpoint> {
        let old = std::mem::take(&mut self.entries);
        let mut added = Vec::new();
        for breakpoint in list {
            let kept = old.iter().find(|entry| entry.breakpoint == breakpoint).cloned();
            self.entries.push(kept.unwrap_or_else(|| {
                added.push(breakpoint.clone());
                Arc::new(Entry {
                    condition: breakpoint.condition.as_deref().map(expression::parse),
                    ignored: breakpoint.ignore.into(),
                    breakpoint,
                })
            }));
        }
        self.generation += 1;
        added
    }

    pub fn watch(&mut self, watch: Watch) {
        self.watches.retain(|other| other.id != watch.id);
        self.watches.push(watch);
        self.generation += 1;
    }

    /// Forgets the watchpoints on the shared and local memory of a launch, and gives their numbers.
    pub fn expire(&mut self, launch: u64) -> Vec<u32> {
        let has_gone = |watch: &mut Watch| watch.owner != Owner::Device && watch.launch == launch;
        let gone: Vec<u32> = self.watches.extract_if(.., has_gone).map(|watch| watch.id).collect();
        self.entries.retain(|entry| !gone.contains(&entry.breakpoint.id));
        self.generation += u64::from(!gone.is_empty());
        gone
    }
}

/// A breakpoint, with the level of its line in an instruction's chain.
type Placed = (Arc<Entry>, usize);

/// What can stop one kernel.
#[derive(Default)]
pub(crate) struct Stops {
    /// By function and instruction: the breakpoints there.
    pub breakpoints: SecondaryMap<FuncId, FxHashMap<usize, Vec<Placed>>>,
    pub watches: Vec<(Arc<Entry>, Watch)>,
    /// The watchpoints whose expressions have not meant anything yet.
    pub pending: Vec<Arc<Entry>>,
    has_brkpt: bool,
}

impl Stops {
    /// `program` is called only if some module of the kernel has a breakpoint, as it has to lower.
    pub fn new<'a>(
        table: &Table,
        units: &[Arc<Unit>],
        program: impl Fn() -> Option<&'a Program>,
    ) -> Self {
        let mut stops = Self::default();
        for entry in &table.entries {
            if let Target::Write(_) = entry.breakpoint.target {
                match table.watches.iter().find(|watch| watch.id == entry.breakpoint.id) {
                    Some(watch) => stops.watches.push((entry.clone(), watch.clone())),
                    None => stops.pending.push(entry.clone()),
                }
            }
            for unit in units {
                for site in bind(unit, &entry.breakpoint.target) {
                    if let Some(id) = program().and_then(|it| it.find(unit, site.function)) {
                        let here = stops.breakpoints[id].entry(site.instruction).or_default();
                        here.push((entry.clone(), site.level));
                    }
                }
            }
        }
        stops.has_brkpt = units.iter().any(|unit| unit.source().text.contains("brkpt"))
            && program().is_some_and(|it| it.bodies.values().any(|body| body.function().has_brkpt));
        stops
    }

    /// Whether the kernel may run at full speed.
    pub fn is_empty(&self) -> bool {
        let has_breakpoints = self.breakpoints.values().any(|all| !all.is_empty());
        !has_breakpoints && !self.has_brkpt && self.watches.is_empty() && self.pending.is_empty()
    }
}

/// One line of one instruction's chain.
#[derive(Clone, Copy)]
pub(crate) struct Site {
    function: usize,
    instruction: usize,
    level: usize,
}

impl Site {
    pub fn line(self, unit: &Unit) -> Line {
        let function = &unit.symbols().functions[self.function];
        let spot = &function.instructions[self.instruction].chain[self.level];
        unit.line(&spot.file, spot.line)
    }
}

/// Where a breakpoint stands in a module.
pub(crate) fn bind(unit: &Unit, target: &Target) -> Vec<Site> {
    let source = unit.source();
    // Reading symbols takes as long as loading, so a module that lacks the name is spared it.
    let mentions = |word: Option<&str>| word.is_some_and(|word| source.text.contains(word));
    match target {
        Target::Line(Some(file), line)
            if file == "ptx" || names::is_same_file(file, &source.name) =>
        {
            at_ptx_line(unit, *line)
        }
        Target::Line(Some(file), line) if mentions(file.rsplit('/').next()) => {
            let mut known: FxHashMap<Arc<str>, bool> = FxHashMap::default();
            at_line(unit, *line, |other| {
                *known.entry(other.clone()).or_insert_with(|| names::is_same_file(other, file))
            })
        }
        Target::Line(None, line) => {
            let kernels = unit.symbols().functions.iter().filter(|function| function.is_kernel);
            let firsts = kernels.filter_map(|kernel| kernel.instructions.get(kernel.body));
            let files: FxHashSet<_> = firsts.map(|first| &first.chain[0].file).collect();
            at_line(unit, *line, |file| files.contains(file))
        }
        Target::Function(name) => {
            let bare = name.split('<').next().and_then(|name| name.rsplit("::").next());
            // The name of a function that is only ever inlined is spelt in numbers.
            if mentions(bare) || mentions(Some(".section")) {
                at_function(unit, name)
            } else {
                Vec::new()
            }
        }
        Target::AnyKernel => {
            let kernels = functions(unit).filter(|(_, function)| function.is_kernel);
            kernels
                .map(|(index, kernel)| Site { function: index, instruction: kernel.body, level: 0 })
                .collect()
        }
        Target::Line(..) | Target::Write(_) => Vec::new(),
    }
}

fn functions(unit: &Unit) -> impl Iterator<Item = (usize, &Function)> {
    let all = unit.symbols().functions.iter().enumerate();
    all.filter(|(_, function)| !function.instructions.is_empty())
}

/// The first instruction at or after a line of the PTX, if that line is within its function.
fn at_ptx_line(unit: &Unit, line: u32) -> Vec<Site> {
    let within = functions(unit).filter(|(_, function)| function.ptx_line <= line);
    let sites = within.filter_map(|(index, function)| {
        let instruction = function.instructions.partition_point(|it| it.ptx_line < line);
        let level = function.instructions.get(instruction)?.chain.len() - 1;
        Some(Site { function: index, instruction, level })
    });
    sites.collect()
}

fn at_function(unit: &Unit, name: &str) -> Vec<Site> {
    let mut sites = Vec::new();
    for (index, function) in functions(unit) {
        let mut seen = FxHashSet::default();
        for (instruction, data) in function.instructions.iter().enumerate().skip(function.body) {
            for (level, spot) in data.chain.iter().enumerate() {
                let is_named = |name| names::is_called(&spot.function, name);
                if seen.insert(spot.instance)
                    && (is_named(name) || level == 0 && function.name == name)
                {
                    sites.push(Site { function: index, instruction, level });
                }
            }
        }
    }
    sites
}

/// Where a source line starts. One with no code moves to the next that has some, within the function
/// that it lies in.
fn at_line(unit: &Unit, line: u32, mut is_file: impl FnMut(&Arc<str>) -> bool) -> Vec<Site> {
    let is_optimised = unit.symbols().is_optimised;
    let mut found: Vec<(u32, Site)> = Vec::new();
    for (index, function) in functions(unit) {
        // The copies that have begun by this line, and those of their lines that have a site.
        let mut begun = FxHashSet::default();
        let mut taken = FxHashSet::default();
        let mut candidates = Vec::new();
        for (instruction, data) in function.instructions.iter().enumerate() {
            // Without `-G` a loop may be unrolled or copied, so each basic block gets a site.
            if is_optimised && data.label.is_some() {
                taken.clear();
            }
            let new_from = function.new_line(instruction.checked_sub(1), instruction);
            for (level, spot) in data.chain.iter().enumerate() {
                if !is_file(&spot.file) {
                    continue;
                }
                if spot.line <= line {
                    begun.insert(spot.instance);
                }
                let is_new = new_from.is_some_and(|first| first <= level);
                if is_new && spot.line >= line && taken.insert((spot.instance, spot.line)) {
                    candidates.push((spot, Site { function: index, instruction, level }));
                }
            }
        }
        // With no `.loc`, the function starts at its name.
        if !function.has_source && function.ptx_line <= line {
            begun.insert(0);
        }
        candidates.retain(|(spot, _)| begun.contains(&spot.instance));
        found.extend(candidates.into_iter().map(|(spot, site)| (spot.line, site)));
    }
    let nearest = found.iter().map(|&(line, _)| line).min();
    found.into_iter().filter(|&(line, _)| Some(line) == nearest).map(|(_, site)| site).collect()
}
