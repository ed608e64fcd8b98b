//! Tiles of sums that live through loops, branches and barriers. Compiled code keeps such registers
//! in shared slots, and widens each fragment once, so this moves them about in every way.

use super::warp::{PRODUCTS, Product};
use super::{Generator, Node, Scope, emit};

/// The accumulators in a tile.
const PANELS: usize = 3;

/// The registers that the steps on one tile work with.
struct Tile {
    product: Product,
    sums: Vec<String>,
    /// Lists of registers, for A and for B.
    fragments: [Vec<String>; 2],
}

impl Generator {
    /// Needs warps that have all 32 lanes.
    pub(super) fn tile_of_sums(&mut self, scope: &Scope, node: &mut Node) {
        self.spend(6);
        let product = self.pick(&PRODUCTS);
        let [a_count, b_count, sum_count] = product.registers;
        let sums: Vec<_> = (0..PANELS * sum_count).map(|_| self.fresh("%t")).collect();
        for sum in &sums {
            let start = if self.chance(50) { "0".to_owned() } else { self.source(scope) };
            emit!(node, "and.b32 {sum}, {start}, 63");
            if product.tamed.is_some() {
                emit!(node, "cvt.rn.f32.u32 {sum}, {sum}");
            }
        }
        let fragments = [a_count, b_count]
            .map(|count| (0..2).map(|_| self.fragment(scope, node, count, product)).collect());
        let tile = Tile { product, sums, fragments };
        node.body(self.tile_steps(scope, &tile, 0));
        for sum in &tile.sums {
            self.read_sum(node, product, sum);
        }
    }

    fn read_sum(&mut self, node: &mut Node, product: Product, sum: &str) {
        emit!(node, "mov.b32 %x, {sum}");
        if product.tamed.is_some() {
            // Each sum is a multiple of 1/16. As an integer, a zero has no sign to differ in.
            emit!(node, "mul.rn.f32 %x, %x, 0f41800000;; cvt.rzi.s32.f32 %x, %x");
        }
        emit!(node, "mad.lo.u32 {0}, {0}, 3, %x", self.value());
    }

    fn tile_steps(&mut self, scope: &Scope, tile: &Tile, depth: u32) -> Vec<Node> {
        let count = 2 + self.below(7 - 2 * depth);
        (0..count).map(|_| self.tile_step(scope, tile, depth)).collect()
    }

    fn tile_step(&mut self, scope: &Scope, tile: &Tile, depth: u32) -> Node {
        let mut node = Node::default();
        let one = self.pick(&tile.sums);
        let other = self.pick(&tile.sums);
        let negate = if tile.product.tamed.is_some() { "neg.f32" } else { "neg.s32" };
        match self.below(if depth < 2 { 18 } else { 14 }) {
            0 => emit!(node, "mov.b32 {one}, {other}"),
            1 => emit!(node, "mov.b32 %x, {one};; mov.b32 {one}, {other};; mov.b32 {other}, %x"),
            2 => emit!(node, "{negate} {one}, {}", self.pick(&[&one, &other])),
            3 => self.read_sum(&mut node, tile.product, &one),
            4 => {
                let end = self.fresh("L");
                let condition = self.condition(scope, &mut node);
                emit!(node, "@{condition} bra {end};; {negate} {one}, {other};; {end}:");
            }
            5 if self.features.barriers => emit!(node, "barrier.sync 0"),
            6 => {
                let side = self.below(2) as usize;
                let old = self.pick(&tile.fragments[side]);
                let count = tile.product.registers[side];
                let new = self.fragment(scope, &mut node, count, tile.product);
                for (old, new) in old.split(", ").zip(new.split(", ")) {
                    emit!(node, "mov.b32 {old}, {new}");
                }
            }
            14 => {
                let end = self.fresh("L");
                let condition = self.uniform_condition(&mut node);
                emit!(node, "@{condition} bra {end}");
                node.body(self.tile_steps(scope, tile, depth + 1));
                emit!(node, "{end}:");
            }
            15.. => {
                let head = self.fresh("L");
                let left = self.fresh("%t");
                emit!(node, "and.b32 {left}, {}, 3;; {head}:", self.uniform_value());
                node.body(self.tile_steps(scope, tile, depth + 1));
                emit!(node, "sub.s32 {left}, {left}, 1;; setp.ge.s32 %q, {left}, 0");
                emit!(node, "@%q bra {head}");
            }
            _ => self.tile_products(&mut node, tile),
        }
        node
    }

    /// A few products in a row, mostly with one A and in place.
    fn tile_products(&mut self, node: &mut Node, tile: &Tile) {
        let [a_count, _, sum_count] = tile.product.registers;
        let panels: Vec<_> = tile.sums.chunks(sum_count).map(|sums| sums.join(", ")).collect();
        let mut a = self.pick(&tile.fragments[0]);
        for _ in 0..=self.below(3) {
            // Any bits are fit to be integers, so sums may be factors.
            if tile.product.tamed.is_none() && self.chance(15) {
                a = self.any_sums(tile, a_count);
            }
            let b = self.pick(&tile.fragments[1]);
            let d = self.pick(&panels);
            let c = match self.below(8) {
                0 => self.pick(&panels),
                1 => self.any_sums(tile, sum_count),
                _ => d.clone(),
            };
            emit!(
                node,
                "mma.sync.aligned.{} {{{d}}}, {{{a}}}, {{{b}}}, {{{c}}}",
                tile.product.form
            );
        }
    }

    fn any_sums(&mut self, tile: &Tile, count: usize) -> String {
        let sums: Vec<_> = (0..count).map(|_| self.pick(&tile.sums)).collect();
        sums.join(", ")
    }
}
