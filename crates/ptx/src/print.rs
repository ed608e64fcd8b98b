//! Writes a module back as PTX, which parses to the same tree. Comments, pragmas and DWARF data are
//! not in the tree.

use std::fmt::{Display, Formatter, Result};

use crate::Name;
use crate::ast::*;

impl Display for Module {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        writeln!(
            f,
            ".version {}.{}\n.target {}",
            self.version.0,
            self.version.1,
            self.target.join(", ")
        )?;
        // PTX before 2.3 has no such directive, and 32 is the default.
        if self.address_bits != 32 {
            writeln!(f, ".address_size {}", self.address_bits)?;
        }
        for (number, path) in &self.files {
            writeln!(f, ".file {number} \"{}\"", path.replace('\\', "\\\\"))?;
        }
        for item in &self.items {
            writeln!(f, "{}", In(self, item))?;
        }
        Ok(())
    }
}

/// Part of a module, with the module that gives its names their text.
struct In<'a, T: ?Sized>(&'a Module, &'a T);

impl<'a, T> Display for In<'a, [T]>
where
    In<'a, T>: Display,
{
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        let Self(module, items) = *self;
        for (index, item) in items.iter().enumerate() {
            let separator = if index == 0 { "" } else { ", " };
            write!(f, "{separator}{}", In(module, item))?;
        }
        Ok(())
    }
}

impl Display for In<'_, Name> {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        f.write_str(&self.0.names[*self.1])
    }
}

impl Display for Linkage {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        f.write_str(match self {
            Self::Internal => "",
            Self::Visible => ".visible ",
            Self::Extern => ".extern ",
            Self::Weak => ".weak ",
            Self::Common => ".common ",
        })
    }
}

impl Display for Constant {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        match self {
            Self::Int(value) => write!(f, "{value}"),
            Self::F32(bits) => write!(f, "0f{bits:08X}"),
            Self::F64(bits) => write!(f, "0d{bits:016X}"),
        }
    }
}

impl Display for Position {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        write!(f, "{} {} {}", self.file, self.line, self.column)
    }
}

impl Display for In<'_, Item> {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        match self.1 {
            Item::Variable(variable) => write!(f, "{};", In(self.0, variable)),
            Item::Function(function) => write!(f, "\n{}", In(self.0, function)),
            Item::Alias { name, target, .. } => {
                write!(f, ".alias {}, {};", In(self.0, name), In(self.0, target))
            }
        }
    }
}

impl Display for In<'_, Variable> {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        let Self(module, variable) = *self;
        write!(f, "{}{}", variable.linkage, variable.space)?;
        if variable.managed {
            f.write_str(" .attribute(.managed)")?;
        }
        if let Some(align) = variable.align {
            write!(f, " .align {align}")?;
        }
        if variable.lanes > 1 {
            write!(f, " .v{}", variable.lanes)?;
        }
        let element = match variable.element {
            Element::Scalar(ty) => ty.name(),
            Element::Texture => "texref",
            Element::Sampler => "samplerref",
            Element::Surface => "surfref",
        };
        write!(
            f,
            " .{element}{} {}",
            if variable.pointer { " .ptr" } else { "" },
            In(module, &variable.name)
        )?;
        if let Some(count) = variable.count {
            write!(f, "<{count}>")?;
        }
        for extent in &variable.dimensions {
            match extent {
                0 => f.write_str("[]")?,
                _ => write!(f, "[{extent}]")?,
            }
        }
        let mut separator = " = ";
        for step in &variable.initializer {
            write!(
                f,
                "{}{}",
                if *step == Initial::Close { "" } else { separator },
                In(module, step)
            )?;
            separator = if *step == Initial::Open { "" } else { ", " };
        }
        Ok(())
    }
}

impl Display for In<'_, Initial> {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        match self.1 {
            Initial::Open => f.write_str("{"),
            Initial::Close => f.write_str("}"),
            Initial::Constant(constant) => constant.fmt(f),
            Initial::Field { key, value } => {
                write!(f, "{} = {}", In(self.0, key), In(self.0, value))
            }
            Initial::Address { name, offset, generic, byte } => {
                let name = In(self.0, name);
                let address = if *generic { format!("generic({name})") } else { name.to_string() };
                match byte {
                    Some(byte) => {
                        write!(f, "{:#X}({address}{})", 0xffu64 << (8 * byte), Offset(*offset))
                    }
                    None => write!(f, "{address}{}", Offset(*offset)),
                }
            }
        }
    }
}

struct Offset(i64);

impl Display for Offset {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        if self.0 == 0 { Ok(()) } else { write!(f, "+{}", self.0) }
    }
}

fn signature(f: &mut Formatter<'_>, module: &Module, signature: &Signature, name: &str) -> Result {
    if !signature.results.is_empty() {
        write!(f, "({}) ", In(module, &signature.results[..]))?;
    }
    write!(f, "{name}({})", In(module, &signature.parameters[..]))
}

impl Display for In<'_, Function> {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        let Self(module, function) = *self;
        write!(f, "{}.{} ", function.linkage, if function.is_kernel { "entry" } else { "func" })?;
        signature(f, module, &function.signature, &module.names[function.name])?;
        for tuning in &function.tuning {
            let values: Vec<_> = tuning.values.iter().map(|value| format!(" {value}")).collect();
            write!(f, " .{}{}", tuning.name, values.join(","))?;
        }
        let Some(body) = &function.body else { return f.write_str(";") };
        f.write_str("\n{\n")?;
        for statement in body {
            writeln!(f, "{}", In(module, statement))?;
        }
        f.write_str("}")
    }
}

impl Display for In<'_, Statement> {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        let module = self.0;
        match self.1 {
            Statement::Instruction(instruction) => {
                f.write_str("\t")?;
                for guard in module.operands(instruction.guard) {
                    write!(f, "@{} ", In(module, guard))?;
                }
                let operands = module.operands(instruction.operands);
                let gap = if operands.is_empty() { "" } else { " " };
                write!(
                    f,
                    "{}{gap}{};",
                    &module.mnemonics[instruction.mnemonic],
                    In(module, operands)
                )
            }
            Statement::Label(name, _) => write!(f, "{}:", In(module, name)),
            Statement::Variable(variable) => write!(f, "\t{};", In(module, &**variable)),
            Statement::Open => f.write_str("\t{"),
            Statement::Close => f.write_str("\t}"),
            Statement::Loc(Loc { position, inlined: None }) => write!(f, "\t.loc {position}"),
            Statement::Loc(Loc { position, inlined: Some((name, call)) }) => {
                write!(
                    f,
                    "\t.loc {position}, function_name {}, inlined_at {call}",
                    In(module, name)
                )
            }
            Statement::Table(table) => {
                write!(f, "{}: ", In(module, &table.name))?;
                match &table.kind {
                    // A list cannot be empty, but a range can.
                    TableKind::Branches(labels) if labels.is_empty() => {
                        f.write_str(".branchtargets L<0>")
                    }
                    TableKind::Branches(labels) => {
                        write!(f, ".branchtargets {}", In(module, &labels[..]))
                    }
                    TableKind::Calls(functions) => {
                        write!(f, ".calltargets {}", In(module, &functions[..]))
                    }
                    TableKind::Prototype(prototype) => f
                        .write_str(".callprototype ")
                        .and_then(|()| signature(f, module, prototype, "_")),
                }?;
                f.write_str(";")
            }
        }
    }
}

impl Display for In<'_, Reference> {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        In(self.0, &self.1.name).fmt(f)?;
        match &self.1.selector {
            Some(selector) => write!(f, ".{}", In(self.0, selector)),
            None => Ok(()),
        }
    }
}

impl Display for In<'_, Operand> {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        let module = self.0;
        let list = |list: &OperandList| In(module, module.operands(*list));
        match &self.1.kind {
            OperandKind::Name(reference) => In(module, reference).fmt(f),
            OperandKind::Not(reference) => write!(f, "!{}", In(module, reference)),
            OperandKind::Negated(reference) => write!(f, "-{}", In(module, reference)),
            OperandKind::Offset(reference, offset) => {
                write!(f, "{}+{offset}", In(module, reference))
            }
            OperandKind::Constant(constant) => constant.fmt(f),
            OperandKind::Sink => f.write_str("_"),
            OperandKind::Address(Some(base), offset) => {
                write!(f, "[{}{}]", In(module, base), Offset(*offset))
            }
            OperandKind::Address(None, address) => write!(f, "[{address}]"),
            OperandKind::Element(array, Some(index), offset) => {
                write!(f, "{}[{}{}]", In(module, array), In(module, index), Offset(*offset))
            }
            OperandKind::Element(array, None, index) => write!(f, "{}[{index}]", In(module, array)),
            OperandKind::Vector(elements) => write!(f, "{{{}}}", list(elements)),
            OperandKind::Pair(sides) => {
                let sides = module.operands(*sides);
                write!(f, "{}|{}", In(module, &sides[0]), In(module, &sides[1]))
            }
            OperandKind::Arguments(arguments) => write!(f, "({})", list(arguments)),
            OperandKind::Coordinates(parts) => write!(f, "[{}]", list(parts)),
        }
    }
}
