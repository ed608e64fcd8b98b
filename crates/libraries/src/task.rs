//! A library call on its way into a stream.

use std::ops::{Index, Range};

use cuda::libraries;
use softwarp_maths::{Buffer, Matrix, Processor, Threads, Vectors};
use softwarp_runtime::{MemoryKind, Native, Op, Runtime, Simd};

use crate::operand::Resolved;
use crate::prelude::*;

/// An operand of a task.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Id(usize);

/// A number that the host has given, or that the work will find in device memory.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Scalar {
    Known(Complex64),
    Device(Id),
}

impl Scalar {
    pub const ZERO: Self = Self::Known(Complex64::ZERO);

    pub fn is_zero(self) -> bool {
        matches!(self, Self::Known(Complex64::ZERO))
    }

    /// What is done with a result that is added to its old value times this.
    pub fn access_to_result(self) -> Access {
        if self.is_zero() { Access::Write } else { Access::Update }
    }
}

enum Argument {
    Device(Operand, Access),
    /// A copy of something in the host's memory.
    Host(Arc<Buffer>),
}

/// Gathers the memory that a call touches, and then submits its work.
pub(crate) struct Task {
    name: &'static str,
    stream: Handle,
    runtime: &'static Runtime,
    arguments: Vec<Argument>,
    /// Where copies go back to the host, once the work is done.
    answers: Vec<(Arc<Buffer>, u64)>,
}

impl Task {
    pub fn new(name: &'static str, stream: Handle) -> Result<Self> {
        let runtime = libraries::start()?;
        Ok(Self { name, stream, runtime, arguments: Vec::new(), answers: Vec::new() })
    }

    fn push(&mut self, argument: Argument) -> Id {
        self.arguments.push(argument);
        Id(self.arguments.len() - 1)
    }

    pub fn add(&mut self, operand: Operand, access: Access) -> Id {
        self.push(Argument::Device(operand, access))
    }

    pub fn read(&mut self, operand: Operand) -> Id {
        self.add(operand, Access::Read)
    }

    /// Adds an array in the host's memory. If the work writes it, the call waits for the work.
    pub fn add_host(
        &mut self,
        name: &str,
        address: u64,
        (element, length): (Element, usize),
        access: Access,
    ) -> Result<Id> {
        let buffer = Arc::new(Buffer::new(element, length, 1));
        self.check_host(name, address)?;
        if access != Access::Write {
            // SAFETY: the caller of the API has this many elements there.
            let given = unsafe { Matrix::new(address, buffer.view().layout()) };
            softwarp_maths::level1::copy(given, buffer.view());
        }
        if access != Access::Read {
            self.answers.push((buffer.clone(), address));
        }
        Ok(self.push(Argument::Host(buffer)))
    }

    /// Refuses what would crash a program on a machine with a GPU.
    fn check_host(&self, name: &str, address: u64) -> Status {
        require!(address != 0, "{name} is null");
        let memory = self.runtime.memory();
        let is_device = match memory.find(address) {
            Some(allocation) => allocation.purpose == MemoryKind::Device,
            None => memory.reserved().contains(&address),
        };
        require!(!is_device, "{name} is device memory, where the host's is expected");
        Ok(())
    }

    pub fn host_scalar(&self, name: &str, address: u64, element: Element) -> Result<Scalar> {
        self.check_host(name, address)?;
        // SAFETY: the caller of the API has such a number there.
        let given = unsafe { Matrix::new(address, Layout::dense(element, 1, 1)) };
        Ok(Scalar::Known(given.get(0)))
    }

    pub fn device_scalar(&mut self, name: &'static str, address: u64, element: Element) -> Scalar {
        Scalar::Device(self.read(Operand::array(name, Place::single(address), element, 1)))
    }

    /// Checks the operands and submits the work, which runs again at each launch of a graph.
    pub fn submit(self, work: impl Fn(&Job<'_>) + Send + Sync + 'static) -> Status {
        self.submit_fallible(move |job| {
            work(job);
            Ok(())
        })
    }

    /// Likewise, for work that may find its data invalid. That fails its context, as a fault does.
    pub fn submit_fallible(
        self,
        work: impl Fn(&Job<'_>) -> Result<(), String> + Send + Sync + 'static,
    ) -> Status {
        self.submit_boxed(Box::new(work))
    }

    fn submit_boxed(self, work: Box<Work>) -> Status {
        let Self { name, stream, runtime, arguments, answers } = self;
        let mut direct = Vec::new();
        let mut listed = Vec::new();
        for argument in &arguments {
            let &Argument::Device(operand, access) = argument else { continue };
            match operand.pointers() {
                Some(pointers) => {
                    direct.push((pointers, Access::Read));
                    listed.push((operand, access));
                }
                None => direct.push((operand, access)),
            }
        }
        let [reads, writes] = footprint(runtime, &direct).map_err(Error::invalid)?;
        let body = move |runtime: &Runtime| {
            let pool = Pool(runtime);
            work(&Job::new(&pool, &arguments)?)
        };
        let mut native = Native::new(runtime, name, &reads, &writes, body)?;
        if !listed.is_empty() && runtime.monitor().is_some() {
            // With a bad pointer among them, the work fails before it touches anything.
            let find = move |runtime: &Runtime| footprint(runtime, &listed).unwrap_or_default();
            native = native.with_indirect(find);
        }
        libraries::stream(stream)?.submit(Op::Native(native))?;

        if !answers.is_empty() {
            libraries::synchronize(stream)?;
        }
        for (buffer, address) in answers {
            // SAFETY: the caller of the API has room for the answer there.
            let place = unsafe { Matrix::new(address, buffer.view().layout()) };
            softwarp_maths::level1::copy(buffer.view(), place);
        }
        Ok(())
    }
}

type Work = dyn Fn(&Job<'_>) -> Result<(), String> + Send + Sync;

/// The ranges that are read, and those that are written.
fn footprint(
    runtime: &Runtime,
    operands: &[(Operand, Access)],
) -> Result<[Vec<Range<u64>>; 2], String> {
    let mut reads = Vec::new();
    let mut writes = Vec::new();
    for (operand, access) in operands {
        let ranges = operand.resolve(runtime)?.ranges(runtime);
        if *access != Access::Write {
            reads.extend_from_slice(&ranges);
        }
        if *access != Access::Read {
            writes.extend(ranges);
        }
    }
    Ok([reads, writes])
}

struct Pool<'a>(&'a Runtime);

impl Threads for Pool<'_> {
    fn count(&self) -> usize {
        self.0.pool().threads()
    }

    fn for_each(&self, count: usize, each: &(dyn Fn(usize) + Sync)) {
        self.0.pool().for_each(count, each);
    }
}

#[allow(clippy::large_enum_variant, reason = "nearly all are of the large kind")]
enum Present<'a> {
    Device(Resolved),
    Host(&'a Buffer),
}

/// What a task's work has while it runs.
pub(crate) struct Job<'a> {
    pub processor: Processor<'a>,
    arguments: Vec<Present<'a>>,
}

impl<'a> Job<'a> {
    /// Checks the operands again, since a graph may outlive their memory.
    fn new(pool: &'a Pool<'_>, arguments: &'a [Argument]) -> Result<Self, String> {
        let present = |argument: &'a Argument| match argument {
            Argument::Device(operand, _) => operand.resolve(pool.0).map(Present::Device),
            Argument::Host(buffer) => Ok(Present::Host(buffer)),
        };
        let vectors = match pool.0.simd() {
            Simd::Avx512 => Vectors::Avx512,
            Simd::Avx2 => Vectors::Avx2,
            _ => Vectors::Baseline,
        };
        Ok(Self {
            processor: Processor { threads: Some(pool), vectors },
            arguments: arguments.iter().map(present).collect::<Result<_, _>>()?,
        })
    }

    /// An operand that is no batch.
    pub fn matrix(&self, id: Id) -> Matrix<'_> {
        match &self.arguments[id.0] {
            Present::Device(resolved) => resolved.at(0),
            Present::Host(buffer) => buffer.view(),
        }
    }

    pub fn scalar(&self, scalar: Scalar) -> Complex64 {
        match scalar {
            Scalar::Known(value) => value,
            Scalar::Device(id) => self.matrix(id).get(0),
        }
    }
}

impl Index<Id> for Job<'_> {
    type Output = Resolved;

    fn index(&self, id: Id) -> &Resolved {
        match &self.arguments[id.0] {
            Present::Device(resolved) => resolved,
            Present::Host(_) => unreachable!("the host's arrays are neither batches nor bands"),
        }
    }
}
