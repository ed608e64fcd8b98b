"""Inputs, launch shape and numpy reference of each kernel in kernels/, by the same name."""

from __future__ import annotations

from itertools import product

import numpy as np
from numpy import float32 as f32
from numpy import int32 as i32
from numpy.random import Generator

from workload import Output, Workload, blank, cover, uniform


def saxpy(rng: Generator) -> Workload:
    n, a = 30_000_001, f32(1.25)
    x, y = uniform(rng, -1, 1, n), uniform(rng, -1, 1, n)
    some = np.s_[::5]
    return cover((n, 1), (256, 1), i32(n), a, x, Output(a * x[some] + y[some], y, 1e-6, some))


def stencil(rng: Generator) -> Workload:
    width, height, rate = 4000, 3000, f32(0.2)
    src = uniform(rng, 0, 1, height, width)
    p = np.pad(src, 1, "edge")
    want = src + rate * (p[1:-1, :-2] + p[1:-1, 2:] + p[:-2, 1:-1] + p[2:, 1:-1] - 4 * src)
    return cover((width, height), (32, 8), i32(width), i32(height), rate, src, Output(want, blank(src.shape), 1e-6))


def sgemm(rng: Generator) -> Workload:
    n = 784
    a, b = uniform(rng, -1, 1, n, n), uniform(rng, -1, 1, n, n)
    return cover((n, n), (16, 16), i32(n), a, b, Output(a.astype(float) @ b, blank((n, n)), 1e-4))


def nbody(rng: Generator) -> Workload:
    n, softening = 8192, f32(0.01)
    bodies = uniform(rng, -1, 1, n, 4)
    bodies[:, 3] = uniform(rng, 0.5 / n, 1.5 / n, n)
    some = np.s_[::31]
    gaps = bodies[None, :, :3].astype(float) - bodies[some, None, :3]
    pull = bodies[:, 3] * ((gaps * gaps).sum(2) + softening) ** -1.5
    want = np.pad(np.einsum("ijk,ij->ik", gaps, pull), ((0, 0), (0, 1)))
    return cover((n, 1), (256, 1), i32(n), softening, bodies, Output(want, blank((n, 4)), 1e-5, some))


def black_scholes(rng: Generator) -> Workload:
    def normal_cdf(d: np.ndarray) -> np.ndarray:
        series = np.polyval(
            [1.330274429, -1.821255978, 1.781477937, -0.356563782, 0.31938153, 0], 1 / (1 + 0.2316419 * abs(d))
        )
        tail = 0.39894228 * np.exp(-0.5 * d * d) * series
        return np.where(d > 0, 1 - tail, tail)

    n, rate, volatility = 6_000_000, f32(0.02), f32(0.3)
    inputs = uniform(rng, 5, 30, n), uniform(rng, 1, 100, n), uniform(rng, 0.25, 10, n)
    some = np.s_[::7]
    s, x, t = (values[some].astype(float) for values in inputs)
    spread, discounted = volatility * np.sqrt(t), x * np.exp(-rate * t)
    d1 = (np.log(s / x) + (rate + 0.5 * volatility**2) * t) / spread
    call = s * normal_cdf(d1) - discounted * normal_cdf(d1 - spread)
    outputs = (Output(want, blank(n), 2e-5, some) for want in (call, call - s + discounted))
    return cover((n, 1), (128, 1), i32(n), rate, volatility, *inputs, *outputs)


def mandelbrot(rng: Generator) -> Workload:
    width, height, left, top, step, limit = 1536, 1024, f32(-2.125), f32(-1), f32(1 / 512), 256
    some = np.s_[::9, ::5]
    c = (left + np.arange(width) * step + 1j * (top + np.arange(height)[:, None] * step))[some]
    z, counts = np.zeros_like(c), np.zeros(c.shape, i32)
    for _ in range(limit):
        inside = z.real**2 + z.imag**2 <= 4
        counts += inside
        z = np.where(inside, z * z + c, z)
    output = Output(counts, blank((height, width), i32), where=some, outliers=0.005)
    return cover((width, height), (16, 16), i32(width), i32(height), left, top, step, i32(limit), output)


def reduce(rng: Generator) -> Workload:
    n, span = 10_000_100, 512
    values = uniform(rng, 0, 1, n)
    want = np.pad(values, (0, -n % span)).reshape(-1, span).sum(1, dtype=float)
    return Workload((want.size, 1), (span // 2, 1), [i32(n), values, Output(want, blank(want.size), 1e-6)])


def histogram(rng: Generator) -> Workload:
    n = 16_000_000
    data = rng.integers(0, 128, (2, n), np.uint8).sum(0, dtype=np.uint8)
    return Workload(
        (240, 1), (256, 1), [i32(n), data, Output(np.bincount(data, minlength=256), np.zeros(256, np.uint32))]
    )


def transpose(rng: Generator) -> Workload:
    width, height = 4000, 3040
    src = uniform(rng, 0, 1, height, width)
    return Workload(
        (width // 32, height // 32), (32, 8), [i32(width), i32(height), src, Output(src.T, blank((width, height)))]
    )


def lbm(rng: Generator) -> Workload:
    width, height, omega = 1500, 1000, f32(1.7)
    moves = [(0, 0), (1, 0), (0, 1), (-1, 0), (0, -1), (1, 1), (-1, 1), (-1, -1), (1, -1)]
    cx, cy = np.array(moves, f32).T[:, :, None, None]
    weights = np.array([4 / 9] + [1 / 9] * 4 + [1 / 36] * 4, f32)[:, None, None]
    y, x = np.ogrid[:height, :width]
    solid = (x % 300 - 150) ** 2 + (y % 250 - 125) ** 2 < 40**2
    src = weights * uniform(rng, 0.9, 1.1, 9, height, width)
    rows = np.s_[::3]
    f = np.stack([np.roll(plane, move, (1, 0))[rows] for plane, move in zip(src, moves)])
    density = f.sum(0)
    ux, uy = (cx * f).sum(0) / density, (cy * f).sum(0) / density
    along = cx * ux + cy * uy
    equilibrium = weights * density * (1 - 1.5 * (ux * ux + uy * uy) + along * (3 + 4.5 * along))
    want = np.where(solid[rows], f[[0, 3, 4, 1, 2, 7, 8, 5, 6]], f + omega * (equilibrium - f))
    output = Output(want, blank(src.shape), 2e-6, np.s_[:, rows])
    return cover((width, height), (128, 1), i32(width), i32(height), omega, solid.astype(np.uint8), src, output)


def lennard_jones(rng: Generator) -> Workload:
    """A jittered cubic lattice, numbered cell by cell as a spatial sort leaves it, in no order within a cell."""
    side, cutoff, reach = 44, 2.5, 2.7
    n = side**3
    sites = np.indices((side,) * 3).reshape(3, n)
    sites = sites[:, np.lexsort((rng.random(n), *(sites // 4)))]
    atom_at = np.full((side + 4,) * 3, -1, i32)
    atom_at[tuple(sites + 2)] = np.arange(n)
    xyz = (1.1 * sites).astype(f32) + uniform(rng, -0.1, 0.1, 3, n)
    offsets = [o for o in product(range(-2, 3), repeat=3) if 0 < np.dot(o, o) <= 6]
    neighbours, counts, want = np.zeros((len(offsets), n), i32), np.zeros(n, i32), np.zeros((4, n))
    for offset in offsets:
        other = atom_at[tuple(sites + 2 + np.array(offset)[:, None])]
        gaps = xyz - xyz[:, other]
        r2 = np.where(other < 0, np.inf, (gaps * gaps).sum(0))
        listed = np.flatnonzero(r2 < reach**2)
        neighbours[counts[listed], listed] = other[listed]
        counts[listed] += 1
        inverse6 = (r2 < cutoff**2) / (r2 * r2 * r2)
        want[:3] += gaps * (24 / r2 * inverse6 * (2 * inverse6 - 1))
        want[3] += 2 * inverse6 * (inverse6 - 1)
    positions = np.ascontiguousarray(np.pad(xyz, ((0, 1), (0, 0))).T)
    output = Output(want.T, blank((n, 4)), 2e-4, outliers=1e-4)
    return cover((n, 1), (128, 1), i32(n), f32(cutoff**2), positions, counts, neighbours, output)


def bicubic(rng: Generator) -> Workload:
    def resize_rows(image: np.ndarray, size: int) -> np.ndarray:
        at = (np.arange(size) + 0.5) * scale - 0.5
        t = (at % 1).astype(f32)[:, None]
        a, b, c, d = (image.take(np.floor(at).astype(int) + k, 0, mode="clip") for k in range(-1, 3))
        return b + 0.5 * t * (c - a + t * (2 * a - 5 * b + 4 * c - d + t * (3 * (b - c) + d - a)))

    width, height, scale = 2560, 1440, f32(0.375)
    src = uniform(rng, 0, 1, 540, 960)
    output = Output(resize_rows(resize_rows(src.T, width).T, height), blank((height, width)), 1e-5)
    return cover((width, height), (16, 16), i32(960), i32(540), i32(width), i32(height), scale, src, output)


WORKLOADS = [
    saxpy,
    stencil,
    sgemm,
    nbody,
    black_scholes,
    mandelbrot,
    reduce,
    histogram,
    transpose,
    lbm,
    lennard_jones,
    bicubic,
]
