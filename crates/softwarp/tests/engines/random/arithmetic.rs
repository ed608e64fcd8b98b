//! Operands, conditions, and statements that only compute.

use super::{Generator, Node, Scope, emit};

/// `%v0`…: 32-bit registers that anything may write.
pub const VALUES: u32 = 6;
/// `%u0`…: registers with one value for the whole block.
pub const UNIFORMS: u32 = 3;
/// `%w0`…: 64-bit registers.
pub const WIDES: u32 = 2;
/// `%f0`…; there is also one `f64`, `%d`.
pub const FLOATS: u32 = 3;
/// `%p0`…
pub const PREDICATES: u32 = 2;

const BINARY: [&str; 16] = [
    "add.s32",
    "add.s32",
    "sub.s32",
    "mul.lo.s32",
    "mul.hi.u32",
    "mul.hi.s32",
    "and.b32",
    "or.b32",
    "xor.b32",
    "xor.b32",
    "min.s32",
    "max.u32",
    "shl.b32",
    "shr.u32",
    "shr.s32",
    "add.sat.s32",
];
const COMPARISONS: [&str; 8] =
    ["eq.u32", "ne.u32", "lt.u32", "ge.u32", "lt.s32", "le.s32", "gt.s32", "ge.s32"];

impl Generator {
    fn register(&mut self, prefix: &str, count: u32) -> String {
        format!("{prefix}{}", self.below(count))
    }

    pub(super) fn value(&mut self) -> String {
        self.register("%v", VALUES)
    }

    pub(super) fn uniform_value(&mut self) -> String {
        self.register("%u", UNIFORMS)
    }

    pub(super) fn wide_value(&mut self) -> String {
        self.register("%w", WIDES)
    }

    pub(super) fn constant(&mut self) -> i32 {
        match self.below(4) {
            0 => self.pick(&[
                0,
                1,
                -1,
                2,
                31,
                32,
                33,
                255,
                256,
                0xffff,
                i32::MAX,
                i32::MIN,
                i32::MAX - 15,
                -16,
            ]),
            1 => self.random.i32(..),
            _ => self.random.i32(-3..12),
        }
    }

    /// Any 32-bit register.
    pub(super) fn source(&mut self, scope: &Scope) -> String {
        match self.below(10) {
            0 => self.pick(&["%thread", "%global", "%lane", "%block"]).to_owned(),
            1 => self.uniform_value(),
            2 | 3 if !scope.counters.is_empty() => self.pick(&scope.counters),
            _ => self.value(),
        }
    }

    pub(super) fn operand(&mut self, scope: &Scope) -> String {
        if self.chance(30) { self.constant().to_string() } else { self.source(scope) }
    }

    /// A predicate that may differ between threads.
    pub(super) fn condition(&mut self, scope: &Scope, node: &mut Node) -> String {
        let result = self.fresh("%q");
        let source = self.source(scope);
        match self.below(9) {
            0 => emit!(
                node,
                "setp.{} {result}, {source}, {}",
                self.pick(&COMPARISONS),
                self.operand(scope)
            ),
            1 => {
                let (index, bound) = self.pick(&[
                    ("%thread", self.block_threads()),
                    ("%global", self.grid_threads()),
                    ("%lane", 32),
                ]);
                emit!(
                    node,
                    "setp.{} {result}, {index}, {}",
                    self.pick(&COMPARISONS),
                    self.below(bound + 1)
                );
            }
            2 => {
                let (axis, bound) = self.pick(&[("x", self.block[0]), ("y", self.block[1])]);
                emit!(
                    node,
                    "mov.u32 %x, %tid.{axis};; setp.{} {result}, %x, {}",
                    self.pick(&COMPARISONS),
                    self.below(bound)
                );
            }
            3 => emit!(node, "mov.pred {result}, {}", self.register("%p", PREDICATES)),
            4 => return self.uniform_condition(node),
            _ => {
                let bits = self.pick(&[1, 2, 3, 4, 7, 32, 33, 0x110]);
                let comparison = self.pick(&["eq", "ne"]);
                emit!(node, "and.b32 %x, {source}, {bits};; setp.{comparison}.u32 {result}, %x, 0");
            }
        }
        result
    }

    /// A predicate with one value for the whole block.
    pub(super) fn uniform_condition(&mut self, node: &mut Node) -> String {
        let result = self.fresh("%q");
        let source = self.uniform_value();
        let bit = 1 << self.below(3);
        emit!(
            node,
            "and.b32 %x, {source}, {bit};; setp.{}.u32 {result}, %x, 0",
            self.pick(&["eq", "ne"])
        );
        result
    }

    /// Nothing, or at times a guard for one instruction.
    pub(super) fn guard(&mut self, scope: &Scope, node: &mut Node) -> String {
        match self.chance(20) {
            true => format!("@{}{} ", self.pick(&["", "!"]), self.condition(scope, node)),
            false => String::new(),
        }
    }

    pub(super) fn integer(&mut self, scope: &Scope, node: &mut Node) {
        let to = self.value();
        let guard = self.guard(scope, node);
        // Mostly the old value takes part, so that an earlier slip stays visible.
        let a = if self.chance(65) { to.clone() } else { self.source(scope) };
        let b = self.operand(scope);
        let c = self.operand(scope);
        match self.below(14) {
            0 => emit!(node, "{guard}mov.b32 {to}, {b}"),
            1 | 2 => emit!(node, "{guard}mad.lo.s32 {to}, {a}, {b}, {c}"),
            3 => {
                let condition = self.condition(scope, node);
                emit!(node, "{guard}selp.b32 {to}, {a}, {b}, {condition}");
            }
            4 => {
                let operation = self.pick(&[
                    "not.b32",
                    "neg.s32",
                    "abs.s32",
                    "popc.b32",
                    "clz.b32",
                    "brev.b32",
                    "cvt.s32.s8",
                    "cvt.u32.u16",
                ]);
                emit!(node, "{guard}{operation} {to}, {a}");
            }
            5 => {
                let operation = self.pick(&["div.u32", "rem.u32", "div.s32", "rem.s32"]);
                emit!(
                    node,
                    "and.b32 %x, {b}, 0xfff;; add.u32 %x, %x, 1;; {guard}{operation} {to}, {a}, %x"
                );
            }
            6 => {
                let operation = self.pick(&[
                    "prmt.b32",
                    "shf.l.wrap.b32",
                    "shf.r.clamp.b32",
                    "sad.u32",
                    "mad24.lo.s32",
                ]);
                emit!(node, "{guard}{operation} {to}, {a}, {b}, {c}");
            }
            7 => emit!(node, "add.cc.u32 {to}, {a}, {b};; addc.u32 {0}, {0}, {c}", self.value()),
            8 => emit!(
                node,
                "cvt.u16.u32 %h, {a};; mad.lo.s16 %h, %h, 3, {};; cvt.s32.s16 {to}, %h",
                self.constant() as i16
            ),
            _ => emit!(node, "{guard}{} {to}, {a}, {b}", self.pick(&BINARY)),
        }
    }

    pub(super) fn uniform(&mut self, _: &Scope, node: &mut Node) {
        let to = self.uniform_value();
        let a = self.uniform_value();
        match self.below(3) {
            0 => emit!(
                node,
                "and.b32 %x, {a}, 1023;; mad.wide.u32 %z, %x, 4, %input;; ld.global.b32 {to}, [%z]"
            ),
            1 => emit!(node, "mad.lo.s32 {to}, {a}, {}, %block", self.constant()),
            _ => emit!(node, "{} {to}, {to}, {a}", self.pick(&BINARY)),
        }
    }

    pub(super) fn wide(&mut self, scope: &Scope, node: &mut Node) {
        let to = self.wide_value();
        let other = self.wide_value();
        let narrow = self.source(scope);
        let guard = self.guard(scope, node);
        let sign = self.pick(&["s", "u"]);
        match self.below(6) {
            0 => emit!(
                node,
                "{guard}mad.wide.{sign}32 {to}, {narrow}, {}, {other}",
                self.operand(scope)
            ),
            1 => emit!(node, "{guard}cvt.{sign}64.{sign}32 {to}, {narrow}"),
            2 => emit!(
                node,
                "and.b32 %x, {narrow}, 127;; {guard}{} {to}, {to}, %x",
                self.pick(&["shl.b64", "shr.s64", "shr.u64"])
            ),
            3 => {
                emit!(node, "mov.b64 {{%x, %y}}, {other};; {guard}xor.b32 {}, %x, %y", self.value())
            }
            _ => {
                let operation = self.pick(&[
                    "add.s64",
                    "sub.s64",
                    "mul.lo.s64",
                    "mul.hi.u64",
                    "xor.b64",
                    "min.s64",
                    "max.u64",
                ]);
                emit!(node, "{guard}{operation} {to}, {to}, {other}");
            }
        }
    }

    pub(super) fn predicate(&mut self, scope: &Scope, node: &mut Node) {
        let to = self.register("%p", PREDICATES);
        let condition = self.condition(scope, node);
        let guard = self.guard(scope, node);
        match self.below(3) {
            0 => emit!(node, "{guard}not.pred {to}, {condition}"),
            1 => emit!(node, "{guard}setp.lt.xor.s64 {to}, %w0, %w1, {condition}"),
            _ => emit!(
                node,
                "{guard}{}.pred {to}, {to}, {condition}",
                self.pick(&["and", "or", "xor"])
            ),
        }
    }

    /// Every operation names its rounding, so that a GPU's compiler fuses nothing either.
    pub(super) fn float(&mut self, scope: &Scope, node: &mut Node) {
        let to = self.register("%f", FLOATS);
        let a = self.register("%f", FLOATS);
        let b = self.register("%f", FLOATS);
        let guard = self.guard(scope, node);
        let integer = self.value();
        let rounding = if self.chance(85) { "rn" } else { self.pick(&["rz", "rm", "rp"]) };
        let flush = if self.chance(15) { ".ftz" } else { "" };
        match self.below(12) {
            0 => emit!(
                node,
                "{guard}cvt.{rounding}.f32.{} {to}, {integer}",
                self.pick(&["s32", "u32", "s8"])
            ),
            1 => emit!(
                node,
                "{guard}cvt.{}i.{}.f32 {integer}, {a}",
                rounding,
                self.pick(&["s32", "u32"])
            ),
            2 => emit!(
                node,
                "or.b32 %x, {integer}, 0x400000;; and.b32 %x, %x, 0xc07fffff;; {guard}mov.b32 \
                 {to}, %x"
            ),
            3 => emit!(node, "{guard}fma.{rounding}{flush}.f32 {to}, {a}, {b}, {to}"),
            4 => emit!(
                node,
                "{guard}{}.{rounding}{flush}.f32 {to}, {a}",
                self.pick(&["sqrt", "rcp"])
            ),
            5 => emit!(node, "{guard}{}{flush}.f32 {to}, {a}, {b}", self.pick(&["min", "max"])),
            6 => {
                let comparison = self.pick(&["lt", "geu", "eq", "neu", "nan"]);
                let flag = self.register("%p", PREDICATES);
                emit!(node, "{guard}setp.{comparison}{flush}.f32 {flag}, {a}, {b}");
            }
            7 => emit!(
                node,
                "cvt.f64.f32 %e, {a};; {guard}{}.{rounding}.f64 %d, %d, %e",
                self.pick(&["add", "mul", "div"])
            ),
            8 => emit!(node, "{guard}cvt.{rounding}.sat.f32.f64 {to}, %d"),
            _ => {
                let operation = self.pick(&["add", "sub", "mul", "div"]);
                emit!(node, "{guard}{operation}.{rounding}{flush}.f32 {to}, {a}, {b}");
            }
        }
    }
}
