//! Loads from the input in many patterns, a thread's own slots in every space, and atomics.

use super::flow::MAX_TRIPS;
use super::{Generator, Node, Scope, emit};

/// The size of the input, which nothing writes.
pub const INPUT_WORDS: u32 = 1 << 14;
/// A thread's slots in the output: a record of 4 words, then 4 planes, then 1 plane in reverse.
pub const OWN_WORDS: u32 = 9;

/// An address with its state space (empty if generic), and the aligned bytes there that belong to
/// the thread.
pub(super) struct Place {
    pub space: &'static str,
    pub address: String,
    pub bytes: u32,
}

impl Generator {
    /// Gives values to the memory that would otherwise have none, and points `%own` at 16 bytes in
    /// some space.
    pub(super) fn clear_memory(&mut self, node: &mut Node) {
        emit!(node, "mad.wide.u32 %own, %global, 16, %output");
        if self.features.shared {
            emit!(
                node,
                "mov.u32 %x, row;; mad.lo.u32 %x, %thread, 4, %x;; st.shared.b32 [%x], %v0"
            );
            emit!(
                node,
                "mov.u64 %z, records;; mad.wide.u32 %z, %thread, 16, %z;; st.shared.v4.b32 [%z], \
                 {{%v0, %v1, %v2, %v3}}"
            );
            emit!(
                node,
                "setp.{} %q, %lane, 11;; @%q cvta.shared.u64 %own, %z",
                self.pick(&["lt.u32", "ne.s32", "eq.u32"])
            );
        }
        if self.features.barriers {
            emit!(node, "setp.eq.u32 %q, %thread, 0");
            for (array, bytes) in [("tally", 64), ("signals", self.signals.shared_bytes)] {
                for offset in (0..bytes).step_by(16) {
                    emit!(node, "@%q st.shared.v4.b32 [{array}+{offset}], {{0, 0, 0, 0}}");
                }
            }
            emit!(node, "bar.sync 0");
        }
        self.clear_local(node);
        if self.features.local {
            emit!(
                node,
                "setp.gt.u32 %q, %thread, {};; @%q cvta.local.u64 %own, stack",
                self.below(64)
            );
        }
    }

    pub(super) fn clear_local(&mut self, node: &mut Node) {
        if self.features.local {
            emit!(node, ".local .align 16 .b8 stack[32]");
            emit!(
                node,
                "st.local.v4.b32 [stack], {{%v0, %v1, %v2, %v3}};; st.local.v4.b32 [stack+16], \
                 {{%v4, %v5, %v0, %lane}}"
            );
        }
    }

    /// An index below `len`, which is at least 1: an affine function of the thread, then bent into
    /// range.
    pub(super) fn index(&mut self, scope: &Scope, node: &mut Node, len: u32) -> String {
        let index = self.fresh("%t");
        let mut terms = vec![
            ("%tid.x".to_owned(), self.block[0]),
            ("%tid.y".to_owned(), self.block[1]),
            ("%tid.z".to_owned(), self.block[2]),
            ("%thread".to_owned(), self.block_threads()),
            ("%global".to_owned(), self.grid_threads()),
            ("%lane".to_owned(), 32),
            ("%ctaid.x".to_owned(), self.grid[0]),
        ];
        terms.extend(scope.counters.iter().map(|counter| (counter.clone(), MAX_TRIPS)));
        let mut lowest = 0;
        let mut highest = 0;
        emit!(node, "mov.u32 {index}, 0");
        for _ in 0..self.below(4) {
            let (term, bound) = self.pick(&terms);
            let row = self.block[0] as i32;
            let stride = self.pick(&[1, 1, 1, 1, 2, 3, 4, -1, -2, 16, 33, row]);
            let reach = stride * (bound as i32 - 1);
            lowest += reach.min(0);
            highest += reach.max(0);
            emit!(node, "mov.u32 %x, {term};; mad.lo.s32 {index}, %x, {stride}, {index}");
        }
        let room = len as i32 - (highest - lowest);
        if room > 0 && self.chance(55) {
            // At times the first or the last index is the very edge, to catch a check that is off
            // by one.
            let slack = [0, room - 1, self.below(room as u32) as i32];
            emit!(node, "add.s32 {index}, {index}, {}", self.pick(&slack) - lowest);
            return index;
        }
        match self.below(4) {
            0 => emit!(node, "add.s32 {index}, {index}, {}", self.source(scope)),
            1 => emit!(
                node,
                "{} {index}, {index}, {}",
                self.pick(&["shr.s32", "xor.b32", "or.b32", "shl.b32"]),
                1 + self.below(5)
            ),
            _ => emit!(
                node,
                "add.s32 {index}, {index}, {}",
                self.pick(&[-1, -7, 1, len as i32 - 5, 250, 65_530])
            ),
        }
        match self.below(5) {
            0 => emit!(node, "max.s32 {index}, {index}, 0;; min.s32 {index}, {index}, {}", len - 1),
            1 if len >= 256 => emit!(node, "cvt.u32.u8 {index}, {index}"),
            1 | 2 => emit!(node, "rem.u32 {index}, {index}, {len}"),
            _ => emit!(node, "and.b32 {index}, {index}, {}", (1u32 << len.ilog2()) - 1),
        }
        index
    }

    /// `base + index * size`, spelt in one of the ways that compilers have.
    pub(super) fn address(
        &mut self,
        node: &mut Node,
        base: &str,
        index: &str,
        size: u32,
    ) -> String {
        let address = self.fresh("%a");
        let sign = self.pick(&["s", "u"]);
        match self.below(5) {
            0 => {
                emit!(
                    node,
                    "cvt.{sign}64.{sign}32 {address}, {index};; shl.b64 {address}, {address}, {}",
                    size.ilog2()
                )
            }
            1 => {
                emit!(node, "mul.lo.s32 %x, {index}, {size};; cvt.{sign}64.{sign}32 {address}, %x")
            }
            2 => {
                // A negative index from a base that lies outside the buffer.
                let shift = self.pick(&[5, 1 << 20]);
                emit!(
                    node,
                    "sub.s32 %x, {index}, {shift};; mul.wide.s32 {address}, %x, {size};; add.s64 \
                     {address}, {address}, {}",
                    shift * size
                );
            }
            _ => emit!(node, "mul.wide.{sign}32 {address}, {index}, {size}"),
        }
        emit!(node, "add.s64 {address}, {base}, {address}");
        address
    }

    pub(super) fn load_input(&mut self, scope: &Scope, node: &mut Node) {
        match self.below(10) {
            0 => self.load_across_overflow(node),
            1 => {
                let index = self.index(scope, node, 16);
                emit!(
                    node,
                    "mov.u64 %z, table;; mad.wide.u32 %z, {index}, 4, %z;; ld.const.b32 %x, [%z]"
                );
                emit!(node, "add.s32 {0}, {0}, %x", self.value());
            }
            _ => {
                let bytes = self.pick(&[1, 2, 4, 4, 4, 4, 8, 16]);
                let index = self.index(scope, node, 4 * INPUT_WORDS / bytes);
                let address = self.address(node, "%input", &index, bytes);
                let space = self.pick(&[".global", ".global.nc", ""]);
                let guard = self.guard(scope, node);
                self.load(node, &guard, &Place { space, address, bytes });
            }
        }
    }

    /// Within a warp the index overflows, so its extension jumps by 2³². Only the lanes on one side
    /// load.
    fn load_across_overflow(&mut self, node: &mut Node) {
        let before = i64::from(1 + self.below(40));
        let wrapped = self.chance(50);
        let (sign, edge) = self.pick(&[("s", 1i64 << 31), ("u", 1 << 32)]);
        let first = edge - before - if wrapped { 1 << 32 } else { 0 };
        emit!(
            node,
            "add.s32 %x, %thread, {};; mul.wide.{sign}32 %z, %x, 4",
            (edge - before) as i32
        );
        emit!(node, "add.s64 %z, %z, {};; add.s64 %z, %z, %input", -4 * first);
        emit!(node, "setp.{}.u32 %q, %thread, {before}", if wrapped { "ge" } else { "lt" });
        emit!(node, "@%q ld.global.b32 {}, [%z]", self.value());
    }

    /// The type and the register operand of an access of `bytes`.
    fn access(&mut self, bytes: u32) -> (String, String) {
        let first = self.below(3);
        match bytes {
            8 if self.chance(50) => (".b64".to_owned(), self.wide_value()),
            8 => (".v2.b32".to_owned(), format!("{{%v{}, %v{first}}}", first + 2)),
            16 => (
                ".v4.b32".to_owned(),
                format!("{{%v{first}, %v{}, %v{}, %v{}}}", first + 3, first + 1, first + 2),
            ),
            _ => (format!(".{}{}", self.pick(&["s", "u"]), 8 * bytes), self.value()),
        }
    }

    pub(super) fn load(
        &mut self,
        node: &mut Node,
        guard: &str,
        Place { space, address, bytes }: &Place,
    ) {
        let (kind, registers) = self.access(*bytes);
        emit!(node, "{guard}ld{space}{kind} {registers}, [{address}]");
    }

    pub(super) fn store(&mut self, node: &mut Node, guard: &str, place: &Place) {
        let Place { space, address, bytes } = place;
        let (kind, registers) = self.access(*bytes);
        emit!(node, "{guard}st{space}{kind} [{address}], {registers}");
    }

    /// Memory that no other thread writes.
    pub(super) fn own_place(
        &mut self,
        scope: &Scope,
        node: &mut Node,
        may_be_local: bool,
    ) -> Place {
        let threads = self.grid_threads();
        match self.below(9) {
            0 | 1 if self.features.shared => {
                let address = self.fresh("%t");
                let (array, bytes) = self.pick(&[("row", 4), ("records", 16)]);
                emit!(
                    node,
                    "mov.u32 {address}, {array};; mad.lo.s32 {address}, %thread, {bytes}, {address}"
                );
                Place { space: ".shared", address, bytes }
            }
            2 | 3 if self.features.local && may_be_local => {
                let bytes = self.pick(&[1, 4, 4, 16]);
                let base = self.fresh("%a");
                let index = self.index(scope, node, 32 / bytes);
                let (take, space) = self.pick(&[("mov", ".local"), ("cvta.local", "")]);
                emit!(node, "{take}.u64 {base}, stack");
                Place { space, address: self.address(node, &base, &index, bytes), bytes }
            }
            4 if may_be_local => Place { space: "", address: "%own".to_owned(), bytes: 16 },
            5 => Place {
                space: ".global",
                address: self.address(node, "%output", "%global", 16),
                bytes: 16,
            },
            6 => {
                emit!(node, "sub.s32 %y, {}, %global", OWN_WORDS * threads - 1);
                Place {
                    space: ".global",
                    address: self.address(node, "%output", "%y", 4),
                    bytes: 4,
                }
            }
            _ => {
                emit!(
                    node,
                    "and.b32 %y, {}, 3;; mad.lo.s32 %y, %y, {threads}, %global",
                    self.operand(scope)
                );
                emit!(node, "add.s32 %y, %y, {}", 4 * threads);
                Place {
                    space: self.pick(&[".global", ""]),
                    address: self.address(node, "%output", "%y", 4),
                    bytes: 4,
                }
            }
        }
    }

    /// Any aligned piece of `place` that has at least `least` bytes.
    pub(super) fn piece(&mut self, place: Place, least: u32) -> Place {
        let bytes = self.pick(&[1, 2, 4, 4, 4, 8, 16]).max(least).min(place.bytes);
        Place {
            address: format!("{}+{}", place.address, bytes * self.below(place.bytes / bytes)),
            bytes,
            ..place
        }
    }

    pub(super) fn own_memory(&mut self, scope: &Scope, node: &mut Node) {
        let place = self.own_place(scope, node, true);
        let place = self.piece(place, 1);
        let guard = self.guard(scope, node);
        if self.chance(40) {
            self.load(node, &guard, &place);
        } else {
            self.store(node, &guard, &place);
        }
    }

    pub(super) fn atomic(&mut self, scope: &Scope, node: &mut Node) {
        const COMMUTING: [&str; 4] = ["add.u32", "max.s32", "xor.b32", "or.b32"];
        let kind = self.below(4);
        let value = self.operand(scope);
        let operation = COMMUTING[kind as usize];
        if self.chance(30) {
            let place = self.own_place(scope, node, false);
            let Place { space, address, .. } = self.piece(place, 4);
            let guard = self.guard(scope, node);
            let operation = self.pick(&[operation, "exch.b32", "inc.u32", "dec.u32", "min.u32"]);
            return emit!(
                node,
                "{guard}atom{space}.{operation} {}, [{address}], {value}",
                self.value()
            );
        }
        // Each operation has totals of its own, since two different ones do not commute.
        let (space, address) = if self.features.barriers && self.chance(50) {
            let index = self.index(scope, node, 4);
            let address = self.fresh("%t");
            emit!(node, "mov.u32 {address}, tally;; mad.lo.u32 {address}, {index}, 4, {address}");
            (".shared", format!("{address}+{}", 16 * kind))
        } else {
            let index = self.index(scope, node, 32);
            (
                self.pick(&[".global", ""]),
                format!("{}+{}", self.address(node, "%totals", &index, 4), 128 * kind),
            )
        };
        let guard = self.guard(scope, node);
        emit!(
            node,
            "{guard}{}{space}.{operation} {}[{address}], {value}",
            if kind < 2 { "atom" } else { "red" },
            if kind < 2 { "%x, " } else { "" }
        );
    }
}
