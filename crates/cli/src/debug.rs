//! `softwarp debug`, which runs `softwarp exec` or `softwarp run` under the debugger.

use std::ffi::OsString;

use clap::{Args, Parser};
use softwarp_debug_ui::Program;

use crate::Cli;
use crate::error::{Error, Result};

const USAGE: &str = "softwarp debug [OPTIONS] -- PROGRAM [ARGS]...
       softwarp debug [OPTIONS] FILE [KERNEL ARGS]...
       softwarp debug --dap";

#[derive(Args, Debug)]
#[command(override_usage = USAGE)]
#[command(
    after_help = "A program takes the options of `softwarp exec`, such as --check, and a PTX \
                        or job file those of `softwarp run`.\nAt the prompt, `help` lists the \
                        commands."
)]
pub(crate) struct DebugArgs {
    /// Speak the Debug Adapter Protocol on the standard streams, for an editor
    #[arg(long, exclusive = true)]
    dap: bool,

    /// Run this command of the prompt first; may be given more than once
    #[arg(long, value_name = "COMMAND")]
    ex: Vec<String>,

    /// What `softwarp exec` or `softwarp run` would be given
    #[arg(trailing_var_arg = true, allow_hyphen_values = true, required_unless_present = "dap")]
    words: Vec<OsString>,
}

impl DebugArgs {
    pub(crate) fn run(self) -> Result<()> {
        let failed = |error| Error::input(format!("the debugger cannot go on: {error}"));
        if self.dap {
            return softwarp_debug_ui::serve().map_err(failed);
        }
        // The parser drops a first `--`, and takes all after the first word as words.
        let (first, program) = split(std::env::args_os().skip(2))?;
        let command_line = std::iter::once("softwarp".into()).chain(program.words.clone());
        Cli::parse_from::<_, OsString>(command_line);

        let folder = softwarp_runtime::cache_folder(|name| std::env::var_os(name));
        let folder =
            folder.filter(|folder| softwarp_runtime::create_private_folder(folder).is_ok());
        let history = folder.map(|folder| folder.join("debug-history"));
        softwarp_debug_ui::converse(program, &first, history.as_deref()).map_err(failed)
    }
}

/// Parts the commands of `--ex` from the words that run the program.
fn split(mut arguments: impl Iterator<Item = OsString>) -> Result<(Vec<String>, Program)> {
    let mut first = Vec::new();
    let mut program = Program { words: vec!["run".into()], ..Program::default() };
    while let Some(word) = arguments.next() {
        let text = word.to_string_lossy().into_owned();
        if text == "--ex" || text == "-ex" {
            let command =
                arguments.next().ok_or(Error::Usage("--ex needs a command".to_owned()))?;
            first.push(command.to_string_lossy().into_owned());
        } else if let Some(command) = text.strip_prefix("--ex=") {
            first.push(command.to_owned());
        } else if text == "--" {
            let command: Vec<OsString> = arguments.by_ref().collect();
            program.file = command.first().map(Into::into).unwrap_or_default();
            program.words[0] = "exec".into();
            program.words.push(word);
            program.words.extend(command);
        } else {
            if !program.file.is_file() {
                program.file = word.clone().into();
            }
            program.words.push(word);
        }
    }
    Ok((first, program))
}
