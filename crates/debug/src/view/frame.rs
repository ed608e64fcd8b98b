//! One frame of one thread: what its names mean, and the memory that it sees.

use rustc_hash::FxHashSet;
use softwarp_ir::{FuncId, Space};
use softwarp_lower::VariableKind;
use softwarp_machine::{Launch, WARP, Warp};

use super::child_count;
use crate::Result;
use crate::expression::{self, Context, Memory, Place, Value};
use crate::program::Body;
use crate::protocol::{Frame, Group, Variable};
use crate::symbols::types::{Kind, Ty, Type};
use crate::symbols::{self, Dwarf, Function, Location, Spot, Storage, names};
use crate::trace::{Call, CtaShadow, Depth, Session, Thread};

const UNASSIGNED: Place = Place::Missing("not yet assigned");

/// Memory, as a lane of a warp sees it. With no lane there is no shared or local memory.
#[derive(Clone, Copy)]
pub(crate) struct Reader<'a> {
    pub launch: &'a Launch,
    pub lane: Option<(Warp<'a>, usize)>,
}

impl Memory for Reader<'_> {
    fn read(&self, address: u64, bytes: &mut [u8]) -> Result<()> {
        let done = match (Space::resolve(address), self.lane) {
            ((Space::Global, _), _) => self.launch.memory.read(address, bytes).ok(),
            ((Space::Param, offset), _) => {
                let rest = self.launch.params.get(offset as usize..);
                rest.and_then(|rest| rest.get(..bytes.len())).map(|it| bytes.copy_from_slice(it))
            }
            (_, Some((warp, lane))) => {
                bytes.iter_mut().zip(address..).try_for_each(|(byte, at)| {
                    *byte = warp.read(lane, at, 1).ok()? as u8;
                    Some(())
                })
            }
            (_, None) => None,
        };
        done.ok_or_else(|| format!("cannot access memory at {address:#x}"))
    }
}

#[derive(Clone, Copy)]
pub(crate) struct FrameView<'a> {
    session: &'a Session,
    pub id: FuncId,
    pub instruction: usize,
    /// Its level in the instruction's chain.
    pub level: usize,
    /// The call, and the number of calls below it. A thread that has not begun has none.
    call: Option<(&'a Call, usize)>,
    reader: Reader<'a>,
}

impl<'a> FrameView<'a> {
    /// The innermost frame at an instruction, with no registers.
    pub fn bare(session: &'a Session, id: FuncId, instruction: usize, reader: Reader<'a>) -> Self {
        let chain = &session.program.bodies[id].function().instructions[instruction].chain;
        Self { session, id, instruction, level: chain.len() - 1, call: None, reader }
    }

    /// The innermost frame of one of a lane's calls, at `instruction` or where it last was.
    pub fn of_call(
        session: &'a Session,
        shadow: &'a CtaShadow,
        warp: usize,
        lane: usize,
        depth: usize,
        instruction: Option<usize>,
    ) -> Self {
        let call = &shadow.warps[warp].stack(lane)[depth];
        let launch = &session.launch;
        let reader =
            Reader { launch, lane: Some((Warp { launch, cta: &shadow.cta, number: warp }, lane)) };
        let instruction = instruction.or(call.instruction(lane)).unwrap_or(0);
        Self {
            call: Some((call, depth)),
            ..Self::bare(session, call.functions[lane], instruction, reader)
        }
    }

    /// This frame, and those that it is inlined into.
    pub fn with_callers(self) -> impl Iterator<Item = Self> {
        (0..=self.level).rev().map(move |level| Self { level, ..self })
    }

    fn body(&self) -> &'a Body {
        &self.session.program.bodies[self.id]
    }

    pub fn function(&self) -> &'a Function {
        self.body().function()
    }

    fn dwarf(&self) -> &'a Dwarf {
        &self.body().unit.symbols().dwarf
    }

    fn spot(&self) -> &'a Spot {
        &self.function().instructions[self.instruction].chain[self.level]
    }

    pub fn depth(&self) -> Depth {
        Depth { call: self.call.map_or(0, |(_, depth)| depth), level: self.level }
    }

    pub fn thread(&self) -> Option<Thread> {
        let (warp, lane) = self.reader.lane?;
        Some(Thread { cta: warp.cta.number, number: warp.number * WARP + lane })
    }

    /// Whether another lane's frame is of the same call.
    pub fn is_same_call(&self, other: &Self) -> bool {
        self.id == other.id
            && self.depth() == other.depth()
            && self.spot().instance == other.spot().instance
    }

    pub fn describe(&self) -> Frame {
        let unit = &self.body().unit;
        let spot = self.spot();
        Frame {
            function: spot.function.to_string(),
            line: unit.line(&spot.file, spot.line),
            module: unit.source().name.clone(),
            ptx_line: self.function().instructions[self.instruction].ptx_line,
            is_inlined: self.level > 0,
        }
    }

    pub fn evaluate(&self, text: &str) -> Result<Value> {
        expression::evaluate(&expression::parse(text)?, self)
    }

    pub fn show(
        &self,
        name: &str,
        text: &str,
        value: &Value,
        letter: Option<char>,
    ) -> Result<Variable> {
        Ok(Variable {
            name: name.to_owned(),
            expression: text.to_owned(),
            ty: value.ty.name.clone(),
            value: expression::format(value, letter, self)?,
            children: if matches!(value.place, Place::Missing(_)) {
                0
            } else {
                child_count(&value.ty)
            },
            is_array: matches!(value.ty.kind, Kind::Array(..)),
            is_in_memory: matches!(value.place, Place::Memory(_)),
        })
    }

    /// As [`show`](Self::show), for a list, in which an error takes the place of the value.
    pub fn listed(&self, name: &str, text: &str, value: Result<Value>) -> Variable {
        value.and_then(|value| self.show(name, text, &value, None)).unwrap_or_else(|error| {
            Variable {
                name: name.to_owned(),
                expression: text.to_owned(),
                ty: String::new(),
                value: format!("<{error}>"),
                children: 0,
                is_array: false,
                is_in_memory: false,
            }
        })
    }

    pub fn variables(&self, group: Group) -> Vec<Variable> {
        let listed = |name: &str| self.listed(name, name, self.evaluate_name(name));
        if group == Group::Registers {
            let registers =
                self.session.lowered().info.symbols[self.id].registers.iter().enumerate();
            let written = registers.filter(|&(slot, _)| self.slot(slot).is_some());
            let mut seen = FxHashSet::default();
            return written
                .filter(|(_, it)| seen.insert(&it.name))
                .map(|(_, it)| listed(&it.name))
                .collect();
        }
        // With no DWARF, a kernel's arguments have their names in the PTX.
        if group == Group::Arguments
            && self.spot().scope.is_none_or(|_| self.dwarf().variables.is_empty())
        {
            let is_kernel = self.function().is_kernel && self.level == 0;
            let parameters = self.parameters().iter().filter(|_| is_kernel);
            return parameters.map(|parameter| listed(&parameter.name)).collect();
        }
        let mut seen = FxHashSet::default();
        let visible =
            self.in_scope().map(|(_, variable)| variable).filter(|it| seen.insert(&it.name));
        let wanted =
            visible.filter(|variable| variable.is_parameter == (group == Group::Arguments));
        wanted.map(|variable| listed(&variable.name)).collect()
    }

    fn evaluate_name(&self, name: &str) -> Result<Value> {
        self.variable(name)?.referent(self)
    }

    /// The variables of the function that are in scope, the innermost first, each with its index.
    fn in_scope(&self) -> impl Iterator<Item = (usize, &'a symbols::Variable)> {
        let dwarf = self.dwarf();
        let indices = dwarf.enclosing(self.spot().scope).flat_map(|scope| &scope.variables);
        indices.map(|&index| (index, &dwarf.variables[index]))
    }

    fn parameters(&self) -> &'a [softwarp_lower::Parameter] {
        let kernel = &self.session.kernel;
        &kernel.image.kernels()[kernel.index].parameters
    }

    fn slot(&self, slot: usize) -> Option<u64> {
        self.call?.0.slot(slot, self.reader.lane?.1)
    }

    /// Why a register has no value.
    fn unwritten(&self) -> Place {
        if self.reader.lane.is_some() { UNASSIGNED } else { Place::Missing("gone with its thread") }
    }

    fn held(&self, ty: &Ty, slot: Option<usize>) -> Value {
        match slot.map(|slot| self.slot(slot)) {
            Some(Some(bits)) => Value::from_bytes(ty, &bits.to_le_bytes()),
            Some(None) => Value { ty: ty.clone(), place: self.unwritten() },
            None => Value { ty: ty.clone(), place: Place::OPTIMISED_OUT },
        }
    }

    fn value_of(&self, index: usize, variable: &symbols::Variable) -> Value {
        let ty = &variable.ty;
        let ranges = match &variable.storage {
            Storage::Fixed(location) => return self.value_at(location, ty, variable),
            Storage::Moving(ranges) => ranges,
        };
        let missing = |place| Value { ty: ty.clone(), place };
        let Some(&slot) = self.body().captured.get(&index).filter(|_| !ranges.is_empty()) else {
            return missing(Place::OPTIMISED_OUT);
        };
        let Some(number) = self.slot(slot + 1) else { return missing(self.unwritten()) };
        let address = self.function().instructions[self.instruction].address;
        let is_covered = ranges.iter().any(|(range, _)| range.contains(&address));
        match ranges.get(number as usize).filter(|_| is_covered) {
            Some((_, Location::Register(name))) if self.body().registers.contains_key(name) => {
                self.held(ty, Some(slot))
            }
            Some((_, location)) => self.value_at(location, ty, variable),
            None => missing(Place::OPTIMISED_OUT),
        }
    }

    fn value_at(&self, location: &Location, ty: &Ty, variable: &symbols::Variable) -> Value {
        let register = |name: &String| self.body().registers.get(name).copied();
        let place = match location {
            Location::Absent => Place::OPTIMISED_OUT,
            Location::Unknown => {
                Place::Missing("in a place that the debug data does not make clear")
            }
            Location::Register(name) => return self.held(ty, register(name)),
            Location::Constant(bits) => return Value::from_bytes(ty, &bits.to_le_bytes()),
            Location::Variable(name, offset) => match self.address_of(name) {
                Some(Ok((address, _))) => Place::Memory(address.wrapping_add(*offset)),
                Some(Err(missing)) => missing,
                // `extern __shared__` is the memory that the launch asks for.
                None if variable.window == Space::Shared.window() && ty.size == 0 => {
                    Place::Memory(self.dynamic_shared())
                }
                None => Place::OPTIMISED_OUT,
            },
            Location::Based(name, offset) => {
                match register(name).and_then(|slot| self.slot(slot)) {
                    Some(base) if base >> 32 == 0 => {
                        Place::Memory((base + variable.window).wrapping_add(*offset))
                    }
                    Some(base) => Place::Memory(base.wrapping_add(*offset)),
                    None => self.unwritten(),
                }
            }
            Location::Pieces(pieces) => return self.join(pieces, ty, variable),
        };
        Value { ty: ty.clone(), place }
    }

    /// A value in pieces, as far as the first that is missing.
    fn join(&self, pieces: &[(Location, u64)], ty: &Ty, variable: &symbols::Variable) -> Value {
        let mut bytes = Vec::new();
        for (location, size) in pieces {
            let piece = self.value_at(location, &Type::new("", *size, Kind::Opaque), variable);
            match piece.place {
                Place::Bytes(piece) if piece.len() as u64 == *size => bytes.extend(piece),
                _ => break,
            }
        }
        Value::from_bytes(ty, &bytes)
    }

    fn dynamic_shared(&self) -> u64 {
        Space::Shared.window() + u64::from(self.session.lowered().info.shared_size)
    }

    /// The generic address of a PTX variable or parameter, with its PTX type; or why it has none.
    fn address_of(&self, name: &str) -> Option<std::result::Result<(u64, Ty), Place>> {
        let lowered = self.session.lowered();
        let typed = |ptx: &str, size: u64| {
            let element = Type::of_ptx(ptx);
            if size == element.size { element } else { Type::array(&element, size / element.size) }
        };
        if let Some(region) = lowered.frames[self.id].variables.iter().find(|it| it.name == name) {
            let Some(((call, _), (_, lane))) = self.call.zip(self.reader.lane) else {
                return Some(Err(self.unwritten()));
            };
            let address = Space::Local.window() + u64::from(call.frames[lane] + region.offset);
            return Some(Ok((address, typed("b8", region.size.into()))));
        }
        if let Some(parameter) = self.parameters().iter().find(|it| it.name == name) {
            let address = Space::Param.window() + u64::from(parameter.offset);
            return Some(Ok((address, typed(parameter.ty.name(), parameter.size.into()))));
        }
        // Linked modules may each have a variable of one name, and then it is not known whose this is.
        let ambiguous = Place::Missing("in more than one module");
        let mut shared = lowered.info.shared.iter().filter(|it| it.name == name);
        if let Some(region) = shared.next() {
            return Some(match (shared.next(), self.reader.lane) {
                (Some(_), _) => Err(ambiguous),
                (_, None) => Err(Place::Missing("gone with its block")),
                _ => Ok((
                    Space::Shared.window() + u64::from(region.offset),
                    typed("b8", region.size.into()),
                )),
            });
        }
        let variables =
            self.session.kernel.image.variables().iter().zip(self.session.launch.variables());
        let mut globals = variables.filter(|(it, _)| {
            it.name == name && matches!(it.kind, VariableKind::Global | VariableKind::Const)
        });
        let (variable, &address) = globals.next()?;
        Some(match globals.next() {
            Some(_) => Err(ambiguous),
            None => Ok((address, typed(variable.ty.name(), variable.size))),
        })
    }

    /// The register of that name that was declared last before this instruction.
    fn register(&self, name: &str) -> Option<Value> {
        let address = self.function().instructions[self.instruction].address;
        let registers = &self.session.lowered().info.symbols[self.id].registers;
        let first = *self.body().registers.get(name)?;
        let mut later = registers.iter().enumerate().skip(first + 1);
        let inner = later.rfind(|&(slot, it)| {
            u64::from(it.declaration) < address && it.name == name && self.slot(slot).is_some()
        });
        let slot = inner.map_or(first, |(slot, _)| slot);
        Some(self.held(&Type::of_ptx(registers[slot].ty), Some(slot)))
    }

    fn builtin(&self, name: &str) -> Option<Value> {
        let launch = &self.session.launch;
        let of_thread = |ty: Ty, value: &dyn Fn(Warp<'_>, usize) -> [u32; 3]| match self.reader.lane
        {
            Some((warp, lane)) => {
                Value::from_bytes(&ty, value(warp, lane).map(u32::to_le_bytes).as_flattened())
            }
            None => Value { ty, place: self.unwritten() },
        };
        let dim3 = |shape: [u32; 3]| {
            Value::from_bytes(&Type::dim3(), shape.map(u32::to_le_bytes).as_flattened())
        };
        let int = || Type::builtin("int");
        Some(match name {
            "threadIdx" | "%tid" => of_thread(Type::dim3(), &|warp, lane| {
                launch.thread_index(warp.number * WARP + lane)
            }),
            "blockIdx" | "%ctaid" => of_thread(Type::dim3(), &|warp, _| warp.cta.index),
            "blockDim" | "%ntid" => dim3(launch.block),
            "gridDim" | "%nctaid" => dim3(launch.grid),
            "warpSize" => Value::from_bits(&int(), WARP as u128),
            "$lane" | "%laneid" => of_thread(int(), &|_, lane| [lane as u32; 3]),
            "$warp" | "%warpid" => of_thread(int(), &|warp, _| [warp.number as u32; 3]),
            "$launch" => Value::from_bits(&Type::builtin("long"), self.session.number.into()),
            "$shared" => {
                Value::from_bits(&Type::pointer(&Type::of_ptx("b8")), self.dynamic_shared().into())
            }
            _ => return None,
        })
    }
}

impl Memory for FrameView<'_> {
    fn read(&self, address: u64, bytes: &mut [u8]) -> Result<()> {
        self.reader.read(address, bytes)
    }
}

impl Context for FrameView<'_> {
    fn variable(&self, name: &str) -> Result<Value> {
        let dwarf = self.dwarf();
        let globals = || dwarf.globals.iter().map(|&index| (index, &dwarf.variables[index]));
        if let Some((index, variable)) =
            self.in_scope().chain(globals()).find(|(_, it)| it.name == name)
        {
            return Ok(self.value_of(index, variable));
        }
        let register = || match name.strip_prefix('$') {
            Some(bare) => self.register(&format!("%{bare}")),
            None => self.register(name),
        };
        if let Some(value) = self.builtin(name).or_else(register) {
            return Ok(value);
        }
        // A name may leave out its namespace, if no other namespace has it too.
        let mut namesakes = globals().filter(|(_, it)| names::is_called(&it.name, name));
        if let (Some((index, variable)), None) = (namesakes.next(), namesakes.next()) {
            return Ok(self.value_of(index, variable));
        }
        if let Some((ty, value)) =
            name.rsplit("::").next().and_then(|bare| dwarf.enumerators.get(bare))
        {
            return Ok(Value::from_bits(ty, *value as u128));
        }
        match self.address_of(name) {
            Some(Ok((address, ty))) => Ok(Value { ty, place: Place::Memory(address) }),
            Some(Err(place)) => Ok(Value { ty: Type::of_ptx("b8"), place }),
            None if name.starts_with(['%', '$']) => {
                Err(format!("`{}` uses no register `{name}`", self.function().title))
            }
            None if dwarf.variables.is_empty() => Err(format!(
                "there is no `{name}` here: this code has no debug data for variables, which nvcc's -G adds"
            )),
            None => {
                Err(format!("there is no `{name}` here: it is out of scope, or was optimised out"))
            }
        }
    }

    fn named_type(&self, name: &str) -> Option<Ty> {
        let types = &self.dwarf().types;
        types.get(name).or_else(|| types.get(name.rsplit("::").next()?)).cloned()
    }
}
