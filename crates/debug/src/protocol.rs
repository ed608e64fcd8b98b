//! The messages between an agent and the front end, each a line of JSON on a Unix socket.
//!
//! The front end owns the breakpoints and the focus. It starts by sending the breakpoints, and
//! sends [`ToAgent::Ask`] and [`ToAgent::Resume`] only to an agent that has stopped.

use std::fmt;
use std::io::{self, BufRead, Write};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// The environment variable that holds the socket's path.
pub const VARIABLE: &str = "SOFTWARP_DEBUGGER";

/// Writes one message.
///
/// # Errors
/// The other side has gone.
pub fn send(mut socket: impl Write, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    socket.write_all(&line)
}

/// Reads one message.
///
/// # Errors
/// The other side has gone, or is another release of softwarp.
pub fn receive<T: DeserializeOwned>(socket: &mut impl BufRead) -> io::Result<T> {
    let mut line = String::new();
    socket.read_line(&mut line)?;
    Ok(serde_json::from_str(&line)?)
}

/// From the front end.
#[derive(Debug, Serialize, Deserialize)]
pub enum ToAgent {
    /// These are now all the breakpoints. The agent binds them, and sends [`FromAgent::Ready`].
    Breakpoints(Vec<Breakpoint>),
    /// Stop as soon as can be, or send [`FromAgent::Idle`].
    Interrupt,
    /// Send a [`FromAgent::Answer`].
    Ask(Focus, Query),
    /// Go on from a stop.
    Resume(Focus, Motion, Direction),
}

/// From an agent.
#[derive(Debug, Serialize, Deserialize)]
pub enum FromAgent {
    /// A breakpoint has code, here among other places.
    Bound(u32, Line),
    /// A watchpoint on shared or local memory has gone with its launch.
    Expired(u32),
    /// The breakpoints are set.
    Ready,
    /// A launch has stopped.
    Stopped(Stop),
    /// No kernel is running, so none could be interrupted.
    Idle,
    /// The type of the value is the one that the [`Query`] names.
    Answer(Result<serde_json::Value, String>),
    /// Something for the user to read.
    Note(String),
}

/// A breakpoint or a watchpoint.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Breakpoint {
    /// Its number.
    pub id: u32,
    /// Where it stops.
    pub target: Target,
    /// It stops only the threads in which this expression is true.
    pub condition: Option<String>,
    /// How many hits it lets pass first.
    pub ignore: u64,
}

/// Where a [`Breakpoint`] stops.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Target {
    /// A line of a source file or of a PTX module. The file `ptx` is any module, and no file is
    /// that of any kernel.
    Line(Option<String>, u32),
    /// The start of a kernel or a device function.
    Function(String),
    /// The start of every kernel.
    AnyKernel,
    /// A write to the memory that this expression names.
    Write(String),
}

/// One thread of a launch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ThreadId {
    /// `blockIdx`
    pub block: [u32; 3],
    /// `threadIdx`
    pub thread: [u32; 3],
}

/// Shows an index as `(1,2,0)`.
pub struct Index(pub [u32; 3]);

impl Index {
    /// Checks that it lies within a shape.
    ///
    /// # Errors
    /// That there is no such `what`, which is a block or a thread.
    pub fn check(&self, what: &str, shape: [u32; 3]) -> Result<(), String> {
        if self.0.iter().zip(shape).any(|(&index, size)| index >= size) {
            return Err(format!("there is no {what} {self} among {}", Index(shape)));
        }
        Ok(())
    }
}

impl fmt::Display for Index {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [x, y, z] = self.0;
        write!(f, "({x},{y},{z})")
    }
}

impl fmt::Display for ThreadId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "block {}, thread {}", Index(self.block), Index(self.thread))
    }
}

/// The frame that a request is about.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Focus {
    /// None once the launch has ended.
    pub thread: Option<ThreadId>,
    /// From 0, the innermost.
    pub frame: usize,
}

/// How far to go.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Motion {
    /// To a breakpoint of any thread.
    Continue,
    /// To the focus's next line, even in a function that it calls.
    Step,
    /// To its next line in this frame or a caller.
    Next,
    /// Out of the frame.
    Finish,
    /// By one PTX instruction.
    Instruction,
    /// To when another thread, which has not begun or has exited, is at the focus's instruction.
    Visit(ThreadId),
}

/// Which way in time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Direction {
    Forward,
    Backward,
}

/// Why a launch has stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cause {
    /// At the breakpoint with this number.
    Breakpoint(u32),
    /// At a write that the watchpoint with this number covers.
    Watchpoint(u32),
    /// At `brkpt`.
    Brkpt,
    /// A motion is over, or can go no further.
    Step,
    /// At a fault or a failed assertion.
    Fault,
    /// At a finding of the checker.
    Finding,
    /// At the user's wish.
    Interrupt,
}

/// A stopped launch.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stop {
    /// Why.
    pub cause: Cause,
    /// More about that, or nothing.
    pub detail: String,
    /// The thread that caused it.
    pub thread: Option<ThreadId>,
    /// The kernel's name in the PTX.
    pub kernel: String,
    /// The launch's number in its process, from 1.
    pub launch: u64,
    /// `gridDim`
    pub grid: [u32; 3],
    /// `blockDim`
    pub block: [u32; 3],
    /// Whether the launch ran at full speed and could not be run again, so that its threads are gone.
    pub is_post_mortem: bool,
}

/// A question about a stopped launch, each with the type of its answer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Query {
    /// `Vec<Frame>`, from the innermost.
    Frames,
    /// `Vec<Variable>`
    Variables(Group),
    /// [`Variable`], in one of gdb's formats such as `x`.
    Evaluate(String, Option<char>),
    /// `Vec<Variable>`: this range of the members or elements of an expression.
    Children(String, std::ops::Range<u64>),
    /// `Vec<(u32, String)>`: an expression in each lane of the warp, as runs with their masks.
    Lanes(String, Option<char>),
    /// `Vec<WarpView>`: the warps of each block that has begun and not ended.
    Warps,
    /// `String`: fixes the memory that the watchpoint with this number covers, and describes it.
    Watch(u32, String),
    /// `String`: the text of the PTX module with this name.
    Ptx(String),
    /// `Vec<String>`: the names of the functions, files and module variables, for completion.
    Names,
}

/// Some of a frame's variables.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Group {
    Arguments,
    Locals,
    Registers,
}

/// A line of a source file, or of PTX that has no line information.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Line {
    /// The file as the PTX names it, or the module's name.
    pub file: String,
    /// Where that file is on this machine.
    pub path: Option<String>,
    /// From 1.
    pub line: u32,
}

/// One call, which may have been inlined.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Frame {
    /// The function's name.
    pub function: String,
    /// Where it is.
    pub line: Line,
    /// The module's name.
    pub module: String,
    /// The instruction's line there.
    pub ptx_line: u32,
    /// Whether the compiler has inlined it into the next frame.
    pub is_inlined: bool,
}

/// A value, as text.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Variable {
    /// What it is called in its frame, struct or array.
    pub name: String,
    /// An expression for it.
    pub expression: String,
    /// Its type.
    pub ty: String,
    /// Its value, or in angle brackets why it has none.
    pub value: String,
    /// How many members, elements or targets it has.
    pub children: u64,
    /// Whether those are elements.
    pub is_array: bool,
    /// Whether it lies in memory, and so can be watched.
    pub is_in_memory: bool,
}

/// One warp that has not exited.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WarpView {
    /// Its block.
    pub block: [u32; 3],
    /// Its number there.
    pub number: u32,
    /// Whether it has had a turn.
    pub has_begun: bool,
    /// Its live lanes, by where they are.
    pub paths: Vec<PathView>,
}

/// Lanes of a warp that are at one instruction.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PathView {
    /// The lanes.
    pub mask: u32,
    /// Where they are.
    pub line: Line,
    /// What they do, or wait for.
    pub state: String,
}
