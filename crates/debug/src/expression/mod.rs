//! C expressions, as a debugger takes them: with no assignments and no calls, and with gdb's `@`.

mod evaluate;
mod format;
mod parse;
mod value;

pub(crate) use self::evaluate::{dereference, element, evaluate, is_true, member};
pub(crate) use self::format::{FORMATS, format};
pub(crate) use self::parse::{Expr, parse};
pub(crate) use self::value::{Place, Value};
use crate::Result;
use crate::symbols::types::Ty;

/// Memory, as one thread sees it.
pub(crate) trait Memory {
    /// Fills `bytes` from a generic address.
    fn read(&self, address: u64, bytes: &mut [u8]) -> Result<()>;
}

/// What an expression is evaluated in.
pub(crate) trait Context: Memory {
    fn variable(&self, name: &str) -> Result<Value>;
    /// A type that is not built in.
    fn named_type(&self, name: &str) -> Option<Ty>;
}

#[cfg(test)]
mod tests;
