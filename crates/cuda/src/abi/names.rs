//! Finding functions by name and version, as `cuGetProcAddress` does, and the calls that describe
//! the library itself.

use std::collections::HashMap;
use std::ffi::c_char;
use std::sync::LazyLock;

use super::call;
use super::prelude::*;
use super::status;

/// The version of CUDA that both APIs report.
pub(crate) const VERSION: i32 = CUDA_VERSION as i32;

/// Each driver function, its per-thread suffix, and the versions at which its first and later
/// signatures came.
fn functions() -> impl Iterator<Item = (&'static str, &'static str, Vec<i32>)> {
    FUNCTION_VERSIONS.lines().filter_map(|line| {
        let mut words = line.split(' ');
        Some((words.next()?, words.next()?, words.filter_map(|word| word.parse().ok()).collect()))
    })
}

/// The address of an exported function that returns a status.
pub fn address(name: &str) -> Option<usize> {
    static ADDRESSES: LazyLock<HashMap<&str, usize>> = LazyLock::new(|| {
        crate::symbols().map(|&(name, address)| (name, address as usize)).collect()
    });
    ADDRESSES.get(name).copied()
}

/// The exported name that a bare name means at a version.
fn spell(name: &str, version: i32, per_thread: bool) -> Result<String, u32> {
    type Versions = HashMap<&'static str, (&'static str, Vec<i32>)>;
    static VERSIONS: LazyLock<Versions> = LazyLock::new(|| {
        functions().map(|(name, suffix, versions)| (name, (suffix, versions))).collect()
    });
    let (suffix, versions) = VERSIONS.get(name).ok_or(CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND)?;
    let name = match versions.iter().filter(|&&since| since <= version).count() {
        0 => return Err(CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT),
        1 => name.to_owned(),
        generation => format!("{name}_v{generation}"),
    };
    let own = format!("{name}_{suffix}");
    Ok(if per_thread && address(&own).is_some() { own } else { name })
}

fn error_text(
    code: u32,
    out: Out<*const c_char>,
    pick: fn(&'static Description) -> *const c_char,
) -> Status {
    let description = status::describe(code, Family::Driver);
    out.set(description.map_or(std::ptr::null(), pick))?;
    description.map(drop).ok_or(INVALID_VALUE)
}

api!(
    const FAMILY: Family = Family::Driver;

    #[needs(Nothing)]
    fn cuInit(flags: u32) -> Status {
        require(flags == 0)?;
        crate::process::start()
    }

    #[runtime(cudaDriverGetVersion, cudaRuntimeGetVersion)]
    #[needs(Nothing)]
    fn cuDriverGetVersion(version: Out<i32>) -> Status {
        version.set(VERSION)
    }

    #[needs(Nothing)]
    fn cuGetErrorName(code: u32, name: Out<*const c_char>) -> Status {
        error_text(code, name, |description| description.name.as_ptr())
    }

    #[needs(Nothing)]
    fn cuGetErrorString(code: u32, text: Out<*const c_char>) -> Status {
        error_text(code, text, |description| description.meaning.as_ptr())
    }

    #[runtime(cudaGetDriverEntryPointByVersion)]
    #[per_thread(ptsz)]
    #[needs(Nothing)]
    fn cuGetProcAddress_v2(
        name: Text,
        function: Out<usize>,
        version: i32,
        flags: u64,
        outcome: Out<u32>,
    ) -> Status {
        // A later CUDA may have given the name another signature.
        require(version <= VERSION)?;
        let per_thread = match u32::try_from(flags) {
            Ok(CU_GET_PROC_ADDRESS_DEFAULT) => call::is_per_thread(),
            Ok(CU_GET_PROC_ADDRESS_LEGACY_STREAM) => false,
            Ok(CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM) => true,
            _ => return Err(INVALID_VALUE),
        };
        let found = spell(&name.string()?, version, per_thread)
            .and_then(|name| address(&name).ok_or(CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND));
        outcome.set_if_present(found.err().unwrap_or(CU_GET_PROC_ADDRESS_SUCCESS));
        function.set(found.unwrap_or(0))
    }

    #[needs(Nothing)]
    fn cuGetProcAddress(name: Text, function: Out<usize>, version: i32, flags: u64) -> Status {
        cuGetProcAddress_v2(name, function, version, flags, Out::NULL)?;
        if function.get()? == 0 { Err(NOT_FOUND) } else { Ok(()) }
    }

    // These tables are not documented. NVIDIA's compilers ask for them too, and do without.
    #[runtime(cudaGetExportTable)]
    #[needs(Nothing)]
    fn cuGetExportTable(table: Out<usize>, _id: u64) -> Status {
        table.set(0)?;
        crate::foreign::explain_refusal();
        Err(NOT_SUPPORTED)
    }
);

/// softwarp's version, as a C string. NVIDIA's library has no such function, so a loader can tell
/// the two apart.
#[unsafe(no_mangle)]
extern "C" fn softwarpVersion() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_signature_of_every_function_is_exported() {
        for (name, suffix, versions) in functions() {
            for &version in &versions {
                let spelt = spell(name, version, false).unwrap();
                assert!(address(&spelt).is_some(), "{spelt}");
            }
            let newest = spell(name, VERSION, true).unwrap();
            assert!(suffix == "-" || newest.ends_with(suffix), "{newest}");
        }
    }

    #[test]
    fn a_version_picks_the_signature() {
        assert_eq!(spell("cuCtxCreate", 11040, false).unwrap(), "cuCtxCreate_v3");
        assert_eq!(spell("cuMemcpyHtoD", 13050, true).unwrap(), "cuMemcpyHtoD_v2_ptds");
        assert_eq!(
            spell("cuLibraryLoadData", 11000, false),
            Err(CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT)
        );
        assert_eq!(spell("cuMemAlloc_v2", 12000, false), Err(CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND));
    }
}
