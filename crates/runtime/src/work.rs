//! Doing an operation, when the scheduler gets to it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use softwarp_check::streams::Ticket;

use crate::checked::trace;
use crate::scheduler::{Task, Turn};
use crate::{Context, Error, Op, UserObject};

/// What a job does. Events, graphs and graphs' memory are resolved at submission, into these.
pub(crate) enum Action {
    /// An operation that does something by itself.
    Op(Op),
    /// Notes when an event is reached.
    Timestamp(Arc<OnceLock<Instant>>),
    /// Lets go of what had to outlast the work before it.
    Release(Vec<UserObject>),
    /// Only joins its dependencies.
    Join,
}

/// A job of the scheduler.
pub(crate) struct Work {
    pub context: Arc<Context>,
    pub action: Action,
    /// What the checker knows it by.
    pub ticket: Option<Box<Ticket>>,
}

impl Task for Work {
    fn submitted(&self) {
        if let Some(ticket) = &self.ticket {
            ticket.enqueue();
        }
    }

    fn is_blocked(&self) -> bool {
        let Action::Op(Op::WaitWord(word, test)) = &self.action else { return false };
        // A wait that cannot go on is run, to be skipped or to fail.
        !self.context.is_stopping()
            && !self.context.has_failed()
            && word.passes(self.context.runtime(), *test).is_ok_and(|passes| !passes)
    }

    fn may_block_unseen(&self) -> bool {
        matches!(self.action, Action::Op(Op::Host(_)))
    }

    fn run(self, turn: Turn<'_, Self>) {
        let Self { context, action, ticket } = self;
        let act = || guarded(&context, || action.run(&context, &turn));
        let Some(ticket) = ticket else { return act() };
        guarded(&context, || {
            if ticket.run(act) {
                context.runtime().tell_findings();
            }
            Ok(())
        });
    }
}

/// Makes a failure of `work`, or its panic, the context's.
fn guarded(context: &Context, work: impl FnOnce() -> Result<(), Error>) {
    let outcome = catch_unwind(AssertUnwindSafe(work));
    if let Err(error) = outcome.unwrap_or_else(|panic| Err(Error::from_panic(&*panic))) {
        context.fail(error);
    }
}

impl Action {
    fn run(self, context: &Context, turn: &Turn<'_, Work>) -> Result<(), Error> {
        match self {
            Self::Op(op) => perform(context, op, turn)?,
            Self::Timestamp(time) => _ = time.get_or_init(Instant::now),
            Self::Release(objects) => drop(objects),
            Self::Join => {}
        }
        Ok(())
    }
}

fn perform(context: &Context, op: Op, turn: &Turn<'_, Work>) -> Result<(), Error> {
    let runtime = context.runtime();
    let fault = context.check().err();
    match op {
        Op::Host(function) => function.call(fault.as_ref()),
        _ if fault.is_some() => {}
        Op::Launch(_) | Op::Native(_) | Op::Copy(_) | Op::Fill(_) | Op::Conditional(_) => {
            crate::nested::run(context, op, &|| turn.stall())?;
        }
        Op::WriteWord(word) => {
            word.write(runtime)?;
            trace(runtime, &op);
        }
        Op::WaitWord(word, test) => {
            // A word that passed may have changed again since, which does not hold the stream up.
            if !word.passes(runtime, test)? && context.is_stopping() {
                return Err(Error::Interrupted);
            }
            trace(runtime, &op);
        }
        Op::Record(_) | Op::Wait(_) | Op::Graph(_) | Op::Alloc(_) | Op::Free(_) | Op::Nothing => {
            unreachable!("it was resolved when it was submitted")
        }
    }
    Ok(())
}
