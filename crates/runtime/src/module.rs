//! Modules: an image loaded into a context, with variables of its own.

use std::sync::Arc;

use softwarp_lower::{Placement, Variable};
use softwarp_machine::texture::{AddressMode, Filter, Sampler};

use crate::kernel::{Kernel, KernelState};
use crate::{Context, Error, Image, ManagedVariables, MemoryKind, Runtime, VariableKind};

/// How far apart constant variables may lie, as lowering addresses them with 32 bits.
const CONSTANT_REACH: u64 = 1 << 31;

/// A loaded image. Its variables are freed when the last kernel and launch of it have gone.
pub struct Module {
    context: Arc<Context>,
    image: Arc<Image>,
    /// For each variable, its address or its handle.
    addresses: Vec<u64>,
    /// The same for launches to hold, if there are any.
    pub(crate) launch_variables: Option<Arc<[u64]>>,
    allocations: Vec<u64>,
    references: Vec<u64>,
    managed: Arc<ManagedVariables>,
    pub(crate) calls_device_runtime: bool,
    pub(crate) kernels: Vec<KernelState>,
    /// Its PTX, if findings or a profile may quote it.
    pub(crate) texts: Vec<Arc<softwarp_check::PtxText>>,
    pub(crate) inlined_calls: std::sync::OnceLock<softwarp_debug::InlinedCalls>,
}

fn has_memory(variable: &Variable) -> bool {
    matches!(variable.kind, VariableKind::Global | VariableKind::Const)
}

impl Module {
    pub(crate) fn new(
        context: &Arc<Context>,
        image: Arc<Image>,
        managed: Arc<ManagedVariables>,
    ) -> Result<Arc<Self>, Error> {
        let mut module = Self {
            context: context.clone(),
            addresses: Vec::new(),
            launch_variables: None,
            allocations: Vec::new(),
            references: Vec::new(),
            managed,
            calls_device_runtime: image.calls_device_runtime(),
            texts: Vec::new(),
            inlined_calls: std::sync::OnceLock::new(),
            kernels: image.kernels().iter().map(|_| KernelState::default()).collect(),
            image: image.clone(),
        };
        for (index, variable) in image.variables().iter().enumerate() {
            let address = module.place(index, variable)?;
            module.addresses.push(address);
        }
        module.gather_constants()?;
        module.launch_variables =
            (!module.addresses.is_empty()).then(|| module.addresses.as_slice().into());
        for (index, variable) in
            image.variables().iter().enumerate().filter(|(_, variable)| has_memory(variable))
        {
            let address = module.addresses[index];
            let bytes = image.initial_bytes(index, module.placement());
            let write = || initialise(context.runtime(), address, variable.size, &bytes);
            if variable.managed {
                module.managed.initialise_once(index, write)?;
            } else {
                write()?;
            }
        }
        if let Some(monitor) = context.runtime().monitor() {
            module.texts =
                crate::isolate_from_host(|| crate::observed::introduce(monitor, &module));
        }
        if let Some(debugger) = &context.runtime().debugger {
            debugger.load(&image);
        }
        Ok(Arc::new(module))
    }

    /// Each variable gets an allocation of its own, so that copies and the checker know its bounds.
    fn place(&mut self, index: usize, variable: &Variable) -> Result<u64, Error> {
        if variable.managed {
            return self.managed.place(index, variable);
        }
        if has_memory(variable) {
            return self.allocate(variable.size, variable.align, MemoryKind::Module);
        }
        let mut textures = self.context.textures();
        let handle = textures.create_reference();
        self.references.push(handle);
        textures.bind(handle, None, first_sampler(variable))?;
        Ok(handle)
    }

    fn allocate(&mut self, size: u64, align: u32, kind: MemoryKind) -> Result<u64, Error> {
        let address = self.context.runtime().memory().allocate_aligned(size, align.into(), kind)?;
        self.allocations.push(address);
        Ok(address)
    }

    /// Moves the constant variables into one allocation, if they have fallen into holes that are
    /// too far apart.
    fn gather_constants(&mut self) -> Result<(), Error> {
        let image = self.image.clone();
        let constants = || {
            image
                .variables()
                .iter()
                .enumerate()
                .filter(|(_, variable)| variable.kind == VariableKind::Const)
        };
        let Some(start) = constants().map(|(index, _)| self.addresses[index]).min() else {
            return Ok(());
        };
        if constants()
            .all(|(index, variable)| self.addresses[index] + variable.size - start < CONSTANT_REACH)
        {
            return Ok(());
        }
        let size = constants().map(|(_, variable)| variable.size + u64::from(variable.align)).sum();
        let mut next = self.allocate(size, 1, MemoryKind::Module)?;
        for (index, variable) in constants() {
            self.addresses[index] = next.next_multiple_of(variable.align.max(1).into());
            next = self.addresses[index] + variable.size;
        }
        Ok(())
    }

    pub(crate) fn placement(&self) -> Placement<'_> {
        Placement {
            addresses: &self.addresses,
            memory_base: self.context.runtime().memory().origin(),
        }
    }

    /// The context that it was loaded into.
    pub fn context(&self) -> &Arc<Context> {
        &self.context
    }

    /// What was loaded.
    pub fn image(&self) -> &Arc<Image> {
        &self.image
    }

    /// The kernel with this name.
    pub fn kernel(self: &Arc<Self>, name: &str) -> Result<Kernel, Error> {
        let index = self.image.find_kernel(name).ok_or_else(|| not_found("kernel", name))?;
        Ok(Kernel::new(self.clone(), index))
    }

    /// The kernel that has this address in the module's own code.
    pub fn kernel_at(self: &Arc<Self>, address: u64) -> Option<Kernel> {
        Some(Kernel::new(self.clone(), self.image.kernel_at(address)?))
    }

    /// The address and size of a variable in global or constant memory.
    pub fn variable(&self, name: &str) -> Result<(u64, u64), Error> {
        let (address, variable) =
            self.find(name, has_memory).ok_or_else(|| not_found("variable", name))?;
        Ok((address, variable.size))
    }

    /// The handle in [`Context::textures`] of a texture, surface or sampler reference.
    pub fn reference(&self, name: &str, kind: VariableKind) -> Result<u64, Error> {
        let found = self.find(name, |variable| variable.kind == kind && !has_memory(variable));
        let (handle, _) = found.ok_or_else(|| not_found("reference", name))?;
        Ok(handle)
    }

    fn find(&self, name: &str, suits: impl Fn(&Variable) -> bool) -> Option<(u64, &Variable)> {
        let index = self.image.find_variable(name)?;
        Some((self.addresses[index], &self.image.variables()[index]))
            .filter(|(_, variable)| suits(variable))
    }
}

/// Gives a variable its first value. What the initialiser's `bytes` leave out is zero.
fn initialise(runtime: &Runtime, address: u64, size: u64, bytes: &[u8]) -> Result<(), Error> {
    let given = bytes.len() as u64;
    runtime.memory().write(address, bytes)?;
    Ok(runtime.memory().fill(runtime.pool(), address + given, &[0], size - given)?)
}

fn not_found(kind: &'static str, name: &str) -> Error {
    Error::NotFound { kind, name: name.to_owned() }
}

/// The settings that a reference is declared with.
fn first_sampler(variable: &Variable) -> Sampler {
    let mut sampler = Sampler::default();
    for (field, value) in &variable.fields {
        let mode = match value.as_str() {
            "wrap" => AddressMode::Wrap,
            "mirror" => AddressMode::Mirror,
            "clamp_to_border" => AddressMode::Border,
            _ => AddressMode::Clamp,
        };
        match field.as_str() {
            "addr_mode_0" => sampler.address[0] = mode,
            "addr_mode_1" => sampler.address[1] = mode,
            "addr_mode_2" => sampler.address[2] = mode,
            "filter_mode" if value == "linear" => sampler.filter = Filter::Linear,
            "normalized_coords" => sampler.normalized_coordinates = value != "0",
            _ => {}
        }
    }
    sampler
}

impl Drop for Module {
    fn drop(&mut self) {
        // All of these are the module's own, so neither call can fail.
        for &address in self.allocations.iter() {
            drop(self.context.runtime().memory().free(address));
        }
        for &handle in self.references.iter() {
            _ = self.context.textures().destroy(handle);
        }
    }
}
