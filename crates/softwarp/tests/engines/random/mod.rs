//! Seeded random kernels, on which the engines must agree.
//!
//! A kernel has no race, no undefined value and no endless loop, by construction:
//!
//! - a thread writes only its own slots, or adds to a total with an atomic that commutes and whose result is unused;
//! - it reads another thread's slot only between two barriers;
//! - barriers and collectives appear only where [`Level`] says who arrives;
//! - every index is brought into range where it is used, and every loop has a counter of its own.
//!
//! So any statement can be deleted and the rest is still such a kernel, which is how a failure is shrunk. Each kernel
//! draws its own set of [`Features`] ("swarm testing", Groce and others, 2012), since a barrier in every kernel would
//! leave untested whatever the JIT does only without one.

mod arithmetic;
mod flow;
mod frame;
mod memory;
mod sync;

use std::fmt::Write;
use std::path::Path;

use crate::{Runner, filetest};

/// Runs the kernel of `seed`. A failure is shrunk and saved as a filetest.
pub fn check(seed: u64, runners: &[Runner]) -> Result<(), String> {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("random");
    let path = folder.join(format!("seed_{seed}.ptx"));
    let run = |program: &Program| {
        // Saved first, so that it is there if the process dies.
        let text = program.text();
        let _ = std::fs::create_dir_all(&folder).and_then(|()| std::fs::write(&path, &text));
        filetest::check(&path.display().to_string(), &text, runners)
    };
    let mut program = Generator::new(seed).program();
    let Err(failure) = run(&program) else {
        let _ = std::fs::remove_file(&path);
        return Ok(());
    };
    // Every try at shrinking a hang would wait for the limit again, and after a GPU's fault every try fails.
    if failure.contains("time limit") || failure.contains("CUDA_ERROR") {
        return Err(format!("seed {seed}: {failure}"));
    }
    program.shrink(|smaller| run(smaller).is_err());
    let failure =
        run(&program).err().unwrap_or_else(|| format!("{} fails only at times", path.display()));
    Err(format!("seed {seed}: {failure}"))
}

/// A statement, which may hold others.
#[derive(Clone, Default)]
struct Node(Vec<Part>);

#[derive(Clone)]
enum Part {
    Line(String),
    Body(Vec<Node>),
}

/// Adds lines to a node; in the text, `;;` ends a line.
macro_rules! emit {
    ($node:expr, $($text:tt)*) => {
        $node.0.extend(format!($($text)*).split(";;").map(|line| $crate::random::Part::Line(line.trim().to_owned())))
    };
}

pub(crate) use emit;

impl Node {
    fn body(&mut self, body: Vec<Node>) {
        self.0.push(Part::Body(body));
    }

    fn print(&self, depth: usize, text: &mut String) {
        for part in &self.0 {
            match part {
                Part::Line(line) => {
                    let end = if line.ends_with([':', '{']) || line == "}" { "" } else { ";" };
                    writeln!(text, "{}{line}{end}", "    ".repeat(depth)).unwrap();
                }
                Part::Body(body) => body.iter().for_each(|node| node.print(depth + 1, text)),
            }
        }
    }

    /// Deletes the statement that is `skip` places into a walk from the outside in, if there are that many.
    fn delete(&mut self, skip: &mut usize) -> bool {
        for part in &mut self.0 {
            let Part::Body(body) = part else { continue };
            for index in 0..body.len() {
                if *skip == 0 {
                    body.remove(index);
                    return true;
                }
                *skip -= 1;
                if body[index].delete(skip) {
                    return true;
                }
            }
        }
        false
    }
}

#[derive(Clone)]
struct Program {
    header: String,
    /// Named functions, each after those that it calls; the kernel is last.
    functions: Vec<(String, Node)>,
}

impl Program {
    /// The filetest, without the functions that nothing calls.
    fn text(&self) -> String {
        let mut text = String::new();
        for (name, function) in self.functions.iter().rev() {
            if text.is_empty() || text.contains(name) {
                let mut own = String::from("\n");
                function.print(0, &mut own);
                text.insert_str(0, &own);
            }
        }
        self.header.clone() + &text
    }

    fn shrink(&mut self, mut still_fails: impl FnMut(&Self) -> bool) {
        let mut progress = true;
        while std::mem::take(&mut progress) {
            let mut place = 0;
            loop {
                let (mut smaller, mut skip) = (self.clone(), place);
                if !smaller
                    .functions
                    .iter_mut()
                    .rev()
                    .any(|(_, function)| function.delete(&mut skip))
                {
                    break;
                }
                if smaller.text() == self.text() || still_fails(&smaller) {
                    (*self, progress) = (smaller, true);
                } else {
                    place += 1;
                }
            }
        }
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
    locks: bool,
    floats: bool,
    calls: bool,
    recursion: bool,
    exits: bool,
    irreducible: bool,
}

/// Which threads are known to reach a statement together, apart from those that have exited.
#[derive(Clone, PartialEq)]
enum Level {
    Block,
    /// The lanes whose bits are in this register.
    Lanes(String),
    Thread,
}

/// Where a statement stands.
#[derive(Clone)]
struct Scope {
    level: Level,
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
    callees: Vec<Callee>,
    /// How many more statements the current function may get.
    budget: u32,
    /// Where a thread goes to leave the current function early, if it may.
    way_out: Option<&'static str>,
    /// How many temporary registers and labels have been named.
    names: u32,
}

impl Generator {
    fn new(seed: u64) -> Self {
        const BLOCKS: [[u32; 3]; 22] = [
            [32, 1, 1],
            [64, 1, 1],
            [128, 1, 1],
            [256, 1, 1],
            [96, 1, 1],
            [1, 1, 1],
            [7, 1, 1],
            [33, 1, 1],
            [100, 1, 1],
            [16, 16, 1],
            [32, 4, 1],
            [8, 8, 1],
            [16, 3, 1],
            [64, 2, 1],
            [48, 2, 1],
            [5, 7, 1],
            [1, 40, 1],
            [2, 32, 1],
            [4, 4, 4],
            [8, 2, 3],
            [3, 5, 7],
            [1, 1, 36],
        ];
        let mut random = fastrand::Rng::with_seed(seed);
        let mut chance = |percent| random.u32(..100) < percent;
        let barriers = chance(45);
        let features = Features {
            barriers,
            collectives: chance(45),
            shared: barriers || chance(30),
            local: chance(35),
            atomics: chance(40),
            locks: chance(12),
            floats: chance(50),
            calls: chance(35),
            recursion: chance(30),
            exits: chance(45),
            irreducible: chance(25),
        };
        let mut generator = Self {
            seed,
            random,
            features,
            grid: [1; 3],
            block: [1; 3],
            callees: Vec::new(),
            budget: 0,
            way_out: None,
            names: 0,
        };
        generator.grid =
            generator.pick(&[[1, 1, 1], [2, 1, 1], [3, 1, 1], [5, 1, 1], [2, 2, 1], [1, 2, 2]]);
        generator.block = generator.pick(&BLOCKS);
        generator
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

    fn block_threads(&self) -> u32 {
        self.block.iter().product()
    }

    fn grid_threads(&self) -> u32 {
        self.block_threads() * self.grid.iter().product::<u32>()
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

    fn statement(&mut self, scope: &Scope) -> Node {
        type Maker = fn(&mut Generator, &Scope, &mut Node);
        let features = self.features;
        let (nests, together) = (scope.depth < 4, scope.level == Level::Block);
        let loops = nests && scope.counters.len() < 3;
        let makers: [(u32, bool, Maker); 20] = [
            (16, true, Self::integer),
            (4, true, Self::wide),
            (3, true, Self::predicate),
            (10, features.floats, Self::float),
            (3, together, Self::uniform),
            (12, true, Self::load_input),
            (12, true, Self::own_memory),
            (5, features.atomics, Self::atomic),
            (2, features.locks, Self::lock),
            (12, nests, Self::branch),
            (2, nests, Self::short_circuit),
            (2, nests, Self::switch),
            (9, loops, Self::counted_loop),
            (4, loops && features.irreducible, Self::two_entry_loop),
            (10, !scope.jumps.is_empty(), Self::jump),
            (3, features.exits, Self::leave),
            (6, !self.callees.is_empty() && scope.counters.len() < 2, Self::call),
            (14, features.barriers && together, Self::barrier),
            (14, features.collectives && scope.level != Level::Thread, Self::collective),
            (3, features.collectives && features.shared && together, Self::warp_exchange),
        ];
        let tickets =
            makers.iter().filter(|maker| maker.1).flat_map(|maker| vec![maker.2; maker.0 as usize]);
        let mut node = Node::default();
        self.pick(&tickets.collect::<Vec<_>>())(self, scope, &mut node);
        node
    }
}
