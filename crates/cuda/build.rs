//! Gives `libcuda.so` the name and the flags that the loader expects of a driver.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|os| os == "linux") {
        // The library's threads outlive `dlclose`, and its own calls must not reach another libcuda
        // in the process.
        println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libcuda.so.1,-z,nodelete,-Bsymbolic");
    }
}
