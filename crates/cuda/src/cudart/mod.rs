//! The parts of the runtime API that differ from the driver API's.

pub(crate) mod array;
pub(crate) mod copy;
pub(crate) mod cuda12;
pub(crate) mod defaults;
pub(crate) mod device;
pub(crate) mod error;
pub(crate) mod launch;
pub(crate) mod node;
pub(crate) mod properties;
pub(crate) mod register;

pub(crate) const SYMBOLS: &[&[&[crate::abi::export::Symbol]]] = &[
    array::SYMBOLS,
    copy::SYMBOLS,
    cuda12::SYMBOLS,
    defaults::SYMBOLS,
    device::SYMBOLS,
    error::SYMBOLS,
    launch::SYMBOLS,
    node::SYMBOLS,
    register::SYMBOLS,
];
