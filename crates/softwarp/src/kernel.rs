//! Kernels, and checking a launch's arguments against their parameters.

use std::fmt;
use std::sync::Arc;

use crate::backend::{Function, Queue};
use crate::launch::sealed::Value;
use crate::{Arg, Error, Launch, Module, Result};

/// A kernel, ready to launch. It keeps its module loaded.
#[derive(Clone)]
pub struct Kernel {
    pub(crate) module: Module,
    pub(crate) name: String,
    pub(crate) parameters: Arc<[Parameter]>,
    pub(crate) function: Arc<dyn Function>,
}

impl Kernel {
    /// The kernel's name in the PTX.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The kernel's parameters, in order.
    pub fn parameters(&self) -> &[Parameter] {
        &self.parameters
    }

    /// Queues a launch after all earlier work, and returns without waiting for it.
    /// The shape and the count, size and type of the arguments are checked first. On a GPU the
    /// kernel's accesses are not: see [`Device::gpu`](crate::Device::gpu).
    pub fn launch(&self, launch: Launch, args: &[&dyn Arg]) -> Result<()> {
        self.launch_in(None, launch, args)
    }

    pub(crate) fn launch_in(
        &self,
        queue: Option<&dyn Queue>,
        launch: Launch,
        args: &[&dyn Arg],
    ) -> Result<()> {
        launch.check()?;
        let name = &self.name;
        let parameters = self.parameters();
        if args.len() != parameters.len() {
            let list: Vec<_> = parameters.iter().map(Parameter::to_string).collect();
            let wanted = parameters.len();
            let given = args.len();
            let plural = if wanted == 1 { "" } else { "s" };
            let message = format!(
                "`{name}` takes {wanted} argument{plural} ({}), not {given}",
                list.join(", ")
            );
            return Err(Error::invalid(message));
        }
        let values: Vec<_> = args
            .iter()
            .zip(parameters)
            .map(|(arg, parameter)| self.encode(*arg, parameter))
            .collect();
        let mut bytes = Vec::with_capacity(values.len());
        for (number, (parameter, value)) in (1..).zip(parameters.iter().zip(&values)) {
            if let Some(device) = value.device() {
                self.module.device.owns(device, format_args!("argument {number} of `{name}`"))?;
            }
            bytes.push(parameter.accept(value).ok_or_else(|| {
                let given = describe(value);
                Error::invalid(format!(
                    "argument {number} of `{name}` is {given}, but the parameter is {parameter}"
                ))
            })?);
        }
        self.function.launch(queue, launch, &bytes)
    }

    /// Old modules have pointers of 32 bits.
    fn encode<'a>(&self, arg: &'a dyn Arg, parameter: &Parameter) -> Value<'a> {
        match arg.encode() {
            Value::Address(device, bytes) if parameter.size == 4 => {
                let short = self.function.short_pointer(u64::from_le_bytes(bytes));
                short.map_or(Value::Address(device, bytes), |short| {
                    Value::ShortAddress(device, short.to_le_bytes())
                })
            }
            value => value,
        }
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Kernel").field(&self.name).finish()
    }
}

fn describe(value: &Value<'_>) -> String {
    match value {
        Value::Integer(bytes) => format!("an integer of {} bits", bytes.len() * 8),
        Value::Float(bytes) => format!("a float of {} bits", bytes.len() * 8),
        Value::Untyped(bytes) => format!("a value of {} bytes", bytes.len()),
        Value::Address(..) | Value::ShortAddress(..) => "a buffer".into(),
        Value::Texture(..) => "a texture".into(),
    }
}

/// A kernel's parameter. It displays as its PTX type, such as `u64` or `b8[24]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Parameter {
    pub(crate) name: String,
    pub(crate) kind: ParameterKind,
    pub(crate) size: usize,
}

/// What a parameter's PTX type says about its values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ParameterKind {
    /// A signed or unsigned integer, or a pointer. Compilers do not keep these apart.
    Integer,
    /// A floating-point number.
    Float,
    /// Untyped bits: `.b32` and the like, which may hold either.
    Bits,
    /// An array of bytes, which is how a struct is passed.
    Struct,
}

impl Parameter {
    /// The parameter's name in the PTX.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What kind of value it takes.
    pub fn kind(&self) -> ParameterKind {
        self.kind
    }

    /// Its size in bytes.
    pub fn size(&self) -> usize {
        self.size
    }

    /// The bytes to pass, if `value` suits this parameter.
    fn accept<'a>(&self, value: &'a Value<'_>) -> Option<&'a [u8]> {
        let suits = match value {
            Value::Untyped(_) => true,
            Value::Float(_) => self.kind != ParameterKind::Integer,
            _ => self.kind != ParameterKind::Float,
        };
        Some(value.bytes()).filter(|bytes| suits && bytes.len() == self.size)
    }
}

impl fmt::Display for Parameter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bits = self.size * 8;
        match self.kind {
            ParameterKind::Integer => write!(f, "u{bits}"),
            ParameterKind::Float => write!(f, "f{bits}"),
            ParameterKind::Bits => write!(f, "b{bits}"),
            ParameterKind::Struct => write!(f, "b8[{}]", self.size),
        }
    }
}
