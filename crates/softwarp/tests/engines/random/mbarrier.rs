//! `mbarrier` objects, and the asynchronous copies that may signal them.

use super::memory::INPUT_WORDS;
use super::{Generator, Node, Scope, emit};

impl Generator {
    /// Copies from the input to the thread's own shared slots, and waits for that.
    pub(super) fn copy_async(&mut self, scope: &Scope, node: &mut Node) {
        self.spend(1);
        let bytes = self.pick(&[4, 8, 16, 16]);
        let offset = bytes * self.below(16 / bytes);
        let record = self.copy_from_input(scope, node, "records", 16, offset, bytes);
        match self.below(3) {
            0 => emit!(node, "cp.async.wait_all"),
            1 => emit!(node, "cp.async.commit_group;; cp.async.wait_group 0"),
            _ => {
                // The first copy is read while a second may still be in flight.
                emit!(node, "cp.async.commit_group");
                self.copy_from_input(scope, node, "row", 4, 0, 4);
                emit!(node, "cp.async.commit_group;; cp.async.wait_group 1");
            }
        }
        let to = self.value();
        emit!(
            node,
            "ld.shared.b32 %x, [{record}];; xor.b32 {to}, {to}, %x;; cp.async.wait_group 0"
        );
    }

    /// Starts a copy to `offset` in the thread's slot of `array`, and gives the address there.
    fn copy_from_input(
        &mut self,
        scope: &Scope,
        node: &mut Node,
        array: &str,
        slot_bytes: u32,
        offset: u32,
        bytes: u32,
    ) -> String {
        let index = self.index(scope, node, 4 * INPUT_WORDS / bytes);
        let from = self.address(node, "%input", &index, bytes);
        let to = self.fresh("%t");
        emit!(node, "mov.u32 {to}, {array};; mad.lo.u32 {to}, %thread, {slot_bytes}, {to}");
        let to = format!("{to}+{offset}");
        // What the source's size leaves out is filled with zeros.
        let source_size = match self.below(5) {
            0 => format!(", {}", self.condition(scope, node)),
            1 => {
                emit!(node, "rem.u32 %y, {}, {}", self.source(scope), bytes + 1);
                ", %y".to_owned()
            }
            _ => String::new(),
        };
        let cache = if bytes == 16 { self.pick(&["ca", "cg"]) } else { "ca" };
        emit!(node, "cp.async.{cache}.shared.global [{to}], [{from}], {bytes}{source_size}");
        to
    }

    /// Sets up the objects `full` and `empty`, passes mail under them, and invalidates them.
    pub(super) fn mbarrier(&mut self, scope: &Scope, node: &mut Node) {
        self.spend(5);
        let threads = self.block_threads();
        // Mostly whole warps have one role. Otherwise the lanes of one warp wait for each other.
        let split = match self.below(10) {
            _ if threads == 1 => None,
            0..3 => None,
            3..9 if threads > 32 => Some(32 * (1 + self.below(self.warps() - 1))),
            _ => Some(1 + self.below(threads - 1)),
        };
        let producers = match split {
            None => 0..threads,
            Some(split) if self.chance(50) => 0..split,
            Some(split) => split..threads,
        };
        let count = producers.len() as u32;
        let consumers = if split.is_some() { threads - count } else { threads };
        emit!(
            node,
            "setp.eq.u32 %q, %thread, 0
             @%q mbarrier.init.shared.b64 [full], {count}
             @%q mbarrier.init.shared.b64 [empty], {consumers}
             bar.sync 0"
        );
        match split {
            Some(_) => self.pipeline(scope, node, producers.start, count),
            None => self.split_barrier(scope, node),
        }
        emit!(
            node,
            "bar.sync 0;; setp.eq.u32 %q, %thread, 0
             @%q mbarrier.inval.shared.b64 [full]
             @%q mbarrier.inval.shared.b64 [empty]"
        );
    }

    /// Every thread arrives, does something else, and waits with the state that it was given.
    fn split_barrier(&mut self, scope: &Scope, node: &mut Node) {
        let again = self.fresh("L");
        let round = self.fresh("%t");
        let state = self.fresh("%a");
        emit!(node, "mov.u32 {round}, 0;; {again}:");
        self.post(node);
        self.arrive(node, "full", &state);
        self.warp_work(scope, node);
        self.wait(node, "full", "", &state);
        self.collect(node, "0", &self.block_threads().to_string());
        self.arrive(node, "empty", &state);
        self.wait(node, "empty", "", &state);
        let rounds = 1 + self.below(3);
        emit!(node, "add.u32 {round}, {round}, 1;; setp.lt.u32 %q, {round}, {rounds}");
        emit!(node, "@%q bra {again}");
    }

    /// The `count` threads from `first` produce and the others consume, waiting by parity.
    fn pipeline(&mut self, scope: &Scope, node: &mut Node, first: u32, count: u32) {
        let [produce, consume, end] = self.several("L");
        let [round, parity] = self.several("%t");
        let state = self.fresh("%a");
        let rounds = 1 + self.below(4);
        let next_round = format!("add.u32 {round}, {round}, 1;; setp.lt.u32 %q, {round}, {rounds}");
        emit!(node, "mov.u32 {round}, 0;; sub.u32 %x, %thread, {first}");
        emit!(node, "setp.ge.u32 %q, %x, {count};; @%q bra {consume}");

        // On a fresh object, a wait for parity 1 ends at once.
        emit!(node, "{produce}:;; not.b32 %x, {round};; and.b32 {parity}, %x, 1");
        self.wait(node, "empty", ".parity", &parity);
        if self.chance(35) {
            self.copy_from_input(scope, node, "mail", 4, 0, 4);
            if self.chance(50) {
                emit!(node, "cp.async.mbarrier.arrive.noinc.shared.b64 [full]");
            } else {
                emit!(node, "cp.async.mbarrier.arrive.shared.b64 [full]");
                self.arrive(node, "full", &state);
            }
        } else {
            self.post(node);
            self.arrive(node, "full", &state);
        }
        emit!(node, "{next_round};; @%q bra {produce};; cp.async.wait_all;; bra {end}");

        emit!(node, "{consume}:;; and.b32 {parity}, {round}, 1");
        self.wait(node, "full", ".parity", &parity);
        self.collect(node, &first.to_string(), &count.to_string());
        self.arrive(node, "empty", &state);
        if first.is_multiple_of(32) && (first > 0 || count.is_multiple_of(32)) {
            self.warp_work(scope, node);
        }
        emit!(node, "{next_round};; @%q bra {consume};; {end}:");
    }

    /// One arrival, at times with a transaction that the thread then completes itself.
    fn arrive(&mut self, node: &mut Node, object: &str, state: &str) {
        let complete = format!("mbarrier.complete_tx.relaxed.cta.shared.b64 [{object}], 16");
        match self.below(6) {
            0 => emit!(
                node,
                "mbarrier.arrive.expect_tx.shared.b64 {state}, [{object}], 16;; {complete}"
            ),
            1 => emit!(
                node,
                "mbarrier.expect_tx.relaxed.cta.shared.b64 [{object}], 16
                 mbarrier.arrive.shared.b64 {state}, [{object}];; {complete}"
            ),
            2 => emit!(node, "cvta.shared.u64 %z, {object};; mbarrier.arrive.b64 {state}, [%z]"),
            _ => emit!(node, "mbarrier.arrive.shared.b64 {state}, [{object}]"),
        }
    }

    /// Spins until a phase is over, in one of the shapes that libraries give the loop.
    pub(super) fn wait(&mut self, node: &mut Node, object: &str, parity: &str, phase: &str) {
        let [again, done] = self.several("L");
        let (operation, time_limit) =
            self.pick(&[("test_wait", ""), ("try_wait", ""), ("try_wait", ", 100")]);
        emit!(node, "{again}:");
        emit!(node, "mbarrier.{operation}{parity}.shared.b64 %q, [{object}], {phase}{time_limit}");
        match self.below(4) {
            0 => emit!(node, "@%q bra {done};; nanosleep.u32 20;; bra {again};; {done}:"),
            1 => emit!(node, "selp.b32 %x, 1, 0, %q;; setp.eq.u32 %q, %x, 0;; @%q bra {again}"),
            _ => emit!(node, "@!%q bra {again}"),
        }
    }
}
