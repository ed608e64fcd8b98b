//! The relocations of 64-bit Arm's small code model, from "ELF for the Arm 64-bit Architecture".
//!
//! An address takes two instructions: `adrp` gives its 4 kB page, and an `add`, a load or a store
//! adds its low 12 bits.

use object::elf::{
    R_AARCH64_ABS64, R_AARCH64_ADD_ABS_LO12_NC, R_AARCH64_ADR_PREL_PG_HI21, R_AARCH64_CALL26,
    R_AARCH64_JUMP26, R_AARCH64_LDST8_ABS_LO12_NC, R_AARCH64_LDST16_ABS_LO12_NC,
    R_AARCH64_LDST32_ABS_LO12_NC, R_AARCH64_LDST64_ABS_LO12_NC, R_AARCH64_LDST128_ABS_LO12_NC,
    R_AARCH64_PREL32, R_AARCH64_PREL64,
};

use super::{Reference, overwrite};

/// Code that jumps to an address, however far away.
pub fn far_jump(address: u64) -> Vec<u8> {
    const LOAD_X16_FROM_AFTER_THE_JUMP: u32 = 0x5800_0050;
    const JUMP_TO_X16: u32 = 0xD61F_0200;
    let code = [LOAD_X16_FROM_AFTER_THE_JUMP, JUMP_TO_X16].map(u32::to_le_bytes);
    [code.as_flattened(), &address.to_le_bytes()].concat()
}

/// Fills in the field at the start of `code`. It fails for an unknown kind, or a target too far.
pub fn relocate(code: &mut [u8], reference: Reference) -> Option<()> {
    let distance = reference.distance();
    match reference.kind {
        R_AARCH64_ABS64 => overwrite(code, reference.target.to_le_bytes()),
        R_AARCH64_PREL64 => overwrite(code, distance.to_le_bytes()),
        R_AARCH64_PREL32 => overwrite(code, i32::try_from(distance).ok()?.to_le_bytes()),
        R_AARCH64_CALL26 | R_AARCH64_JUMP26 => set_bits(code, signed_field(distance / 4, 26)?),
        R_AARCH64_ADR_PREL_PG_HI21 => {
            let pages = signed_field((reference.target >> 12) - (reference.place >> 12), 21)?;
            // The two low bits stand apart from the rest.
            set_bits(code, (pages & 3) << 29 | (pages >> 2) << 5)
        }
        R_AARCH64_ADD_ABS_LO12_NC | R_AARCH64_LDST8_ABS_LO12_NC => set_offset(code, reference, 1),
        R_AARCH64_LDST16_ABS_LO12_NC => set_offset(code, reference, 2),
        R_AARCH64_LDST32_ABS_LO12_NC => set_offset(code, reference, 4),
        R_AARCH64_LDST64_ABS_LO12_NC => set_offset(code, reference, 8),
        R_AARCH64_LDST128_ABS_LO12_NC => set_offset(code, reference, 16),
        _ => None,
    }
}

/// A number in two's complement, if it fits.
fn signed_field(number: i64, bits: u32) -> Option<u32> {
    let limit = 1 << (bits - 1);
    (-limit..limit).contains(&number).then_some(number as u32 & ((1 << bits) - 1))
}

/// Gives an instruction the target's offset in its page, which it counts in units of its access.
fn set_offset(code: &mut [u8], reference: Reference, unit: u32) -> Option<()> {
    let offset = reference.target as u32 & 0xFFF;
    offset.is_multiple_of(unit).then(|| set_bits(code, (offset / unit) << 10))?
}

/// Fills fields of an instruction. The assembler has left them zero.
fn set_bits(code: &mut [u8], bits: u32) -> Option<()> {
    let instruction = u32::from_le_bytes(*code.first_chunk()?);
    overwrite(code, (instruction | bits).to_le_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLACE: i64 = 0x41_0000;

    fn relocated(instruction: u32, kind: u32, target: i64) -> Option<u32> {
        let mut code = instruction.to_le_bytes();
        relocate(&mut code, Reference { kind, place: PLACE, target })?;
        Some(u32::from_le_bytes(code))
    }

    /// The expected words are those that GNU `ld` makes.
    #[test]
    fn each_field_goes_where_its_instruction_has_it() {
        let adrp = |target| relocated(0x9000_0008, R_AARCH64_ADR_PREL_PG_HI21, target);
        assert_eq!(adrp(0x41_5230), Some(0xB000_0028));
        assert_eq!(adrp(0x40_F230), Some(0xF0FF_FFE8));
        let load = |target| relocated(0x3DC0_0100, R_AARCH64_LDST128_ABS_LO12_NC, target);
        assert_eq!(load(0x41_5230), Some(0x3DC0_8D00));
        let call = |target| relocated(0x9400_0000, R_AARCH64_CALL26, target);
        assert_eq!(call(PLACE - 8), Some(0x97FF_FFFE));

        assert_eq!(load(0x41_5238), None);
        assert_eq!(call(PLACE + (128 << 20)), None);
    }
}
