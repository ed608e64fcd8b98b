//! PTX within C sources, web pages and fragments.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let parsed = softwarp_ptx::container::extract("fuzz.txt", bytes)
        .and_then(|found| softwarp_ptx::parse(&found.source));
    if let Err(error) = parsed {
        assert!(error.to_string().starts_with("fuzz.txt:"));
    }
});
