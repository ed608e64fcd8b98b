//! The instructions, a file for each family, and the table that finds a mnemonic's handler.

mod atomic;
pub(crate) mod availability;
mod bits;
mod blackwell;
mod bulk;
pub(crate) mod call;
mod cluster;
mod comparison;
mod control;
mod convert;
mod copy;
mod float;
mod float_compare;
mod integer;
mod matrix;
mod mbarrier;
mod memory;
mod moves;
mod pack;
mod proxy;
mod select;
pub(crate) mod special;
mod tensor_map;
mod texture;
pub(crate) mod transfers;
mod video;
mod warp;
mod warpgroup;
mod wmma;

use softwarp_ptx::{ErrorKind, Problem};

use crate::body::Cx;
use crate::instruction::{Form, Inst};
use crate::{Module, Result};

/// Checks and lowers one instruction. It takes the modifiers that it understands; any that it
/// leaves are errors.
pub(crate) type Handler = fn(&mut Cx<'_>, &mut Inst<'_>) -> Result<()>;

/// The newest PTX whose instructions are all known here.
const NEWEST_KNOWN_VERSION: (u32, u32) = (9, 0);

/// Instructions that softwarp does not run.
const LATER_OPCODES: [&str; 2] = ["tcgen05", "multimem"];

/// Each family, asked in turn. Those that share opcodes tell them apart by the modifiers.
const FAMILIES: &[fn(&Form) -> Option<Handler>] = &[
    blackwell::handler,
    bulk::handler,
    cluster::handler,
    tensor_map::handler,
    proxy::handler,
    warpgroup::handler,
    float::handler,
    float_compare::handler,
    convert::handler,
    video::handler,
    texture::handler,
    matrix::handler,
    memory::handler,
    moves::handler,
    integer::handler,
    bits::handler,
    select::handler,
    control::handler,
    call::handler,
    warp::handler,
    atomic::handler,
    copy::handler,
    mbarrier::handler,
];

/// The handler for a mnemonic.
pub(crate) fn handler(form: &Form) -> Handler {
    if LATER_OPCODES.contains(&&*form.opcode) {
        return unsupported;
    }
    FAMILIES.iter().find_map(|family| family(form)).unwrap_or(unknown)
}

/// The handler of what is legal PTX, but not run.
pub(crate) fn unsupported(_: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    Err(inst.unsupported())
}

pub(crate) fn unknown(_: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    Err(inst.invalid("is not a PTX instruction"))
}

/// Whether the handler turns the guard into the condition of its own branch.
pub(crate) fn applies_guard(form: &Form) -> bool {
    matches!(&*form.opcode, "bra" | "ret" | "exit")
}

/// In a newer PTX than is known here, a mnemonic that seems wrong may be new: it fails only the
/// kernels that reach it.
pub(crate) fn excuse(module: &Module, inst: &Inst<'_>, problem: Problem) -> Problem {
    let maybe_new = module.version() > NEWEST_KNOWN_VERSION && problem.kind() == ErrorKind::Invalid;
    if maybe_new && problem.span() == inst.span { inst.unsupported() } else { problem }
}
