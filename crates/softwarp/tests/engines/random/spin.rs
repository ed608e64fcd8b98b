//! Loops that wait for another lane, warp or block, and poll by every kind of instruction.
//!
//! Each lock and each relay has a slot of 16 bytes: the word that is polled (8), the next ticket
//! (4), and the data that it guards (4). The data is always in `totals`, where it is compared.

use super::{Generator, Level, Node, Scope, emit};

const SLOT_BYTES: u32 = 16;
const NEXT_TICKET: u32 = 8;
const DATA: u32 = 12;
/// The start of `totals` belongs to the commuting atomics.
const FIRST_GLOBAL_SLOT: u32 = 512;

/// Atomics that read a word and leave it as it is, each with its operands.
const READING_ATOMICS: [(&str, &str); 7] = [
    ("add.u32", "0"),
    ("or.b32", "0"),
    ("xor.b32", "0"),
    ("and.b32", "0xffffffff"),
    ("max.u32", "0"),
    ("min.u32", "0xffffffff"),
    ("cas.b32", "0xffffffff, 0"),
];

/// Test-and-set: atomics that give 0 only to the thread that takes the lock.
const TAKING_ATOMICS: [(&str, &str); 4] =
    [("cas.b32", "0, 1"), ("exch.b32", "1"), ("or.b32", "1"), ("max.u32", "1")];

/// Semaphores: an atomic that raises a count, and the one that undoes it.
const COUNTING_ATOMICS: [[(&str, &str); 2]; 4] = [
    [("add.u32", "1"), ("add.u32", "-1")],
    [("add.u64", "1"), ("add.u64", "-1")],
    [("inc.u32", "0xffff"), ("dec.u32", "0xffff")],
    [("add.f32", "0f3f800000"), ("add.f32", "0fbf800000")],
];

/// The threads that share one slot.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Span {
    Warp,
    Block,
    Grid,
}

/// The slots that the kernel uses. Statements with one protocol share theirs.
#[derive(Default)]
pub(super) struct Signals {
    /// Each protocol's name, with where its slots start in global and in shared memory.
    protocols: Vec<(String, u32, u32)>,
    global_bytes: u32,
    pub(super) shared_bytes: u32,
}

impl Signals {
    /// The size of `totals`.
    pub(super) fn total_words(&self) -> u32 {
        (FIRST_GLOBAL_SLOT + self.global_bytes) / 4
    }
}

/// A thread's view of its slot.
struct Slot {
    /// The state space of the polled word; empty if generic.
    space: &'static str,
    scope: &'static str,
    word: String,
    data: String,
}

impl Slot {
    /// An atomic on the word, whose result goes to `%x`, or to `%z` if it has 64 bits.
    fn atomic(&self, order: &str, (operation, operands): (&str, &str)) -> String {
        let Self { space, scope, word, .. } = self;
        let result = if operation.ends_with("64") { "%z" } else { "%x" };
        format!("atom.{order}.{scope}{space}.{operation} {result}, [{word}], {operands}")
    }

    fn store(&self, order: &str, value: &str) -> String {
        let Self { space, scope, word, .. } = self;
        format!("st.{order}.{scope}{space}.b32 [{word}], {value}")
    }
}

/// How a relay's threads take their turns.
struct Relay {
    slot: Slot,
    /// The register with this thread's place in the order.
    rank: String,
    ranks: u32,
    /// Whether polls may add to the word's high bits for a moment, so that no store may replace it.
    is_additive: bool,
}

impl Generator {
    fn slot(&mut self, node: &mut Node, protocol: &str, span: Span) -> Slot {
        // Shared words are cleared before the kernel's first barrier.
        let in_shared = span != Span::Grid && self.features.barriers && self.chance(60);
        let name = format!("{protocol} {span:?} {in_shared}");
        let per_block = if span == Span::Warp { self.warps() } else { 1 };
        let blocks = if span == Span::Grid { 1 } else { self.blocks() };
        let signals = &mut self.signals;
        if signals.protocols.iter().all(|(known, ..)| *known != name) {
            let global = FIRST_GLOBAL_SLOT + signals.global_bytes;
            signals.protocols.push((name.clone(), global, signals.shared_bytes));
            signals.global_bytes += SLOT_BYTES * per_block * blocks;
            signals.shared_bytes += if in_shared { SLOT_BYTES * per_block } else { 0 };
        }
        let &(_, global, shared) =
            signals.protocols.iter().find(|(known, ..)| *known == name).unwrap();

        let [data, word] = self.several("%a");
        let block = if span == Span::Grid { "0" } else { "%block" };
        match span {
            Span::Warp => emit!(node, "shr.u32 %y, %thread, 5"),
            _ => emit!(node, "mov.u32 %y, 0"),
        }
        emit!(
            node,
            "mad.lo.u32 %x, {block}, {per_block}, %y;; mad.wide.u32 {data}, %x, {SLOT_BYTES}, \
             %totals
             add.s64 {data}, {data}, {global}"
        );
        let is_generic = self.chance(30);
        if in_shared {
            emit!(node, "{}.u64 {word}, signals", if is_generic { "cvta.shared" } else { "mov" });
            emit!(node, "mad.wide.u32 {word}, %y, {SLOT_BYTES}, {word}");
            emit!(node, "add.s64 {word}, {word}, {shared}");
        } else {
            emit!(node, "mov.b64 {word}, {data}");
        }
        Slot {
            space: match (is_generic, in_shared) {
                (true, _) => "",
                (false, true) => ".shared",
                (false, false) => ".global",
            },
            scope: if span == Span::Grid { "gpu" } else { self.pick(&["cta", "gpu"]) },
            word,
            data: format!("{data}+{DATA}"),
        }
    }

    /// The order of an instruction that must acquire or release, and the fence that it then needs.
    fn ordering(&mut self, slot: &Slot, order: &'static str) -> (&'static str, String) {
        match self.chance(60) {
            true => (order, String::new()),
            false => ("relaxed", self.fence(slot)),
        }
    }

    fn fence(&mut self, slot: &Slot) -> String {
        self.pick(&[format!("fence.acq_rel.{}", slot.scope), "membar.gl".to_owned()])
    }

    /// Reads the word into `%x`, and gives the fence that makes the last such read an acquire.
    fn poll(&mut self, node: &mut Node, slot: &Slot, is_additive: bool) -> String {
        let Slot { space, scope, word, .. } = slot;
        let (order, fence) = self.ordering(slot, "acquire");
        match self.below(10) {
            0..5 if is_additive => {
                emit!(node, "{}", slot.atomic(order, ("add.u32", "256")));
                emit!(node, "red.relaxed.{scope}{space}.add.u32 [{word}], -256");
            }
            0 | 1 => {
                emit!(node, "ld.volatile{space}.b32 %x, [{word}]");
                return self.fence(slot);
            }
            2..6 => emit!(node, "ld.{order}.{scope}{space}.b32 %x, [{word}]"),
            _ => emit!(node, "{}", slot.atomic(order, self.pick(&READING_ATOMICS))),
        }
        if is_additive {
            emit!(node, "and.b32 %x, %x, 255");
        }
        fence
    }

    /// What a loop does between polls. Some of it looks like progress, and none of it is.
    fn idle(&mut self, node: &mut Node) {
        match self.below(9) {
            0 | 1 => emit!(node, "nanosleep.u32 {}", self.pick(&[0, 20])),
            2 => emit!(node, "red.global.add.u32 [noise], 1"),
            3 => emit!(node, "atom.global.inc.u32 %y, [noise], 1000"),
            4 => {
                emit!(node, "add.u32 %spins, %spins, 1;; st.relaxed.gpu.global.b32 [noise], %spins")
            }
            _ => {}
        }
    }

    /// Spins until the word equals `wanted`, and acquires it.
    fn wait_until(&mut self, node: &mut Node, slot: &Slot, wanted: &str, is_additive: bool) {
        let [again, done] = self.several("L");
        emit!(node, "{again}:");
        let fence = self.poll(node, slot, is_additive);
        emit!(node, "setp.eq.u32 %q, %x, {wanted};; @%q bra {done}");
        self.idle(node);
        emit!(node, "bra {again};; {done}:;; {fence}");
    }

    /// Some lanes add to a total without an atomic add: under a lock, or by compare-and-swap.
    pub(super) fn lock(&mut self, scope: &Scope, node: &mut Node) {
        self.spend(2);
        let end = self.fresh("L");
        let value = self.source(scope);
        let kind = self.below(10);
        // The threads that contend are those whose numbers have none of some bits. Tickets are slow
        // with many. A semaphore can livelock with more than two, unless they run in lockstep.
        let (span, thread, bits) = match kind {
            0..5 => self.pick(&[(Span::Grid, "%thread", 15), (Span::Block, "%thread", 7)]),
            5 | 6 => self.pick(&[(Span::Grid, "%thread", !1), (Span::Block, "%thread", 0x5e)]),
            _ => self.pick(&[
                (Span::Warp, "%lane", 7),
                (Span::Block, "%thread", !32),
                (Span::Grid, "%global", !self.block_threads().next_power_of_two() as i32),
            ]),
        };
        emit!(node, "and.b32 %x, {thread}, {bits};; setp.ne.u32 %q, %x, 0;; @%q bra {end}");
        match kind {
            0 => self.compare_and_swap(node, span, &value),
            1..5 => self.test_and_set(node, span, &value),
            5 | 6 => self.ticket_lock(node, span, &value),
            _ => self.semaphore(node, span, &value),
        }
        emit!(node, "{end}:");
    }

    fn compare_and_swap(&mut self, node: &mut Node, span: Span, value: &str) {
        let Slot { data, .. } = self.slot(node, "compare and swap", span);
        let again = self.fresh("L");
        let old = self.fresh("%t");
        emit!(
            node,
            "{again}:;; ld.volatile.global.b32 {old}, [{data}];; add.u32 %y, {old}, {value}
             atom.global.cas.b32 %x, [{data}], {old}, %y
             setp.ne.u32 %q, %x, {old};; @%q bra {again}"
        );
    }

    fn test_and_set(&mut self, node: &mut Node, span: Span, value: &str) {
        let slot = self.slot(node, "test and set", span);
        let [again, failed, done] = self.several("L");
        let (order, acquire_fence) = self.ordering(&slot, "acquire");
        emit!(node, "{again}:");
        if self.chance(25) {
            self.wait_until(node, &slot, "0", false);
        }
        emit!(node, "{}", slot.atomic(order, self.pick(&TAKING_ATOMICS)));

        let (order, release_fence) = self.ordering(&slot, "release");
        let unlock = self.pick(&[slot.store(order, "0"), slot.atomic(order, ("and.b32", "0"))]);
        let section =
            format!("{acquire_fence};; {};; {release_fence};; {unlock}", add(&slot, value));
        if self.chance(60) {
            emit!(node, "setp.eq.u32 %q, %x, 0;; @%q bra {done}");
            self.idle(node);
            emit!(node, "bra {again};; {done}:;; {section}");
        } else {
            // As before Volta: the critical section is inside the loop.
            let waits = self.fresh("%q");
            emit!(node, "setp.ne.u32 {waits}, %x, 0;; @{waits} bra {failed};; {section}");
            emit!(node, "{failed}:;; @{waits} bra {again}");
        }
    }

    fn ticket_lock(&mut self, node: &mut Node, span: Span, value: &str) {
        let slot = self.slot(node, "ticket", span);
        let Slot { space, word, .. } = &slot;
        let ticket = self.fresh("%t");
        emit!(node, "atom{space}.add.u32 {ticket}, [{word}+{NEXT_TICKET}], 1");
        self.wait_until(node, &slot, &ticket, false);
        let (order, fence) = self.ordering(&slot, "release");
        emit!(node, "{};; {fence};; add.u32 %y, {ticket}, 1", add(&slot, value));
        emit!(node, "{}", slot.store(order, "%y"));
    }

    /// `while (atomicAdd(p, 1) != 0) atomicAdd(p, -1);`, in which every turn changes memory.
    fn semaphore(&mut self, node: &mut Node, span: Span, value: &str) {
        let [raise, undo] = self.pick(&COUNTING_ATOMICS);
        let slot = self.slot(node, raise.0, span);
        let [again, done] = self.several("L");
        let (order, fence) = self.ordering(&slot, "acquire");
        emit!(node, "{again}:;; {}", slot.atomic(order, raise));
        if raise.0.ends_with("64") {
            emit!(node, "cvt.u32.u64 %x, %z");
        }
        emit!(node, "setp.eq.u32 %q, %x, 0;; @%q bra {done};; {}", slot.atomic("relaxed", undo));
        self.idle(node);
        emit!(node, "bra {again};; {done}:;; {fence};; {}", add(&slot, value));
        let (order, fence) = self.ordering(&slot, "release");
        emit!(node, "{fence};; {}", slot.atomic(order, undo));
    }

    /// Lanes, warps or blocks take turns in a fixed order, at an update that does not commute.
    ///
    /// The word holds the rank whose turn it is. The last rank sets it back to 0, so it is ready
    /// for the next round or the next statement.
    pub(super) fn relay(&mut self, scope: &Scope, node: &mut Node) {
        self.spend(3);
        let span = match self.below(10) {
            0..5 if scope.depth == 0 && self.blocks() > 1 => Span::Grid,
            0..8 if self.warps() > 1 => Span::Block,
            _ => Span::Warp,
        };
        let [again, skip] = self.several("L");
        let [rank, round] = self.several("%t");
        let runs = self.fresh("%q");
        let threads = self.block_threads();
        let ranks = match span {
            Span::Warp => {
                // A last warp with too few lanes stays out.
                let ranks = threads.min(4);
                emit!(
                    node,
                    "mov.u32 {rank}, %lane;; sub.u32 %x, %thread, %lane
                     setp.le.u32 %q, %x, {};; setp.lt.and.u32 {runs}, %lane, {ranks}, %q",
                    threads - ranks
                );
                ranks
            }
            Span::Block => {
                emit!(node, "shr.u32 {rank}, %thread, 5;; setp.eq.u32 {runs}, %lane, 0");
                self.warps()
            }
            Span::Grid => {
                emit!(node, "mov.u32 {rank}, %block;; setp.eq.u32 {runs}, %thread, 0");
                self.blocks()
            }
        };
        let is_reversed = self.chance(60);
        if is_reversed {
            emit!(node, "sub.u32 {rank}, {}, {rank}", ranks - 1);
            self.cooperative |= span == Span::Grid;
        }
        let is_additive = self.chance(30);
        let slot = self.slot(node, &format!("relay {is_reversed} {is_additive}"), span);
        let relay = Relay { slot, rank, ranks, is_additive };

        emit!(node, "mov.u32 {round}, 0;; {again}:");
        let polls_together = match span {
            Span::Warp => false,
            Span::Block => self.chance(40),
            Span::Grid => self.features.barriers && self.chance(50),
        };
        if polls_together {
            self.wait_together(node, &relay, span);
            emit!(node, "@!{runs} bra {skip}");
            self.take_turn(scope, node, &relay);
        } else {
            emit!(node, "@!{runs} bra {skip}");
            if self.chance(35) {
                // Odd and even ranks wait for each other from the two sides of a branch.
                let even = self.fresh("L");
                emit!(
                    node,
                    "and.b32 %x, {}, 1;; setp.eq.u32 %q, %x, 0;; @%q bra {even}",
                    relay.rank
                );
                self.wait_alone(scope, node, &relay);
                emit!(node, "bra {skip};; {even}:");
            }
            self.wait_alone(scope, node, &relay);
        }
        let rounds = 1 + self.below(2);
        emit!(node, "{skip}:;; add.u32 {round}, {round}, 1;; setp.lt.u32 %q, {round}, {rounds}");
        emit!(node, "@%q bra {again}");
    }

    fn wait_alone(&mut self, scope: &Scope, node: &mut Node, relay: &Relay) {
        if scope.depth < 4 && self.chance(30) {
            node.body(self.statements(&scope.inside(Level::Thread), 2));
        }
        self.wait_until(node, &relay.slot, &relay.rank, relay.is_additive);
        self.take_turn(scope, node, relay);
    }

    /// A whole warp, or a whole block, leaves the loop at once, by a collective or a barrier.
    fn wait_together(&mut self, node: &mut Node, relay: &Relay, span: Span) {
        let [again, polled] = self.several("L");
        let rank = &relay.rank;
        emit!(node, "{again}:");
        self.idle(node);
        if span == Span::Grid {
            emit!(node, "mov.u32 %x, -1;; setp.ne.u32 %q, %thread, 0;; @%q bra {polled}");
        }
        let fence = self.poll(node, &relay.slot, relay.is_additive);
        emit!(node, "{polled}:;; setp.eq.u32 %q, %x, {rank}");
        match span {
            Span::Grid => emit!(node, "bar.red.or.pred %q, 0, %q"),
            _ if self.chance(60) => emit!(node, "vote.sync.all.pred %q, %q, 0xffffffff"),
            _ => emit!(
                node,
                "shfl.sync.idx.b32 %x, %x, 0, 31, 0xffffffff;; setp.eq.u32 %q, %x, {rank}"
            ),
        }
        emit!(node, "@!%q bra {again};; {fence}");
    }

    /// Updates the data, and passes the turn on.
    fn take_turn(&mut self, scope: &Scope, node: &mut Node, relay: &Relay) {
        let Relay { slot, rank, ranks, is_additive } = relay;
        let data = &slot.data;
        let to = self.value();
        let value = self.source(scope);
        let last = ranks - 1;
        let (order, fence) = self.ordering(slot, "release");
        emit!(
            node,
            "ld.global.b32 %x, [{data}];; mad.lo.u32 %x, %x, 31, {value}
             st.global.b32 [{data}], %x;; xor.b32 {to}, {to}, %x;; {fence}
             add.u32 %y, {rank}, 1;; setp.eq.u32 %q, {rank}, {last};; selp.b32 %y, 0, %y, %q"
        );
        match if *is_additive { 0 } else { self.below(5) } {
            0 => emit!(node, "sub.u32 %y, %y, {rank};; {}", slot.atomic(order, ("add.u32", "%y"))),
            1 => emit!(node, "{}", slot.atomic(order, ("exch.b32", "%y"))),
            2 => emit!(node, "{}", slot.atomic(order, ("inc.u32", &last.to_string()))),
            _ => emit!(node, "{}", slot.store(order, "%y")),
        }
    }
}

/// A critical section: adds `value` to the slot's data with a plain load and store.
fn add(Slot { data, .. }: &Slot, value: &str) -> String {
    format!("ld.global.b32 %x, [{data}];; add.u32 %x, %x, {value};; st.global.b32 [{data}], %x")
}
