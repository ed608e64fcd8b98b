//! Barriers: for the whole block, for a group of warps, and between producers and consumers.
//!
//! | barrier | who comes |
//! |---|---|
//! | 0, 1 | the block |
//! | 2 to 9 | one group each |
//! | 10, 11 | producers arrive and consumers wait, and the reverse |

use std::ops::Range;

use super::{Generator, Level, Node, Scope, emit};

const FIRST_GROUP: u32 = 2;
const FULL: u32 = 10;
const EMPTY: u32 = 11;

/// How a block's warps are divided.
#[derive(Clone)]
pub(super) struct Teams {
    /// The warps in each group but the last.
    group_size: u32,
    /// The first or the last warps; the others consume.
    producers: Range<u32>,
}

impl Teams {
    pub(super) fn draw(random: &mut fastrand::Rng, warps: u32) -> Self {
        let split = random.u32(1..warps.max(2));
        Self {
            group_size: random.u32(1..=warps.min(4)),
            producers: if random.bool() { 0..split } else { split..warps },
        }
    }
}

impl Generator {
    /// A barrier for the whole block, mostly with a read of other threads' shared memory.
    pub(super) fn barrier(&mut self, scope: &Scope, node: &mut Node) {
        let to = self.value();
        let barrier = self.pick(&["bar.sync 0", "bar.sync 0", "bar.sync 1", "barrier.sync 0"]);
        match self.below(8) {
            0 => emit!(node, "{barrier}"),
            1 => self.reduce(scope, node, "0"),
            kind => {
                let threads = self.block_threads();
                let (array, len) = self.pick(&[
                    ("row", threads),
                    ("row", threads),
                    ("records", 4 * threads),
                    ("tally", 16),
                ]);
                if kind > 4 {
                    emit!(node, "mov.u32 %x, row;; mad.lo.u32 %x, %thread, 4, %x");
                    emit!(node, "st.shared.b32 [%x], {}", self.value());
                }
                emit!(node, "{barrier}");
                let index = self.index(scope, node, len);
                emit!(
                    node,
                    "mov.u32 %x, {array};; mad.lo.u32 %x, {index}, 4, %x
                     ld.shared.b32 %y, [%x];; mad.lo.u32 {to}, {to}, 3, %y
                     {barrier}"
                );
            }
        }
    }

    /// `bar.red`, where `operands` name the barrier and perhaps count its threads.
    fn reduce(&mut self, scope: &Scope, node: &mut Node, operands: &str) {
        let condition = self.condition(scope, node);
        match self.pick(&["popc", "popc", "or", "and"]) {
            "popc" => emit!(node, "bar.red.popc.u32 {}, {operands}, {condition}", self.value()),
            operation => emit!(node, "bar.red.{operation}.pred %p0, {operands}, {condition}"),
        }
    }

    pub(super) fn named_barrier(&mut self, scope: &Scope, node: &mut Node) {
        self.spend(2);
        match self.below(8) {
            0 => {
                // The whole block, by a number in a register or by a count.
                let number = self.fresh("%t");
                emit!(node, "and.b32 {number}, {}, 1", self.uniform_value());
                let operands = self.pick(&[number, format!("1, {}", 32 * self.warps())]);
                self.exchange(scope, node, &operands, "0", &self.block_threads().to_string());
            }
            1 => self.divergent_barrier(scope, node),
            2..5 if self.warps() > 1 => self.produce_and_consume(scope, node),
            2..7 => self.groups_by_register(scope, node),
            _ => self.groups_by_branch(scope, node),
        }
    }

    /// Writes the thread's slot of `mail`, which only barriers and `mbarrier`s guard.
    pub(super) fn post(&mut self, node: &mut Node) {
        emit!(node, "mov.u32 %x, mail;; mad.lo.u32 %x, %thread, 4, %x");
        emit!(node, "st.shared.b32 [%x], {}", self.value());
    }

    /// Reads the slot of one of `count` threads from thread `first`.
    pub(super) fn collect(&mut self, node: &mut Node, first: &str, count: &str) {
        let to = self.value();
        let step = self.pick(&[1, 5, 32, 33]);
        emit!(
            node,
            "add.u32 %y, %thread, {step};; rem.u32 %y, %y, {count};; add.u32 %y, %y, {first}
             mov.u32 %x, mail;; mad.lo.u32 %x, %y, 4, %x
             ld.shared.b32 %y, [%x];; mad.lo.u32 {to}, {to}, 3, %y"
        );
    }

    /// A few statements for whole warps, which have taken another way than the rest of the block.
    pub(super) fn warp_work(&mut self, scope: &Scope, node: &mut Node) {
        if scope.depth < 4 && self.chance(60) {
            let inner = scope.inside(Level::Lanes("0xffffffff".to_owned()));
            node.body(self.statements(&inner, 2));
        }
    }

    /// The `count` threads from `first` swap mail, at the barrier that `operands` name.
    fn exchange(
        &mut self,
        scope: &Scope,
        node: &mut Node,
        operands: &str,
        first: &str,
        count: &str,
    ) {
        self.post(node);
        emit!(node, "{} {operands}", self.pick(&["bar.sync", "barrier.sync"]));
        self.collect(node, first, count);
        self.warp_work(scope, node);
        if self.chance(40) {
            self.reduce(scope, node, operands);
        } else {
            emit!(node, "bar.sync {operands}");
        }
    }

    /// All groups run the same instructions, with their barrier and its count in registers.
    fn groups_by_register(&mut self, scope: &Scope, node: &mut Node) {
        let [number, first, count, rounded] = self.several("%t");
        let size = 32 * self.teams.group_size;
        let threads = self.block_threads();
        emit!(
            node,
            "div.u32 %x, %thread, {size};; add.u32 {number}, %x, {FIRST_GROUP}
             mul.lo.u32 {first}, %x, {size}
             sub.u32 {count}, {threads}, {first};; min.u32 {count}, {count}, {size}
             add.u32 %x, {count}, 31;; and.b32 {rounded}, %x, -32"
        );
        let groups_are_equal = self.warps().is_multiple_of(self.teams.group_size);
        let rounded = if groups_are_equal && self.chance(60) { size.to_string() } else { rounded };
        self.exchange(scope, node, &format!("{number}, {rounded}"), &first, &count);
    }

    /// One or two groups have code of their own, with constant operands. The others go on.
    fn groups_by_branch(&mut self, scope: &Scope, node: &mut Node) {
        let size = 32 * self.teams.group_size;
        for _ in 0..=self.below(2) {
            let group = self.below(self.block_threads().div_ceil(size));
            let first = group * size;
            let count = size.min(self.block_threads() - first);
            let end = self.fresh("L");
            emit!(
                node,
                "sub.u32 %x, %thread, {first};; setp.ge.u32 %q, %x, {size};; @%q bra {end}"
            );
            let operands = format!("{}, {}", FIRST_GROUP + group, count.next_multiple_of(32));
            self.exchange(scope, node, &operands, &first.to_string(), &count.to_string());
            emit!(node, "{end}:");
        }
    }

    /// Lanes come to one barrier from both sides of a branch, which `barrier.sync` allows.
    fn divergent_barrier(&mut self, scope: &Scope, node: &mut Node) {
        let [otherwise, end] = self.several("L");
        let condition = self.condition(scope, node);
        emit!(node, "@{condition} bra {otherwise}");
        self.post(node);
        emit!(node, "barrier.sync 1;; bra {end};; {otherwise}:");
        self.post(node);
        emit!(node, "barrier.sync 1;; {end}:");
        self.collect(node, "0", &self.block_threads().to_string());
        emit!(node, "barrier.sync 0");
    }

    /// Producers fill their slots and consumers read them, for a few rounds.
    fn produce_and_consume(&mut self, scope: &Scope, node: &mut Node) {
        let [produce, consume, end] = self.several("L");
        let round = self.fresh("%t");
        let rounds = 1 + self.below(3);
        let first = 32 * self.teams.producers.start;
        let count = self.block_threads().min(32 * self.teams.producers.end) - first;
        let threads = 32 * self.warps();
        let [full, empty] = [FULL, EMPTY].map(|number| {
            let register = self.fresh("%t");
            // It is always `number`, but not as a constant.
            emit!(
                node,
                "shr.u32 %x, %u2, 28;; max.u32 %x, %x, 16;; sub.u32 {register}, %x, {}",
                16 - number
            );
            if self.chance(30) { register } else { number.to_string() }
        });
        let next_round = format!("add.u32 {round}, {round}, 1;; setp.lt.u32 %q, {round}, {rounds}");

        emit!(node, "mov.u32 {round}, 0;; sub.u32 %x, %thread, {first}");
        emit!(node, "setp.ge.u32 %q, %x, {count};; @%q bra {consume};; {produce}:");
        self.post(node);
        emit!(node, "bar.arrive {full}, {threads}");
        self.warp_work(scope, node);
        emit!(node, "bar.sync {empty}, {threads};; {next_round};; @%q bra {produce};; bra {end}");

        emit!(node, "{consume}:;; bar.sync {full}, {threads}");
        self.collect(node, &first.to_string(), &count.to_string());
        emit!(node, "bar.arrive {empty}, {threads}");
        self.warp_work(scope, node);
        emit!(node, "{next_round};; @%q bra {consume};; {end}:");
    }
}
