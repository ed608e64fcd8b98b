//! CUDA's device runtime: the functions with which kernels launch kernels, set a graph's conditions
//! and make a grid wait.
//!
//! NVIDIA's own, `libcudadevrt.a`, talks to its driver, so it is left out of every link. In its
//! place, [`stubs`] writes a PTX function for each one that a program uses. That passes its
//! arguments to the host, where [`parent`] serves the call.

mod parent;
mod stubs;

use std::sync::Arc;

use softwarp_lower::Module;
use softwarp_runtime::Source;

pub(crate) use self::parent::for_device;

/// Whether a module is NVIDIA's device runtime, which alone defines this function.
pub(crate) fn is_nvidias(source: &Source) -> bool {
    const FUNCTION: &str = "__cudaCDP2GetLastError";
    let defines_it = |(position, _)| {
        let line = source.text[..position].rsplit('\n').next().unwrap_or_default();
        line.contains(".func") && !line.contains(".extern")
    };
    source.text.match_indices(FUNCTION).any(defines_it)
}

/// The modules that define what `modules` use of the device runtime.
pub(crate) fn sources_for(modules: &[Arc<Module>]) -> Vec<Source> {
    let mut used: Vec<_> = modules.iter().flat_map(|module| module.imports()).collect();
    used.sort_unstable();
    used.dedup();

    let mut sources = Vec::new();
    if used.iter().any(|name| matches!(*name, "cudaCGGetIntrinsicHandle" | "cudaCGSynchronize")) {
        sources.push(Source::new("<grid sync>", include_str!("grid_sync.ptx")));
    }
    sources.extend(stubs::module(&used).map(|text| Source::new("<device runtime>", text)));
    sources
}
