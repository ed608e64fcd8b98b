//! What the checker of operations is told: who issued each, what it touched, and what the host has
//! waited for. Without `--check`, each hook here is one test of an `Option`.

use std::ops::Range;
use std::sync::Arc;

use softwarp_check::streams::{
    Callers, Footprint, Issue, Nature, Node, Point, Streams, Ticket, Use,
};

use crate::scheduler::{Scope, SequencePoint};
use crate::work::Action;
use crate::{Extent, MemoryKind, Notice, Op, Place, Runtime, Stream, Transfer, Word};

impl Runtime {
    /// The checker of operations, under `--check`.
    #[inline]
    pub fn streams(&self) -> Option<&Arc<Streams>> {
        self.monitor()?.streams()
    }

    /// Tells the user of new findings.
    pub fn tell_findings(&self) {
        if let Some(news) = self.monitor().and_then(|monitor| monitor.news()) {
            self.tell(Notice::Watched(&news));
        }
    }

    /// The end of the work that is in a scope now, to [`observe`](Self::observe) once it is done.
    pub(crate) fn end_of(&self, scope: Scope) -> Option<Point> {
        let streams = self.streams()?;
        Some(match scope {
            Scope::AheadOf(stream) => streams.ahead_of(stream),
            Scope::Context(context) => streams.end_of_context(Some(context)),
            Scope::Everything => streams.end_of_context(None),
            Scope::Until(_) => unreachable!("an event keeps its own point"),
        })
    }

    /// Notes that the program knows `point` to be reached.
    pub(crate) fn observe(&self, point: Option<&Point>) {
        if let (Some(streams), Some(point)) = (self.streams(), point) {
            streams.observe(point);
        }
    }

    /// Waits for the work of a scope, on the program's behalf.
    pub(crate) fn wait(&self, scope: Scope) {
        let end = self.end_of(scope);
        self.scheduler.wait(scope);
        self.observe(end.as_ref());
    }

    /// Runs work that was just submitted before the call returns, if the checker or the schedule
    /// wants that. Under a schedule the checker may ask it only for a copy that the host can see.
    pub(crate) fn pace(&self, end: SequencePoint, is_visible_copy: bool) {
        let is_scheduled = self.settings().watch.schedule.is_some();
        let is_wanted = (is_visible_copy || !is_scheduled)
            && self.streams().is_some_and(|streams| streams.wants_work_done());
        if is_wanted || (is_scheduled && self.scheduler.runs_early(end)) {
            self.scheduler.advance(Scope::Until(end));
        }
    }

    fn is_host_visible(&self, place: Place) -> bool {
        self.memory().find(place.address).is_none_or(|allocation| {
            use MemoryKind::{Managed, Pinned, Registered};
            matches!(allocation.purpose, Pinned | Managed | Registered)
        })
    }
}

impl Action {
    pub(crate) fn nature(&self) -> Nature {
        match self {
            Self::Op(Op::Launch(launch)) if launch.is_dependent() => Nature::DependentKernel,
            Self::Op(Op::Launch(_)) => Nature::Kernel,
            Self::Op(Op::Host(_)) => Nature::HostFunction,
            Self::Op(Op::WaitWord(..)) => Nature::WordWait,
            _ => Nature::Other,
        }
    }

    /// Whether it copies to or from memory that the host can touch too.
    pub(crate) fn is_visible_copy(&self, runtime: &Runtime) -> bool {
        let Self::Op(Op::Copy(transfer)) = self else { return false };
        let (to, from, _) = transfer.parts();
        runtime.is_host_visible(to) || (!transfer.is_pageable() && runtime.is_host_visible(from))
    }
}

impl Stream {
    /// Issues an operation of the stream to the checker, if there is one.
    pub(crate) fn issue(&self, nature: Nature, after: Point) -> Option<Ticket> {
        let streams = self.context().runtime().streams()?;
        let issue = Issue { stream: self.key, callers: Callers::here(), node: None, nature };
        Some(streams.issue(issue, after))
    }

    /// Tells the checker that the memory at `address` is allocated when the stream gets here.
    pub fn note_allocated(&self, address: u64) {
        self.note_lifetime(Use::Allocate, address);
    }

    /// Likewise, that it is freed.
    pub fn note_freed(&self, address: u64) {
        self.note_lifetime(Use::Free, address);
    }

    fn note_lifetime(&self, usage: Use, address: u64) {
        if let Some(mut ticket) = self.issue(Nature::Other, Point::default()) {
            ticket.declare(lifetime(self.context().runtime(), usage, address));
            self.enqueue_watched(Action::Join, Some(ticket));
        }
    }

    /// Calls `work` on this thread as the stream's next operation. The caller has waited for it.
    pub fn run_now(&self, work: impl FnOnce()) {
        let runtime = self.context().runtime();
        let Some(streams) = runtime.streams() else { return work() };
        if streams.run_now(self.key, work) {
            runtime.tell_findings();
        }
    }
}

/// One launch of a graph, whose every job is an operation to the checker.
pub(crate) struct CheckedGraph<'a> {
    stream: &'a Stream,
    streams: &'a Arc<Streams>,
    callers: Callers,
    launch: u64,
    /// The end of the executable's previous launch.
    previous: Point,
    /// That of each job so far.
    ends: Vec<Point>,
}

impl<'a> CheckedGraph<'a> {
    /// Starts one, if there is a checker.
    pub fn new(stream: &'a Stream, previous: &Point) -> Option<Self> {
        let runtime = stream.context().runtime();
        Some(Self {
            stream,
            streams: runtime.streams()?,
            callers: Callers::here(),
            launch: runtime.fresh_id(),
            previous: previous.clone(),
            ends: Vec::new(),
        })
    }

    /// Issues the next job, which does a node's `op` after the jobs `after_nodes`.
    pub fn issue_node(
        &mut self,
        op: &Op,
        action: &Action,
        after_nodes: &[usize],
        added_by: Option<&Callers>,
    ) -> Box<Ticket> {
        let runtime = self.stream.context().runtime();
        let is_root = after_nodes.is_empty();
        let mut after = if is_root { self.previous.clone() } else { Point::default() };
        for &earlier in after_nodes {
            after.join(&self.ends[earlier]);
        }
        if let Op::Wait(event) = op
            && let Some(point) = event.checked_point()
        {
            after.join(&point);
        }
        let node = Node { launch: self.launch, is_root, added_by: added_by.cloned() };
        let mut ticket = self.issue(Some(node), action.nature(), after);
        match op {
            Op::Alloc(memory) => ticket.declare(lifetime(runtime, Use::Allocate, memory.address())),
            Op::Free(memory) => ticket.declare(lifetime(runtime, Use::Free, memory.address())),
            _ => {}
        }
        self.ends.push(ticket.end());
        ticket
    }

    /// Issues the job that follows all the others.
    pub fn issue_end(&self) -> Box<Ticket> {
        let mut after = self.previous.clone();
        for end in &self.ends {
            after.join(end);
        }
        self.issue(None, Nature::Other, after)
    }

    pub fn end_of(&self, job: usize) -> Point {
        self.ends[job].clone()
    }

    fn issue(&self, node: Option<Node>, nature: Nature, after: Point) -> Box<Ticket> {
        let issue = Issue { stream: self.stream.key, callers: self.callers.clone(), node, nature };
        Box::new(self.streams.issue(issue, after))
    }
}

/// The footprint of allocating or freeing the memory at `address` in stream order.
fn lifetime(runtime: &Runtime, usage: Use, address: u64) -> Footprint {
    let name = if usage == Use::Free { "`cudaFreeAsync`" } else { "`cudaMallocAsync`" };
    let mut footprint = Footprint::new(name);
    // Another thread of the program may have freed it already.
    if let Some(allocation) = runtime.memory().find(address) {
        footprint.add(usage, allocation.address..allocation.end());
    }
    footprint
}

/// Tells the checker what an operation other than a kernel has just touched.
pub(crate) fn trace(runtime: &Runtime, op: &Op) {
    let Some(streams) = runtime.streams() else { return };
    let mut footprint = match op {
        Op::Copy(transfer) => {
            check_source(runtime, streams, transfer);
            of_copy(transfer)
        }
        Op::Fill(fill) => {
            let (place, extent) = fill.shape();
            let mut footprint = Footprint::new("a fill");
            add_box(&mut footprint, Use::of_transfer(extent.bytes()).1, place, extent);
            footprint
        }
        Op::Native(native) => {
            let mut footprint = Footprint::new(format!("`{}`", native.name()));
            for (usage, ranges) in
                [Use::Read, Use::Write].into_iter().zip(native.footprint(runtime))
            {
                for range in ranges {
                    footprint.add(usage, range);
                }
            }
            // What it updates in place depends on what was there, so its values prove nothing.
            return footprint.submit();
        }
        Op::WriteWord(word) => of_word("`cuStreamWriteValue`", Use::StrongWrite, word),
        Op::WaitWord(word, _) => of_word("`cuStreamWaitValue`", Use::Await, word),
        _ => return,
    };
    // SAFETY: the operation has just written these bytes.
    unsafe { footprint.note_values() };
    footprint.submit();
}

fn of_word(name: &'static str, usage: Use, word: &Word) -> Footprint {
    let mut footprint = Footprint::new(name);
    footprint.add(usage, word.address..word.address + word.bytes as u64);
    footprint
}

/// Pageable memory is left out, as a copy has done with it when its call returns.
fn of_copy(transfer: &Transfer) -> Footprint {
    let (to, from, extent) = transfer.parts();
    let (read, write) = Use::of_transfer(extent.bytes());
    let mut footprint = Footprint::new("a copy");
    if !transfer.reads_pageable() {
        add_box(&mut footprint, read, from, extent);
    }
    if !transfer.writes_pageable() {
        add_box(&mut footprint, write, to, extent);
    }
    footprint
}

fn add_box(footprint: &mut Footprint, usage: Use, place: Place, extent: Extent) {
    for row in rows(place, extent) {
        footprint.add(usage, row);
    }
}

fn rows(place: Place, extent: Extent) -> impl Iterator<Item = Range<u64>> {
    // An empty box may have any number of rows.
    let extent = if extent.is_empty() { Extent::row(0) } else { extent };
    place.rows(extent).map(move |start| start..start + extent.width)
}

/// Looks for bytes that nothing wrote among those that a copy gives the host.
fn check_source(runtime: &Runtime, streams: &Streams, transfer: &Transfer) {
    let (to, from, extent) = transfer.parts();
    if !transfer.reads_pageable()
        && !extent.is_empty()
        && runtime.is_host_visible(to)
        && streams.check_copy_to_host(rows(from, extent))
    {
        runtime.tell_findings();
    }
}
