//! The debugger's expressions: parsed, evaluated and shown.

#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    let _ = softwarp_debug::fuzzing::evaluate(text);
});
