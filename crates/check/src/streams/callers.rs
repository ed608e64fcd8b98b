//! Where the program made a call.
//!
//! Every operation needs this, and almost none shows it. So a stack is captured once for each
//! place, and its names and lines are looked up only for a finding.

use std::backtrace::Backtrace;
use std::cell::RefCell;
use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Mutex, OnceLock};

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use softwarp_machine::{demangle, isolate_from_host};

use super::unwind::{self, Object, Return};
use crate::lock;

/// How many return addresses tell one place from another. Many are ours and nvcc's.
const DEPTH: usize = 48;
/// How many are searched for the instruction that a signal interrupted, and for calls of ours.
const SIGNAL_DEPTH: usize = 96;
/// How many of the program's frames a finding shows.
const SHOWN_FRAMES: usize = 3;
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

/// One frame of the host's stack.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Frame {
    /// The function, or nothing if that is not known.
    pub function: String,
    /// Its source file; without debug information, its program or library and the offset there.
    pub file: String,
    /// The line from 1, or 0 without debug information.
    pub line: u32,
}

impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.file)?;
        if self.line > 0 {
            write!(f, ":{}", self.line)?;
        }
        if !self.function.is_empty() {
            write!(f, ", in `{}`", self.function)?;
        }
        Ok(())
    }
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

/// The frames in a backtrace's full text, each with its address.
fn parse(text: &str) -> Vec<(usize, Frame)> {
    let mut frames: Vec<(usize, Frame)> = Vec::new();
    for line in text.lines().map(str::trim) {
        if let Some(place) = line.strip_prefix("at ") {
            let Some((_, frame)) = frames.last_mut() else { continue };
            // The line may be followed by a column.
            frame.file = place.to_owned();
            for _ in 0..2 {
                if let Some((file, number)) = frame.file.rsplit_once(':')
                    && let Ok(number) = number.parse()
                {
                    frame.line = number;
                    frame.file.truncate(file.len());
                }
            }
        } else if let Some((head, name)) = line.split_once(" - ")
            && let Some((_, digits)) = head.split_once("0x")
            && let Ok(address) = usize::from_str_radix(digits, 16)
        {
            frames.push((address, Frame { function: readable(name), ..Frame::default() }));
        }
    }
    frames
}

fn readable(symbol: &str) -> String {
    const RUST_HASH_DIGITS: usize = 16;
    match symbol.rsplit_once("::h") {
        _ if symbol == "<unknown>" => String::new(),
        Some((name, hash)) if hash.len() == RUST_HASH_DIGITS => name.to_owned(),
        _ => demangle(symbol).into_owned(),
    }
}

/// Leaves out softwarp's frames, and those of the code that nvcc and its headers put around a call.
fn program_frames(mut frames: Vec<(usize, Frame)>, interrupted: Option<usize>) -> Vec<Frame> {
    let is_ours = |(address, frame): &(usize, Frame)| {
        let name = frame.function.trim_start_matches('<');
        let krate = name.split([':', '[']).next();
        matches!(krate, Some("softwarp" | "softwarp_runtime" | "softwarp_check"))
            || Object::at(*address).is_some_and(|object| object.is_ours() && !object.is_program())
    };
    let first = frames.iter().position(|&(address, _)| Some(address) == interrupted);
    let first = first.or_else(|| frames.iter().rposition(is_ours).map(|last| last + 1));
    frames.drain(..first.unwrap_or(0));

    let mut shown = Vec::new();
    let mut follows_stub = false;
    for (address, mut frame) in frames {
        // The caller of a kernel's stub is a host function with the kernel's own name.
        let is_stub = frame.function.contains("_device_stub_");
        let is_generated = std::mem::replace(&mut follows_stub, is_stub) || is_stub;
        let object = Object::at(address);
        let is_system = object.as_ref().is_some_and(|object| object.path.contains("/libc.so"));
        if is_generated || is_system || is_wrapper(&frame) {
            continue;
        }
        if frame.line == 0 {
            frame.file = match object {
                Some(Object { path, base }) => format!("{path}+{:#x}", address - base),
                None => format!("{address:#x}"),
            };
        }
        let is_outermost = frame.function == "main";
        shown.push(frame);
        if is_outermost || shown.len() == SHOWN_FRAMES {
            break;
        }
    }
    shown
}

/// Whether a frame is one of the inline functions of CUDA's headers, such as `cudaLaunchKernel<T>`.
fn is_wrapper(frame: &Frame) -> bool {
    let head = frame.function.split(['<', '(']).next().unwrap_or_default();
    let name = head.rsplit(' ').next().unwrap_or_default().trim_start_matches('_');
    let is_in_header = frame.line == 0 || frame.file.contains("/include/");
    is_in_header && name.strip_prefix("cuda").is_some_and(|it| it.starts_with(char::is_uppercase))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_standard_librarys_text_is_understood() {
        let frames = parse(&format!("{:#}", Backtrace::force_capture()));
        let is_this = |frame: &Frame| frame.function.ends_with("text_is_understood");
        assert!(frames.iter().any(|(_, frame)| is_this(frame)), "{frames:?}");
    }

    #[test]
    fn a_launch_is_shown_at_the_programs_own_line() {
        let text = "
   0:             0x10 - softwarp_runtime::stream::Stream::submit::h0123456789abcdef
   1:             0x20 - _Z16cudaLaunchKernelIcE9cudaErrorPKT_
                               at /cuda/include/cuda_runtime.h:216:26
   2:             0x30 - _Z23__device_stub__Z4fillPiPi
   3:             0x40 - _Z4fillPi
                               at /src/a.cu:3
   4:             0x50 - _Z4stepv
                               at /src/a:b.cu:9:5
   5:             0x60 - main
   6:             0x70 - _start";
        let shown = program_frames(parse(text), None);
        let shown: Vec<_> = shown.iter().map(Frame::to_string).collect();
        assert_eq!(shown, ["/src/a:b.cu:9, in `step()`", "0x60, in `main`"]);
    }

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
