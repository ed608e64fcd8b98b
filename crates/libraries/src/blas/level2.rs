//! Level 2: routines on a matrix and vectors, in full, banded and packed storage.

use softwarp_maths::Structure::{General, Hermitian, Symmetric};
use softwarp_maths::level2::{self, OuterProduct};

use self::Triangular::{Multiply, Solve};
use super::prelude::*;

/// A vector's place and increment.
type Vector = (Place, Int);

fn at(address: u64, increment: Int) -> Vector {
    (Place::single(address), increment)
}

fn vector(
    name: &'static str,
    (place, increment): Vector,
    element: Element,
    length: usize,
) -> Result<Operand> {
    require!(increment != 0, "the increment of {name} is 0");
    Ok(vectors(name, place, element, length, increment))
}

/// How a square matrix is stored.
#[derive(Clone, Copy)]
enum Storage {
    Full { lda: Int },
    Banded { k: Int, lda: Int },
    Packed,
}

impl Storage {
    fn operand(
        self,
        (element, structure): (Element, Structure),
        uplo: u32,
        n: Int,
        a: u64,
    ) -> Result<Operand> {
        let order = size("n", n)?;
        let (width, packing) = match self {
            Self::Full { lda } => (order, Packing::Full(leading("A", lda, order)?)),
            Self::Banded { k, lda } => {
                let width = size("k", k)?;
                (width, Packing::Diagonals(leading("A", lda, width + 1)?))
            }
            Self::Packed => (order, Packing::Packed),
        };
        let band = Band::triangular(triangle(uplo)?, order, width, packing, structure);
        Ok(Operand::banded("A", Place::single(a), element, band))
    }
}

/// `y = alpha * op(a) * x + beta * y`, for a batch of whole matrices or for one band.
fn multiply(
    mut call: Call,
    trans: u32,
    [alpha, beta]: [u64; 2],
    a: Operand,
    x: Vector,
    (y, y_type): (Vector, Element),
) -> Status {
    let operation = operation(trans)?;
    let shape = a.band.map_or([a.layout.rows, a.layout.columns], |band| [band.rows, band.columns]);
    let [height, width] = before(operation, shape);
    let x = vector("x", x, a.layout.element, width)?;
    let y = vector("y", y, y_type, height)?;
    let count = a.place.count();
    if height == 0 || width == 0 || count == 0 {
        return Ok(());
    }
    let scalar_type = if y_type.bytes() < F32.bytes() { F32 } else { y_type };
    let alpha = call.scalar("alpha", alpha, scalar_type)?;
    let beta = call.scalar("beta", beta, scalar_type)?;
    let is_banded = a.band.is_some();
    let [a, x] = [a, x].map(|operand| call.task.read(unless(alpha.is_zero(), operand)));
    let y = call.task.add(y, beta.access_to_result());
    call.task.submit(move |job| {
        let factors = Factors { alpha: job.scalar(alpha), beta: job.scalar(beta) };
        job.processor.batch(count, height * width, &|processor, index| {
            let [x, y] = [x, y].map(|vector| job[vector].at(index));
            if is_banded {
                level2::multiply_banded(factors, operation, job[a].banded_at(index), x, y);
            } else {
                level2::multiply(processor, factors, job[a].at(index).apply(operation), x, y);
            }
        });
    })
}

/// What is done with a triangular matrix and a vector.
#[derive(Clone, Copy)]
enum Triangular {
    Multiply,
    Solve,
}

impl Triangular {
    fn submit(self, mut call: Call, trans: u32, a: Operand, x: Vector) -> Status {
        let operation = operation(trans)?;
        let order = a.band.expect("a triangle is a band").rows;
        let x = call.task.add(vector("x", x, a.layout.element, order)?, Access::Update);
        let a = call.task.read(a);
        call.task.submit(move |job| {
            let a = job[a].banded_at(0);
            let x = job.matrix(x);
            match self {
                Multiply => level2::multiply_banded(Factors::ASSIGN, operation, a, x, x),
                Solve => level2::solve_banded(operation, a, x),
            }
        })
    }
}

/// Adds `alpha * x * y'` to `a`, where `x` stands in for a missing `y`. With both, a symmetric or
/// Hermitian matrix also gets the mirror image.
fn update(
    mut call: Call,
    alpha: u64,
    x: Vector,
    y: Option<Vector>,
    a: Operand,
    conjugates: bool,
) -> Status {
    let band = a.band.expect("it is given as a band");
    let element = a.layout.element;
    let is_mirrored = y.is_some() && band.structure != General;
    let is_alpha_real = y.is_none() && band.structure == Hermitian;
    let y = y.unwrap_or(x);
    let x = vector("x", x, element, band.rows)?;
    let y = vector("y", y, element, band.columns)?;
    if band.rows == 0 || band.columns == 0 {
        return Ok(());
    }
    let alpha =
        call.scalar("alpha", alpha, if is_alpha_real { element.part() } else { element })?;
    let [x, y] = [x, y].map(|vector| call.task.read(vector));
    let a = call.task.add(a, Access::Update);
    call.task.submit(move |job| {
        let product = |factor, left, right| {
            let right = if conjugates { job.matrix(right).conjugated() } else { job.matrix(right) };
            OuterProduct { factor, left: job.matrix(left), right }
        };
        let alpha = job.scalar(alpha);
        let mut products = vec![product(alpha, x, y)];
        if is_mirrored {
            products.push(product(if conjugates { alpha.conj() } else { alpha }, y, x));
        }
        level2::update(job.processor, &products, job[a].banded_at(0));
    })
}

routines!(
    #[names(cublasSgemv_v2 = F32, cublasDgemv_v2 = F64, cublasCgemv_v2 = C32, cublasZgemv_v2 = C64)]
    fn gemv(
        call: Call,
        element: Element,
        trans: u32,
        m: Int,
        n: Int,
        alpha: u64,
        a: u64,
        lda: Int,
        x: u64,
        incx: Int,
        beta: u64,
        y: u64,
        incy: Int,
    ) -> Status {
        let a = Matrices::single(a, element, lda).shaped("A", [size("m", m)?, size("n", n)?])?;
        multiply(call, trans, [alpha, beta], a, at(x, incx), (at(y, incy), element))
    }

    #[names(
        cublasSgemvBatched = [F32; 2], cublasDgemvBatched = [F64; 2], cublasCgemvBatched = [C32; 2],
        cublasZgemvBatched = [C64; 2], cublasHSHgemvBatched = [F16, F16],
        cublasHSSgemvBatched = [F16, F32], cublasTSTgemvBatched = [BF16, BF16],
        cublasTSSgemvBatched = [BF16, F32],
    )]
    fn gemv_batched(
        call: Call,
        types: [Element; 2],
        trans: u32,
        m: Int,
        n: Int,
        alpha: u64,
        a: u64,
        lda: Int,
        x: u64,
        incx: Int,
        beta: u64,
        y: u64,
        incy: Int,
        count: Int,
    ) -> Status {
        let [element, y_type] = types;
        let count = size("batchCount", count)?;
        let [x, y] = [x, y].map(|array| Place::Listed { array, count });
        let a = Matrices::listed(a, element, lda, count);
        let a = a.shaped("A", [size("m", m)?, size("n", n)?])?;
        multiply(call, trans, [alpha, beta], a, (x, incx), ((y, incy), y_type))
    }

    #[names(
        cublasSgemvStridedBatched = [F32; 2], cublasDgemvStridedBatched = [F64; 2],
        cublasCgemvStridedBatched = [C32; 2], cublasZgemvStridedBatched = [C64; 2],
        cublasHSHgemvStridedBatched = [F16, F16], cublasHSSgemvStridedBatched = [F16, F32],
        cublasTSTgemvStridedBatched = [BF16, BF16], cublasTSSgemvStridedBatched = [BF16, F32],
    )]
    fn gemv_strided(
        call: Call,
        types: [Element; 2],
        trans: u32,
        m: Int,
        n: Int,
        alpha: u64,
        a: u64,
        lda: Int,
        stride_a: i64,
        x: u64,
        incx: Int,
        stride_x: i64,
        beta: u64,
        y: u64,
        incy: Int,
        stride_y: i64,
        count: Int,
    ) -> Status {
        let [element, y_type] = types;
        let count = size("batchCount", count)?;
        let a = Matrices::strided(a, element, lda, stride_a, count);
        let a = a.shaped("A", [size("m", m)?, size("n", n)?])?;
        let x = (Place::strided(x, count, stride_x), incx);
        let y = (Place::strided(y, count, stride_y), incy);
        multiply(call, trans, [alpha, beta], a, x, (y, y_type))
    }

    #[names(cublasSgbmv_v2 = F32, cublasDgbmv_v2 = F64, cublasCgbmv_v2 = C32, cublasZgbmv_v2 = C64)]
    fn gbmv(
        call: Call,
        element: Element,
        trans: u32,
        m: Int,
        n: Int,
        kl: Int,
        ku: Int,
        alpha: u64,
        a: u64,
        lda: Int,
        x: u64,
        incx: Int,
        beta: u64,
        y: u64,
        incy: Int,
    ) -> Status {
        let below = size("kl", kl)?;
        let above = size("ku", ku)?;
        let packing = Packing::Diagonals(leading("A", lda, below + above + 1)?);
        let band = Band {
            rows: size("m", m)?,
            columns: size("n", n)?,
            below,
            above,
            packing,
            structure: General,
        };
        let a = Operand::banded("A", Place::single(a), element, band);
        multiply(call, trans, [alpha, beta], a, at(x, incx), (at(y, incy), element))
    }

    #[names(
        cublasSsymv_v2 = (F32, Symmetric), cublasDsymv_v2 = (F64, Symmetric),
        cublasCsymv_v2 = (C32, Symmetric), cublasZsymv_v2 = (C64, Symmetric),
        cublasChemv_v2 = (C32, Hermitian), cublasZhemv_v2 = (C64, Hermitian),
    )]
    fn symv(
        call: Call,
        variant: (Element, Structure),
        uplo: u32,
        n: Int,
        alpha: u64,
        a: u64,
        lda: Int,
        x: u64,
        incx: Int,
        beta: u64,
        y: u64,
        incy: Int,
    ) -> Status {
        let a = Storage::Full { lda }.operand(variant, uplo, n, a)?;
        multiply(call, CUBLAS_OP_N, [alpha, beta], a, at(x, incx), (at(y, incy), variant.0))
    }

    #[names(
        cublasSsbmv_v2 = (F32, Symmetric), cublasDsbmv_v2 = (F64, Symmetric),
        cublasChbmv_v2 = (C32, Hermitian), cublasZhbmv_v2 = (C64, Hermitian),
    )]
    fn sbmv(
        call: Call,
        variant: (Element, Structure),
        uplo: u32,
        n: Int,
        k: Int,
        alpha: u64,
        a: u64,
        lda: Int,
        x: u64,
        incx: Int,
        beta: u64,
        y: u64,
        incy: Int,
    ) -> Status {
        let a = Storage::Banded { k, lda }.operand(variant, uplo, n, a)?;
        multiply(call, CUBLAS_OP_N, [alpha, beta], a, at(x, incx), (at(y, incy), variant.0))
    }

    #[names(
        cublasSspmv_v2 = (F32, Symmetric), cublasDspmv_v2 = (F64, Symmetric),
        cublasChpmv_v2 = (C32, Hermitian), cublasZhpmv_v2 = (C64, Hermitian),
    )]
    fn spmv(
        call: Call,
        variant: (Element, Structure),
        uplo: u32,
        n: Int,
        alpha: u64,
        a: u64,
        x: u64,
        incx: Int,
        beta: u64,
        y: u64,
        incy: Int,
    ) -> Status {
        let a = Storage::Packed.operand(variant, uplo, n, a)?;
        multiply(call, CUBLAS_OP_N, [alpha, beta], a, at(x, incx), (at(y, incy), variant.0))
    }

    #[names(
        cublasStrmv_v2 = (F32, Multiply), cublasDtrmv_v2 = (F64, Multiply),
        cublasCtrmv_v2 = (C32, Multiply), cublasZtrmv_v2 = (C64, Multiply),
        cublasStrsv_v2 = (F32, Solve), cublasDtrsv_v2 = (F64, Solve), cublasCtrsv_v2 = (C32, Solve),
        cublasZtrsv_v2 = (C64, Solve),
    )]
    fn triangular(
        call: Call,
        variant: (Element, Triangular),
        uplo: u32,
        trans: u32,
        diag: u32,
        n: Int,
        a: u64,
        lda: Int,
        x: u64,
        incx: Int,
    ) -> Status {
        let (element, action) = variant;
        let a = Storage::Full { lda }.operand((element, diagonal(diag)?), uplo, n, a)?;
        action.submit(call, trans, a, at(x, incx))
    }

    #[names(
        cublasStbmv_v2 = (F32, Multiply), cublasDtbmv_v2 = (F64, Multiply),
        cublasCtbmv_v2 = (C32, Multiply), cublasZtbmv_v2 = (C64, Multiply),
        cublasStbsv_v2 = (F32, Solve), cublasDtbsv_v2 = (F64, Solve), cublasCtbsv_v2 = (C32, Solve),
        cublasZtbsv_v2 = (C64, Solve),
    )]
    fn triangular_banded(
        call: Call,
        variant: (Element, Triangular),
        uplo: u32,
        trans: u32,
        diag: u32,
        n: Int,
        k: Int,
        a: u64,
        lda: Int,
        x: u64,
        incx: Int,
    ) -> Status {
        let (element, action) = variant;
        let a = Storage::Banded { k, lda }.operand((element, diagonal(diag)?), uplo, n, a)?;
        action.submit(call, trans, a, at(x, incx))
    }

    #[names(
        cublasStpmv_v2 = (F32, Multiply), cublasDtpmv_v2 = (F64, Multiply),
        cublasCtpmv_v2 = (C32, Multiply), cublasZtpmv_v2 = (C64, Multiply),
        cublasStpsv_v2 = (F32, Solve), cublasDtpsv_v2 = (F64, Solve), cublasCtpsv_v2 = (C32, Solve),
        cublasZtpsv_v2 = (C64, Solve),
    )]
    fn triangular_packed(
        call: Call,
        variant: (Element, Triangular),
        uplo: u32,
        trans: u32,
        diag: u32,
        n: Int,
        a: u64,
        x: u64,
        incx: Int,
    ) -> Status {
        let (element, action) = variant;
        let a = Storage::Packed.operand((element, diagonal(diag)?), uplo, n, a)?;
        action.submit(call, trans, a, at(x, incx))
    }

    #[names(
        cublasSger_v2 = (F32, false), cublasDger_v2 = (F64, false), cublasCgeru_v2 = (C32, false),
        cublasZgeru_v2 = (C64, false), cublasCgerc_v2 = (C32, true), cublasZgerc_v2 = (C64, true),
    )]
    fn ger(
        call: Call,
        variant: (Element, bool),
        m: Int,
        n: Int,
        alpha: u64,
        x: u64,
        incx: Int,
        y: u64,
        incy: Int,
        a: u64,
        lda: Int,
    ) -> Status {
        let (element, conjugates) = variant;
        let rows = size("m", m)?;
        let columns = size("n", n)?;
        let packing = Packing::Full(leading("A", lda, rows)?);
        let band = Band { rows, columns, below: rows, above: columns, packing, structure: General };
        let a = Operand::banded("A", Place::single(a), element, band);
        update(call, alpha, at(x, incx), Some(at(y, incy)), a, conjugates)
    }

    #[names(
        cublasSsyr_v2 = (F32, Symmetric), cublasDsyr_v2 = (F64, Symmetric),
        cublasCsyr_v2 = (C32, Symmetric), cublasZsyr_v2 = (C64, Symmetric),
        cublasCher_v2 = (C32, Hermitian), cublasZher_v2 = (C64, Hermitian),
    )]
    fn syr(
        call: Call,
        variant: (Element, Structure),
        uplo: u32,
        n: Int,
        alpha: u64,
        x: u64,
        incx: Int,
        a: u64,
        lda: Int,
    ) -> Status {
        let a = Storage::Full { lda }.operand(variant, uplo, n, a)?;
        update(call, alpha, at(x, incx), None, a, variant.1 == Hermitian)
    }

    #[names(
        cublasSspr_v2 = (F32, Symmetric), cublasDspr_v2 = (F64, Symmetric),
        cublasChpr_v2 = (C32, Hermitian), cublasZhpr_v2 = (C64, Hermitian),
    )]
    fn spr(
        call: Call,
        variant: (Element, Structure),
        uplo: u32,
        n: Int,
        alpha: u64,
        x: u64,
        incx: Int,
        a: u64,
    ) -> Status {
        let a = Storage::Packed.operand(variant, uplo, n, a)?;
        update(call, alpha, at(x, incx), None, a, variant.1 == Hermitian)
    }

    #[names(
        cublasSsyr2_v2 = (F32, Symmetric), cublasDsyr2_v2 = (F64, Symmetric),
        cublasCsyr2_v2 = (C32, Symmetric), cublasZsyr2_v2 = (C64, Symmetric),
        cublasCher2_v2 = (C32, Hermitian), cublasZher2_v2 = (C64, Hermitian),
    )]
    fn syr2(
        call: Call,
        variant: (Element, Structure),
        uplo: u32,
        n: Int,
        alpha: u64,
        x: u64,
        incx: Int,
        y: u64,
        incy: Int,
        a: u64,
        lda: Int,
    ) -> Status {
        let a = Storage::Full { lda }.operand(variant, uplo, n, a)?;
        update(call, alpha, at(x, incx), Some(at(y, incy)), a, variant.1 == Hermitian)
    }

    #[names(
        cublasSspr2_v2 = (F32, Symmetric), cublasDspr2_v2 = (F64, Symmetric),
        cublasChpr2_v2 = (C32, Hermitian), cublasZhpr2_v2 = (C64, Hermitian),
    )]
    fn spr2(
        call: Call,
        variant: (Element, Structure),
        uplo: u32,
        n: Int,
        alpha: u64,
        x: u64,
        incx: Int,
        y: u64,
        incy: Int,
        a: u64,
    ) -> Status {
        let a = Storage::Packed.operand(variant, uplo, n, a)?;
        update(call, alpha, at(x, incx), Some(at(y, incy)), a, variant.1 == Hermitian)
    }

    #[names(cublasStpttr = F32, cublasDtpttr = F64, cublasCtpttr = C32, cublasZtpttr = C64)]
    fn tpttr(
        mut call: Call,
        element: Element,
        uplo: u32,
        n: Int,
        ap: u64,
        a: u64,
        lda: Int,
    ) -> Status {
        let variant = (element, General);
        let packed = call.task.add(Storage::Packed.operand(variant, uplo, n, ap)?, Access::Read);
        let full =
            call.task.add(Storage::Full { lda }.operand(variant, uplo, n, a)?, Access::Write);
        call.task.submit(move |job| job[packed].banded_at(0).copy_to(job[full].banded_at(0)))
    }

    #[names(cublasStrttp = F32, cublasDtrttp = F64, cublasCtrttp = C32, cublasZtrttp = C64)]
    fn trttp(
        mut call: Call,
        element: Element,
        uplo: u32,
        n: Int,
        a: u64,
        lda: Int,
        ap: u64,
    ) -> Status {
        let variant = (element, General);
        let packed = call.task.add(Storage::Packed.operand(variant, uplo, n, ap)?, Access::Write);
        let full = call.task.add(Storage::Full { lda }.operand(variant, uplo, n, a)?, Access::Read);
        call.task.submit(move |job| job[full].banded_at(0).copy_to(job[packed].banded_at(0)))
    }
);
