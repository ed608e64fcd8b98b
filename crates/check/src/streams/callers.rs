//! Where the program made a call.
//!
//! Every operation needs this, and almost none shows it. So a stack is captured once for each
//! place, and its names and lines are looked up only for a finding.

use std::backtrace::Backtrace;
use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Mutex, OnceLock};

use rustc_hash::FxHashMap;
use softwarp_machine::isolate_from_host;

use super::backtrace::{Frame, parse, program_frames};
use super::unwind::{self, Object, Return};
use crate::lock;

/// How many return addresses tell one place from another. Many are ours and nvcc's.
const DEPTH: usize = 48;
/// How many are searched for the instruction that a signal interrupted, and for calls of ours.
const SIGNAL_DEPTH: usize = 96;
/// How many places the process remembers.
const MAX_PLACES: usize = 16 << 10;
/// How many each thread can recognise without unwinding.
const MAX_RECENT: usize = 64;
/// A place counts as new for this many operations.
const NEW_USES: u32 = 8;

static IS_ENABLED: AtomicBool = AtomicBool::new(false);
static PLACES: LazyLock<Mutex<FxHashMap<Vec<usize>, Callers>>> = LazyLock::new(Mutex::default);

/// A stack that this thread has had.
struct Recent {
    /// The address of a variable in its innermost frame.
    top: usize,
    returns: Vec<Return>,
    callers: Callers,
}

thread_local! {
    static RECENT: RefCell<Vec<Recent>> = const { RefCell::new(Vec::new()) };
    /// The place that an interpreted language has given for this thread's calls.
    static GIVEN: RefCell<Option<Callers>> = const { RefCell::new(None) };
}

/// Notes that some checker wants to know of calls.
pub(super) fn enable() {
    IS_ENABLED.store(true, Relaxed);
}

struct Stack {
    backtrace: Backtrace,
    /// The instruction that a signal interrupted. The frames before it are the handler's.
    interrupted: Option<usize>,
    frames: OnceLock<Vec<Frame>>,
    uses: AtomicU32,
}

/// The stack of a call. Clones are cheap.
#[derive(Clone)]
pub struct Callers(Arc<Stack>);

impl Callers {
    fn capture(interrupted: Option<usize>) -> Self {
        Self(Arc::new(Stack {
            backtrace: Backtrace::force_capture(),
            interrupted,
            frames: OnceLock::new(),
            uses: AtomicU32::new(0),
        }))
    }

    /// Has this thread's calls count as made from `frame`, or with none, from where they are.
    pub fn give(frame: Option<Frame>) {
        let stack = frame.map(|frame| Stack {
            backtrace: Backtrace::disabled(),
            interrupted: None,
            frames: OnceLock::from(vec![frame]),
            uses: AtomicU32::new(NEW_USES),
        });
        GIVEN.set(stack.map(|stack| Self(Arc::new(stack))));
    }

    /// Those of the current call, if anything in the process is being checked.
    pub fn if_checking() -> Option<Self> {
        IS_ENABLED.load(Relaxed).then(Self::here)
    }

    /// Those of the current call.
    #[inline(never)]
    pub fn here() -> Self {
        let marker = 0_u8;
        let top = std::hint::black_box(&raw const marker).addr();
        // An exit handler runs after the thread's storage has been destroyed.
        let given = GIVEN.try_with(|given| given.borrow().clone()).ok().flatten();
        if let Some(known) = given.or_else(|| Self::recognise(top)) {
            return known;
        }

        let mut returns = unwind::returns(DEPTH);
        let callers = Self::of_place(&returns, None);
        returns.retain(|call| call.slot > top);
        // SAFETY: these slots are in the frames of this function's callers.
        if !returns.is_empty() && returns.iter().all(|call| unsafe { call.is_on_stack() }) {
            let _ = RECENT.try_with(|recent| {
                let mut recent = recent.borrow_mut();
                recent.truncate(MAX_RECENT - 1);
                recent.insert(0, Recent { top, returns, callers: callers.clone() });
            });
        }
        callers
    }

    /// Unwinding costs more than a small launch. But a stack is as it was before, if it is as deep
    /// and has the same return addresses in the same slots.
    fn recognise(top: usize) -> Option<Self> {
        let is_same = |it: &&Recent| {
            // SAFETY: the stack is as deep as when the slots were in use. Each is read only if the
            // call inside it is the same, so that it lies in the same frame as it did.
            it.top == top && it.returns.iter().all(|call| unsafe { call.is_on_stack() })
        };
        let find = |recent: &RefCell<Vec<Recent>>| {
            recent.borrow().iter().find(is_same).map(|it| it.callers.clone())
        };
        RECENT.try_with(find).ok().flatten()
    }

    fn of_place(returns: &[Return], interrupted: Option<usize>) -> Self {
        let mut places = lock(&PLACES);
        if places.len() == MAX_PLACES {
            places.clear();
        }
        let key = returns.iter().map(|call| call.address).collect();
        places.entry(key).or_insert_with(|| Self::capture(interrupted)).clone()
    }

    /// Those of the instruction that a signal interrupted, unless softwarp's own code led there.
    pub(super) fn of_program_at(instruction: usize) -> Option<Self> {
        let mut returns = unwind::returns(SIGNAL_DEPTH);
        match returns.iter().position(|call| call.address == instruction) {
            Some(handler_frames) => drop(returns.drain(..handler_frames)),
            None => returns = vec![Return { address: instruction, slot: 0 }],
        }
        let mut objects = returns.iter().filter_map(|call| Object::at(call.address));
        let is_ours = objects.any(|object| object.is_ours());
        (!is_ours).then(|| Self::of_place(&returns, Some(instruction)))
    }

    /// Counts an operation that was issued from here, and says whether it is one of the first.
    pub(super) fn is_new(&self) -> bool {
        self.0.uses.load(Relaxed) < NEW_USES && self.0.uses.fetch_add(1, Relaxed) < NEW_USES
    }

    /// The program's innermost frames.
    pub(super) fn frames(&self) -> &[Frame] {
        self.0.frames.get_or_init(|| {
            // Stable Rust gives a backtrace's frames only as text.
            let text = isolate_from_host(|| format!("{:#}", self.0.backtrace));
            program_frames(parse(&text), self.0.interrupted)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_places_are_told_apart_each_time() {
        let mut seen = Vec::new();
        for _ in 0..std::hint::black_box(3) {
            seen.push([Callers::here(), Callers::here()]);
        }
        let [first, second] = &seen[1];
        assert!(!Arc::ptr_eq(&first.0, &second.0));
        assert!(Arc::ptr_eq(&first.0, &seen[2][0].0) && Arc::ptr_eq(&second.0, &seen[2][1].0));
    }
}
