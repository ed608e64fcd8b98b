//! A run of tensor-core instructions, as steps on registers that stay where an engine keeps them.
//!
//! The engine decides once which operands to widen and where, so a run is one call from compiled
//! code. Each kind of step has a function of its own for each vector level.

use std::ops::Range;

use softwarp_ir::{AsyncCopy, Element, Loc, Major, Tiles, WarpgroupProduct};

use super::async_copy::Request;
use super::dense::vectors::with_vectors;
use super::dense::{self, Accumulator, Floats, Registers};
use super::tiles::{ROWS, SharedMemory, TileLoader, row_addresses};
use super::vector::vectorised;
use super::wgmma;
use crate::{Each, FaultKind, LaneFault, Level, Mask, WARP, Warp};

/// Where a value starts in the frame, in words. One of 64 bits starts at an even place.
pub type Place = u32;

/// The room that a [`Step::Warpgroup`] uses, from the start.
pub const WARPGROUP_ROOM: usize = wgmma::ROOM;

/// A part of an instruction, or of several. Ranges are of the room for widened operands.
#[allow(missing_docs, reason = "each variant describes its fields")]
#[repr(u8)]
pub enum Step {
    /// Copies registers, each from the first place to the second.
    Copy(Vec<[Place; 2]>),
    /// Fills registers with zeros, unless the 64 bits at `keeps` have any set.
    Clear { keeps: Place, registers: Vec<Place> },
    /// Widens the registers of A, which run down its `halves` and then along K.
    WidenA { element: Element, halves: usize, registers: Vec<Place>, room: Range<usize> },
    /// Widens tiles of B, each from a place to the room from a unit.
    WidenB { element: Element, origin: Origin, tiles: Vec<(Place, u32)> },
    /// Widens an operand of a dense `wgmma`, whose descriptor is the 64 bits at a place. The panels
    /// of B follow each other.
    WidenShared {
        form: WarpgroupProduct,
        side: Side,
        descriptor: Place,
        room: Range<usize>,
        loc: Loc,
    },
    /// Adds the product of A and each panel, given by its start, to the next registers of D.
    Multiply {
        accumulator: Accumulator,
        halves: usize,
        a: Range<usize>,
        panels: Vec<usize>,
        d: Vec<Place>,
    },
    /// `ldmatrix`, several times.
    LoadTiles { tiles: Tiles, loads: Vec<TileLoad> },
    /// The same, but it only checks the rows' addresses, and leaves them in the first result.
    LocateTiles { tiles: Tiles, loads: Vec<TileLoad> },
    /// `cp.async`, several times.
    AsyncCopies(Vec<Transfer>),
    /// Any `wgmma`, whole.
    Warpgroup(Box<Warpgroup>),
}

/// One of the factors of a product.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Side {
    A,
    B,
}

/// What a place has of a tile of B.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// The tile itself.
    Register,
    /// The addresses of its rows, from a [`Step::LocateTiles`] of all 32 lanes.
    Rows(Major),
}

/// One `cp.async`.
pub struct Transfer {
    /// Its form.
    pub form: AsyncCopy,
    /// Its arguments.
    pub args: [Place; 3],
    /// 64 bits that outlast the run, and may start as anything.
    pub history: Place,
    /// Its PTX.
    pub loc: Loc,
}

/// One `ldmatrix`.
pub struct TileLoad {
    /// The register with the addresses.
    pub bases: Place,
    /// What is added to them.
    pub offset: i32,
    /// Its results, and then anything.
    pub fragments: [Place; 4],
    /// Its PTX.
    pub loc: Loc,
}

/// A `wgmma` whose D holds C.
pub struct Warpgroup {
    /// Its form.
    pub form: WarpgroupProduct,
    /// B's descriptor, whether to add C, and any descriptor of A: 64 bits each.
    pub scalars: Vec<Place>,
    /// Any registers of A, and then any of metadata.
    pub registers: Vec<Place>,
    /// The registers of D.
    pub d: Vec<Place>,
    /// Its PTX.
    pub loc: Loc,
}

impl Step {
    /// Whether the kernel can be at fault here.
    pub fn may_fault(&self) -> bool {
        match self {
            Step::Copy(_) | Step::Clear { .. } | Step::Multiply { .. } => false,
            Step::WidenA { .. } | Step::WidenB { .. } => false,
            Step::WidenShared { .. } | Step::Warpgroup(_) | Step::AsyncCopies(_) => true,
            Step::LoadTiles { .. } | Step::LocateTiles { .. } => true,
        }
    }
}

/// What has gone wrong, and where. The box keeps it out of the way of the steps that succeed.
pub type Failure = Box<(LaneFault, Loc)>;

#[cold]
fn failure(fault: LaneFault, loc: Loc) -> Failure {
    Box::new((fault, loc))
}

/// Takes the steps in turn, for the lanes of `mask`. `room` should start on a cache line.
pub fn run(
    steps: &[Step],
    warp: &Warp,
    mask: Mask,
    frame: &mut [u32],
    room: &mut [Floats],
) -> Result<(), Failure> {
    let simd = warp.launch.services.simd;
    let in_first_lane = |kind| LaneFault { lane: mask.trailing_zeros() as usize, kind };
    for step in steps {
        match *step {
            Step::Copy(ref copies) => copy(simd, copies, frame),
            Step::Clear { keeps, ref registers } => {
                if *wide(frame, keeps) == [0] {
                    vectorised!(simd, Registers::new(frame, registers).clear());
                }
            }
            Step::WidenA { element, halves, ref registers, room: ref units } => {
                widen_a(simd, element, halves, registers, frame, &mut room[units.clone()])
            }
            Step::WidenB { element, origin: Origin::Register, ref tiles } => {
                widen_b(simd, element, tiles, frame, room)
            }
            Step::WidenB { element, origin: Origin::Rows(major), ref tiles } => {
                widen_located_b(element, major, tiles, warp, frame, room)
            }
            Step::WidenShared { ref form, side, descriptor, room: ref units, loc } => {
                let [descriptor] = *wide(frame, descriptor);
                let room = &mut room[units.clone()];
                let outcome = match side {
                    Side::A => wgmma::widen_a(form, warp, descriptor, room),
                    Side::B => wgmma::widen_b(form, warp, descriptor, 0, room),
                };
                outcome.map_err(|kind| failure(in_first_lane(kind), loc))?;
            }
            Step::Multiply { accumulator, halves, ref a, ref panels, ref d } => {
                let product = dense::Product { a: &room[a.clone()], room, panels };
                product.add(simd, accumulator, halves, &mut Registers::new(frame, d));
            }
            Step::LoadTiles { tiles, ref loads } => match tiles.count {
                1 => load_tiles::<1>(tiles.transposed, loads, warp, mask, frame)?,
                2 => load_tiles::<2>(tiles.transposed, loads, warp, mask, frame)?,
                _ => load_tiles::<4>(tiles.transposed, loads, warp, mask, frame)?,
            },
            Step::LocateTiles { tiles, ref loads } => match tiles.count {
                1 => locate_tiles::<1>(loads, warp, mask, frame)?,
                2 => locate_tiles::<2>(loads, warp, mask, frame)?,
                _ => locate_tiles::<4>(loads, warp, mask, frame)?,
            },
            Step::AsyncCopies(ref transfers) => copy_async(transfers, warp, mask, frame)?,
            Step::Warpgroup(ref product) => {
                let outcome = product.run(warp, frame, room);
                outcome.map_err(|kind| failure(in_first_lane(kind), product.loc))?;
            }
        }
    }
    Ok(())
}

#[inline(always)]
fn register(frame: &[u32], place: Place) -> &Each<u32> {
    let start = place as usize;
    frame[start..start + WARP].try_into().expect("it has a word for each lane")
}

/// `N` values of 64 bits.
#[inline(always)]
fn wide<const N: usize>(frame: &[u32], place: Place) -> &[u64; N] {
    let start = place as usize;
    let pointer = frame[start..start + 2 * N].as_ptr().cast::<[u64; N]>();
    assert!(pointer.is_aligned(), "64 bits start at an even place");
    // SAFETY: it is aligned and within the frame, and any bits are an integer.
    unsafe { &*pointer }
}

fn copy(simd: Level, copies: &[[Place; 2]], frame: &mut [u32]) {
    with_vectors!(simd, |_vectors| {
        for places in copies {
            let words = *register(frame, places[0]);
            *Registers::new(frame, places).get(1) = words;
        }
    })
}

fn widen_a(
    simd: Level,
    element: Element,
    halves: usize,
    registers: &[Place],
    frame: &[u32],
    a: &mut [Floats],
) {
    with_vectors!(simd, |vectors| {
        for (number, &place) in registers.iter().enumerate() {
            dense::widen_a(vectors, simd, element, halves, number, register(frame, place), a);
        }
    })
}

fn widen_b(
    simd: Level,
    element: Element,
    registers: &[(Place, u32)],
    frame: &[u32],
    room: &mut [Floats],
) {
    with_vectors!(simd, |vectors| {
        for &(place, unit) in registers {
            let groups = &mut room[unit as usize..];
            dense::widen_b(vectors, simd, element, Major::K, register(frame, place), groups);
        }
    })
}

fn load_tiles<const COUNT: usize>(
    transposed: bool,
    loads: &[TileLoad],
    warp: &Warp,
    mask: Mask,
    frame: &mut [u32],
) -> Result<(), Failure> {
    with_vectors!(warp.launch.services.simd, |vectors| {
        let loader = TileLoader::new(warp, mask, transposed);
        for load in loads {
            let rows = row_addresses::<COUNT>(register(frame, load.bases), load.offset);
            let fragments = Registers::new(frame, &load.fragments);
            loader.load(vectors, &rows, fragments).map_err(|fault| failure(fault, load.loc))?;
        }
        Ok(())
    })
}

fn locate_tiles<const COUNT: usize>(
    loads: &[TileLoad],
    warp: &Warp,
    mask: Mask,
    frame: &mut [u32],
) -> Result<(), Failure> {
    with_vectors!(warp.launch.services.simd, |vectors| {
        let loader = TileLoader::new(warp, mask, false);
        for load in loads {
            let rows = row_addresses::<COUNT>(register(frame, load.bases), load.offset);
            let start = load.fragments[0] as usize;
            let kept = &mut frame[start..start + COUNT * ROWS];
            kept.copy_from_slice(rows.as_flattened());
            let kept = kept.as_chunks().0.first_chunk::<COUNT>().expect("it has each tile's rows");
            loader.check(vectors, kept).map_err(|fault| failure(fault, load.loc))?;
        }
        Ok(())
    })
}

fn widen_located_b(
    element: Element,
    major: Major,
    tiles: &[(Place, u32)],
    warp: &Warp,
    frame: &[u32],
    room: &mut [Floats],
) {
    let simd = warp.launch.services.simd;
    with_vectors!(simd, |vectors| {
        let shared = SharedMemory::of(warp);
        for &(place, unit) in tiles {
            let start = place as usize;
            let rows: &[u32; ROWS] = frame[start..start + ROWS].try_into().expect("it is a tile");
            let chunks = shared.chunks(vectors, std::array::from_ref(rows));
            let words = chunks.expect("the rows have been located").tile(vectors, |row| [0, row]);
            dense::widen_b(vectors, simd, element, major, &words, &mut room[unit as usize..]);
        }
    })
}

fn copy_async(
    transfers: &[Transfer],
    warp: &Warp,
    mask: Mask,
    frame: &mut [u32],
) -> Result<(), Failure> {
    with_vectors!(warp.launch.services.simd, |_vectors| {
        for &Transfer { form, args: [to, from, lengths], history, loc } in transfers {
            let to = register(frame, to);
            let from = wide(frame, from);
            let request = Request { form, to, from, lengths: register(frame, lengths) };
            request.run(warp, mask).map_err(|fault| failure(fault, loc))?;

            let [last] = *wide(frame, history);
            let first = from[0];
            request.prefetch(first.wrapping_sub(last));
            let words = [first as u32, (first >> 32) as u32];
            frame[history as usize..][..2].copy_from_slice(&words);
        }
        Ok(())
    })
}

impl Warpgroup {
    #[inline(never)]
    fn run(&self, warp: &Warp, frame: &mut [u32], room: &mut [Floats]) -> Result<(), FaultKind> {
        let mut scalars = [0; 3];
        for (value, &place) in scalars.iter_mut().zip(&self.scalars) {
            [*value] = *wide(frame, place);
        }
        let mut operands = wgmma::Operands {
            b_descriptor: scalars[0],
            adds_c: scalars[1] != 0,
            a_descriptor: scalars[2],
            a: [[0; WARP]; _],
            metadata: self.registers.last().map_or([0; WARP], |&place| *register(frame, place)),
        };
        for (words, &place) in operands.a.iter_mut().zip(&self.registers) {
            *words = *register(frame, place);
        }
        wgmma::multiply_add(
            self.form,
            warp,
            &mut operands,
            &mut Registers::new(frame, &self.d),
            room,
        )
    }
}
