//! Seeded random kernels, on which the engines must agree and the checker must find nothing.
//!
//! A kernel has no race, no undefined value and no endless loop, by construction:
//!
//! - a thread writes only its own slots, or adds to a total, under a lock or with an atomic that
//!   commutes and whose result is unused;
//! - it reads another thread's slot only where a barrier or a flag orders that with the writes;
//! - barriers, collectives and waits appear only where [`Level`] says who arrives;
//! - every index is brought into range where it is used, but for one stray access in some kernels;
//! - every loop has a counter of its own, or waits for a thread that is sure to come.
//!
//! So any statement can be deleted and the rest is still such a kernel, which is how a failure is
//! shrunk. Each kernel draws its own set of [`Features`] ("swarm testing", Groce and others, 2012),
//! since a barrier in every kernel would leave untested whatever the JIT does only without one.

mod arithmetic;
mod barriers;
mod cluster;
mod flow;
mod frame;
mod idle;
mod irregular;
mod mbarrier;
mod memory;
mod program;
mod spin;
mod stray;
mod sums;
mod warp;

use std::ops::Range;
use std::path::Path;

use self::program::{Node, Program, emit};
use self::spin::Signals;
use self::stray::Region;
use crate::filetest;
use crate::runner::Runner;

const GRIDS: [[u32; 3]; 6] = [[1, 1, 1], [2, 1, 1], [3, 1, 1], [5, 1, 1], [2, 2, 1], [1, 2, 2]];
#[rustfmt::skip]
const BLOCKS: [[u32; 3]; 22] = [
    [32, 1, 1], [64, 1, 1], [128, 1, 1], [256, 1, 1], [96, 1, 1],
    [1, 1, 1], [7, 1, 1], [33, 1, 1], [100, 1, 1],
    [16, 16, 1], [32, 4, 1], [8, 8, 1], [16, 3, 1], [64, 2, 1], [48, 2, 1],
    [5, 7, 1], [1, 40, 1], [2, 32, 1],
    [4, 4, 4], [8, 2, 3], [3, 5, 7], [1, 1, 36],
];

/// Runs the kernel of `seed`. A failure is shrunk and saved as a filetest.
pub fn check(seed: u64, runners: &[Runner]) -> Result<(), String> {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("random");
    let path = folder.join(format!("seed_{seed}.ptx"));
    let run = |program: &Program, runners: &[Runner]| {
        // Saved first, so that it is there if the process dies.
        let text = program.text();
        let _ = std::fs::create_dir_all(&folder).and_then(|()| std::fs::write(&path, &text));
        filetest::check(&path.display().to_string(), &text, runners)
    };
    let mut program = Generator::new(seed).program();
    let Err(failure) = run(&program, runners) else {
        let _ = std::fs::remove_file(&path);
        return Ok(());
    };
    // Each try at shrinking a hang would wait for the limit, and after a GPU's fault all tries
    // fail. A panic names no runner to shrink on.
    if ["time limit", "CUDA_ERROR", " panics"].iter().any(|part| failure.contains(part)) {
        return Err(failure);
    }
    // Shrinking needs only the reference and the runner that failed. `auto` uses the JIT's code.
    let failed = |runner: &str| failure.contains(&format!(": on {runner}"));
    let is_needed = |runner: &Runner| match runner {
        Runner::Interpreter => true,
        Runner::Jit => failed("Jit") || failed("Auto"),
        _ => failed(&format!("{runner:?}")),
    };
    let needed: Vec<_> = runners.iter().copied().filter(is_needed).collect();
    program.shrink(|smaller| run(smaller, &needed).is_err());
    run(&program, &needed)?;
    Err(format!("{failure}\nIt fails only at times."))
}

/// Writes the kernels that have no stray access to a folder.
pub fn write_legal(seeds: Range<u64>, folder: &Path) {
    std::fs::create_dir_all(folder).unwrap();
    for seed in seeds {
        let generator = Generator::new(seed);
        if generator.features.stray.is_none() {
            let path = folder.join(format!("seed_{seed}.ptx"));
            std::fs::write(path, generator.program().text()).unwrap();
        }
    }
}

/// Prints a line for each kernel, with a hash of its results.
pub fn print_digests(seeds: Range<u64>) {
    for seed in seeds {
        let text = Generator::new(seed).program().text();
        println!("{seed} {:016x}", filetest::digest("random.ptx", &text).unwrap());
    }
}

/// Checks that the first seeds have the rarer kinds of statement, and that most strays do fault.
pub fn check_coverage() -> Result<(), String> {
    const RARE: [&str; 12] = [
        "st.async",
        "red.cluster",
        "bar.arrive",
        "bar.red.and",
        "mbarrier.test_wait.parity",
        "mbarrier.try_wait.shared",
        "expect_tx",
        "cp.async.wait_group 1",
        "cp.async.mbarrier",
        "ldmatrix",
        "nanosleep",
        "cooperative",
    ];
    let texts: Vec<_> = (0..200).map(|seed| Generator::new(seed).program().text()).collect();
    if let Some(word) = RARE.iter().find(|&word| texts.iter().all(|text| !text.contains(word))) {
        return Err(format!("no kernel has `{word}`"));
    }
    let strays: Vec<_> = texts.iter().filter(|text| text.contains("// may fail:")).collect();
    let faults = |text: &&&String| {
        let must_fail = text.replace("// may fail:", "// fails:");
        filetest::check("stray.ptx", &must_fail, &[Runner::Interpreter]).is_ok()
    };
    match strays.iter().filter(faults).count() {
        count if 2 * count > strays.len() => Ok(()),
        count => Err(format!("only {count} of {} stray accesses fault", strays.len())),
    }
}

/// What one kernel may use.
#[derive(Clone, Copy)]
struct Features {
    barriers: bool,
    collectives: bool,
    shared: bool,
    local: bool,
    atomics: bool,
    floats: bool,
    calls: bool,
    recursion: bool,
    irreducible: bool,
    copies: bool,
    locks: bool,
    idle_strays: bool,
    /// The memory that one access leaves.
    stray: Option<Region>,
    exits: bool,
    /// Whether a thread that leaves early may still store its results.
    returns: bool,
    // These count on every thread, so they exclude exits.
    named_barriers: bool,
    mbarriers: bool,
    relays: bool,
    matrices: bool,
    clusters: bool,
}

impl Features {
    fn draw(random: &mut fastrand::Rng) -> Self {
        let region = Region::ALL[random.usize(..Region::ALL.len())];
        let mut chance = |percent| random.u32(..100) < percent;
        let stray = chance(20).then_some(region);
        let exits = chance(40);
        let named_barriers = !exits && chance(30);
        let mbarriers = !exits && chance(25);
        let matrices = !exits && chance(25);
        // A stray access ends the launch, at a moment that the peers need not agree on.
        let clusters = !exits && stray.is_none() && chance(35);
        let copies = chance(15);
        let barriers = named_barriers || mbarriers || clusters || chance(30);
        Self {
            barriers,
            collectives: chance(45),
            shared: barriers || matrices || copies || chance(30),
            local: chance(35),
            atomics: chance(40),
            floats: chance(50),
            // A callee's frame would lie where a stray local address expects the end, and a stray
            // store could change a recursive function's saved values.
            calls: stray != Some(Region::Local) && chance(35),
            recursion: stray.is_none() && chance(30),
            irreducible: chance(25),
            copies,
            locks: chance(18),
            idle_strays: chance(30),
            stray,
            exits,
            returns: exits && chance(50),
            named_barriers,
            mbarriers,
            relays: !exits && chance(30),
            matrices,
            clusters,
        }
    }

    /// Whether lanes may spin, after which the engines need not agree on which of them run
    /// together.
    fn spins(self) -> bool {
        self.locks || self.relays || self.mbarriers || self.clusters
    }

    /// Whether some threads may go round a barrier or a collective and work on. A GPU excuses them,
    /// but the checker reports it.
    fn skips_meetings(self) -> bool {
        self.returns && self.meets()
    }

    fn meets(self) -> bool {
        self.barriers || self.collectives
    }
}

/// Which threads are known to reach a statement together, apart from those that have exited.
#[derive(Clone, PartialEq)]
enum Level {
    Block,
    /// The lanes whose bits are in this operand.
    Lanes(String),
    Thread,
}

/// Where a statement stands.
#[derive(Clone)]
struct Scope {
    level: Level,
    /// How many statements and functions are around it. At 0, the whole grid runs it once.
    depth: u32,
    /// The labels of the `break`s and `continue`s that may be taken from here.
    jumps: Vec<String>,
    /// The counters of the loops around it; each is below [`flow::MAX_TRIPS`].
    counters: Vec<String>,
}

/// A function that later ones may call.
struct Callee {
    name: String,
    /// Whether the whole block must call it together.
    needs_block: bool,
}

struct Generator {
    seed: u64,
    random: fastrand::Rng,
    features: Features,
    grid: [u32; 3],
    block: [u32; 3],
    cluster: Option<[u32; 3]>,
    /// Fixed for the kernel, so that each named barrier is always for the same warps.
    teams: barriers::Teams,
    signals: Signals,
    /// Whether a block may wait for a later one.
    cooperative: bool,
    callees: Vec<Callee>,
    /// How many more statements the current function may get.
    budget: u32,
    /// Where a thread goes to leave the current function early, if it may.
    way_out: Option<&'static str>,
    /// The stray access, from when the kernel's own body begins until it has its place.
    unplaced_stray: Option<Region>,
    /// How many temporary registers and labels have been named.
    names: u32,
}

impl Generator {
    fn new(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let features = Features::draw(&mut random);
        // Only in a grid of one can a stray access do without a guard that names its block.
        let is_single = features.stray.is_some() && random.bool();
        let grid = if is_single { GRIDS[0] } else { GRIDS[random.usize(..GRIDS.len())] };
        let block = BLOCKS[random.usize(..BLOCKS.len())];
        let teams = barriers::Teams::draw(&mut random, block.iter().product::<u32>().div_ceil(32));
        let cluster = features.clusters.then(|| cluster::draw_shape(&mut random, grid));
        Self {
            seed,
            random,
            features,
            grid,
            block,
            cluster,
            teams,
            signals: Signals::default(),
            cooperative: false,
            callees: Vec::new(),
            budget: 0,
            way_out: None,
            unplaced_stray: None,
            names: 0,
        }
    }

    fn below(&mut self, bound: u32) -> u32 {
        self.random.u32(..bound)
    }

    fn chance(&mut self, percent: u32) -> bool {
        self.below(100) < percent
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len() as u32) as usize].clone()
    }

    /// A new name: `%t` for 32 bits, `%a` for 64, `%q` for a predicate, `L` for a label.
    fn fresh(&mut self, prefix: &str) -> String {
        self.names += 1;
        format!("{prefix}{}", self.names - 1)
    }

    /// Several new names.
    fn several<const N: usize>(&mut self, prefix: &str) -> [String; N] {
        std::array::from_fn(|_| self.fresh(prefix))
    }

    fn block_threads(&self) -> u32 {
        self.block.iter().product()
    }

    fn warps(&self) -> u32 {
        self.block_threads().div_ceil(32)
    }

    fn blocks(&self) -> u32 {
        self.grid.iter().product()
    }

    fn grid_threads(&self) -> u32 {
        self.block_threads() * self.blocks()
    }

    /// Up to `most` statements.
    fn statements(&mut self, scope: &Scope, most: u32) -> Vec<Node> {
        let mut body = Vec::new();
        for _ in 0..=self.below(most) {
            if self.budget > 0 {
                self.budget -= 1;
                body.push(self.statement(scope));
            }
        }
        body
    }

    /// Charges for a statement that is as long as `statements` others, so kernels keep their size.
    fn spend(&mut self, statements: u32) {
        self.budget = self.budget.saturating_sub(statements);
    }

    fn statement(&mut self, scope: &Scope) -> Node {
        type Maker = fn(&mut Generator, &Scope, &mut Node);
        let features = self.features;
        let nests = scope.depth < 4;
        let together = scope.level == Level::Block;
        let has_whole_warps = self.block_threads().is_multiple_of(32);
        let loops = nests && scope.counters.len() < 3;
        let strays = self.unplaced_stray.is_some() && (together || !features.spins());
        // Each with its weight, and whether it may stand here.
        let makers: &[(u32, bool, Maker)] = &[
            (16, true, Self::integer),
            (4, true, Self::wide),
            (3, true, Self::predicate),
            (10, features.floats, Self::float),
            (3, together, Self::uniform),
            (12, true, Self::load_input),
            (12, true, Self::own_memory),
            (4, true, Self::load_fields),
            (3, true, Self::store_fields),
            (4, loops, Self::walk),
            (5, features.atomics, Self::atomic),
            (6, features.copies, Self::copy_async),
            (6, features.idle_strays, Self::idle_stray),
            (8, strays, Self::stray),
            (4, features.locks, Self::lock),
            (12, nests, Self::branch),
            (2, nests, Self::short_circuit),
            (2, nests, Self::switch),
            (9, loops, Self::counted_loop),
            (4, loops && features.irreducible, Self::two_entry_loop),
            (10, !scope.jumps.is_empty(), Self::jump),
            (3, features.exits, Self::leave),
            (6, !self.callees.is_empty() && scope.counters.len() < 2, Self::call),
            (14, features.barriers && together, Self::barrier),
            (36, features.named_barriers && together, Self::named_barrier),
            (24, features.mbarriers && together, Self::mbarrier),
            (30, features.clusters && scope.depth == 0, Self::cluster_exchange),
            (24, features.relays && together, Self::relay),
            (28, features.matrices && together, Self::matrices),
            (20, features.matrices && together && has_whole_warps, Self::tile_of_sums),
            (14, features.collectives && scope.level != Level::Thread, Self::collective),
            (3, features.collectives && features.shared && together, Self::warp_exchange),
        ];
        let mut tickets = Vec::new();
        for &(weight, is_allowed, maker) in makers {
            if is_allowed {
                tickets.extend(std::iter::repeat_n(maker, weight as usize));
            }
        }
        let mut node = Node::default();
        self.pick(&tickets)(self, scope, &mut node);
        node
    }
}
