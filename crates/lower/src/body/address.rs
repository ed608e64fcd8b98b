//! Address operands, the addresses of symbols, and the mapping of PTX's state spaces and 32-bit
//! pointers onto the IR's.

use softwarp_ir::{self as ir, Access, Binary, Compare, Space, Special, Value};
use softwarp_ptx::ast::{self, Element, Operand, OperandKind, Reference};
use softwarp_ptx::{Name, Span, StateSpace, Type};

use super::{Binding, Cx};
use crate::layout::Layout;
use crate::module::Symbol;
use crate::plan::VariablePlace;
use crate::{Result, VariableKind};

/// Where an access goes: `base + offset` in `space`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Address {
    pub space: Space,
    pub base: Value,
    pub offset: i32,
}

impl Address {
    /// A weak access here to `count` elements of `size` bytes.
    pub fn access(self, size: u32, count: usize) -> Access {
        Access { count: count as u8, offset: self.offset, ..Access::weak(self.space, size as u8) }
    }
}

/// A variable's place in memory.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Memory {
    /// The space that it is declared in.
    pub declared: StateSpace,
    /// The space that it really lies in.
    pub space: Space,
    pub address: Value,
    /// The size of an element.
    pub stride: u32,
}

/// The top byte of a 32-bit generic pointer into each window. Lower pointers are offsets into
/// device memory.
const NARROW_WINDOWS: [(Space, u64); 3] =
    [(Space::Shared, 0xff), (Space::Local, 0xfe), (Space::Param, 0xfd)];
const NARROW_WINDOW_BITS: u64 = 24;

impl<'a> Cx<'a> {
    /// The IR's space for a state space; `None` is generic.
    pub fn space(&self, space: Option<StateSpace>) -> Space {
        match space {
            None => Space::Generic,
            Some(StateSpace::Shared | StateSpace::SharedCluster) => Space::Shared,
            Some(StateSpace::Local) => Space::Local,
            // The address of a device function's own parameter is that of a copy in its frame.
            Some(StateSpace::Param)
                if self.owner.facts.points_at_parameter && !self.owner.syntax.is_kernel =>
            {
                Space::Local
            }
            Some(StateSpace::Param) => Space::Param,
            Some(_) => Space::Global,
        }
    }

    /// Reads `[a+4]` or `array[i]`, for an instruction that names `space`; `None` is generic.
    pub fn address(&mut self, operand: &Operand, space: Option<StateSpace>) -> Result<Address> {
        let (memory, offset) = match operand.kind {
            OperandKind::Address(None, _) if space != Some(StateSpace::Local) => {
                return Err(self.misfit(
                    operand,
                    "is a bare number, which only local memory takes as an address",
                ));
            }
            OperandKind::Address(None, offset) => {
                let base = self.b64(offset as u64);
                return Ok(self.pointer(base, 0, space));
            }
            OperandKind::Address(Some(reference), offset) => {
                match self.memory(reference.name, operand.span)? {
                    Some(memory) if reference.selector.is_none() => (memory, offset),
                    _ => {
                        let base = self.pointer_register(reference, operand)?;
                        return Ok(self.pointer(base, offset, space));
                    }
                }
            }
            OperandKind::Element(..) => (self.element(operand)?, 0),
            _ => return Err(self.misfit(operand, "must be an address in brackets here")),
        };
        let reachable = !matches!(memory.declared, StateSpace::Const | StateSpace::Param);
        if space.map_or(!reachable, |space| !space.holds(memory.declared)) {
            return Err(self.misfit(
                operand,
                &format!("is in `{}` memory, not the instruction's", memory.declared),
            ));
        }
        Ok(self.displaced(memory.space, memory.address, offset))
    }

    /// As [`address`](Self::address), for an instruction that only works on shared memory, even by
    /// a generic address.
    pub fn shared_address(
        &mut self,
        operand: &Operand,
        space: Option<StateSpace>,
    ) -> Result<Address> {
        let address = self.address(operand, space)?;
        match address.space {
            Space::Shared | Space::Generic => Ok(address),
            _ => Err(self.misfit(operand, "must be in shared memory")),
        }
    }

    /// Reads a register of either width that holds an address, or a number.
    pub fn read_pointer(&mut self, operand: &Operand) -> Result<Value> {
        let narrow = self.as_register(operand).is_some_and(|register| register.ty.bits() == 32);
        self.read(operand, if narrow { Type::U32 } else { Type::U64 })
    }

    fn pointer_register(&mut self, reference: Reference, operand: &Operand) -> Result<Value> {
        let register = self.register(reference, operand.span)?;
        if register.ty.is_float() || register.lanes > 1 || !matches!(register.ty.bits(), 8..=64) {
            return Err(self.misfit(operand, "needs an integer register for its address"));
        }
        let var = self.part(register, 0);
        Ok(self.get(var))
    }

    /// The address that a pointer of either width means in `space`.
    pub fn pointer(&mut self, pointer: Value, offset: i64, space: Option<StateSpace>) -> Address {
        let target = self.space(space);
        if self.ty(pointer) == ir::Type::B32 && target.address_type() == ir::Type::B64 {
            let pointer = self.plus(pointer, offset);
            return Address { space: target, base: self.widen_pointer(pointer, space), offset: 0 };
        }
        let base = self.resize(pointer, target.address_type(), false);
        match (space, self.own_rank_prefix(target)) {
            (Some(StateSpace::SharedCluster), Some(_)) => {
                // Only the generic window reaches the other CTAs.
                let base = self.plus(base, offset);
                let base = self.resize(base, ir::Type::B64, false);
                let base = self.plus(base, Space::Shared.window() as i64);
                Address { space: Space::Generic, base, offset: 0 }
            }
            (_, Some(prefix)) => {
                let base = self.binary(Binary::Sub, base, prefix);
                self.displaced(target, base, offset)
            }
            (_, None) => self.displaced(target, base, offset),
        }
    }

    /// What makes an offset in shared memory an address in the CTA of `rank`.
    pub fn rank_prefix(&mut self, rank: Value) -> Value {
        let top = self.plus(rank, 1);
        self.binary_imm(Binary::Shl, top, ir::cluster::RANK_SHIFT.into())
    }

    /// What this CTA's pointers into `space` have on top of their offset, if anything.
    ///
    /// As on a GPU, a pointer to shared memory means the same in every CTA of a cluster. That costs
    /// a subtraction at each access, so only the kernels that could tell pay for it.
    fn own_rank_prefix(&mut self, space: Space) -> Option<Value> {
        let maps_ranks = self.plan().is_some_and(|plan| plan.maps_ranks);
        (space == Space::Shared && maps_ranks).then(|| {
            let rank = self.special(ir::Special::ClusterRank);
            self.rank_prefix(rank)
        })
    }

    /// The pointer that the kernel sees for an address in `space`.
    pub fn with_own_rank(&mut self, space: Space, address: Value) -> Value {
        match self.own_rank_prefix(space) {
            Some(prefix) => self.binary(Binary::Add, prefix, address),
            None => address,
        }
    }

    fn displaced(&mut self, space: Space, base: Value, offset: i64) -> Address {
        match i32::try_from(offset) {
            Ok(offset) => Address { space, base, offset },
            Err(_) => Address { space, base: self.plus(base, offset), offset: 0 },
        }
    }

    /// The address of some constant variable, or 0 if there is none.
    fn constant_anchor(&mut self) -> Value {
        match self.plan().and_then(|plan| plan.placed(VariableKind::Const).next()) {
            Some((index, _)) => self.special(Special::Variable(index)),
            None => self.b64(0),
        }
    }

    /// The 64-bit address that a 32-bit pointer to generic, global or constant memory stands for.
    pub fn widen_pointer(&mut self, pointer: Value, space: Option<StateSpace>) -> Value {
        if space == Some(StateSpace::Const) && self.module.address_bits() == 64 {
            // A short pointer to a constant is the low half of its address, which is near any other
            // constant's.
            let anchor = self.constant_anchor();
            let short_anchor = self.resize(anchor, ir::Type::B32, false);
            let distance = self.binary(Binary::Sub, pointer, short_anchor);
            let distance = self.resize(distance, ir::Type::B64, true);
            return self.binary(Binary::Add, distance, anchor);
        }
        let wide = self.resize(pointer, ir::Type::B64, false);
        let base = self.special(Special::MemoryBase);
        let mut address = self.binary(Binary::Add, wide, base);
        if space.is_none() {
            let top = self.binary_imm(Binary::ShrU, pointer, NARROW_WINDOW_BITS);
            for (space, byte) in NARROW_WINDOWS {
                let within = self.compare_imm(Compare::Eq, top, byte);
                let windowed =
                    self.plus(wide, (space.window() - (byte << NARROW_WINDOW_BITS)) as i64);
                address = self.select(within, windowed, address);
            }
        }
        address
    }

    /// What turns a pointer of type `ty` into `space` into a generic one.
    pub fn window(&self, space: Space, ty: ir::Type) -> u64 {
        let narrow = NARROW_WINDOWS.iter().find(|(windowed, _)| *windowed == space);
        if ty == ir::Type::B64 {
            space.window()
        } else {
            narrow.map_or(0, |(_, byte)| byte << NARROW_WINDOW_BITS)
        }
    }

    /// The place of the variable `name`, or `None` if that is no variable in memory.
    pub fn memory(&mut self, name: Name, span: Span) -> Result<Option<Memory>> {
        let stride = |variable| Layout::of(variable).map(|layout| layout.stride);
        let (declared, space, address, stride) = match self.find(name, span) {
            Some(Binding::Local(offset, stride)) => {
                (StateSpace::Local, Space::Local, self.frame_address(offset), stride)
            }
            Some(Binding::KernelParam(offset, variable)) => {
                (StateSpace::Param, Space::Param, self.b32(offset), stride(variable)?)
            }
            Some(Binding::Param(param)) => (
                StateSpace::Param,
                Space::Local,
                self.param_address(param),
                stride(param.variable)?,
            ),
            Some(Binding::Static(index)) => {
                let variable = &self.module.variables[index];
                let declared = variable.declaration.space;
                if declared == StateSpace::Reg || is_reference(&variable.declaration) {
                    return Ok(None);
                }
                let space = self.space(Some(declared));
                let address = self.static_address(index, space.address_type());
                (declared, space, address, variable.layout.stride)
            }
            _ => return Ok(None),
        };
        Ok(Some(Memory { declared, space, address, stride }))
    }

    /// A static variable's address in its own space, or a reference's handle.
    fn static_address(&mut self, index: usize, ty: ir::Type) -> Value {
        self.note_address(Symbol::Variable(index));
        match self.planned(index).map(|(plan, id)| plan.variable(id)) {
            Some(VariablePlace::Host(index)) => self.special(Special::Variable(index)),
            Some(VariablePlace::Offset(offset)) => self.constant(ty, offset),
            // The function is only being checked.
            None => self.constant(ty, 0),
        }
    }

    /// The place of `array[index+n]`.
    fn element(&mut self, operand: &Operand) -> Result<Memory> {
        let OperandKind::Element(array, index, offset) = operand.kind else {
            return Err(self.misfit(operand, "must be an array's element"));
        };
        self.lookup(array, operand.span)?;
        let memory = self
            .memory(array, operand.span)?
            .ok_or_else(|| self.misfit(operand, "is not in an array"))?;
        let mut address = self.plus(memory.address, offset.wrapping_mul(memory.stride.into()));
        if let Some(name) = index {
            let index = self.pointer_register(Reference { name, selector: None }, operand)?;
            let index = self.resize(index, memory.space.address_type(), true);
            let bytes = self.binary_imm(Binary::Mul, index, memory.stride.into());
            address = self.binary(Binary::Add, address, bytes);
        }
        Ok(Memory { address, ..memory })
    }

    /// The place of `variable`, `variable+4` or `array[i]`, or `None` if the operand is none of
    /// them.
    pub fn named_memory(&mut self, operand: &Operand) -> Result<Option<Memory>> {
        let (name, offset) = match operand.kind {
            OperandKind::Name(Reference { name, selector: None }) => (name, 0),
            OperandKind::Offset(Reference { name, selector: None }, offset) => (name, offset),
            OperandKind::Element(..) => return self.element(operand).map(Some),
            _ => return Ok(None),
        };
        let memory = self.memory(name, operand.span)?;
        Ok(memory.map(|memory| Memory { address: self.plus(memory.address, offset), ..memory }))
    }

    /// A variable's address, as a pointer of type `ty` into its own space.
    pub fn pointer_to(&mut self, memory: Memory, ty: ir::Type) -> Value {
        let offset = memory.space == Space::Global && ty == ir::Type::B32;
        let short = memory.declared == StateSpace::Const && self.module.address_bits() == 64;
        let mut address = self.with_own_rank(memory.space, memory.address);
        if offset && !short {
            let base = self.special(Special::MemoryBase);
            address = self.binary(Binary::Sub, address, base);
        }
        self.resize(address, ty, false)
    }

    /// The address of the function that `operand` names, if it names one.
    pub fn function_address(&mut self, operand: &Operand) -> Option<Value> {
        let OperandKind::Name(Reference { name, selector: None }) = operand.kind else {
            return None;
        };
        let Binding::Function(index) = self.find(name, operand.span)? else { return None };
        self.note_address(Symbol::Function(index));
        let address = self
            .planned(index)
            .map_or(0, |(plan, id)| plan.image.function_address(plan.image.resolve_function(id)));
        Some(self.b64(address))
    }

    /// The handle of the texture, sampler or surface reference that `operand` names, if it names
    /// one.
    pub fn reference(&mut self, operand: &Operand) -> Option<Value> {
        let OperandKind::Name(Reference { name, selector: None }) = operand.kind else {
            return None;
        };
        match self.find(name, operand.span)? {
            Binding::Static(index) if is_reference(&self.module.variables[index].declaration) => {
                Some(self.static_address(index, ir::Type::B64))
            }
            Binding::KernelParam(offset, variable) if is_reference(variable) => {
                let address = self.b32(offset);
                Some(self.load(Access::weak(Space::Param, 8), address)[0])
            }
            _ => None,
        }
    }

    /// The `B64` handle of a texture, sampler or surface: a reference's, or an object's in a
    /// register.
    pub fn handle(&mut self, operand: &Operand) -> Result<Value> {
        self.reference(operand).map_or_else(|| self.read(operand, Type::U64), Ok)
    }

    /// What stands in the brackets of `[texture, sampler, {x, y}]` or `[texture]`.
    pub fn bracketed(&self, operand: &Operand) -> Result<Vec<Operand>> {
        match operand.kind {
            OperandKind::Coordinates(list) => Ok(self.module.syntax.operands(list).to_vec()),
            OperandKind::Address(Some(reference), 0) => {
                Ok(vec![Operand { kind: OperandKind::Name(reference), ..*operand }])
            }
            _ => Err(self.misfit(operand, "must be a texture or a surface in brackets")),
        }
    }
}

fn is_reference(variable: &ast::Variable) -> bool {
    variable.space == StateSpace::Tex || !matches!(variable.element, Element::Scalar(_))
}
