//! Doing an operation, when the scheduler gets to it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use crate::scheduler::{Task, Turn};
use crate::{Context, Error, Op, UserObject};

/// What a job does. Events, graphs and graphs' memory are resolved at submission, into these.
#[allow(clippy::large_enum_variant, reason = "most jobs are launches, which a box would slow")]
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
}

impl Task for Work {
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
        let Self { context, action } = self;
        let outcome = catch_unwind(AssertUnwindSafe(|| match action {
            Action::Op(op) => perform(&context, op, &turn),
            Action::Timestamp(time) => {
                time.get_or_init(Instant::now);
                Ok(())
            }
            Action::Release(objects) => {
                drop(objects);
                Ok(())
            }
            Action::Join => Ok(()),
        }));
        if let Err(error) = outcome.unwrap_or_else(|panic| Err(Error::from_panic(&*panic))) {
            context.fail(error);
        }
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
        Op::WriteWord(word) => word.write(runtime)?,
        Op::WaitWord(word, test) => {
            // A word that passed may have changed again since, which does not hold the stream up.
            if !word.passes(runtime, test)? && context.is_stopping() {
                return Err(Error::Interrupted);
            }
        }
        Op::Record(_) | Op::Wait(_) | Op::Graph(_) | Op::Alloc(_) | Op::Free(_) | Op::Nothing => {
            unreachable!("it was resolved when it was submitted")
        }
    }
    Ok(())
}
