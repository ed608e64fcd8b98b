//! Kernels that are checked or profiled. They run on the interpreter, whatever engine was chosen.

use std::sync::Arc;

use softwarp_check::{Monitor, Padding, Program, PtxText};
use softwarp_ir::TooLarge;
use softwarp_lower::Options;
use softwarp_machine::Launch;

use crate::engine::Code;
use crate::{Error, Module, Notice, Runtime};

/// A kernel, ready to run with or without observers.
pub(crate) enum Prepared {
    Plain(Box<Code>),
    Watched(Arc<Program>),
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
        monitor.prepare(&module.texts, lower).map(Self::Watched).map_err(|refusal| match refusal {
            Refusal::Lowering(error) => error.into(),
            Refusal::TooLarge(error) => Error::Unsupported {
                kernel: image.kernels()[index].name.clone(),
                reason: error.to_string(),
            },
        })
    }

    /// Runs a launch to its end, when its stream gets there. An error sticks to the context.
    pub fn run(&self, runtime: &Runtime, launch: &Launch) -> Result<(), Error> {
        match (self, runtime.monitor()) {
            (Self::Plain(code), _) => code.run(runtime, launch),
            (Self::Watched(program), Some(monitor)) => {
                let outcome =
                    runtime.timed(&launch.stop, || monitor.run(runtime.pool(), program, launch));
                monitor.news().into_iter().for_each(|news| runtime.tell(Notice::Watched(&news)));
                outcome
            }
            (Self::Watched(_), None) => {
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
