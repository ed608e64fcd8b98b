//! Batched LU factorisation, and solving and inverting with it. Indices count from 1, as in LAPACK.

use softwarp_maths::{Buffer, Matrix, Processor, level1, lu};

use super::prelude::*;
use crate::task::{Id, Job};

/// A batch of square matrices.
#[derive(Clone, Copy)]
struct Batch {
    element: Element,
    order: usize,
    count: usize,
}

impl Batch {
    fn new(element: Element, n: Int, count: Int) -> Result<Self> {
        Ok(Self { element, order: size("n", n)?, count: size("batchSize", count)? })
    }

    fn matrices(
        self,
        name: &'static str,
        array: u64,
        leading: Int,
        columns: usize,
    ) -> Result<Operand> {
        Matrices::listed(array, self.element, leading, self.count)
            .shaped(name, [self.order, columns])
    }

    /// The row exchanges of each matrix. Without an array there are none.
    fn pivots(self, address: u64) -> Operand {
        let place = Place::strided(address, self.count, self.order as i64);
        unless(address == 0, Operand::array("the pivots", place, I32, self.order))
    }

    /// A number for each matrix: where its U has the first zero on the diagonal, or else 0.
    fn info(self, address: u64) -> Operand {
        Operand::array("info", Place::strided(address, self.count, 1), I32, 1)
    }

    fn for_each(self, job: &Job<'_>, each: impl Fn(Processor<'_>, usize) + Sync) {
        job.processor.batch(self.count, self.order.saturating_pow(3), &each);
    }

    /// Reads the row exchanges of all matrices, which say where memory is touched.
    fn read_pivots(self, job: &Job<'_>, pivots: Id) -> Result<Vec<Vec<usize>>, String> {
        let row = |pivot: f64| match pivot as usize {
            row if (1..=self.order).contains(&row) => Ok(row - 1),
            _ => Err(format!("the pivot {pivot} is no row of a matrix of order {}", self.order)),
        };
        let rows = |index| job[pivots].at(index).read().into_iter().map(row).collect();
        (0..self.count).map(rows).collect()
    }
}

/// Tells of a singular matrix, if there is a place for that.
fn report(factors: Matrix<'_>, info: Matrix<'_>) {
    let zero = lu::first_zero_pivot(factors);
    if info.rows() > 0 {
        info.write(&[zero.map_or(0.0, |index| index as f64 + 1.0)]);
    }
}

routines!(
    #[names(
        cublasSgetrfBatched = F32, cublasDgetrfBatched = F64, cublasCgetrfBatched = C32,
        cublasZgetrfBatched = C64,
    )]
    fn getrf(
        mut call: Call,
        element: Element,
        n: Int,
        a: u64,
        lda: Int,
        pivots: u64,
        info: u64,
        count: Int,
    ) -> Status {
        let batch = Batch::new(element, n, count)?;
        let may_pivot = pivots != 0;
        let a = call.task.add(batch.matrices("A", a, lda, batch.order)?, Access::Update);
        let info = call.task.add(unless(info == 0 && !may_pivot, batch.info(info)), Access::Write);
        let pivots = call.task.add(batch.pivots(pivots), Access::Write);
        call.task.submit(move |job| {
            batch.for_each(job, |_, index| {
                let rows = lu::factor(job[a].at(index), may_pivot);
                if may_pivot {
                    let rows: Vec<_> = rows.into_iter().map(|row| row as f64 + 1.0).collect();
                    job[pivots].at(index).write(&rows);
                }
                report(job[a].at(index), job[info].at(index));
            });
        })
    }

    #[names(
        cublasSgetrsBatched = F32, cublasDgetrsBatched = F64, cublasCgetrsBatched = C32,
        cublasZgetrsBatched = C64,
    )]
    fn getrs(
        mut call: Call,
        element: Element,
        trans: u32,
        n: Int,
        nrhs: Int,
        a: u64,
        lda: Int,
        pivots: u64,
        b: u64,
        ldb: Int,
        info: Out<i32>,
        count: Int,
    ) -> Status {
        // On failure, `info` is minus the number of the parameter that is at fault.
        let blame = |parameter: i32| move |_: &Error| info.set_if_present(-parameter);
        let operation = operation(trans).inspect_err(blame(1))?;
        size("n", n).inspect_err(blame(2))?;
        let columns = size("nrhs", nrhs).inspect_err(blame(3))?;
        let batch = Batch::new(element, n, count).inspect_err(blame(10))?;
        let a = call.task.read(batch.matrices("A", a, lda, batch.order).inspect_err(blame(5))?);
        let b = batch.matrices("B", b, ldb, columns).inspect_err(blame(8))?;
        let b = call.task.add(b, Access::Update);
        let pivots = call.task.read(batch.pivots(pivots));
        info.set(0)?;
        call.task.submit_fallible(move |job| {
            let pivots = batch.read_pivots(job, pivots)?;
            batch.for_each(job, |processor, index| {
                lu::solve(processor, operation, job[a].at(index), &pivots[index], job[b].at(index));
            });
            Ok(())
        })
    }

    #[names(
        cublasSgetriBatched = F32, cublasDgetriBatched = F64, cublasCgetriBatched = C32,
        cublasZgetriBatched = C64,
    )]
    fn getri(
        mut call: Call,
        element: Element,
        n: Int,
        a: u64,
        lda: Int,
        pivots: u64,
        c: u64,
        ldc: Int,
        info: u64,
        count: Int,
    ) -> Status {
        let batch = Batch::new(element, n, count)?;
        let a = call.task.read(batch.matrices("A", a, lda, batch.order)?);
        let c = call.task.add(batch.matrices("C", c, ldc, batch.order)?, Access::Write);
        let pivots = call.task.read(batch.pivots(pivots));
        let info = call.task.add(batch.info(info), Access::Write);
        call.task.submit_fallible(move |job| {
            let pivots = batch.read_pivots(job, pivots)?;
            batch.for_each(job, |processor, index| {
                report(job[a].at(index), job[info].at(index));
                lu::invert(processor, job[a].at(index), &pivots[index], job[c].at(index));
            });
            Ok(())
        })
    }

    #[names(
        cublasSmatinvBatched = F32, cublasDmatinvBatched = F64, cublasCmatinvBatched = C32,
        cublasZmatinvBatched = C64,
    )]
    fn matinv(
        mut call: Call,
        element: Element,
        n: Int,
        a: u64,
        lda: Int,
        inverse: u64,
        ld_inverse: Int,
        info: u64,
        count: Int,
    ) -> Status {
        let batch = Batch::new(element, n, count)?;
        require!(batch.order <= 32, "n is {n}, but may be at most 32");
        let a = call.task.read(batch.matrices("A", a, lda, batch.order)?);
        let inverse = batch.matrices("Ainv", inverse, ld_inverse, batch.order)?;
        let inverse = call.task.add(inverse, Access::Write);
        let info = call.task.add(batch.info(info), Access::Write);
        call.task.submit(move |job| {
            batch.for_each(job, |processor, index| {
                let factors = Buffer::new(element, batch.order, batch.order);
                level1::combine(processor, &[(Complex64::ONE, job[a].at(index))], factors.view());
                let pivots = lu::factor(factors.view(), true);
                report(factors.view(), job[info].at(index));
                lu::invert(processor, factors.view(), &pivots, job[inverse].at(index));
            });
        })
    }
);
