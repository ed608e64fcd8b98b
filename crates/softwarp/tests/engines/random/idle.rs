//! Accesses whose idle lanes hold stray addresses. They are legal, and must not fault.

use super::memory::{INPUT_WORDS, Place};
use super::{Generator, Node, Scope, emit};

/// What takes an address of 64 bits, or of 32, out of its memory or out of line.
const FAR_64: [i64; 6] = [1 << 32, -(1 << 32), 1 << 46, i64::MIN + 16, 2 << 32, 1];
const FAR_32: [i64; 4] = [1 << 20, -(1 << 20), 0x7fff_fff0, 1];

impl Generator {
    pub(super) fn idle_stray(&mut self, scope: &Scope, node: &mut Node) {
        let active = self.fresh("%q");
        if self.chance(30) {
            let place = self.past_the_input(node, &active);
            return self.load(node, &format!("@{active} "), &place);
        }
        let is_atomic = self.chance(20);
        let own = self.own_place(scope, node, !is_atomic);
        let is_narrow = own.address.starts_with("%t");
        let (bits, far) = match is_narrow {
            true => (32, self.pick(&FAR_32)),
            false => (64, self.pick(&FAR_64)),
        };
        let address = self.fresh(if is_narrow { "%t" } else { "%a" });
        let valid = &own.address;
        match self.below(4) {
            0 => {
                // A stride, with only one thread at a valid address.
                let chosen = self.below(self.block_threads());
                let stride = self.pick(&[16, 4096, -4096, 1 << 24]);
                let mad = if is_narrow { "mad.lo" } else { "mad.wide" };
                emit!(node, "sub.s32 %x, %thread, {chosen};; setp.eq.s32 {active}, %x, 0");
                emit!(node, "{mad}.s32 {address}, %x, {stride}, {valid}");
            }
            1 => {
                // The address keeps its shape, and in some blocks no lane is active.
                let condition = self.uniform_condition(node);
                emit!(node, "mov.pred {active}, {condition}");
                emit!(node, "selp.b{bits} {address}, 0, {far}, {active}");
                emit!(node, "add.s{bits} {address}, {address}, {valid}");
            }
            kind => {
                let condition = self.condition(scope, node);
                emit!(
                    node,
                    "mov.pred {active}, {condition};; add.s{bits} {address}, {valid}, {far}"
                );
                let stray =
                    if kind == 2 { address.clone() } else { self.pick(&["0", "-16"]).into() };
                emit!(node, "selp.b{bits} {address}, {valid}, {stray}, {active}");
            }
        }

        let place = self.piece(Place { address, ..own }, if is_atomic { 4 } else { 1 });
        let Place { space, address, .. } = &place;
        let end = self.fresh("L");
        let guard = if self.chance(60) {
            format!("@{active} ")
        } else {
            emit!(node, "@!{active} bra {end}");
            String::new()
        };
        if is_atomic {
            emit!(node, "{guard}atom{space}.add.u32 {}, [{address}], 3", self.value());
        } else if self.chance(50) {
            self.load(node, &guard, &place);
        } else {
            self.store(node, &guard, &place);
        }
        emit!(node, "{end}:");
    }

    /// A pattern that runs off either end of the input. `active` is set for the lanes inside.
    fn past_the_input(&mut self, node: &mut Node, active: &str) -> Place {
        let bytes = self.pick(&[1, 4, 4, 8, 16]);
        let len = (4 * INPUT_WORDS / bytes) as i32;
        let stride = self.pick(&[1, 1, -1, 3, 1000, 1 << 20]);
        let pitch = self.pick(&[0, 0, 64, 1 << 22]);
        let inside = self.below(40) as i32;
        let first = self.pick(&[len - inside, -inside, 0]);
        let index = self.fresh("%t");
        let address = self.fresh("%a");
        emit!(
            node,
            "mov.u32 %x, {};; mad.lo.s32 {index}, %x, {stride}, {first}
             mov.u32 %x, %tid.y;; mad.lo.s32 {index}, %x, {pitch}, {index}
             setp.lt.u32 {active}, {index}, {len}
             mad.wide.{}32 {address}, {index}, {bytes}, %input",
            self.pick(&["%tid.x", "%global"]),
            self.pick(&["s", "u"])
        );
        Place { space: self.pick(&[".global", ".global.nc", ""]), address, bytes }
    }
}
