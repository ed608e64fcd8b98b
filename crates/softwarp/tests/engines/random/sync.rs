//! Barriers, collectives and locks.

use super::{Generator, Node, Scope, emit};

impl Generator {
    pub(super) fn barrier(&mut self, scope: &Scope, node: &mut Node) {
        let (to, barrier) = (
            self.value(),
            self.pick(&["bar.sync 0", "bar.sync 0", "bar.sync 1", "barrier.sync 0"]),
        );
        match self.below(8) {
            0 => emit!(node, "{barrier}"),
            1 => {
                let condition = self.condition(scope, node);
                match self.below(2) {
                    0 => emit!(node, "bar.red.popc.u32 {to}, 0, {condition}"),
                    _ => emit!(node, "bar.red.or.pred %p0, 0, {condition}"),
                }
            }
            kind => {
                let threads = self.block_threads();
                let (array, len) = self.pick(&[
                    ("row", threads),
                    ("row", threads),
                    ("records", 4 * threads),
                    ("tally", 16),
                ]);
                if kind > 4 {
                    emit!(
                        node,
                        "mov.u32 %x, row;; mad.lo.u32 %x, %thread, 4, %x;; st.shared.b32 [%x], {}",
                        self.value()
                    );
                }
                emit!(node, "{barrier}");
                let index = self.index(scope, node, len);
                emit!(
                    node,
                    "mov.u32 %x, {array};; mad.lo.u32 %x, {index}, 4, %x;; ld.shared.b32 %y, [%x]"
                );
                emit!(node, "mad.lo.u32 {to}, {to}, 3, %y;; {barrier}");
            }
        }
    }

    /// Reads the shared slot of another lane of the warp.
    pub(super) fn warp_exchange(&mut self, _: &Scope, node: &mut Node) {
        let (distance, last) = (1 + self.below(31), self.block_threads() - 1);
        emit!(
            node,
            "bar.warp.sync 0xffffffff;; xor.b32 %y, %thread, {distance};; min.u32 %y, %y, {last}"
        );
        emit!(
            node,
            "mov.u32 %x, row;; mad.lo.u32 %x, %y, 4, %x;; ld.volatile.shared.b32 {}, [%x]",
            self.value()
        );
        emit!(node, "bar.warp.sync 0xffffffff");
    }

    pub(super) fn collective(&mut self, scope: &Scope, node: &mut Node) {
        let (mask, to, from) = (scope.mask().unwrap(), self.value(), self.source(scope));
        match self.below(9) {
            0 | 1 => {
                let condition = self.condition(scope, node);
                match self.pick(&["ballot", "all", "any", "uni"]) {
                    "ballot" => emit!(node, "vote.sync.ballot.b32 {to}, {condition}, {mask}"),
                    mode => emit!(node, "vote.sync.{mode}.pred %p1, {condition}, {mask}"),
                }
            }
            2 => emit!(node, "and.b32 %x, {from}, 3;; match.any.sync.b32 {to}, %x, {mask}"),
            3 => emit!(
                node,
                "redux.sync.{} {to}, {from}, {mask}",
                self.pick(&["add.s32", "min.u32", "max.s32", "xor.b32"])
            ),
            _ => {
                let [step, lane] = [(); 2].map(|()| self.fresh("%t"));
                let (mode, edge, formula) = self.pick(&[
                    ("idx", 31, "or.b32 #, 0"),
                    ("bfly", 31, "xor.b32 #, %lane"),
                    ("up", 0, "sub.u32 #, %lane"),
                    ("down", 31, "add.u32 #, %lane"),
                ]);
                let amount = if self.chance(70) {
                    self.pick(&[0, 1, 2, 4, 8, 16, 5]).to_string()
                } else {
                    self.source(scope)
                };
                emit!(
                    node,
                    "and.b32 {step}, {amount}, 31;; {}, {step}",
                    formula.replace('#', &lane)
                );
                emit!(
                    node,
                    "shfl.sync.{mode}.b32 %y|%q, {from}, {step}, {edge}, {mask};; selp.b32 {lane}, {lane}, %lane, %q"
                );
                // What comes from a lane that is absent is undefined, so it is dropped.
                emit!(
                    node,
                    "setp.eq.u32 %q, 0, 0;; vote.sync.ballot.b32 %x, %q, {mask};; shr.u32 %x, %x, {lane}"
                );
                emit!(
                    node,
                    "and.b32 %x, %x, 1;; setp.ne.u32 %q, %x, 0;; @%q add.u32 {to}, {to}, %y"
                );
            }
        }
    }

    /// Some lanes add to a total without an atomic add: under a lock, or in a compare-and-swap loop.
    pub(super) fn lock(&mut self, scope: &Scope, node: &mut Node) {
        let [again, end] = [(); 2].map(|()| self.fresh("L"));
        let (value, old) = (self.source(scope), self.fresh("%t"));
        emit!(node, "and.b32 %x, %thread, 7;; setp.ne.u32 %q, %x, 0;; @%q bra {end};; {again}:");
        if self.chance(50) {
            emit!(
                node,
                "atom.acquire.gpu.global.cas.b32 %x, [%totals+512], 0, 1;; setp.ne.u32 %q, %x, 0;; @%q bra {again}"
            );
            emit!(
                node,
                "ld.global.b32 %x, [%totals+516];; add.u32 %x, %x, {value};; st.global.b32 [%totals+516], %x"
            );
            emit!(node, "st.release.gpu.global.b32 [%totals+512], 0");
        } else {
            emit!(node, "ld.volatile.global.b32 {old}, [%totals+520];; add.u32 %y, {old}, {value}");
            emit!(
                node,
                "atom.global.cas.b32 %x, [%totals+520], {old}, %y;; setp.ne.u32 %q, %x, {old};; @%q bra {again}"
            );
        }
        emit!(node, "{end}:");
    }
}
