//! Turns a warp's frame into the description that both engines understand, and back.
//!
//! The way out, deoptimisation, always works. The way in, on-stack replacement, works only if the
//! warp's values have the shapes that the code was compiled for, which is tested.

use rustc_hash::FxHashMap;
use softwarp_ir::analysis::{Indexed, Linear, Liveness, Shape, only_exits};
use softwarp_ir::{self as ir, Barrier, Type, Value};
use softwarp_machine::{FULL, Lanes, Mask, Path, Turns, WARP, WarpState, lanes_of};

use super::Compiled;
use super::frame::{Frame, LIVE, Map, PLACE, Reason, VOTES, YieldPoint};
use crate::layout::ValueLayout;

impl Compiled {
    /// Describes a warp that is at a yield point.
    pub(super) fn describe(&self, frame: &mut Frame<'_>) -> WarpState {
        let body = &self.kernel.body;
        let liveness = self.liveness.get_or_init(|| Liveness::new(body));
        let point = self.map.point(frame.word(PLACE));
        let mut paths = Vec::new();
        for group in &point.groups {
            let mask = frame.word(group.mask);
            if mask != 0 {
                let live = liveness.before(body, group.site.block, group.site.index);
                let values = live.into_iter().map(|value| (value, self.read(frame, point, value)));
                paths.push(Path { site: group.site, mask, values: values.collect() });
            }
        }
        let turns = self.map.wait_loops.iter().map(|&wait_loop| Turns {
            taken: frame.word(Map::turns(wait_loop)),
            budget: wait_loop.budget,
        });
        WarpState { paths, turns: turns.collect() }
    }

    /// The result of the barrier that a yield point follows, which the code has yet to define.
    fn votes_at(&self, point: &YieldPoint) -> Option<Value> {
        let ir::Site { block, index } = point.groups[0].site;
        let counts = matches!(point.reason, Reason::Barrier(Barrier::Count, _));
        counts.then(|| self.kernel.body.blocks[block].insts[index - 1].results[0])
    }

    fn read(&self, frame: &mut Frame<'_>, point: &YieldPoint, value: Value) -> Lanes {
        if self.votes_at(point) == Some(value) {
            return Lanes::splat(Type::B32, frame.word(VOTES).into());
        }
        let (offset, layout) = self.map.find_slot(value).expect("a live value is in the frame");
        let mut lanes = Lanes::ZERO;
        let (cells, _) = frame.bytes(offset, layout.size()).as_chunks();
        for (cell, &bytes) in lanes.b64_mut().iter_mut().zip(cells) {
            *cell = u64::from_ne_bytes(bytes);
        }
        layout.expand(&mut lanes);
        lanes
    }

    /// Makes the frame that of a warp that the interpreter has run so far. On failure the frame is
    /// of no use, and the warp stays where it is.
    pub(super) fn fill(&self, frame: &mut Frame<'_>, saved: &WarpState) -> Option<()> {
        let body = &self.kernel.body;
        // Compiled code retires lanes as soon as they have nothing left to do but exit.
        let is_gone = |path: &&Path| only_exits(body, path.site.block);
        let paths: Vec<&Path> = saved.paths.iter().filter(|path| !is_gone(path)).collect();
        let live = paths.iter().fold(0, |live, path| live | path.mask);
        let running = paths.first()?;
        let resumes_here = |point: &YieldPoint| {
            point.groups[0].site == running.site && point.reason != Reason::Diverged
        };
        let index = self.map.points.iter().position(resumes_here)?;
        let point = &self.map.points[index];
        let has_group = |path: &&Path| point.groups.iter().any(|group| group.site == path.site);
        if !paths.iter().all(has_group) || (point.all_alive && live != FULL) {
            return None;
        }

        for group in &point.groups {
            let path = paths.iter().find(|path| path.site == group.site);
            frame.set_word(group.mask, path.map_or(0, |path| path.mask));
            if path.is_none() {
                // Lanes that come here later are blended into zeros.
                for &param in &body.blocks[group.site.block].params {
                    let (offset, layout) = self.map.find_slot(param)?;
                    frame.bytes(offset, layout.size()).fill(0);
                }
            }
        }
        for (value, (mask, lanes)) in merge_values(&paths, &body.values) {
            if self.votes_at(point) == Some(value) {
                frame.set_word(VOTES, lanes.b32()[mask.trailing_zeros() as usize]);
                continue;
            }
            let (offset, layout) = self.map.find_slot(value)?;
            let packed = pack(layout, &lanes, mask)?;
            let (cells, _) = frame.bytes(offset, layout.size()).as_chunks_mut();
            for (cell, bits) in cells.iter_mut().zip(packed.b64()) {
                *cell = bits.to_ne_bytes();
            }
        }
        for (&wait_loop, turns) in self.map.wait_loops.iter().zip(&saved.turns) {
            frame.set_word(Map::turns(wait_loop), turns.taken);
        }
        frame.set_word(LIVE, live);
        frame.set_word(PLACE, index as u32 + 1);
        Some(())
    }
}

/// Each value that any path has, with all the lanes in which it is live.
fn merge_values(paths: &[&Path], table: &ir::ValueTable) -> FxHashMap<Value, (Mask, Lanes)> {
    let mut merged: FxHashMap<Value, (Mask, Lanes)> = FxHashMap::default();
    for path in paths {
        for (value, lanes) in &path.values {
            let (mask, all) = merged.entry(*value).or_default();
            *mask |= path.mask;
            all.blend(table.ty(*value), path.mask, lanes);
        }
    }
    merged
}

/// A stored value that expands to `lanes` in the lanes of `mask`, if the layout can hold one.
///
/// The code trusts each value's bounds in idle lanes too, so those copy lanes that are not idle.
fn pack(layout: ValueLayout, lanes: &Lanes, mask: Mask) -> Option<Lanes> {
    let ty = layout.ty;
    let first_of = |lanes: Mask| lanes.trailing_zeros() as usize;
    // For each base, the lanes that it is worked out from.
    let witnesses = |base: u32| match mask & layout.lanes_of_base(base) {
        0 => mask & layout.lanes_of_base(first_of(mask) as u32 / layout.row),
        own => own,
    };
    let place_in_row = |lane: usize| (lane as u32 % layout.row) as u64;
    let bases = layout.bases() as usize;

    let mut packed = Lanes::ZERO;
    match layout.shape {
        Shape::Varying => {
            packed = Lanes::splat(ty, lanes.get(ty, first_of(mask)));
            packed.blend(ty, mask, lanes);
        }
        Shape::Linear(Linear { stride, .. }) => {
            for base in 0..bases {
                let lane = first_of(witnesses(base as u32));
                let offset = (stride as u64).wrapping_mul(place_in_row(lane));
                packed.b64_mut()[base] = lanes.get(ty, lane).wrapping_sub(offset) & ty.ones();
            }
        }
        // Any split into a base and an index will do, so take one whose index cannot wrap.
        Shape::Indexed(Indexed { stride: Some(stride), scale, .. }) => {
            let first_index = stride.min(0).wrapping_mul(1 - i64::from(layout.row)) as u64;
            for base in 0..bases {
                let lane = first_of(witnesses(base as u32));
                let index =
                    first_index.wrapping_add((stride as u64).wrapping_mul(place_in_row(lane)));
                packed.b64_mut()[base] = first_index & Type::B32.ones();
                packed.b64_mut()[bases + base] =
                    lanes.b64()[lane].wrapping_sub(index.wrapping_mul(scale as u64));
            }
        }
        Shape::Indexed(Indexed { stride: None, scale, .. }) => {
            for base in 0..bases {
                // Count from the lane with the least index, which idle lanes then share.
                let values = lanes_of(witnesses(base as u32)).map(|lane| lanes.b64()[lane] as i64);
                let start = if scale < 0 { values.max()? } else { values.min()? };
                packed.b64_mut()[WARP / 2 + base] = start as u64;
                for lane in lanes_of(mask & layout.lanes_of_base(base as u32)) {
                    let distance = (lanes.b64()[lane] as i64).wrapping_sub(start);
                    packed.b32_mut()[lane] = distance.checked_div(scale).unwrap_or(0) as u32;
                }
            }
        }
    }

    // Lanes that have run out of step may disagree on what the analysis took to be uniform.
    let mut expanded = packed;
    layout.expand(&mut expanded);
    lanes_of(mask).all(|lane| expanded.get(ty, lane) == lanes.get(ty, lane)).then_some(packed)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn linear(rows: bool, stride: i64) -> Shape {
        Shape::Linear(Linear { rows, stride, zeros: 0 })
    }

    fn indexed(rows: bool, stride: Option<i64>, signed: bool, scale: i64) -> Shape {
        Shape::Indexed(Indexed { rows, stride, signed, scale })
    }

    fn packs(shape: Shape, mask: Mask, value: impl Fn(i64) -> i64) -> bool {
        let lanes = Lanes::from_b64(|lane| value(lane as i64) as u64);
        pack(ValueLayout { ty: Type::B64, shape, row: 8 }, &lanes, mask).is_some()
    }

    #[test]
    fn values_of_each_shape_are_packed_from_any_lanes() {
        let base = 0x7000_0000_0000;
        for mask in [FULL, 1 << 31, 0x00f0_0002, 0xaaaa_0000] {
            assert!(packs(linear(false, 0), mask, |_| -5));
            assert!(packs(linear(true, -4), mask, |lane| base + lane / 8 * 1000 - lane % 8 * 4));
            for signed in [false, true] {
                for stride in [3, -3] {
                    let value = |lane: i64| base + lane / 8 * 77 + lane % 8 * stride * 8;
                    assert!(packs(indexed(true, Some(stride), signed, 8), mask, value));
                }
                for scale in [12, -12, 0] {
                    let value = |lane: i64| base + (lane * lane % 13 - 6) * scale;
                    assert!(packs(indexed(false, None, signed, scale), mask, value));
                    assert!(packs(indexed(true, None, signed, scale), mask, |lane| value(lane)
                        + lane / 8));
                }
            }
        }
    }

    #[test]
    fn values_that_lack_their_shape_are_refused() {
        assert!(!packs(linear(false, 0), FULL, |lane| lane / 31));
        assert!(packs(linear(false, 0), FULL >> 1, |lane| lane / 31));
        assert!(!packs(linear(false, 1), FULL, |lane| lane));
        assert!(!packs(indexed(false, None, true, 4), FULL, |lane| lane << 40));
    }
}
