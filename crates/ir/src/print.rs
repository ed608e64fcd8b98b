//! A function as text, for people who debug softwarp.

use crate::{Edge, Function, Terminator, Value};
use std::fmt;

impl Function {
    fn operands(&self, values: &[Value]) -> String {
        let operand = |&value: &Value| match self.values.constant(value) {
            Some(bits) => format!("{bits:#x}:{:?}", self.values.ty(value)),
            None => value.to_string(),
        };
        values.iter().map(operand).collect::<Vec<_>>().join(", ")
    }

    fn typed(&self, values: &[Value]) -> String {
        values
            .iter()
            .map(|&value| format!("{value}:{:?}", self.values.ty(value)))
            .collect::<Vec<_>>()
            .join(", ")
    }
}

impl fmt::Display for Function {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let edge = |edge: &Edge| format!("{}({})", edge.to, self.operands(&edge.args));
        for (block, data) in &self.blocks {
            writeln!(f, "{block}({}):", self.typed(&data.params))?;
            for inst in &data.insts {
                let equals = if inst.results.is_empty() { "" } else { " = " };
                writeln!(
                    f,
                    "    {}{equals}{:?} {}",
                    self.typed(&inst.results),
                    inst.op,
                    self.operands(&inst.args)
                )?;
            }
            match &data.terminator {
                Terminator::Jump(to) => writeln!(f, "    jump {}", edge(to)),
                Terminator::Branch(on, [a, b]) => {
                    writeln!(f, "    branch {}, {}, {}", self.operands(&[*on]), edge(a), edge(b))
                }
                Terminator::Return(values) => writeln!(f, "    return {}", self.operands(values)),
                Terminator::Exit => writeln!(f, "    exit"),
            }?;
        }
        Ok(())
    }
}
