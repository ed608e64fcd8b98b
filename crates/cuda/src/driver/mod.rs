//! The driver API, by topic.

pub(crate) mod advice;
pub(crate) mod array;
pub(crate) mod attribute;
pub(crate) mod capture;
pub(crate) mod cluster;
pub(crate) mod conditional;
pub(crate) mod context;
pub(crate) mod copy;
pub(crate) mod device;
pub(crate) mod dot;
pub(crate) mod event;
pub(crate) mod executable;
pub(crate) mod fill;
pub(crate) mod function;
pub(crate) mod graph;
pub(crate) mod ipc;
pub(crate) mod launch;
pub(crate) mod library;
pub(crate) mod link;
pub(crate) mod log;
pub(crate) mod mapping;
pub(crate) mod mem_op;
pub(crate) mod memory;
pub(crate) mod module;
pub(crate) mod node;
pub(crate) mod node_params;
pub(crate) mod options;
pub(crate) mod pointer;
pub(crate) mod pool;
pub(crate) mod primary;
pub(crate) mod reference;
pub(crate) mod staged;
pub(crate) mod stream;
pub(crate) mod tensor_map;
pub(crate) mod texture;
pub(crate) mod user_object;

pub(crate) const SYMBOLS: &[&[&[crate::abi::export::Symbol]]] = &[
    advice::SYMBOLS,
    array::SYMBOLS,
    capture::SYMBOLS,
    cluster::SYMBOLS,
    conditional::SYMBOLS,
    context::SYMBOLS,
    copy::SYMBOLS,
    device::SYMBOLS,
    dot::SYMBOLS,
    event::SYMBOLS,
    executable::SYMBOLS,
    fill::SYMBOLS,
    function::SYMBOLS,
    graph::SYMBOLS,
    ipc::SYMBOLS,
    launch::SYMBOLS,
    library::SYMBOLS,
    link::SYMBOLS,
    log::SYMBOLS,
    mapping::SYMBOLS,
    mem_op::SYMBOLS,
    memory::SYMBOLS,
    module::SYMBOLS,
    node::SYMBOLS,
    pointer::SYMBOLS,
    pool::SYMBOLS,
    primary::SYMBOLS,
    reference::SYMBOLS,
    staged::SYMBOLS,
    stream::SYMBOLS,
    tensor_map::SYMBOLS,
    texture::SYMBOLS,
    user_object::SYMBOLS,
];
