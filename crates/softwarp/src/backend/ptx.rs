//! Reading a module. Both devices do it, since only the text says what a kernel's parameters are.

use std::sync::Arc;

pub(crate) use softwarp_lower::Image;
use softwarp_lower::{self as lower, Source};
use softwarp_ptx::{Class, container};

use crate::{Error, ErrorKind, Parameter, ParameterKind, Result};

pub(super) fn load(name: &str, text: &str) -> Result<Image> {
    softwarp_runtime::isolate_from_host(|| Image::load(Source::new(name, text)))
        .map_err(|error| convert(&error))
}

/// The PTX in a fatbin or a cubin, or the text that the bytes are.
pub(crate) fn unpack(name: &str, bytes: &[u8], architecture: u32) -> Result<Source> {
    softwarp_runtime::isolate_from_host(|| container::unpack(name, bytes, architecture))
        .map_err(|error| convert(&error))
}

pub(super) fn convert(error: &lower::Error) -> Error {
    let kind = match error.kind() {
        lower::ErrorKind::Invalid => ErrorKind::InvalidPtx,
        _ => ErrorKind::Unsupported,
    };
    Error::new(kind, error.to_string())
}

/// The parameters of `kernel`, as users see them.
pub(crate) fn parameters(kernel: &lower::Kernel) -> Arc<[Parameter]> {
    let describe = |parameter: &lower::Parameter| {
        let kind = match parameter.ty.class() {
            // Compilers pass a struct as an array of bytes.
            _ if parameter.size != parameter.ty.bytes() => ParameterKind::Struct,
            Class::Float => ParameterKind::Float,
            Class::Bits => ParameterKind::Bits,
            _ => ParameterKind::Integer,
        };
        Parameter { name: parameter.name.clone(), kind, size: parameter.size as usize }
    };
    kernel.parameters.iter().map(describe).collect()
}
