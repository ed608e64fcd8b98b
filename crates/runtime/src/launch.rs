//! Launches: checking one against its kernel, and running it.

use std::sync::atomic::Ordering;

use softwarp_machine as machine;

use crate::limits::{Limits, MAX_BLOCK, MAX_BLOCK_THREADS, MAX_GRID, MAX_MULTIPROCESSORS};
use crate::{Error, Kernel, Limit, MemoryKind, Notice, Op};

/// The zeroed memory in which the blocks of a cooperative launch count their arrivals.
const WORKSPACE_BYTES: usize = 64;

/// How many threads a launch has, and what they share.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    /// The blocks along each axis.
    pub grid: [u32; 3],
    /// The threads of a block along each axis.
    pub block: [u32; 3],
    /// The bytes of dynamic shared memory.
    pub shared: u32,
    /// Whether the blocks may all wait for each other.
    pub cooperative: bool,
    /// The blocks of a cluster along each axis, if the launch itself asks for clusters.
    pub cluster: Option<[u32; 3]>,
}

pub(crate) fn show([x, y, z]: [u32; 3]) -> String {
    format!("{x}x{y}x{z}")
}

impl Shape {
    /// A launch that is neither cooperative nor asks for clusters.
    pub fn plain(grid: [u32; 3], block: [u32; 3], shared: u32) -> Self {
        Self { grid, block, shared, cooperative: false, cluster: None }
    }

    fn check(&self, kernel: &Kernel) -> Result<(), Error> {
        let Self { grid, block, shared, cooperative, .. } = *self;
        for (what, size, limit) in [("grid", grid, MAX_GRID), ("block", block, MAX_BLOCK)] {
            if size.iter().zip(limit).any(|(size, limit)| !(1..=limit).contains(size)) {
                return Err(Error::Shape(format!(
                    "a {what} must be from 1x1x1 to {}, not {}",
                    show(limit),
                    show(size)
                )));
            }
        }
        let threads = block.iter().product::<u32>();
        let name = &kernel.entry().name;
        if threads > MAX_BLOCK_THREADS {
            return Err(Error::Shape(format!(
                "a block may have {MAX_BLOCK_THREADS} threads, not {threads}"
            )));
        }
        if let Some(required) =
            kernel.entry().required_threads.filter(|&required| required != block)
        {
            return Err(Error::Launch(format!(
                "`{name}` needs blocks of {}, not {}",
                show(required),
                show(block)
            )));
        }
        if threads > kernel.max_threads() {
            return Err(Error::Launch(format!(
                "`{name}` allows {} threads in a block, not {threads}",
                kernel.max_threads()
            )));
        }
        if shared > 0 && shared > kernel.max_dynamic_shared()? {
            let most = kernel.max_dynamic_shared()?;
            return Err(Error::Launch(format!(
                "`{name}` allows {most} bytes of dynamic shared memory, not {shared}"
            )));
        }
        if cooperative {
            // Programs that were written for a large GPU may not ask what fits.
            let resident = kernel.resident_blocks_within(Limits::HOPPER, threads, shared)?;
            let limit = u64::from(resident * MAX_MULTIPROCESSORS);
            let blocks = grid.into_iter().map(u64::from).product();
            if blocks > limit {
                return Err(Error::TooManyBlocks { blocks, limit });
            }
        }
        Ok(())
    }
}

/// A checked launch, with its arguments.
#[derive(Clone)]
pub struct Launch {
    kernel: Kernel,
    /// As it was asked for. The kernel may add clusters, and count the grid in them.
    shape: Shape,
    is_dependent: bool,
    /// A launch is moved a dozen times on its way through a stream, which costs more than a box.
    inner: Box<machine::Launch>,
}

impl Launch {
    /// Checks a launch, and lowers the kernel if this is its first. `arguments` are laid out as the
    /// kernel declares.
    pub fn new(kernel: &Kernel, shape: Shape, arguments: Vec<u8>) -> Result<Self, Error> {
        let (grid, cluster) = shape.in_clusters(kernel)?;
        Shape { grid, ..shape }.check(kernel)?;
        let name = &kernel.entry().name;
        let wanted = kernel.entry().parameter_bytes as usize;
        if arguments.len() != wanted {
            return Err(Error::Launch(format!(
                "`{name}` takes {wanted} bytes of arguments, not {}",
                arguments.len()
            )));
        }
        kernel.prepare()?;
        let context = kernel.module().context();
        let mut inner = Box::new(context.template.clone());
        inner.grid = grid;
        inner.block = shape.block;
        inner.params = arguments;
        inner.cluster = cluster;
        inner.dynamic_shared = shape.shared;
        inner.cooperative = shape.cooperative;
        inner.variables.clone_from(&kernel.module().launch_variables);
        inner.stack_size = context.limit(Limit::Stack) as u32;
        Ok(Self { kernel: kernel.clone(), shape, is_dependent: false, inner })
    }

    /// Makes it a programmatic dependent launch, or not. On a GPU, such a kernel may start before
    /// the one ahead of it has ended. Here only the checker heeds that.
    pub fn dependent(self, is_dependent: bool) -> Self {
        Self { is_dependent, ..self }
    }

    /// Whether it is a programmatic dependent launch.
    pub fn is_dependent(&self) -> bool {
        self.is_dependent
    }

    /// The kernel.
    pub fn kernel(&self) -> &Kernel {
        &self.kernel
    }

    /// The shape.
    pub fn shape(&self) -> Shape {
        self.shape
    }

    /// The arguments.
    pub fn arguments(&self) -> &[u8] {
        &self.inner.params
    }

    pub(crate) fn with_current_textures(mut self) -> Self {
        if let Some(textures) = self.kernel.module().context().snapshot_textures() {
            self.inner.textures = textures;
        }
        self
    }

    /// Runs the kernel, which calls `on_stall` whenever it may be waiting for other work. Gives the
    /// operations that its threads have started, which are yet to run.
    pub(crate) fn run(mut self, on_stall: machine::OnStall<'_>) -> Result<Vec<Op>, Error> {
        let module = self.kernel.module();
        let context = module.context();
        let runtime = context.runtime();
        let memory = runtime.memory();
        let code = self.kernel.code()?;
        self.inner.grid_id = context.launches.fetch_add(1, Ordering::Relaxed) + 1;
        let device_runtime = context.device_runtime.get().filter(|_| module.calls_device_runtime);
        let parent = device_runtime.map(|make_parent| make_parent(&self.kernel));
        self.inner.device_calls = parent.clone().map(|parent| parent as _);

        let outcome = if self.inner.cooperative {
            let workspace = memory.allocate(WORKSPACE_BYTES as u64, MemoryKind::Module)?;
            memory.write(workspace, &[0; WORKSPACE_BYTES])?;
            self.inner.grid_workspace = workspace;
            let outcome = code.run(runtime, &self.inner, on_stall);
            memory.free(workspace)?;
            outcome
        } else {
            code.run(runtime, &self.inner, on_stall)
        };
        let printed = self.inner.services.take_output();
        if !printed.is_empty() {
            runtime.tell(Notice::Printed(&printed));
        }
        outcome.map(|()| parent.map_or(Vec::new(), |parent| parent.take_children()))
    }
}
