//! The bounds on what a module may declare. `docs/limits.md` lists them for users.

/// The most constant memory that a module may define, as on the hardware.
pub const CONSTANT_BYTES: u64 = 64 << 10;
/// The largest variable in global memory.
pub const VARIABLE_BYTES: u64 = 1 << 40;
/// The largest alignment of a variable.
pub const ALIGNMENT: u32 = 1 << 20;
/// The most that a kernel's shared variables may hold, as NVIDIA's assembler has it.
pub const SHARED_BYTES: u64 = 48 << 10;
/// The same for a target of one architecture only, such as `sm_90a`.
pub const SPECIFIC_SHARED_BYTES: u64 = 227 << 10;
/// The shared memory that CUDA reserves in each CTA from sm_80 on, before the kernel's own.
pub const RESERVED_SHARED_BYTES: u64 = 1 << 10;
/// The most local memory in one function, as on the hardware.
pub const FRAME_BYTES: u64 = 512 << 10;
/// The most bytes of parameters to a kernel, as on the hardware.
pub const PARAMETER_BYTES: u64 = 32764;
/// The most registers that one function may use. Declaring more costs nothing.
pub const REGISTERS: usize = 4 << 20;
/// The most IR operations that a function may lower to.
pub const OPERATIONS: usize = 16 << 20;
/// The memory that lowering, the passes and decoding take at their peak, for each of those
/// operations.
pub const BYTES_PER_OPERATION: usize = 512;
