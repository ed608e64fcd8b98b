//! Work that the device starts by itself: what kernels launch, and conditional nodes' bodies.
//!
//! Both run within the job of the launch or the node that they belong to, one operation after
//! another. CUDA promises that a child ends before its parent does, but not that the two overlap.
//! So a kernel's children start when its own CTAs have ended, in the order of their launches.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use softwarp_machine::OnStall;

use crate::{Context, DeviceCalls, Error, Graph, Kernel, Op, SharedGraph};

/// Serves the calls that one launch's threads make to CUDA's device runtime.
pub trait Parent: DeviceCalls {
    /// Gives the kernels, copies and fills that the threads started, in the order to run them.
    fn take_children(&self) -> Vec<Op>;
}

/// Makes the [`Parent`] of a launch of a kernel.
pub type DeviceRuntime = Box<dyn Fn(&Kernel) -> Arc<dyn Parent> + Send + Sync>;

/// The value that a conditional node tests, and that kernels set.
pub struct Condition {
    value: AtomicU32,
    /// What it becomes at the start of each launch of its graph, if anything.
    default: Option<u32>,
    has_node: AtomicBool,
}

impl Condition {
    /// A condition that no node has yet.
    pub fn new(default: Option<u32>) -> Self {
        Self { value: AtomicU32::new(0), default, has_node: AtomicBool::new(false) }
    }

    /// Changes the value.
    pub fn set(&self, value: u32) {
        self.value.store(value, Ordering::Relaxed);
    }

    /// Whether a node tests it.
    pub fn has_node(&self) -> bool {
        self.has_node.load(Ordering::Relaxed)
    }

    /// Gives it its default value, if it has one.
    pub(crate) fn reset(&self) {
        if let Some(value) = self.default {
            self.set(value);
        }
    }
}

/// How a conditional node chooses among its bodies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Control {
    /// The first body if the value is not 0, and otherwise the second, if there is one.
    If,
    /// The one body, for as long as the value is not 0.
    While,
    /// The body whose index the value is, if there is one.
    Switch,
}

/// What a conditional node does.
#[derive(Clone)]
pub struct Conditional {
    condition: Arc<Condition>,
    /// How it chooses.
    pub control: Control,
    /// What it may run.
    pub bodies: Vec<SharedGraph>,
}

impl Conditional {
    /// A node with `count` empty bodies.
    pub fn new(condition: Arc<Condition>, control: Control, count: usize) -> Result<Self, Error> {
        let most = match control {
            Control::If => 2,
            Control::While => 1,
            Control::Switch => usize::from(u16::MAX),
        };
        if !(1..=most).contains(&count) {
            return Err(Error::InvalidValue("this kind of node cannot have so many bodies"));
        }
        if condition.has_node.swap(true, Ordering::Relaxed) {
            return Err(Error::InvalidValue("another node has this condition"));
        }
        let bodies = (0..count).map(|_| SharedGraph::default()).collect();
        Ok(Self { condition, control, bodies })
    }

    /// Adds its condition, and those of the nodes within it, to `found`. It fails if a body has a
    /// cycle, or a node that the device cannot run by itself.
    pub(crate) fn gather(&self, found: &mut Vec<Arc<Condition>>) -> Result<(), Error> {
        found.push(self.condition.clone());
        for body in &self.bodies {
            for op in flatten(&body.lock())? {
                if let Op::Conditional(inner) = op {
                    inner.gather(found)?;
                }
            }
        }
        Ok(())
    }

    fn run(&self, context: &Context, on_stall: OnStall<'_>) -> Result<(), Error> {
        let value = || self.condition.value.load(Ordering::Relaxed);
        let index = match self.control {
            Control::If => usize::from(value() == 0),
            Control::While => 0,
            Control::Switch => value() as usize,
        };
        let Some(body) = self.bodies.get(index) else { return Ok(()) };
        let ops = flatten(&body.lock())?;
        let run_body = || ops.iter().try_for_each(|op| run(context, op.clone(), on_stall));
        if self.control != Control::While {
            return run_body();
        }
        context.timed(|| {
            while value() != 0 {
                context.check_stop("a graph's while node")?;
                run_body()?;
                // The loop may be waiting for another stream's work.
                on_stall();
            }
            Ok(())
        })
    }
}

/// A body's operations, and its child graphs', in an order that respects their edges.
fn flatten(body: &Graph) -> Result<Vec<Op>, Error> {
    let mut ops = Vec::new();
    for id in body.order()? {
        let node = body.node(id)?;
        match &node.op {
            _ if !node.enabled => {}
            Op::Nothing => {}
            Op::Graph(child) => ops.extend(flatten(&child.lock())?),
            op if op.runs_on_device() => ops.push(op.clone().with_current_textures()),
            _ => return Err(Error::InvalidValue("a conditional node's body has a host's node")),
        }
    }
    Ok(ops)
}

/// Runs an operation that [`Op::runs_on_device`], and then all that it has started.
pub(crate) fn run(context: &Context, op: Op, on_stall: OnStall<'_>) -> Result<(), Error> {
    let mut pending = run_alone(context, op, on_stall)?;
    if pending.is_empty() {
        return Ok(());
    }
    // A stack, with the next operation on top: a chain of launches may be of any length.
    pending.reverse();
    context.timed(|| {
        while let Some(op) = pending.pop() {
            context.check_stop("a chain of launches from the device")?;
            pending.extend(run_alone(context, op, on_stall)?.into_iter().rev());
        }
        Ok(())
    })
}

/// Runs an operation, and gives its children.
fn run_alone(context: &Context, op: Op, on_stall: OnStall<'_>) -> Result<Vec<Op>, Error> {
    let runtime = context.runtime();
    match op {
        Op::Launch(launch) => return launch.run(on_stall),
        Op::Native(ref native) => native.run(runtime)?,
        Op::Copy(ref transfer) => transfer.run(runtime),
        Op::Fill(fill) => fill.run(runtime)?,
        Op::Conditional(ref conditional) => conditional.run(context, on_stall)?,
        _ => unreachable!("only the host starts this kind of operation"),
    }
    crate::checked::trace(runtime, &op);
    Ok(Vec::new())
}
