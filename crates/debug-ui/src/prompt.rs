//! The prompt: commands from the command line, and then from a terminal or a script.

use std::cell::RefCell;
use std::io::{self, IsTerminal, Write};
use std::path::Path;

use rustyline::error::ReadlineError;
use rustyline::history::DefaultHistory;
use rustyline::{CompletionType, Config, Editor};

use crate::console::{Console, Flow};
use crate::debugger::{Debugger, Event, State};
use crate::process::{Program, Streams};

const PROMPT: &str = "(softwarp) ";

/// Debugs a program until the user quits or the input ends. `first` are run before any is read.
/// Commands that are typed at a terminal are kept in the file `history`.
///
/// # Errors
/// The socket for the program cannot be made, or the standard streams fail.
pub fn converse(program: Program, first: &[String], history: Option<&Path>) -> io::Result<()> {
    let is_terminal = io::stdin().is_terminal();
    let mut debugger =
        Debugger::new(if is_terminal { Streams::Inherited } else { Streams::NoInput })?;
    debugger.load(program);
    let mut console = Console::new(debugger);
    for line in first {
        if !echo_and_obey(&mut console, line)? {
            return Ok(());
        }
    }
    if is_terminal {
        return edit(console, history).map_err(io::Error::other);
    }
    for line in io::BufRead::split(io::stdin().lock(), b'\n') {
        if !echo_and_obey(&mut console, &String::from_utf8_lossy(&line?))? {
            break;
        }
    }
    Ok(())
}

fn edit(console: Console, history: Option<&Path>) -> rustyline::Result<()> {
    let config = Config::builder().completion_type(CompletionType::List).max_history_size(1000)?;
    let mut editor = Editor::<Helper, DefaultHistory>::with_config(config.build())?;
    editor.set_helper(Some(Helper(RefCell::new(console))));
    // The history is a convenience, and the first session has none.
    let _ = history.map(|file| editor.load_history(file));
    let mut last = String::new();
    loop {
        let line = match editor.readline(PROMPT) {
            Ok(line) if line.trim().is_empty() => Console::repetition(&last).to_owned(),
            Ok(line) => {
                editor.add_history_entry(&line)?;
                let _ = history.map(|file| editor.append_history(file));
                line
            }
            Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => return Ok(()),
            // Bytes that are not text.
            Err(ReadlineError::Io(error)) if error.kind() == io::ErrorKind::InvalidData => continue,
            Err(error) => return Err(error),
        };
        let Helper(console) = editor.helper_mut().expect("it was set");
        if !obey(console.get_mut(), &line)? {
            return Ok(());
        }
        last = line;
    }
}

/// Shows a command as if it had been typed, so that a script's output reads as a session.
fn echo_and_obey(console: &mut Console, line: &str) -> io::Result<bool> {
    let line = line.trim();
    if line.is_empty() || line.starts_with('#') {
        return Ok(true);
    }
    writeln!(io::stdout(), "{PROMPT}{line}")?;
    obey(console, line)
}

/// Runs a command, and the program for as long as that lets it. Says whether to go on.
fn obey(console: &mut Console, line: &str) -> io::Result<bool> {
    // A Ctrl-C from before this command was not meant for it.
    while let Some(event) = console.debugger.poll() {
        console.report(&event);
    }
    let outcome = console.execute(line);
    flush(console)?;
    match outcome {
        Ok(Flow::Quit) => return Ok(false),
        Ok(Flow::Done) => {}
        Ok(Flow::Running) => loop {
            match console.debugger.wait() {
                Event::Interrupt => console.debugger.interrupt(),
                event => {
                    console.report(&event);
                    flush(console)?;
                    let is_over =
                        matches!(event, Event::Stopped | Event::Paused | Event::Exited(_));
                    if is_over && console.debugger.state != State::Running {
                        break;
                    }
                }
            }
        },
        Err(error) => writeln!(io::stderr(), "error: {error}")?,
    }
    Ok(true)
}

fn flush(console: &mut Console) -> io::Result<()> {
    io::stdout().write_all(console.take_output().as_bytes())
}

struct Helper(RefCell<Console>);

impl rustyline::completion::Completer for Helper {
    type Candidate = String;

    fn complete(
        &self,
        line: &str,
        cursor: usize,
        _: &rustyline::Context<'_>,
    ) -> rustyline::Result<(usize, Vec<String>)> {
        Ok(self.0.borrow_mut().complete(&line[..cursor]))
    }
}

impl rustyline::hint::Hinter for Helper {
    type Hint = String;
}

impl rustyline::highlight::Highlighter for Helper {}

impl rustyline::validate::Validator for Helper {}

impl rustyline::Helper for Helper {}
