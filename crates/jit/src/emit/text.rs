//! Writes LLVM IR as text, in the dialect of LLVM 15, which later versions read too. No name from the PTX gets here.

use softwarp_ir::Type;
use std::collections::BTreeSet;
use std::fmt::{self, Display, Write};
use std::rc::Rc;

/// The type of a scalar, or of a vector's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Int(u32),
    Float(u32),
    Pointer,
}

/// An LLVM type: a scalar if `lanes` is 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ty {
    pub kind: Kind,
    pub lanes: u32,
}

pub const I1: Ty = Ty::int(1);
pub const I32: Ty = Ty::int(32);
pub const I64: Ty = Ty::int(64);
pub const PTR: Ty = Ty { kind: Kind::Pointer, lanes: 0 };

impl Ty {
    pub const fn int(bits: u32) -> Ty {
        Ty { kind: Kind::Int(bits), lanes: 0 }
    }

    pub fn of(ty: Type) -> Ty {
        Ty::int(ty.bits())
    }

    pub fn bits(self) -> u32 {
        match self.kind {
            Kind::Int(bits) | Kind::Float(bits) => bits,
            Kind::Pointer => 64,
        }
    }

    pub fn times(self, lanes: u32) -> Ty {
        Ty { lanes, ..self }
    }

    pub fn as_int(self, bits: u32) -> Ty {
        Ty { kind: Kind::Int(bits), ..self }
    }

    pub fn as_float(self, bits: u32) -> Ty {
        Ty { kind: Kind::Float(bits), ..self }
    }

    /// How an intrinsic's name spells it.
    pub fn suffix(self) -> String {
        let letter = if matches!(self.kind, Kind::Float(_)) { 'f' } else { 'i' };
        match self.lanes {
            0 => format!("{letter}{}", self.bits()),
            lanes => format!("v{lanes}{letter}{}", self.bits()),
        }
    }
}

impl Display for Ty {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match (self.lanes, self.kind) {
            (0, Kind::Int(bits)) => write!(f, "i{bits}"),
            (0, Kind::Float(16)) => f.write_str("half"),
            (0, Kind::Float(32)) => f.write_str("float"),
            (0, Kind::Float(_)) => f.write_str("double"),
            (0, Kind::Pointer) => f.write_str("ptr"),
            (lanes, _) => write!(f, "<{lanes} x {}>", self.times(0)),
        }
    }
}

/// An LLVM value. It prints with its type.
#[derive(Clone, Debug)]
pub struct V {
    pub ty: Ty,
    pub name: Rc<str>,
    /// Its bits in every lane, if it is such a constant.
    pub constant: Option<u64>,
}

impl Display for V {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {}", self.ty, self.name)
    }
}

impl V {
    pub fn named(ty: Ty, name: &str) -> V {
        V { ty, name: name.into(), constant: None }
    }

    /// An integer constant, the same in each lane.
    pub fn int(ty: Ty, bits: u64) -> V {
        let bits = bits & (u64::MAX >> 64u32.saturating_sub(ty.bits()));
        let name = match (ty.lanes, bits) {
            (0, _) => bits.to_string().into(),
            (_, 0) => "zeroinitializer".into(),
            _ => V::table(ty, |_| bits).name,
        };
        V { ty, name, constant: Some(bits) }
    }

    pub fn i32(bits: u32) -> V {
        V::int(I32, bits.into())
    }

    /// A vector constant.
    pub fn table(ty: Ty, lane: impl Fn(u32) -> u64) -> V {
        let (mut name, bits) = (String::from("<"), ty.bits());
        for index in 0..ty.lanes {
            let _ = write!(name, "i{bits} {}", lane(index) & (u64::MAX >> (64 - bits)));
            name.push(if index + 1 == ty.lanes { '>' } else { ',' });
        }
        V::named(ty, &name)
    }
}

/// A basic block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Label(u32);

impl Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "%b{}", self.0)
    }
}

/// The metadata that instructions refer to.
pub const METADATA: &str = "!0 = !{}\n!1 = !{!\"branch_weights\", i32 2000, i32 1}\n";

/// One function's text.
#[derive(Default)]
pub struct Text {
    pub allocas: String,
    pub body: String,
    /// What the module needs beside the function.
    pub declarations: BTreeSet<String>,
    names: u32,
    current: Option<Label>,
}

impl Text {
    pub fn line(&mut self, text: fmt::Arguments) {
        let _ = writeln!(self.body, " {text}");
    }

    pub fn fresh(&mut self, ty: Ty) -> V {
        self.names += 1;
        V::named(ty, &format!("%v{}", self.names))
    }

    /// An instruction with a result.
    pub fn def(&mut self, ty: Ty, text: fmt::Arguments) -> V {
        let value = self.fresh(ty);
        let _ = writeln!(self.body, " {} = {text}", value.name);
        value
    }

    pub fn alloca(&mut self, ty: Ty) -> V {
        let slot = self.fresh(PTR);
        let _ = writeln!(self.allocas, " {} = alloca {ty}", slot.name);
        slot
    }

    pub fn label(&mut self) -> Label {
        self.names += 1;
        Label(self.names)
    }

    pub fn start(&mut self, label: Label) {
        let _ = writeln!(self.body, "b{}:", label.0);
        self.current = Some(label);
    }

    pub fn here(&self) -> Label {
        self.current.unwrap_or(Label(0))
    }

    pub fn jump(&mut self, to: Label) {
        self.line(format_args!("br label {to}"));
    }

    pub fn branch(&mut self, condition: &V, yes: Label, no: Label) {
        self.line(format_args!("br {condition}, label {yes}, label {no}"));
    }

    /// A branch that nearly always goes to `yes`.
    pub fn expect(&mut self, condition: &V, yes: Label, no: Label) {
        self.line(format_args!("br {condition}, label {yes}, label {no}, !prof !1"));
    }

    pub fn phi(&mut self, [(a, from_a), (b, from_b)]: [(&V, Label); 2]) -> V {
        self.def(a.ty, format_args!("phi {} [{}, {from_a}], [{}, {from_b}]", a.ty, a.name, b.name))
    }

    /// The same bits as another type.
    pub fn bitcast(&mut self, value: &V, to: Ty) -> V {
        if value.ty == to {
            value.clone()
        } else {
            self.def(to, format_args!("bitcast {value} to {to}"))
        }
    }

    pub fn integer(&mut self, value: &V) -> V {
        self.bitcast(value, value.ty.as_int(value.ty.bits()))
    }

    pub fn float(&mut self, value: &V) -> V {
        self.bitcast(value, value.ty.as_float(value.ty.bits()))
    }

    /// A conversion such as `zext`.
    pub fn cast(&mut self, op: &str, value: &V, to: Ty) -> V {
        self.def(to, format_args!("{op} {value} to {to}"))
    }

    /// Truncates or extends an integer.
    pub fn resize(&mut self, value: &V, bits: u32, signed: bool) -> V {
        let value = self.integer(value);
        match value.ty.bits().cmp(&bits) {
            std::cmp::Ordering::Equal => value,
            std::cmp::Ordering::Greater => self.cast("trunc", &value, value.ty.as_int(bits)),
            std::cmp::Ordering::Less => {
                self.cast(if signed { "sext" } else { "zext" }, &value, value.ty.as_int(bits))
            }
        }
    }

    fn operands(&mut self, op: &str, a: &V, b: &V) -> (V, V) {
        if op.starts_with('f') {
            (self.float(a), self.float(b))
        } else {
            (self.integer(a), self.integer(b))
        }
    }

    /// A binary operator such as `add` or `fmul`, on the operands read as it needs.
    pub fn op(&mut self, op: &str, a: &V, b: &V) -> V {
        let (a, b) = self.operands(op, a, b);
        self.def(a.ty, format_args!("{op} {a}, {}", b.name))
    }

    pub fn op_imm(&mut self, op: &str, a: &V, b: u64) -> V {
        match (op, b) {
            ("add" | "shl" | "lshr", 0) | ("mul", 1) => a.clone(),
            _ => self.op(op, a, &V::int(a.ty.as_int(a.ty.bits()), b)),
        }
    }

    pub fn not(&mut self, a: &V) -> V {
        self.op_imm("xor", a, u64::MAX)
    }

    /// A comparison such as `icmp eq` or `fcmp olt`.
    pub fn test(&mut self, op: &str, a: &V, b: &V) -> V {
        let (a, b) = self.operands(op, a, b);
        self.def(a.ty.as_int(1), format_args!("{op} {a}, {}", b.name))
    }

    pub fn test_imm(&mut self, op: &str, a: &V, b: u64) -> V {
        self.test(op, a, &V::int(a.ty.as_int(a.ty.bits()), b))
    }

    pub fn select(&mut self, condition: &V, a: &V, b: &V) -> V {
        let ty = if a.constant.is_some() { b.ty } else { a.ty };
        let (a, b) = (self.bitcast(a, ty), self.bitcast(b, ty));
        self.def(ty, format_args!("select {condition}, {a}, {b}"))
    }

    fn signature(&mut self, result: &dyn Display, name: &str, args: &[&V]) -> String {
        let types: Vec<String> = args.iter().map(|arg| arg.ty.to_string()).collect();
        self.declarations.insert(format!("declare {result} @llvm.{name}({})", types.join(", ")));
        let args: Vec<String> = args.iter().map(|arg| arg.to_string()).collect();
        format!("call {result} @llvm.{name}({})", args.join(", "))
    }

    /// Calls an intrinsic whose name ends in the type of its first operand.
    pub fn intrinsic(&mut self, name: &str, result: Ty, args: &[&V]) -> V {
        self.named_intrinsic(&format!("{name}.{}", args[0].ty.suffix()), result, args)
    }

    /// Calls an intrinsic by its whole name.
    pub fn named_intrinsic(&mut self, name: &str, result: Ty, args: &[&V]) -> V {
        let call = self.signature(&result, name, args);
        self.def(result, format_args!("{call}"))
    }

    /// Calls an intrinsic with no result, by its whole name.
    pub fn intrinsic_effect(&mut self, name: &str, args: &[&V]) {
        let call = self.signature(&"void", name, args);
        self.line(format_args!("{call}"));
    }

    /// Picks lanes from `a`, followed by `b`.
    pub fn shuffle(&mut self, a: &V, b: &V, lanes: u32, source: impl Fn(u32) -> u32) -> V {
        let (b, pattern) =
            (self.bitcast(b, a.ty), V::table(I32.times(lanes), |lane| source(lane).into()));
        self.def(a.ty.times(lanes), format_args!("shufflevector {a}, {b}, {pattern}"))
    }

    pub fn splat(&mut self, value: &V, lanes: u32) -> V {
        let ty = value.ty.times(lanes);
        if let Some(bits) = value.constant {
            return V::int(ty, bits);
        }
        let one = self.def(ty, format_args!("insertelement {ty} undef, {value}, i32 0"));
        self.def(
            ty,
            format_args!("shufflevector {one}, {ty} undef, <{lanes} x i32> zeroinitializer"),
        )
    }

    /// Joins one, two or four vectors of one length.
    pub fn concat(&mut self, pieces: &[V]) -> V {
        if let [only] = pieces {
            return only.clone();
        }
        let (low, high) = pieces.split_at(pieces.len() / 2);
        let (low, high) = (self.concat(low), self.concat(high));
        self.shuffle(&low, &high, 2 * low.ty.lanes, |lane| lane)
    }

    pub fn extract(&mut self, vector: &V, lane: &V) -> V {
        self.def(vector.ty.times(0), format_args!("extractelement {vector}, {lane}"))
    }

    /// A pointer plus bytes.
    pub fn offset(&mut self, pointer: &V, bytes: &V) -> V {
        if bytes.constant == Some(0) {
            pointer.clone()
        } else {
            self.def(PTR, format_args!("getelementptr i8, {pointer}, {bytes}"))
        }
    }

    pub fn at(&mut self, pointer: &V, bytes: i64) -> V {
        self.offset(pointer, &V::int(I64, bytes as u64))
    }

    pub fn load(&mut self, ty: Ty, pointer: &V, volatile: bool) -> V {
        self.def(
            ty,
            format_args!(
                "load {}{ty}, {pointer}, align 1",
                if volatile { "volatile " } else { "" }
            ),
        )
    }

    /// Loads what does not change while the function runs.
    pub fn load_fixed(&mut self, ty: Ty, pointer: &V) -> V {
        self.def(ty, format_args!("load {ty}, {pointer}, align 1, !invariant.load !0"))
    }

    pub fn store(&mut self, value: &V, pointer: &V, volatile: bool) {
        let value = self.integer(value);
        self.line(format_args!(
            "store {}{value}, {pointer}, align 1",
            if volatile { "volatile " } else { "" }
        ));
    }
}
