//! Libraries and their kernels: code that belongs to no context, and becomes a module in each that
//! uses it.

use std::collections::{BTreeMap, HashMap};
use std::ffi::{CString, c_char};
use std::sync::OnceLock;

use super::context::{self, Context};
use super::function::{self, FUNCTIONS, Function};
use super::module::{self, MODULES, Module};
use super::options::Log;
use crate::abi::prelude::*;
use crate::image;

pub(crate) static LIBRARIES: Table<Library> = Table::new(INVALID_HANDLE);
pub(crate) static KERNELS: Table<Kernel> = Table::new(INVALID_HANDLE);

pub(crate) struct Library {
    handle: Handle,
    /// A fatbin in the program's own file, which stays closed until it is needed.
    registered: In<u8>,
    image: OnceLock<Result<Arc<rt::Image>>>,
    /// By the context's id. A module belongs to its context, but also goes when the library does.
    modules: Mutex<HashMap<u64, Handle>>,
    kernels: Mutex<HashMap<String, Handle>>,
    /// What has been set on its kernels, by device, kernel and attribute. It holds in every context
    /// of the device, even those that are yet to be made. Lock `modules` first.
    attributes: Mutex<BTreeMap<(i32, String, u32), i32>>,
    /// One copy for all its modules, which outlasts a reset of the device.
    managed: OnceLock<Arc<rt::ManagedVariables>>,
    /// Owns the kernels.
    objects: Children,
}

pub(crate) struct Kernel {
    library: Handle,
    name: CString,
    /// The id of the context in which it was last used, and its function there.
    last: Mutex<Option<(u64, Handle)>>,
}

impl Library {
    fn add(registered: In<u8>, image: OnceLock<Result<Arc<rt::Image>>>) -> Handle {
        LIBRARIES.add_with(|handle| Self {
            handle,
            registered,
            image,
            modules: Mutex::default(),
            kernels: Mutex::default(),
            attributes: Mutex::default(),
            managed: OnceLock::new(),
            objects: Children::default(),
        })
    }

    pub fn register(fatbin: In<u8>) -> Handle {
        Self::add(fatbin, OnceLock::new())
    }

    fn load(sources: Result<Vec<rt::Source>>) -> Result<Handle> {
        Ok(Self::add(In::NULL, OnceLock::from(Ok(image::link(sources?)?))))
    }

    fn image(&self) -> Result<Arc<rt::Image>> {
        self.image.get_or_init(|| image::link(image::in_memory(self.registered)?)).clone()
    }

    pub fn module(&self, context: &Context) -> Result<Arc<Module>> {
        MODULES.get(self.module_handle(context)?)
    }

    fn module_handle(&self, context: &Context) -> Result<Handle> {
        let mut modules = lock(&self.modules);
        if let Some(&module) = modules.get(&context.id()) {
            return Ok(module);
        }
        let managed =
            self.managed.get_or_init(|| rt::ManagedVariables::new(context.inner.runtime()));
        let module = Module::load(context, self.image()?, Some(managed.clone()))?;
        for (&(device, ref name, which), &value) in lock(&self.attributes).iter() {
            if device == context.device {
                inherit(&*MODULES.get(module)?, name, which, value)?;
            }
        }
        // Contexts that were destroyed have taken their modules with them.
        modules.retain(|_, module| MODULES.get(*module).is_ok());
        modules.insert(context.id(), module);
        Ok(module)
    }

    fn set_attribute(&self, device: i32, name: &str, which: u32, value: i32) -> Status {
        let modules = lock(&self.modules);
        let loaded = modules.values().filter_map(|&module| MODULES.get(module).ok());
        for module in loaded.filter(|module| module.device == device) {
            inherit(&module, name, which, value)?;
        }
        lock(&self.attributes).insert((device, name.to_owned(), which), value);
        Ok(())
    }

    /// A handle for a kernel's name, which is not looked up until the kernel is used.
    pub fn kernel(&self, name: &str) -> Handle {
        let make = || Kernel { library: self.handle, name: c_name(name), last: Mutex::default() };
        *lock(&self.kernels)
            .entry(name.to_owned())
            .or_insert_with(|| KERNELS.add_child(&self.objects, make()))
    }
}

fn inherit(module: &Module, name: &str, which: u32, value: i32) -> Status {
    FUNCTIONS.get(module.function(name)?)?.inherit_attribute(which, value)
}

impl Drop for Library {
    fn drop(&mut self) {
        for &module in lock(&self.modules).values() {
            MODULES.forget(module);
        }
    }
}

impl Kernel {
    pub fn is_called(&self, name: &str) -> bool {
        self.name.as_bytes() == name.as_bytes()
    }

    /// The kernel's function in a context.
    pub fn function(&self, context: &Context) -> Result<Handle> {
        let mut last = lock(&self.last);
        if let Some((id, function)) = *last
            && id == context.id()
        {
            return Ok(function);
        }
        let module = LIBRARIES.get(self.library)?.module(context)?;
        let function = module.function(&self.name.to_string_lossy())?;
        *last = Some((context.id(), function));
        Ok(function)
    }
}

/// A kernel's function on a device: in the current context if that is on the device, or else in the
/// primary one.
fn on_device(kernel: Handle, device: i32) -> Result<Arc<Function>> {
    let current = context::current_unchecked().ok().filter(|context| context.device == device);
    let context = current.map_or_else(|| super::primary::hold(device), Ok)?;
    FUNCTIONS.get(KERNELS.get(kernel)?.function(&context)?)
}

// A load has three more arguments, which are not read: the library's own options are all hints.
api!(
    const FAMILY: Family = Family::Driver;

    #[runtime(cudaLibraryLoadData)]
    fn cuLibraryLoadData(
        library: Out<Handle>,
        code: In<u8>,
        keys: In<u32>,
        values: Out<u64>,
        count: u32,
    ) -> Status {
        Log::from_options(count, keys, values)?
            .report(library.make(|| Library::load(image::in_memory(code))))
    }

    #[runtime(cudaLibraryLoadFromFile)]
    fn cuLibraryLoadFromFile(
        library: Out<Handle>,
        path: Text,
        keys: In<u32>,
        values: Out<u64>,
        count: u32,
    ) -> Status {
        Log::from_options(count, keys, values)?
            .report(library.make(|| Library::load(image::in_file(path))))
    }

    #[runtime(cudaLibraryUnload)]
    fn cuLibraryUnload(library: Handle) -> Status {
        LIBRARIES.remove(library).map(drop)
    }

    #[runtime(cudaLibraryGetKernel)]
    fn cuLibraryGetKernel(kernel: Out<Handle>, library: Handle, name: Text) -> Status {
        let library = LIBRARIES.get(library)?;
        let name = name.string()?;
        library.image()?.find_kernel(&name).ok_or(NOT_FOUND)?;
        kernel.set(library.kernel(&name))
    }

    #[runtime(cudaLibraryGetKernelCount)]
    fn cuLibraryGetKernelCount(count: Out<u32>, library: Handle) -> Status {
        count.set(LIBRARIES.get(library)?.image()?.kernels().len() as u32)
    }

    #[runtime(cudaLibraryEnumerateKernels)]
    fn cuLibraryEnumerateKernels(kernels: Out<Handle>, room: u32, library: Handle) -> Status {
        let library = LIBRARIES.get(library)?;
        module::enumerate(kernels, room, &*library.image()?, |name| Ok(library.kernel(name)))
    }

    fn cuLibraryGetModule(module: Out<Handle>, library: Handle) -> Status {
        module.set(LIBRARIES.get(library)?.module_handle(&*context::current()?)?)
    }

    #[runtime(cudaLibraryGetManaged)]
    fn cuLibraryGetManaged(
        address: Out<u64>,
        size: Out<u64>,
        library: Handle,
        name: Text,
    ) -> Status {
        let image = LIBRARIES.get(library)?.image()?;
        let index = image.find_variable(&name.string()?).ok_or(NOT_FOUND)?;
        if !image.variables()[index].managed {
            return Err(NOT_FOUND);
        }
        cuLibraryGetGlobal(address, size, library, name)
    }

    #[runtime(cudaLibraryGetGlobal)]
    fn cuLibraryGetGlobal(
        address: Out<u64>,
        size: Out<u64>,
        library: Handle,
        name: Text,
    ) -> Status {
        LIBRARIES.get(library)?.module(&*context::current()?)?.variable(
            address,
            size,
            &name.string()?,
        )
    }

    fn cuKernelGetFunction(function: Out<Handle>, kernel: Handle) -> Status {
        function.set(KERNELS.get(kernel)?.function(&*context::current()?)?)
    }

    fn cuKernelGetLibrary(library: Out<Handle>, kernel: Handle) -> Status {
        library.set(KERNELS.get(kernel)?.library)
    }

    fn cuKernelGetName(name: Out<*const c_char>, kernel: Handle) -> Status {
        name.set(KERNELS.get(kernel)?.name.as_ptr())
    }

    fn cuKernelGetParamInfo(
        kernel: Handle,
        index: usize,
        offset: Out<u64>,
        size: Out<u64>,
    ) -> Status {
        let kernel = KERNELS.get(kernel)?;
        let image = LIBRARIES.get(kernel.library)?.image()?;
        let entry =
            &image.kernels()[image.find_kernel(&kernel.name.to_string_lossy()).ok_or(NOT_FOUND)?];
        function::describe_parameter(entry, index, offset, size)
    }

    fn cuKernelGetAttribute(value: Out<i32>, which: u32, kernel: Handle, device: i32) -> Status {
        value.set(on_device(kernel, device)?.attribute(which)?)
    }

    fn cuKernelSetAttribute(which: u32, value: i32, kernel: Handle, device: i32) -> Status {
        // With a module on the device, a bad value shows now.
        let function = on_device(kernel, device)?;
        let library = LIBRARIES.get(KERNELS.get(kernel)?.library)?;
        library.set_attribute(device, &function.kernel.entry().name, which, value)
    }

    fn cuKernelSetCacheConfig(kernel: Handle, config: u32, device: i32) -> Status {
        on_device(kernel, device)?;
        require(config <= CU_FUNC_CACHE_PREFER_EQUAL)
    }
);
