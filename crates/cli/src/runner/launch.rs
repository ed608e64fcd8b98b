//! Finding a step's kernel, and turning its arguments into the bytes that the kernel takes.

use softwarp::{Arg, Bytes, Kernel, Module, Parameter, ParameterKind, Pointer};
use softwarp_formats::{DType, Number};

use super::Runner;
use crate::error::{At, Result, refuse};
use crate::job::number::Scalar;
use crate::job::{Argument, Call};
use crate::source::{Sources, demangle};

/// One argument, ready to pass.
pub(super) enum Passed<'a> {
    Bytes(Vec<u8>),
    Pointer(Pointer<'a>),
}

impl<'a> Runner<'a> {
    pub(super) fn find_kernel(&mut self, call: &'a Call, sources: &mut Sources) -> Result<()> {
        let key = (&*call.module, call.kernel.as_deref());
        if !self.kernels.contains_key(&key) {
            let kernel = choose(self.module(&call.module, sources)?, key.1)?;
            self.kernels.insert(key, kernel);
        }
        Ok(())
    }

    fn kernel<'s>(&'s self, call: &'s Call) -> &'s Kernel {
        &self.kernels[&(&*call.module, call.kernel.as_deref())]
    }

    /// Launches and waits, so that a fault is blamed on the right step and progress is true.
    pub(super) fn launch(&self, call: &Call, iteration: u64) -> Result<()> {
        let passed = self.arguments(call, iteration)?;
        let boxed = passed.iter().map(|argument| -> Box<dyn Arg> {
            match argument {
                Passed::Bytes(bytes) => Box::new(Bytes(bytes)),
                Passed::Pointer(pointer) => Box::new(*pointer),
            }
        });
        let boxed: Vec<_> = boxed.collect();
        let args: Vec<_> = boxed.iter().map(|argument| &**argument).collect();
        self.kernel(call).launch(call.launch, &args)?;
        Ok(self.device.synchronize()?)
    }

    pub(super) fn arguments(&self, call: &Call, iteration: u64) -> Result<Vec<Passed<'_>>> {
        let kernel = self.kernel(call);
        let name = kernel.name();
        let parameters = kernel.parameters();
        if parameters.len() != call.arguments.len() {
            let types: Vec<_> = parameters.iter().map(Parameter::to_string).collect();
            refuse!(
                "`{name}({})` takes {} arguments, not {}",
                types.join(", "),
                types.len(),
                call.arguments.len()
            );
        }
        let pass = |(number, (argument, parameter))| {
            self.argument(argument, parameter, iteration)
                .at(format_args!("argument {number} of `{name}`"))
        };
        (1..).zip(call.arguments.iter().zip(parameters)).map(pass).collect()
    }

    fn argument(
        &self,
        argument: &Argument,
        parameter: &Parameter,
        iteration: u64,
    ) -> Result<Passed<'_>> {
        let bytes = match argument {
            Argument::Scalar(scalar) => scalar.bytes_for(parameter)?,
            Argument::Iteration => {
                Scalar { dtype: None, value: Number::Int(iteration.into()) }.bytes_for(parameter)?
            }
            Argument::Named { name, .. } if parameter.kind() == ParameterKind::Float => {
                refuse!("`{name}` is a buffer or a texture, but the parameter is {parameter}")
            }
            Argument::Named { name, offset } => match self.slots.get(&**name) {
                Some(_) => return self.pointer(name, *offset).map(Passed::Pointer),
                // A texture's handle, passed as a struct of one field would be.
                None => self.lay_out(std::slice::from_ref(argument), iteration)?.0,
            },
            Argument::Struct(fields) => self.lay_out(fields, iteration)?.0,
        };
        if bytes.len() != parameter.size() {
            refuse!("it has {} bytes, but the parameter is {parameter}", bytes.len());
        }
        Ok(Passed::Bytes(bytes))
    }

    fn pointer(&self, name: &str, offset: usize) -> Result<Pointer<'_>> {
        let slot = &self.slots[name];
        let len = slot.memory.len() / slot.dtype.size();
        if offset > len {
            refuse!("`{name}+{offset}` is past the end of its {len} values");
        }
        Ok(slot.memory.at(offset * slot.dtype.size())?)
    }

    /// The bytes and the alignment of a C struct with these fields.
    fn lay_out(&self, fields: &[Argument], iteration: u64) -> Result<(Vec<u8>, usize)> {
        let mut bytes = Vec::new();
        let mut widest = 1;
        for field in fields {
            let (field, align) = match field {
                Argument::Struct(inner) => self.lay_out(inner, iteration)?,
                Argument::Scalar(Scalar { dtype: Some(dtype), value }) => encode(*dtype, *value)?,
                Argument::Scalar(scalar) => {
                    refuse!("a struct's field needs a type, as in f32:{scalar}")
                }
                Argument::Iteration => encode(DType::U32, Number::Int(iteration.into()))?,
                Argument::Named { name, offset } => {
                    let bits = match self.textures.get(&**name) {
                        Some(_) if *offset > 0 => {
                            refuse!("`{name}` is a texture, which takes no offset")
                        }
                        Some(texture) => texture.handle(),
                        None => self.pointer(name, *offset)?.address(),
                    };
                    encode(DType::U64, Number::Int(bits.into()))?
                }
            };
            bytes.resize(bytes.len().next_multiple_of(align), 0);
            bytes.extend(field);
            widest = widest.max(align);
        }
        bytes.resize(bytes.len().next_multiple_of(widest), 0);
        Ok((bytes, widest))
    }
}

fn encode(dtype: DType, value: Number) -> Result<(Vec<u8>, usize)> {
    let mut bytes = Vec::new();
    dtype.encode(value, &mut bytes)?;
    Ok((bytes, dtype.size()))
}

/// Finds a kernel by its name in the PTX or in C++; with no name, the only one.
fn choose(module: &Module, wanted: Option<&str>) -> Result<Kernel> {
    let names = module.kernel_names();
    let is_meant = |name: &&str| {
        wanted.is_none_or(|wanted| demangle(name).is_some_and(|full| is_called(&full, wanted)))
    };
    let meant: Vec<_> = names.iter().map(String::as_str).filter(is_meant).collect();
    match (wanted, &*meant) {
        // A name in the PTX wins. With no match at all, the module words the error.
        (Some(wanted), _) if meant.is_empty() || names.iter().any(|name| name == wanted) => {
            Ok(module.kernel(wanted)?)
        }
        (_, [only]) => Ok(module.kernel(only)?),
        (_, []) => refuse!("the file has no kernel"),
        (_, several) => {
            const MAX_LISTED: usize = 8;
            let more = if several.len() > MAX_LISTED { ", ..." } else { "" };
            let listed = several[..several.len().min(MAX_LISTED)].join(", ");
            refuse!("{} kernels could be meant, so name one: {listed}{more}", several.len())
        }
    }
}

/// Whether `wanted` is the C++ signature `full` less its result and parameters, and perhaps its
/// template arguments.
fn is_called(full: &str, wanted: &str) -> bool {
    let rest = full.strip_prefix("void ").unwrap_or(full).strip_prefix(wanted);
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['(', '<']))
}
