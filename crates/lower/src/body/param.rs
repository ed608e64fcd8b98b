//! The parameters of device functions, and the `.param` variables that callers fill.
//!
//! They live in IR variables, so that a call costs nothing once it is inlined. Only one that is
//! large, or whose address is taken, lives in the frame.

use softwarp_ir::{Access, Binary, Space, Value, Values, Var};
use softwarp_ptx::ast::{self, Operand, OperandKind};
use softwarp_ptx::{Problem, StateSpace, Type};

use super::{Binding, Cx, Register, held_as, low_bits};
use crate::Result;
use crate::convention::Slot;
use crate::layout::Layout;

/// A `.param` variable other than a kernel's.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Param<'a> {
    pub variable: &'a ast::Variable,
    pub size: u64,
    slot: Slot,
    storage: usize,
}

#[derive(Clone, Debug)]
pub(super) enum Storage {
    /// One variable for each value of its [`Slot`].
    Vars(Vec<Var>),
    /// At this offset in the frame.
    Frame(u32),
    /// In the caller's frame, at this address.
    Borrowed(Value),
}

impl<'a> Cx<'a> {
    pub(super) fn declare_formals(&mut self) -> Result<()> {
        let signature = &self.owner.syntax.signature;
        if let Some(kernel) = &self.owner.kernel {
            let mut parameters = signature.parameters.iter().zip(&kernel.parameters);
            return parameters.try_for_each(|(variable, parameter)| {
                self.bind(
                    variable.name,
                    variable.span,
                    None,
                    Binding::KernelParam(parameter.offset, variable),
                )
            });
        }
        let results = signature.results.iter().map(|variable| (variable, false));
        for (variable, is_input) in
            signature.parameters.iter().map(|variable| (variable, true)).chain(results)
        {
            let slot = Slot::of(variable)?;
            // A result in memory is an input too: the address to put it at.
            let passed = is_input || slot == Slot::Reference;
            let values: Values = slot.types().filter(|_| passed).map(|ty| self.param(ty)).collect();
            let binding = match variable.space {
                StateSpace::Reg => Binding::Register(self.new_register(variable)?),
                StateSpace::Param if slot == Slot::Reference => {
                    Binding::Param(self.stored(variable, Storage::Borrowed(values[0]))?)
                }
                StateSpace::Param => Binding::Param(self.new_param(variable)?),
                _ => {
                    return Err(Problem::invalid(
                        variable.span,
                        "a parameter must be `.param` or `.reg`",
                    ));
                }
            };
            if is_input && slot != Slot::Reference {
                self.fill(binding, &values);
            }
            self.bind(variable.name, variable.span, None, binding)?;
        }
        Ok(())
    }

    /// The values that the function returns.
    pub(super) fn results(&mut self) -> Vec<Value> {
        let mut values = Vec::new();
        for (variable, &slot) in
            self.owner.syntax.signature.results.iter().zip(&self.owner.shape.results)
        {
            if let Some(binding) =
                self.find(variable.name, variable.span).filter(|_| slot != Slot::Reference)
            {
                values.extend(self.contents(binding, slot));
            }
        }
        values
    }

    pub(super) fn new_param(&mut self, variable: &'a ast::Variable) -> Result<Param<'a>> {
        let slot = Slot::of(variable)?;
        let layout = Layout::of(variable)?;
        let storage = if slot == Slot::Reference
            || self.owner.facts.in_memory.contains(&(variable.span.start, variable.name))
        {
            // Whole values are copied in and out.
            let unit = slot.unit();
            Storage::Frame(self.reserve(
                variable,
                layout.size.next_multiple_of(unit.into()),
                layout.align.max(unit),
            )?)
        } else {
            Storage::Vars(slot.types().map(|ty| self.var(ty)).collect())
        };
        self.stored(variable, storage)
    }

    fn stored(&mut self, variable: &'a ast::Variable, storage: Storage) -> Result<Param<'a>> {
        self.params.push(storage);
        Ok(Param {
            variable,
            size: Layout::of(variable)?.size,
            slot: Slot::of(variable)?,
            storage: self.params.len() - 1,
        })
    }

    /// A parameter's local address. Asking for it while checking is what moves the parameter to the
    /// frame.
    pub(super) fn param_address(&mut self, param: Param<'a>) -> Value {
        self.facts.points_at_parameter = true;
        match self.params[param.storage] {
            Storage::Frame(offset) => self.frame_address(offset),
            Storage::Borrowed(address) => address,
            Storage::Vars(_) => {
                self.facts.in_memory.insert((param.variable.span.start, param.variable.name));
                self.b32(0)
            }
        }
    }

    /// Whether `[param+offset]` is in one of a device function's `formals`.
    pub fn is_formal(&self, operand: &Operand, formals: &[ast::Variable]) -> bool {
        let OperandKind::Address(Some(reference), _) = operand.kind else { return false };
        let Some((first, last)) = formals.first().zip(formals.last()) else { return false };
        let Some(Binding::Param(param)) = self.find(reference.name, operand.span) else {
            return false;
        };
        // The formals are declared side by side in the text.
        (first.span.start..=last.span.start).contains(&param.variable.span.start)
    }

    /// The variables behind `[param+offset]` and the offset, if `count` elements of `size` bytes
    /// there can be reached without memory.
    pub fn param_in_vars(
        &self,
        operand: &Operand,
        size: u32,
        count: usize,
    ) -> Option<(Vec<Var>, u32)> {
        let OperandKind::Address(Some(reference), offset) = operand.kind else { return None };
        let Some(Binding::Param(param)) = self.find(reference.name, operand.span) else {
            return None;
        };
        let Storage::Vars(vars) = &self.params[param.storage] else { return None };
        let offset = u32::try_from(offset).ok().filter(|offset| offset.is_multiple_of(size))?;
        let end = u64::from(offset) + u64::from(size) * count as u64;
        (end <= vars.len() as u64 * u64::from(param.slot.unit())).then(|| (vars.clone(), offset))
    }

    /// Reads `size` bytes at an aligned `offset` of what `vars` hold.
    pub fn read_bytes(&mut self, vars: &[Var], offset: u32, size: u32) -> Value {
        let unit = self.function.vars[vars[0]].bits() / 8;
        let index = (offset / unit) as usize;
        let whole = self.get(vars[index]);
        if size > unit {
            let high = self.get(vars[index + 1]);
            return self.join(whole, high);
        }
        if size == unit {
            return whole;
        }
        let shifted = self.binary_imm(Binary::ShrU, whole, (offset % unit * 8).into());
        self.cut(shifted, bits_type(size))
    }

    /// Writes `size` bytes at an aligned `offset` of what `vars` hold.
    pub fn write_bytes(&mut self, vars: &[Var], offset: u32, size: u32, value: Value) {
        let held = self.function.vars[vars[0]];
        let unit = held.bits() / 8;
        let index = (offset / unit) as usize;
        if size > unit {
            let [low, high] = self.split(value);
            self.set(vars[index], low);
            return self.set(vars[index + 1], high);
        }
        let mut whole = value;
        // Part of a variable is merged with the rest of it.
        if size < unit {
            let shift = offset % unit * 8;
            let old = self.get(vars[index]);
            let kept = self.binary_imm(Binary::And, old, !(low_bits(8 * size) << shift));
            let value = self.resize(value, held, false);
            let placed = self.binary_imm(Binary::Shl, value, shift.into());
            whole = self.binary(Binary::Or, kept, placed);
        }
        self.set(vars[index], whole);
    }

    /// The variables that hold a register, in the order of its bytes, and the size of each.
    fn parts(&mut self, register: Register) -> (Vec<Var>, u32) {
        let halves = if register.ty == Type::B128 { 2 } else { 1 };
        let lanes = register.lane..register.lane + register.lanes;
        let parts = lanes.flat_map(|lane| (0..halves).map(move |half| (lane, half)));
        (
            parts.map(|(lane, half)| self.part(register.element(lane), half)).collect(),
            register.ty.bytes().min(8),
        )
    }

    /// The values of `slot` that a register or a parameter of that size holds.
    fn contents(&mut self, binding: Binding<'a>, slot: Slot) -> Values {
        let vars = match binding {
            Binding::Register(register) => match self.parts(register) {
                (parts, _) if parts.len() == 1 => parts,
                // A vector or a `.b128` is repacked into the slot's values.
                (parts, size) => {
                    let vars: Vec<_> = slot.types().map(|ty| self.var(ty)).collect();
                    for (offset, part) in (0..).step_by(size as usize).zip(parts) {
                        let value = self.get(part);
                        self.write_bytes(&vars, offset, size, value);
                    }
                    vars
                }
            },
            Binding::Param(param) => match self.params[param.storage].clone() {
                Storage::Vars(vars) => vars,
                _ => {
                    let address = self.param_address(param);
                    return word_accesses(slot, Space::Local)
                        .map(|access| self.load(access, address)[0])
                        .collect();
                }
            },
            Binding::KernelParam(offset, _) => {
                let address = self.b32(offset);
                return word_accesses(slot, Space::Param)
                    .map(|access| self.load(access, address)[0])
                    .collect();
            }
            _ => Vec::new(),
        };
        vars.into_iter().map(|var| self.get(var)).collect()
    }

    /// The inverse of [`contents`](Self::contents).
    fn fill(&mut self, binding: Binding<'a>, values: &[Value]) {
        match binding {
            Binding::Register(register) => match self.parts(register) {
                (parts, _) if parts.len() == 1 => {
                    let value = self.cut(values[0], register.ty);
                    self.set(parts[0], value);
                }
                (parts, size) => {
                    let vars: Vec<_> = values.iter().map(|&value| self.holding(value)).collect();
                    for (offset, part) in (0..).step_by(size as usize).zip(parts) {
                        let value = self.read_bytes(&vars, offset, size);
                        self.set(part, value);
                    }
                }
            },
            Binding::Param(param) => match self.params[param.storage].clone() {
                Storage::Vars(vars) => {
                    for (var, &value) in vars.into_iter().zip(values) {
                        self.set(var, value);
                    }
                }
                _ => {
                    let address = self.param_address(param);
                    for (access, &value) in word_accesses(param.slot, Space::Local).zip(values) {
                        self.store(access, address, &[value]);
                    }
                }
            },
            _ => {}
        }
    }

    /// A new variable, set to `value`.
    pub fn holding(&mut self, value: Value) -> Var {
        let ty = self.ty(value);
        let var = self.var(ty);
        self.set(var, value);
        var
    }

    /// The register or parameter that a call passes for `formal`, which must be of its size.
    fn actual(&self, operand: &Operand, formal: &ast::Variable) -> Result<Binding<'a>> {
        let OperandKind::Name(reference) = operand.kind else {
            return Err(self.misfit(operand, "must be a register or a `.param` variable here"));
        };
        let (binding, size, is_pred) = match self.lookup(reference.name, operand.span)? {
            binding @ Binding::Param(param) => (binding, param.size, false),
            binding @ Binding::KernelParam(_, variable) => {
                (binding, Layout::of(variable)?.size, false)
            }
            _ => {
                let register = self.register(reference, operand.span)?;
                (
                    Binding::Register(register),
                    (register.ty.bytes() * u32::from(register.lanes)).into(),
                    register.ty == Type::Pred,
                )
            }
        };
        let wanted = Layout::of(formal)?.size;
        let slot = Slot::of(formal)?;
        let in_memory = slot != Slot::Reference || matches!(binding, Binding::Param(_));
        if (size != wanted && wanted != 0) || is_pred != (slot == Slot::Pred) || !in_memory {
            return Err(self.misfit(
                operand,
                &format!("does not match the function's parameter of {wanted} bytes"),
            ));
        }
        Ok(binding)
    }

    /// The values that a call passes for `formal`.
    pub fn argument(&mut self, operand: &Operand, formal: &ast::Variable) -> Result<Values> {
        let slot = Slot::of(formal)?;
        if let (OperandKind::Constant(_), ast::Element::Scalar(ty)) = (operand.kind, formal.element)
            && slot.types().eq([held_as(ty)])
            && formal.dimensions.is_empty()
        {
            return Ok(Values::from_slice(&[self.read(operand, ty)?]));
        }
        Ok(match self.actual(operand, formal)? {
            Binding::Param(param) if slot == Slot::Reference => {
                Values::from_slice(&[self.param_address(param)])
            }
            binding => self.contents(binding, slot),
        })
    }

    /// Puts what a call returned for `formal` where the call wants it.
    pub fn receive(
        &mut self,
        operand: &Operand,
        formal: &ast::Variable,
        values: &[Value],
    ) -> Result<()> {
        if operand.is_sink() {
            return Ok(());
        }
        match self.actual(operand, formal)? {
            Binding::KernelParam(..) => {
                return Err(self.misfit(operand, "is a kernel's parameter, which is read-only"));
            }
            binding => self.fill(binding, values),
        }
        Ok(())
    }
}

fn word_accesses(slot: Slot, space: Space) -> impl Iterator<Item = Access> {
    let offsets = (0..).step_by(slot.unit() as usize).take(slot.types().count());
    offsets.map(move |offset| Access { offset, ..Access::weak(space, slot.unit() as u8) })
}

fn bits_type(size: u32) -> Type {
    match size {
        1 => Type::B8,
        2 => Type::B16,
        _ => Type::B32,
    }
}
