//! `cudaDataType`, and short names for the types of elements.

use softwarp_maths::{Element, Format};

use crate::constants::*;
use crate::error::{Error, Result};

pub(crate) const I8: Element = Element::real(Format::I8);
pub(crate) const U8: Element = Element::real(Format::U8);
pub(crate) const I32: Element = Element::real(Format::I32);
pub(crate) const I64: Element = Element::real(Format::I64);
pub(crate) const E4M3: Element = Element::real(Format::E4m3);
pub(crate) const E5M2: Element = Element::real(Format::E5m2);
pub(crate) const F16: Element = Element::real(Format::F16);
pub(crate) const BF16: Element = Element::real(Format::Bf16);
pub(crate) const F32: Element = Element::real(Format::F32);
pub(crate) const F64: Element = Element::real(Format::F64);
// Complex types are named by the size of each part.
pub(crate) const CI8: Element = Element::complex(Format::I8);
pub(crate) const C32: Element = Element::complex(Format::F32);
pub(crate) const C64: Element = Element::complex(Format::F64);

/// Whether it is a floating-point type of 16 bits or more, real or complex.
pub(crate) fn is_float(element: Element) -> bool {
    matches!(element.format, Format::F16 | Format::Bf16 | Format::F32 | Format::F64)
}

pub(crate) fn is_fp8(element: Element) -> bool {
    matches!(element, E4M3 | E5M2)
}

/// The type that a `cudaDataType` names.
pub(crate) fn data_type(code: u32) -> Result<Element> {
    Ok(match code {
        CUDA_R_8I => I8,
        CUDA_R_32I => I32,
        CUDA_R_8F_E4M3 => E4M3,
        CUDA_R_8F_E5M2 => E5M2,
        CUDA_R_16F => F16,
        CUDA_R_16BF => BF16,
        CUDA_R_32F => F32,
        CUDA_R_64F => F64,
        CUDA_C_8I => CI8,
        CUDA_C_16F => Element::complex(Format::F16),
        CUDA_C_16BF => Element::complex(Format::Bf16),
        CUDA_C_32F => C32,
        CUDA_C_64F => C64,
        _ => return Err(Error::unsupported(format!("the cudaDataType {code} is not supported"))),
    })
}
