//! What the JIT has special forms for: the fields of records, and loops that data steers.

use super::flow::MAX_TRIPS;
use super::memory::{INPUT_WORDS, Place};
use super::{Generator, Level, Node, Scope, emit};

impl Generator {
    /// Several loads from one record of the input, in any order, with gaps and repeats.
    pub(super) fn load_fields(&mut self, scope: &Scope, node: &mut Node) {
        let bytes = self.pick(&[1, 2, 4, 4, 4, 8, 16]);
        let fields = self.pick(&[2, 3, 4, 5, 7, 8, 12]);
        let pitch = bytes * fields;
        let index = self.index(scope, node, 4 * INPUT_WORDS / pitch);
        let record = self.fresh("%a");
        // Compilers point into the middle of a record as often as at its start.
        let middle = bytes * self.below(fields);
        emit!(node, "mad.wide.{}32 {record}, {index}, {pitch}, %input", self.pick(&["s", "u"]));
        emit!(node, "add.s64 {record}, {record}, {middle}");
        let space = self.pick(&[".global", ".global", ""]);
        for _ in 0..2 + self.below(4) {
            let offset = i64::from(bytes * self.below(fields)) - i64::from(middle);
            self.load(node, "", &Place { space, address: format!("{record}+{offset}"), bytes });
        }
    }

    /// Several stores to the parts of the thread's own memory, and at times a load between them.
    pub(super) fn store_fields(&mut self, scope: &Scope, node: &mut Node) {
        let Place { space, address, bytes: whole } = self.own_place(scope, node, true);
        let bytes = self.pick(&[1, 2, 4, 8]).min(whole);
        for _ in 0..2 + self.below(4) {
            let offset = bytes * self.below(whole / bytes);
            let field = Place { space, address: format!("{address}+{offset}"), bytes };
            if self.chance(25) {
                self.load(node, "", &field);
            } else {
                self.store(node, "", &field);
            }
        }
    }

    /// A walk through the input, in which each word says where to go next and whether to stop.
    pub(super) fn walk(&mut self, scope: &Scope, node: &mut Node) {
        let head = self.fresh("L");
        let [place, word, turns] = self.several("%t");
        let goes_on = self.fresh("%q");
        emit!(node, "mov.u32 {turns}, 0;; mov.u32 {place}, {}", self.value());
        emit!(node, "{head}:;; and.b32 {place}, {place}, {}", INPUT_WORDS - 1);
        let address = self.address(node, "%input", &place, 4);
        emit!(node, "ld.global.b32 {word}, [{address}]");
        emit!(node, "add.s32 {0}, {0}, {word}", self.value());

        let mut inner = scope.inside(Level::Thread);
        inner.counters.push(turns.clone());
        node.body(self.statements(&inner, 2));

        // The end depends on what the loop has read, or only on what came before it.
        let steering = if self.chance(50) { word.clone() } else { "%v5".to_owned() };
        let step = if self.chance(50) { &word } else { "1" };
        emit!(node, "add.s32 {place}, {place}, {step};; add.u32 {turns}, {turns}, 1");
        emit!(node, "shr.u32 %x, {steering}, {turns};; and.b32 %x, %x, {}", self.pick(&[1, 3]));
        emit!(node, "setp.ne.u32 {goes_on}, %x, 0");
        emit!(node, "setp.lt.and.u32 {goes_on}, {turns}, {MAX_TRIPS}, {goes_on}");
        emit!(node, "@{goes_on} bra {head}");
        emit!(node, "xor.b32 {0}, {0}, {place}", self.value());
    }
}
