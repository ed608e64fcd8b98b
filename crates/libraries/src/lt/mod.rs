//! cuBLASLt. It shares cuBLAS's handles and status codes, and has one algorithm for everything.

mod descriptor;
mod epilogue;
mod layout;
mod matmul;

use std::ffi::c_char;

use self::descriptor::{ALGORITHM, LAYOUT, MATMUL, PREFERENCE, TRANSFORM};
use self::layout::MatrixLayout;
use self::matmul::Matmul;
use crate::blas::LIBRARY;
use crate::blas::arguments::{before, operation, unless};
use crate::blas::gemm::summed_type;
use crate::blas::handle::{self, HANDLES};
use crate::prelude::*;

/// `cublasLtMatmulHeuristicResult_t`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Heuristic {
    algorithm: [u64; 8],
    workspace_size: usize,
    state: u32,
    waves: f32,
    reserved: [i32; 4],
}

impl Heuristic {
    fn new() -> Result<Self> {
        let mut result = Self { waves: 1.0, ..Self::default() };
        ALGORITHM.initialise(&raw mut result.algorithm as u64, size_of::<[u64; 8]>(), &[])?;
        Ok(result)
    }
}

fn layout_values(element: u32, rows: u64, columns: u64, leading: i64) -> [(u32, u64); 4] {
    [
        (CUBLASLT_MATRIX_LAYOUT_TYPE, element.into()),
        (CUBLASLT_MATRIX_LAYOUT_ROWS, rows),
        (CUBLASLT_MATRIX_LAYOUT_COLS, columns),
        (CUBLASLT_MATRIX_LAYOUT_LD, leading as u64),
    ]
}

fn matmul_values(compute: u32, scale: u32) -> Result<[(u32, u64); 2]> {
    summed_type(compute).map_err(|error| error.with_status(CUBLAS_STATUS_INVALID_VALUE))?;
    Ok([
        (CUBLASLT_MATMUL_DESC_COMPUTE_TYPE, compute.into()),
        (CUBLASLT_MATMUL_DESC_SCALE_TYPE, scale.into()),
    ])
}

/// The functions that set and get the attributes of each kind of descriptor.
macro_rules! attributes {
    ($($kind:ident: $set:ident $get:ident;)*) => {
        export! {$(
            fn $set(descriptor: u64, attribute: u32, value: In<u8>, size: usize) -> Status {
                $kind.at(descriptor)?.set(attribute, value.bytes(size)?)
            }

            fn $get(
                descriptor: u64, attribute: u32, value: Out<u8>, size: usize, written: Out<usize>,
            ) -> Status {
                $kind.at(descriptor)?.answer(attribute, value, size, written)
            }
        )*}
    };
}

attributes! {
    LAYOUT: cublasLtMatrixLayoutSetAttribute cublasLtMatrixLayoutGetAttribute;
    MATMUL: cublasLtMatmulDescSetAttribute cublasLtMatmulDescGetAttribute;
    PREFERENCE: cublasLtMatmulPreferenceSetAttribute cublasLtMatmulPreferenceGetAttribute;
    TRANSFORM: cublasLtMatrixTransformDescSetAttribute cublasLtMatrixTransformDescGetAttribute;
    ALGORITHM: cublasLtMatmulAlgoConfigSetAttribute cublasLtMatmulAlgoConfigGetAttribute;
}

export!(
    fn cublasLtMatrixLayoutCreate(
        made: Out<u64>,
        element: u32,
        rows: u64,
        columns: u64,
        leading: i64,
    ) -> Status {
        LAYOUT.create(made, &layout_values(element, rows, columns, leading))
    }

    fn cublasLtMatrixLayoutInit_internal(
        place: u64,
        size: usize,
        element: u32,
        rows: u64,
        columns: u64,
        leading: i64,
    ) -> Status {
        LAYOUT.initialise(place, size, &layout_values(element, rows, columns, leading))
    }

    fn cublasLtMatmulDescCreate(made: Out<u64>, compute: u32, scale: u32) -> Status {
        MATMUL.create(made, &matmul_values(compute, scale)?)
    }

    fn cublasLtMatmulDescInit_internal(
        place: u64,
        size: usize,
        compute: u32,
        scale: u32,
    ) -> Status {
        MATMUL.initialise(place, size, &matmul_values(compute, scale)?)
    }

    fn cublasLtMatmulPreferenceCreate(made: Out<u64>) -> Status {
        PREFERENCE.create(made, &[])
    }

    fn cublasLtMatmulPreferenceInit_internal(place: u64, size: usize) -> Status {
        PREFERENCE.initialise(place, size, &[])
    }

    fn cublasLtMatrixTransformDescCreate(made: Out<u64>, scale: u32) -> Status {
        TRANSFORM.create(made, &[(CUBLASLT_MATRIX_TRANSFORM_DESC_SCALE_TYPE, scale.into())])
    }

    fn cublasLtMatrixTransformDescInit_internal(place: u64, size: usize, scale: u32) -> Status {
        let values = [(CUBLASLT_MATRIX_TRANSFORM_DESC_SCALE_TYPE, scale.into())];
        TRANSFORM.initialise(place, size, &values)
    }

    #[also(
        cublasLtMatmulDescDestroy,
        cublasLtMatmulPreferenceDestroy,
        cublasLtMatrixTransformDescDestroy
    )]
    fn cublasLtMatrixLayoutDestroy(descriptor: u64) -> Status {
        descriptor::destroy(descriptor)
    }

    fn cublasLtMatmul(
        handle: Handle,
        descriptor: u64,
        alpha: u64,
        a: u64,
        a_layout: u64,
        b: u64,
        b_layout: u64,
        beta: u64,
        c: u64,
        c_layout: u64,
        d: u64,
        d_layout: u64,
        _algorithm: u64,
        _workspace: u64,
        _workspace_size: usize,
        stream: Handle,
    ) -> Status {
        HANDLES.get(handle)?;
        let matmul = Matmul::new(descriptor, [a_layout, b_layout, c_layout, d_layout])?;
        matmul.submit(Task::new("cublasLtMatmul", stream)?, [alpha, beta], [a, b, c, d])
    }

    fn cublasLtMatmulAlgoGetHeuristic(
        handle: Handle,
        descriptor: u64,
        a: u64,
        b: u64,
        c: u64,
        d: u64,
        preference: u64,
        room: i32,
        results: Out<Heuristic>,
        count: Out<i32>,
    ) -> Status {
        HANDLES.get(handle)?;
        count.set(0)?;
        PREFERENCE.at(preference)?;
        require!(room > 0, "requestedAlgoCount is {room}");
        Matmul::new(descriptor, [a, b, c, d])?;
        results.set(Heuristic::new()?)?;
        Ok(count.set(1)?)
    }

    fn cublasLtMatmulAlgoCheck(
        handle: Handle,
        descriptor: u64,
        a: u64,
        b: u64,
        c: u64,
        d: u64,
        algorithm: u64,
        result: Out<Heuristic>,
    ) -> Status {
        HANDLES.get(handle)?;
        ALGORITHM.at(algorithm)?;
        Matmul::new(descriptor, [a, b, c, d])?;
        Ok(result.set(Heuristic::new()?)?)
    }

    fn cublasLtMatmulAlgoGetIds(
        handle: Handle,
        _compute: u32,
        _scale: u32,
        _a: u32,
        _b: u32,
        _c: u32,
        _d: u32,
        room: i32,
        ids: Out<i32>,
        count: Out<i32>,
    ) -> Status {
        HANDLES.get(handle)?;
        require!(room > 0, "requestedAlgoCount is {room}");
        ids.set(0)?;
        Ok(count.set(1)?)
    }

    fn cublasLtMatmulAlgoInit(
        handle: Handle,
        _compute: u32,
        _scale: u32,
        _a: u32,
        _b: u32,
        _c: u32,
        _d: u32,
        id: u32,
        algorithm: u64,
    ) -> Status {
        HANDLES.get(handle)?;
        let values = [(CUBLASLT_ALGO_CONFIG_ID, id.into())];
        ALGORITHM.initialise(algorithm, size_of::<[u64; 8]>(), &values)
    }

    fn cublasLtMatrixTransform(
        handle: Handle,
        descriptor: u64,
        alpha: u64,
        a: u64,
        a_layout: u64,
        beta: u64,
        b: u64,
        b_layout: u64,
        c: u64,
        c_layout: u64,
        stream: Handle,
    ) -> Status {
        HANDLES.get(handle)?;
        let descriptor = TRANSFORM.at(descriptor)?;
        let scale = data_type(descriptor.code(CUBLASLT_MATRIX_TRANSFORM_DESC_SCALE_TYPE))?;
        let mode = descriptor.code(CUBLASLT_MATRIX_TRANSFORM_DESC_POINTER_MODE);
        require!(mode <= CUBLASLT_POINTER_MODE_DEVICE, "the pointer mode is {mode}");
        let result = MatrixLayout::at("C", c_layout)?;
        let mut task = Task::new("cublasLtMatrixTransform", stream)?;
        let mut terms = Vec::new();
        for ([factor_name, name], factor, address, layout, attribute) in [
            (["alpha", "A"], alpha, a, a_layout, CUBLASLT_MATRIX_TRANSFORM_DESC_TRANSA),
            (["beta", "B"], beta, b, b_layout, CUBLASLT_MATRIX_TRANSFORM_DESC_TRANSB),
        ] {
            if address == 0 {
                continue;
            }
            let operation = operation(descriptor.code(attribute))?;
            let layout = MatrixLayout::at(name, layout)?;
            layout.expect(before(operation, result.shape()), result.count)?;
            let factor = match mode {
                CUBLASLT_POINTER_MODE_HOST => task.host_scalar(factor_name, factor, scale)?,
                _ => task.device_scalar(factor_name, factor, scale),
            };
            let operand = unless(factor.is_zero(), layout.operand(address));
            terms.push((factor, task.read(operand), operation));
        }
        let c = task.add(result.operand(c), Access::Write);
        task.submit(move |job| {
            for index in 0..result.count {
                let term = |&(factor, matrix, operation): &(_, crate::task::Id, _)| {
                    (job.scalar(factor), job[matrix].at(index).apply(operation))
                };
                let terms: Vec<_> = terms.iter().map(term).collect();
                softwarp_maths::level1::combine(job.processor, &terms, job[c].at(index));
            }
        })
    }

    fn cublasLtHeuristicsCacheGetCapacity(capacity: Out<usize>) -> Status {
        Ok(capacity.set(0)?)
    }

    // There is no cache to limit and no log to turn off.
    #[also(cublasLtLoggerForceDisable)]
    fn cublasLtHeuristicsCacheSetCapacity() -> Status {
        Ok(())
    }
);

#[unsafe(no_mangle)]
extern "C" fn cublasLtGetVersion() -> usize {
    handle::VERSION_NUMBER as usize
}

#[unsafe(no_mangle)]
extern "C" fn cublasLtGetCudartVersion() -> usize {
    handle::RUNTIME_VERSION
}

#[unsafe(no_mangle)]
extern "C" fn cublasLtGetStatusName(status: u32) -> *const c_char {
    handle::cublasGetStatusName(status)
}

#[unsafe(no_mangle)]
extern "C" fn cublasLtGetStatusString(status: u32) -> *const c_char {
    handle::cublasGetStatusString(status)
}
