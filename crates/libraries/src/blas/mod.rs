//! cuBLAS. One Rust function serves a routine in all its types, and with indices of both widths.

pub(crate) mod arguments;
pub(crate) mod gemm;
pub(crate) mod handle;
mod level1;
mod level2;
mod level3;
mod lu;
mod transfer;

use self::handle::Call;
use crate::prelude::*;

pub(crate) const LIBRARY: Library = Library {
    names: BLAS_STATUSES,
    bad_handle: CUBLAS_STATUS_NOT_INITIALIZED,
    not_started: CUBLAS_STATUS_NOT_INITIALIZED,
    bad_value: CUBLAS_STATUS_INVALID_VALUE,
    unsupported: CUBLAS_STATUS_NOT_SUPPORTED,
    not_executed: CUBLAS_STATUS_EXECUTION_FAILED,
    internal: CUBLAS_STATUS_INTERNAL_ERROR,
};

/// Exports routines whose first argument in C is a handle.
///
/// `#[names(a = x, b = y)]` lists a routine's names, each with the value that it gives to the second
/// parameter. The handle becomes the first. A parameter of the type `Int` has 32 bits in C, and 64
/// under the same name with the suffix `_64`.
macro_rules! routines {
    ($(
        #[names($($name:ident = $variant:expr),+ $(,)?)]
        fn $routine:ident($($call:ident)+: Call, $which:ident: $kind:ty, $($parameters:tt)*) -> Status
        $body:block
    )*) => {$(
        #[allow(clippy::too_many_arguments)]
        fn $routine($($call)+: Call, $which: $kind, $($parameters)*) -> Status $body

        $crate::blas::entries!($routine $kind, ($($parameters)*) $($name = $variant,)+);
    )*};
}

/// The entry points of one routine.
macro_rules! entries {
    ($routine:ident $kind:ty, $parameters:tt $($name:ident = $variant:expr,)+) => {
        const _: () = {
            $crate::blas::entries!(@common $routine $kind, $parameters);
            $(
                $crate::blas::entries!(@entry i32, stringify!($name), $variant, $parameters);
                $crate::blas::entries!(
                    @entry i64, concat!(stringify!($name), "_64"), $variant, $parameters
                );
            )+
        };
    };
    (@common $routine:ident $kind:ty, ($($argument:ident: $type:ty),* $(,)?)) => {
        #[allow(clippy::too_many_arguments)]
        #[inline(never)]
        fn common(function: &'static str, variant: $kind, handle: Handle, $($argument: $type),*) -> u32 {
            let arguments: &[(&str, &dyn std::fmt::Debug)] =
                &[$((stringify!($argument), &$argument)),*];
            let body = || $routine(Call::new(function, handle)?, variant, $($argument),*);
            $crate::blas::LIBRARY.enter(function, arguments, &body)
        }
    };
    (@entry $int:ty, $name:expr, $variant:expr, ($($argument:ident: $type:ty),* $(,)?)) => {
        const _: () = {
            #[allow(dead_code, reason = "some routines have no indices")]
            type Int = $int;

            #[unsafe(export_name = $name)]
            #[allow(clippy::useless_conversion)]
            extern "C" fn entry(handle: Handle, $($argument: $type),*) -> u32 {
                common($name, $variant, handle, $($argument.into()),*)
            }
        };
    };
}

use {entries, routines};

/// What every file of routines uses.
mod prelude {
    pub(super) use softwarp_maths::gemm::Precision;
    pub(super) use softwarp_maths::level2::Factors;
    pub(super) use softwarp_maths::{Band, Operation, Packing, Structure, Triangle};

    pub(super) use super::arguments::*;
    pub(super) use super::{Call, routines};
    pub(super) use crate::prelude::*;
}
