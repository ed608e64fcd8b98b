//! The commands that set, change and list breakpoints and watchpoints.

use softwarp_debug::protocol::{Direction, Motion, Target, ThreadId};

use super::{Arguments, Console, Flow, number, say};
use crate::Result;
use crate::debugger::Entry;

/// Splits `PLACE if CONDITION`.
fn with_condition(text: &str) -> (&str, Option<String>) {
    let keyword = text.match_indices("if").find(|&(at, _)| {
        let starts_word = at == 0 || text[..at].ends_with(char::is_whitespace);
        let rest = &text[at + "if".len()..];
        starts_word && (rest.is_empty() || rest.starts_with([' ', '\t', '(']))
    });
    match keyword {
        Some((at, _)) => (text[..at].trim(), Some(text[at + "if".len()..].trim().to_owned())),
        None => (text, None),
    }
}

/// Where a breakpoint is, or what it waits to find.
pub(super) fn describe(entry: &Entry) -> String {
    match (&entry.breakpoint.target, &entry.line) {
        (Target::Write(text), _) => format!("on {text}"),
        (Target::AnyKernel, _) => "at each kernel".to_owned(),
        (Target::Line(Some(file), asked), Some(line))
            if file.ends_with("ptx") && *file != line.file =>
        {
            format!("at {}:{}, PTX line {asked}", line.file, line.line)
        }
        (Target::Line(_, asked), Some(line)) if line.line != *asked => {
            format!("at {}:{}, as line {asked} has no code", line.file, line.line)
        }
        (_, Some(line)) => format!("at {}:{}", line.file, line.line),
        (Target::Line(file, line), None) => {
            let place =
                file.as_ref().map_or(format!("line {line}"), |file| format!("{file}:{line}"));
            format!("is not bound: no module so far has code at {place}")
        }
        (Target::Function(name), None) => {
            format!("is not bound: no module so far has a function `{name}`")
        }
    }
}

impl Console {
    fn target(&mut self, place: &str) -> Result<Target> {
        let is_number = |text: &str| text.starts_with(|letter: char| letter.is_ascii_digit());
        if place.is_empty() {
            let line = self.current_frame()?.line;
            return Ok(Target::Line(Some(line.file), line.line));
        }
        if let Some((file, line)) = place.rsplit_once(':').filter(|(_, line)| is_number(line)) {
            return Ok(Target::Line(Some(file.to_owned()), number(line)?));
        }
        if is_number(place) {
            let file = self.current_frame().ok().map(|frame| frame.line.file);
            return Ok(Target::Line(file, number(place)?));
        }
        if !place.starts_with(|letter: char| letter.is_alphabetic() || "_$".contains(letter))
            || place.contains(['.', '/'])
        {
            return Err(format!(
                "`{place}` is no place; write LINE, FILE:LINE, ptx:LINE or a function's name"
            ));
        }
        Ok(Target::Function(place.to_owned()))
    }

    fn add_breakpoint(&mut self, text: &str, is_temporary: bool) -> Result<Flow> {
        let (place, condition) = with_condition(text);
        let target = self.target(place)?;
        let (id, _) = self.debugger.add(target, condition)?;
        self.debugger.change(id, |entry| entry.is_temporary = is_temporary)?;
        say!(self, "Breakpoint {id} {}", describe(&self.debugger.entries[&id]));
        Ok(Flow::Done)
    }

    pub(super) fn set_breakpoint(&mut self, arguments: Arguments<'_>) -> Result<Flow> {
        self.add_breakpoint(arguments.text, false)
    }

    pub(super) fn set_temporary_breakpoint(&mut self, arguments: Arguments<'_>) -> Result<Flow> {
        self.add_breakpoint(arguments.text, true)
    }

    pub(super) fn start(&mut self, arguments: Arguments<'_>) -> Result<Flow> {
        // `run` refuses arguments, and must then leave no breakpoint behind.
        if arguments.text.is_empty() {
            self.debugger.break_on_entry()?;
        }
        self.run(arguments)
    }

    pub(super) fn advance(&mut self, arguments: Arguments<'_>) -> Result<Flow> {
        self.debugger.stopped()?;
        let ThreadId { block, thread } =
            self.debugger.focus.thread.ok_or("the launch has ended")?;
        let mut tests = Vec::new();
        for (name, index) in [("blockIdx", block), ("threadIdx", thread)] {
            tests.extend(
                "xyz".chars().zip(index).map(|(axis, at)| format!("{name}.{axis} == {at}")),
            );
        }
        let target = self.target(arguments.text)?;
        let (id, _) = self.debugger.add(target, Some(tests.join(" && ")))?;
        if self.debugger.entries[&id].line.is_none() {
            self.debugger.remove(id);
            return Err(format!("there is no code at {}", arguments.text));
        }
        self.debugger.change(id, |entry| entry.is_temporary = true)?;
        self.debugger.resume(Motion::Continue, Direction::Forward)?;
        Ok(Flow::Running)
    }

    pub(super) fn set_watchpoint(&mut self, arguments: Arguments<'_>) -> Result<Flow> {
        // Every watchpoint is on a location, as gdb's are with this option.
        let option =
            ["-l ", "-location "].into_iter().find_map(|it| arguments.text.strip_prefix(it));
        let (text, condition) = with_condition(option.unwrap_or(arguments.text).trim());
        match self.debugger.add(Target::Write(text.to_owned()), condition)? {
            (id, Some(memory)) => say!(self, "Watchpoint {id}: {text} is {memory}"),
            (id, None) => say!(self, "Watchpoint {id} waits for a kernel that has {text}"),
        }
        Ok(Flow::Done)
    }

    pub(super) fn set_condition(&mut self, arguments: Arguments<'_>) -> Result<Flow> {
        let (id, text) = arguments.text.split_once(' ').unwrap_or((arguments.text, ""));
        let condition = Some(text.trim().to_owned()).filter(|text| !text.is_empty());
        condition.as_deref().map(softwarp_debug::check_expression).transpose()?;
        self.debugger.change(number(id)?, |entry| entry.breakpoint.condition = condition)?;
        Ok(Flow::Done)
    }

    pub(super) fn ignore(&mut self, arguments: Arguments<'_>) -> Result<Flow> {
        let (id, count) = arguments.text.split_once(' ').unwrap_or((arguments.text, ""));
        let count = number(count.trim())?;
        self.debugger.change(number(id)?, |entry| entry.breakpoint.ignore = count)?;
        Ok(Flow::Done)
    }

    /// The breakpoints that a command lists, or else all.
    fn chosen(&self, arguments: Arguments<'_>) -> Result<Vec<u32>> {
        if arguments.text.is_empty() {
            return Ok(self.debugger.entries.keys().copied().collect());
        }
        let known = |word| match number(word)? {
            id if self.debugger.entries.contains_key(&id) => Ok(id),
            id => Err(format!("there is no breakpoint {id}")),
        };
        arguments.text.split_whitespace().map(known).collect()
    }

    pub(super) fn delete(&mut self, arguments: Arguments<'_>) -> Result<Flow> {
        for id in self.chosen(arguments)? {
            self.debugger.remove(id);
        }
        Ok(Flow::Done)
    }

    pub(super) fn enable(&mut self, arguments: Arguments<'_>, is_enabled: bool) -> Result<Flow> {
        for id in self.chosen(arguments)? {
            self.debugger.change(id, |entry| entry.is_enabled = is_enabled)?;
        }
        Ok(Flow::Done)
    }

    pub(super) fn list_breakpoints(&mut self) {
        let mut lines = Vec::new();
        for (id, entry) in &self.debugger.entries {
            let is_watch = matches!(entry.breakpoint.target, Target::Write(_));
            let mut line = format!(
                "{} {id} {}",
                if is_watch { "Watchpoint" } else { "Breakpoint" },
                describe(entry)
            );
            line.extend(
                entry.breakpoint.condition.iter().map(|condition| format!(" if {condition}")),
            );
            line += &format!(", hits: {}", entry.hits);
            line.extend(entry.is_temporary.then_some(", temporary"));
            line.extend((!entry.is_enabled).then_some(", disabled"));
            lines.push(line);
        }
        if lines.is_empty() {
            lines.push("There are no breakpoints or watchpoints.".to_owned());
        }
        self.say(&lines.join("\n"));
    }
}
