//! Links `softwarp-libcuda` as a shared library. It is declared as a program, since `cargo install` and maturin ship
//! nothing else.

use std::env::var;

fn main() {
    println!("cargo::rerun-if-changed=libcuda.map");
    if var("CARGO_CFG_TARGET_OS").is_ok_and(|os| os == "linux") {
        let script = format!("--version-script={}/libcuda.map", var("CARGO_MANIFEST_DIR").unwrap_or_default());
        // The library's threads outlive `dlclose`, and its own calls must not reach another libcuda in the process.
        for argument in ["-shared", "-Wl,-soname,libcuda.so.1,-z,nodelete,-Bsymbolic", "-Xlinker", &script] {
            println!("cargo::rustc-link-arg-bin=softwarp-libcuda={argument}");
        }
    }
}
