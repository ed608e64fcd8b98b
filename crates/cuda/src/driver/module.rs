//! Modules: code loaded into one context.

use std::collections::HashMap;

use rt::VariableKind;

use super::context::{self, Context};
use super::function::{FUNCTIONS, Function};
use super::options::Log;
use super::reference::Reference;
use crate::abi::prelude::*;
use crate::image;

pub(crate) static MODULES: Table<Module> = Table::new(INVALID_HANDLE);

pub(crate) struct Module {
    handle: Handle,
    pub device: i32,
    pub inner: Arc<rt::Module>,
    /// Whether a library owns it.
    in_library: bool,
    /// The handles that have been given out, by name.
    functions: Mutex<HashMap<String, Handle>>,
    references: Mutex<HashMap<String, Handle>>,
    /// Owns both.
    objects: Children,
}

impl Module {
    /// `managed` is given if a library is to own the module.
    pub fn load(
        context: &Context,
        image: Arc<rt::Image>,
        managed: Option<Arc<rt::ManagedVariables>>,
    ) -> Result<Handle> {
        let handle = crate::abi::handle::fresh();
        let in_library = managed.is_some();
        let inner = match managed {
            Some(managed) => context.inner.load_sharing(image, managed)?,
            None => context.inner.load(image)?,
        };
        let module = Self {
            handle,
            device: context.device,
            inner,
            in_library,
            functions: Mutex::default(),
            references: Mutex::default(),
            objects: Children::default(),
        };
        MODULES.insert(handle, Arc::new(module), Some(&context.objects));
        Ok(handle)
    }

    pub fn function(&self, name: &str) -> Result<Handle> {
        let kernel = self.inner.kernel(name)?;
        let make = || FUNCTIONS.add_child(&self.objects, Function::new(self.handle, kernel));
        Ok(*lock(&self.functions).entry(name.to_owned()).or_insert_with(make))
    }

    fn reference(&self, name: &str, kinds: &[VariableKind]) -> Result<Handle> {
        let slot = kinds
            .iter()
            .find_map(|&kind| self.inner.reference(name, kind).ok())
            .ok_or(NOT_FOUND)?;
        let make = || Reference::create(&self.objects, self.inner.context(), Some(slot));
        Ok(*lock(&self.references).entry(name.to_owned()).or_insert_with(make))
    }

    pub fn variable(&self, address: Out<u64>, size: Out<u64>, name: &str) -> Status {
        let (start, bytes) = self.inner.variable(name)?;
        address.set_if_present(start);
        size.set_if_present(bytes);
        Ok(())
    }
}

/// Stores the handles of an image's first kernels.
pub(crate) fn enumerate(
    out: Out<Handle>,
    room: u32,
    image: &rt::Image,
    find: impl Fn(&str) -> Result<Handle>,
) -> Status {
    let handles = image.kernels().iter().take(room as usize).map(|kernel| find(&kernel.name));
    out.set_all(&handles.collect::<Result<Vec<_>>>()?)
}

fn load(module: Out<Handle>, sources: impl FnOnce() -> Result<Vec<rt::Source>>) -> Status {
    let context = context::current()?;
    module.make(|| Module::load(&context, image::link(sources()?)?, None))
}

api!(
    const FAMILY: Family = Family::Driver;

    fn cuModuleLoad(module: Out<Handle>, path: Text) -> Status {
        load(module, || image::in_file(path))
    }

    #[also(cuModuleLoadFatBinary)]
    fn cuModuleLoadData(module: Out<Handle>, image: In<u8>) -> Status {
        load(module, || image::in_memory(image))
    }

    fn cuModuleLoadDataEx(
        module: Out<Handle>,
        image: In<u8>,
        count: u32,
        keys: In<u32>,
        values: Out<u64>,
    ) -> Status {
        Log::from_options(count, keys, values)?.report(cuModuleLoadData(module, image))
    }

    fn cuModuleUnload(module: Handle) -> Status {
        if MODULES.get(module)?.in_library {
            return Err(NOT_PERMITTED);
        }
        Ok(MODULES.remove(module)?.inner.context().check()?)
    }

    fn cuModuleGetFunction(function: Out<Handle>, module: Handle, name: Text) -> Status {
        function.set(MODULES.get(module)?.function(&name.string()?)?)
    }

    fn cuModuleGetFunctionCount(count: Out<u32>, module: Handle) -> Status {
        count.set(MODULES.get(module)?.inner.image().kernels().len() as u32)
    }

    fn cuModuleEnumerateFunctions(functions: Out<Handle>, room: u32, module: Handle) -> Status {
        let module = MODULES.get(module)?;
        enumerate(functions, room, module.inner.image(), |name| module.function(name))
    }

    fn cuModuleGetGlobal_v2(
        address: Out<u64>,
        size: Out<u64>,
        module: Handle,
        name: Text,
    ) -> Status {
        MODULES.get(module)?.variable(address, size, &name.string()?)
    }

    fn cuModuleGetTexRef(reference: Out<Handle>, module: Handle, name: Text) -> Status {
        reference.set(
            MODULES
                .get(module)?
                .reference(&name.string()?, &[VariableKind::Texture, VariableKind::Sampler])?,
        )
    }

    fn cuModuleGetSurfRef(reference: Out<Handle>, module: Handle, name: Text) -> Status {
        reference.set(MODULES.get(module)?.reference(&name.string()?, &[VariableKind::Surface])?)
    }

    fn cuModuleGetLoadingMode(mode: Out<u32>) -> Status {
        mode.set(CU_MODULE_LAZY_LOADING)
    }
);
