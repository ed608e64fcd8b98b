//! The table of commands, which is also their help.

use softwarp_debug::protocol::Direction::{Backward, Forward};
use softwarp_debug::protocol::Motion::{Continue, Finish, Instruction, Next, Step};

use super::{Arguments, Console, Flow, say};
use crate::Result;

/// What `info` tells of.
pub(super) const TOPICS: [&str; 8] =
    ["args", "blocks", "breakpoints", "lanes", "locals", "registers", "threads", "warps"];

type Run = fn(&mut Console, Arguments<'_>) -> Result<Flow>;

pub(super) struct Command {
    /// Its name, and then its arguments.
    pub usage: &'static str,
    aliases: &'static [&'static str],
    help: &'static str,
    /// Whether an empty line runs it again.
    pub repeats: bool,
    pub run: Run,
}

impl Command {
    pub fn name(&self) -> &'static str {
        self.usage.split([' ', '[']).next().unwrap_or(self.usage)
    }
}

const fn once(
    usage: &'static str,
    aliases: &'static [&'static str],
    help: &'static str,
    run: Run,
) -> Command {
    Command { usage, aliases, help, repeats: false, run }
}

const fn again(
    usage: &'static str,
    aliases: &'static [&'static str],
    help: &'static str,
    run: Run,
) -> Command {
    Command { repeats: true, ..once(usage, aliases, help, run) }
}

pub(super) static COMMANDS: &[Command] = &[
    once("run", &["r"], "Start the program, or start it again", Console::run),
    once("start", &[], "Run to the first line of the first kernel", Console::start),
    again("continue", &["c"], "Go on to the next stop", |it, rest| it.go(Continue, Forward, rest)),
    again("next [N]", &["n"], "Go to the thread's next line", |it, rest| {
        it.go(Next, Forward, rest)
    }),
    again("step [N]", &["s"], "The same, into calls", |it, rest| it.go(Step, Forward, rest)),
    again("stepi [N]", &["si"], "Run one PTX instruction", |it, rest| {
        it.go(Instruction, Forward, rest)
    }),
    again("finish", &[], "Leave the frame, or end the launch", |it, rest| {
        it.go(Finish, Forward, rest)
    }),
    once("advance PLACE", &["until", "u"], "Run until the thread comes there", Console::advance),
    again("reverse-continue", &["rc"], "Go back to the last stop", |it, rest| {
        it.go(Continue, Backward, rest)
    }),
    again("reverse-next [N]", &["rn"], "Go back a line", |it, rest| it.go(Next, Backward, rest)),
    again("reverse-step [N]", &["rs"], "The same, into calls", |it, rest| {
        it.go(Step, Backward, rest)
    }),
    again("reverse-stepi [N]", &["rsi"], "Go back one PTX instruction", |it, rest| {
        it.go(Instruction, Backward, rest)
    }),
    again("reverse-finish", &[], "Go back to the frame's call", |it, rest| {
        it.go(Finish, Backward, rest)
    }),
    once(
        "break [PLACE] [if EXPR]",
        &["b"],
        "Stop at LINE, FILE:LINE, ptx:LINE or a function",
        Console::set_breakpoint,
    ),
    once("tbreak [PLACE] [if EXPR]", &["tb"], "The same, once", Console::set_temporary_breakpoint),
    once("watch EXPR [if EXPR]", &[], "Stop at each write to that memory", Console::set_watchpoint),
    once("condition N [EXPR]", &[], "Change a breakpoint's condition", Console::set_condition),
    once("ignore N COUNT", &[], "Let so many hits of a breakpoint pass", Console::ignore),
    once("delete [N...]", &["d"], "Remove breakpoints and watchpoints", Console::delete),
    once("disable [N...]", &["dis"], "Turn them off", |it, rest| it.enable(rest, false)),
    once("enable [N...]", &[], "Turn them on", |it, rest| it.enable(rest, true)),
    once("print[/F] EXPR", &["p"], "Show a value; F is one of x d u o t c f", Console::print),
    once("lanes[/F] EXPR", &[], "Show it in each lane of the warp", Console::lanes),
    once("x[/NFU] ADDRESS", &[], "Show N units of memory; U is one of b h w g", Console::examine),
    once("whatis EXPR", &[], "Show a type's name", Console::whatis),
    once("ptype EXPR", &[], "Show a type with its members", Console::ptype),
    once("display[/F] [EXPR]", &[], "Show a value at every stop", Console::display),
    once("undisplay [N]", &[], "Stop showing it", Console::undisplay),
    once("backtrace", &["bt", "where"], "Show the thread's calls", Console::backtrace),
    once("frame [N]", &["f"], "Show or choose a frame", Console::frame),
    again("up [N]", &[], "Choose the caller's frame", |it, rest| it.shift_frame(rest, 1)),
    again("down [N]", &[], "Choose the callee's", |it, rest| it.shift_frame(rest, -1)),
    again("list [[FILE:]LINE]", &["l"], "Show source lines", Console::list),
    once("disassemble", &[], "Show the PTX around the instruction", Console::disassemble),
    once(
        "info TOPIC",
        &["i"],
        "args, locals, registers, breakpoints, blocks, warps or lanes",
        Console::info,
    ),
    once("thread [X,Y,Z]", &["t"], "Show or choose the focus", |it, rest| {
        it.focus_on("thread", rest)
    }),
    once("block X,Y,Z [thread X,Y,Z]", &[], "Choose it in another block", |it, rest| {
        it.focus_on("block", rest)
    }),
    once("warp N [lane N]", &[], "Choose it by its warp", |it, rest| it.focus_on("warp", rest)),
    once("lane N", &[], "Choose it within the warp", |it, rest| it.focus_on("lane", rest)),
    once("cuda WORDS", &[], "Any of those four, as cuda-gdb spells them", |it, rest| {
        it.focus_on("", rest)
    }),
    once("kill", &[], "End the program", Console::kill),
    once("help [COMMAND]", &["h"], "Show this", help),
    once("quit", &["q", "exit"], "End the program and the debugger", |_, _| Ok(Flow::Quit)),
];

/// The command with this name or alias, or the only one whose name starts so.
pub(super) fn find(word: &str) -> Result<&'static Command> {
    let is_named = |command: &&Command| command.name() == word || command.aliases.contains(&word);
    if let Some(command) = COMMANDS.iter().find(is_named) {
        return Ok(command);
    }
    let longer: Vec<&Command> = COMMANDS.iter().filter(|it| it.name().starts_with(word)).collect();
    match longer[..] {
        [command] => Ok(command),
        [] if word == "set" => Err("variables and memory cannot be changed".to_owned()),
        [] => Err(format!("there is no command `{word:.40}`; try `help`")),
        _ => {
            let names: Vec<&str> = longer.iter().map(|command| command.name()).collect();
            Err(format!("`{word}` could be {}", names.join(", ")))
        }
    }
}

fn help(console: &mut Console, arguments: Arguments<'_>) -> Result<Flow> {
    let chosen = match arguments.text {
        "" => COMMANDS,
        word => std::slice::from_ref(find(word)?),
    };
    for Command { usage, aliases, help, .. } in chosen {
        match aliases {
            [] => say!(console, "{usage:27} {help}"),
            _ => say!(console, "{usage:27} {help} ({})", aliases.join(", ")),
        }
    }
    Ok(Flow::Done)
}
