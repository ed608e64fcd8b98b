//! Tells a profile which of a kernel's places would be slow in compiled code.

use std::sync::{Arc, Mutex};

use softwarp_check::{Monitor, PtxText};
use softwarp_ir::Kernel;
use softwarp_jit::{Geometry, slow_places};
use softwarp_machine::{Launch, Simd};

use crate::{Module, lock};

/// A profiled kernel runs on the interpreter, so this plans its compiled form on the side.
pub(crate) struct Advisor {
    /// As the engines would get it.
    kernel: Kernel,
    texts: Vec<Arc<PtxText>>,
    /// The plan depends on the shape of a launch's blocks. These have had their turn.
    known: Mutex<Vec<Geometry>>,
}

impl Advisor {
    /// There is none for a kernel that the engines would refuse.
    pub fn new(module: &Module, index: usize) -> Option<Self> {
        let kernel = module.context().runtime().engines.lower(module.image(), index).ok()?;
        Some(Self { kernel, texts: module.texts.clone(), known: Mutex::default() })
    }

    pub fn advise(&self, monitor: &Monitor, launch: &Launch, simd: Simd) {
        let geometry = Geometry::new(launch.grid, launch.block);
        let mut known = lock(&self.known);
        if known.contains(&geometry) {
            return;
        }
        known.push(geometry);
        if let Ok(kernel) = self.kernel.specialised(geometry) {
            monitor.note_slow_places(&kernel, &self.texts, slow_places(&kernel, geometry, simd));
        }
    }
}
