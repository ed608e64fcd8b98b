//! gdb's commands. They write to a buffer, which the prompt or the adapter passes on.

mod breakpoints;
mod commands;
mod looking;
mod moving;
mod report;

use std::collections::HashMap;

use softwarp_debug::protocol::{Direction, Group, Line, Motion, Query, Variable};

use self::commands::{COMMANDS, TOPICS};
pub(crate) use self::report::{describe_exit, describe_warps};
use crate::Result;
use crate::debugger::Debugger;

/// Adds a line to a console's output.
macro_rules! say {
    ($console:expr, $($text:tt)*) => {{
        let line = format!($($text)*);
        $console.say(&line);
    }};
}

use say;

/// What a command has left the debugger doing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Flow {
    Done,
    /// The program runs until the next stop.
    Running,
    Quit,
}

/// What follows a command's name.
#[derive(Clone, Copy)]
struct Arguments<'a> {
    /// What follows its `/`.
    format: &'a str,
    text: &'a str,
}

pub(crate) struct Console {
    pub debugger: Debugger,
    output: String,
    /// The lines of each source file and PTX module that has been shown.
    sources: HashMap<String, Vec<String>>,
    /// Where a bare `list` goes on.
    listing: Option<Line>,
    /// The expressions to show at each stop, each with its format.
    displays: Vec<(String, Option<char>)>,
    /// The motion of a command such as `next 3`, and how many more times it is to be made.
    repeats: Option<(Motion, Direction, u32)>,
    /// What was last shown of where the focus is.
    shown: report::Whereabouts,
}

impl Console {
    pub fn new(debugger: Debugger) -> Self {
        Self {
            debugger,
            output: String::new(),
            sources: HashMap::new(),
            listing: None,
            displays: Vec::new(),
            repeats: None,
            shown: report::Whereabouts::default(),
        }
    }

    /// Names and source lines come from the PTX, so nothing in them may reach a terminal as an order.
    fn say(&mut self, line: &str) {
        let is_order = |letter: char| letter.is_control() && letter != '\n' && letter != '\t';
        self.output += &line.replace(is_order, " ");
        self.output.push('\n');
    }

    pub fn take_output(&mut self) -> String {
        std::mem::take(&mut self.output)
    }

    pub fn execute(&mut self, line: &str) -> Result<Flow> {
        let (name, arguments) = split(line);
        if name.is_empty() && arguments.text.is_empty() {
            return Ok(Flow::Done);
        }
        (commands::find(if name.is_empty() { arguments.text } else { name })?.run)(self, arguments)
    }

    /// What an empty line means after this one.
    pub fn repetition(last: &str) -> &str {
        match commands::find(split(last).0) {
            Ok(command) if command.name() == "list" => "list",
            Ok(command) if command.repeats => last,
            _ => "",
        }
    }

    /// Where the last word of `line` starts, and what it could become.
    pub fn complete(&mut self, line: &str) -> (usize, Vec<String>) {
        let (name, _) = split(line);
        let is_naming = line.trim_start() == name;
        let in_word = |letter: char| letter.is_alphanumeric() || "_$%:".contains(letter);
        let before = line.trim_end_matches(|letter| in_word(letter) || is_naming && letter == '-');
        let command = commands::find(name).map_or("", |command| command.name());
        let record = before.strip_suffix('.').or(before.strip_suffix("->"));
        let mut start = before.len();
        let mut words = match (command, record) {
            _ if is_naming || command == "help" => {
                COMMANDS.iter().map(|command| command.name().to_owned()).collect()
            }
            ("info", _) => TOPICS.map(str::to_owned).to_vec(),
            ("break" | "tbreak" | "advance" | "list", _) if !line.contains(" if ") => {
                start = line.trim_end_matches(|letter: char| !letter.is_whitespace()).len();
                self.debugger.names()
            }
            (_, Some(record)) => {
                let in_path = |letter| in_word(letter) || ".->[]".contains(letter);
                self.members(&record[record.trim_end_matches(in_path).len()..])
            }
            _ => self.visible_names(),
        };
        words.retain(|word| word.starts_with(&line[start..]));
        words.sort();
        words.dedup();
        (start, words)
    }

    fn members(&mut self, record: &str) -> Vec<String> {
        let mut children = |text: String| -> Vec<Variable> {
            self.debugger.ask(Query::Children(text, 0..256)).unwrap_or_default()
        };
        let mut members = children(record.to_owned());
        if let Some(target) = members.first().filter(|first| first.name.starts_with('*')) {
            members = children(target.expression.clone());
        }
        members
            .into_iter()
            .map(|member| member.name)
            .filter(|name| !name.starts_with('['))
            .collect()
    }

    fn visible_names(&mut self) -> Vec<String> {
        let mut names = self.debugger.names();
        names.extend(["threadIdx", "blockIdx", "blockDim", "gridDim"].map(str::to_owned));
        for group in [Group::Arguments, Group::Locals, Group::Registers] {
            let variables: Vec<Variable> =
                self.debugger.ask(Query::Variables(group)).unwrap_or_default();
            names.extend(variables.into_iter().map(|variable| variable.name));
        }
        names
    }
}

/// A line's command and its arguments.
fn split(line: &str) -> (&str, Arguments<'_>) {
    let line = line.trim();
    let end = line.find(|letter: char| !letter.is_ascii_alphabetic() && letter != '-');
    let (name, rest) = line.split_at(end.unwrap_or(line.len()));
    let (format, text) = match rest.trim_start().strip_prefix('/') {
        // After a command that takes a place, a slash starts a path.
        Some(rest) if commands::find(name).is_ok_and(|command| command.usage.contains("[/")) => {
            rest.split_once(char::is_whitespace).unwrap_or((rest, ""))
        }
        _ => ("", rest),
    };
    (name, Arguments { format, text: text.trim() })
}

fn number<T: std::str::FromStr>(text: &str) -> Result<T> {
    text.parse().map_err(|_| match text {
        "" => "a number is needed".to_owned(),
        _ => format!("`{text}` is not a number that fits here"),
    })
}

/// A count that may be left out.
fn count(text: &str) -> Result<u32> {
    if text.is_empty() { Ok(1) } else { number(text) }
}
