"""The five founding kernel files at full size, each beside the same work in plain Rust with rayon (`rayon/`).

The files are other people's, and no part of softwarp. Each pair's results are compared before its times count.
"""

from __future__ import annotations

import ctypes as C
import os
import re
import struct
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
from numpy import float32 as f32
from numpy import int32 as i32

from cuda import Buffer, Gpu
from worker import Failure

HERE = Path(__file__).resolve().parent
FORMAT_U8, FORMAT_F32 = 0x01, 0x20
TYPES = 11
SIDE = 40
SPACING = 4.5
MOVES = [(0, 0), (1, 0), (0, 1), (-1, 0), (0, -1), (1, 1), (-1, 1), (-1, -1), (1, -1)]


@dataclass
class Pair:
    """Two ways to do one job, and whether their results agree once both have run."""

    ours: Callable[[], object]
    rust: Callable[[], object]
    agree: Callable[[], bool | np.bool_]


class Raw(C.Structure):
    _fields_ = (("start", C.c_void_p), ("len", C.c_size_t))


class Bench:
    def __init__(self, library: str, folder: Path) -> None:
        target = HERE.parent / "target" / "bench"
        build = ["cargo", "build", "--quiet", "--release", "--manifest-path", str(HERE / "rayon" / "Cargo.toml")]
        subprocess.run([*build, "--target-dir", str(target)], env=os.environ | {"RUSTFLAGS": "-C target-cpu=native"}, check=True)
        os.environ.setdefault("SOFTWARP_ENGINE", "jit")
        self.gpu = Gpu(library)
        self.folder = folder
        self.rng = np.random.default_rng(1)
        self._rust = C.CDLL(str(target / "release" / "libplain_rayon.so"))

    def module(self, name: str) -> C.c_void_p:
        return self.gpu.load((self.folder / f"{name}.ptx").read_bytes())

    def rust(self, name: str, *arrays: np.ndarray) -> Callable[[], object]:
        """A call of a Rust function, which takes each array as a pointer and a length."""
        function = getattr(self._rust, name)
        return lambda: function(*(Raw(array.ctypes.data, array.size) for array in arrays))

    def particles(self, reach: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A jittered lattice as rows of x, y, z and type, with each particle's count and row of neighbours."""
        count = SIDE**3
        steps = int(reach // SPACING) + 1
        sites = np.indices((SIDE,) * 3).reshape(3, count)
        xyz = sites * SPACING + self.rng.uniform(-0.5, 0.5, sites.shape)
        number = np.pad(np.arange(count, dtype=i32).reshape((SIDE,) * 3), steps, constant_values=-1)
        lists = np.zeros((count, (2 * steps + 1) ** 3), i32)
        counts = np.zeros(count, i32)
        for offset in filter(any, product(range(-steps, steps + 1), repeat=3)):
            other = number[tuple(sites + steps + np.array(offset)[:, None])]
            near = np.flatnonzero((other >= 0) & (((xyz - xyz[:, other]) ** 2).sum(0) < reach**2))
            lists[near, counts[near]] = other[near]
            counts[near] += 1
        positions = np.vstack([xyz, self.rng.integers(1, TYPES, count)]).T
        return np.ascontiguousarray(positions, f32), counts, lists[:, : counts.max()].copy()

    def interleaved(self, counts: np.ndarray, lists: np.ndarray) -> Buffer:
        """The lists as the kernels take them: a row of particles, a row of counts, then a row for each neighbour."""
        return self.gpu.upload(np.vstack([np.arange(len(counts)), counts, lists.T]).astype(i32, order="C"))


def symmetric(values: np.ndarray) -> np.ndarray:
    return np.triu(values) + np.triu(values, 1).T


def forces(bench: Bench) -> Pair:
    gpu = bench.gpu
    rng = bench.rng
    square = (TYPES, TYPES)
    positions, counts, lists = bench.particles(13.0)
    count = len(counts)
    charges = rng.uniform(-0.12, 0.12, len(counts)).astype(f32)
    form = symmetric(rng.integers(1, 4, square))
    sigma = symmetric(rng.uniform(3.6, 4.4, square))
    high, low = np.where(form == 1, 9, 12), np.where(form == 2, 4, 6)
    repel = 2 * sigma**high
    attract = 2 * sigma**low
    zero = np.zeros(square)
    force_table = np.stack([zero + 144, zero + 110.25, repel * high, attract * low], -1).astype(f32)
    energy_table = np.stack([form, repel, attract, zero], -1).astype(f32)
    special = np.array([1, 0, 0.25, 0.5, 1, 0, 0.5, 0.8333], f32)
    coulomb = np.array([144, 332.06371, 0.22], f32)

    module = bench.module("cg_cmm_long")
    on_device = [gpu.upload(positions), gpu.upload(charges)]
    for name, data, channels in ((b"pos_tex", on_device[0], 4), (b"q_tex", on_device[1], 1)):
        reference = C.c_void_p()
        gpu.call("cuModuleGetTexRef", C.byref(reference), module, name)
        gpu.call("cuTexRefSetAddress_v2", None, reference, C.c_uint64(data.address), C.c_size_t(4 * channels * count))
        gpu.call("cuTexRefSetFormat", reference, FORMAT_F32, channels)
    table = bench.interleaved(counts, lists)
    ours = gpu.output((count, 4), f32)
    theirs = np.zeros((count, 3), f32)
    args: list = [on_device[0], *map(gpu.upload, (force_table, energy_table, special)), table, table, ours]
    args += [gpu.output((8, count), f32), *map(i32, (0, 0, count, count)), on_device[1], *coulomb, i32(1)]
    return Pair(
        partial(gpu.launch, gpu.function(module, "kernel_pair_fast"), count // 128, 128, args),
        bench.rust("forces", positions, charges, counts, lists, force_table, energy_table, special, coulomb, theirs),
        lambda: np.allclose(ours.read()[:, :3], theirs, 1e-3, 1e-2),
    )


def neighbours(bench: Bench) -> Pair:
    gpu = bench.gpu
    rng = bench.rng
    square = (TYPES, TYPES)
    positions, counts, lists = bench.particles(11.0)
    count = len(counts)
    source = bench.interleaved(counts, lists)
    forms = np.array([1, 3], i32)
    table = np.stack([symmetric(rng.uniform(40, 110, square)), symmetric(rng.integers(0, 4, square))], -1)
    table = table.astype(f32)
    ours = gpu.upload(np.zeros(source.shape, i32))
    kept_counts = np.zeros_like(counts)
    kept = np.zeros_like(lists)
    args: list = [gpu.upload(positions), gpu.upload(table), ours, *map(i32, (count, 0, count)), source, *forms]
    return Pair(
        partial(gpu.launch, gpu.function(bench.module("ellipsoid_nbor"), "kernel_nbor_fast"), count // 128, 128, args),
        bench.rust("neighbours", positions, counts, lists, table, forms, kept_counts, kept),
        # A pair right at its cutoff may fall either way.
        lambda: kept.any() and (ours.read()[2:].T != kept).any(1).mean() < 1e-3,
    )


def reduction(bench: Bench) -> Pair:
    gpu = bench.gpu
    values = bench.rng.uniform(0.9999, 1.0001, 1 << 27)
    theirs = np.zeros(1)
    ours = gpu.output(2112, np.float64)
    args: list = [gpu.upload(values), ours, np.uint32(values.size)]
    return Pair(
        partial(gpu.launch, gpu.function(bench.module("reduce_double"), "reduce"), 2112, 512, args, shared=512 * 8),
        bench.rust("product", values, theirs),
        lambda: np.isclose(ours.read().prod(), theirs[0], 1e-7),
    )


def resize(method: str, bench: Bench) -> Pair:
    # Mid-greys only, as the kernels let an overshoot wrap round.
    gpu = bench.gpu
    plane = bench.rng.integers(80, 176, (1080, 1920), np.uint8)
    resource = struct.pack("i4xQiIQQQ", 3, gpu.upload(plane).address, FORMAT_U8, 1, 1920, 1080, 1920).ljust(144, b"\0")
    texture = C.c_uint64()
    ours = gpu.output((2160, 3840), np.uint8)
    theirs = np.zeros((2160, 3840), np.uint8)
    gpu.call("cuTexObjectCreate", C.byref(texture), resource, struct.pack("3i", 1, 1, 1).ljust(104, b"\0"), None)
    args: list = [np.uint64(texture.value), ours, *map(i32, (3840, 2160, 3840, 1920, 1080, 8))]
    function = gpu.function(bench.module("bicubic_lanczos"), f"Subsample_{method}_uchar")
    return Pair(
        partial(gpu.launch, function, (3840 // 32, 2160 // 16), (32, 16), args),
        bench.rust(method.lower(), plane, np.array([1920, 3840], i32), theirs),
        lambda: np.abs(ours.read().astype(int) - theirs).max() <= 1,
    )


def flow(bench: Bench) -> Pair:
    gpu = bench.gpu
    module = bench.module("lattice_boltzmann")
    shape = (9, 512, 1280)
    flags = gpu.upload(np.zeros(shape[1:], np.uint8))
    now = gpu.upload(np.zeros(shape, f32))
    later = gpu.output(shape, f32)
    gpu.launch(gpu.function(module, "InitTubeFlow"), (10, 512), 128, [flags, now])
    now.write(now.read() + bench.rng.uniform(-1e-3, 1e-3, shape).astype(f32))
    unused = [gpu.upload(np.zeros(size, f32)) for size in (512 * 1280, 11, 2, 14)]

    def stream(cells: np.ndarray, way: int) -> np.ndarray:
        return np.stack([np.roll(plane, (way * dy, way * dx), (0, 1)) for plane, (dx, dy) in zip(cells, MOVES)])

    # The kernel collides and then streams, and the Rust streams and then collides: the same cycle, half a step apart.
    theirs = np.zeros(shape, f32)
    inside = np.s_[:, 3:-3, 3:-3]
    return Pair(
        partial(gpu.launch, gpu.function(module, "OneStep"), (10, 512), 128, [flags, now, later, *unused]),
        bench.rust("flow", flags.read(), stream(now.read(), -1), np.array([1280], i32), theirs),
        lambda: np.allclose(later.read()[inside], stream(theirs, 1)[inside], 0, 2e-6),
    )


PAIRS: dict[str, Callable[[Bench], Pair]] = {
    "forces": forces,
    "neighbours": neighbours,
    "reduction": reduction,
    "bicubic": partial(resize, "Bicubic"),
    "lanczos": partial(resize, "Lanczos"),
    "flow": flow,
}


def best_of_three(work: Callable[[], object]) -> float:
    time.sleep(0.005)  # Lets the other side's idle threads stop spinning.
    stamps = [time.perf_counter()]
    for _ in range(3):
        work()
        stamps.append(time.perf_counter())
    return min(np.diff(stamps))


def compare(library: str, folder: Path, pattern: str) -> list[float]:
    """Prints each kernel's times, taken in turns, and returns Rust's time / ours."""
    bench = Bench(library, folder)
    ratios = []
    print(f"{'kernel':<14}{'ours ms':>10}{'Rust ms':>10}{'ratio':>7}")
    for name in (name for name in PAIRS if re.search(pattern, name)):
        pair = PAIRS[name](bench)
        ours, rust = np.min([(best_of_three(pair.ours), best_of_three(pair.rust)) for _ in range(4)], axis=0)
        if not pair.agree():
            raise Failure(f"{name}: the kernel and the Rust version disagree")
        ratios.append(rust / ours)
        print(f"{name:<14}{ours * 1e3:>10.2f}{rust * 1e3:>10.2f}{ratios[-1]:>7.2f}", flush=True)
        bench.gpu.release()
    return ratios
