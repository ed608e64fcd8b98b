"""Kernels in the manner of Rodinia, Parboil, PolyBench and machine-learning libraries. The format is that of ../suite.py."""

from __future__ import annotations

import zlib

import numpy as np
from numpy import float32 as f32
from numpy import int32 as i32
from numpy.lib.stride_tricks import sliding_window_view
from numpy.random import Generator

from workload import Output, Workload, blank, cover, starts_of, uniform


def frontier(rng: Generator) -> Workload:
    n, level = 1_000_000, 3
    lengths = rng.integers(2, 15, n)
    owners = np.repeat(np.arange(n), lengths)
    targets = ((owners + rng.integers(-20_000, 20_000, len(owners))) % n).astype(i32)
    levels = rng.integers(-3, 5, n, i32)
    want = np.zeros(n, np.uint8)
    want[targets[(levels[owners] == level) & (levels[targets] < 0)]] = 1
    output = Output(want, np.zeros(n, np.uint8))
    return cover((n, 1), (256, 1), i32(n), i32(level), starts_of(lengths), targets, levels, output)


def kmeans(rng: Generator) -> Workload:
    n, centres, features = 100_000, 8, 34
    points, means = uniform(rng, 0, 1, n, features), uniform(rng, 0, 1, centres, features)
    want = ((means.astype(float) ** 2).sum(1) - 2 * points.astype(float) @ means.T).argmin(1)
    output = Output(want, blank(n, i32), outliers=1e-4)
    return cover((n, 1), (256, 1), i32(n), i32(centres), i32(features), points, means, output)


def hotspot(rng: Generator) -> Workload:
    n, rate, valid = 1500, f32(0.1), 12
    power, before = uniform(rng, 0, 1, n, n), uniform(rng, 20, 80, n, n)
    heat = before
    for _ in range(2):
        edged = np.pad(heat, 1, "edge")
        heat = heat + power + rate * (edged[:-2, 1:-1] + edged[2:, 1:-1] + edged[1:-1, :-2] + edged[1:-1, 2:] - 4 * heat)
    return Workload((n // valid, n // valid), (16, 16), [i32(n), rate, power, before, Output(heat, blank((n, n)), 1e-5)])


def pathfinder(rng: Generator) -> Workload:
    rows, strips, width = 100, 300, 256
    costs = rng.integers(0, 10, (rows, strips, width), i32)
    totals = np.zeros((strips, width), i32)
    for row in costs:
        edged = np.pad(totals, ((0, 0), (1, 1)), "edge")
        totals = np.minimum(np.minimum(edged[:, :-2], edged[:, 2:]), totals) + row
    output = Output(totals, blank(totals.shape, i32))
    return Workload((strips, 1), (width, 1), [i32(rows), i32(strips * width), costs, output])


def alignment(rng: Generator) -> Workload:
    pairs, length, gap = 4000, 32, 2
    left, right = rng.integers(0, 4, (2, pairs, length), np.uint8)
    row = np.tile(-gap * np.arange(length + 1)[:, None], pairs)
    for y in range(1, length + 1):
        above = row.copy()
        row[0] = -gap * y
        for x in range(1, length + 1):
            match = np.where(left[:, x - 1] == right[:, y - 1], 2, -1)
            row[x] = np.maximum(above[x - 1] + match, np.maximum(row[x - 1], above[x]) - gap)
    return Workload((pairs, 1), (length, 1), [i32(gap), left, right, Output(row[-1], blank(pairs, i32))])


def eliminate(rng: Generator) -> Workload:
    n = 2000
    factors, src = uniform(rng, -1, 1, n), uniform(rng, -1, 1, n, n)
    return cover((n, n), (16, 16), i32(n), factors, src, Output(src - np.outer(factors, src[0]), blank((n, n)), 1e-6))


def nearest(rng: Generator) -> Workload:
    n, count, sample = 12_000, 600, np.s_[::13]
    queries, points = uniform(rng, 0, 1, n, 2), uniform(rng, 0, 1, count, 2)
    want = np.sort(((queries[sample, None] - points) ** 2).sum(2))[:, 7]
    return cover((n, 1), (128, 1), i32(n), i32(count), queries, points, Output(want, blank(n), 1e-6, sample))


def ellpack(rng: Generator) -> Workload:
    n, width = 200_000, 27
    lengths = rng.integers(18, width + 1, n, i32)
    columns = ((np.arange(n) + rng.integers(-3000, 3000, (width, n))) % n).astype(i32)
    values, x = uniform(rng, -1, 1, width, n), uniform(rng, -1, 1, n)
    want = (values * x[columns] * (np.arange(width)[:, None] < lengths)).sum(0)
    return cover((n, 1), (256, 1), i32(n), lengths, columns, values, x, Output(want, blank(n), 1e-5))


def fourier(rng: Generator) -> Workload:
    n, count, sample = 16_384, 512, np.s_[:, ::17]
    samples, voxels = uniform(rng, -1, 1, count, 4), uniform(rng, -2, 2, 3, n)
    sums = samples[:, 3] @ np.exp(2j * np.pi * (samples[:, :3].astype(float) @ voxels[sample]))
    output = Output(np.stack([sums.real, sums.imag]), blank((2, n)), 1e-3, sample)
    return cover((n, 1), (256, 1), i32(n), i32(count), samples, voxels, output)


def cells(rng: Generator) -> Workload:
    n, side, count, sample = 80_000, 60, 20_000, np.s_[::199]
    probes, atoms = uniform(rng, 0, side - 0.01, n, 2), uniform(rng, 0, side - 0.01, count, 3)
    homes = atoms[:, 1].astype(int) * side + atoms[:, 0].astype(int)
    starts, atoms = starts_of(np.bincount(homes, minlength=side * side)), atoms[homes.argsort()]
    fall = np.maximum(1 - ((probes[sample, None] - atoms[:, :2]) ** 2).sum(2), 0)
    output = Output(fall**2 @ atoms[:, 2], blank(n), 1e-4, sample)
    return cover((n, 1), (128, 1), i32(n), i32(side), probes, starts, atoms, output)


def tiled_gemm(rng: Generator) -> Workload:
    n = 576
    a, b = uniform(rng, -1, 1, n, n), uniform(rng, -1, 1, n, n)
    return Workload((n // 64, n // 64), (256, 1), [i32(n), a, b, Output(a.astype(float) @ b, blank((n, n)), 1e-4)])


def gram(rng: Generator) -> Workload:
    n, m = 300, 260
    a = uniform(rng, -1, 1, n, m)
    return cover((n, n), (32, 8), i32(n), i32(m), a, Output(a.astype(float) @ a.T, blank((n, n)), 1e-4))


def convolve(rng: Generator) -> Workload:
    inputs, outputs, side = 24, 32, 56
    src, weights = uniform(rng, -1, 1, inputs, side, side), uniform(rng, -1, 1, outputs, inputs, 3, 3)
    windows = sliding_window_view(np.pad(src, ((0, 0), (1, 1), (1, 1))), (3, 3), (1, 2))
    want = np.maximum(np.tensordot(weights, windows, ((1, 2, 3), (0, 3, 4))), 0)
    output = Output(want, blank(want.shape), 1e-4)
    return cover((want.size, 1), (256, 1), i32(inputs), i32(outputs), i32(side), src, weights, output)


def softmax(rng: Generator) -> Workload:
    rows, columns = 8000, 400
    src = uniform(rng, -4, 4, rows, columns)
    powers = np.exp(src - src.max(1, keepdims=True))
    output = Output(powers / powers.sum(1, keepdims=True), blank(src.shape), 1e-6)
    return cover((rows, 1), (128, 1), i32(rows), i32(columns), src, output)


def max_pool(rng: Generator) -> Workload:
    planes, side = 400, 112
    src = uniform(rng, 0, 1, planes, side, side)
    edged = np.pad(src, ((0, 0), (1, 1), (1, 1)))
    want = np.maximum.reduce([edged[:, y : y + side : 2, x : x + side : 2] for y in range(3) for x in range(3)])
    return cover((want.size, 1), (256, 1), i32(want.size), i32(side), i32(side // 2), src, Output(want, blank(want.shape)))


def count_edges(rng: Generator) -> Workload:
    edges, n = 500_000, 2_000_000
    ends = rng.integers(0, n, 2 * edges, i32)
    return cover((edges, 1), (256, 1), i32(edges), ends, Output(np.bincount(ends, minlength=n), np.zeros(n, i32)))


def bitonic(rng: Generator) -> Workload:
    src = rng.integers(0, 2**32, (600, 512), np.uint32)
    return Workload((len(src), 1), (256, 1), [src, Output(np.sort(src), blank(src.shape, np.uint32))])


def prefix_sum(rng: Generator) -> Workload:
    src = rng.integers(0, 100, (3000, 512), i32)
    return Workload((len(src), 1), (256, 1), [src, Output(src.cumsum(1) - src, blank(src.shape, i32))])


def checksum(rng: Generator) -> Workload:
    n, length = 50_000, 200
    table = np.arange(256, dtype=np.uint32)
    for _ in range(8):
        table = (table >> 1) ^ (table & 1) * np.uint32(0xEDB88320)
    packets = rng.integers(0, 256, (n, length), np.uint8)
    want = np.array([zlib.crc32(packet.tobytes()) for packet in packets], np.uint32)
    return cover((n, 1), (256, 1), i32(n), i32(length), table, packets, Output(want, blank(n, np.uint32)))


def forest(rng: Generator) -> Workload:
    n, trees, features, depth = 12_000, 40, 20, 12
    # Level by level, from the roots: four nodes in five have two children, and the last level has none.
    splits = [np.ones(trees, bool)]
    for level in range(1, depth + 1):
        splits.append(rng.random(2 * splits[-1].sum()) < (0.8 if level < depth else 0))
    inner = np.concatenate(splits)
    nodes = np.zeros(len(inner), [("feature", i32), ("left", i32), ("value", f32)])
    nodes["feature"] = np.where(inner, rng.integers(0, features, len(inner)), -1)
    nodes["left"] = trees + 2 * (inner.cumsum() - 1)
    nodes["value"] = uniform(rng, 0.2, 0.8, len(inner))

    samples = uniform(rng, 0, 1, n, features)
    places = np.tile(np.arange(trees), (n, 1))
    for _ in range(depth):
        at = nodes[places]
        goes_right = np.take_along_axis(samples, at["feature"], 1) >= at["value"]
        places = np.where(inner[places], at["left"] + goes_right, places)
    output = Output(nodes["value"][places].sum(1), blank(n), 1e-5)
    return cover((n, 1), (128, 1), i32(n), i32(trees), i32(features), nodes.view(i32), samples, output)


WORKLOADS = [
    frontier,
    kmeans,
    hotspot,
    pathfinder,
    alignment,
    eliminate,
    nearest,
    ellpack,
    fourier,
    cells,
    tiled_gemm,
    gram,
    convolve,
    softmax,
    max_pool,
    count_edges,
    bitonic,
    prefix_sum,
    checksum,
    forest,
]
