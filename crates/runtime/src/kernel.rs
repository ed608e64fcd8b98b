//! Kernels of a loaded module. Nothing is lowered until it is launched.

use std::sync::{Arc, OnceLock, PoisonError, RwLock};

use softwarp_lower::{self as lower, Needs};
use softwarp_machine::{WARP, isolate_from_host};

use crate::limits::{DEFAULT_SHARED, Limits, MAX_BLOCK_THREADS};
use crate::prepared::{Prepared, prepare};
use crate::{ClusterAttributes, Error, Module};

#[derive(Default)]
pub(crate) struct KernelState {
    needs: OnceLock<Result<Needs, Error>>,
    code: OnceLock<Result<Box<dyn Prepared>, Error>>,
    /// The dynamic shared memory that the program has opted in to.
    dynamic_shared: RwLock<Option<u32>>,
    cluster: RwLock<ClusterAttributes>,
}

/// A kernel. It keeps its module loaded.
#[derive(Clone)]
pub struct Kernel {
    module: Arc<Module>,
    index: usize,
}

impl Kernel {
    pub(crate) fn new(module: Arc<Module>, index: usize) -> Self {
        Self { module, index }
    }

    /// Whether both are the same kernel of the same load.
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.module, &other.module) && self.index == other.index
    }

    /// Its module.
    pub fn module(&self) -> &Arc<Module> {
        &self.module
    }

    /// Its name, parameters and directives.
    pub fn entry(&self) -> &lower::Kernel {
        &self.module.image().kernels()[self.index]
    }

    /// The memory that it asks for. It fails if the kernel can reach something that is not supported.
    pub fn needs(&self) -> Result<Needs, Error> {
        self.state().needs.get_or_init(|| Ok(self.module.image().needs(self.index)?)).clone()
    }

    /// The most threads that a block of it may have.
    pub fn max_threads(&self) -> u32 {
        let bound = self.entry().required_threads.or(self.entry().max_threads);
        bound
            .map_or(u32::MAX, |bound| bound.into_iter().fold(1, u32::saturating_mul))
            .min(MAX_BLOCK_THREADS)
    }

    /// The most dynamic shared memory that a launch of it may have.
    pub fn max_dynamic_shared(&self) -> Result<u32, Error> {
        match *self.state().dynamic_shared.read().unwrap_or_else(PoisonError::into_inner) {
            Some(bytes) => Ok(bytes),
            None => Ok(DEFAULT_SHARED.saturating_sub(self.needs()?.shared_bytes)),
        }
    }

    /// The limits of the capability that devices report; an H100's, for PTX that needs one.
    pub fn limits(&self) -> Limits {
        let capability = self.module.context().runtime().settings().capability;
        if self.entry().target >= 90 { Limits::HOPPER } else { capability.limits() }
    }

    /// What the program has set about its clusters.
    pub fn cluster_attributes(&self) -> ClusterAttributes {
        *self.state().cluster.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// Changes that, for the launches that are made from now on.
    pub fn change_cluster_attributes(&self, change: impl FnOnce(&mut ClusterAttributes)) {
        change(&mut self.state().cluster.write().unwrap_or_else(PoisonError::into_inner));
    }

    /// Lets launches have this much dynamic shared memory. The bound is an H100's under every
    /// capability, since programs that were written for one may not ask what fits.
    pub fn set_max_dynamic_shared(&self, bytes: u32) -> Result<(), Error> {
        let most = Limits::HOPPER.max_shared.saturating_sub(self.needs()?.shared_bytes);
        if bytes > most {
            let name = &self.entry().name;
            return Err(Error::Launch(format!(
                "`{name}` may have {most} bytes of dynamic shared memory, not {bytes}"
            )));
        }
        *self.state().dynamic_shared.write().unwrap_or_else(PoisonError::into_inner) = Some(bytes);
        Ok(())
    }

    /// How many blocks one multiprocessor is said to hold: 0 for blocks that cannot be launched.
    pub fn resident_blocks(&self, threads: u32, dynamic_shared: u32) -> Result<u32, Error> {
        let reported = self.resident_blocks_within(self.limits(), threads, dynamic_shared)?;
        // A block that only an H100 has room for can be launched too, so it counts as one.
        let on_hopper = self.resident_blocks_within(Limits::HOPPER, threads, dynamic_shared)?;
        Ok(reported.max(on_hopper.min(1)))
    }

    pub(crate) fn resident_blocks_within(
        &self,
        limits: Limits,
        threads: u32,
        dynamic_shared: u32,
    ) -> Result<u32, Error> {
        if threads == 0
            || threads > self.max_threads()
            || dynamic_shared > self.max_dynamic_shared()?
        {
            return Ok(0);
        }
        let shared = self.needs()?.shared_bytes + dynamic_shared + limits.reserved_shared;
        let by_shared = limits.multiprocessor_shared / shared.max(1);
        let by_threads = limits.resident_threads / threads.next_multiple_of(WARP as u32);
        Ok(by_threads.min(by_shared).min(limits.resident_blocks))
    }

    /// Lowers the kernel now, if that has not been done.
    pub fn prepare(&self) -> Result<(), Error> {
        self.code().map(drop)
    }

    /// Whether it has been lowered.
    pub fn is_prepared(&self) -> bool {
        self.state().code.get().is_some_and(Result::is_ok)
    }

    pub(crate) fn code(&self) -> Result<&dyn Prepared, Error> {
        let lower = || isolate_from_host(|| prepare(&self.module, self.index));
        self.state().code.get_or_init(lower).as_deref().map_err(Clone::clone)
    }

    fn state(&self) -> &KernelState {
        &self.module.kernels[self.index]
    }
}
