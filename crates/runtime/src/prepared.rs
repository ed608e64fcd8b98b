//! A kernel that has been lowered, and the choice of what runs it.

use softwarp_machine::{Launch, OnStall};

use crate::debugged::{self, Debugged};
use crate::observed::Observed;
use crate::{Error, Module, Runtime};

/// A kernel, ready to run.
pub(crate) trait Prepared: Send + Sync {
    /// Runs a launch to its end, when its stream gets there. An error sticks to the context.
    fn run(&self, runtime: &Runtime, launch: &Launch, on_stall: OnStall<'_>) -> Result<(), Error>;
}

/// Lowers a module's kernel for the observers, if there are any, or else for the engines.
pub(crate) fn prepare(module: &Module, index: usize) -> Result<Box<dyn Prepared>, Error> {
    let runtime = module.context().runtime();
    Ok(match runtime.monitor() {
        Some(monitor) => Box::new(Observed::new(monitor, module, index)?),
        None => {
            let code = runtime.engines.prepare(module.image(), index)?;
            match debugged::kernel(module, index) {
                Some(kernel) => Box::new(Debugged { code, kernel }),
                None => Box::new(code),
            }
        }
    })
}
