//! Where a variable is: the few DWARF expressions that compilers write for PTX.
//!
//! `gimli` has an evaluator, but its registers have 16 bits, and here a register's number is its name
//! in ASCII: `0x257231` is `%r1`.

use std::ops::Range;

use gimli::{DwOp, EndianSlice, LittleEndian, Reader};

use super::assemble::Sections;

pub(super) type Bytes<'a> = EndianSlice<'a, LittleEndian>;

#[derive(Clone, Debug)]
pub(crate) enum Storage {
    /// One place for its whole scope.
    Fixed(Location),
    /// A place for each range of code.
    Moving(Vec<(Range<u64>, Location)>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Location {
    /// Nowhere: it was optimised away.
    Absent,
    /// Described in a way that we do not read.
    Unknown,
    Register(String),
    /// At an offset in a PTX variable or parameter.
    Variable(String, u64),
    /// At an offset from the address in a register.
    Based(String, u64),
    Constant(u64),
    /// In several places, each with its bytes.
    Pieces(Vec<(Location, u64)>),
}

pub(super) fn decode(bytes: Bytes<'_>, address_size: u8, sections: &Sections) -> Location {
    try_decode(bytes, address_size, sections).unwrap_or(Location::Unknown)
}

fn try_decode(mut bytes: Bytes<'_>, address_size: u8, sections: &Sections) -> Option<Location> {
    let mut pieces = Vec::new();
    let mut location = Location::Absent;
    while !bytes.is_empty() {
        let op = DwOp(bytes.read_u8().ok()?);
        location = match (op, location) {
            (gimli::DW_OP_addr, Location::Absent) => {
                let name = sections.variable(bytes.read_address(address_size).ok()?)?;
                Location::Variable(name.to_owned(), 0)
            }
            (gimli::DW_OP_plus_uconst, Location::Variable(name, offset)) => {
                Location::Variable(name, offset.checked_add(bytes.read_uleb128().ok()?)?)
            }
            (gimli::DW_OP_regx, Location::Absent) => Location::Register(register(&mut bytes)?),
            (gimli::DW_OP_bregx, Location::Absent) => {
                Location::Based(register(&mut bytes)?, bytes.read_sleb128().ok()? as u64)
            }
            (gimli::DW_OP_stack_value, constant @ Location::Constant(_)) => constant,
            (gimli::DW_OP_piece, piece) => {
                pieces.push((piece, bytes.read_uleb128().ok()?));
                Location::Absent
            }
            // DWARF 2 has no `DW_OP_stack_value`, so a bare number is the value.
            (_, Location::Absent) => Location::Constant(constant(op, &mut bytes)?),
            _ => return None,
        };
    }
    Some(if pieces.is_empty() { location } else { Location::Pieces(pieces) })
}

fn register(bytes: &mut Bytes<'_>) -> Option<String> {
    let letters = bytes.read_uleb128().ok()?.to_be_bytes();
    Some(std::str::from_utf8(&letters).ok()?.trim_start_matches('\0').to_owned())
}

fn constant(op: DwOp, bytes: &mut Bytes<'_>) -> Option<u64> {
    match op {
        gimli::DW_OP_constu => bytes.read_uleb128().ok(),
        gimli::DW_OP_consts => Some(bytes.read_sleb128().ok()? as u64),
        _ => Some(op.0.checked_sub(gimli::DW_OP_lit0.0).filter(|&number| number < 32)?.into()),
    }
}

/// A member's offset, which DWARF 2 writes as an addition to the struct's address.
pub(super) fn member_offset(mut bytes: Bytes<'_>) -> Option<u64> {
    let is_addition = DwOp(bytes.read_u8().ok()?) == gimli::DW_OP_plus_uconst;
    bytes.read_uleb128().ok().filter(|_| is_addition && bytes.is_empty())
}
