//! Cubins: finding where one ends, reading its PTX, and adding some.
#![no_main]

use softwarp_ptx::container::{cubin_length, is_cubin, unpack_all, with_ptx};

const PTX: &str = ".version 8.0";

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if !is_cubin(bytes) {
        return;
    }
    // A length may grow as more of the file is seen, but must settle.
    if let Some(length) = cubin_length(bytes).filter(|&length| length <= bytes.len()) {
        assert!(cubin_length(&bytes[..length]).is_none_or(|again| again <= length));
    }
    match unpack_all("fuzz", bytes, 80) {
        // A byte that is not UTF-8 becomes three.
        Ok(sources) => {
            let total: usize = sources.iter().map(|source| source.text.len()).sum();
            assert!(total <= 3 * bytes.len());
        }
        Err(error) => assert!(error.to_string().starts_with("fuzz: ")),
    }
    if let Some(longer) = with_ptx(bytes, PTX.as_bytes()) {
        assert!(is_cubin(&longer));
        assert!(cubin_length(&longer).is_none_or(|length| length >= longer.len()));
        let _ = unpack_all("fuzz", &longer, 80);
    }
});
