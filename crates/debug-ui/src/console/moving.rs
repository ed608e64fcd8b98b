//! The commands that run the program, and those that move the focus.

use softwarp_debug::protocol::{Direction, Focus, Frame, Index, Motion, Query, ThreadId, WarpView};

use super::{Arguments, Console, Flow, count, number, say};
use crate::Result;
use crate::threads::{WARP, flatten, is_in, unflatten};

/// Reads `5`, `5,1` or `(5,1,0)`.
fn index(what: &str, text: &str, shape: [u32; 3]) -> Result<[u32; 3]> {
    let mut index = [0; 3];
    for (axis, part) in text.split(',').enumerate() {
        *index.get_mut(axis).ok_or("an index has three numbers at most")? = number(part)?;
    }
    Index(index).check(what, shape)?;
    Ok(index)
}

impl Console {
    pub(super) fn run(&mut self, arguments: Arguments<'_>) -> Result<Flow> {
        if !arguments.text.is_empty() {
            return Err(
                "the program's arguments go on the command line of `softwarp debug`".to_owned()
            );
        }
        self.sources.clear();
        self.shown = Default::default();
        self.repeats = None;
        self.debugger.start()?;
        Ok(Flow::Running)
    }

    pub(super) fn kill(&mut self, _: Arguments<'_>) -> Result<Flow> {
        self.debugger.kill();
        Ok(Flow::Done)
    }

    pub(super) fn go(
        &mut self,
        motion: Motion,
        direction: Direction,
        arguments: Arguments<'_>,
    ) -> Result<Flow> {
        let Some(more) = count(arguments.text)?.checked_sub(1) else { return Ok(Flow::Done) };
        self.debugger.resume(motion, direction)?;
        self.repeats = Some((motion, direction, more));
        Ok(Flow::Running)
    }

    pub(super) fn frame(&mut self, arguments: Arguments<'_>) -> Result<Flow> {
        let frame = match arguments.text {
            "" => self.debugger.focus.frame,
            text => number(text)?,
        };
        self.choose_frame(frame)
    }

    pub(super) fn shift_frame(&mut self, arguments: Arguments<'_>, sign: isize) -> Result<Flow> {
        let frame =
            self.debugger.focus.frame.checked_add_signed(sign * count(arguments.text)? as isize);
        self.choose_frame(frame.ok_or("there is no frame below frame 0")?)
    }

    fn choose_frame(&mut self, index: usize) -> Result<Flow> {
        let frames: Vec<Frame> = self.debugger.ask(Query::Frames)?;
        let frame = frames
            .get(index)
            .ok_or_else(|| format!("the outermost frame is {}", frames.len() - 1))?;
        self.debugger.focus.frame = index;
        let call = self.describe_call(index, frame);
        say!(self, "#{index}  {call}");
        self.show_line(&frame.line);
        Ok(Flow::Done)
    }

    /// Moves the focus. `first` is the word that the command's own name stands for.
    pub(super) fn focus_on(&mut self, first: &str, arguments: Arguments<'_>) -> Result<Flow> {
        self.debugger.stopped()?;
        let shape = self.debugger.stop().block;
        let text = format!("{first} {}", arguments.text).replace(['(', ')'], " ");
        let text = text.split(',').map(str::trim).collect::<Vec<_>>().join(",");
        let words: Vec<&str> = text.split_whitespace().collect();
        if words.len() > 1 {
            let id = self.named_thread(&words)?;
            let warps: Vec<WarpView> = self.debugger.ask(Query::Warps)?;
            let number = flatten(id.thread, shape);
            if !warps.iter().any(|warp| warp.has_begun && is_in(warp, id.block, number)) {
                say!(
                    self,
                    "[That thread is not running now, so the launch goes to when it is here]"
                );
                self.repeats = None;
                self.debugger.resume(Motion::Visit(id), Direction::Forward)?;
                return Ok(Flow::Running);
            }
            self.debugger.focus = Focus { thread: Some(id), frame: 0 };
        }
        self.shown = Default::default();
        self.show_focus("")?;
        Ok(Flow::Done)
    }

    /// The thread that words such as `block 1 lane 3` name. What they leave out stays as it is.
    fn named_thread(&self, words: &[&str]) -> Result<ThreadId> {
        let stop = self.debugger.stop();
        let mut id = self.debugger.focus.thread.unwrap_or_default();
        for pair in words.chunks(2) {
            let &[word, value] = pair else { return Err(format!("`{}` needs a number", pair[0])) };
            let current = flatten(id.thread, stop.block);
            let threads: u32 = stop.block.iter().product();
            let wanted = match word {
                "block" => {
                    id.block = index("block", value, stop.grid)?;
                    continue;
                }
                "thread" => Some(flatten(index("thread", value, stop.block)?, stop.block)),
                "warp" => number::<u32>(value)?.checked_mul(WARP),
                "lane" => Some(number::<u32>(value)?)
                    .filter(|&lane| lane < WARP)
                    .map(|lane| current / WARP * WARP + lane),
                _ => return Err(format!("`{word}` is none of block, thread, warp and lane")),
            };
            let wanted = wanted.filter(|&wanted| wanted < threads);
            id.thread =
                unflatten(wanted.ok_or_else(|| format!("there is no {word} {value}"))?, stop.block);
        }
        Ok(id)
    }
}
