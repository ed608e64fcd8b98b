//! The faces of a cube map, and filtering across their seams.

use crate::{Each, WARP};

/// A face of a cube: +x, -x, +y, -y, +z or -z.
#[derive(Clone, Copy, Default)]
pub(super) struct Face(pub i32);

impl Face {
    /// The face that a direction points at.
    pub fn facing([x, y, z]: [f32; 3]) -> Self {
        // A tie goes to the later axis.
        let (axis, along) = if z.abs() >= x.abs() && z.abs() >= y.abs() {
            (2, z)
        } else if y.abs() >= x.abs() {
            (1, y)
        } else {
            (0, x)
        };
        Self(2 * axis + i32::from(along < 0.0))
    }

    /// A vector's components across the face, down it, and out of it.
    pub fn project(self, [x, y, z]: [f32; 3]) -> [f32; 3] {
        [[-z, -y, x], [z, -y, -x], [x, z, y], [x, -z, -y], [x, -y, z], [-x, -y, -z]]
            [self.0 as usize]
    }

    /// Where on the face, from 0 to 1, a direction points.
    pub fn point(self, direction: [f32; 3]) -> [f32; 2] {
        let [s, t, out] = self.project(direction);
        [s, t].map(|side| if out == 0.0 { 0.5 } else { (side / out).mul_add(0.5, 0.5) })
    }

    /// The face and the texel that continue this face where `texel` is just outside it.
    fn beyond(self, texel: [i32; 2], size: i32) -> (Self, [i32; 2]) {
        // The direction of the texel's centre, in half texels: the inverse of `project`.
        let [s, t] = texel.map(|index| (2 * index + 1 - size) as f32);
        let out = size as f32;
        let direction = [
            [out, -t, -s],
            [-out, -t, s],
            [s, out, t],
            [s, -out, -t],
            [s, -t, out],
            [-s, -t, -out],
        ][self.0 as usize];
        let face = Self::facing(direction);
        let [s, t, _] = face.project(direction);
        (face, [s, t].map(|side| ((side as i32 + size) / 2).clamp(0, size - 1)))
    }
}

/// Moves the indices that are outside their face of a cube onto the next face.
#[inline(never)]
pub(super) fn across_seams([x, y, faces]: [&Each<i32>; 3], size: i32) -> [Each<i32>; 3] {
    let mut moved = [*x, *y, *faces];
    for lane in (0..WARP).filter(|&lane| x[lane].min(y[lane]) < 0 || x[lane].max(y[lane]) >= size) {
        let texel = [x[lane], y[lane]].map(|index| index.clamp(-1, size));
        let (face, [x, y]) = Face(faces[lane] % 6).beyond(texel, size);
        moved[0][lane] = x;
        moved[1][lane] = y;
        moved[2][lane] = faces[lane] / 6 * 6 + face.0;
    }
    moved
}

/// Only three texels meet at a corner of the cube, so they share the weight of the fourth.
#[inline(never)]
pub(super) fn share_cube_corners(
    xs: &[Each<i32>; 2],
    ys: &[Each<i32>; 2],
    size: u32,
    weights: &mut [[Each<i32>; 2]; 2],
) {
    for lane in 0..WARP {
        let outside = |indices: &[Each<i32>; 2]| {
            indices.iter().position(|indices| indices[lane] as u32 >= size)
        };
        if let (Some(x), Some(y)) = (outside(xs), outside(ys)) {
            let missing = std::mem::take(&mut weights[x][y][lane]);
            let third = (missing + 1) / 3;
            weights[x][1 - y][lane] += third;
            weights[1 - x][y][lane] += third;
            weights[1 - x][1 - y][lane] += missing - 2 * third;
        }
    }
}
