//! The debugger's reading of `.loc` and DWARF, and its showing of each type found.

#![no_main]

libfuzzer_sys::fuzz_target!(|ptx: &str| {
    let _ = softwarp_debug::fuzzing::read_debug_data(ptx);
});
