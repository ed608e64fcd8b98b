//! The general matrix product, in all its types and kinds of batch.

use softwarp_maths::gemm;

use super::prelude::*;
use crate::task::Scalar;

/// The real type in which a `cublasComputeType_t` sums. The faster modes only allow less precision.
pub(crate) fn summed_type(compute: u32) -> Result<Element> {
    Ok(match compute {
        CUBLAS_COMPUTE_16F | CUBLAS_COMPUTE_16F_PEDANTIC => F16,
        CUBLAS_COMPUTE_32F
        | CUBLAS_COMPUTE_32F_PEDANTIC
        | CUBLAS_COMPUTE_32F_FAST_16F
        | CUBLAS_COMPUTE_32F_FAST_16BF
        | CUBLAS_COMPUTE_32F_FAST_TF32
        | CUBLAS_COMPUTE_32F_EMULATED_16BFX9 => F32,
        CUBLAS_COMPUTE_64F
        | CUBLAS_COMPUTE_64F_PEDANTIC
        | CUBLAS_COMPUTE_64F_EMULATED_FIXEDPOINT => F64,
        CUBLAS_COMPUTE_32I | CUBLAS_COMPUTE_32I_PEDANTIC => I32,
        _ => return Err(Error::unsupported(format!("{compute} is no compute type"))),
    })
}

/// The same for `cublasGemmEx`, which still takes the `cudaDataType` of its first version.
fn summed_type_or_data_type(compute: u32) -> Result<Element> {
    summed_type(compute).or_else(|error| data_type(compute).map(Element::part).map_err(|_| error))
}

/// Whether cuBLAS multiplies factors of one type into a result of another, with such sums.
pub(crate) fn are_supported(summed: Element, factor: Element, result: Element) -> bool {
    match (summed, factor, result) {
        (F16, F16, F16) | (I32, I8, I32) | (F64, F64, F64) | (F64, C64, C64) => true,
        (F32, F16 | BF16 | F32 | I8, F32) | (F32, C32 | CI8, C32) => true,
        (F32, F16 | BF16, _) => factor == result,
        _ => false,
    }
}

/// The arguments of `c = alpha * op(a) * op(b) + beta * c`.
struct Product {
    transa: u32,
    transb: u32,
    m: Int,
    n: Int,
    k: Int,
    alpha: u64,
    beta: u64,
    a: Matrices,
    b: Matrices,
    c: Matrices,
}

impl Product {
    fn submit(self, mut call: Call, summed: Element) -> Status {
        let a_operation = operation(self.transa)?;
        let b_operation = operation(self.transb)?;
        let m = size("m", self.m)?;
        let n = size("n", self.n)?;
        let k = size("k", self.k)?;
        let a = self.a.shaped("A", before(a_operation, [m, k]))?;
        let b = self.b.shaped("B", before(b_operation, [k, n]))?;
        let c = self.c.shaped("C", [m, n])?;
        if self.a.element != self.b.element
            || !are_supported(summed, self.a.element, self.c.element)
        {
            return Err(Error::unsupported("the matrices' types do not go with the compute type"));
        }
        let count = c.place.count();
        if m == 0 || n == 0 || count == 0 {
            return Ok(());
        }

        let scalar_type = Element { format: summed.format, ..self.c.element };
        let alpha = call.scalar("alpha", self.alpha, scalar_type)?;
        let alpha = if k == 0 { Scalar::ZERO } else { alpha };
        let beta = call.scalar("beta", self.beta, scalar_type)?;
        let [a, b] = [a, b].map(|factor| call.task.read(unless(alpha.is_zero(), factor)));
        let c = call.task.add(c, beta.access_to_result());
        call.task.submit(move |job| {
            let factors = Factors { alpha: job.scalar(alpha), beta: job.scalar(beta) };
            job.processor.batch(count, (m * n).saturating_mul(k) / 16, &|processor, index| {
                let a = job[a].at(index).apply(a_operation);
                let b = job[b].at(index).apply(b_operation);
                gemm::multiply(processor, Precision::of(summed), factors, a, b, job[c].at(index));
            });
        })
    }
}

routines!(
    #[names(
        cublasHgemm = F16, cublasSgemm_v2 = F32, cublasDgemm_v2 = F64, cublasCgemm_v2 = C32,
        cublasZgemm_v2 = C64, cublasCgemm3m = C32, cublasZgemm3m = C64,
    )]
    fn plain(
        call: Call,
        element: Element,
        transa: u32,
        transb: u32,
        m: Int,
        n: Int,
        k: Int,
        alpha: u64,
        a: u64,
        lda: Int,
        b: u64,
        ldb: Int,
        beta: u64,
        c: u64,
        ldc: Int,
    ) -> Status {
        let a = Matrices::single(a, element, lda);
        let b = Matrices::single(b, element, ldb);
        let c = Matrices::single(c, element, ldc);
        Product { transa, transb, m, n, k, alpha, beta, a, b, c }.submit(call, element.part())
    }

    #[names(
        cublasHgemmBatched = F16, cublasSgemmBatched = F32, cublasDgemmBatched = F64,
        cublasCgemmBatched = C32, cublasZgemmBatched = C64, cublasCgemm3mBatched = C32,
    )]
    fn batched(
        call: Call,
        element: Element,
        transa: u32,
        transb: u32,
        m: Int,
        n: Int,
        k: Int,
        alpha: u64,
        a: u64,
        lda: Int,
        b: u64,
        ldb: Int,
        beta: u64,
        c: u64,
        ldc: Int,
        count: Int,
    ) -> Status {
        let count = size("batchCount", count)?;
        let a = Matrices::listed(a, element, lda, count);
        let b = Matrices::listed(b, element, ldb, count);
        let c = Matrices::listed(c, element, ldc, count);
        Product { transa, transb, m, n, k, alpha, beta, a, b, c }.submit(call, element.part())
    }

    #[names(
        cublasHgemmStridedBatched = F16, cublasSgemmStridedBatched = F32,
        cublasDgemmStridedBatched = F64, cublasCgemmStridedBatched = C32,
        cublasZgemmStridedBatched = C64, cublasCgemm3mStridedBatched = C32,
    )]
    fn strided(
        call: Call,
        element: Element,
        transa: u32,
        transb: u32,
        m: Int,
        n: Int,
        k: Int,
        alpha: u64,
        a: u64,
        lda: Int,
        stride_a: i64,
        b: u64,
        ldb: Int,
        stride_b: i64,
        beta: u64,
        c: u64,
        ldc: Int,
        stride_c: i64,
        count: Int,
    ) -> Status {
        let count = size("batchCount", count)?;
        let a = Matrices::strided(a, element, lda, stride_a, count);
        let b = Matrices::strided(b, element, ldb, stride_b, count);
        let c = Matrices::strided(c, element, ldc, stride_c, count);
        Product { transa, transb, m, n, k, alpha, beta, a, b, c }.submit(call, element.part())
    }

    #[names(cublasSgemmEx = false, cublasCgemmEx = true, cublasCgemm3mEx = true)]
    fn single_precision_ex(
        call: Call,
        is_complex: bool,
        transa: u32,
        transb: u32,
        m: Int,
        n: Int,
        k: Int,
        alpha: u64,
        a: u64,
        a_type: u32,
        lda: Int,
        b: u64,
        b_type: u32,
        ldb: Int,
        beta: u64,
        c: u64,
        c_type: u32,
        ldc: Int,
    ) -> Status {
        let a = Matrices::single(a, data_type(a_type)?, lda);
        let b = Matrices::single(b, data_type(b_type)?, ldb);
        let c = Matrices::single(c, data_type(c_type)?, ldc);
        if c.element.is_complex != is_complex {
            return Err(Error::unsupported("the type of C is not that of the scalars"));
        }
        Product { transa, transb, m, n, k, alpha, beta, a, b, c }.submit(call, F32)
    }

    #[names(cublasGemmEx = ())]
    fn plain_ex(
        call: Call,
        _variant: (),
        transa: u32,
        transb: u32,
        m: Int,
        n: Int,
        k: Int,
        alpha: u64,
        a: u64,
        a_type: u32,
        lda: Int,
        b: u64,
        b_type: u32,
        ldb: Int,
        beta: u64,
        c: u64,
        c_type: u32,
        ldc: Int,
        compute: u32,
    ) -> Status {
        let summed = summed_type_or_data_type(compute)?;
        let a = Matrices::single(a, data_type(a_type)?, lda);
        let b = Matrices::single(b, data_type(b_type)?, ldb);
        let c = Matrices::single(c, data_type(c_type)?, ldc);
        Product { transa, transb, m, n, k, alpha, beta, a, b, c }.submit(call, summed)
    }

    #[names(cublasGemmBatchedEx = ())]
    fn batched_ex(
        call: Call,
        _variant: (),
        transa: u32,
        transb: u32,
        m: Int,
        n: Int,
        k: Int,
        alpha: u64,
        a: u64,
        a_type: u32,
        lda: Int,
        b: u64,
        b_type: u32,
        ldb: Int,
        beta: u64,
        c: u64,
        c_type: u32,
        ldc: Int,
        count: Int,
        compute: u32,
    ) -> Status {
        let summed = summed_type_or_data_type(compute)?;
        let count = size("batchCount", count)?;
        let a = Matrices::listed(a, data_type(a_type)?, lda, count);
        let b = Matrices::listed(b, data_type(b_type)?, ldb, count);
        let c = Matrices::listed(c, data_type(c_type)?, ldc, count);
        Product { transa, transb, m, n, k, alpha, beta, a, b, c }.submit(call, summed)
    }

    #[names(cublasGemmStridedBatchedEx = ())]
    fn strided_ex(
        call: Call,
        _variant: (),
        transa: u32,
        transb: u32,
        m: Int,
        n: Int,
        k: Int,
        alpha: u64,
        a: u64,
        a_type: u32,
        lda: Int,
        stride_a: i64,
        b: u64,
        b_type: u32,
        ldb: Int,
        stride_b: i64,
        beta: u64,
        c: u64,
        c_type: u32,
        ldc: Int,
        stride_c: i64,
        count: Int,
        compute: u32,
    ) -> Status {
        let summed = summed_type_or_data_type(compute)?;
        let count = size("batchCount", count)?;
        let a = Matrices::strided(a, data_type(a_type)?, lda, stride_a, count);
        let b = Matrices::strided(b, data_type(b_type)?, ldb, stride_b, count);
        let c = Matrices::strided(c, data_type(c_type)?, ldc, stride_c, count);
        Product { transa, transb, m, n, k, alpha, beta, a, b, c }.submit(call, summed)
    }
);
