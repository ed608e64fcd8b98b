//! What a matrix layout says.

use super::descriptor::LAYOUT;
use crate::prelude::*;

#[derive(Clone, Copy)]
pub(super) struct MatrixLayout {
    name: &'static str,
    pub layout: Layout,
    /// The size of the batch.
    pub count: usize,
    /// From one matrix to the next, unless an array of pointers says where they are.
    stride: Option<i64>,
}

impl MatrixLayout {
    pub fn at(name: &'static str, address: u64) -> Result<Self> {
        let descriptor = LAYOUT.at(address)?;
        let element = data_type(descriptor.code(CUBLASLT_MATRIX_LAYOUT_TYPE))?;
        let rows = descriptor.get(CUBLASLT_MATRIX_LAYOUT_ROWS) as i64;
        let columns = descriptor.get(CUBLASLT_MATRIX_LAYOUT_COLS) as i64;
        let leading = descriptor.get(CUBLASLT_MATRIX_LAYOUT_LD) as i64;
        let count = descriptor.code(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT) as i32;
        require!(rows >= 0 && columns >= 0 && count >= 0, "a size of {name} is negative");
        let (steps, least) = match descriptor.code(CUBLASLT_MATRIX_LAYOUT_ORDER) {
            CUBLASLT_ORDER_COL => ([1, leading], rows),
            CUBLASLT_ORDER_ROW => ([leading, 1], columns),
            _ => return Err(Error::unimplemented("tiled orders; use CUBLASLT_ORDER_COL or _ROW")),
        };
        require!(
            leading >= least,
            "the leading dimension of {name} is {leading}, less than {least}"
        );
        if descriptor.get(CUBLASLT_MATRIX_LAYOUT_PLANE_OFFSET) != 0 {
            return Err(Error::unimplemented("planar complex matrices; interleave their parts"));
        }
        let stride = match descriptor.code(CUBLASLT_MATRIX_LAYOUT_BATCH_MODE) {
            CUBLASLT_BATCH_MODE_STRIDED => {
                Some(descriptor.get(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET) as i64)
            }
            CUBLASLT_BATCH_MODE_POINTER_ARRAY => None,
            _ => {
                return Err(Error::unimplemented("grouped batches; multiply each group by itself"));
            }
        };
        let layout = Layout::strided(element, [rows as usize, columns as usize], steps);
        Ok(Self { name, layout, count: count as usize, stride })
    }

    pub fn shape(&self) -> [usize; 2] {
        [self.layout.rows, self.layout.columns]
    }

    /// Checks that it suits the other matrices of a call.
    pub fn expect(&self, shape: [usize; 2], count: usize) -> Status {
        let name = self.name;
        require!(self.shape() == shape, "{name} is {:?}, but must be {shape:?}", self.shape());
        require!(self.count == count, "{name} is a batch of {}, not of {count}", self.count);
        Ok(())
    }

    pub fn operand(&self, address: u64) -> Operand {
        let count = self.count;
        let place = match self.stride {
            Some(stride) => Place::strided(address, count, stride),
            None => Place::Listed { array: address, count },
        };
        Operand::new(self.name, place, self.layout)
    }
}
