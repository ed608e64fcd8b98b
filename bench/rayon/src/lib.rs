//! What the founding kernels compute, in safe Rust with rayon and in the layout that suits a CPU: the same work for
//! each particle, pixel or cell, with no intrinsics and no change of algorithm. `founding.py` calls these.

use std::f32::consts::PI;

use rayon::prelude::*;

/// Exports a function whose inputs and outputs are each a pointer and a length.
macro_rules! export {
    (fn $name:ident($($input:ident: $from:ty),*; $($output:ident: $to:ty),*) $body:block) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($input: Raw<$from>,)* $($output: Raw<$to>),*) {
            // SAFETY: the caller passes distinct live arrays of these types.
            let ($($input,)* $($output,)*) = unsafe {
                (
                    $(std::slice::from_raw_parts($input.start, $input.len),)*
                    $(std::slice::from_raw_parts_mut($output.start, $output.len),)*
                )
            };
            $body
        }
    };
}

#[repr(C)]
struct Raw<T> {
    start: *mut T,
    len: usize,
}

const TYPES: usize = 11;
/// The top two bits of a neighbour's entry are its kind of special bond.
const INDEX: u32 = (1 << 30) - 1;

/// The vector from `b` to `a`, its length squared, and the number of their pair of types.
fn between(a: [f32; 4], b: [f32; 4]) -> ([f32; 3], f32, usize) {
    let gap = [a[0] - b[0], a[1] - b[1], a[2] - b[2]];
    (
        gap,
        gap[0] * gap[0] + gap[1] * gap[1] + gap[2] * gap[2],
        a[3] as usize * TYPES + b[3] as usize,
    )
}

export! {
    fn forces(
        positions: f32, charges: f32, counts: u32, lists: u32, force_table: f32, energy_table: f32, special: f32,
        coulomb: f32; out: f32
    ) {
        let (positions, force_table) = (positions.as_chunks::<4>().0, force_table.as_chunks::<4>().0);
        let (coulomb_cutoff, strength, ewald) = (coulomb[0], coulomb[1], coulomb[2]);
        out.par_chunks_mut(3).zip(lists.par_chunks(lists.len() / counts.len())).enumerate().for_each(|(i, (out, list))| {
            let mut total = [0.0; 3];
            for &entry in &list[..counts[i] as usize] {
                let (j, bond) = ((entry & INDEX) as usize, (entry >> 30) as usize);
                let (gap, r2, pair) = between(positions[i], positions[j]);
                let [cutoff, short_cutoff, repel, attract] = force_table[pair];
                if r2 >= cutoff {
                    continue;
                }
                let (inverse2, r, mut force) = (1.0 / r2, r2.sqrt(), 0.0);
                if r2 < short_cutoff {
                    let (inverse4, inverse6) = (inverse2 * inverse2, inverse2 * inverse2 * inverse2);
                    let (low, rest) = match energy_table[4 * pair] as u32 {
                        1 => (inverse6, inverse4 * r),
                        2 => (inverse4, inverse4 * inverse4),
                        _ => (inverse6, inverse6),
                    };
                    force += special[bond] * low * (repel * rest - attract);
                }
                if r2 < coulomb_cutoff {
                    let x = ewald * r;
                    let (bell, t) = ((-x * x).exp(), 1.0 / (1.0 + 0.327_591_1 * x));
                    let series = 0.254_829_6 + t * (-0.284_496_74 + t * (1.421_413_7 + t * (-1.453_152 + t * 1.061_405_4)));
                    let screened = bell * (t * series + 2.0 / PI.sqrt() * x) - (1.0 - special[4 + bond]);
                    force += strength * charges[i] * charges[j] / r * screened;
                }
                (0..3).for_each(|axis| total[axis] += gap[axis] * force * inverse2);
            }
            out.copy_from_slice(&total);
        });
    }
}

export! {
    fn neighbours(positions: f32, counts: u32, lists: u32, table: f32, forms: u32; kept_counts: u32, kept: u32) {
        let (positions, table, width) = (positions.as_chunks::<4>().0, table.as_chunks::<2>().0, lists.len() / counts.len());
        let rows = kept_counts.par_iter_mut().zip(kept.par_chunks_mut(width)).zip(lists.par_chunks(width));
        rows.enumerate().for_each(|(i, ((count, kept), list))| {
            *count = 0;
            for j in list[..counts[i] as usize].iter().map(|entry| entry & INDEX) {
                let (_, r2, pair) = between(positions[i], positions[j as usize]);
                let [cutoff, form] = table[pair];
                if (forms[0]..=forms[1]).contains(&(form as u32)) && r2 < cutoff {
                    kept[*count as usize] = j;
                    *count += 1;
                }
            }
        });
    }
}

export! {
    fn product(values: f64; out: f64) {
        out[0] = values.par_iter().product();
    }
}

/// Each output pixel weighs the 4×4 pixels around its place in `source`.
fn resize(source: &[u8], widths: &[u32], out: &mut [u8], weights: impl Fn(f32) -> [f32; 4] + Sync) {
    let (from, to) = (widths[0] as usize, widths[1] as usize);
    let taps = |index: usize, from: usize, to: usize| {
        let place = (index as f32 + 0.5) * (from as f32 / to as f32) - 0.5;
        let first = place.floor() as isize - 1;
        (
            [0, 1, 2, 3].map(|tap| (first + tap).clamp(0, from as isize - 1) as usize),
            weights(place - place.floor()),
        )
    };
    let heights = (source.len() / from, out.len() / to);
    out.par_chunks_mut(to).enumerate().for_each(|(y, out)| {
        let (rows, down) = taps(y, heights.0, heights.1);
        for (x, pixel) in out.iter_mut().enumerate() {
            let (columns, across) = taps(x, from, to);
            let row = |row: usize| {
                (0..4)
                    .map(|tap| across[tap] * f32::from(source[row * from + columns[tap]]))
                    .sum::<f32>()
            };
            *pixel = (0..4).map(|tap| down[tap] * row(rows[tap])).sum::<f32>() as u8;
        }
    });
}

export! {
    fn bicubic(source: u8, widths: u32; out: u8) {
        const A: f32 = -0.75;
        let near = |x: f32| ((A + 2.0) * x - (A + 3.0)) * x * x + 1.0;
        let far = |x: f32| ((A * x - 5.0 * A) * x + 8.0 * A) * x - 4.0 * A;
        resize(source, widths, out, |t| [far(1.0 + t), near(t), near(1.0 - t), far(2.0 - t)]);
    }
}

export! {
    fn lanczos(source: u8, widths: u32; out: u8) {
        let window = |x: f32| if x == 0.0 { 1.0 } else { 2.0 * (PI * x).sin() * (PI * x / 2.0).sin() / (PI * x * PI * x) };
        resize(source, widths, out, |t| {
            let weights = [1.0 + t, t, 1.0 - t, 2.0 - t].map(window);
            let sum: f32 = weights.iter().sum();
            weights.map(|weight| weight / sum)
        });
    }
}

const MOVES: [(isize, isize); 9] =
    [(0, 0), (1, 0), (0, 1), (-1, 0), (0, -1), (1, 1), (-1, 1), (-1, -1), (1, -1)];
const OPPOSITE: [usize; 9] = [0, 3, 4, 1, 2, 7, 8, 5, 6];
const SOLID: u8 = 2;

/// D2Q9 with multiple relaxation times: each moment that is not conserved moves towards its equilibrium.
fn collide(f: [f32; 9]) -> [f32; 9] {
    const ENERGY_RATE: f32 = 1.2;
    const STRESS_RATE: f32 = 1.953_125;
    let (straight, diagonal) = (f[1] + f[2] + f[3] + f[4], f[5] + f[6] + f[7] + f[8]);
    let (diagonal_x, diagonal_y) = (f[5] - f[6] - f[7] + f[8], f[5] + f[6] - f[7] - f[8]);
    let (density, x, y) =
        (f[0] + straight + diagonal, f[1] - f[3] + diagonal_x, f[2] - f[4] + diagonal_y);
    let speed = 3.0 * (x * x + y * y);
    let energy =
        ENERGY_RATE / 36.0 * (2.0 * diagonal - 4.0 * f[0] - straight + 2.0 * density - speed);
    let square = ENERGY_RATE / 36.0 * (4.0 * f[0] - 2.0 * straight + diagonal - density + speed);
    let flux_x = ENERGY_RATE / 12.0 * (diagonal_x - 2.0 * (f[1] - f[3]) + x);
    let flux_y = ENERGY_RATE / 12.0 * (diagonal_y - 2.0 * (f[2] - f[4]) + y);
    let normal = STRESS_RATE / 4.0 * (f[1] - f[2] + f[3] - f[4] - (x * x - y * y));
    let shear = STRESS_RATE / 4.0 * (f[5] - f[6] + f[7] - f[8] - x * y);
    let (side, corner) = (energy + 2.0 * square, 2.0 * energy + square);
    [
        f[0] + 4.0 * (energy - square),
        f[1] + side + 2.0 * flux_x - normal,
        f[2] + side + 2.0 * flux_y + normal,
        f[3] + side - 2.0 * flux_x - normal,
        f[4] + side - 2.0 * flux_y + normal,
        f[5] - corner - flux_x - flux_y - shear,
        f[6] - corner + flux_x - flux_y + shear,
        f[7] - corner + flux_x + flux_y - shear,
        f[8] - corner - flux_x + flux_y + shear,
    ]
}

export! {
    fn flow(flags: u8, now: f32, width: u32; later: f32) {
        let (cells, width) = (flags.len(), width[0] as usize);
        let mut planes: Vec<_> = later.chunks_mut(cells).map(|plane| plane.chunks_mut(width)).collect();
        let rows: Vec<[&mut [f32]; 9]> = (0..cells / width).map(|_| std::array::from_fn(|q| planes[q].next().unwrap())).collect();
        // The outermost cells are the walls, the inlet and the outlet, and keep their values.
        rows.into_par_iter().enumerate().take(cells / width - 1).skip(1).for_each(|(y, row)| {
            for x in 1..width - 1 {
                let here = y * width + x;
                let arriving = std::array::from_fn(|q| {
                    let from = here.wrapping_add_signed(-MOVES[q].0 - MOVES[q].1 * width as isize);
                    if flags[from] & SOLID != 0 { now[OPPOSITE[q] * cells + here] } else { now[q * cells + from] }
                });
                collide(arriving).into_iter().enumerate().for_each(|(q, value)| row[q][x] = value);
            }
        });
    }
}
