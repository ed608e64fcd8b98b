//! `tex` and `tld4`.
//!
//! Each step works on all 32 lanes at once, idle ones too, so that it is a few vector instructions.
//! Lanes that differ in texture or in mipmap level are served group by group.

use softwarp_ir::{Detail, Geometry, TextureRead};

use super::coordinates::{Axis, WHOLE, biased_level, level_of_gradients, split};
use super::cube::{Face, across_seams, share_cube_corners};
use super::decode::Decoder;
use super::texels::{Texels, entry};
use super::{AddressMode, Filter, Sampler};
use crate::routine::vector::{lanes_with, vectorised};
use crate::{Each, LaneFault, Lanes, Launch, Level, Mask, WARP, each, lanes_of};

const ORIGIN: Each<i32> = [0; WARP];

/// Runs [`softwarp_ir::Routine::Texture`].
pub(crate) fn run(
    simd: Level,
    form: TextureRead,
    launch: &Launch,
    mask: Mask,
    args: &[Lanes],
    results: &mut [Lanes],
) -> Result<(), LaneFault> {
    let Some(lane) = lanes_of(mask).next() else { return Ok(()) };
    let (handles, operands) = args.split_at(form.handles());
    vectorised!(simd, {
        if lanes_like(lane, handles, mask) != mask {
            return run_apart(simd, form, launch, mask, args, results);
        }
        let texture = entry(launch, handles[0].b64()[lane], lane)?;
        let sampler = match handles.get(1) {
            Some(handles) => &entry(launch, handles.b64()[lane], lane)?.sampler,
            None => &texture.sampler,
        };
        let mut filled = 0;
        if let Some(texels) =
            Texels::of(texture, launch, lane)?.filter(|&texels| suits(form, texels))
        {
            let decoder = Decoder::new(simd, texels.image().format, &texture.sampler);
            Read { simd, form, args: operands, mask, texels, sampler, decoder }.run(results);
            filled = if form.gather.is_some() { 4 } else { decoder.channels() };
        }
        // The channels that the texture lacks are 0.
        for result in &mut results[filled..4] {
            *result.b32_mut() = [0; WARP];
        }
        Ok(())
    })
}

/// The lanes of `mask` that have the same handles as `lane`.
#[inline(always)]
fn lanes_like(lane: usize, handles: &[Lanes], mut mask: Mask) -> Mask {
    for handles in handles {
        mask = lanes_with(handles.b64(), handles.b64()[lane], mask);
    }
    mask
}

/// Serves each group of lanes with the same handles by itself.
#[cold]
fn run_apart(
    simd: Level,
    form: TextureRead,
    launch: &Launch,
    mut rest: Mask,
    args: &[Lanes],
    results: &mut [Lanes],
) -> Result<(), LaneFault> {
    let mut part = [Lanes::ZERO; 4];
    while let Some(lane) = lanes_of(rest).next() {
        let group = lanes_like(lane, &args[..form.handles()], rest);
        run(simd, form, launch, group, args, &mut part)?;
        merge(group, &part, results);
        rest &= !group;
    }
    Ok(())
}

/// Copies the lanes of `mask`.
fn merge(mask: Mask, part: &[Lanes], results: &mut [Lanes]) {
    for (result, part) in results.iter_mut().zip(part) {
        for lane in lanes_of(mask) {
            result.b32_mut()[lane] = part.b32()[lane];
        }
    }
}

/// A texture of another kind than the instruction expects reads as zeros.
#[inline(always)]
fn suits(form: TextureRead, texels: Texels) -> bool {
    let by_index = form.geometry == Geometry::D1
        && form.integer
        && !form.layered
        && form.detail == Detail::Base;
    texels.image().linear == by_index
        && (texels.image().axes == 3) == (form.geometry == Geometry::D3)
}

/// A read by lanes that share a texture and a sampler.
#[derive(Clone, Copy)]
struct Read<'a> {
    simd: Level,
    form: TextureRead,
    /// The arguments after the handles.
    args: &'a [Lanes],
    mask: Mask,
    texels: Texels<'a>,
    sampler: &'a Sampler,
    decoder: Decoder,
}

/// Where a read falls, in every level alike.
#[derive(Clone, Copy)]
struct Place<'a> {
    coordinates: [&'a Each<u32>; 3],
    /// The layer or face, unless there is a third axis.
    slices: &'a Each<i32>,
}

/// The weighted sum of texels in each channel.
type Sums = [Each<f64>; 4];

impl<'a> Read<'a> {
    /// The reads of one texel are by far the commonest, so their steps are inlined here. Other
    /// reads call them.
    #[inline(always)]
    fn run(&self, results: &mut [Lanes]) {
        let form = self.form;
        let image = self.texels.image();
        // What `place` may come to borrow.
        let layers;
        let on_faces;
        let faces;
        let mut place = Place {
            coordinates: [self.coordinate(0), self.coordinate(1), self.coordinate(2)],
            slices: &ORIGIN,
        };
        if form.layered {
            // Whole coordinates pass by the sampler, and what lies outside is zero.
            let last = if form.integer { u32::MAX } else { image.layers.saturating_sub(1) };
            layers = each(|lane| self.args[0].b32()[lane].min(last) as i32);
            place.slices = &layers;
        }
        if form.geometry == Geometry::Cube {
            (on_faces, faces) = self.on_cube(place.slices);
            place = Place { coordinates: [&on_faces[0], &on_faces[1], &[0; WARP]], slices: &faces };
        }
        let mut indices = [ORIGIN; 3];
        let mut stored = [[0; WARP]; 4];
        let border = if form.integer {
            self.integer_indices(place, &mut indices);
            if form.detail == Detail::Level {
                return self.by_index_and_level(self.with_slices(place, &indices), results);
            }
            Some([0; 4])
        } else if image.levels.len() > 1 {
            return self.by_levels(place, results);
        } else if self.sampler.filter == Filter::Linear || form.gather.is_some() {
            return self.at_level(place, 0, &ORIGIN, results);
        } else {
            self.nearest(place, 0, &mut indices);
            self.border()
        };
        self.texels.gather(0, self.with_slices(place, &indices), border, &mut stored);
        for (index, (result, stored)) in
            results.iter_mut().zip(&stored).enumerate().take(self.decoder.channels())
        {
            self.decoder.decode(index, stored, result.b32_mut());
        }
    }

    /// Reads a mipmap, a group of lanes for each level that they ask for.
    fn by_levels(&self, place: Place, results: &mut [Lanes]) {
        let levels = self.levels();
        let whole = each(|lane| levels[lane] >> 8);
        let fractions = each(|lane| levels[lane] & (WHOLE - 1));
        let mut rest = self.mask;
        let mut part = [Lanes::ZERO; 4];
        while let Some(lane) = lanes_of(rest).next() {
            let group = lanes_with(&whole, whole[lane], rest);
            if rest == self.mask {
                self.at_level(place, whole[lane] as usize, &fractions, results);
            } else {
                self.at_level(place, whole[lane] as usize, &fractions, &mut part);
                merge(group, &part, results);
            }
            rest &= !group;
        }
    }

    /// An axis that the instruction lacks is read at 0.
    #[inline(always)]
    fn coordinate(&self, axis: usize) -> &'a Each<u32> {
        if axis < self.form.geometry.coordinates() {
            self.args[usize::from(self.form.layered) + axis].b32()
        } else {
            &[0; WARP]
        }
    }

    /// The level, or the gradients, and then the offsets.
    #[inline(always)]
    fn after_coordinates(&self) -> &'a [Lanes] {
        &self.args[usize::from(self.form.layered) + self.form.geometry.coordinates()..]
    }

    /// Only the low four bits of an offset count, or six in a gather.
    #[inline(always)]
    fn offsets(&self, axis: usize) -> Option<Each<i32>> {
        if !self.form.offsets || axis >= self.form.geometry.coordinates() {
            return None;
        }
        let offsets = self.after_coordinates()[self.form.detail_arguments() + axis].b32();
        let shift = if self.form.gather.is_some() { 26 } else { 28 };
        Some(each(|lane| (offsets[lane] as i32) << shift >> shift))
    }

    /// Decodes the leading channels, of which the first is channel `first`.
    fn decode(&self, first: usize, stored: &[Each<u32>], results: &mut [Lanes]) {
        vectorised!(
            self.simd,
            for (index, (result, stored)) in (first..).zip(results.iter_mut().zip(stored)) {
                self.decoder.decode(index, stored, result.b32_mut());
            }
        );
    }

    /// The indices that whole coordinates name.
    #[inline(always)]
    fn integer_indices(&self, place: Place, indices: &mut [Each<i32>; 3]) {
        for (axis, indices) in indices.iter_mut().enumerate().take(self.form.geometry.coordinates())
        {
            *indices = each(|lane| place.coordinates[axis][lane] as i32);
            if let Some(offsets) = self.offsets(axis) {
                *indices = each(|lane| indices[lane].wrapping_add(offsets[lane]));
            }
        }
    }

    /// The indices, with the layer or face as the third where there is no third axis.
    #[inline(always)]
    fn with_slices<'i>(
        &self,
        place: Place<'i>,
        [x, y, z]: &'i [Each<i32>; 3],
    ) -> [&'i Each<i32>; 3] {
        [x, y, if self.form.geometry == Geometry::D3 { z } else { place.slices }]
    }

    /// In a mipmap, whole coordinates are clamped, but a level that does not exist is zero.
    #[cold]
    fn by_index_and_level(&self, indices: [&Each<i32>; 3], results: &mut [Lanes]) {
        let indices = indices.map(|indices| each(|lane| indices[lane].max(0)));
        let mut stored = [[0; WARP]; 4];
        for level in 0..self.texels.image().levels.len() {
            let mut part = [[0; WARP]; 4];
            self.fetch(level, indices.each_ref(), None, &mut part);
            for lane in
                lanes_of(lanes_with(self.after_coordinates()[0].b32(), level as u32, self.mask))
            {
                for channel in 0..4 {
                    stored[channel][lane] = part[channel][lane];
                }
            }
        }
        self.decode(0, &stored, results);
    }

    /// Reads one texel in each lane. Where it lies outside, `border` stands in.
    fn fetch(
        &self,
        level: usize,
        indices: [&Each<i32>; 3],
        border: Option<[u32; 4]>,
        stored: &mut [Each<u32>; 4],
    ) {
        vectorised!(self.simd, self.texels.gather(level, indices, border, stored));
    }

    /// The border colour as it would be stored, if any axis has one.
    #[inline(always)]
    fn border(&self) -> Option<[u32; 4]> {
        if self.sampler.address.contains(&AddressMode::Border) {
            Some(self.sampler.border.map(|value| self.decoder.border(value)))
        } else {
            None
        }
    }

    /// How one axis of a level is addressed.
    #[inline(always)]
    fn along(&self, level: usize, axis: usize) -> Axis {
        let image = self.texels.image();
        let cube = self.form.geometry == Geometry::Cube;
        let mode = match self.sampler.address[axis] {
            _ if cube && self.sampler.filter == Filter::Point && self.form.gather.is_none() => {
                AddressMode::Clamp
            }
            // Indices that stay outside are then moved to the next face.
            _ if cube && self.sampler.seamless_cube => AddressMode::Border,
            mode => mode,
        };
        let normalized = self.sampler.normalized_coordinates || cube || image.levels.len() > 1;
        Axis::new(self.simd, image.levels[level].size[axis], mode, normalized)
    }

    /// The indices of the texel that holds each point.
    #[inline(always)]
    fn nearest(&self, place: Place, level: usize, indices: &mut [Each<i32>; 3]) {
        let axes = if self.form.geometry == Geometry::D3 { 3 } else { 2 };
        for (axis, indices) in indices.iter_mut().enumerate().take(axes) {
            let offsets = self.offsets(axis);
            self.along(level, axis).nearest(place.coordinates[axis], offsets.as_ref(), indices);
        }
    }

    fn fetch_nearest(&self, place: Place, level: usize, stored: &mut [Each<u32>; 4]) {
        let mut indices = [ORIGIN; 3];
        vectorised!(self.simd, self.nearest(place, level, &mut indices));
        self.fetch(level, self.with_slices(place, &indices), self.border(), stored);
    }

    /// Reads `level`, blended with `fractions` of the next.
    fn at_level(&self, place: Place, level: usize, fractions: &Each<i32>, results: &mut [Lanes]) {
        let linear = self.sampler.filter == Filter::Linear;
        let levels = self.texels.image().levels.len();
        let blends_levels = self.sampler.mipmap_filter == Filter::Linear && levels > 1;
        vectorised!(self.simd, {
            let mut stored = [[0; WARP]; 4];
            // Adding to -0 keeps the sign of any zero.
            let mut sums = [[-0.0; WARP]; 4];
            if let Some(channel) = self.form.gather {
                return self.gather(place, level, channel.into(), results);
            } else if !linear && !blends_levels {
                self.fetch_nearest(place, level, &mut stored);
                return self.decode(0, &stored[..self.decoder.channels()], results);
            }
            let weights = [each(|lane| WHOLE - fractions[lane]), *fractions];
            let count = if blends_levels { 2 } else { 1 };
            for (level, weights) in (level..levels).zip(&weights).take(count) {
                if linear {
                    self.filter(place, level, weights, &mut stored, &mut sums);
                } else {
                    self.fetch_nearest(place, level, &mut stored);
                    self.weigh(&mut stored, weights, &mut sums);
                }
            }
            for (index, (result, sums)) in
                results.iter_mut().zip(&sums).enumerate().take(self.decoder.channels())
            {
                self.decoder.blend(index, sums, result.b32_mut());
            }
        });
    }

    #[inline(always)]
    fn weigh(&self, stored: &mut [Each<u32>; 4], weights: &Each<i32>, sums: &mut Sums) {
        for (index, (sums, stored)) in
            sums.iter_mut().zip(stored).enumerate().take(self.decoder.channels())
        {
            self.decoder.weigh(index, stored, weights, sums);
        }
    }

    #[inline(always)]
    fn neighbours(&self, place: Place, level: usize, axis: usize) -> ([Each<i32>; 2], Each<i32>) {
        self.along(level, axis).neighbours(place.coordinates[axis], self.offsets(axis).as_ref())
    }

    /// Adds the texels around each point, with weights that sum to `weights`.
    #[inline(always)]
    fn filter(
        &self,
        place: Place,
        level: usize,
        weights: &Each<i32>,
        stored: &mut [Each<u32>; 4],
        sums: &mut Sums,
    ) {
        let (xs, across) = self.neighbours(place, level, 0);
        let (ys, down) = self.neighbours(place, level, 1);
        let (zs, planes) = if self.form.geometry == Geometry::D3 {
            let (zs, deep) = self.neighbours(place, level, 2);
            (zs, split(weights, &deep, true))
        } else {
            ([*place.slices, ORIGIN], [*weights, ORIGIN])
        };
        let border = self.border();
        let depth = if self.form.geometry == Geometry::D3 { 2 } else { 1 };
        for (z, plane) in zs.iter().zip(&planes).take(depth) {
            // The hardware splits a weight axis by axis, and rounds each time.
            let [left, right] = split(plane, &across, true);
            let mut corners = [split(&left, &down, false), split(&right, &down, true)];
            if self.is_seamless() {
                let side = self.texels.image().levels[level].size[0];
                share_cube_corners(&xs, &ys, side, &mut corners);
            }
            for (x, column) in xs.iter().zip(&corners) {
                for (y, weights) in ys.iter().zip(column) {
                    // A corner that no lane weighs is not read.
                    if weights.iter().fold(0, |any, weight| any | weight) != 0 {
                        self.corner(level, [x, y, z], border, stored);
                        self.weigh(stored, weights, sums);
                    }
                }
            }
        }
    }

    #[inline(always)]
    fn is_seamless(&self) -> bool {
        self.form.geometry == Geometry::Cube && self.sampler.seamless_cube
    }

    /// One channel of the four texels around each point, anticlockwise from the first of the second
    /// row.
    fn gather(&self, place: Place, level: usize, channel: usize, results: &mut [Lanes]) {
        let (xs, _) = self.neighbours(place, level, 0);
        let (ys, _) = self.neighbours(place, level, 1);
        let mut stored = [[0; WARP]; 4];
        let border = self.border();
        for (result, (x, y)) in results.iter_mut().zip([(0, 1), (1, 1), (1, 0), (0, 0)]) {
            self.corner(level, [&xs[x], &ys[y], place.slices], border, &mut stored);
            self.decode(channel, &stored[channel..], std::slice::from_mut(result));
        }
    }

    /// Reads one of the texels around each point, from the next face if it lies past a seam.
    #[inline(always)]
    fn corner(
        &self,
        level: usize,
        indices: [&Each<i32>; 3],
        border: Option<[u32; 4]>,
        stored: &mut [Each<u32>; 4],
    ) {
        let moved;
        let indices = if self.is_seamless() {
            moved = across_seams(indices, self.texels.image().levels[level].size[0] as i32);
            [&moved[0], &moved[1], &moved[2]]
        } else {
            indices
        };
        self.fetch(level, indices, border, stored);
    }

    /// A lane's floats from the arguments that start at `first`, one for each axis.
    fn vector(&self, first: &[Lanes], lane: usize) -> [f32; 3] {
        let axes = self.form.geometry.coordinates();
        [0, 1, 2]
            .map(|axis| if axis < axes { f32::from_bits(first[axis].b32()[lane]) } else { 0.0 })
    }

    fn direction(&self, lane: usize) -> [f32; 3] {
        self.vector(&self.args[usize::from(self.form.layered)..], lane)
    }

    /// The coordinates on a face, and the face's number among those of all cubes.
    #[inline(never)]
    fn on_cube(&self, cubes: &Each<i32>) -> ([Each<u32>; 2], Each<i32>) {
        let mut points = [[0; WARP]; 2];
        let mut faces = ORIGIN;
        for lane in lanes_of(self.mask) {
            let face = Face::facing(self.direction(lane));
            [points[0][lane], points[1][lane]] = face.point(self.direction(lane)).map(f32::to_bits);
            faces[lane] = 6 * cubes[lane] + face.0;
        }
        (points, faces)
    }

    /// Each lane's mipmap level, in 256ths.
    #[inline(never)]
    fn levels(&self) -> Each<i32> {
        let image = self.texels.image();
        let detail = self.after_coordinates();
        let in_texels = |first: &[Lanes], lane: usize| {
            let mut gradient = self.vector(first, lane);
            let size = image.levels[0].size;
            if self.form.geometry == Geometry::Cube {
                // The derivative of the point on the face, by the quotient rule.
                let face = Face::facing(self.direction(lane));
                let [s, t, out] = face.project(self.direction(lane));
                let [ds, dt, dout] = face.project(gradient);
                gradient = [ds - s * dout / out, dt - t * dout / out, 0.0]
                    .map(|change| change / (2.0 * out));
            }
            [0, 1, 2].map(|axis| gradient[axis] * size[axis] as f32)
        };
        let mut levels = ORIGIN;
        for lane in lanes_of(self.mask) {
            let asked = match self.form.detail {
                Detail::Base => 0.0,
                Detail::Level => f32::from_bits(detail[0].b32()[lane]),
                Detail::Gradients => level_of_gradients(
                    in_texels(detail, lane),
                    in_texels(&detail[self.form.geometry.coordinates()..], lane),
                ),
            };
            levels[lane] = biased_level(asked, self.sampler, image.levels.len());
        }
        levels
    }
}
