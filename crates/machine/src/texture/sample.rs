//! `tex` and `tld4`.
//!
//! Each step works on all 32 lanes at once, idle ones too, so that it is a few vector instructions. Lanes
//! that differ in texture or in mipmap level are served group by group.

use softwarp_ir::{Detail, Geometry, TextureRead};

use super::coordinates::{Axis, Face, WHOLE, biased_level, level_of_gradients, split};
use super::decode::Decoder;
use super::texels::{Texels, entry};
use super::{AddressMode, Filter, Sampler};
use crate::routine::vector::{Each, Level, each, lanes_with, vectorised};
use crate::{LaneFault, Lanes, Launch, Mask, WARP, lanes_of};

const ORIGIN: Each<i32> = [0; WARP];

vectorised! {
    /// Runs [`softwarp_ir::Routine::Texture`].
    pub(crate) fn run(
        simd,
        form: TextureRead,
        launch: &Launch,
        mask: Mask,
        args: &[Lanes],
        results: &mut [Lanes],
    ) -> Result<(), LaneFault> {
        let (handles, Some(lane)) = (&args[..form.handles()], lanes_of(mask).next()) else { return Ok(()) };
        if lanes_like(lane, handles, mask) != mask {
            return run_apart(simd, form, launch, mask, args, results);
        }
        let texture = entry(launch, handles[0].b64()[lane], lane)?;
        let sampler = &if form.sampler { entry(launch, handles[1].b64()[lane], lane)? } else { texture }.sampler;
        let results = &mut results[..4];
        let filled = match Texels::of(texture, launch, lane)? {
            Some(texels) if suits(form, texels) => {
                let decoder = Decoder::new(simd, texels.image().format, &texture.sampler);
                Read { form, args: &args[form.handles()..], mask, texels, sampler, decoder }.run(simd, results);
                if form.gather.is_some() { 4 } else { decoder.channels() }
            }
            _ => 0,
        };
        for result in &mut results[filled..] {
            *result.b32_mut() = [0; WARP];
        }
        Ok(())
    }
}

/// The lanes of `mask` that have the same handles as `lane`.
#[inline(always)]
fn lanes_like(lane: usize, handles: &[Lanes], mut mask: Mask) -> Mask {
    for handles in handles {
        mask = lanes_with(handles.b64(), handles.b64()[lane], mask);
    }
    mask
}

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

fn merge(mask: Mask, part: &[Lanes], results: &mut [Lanes]) {
    for (result, part) in results.iter_mut().zip(part) {
        lanes_of(mask).for_each(|lane| result.b32_mut()[lane] = part.b32()[lane]);
    }
}

/// A texture of another kind than the instruction expects reads as zeros.
#[inline(always)]
fn suits(form: TextureRead, texels: Texels) -> bool {
    let by_index = form.geometry == Geometry::D1 && form.integer && !form.layered && form.detail == Detail::Base;
    texels.image().linear == by_index && (texels.image().axes == 3) == (form.geometry == Geometry::D3)
}

/// A read by lanes that share a texture and a sampler.
#[derive(Clone, Copy)]
struct Read<'a> {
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

vectorised! {
    /// The reads that take several texels or levels. They are kept apart so that the others need little stack.
    fn combine(_simd, read: &Read, place: Place, results: &mut [Lanes]) {
        let levels = match read.texels.image().levels.len() {
            1 => ORIGIN,
            _ => read.levels(),
        };
        let (whole, fractions) = (each(|lane| levels[lane] >> 8), each(|lane| levels[lane] & (WHOLE - 1)));
        let mut rest = read.mask;
        while let Some(lane) = lanes_of(rest).next() {
            let (level, group) = (whole[lane] as usize, lanes_with(&whole, whole[lane], rest));
            if rest == read.mask {
                read.at_level(place, level, &fractions, results);
            } else {
                let mut part = [Lanes::ZERO; 4];
                read.at_level(place, level, &fractions, &mut part);
                merge(group, &part, results);
            }
            rest &= !group;
        }
    }
}

impl<'a> Read<'a> {
    #[inline(always)]
    fn run(&self, simd: Level, results: &mut [Lanes]) {
        let (form, image) = (self.form, self.texels.image());
        if form.integer {
            return self.by_index(results);
        }
        let (layers, on_faces, faces);
        let mut place =
            Place { coordinates: [self.coordinate(0), self.coordinate(1), self.coordinate(2)], slices: &ORIGIN };
        if form.layered {
            layers = each(|lane| self.args[0].b32()[lane].min(image.layers.saturating_sub(1)) as i32);
            place.slices = &layers;
        }
        if form.geometry == Geometry::Cube {
            (on_faces, faces) = self.on_cube(place.slices);
            place = Place { coordinates: [&on_faces[0], &on_faces[1], &[0; WARP]], slices: &faces };
        }
        if image.levels.len() == 1 && self.sampler.filter == Filter::Point && form.gather.is_none() {
            let mut stored = [[0; WARP]; 4];
            self.nearest(place, 0, &mut stored);
            self.decode(&stored, results);
        } else {
            combine(simd, self, place, results);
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

    #[inline(always)]
    fn decode(&self, stored: &[Each<u32>; 4], results: &mut [Lanes]) {
        for (index, (result, stored)) in results.iter_mut().zip(stored).enumerate().take(self.decoder.channels()) {
            *result.b32_mut() = self.decoder.result(index, stored);
        }
    }

    /// Whole coordinates pass by the sampler, and what lies outside is zero.
    #[inline(always)]
    fn by_index(&self, results: &mut [Lanes]) {
        let (mut indices, mut stored) = ([ORIGIN; 3], [[0; WARP]; 4]);
        for (axis, indices) in indices.iter_mut().enumerate().take(self.form.geometry.coordinates()) {
            let (coordinates, offsets) = (self.coordinate(axis), self.offsets(axis).unwrap_or(ORIGIN));
            *indices = each(|lane| offsets[lane].wrapping_add_unsigned(coordinates[lane]));
        }
        if self.form.layered {
            indices[2] = each(|lane| self.args[0].b32()[lane] as i32);
        }
        let indices = [&indices[0], &indices[1], &indices[2]];
        if self.form.detail == Detail::Level {
            self.by_index_and_level(indices, &mut stored);
        } else {
            self.fetch(0, indices, Some([0; 4]), &mut stored);
        }
        self.decode(&stored, results);
    }

    #[cold]
    fn by_index_and_level(&self, indices: [&Each<i32>; 3], stored: &mut [Each<u32>; 4]) {
        for level in 0..self.texels.image().levels.len() {
            let mut part = [[0; WARP]; 4];
            self.fetch(level, indices, Some([0; 4]), &mut part);
            for lane in lanes_of(lanes_with(self.after_coordinates()[0].b32(), level as u32, self.mask)) {
                (0..4).for_each(|channel| stored[channel][lane] = part[channel][lane]);
            }
        }
    }

    /// Reads one texel in each lane. Where it lies outside, `border` stands in.
    #[inline(always)]
    fn fetch(&self, level: usize, indices: [&Each<i32>; 3], border: Option<[u32; 4]>, stored: &mut [Each<u32>; 4]) {
        self.texels.gather(level, indices, stored);
        let Some(border) = border else { return };
        let size = self.texels.image().levels[level].size;
        let within = |axis: usize, lane: usize| (indices[axis][lane] as u32) < size[axis];
        let inside = each(|lane| u32::from(within(0, lane) & within(1, lane) & within(2, lane)).wrapping_neg());
        for (channel, border) in stored.iter_mut().zip(border).take(self.decoder.channels()) {
            *channel = each(|lane| channel[lane] & inside[lane] | border & !inside[lane]);
        }
    }

    #[inline(always)]
    fn border(&self) -> Option<[u32; 4]> {
        let [u, v, w] = self.sampler.address.map(|mode| mode == AddressMode::Border);
        if u | v | w { Some(self.sampler.border.map(|value| self.decoder.border(value))) } else { None }
    }

    #[inline(always)]
    fn along(&self, place: Place, level: usize, axis: usize) -> (Axis, Each<i32>) {
        let (image, cube) = (self.texels.image(), self.form.geometry == Geometry::Cube);
        let mode = match self.sampler.address[axis] {
            _ if cube && self.sampler.filter == Filter::Point && self.form.gather.is_none() => AddressMode::Clamp,
            // Indices that stay outside are then moved to the next face.
            _ if cube && self.sampler.seamless_cube => AddressMode::Border,
            mode => mode,
        };
        let normalized = self.sampler.normalized_coordinates || cube || image.levels.len() > 1;
        let line = Axis::new(image.levels[level].size[axis], mode, normalized);
        (line, line.positions(place.coordinates[axis], self.offsets(axis).as_ref()))
    }

    #[inline(always)]
    fn nearest(&self, place: Place, level: usize, stored: &mut [Each<u32>; 4]) {
        let volume = self.form.geometry == Geometry::D3;
        let mut indices = [ORIGIN; 3];
        for (axis, indices) in indices.iter_mut().enumerate().take(2 + usize::from(volume)) {
            let (line, positions) = self.along(place, level, axis);
            *indices = line.nearest(&positions);
        }
        self.fetch(
            level,
            [&indices[0], &indices[1], if volume { &indices[2] } else { place.slices }],
            self.border(),
            stored,
        );
    }

    /// Reads `level`, blended with `fractions` of the next.
    #[inline(always)]
    fn at_level(&self, place: Place, level: usize, fractions: &Each<i32>, results: &mut [Lanes]) {
        let (linear, levels) = (self.sampler.filter == Filter::Linear, self.texels.image().levels.len());
        let blends_levels = self.sampler.mipmap_filter == Filter::Linear && levels > 1;
        let (mut stored, mut sums) = ([[0; WARP]; 4], [[-0.0; WARP]; 4]);
        if let Some(channel) = self.form.gather {
            return self.gather(place, level, channel.into(), results);
        } else if !linear && !blends_levels {
            self.nearest(place, level, &mut stored);
            return self.decode(&stored, results);
        }
        let weights = split(&[WHOLE; WARP], fractions, true);
        for (level, weights) in (level..levels).zip(&weights).take(1 + usize::from(blends_levels)) {
            if linear {
                self.filter(place, level, weights, &mut sums);
            } else {
                self.nearest(place, level, &mut stored);
                self.weigh(&stored, weights, &mut sums);
            }
        }
        for (index, (result, sums)) in results.iter_mut().zip(&sums).enumerate().take(self.decoder.channels()) {
            *result.b32_mut() = self.decoder.blended(index, sums);
        }
    }

    #[inline(always)]
    fn weigh(&self, stored: &[Each<u32>; 4], weights: &Each<i32>, sums: &mut Sums) {
        for (index, (sums, stored)) in sums.iter_mut().zip(stored).enumerate().take(self.decoder.channels()) {
            let terms = self.decoder.terms(index, stored);
            // A texel with no weight is left out, even if it is not finite.
            *sums = each(|lane| {
                sums[lane] + if weights[lane] == 0 { -0.0 } else { terms[lane] * f64::from(weights[lane]) }
            });
        }
    }

    #[inline(always)]
    fn neighbours(&self, place: Place, level: usize, axis: usize) -> ([Each<i32>; 2], Each<i32>) {
        let (line, positions) = self.along(place, level, axis);
        line.neighbours(&positions)
    }

    /// Adds the texels around each point, with weights that sum to `weights`.
    #[inline(always)]
    fn filter(&self, place: Place, level: usize, weights: &Each<i32>, sums: &mut Sums) {
        let ((xs, across), (ys, down)) = (self.neighbours(place, level, 0), self.neighbours(place, level, 1));
        let (zs, planes) = if self.form.geometry == Geometry::D3 {
            let (zs, deep) = self.neighbours(place, level, 2);
            (zs, split(weights, &deep, true))
        } else {
            ([*place.slices, ORIGIN], [*weights, ORIGIN])
        };
        let (mut stored, border) = ([[0; WARP]; 4], self.border());
        for (z, plane) in zs.iter().zip(&planes).take(1 + usize::from(self.form.geometry == Geometry::D3)) {
            for (column, weights) in split(plane, &across, true).iter().enumerate() {
                for (y, weights) in ys.iter().zip(&split(weights, &down, column == 1)) {
                    if weights.iter().fold(0, |any, weight| any | weight) != 0 {
                        self.corner(level, [&xs[column], y, z], border, &mut stored);
                        self.weigh(&stored, weights, sums);
                    }
                }
            }
        }
    }

    /// One channel of the four texels around each point, anticlockwise from the first of the second row.
    #[inline(always)]
    fn gather(&self, place: Place, level: usize, channel: usize, results: &mut [Lanes]) {
        let ((xs, _), (ys, _)) = (self.neighbours(place, level, 0), self.neighbours(place, level, 1));
        let (mut stored, border) = ([[0; WARP]; 4], self.border());
        for (result, (x, y)) in results.iter_mut().zip([(0, 1), (1, 1), (1, 0), (0, 0)]) {
            self.corner(level, [&xs[x], &ys[y], place.slices], border, &mut stored);
            *result.b32_mut() = self.decoder.result(channel, &stored[channel]);
        }
    }

    #[inline(always)]
    fn corner(&self, level: usize, indices: [&Each<i32>; 3], border: Option<[u32; 4]>, stored: &mut [Each<u32>; 4]) {
        let moved;
        let indices = if self.form.geometry == Geometry::Cube && self.sampler.seamless_cube {
            moved = across_seams(indices, self.texels.image().levels[level].size[0] as i32);
            [&moved[0], &moved[1], &moved[2]]
        } else {
            indices
        };
        self.fetch(level, indices, border, stored);
    }

    fn vector(&self, first: &[Lanes], lane: usize) -> [f32; 3] {
        let axes = self.form.geometry.coordinates();
        [0, 1, 2].map(|axis| if axis < axes { f32::from_bits(first[axis].b32()[lane]) } else { 0.0 })
    }

    fn direction(&self, lane: usize) -> [f32; 3] {
        self.vector(&self.args[usize::from(self.form.layered)..], lane)
    }

    /// The coordinates on a face, and the face's number among those of all cubes.
    #[inline(never)]
    fn on_cube(&self, cubes: &Each<i32>) -> ([Each<u32>; 2], Each<i32>) {
        let faces = each(|lane| Face::facing(self.direction(lane)));
        let points = each(|lane| faces[lane].point(self.direction(lane)));
        ([0, 1].map(|axis| each(|lane| points[lane][axis].to_bits())), each(|lane| 6 * cubes[lane] + faces[lane].0))
    }

    /// Each lane's mipmap level, in 256ths.
    #[inline(never)]
    fn levels(&self) -> Each<i32> {
        let (image, detail) = (self.texels.image(), self.after_coordinates());
        let in_texels = |first: &[Lanes], lane: usize| {
            let (mut gradient, size) = (self.vector(first, lane), image.levels[0].size);
            if self.form.geometry == Geometry::Cube {
                let face = Face::facing(self.direction(lane));
                let ([s, t, out], [ds, dt, dout]) = (face.project(self.direction(lane)), face.project(gradient));
                gradient = [ds - s * dout / out, dt - t * dout / out, 0.0].map(|change| change / (2.0 * out));
            }
            [0, 1, 2].map(|axis| gradient[axis] * size[axis] as f32)
        };
        each(|lane| {
            let asked = match self.form.detail {
                Detail::Base => 0.0,
                Detail::Level => f32::from_bits(detail[0].b32()[lane]),
                Detail::Gradients => level_of_gradients(
                    in_texels(detail, lane),
                    in_texels(&detail[self.form.geometry.coordinates()..], lane),
                ),
            };
            biased_level(asked, self.sampler, image.levels.len())
        })
    }
}

/// Moves the indices that are outside their face of a cube onto the next face.
#[inline(never)]
fn across_seams([x, y, faces]: [&Each<i32>; 3], size: i32) -> [Each<i32>; 3] {
    let mut moved = [*x, *y, *faces];
    for lane in (0..WARP).filter(|&lane| x[lane].min(y[lane]) < 0 || x[lane].max(y[lane]) >= size) {
        let (face, [x, y]) = Face(faces[lane] % 6).beyond([x[lane], y[lane]].map(|index| index.clamp(-1, size)), size);
        (moved[0][lane], moved[1][lane], moved[2][lane]) = (x, y, faces[lane] / 6 * 6 + face.0);
    }
    moved
}
