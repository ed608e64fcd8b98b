//! `cublasLtMatmul`: `D = epilogue(alpha * op(A) * op(B) + beta * C)`.

use softwarp_maths::gemm::{self, Precision};
use softwarp_maths::level2::Factors;
use softwarp_maths::{Operation, level1};

use super::descriptor::{Descriptor, MATMUL};
use super::epilogue::Epilogue;
use super::layout::MatrixLayout;
use crate::blas::arguments::{before, operation, unless};
use crate::blas::gemm::{are_supported, summed_type};
use crate::prelude::*;
use crate::task::{Id, Job, Scalar};

/// Descriptors that have been found to go together.
pub(super) struct Matmul {
    descriptor: Descriptor,
    /// Of A, B, C and D.
    layouts: [MatrixLayout; 4],
    operations: [Operation; 2],
    precision: Precision,
    scale_type: Element,
    epilogue: Epilogue,
}

/// Alpha or beta.
#[derive(Clone, Copy)]
enum Factor {
    Uniform(Scalar),
    /// One for each row.
    Rows(Id),
}

impl Factor {
    fn is_zero(self) -> bool {
        matches!(self, Self::Uniform(scalar) if scalar.is_zero())
    }

    fn by_row(self, job: &Job<'_>, index: usize, rows: usize) -> Vec<f64> {
        match self {
            Self::Uniform(scalar) => vec![job.scalar(scalar).re; rows],
            Self::Rows(id) => job[id].at(index).read(),
        }
    }
}

impl Matmul {
    pub fn new(descriptor: u64, [a, b, c, d]: [u64; 4]) -> Result<Self> {
        let descriptor = MATMUL.at(descriptor)?;
        let a = MatrixLayout::at("A", a)?;
        let b = MatrixLayout::at("B", b)?;
        let c = MatrixLayout::at("C", if c == 0 { d } else { c })?;
        let d = MatrixLayout::at("D", d)?;
        let a_operation = operation(descriptor.code(CUBLASLT_MATMUL_DESC_TRANSA))?;
        let b_operation = operation(descriptor.code(CUBLASLT_MATMUL_DESC_TRANSB))?;
        let [m, n] = d.shape();
        let [_, k] = before(a_operation, a.shape());
        a.expect(before(a_operation, [m, k]), d.count)?;
        b.expect(before(b_operation, [k, n]), d.count)?;
        c.expect([m, n], d.count)?;
        if descriptor.code(CUBLASLT_MATMUL_DESC_TRANSC) != CUBLAS_OP_N
            || descriptor.code(CUBLASLT_MATMUL_DESC_FILL_MODE) != CUBLAS_FILL_MODE_FULL
        {
            return Err(Error::unsupported("C must be whole, and not transposed"));
        }
        if descriptor.code(CUBLASLT_MATMUL_DESC_A_SCALE_MODE) != 0
            || descriptor.code(CUBLASLT_MATMUL_DESC_B_SCALE_MODE) != 0
        {
            return Err(Error::unimplemented("scales by row or block; use one for each matrix"));
        }

        let summed = summed_type(descriptor.code(CUBLASLT_MATMUL_DESC_COMPUTE_TYPE))?;
        let scale_type = data_type(descriptor.code(CUBLASLT_MATMUL_DESC_SCALE_TYPE))?;
        let layouts = [a, b, c, d];
        let [a, b, c, d] = layouts.map(|layout| layout.layout.element);
        let are_types_supported = match (summed, scale_type, a, d) {
            (F32, F32, E4M3 | E5M2, _) => {
                is_fp8(b) && matches!(c, F16 | BF16 | F32) && (d == c || is_fp8(d))
            }
            (I32, F32, I8, I8) => b == a && c == d,
            _ => {
                let is_scale_right = scale_type == Element { format: summed.format, ..d };
                b == a && c == d && is_scale_right && are_supported(summed, a, d)
            }
        };
        if !are_types_supported {
            return Err(Error::unsupported("the matrices' types do not go with the compute type"));
        }
        let epilogue = Epilogue::new(descriptor.code(CUBLASLT_MATMUL_DESC_EPILOGUE))?;
        let mode = descriptor.code(CUBLASLT_MATMUL_DESC_POINTER_MODE);
        require!(
            mode <= CUBLASLT_POINTER_MODE_ALPHA_DEVICE_VECTOR_BETA_HOST,
            "the pointer mode is {mode}"
        );
        if d.is_complex && (!epilogue.is_empty() || mode > CUBLASLT_POINTER_MODE_DEVICE) {
            return Err(Error::unsupported("complex products take no epilogue, and plain scalars"));
        }
        let operations = [a_operation, b_operation];
        let precision = Precision::of(summed);
        Ok(Self { descriptor, layouts, operations, precision, scale_type, epilogue })
    }

    /// Alpha and beta, as the pointer mode has them.
    fn factors(&self, task: &mut Task, [alpha, beta]: [u64; 2]) -> Result<[Factor; 2]> {
        let element = self.scale_type;
        let result = &self.layouts[3];
        let rows = |task: &mut Task, name, address, stride| {
            let place = Place::strided(address, result.count, stride);
            Factor::Rows(task.read(Operand::array(name, place, element, result.layout.rows)))
        };
        let host = |task: &Task, name, address| {
            task.host_scalar(name, address, element).map(Factor::Uniform)
        };
        let stride = self.descriptor.get(CUBLASLT_MATMUL_DESC_ALPHA_VECTOR_BATCH_STRIDE) as i64;
        Ok(match self.descriptor.code(CUBLASLT_MATMUL_DESC_POINTER_MODE) {
            CUBLASLT_POINTER_MODE_HOST => [host(task, "alpha", alpha)?, host(task, "beta", beta)?],
            CUBLASLT_POINTER_MODE_DEVICE => [("alpha", alpha), ("beta", beta)]
                .map(|(name, address)| Factor::Uniform(task.device_scalar(name, address, element))),
            CUBLASLT_POINTER_MODE_DEVICE_VECTOR => {
                [rows(task, "alpha", alpha, 0), rows(task, "beta", beta, 0)]
            }
            CUBLASLT_POINTER_MODE_ALPHA_DEVICE_VECTOR_BETA_ZERO => {
                [rows(task, "alpha", alpha, 0), Factor::Uniform(Scalar::ZERO)]
            }
            _ => [rows(task, "alpha", alpha, stride), host(task, "beta", beta)?],
        })
    }

    /// The scales of A, B, C and D, which only products of fp8 have.
    fn scales(&self, task: &mut Task) -> Result<[Scalar; 4]> {
        let addresses = [
            CUBLASLT_MATMUL_DESC_A_SCALE_POINTER,
            CUBLASLT_MATMUL_DESC_B_SCALE_POINTER,
            CUBLASLT_MATMUL_DESC_C_SCALE_POINTER,
            CUBLASLT_MATMUL_DESC_D_SCALE_POINTER,
        ]
        .map(|attribute| self.descriptor.get(attribute));
        let has_maximum = self.descriptor.get(CUBLASLT_MATMUL_DESC_AMAX_D_POINTER) != 0;
        require!(
            is_fp8(self.layouts[0].layout.element) || addresses == [0; 4] && !has_maximum,
            "only products of fp8 have scales and a maximum"
        );
        Ok(addresses.map(|address| match address {
            0 => Scalar::Known(Complex64::ONE),
            _ => task.device_scalar("a scale", address, F32),
        }))
    }

    pub fn submit(self, mut task: Task, scalars: [u64; 2], addresses: [u64; 4]) -> Status {
        let Self { descriptor, layouts, operations, precision, .. } = self;
        let [m, n] = layouts[3].shape();
        let count = layouts[3].count;
        if m == 0 || n == 0 || count == 0 {
            return Ok(());
        }
        let [alpha, beta] = self.factors(&mut task, scalars)?;
        let scales = self.scales(&mut task)?;
        let [a, b, c, d] = std::array::from_fn(|index| layouts[index].operand(addresses[index]));
        let is_scaled = is_fp8(a.layout.element);
        let is_in_place = addresses[2] == addresses[3] && c.layout == d.layout;
        let epilogue = self.epilogue.declare(&mut task, descriptor, &layouts)?;
        let [a, b] = [a, b].map(|factor| task.read(factor));
        let c = task.read(unless(beta.is_zero(), c));
        let d = task.add(d, Access::Write);

        // With nothing to do for each row or element, it is a plain GEMM.
        if let (Factor::Uniform(alpha), Factor::Uniform(beta)) = (alpha, beta)
            && self.epilogue.is_empty()
            && !is_scaled
        {
            return task.submit(move |job| {
                let factors = Factors { alpha: job.scalar(alpha), beta: job.scalar(beta) };
                job.processor.batch(count, m * n, &|processor, index| {
                    let a = job[a].at(index).apply(operations[0]);
                    let b = job[b].at(index).apply(operations[1]);
                    let [c, d] = [c, d].map(|id| job[id].at(index));
                    if is_in_place || factors.beta == Complex64::ZERO {
                        return gemm::multiply(processor, precision, factors, a, b, d);
                    }
                    let product = gemm::product(processor, precision, a, b);
                    level1::combine(
                        processor,
                        &[(factors.alpha, product.view()), (factors.beta, c)],
                        d,
                    );
                });
            });
        }

        // Otherwise the product is made apart, and finished a column at a time in `f64`.
        let maximum = match descriptor.get(CUBLASLT_MATMUL_DESC_AMAX_D_POINTER) {
            0 => None,
            address => Some(
                task.add(Operand::array("amax", Place::single(address), F32, 1), Access::Write),
            ),
        };
        task.submit(move |job| {
            let [a_scale, b_scale, c_scale, d_scale] = scales.map(|scale| job.scalar(scale).re);
            let greatest = Mutex::new(0.0_f64);
            for index in 0..count {
                let a = job[a].at(index).apply(operations[0]);
                let b = job[b].at(index).apply(operations[1]);
                let product = gemm::product(job.processor, precision, a, b);
                let alphas = alpha.by_row(job, index, m);
                let betas = beta.by_row(job, index, m);
                let item = epilogue.at(job, index);
                job.processor.split(n, 8 * m, &|columns| {
                    for column in columns {
                        let mut values = product.view().column(column).read();
                        for (value, alpha) in values.iter_mut().zip(&alphas) {
                            *value *= alpha * a_scale * b_scale;
                        }
                        if betas.iter().any(|&beta| beta != 0.0) {
                            let old = job[c].at(index).column(column).read();
                            for ((value, beta), old) in values.iter_mut().zip(&betas).zip(old) {
                                *value += beta * c_scale * old;
                            }
                        }
                        item.apply(column, &mut values);
                        if item.sums_results() {
                            product.view().column(column).write(&values);
                        }
                        if maximum.is_some() {
                            let mut greatest = lock(&greatest);
                            *greatest =
                                values.iter().fold(*greatest, |most, value| most.max(value.abs()));
                        }
                        for value in &mut values {
                            *value *= d_scale;
                        }
                        job[d].at(index).column(column).write(&values);
                    }
                });
                item.write_gradient(a, b, product.view());
            }
            if let Some(maximum) = maximum {
                job.matrix(maximum).write(&[*lock(&greatest)]);
            }
        })
    }
}
