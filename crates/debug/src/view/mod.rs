//! What a stopped launch shows.

mod frame;
mod warps;
mod watches;

use std::ops::Range;

use serde_json::json;
use softwarp_ir::{FuncId, Note, Op, Site, Terminator, Trace};
use softwarp_machine::{Mask, WARP, Warp, lanes_of, lock};

pub(crate) use self::frame::{FrameView, Reader};
use crate::Result;
use crate::expression::{self, FORMATS};
use crate::protocol::{Focus, Query, Variable};
use crate::symbols::types::{Kind, Type};
use crate::trace::{CtaShadow, Running, Session, Status, Thread, Threads};

/// The most elements that one answer lists.
const MAX_CHILDREN: usize = 1 << 12;

#[derive(Clone, Copy)]
pub(crate) struct View<'a> {
    pub session: &'a Session,
    pub threads: &'a Threads,
    pub running: Running,
    /// How many of the running lanes' innermost frames are left out.
    pub hidden: usize,
    /// The thread that caused the stop.
    pub cause: Option<Thread>,
    /// The function and the instruction to show when there is no thread.
    pub remains: (FuncId, usize),
}

impl<'a> View<'a> {
    /// The first running thread, or else the first that is alive.
    pub fn any_thread(&self) -> Option<Thread> {
        if self.running.mask != 0 {
            return Some(self.running.thread(self.running.mask.trailing_zeros() as usize));
        }
        self.threads.resident().find_map(|shadow| {
            let warp = shadow.warps.iter().position(|warp| warp.live != 0)?;
            let lane = shadow.warps[warp].live.trailing_zeros() as usize;
            Some(Thread { cta: shadow.cta.number, number: warp * WARP + lane })
        })
    }

    pub fn reader(&self, thread: Option<Thread>) -> Reader<'a> {
        let launch = &self.session.launch;
        let lane = thread.and_then(|thread| {
            let cta = &self.threads.find(thread.cta)?.cta;
            Some((Warp { launch, cta, number: thread.warp() }, thread.lane()))
        });
        Reader { launch, lane }
    }

    /// The CTA of a rank in another's cluster. No rank means that other itself.
    pub fn peer(&self, own: &'a CtaShadow, rank: Option<u32>) -> Option<&'a CtaShadow> {
        let Some(rank) = rank else { return Some(own) };
        let shared = own.cta.peer_shared(rank)?;
        self.threads.resident().find(|other| other.cta.shared() == shared)
    }

    /// The innermost frame of a running lane.
    pub fn running_frame(&self, lane: usize) -> FrameView<'a> {
        let Running { slot, warp, .. } = self.running;
        let shadow = &self.threads[slot];
        let call = shadow.warps[warp].stack(lane).len() - 1;
        let mut frame = FrameView::of_call(self.session, shadow, warp, lane, call, None);
        frame.level -= self.hidden;
        frame
    }

    /// The instruction that a thread's lanes will start next, if they have finished their last. Lanes
    /// that a branch has set aside are shown at its target.
    fn upcoming(&self, shadow: &CtaShadow, thread: Thread) -> Option<usize> {
        let warp = &shadow.warps[thread.warp()];
        let is_blocked = !matches!(warp.status, Status::Ready | Status::Spinning);
        if is_blocked || self.cause == Some(thread) || self.running.lane_of(thread).is_some() {
            return None;
        }
        let is_its = |path: &&softwarp_interp::Idle| path.mask >> thread.lane() & 1 != 0;
        let Site { mut block, mut index } =
            warp.idle.iter().find(is_its).filter(|path| path.wait.is_none())?.site;
        // Every loop has an instruction, so this ends.
        loop {
            let data = &self.session.lowered().body.blocks[block];
            match (data.insts[index..].iter().find(|inst| !inst.op.is_pure()), &data.terminator) {
                (Some(inst), _) => {
                    let Op::Note(Note::Trace(Trace::Instruction(next))) = inst.op else {
                        return None;
                    };
                    return Some(next as usize);
                }
                (None, Terminator::Jump(edge)) => block = edge.to,
                (None, _) => return None,
            }
            index = 0;
        }
    }

    /// Whether a thread is shown at an instruction that it has not started.
    pub fn is_early(&self, thread: Thread) -> bool {
        self.threads.find(thread.cta).is_some_and(|shadow| self.upcoming(shadow, thread).is_some())
    }

    /// A thread's frames, the innermost first.
    fn frames(&self, thread: Option<Thread>) -> Result<Vec<FrameView<'a>>> {
        let mut frames = Vec::new();
        let Some(thread) = thread else {
            let (function, instruction) = self.remains;
            frames.extend(
                FrameView::bare(self.session, function, instruction, self.reader(None))
                    .with_callers(),
            );
            return Ok(frames);
        };
        let id = self.session.id_of(thread);
        let shadow = self.threads.find(thread.cta).ok_or_else(|| format!("{id} is not running"))?;
        let warp = &shadow.warps[thread.warp()];
        let lane = thread.lane();
        if warp.live >> lane & 1 == 0 && self.cause != Some(thread) {
            return Err(format!("{id} has exited"));
        }
        let depth = warp.stack(lane).len();
        for call in (0..depth).rev() {
            let next = if call + 1 == depth { self.upcoming(shadow, thread) } else { None };
            let frame = FrameView::of_call(self.session, shadow, thread.warp(), lane, call, next);
            frames.extend(frame.with_callers());
        }
        if depth == 0 {
            let (entry, _) = self.session.program.entry();
            frames.extend(
                FrameView::bare(self.session, entry, 0, self.reader(Some(thread))).with_callers(),
            );
        }
        if self.running.lane_of(thread).is_some() {
            frames.drain(..self.hidden);
        }
        Ok(frames)
    }

    pub fn frame(&self, focus: Focus) -> Result<FrameView<'a>> {
        let frames = self.frames(self.thread(focus)?)?;
        frames.get(focus.frame).copied().ok_or_else(|| format!("there is no frame {}", focus.frame))
    }

    fn thread(&self, focus: Focus) -> Result<Option<Thread>> {
        focus.thread.map(|id| self.session.thread(id)).transpose()
    }

    pub fn answer(&self, focus: Focus, query: Query) -> Result<serde_json::Value> {
        if let Query::Evaluate(_, Some(letter)) | Query::Lanes(_, Some(letter)) = query
            && !FORMATS.contains(letter)
        {
            return Err(format!("`{letter}` is not a format; those are `{FORMATS}`"));
        }
        Ok(match query {
            Query::Frames => {
                let frames = self.frames(self.thread(focus)?)?;
                json!(Vec::from_iter(frames.iter().map(FrameView::describe)))
            }
            Query::Variables(group) => json!(self.frame(focus)?.variables(group)),
            Query::Evaluate(text, letter) => {
                let frame = self.frame(focus)?;
                json!(frame.show(&text, &text, &frame.evaluate(&text)?, letter)?)
            }
            Query::Children(text, range) => json!(children(&self.frame(focus)?, &text, range)?),
            Query::Lanes(text, letter) => json!(self.lanes(focus, &text, letter)?),
            Query::Warps => json!(self.warps()),
            Query::Watch(id, text) => {
                let watch = self.watch(id, &text, &self.frame(focus)?)?;
                let description = self.describe_watch(&watch);
                lock(&self.session.agent().table).watch(watch);
                json!(description)
            }
            Query::Ptx(name) => {
                let mut sources = self.session.kernel.units.iter().map(|unit| unit.source());
                let source = sources.find(|source| source.name == name);
                json!(source.ok_or_else(|| format!("the kernel has no module `{name}`"))?.text)
            }
            Query::Names => {
                let units = self.session.kernel.units.iter();
                json!(Vec::from_iter(units.flat_map(|unit| unit.symbols().names())))
            }
        })
    }

    /// An expression in each lane of the focus's warp that is in the same call.
    fn lanes(&self, focus: Focus, text: &str, letter: Option<char>) -> Result<Vec<(Mask, String)>> {
        let thread = self.thread(focus)?.ok_or("the launch has no threads left")?;
        let own = self.frame(focus)?;
        let expr = expression::parse(text)?;
        expression::evaluate(&expr, &own)?;
        let mut runs: Vec<(Mask, String)> = Vec::new();
        for lane in lanes_of(self.session.launch.lanes(thread.warp())) {
            let other = Thread { number: thread.warp() * WARP + lane, ..thread };
            let value = || {
                let frames = self.frames(Some(other)).map_err(|_| "exited")?;
                let frame = frames.iter().find(|frame| frame.is_same_call(&own));
                let frame = frame.ok_or("not in this call")?;
                expression::format(&expression::evaluate(&expr, frame)?, letter, frame)
            };
            let text = value().unwrap_or_else(|error| format!("<{error}>"));
            match runs.last_mut().filter(|(_, last)| *last == text) {
                Some((mask, _)) => *mask |= 1 << lane,
                None => runs.push((1 << lane, text)),
            }
        }
        Ok(runs)
    }
}

/// How many members, elements or targets a type's values have.
fn child_count(ty: &Type) -> u64 {
    match &ty.kind {
        Kind::Array(_, length) => (*length).max(1),
        Kind::Record(_) => ty.members().len() as u64,
        Kind::Pointer { target, .. } => u64::from(target.size > 0),
        _ => 0,
    }
}

fn children(frame: &FrameView<'_>, text: &str, range: Range<u64>) -> Result<Vec<Variable>> {
    let value = frame.evaluate(text)?;
    let is_postfix =
        text.chars().all(|letter| letter.is_alphanumeric() || "_.[]:%$".contains(letter));
    let base = if is_postfix { text.to_owned() } else { format!("({text})") };
    let members = value.ty.members();
    let child = |index: u64| match (&value.ty.kind, members.get(index as usize)) {
        (_, Some(field)) => {
            let name = field.name.clone().unwrap_or_default();
            frame.listed(&name, &format!("{base}.{name}"), expression::member(&value, field, frame))
        }
        (Kind::Pointer { .. }, _) => {
            let name = format!("*{base}");
            frame.listed(&name, &name, expression::dereference(&value, frame))
        }
        _ => {
            let element = expression::element(&value, index.into(), frame);
            frame.listed(&format!("[{index}]"), &format!("{base}[{index}]"), element)
        }
    };
    Ok((range.start..range.end.min(child_count(&value.ty))).take(MAX_CHILDREN).map(child).collect())
}
