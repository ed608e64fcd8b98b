//! Gathers the footprint of a kernel while its blocks run on many threads.
//!
//! The threads share one bitmap for each page and way of touching it. Most accesses find their bits
//! set or set them with one atomic operation, and only a thread's first in a region takes a lock.

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;
use softwarp_ir::Scope;
use softwarp_machine::AccessKind;

use super::footprint::{Agent, Bytes, Footprint, Phase, SiteMark, Touch, Use};
use crate::lines::{LINE, LINES, PAGE};
use crate::{Program, lock};

const REGION_PAGES: usize = 32;
const REGION: u64 = REGION_PAGES as u64 * PAGE;
/// How many instructions a page remembers, for findings to name.
const MAX_SITES: usize = 8;

/// A [`SiteMark`] in the making. A lost update only makes it less exact, so none is atomic.
#[derive(Default)]
struct SharedMark {
    /// One more than the site, or 0 while the mark is free.
    site: AtomicU32,
    lines: AtomicU64,
    offsets: AtomicU64,
}

struct Page {
    lines: [AtomicU64; LINES],
    marks: [SharedMark; MAX_SITES],
}

impl Default for Page {
    fn default() -> Self {
        Self { lines: [const { AtomicU64::new(0) }; LINES], marks: Default::default() }
    }
}

impl Page {
    fn is_touched(&self) -> bool {
        self.marks[0].site.load(Relaxed) != 0
    }

    #[inline]
    fn add(&self, line: usize, bytes: u64, site: u32) {
        let known = self.lines[line].load(Relaxed);
        if known & bytes == bytes {
            return;
        }
        if known | bytes == u64::MAX {
            // No other thread can add to a full line, so this needs no locked instruction.
            self.lines[line].store(u64::MAX, Relaxed);
        } else {
            self.lines[line].fetch_or(bytes, Relaxed);
        }
        for mark in &self.marks {
            let owner = mark.site.load(Relaxed);
            if owner == 0 || owner == site + 1 {
                mark.site.store(site + 1, Relaxed);
                mark.lines.store(mark.lines.load(Relaxed) | 1 << line, Relaxed);
                mark.offsets.store(mark.offsets.load(Relaxed) | bytes, Relaxed);
                return;
            }
        }
    }

    fn sites(&self) -> Box<[SiteMark]> {
        let read = |mark: &SharedMark| {
            Some(SiteMark {
                site: mark.site.load(Relaxed).checked_sub(1)?,
                lines: mark.lines.load(Relaxed),
                offsets: mark.offsets.load(Relaxed),
            })
        };
        self.marks.iter().map_while(read).collect()
    }
}

type Region = [Page; REGION_PAGES];
/// A region's number, and how it was touched.
type Key = (u64, Use, Phase);

/// What the blocks of one launch have touched so far.
pub(crate) struct Trace {
    /// The phase in which its blocks start.
    first_phase: Phase,
    regions: Mutex<FxHashMap<Key, Arc<Region>>>,
    fences_system: AtomicBool,
}

impl Trace {
    pub(super) fn new(is_dependent: bool) -> Self {
        Self {
            first_phase: if is_dependent { Phase::BeforeWait } else { Phase::Main },
            regions: Mutex::default(),
            fences_system: AtomicBool::new(false),
        }
    }

    /// The result, once the launch has ended.
    pub(super) fn footprint(&self, program: &Arc<Program>) -> Footprint {
        let mut touches = Vec::new();
        for ((number, usage, phase), region) in lock(&self.regions).drain() {
            for (index, page) in (0..).zip(region.iter()).filter(|(_, page)| page.is_touched()) {
                let lines = std::array::from_fn(|line| page.lines[line].load(Relaxed));
                touches.push(Touch {
                    page: number * REGION + index * PAGE,
                    usage,
                    phase,
                    bytes: Bytes::from_lines(lines),
                    sites: page.sites(),
                    digest: None,
                });
            }
        }
        touches.sort_unstable_by_key(|touch| (touch.page, touch.usage, touch.phase));
        Footprint {
            agent: Agent::Kernel(Arc::clone(program)),
            touches,
            fences_system: self.fences_system.load(Relaxed),
        }
    }
}

/// Adds the accesses of one block after another to a [`Trace`].
pub(crate) struct Tracer {
    trace: Arc<Trace>,
    /// Those of the trace's regions that it has needed.
    regions: FxHashMap<Key, Arc<Region>>,
    /// The block's phase. One thread moves it on for all, since a barrier may pass the word.
    phase: Phase,
    has_triggered: bool,
}

impl Tracer {
    pub(crate) fn new(trace: Arc<Trace>) -> Self {
        let phase = trace.first_phase;
        Self { trace, regions: FxHashMap::default(), phase, has_triggered: false }
    }

    pub(crate) fn begin_block(&mut self) {
        self.phase = self.trace.first_phase;
        self.has_triggered = false;
    }

    /// The block runs `griddepcontrol.wait`.
    pub(crate) fn wait_for_prerequisites(&mut self) {
        self.phase = if self.has_triggered { Phase::AfterTrigger } else { Phase::Main };
    }

    /// The block runs `griddepcontrol.launch_dependents`.
    pub(crate) fn launch_dependents(&mut self) {
        self.has_triggered = true;
        if self.phase == Phase::Main {
            self.phase = Phase::AfterTrigger;
        }
    }

    pub(crate) fn fence(&self, scope: Scope) {
        if scope == Scope::System {
            self.trace.fences_system.store(true, Relaxed);
        }
    }

    /// Notes an access to some `bytes` of the line that holds `address`. `is_strong` says whether
    /// it is so towards the threads of other kernels.
    #[inline]
    pub(crate) fn touch(
        &mut self,
        kind: AccessKind,
        is_strong: bool,
        address: u64,
        bytes: u64,
        site: u32,
    ) {
        let usage = match (kind, is_strong) {
            (AccessKind::Read, false) => Use::Read,
            (AccessKind::Read, true) => Use::StrongRead,
            (AccessKind::Write | AccessKind::Atomic, false) => Use::Write,
            (AccessKind::Write, true) => Use::StrongWrite,
            (AccessKind::Atomic, true) => Use::Atomic,
        };
        let key = (address / REGION, usage, self.phase);
        let shared = || Arc::clone(lock(&self.trace.regions).entry(key).or_default());
        let region = self.regions.entry(key).or_insert_with(shared);
        let page = &region[(address % REGION / PAGE) as usize];
        page.add((address % PAGE / LINE) as usize, bytes, site);
    }
}
