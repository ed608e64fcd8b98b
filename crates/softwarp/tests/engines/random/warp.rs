//! What the lanes of a warp do together: votes, shuffles, reductions and matrix products.

use super::{Generator, Node, Scope, emit};

/// A form of `mma`, on operands for which every order and rounding of the sum gives the same bits.
#[derive(Clone, Copy)]
pub(super) struct Product {
    pub form: &'static str,
    /// How many registers hold A, B and the accumulator.
    pub registers: [usize; 3],
    /// For floats, the bits of an operand to keep and those to set, which leave ±1 to ±1.75.
    pub tamed: Option<(u32, u32)>,
}

const F16: Option<(u32, u32)> = Some((0x8300_8300, 0x3c00_3c00));
const BF16: Option<(u32, u32)> = Some((0x8060_8060, 0x3f80_3f80));
const TF32: Option<(u32, u32)> = Some((0x8060_0000, 0x3f80_0000));

pub(super) const PRODUCTS: [Product; 7] = [
    Product { form: "m16n8k16.row.col.f32.f16.f16.f32", registers: [4, 2, 4], tamed: F16 },
    Product { form: "m16n8k8.row.col.f32.f16.f16.f32", registers: [2, 1, 4], tamed: F16 },
    Product { form: "m16n8k16.row.col.f32.bf16.bf16.f32", registers: [4, 2, 4], tamed: BF16 },
    Product { form: "m16n8k8.row.col.f32.tf32.tf32.f32", registers: [4, 2, 4], tamed: TF32 },
    Product { form: "m16n8k32.row.col.s32.s8.u8.s32", registers: [4, 2, 4], tamed: None },
    Product { form: "m16n8k16.row.col.s32.u8.s8.s32", registers: [2, 1, 4], tamed: None },
    Product { form: "m8n8k16.row.col.s32.s8.s8.s32", registers: [1, 1, 2], tamed: None },
];

impl Generator {
    /// Reads the shared slot of another lane of the warp.
    pub(super) fn warp_exchange(&mut self, _: &Scope, node: &mut Node) {
        let distance = 1 + self.below(31);
        let last = self.block_threads() - 1;
        let to = self.value();
        emit!(
            node,
            "bar.warp.sync 0xffffffff
             xor.b32 %y, %thread, {distance};; min.u32 %y, %y, {last}
             mov.u32 %x, row;; mad.lo.u32 %x, %y, 4, %x
             ld.volatile.shared.b32 {to}, [%x]
             bar.warp.sync 0xffffffff"
        );
    }

    pub(super) fn collective(&mut self, scope: &Scope, node: &mut Node) {
        let mask = scope.mask().unwrap();
        let to = self.value();
        let from = self.source(scope);
        match self.below(9) {
            0 | 1 => {
                let condition = self.condition(scope, node);
                match self.pick(&["ballot", "all", "any", "uni"]) {
                    "ballot" => emit!(node, "vote.sync.ballot.b32 {to}, {condition}, {mask}"),
                    mode => emit!(node, "vote.sync.{mode}.pred %p1, {condition}, {mask}"),
                }
            }
            2 => emit!(node, "and.b32 %x, {from}, 3;; match.any.sync.b32 {to}, %x, {mask}"),
            3 => {
                let operation = self.pick(&["add.s32", "min.u32", "max.s32", "xor.b32"]);
                emit!(node, "redux.sync.{operation} {to}, {from}, {mask}");
            }
            _ => {
                let [step, lane] = self.several("%t");
                // Each mode with its bound, and how to find the lane that it reads.
                let (mode, edge, formula) = self.pick(&[
                    ("idx", 31, "or.b32 #, 0"),
                    ("bfly", 31, "xor.b32 #, %lane"),
                    ("up", 0, "sub.u32 #, %lane"),
                    ("down", 31, "add.u32 #, %lane"),
                ]);
                let formula = formula.replace('#', &lane);
                let amount = match self.chance(70) {
                    true => self.pick(&[0, 1, 2, 4, 8, 16, 5]).to_string(),
                    false => self.source(scope),
                };
                emit!(
                    node,
                    "and.b32 {step}, {amount}, 31;; {formula}, {step}
                     shfl.sync.{mode}.b32 %y|%q, {from}, {step}, {edge}, {mask}
                     selp.b32 {lane}, {lane}, %lane, %q"
                );
                // What comes from a lane that is absent is undefined, so it is dropped.
                emit!(
                    node,
                    "setp.eq.u32 %q, 0, 0;; vote.sync.ballot.b32 %x, %q, {mask}
                     shr.u32 %x, %x, {lane};; and.b32 %x, %x, 1
                     setp.ne.u32 %q, %x, 0;; @%q add.u32 {to}, {to}, %y"
                );
            }
        }
    }

    /// One or two products into one accumulator, by each warp that has all 32 lanes.
    pub(super) fn matrices(&mut self, scope: &Scope, node: &mut Node) {
        self.spend(3);
        let end = self.fresh("L");
        if !self.block_threads().is_multiple_of(32) {
            let whole = self.block_threads() / 32 * 32;
            emit!(node, "setp.ge.u32 %q, %thread, {whole};; @%q bra {end}");
        }
        let product = self.pick(&PRODUCTS);
        let [a_count, b_count, sum_count] = product.registers;
        let sums: Vec<_> = (0..sum_count).map(|_| self.fresh("%t")).collect();
        for sum in &sums {
            emit!(node, "and.b32 {sum}, {}, 63", self.source(scope));
            if product.tamed.is_some() {
                emit!(node, "cvt.rn.f32.u32 {sum}, {sum}");
            }
        }
        let accumulator = sums.join(", ");
        for _ in 0..=self.below(2) {
            let a = self.fragment(scope, node, a_count, product);
            let b = self.fragment(scope, node, b_count, product);
            let operands = format!("{{{accumulator}}}, {{{a}}}, {{{b}}}, {{{accumulator}}}");
            emit!(node, "mma.sync.aligned.{} {operands}", product.form);
        }
        for sum in &sums {
            if product.tamed.is_some() {
                // Each sum is a multiple of 1/16. As an integer, a zero has no sign to differ in.
                emit!(node, "mul.rn.f32 {sum}, {sum}, 0f41800000;; cvt.rzi.s32.f32 {sum}, {sum}");
            }
            emit!(node, "mad.lo.u32 {0}, {0}, 3, {sum}", self.value());
        }
        emit!(node, "{end}:");
    }

    /// A list of `count` registers, made of values or loaded by `ldmatrix` from the warp's records.
    pub(super) fn fragment(
        &mut self,
        scope: &Scope,
        node: &mut Node,
        count: usize,
        product: Product,
    ) -> String {
        let registers: Vec<_> = (0..count).map(|_| self.fresh("%t")).collect();
        let list = registers.join(", ");
        if self.chance(50) {
            // Each lane names a row: in order, swizzled, or one that others name too.
            let row = self.pick(&["or.b32 %y, %thread, 0", "xor.b32 %y, %thread, 5"]);
            let keep = self.pick(&["-1", "-1", "-4"]);
            let transpose = self.pick(&["", ".trans"]);
            let (space, take) = self.pick(&[(".shared", "mov"), ("", "cvta.shared")]);
            emit!(
                node,
                "bar.warp.sync 0xffffffff;; {row};; and.b32 %y, %y, {keep}
                 {take}.u64 %z, records;; mad.wide.u32 %z, %y, 16, %z
                 ldmatrix.sync.aligned.m8n8.x{count}{transpose}{space}.b16 {{{list}}}, [%z]
                 bar.warp.sync 0xffffffff"
            );
        } else {
            for register in &registers {
                emit!(node, "mul.lo.u32 {register}, {}, 0x9e3779b1", self.source(scope));
            }
        }
        if let Some((keep, set)) = product.tamed {
            for register in &registers {
                emit!(node, "lop3.b32 {register}, {register}, {keep:#x}, {set:#x}, 0xea");
            }
        }
        list
    }
}
