//! Kernels that are checked or profiled. They run on the interpreter, whatever engine was chosen.

use std::sync::Arc;
use std::time::Instant;

use softwarp_check::{Monitor, Padding, Program, PtxText};
use softwarp_ir::TooLarge;
use softwarp_lower::Options;
use softwarp_machine::{Launch, OnStall, isolate_from_host};

use crate::engine::Code;
use crate::stats::{EnginesUsed, KernelStats};
use crate::{Error, Module, Notice, Runtime};

/// A kernel, ready to run with or without observers.
pub(crate) enum Prepared {
    Plain(Box<Code>),
    Watched(Arc<Program>, Option<Arc<KernelStats>>),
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

impl Prepared {
    pub fn new(module: &Module, index: usize) -> Result<Self, Error> {
        let (runtime, image) = (module.context().runtime(), module.image());
        let Some(monitor) = runtime.monitor() else {
            return runtime.engines.prepare(image, index).map(Box::new).map(Self::Plain);
        };
        let lower = |padding: Padding| {
            let options = Options {
                observed: true,
                shared_padding: padding.shared,
                local_padding: padding.local,
                numerics: runtime.engines.numerics,
            };
            image.lower(index, options).map_err(Refusal::Lowering)
        };
        let name = &image.kernels()[index].name;
        let stats = runtime.engines.never_compiled(name, "it is checked or profiled");
        monitor.prepare(&module.texts, lower).map(|program| Self::Watched(program, stats)).map_err(
            |refusal| match refusal {
                Refusal::Lowering(error) => error.into(),
                Refusal::TooLarge(error) => Error::Unsupported {
                    kernel: image.kernels()[index].name.clone(),
                    reason: error.to_string(),
                },
            },
        )
    }

    /// Runs a launch to its end, when its stream gets there. An error sticks to the context.
    pub fn run(
        &self,
        runtime: &Runtime,
        launch: &Launch,
        on_stall: OnStall<'_>,
    ) -> Result<(), Error> {
        match (self, runtime.monitor()) {
            (Self::Plain(code), _) => code.run(runtime, launch, on_stall),
            (Self::Watched(program, stats), Some(monitor)) => {
                let start = Instant::now();
                let run =
                    || isolate_from_host(|| monitor.run(runtime.pool(), program, launch, on_stall));
                let outcome = runtime.timed(&launch.stop, run);
                if let Some(stats) = stats {
                    stats.record_launch(start, EnginesUsed::INTERPRETER);
                }
                monitor.news().into_iter().for_each(|news| runtime.tell(Notice::Watched(&news)));
                outcome
            }
            (Self::Watched(..), None) => {
                Err(Error::InvalidValue("the kernel belongs to another device"))
            }
        }
    }
}

/// Tells the monitor of a module that has just been loaded, and gives the texts for it to quote.
pub(crate) fn introduce(monitor: &Monitor, module: &Module) -> Vec<Arc<PtxText>> {
    let (image, placement) = (module.image(), module.placement());
    let sources = image.modules().iter().map(|module| module.source());
    let texts: Vec<_> =
        sources.map(|source| Arc::new(PtxText::new(&source.name, &source.text))).collect();
    image
        .variables()
        .iter()
        .zip(placement.addresses)
        .for_each(|(variable, &at)| monitor.name(at, &variable.name));
    if monitor.config().profiles() {
        // A kernel that cannot be lowered has its error when it is launched.
        image.listings().for_each(|program| monitor.declare(&program, &texts));
    }
    texts
}
