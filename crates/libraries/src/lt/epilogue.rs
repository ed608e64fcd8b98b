//! What follows a product: a bias, an activation or its gradient, and the gradient of a bias.

use softwarp_maths::Matrix;

use super::descriptor::{Descriptor, UNSET};
use super::layout::MatrixLayout;
use crate::prelude::*;
use crate::task::{Id, Job};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Activation {
    Relu,
    Gelu,
}

/// What the auxiliary matrix is for. It holds GELU's input, or a bit for where ReLU's was positive.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Pass {
    Inference,
    Forward,
    Backward,
}

/// What the bias pointer points at.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Bias {
    Added,
    SumsOfResult,
    SumsOfA,
    SumsOfB,
}

#[derive(Clone, Copy)]
pub(super) struct Epilogue {
    activation: Option<(Activation, Pass)>,
    bias: Option<Bias>,
}

impl Epilogue {
    pub fn new(code: u32) -> Result<Self> {
        use Activation::{Gelu, Relu};
        let (activation, bias) = match code {
            CUBLASLT_EPILOGUE_DEFAULT => (None, None),
            CUBLASLT_EPILOGUE_BIAS => (None, Some(Bias::Added)),
            CUBLASLT_EPILOGUE_BGRADA => (None, Some(Bias::SumsOfA)),
            CUBLASLT_EPILOGUE_BGRADB => (None, Some(Bias::SumsOfB)),
            CUBLASLT_EPILOGUE_RELU => (Some((Relu, Pass::Inference)), None),
            CUBLASLT_EPILOGUE_RELU_BIAS => (Some((Relu, Pass::Inference)), Some(Bias::Added)),
            CUBLASLT_EPILOGUE_RELU_AUX => (Some((Relu, Pass::Forward)), None),
            CUBLASLT_EPILOGUE_RELU_AUX_BIAS => (Some((Relu, Pass::Forward)), Some(Bias::Added)),
            CUBLASLT_EPILOGUE_DRELU => (Some((Relu, Pass::Backward)), None),
            CUBLASLT_EPILOGUE_DRELU_BGRAD => {
                (Some((Relu, Pass::Backward)), Some(Bias::SumsOfResult))
            }
            CUBLASLT_EPILOGUE_GELU => (Some((Gelu, Pass::Inference)), None),
            CUBLASLT_EPILOGUE_GELU_BIAS => (Some((Gelu, Pass::Inference)), Some(Bias::Added)),
            CUBLASLT_EPILOGUE_GELU_AUX => (Some((Gelu, Pass::Forward)), None),
            CUBLASLT_EPILOGUE_GELU_AUX_BIAS => (Some((Gelu, Pass::Forward)), Some(Bias::Added)),
            CUBLASLT_EPILOGUE_DGELU => (Some((Gelu, Pass::Backward)), None),
            CUBLASLT_EPILOGUE_DGELU_BGRAD => {
                (Some((Gelu, Pass::Backward)), Some(Bias::SumsOfResult))
            }
            _ => return Err(Error::invalid(format!("{code} is no epilogue"))),
        };
        Ok(Self { activation, bias })
    }

    pub fn is_empty(self) -> bool {
        self.activation.is_none() && self.bias.is_none()
    }

    /// Adds the bias and the auxiliary matrix to a task, where they are used.
    pub fn declare(
        self,
        task: &mut Task,
        descriptor: Descriptor,
        [a, _, c, d]: &[MatrixLayout; 4],
    ) -> Result<Bound<Id>> {
        let [rows, columns] = d.shape();
        let type_or = |attribute, default| match descriptor.code(attribute) {
            UNSET => Ok(default),
            code => match data_type(code)? {
                element if element.is_complex => Err(Error::invalid("an epilogue's data is real")),
                element => Ok(element),
            },
        };
        let mut bound = Bound { epilogue: self, bias: None, auxiliary: None };

        // NVIDIA's library was seen to refuse this for the epilogues of inference.
        let ignores_bias =
            self.bias.is_none() && matches!(self.activation, None | Some((_, Pass::Inference)));
        require!(
            !ignores_bias || descriptor.get(CUBLASLT_MATMUL_DESC_BIAS_POINTER) == 0,
            "BIAS_POINTER is set, but the epilogue has no bias"
        );
        if let Some(bias) = self.bias {
            let default = match d.layout.element {
                I8 => F32,
                _ if is_fp8(a.layout.element) && c.layout.element != F16 => BF16,
                _ => c.layout.element,
            };
            let element = type_or(CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE, default)?;
            let address = descriptor.get(CUBLASLT_MATMUL_DESC_BIAS_POINTER);
            let stride = descriptor.get(CUBLASLT_MATMUL_DESC_BIAS_BATCH_STRIDE) as i64;
            let length = if bias == Bias::SumsOfB { columns } else { rows };
            let operand = Operand::array(
                "the bias",
                Place::strided(address, d.count, stride),
                element,
                length,
            );
            let access = if bias == Bias::Added { Access::Read } else { Access::Write };
            bound.bias = Some(task.add(operand, access));
        }

        if let Some((activation, pass @ (Pass::Forward | Pass::Backward))) = self.activation {
            // The sizes of ReLU's mask count bits.
            let (element, per_element, multiple) = match activation {
                Activation::Relu => (U8, 8, 128),
                Activation::Gelu => {
                    (type_or(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_DATA_TYPE, c.layout.element)?, 1, 8)
                }
            };
            let address = descriptor.get(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER);
            let leading = descriptor.get(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD) as i64;
            let stride = descriptor.get(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_BATCH_STRIDE) as i64;
            require!(
                leading >= rows as i64 && leading % multiple == 0 && stride % multiple == 0,
                "EPILOGUE_AUX_LD ({leading}) must be at least {rows}, and like the batch's stride a \
                 multiple of {multiple}"
            );
            let shape = [rows.div_ceil(per_element as usize), columns];
            let layout = Layout::strided(element, shape, [1, leading / per_element]);
            let place = Place::strided(address, d.count, stride / per_element);
            let access = if pass == Pass::Forward { Access::Write } else { Access::Read };
            bound.auxiliary =
                Some(task.add(Operand::new("the auxiliary matrix", place, layout), access));
        }
        Ok(bound)
    }
}

/// An epilogue with its operands, or with their views for one item of a batch.
pub(super) struct Bound<T> {
    epilogue: Epilogue,
    bias: Option<T>,
    auxiliary: Option<T>,
}

impl Bound<Id> {
    pub fn at<'a>(&self, job: &'a Job<'_>, index: usize) -> Bound<Matrix<'a>> {
        let view = |id: Id| job[id].at(index);
        Bound {
            epilogue: self.epilogue,
            bias: self.bias.map(view),
            auxiliary: self.auxiliary.map(view),
        }
    }
}

impl Bound<Matrix<'_>> {
    /// Turns a column of the product into that of the result.
    pub fn apply(&self, column: usize, values: &mut [f64]) {
        if let (Some(Bias::Added), Some(bias)) = (self.epilogue.bias, self.bias) {
            for (value, bias) in values.iter_mut().zip(bias.read()) {
                *value += bias;
            }
        }
        let Some((activation, pass)) = self.epilogue.activation else { return };
        if let Some(auxiliary) = self.auxiliary.map(|matrix| matrix.column(column)) {
            if pass == Pass::Backward {
                return activation.propagate(&auxiliary.read(), values);
            }
            auxiliary.write(&activation.record(values));
        }
        for value in values {
            *value = match activation {
                Activation::Relu => value.max(0.0),
                Activation::Gelu => gelu(*value).0,
            };
        }
    }

    /// Whether [`Self::write_gradient`] needs the results.
    pub fn sums_results(&self) -> bool {
        self.epilogue.bias == Some(Bias::SumsOfResult)
    }

    /// Writes the gradient of the bias, if it is wanted. The factors are as they are multiplied.
    pub fn write_gradient(&self, a: Matrix<'_>, b: Matrix<'_>, results: Matrix<'_>) {
        let (summed, gradient) = match (self.epilogue.bias, self.bias) {
            (Some(Bias::SumsOfResult), Some(gradient)) => (results, gradient),
            (Some(Bias::SumsOfA), Some(gradient)) => (a, gradient),
            (Some(Bias::SumsOfB), Some(gradient)) => (b.transposed(), gradient),
            _ => return,
        };
        let mut sums = vec![0.0; summed.rows()];
        for column in 0..summed.columns() {
            for (sum, value) in sums.iter_mut().zip(summed.column(column).read()) {
                *sum += value;
            }
        }
        gradient.write(&sums);
    }
}

impl Activation {
    /// What the backward pass needs to know of the inputs.
    fn record(self, inputs: &[f64]) -> Vec<f64> {
        let mask =
            |eight: &[f64]| eight.iter().rfold(0, |mask, &input| mask << 1 | u8::from(input > 0.0));
        match self {
            Self::Relu => inputs.chunks(8).map(|eight| mask(eight).into()).collect(),
            Self::Gelu => inputs.to_vec(),
        }
    }

    /// Multiplies gradients by the derivative at the recorded inputs.
    fn propagate(self, record: &[f64], gradients: &mut [f64]) {
        for (row, gradient) in gradients.iter_mut().enumerate() {
            match self {
                Self::Relu if record[row / 8] as u8 >> (row % 8) & 1 == 0 => *gradient = 0.0,
                Self::Relu => {}
                Self::Gelu => *gradient *= gelu(record[row]).1,
            }
        }
    }
}

/// GELU in its approximation by `tanh`, and the derivative of that.
fn gelu(x: f64) -> (f64, f64) {
    const CUBIC: f64 = 0.044715;
    let scale = std::f64::consts::FRAC_2_PI.sqrt();
    // This is (1 + tanh(u)) / 2.
    let gate = 1.0 / (1.0 + (-2.0 * scale * (x + CUBIC * x * x * x)).exp());
    let slope = 2.0 * gate * (1.0 - gate) * scale * (1.0 + 3.0 * CUBIC * x * x);
    (x * gate, gate + x * slope)
}
