//! Finding functions by name and version, as `cuGetProcAddress` does, and the calls that describe the library itself.

use std::collections::HashMap;
use std::ffi::c_char;
use std::sync::LazyLock;

use super::call::manners;
use super::prelude::*;
use super::status;

/// The version of CUDA that both APIs report.
pub(crate) const VERSION: i32 = 13000;

const FOUND: u32 = 0;
const NO_SUCH_NAME: u32 = 1;
const VERSION_TOO_OLD: u32 = 2;
const PER_THREAD_STREAM: u64 = 2;

/// Each driver function, its per-thread suffix, and the versions at which its first and later signatures came.
fn functions() -> impl Iterator<Item = (&'static str, &'static str, Vec<i32>)> {
    include_str!("../../tables/versions.txt").lines().filter_map(|line| {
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
    let (suffix, versions) = VERSIONS.get(name).ok_or(NO_SUCH_NAME)?;
    let name = match versions.iter().filter(|&&since| since <= version).count() {
        0 => return Err(VERSION_TOO_OLD),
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
    let description = status::describe(code, false);
    out.set(description.map_or(std::ptr::null(), pick))?;
    description.map(drop).ok_or(INVALID_VALUE)
}

api!(
    fn cuInit(flags: u32) -> Status {
        require(flags == 0)?;
        crate::process::start()
    }

    #[also(cudaDriverGetVersion, cudaRuntimeGetVersion)]
    fn cuDriverGetVersion(version: Out<i32>) -> Status {
        version.set(VERSION)
    }

    fn cuGetErrorName(code: u32, name: Out<*const c_char>) -> Status {
        error_text(code, name, |description| description.name.as_ptr())
    }

    fn cuGetErrorString(code: u32, text: Out<*const c_char>) -> Status {
        error_text(code, text, |description| description.meaning.as_ptr())
    }

    #[also(cudaGetDriverEntryPointByVersion)]
    #[per_thread(ptsz)]
    fn cuGetProcAddress_v2(
        name: Text,
        function: Out<usize>,
        version: i32,
        flags: u64,
        outcome: Out<u32>,
    ) -> Status {
        // A later CUDA may have given the name another signature.
        require(flags <= PER_THREAD_STREAM && version <= VERSION)?;
        let per_thread = flags == PER_THREAD_STREAM || (flags == 0 && manners().per_thread);
        let found = spell(&name.string()?, version, per_thread)
            .and_then(|name| address(&name).ok_or(NO_SUCH_NAME));
        outcome.offer(found.err().unwrap_or(FOUND));
        function.set(found.unwrap_or(0))
    }

    fn cuGetProcAddress(name: Text, function: Out<usize>, version: i32, flags: u64) -> Status {
        cuGetProcAddress_v2(name, function, version, flags, Out::NULL)?;
        if function.get()? == 0 { Err(NOT_FOUND) } else { Ok(()) }
    }

    #[per_thread(ptsz)]
    fn cudaGetDriverEntryPoint(
        name: Text,
        function: Out<usize>,
        flags: u64,
        outcome: Out<u32>,
    ) -> Status {
        cuGetProcAddress_v2(name, function, VERSION, flags, outcome)
    }

    // These tables are not documented. NVIDIA's compilers ask for them too, and do without.
    #[also(cudaGetExportTable)]
    fn cuGetExportTable(table: Out<usize>, _id: u64) -> Status {
        table.set(0)?;
        crate::foreign::explain_refusal();
        Err(NOT_SUPPORTED)
    }
);

/// softwarp's version, as a C string. NVIDIA's library has no such function, so a loader can tell the two apart.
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
        assert_eq!(spell("cuLibraryLoadData", 11000, false), Err(VERSION_TOO_OLD));
        assert_eq!(spell("cuMemAlloc_v2", 12000, false), Err(NO_SUCH_NAME));
    }
}
