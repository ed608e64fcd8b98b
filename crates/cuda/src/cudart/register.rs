//! The calls with which a program built by nvcc announces its code before `main`. They only take
//! notes: the driver does not start, and no fatbin is opened.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::abi::call::{Call, enter};
use crate::abi::prelude::*;
use crate::driver::context;
use crate::driver::library::{KERNELS, LIBRARIES, Library};
use crate::process;

static REGISTRY: Mutex<Registry> = Mutex::new(Registry {
    functions: BTreeMap::new(),
    variables: BTreeMap::new(),
    managed: Vec::new(),
});

struct Registry {
    /// By the address of the host function that launches each.
    functions: BTreeMap<u64, Function>,
    /// By the address that stands for each on the host.
    variables: BTreeMap<u64, Variable>,
    /// Each managed variable, and the pointer through which the host reaches it.
    managed: Vec<(Variable, Out<u64>)>,
}

#[derive(Clone, Copy)]
struct Function {
    library: Handle,
    kernel: Handle,
}

#[derive(Clone)]
struct Variable {
    library: Handle,
    name: String,
}

pub(crate) fn kernel_of(host_function: u64) -> Option<Handle> {
    lock(&REGISTRY).functions.get(&host_function).map(|function| function.kernel)
}

/// The host function that launches `function`, which is called `name`.
pub(crate) fn host_function(name: &str, function: Handle) -> Option<u64> {
    let context = context::current().ok()?;
    // A copy, as asking for a kernel's function may load its module.
    let functions = lock(&REGISTRY).functions.clone();
    let launches = |registered: &Function| {
        let Ok(kernel) = KERNELS.get(registered.kernel) else { return false };
        kernel.is_called(name) && kernel.function(&context).ok() == Some(function)
    };
    functions.into_iter().find(|(_, registered)| launches(registered)).map(|(host, _)| host)
}

/// The address and size in the current context of the variable that a host address stands for.
pub(crate) fn variable(symbol: u64) -> Result<(u64, u64)> {
    let variable = lock(&REGISTRY).variables.get(&symbol).cloned().ok_or(INVALID_SYMBOL)?;
    let module = LIBRARIES.get(variable.library)?.module(&*context::current()?)?;
    module.inner.variable(&variable.name).map_err(|_| INVALID_SYMBOL)
}

/// Runs a call that has no way to fail. What it leaves undone shows as an error when the kernel or
/// variable is used.
fn note(body: impl FnOnce() -> Status) {
    if process::is_usable() {
        drop(catch_unwind(AssertUnwindSafe(body)));
    }
}

#[unsafe(no_mangle)]
extern "C" fn __cudaRegisterFatBinary(fatbin: In<u8>) -> Handle {
    if process::is_usable() { Library::register(fatbin) } else { 0 }
}

#[unsafe(no_mangle)]
extern "C" fn __cudaRegisterFatBinaryEnd(_library: Handle) {}

#[unsafe(no_mangle)]
extern "C" fn __cudaUnregisterFatBinary(library: Handle) {
    note(|| {
        let mut registry = lock(&REGISTRY);
        registry.functions.retain(|_, function| function.library != library);
        registry.variables.retain(|_, variable| variable.library != library);
        registry.managed.retain(|(variable, _)| variable.library != library);
        drop(registry);
        LIBRARIES.remove(library).map(drop)
    });
}

// Here and below, the arguments after the name say nothing that the PTX does not.
#[unsafe(no_mangle)]
extern "C" fn __cudaRegisterFunction(
    library: Handle,
    host_function: u64,
    _symbol: Text,
    name: Text,
) {
    note(|| {
        let kernel = LIBRARIES.get(library)?.kernel(&name.string()?);
        // Several files may hold one instance of a template, and any of them will do.
        lock(&REGISTRY).functions.entry(host_function).or_insert(Function { library, kernel });
        Ok(())
    });
}

#[unsafe(no_mangle)]
extern "C" fn __cudaRegisterVar(library: Handle, host_variable: u64, _symbol: Text, name: Text) {
    note(|| {
        let variable = Variable { library, name: name.string()?.into_owned() };
        lock(&REGISTRY).variables.entry(host_variable).or_insert(variable);
        Ok(())
    });
}

#[unsafe(no_mangle)]
extern "C" fn __cudaRegisterManagedVar(
    library: Handle,
    pointer: Out<u64>,
    _symbol: Text,
    name: Text,
) {
    note(|| {
        let variable = Variable { library, name: name.string()?.into_owned() };
        lock(&REGISTRY).managed.push((variable, pointer));
        Ok(())
    });
}

/// Called before the host first touches a managed variable of the library. Returns whether it now
/// may.
#[unsafe(no_mangle)]
extern "C" fn __cudaInitModule(library: Handle) -> u8 {
    const CALL: Call = Call::new("__cudaInitModule", Family::Runtime);
    let place_variables = || {
        let module = LIBRARIES.get(library)?.module(&*context::current()?)?;
        let Registry { managed, variables, .. } = &mut *lock(&REGISTRY);
        for (variable, pointer) in managed.iter().filter(|(it, _)| it.library == library) {
            let (address, _) = module.inner.variable(&variable.name)?;
            pointer.set(address)?;
            // From now on the host names the variable by its own address.
            variables.insert(address, variable.clone());
        }
        Ok(())
    };
    u8::from(enter(&CALL, &[("library", &library)], &place_variables) == cudaSuccess)
}

api!(
    const FAMILY: Family = Family::Runtime;

    #[needs(Nothing)]
    fn __cudaGetKernel(kernel: Out<Handle>, host_function: u64) -> Status {
        kernel.set(kernel_of(host_function).ok_or(INVALID_DEVICE_FUNCTION)?)
    }

    fn cudaGetKernel(kernel: Out<Handle>, host_function: u64) -> Status {
        __cudaGetKernel(kernel, host_function)
    }

    fn cudaGetFuncBySymbol(function: Out<Handle>, host_function: u64) -> Status {
        let kernel = KERNELS.get(kernel_of(host_function).ok_or(INVALID_DEVICE_FUNCTION)?)?;
        function.set(kernel.function(&*context::current()?)?)
    }

    fn cudaGetSymbolAddress(address: Out<u64>, symbol: u64) -> Status {
        let (start, _) = variable(symbol)?;
        address.set(start)
    }

    fn cudaGetSymbolSize(size: Out<u64>, symbol: u64) -> Status {
        let (_, bytes) = variable(symbol)?;
        size.set(bytes)
    }
);
