//! The commands that show values, frames, source and warps.

use softwarp_debug::protocol::{Frame, Group, Index, Line, Query, Variable, WarpView};

use super::commands::TOPICS;
use super::report::{describe_lanes, describe_warps, file_name};
use super::{Arguments, Console, Flow, number, say};
use crate::Result;
use crate::threads::{WARP, flatten, unflatten};

/// How many lines `list` shows.
const LISTED: u32 = 10;
/// How many units `x` shows in a row.
const ROW: usize = 8;

fn letter(arguments: Arguments<'_>) -> Result<Option<char>> {
    let mut letters = arguments.format.chars();
    match (letters.next(), letters.next()) {
        (letter, None) => Ok(letter),
        _ => Err(format!("`/{}` is not a format; a format is one letter", arguments.format)),
    }
}

impl Console {
    fn evaluate(&mut self, text: &str, letter: Option<char>) -> Result<Variable> {
        self.debugger.ask(Query::Evaluate(text.to_owned(), letter))
    }

    pub(super) fn print(&mut self, arguments: Arguments<'_>) -> Result<Flow> {
        let value = self.evaluate(arguments.text, letter(arguments)?)?.value;
        say!(self, "{} = {value}", arguments.text);
        Ok(Flow::Done)
    }

    pub(super) fn lanes(&mut self, arguments: Arguments<'_>) -> Result<Flow> {
        let query = Query::Lanes(arguments.text.to_owned(), letter(arguments)?);
        for (mask, value) in self.debugger.ask::<Vec<(u32, String)>>(query)? {
            say!(self, "{}: {value}", describe_lanes(mask));
        }
        Ok(Flow::Done)
    }

    pub(super) fn examine(&mut self, arguments: Arguments<'_>) -> Result<Flow> {
        let letters = arguments.format.trim_start_matches(|letter: char| letter.is_ascii_digit());
        let count =
            super::count(&arguments.format[..arguments.format.len() - letters.len()])?.min(1024);
        let mut unit = "unsigned int";
        let mut format = 'x';
        for letter in letters.chars() {
            match letter {
                'b' => unit = "unsigned char",
                'h' => unit = "unsigned short",
                'w' => unit = "unsigned int",
                'g' => unit = "unsigned long",
                _ => format = letter,
            }
        }
        softwarp_debug::check_expression(arguments.text)?;
        let start = format!("(({unit} *)({}))", arguments.text);
        for row in Vec::from_iter(0..count).chunks(ROW) {
            let mut line = self.evaluate(&format!("{start} + {}", row[0]), Some('x'))?.value + ":";
            for index in row {
                line =
                    line + "\t" + &self.evaluate(&format!("{start}[{index}]"), Some(format))?.value;
            }
            self.say(&line);
        }
        Ok(Flow::Done)
    }

    pub(super) fn whatis(&mut self, arguments: Arguments<'_>) -> Result<Flow> {
        let ty = self.evaluate(arguments.text, None)?.ty;
        say!(self, "type = {ty}");
        Ok(Flow::Done)
    }

    pub(super) fn ptype(&mut self, arguments: Arguments<'_>) -> Result<Flow> {
        let value = self.evaluate(arguments.text, None)?;
        let all = 0..if value.is_array { 0 } else { value.children };
        let mut members: Vec<Variable> =
            self.debugger.ask(Query::Children(value.expression, all))?;
        members.retain(|member| !member.name.starts_with('*'));
        if members.is_empty() {
            return self.whatis(arguments);
        }
        say!(self, "type = {} {{", value.ty);
        for member in members {
            say!(self, "    {} {};", member.ty, member.name);
        }
        self.say("}");
        Ok(Flow::Done)
    }

    pub(super) fn display(&mut self, arguments: Arguments<'_>) -> Result<Flow> {
        if !arguments.text.is_empty() {
            softwarp_debug::check_expression(arguments.text)?;
            self.displays.push((arguments.text.to_owned(), letter(arguments)?));
        }
        self.show_displays();
        Ok(Flow::Done)
    }

    pub(super) fn undisplay(&mut self, arguments: Arguments<'_>) -> Result<Flow> {
        if arguments.text.is_empty() {
            self.displays.clear();
            return Ok(Flow::Done);
        }
        let index = number::<usize>(arguments.text)?.checked_sub(1);
        let index = index.filter(|&index| index < self.displays.len());
        self.displays
            .remove(index.ok_or_else(|| format!("there is no display {}", arguments.text))?);
        Ok(Flow::Done)
    }

    /// Shows those of the displays that mean something here.
    pub(super) fn show_displays(&mut self) {
        for (index, (text, letter)) in self.displays.clone().into_iter().enumerate() {
            if let Ok(variable) = self.evaluate(&text, letter) {
                say!(self, "{}: {text} = {}", index + 1, variable.value);
            }
        }
    }

    pub(super) fn backtrace(&mut self, _: Arguments<'_>) -> Result<Flow> {
        for (index, frame) in self.debugger.ask::<Vec<Frame>>(Query::Frames)?.iter().enumerate() {
            let call = self.describe_call(index, frame);
            say!(self, "#{index}  {call}");
        }
        Ok(Flow::Done)
    }

    pub(super) fn current_frame(&mut self) -> Result<Frame> {
        let frames: Vec<Frame> = self.debugger.ask(Query::Frames)?;
        frames
            .into_iter()
            .nth(self.debugger.focus.frame)
            .ok_or_else(|| "that frame is gone".to_owned())
    }

    pub(super) fn list(&mut self, arguments: Arguments<'_>) -> Result<Flow> {
        let around =
            |line: Line| Line { line: line.line.saturating_sub(LISTED / 2).max(1), ..line };
        let first = match (arguments.text.rsplit_once(':'), self.listing.take()) {
            (Some((file, line)), _) => {
                // The file in focus may be named by the end of its path.
                let current =
                    self.current_frame().ok().filter(|frame| frame.line.file.ends_with(file));
                let other = Line { file: file.to_owned(), path: Some(file.to_owned()), line: 0 };
                around(Line { line: number(line)?, ..current.map_or(other, |frame| frame.line) })
            }
            (None, Some(next)) if arguments.text.is_empty() => next,
            (None, _) if arguments.text.is_empty() => around(self.current_frame()?.line),
            (None, _) => {
                around(Line { line: number(arguments.text)?, ..self.current_frame()?.line })
            }
        };
        let last = (self.source(&first).len() as u32).min(first.line.saturating_add(LISTED - 1));
        if last < first.line {
            return Err(match last {
                0 => format!("cannot read {}", first.file),
                _ => format!("{} has {last} lines", first.file),
            });
        }
        for line in first.line..=last {
            self.show_line(&Line { line, ..first.clone() });
        }
        self.listing = Some(Line { line: last + 1, ..first });
        Ok(Flow::Done)
    }

    pub(super) fn disassemble(&mut self, _: Arguments<'_>) -> Result<Flow> {
        let frame = self.current_frame()?;
        let module = Line { file: frame.module, path: None, line: frame.ptx_line };
        let lines = (1..).zip(self.source(&module).to_vec());
        for (number, text) in lines.filter(|(number, _)| frame.ptx_line.abs_diff(*number) <= LISTED)
        {
            let mark = if number == frame.ptx_line { "=>" } else { "  " };
            say!(self, "{mark} {number}\t{text}");
        }
        Ok(Flow::Done)
    }

    pub(super) fn info(&mut self, arguments: Arguments<'_>) -> Result<Flow> {
        let word = match arguments.text.trim_start_matches("cuda").trim() {
            "b" | "watchpoints" => "breakpoints",
            word => word,
        };
        let topics: Vec<&str> =
            TOPICS.into_iter().filter(|topic| topic.starts_with(word)).collect();
        match topics[..] {
            ["args"] => self.show_variables(Group::Arguments, "arguments")?,
            ["locals"] => self.show_variables(Group::Locals, "local variables")?,
            ["registers"] => self.show_variables(Group::Registers, "registers with values")?,
            ["breakpoints"] => self.list_breakpoints(),
            ["warps" | "threads"] => self.show_warps()?,
            ["blocks"] => self.show_blocks()?,
            ["lanes"] => self.show_lanes()?,
            _ => return Err(format!("`info` takes one of {}", TOPICS.join(", "))),
        }
        Ok(Flow::Done)
    }

    fn show_variables(&mut self, group: Group, what: &str) -> Result<()> {
        let variables: Vec<Variable> = self.debugger.ask(Query::Variables(group))?;
        if variables.is_empty() {
            say!(self, "No {what} are known here.");
        }
        for variable in variables {
            say!(self, "{} = {}", variable.name, variable.value);
        }
        Ok(())
    }

    pub(super) fn show_warps(&mut self) -> Result<()> {
        let text = describe_warps(&mut self.debugger)?;
        self.say(&text);
        Ok(())
    }

    fn show_blocks(&mut self) -> Result<()> {
        let warps: Vec<WarpView> = self.debugger.ask(Query::Warps)?;
        let stop = self.debugger.stop().clone();
        say!(
            self,
            "Launch {} has {} blocks of {} threads.",
            stop.launch,
            Index(stop.grid),
            Index(stop.block)
        );
        for block in warps.chunk_by(|a, b| a.block == b.block) {
            let threads: u32 =
                block.iter().flat_map(|warp| &warp.paths).map(|path| path.mask.count_ones()).sum();
            say!(self, "Block {} is running, with {threads} threads left.", Index(block[0].block));
        }
        Ok(())
    }

    fn show_lanes(&mut self) -> Result<()> {
        let warps: Vec<WarpView> = self.debugger.ask(Query::Warps)?;
        let shape = self.debugger.stop().block;
        let id = self.debugger.focus.thread.ok_or("the launch has no threads left")?;
        let own = flatten(id.thread, shape);
        let warp = warps.iter().find(|warp| warp.block == id.block && warp.number == own / WARP);
        for number in (own / WARP * WARP..shape.iter().product()).take(WARP as usize) {
            let lane = number % WARP;
            let path =
                warp.and_then(|warp| warp.paths.iter().find(|path| path.mask >> lane & 1 != 0));
            let state = path.map_or("exited".to_owned(), |path| {
                format!("{}:{}  {}", file_name(&path.line), path.line.line, path.state)
            });
            let mark = if number == own { '*' } else { ' ' };
            say!(
                self,
                "{mark} lane {lane:<2}  thread {}  {state}",
                Index(unflatten(number, shape))
            );
        }
        Ok(())
    }
}
