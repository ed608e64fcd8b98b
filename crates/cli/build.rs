//! Links `softwarp-libcuda` as a shared library. It is declared as a program, since `cargo install` and maturin ship
//! nothing else.

use std::env::var;

fn main() -> std::io::Result<()> {
    println!("cargo::rerun-if-changed=libcuda.map");
    if var("CARGO_CFG_TARGET_OS").is_ok_and(|os| os == "linux") {
        // Cargo may reuse this script's output for a copy of the sources elsewhere, so it must not point into them.
        let copy = format!("{}/libcuda.map", var("OUT_DIR").unwrap_or_default());
        std::fs::write(&copy, include_str!("libcuda.map"))?;
        let script = format!("--version-script={copy}");
        // The library's threads outlive `dlclose`, and its own calls must not reach another libcuda in the process.
        for argument in
            ["-shared", "-Wl,-soname,libcuda.so.1,-z,nodelete,-Bsymbolic", "-Xlinker", &script]
        {
            println!("cargo::rustc-link-arg-bin=softwarp-libcuda={argument}");
        }
    }
    Ok(())
}
