//! A kernel that was lowered for the debugger, joined with the symbols of its functions.
//!
//! A variable that is assigned more than once moves from register to register, and DWARF gives a
//! register for each range of the text. Those ranges take no account of branches: after an `if`
//! that assigns it, the `else` is said to have it in the same register, which there is stale. Only
//! each range's start is true, as the place of an assignment. So a thread *captures* the register's
//! value when it passes that start, and the captured value is the one shown.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use softwarp_ir::{self as ir, FuncId, PrimaryMap};

use crate::symbols::{Function, Location, Storage, Unit};

pub(crate) struct Program {
    pub bodies: PrimaryMap<FuncId, Body>,
}

impl Program {
    /// `units` are those of the kernel's image.
    pub fn new(kernel: &ir::Kernel, units: &[Arc<Unit>]) -> Self {
        let symbols = kernel.info.symbols.values();
        Self { bodies: symbols.map(|names| Body::new(names, &units[names.module])).collect() }
    }

    /// The kernel's own function.
    pub fn entry(&self) -> (FuncId, &Body) {
        self.bodies.iter().next().expect("the kernel is the first")
    }

    /// The number of a unit's function, if the kernel reaches it.
    pub fn find(&self, unit: &Arc<Unit>, index: usize) -> Option<FuncId> {
        let is_it = |body: &Body| body.index == index && Arc::ptr_eq(&body.unit, unit);
        self.bodies.iter().find(|(_, body)| is_it(body)).map(|(id, _)| id)
    }
}

/// One function. A call of it has a slot for each register, and two for each variable that moves.
pub(crate) struct Body {
    pub unit: Arc<Unit>,
    index: usize,
    pub slots: usize,
    /// The slot of the outermost register of each name.
    pub registers: FxHashMap<String, usize>,
    /// For each variable that moves, by its index in the module: the slot of its captured value.
    /// The next slot has the number of the range that it was captured in.
    pub captured: FxHashMap<usize, usize>,
    /// For each instruction, what is captured before it runs.
    pub captures: Vec<Vec<Capture>>,
    /// For each register, what is captured when these instructions write it.
    pub followers: Vec<Vec<(Range<usize>, Capture)>>,
}

#[derive(Clone, Copy)]
pub(crate) struct Capture {
    pub slot: usize,
    /// The number of the range that starts, or [`Capture::NO_RANGE`] where the last one ends.
    pub range: u64,
    pub register: Option<usize>,
    /// Whether it lies before a label, so that threads which jump there do not pass it.
    pub needs_fallthrough: bool,
}

impl Capture {
    pub const NO_RANGE: u64 = u64::MAX;
}

impl Body {
    fn new(names: &ir::Symbols, unit: &Arc<Unit>) -> Self {
        let symbols = unit.symbols();
        let index = symbols.functions.iter().position(|function| function.name == names.name);
        let index = index.expect("the symbols were read from the text that was lowered");
        let function = &symbols.functions[index];
        let registers = names.registers.iter().enumerate().rev();
        let mut body = Self {
            unit: unit.clone(),
            index,
            slots: names.registers.len(),
            registers: registers.map(|(slot, register)| (register.name.clone(), slot)).collect(),
            captured: FxHashMap::default(),
            captures: vec![Vec::new(); function.instructions.len()],
            followers: vec![Vec::new(); names.registers.len()],
        };
        let dwarf = &symbols.dwarf;
        for scope in function.scope.into_iter().flat_map(|root| dwarf.within(root)) {
            for &variable in &dwarf.scopes[scope].variables {
                if let Storage::Moving(ranges) = &dwarf.variables[variable].storage {
                    body.capture(function, variable, ranges);
                }
            }
        }
        body
    }

    pub fn function(&self) -> &Function {
        &self.unit.symbols().functions[self.index]
    }

    fn capture(&mut self, function: &Function, variable: usize, ranges: &[(Range<u64>, Location)]) {
        let slot = self.slots;
        self.slots += 2;
        self.captured.insert(variable, slot);
        for (number, (range, location)) in ranges.iter().enumerate() {
            let register = match location {
                Location::Register(name) => self.registers.get(name).copied(),
                _ => None,
            };
            let start = Capture { slot, range: number as u64, register, needs_fallthrough: false };
            self.add(function, range.start, start);
            if ranges.get(number + 1).is_none_or(|(next, _)| next.start != range.end) {
                let end = Capture { range: Capture::NO_RANGE, register: None, ..start };
                self.add(function, range.end, end);
            }
            // Neighbouring ranges with one register are written as one, so it may be assigned again.
            if let Some(register) = register {
                let first = function.instructions_before(range.start);
                let end = function.instructions_before(range.end);
                self.followers[register].push((first..end, start));
            }
        }
    }

    fn add(&mut self, function: &Function, address: u64, capture: Capture) {
        let next = function.instructions_before(address);
        if let Some(instruction) = function.instructions.get(next) {
            let needs_fallthrough = instruction.label.is_some_and(|label| label > address);
            self.captures[next].push(Capture { needs_fallthrough, ..capture });
        }
    }
}
