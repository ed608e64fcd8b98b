//! `cp.async.bulk.tensor` and `cp.reduce.async.bulk.tensor`: copies through a tensor map.

use softwarp_ir::tensor_map::{BYTES, MAX_RANK};
use softwarp_ir::{Route, Space, TensorCopy, TensorElement};

use super::reduce::Reducer;
use super::rows::{Row, Rows};
use super::{Delivery, shared_range};
use crate::platform::{CACHE_LINE, prefetch_line};
use crate::routine::Touch;
use crate::span::{CHUNK, Chunk, Span};
use crate::tensor_map::{TensorMap, Window};
use crate::{AccessKind, BadAccess, FaultKind, Lanes, Warp};

const MAP_ALIGNMENT: u32 = 64;
/// Of the copy's start in shared memory. A swizzle moves chunks only within so many bytes.
const SHARED_ALIGNMENT: u32 = 128;
/// How far ahead of a load its rows are prefetched.
const ROWS_AHEAD: u64 = 8;
/// Each 16 bits of the NaN that fills what lies outside a tensor, whatever its type.
const OUT_OF_BOUNDS_NAN: u16 = 0x7FF7;

/// One lane's copy, with its map read and checked.
struct Request<'a> {
    form: TensorCopy,
    map: TensorMap,
    rows: Rows,
    /// The shared address that the instruction gives.
    shared: u32,
    completion: &'a [Lanes],
}

fn map_range(args: &[Lanes], lane: usize) -> BadAccess {
    let (space, address) = Space::resolve(args[0].b64()[lane]);
    BadAccess { kind: AccessKind::Read, space, address, size: BYTES as u32 }
}

fn illegal<T>(message: String) -> Result<T, FaultKind> {
    Err(FaultKind::IllegalInstruction(message))
}

impl<'a> Request<'a> {
    fn new(
        form: TensorCopy,
        warp: Warp,
        args: &'a [Lanes],
        lane: usize,
    ) -> Result<Self, FaultKind> {
        let place = map_range(args, lane);
        if place.space == Space::Shared {
            return Err(FaultKind::WrongSpace(place));
        }
        let map = match TensorMap::decode(&warp.span(place, MAP_ALIGNMENT)?.read(0)) {
            Ok(map) => map,
            Err(why) => return illegal(format!("the tensor map is not valid: {why}")),
        };
        let rank = usize::from(form.rank);
        if map.rank != rank {
            return illegal(format!("a copy in {rank} dimensions has a map of {}", map.rank));
        }
        if form.im2col != matches!(map.window, Window::Im2col { .. }) {
            return illegal("a copy and its tensor map must both be tiled, or both im2col".into());
        }

        let (operands, completion) = args[2..].split_at(rank + form.offsets());
        let mut words = [0; 2 * MAX_RANK];
        for (word, operand) in words.iter_mut().zip(operands) {
            *word = operand.b32()[lane];
        }
        let coordinates = &words.map(|word| word as i32)[..rank];
        if form.route == Route::Store && coordinates.iter().any(|&coordinate| coordinate < 0) {
            return illegal(format!("a tensor store cannot start at {coordinates:?}, below 0"));
        }
        if let (Route::Store, Window::Im2col { lower, upper, .. }) = (form.route, map.window)
            && (0..rank - 2).any(|axis| lower[axis] < 0 || upper[axis] > 0)
        {
            return illegal("the corners of an im2col store must be inside its tensor".into());
        }
        let rows = Rows::new(&map, coordinates, &words[rank..operands.len()])?;
        Ok(Self { form, map, rows, shared: args[1].b32()[lane], completion })
    }

    /// All the shared memory that the copy may touch, if it starts at `address`.
    fn extent(&self, kind: AccessKind, address: u32) -> BadAccess {
        let size = self.rows.count * self.rows.pitch;
        shared_range(kind, address, size.next_multiple_of(self.map.swizzle.max(CHUNK)))
    }

    /// The bits of an address that the swizzle changes.
    fn chunk_bits(&self) -> u32 {
        self.map.swizzle.saturating_sub(CHUNK)
    }

    /// The part of a row that is read or written in global memory, if any is.
    fn global_range(&self, row: &Row) -> Option<BadAccess> {
        let size = row.inside.len() as u32;
        // A load clips by the element. A store clips in whole chunks, and so may pass a row's end.
        let (kind, size) = match (self.form.route, self.form.reduction) {
            (Route::Store, None) => (AccessKind::Write, size.next_multiple_of(CHUNK)),
            (Route::Store, Some(_)) => (AccessKind::Atomic, size.next_multiple_of(CHUNK)),
            _ => (AccessKind::Read, size),
        };
        (size != 0).then_some(BadAccess { kind, space: Space::Global, address: row.global, size })
    }

    fn load(&self, warp: Warp, start: u32) -> Result<(), FaultKind> {
        let tile = warp.span(self.extent(AccessKind::Write, start), SHARED_ALIGNMENT)?;
        let rounds = matches!(self.map.element, TensorElement::Tf32 | TensorElement::Tf32Ftz);
        // Rows lie too far apart for the processor to foresee them.
        let lookahead = self.map.strides[0].wrapping_mul(ROWS_AHEAD);
        for row in self.rows.clone() {
            for offset in (0..self.rows.bytes).step_by(CACHE_LINE) {
                prefetch_line(row.global.wrapping_add(lookahead).wrapping_add(offset.into()));
            }
            let source =
                self.global_range(&row).map(|range| warp.span(range, CHUNK)).transpose()?;
            let offsets = (0..self.rows.bytes).step_by(CHUNK as usize);
            match source {
                Some(source) if row.inside.len() as u32 == self.rows.bytes => {
                    let chunk_bits = self.chunk_bits();
                    for offset in offsets {
                        let place = swizzled(chunk_bits, start, row.shared + offset);
                        let chunk = source.read(offset);
                        tile.write(place, if rounds { rounded_to_tf32(chunk) } else { chunk });
                    }
                }
                _ => {
                    for offset in offsets {
                        let chunk = self.clipped_chunk(&row, source, offset, rounds);
                        tile.write(swizzled(self.chunk_bits(), start, row.shared + offset), chunk);
                    }
                }
            }
        }
        Ok(())
    }

    /// The chunk at `offset` in a row that is clipped.
    fn clipped_chunk(&self, row: &Row, source: Option<Span>, offset: u32, rounds: bool) -> Chunk {
        let fill = if self.map.nan_fill { OUT_OF_BOUNDS_NAN.to_le_bytes() } else { [0; 2] };
        let mut chunk = std::array::from_fn(|byte| fill[byte % 2]);
        if let Some(source) = source
            && row.inside.contains(&offset)
        {
            let loaded = &mut chunk[..CHUNK.min(row.inside.end - offset) as usize];
            source.read_into(offset - row.inside.start, loaded);
            if rounds {
                for word in loaded.as_chunks_mut().0 {
                    *word = round_to_tf32(u32::from_le_bytes(*word)).to_le_bytes();
                }
            }
        }
        chunk
    }

    fn store(&self, warp: Warp) -> Result<(), FaultKind> {
        let tile = warp.span(self.extent(AccessKind::Read, self.shared), SHARED_ALIGNMENT)?;
        let reduction = self.form.reduction;
        let reducer = reduction.map(|op| Reducer::new(op, self.map.element)).transpose()?;
        for row in self.rows.clone() {
            let Some(range) = self.global_range(&row) else { continue };
            let destination = warp.span(range, CHUNK)?;
            // No coordinate of a store is negative, so what is inside starts with the row.
            for offset in (0..range.size).step_by(CHUNK as usize) {
                let chunk =
                    tile.read(swizzled(self.chunk_bits(), self.shared, row.shared + offset));
                match reducer {
                    None => destination.write(offset, chunk),
                    Some(reducer) => reducer.apply(destination, offset, chunk),
                }
            }
        }
        Ok(())
    }

    /// Tells `visit` of the chunks of a copy that starts at `start`, leaving out any gaps.
    fn shared_touches(&self, kind: AccessKind, start: u32, visit: &mut dyn FnMut(Touch)) {
        let extent = self.extent(kind, start);
        if extent.size == self.rows.count * self.rows.bytes {
            return visit(extent.into());
        }
        for row in self.rows.clone() {
            for offset in (0..self.rows.bytes).step_by(CHUNK as usize) {
                let address =
                    start.wrapping_add(swizzled(self.chunk_bits(), start, row.shared + offset));
                visit(shared_range(kind, address, CHUNK).into());
            }
        }
    }
}

/// Where a chunk lies, from the `start` of the copy. The pattern goes by the address itself.
#[inline(always)]
fn swizzled(chunk_bits: u32, start: u32, offset: u32) -> u32 {
    offset ^ (start.wrapping_add(offset) >> 3 & chunk_bits)
}

#[inline(always)]
fn rounded_to_tf32(mut chunk: Chunk) -> Chunk {
    for word in chunk.as_chunks_mut().0 {
        *word = round_to_tf32(u32::from_le_bytes(*word)).to_le_bytes();
    }
    chunk
}

/// To nearest even.
#[inline(always)]
fn round_to_tf32(bits: u32) -> u32 {
    const DROPPED: u32 = 0x1FFF;
    let is_odd = bits >> 13 & 1;
    let rounded = bits.wrapping_add(DROPPED / 2 + is_odd);
    (if f32::from_bits(bits).is_nan() { 0x7FFF_FFFF } else { rounded }) & !DROPPED
}

/// Runs [`softwarp_ir::Routine::TensorCopy`] for one lane.
pub fn run(form: TensorCopy, warp: Warp, args: &[Lanes], lane: usize) -> Result<(), FaultKind> {
    let request = Request::new(form, warp, args, lane)?;
    if form.route == Route::Store {
        return request.store(warp);
    }
    for delivery in Delivery::all(form.route, request.shared, request.completion, lane) {
        request.load(warp, delivery.address)?;
        delivery.complete(warp, request.rows.count * request.rows.bytes)?;
    }
    Ok(())
}

/// What [`run`] touches.
pub fn touches(
    form: TensorCopy,
    warp: Warp,
    args: &[Lanes],
    lane: usize,
    visit: &mut dyn FnMut(Touch),
) {
    let Ok(request) = Request::new(form, warp, args, lane) else { return };
    visit(map_range(args, lane).into());
    for range in request.rows.clone().filter_map(|row| request.global_range(&row)) {
        visit(range.into());
    }
    if form.route == Route::Store {
        return request.shared_touches(AccessKind::Read, request.shared, visit);
    }
    for delivery in Delivery::all(form.route, request.shared, request.completion, lane) {
        request.shared_touches(AccessKind::Write, delivery.address, visit);
        visit(Touch::CompleteTx(delivery.mbarrier));
    }
}
