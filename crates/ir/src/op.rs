//! The operations. Each acts on the active lanes of a warp; [`crate::eval`] gives the arithmetic
//! its exact meaning.

use crate::{Access, Atomic, FuncId, Order, Routine, Scope, Space, Var};

/// A value's width. Bits have no other type: an operation says how it reads them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Type {
    /// One bit.
    Pred,
    /// 32 bits, or an `f32`. Narrower values are held zero-extended.
    B32,
    /// 64 bits, or an `f64`.
    B64,
}

impl Type {
    /// The number of bits.
    #[inline]
    pub const fn bits(self) -> u32 {
        match self {
            Type::Pred => 1,
            Type::B32 => 32,
            Type::B64 => 64,
        }
    }

    /// The value with every bit set.
    #[inline]
    pub const fn ones(self) -> u64 {
        u64::MAX >> (64 - self.bits())
    }

    /// `bits` read as a signed number of this width.
    #[inline]
    pub const fn signed(self, bits: u64) -> i64 {
        ((bits << (64 - self.bits())) as i64) >> (64 - self.bits())
    }
}

/// What an instruction does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// `(a) -> r`
    Unary(Unary),
    /// `(a, b) -> r`, all of one type, except that a shift's count is always `B32`.
    Binary(Binary),
    /// `(a, b) -> r`, or `(a, b, c) -> r` for `Fma`: `f32` or `f64`, rounded to nearest even.
    ///
    /// `flush` is PTX's `.ftz`, on sources and result, for `f32` only. A NaN result has any NaN's
    /// bits: follow the operation with [`Unary::Canonical`], which the passes remove wherever the
    /// bits cannot be seen.
    Float {
        /// The operation.
        op: Float,
        /// Whether subnormals count as zero.
        flush: bool,
    },
    /// `(a, b) -> Pred`
    Compare(Compare),
    /// `(Pred, if_true, if_false) -> r`
    Select,
    /// `() -> r`
    Special(Special),
    /// `(address) -> count values`, zero-extended: `B64` when the size is 8, else `B32`.
    Load(Access),
    /// `(address, count values)`: the low `size` bytes of each.
    Store(Access),
    /// `(address, value) -> old`, or `(address, expected, value) -> old` for `CompareSwap`. The
    /// count is 1, but for the 128-bit `Swap` and `CompareSwap`, in which each value is two `B64`,
    /// low first.
    Atomic(Atomic, Access),
    /// `()`: orders this thread's accesses.
    Fence(Order, Scope),
    /// `(id, threads)`, or `(id, threads, Pred) -> B32` for `Count`. `threads` is 0 for all that
    /// have not exited.
    Barrier {
        /// Whether it waits and counts.
        kind: Barrier,
        /// The program promises that a warp's threads all run this same instruction.
        aligned: bool,
    },
    /// `()`: a barrier among a fixed group of warps, at which a warp's live lanes arrive together.
    GroupBarrier(GroupBarrier),
    /// `(B32 address, B32 parity)`: the `mbarrier` at that shared address was just seen in a phase
    /// of that parity. The warp lets others run until the phase ends, or a time limit does.
    MbarrierWait,
    /// `(member mask, …)`: waits for the members that have not exited, even at another instruction
    /// of the same kind.
    Collective(Collective),
    /// `() -> B32`: the lanes that run this instruction together.
    ActiveMask,
    /// A Rust function that both engines call; [`Routine::signature`] gives its operands.
    Routine(Routine),
    /// `()`: the thread has nothing to do for now (`nanosleep`), so its warp lets others run.
    Pause,
    /// `()`: stops the launch with a fault.
    Trap(Trap),
    /// Does nothing, but observers see it. Only kernels that are lowered for observers have these.
    Note(Note),

    /// `() -> r`: reads a variable, which is 0 until set. Gone from a [`crate::Kernel`], like all
    /// that follow.
    Get(Var),
    /// `(a)`: writes a variable.
    Set(Var),
    /// `(arguments) -> results`
    Call(FuncId),
    /// `() -> B32`: the local address of this function's frame.
    FrameAddress,
    /// `(B32 size) -> B32`: reserves local memory with this alignment until the function returns.
    Alloca(u32),
    /// `() -> B32`
    StackSave,
    /// `(B32)`
    StackRestore,
    /// `(…) -> r`: arithmetic that lowering has yet to spell out, by its number in the function.
    /// Gone from a [`crate::Program`].
    Placeholder(u32),
}

impl Op {
    /// Whether the results depend on the operands and the thread's place alone, and nothing else
    /// happens.
    pub fn is_pure(self) -> bool {
        match self {
            Op::Unary(_) | Op::Binary(_) | Op::Float { .. } | Op::Compare(_) | Op::Select => true,
            Op::Placeholder(_) => true,
            Op::Special(special) => special != Special::Clock,
            Op::Routine(routine) => routine.effects().is_pure(),
            _ => false,
        }
    }

    /// Whether all of a warp's live lanes come to it together, to meet other warps.
    pub fn is_barrier(self) -> bool {
        matches!(self, Op::Barrier { .. } | Op::GroupBarrier(_))
    }

    /// Whether a warp's turn always ends at it.
    pub fn yields(self) -> bool {
        self.is_barrier() || matches!(self, Op::MbarrierWait | Op::Pause)
    }

    /// The memory that it reads or writes.
    #[inline]
    pub fn access(self) -> Option<Access> {
        match self {
            Op::Load(access) | Op::Store(access) | Op::Atomic(_, access) => Some(access),
            _ => None,
        }
    }
}

/// Operations on one value. The result has the operand's type unless the variant says otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unary {
    /// Flips every bit, of any type.
    Not,
    /// The number of set bits.
    CountOnes,
    /// The number of leading zeros; the width, for 0.
    LeadingZeros,
    /// The bits in reverse order.
    Reverse,
    /// `B64` to `B32`.
    Truncate,
    /// `B32` to `B64`, with zeros.
    ZeroExtend,
    /// `B32` to `B64`, with the sign.
    SignExtend,
    /// Flips a float's sign.
    FNeg,
    /// Clears a float's sign.
    FAbs,
    /// The correctly rounded square root.
    FSqrt,
    /// The reciprocal square root of an `f32`, to within 0.8 ulp: see [`crate::eval::rsqrt`].
    FRsqrt,
    /// Rounds a float to a whole number.
    FRound(Rounding),
    /// Clamps a float to [0, 1]; NaN and -0 give +0.
    FSaturate,
    /// Turns a subnormal `f32` into zero of the same sign.
    Flush,
    /// Turns any `f32` NaN into `0x7FFF_FFFF`, and any `f64` NaN into `0xFFF8_0000_0000_0000`.
    Canonical,
    /// `f32` to `f64`. A NaN is quieted and keeps its sign and payload.
    Widen,
    /// `f64` to `f32`, to nearest even. A NaN is quieted and keeps its sign and leading payload.
    Narrow,
    /// The `f16` in the low half of a `B32` (the high half is ignored) to `f32`. A NaN gives some
    /// NaN.
    FromHalf,
    /// `f32` to a zero-extended `f16`, to nearest even. A NaN gives `0x7FFF`.
    ToHalf,
    /// A float to an integer, toward zero and saturating. NaN gives 0.
    ToInt {
        /// Whether the integer is signed.
        signed: bool,
        /// Its width.
        to: Type,
    },
    /// An integer to a float, to nearest even.
    ToFloat {
        /// Whether the integer is signed.
        signed: bool,
        /// The float's width.
        to: Type,
    },
}

impl Unary {
    /// The type of the result, given the operand's.
    pub fn result(self, operand: Type) -> Type {
        match self {
            Unary::Truncate | Unary::Narrow => Type::B32,
            Unary::ZeroExtend | Unary::SignExtend | Unary::Widen => Type::B64,
            Unary::ToInt { to, .. } | Unary::ToFloat { to, .. } => to,
            _ => operand,
        }
    }
}

/// Operations on two values. Integers wrap; `S` and `U` mean signed and unsigned.
///
/// Division and remainder by zero give all ones. A shift by the width or more shifts everything
/// out, and a rotation goes round again. `And`, `Or` and `Xor` also take predicates. `FMin` and
/// `FMax` put -0 below +0 and ignore a single NaN; two give some NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Binary {
    Add,
    Sub,
    Mul,
    MulHighS,
    MulHighU,
    DivS,
    DivU,
    RemS,
    RemU,
    MinS,
    MinU,
    MaxS,
    MaxU,
    And,
    Or,
    Xor,
    Shl,
    ShrS,
    ShrU,
    RotateLeft,
    FMin,
    FMax,
}

impl Binary {
    /// Whether the second operand is a `B32` count.
    pub fn is_shift(self) -> bool {
        matches!(self, Binary::Shl | Binary::ShrS | Binary::ShrU | Binary::RotateLeft)
    }

    /// Whether the operands may change places.
    pub fn commutes(self) -> bool {
        use Binary::*;
        matches!(self, Add | Mul | MulHighS | MulHighU | MinS | MinU | MaxS | MaxU | And | Or | Xor)
    }
}

/// IEEE arithmetic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Float {
    Add,
    Sub,
    Mul,
    Div,
    Fma,
}

/// Comparisons. Those of floats are all false when either side is NaN; the others are built by
/// swapping and negating.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Compare {
    Eq,
    Ne,
    LtS,
    LeS,
    LtU,
    LeU,
    FEq,
    FNe,
    FLt,
    FLe,
    FOrdered,
}

impl Compare {
    /// Whether the operands are floats.
    pub fn is_float(self) -> bool {
        matches!(
            self,
            Compare::FEq | Compare::FNe | Compare::FLt | Compare::FLe | Compare::FOrdered
        )
    }
}

/// A direction of rounding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Rounding {
    NearestEven,
    Zero,
    Down,
    Up,
}

/// What a thread knows of its launch. An axis is 0, 1 or 2. All are `B32` unless the variant says
/// otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Special {
    /// `%tid`
    Thread(u8),
    /// `%ntid`
    BlockSize(u8),
    /// `%ctaid`
    Block(u8),
    /// `%nctaid`
    GridSize(u8),
    /// `%cluster_nctaid`, or 0 in a launch without clusters.
    ClusterSize(u8),
    /// `%cluster_ctarank`
    ClusterRank,
    /// `%laneid`
    Lane,
    /// The warp's number in its CTA.
    Warp,
    /// `%dynamic_smem_size`
    DynamicSharedSize,
    /// The bytes of local memory that each thread has in this launch.
    LocalSize,
    /// `B64`: nanoseconds, from a clock that never goes back.
    Clock,
    /// `B64`: the address of a cooperative launch's workspace, or 0.
    GridWorkspace,
    /// `B64`: the address that 32-bit pointers are offsets from.
    MemoryBase,
    /// `B64`: the address of the module's variable with this index, or its handle if it is a
    /// texture, sampler or surface. As it is no constant, code is the same wherever variables lie.
    Variable(u32),
}

impl Special {
    /// The type of its value.
    pub fn ty(self) -> Type {
        match self {
            Special::Clock | Special::GridWorkspace | Special::MemoryBase => Type::B64,
            Special::Variable(_) => Type::B64,
            _ => Type::B32,
        }
    }
}

/// What a thread does at a CTA's barrier.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Barrier {
    /// Arrives and waits.
    Sync,
    /// Arrives and goes on.
    Arrive,
    /// Arrives, waits, and learns how many threads gave a true predicate.
    Count,
}

/// The barriers that have no number. Warps that have exited count as arrived at them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum GroupBarrier {
    /// Arrives, and waits for the other three warps of the warpgroup.
    Warpgroup,
    /// Arrives at the cluster's barrier, and goes on.
    ClusterArrive,
    /// Waits until every warp of the cluster has made the arrival that this one made last.
    ClusterWait,
}

/// What the members of a mask do together. Only those that have not exited take part.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Collective {
    /// `(mask)`
    Sync,
    /// `(mask, Pred) -> B32`: the members whose predicate is true.
    Ballot,
    /// `(mask, B32 value, B32 lane) -> B32`: the value of that lane, which is below 32; 0 if it
    /// does not take part.
    Shuffle,
    /// `(mask, value) -> B32`: the members with the same value.
    Match,
    /// `(mask, B32) -> B32`: all members' values, combined.
    Reduce(Binary),
}

/// Why a kernel stops itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Trap {
    /// `trap` or `brkpt`.
    Instruction,
    /// Calls or `alloca` need more local memory than the launch has.
    StackOverflow,
    /// An indirect call's pointer is no function of that signature.
    BadCall,
    /// The index of a `brx.idx` is past its table.
    BadBranch,
}

/// What observers are told.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Note {
    /// `()`: a PTX instruction starts.
    Instruction,
    /// For a debugger, in the kernels that are lowered for one.
    Trace(crate::Trace),
    /// `(B32 address)`: this function's frame is now there.
    EnterFrame(FuncId),
    /// `(B32 address, B32 size)`: `alloca` gave this.
    Alloca,
    /// `(B32 address)`: local memory from there up is released.
    LeaveFrame,
    /// `()`: `cp.async.commit_group`.
    AsyncCommit,
    /// `()`: waits until at most this many committed groups are pending.
    AsyncWait(u32),
    /// `()`: the `mbarrier` update that follows also stands for the thread's earlier `cp.async`.
    AsyncArrive,
    /// `()`: `cp.async.bulk.commit_group`.
    BulkCommit,
    /// `()`: `cp.async.bulk.wait_group`.
    BulkWait {
        /// How many committed groups may stay pending.
        keep: u32,
        /// Whether it waits only until the sources have been read.
        reads_only: bool,
    },
    /// `()`: `wgmma.commit_group`.
    ProductCommit,
    /// `()`: `wgmma.wait_group`, with the groups that may stay pending.
    ProductWait(u32),
    /// `()`: `fence.proxy.async`, for one space or for all.
    ProxyFence(Option<Space>),
    /// `()`: the load that follows is an `ld.global.nc`.
    NonCoherent,
    /// `(address)`: a row that `ldmatrix` does not read, but that must be valid before `sm_80`.
    UnusedRow(Access),
    /// `()`: `griddepcontrol.wait`.
    WaitForPrerequisites,
    /// `()`: `griddepcontrol.launch_dependents`.
    LaunchDependents,
}
