//! Job files.
#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Err(error) = softwarp_cli::Job::parse(text, "fuzz.toml".as_ref()) {
        assert!(!error.to_string().is_empty());
    }
});
