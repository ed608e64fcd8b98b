//! The race detector against [`Oracle`], on seeded random programs.
//!
//! A program is straight-line code in which each statement is run by some of the threads. Each flag
//! and barrier is used once, so happens-before is the same in every schedule. Accesses that would
//! race are left out, but for one in most programs: races are rare, and lie among much that only
//! just does not race. `RANDOM_RACES=N` tries N programs.

use std::collections::BTreeSet;

use fastrand::Rng;
use softwarp::{Device, FindingKind, Launch, Options};

use crate::oracle::{BLOCK_THREADS, BLOCKS, Operation, Oracle, Scope, THREADS, Touch};

const PROGRAMS: u64 = 200;
const STATEMENTS: usize = 40;
const WARPS: usize = THREADS / 32;
const BLOCK_WARPS: usize = BLOCK_THREADS / 32;
/// The bytes of shared memory, and of global, that accesses fall in.
const BYTES: u32 = 4096;
const MBARRIERS: u32 = 8;

// `HEAD` spells these out.
const _: () = assert!(BYTES == 4096 && MBARRIERS == 8 && BLOCK_THREADS == 96);
const HEAD: &str = ".version 8.0
.target sm_80
.address_size 64
.entry k(.param .u64 data, .param .u64 flags) {
.shared .align 64 .b8 tile[4096];  .shared .align 8 .b64 objects[8];
.reg .b32 %t, %id, %lane, %warp, %r, %s;  .reg .b64 %data, %flags, %a, %d;  .reg .pred %p, %q;
ld.param.u64 %data, [data];  ld.param.u64 %flags, [flags];
mov.u32 %t, %tid.x;  mov.u32 %r, %ctaid.x;  mad.lo.u32 %id, %r, 96, %t;
and.b32 %r, %t, 31;  shl.b32 %lane, 1, %r;  shr.u32 %warp, %id, 5;  shl.b32 %warp, 1, %warp;
shl.b32 %r, %t, 2;
fill: mov.u32 %s, tile;  add.u32 %s, %s, %r;  st.shared.u32 [%s], 0;
add.u32 %r, %r, 384;  setp.lt.u32 %p, %r, 4096;  @%p bra fill;";

/// Some lanes of some of the grid's warps.
#[derive(Clone, Copy)]
struct Threads {
    warps: u32,
    lanes: u32,
}

impl Threads {
    fn one(thread: usize) -> Self {
        Self { warps: 1 << (thread / 32), lanes: 1 << (thread % 32) }
    }

    fn warp(warp: usize) -> Self {
        Self { warps: 1 << warp, lanes: u32::MAX }
    }

    fn block(block: usize) -> Self {
        Self { warps: ((1 << BLOCK_WARPS) - 1) << (BLOCK_WARPS * block), lanes: u32::MAX }
    }

    fn list(self) -> Vec<usize> {
        let has = |&thread: &usize| {
            (self.warps >> (thread / 32)) & (self.lanes >> (thread % 32)) & 1 != 0
        };
        (0..THREADS).filter(has).collect()
    }

    /// Code that sets `%p` in these threads.
    fn select(self) -> String {
        let Self { warps, lanes } = self;
        format!(
            "and.b32 %r, %warp, {warps}; setp.ne.u32 %p, %r, 0; \
             and.b32 %r, %lane, {lanes}; setp.ne.and.u32 %p, %r, 0, %p;"
        )
    }
}

struct Program {
    rng: Rng,
    oracle: Oracle,
    /// What comes before the first barrier, on one line.
    setup: String,
    /// A line for each statement.
    body: Vec<String>,
    races: BTreeSet<[u32; 2]>,
    /// Whether signals may be relaxed, with or without fences.
    has_fences: bool,
    named_barriers: u32,
    mbarriers: u32,
    /// Those that have last been told something, and so are likely to act on it.
    informed: Threads,
}

impl Program {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let first_race = rng.usize(STATEMENTS / 3..STATEMENTS * 5 / 4);
        let mut program = Self {
            has_fences: rng.bool(),
            rng,
            oracle: Oracle::new(),
            setup: String::new(),
            body: Vec::new(),
            races: BTreeSet::new(),
            named_barriers: 0,
            mbarriers: 0,
            informed: Threads::one(0),
        };
        while program.body.len() < STATEMENTS {
            let may_race = program.body.len() >= first_race && program.races.is_empty();
            match program.rng.u32(..20) {
                0 => program.block_barrier(),
                1 => program.warp_barrier(),
                2 if program.named_barriers < 15 => program.named_barrier(),
                3 if program.mbarriers < MBARRIERS => program.mbarrier(),
                4 | 5 => program.message(),
                _ => program.access(may_race),
            }
        }
        program
    }

    fn text(&self) -> String {
        format!("{HEAD}\n{} bar.sync 0;\n{}\n}}", self.setup, self.body.join("\n"))
    }

    /// The line that the next statement will have.
    fn line(&self) -> u32 {
        (HEAD.lines().count() + self.body.len() + 2) as u32
    }

    fn threads(&mut self) -> Threads {
        let rng = &mut self.rng;
        match rng.u32(..10) {
            0..4 => self.informed,
            4 | 5 => Threads::one(rng.usize(..THREADS)),
            6 => Threads::warp(rng.usize(..WARPS)),
            7 => Threads::block(rng.usize(..BLOCKS)),
            _ => Threads { warps: rng.u32(1..1 << WARPS), lanes: rng.u32(1..) },
        }
    }

    fn access(&mut self, may_race: bool) {
        let threads = self.threads();
        let line = self.line();
        let rng = &mut self.rng;
        let operations = [Operation::Load, Operation::Store, Operation::Atomic];
        let mut operation = operations[rng.usize(..5) / 2];
        if operation == Operation::Atomic && rng.u32(..4) == 0 {
            operation = Operation::BlockAtomic;
        }
        let is_atomic = !matches!(operation, Operation::Load | Operation::Store);
        let size = if is_atomic { 4 } else { [2, 4, 4, 8][rng.usize(..4)] };
        let is_shared = rng.bool();
        // Threads go to their own place, to a neighbour's, or all to one.
        let partner = [0, 0, 1, 16, 32, 64][rng.usize(..6)];
        let stride = size * [0, 1, 1, 1, 3][rng.usize(..5)];
        let start = size * rng.u32(..4);

        let mut touches = Vec::new();
        for thread in threads.list() {
            let index = if is_shared { thread % BLOCK_THREADS } else { thread };
            let first = ((index as u32 ^ partner) * stride + start) % BYTES;
            for address in first..first + size {
                touches.push(Touch { thread, operation, line, is_shared, address });
            }
        }
        let races = self.oracle.races(&touches);
        // A race of an instruction with itself is too easy to be worth many programs.
        let is_easy = races.contains(&[line, line]) && rng.u32(..8) != 0;
        if !races.is_empty() && (!may_race || is_easy) {
            return;
        }
        self.races.extend(races);
        self.oracle.record(&touches);

        let (space, index, base) = match is_shared {
            true => ("shared", "%t", "mov.u64 %a, tile"),
            false => ("global", "%id", "mov.u64 %a, %data"),
        };
        let bits = 8 * size;
        let instruction = match operation {
            Operation::Load => format!("ld.{space}.b{bits} %d, [%a]"),
            Operation::Store => format!("st.{space}.b{bits} [%a], %d"),
            Operation::Atomic => format!("red.gpu.{space}.or.b32 [%a], 0"),
            Operation::BlockAtomic => format!("red.cta.{space}.or.b32 [%a], 0"),
        };
        // No two stores write one value to any half of a word.
        self.body.push(format!(
            "{} xor.b32 %r, {index}, {partner}; mad.lo.u32 %r, %r, {stride}, {start}; \
             rem.u32 %r, %r, {BYTES}; {base}; mad.wide.u32 %a, %r, 1, %a; \
             add.u32 %r, %id, {}; cvt.u64.u32 %d, %r; mul.lo.u64 %d, %d, 0x0001000100010001; \
             @%p {instruction};",
            threads.select(),
            line * 512
        ));
    }

    fn block_barrier(&mut self) {
        self.informed = Threads::block(self.rng.usize(..BLOCKS));
        let members = self.informed.list();
        self.oracle.order(&members, &members);
        self.body.push(format!("{} @%p bar.sync 0;", self.informed.select()));
    }

    fn warp_barrier(&mut self) {
        let lanes = if self.rng.bool() { u32::MAX } else { self.rng.u32(1..) };
        self.informed = Threads { lanes, ..Threads::warp(self.rng.usize(..WARPS)) };
        let members = self.informed.list();
        self.oracle.order(&members, &members);
        self.body.push(format!("{} @%p bar.warp.sync {lanes};", self.informed.select()));
    }

    /// Two warps of one block.
    fn pair_of_warps(&mut self) -> [Threads; 2] {
        let first = BLOCK_WARPS * self.rng.usize(..BLOCKS);
        let one = self.rng.usize(..BLOCK_WARPS);
        let other = (one + self.rng.usize(1..BLOCK_WARPS)) % BLOCK_WARPS;
        [one, other].map(|warp| Threads::warp(first + warp))
    }

    fn named_barrier(&mut self) {
        self.named_barriers += 1;
        let id = self.named_barriers;
        let [from, to] = self.pair_of_warps();
        let both = Threads { warps: from.warps | to.warps, ..to };
        self.oracle.order(&both.list(), &to.list());
        self.informed = to;
        self.body.push(format!(
            "{} @%p bar.arrive {id}, 64; {} @%p bar.sync {id}, 64;",
            from.select(),
            to.select()
        ));
    }

    fn mbarrier(&mut self) {
        let object = format!("[objects+{}]", 8 * self.mbarriers);
        self.mbarriers += 1;
        let [from, to] = self.pair_of_warps();
        let from = Threads { lanes: self.rng.u32(1..), ..from };
        let to = Threads { lanes: self.rng.u32(1..), ..to };
        self.oracle.order(&from.list(), &to.list());
        self.informed = to;

        let count = from.lanes.count_ones();
        self.setup +=
            &format!("setp.eq.u32 %p, %t, 0; @%p mbarrier.init.shared.b64 {object}, {count};");
        self.body.push(format!(
            "{} @%p mbarrier.arrive.shared.b64 %d, {object}; {} {{ @!%p bra done; \
             again: mbarrier.test_wait.parity.shared.b64 %q, {object}, 0; @!%q bra again; done: }}",
            from.select(),
            to.select()
        ));
    }

    /// Perhaps a fence by one thread, whom `%p` has selected.
    fn fence(&mut self, thread: usize) -> &'static str {
        let (scope, code) = match self.rng.u32(..4) {
            0 => return "",
            1 => (Scope::Block, "@%p fence.acq_rel.cta;"),
            _ => (Scope::Device, "@%p fence.acq_rel.gpu;"),
        };
        self.oracle.fence(thread, scope);
        code
    }

    fn message(&mut self) {
        let senders = self.threads().list();
        let from = senders[self.rng.usize(..senders.len())];
        let to = (from + self.rng.usize(1..THREADS)) % THREADS;
        let releases = !self.has_fences || self.rng.bool();
        let acquires = !self.has_fences || self.rng.bool();

        let before = if releases { "" } else { self.fence(from) };
        self.oracle.signal(from, releases, to, acquires);
        let after = if acquires { "" } else { self.fence(to) };
        self.informed = Threads::one(to);

        let flag = format!("[%flags+{}]", 4 * self.body.len());
        let store = if releases { "release" } else { "relaxed" };
        let load = if acquires { "acquire" } else { "relaxed" };
        self.body.push(format!(
            "{} {before} @%p st.{store}.gpu.u32 {flag}, 1; {} {{ @!%p bra done; \
             again: ld.{load}.gpu.u32 %r, {flag}; setp.eq.u32 %q, %r, 0; @%q bra again; done: }} \
             {after}",
            Threads::one(from).select(),
            self.informed.select()
        ));
    }
}

/// The pairs of lines at which the checker finds races, the earlier line first.
fn detect(text: &str, options: Options) -> BTreeSet<[u32; 2]> {
    let device = Device::cpu_with(&options.check(true)).unwrap();
    let data = device.zeros::<u8>(BYTES as usize).unwrap();
    let flags = device.zeros::<u32>(STATEMENTS).unwrap();
    let kernel = device.load(text).unwrap().kernel("k").unwrap();
    kernel.launch(Launch::new(BLOCKS as u32, BLOCK_THREADS as u32), &[&data, &flags]).unwrap();
    device.synchronize().unwrap();
    let pair = |finding: &softwarp::Finding| {
        assert_eq!(finding.kind(), FindingKind::Race, "{finding}\n{text}");
        let mut lines: Vec<u32> = finding.lines().map(|(_, line)| line).collect();
        lines.sort_unstable();
        lines.try_into().unwrap()
    };
    device.findings().iter().map(pair).collect()
}

#[test]
fn the_detector_agrees_with_vector_clocks() {
    let count = std::env::var("RANDOM_RACES").map_or(PROGRAMS, |count| count.parse().unwrap());
    let mut racy = 0;
    let mut missed = Vec::new();
    for seed in 0..count {
        let program = Program::new(seed);
        let text = program.text();
        let options = match seed % 2 {
            0 => Options::new().threads(1.try_into().unwrap()),
            _ => Options::new().schedule(seed),
        };
        let found = detect(&text, options);
        let invented: Vec<_> = found.difference(&program.races).collect();
        assert!(invented.is_empty(), "seed {seed}: no race at lines {invented:?} of\n{text}");
        racy += u64::from(!program.races.is_empty());
        if found.is_empty() && !program.races.is_empty() {
            missed.push((seed, program.races));
        }
    }
    assert!(racy > count / 2 && racy < count, "{racy} of {count} programs have a race");
    // The detector's history is bounded, and it does not keep which lane of a gather read what.
    assert!(100 * missed.len() as u64 <= racy, "of {racy} races, these were missed: {missed:?}");
}
