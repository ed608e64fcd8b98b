//! Kernels that are checked or profiled. They run on the interpreter, whatever engine was chosen.

use std::sync::Arc;
use std::time::Instant;

use softwarp_check::{Monitor, Padding, Program, PtxText};
use softwarp_debug::InlinedCalls;
use softwarp_ir::TooLarge;
use softwarp_lower::Options;
use softwarp_machine::{Launch, OnStall, isolate_from_host};

use crate::advisor::Advisor;
use crate::prepared::Prepared;
use crate::stats::{EnginesUsed, KernelStats};
use crate::{Error, Module, Runtime};

/// A kernel, lowered so that observers see every instruction.
pub(crate) struct Observed {
    program: Arc<Program>,
    stats: Option<Arc<KernelStats>>,
    debugged: Option<Arc<softwarp_debug::Kernel>>,
    /// Present if the kernel is profiled.
    advisor: Option<Advisor>,
}

enum Refusal {
    Lowering(softwarp_lower::Error),
    TooLarge(TooLarge),
}

impl From<TooLarge> for Refusal {
    fn from(error: TooLarge) -> Self {
        Self::TooLarge(error)
    }
}

impl Observed {
    pub fn new(monitor: &Monitor, module: &Module, index: usize) -> Result<Self, Error> {
        let runtime = module.context().runtime();
        let image = module.image();
        let debugged = crate::debugged::kernel(module, index);
        let lower = |padding: Padding| {
            let options = Options {
                observed: true,
                traced: debugged.is_some(),
                shared_padding: padding.shared,
                local_padding: padding.local,
                numerics: runtime.engines.numerics,
            };
            let mut program = image.lower(index, options).map_err(Refusal::Lowering)?;
            // A profile has declared its lines already, without these.
            if !monitor.config().profiles() {
                let calls = module.inlined_calls.get_or_init(|| InlinedCalls::of(image));
                calls.add_to(&mut program.info.locations);
            }
            Ok(program)
        };
        let name = &image.kernels()[index].name;
        let stats = runtime.engines.never_compiled(name, "it is checked, profiled or scheduled");
        let program = monitor.prepare(&module.texts, lower).map_err(|refusal| match refusal {
            Refusal::Lowering(error) => error.into(),
            Refusal::TooLarge(error) => crate::engine::unsupported(name, &error),
        })?;
        let advisor = monitor.config().profiles().then(|| Advisor::new(module, index)).flatten();
        Ok(Self { program, stats, debugged, advisor })
    }
}

impl Prepared for Observed {
    fn run(&self, runtime: &Runtime, launch: &Launch, on_stall: OnStall<'_>) -> Result<(), Error> {
        let monitor = runtime.monitor().expect("the kernel was prepared for this monitor");
        if let Some(advisor) = &self.advisor {
            isolate_from_host(|| advisor.advise(monitor, launch, runtime.simd()));
        }
        let start = Instant::now();
        let outcome = match &self.debugged {
            // The time limit is not for a launch that can stop.
            Some(kernel) => {
                let repeats = monitor.config().schedule.is_none();
                let trace = |engine, launch: &Launch| {
                    kernel.run_observed(engine, launch, repeats, on_stall)
                };
                isolate_from_host(|| monitor.run_with(&self.program, launch, trace))
                    .map_err(Into::into)
            }
            None => runtime.timed(&launch.stop, || {
                isolate_from_host(|| monitor.run(runtime.pool(), &self.program, launch, on_stall))
            }),
        };
        if let Some(stats) = &self.stats {
            stats.record_launch(start, EnginesUsed::INTERPRETER);
        }
        runtime.tell_findings();
        outcome
    }
}

/// Tells the monitor of a module that has just been loaded, and gives the texts for it to quote.
pub(crate) fn introduce(monitor: &Monitor, module: &Module) -> Vec<Arc<PtxText>> {
    let image = module.image();
    let placement = module.placement();
    let sources = image.modules().iter().map(|module| module.source());
    let texts: Vec<_> =
        sources.map(|source| Arc::new(PtxText::new(&source.name, &source.text))).collect();
    for (variable, &at) in image.variables().iter().zip(placement.addresses) {
        monitor.name(at, &variable.name);
    }
    if monitor.config().profiles() {
        // A kernel that cannot be lowered has its error when it is launched.
        for program in image.listings() {
            monitor.declare(&program, &texts);
        }
    }
    texts
}
