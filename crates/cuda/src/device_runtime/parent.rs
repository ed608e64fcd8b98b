//! The host's side of the device runtime: serving the calls of one launch's threads.

use std::collections::HashMap;

use rt::{DEVICE_CALL_ARGUMENTS, Extent, MemoryKind, Op, Place};

use super::stubs::{self, Call, STATUS_SHIFT};
use crate::abi::names::VERSION;
use crate::abi::prelude::*;
use crate::abi::status::describe;
use crate::driver::function::Function;
use crate::driver::{attribute, conditional, context};

/// `cudaStreamTailLaunch`, whose work follows all else that the grid starts.
const TAIL_STREAM: u64 = 3;
/// What every stream and event that a kernel creates is. One order serves them all.
const ANY_HANDLE: u64 = 0x100;
/// The most bytes of arguments that a kernel may have.
const MAX_ARGUMENT_BYTES: u64 = 32 << 10;

const INVALID_CONFIGURATION: Failure = Failure::code(cudaErrorInvalidConfiguration);

/// The device runtime of a context on this device.
pub(crate) fn for_device(context: Handle, device: i32) -> rt::DeviceRuntime {
    Box::new(move |kernel| {
        let module = kernel.module().clone();
        Arc::new(Parent { module, context, device, state: Mutex::default() })
    })
}

struct Parent {
    module: Arc<rt::Module>,
    context: Handle,
    device: i32,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The last error of each thread that has one.
    errors: HashMap<u64, u32>,
    /// The memory that threads were given, by address. It is freed when the launch has ended.
    buffers: HashMap<u64, Buffer>,
    children: Vec<Op>,
    tail: Vec<Op>,
}

struct Buffer {
    size: u64,
    /// What is to be launched with the arguments in it, if that was said beforehand.
    launch: Option<(rt::Kernel, rt::Shape)>,
}

/// A shape from a stub's arguments: the grid, the block, and the bytes of shared memory.
fn shape(numbers: &[u64]) -> rt::Shape {
    let three = |start: usize| [0, 1, 2].map(|axis| numbers[start + axis] as u32);
    rt::Shape::plain(three(0), three(3), numbers[6] as u32)
}

impl Parent {
    fn runtime(&self) -> &rt::Runtime {
        self.module.context().runtime()
    }

    fn kernel(&self, address: u64) -> Result<rt::Kernel> {
        self.module.kernel_at(address).ok_or(INVALID_DEVICE_FUNCTION)
    }

    fn buffer(&self, size: u64, launch: Option<(rt::Kernel, rt::Shape)>) -> Result<u64> {
        require(size <= MAX_ARGUMENT_BYTES)?;
        let address = self.runtime().memory().allocate(size, MemoryKind::Module)?;
        lock(&self.state).buffers.insert(address, Buffer { size, launch });
        Ok(address)
    }

    fn buffer_holding(&self, bytes: &[u8]) -> Result<u64> {
        let address = self.buffer(bytes.len() as u64, None)?;
        self.runtime().memory().write(address, bytes)?;
        Ok(address)
    }

    fn start(&self, op: Op, stream: u64) -> Status {
        let mut state = lock(&self.state);
        let queue = if stream == TAIL_STREAM { &mut state.tail } else { &mut state.children };
        queue.push(op);
        Ok(())
    }

    fn launch(&self, kernel: &rt::Kernel, shape: rt::Shape, buffer: u64, stream: u64) -> Status {
        let mut arguments = vec![0; kernel.entry().parameter_bytes as usize];
        if !arguments.is_empty() {
            let size = lock(&self.state).buffers.get(&buffer).ok_or(INVALID_VALUE)?.size;
            require(size >= arguments.len() as u64)?;
            self.runtime().memory().read(buffer, &mut arguments)?;
        }
        let launch = rt::Launch::new(kernel, shape, arguments).map_err(|error| match error {
            rt::Error::Shape(_) | rt::Error::Launch(_) => INVALID_CONFIGURATION,
            other => other.into(),
        })?;
        self.start(Op::Launch(launch), stream)
    }

    /// `to` and `from` are an address and a pitch.
    fn copy(&self, to: [u64; 2], from: [u64; 2], extent: Extent, stream: u64) -> Status {
        let place = |[address, pitch]: [u64; 2]| Place { pitch, ..Place::device(address) };
        // SAFETY: neither place may be the host's own memory.
        let transfer =
            unsafe { rt::Transfer::new(self.runtime(), place(to), place(from), extent) }?;
        self.start(Op::Copy(transfer), stream)
    }

    fn fill(&self, fill: rt::Fill, stream: u64) -> Status {
        fill.check(self.runtime())?;
        self.start(Op::Fill(fill), stream)
    }

    /// The value that a call gives, which is 0 for one that has only a status.
    fn serve(&self, call: Call, arguments: &[u64]) -> Result<u64> {
        let done = |status: Status| status.map(|()| 0);
        match (call, arguments) {
            (Call::ErrorName | Call::ErrorString, &[code, ..]) => {
                let text = match describe(code as u32, Family::Runtime) {
                    Some(description) if call == Call::ErrorName => &description.name,
                    Some(description) => &description.meaning,
                    None => c"unrecognized error code",
                };
                self.buffer_holding(text.to_bytes_with_nul())
            }
            (Call::Report, &[0, ..]) | (Call::Order, _) => Ok(0),
            (Call::Report, &[code, ..]) => Err(Failure::code(code as u32)),
            (Call::Attribute, &[which, device, ..]) => {
                Ok(u64::from(attribute::get(which as u32, device as i32)? as u32))
            }
            (Call::CacheConfig, _) => {
                Ok(lock(&context::find(self.context)?.preferences).cache.into())
            }
            (Call::SharedConfig, _) => Ok(CU_SHARED_MEM_CONFIG_FOUR_BYTE_BANK_SIZE.into()),
            (Call::Limit, &[which, ..]) => context::find(self.context)?.limit(which as u32),
            (Call::Device, _) => Ok(self.device as u64),
            (Call::DeviceCount, _) => Ok(driver()?.devices.len() as u64),
            (Call::Version, _) => Ok(VERSION as u64),
            (Call::FunctionAttributes, &[kernel, ..]) => {
                let function = Function::new(0, self.kernel(kernel)?);
                let attributes = crate::cudart::launch::attributes_of(&function)?;
                self.buffer_holding(bytemuck::bytes_of(&attributes))
            }
            (Call::Occupancy, &[kernel, threads, shared, ..]) => {
                let function = Function::new(0, self.kernel(kernel)?);
                Ok(function.resident_blocks(threads as i32, shared)? as u64)
            }
            (Call::CreateStream, &[flags, ..]) => {
                require(flags as u32 == cudaStreamNonBlocking).map(|()| ANY_HANDLE)
            }
            (Call::CreateEvent, &[flags, ..]) => {
                require(flags as u32 == cudaEventDisableTiming).map(|()| ANY_HANDLE)
            }
            (Call::Buffer, &[_alignment, size, ..]) => self.buffer(size, None),
            (Call::Launch, &[kernel, buffer, ref rest @ ..]) => {
                done(self.launch(&self.kernel(kernel)?, shape(rest), buffer, rest[7]))
            }
            (Call::BufferForKernel, &[kernel, ref rest @ ..]) => {
                let kernel = self.kernel(kernel)?;
                self.buffer(kernel.entry().parameter_bytes.into(), Some((kernel, shape(rest))))
            }
            (Call::LaunchBuffer, &[buffer, stream, ..]) => {
                let launch = lock(&self.state).buffers.get_mut(&buffer).map(|it| it.launch.take());
                let (kernel, shape) = launch.flatten().ok_or(INVALID_VALUE)?;
                done(self.launch(&kernel, shape, buffer, stream))
            }
            (Call::Copy, &[to, from, size, _kind, stream, ..]) => {
                done(self.copy([to, 0], [from, 0], Extent::row(size), stream))
            }
            (Call::Copy2d, &[to, to_pitch, from, from_pitch, width, height, _kind, stream, ..]) => {
                let extent = Extent { width, height, depth: 1 };
                done(self.copy([to, to_pitch], [from, from_pitch], extent, stream))
            }
            (Call::Fill, &[address, value, size, stream, ..]) => {
                done(self.fill(rt::Fill::bytes(address, value as u8, size), stream))
            }
            (Call::Fill2d, &[address, pitch, value, width, height, stream, ..]) => {
                let row = rt::Fill::bytes(address, value as u8, width);
                done(self.fill(rt::Fill { pitch, height, ..row }, stream))
            }
            _ => unreachable!("the caller serves {call:?}"),
        }
    }
}

impl rt::DeviceCalls for Parent {
    fn call(&self, thread: u64, arguments: [u64; DEVICE_CALL_ARGUMENTS]) -> Result<u64, String> {
        let [index, arguments @ ..] = arguments;
        let call = stubs::call(index).ok_or("the device runtime has no such function")?;
        let code = match call {
            Call::LastError => lock(&self.state).errors.remove(&thread),
            Call::PeekError => lock(&self.state).errors.get(&thread).copied(),
            Call::SetCondition => {
                let [handle, value, ..] = arguments;
                let unknown = || format!("{handle:#x} is not the handle of a graph's condition");
                conditional::find(handle).ok_or_else(unknown)?.set(value as u32);
                None
            }
            _ => match self.serve(call, &arguments) {
                Ok(value) => return Ok(value),
                Err(failure) => {
                    if let Some(advice) = failure.advice() {
                        crate::output::say_once(advice);
                    }
                    lock(&self.state).errors.insert(thread, failure.code);
                    Some(failure.code)
                }
            },
        };
        Ok(u64::from(code.unwrap_or(cudaSuccess)) << STATUS_SHIFT)
    }
}

impl rt::Parent for Parent {
    fn take_children(&self) -> Vec<Op> {
        let State { children, tail, .. } = &mut *lock(&self.state);
        children.drain(..).chain(tail.drain(..)).collect()
    }
}

impl Drop for Parent {
    fn drop(&mut self) {
        for &address in lock(&self.state).buffers.keys() {
            let freed = self.runtime().memory().free(address);
            debug_assert!(freed.is_ok(), "nothing else frees a launch's buffers");
        }
    }
}
