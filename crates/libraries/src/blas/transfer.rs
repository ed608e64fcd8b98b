//! Copying vectors and matrices between the host and the device.

use softwarp_runtime::{self as rt, Extent, Transfer};

use super::LIBRARY;
use crate::prelude::*;

/// One side of a copy: its address, and its leading dimension or increment.
type Side = (u64, i64);

/// Copies `columns` runs of `rows` elements. Without a stream, it waits.
fn copy([rows, columns, size]: [i64; 3], from: Side, to: Side, stream: Option<Handle>) -> Status {
    require!(rows >= 0 && columns >= 0, "a size is negative");
    require!(size > 0, "elemSize is {size}");
    require!(from.1 > 0 && to.1 > 0, "an increment or a leading dimension is not positive");
    let bytes = |elements: i64| elements.saturating_mul(size) as u64;
    let place =
        |(address, step): Side| rt::Place { pitch: bytes(step), ..rt::Place::anywhere(address) };
    let extent = Extent { width: bytes(rows), height: columns as u64, depth: 1 };
    let runtime = cuda::libraries::start()?;
    // SAFETY: the caller of the API has that much of the host's memory, until the copy is done.
    let transfer = unsafe { Transfer::new(runtime, place(to), place(from), extent) };
    let transfer = transfer.map_err(|error| {
        Error::invalid(error.to_string()).with_status(CUBLAS_STATUS_MAPPING_ERROR)
    })?;
    cuda::libraries::stream(stream.unwrap_or(0))?.submit_copy(transfer)?;
    if stream.is_none() {
        cuda::libraries::synchronize(0)?;
    }
    Ok(())
}

/// The functions whose sizes have one type. Addresses say by themselves which way a copy goes.
macro_rules! copies {
    ($int:ty: $vector:ident $get_vector:ident $matrix:ident $get_matrix:ident
        $vector_async:ident $get_vector_async:ident $matrix_async:ident $get_matrix_async:ident) => {
        export! {
            #[also($get_vector)]
            fn $vector(n: $int, size: $int, x: u64, incx: $int, y: u64, incy: $int) -> Status {
                copy([1, n, size].map(i64::from), (x, incx as _), (y, incy as _), None)
            }

            #[also($get_vector_async)]
            fn $vector_async(
                n: $int, size: $int, x: u64, incx: $int, y: u64, incy: $int, stream: Handle,
            ) -> Status {
                copy([1, n, size].map(i64::from), (x, incx as _), (y, incy as _), Some(stream))
            }

            #[also($get_matrix)]
            fn $matrix(m: $int, n: $int, size: $int, a: u64, lda: $int, b: u64, ldb: $int) -> Status {
                copy([m, n, size].map(i64::from), (a, lda as _), (b, ldb as _), None)
            }

            #[also($get_matrix_async)]
            fn $matrix_async(
                m: $int, n: $int, size: $int, a: u64, lda: $int, b: u64, ldb: $int, stream: Handle,
            ) -> Status {
                copy([m, n, size].map(i64::from), (a, lda as _), (b, ldb as _), Some(stream))
            }
        }
    };
}

copies! {
    i32: cublasSetVector cublasGetVector cublasSetMatrix cublasGetMatrix
    cublasSetVectorAsync cublasGetVectorAsync cublasSetMatrixAsync cublasGetMatrixAsync
}
copies! {
    i64: cublasSetVector_64 cublasGetVector_64 cublasSetMatrix_64 cublasGetMatrix_64
    cublasSetVectorAsync_64 cublasGetVectorAsync_64 cublasSetMatrixAsync_64 cublasGetMatrixAsync_64
}
