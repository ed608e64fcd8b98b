//! The debugger's parsers, for fuzzers and tests to reach without a process to debug.

use softwarp_ptx::Source;

use crate::Result;
use crate::expression::{self, Context, Memory, Place, Value};
use crate::symbols::Symbols;
use crate::symbols::types::{Ty, Type};

/// The address of the only memory: sixteen `int`s that count from 0.
const TABLE: u64 = 0x1000;

struct Sample;

impl Memory for Sample {
    fn read(&self, address: u64, bytes: &mut [u8]) -> Result<()> {
        let table: Vec<u8> = (0..16).flat_map(i32::to_le_bytes).collect();
        let rest = table.get(address.wrapping_sub(TABLE) as usize..);
        bytes.copy_from_slice(rest.and_then(|rest| rest.get(..bytes.len())).ok_or("cannot read")?);
        Ok(())
    }
}

impl Context for Sample {
    fn variable(&self, name: &str) -> Result<Value> {
        let int = Type::builtin("int");
        match name {
            "n" => Ok(Value::from_bits(&int, 3)),
            "table" => Ok(Value { ty: Type::array(&int, 16), place: Place::Memory(TABLE) }),
            "gone" => Ok(Value { ty: int, place: Place::OPTIMISED_OUT }),
            _ => Err(format!("there is no `{name}`")),
        }
    }

    fn named_type(&self, name: &str) -> Option<Ty> {
        (name == "dim3").then(Type::dim3)
    }
}

/// Evaluates and shows an expression over `int n = 3`, `int table[16]`, and `gone`, which was
/// optimised away.
///
/// # Errors
/// What is wrong with it.
pub fn evaluate(text: &str) -> Result<String> {
    let value = expression::evaluate(&expression::parse(text)?, &Sample)?;
    expression::format(&value, None, &Sample)
}

/// Reads a module's debug data, shows each variable as if it lay in `table`, and counts them.
///
/// # Errors
/// The damage that the debugger would report.
pub fn read_debug_data(ptx: &str) -> Result<usize> {
    let symbols = Symbols::read(&Source::new("input.ptx", ptx));
    for variable in &symbols.dwarf.variables {
        let value = Value { ty: variable.ty.clone(), place: Place::Memory(TABLE) };
        expression::format(&value, None, &Sample)?;
    }
    symbols.damage.map_or(Ok(symbols.dwarf.variables.len()), Err)
}
