//! Level 1: routines on vectors. A length that is not positive is no error here, but means none.

use softwarp_maths::level1::{self, Extreme};
use softwarp_maths::rotation::{Givens, Modified};
use softwarp_maths::{Buffer, Matrix};

use super::prelude::*;

fn vector(name: &'static str, address: u64, element: Element, n: Int, increment: Int) -> Operand {
    vectors(name, Place::single(address), element, n.max(0) as usize, increment)
}

/// The vector of a routine that has only one, and takes it to be empty unless it goes forwards.
fn lone_vector(address: u64, element: Element, n: Int, increment: Int) -> Operand {
    vector("x", address, element, if increment > 0 { n } else { 0 }, increment)
}

/// Adds the place for a result, and submits what computes it.
fn reduce(
    mut call: Call,
    (result, element): (u64, Element),
    compute: impl Fn(&crate::task::Job<'_>) -> Complex64 + Send + Sync + 'static,
) -> Status {
    let result = call.by_reference("result", result, (element, 1), Access::Write)?;
    call.task.submit(move |job| job.matrix(result).set(0, compute(job)))
}

/// The type of the vectors of an `Ex` routine, which must all have the same.
fn common_type(codes: &[u32]) -> Result<Element> {
    let element = data_type(codes[0])?;
    if !is_float(element) || codes.iter().any(|&code| code != codes[0]) {
        return Err(Error::unsupported("the vectors must have one floating-point type"));
    }
    Ok(element)
}

/// The type of a scalar or a result of an `Ex` routine on vectors of `element`.
fn scalar_type(code: u32, element: Element) -> Result<Element> {
    let scalar = common_type(&[code])?;
    let suits = scalar.format == element.format || scalar.format == Format::F32 && element != F64;
    if !suits || scalar.is_complex && !element.is_complex {
        return Err(Error::unsupported("a scalar's type does not suit the vectors'"));
    }
    Ok(scalar)
}

routines!(
    #[names(
        cublasSaxpy_v2 = [F32; 2], cublasDaxpy_v2 = [F64; 2],
        cublasCaxpy_v2 = [C32; 2], cublasZaxpy_v2 = [C64; 2],
    )]
    fn axpy(
        mut call: Call,
        types: [Element; 2],
        n: Int,
        alpha: u64,
        x: u64,
        incx: Int,
        y: u64,
        incy: Int,
    ) -> Status {
        let [scalar, element] = types;
        let alpha = call.scalar("alpha", alpha, scalar)?;
        let x = call.task.read(vector("x", x, element, n, incx));
        let y = call.task.add(vector("y", y, element, n, incy), Access::Update);
        call.task.submit(move |job| {
            let terms = [(job.scalar(alpha), job.matrix(x)), (Complex64::ONE, job.matrix(y))];
            level1::combine(job.processor, &terms, job.matrix(y));
        })
    }

    #[names(
        cublasSscal_v2 = [F32; 2], cublasDscal_v2 = [F64; 2],
        cublasCscal_v2 = [C32; 2], cublasZscal_v2 = [C64; 2],
        cublasCsscal_v2 = [F32, C32], cublasZdscal_v2 = [F64, C64],
    )]
    fn scal(mut call: Call, types: [Element; 2], n: Int, alpha: u64, x: u64, incx: Int) -> Status {
        let [scalar, element] = types;
        let alpha = call.scalar("alpha", alpha, scalar)?;
        let x = call.task.add(lone_vector(x, element, n, incx), Access::Update);
        call.task.submit(move |job| level1::scale(job.processor, job.scalar(alpha), job.matrix(x)))
    }

    #[names(cublasScopy_v2 = F32, cublasDcopy_v2 = F64, cublasCcopy_v2 = C32, cublasZcopy_v2 = C64)]
    fn copy(
        mut call: Call,
        element: Element,
        n: Int,
        x: u64,
        incx: Int,
        y: u64,
        incy: Int,
    ) -> Status {
        let x = call.task.read(vector("x", x, element, n, incx));
        let y = call.task.add(vector("y", y, element, n, incy), Access::Write);
        call.task.submit(move |job| level1::copy(job.matrix(x), job.matrix(y)))
    }

    #[names(cublasSswap_v2 = F32, cublasDswap_v2 = F64, cublasCswap_v2 = C32, cublasZswap_v2 = C64)]
    fn swap(
        mut call: Call,
        element: Element,
        n: Int,
        x: u64,
        incx: Int,
        y: u64,
        incy: Int,
    ) -> Status {
        let x = call.task.add(vector("x", x, element, n, incx), Access::Update);
        let y = call.task.add(vector("y", y, element, n, incy), Access::Update);
        call.task.submit(move |job| {
            let saved = Buffer::new(element, job.matrix(x).rows(), 1);
            level1::copy(job.matrix(x), saved.view());
            level1::copy(job.matrix(y), job.matrix(x));
            level1::copy(saved.view(), job.matrix(y));
        })
    }

    #[names(
        cublasSdot_v2 = (F32, false), cublasDdot_v2 = (F64, false),
        cublasCdotu_v2 = (C32, false), cublasZdotu_v2 = (C64, false),
        cublasCdotc_v2 = (C32, true), cublasZdotc_v2 = (C64, true),
    )]
    fn dot(
        mut call: Call,
        variant: (Element, bool),
        n: Int,
        x: u64,
        incx: Int,
        y: u64,
        incy: Int,
        result: u64,
    ) -> Status {
        let (element, conjugates) = variant;
        let x = call.task.read(vector("x", x, element, n, incx));
        let y = call.task.read(vector("y", y, element, n, incy));
        reduce(call, (result, element), move |job| {
            let x = if conjugates { job.matrix(x).conjugated() } else { job.matrix(x) };
            level1::dot(job.processor, x, job.matrix(y))
        })
    }

    #[names(
        cublasSnrm2_v2 = [F32; 2], cublasDnrm2_v2 = [F64; 2],
        cublasScnrm2_v2 = [F32, C32], cublasDznrm2_v2 = [F64, C64],
    )]
    fn nrm2(mut call: Call, types: [Element; 2], n: Int, x: u64, incx: Int, result: u64) -> Status {
        let [scalar, element] = types;
        let x = call.task.read(lone_vector(x, element, n, incx));
        reduce(call, (result, scalar), move |job| level1::norm(job.processor, job.matrix(x)).into())
    }

    #[names(
        cublasSasum_v2 = [F32; 2], cublasDasum_v2 = [F64; 2],
        cublasScasum_v2 = [F32, C32], cublasDzasum_v2 = [F64, C64],
    )]
    fn asum(mut call: Call, types: [Element; 2], n: Int, x: u64, incx: Int, result: u64) -> Status {
        let [scalar, element] = types;
        let x = call.task.read(lone_vector(x, element, n, incx));
        reduce(call, (result, scalar), move |job| {
            level1::absolute_sum(job.processor, job.matrix(x)).into()
        })
    }

    #[names(
        cublasIsamax_v2 = (F32, Extreme::Greatest), cublasIsamin_v2 = (F32, Extreme::Least),
        cublasIdamax_v2 = (F64, Extreme::Greatest), cublasIdamin_v2 = (F64, Extreme::Least),
        cublasIcamax_v2 = (C32, Extreme::Greatest), cublasIcamin_v2 = (C32, Extreme::Least),
        cublasIzamax_v2 = (C64, Extreme::Greatest), cublasIzamin_v2 = (C64, Extreme::Least),
    )]
    fn find(
        mut call: Call,
        variant: (Element, Extreme),
        n: Int,
        x: u64,
        incx: Int,
        result: u64,
    ) -> Status {
        let (element, extreme) = variant;
        let x = call.task.read(lone_vector(x, element, n, incx));
        let index_type = call.index_type;
        reduce(call, (result, index_type), move |job| {
            // Indices count from 1, and 0 says that there is none.
            let index = level1::find(job.processor, extreme, job.matrix(x));
            index.map_or(0.0, |index| index as f64 + 1.0).into()
        })
    }

    #[names(
        cublasSrot_v2 = [F32; 2], cublasDrot_v2 = [F64; 2],
        cublasCrot_v2 = [C32; 2], cublasZrot_v2 = [C64; 2],
        cublasCsrot_v2 = [F32, C32], cublasZdrot_v2 = [F64, C64],
    )]
    fn rot(
        mut call: Call,
        types: [Element; 2],
        n: Int,
        x: u64,
        incx: Int,
        y: u64,
        incy: Int,
        c: u64,
        s: u64,
    ) -> Status {
        let [scalar, element] = types;
        let cosine = call.scalar("c", c, scalar.part())?;
        let sine = call.scalar("s", s, scalar)?;
        let x = call.task.add(vector("x", x, element, n, incx), Access::Update);
        let y = call.task.add(vector("y", y, element, n, incy), Access::Update);
        call.task.submit(move |job| {
            let [cosine, sine] = [cosine, sine].map(|scalar| job.scalar(scalar));
            let matrix = [cosine, sine, -sine.conj(), cosine];
            level1::rotate(job.processor, matrix, job.matrix(x), job.matrix(y));
        })
    }

    #[names(cublasSrotm_v2 = F32, cublasDrotm_v2 = F64)]
    fn rotm(
        mut call: Call,
        element: Element,
        n: Int,
        x: u64,
        incx: Int,
        y: u64,
        incy: Int,
        param: u64,
    ) -> Status {
        let param = call.by_reference("param", param, (element, 5), Access::Read)?;
        let x = call.task.add(vector("x", x, element, n, incx), Access::Update);
        let y = call.task.add(vector("y", y, element, n, incy), Access::Update);
        call.task.submit(move |job| {
            let parameters = std::array::from_fn(|index| job.matrix(param).get(index).re);
            if let Some(rows) = Modified::from_parameters(parameters).rows() {
                level1::rotate(job.processor, rows.map(Into::into), job.matrix(x), job.matrix(y));
            }
        })
    }

    #[names(cublasSrotg_v2 = F32, cublasDrotg_v2 = F64, cublasCrotg_v2 = C32, cublasZrotg_v2 = C64)]
    fn rotg(mut call: Call, element: Element, a: u64, b: u64, c: u64, s: u64) -> Status {
        let a = call.by_reference("a", a, (element, 1), Access::Update)?;
        let b = call.by_reference("b", b, (element, 1), Access::Update)?;
        let c = call.by_reference("c", c, (element.part(), 1), Access::Write)?;
        let s = call.by_reference("s", s, (element, 1), Access::Write)?;
        call.task.submit(move |job| {
            let [a, b, c, s] = [a, b, c, s].map(|id| job.matrix(id));
            let rotation = if element.is_complex {
                Givens::complex(a.get(0), b.get(0))
            } else {
                let (rotation, z) = Givens::real(a.get(0).re, b.get(0).re);
                b.write(&[z]);
                rotation
            };
            a.set(0, rotation.length);
            c.write(&[rotation.cosine]);
            s.set(0, rotation.sine);
        })
    }

    #[names(cublasSrotmg_v2 = F32, cublasDrotmg_v2 = F64)]
    fn rotmg(
        mut call: Call,
        element: Element,
        d1: u64,
        d2: u64,
        x1: u64,
        y1: u64,
        param: u64,
    ) -> Status {
        let d1 = call.by_reference("d1", d1, (element, 1), Access::Update)?;
        let d2 = call.by_reference("d2", d2, (element, 1), Access::Update)?;
        let x1 = call.by_reference("x1", x1, (element, 1), Access::Update)?;
        let y1 = call.scalar("y1", y1, element)?;
        let param = call.by_reference("param", param, (element, 5), Access::Write)?;
        call.task.submit(move |job| {
            let [d1, d2, x1] = [d1, d2, x1].map(|id| job.matrix(id));
            let mut scales = [d1, d2].map(|scale: Matrix<'_>| scale.get(0).re);
            let mut x = x1.get(0).re;
            let rotation = Modified::new(&mut scales, &mut x, job.scalar(y1).re);
            d1.write(&scales[..1]);
            d2.write(&scales[1..]);
            x1.write(&[x]);
            job.matrix(param).write(&rotation.parameters());
        })
    }

    #[names(cublasAxpyEx = ())]
    fn axpy_ex(
        call: Call,
        _variant: (),
        n: Int,
        alpha: u64,
        alpha_type: u32,
        x: u64,
        x_type: u32,
        incx: Int,
        y: u64,
        y_type: u32,
        incy: Int,
    ) -> Status {
        let element = common_type(&[x_type, y_type])?;
        axpy(call, [scalar_type(alpha_type, element)?, element], n, alpha, x, incx, y, incy)
    }

    #[names(cublasScalEx = ())]
    fn scal_ex(
        call: Call,
        _variant: (),
        n: Int,
        alpha: u64,
        alpha_type: u32,
        x: u64,
        x_type: u32,
        incx: Int,
    ) -> Status {
        let element = common_type(&[x_type])?;
        scal(call, [scalar_type(alpha_type, element)?, element], n, alpha, x, incx)
    }

    #[names(cublasCopyEx = false, cublasSwapEx = true)]
    fn copy_ex(
        call: Call,
        swaps: bool,
        n: Int,
        x: u64,
        x_type: u32,
        incx: Int,
        y: u64,
        y_type: u32,
        incy: Int,
    ) -> Status {
        let routine = if swaps { swap } else { copy };
        routine(call, common_type(&[x_type, y_type])?, n, x, incx, y, incy)
    }

    #[names(cublasDotEx = false, cublasDotcEx = true)]
    fn dot_ex(
        call: Call,
        conjugates: bool,
        n: Int,
        x: u64,
        x_type: u32,
        incx: Int,
        y: u64,
        y_type: u32,
        incy: Int,
        result: u64,
        result_type: u32,
    ) -> Status {
        let element = common_type(&[x_type, y_type, result_type])?;
        dot(call, (element, conjugates), n, x, incx, y, incy, result)
    }

    #[names(cublasNrm2Ex = true, cublasAsumEx = false)]
    fn norm_ex(
        call: Call,
        is_euclidean: bool,
        n: Int,
        x: u64,
        x_type: u32,
        incx: Int,
        result: u64,
        result_type: u32,
    ) -> Status {
        let element = common_type(&[x_type])?;
        let routine = if is_euclidean { nrm2 } else { asum };
        routine(call, [scalar_type(result_type, element)?.part(), element], n, x, incx, result)
    }

    #[names(cublasIamaxEx = Extreme::Greatest, cublasIaminEx = Extreme::Least)]
    fn find_ex(
        call: Call,
        extreme: Extreme,
        n: Int,
        x: u64,
        x_type: u32,
        incx: Int,
        result: u64,
    ) -> Status {
        find(call, (common_type(&[x_type])?, extreme), n, x, incx, result)
    }

    #[names(cublasRotEx = ())]
    fn rot_ex(
        call: Call,
        _variant: (),
        n: Int,
        x: u64,
        x_type: u32,
        incx: Int,
        y: u64,
        y_type: u32,
        incy: Int,
        c: u64,
        s: u64,
        cs_type: u32,
    ) -> Status {
        let element = common_type(&[x_type, y_type])?;
        rot(call, [scalar_type(cs_type, element)?, element], n, x, incx, y, incy, c, s)
    }
);
