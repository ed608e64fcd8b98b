//! Clusters: blocks that pass mail through each other's shared memory.
//!
//! Each statement starts and ends with the cluster's barrier. So every peer has started and is
//! still there when it is touched, and the block's own uses of `mail` are ordered with the others'.

use super::{Generator, Node, Scope, emit};

/// A shape of cluster that divides `grid`: all of it, or all of it along one axis.
pub(super) fn draw_shape(random: &mut fastrand::Rng, grid: [u32; 3]) -> [u32; 3] {
    let flattened = random.usize(..6);
    std::array::from_fn(|axis| if axis == flattened { 1 } else { grid[axis] })
}

impl Generator {
    pub(super) fn cluster_exchange(&mut self, scope: &Scope, node: &mut Node) {
        self.spend(3);
        let again = self.fresh("L");
        let [round, next] = self.several("%t");
        emit!(
            node,
            "mov.u32 %x, %cluster_ctarank;; mov.u32 %y, %cluster_nctarank
             add.u32 %x, %x, 1;; rem.u32 {next}, %x, %y;; mov.u32 {round}, 0"
        );
        self.cluster_barrier(scope, node);
        emit!(node, "{again}:");
        match self.below(4) {
            0 => self.read_from_peers(scope, node),
            1 => self.add_to_peers(scope, node),
            2 => {
                let (space, address) = self.peer_address(node, "%thread", &next);
                emit!(node, "st{space}.b32 [{address}], {}", self.value());
                self.cluster_barrier(scope, node);
                self.collect(node, "0", &self.block_threads().to_string());
            }
            _ => self.signal_peer(scope, node, &next),
        }
        self.cluster_barrier(scope, node);
        let rounds = 1 + self.below(3);
        emit!(node, "add.u32 {round}, {round}, 1;; setp.lt.u32 %q, {round}, {rounds}");
        emit!(node, "@%q bra {again}");
    }

    /// At times with other work between arriving and waiting.
    fn cluster_barrier(&mut self, scope: &Scope, node: &mut Node) {
        emit!(node, "barrier.cluster.arrive");
        if self.chance(30) {
            self.integer(scope, node);
        }
        emit!(node, "barrier.cluster.wait");
    }

    /// A word of a peer's mail: a state space, which is empty for generic, and an address there.
    fn peer_address(&mut self, node: &mut Node, index: &str, rank: &str) -> (&'static str, String) {
        if self.chance(60) {
            let address = self.fresh("%t");
            emit!(node, "mov.u32 %x, mail;; mad.lo.u32 %x, {index}, 4, %x");
            emit!(node, "mapa.shared::cluster.u32 {address}, %x, {rank}");
            return (".shared::cluster", address);
        }
        let address = self.fresh("%a");
        emit!(node, "cvta.shared.u64 %z, mail;; mad.wide.u32 %z, {index}, 4, %z");
        emit!(node, "mapa.u64 {address}, %z, {rank}");
        ("", address)
    }

    /// The address of any word of the mail of any block, which may differ from lane to lane.
    fn any_mail(&mut self, scope: &Scope, node: &mut Node) -> (&'static str, String) {
        let rank = self.fresh("%t");
        emit!(node, "mov.u32 %y, %cluster_nctarank;; rem.u32 {rank}, {}, %y", self.source(scope));
        let index = self.index(scope, node, self.block_threads());
        self.peer_address(node, &index, &rank)
    }

    fn read_from_peers(&mut self, scope: &Scope, node: &mut Node) {
        self.post(node);
        self.cluster_barrier(scope, node);
        let (space, address) = self.any_mail(scope, node);
        let to = self.value();
        emit!(node, "ld{space}.b32 %y, [{address}];; mad.lo.u32 {to}, {to}, 3, %y");
    }

    fn add_to_peers(&mut self, scope: &Scope, node: &mut Node) {
        self.post(node);
        self.cluster_barrier(scope, node);
        let (space, address) = self.any_mail(scope, node);
        let operation = self.pick(&["add.u32", "max.s32", "xor.b32"]);
        emit!(node, "red.cluster{space}.{operation} [{address}], {}", self.value());
        self.cluster_barrier(scope, node);
        self.collect(node, "0", &self.block_threads().to_string());
    }

    /// Fills the next block's mail, which learns of that through its `mbarrier`.
    fn signal_peer(&mut self, scope: &Scope, node: &mut Node, next: &str) {
        let threads = self.block_threads();
        let counts_bytes = self.chance(50);
        let arrivals = if counts_bytes { 1 } else { threads };
        emit!(node, "setp.eq.u32 %q, %thread, 0;; @%q mbarrier.init.shared.b64 [full], {arrivals}");
        self.cluster_barrier(scope, node);

        let [mail, full] = self.several("%t");
        let value = self.value();
        emit!(
            node,
            "mov.u32 %x, mail;; mad.lo.u32 %x, %thread, 4, %x
             mapa.shared::cluster.u32 {mail}, %x, {next}
             mapa.shared::cluster.u32 {full}, full, {next}"
        );
        if counts_bytes {
            emit!(
                node,
                "setp.eq.u32 %q, %thread, 0
                 @%q mbarrier.arrive.expect_tx.shared.b64 _, [full], {}
                 st.async.shared::cluster.mbarrier::complete_tx::bytes.b32 [{mail}], {value}, [{full}]",
                4 * threads
            );
        } else {
            emit!(
                node,
                "st.shared::cluster.b32 [{mail}], {value}
                 mbarrier.arrive.release.cluster.shared::cluster.b64 _, [{full}]"
            );
        }
        self.wait(node, "full", ".parity.acquire.cluster", "0");
        self.collect(node, "0", &threads.to_string());
        emit!(
            node,
            "bar.sync 0;; setp.eq.u32 %q, %thread, 0;; @%q mbarrier.inval.shared.b64 [full]"
        );
    }
}
