//! Managed variables that all the modules of one image share, whatever their contexts.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::{Arc, Mutex};

use softwarp_lower::Variable;

use crate::{Error, MemoryKind, Runtime, lock};

/// The managed variables of one image. They keep their addresses and their values until this is
/// dropped, even while no module is loaded, as they do on a GPU that is reset.
pub struct ManagedVariables {
    runtime: Arc<Runtime>,
    /// By index in the image.
    variables: Mutex<BTreeMap<usize, Placed>>,
}

struct Placed {
    address: u64,
    is_initialised: bool,
}

impl ManagedVariables {
    /// None has memory until a module is loaded.
    pub fn new(runtime: &Arc<Runtime>) -> Arc<Self> {
        Arc::new(Self { runtime: runtime.clone(), variables: Mutex::default() })
    }

    /// The address of a variable, which the first module to ask gives memory.
    pub(crate) fn place(&self, index: usize, variable: &Variable) -> Result<u64, Error> {
        Ok(match lock(&self.variables).entry(index) {
            Entry::Occupied(entry) => entry.get().address,
            Entry::Vacant(entry) => {
                let Variable { size, align, .. } = *variable;
                let memory = self.runtime.memory();
                let address = memory.allocate_aligned(size, align.into(), MemoryKind::Managed)?;
                entry.insert(Placed { address, is_initialised: false }).address
            }
        })
    }

    /// Calls `initialise` for a placed variable, unless another module has.
    pub(crate) fn initialise_once(
        &self,
        index: usize,
        initialise: impl FnOnce() -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut variables = lock(&self.variables);
        let placed = variables.get_mut(&index).expect("the module has placed it");
        if !placed.is_initialised {
            initialise()?;
            placed.is_initialised = true;
        }
        Ok(())
    }
}

impl Drop for ManagedVariables {
    fn drop(&mut self) {
        for placed in lock(&self.variables).values() {
            let freed = self.runtime.memory().free(placed.address);
            debug_assert!(freed.is_ok(), "nothing else frees a managed variable");
        }
    }
}
