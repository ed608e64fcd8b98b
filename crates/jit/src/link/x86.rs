//! The relocations of x86-64, from its System V ABI.

use object::elf::{R_X86_64_64, R_X86_64_PC32, R_X86_64_PLT32};

use super::{Reference, overwrite};

/// Code that jumps to an address, however far away.
pub fn far_jump(address: u64) -> Vec<u8> {
    const JUMP_THROUGH_NEXT_BYTES: [u8; 6] = [0xFF, 0x25, 0, 0, 0, 0];
    [&JUMP_THROUGH_NEXT_BYTES[..], &address.to_le_bytes()].concat()
}

/// Fills in the field at the start of `code`. It fails for an unknown kind, or a target too far.
pub fn relocate(code: &mut [u8], reference: Reference) -> Option<()> {
    match reference.kind {
        R_X86_64_PC32 | R_X86_64_PLT32 => {
            overwrite(code, i32::try_from(reference.distance()).ok()?.to_le_bytes())
        }
        R_X86_64_64 => overwrite(code, reference.target.to_le_bytes()),
        _ => None,
    }
}
