//! Operations too rare or too large for the IR proper. Each is one function of the machine, over
//! a warp's lanes, that both engines call.

use crate::Type::{self, B32, B64};
use crate::{AsyncCopy, BulkCopy, TensorCopy, WarpgroupProduct};
use smallvec::{SmallVec, smallvec};

/// The types of a routine's arguments, or of its results.
pub type Types = SmallVec<[Type; 8]>;

/// What a routine does besides computing its results. With none of these it is a function of one
/// lane's arguments, which passes may fold, merge or drop.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Effects {
    /// It mixes the values of all 32 lanes, which must run it together.
    pub collective: bool,
    /// It reads something other than its arguments, and may fault.
    pub reads: bool,
    /// It changes, or depends on, state that other threads change while the kernel runs.
    pub shares_state: bool,
    /// It reads or writes ranges of memory, which the machine can list for observers.
    pub touches_ranges: bool,
}

impl Effects {
    /// Whether there are none.
    pub fn is_pure(self) -> bool {
        self == Self::default()
    }
}

/// A call into the machine. Addresses are generic, and 64 bits wide.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Routine {
    /// Arithmetic with a directed rounding.
    Directed(Directed),
    /// An `.approx` instruction with an H100's bits.
    Approximation(Approximation),
    /// `tex` and `tld4`. See [`TextureRead`] for the arguments; the results are four channels.
    Texture(TextureRead),
    /// `txq` and `suq`: (handle, mipmap level) to the property.
    Query(Property),
    /// `suld`: (handle, coordinates) to the elements.
    SurfaceLoad(SurfaceAccess),
    /// `sust`: (handle, coordinates, elements).
    SurfaceStore(SurfaceAccess),
    /// `sured`: (handle, coordinates, operand).
    SurfaceReduce(SurfaceAccess, Reduction),
    /// `mma`: the registers of A, B and C, then any sparsity metadata, to those of D.
    MatrixProduct(MatrixProduct),
    /// `ldmatrix`: the shared address of a row, to which this offset is added, to one fragment
    /// register for each tile. For observers, it is a load and [`Routine::RowsToFragments`].
    LoadTiles(Tiles, i32),
    /// The exchange in `ldmatrix`: four words in each lane, of which lane `8i + r` has row `r` of
    /// tile `i`, to one fragment register for each tile.
    RowsToFragments(Tiles),
    /// The exchange in `stmatrix`: the inverse of [`Routine::RowsToFragments`].
    FragmentsToRows(Tiles),
    /// `movmatrix`: the fragment of an 8 by 8 tile of halves to that of its transpose.
    Transpose,
    /// `wgmma.mma_async`.
    WarpgroupProduct(WarpgroupProduct),
    /// `cp.async`. For observers, it is loads and stores.
    AsyncCopy(AsyncCopy),
    /// `cp.async.bulk` and `cp.reduce.async.bulk`.
    BulkCopy(BulkCopy),
    /// The same through a tensor map.
    TensorCopy(TensorCopy),
    /// `vprintf`: (format, arguments) to the number of arguments read.
    Printf,
    /// `__assertfail`: (message, file, line, function). It always faults.
    AssertFail,
    /// `malloc`: (size, alignment) to an address, or to 0 when the heap is full.
    Malloc,
    /// `free`: an address.
    Free,
    /// A call of CUDA's device runtime: [`DEVICE_CALL_ARGUMENTS`] numbers to one, whose meanings
    /// the launch's host decides.
    DeviceCall,
    /// Nothing to a `B64` that tells where or when the warp runs.
    Residence(Residence),
}

/// How many arguments [`Routine::DeviceCall`] has.
pub const DEVICE_CALL_ARGUMENTS: usize = 11;

/// What [`Routine::Residence`] gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Residence {
    /// `%gridid`
    Grid,
    /// What to add to the clock for the nanoseconds since 1970.
    Epoch,
    /// `%smid`, in a kernel that does not read `%warpid`: one that the device reports.
    Multiprocessor,
    /// `%smid`, in a kernel that reads both. No two resident warps have the same pair.
    SlotMultiprocessor,
    /// `%warpid`, likewise.
    SlotWarp,
}

impl Residence {
    /// `%nsmid`
    pub const MULTIPROCESSORS: u64 = 132;
    /// `%nwarpid`
    pub const WARPS: u64 = 64;
}

impl Routine {
    /// What passes, engines and observers must allow for.
    pub fn effects(self) -> Effects {
        let pure = Effects::default();
        let on_shared_state = Effects { reads: true, shares_state: true, ..pure };
        match self {
            Self::Directed(_) | Self::Approximation(_) => pure,
            Self::Texture(_) | Self::Query(_) | Self::Residence(_) => {
                Effects { reads: true, ..pure }
            }
            Self::MatrixProduct(_)
            | Self::RowsToFragments(_)
            | Self::FragmentsToRows(_)
            | Self::Transpose => Effects { collective: true, ..pure },
            Self::LoadTiles(..) => Effects { collective: true, ..on_shared_state },
            Self::WarpgroupProduct(_) => {
                Effects { collective: true, reads: true, touches_ranges: true, ..pure }
            }
            Self::BulkCopy(_) | Self::TensorCopy(_) => {
                Effects { touches_ranges: true, ..on_shared_state }
            }
            Self::AsyncCopy(_)
            | Self::SurfaceLoad(_)
            | Self::SurfaceStore(_)
            | Self::SurfaceReduce(..)
            | Self::Printf
            | Self::AssertFail
            | Self::Malloc
            | Self::Free
            | Self::DeviceCall => on_shared_state,
        }
    }

    /// The types of the arguments and of the results.
    pub fn signature(self) -> (Types, Types) {
        match self {
            Self::Directed(form) => {
                let ty = if form.double { B64 } else { B32 };
                (smallvec![ty; form.operation.operands()], smallvec![ty])
            }
            Self::Texture(read) => {
                let mut arguments: Types = smallvec![B64; read.handles()];
                arguments.resize(read.arguments(), B32);
                (arguments, smallvec![B32; 4])
            }
            Self::Query(_) => (smallvec![B64, B32], smallvec![B32]),
            Self::SurfaceLoad(access) => (access.address(), access.elements()),
            Self::SurfaceStore(access) | Self::SurfaceReduce(access, _) => {
                (access.address().into_iter().chain(access.elements()).collect(), smallvec![])
            }
            Self::MatrixProduct(product) => {
                let ty = if product.a == Element::F64 { B64 } else { B32 };
                let [a, b, c, d] = product.registers();
                (smallvec![ty; a + b + c + usize::from(product.sparse.is_some())], smallvec![ty; d])
            }
            Self::LoadTiles(tiles, _) => (smallvec![B32], smallvec![B32; tiles.count.into()]),
            Self::RowsToFragments(tiles) => (smallvec![B32; 4], smallvec![B32; tiles.count.into()]),
            Self::FragmentsToRows(tiles) => (smallvec![B32; tiles.count.into()], smallvec![B32; 4]),
            Self::Approximation(_) | Self::Transpose => (smallvec![B32], smallvec![B32]),
            Self::WarpgroupProduct(product) => product.signature(),
            Self::AsyncCopy(_) => (smallvec![B32, B64, B32], smallvec![]),
            Self::BulkCopy(copy) => (copy.arguments(), smallvec![]),
            Self::TensorCopy(copy) => (copy.arguments(), smallvec![]),
            Self::Printf => (smallvec![B64, B64], smallvec![B32]),
            Self::AssertFail => (smallvec![B64, B64, B32, B64], smallvec![]),
            Self::Malloc => (smallvec![B64, B64], smallvec![B64]),
            Self::DeviceCall => (smallvec![B64; DEVICE_CALL_ARGUMENTS], smallvec![B64]),
            Self::Residence(_) => (smallvec![], smallvec![B64]),
            Self::Free => (smallvec![B64], smallvec![]),
        }
    }
}

/// How to compute what the PTX manual only bounds: approximations and matrix sums.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Numerics {
    /// Within the bounds, in the way that suits a CPU.
    #[default]
    Fast,
    /// With an H100's bits.
    Exact,
}

/// One function of the special function unit, from 32 bits to 32 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Approximation {
    /// What is computed.
    pub function: SpecialFunction,
    /// PTX's `.ftz`.
    pub flush: bool,
}

/// The functions of [`Approximation`], by PTX's names. They take and give an `f32`, but for those
/// that end in `64H`, which take and give the high word of an `f64`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum SpecialFunction {
    Rcp,
    Sqrt,
    Rsqrt,
    Ex2,
    Lg2,
    Sin,
    Cos,
    Tanh,
    Rcp64H,
    Rsqrt64H,
}

/// One IEEE operation that rounds in a direction. A NaN result has unspecified bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Directed {
    /// What is computed.
    pub operation: Arithmetic,
    /// Whether operands and result are f64, not f32.
    pub double: bool,
    /// PTX's `.ftz`, for f32.
    pub flush: bool,
    /// Which way the result is rounded.
    pub direction: Direction,
}

/// The operations of [`Directed`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Arithmetic {
    Mul,
    Fma,
    Div,
    Sqrt,
}

impl Arithmetic {
    /// How many operands it takes.
    pub fn operands(self) -> usize {
        match self {
            Self::Sqrt => 1,
            Self::Mul | Self::Div => 2,
            Self::Fma => 3,
        }
    }
}

/// The roundings other than to nearest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Direction {
    Zero,
    Down,
    Up,
}

/// The shape that an instruction expects of a texture or a surface.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Geometry {
    D1,
    D2,
    D3,
    Cube,
}

impl Geometry {
    /// How many coordinates name a point.
    pub fn coordinates(self) -> usize {
        match self {
            Self::D1 => 1,
            Self::D2 => 2,
            Self::D3 | Self::Cube => 3,
        }
    }
}

/// How a texture read picks its mipmap level.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Detail {
    /// Level 0.
    Base,
    /// One argument gives the level, in the type of the coordinates.
    Level,
    /// Two gradients follow, each with a float for every coordinate.
    Gradients,
}

/// A form of `tex` or `tld4`.
///
/// The arguments are, where present: the texture, the sampler, the layer, the coordinates, the
/// level or the gradients, and an offset for each coordinate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TextureRead {
    /// The shape of one layer.
    pub geometry: Geometry,
    /// Whether a layer is named.
    pub layered: bool,
    /// Whether the coordinates are whole texels, not floats.
    pub integer: bool,
    /// How the mipmap level is chosen.
    pub detail: Detail,
    /// For `tld4`, the channel of which the four neighbours are wanted.
    pub gather: Option<u8>,
    /// Whether a sampler of its own is named.
    pub sampler: bool,
    /// Whether offsets in texels are given.
    pub offsets: bool,
}

impl TextureRead {
    /// How many arguments are handles.
    pub fn handles(self) -> usize {
        1 + usize::from(self.sampler)
    }

    /// How many arguments choose the mipmap level.
    pub fn detail_arguments(self) -> usize {
        match self.detail {
            Detail::Base => 0,
            Detail::Level => 1,
            Detail::Gradients => 2 * self.geometry.coordinates(),
        }
    }

    fn arguments(self) -> usize {
        let position = usize::from(self.layered)
            + self.geometry.coordinates() * (1 + usize::from(self.offsets));
        self.handles() + position + self.detail_arguments()
    }
}

/// What `txq` or `suq` asks. The names are PTX's, but a surface counts its absent axes in its own
/// way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Property {
    Width,
    Height,
    Depth,
    SurfaceHeight,
    SurfaceDepth,
    ChannelDataType,
    ChannelOrder,
    NormalizedCoords,
    ForceUnnormalizedCoords,
    FilterMode,
    AddressMode(u8),
    ArraySize,
    MipmapLevels,
    Samples,
    MemoryLayout,
}

/// What a surface access outside the surface does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Boundary {
    /// It faults.
    Trap,
    /// It moves to the nearest element.
    Clamp,
    /// It reads zeros and writes nothing.
    Zero,
}

/// A form of `suld`, `sust` or `sured`. Its address is a handle, any layer, and the coordinates.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SurfaceAccess {
    /// The shape of one layer; never a cube.
    pub geometry: Geometry,
    /// Whether a layer is named.
    pub layered: bool,
    /// Whether x counts texels and the elements are channels to convert, not raw bytes.
    pub formatted: bool,
    /// The size of an element: 1, 2, 4 or 8.
    pub bytes: u8,
    /// The number of elements: 1, 2 or 4.
    pub count: u8,
    /// What happens outside the surface.
    pub boundary: Boundary,
}

impl SurfaceAccess {
    /// The types of the arguments that locate the access.
    pub fn address(self) -> Types {
        let mut types: Types = smallvec![B64];
        types.resize(1 + usize::from(self.layered) + self.geometry.coordinates(), B32);
        types
    }

    fn elements(self) -> Types {
        smallvec![if self.bytes == 8 { B64 } else { B32 }; self.count.into()]
    }
}

/// How `sured` combines its operand with an element. A formatted access takes the sign from the
/// surface.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Reduction {
    Add,
    Min { signed: bool },
    Max { signed: bool },
    And,
    Or,
}

/// The type of a matrix's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Element {
    F64,
    F32,
    Tf32,
    F16,
    Bf16,
    E4m3,
    E5m2,
    S32,
    S8,
    U8,
    S4,
    U4,
    B1,
}

impl Element {
    /// The bits that one element takes in a register.
    #[inline]
    pub fn bits(self) -> usize {
        match self {
            Self::F64 => 64,
            Self::F32 | Self::Tf32 | Self::S32 => 32,
            Self::F16 | Self::Bf16 => 16,
            Self::E4m3 | Self::E5m2 | Self::S8 | Self::U8 => 8,
            Self::S4 | Self::U4 => 4,
            Self::B1 => 1,
        }
    }

    /// How many elements share a register.
    #[inline]
    pub fn packed(self) -> usize {
        (32 >> self.bits().ilog2()).max(1)
    }
}

/// What sets a matrix product apart from a plain sum of products.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Variant {
    /// Nothing. Single bits multiply by `and`.
    Plain,
    /// The integer sum is clamped.
    Saturating,
    /// Single bits multiply by `xor`.
    Xor,
    /// The f64 sum is rounded in a direction at each step.
    Rounded(Direction),
    /// `m8n8k4` on halves: four separate products, each in eight lanes.
    Quads {
        /// Whether a lane holds part of a column of A, not a row.
        a_by_column: bool,
        /// Whether a lane holds part of a row of B, not a column.
        b_by_row: bool,
    },
}

/// D = A B + C, where A is `m` by `k` and B is `k` by 8, in the fragments of PTX's `mma`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MatrixProduct {
    /// The rows of A, C and D: 8 or 16.
    pub m: u8,
    /// The rows of B.
    pub k: u16,
    /// The elements of A.
    pub a: Element,
    /// The elements of B.
    pub b: Element,
    /// The elements of C.
    pub c: Element,
    /// The elements of D.
    pub d: Element,
    /// How the sum is formed.
    pub variant: Variant,
    /// Where half of A is left out as zero, the selector of the lanes that hold the metadata.
    pub sparse: Option<u8>,
    /// Whether floats are summed as a tensor core does.
    pub numerics: Numerics,
}

impl MatrixProduct {
    /// How many registers of each lane hold A, B, C and D.
    pub fn registers(self) -> [usize; 4] {
        let m = usize::from(self.m);
        let k = usize::from(self.k);
        let lanes = if matches!(self.variant, Variant::Quads { .. }) { 8 } else { 32 };
        let stored = if self.sparse.is_some() { k / 2 } else { k };
        [(m * stored, self.a), (k * 8, self.b), (m * 8, self.c), (m * 8, self.d)]
            .map(|(size, element)| size / lanes / element.packed())
    }
}

/// The 8 by 8 tiles of halves that `ldmatrix` or `stmatrix` moves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tiles {
    /// 1, 2 or 4.
    pub count: u8,
    /// Whether each is transposed on the way.
    pub transposed: bool,
}
