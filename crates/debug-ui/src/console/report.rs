//! The words for what happens while the program runs, and for where it has stopped.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use softwarp_debug::protocol::{
    Cause, Focus, Frame, Group, Index, Line, Motion, Query, Target, ThreadId, Variable, WarpView,
};

use super::breakpoints::describe;
use super::{Console, say};
use crate::Result;
use crate::debugger::{Debugger, Event};
use crate::threads::{WARP, flatten, is_in};

/// A larger file is not shown.
const MAX_FILE_BYTES: u64 = 64 << 20;
/// A longer argument is left out of a frame's line.
const MAX_ARGUMENT: usize = 40;

/// The launch, the thread, the depth and the function that the user has last been told of.
#[derive(Default)]
pub(super) struct Whereabouts {
    thread: Option<(u64, Option<ThreadId>)>,
    call: Option<(usize, String)>,
}

pub(crate) fn describe_exit(status: ExitStatus) -> String {
    match status.signal() {
        Some(signal) => format!("[The program was ended by signal {signal}]"),
        None => {
            let code = status.code().expect("no signal ended it, so it exited");
            format!("[The program exited with status {code}]")
        }
    }
}

/// `lane 3` or `lanes 0-7`, for lanes that are neighbours.
pub(super) fn describe_lanes(mask: u32) -> String {
    match (mask.trailing_zeros(), mask.ilog2()) {
        (first, last) if first == last => format!("lane {first}"),
        (first, last) => format!("lanes {first}-{last}"),
    }
}

pub(super) fn file_name(line: &Line) -> &str {
    line.file.rsplit('/').next().unwrap_or(&line.file)
}

/// A line for each group of lanes, with a star on the focus's.
pub(crate) fn describe_warps(debugger: &mut Debugger) -> Result<String> {
    let warps: Vec<WarpView> = debugger.ask(Query::Warps)?;
    if warps.is_empty() {
        return Ok("No warps are running.".to_owned());
    }
    let shape = debugger.stop().block;
    let focus = debugger.focus.thread.map(|id| (id.block, flatten(id.thread, shape)));
    let mut lines = Vec::new();
    for warp in &warps {
        let lane = focus
            .filter(|&(block, thread)| is_in(warp, block, thread))
            .map(|(_, thread)| thread % WARP);
        for path in &warp.paths {
            let mark = if lane.is_some_and(|lane| path.mask >> lane & 1 != 0) { '*' } else { ' ' };
            lines.push(format!(
                "{mark} block {}  warp {:<2}  lanes {:#010x}  {}:{}  {}",
                Index(warp.block),
                warp.number,
                path.mask,
                file_name(&path.line),
                path.line.line,
                path.state
            ));
        }
    }
    Ok(lines.join("\n"))
}

impl Console {
    /// Tells the user of an event. After a stop, a command with a count may go on.
    pub fn report(&mut self, event: &Event) {
        match event {
            Event::Stopped => {
                if let Err(error) = self.report_stop() {
                    say!(self, "error: {error}");
                }
            }
            Event::Paused => self.say("Interrupted in the host's code: no kernel is running."),
            Event::Exited(status) => {
                self.say(&describe_exit(*status));
                let unbound = self.debugger.entries.iter().filter(|(_, entry)| {
                    entry.line.is_none()
                        && !matches!(entry.breakpoint.target, Target::Write(_) | Target::AnyKernel)
                });
                let lines = Vec::from_iter(
                    unbound.map(|(id, entry)| format!("Breakpoint {id} {}", describe(entry))),
                );
                if !lines.is_empty() {
                    say!(self, "{}\nSource lines need nvcc's -G or -lineinfo.", lines.join("\n"));
                }
            }
            Event::Bound(id) => {
                let entry = self.debugger.entries.get(id);
                if let Some(entry) =
                    entry.filter(|entry| entry.breakpoint.target != Target::AnyKernel)
                {
                    say!(self, "Breakpoint {id} {}", describe(entry));
                }
            }
            Event::Expired(id) => say!(self, "Watchpoint {id} has gone with its launch."),
            Event::Note(text) => self.say(text),
            Event::Output(..) | Event::Interrupt | Event::Request(_) => {}
        }
    }

    fn report_stop(&mut self) -> Result<()> {
        let stop = self.debugger.stop().clone();
        self.listing = None;
        let heading = match stop.cause {
            Cause::Breakpoint(id) => format!("Breakpoint {id}, "),
            Cause::Watchpoint(id) => {
                let entry = self.debugger.entries.get(&id).map(describe).unwrap_or_default();
                say!(self, "Watchpoint {id} {entry}");
                String::new()
            }
            Cause::Brkpt => "Stopped by __brkpt(), ".to_owned(),
            Cause::Interrupt => "Interrupted, ".to_owned(),
            Cause::Step | Cause::Fault | Cause::Finding => String::new(),
        };
        match stop.cause {
            Cause::Fault => say!(self, "Fault: {}", stop.detail),
            _ if stop.detail.is_empty() => {}
            _ => self.say(&stop.detail),
        }
        if stop.cause != Cause::Step {
            self.shown = Whereabouts::default();
        }
        self.show_focus(&heading)?;
        if let Some((Motion::Instruction, ..)) = self.repeats {
            let frame = self.current_frame()?;
            if frame.module != frame.line.file {
                self.output += "PTX ";
                self.show_line(&Line { file: frame.module, path: None, line: frame.ptx_line });
            }
        }
        if stop.cause == Cause::Interrupt && !stop.is_post_mortem {
            self.show_warps()?;
        }
        self.show_displays();

        // Anything but the plain end of a motion also ends its repeats.
        let Some((motion, direction, left)) = self.repeats.take() else { return Ok(()) };
        let is_plain = match motion {
            Motion::Continue => matches!(stop.cause, Cause::Breakpoint(_) | Cause::Watchpoint(_)),
            _ => stop.cause == Cause::Step && stop.detail.is_empty(),
        };
        if is_plain && left > 0 {
            self.repeats = Some((motion, direction, left - 1));
            self.debugger.resume(motion, direction)?;
        }
        Ok(())
    }

    /// Shows the focus's line, after its thread and its function if those have changed.
    pub(super) fn show_focus(&mut self, heading: &str) -> Result<()> {
        let stop = self.debugger.stop().clone();
        let Focus { thread, frame: index } = self.debugger.focus;
        if self.shown.thread.replace((stop.launch, thread)) != Some((stop.launch, thread)) {
            self.shown.call = None;
            if let Some(id) = thread {
                let number = flatten(id.thread, stop.block);
                say!(
                    self,
                    "[Launch {}, {id}, warp {}, lane {}]",
                    stop.launch,
                    number / WARP,
                    number % WARP
                );
            }
        }
        let frames: Vec<Frame> = self.debugger.ask(Query::Frames)?;
        let frame = frames.get(index).ok_or("that frame is gone")?;
        let call = (frames.len() - index, frame.function.clone());
        if self.shown.call.replace(call.clone()) != Some(call) {
            let call = self.describe_call(index, frame);
            say!(self, "{heading}{call}");
        }
        self.show_line(&frame.line);
        Ok(())
    }

    /// A frame of the focus's thread, as `name (arguments) at file:line`.
    pub(super) fn describe_call(&mut self, index: usize, frame: &Frame) -> String {
        let focus = Focus { frame: index, ..self.debugger.focus };
        let arguments: Vec<Variable> =
            self.debugger.ask_about(focus, Query::Variables(Group::Arguments)).unwrap_or_default();
        let brief = |argument: &Variable| {
            let typed = format!("({}) ", argument.ty);
            let value = argument.value.strip_prefix(&typed).unwrap_or(&argument.value);
            format!("{}={}", argument.name, if value.len() > MAX_ARGUMENT { "..." } else { value })
        };
        let arguments = Vec::from_iter(arguments.iter().map(brief)).join(", ");
        let inlined = if frame.is_inlined { " [inlined]" } else { "" };
        format!(
            "{} ({arguments}) at {}:{}{inlined}",
            frame.function, frame.line.file, frame.line.line
        )
    }

    pub(super) fn show_line(&mut self, line: &Line) {
        let index = (line.line as usize).checked_sub(1);
        match index.and_then(|index| self.source(line).get(index)).cloned() {
            Some(text) => say!(self, "{:<6} {text:.400}", line.line),
            None => say!(self, "{:<6} in {}, which cannot be read", line.line, line.file),
        }
    }

    /// The lines of the file or the module that a line is in; none if it cannot be read.
    pub(super) fn source(&mut self, line: &Line) -> &[String] {
        let debugger = &mut self.debugger;
        self.sources.entry(line.file.clone()).or_insert_with(|| {
            let from_file = |_| {
                // The name comes from the PTX, and could be that of a pipe or a device.
                let path = line.path.as_ref()?;
                let about = std::fs::metadata(path).ok()?;
                let is_plain = about.is_file() && about.len() <= MAX_FILE_BYTES;
                let bytes = is_plain.then(|| std::fs::read(path).ok())??;
                Some(String::from_utf8_lossy(&bytes).into_owned())
            };
            let text =
                debugger.ask::<String>(Query::Ptx(line.file.clone())).map_or_else(from_file, Some);
            text.unwrap_or_default().lines().map(str::to_owned).collect()
        })
    }
}
