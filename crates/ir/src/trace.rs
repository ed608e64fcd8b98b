//! What a kernel tells a debugger, when it is lowered for one.
//!
//! Registers lose their names in SSA form, and calls are inlined away. So such a kernel reports
//! each write of a register and each call as it happens, and the debugger keeps the registers and
//! the call stack itself.

use crate::FuncId;

/// One step of a thread, in the terms of the PTX.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Trace {
    /// `(B32 address)`: a call of this function starts, with its frame at that local address.
    Enter(FuncId),
    /// `(results)`: the call returns.
    Leave,
    /// `()`: the function's instruction with this number, in the order of the text, starts.
    Instruction(u32),
    /// `(value)`: it writes this one of the function's [`Symbols::registers`].
    Write(u32),
    /// `()`: it is `brkpt`.
    Breakpoint,
}

/// The names in one function.
#[derive(Clone, Debug)]
pub struct Symbols {
    /// The index of its module in the image.
    pub module: usize,
    /// Its name in the PTX.
    pub name: String,
    /// The registers that it uses, in the order of their declarations.
    pub registers: Vec<RegisterSymbol>,
}

/// A PTX register, an element of a vector register, or a half of a `.b128`.
#[derive(Clone, Debug)]
pub struct RegisterSymbol {
    /// Such as `%r12`, `%v.y` or `%q.hi`.
    pub name: String,
    /// The name of its type, such as `f32`.
    pub ty: &'static str,
    /// Where it is declared, in bytes from the start of the module's text.
    pub declaration: u32,
}
