//! Level 3, but for the general product: symmetric and triangular matrices, and sums.

use softwarp_maths::Structure::{Hermitian, Symmetric};
use softwarp_maths::{Matrix, gemm, level1, level3};

use super::prelude::*;

/// Which products a rank-k update adds.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    /// `a * a'`.
    Square,
    /// `a * b'`, which the caller knows to be symmetric.
    Product,
    /// `a * b'` and its mirror image.
    Mirrored,
}

struct RankUpdate {
    structure: Structure,
    form: Form,
    uplo: u32,
    trans: u32,
    n: Int,
    k: Int,
}

impl RankUpdate {
    fn submit(self, mut call: Call, [alpha, beta]: [u64; 2], [a, b, c]: [Matrices; 3]) -> Status {
        let Self { structure, form, .. } = self;
        let element = c.element;
        let is_hermitian = structure == Hermitian;
        let mirror = if is_hermitian { Operation::Adjoint } else { Operation::Transpose };
        // Any transposition is taken for the one that suits the structure.
        let operation = match operation(self.trans)? {
            Operation::Identity => Operation::Identity,
            _ => mirror,
        };
        let order = size("n", self.n)?;
        let shape = before(operation, [order, size("k", self.k)?]);
        let a = call.task.read(a.shaped("A", shape)?);
        let b = call.task.read(b.shaped("B", shape)?);
        let c = c.triangle("C", self.uplo, order, structure)?;
        if order == 0 {
            return Ok(());
        }
        let beta_type = if is_hermitian { element.part() } else { element };
        let alpha =
            call.scalar("alpha", alpha, if form == Form::Square { beta_type } else { element })?;
        let beta = call.scalar("beta", beta, beta_type)?;
        let c = call.task.add(c, beta.access_to_result());
        call.task.submit(move |job| {
            let [a, b] = [a, b].map(|factor| job.matrix(factor).apply(operation));
            let product = gemm::product(job.processor, Precision::of(element), a, b.apply(mirror));
            let alpha = job.scalar(alpha);
            let mut terms = vec![(alpha, product.view())];
            if form == Form::Mirrored {
                let factor = if is_hermitian { alpha.conj() } else { alpha };
                terms.push((factor, product.view().apply(mirror)));
            }
            level3::update_triangle(&terms, job.scalar(beta), job[c].banded_at(0));
        })
    }
}

/// The factors of a product whose square one is on the given side.
fn in_order<'a>(is_left: bool, square: Matrix<'a>, other: Matrix<'a>) -> [Matrix<'a>; 2] {
    if is_left { [square, other] } else { [other, square] }
}

/// Solves `op(a) * x = alpha * b`, or with `a` on the right, in the place of `b`.
fn solve(
    mut call: Call,
    [side, uplo, trans, diag]: [u32; 4],
    [m, n]: [Int; 2],
    alpha: u64,
    a: Matrices,
    b: Matrices,
) -> Status {
    let is_left = is_left(side)?;
    let operation = operation(trans)?;
    let shape = [size("m", m)?, size("n", n)?];
    let order = shape[usize::from(!is_left)];
    let element = b.element;
    let count = b.place.count();
    let a = a.triangle("A", uplo, order, diagonal(diag)?)?;
    let b = b.shaped("B", shape)?;
    if shape.contains(&0) {
        return Ok(());
    }
    // A system on the right is solved as its transpose. Each transposition swaps the triangles.
    let is_swapped = is_left != (operation == Operation::Identity);
    let is_lower = (triangle(uplo)? == Triangle::Lower) != is_swapped;
    let triangle = if is_lower { Triangle::Lower } else { Triangle::Upper };
    let alpha = call.scalar("alpha", alpha, element)?;
    let a = call.task.read(unless(alpha.is_zero(), a));
    let b = call.task.add(b, alpha.access_to_result());
    call.task.submit(move |job| {
        let alpha = job.scalar(alpha);
        job.processor.batch(count, order * shape[0] * shape[1], &|processor, index| {
            let b = job[b].at(index);
            level1::combine(processor, &[(alpha, b)], b);
            if alpha == Complex64::ZERO {
                return;
            }
            let whole = job[a].banded_at(index).expand();
            let a = whole.view().apply(operation);
            if is_left {
                level3::solve(processor, triangle, a, b);
            } else {
                level3::solve(processor, triangle, a.transposed(), b.transposed());
            }
        });
    })
}

routines!(
    #[names(
        cublasSsymm_v2 = (F32, Symmetric), cublasDsymm_v2 = (F64, Symmetric),
        cublasCsymm_v2 = (C32, Symmetric), cublasZsymm_v2 = (C64, Symmetric),
        cublasChemm_v2 = (C32, Hermitian), cublasZhemm_v2 = (C64, Hermitian),
    )]
    fn symm(
        mut call: Call,
        variant: (Element, Structure),
        side: u32,
        uplo: u32,
        m: Int,
        n: Int,
        alpha: u64,
        a: u64,
        lda: Int,
        b: u64,
        ldb: Int,
        beta: u64,
        c: u64,
        ldc: Int,
    ) -> Status {
        let (element, structure) = variant;
        let is_left = is_left(side)?;
        let shape = [size("m", m)?, size("n", n)?];
        let order = shape[usize::from(!is_left)];
        let a = Matrices::single(a, element, lda).triangle("A", uplo, order, structure)?;
        let b = Matrices::single(b, element, ldb).shaped("B", shape)?;
        let c = Matrices::single(c, element, ldc).shaped("C", shape)?;
        if shape.contains(&0) {
            return Ok(());
        }
        let alpha = call.scalar("alpha", alpha, element)?;
        let beta = call.scalar("beta", beta, element)?;
        let [a, b] = [a, b].map(|factor| call.task.read(factor));
        let c = call.task.add(c, beta.access_to_result());
        call.task.submit(move |job| {
            let factors = Factors { alpha: job.scalar(alpha), beta: job.scalar(beta) };
            let whole = job[a].banded_at(0).expand();
            let [a, b] = in_order(is_left, whole.view(), job.matrix(b));
            gemm::multiply(job.processor, Precision::of(element), factors, a, b, job.matrix(c));
        })
    }

    #[names(
        cublasSsyrk_v2 = (F32, Symmetric), cublasDsyrk_v2 = (F64, Symmetric),
        cublasCsyrk_v2 = (C32, Symmetric), cublasZsyrk_v2 = (C64, Symmetric),
        cublasCherk_v2 = (C32, Hermitian), cublasZherk_v2 = (C64, Hermitian),
    )]
    fn syrk(
        call: Call,
        variant: (Element, Structure),
        uplo: u32,
        trans: u32,
        n: Int,
        k: Int,
        alpha: u64,
        a: u64,
        lda: Int,
        beta: u64,
        c: u64,
        ldc: Int,
    ) -> Status {
        let (element, structure) = variant;
        let a = Matrices::single(a, element, lda);
        let c = Matrices::single(c, element, ldc);
        let update = RankUpdate { structure, form: Form::Square, uplo, trans, n, k };
        update.submit(call, [alpha, beta], [a, a, c])
    }

    #[names(
        cublasSsyr2k_v2 = (F32, Symmetric), cublasDsyr2k_v2 = (F64, Symmetric),
        cublasCsyr2k_v2 = (C32, Symmetric), cublasZsyr2k_v2 = (C64, Symmetric),
        cublasCher2k_v2 = (C32, Hermitian), cublasZher2k_v2 = (C64, Hermitian),
    )]
    fn syr2k(
        call: Call,
        variant: (Element, Structure),
        uplo: u32,
        trans: u32,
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
        let (element, structure) = variant;
        let a = Matrices::single(a, element, lda);
        let b = Matrices::single(b, element, ldb);
        let c = Matrices::single(c, element, ldc);
        let update = RankUpdate { structure, form: Form::Mirrored, uplo, trans, n, k };
        update.submit(call, [alpha, beta], [a, b, c])
    }

    #[names(
        cublasSsyrkx = (F32, Symmetric), cublasDsyrkx = (F64, Symmetric),
        cublasCsyrkx = (C32, Symmetric), cublasZsyrkx = (C64, Symmetric),
        cublasCherkx = (C32, Hermitian), cublasZherkx = (C64, Hermitian),
    )]
    fn syrkx(
        call: Call,
        variant: (Element, Structure),
        uplo: u32,
        trans: u32,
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
        let (element, structure) = variant;
        let a = Matrices::single(a, element, lda);
        let b = Matrices::single(b, element, ldb);
        let c = Matrices::single(c, element, ldc);
        let update = RankUpdate { structure, form: Form::Product, uplo, trans, n, k };
        update.submit(call, [alpha, beta], [a, b, c])
    }

    #[names(cublasStrmm_v2 = F32, cublasDtrmm_v2 = F64, cublasCtrmm_v2 = C32, cublasZtrmm_v2 = C64)]
    fn trmm(
        mut call: Call,
        element: Element,
        side: u32,
        uplo: u32,
        trans: u32,
        diag: u32,
        m: Int,
        n: Int,
        alpha: u64,
        a: u64,
        lda: Int,
        b: u64,
        ldb: Int,
        c: u64,
        ldc: Int,
    ) -> Status {
        let is_left = is_left(side)?;
        let operation = operation(trans)?;
        let shape = [size("m", m)?, size("n", n)?];
        let order = shape[usize::from(!is_left)];
        let a = Matrices::single(a, element, lda).triangle("A", uplo, order, diagonal(diag)?)?;
        let b = Matrices::single(b, element, ldb).shaped("B", shape)?;
        let c = Matrices::single(c, element, ldc).shaped("C", shape)?;
        if shape.contains(&0) {
            return Ok(());
        }
        let alpha = call.scalar("alpha", alpha, element)?;
        let [a, b] = [a, b].map(|factor| call.task.read(factor));
        let c = call.task.add(c, Access::Write);
        call.task.submit(move |job| {
            let whole = job[a].banded_at(0).expand();
            let [a, b] = in_order(is_left, whole.view().apply(operation), job.matrix(b));
            // The product is made apart, since C may be B.
            let product = gemm::product(job.processor, Precision::of(element), a, b);
            level1::combine(job.processor, &[(job.scalar(alpha), product.view())], job.matrix(c));
        })
    }

    #[names(cublasStrsm_v2 = F32, cublasDtrsm_v2 = F64, cublasCtrsm_v2 = C32, cublasZtrsm_v2 = C64)]
    fn trsm(
        call: Call,
        element: Element,
        side: u32,
        uplo: u32,
        trans: u32,
        diag: u32,
        m: Int,
        n: Int,
        alpha: u64,
        a: u64,
        lda: Int,
        b: u64,
        ldb: Int,
    ) -> Status {
        let a = Matrices::single(a, element, lda);
        let b = Matrices::single(b, element, ldb);
        solve(call, [side, uplo, trans, diag], [m, n], alpha, a, b)
    }

    #[names(
        cublasStrsmBatched = F32, cublasDtrsmBatched = F64, cublasCtrsmBatched = C32,
        cublasZtrsmBatched = C64,
    )]
    fn trsm_batched(
        call: Call,
        element: Element,
        side: u32,
        uplo: u32,
        trans: u32,
        diag: u32,
        m: Int,
        n: Int,
        alpha: u64,
        a: u64,
        lda: Int,
        b: u64,
        ldb: Int,
        count: Int,
    ) -> Status {
        let count = size("batchCount", count)?;
        let a = Matrices::listed(a, element, lda, count);
        let b = Matrices::listed(b, element, ldb, count);
        solve(call, [side, uplo, trans, diag], [m, n], alpha, a, b)
    }

    #[names(cublasSgeam = F32, cublasDgeam = F64, cublasCgeam = C32, cublasZgeam = C64)]
    fn geam(
        mut call: Call,
        element: Element,
        transa: u32,
        transb: u32,
        m: Int,
        n: Int,
        alpha: u64,
        a: u64,
        lda: Int,
        beta: u64,
        b: u64,
        ldb: Int,
        c: u64,
        ldc: Int,
    ) -> Status {
        let shape = [size("m", m)?, size("n", n)?];
        let result = Matrices::single(c, element, ldc).shaped("C", shape)?;
        let mut terms = Vec::new();
        for (names, trans, factor, address, leading) in
            [(["alpha", "A"], transa, alpha, a, lda), (["beta", "B"], transb, beta, b, ldb)]
        {
            let [factor_name, name] = names;
            let operation = operation(trans)?;
            let matrix = Matrices::single(address, element, leading)
                .shaped(name, before(operation, shape))?;
            let factor = call.scalar(factor_name, factor, element)?;
            let is_like_c = operation == Operation::Identity && leading == ldc;
            require!(
                address != c || is_like_c || factor.is_zero(),
                "{name} is C, in another layout"
            );
            terms.push((factor, call.task.read(unless(factor.is_zero(), matrix)), operation));
        }
        let c = call.task.add(result, Access::Write);
        call.task.submit(move |job| {
            let term = |&(factor, matrix, operation)| {
                (job.scalar(factor), job.matrix(matrix).apply(operation))
            };
            let terms: Vec<_> = terms.iter().map(term).collect();
            level1::combine(job.processor, &terms, job.matrix(c));
        })
    }

    #[names(cublasSdgmm = F32, cublasDdgmm = F64, cublasCdgmm = C32, cublasZdgmm = C64)]
    fn dgmm(
        mut call: Call,
        element: Element,
        side: u32,
        m: Int,
        n: Int,
        a: u64,
        lda: Int,
        x: u64,
        incx: Int,
        c: u64,
        ldc: Int,
    ) -> Status {
        let shape = [size("m", m)?, size("n", n)?];
        let mut a = Matrices::single(a, element, lda).shaped("A", shape)?;
        let mut c = Matrices::single(c, element, ldc).shaped("C", shape)?;
        if !is_left(side)? {
            a = a.transposed();
            c = c.transposed();
        }
        let x = call.task.read(vectors("x", Place::single(x), element, a.layout.rows, incx));
        let a = call.task.read(a);
        let c = call.task.add(c, Access::Write);
        call.task.submit(move |job| {
            level1::scale_rows(job.processor, job.matrix(x), job.matrix(a), job.matrix(c))
        })
    }
);
