//! Reading BLAS's arguments.

use softwarp_maths::{Band, Operation, Packing, Structure, Triangle};

use crate::prelude::*;

/// A size, an increment or a leading dimension.
pub(crate) type Int = i64;

pub(crate) fn size(name: &str, value: Int) -> Result<usize> {
    require!(value >= 0, "{name} is {value}");
    Ok(value as usize)
}

pub(crate) fn operation(code: u32) -> Result<Operation> {
    match code {
        CUBLAS_OP_N => Ok(Operation::Identity),
        CUBLAS_OP_T => Ok(Operation::Transpose),
        CUBLAS_OP_C => Ok(Operation::Adjoint),
        _ => Err(Error::invalid(format!("{code} is not CUBLAS_OP_N, _T or _C"))),
    }
}

pub(crate) fn triangle(code: u32) -> Result<Triangle> {
    match code {
        CUBLAS_FILL_MODE_LOWER => Ok(Triangle::Lower),
        CUBLAS_FILL_MODE_UPPER => Ok(Triangle::Upper),
        _ => Err(Error::invalid(format!("uplo is {code}, not CUBLAS_FILL_MODE_LOWER or _UPPER"))),
    }
}

/// The structure of a triangular matrix.
pub(crate) fn diagonal(code: u32) -> Result<Structure> {
    match code {
        CUBLAS_DIAG_NON_UNIT => Ok(Structure::General),
        CUBLAS_DIAG_UNIT => Ok(Structure::UnitDiagonal),
        _ => Err(Error::invalid(format!("diag is {code}, not CUBLAS_DIAG_UNIT or _NON_UNIT"))),
    }
}

pub(crate) fn is_left(code: u32) -> Result<bool> {
    require!(
        matches!(code, CUBLAS_SIDE_LEFT | CUBLAS_SIDE_RIGHT),
        "side is {code}, not CUBLAS_SIDE_LEFT or _RIGHT"
    );
    Ok(code == CUBLAS_SIDE_LEFT)
}

/// Checks the leading dimension of a matrix that is stored with `rows` rows.
pub(crate) fn leading(name: &str, value: Int, rows: usize) -> Result<usize> {
    let least = rows.max(1);
    require!(
        usize::try_from(value).is_ok_and(|value| value >= least),
        "the leading dimension of {name} is {value}, but must be at least {least}"
    );
    Ok(value as usize)
}

/// The shape that a matrix must have in order to have `shape` after an operation.
pub(crate) fn before(operation: Operation, [rows, columns]: [usize; 2]) -> [usize; 2] {
    if operation == Operation::Identity { [rows, columns] } else { [columns, rows] }
}

/// Matrices in column-major order, as a call passes them.
#[derive(Clone, Copy)]
pub(crate) struct Matrices {
    pub place: Place,
    pub element: Element,
    pub leading: Int,
}

impl Matrices {
    pub fn single(address: u64, element: Element, leading: Int) -> Self {
        Self { place: Place::single(address), element, leading }
    }

    /// A batch at the addresses that an array in device memory holds.
    pub fn listed(array: u64, element: Element, leading: Int, count: usize) -> Self {
        Self { place: Place::Listed { array, count }, element, leading }
    }

    /// A batch whose matrices are `stride` elements apart.
    pub fn strided(
        address: u64,
        element: Element,
        leading: Int,
        stride: i64,
        count: usize,
    ) -> Self {
        Self { place: Place::strided(address, count, stride), element, leading }
    }

    pub fn shaped(self, name: &'static str, shape: [usize; 2]) -> Result<Operand> {
        leading(name, self.leading, shape[0])?;
        Ok(Operand::new(name, self.place, Layout::strided(self.element, shape, [1, self.leading])))
    }

    /// One triangle of each, where they are square.
    pub fn triangle(
        self,
        name: &'static str,
        uplo: u32,
        order: usize,
        structure: Structure,
    ) -> Result<Operand> {
        let packing = Packing::Full(leading(name, self.leading, order)?);
        let band = Band::triangular(triangle(uplo)?, order, order, packing, structure);
        Ok(Operand::banded(name, self.place, self.element, band))
    }
}

/// Vectors with an increment. A negative one goes down from the end of the memory.
pub(crate) fn vectors(
    name: &'static str,
    place: Place,
    element: Element,
    length: usize,
    increment: Int,
) -> Operand {
    let layout = Layout::strided(element, [length, 1], [increment, 0]);
    let offset = layout.row_step.min(0).saturating_mul(1 - length as i64);
    Operand { offset, ..Operand::new(name, place, layout) }
}

/// Makes an operand that is not used empty, so that its pointer does not matter.
pub(crate) fn unless(is_unused: bool, operand: Operand) -> Operand {
    let rows = if is_unused { 0 } else { operand.layout.rows };
    Operand { layout: Layout { rows, ..operand.layout }, ..operand }
}
