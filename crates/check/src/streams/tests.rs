//! The detector against a naive one on seeded random programs, and its size over long runs.

use std::collections::BTreeSet;

use softwarp_machine::Role;

use super::order::Operation;
use super::*;
use crate::lines::PAGE;

const STREAMS: usize = 5;
const EVENTS: usize = 3;
/// The programs' bytes lie across the end of a page.
const FIRST_BYTE: u64 = 16 * PAGE - 100;
const BYTES: u64 = 200;

fn stream(number: usize) -> StreamId {
    let role = match number {
        0 => Role::Default,
        1 | 2 => Role::Blocking,
        _ => Role::NonBlocking,
    };
    StreamId { context: 1, role, id: number as u64 + 1 }
}

type Accesses = Vec<(Use, Range<u64>)>;

/// The detector, driven as the runtime drives it.
#[derive(Default)]
struct Detector {
    state: State,
}

impl Detector {
    fn issue(&mut self, stream: StreamId, node: Option<Node>, after: Point) -> Arc<Operation> {
        let issue = Issue { stream, callers: Callers::here(), node, nature: Nature::Other };
        let operation = self.state.order.issue(issue, after);
        self.state.order.enqueue(&operation);
        operation
    }

    /// Runs an operation, and gives the pairs that race, each with a byte.
    fn run(&mut self, operation: &Arc<Operation>, accesses: &Accesses) -> Vec<(usize, usize, u64)> {
        let past = self.state.order.start(operation);
        let mut footprint = Footprint::new("a test");
        for (usage, range) in accesses {
            footprint.add(*usage, range.clone());
        }
        let races = self.state.finish(operation, past, vec![footprint], false);
        let number = |access: &describe::Access| access.actor.operation.id as usize - 1;
        races.iter().map(|it| (number(&it.earlier), number(&it.later), it.later.address)).collect()
    }

    fn observe(&mut self, point: &Point) {
        self.state.order.observe(point);
        self.state.retire();
    }

    fn size(&self) -> usize {
        self.state.order.size() + self.state.history.size()
    }
}

/// A vector clock with a component for each operation, which is 0 or 1: the set of those before.
type Before = BTreeSet<usize>;

struct Known {
    operation: Arc<Operation>,
    accesses: Accesses,
    before: Before,
    has_run: bool,
}

/// A random program, given to the detector and to a naive one that forgets nothing.
struct Trial {
    random: fastrand::Rng,
    detector: Detector,
    operations: Vec<Known>,
    streams: [Before; STREAMS],
    events: [(Point, Before); EVENTS],
    host: Before,
    /// The operations that the detector has found to race with one that ran earlier.
    accused: BTreeSet<usize>,
    /// Those that the naive one has.
    guilty: BTreeSet<usize>,
}

impl Trial {
    fn ahead_of(&self, number: usize) -> Before {
        let takes_turns =
            |other: &usize| *other == number || matches!((number, *other), (0, 1 | 2) | (1 | 2, 0));
        (0..STREAMS).filter(takes_turns).flat_map(|other| self.streams[other].clone()).collect()
    }

    fn add(&mut self, operation: Arc<Operation>, mut before: Before, accesses: usize) -> Before {
        // None of these sets or reads a flag, so the order is that of the calls alone.
        const USES: [Use; 6] =
            [Use::Read, Use::Read, Use::Read, Use::Write, Use::PartialRead, Use::PartialWrite];
        let mut access = |_| {
            let start = FIRST_BYTE + self.random.usize(..BYTES as usize) as u64;
            (
                USES[self.random.usize(..USES.len())],
                start..start + 1 + self.random.usize(..40) as u64,
            )
        };
        let accesses = (0..accesses).map(&mut access).collect();
        before.extend(&self.host);
        let mut end = before.clone();
        end.insert(self.operations.len());
        self.operations.push(Known { operation, accesses, before, has_run: false });
        end
    }

    fn submit(&mut self, number: usize) {
        let operation = self.detector.issue(stream(number), None, Point::default());
        self.streams[number] = self.add(operation, self.ahead_of(number), 2);
    }

    fn launch_graph(&mut self, number: usize) {
        let launch = self.operations.len() as u64;
        let mut nodes: Vec<(Point, Before)> = Vec::new();
        let mut all = (Point::default(), self.ahead_of(number));
        for _ in 0..4 {
            let mut after = Point::default();
            let mut before = self.ahead_of(number);
            let mut is_root = true;
            for (point, end) in &nodes {
                if self.random.usize(..2) == 0 {
                    after.join(point);
                    before.extend(end);
                    is_root = false;
                }
            }
            let node = Node { launch, is_root, added_by: None };
            let operation = self.detector.issue(stream(number), Some(node), after);
            let point = Point::end_of(&operation);
            let end = self.add(operation, before, 1);
            all.0.join(&point);
            all.1.extend(&end);
            nodes.push((point, end));
        }
        let last = self.detector.issue(stream(number), None, all.0);
        self.streams[number] = self.add(last, all.1, 0);
    }

    fn conflict_at(&self, one: usize, two: usize, byte: u64) -> bool {
        let uses = |number: usize| {
            let accesses = self.operations[number].accesses.iter();
            accesses.filter(move |(_, range)| range.contains(&byte)).map(|&(usage, _)| usage)
        };
        let writes = |usage| matches!(usage, Use::Write | Use::PartialWrite);
        let is_exact = |usage| matches!(usage, Use::Read | Use::Write);
        let conflict = |a, b| (writes(a) || writes(b)) && (is_exact(a) || is_exact(b));
        uses(one).any(|a| uses(two).any(|b| conflict(a, b)))
    }

    fn are_unordered(&self, one: usize, two: usize) -> bool {
        !self.operations[one].before.contains(&two) && !self.operations[two].before.contains(&one)
    }

    /// Runs any operation whose turn could have come, if there is one.
    fn run_one(&mut self) {
        let has_run = |&number: &usize| self.operations[number].has_run;
        let is_ready = |it: &usize| !has_run(it) && self.operations[*it].before.iter().all(has_run);
        let ready: Vec<_> = (0..self.operations.len()).filter(is_ready).collect();
        if ready.is_empty() {
            return;
        }
        let number = ready[self.random.usize(..ready.len())];
        let known = &self.operations[number];
        for (earlier, later, byte) in self.detector.run(&known.operation, &known.accesses) {
            assert!(self.are_unordered(earlier, later), "{earlier} and {later} are ordered");
            assert!(self.conflict_at(earlier, later, byte), "{earlier} and {later} at {byte}");
            self.accused.insert(number);
        }
        let races_with = |other: usize| {
            let mut bytes = known.accesses.iter().flat_map(|(_, range)| range.clone());
            self.operations[other].has_run
                && self.are_unordered(number, other)
                && bytes.any(|byte| self.conflict_at(number, other, byte))
        };
        if (0..self.operations.len()).any(races_with) {
            self.guilty.insert(number);
        }
        self.operations[number].has_run = true;
    }

    fn host_waits(&mut self, point: &Point, end: &Before) {
        while end.iter().any(|&number| !self.operations[number].has_run) {
            self.run_one();
        }
        self.detector.observe(point);
        self.host.extend(end);
    }

    fn synchronize_context(&mut self) {
        self.detector.state.order.drop_idle_streams();
        let point = self.detector.state.order.end_of_context(Some(1));
        self.host_waits(&point, &(0..self.operations.len()).collect());
    }

    fn step(&mut self) {
        let number = self.random.usize(..STREAMS);
        let event = self.random.usize(..EVENTS);
        let ahead = self.ahead_of(number);
        let order = &mut self.detector.state.order;
        match self.random.usize(..24) {
            0..8 => self.submit(number),
            8 => self.launch_graph(number),
            9..13 => {
                order.wait(stream(number), &Point::default());
                self.events[event] = (order.ahead_of(stream(number)), ahead.clone());
                self.streams[number] = ahead;
            }
            13..17 => {
                order.wait(stream(number), &self.events[event].0);
                self.streams[number] = &ahead | &self.events[event].1;
            }
            17 => {
                let point = order.ahead_of(stream(number));
                self.host_waits(&point, &ahead);
            }
            18 => {
                let (point, end) = self.events[event].clone();
                self.host_waits(&point, &end);
            }
            19 if event == 0 => self.synchronize_context(),
            _ => self.run_one(),
        }
    }
}

#[test]
fn it_finds_the_operations_that_a_naive_detector_finds_to_race() {
    let mut racing = 0;
    let mut total = 0;
    for seed in 0..400 {
        let mut trial = Trial {
            random: fastrand::Rng::with_seed(seed),
            detector: Detector::default(),
            operations: Vec::new(),
            streams: Default::default(),
            events: Default::default(),
            host: Before::new(),
            accused: BTreeSet::new(),
            guilty: BTreeSet::new(),
        };
        for _ in 0..70 {
            trial.step();
        }
        trial.synchronize_context();
        assert_eq!(trial.accused, trial.guilty, "seed {seed}");
        assert_eq!(trial.detector.state.history.size(), 0, "seed {seed}");
        racing += trial.guilty.len();
        total += trial.operations.len();
    }
    assert!((total / 10..total * 9 / 10).contains(&racing), "{racing} of {total} race");
}

#[test]
fn it_stays_small_over_100_000_operations_that_the_host_never_waits_for() {
    let mut detector = Detector::default();
    let main = stream(3);
    let mut largest = 0;
    for round in 0..50_000 {
        // Each round forks a new stream, joins it, and destroys it.
        let side = stream(4 + round);
        let fork = detector.state.order.ahead_of(main);
        detector.state.order.wait(side, &fork);
        for (stream, start) in [(main, 0), (side, 6000)] {
            let operation = detector.issue(stream, None, Point::default());
            let accesses = vec![(Use::Read, 20_000..21_000), (Use::Write, start..start + 6000)];
            assert_eq!(detector.run(&operation, &accesses), []);
        }
        let join = detector.state.order.ahead_of(side);
        detector.state.order.wait(main, &join);
        detector.state.order.destroy(side);
        largest = largest.max(detector.size());
    }
    assert!(largest <= 16, "it grew to {largest}");
}

#[test]
fn a_flag_orders_those_who_wait_for_it_and_their_successors() {
    let data = 0..100;
    let flag = 4096..4100;
    for (wait, races) in [(flag.clone(), 0), (4100..4104, 1)] {
        let mut detector = Detector::default();
        // All are issued before any runs, so the order cannot be known then.
        let work = [
            (3, (Use::Write, data.clone())),
            (3, (Use::StrongWrite, flag.clone())),
            (4, (Use::Await, wait)),
            (4, (Use::Read, data.clone())),
        ]
        .map(|(number, access)| (detector.issue(stream(number), None, Point::default()), access));
        let found = work.map(|(operation, access)| detector.run(&operation, &vec![access]).len());
        assert_eq!(found, [0, 0, 0, races]);
    }
}
