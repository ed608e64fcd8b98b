//! Runs a warp in sight of a debugger.
//!
//! In a kernel that was lowered for one, each operation that is not plain arithmetic is decoded to
//! [`traced`], which calls the real handler in its turn. So no loop of the interpreter tests for a
//! debugger, and one works beside any [`Observer`](crate::Observer).

use softwarp_ir::{self as ir, Op, Site, Type, Value};
use softwarp_machine::{Lanes, Mask, Warp, Yield};

use super::{Core, Paths, Wait};
use crate::code::{Code, Inst, LEAVE, Pc};

/// What a [`Tracer`] wants to happen next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The warp goes on.
    Proceed,
    /// It goes on without running the operation, whose results the tracer has set.
    Skip,
    /// It yields as if its launch were stopped, and will not run again.
    Abandon,
}

/// Follows one warp's turn. It may take as long as it likes over each call.
pub trait Tracer {
    /// Lanes are about to run an operation that is not pure.
    fn before(&mut self, probe: &mut Probe<'_, '_>, inst: &ir::Inst) -> Verdict;
    /// They have run one that is no note, and have neither waited nor faulted.
    fn after(&mut self, probe: &mut Probe<'_, '_>, inst: &ir::Inst) -> Verdict;
}

/// Lanes of a warp that are not running.
#[derive(Clone, Copy, Debug)]
pub struct Idle {
    /// The operation that they run next, or wait at.
    pub site: Site,
    /// The lanes.
    pub mask: Mask,
    /// What they wait for, unless they are ready.
    pub wait: Option<Wait>,
}

/// A tracer's view of the running lanes.
pub struct Probe<'c, 'a>(&'c mut Core<'a>);

impl<'a> Probe<'_, 'a> {
    /// The warp.
    #[inline]
    pub fn warp(&self) -> Warp<'a> {
        self.0.warp
    }

    /// The lanes that run the operation.
    #[inline]
    pub fn mask(&self) -> Mask {
        self.0.mask
    }

    /// The lanes that have not exited.
    #[inline]
    pub fn live(&self) -> Mask {
        self.0.live()
    }

    /// A value's type.
    #[inline]
    pub fn ty(&self, value: Value) -> Type {
        self.0.code.kernel.body.values.ty(value)
    }

    /// An operand before the operation runs, or a result after. Only the view of its type has a
    /// meaning.
    #[inline]
    pub fn value(&self, value: Value) -> &Lanes {
        self.0.registers.lanes(self.0.code.slots[value])
    }

    /// Sets a result of the operation in the running lanes.
    pub fn set(&mut self, result: Value, lanes: &Lanes) {
        let ty = self.ty(result);
        self.0.registers.set_lanes(self.0.code.slots[result], ty, self.0.mask, lanes);
    }

    /// The warp's other live lanes.
    pub fn idle(&self) -> impl Iterator<Item = Idle> {
        idle(self.0.code, self.0.paths())
    }
}

pub(crate) fn idle<'a>(code: &'a Code, paths: &'a Paths) -> impl Iterator<Item = Idle> + 'a {
    let ready = paths.ready().map(|path| (path, None));
    let waiting = paths.waiting().iter().map(|&(path, wait)| (path, Some(wait)));
    ready.chain(waiting).map(|(path, wait)| Idle {
        site: code.sites[path.pc],
        mask: path.mask,
        wait,
    })
}

/// The handler of each operation that a tracer sees.
pub(crate) fn traced(core: &mut Core<'_>, inst: &Inst, pc: Pc) -> Pc {
    let code = core.code;
    let handler = code.traced_handlers[pc];
    // The tracer is lent for the call, since its probe borrows the whole core.
    let Some(tracer) = core.tracer.take() else { return handler.call(core, inst, pc) };
    let source = code.source(pc);
    let mask = core.mask;
    let mut next = pc + 1;
    let mut verdict = tracer.before(&mut Probe(core), source);
    if verdict == Verdict::Proceed && !matches!(source.op, Op::Note(_)) {
        next = handler.call(core, inst, pc);
        if next == pc + 1 && core.mask == mask {
            verdict = tracer.after(&mut Probe(core), source);
        }
    }
    core.tracer = Some(tracer);
    if verdict == Verdict::Abandon {
        core.yielded = Some(Yield::Stopped);
        return LEAVE;
    }
    next
}
