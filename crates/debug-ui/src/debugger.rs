//! What both faces share: the breakpoints, the running program, and the launch that has stopped.
//!
//! Each process of the program that uses the device has an agent. One of them is stopped at a time, as
//! far as the user can tell; any other that stops meanwhile waits its turn.

use std::collections::{BTreeMap, VecDeque};
use std::fs::Permissions;
use std::io::{self, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::ExitStatus;
use std::sync::mpsc::{Receiver, Sender, channel};

use serde::de::DeserializeOwned;
use signal_hook::consts::{SIGCONT, SIGHUP, SIGINT, SIGKILL, SIGQUIT, SIGSTOP, SIGTERM};
use softwarp_debug::Preview;
use softwarp_debug::protocol::{
    self, Breakpoint, Cause, Direction, Focus, FromAgent, Line, Motion, Query, Stop, Target,
    ToAgent,
};
use tempfile::TempDir;

use crate::Result;
use crate::process::{self, Program, Streams};

const SOCKET: &str = "socket";

/// What other threads tell the debugger.
pub(crate) enum Signal {
    Connected(usize, UnixStream),
    Message(usize, FromAgent),
    Closed(usize),
    Exited(ExitStatus),
    Event(Event),
}

/// What a face has to deal with.
pub(crate) enum Event {
    /// [`Debugger::stop`] has the stop.
    Stopped,
    /// The program was interrupted while no kernel ran.
    Paused,
    Exited(ExitStatus),
    /// A breakpoint has found its code.
    Bound(u32),
    /// A watchpoint on shared or local memory has gone with its launch.
    Expired(u32),
    Note(String),
    /// What the program wrote to the stream of that name.
    Output(&'static str, String),
    /// Ctrl-C.
    Interrupt,
    /// A message from the editor, or None when there will be no more.
    Request(Option<Result<serde_json::Value>>),
}

/// A breakpoint or a watchpoint, as the user knows it.
pub(crate) struct Entry {
    pub breakpoint: Breakpoint,
    pub is_enabled: bool,
    pub is_temporary: bool,
    pub line: Option<Line>,
    pub hits: u64,
    /// The agent whose memory a watchpoint covers.
    agent: Option<usize>,
}

struct Connection {
    socket: UnixStream,
    /// How many lists of breakpoints it has yet to take in.
    unready: usize,
    /// Whether it has yet to answer an interruption.
    is_interrupted: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum State {
    NotStarted,
    Running,
    /// In a launch of the agent with this number.
    Stopped(usize),
    /// In the host's code, by a signal.
    Paused,
}

pub(crate) struct Debugger {
    program: Program,
    preview: Preview,
    streams: Streams,
    folder: TempDir,
    pub signals: Sender<Signal>,
    inbox: Receiver<Signal>,
    events: VecDeque<Event>,
    connections: BTreeMap<usize, Connection>,
    /// The stops that the user has not seen yet, each with its agent.
    waiting: VecDeque<(usize, Stop)>,
    pub entries: BTreeMap<u32, Entry>,
    last_id: u32,
    /// The kernels that were at full speed when they should have stopped, and are traced from now on.
    traced: Vec<String>,
    pub state: State,
    stop: Option<Stop>,
    pub focus: Focus,
}

impl Debugger {
    pub fn new(streams: Streams) -> io::Result<Self> {
        let mut builder = tempfile::Builder::new();
        let folder =
            builder.prefix("softwarp-").permissions(Permissions::from_mode(0o700)).tempdir()?;
        let (signals, inbox) = channel();
        accept(UnixListener::bind(folder.path().join(SOCKET))?, signals.clone());
        catch_signals(&folder, signals.clone())?;
        Ok(Self {
            program: Program::default(),
            preview: Preview::default(),
            streams,
            folder,
            signals,
            inbox,
            events: VecDeque::new(),
            connections: BTreeMap::new(),
            waiting: VecDeque::new(),
            entries: BTreeMap::new(),
            last_id: 0,
            traced: Vec::new(),
            state: State::NotStarted,
            stop: None,
            focus: Focus::default(),
        })
    }

    pub fn load(&mut self, program: Program) {
        self.preview = Preview::of(&program.file);
        self.program = program;
        for id in Vec::from_iter(self.entries.keys().copied()) {
            if let Some(line) = self.preview.bind(&self.entries[&id].breakpoint.target) {
                self.bind(id, line);
            }
        }
    }

    /// The names of functions and files, for completion.
    pub fn names(&mut self) -> Vec<String> {
        self.ask(Query::Names).unwrap_or_else(|_| self.preview.names())
    }

    /// Starts the program, in place of any that is running.
    pub fn start(&mut self) -> Result<()> {
        self.kill();
        let socket = self.folder.path().join(SOCKET);
        process::start(&self.program, &socket, self.streams, &self.signals)
            .map_err(|error| format!("cannot start the program: {error}"))?;
        self.state = State::Running;
        Ok(())
    }

    /// Ends the program, if it is running, and waits until it has gone.
    pub fn kill(&mut self) {
        process::signal(SIGKILL);
        while self.state != State::NotStarted {
            self.take_signal();
        }
        self.events.retain(|event| matches!(event, Event::Request(_) | Event::Output(..)));
    }

    /// Waits for the next event.
    pub fn wait(&mut self) -> Event {
        loop {
            if let Some(event) = self.events.pop_front() {
                return event;
            }
            if self.state == State::Running
                && let Some((agent, stop)) = self.waiting.pop_front()
            {
                self.enter(agent, stop);
                return Event::Stopped;
            }
            self.take_signal();
        }
    }

    /// The next event, if one has come already.
    pub fn poll(&mut self) -> Option<Event> {
        while let Ok(signal) = self.inbox.try_recv() {
            self.take(signal);
        }
        self.events.pop_front()
    }

    fn enter(&mut self, agent: usize, stop: Stop) {
        self.state = State::Stopped(agent);
        self.focus = Focus { thread: stop.thread, frame: 0 };
        for connection in self.connections.values_mut() {
            connection.is_interrupted = false;
        }
        if let Cause::Breakpoint(id) | Cause::Watchpoint(id) = stop.cause
            && let Some(entry) = self.entries.get_mut(&id)
        {
            entry.hits += 1;
            if entry.is_temporary {
                self.remove(id);
            }
        }
        if stop.is_post_mortem {
            self.traced.push(stop.kernel.clone());
        }
        self.stop = Some(stop);
    }

    /// Waits for one signal and takes it in. Gives it back if it is an answer.
    fn take_signal(&mut self) -> Option<Result<serde_json::Value>> {
        let signal = self.inbox.recv().expect("the debugger has a sender itself");
        self.take(signal)
    }

    fn take(&mut self, signal: Signal) -> Option<Result<serde_json::Value>> {
        match signal {
            Signal::Event(event) => self.events.push_back(event),
            // What is left of an earlier run ends when its socket is shut.
            Signal::Connected(_, socket) if self.state == State::NotStarted => {
                let _ = socket.shutdown(std::net::Shutdown::Both);
            }
            Signal::Connected(agent, socket) => {
                self.connections
                    .insert(agent, Connection { socket, unready: 0, is_interrupted: false });
                self.send_breakpoints(agent);
            }
            Signal::Message(agent, message) if self.connections.contains_key(&agent) => {
                return self.take_message(agent, message);
            }
            Signal::Message(..) => {}
            Signal::Closed(agent) => {
                self.connections.remove(&agent);
                self.waiting.retain(|(other, _)| *other != agent);
                if self.state == State::Stopped(agent) {
                    self.state = State::Running;
                }
            }
            Signal::Exited(status) => {
                for connection in std::mem::take(&mut self.connections).into_values() {
                    let _ = connection.socket.shutdown(std::net::Shutdown::Both);
                }
                self.waiting.clear();
                // In the next run, each watchpoint's expression is evaluated anew.
                for entry in self.entries.values_mut() {
                    entry.agent = None;
                }
                self.state = State::NotStarted;
                self.events.push_back(Event::Exited(status));
            }
        }
        None
    }

    fn take_message(
        &mut self,
        agent: usize,
        message: FromAgent,
    ) -> Option<Result<serde_json::Value>> {
        let connection = self.connections.get_mut(&agent)?;
        match message {
            FromAgent::Answer(answer) => return Some(answer),
            FromAgent::Ready => connection.unready -= 1,
            FromAgent::Idle => {
                let was_asked = std::mem::take(&mut connection.is_interrupted);
                if was_asked && self.connections.values().all(|other| !other.is_interrupted) {
                    self.pause();
                }
            }
            FromAgent::Stopped(stop) => self.waiting.push_back((agent, stop)),
            FromAgent::Bound(id, line) => self.bind(id, line),
            FromAgent::Expired(id) => {
                if self.entries.remove(&id).is_some() {
                    self.events.push_back(Event::Expired(id));
                }
            }
            FromAgent::Note(text) => self.events.push_back(Event::Note(text)),
        }
        None
    }

    fn bind(&mut self, id: u32, line: Line) {
        if let Some(entry) = self.entries.get_mut(&id).filter(|entry| entry.line.is_none()) {
            entry.line = Some(line);
            self.events.push_back(Event::Bound(id));
        }
    }

    fn send(&self, agent: usize, message: &ToAgent) {
        // If the agent has gone, its thread is about to say so.
        if let Some(connection) = self.connections.get(&agent) {
            let _ = protocol::send(&connection.socket, message);
        }
    }

    pub fn interrupt(&mut self) {
        if self.state != State::Running {
            return;
        }
        if self.connections.is_empty() {
            self.pause();
        }
        for connection in self.connections.values_mut() {
            connection.is_interrupted = true;
            let _ = protocol::send(&connection.socket, &ToAgent::Interrupt);
        }
    }

    fn pause(&mut self) {
        if self.state == State::Running {
            process::signal(SIGSTOP);
            self.state = State::Paused;
            self.focus = Focus::default();
            self.events.push_back(Event::Paused);
        }
    }

    /// The agent that has stopped.
    pub fn stopped(&self) -> Result<usize> {
        match self.state {
            State::Stopped(agent) => Ok(agent),
            State::NotStarted => Err("the program is not running".to_owned()),
            State::Running => Err("no launch has stopped".to_owned()),
            State::Paused => Err("the program is in the host's code, not in a kernel".to_owned()),
        }
    }

    /// The latest stop. There is one once [`stopped`](Self::stopped) or a query has succeeded.
    pub fn stop(&self) -> &Stop {
        self.stop.as_ref().expect("a launch has stopped")
    }

    pub fn resume(&mut self, motion: Motion, direction: Direction) -> Result<()> {
        if (motion, direction) == (Motion::Continue, Direction::Forward) {
            match self.state {
                State::NotStarted => return self.start(),
                State::Paused => process::signal(SIGCONT),
                State::Running => {}
                State::Stopped(agent) => {
                    self.send(agent, &ToAgent::Resume(self.focus, motion, direction))
                }
            }
        } else {
            self.send(self.stopped()?, &ToAgent::Resume(self.focus, motion, direction));
        }
        self.state = State::Running;
        Ok(())
    }

    /// Asks about the frame in focus.
    pub fn ask<T: DeserializeOwned>(&mut self, query: Query) -> Result<T> {
        self.ask_about(self.focus, query)
    }

    pub fn ask_about<T: DeserializeOwned>(&mut self, focus: Focus, query: Query) -> Result<T> {
        let agent = self.stopped()?;
        self.send(agent, &ToAgent::Ask(focus, query));
        while self.state == State::Stopped(agent) {
            if let Some(answer) = self.take_signal() {
                return serde_json::from_value(answer?).map_err(|error| error.to_string());
            }
        }
        Err("the program has ended".to_owned())
    }

    /// Sets a breakpoint or a watchpoint. Gives its number, and what memory a watchpoint covers.
    pub fn add(
        &mut self,
        target: Target,
        condition: Option<String>,
    ) -> Result<(u32, Option<String>)> {
        condition.as_deref().map(softwarp_debug::check_expression).transpose()?;
        let id = self.last_id + 1;
        let mut memory = None;
        if let Target::Write(text) = &target {
            softwarp_debug::check_expression(text)?;
            if self.stopped().is_ok() {
                memory = Some(self.ask(Query::Watch(id, text.clone()))?);
            }
        }
        self.last_id = id;
        let entry = Entry {
            line: self.preview.bind(&target),
            breakpoint: Breakpoint { id, target, condition, ignore: 0 },
            is_enabled: true,
            is_temporary: false,
            hits: 0,
            agent: self.stopped().ok().filter(|_| memory.is_some()),
        };
        self.entries.insert(id, entry);
        self.synchronise();
        self.events.retain(|event| !matches!(event, Event::Bound(other) if *other == id));
        Ok((id, memory))
    }

    /// Sets a temporary breakpoint at the start of whichever kernel runs next.
    pub fn break_on_entry(&mut self) -> Result<()> {
        let (id, _) = self.add(Target::AnyKernel, None)?;
        self.change(id, |entry| entry.is_temporary = true)
    }

    pub fn change(&mut self, id: u32, change: impl FnOnce(&mut Entry)) -> Result<()> {
        change(self.entries.get_mut(&id).ok_or_else(|| format!("there is no breakpoint {id}"))?);
        self.synchronise();
        Ok(())
    }

    pub fn remove(&mut self, id: u32) {
        self.entries.remove(&id);
        self.synchronise();
    }

    /// Tells every agent the breakpoints, and waits until the one that has stopped has bound them.
    fn synchronise(&mut self) {
        for agent in Vec::from_iter(self.connections.keys().copied()) {
            self.send_breakpoints(agent);
        }
        while self.stopped().is_ok_and(|agent| self.connections[&agent].unready > 0) {
            self.take_signal();
        }
    }

    fn send_breakpoints(&mut self, agent: usize) {
        let is_for_it =
            |entry: &&Entry| entry.is_enabled && entry.agent.is_none_or(|own| own == agent);
        let entries = self.entries.values().filter(is_for_it).map(|entry| entry.breakpoint.clone());
        // A breakpoint that never stops still has its kernel traced. No entry has the number 0.
        let traced = self.traced.iter().map(|kernel| Breakpoint {
            id: 0,
            target: Target::Function(kernel.clone()),
            condition: None,
            ignore: u64::MAX,
        });
        self.send(agent, &ToAgent::Breakpoints(entries.chain(traced).collect()));
        if let Some(connection) = self.connections.get_mut(&agent) {
            connection.unready += 1;
        }
    }
}

impl Drop for Debugger {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Takes each agent's connection, and reads it on a thread of its own.
fn accept(listener: UnixListener, signals: Sender<Signal>) {
    std::thread::spawn(move || {
        for (agent, socket) in listener.incoming().flatten().enumerate() {
            let Ok(mut reader) = socket.try_clone().map(BufReader::new) else { continue };
            let _ = signals.send(Signal::Connected(agent, socket));
            let signals = signals.clone();
            std::thread::spawn(move || {
                while let Ok(message) = protocol::receive(&mut reader) {
                    let _ = signals.send(Signal::Message(agent, message));
                }
                let _ = signals.send(Signal::Closed(agent));
            });
        }
    });
}

/// Makes Ctrl-C an event, and has the signals that end us end the program first.
fn catch_signals(folder: &TempDir, signals: Sender<Signal>) -> io::Result<()> {
    let mut caught = signal_hook::iterator::Signals::new([SIGINT, SIGTERM, SIGHUP, SIGQUIT])?;
    let folder = folder.path().to_owned();
    std::thread::spawn(move || {
        for number in caught.forever() {
            if number == SIGINT {
                let _ = signals.send(Signal::Event(Event::Interrupt));
                continue;
            }
            process::signal(SIGKILL);
            let _ = std::fs::remove_dir_all(&folder);
            let _ = signal_hook::low_level::emulate_default_handler(number);
        }
    });
    Ok(())
}
