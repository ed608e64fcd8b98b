//! Fatbins. The input is one entry's flags, length and payload, and also a whole fatbin less its magic number.
#![no_main]

use softwarp_ptx::container::unpack;

const MAGIC: [u8; 4] = [0x50, 0xed, 0x55, 0xba];

/// A well-formed fatbin around one entry of PTX, so that the decompressors are reached.
fn around(flags: u8, unpacked: u16, payload: &[u8]) -> Vec<u8> {
    let length = payload.len() as u64;
    let header = [1 << 32 | 16 << 48, 64 + length];
    let entry =
        [1 | 64 << 32, length, length, 80 << 32, 0, u64::from(flags) << 8, 0, unpacked.into()];
    let mut bytes: Vec<u8> = header.into_iter().chain(entry).flat_map(u64::to_le_bytes).collect();
    bytes[..4].copy_from_slice(&MAGIC);
    bytes.extend(payload);
    bytes
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut fatbins = vec![[&MAGIC, bytes].concat()];
    if let [flags, low, high, payload @ ..] = bytes {
        fatbins.push(around(*flags, u16::from_le_bytes([*low, *high]), payload));
    }
    for error in fatbins.iter().filter_map(|fatbin| unpack("fuzz", fatbin, 80).err()) {
        assert!(error.to_string().starts_with("fuzz: "));
    }
});
