//! A stand-in for nvJitLink, NVIDIA's linker, which would make cubins.
//!
//! Clients that look for its plain names find none, and keep to PTX. But libraries that are linked
//! to it, such as the cuSPARSE that PyTorch loads, import names with CUDA's version in them and do
//! not load without. So those are here, and fail.

const NVJITLINK_ERROR_INTERNAL: u32 = 6;

fn refuse() -> u32 {
    crate::output::say_once("nvJitLink makes machine code, which softwarp cannot run");
    NVJITLINK_ERROR_INTERNAL
}

macro_rules! in_each_version {
    ($($name:ident)*) => {
        $(in_each_version!(@ $name 12: 0 1 2 3 4 5 6 7 8 9);)*
        $(in_each_version!(@ $name 13: 0 1 2 3 4 5 6 7 8 9);)*
    };
    (@ $name:ident $major:literal: $($minor:literal)*) => {$(
        const _: () = {
            #[unsafe(export_name = concat!(
                "__nvJitLink", stringify!($name), "_", $major, "_", $minor
            ))]
            extern "C" fn entry() -> u32 {
                refuse()
            }
        };
    )*};
}

in_each_version! {
    AddData AddFile Complete Create Destroy GetErrorLog GetErrorLogSize GetInfoLog GetInfoLogSize
    GetLinkedCubin GetLinkedCubinSize GetLinkedLTOIR GetLinkedLTOIRSize GetLinkedPtx
    GetLinkedPtxSize
}
