//! Kernels under `softwarp debug`, whose agent chooses for each launch whether to trace it.

use std::path::Path;
use std::sync::Arc;

use softwarp_check::Monitor;
use softwarp_debug::protocol::{ThreadId, VARIABLE};
use softwarp_debug::{Agent, Host, Kernel};
use softwarp_machine::{Fault, Launch, OnStall};

use crate::engine::Code;
use crate::prepared::Prepared;
use crate::{Error, Module, Runtime};

/// Connects to the debugger that listens at `path`, and has the checker's findings stop in it.
pub(crate) fn connect(
    path: &Path,
    monitor: Option<&Monitor>,
    print: impl Fn(&[u8]) + Send + Sync + 'static,
) -> Result<Arc<Agent>, Error> {
    let agent = Agent::connect(path, print).map_err(|error| Error::Setting {
        name: VARIABLE,
        value: path.display().to_string(),
        expected: format!("the socket of a running `softwarp debug` ({error})"),
    })?;
    if let Some(monitor) = monitor {
        let agent = agent.clone();
        monitor.on_finding(move |finding| {
            let side = finding.sides.first();
            let thread = side.map(|side| ThreadId { block: side.block, thread: side.thread });
            agent.found(&finding.kernel, finding.to_string(), thread);
        });
    }
    Ok(agent)
}

/// A module's kernel as the debugger knows it, if there is a debugger.
pub(crate) fn kernel(module: &Module, index: usize) -> Option<Arc<Kernel>> {
    let runtime = module.context().runtime();
    let agent = runtime.debugger.as_ref()?;
    Some(Kernel::new(agent, module.image(), index, runtime.engines.numerics, runtime.simd()))
}

/// A kernel that no observer watches.
pub(crate) struct Debugged {
    pub code: Code,
    pub kernel: Arc<Kernel>,
}

impl Prepared for Debugged {
    fn run(&self, runtime: &Runtime, launch: &Launch, on_stall: OnStall<'_>) -> Result<(), Error> {
        self.kernel.run(&Engines { code: &self.code, runtime, on_stall }, launch, on_stall)
    }
}

struct Engines<'a> {
    code: &'a Code,
    runtime: &'a Runtime,
    on_stall: OnStall<'a>,
}

impl Host for Engines<'_> {
    type Error = Error;

    fn run_at_full_speed(&self, launch: &Launch) -> Result<(), Error> {
        self.code.run(self.runtime, launch, self.on_stall)
    }

    fn fault(error: &Error) -> Option<&Fault> {
        match error {
            Error::Fault(fault) => Some(fault),
            _ => None,
        }
    }
}
