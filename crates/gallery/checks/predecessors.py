"""Sets the gallery's kernels beside the founding kernels that they replace: on the same inputs, and against the clock.

Usage: predecessors.py SHARED LIBCUDA [--time] [--compare SOFTWARP [ARG...]]
SHARED holds those kernels in kernels/ and their launches in acceptance/; they are not part of this project.
"""

from __future__ import annotations

import argparse
import ctypes
import importlib
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jobs
import numpy as np
from jobs import Array, Job, f32, i32


class Bench:
    """Runs a founding case, and keeps its launches so that they can be read and repeated."""

    def __init__(self, shared: Path, library: str) -> None:
        sys.path[:0] = [str(shared / "acceptance"), str(shared / "acceptance/cases")]
        self.cases: Any = importlib.import_module("founding")
        self.random: Any = importlib.import_module("case").Random("gallery")
        self.gpu: Any = importlib.import_module("cuda").Gpu(library)
        self.failed = False

    def record(self, case: Callable[..., Any], *settings: Any, launch: int = -1) -> tuple[Any, list[Any]]:
        """The case's outputs, and the arguments of one of its launches as they were before it."""
        seen = []
        plain = self.gpu.launch

        def recording(function: Any, grid: Any, block: Any, args: list[Any], shared: int = 0) -> None:
            seen.append([a.read() if hasattr(a, "read") else a for a in args])
            plain(function, grid, block, args, shared)

        self.gpu.launch = recording
        outputs = case(*settings, self.gpu, self.random)
        self.gpu.launch = plain
        return outputs, seen[launch]

    def judge(self, name: str, value: float, limit: float) -> None:
        self.failed |= not value <= limit
        print(f"{'ok  ' if value <= limit else 'FAIL'} {name}: {value:.3g} (at most {limit:.3g})", flush=True)

    def microseconds(self, calls: list[tuple[Any, ...]], rounds: int = 200) -> float:
        """The best time of a round of `calls`. Arguments are packed beforehand, so that Python keeps ahead of the GPU."""
        launches = []
        kept = []
        times = []
        for function, grid, block, args, *shared in calls:
            kept.append([np.array(a.address, np.uint64) if hasattr(a, "address") else np.array(a) for a in args])
            pointers = (ctypes.c_void_p * len(args))(*(value.ctypes.data for value in kept[-1]))
            launches.append((function, *[*grid, 1, 1][:3], *[*block, 1, 1][:3], sum(shared), None, pointers, None))
        for _ in range(5):
            start = time.perf_counter()
            for launch in launches * rounds:
                self.gpu.call("cuLaunchKernel", *launch)
            self.gpu.call("cuCtxSynchronize")
            times.append(time.perf_counter() - start)
        return min(times) / rounds * 1e6

    def race(self, name: str, theirs: float, ours: float, factor: float) -> None:
        self.judge(f"{name}: founding {theirs:.1f} µs, ours {ours:.1f} µs; their ratio", ours / theirs, 1 / factor)


def unpack(table: Array, count: int) -> list[Array]:
    """The lists of an interleaved table with one lane, by particle."""
    rows = table.reshape(-1, count)
    return [np.ascontiguousarray(rows[2 : 2 + rows[1, slot], slot]) for slot in np.argsort(rows[0])]


def stream(populations: Array, sign: int) -> Array:
    return np.stack(
        [np.roll(f, (sign * dy, sign * dx), (0, 1)) for f, (dx, dy) in zip(populations, jobs.DIRECTIONS, strict=True)]
    )


def agree_flow(bench: Bench) -> Job:
    # The founding kernel keeps its state before collision, and ours after. Boundaries differ, so cells near them do.
    outputs, (_, start, *_) = bench.record(bench.cases.channel_flow, 4, False, launch=1)
    job = jobs.flow(stream(start, -1), 0.004, 4)
    ours = stream(job.run(bench.gpu)["even"][: 9 * (start[0].size + 32)].reshape(9, -1)[:, :-32].reshape(start.shape), 1)
    error = (ours[:, :, 1:-1][:, ::17, ::29] - outputs["sample"])[:, 1:-1, 1:-1]
    bench.judge("flow, populations", abs(error).max() / abs(start).max(), 1e-5)
    return job


def agree_resize(bench: Bench) -> Job:
    # The founding kernel truncates, repeats the edge and aliases when shrinking: so enlarge, and look inside.
    pictures: list[Array] = []
    texture = bench.cases.plane_texture

    def keeping(gpu: Any, plane: Array) -> Any:
        pictures.append(plane)
        return texture(gpu, plane)

    bench.cases.plane_texture = keeping
    for entry, name in (("Bicubic", "bicubic"), ("Lanczos", "lanczos2")):
        outputs, _ = bench.record(bench.cases.resize, f"Subsample_{entry}_uchar", 333, 187)
        job = jobs.resize(pictures[-1], 333, 187, name)
        error = job.run(bench.gpu)["out"][:187, :333] - (outputs["picture"] + 0.5)
        bench.judge(f"resize, {name}, levels from the untruncated value", abs(error[5:-5, 5:-5]).max(), 1.5)
    return job


def agree_reduce(bench: Bench) -> Job:
    outputs, (values, *_) = bench.record(bench.cases.product, 1_000_003, 64, 512)
    job = jobs.product(values)
    mantissas, exponents, _ = job.run(bench.gpu)["partials"].T
    ours = np.ldexp(mantissas, exponents.astype(i32)).prod()
    bench.judge("reduce, product", abs(ours / outputs["partial products"].prod() - 1), 1e-11)
    return job


def force_job(sites: Array, lj1: Array, lj3: Array, special: Array, lists: list[Array], charges: Array, lanes: int = 8) -> Job:
    form = lj3[..., 0]
    table = [lj1[..., 1], np.where(form == 1, 9, 12), np.where(form == 2, 4, 6), *np.moveaxis(lj3[..., 1:], -1, 0)]
    settings = np.array([144.0, 332.06371, 0.22])
    return jobs.forces(sites, charges, lists, np.stack(table, -1), special.reshape(2, 4).T, settings, lanes)


def agree_forces(bench: Bench) -> Job:
    # The founding kernel leaves a bonded pair's energy shift unweighted, unlike LAMMPS's own loop: so shift nothing.
    tables = bench.cases.pair_tables

    def unshifted(*args: Any) -> tuple[Array, Array]:
        lj1, lj3 = tables(*args)
        return lj1, lj3 * np.array([1, 1, 1, 0], f32)

    bench.cases.pair_tables = unshifted
    outputs, (sites, lj1, lj3, special, table, *rest) = bench.record(bench.cases.pair_forces, "kernel_pair_fast", 1, False, True)
    order = table[: len(sites)]
    theirs = np.column_stack([outputs["force"], outputs["energy and virial"].T])
    for lanes in (32, 8):
        job = force_job(sites, lj1, lj3, special, unpack(table, len(sites)), rest[7], lanes)
        ours = job.run(bench.gpu)["results"][order] / ([jobs.FORCE_LENGTH] * 3 + [1] * 8)
        error = np.linalg.norm(ours - theirs, axis=0) / np.linalg.norm(theirs, axis=0)
        bench.judge(f"forces with {lanes} lanes, the worst of force, energies and virial", error.max(), 2e-5)
    return job


def agree_neighbors(bench: Bench) -> Job:
    for low, high in ((0, 3), (1, 2)):
        outputs, (sites, table, *rest) = bench.record(bench.cases.filter_neighbours, "kernel_nbor_fast", low, high, 0)
        job = jobs.select(sites, unpack(rest[4], len(sites)), table[..., 0], table[..., 1], low, high)
        ours = job.run(bench.gpu)
        theirs = outputs["lists"].reshape(-1, len(sites))
        lists = (ours["kept"][start : start + count] for start, count in zip(ours["starts"], ours["counts"], strict=False))
        wrong = sum(not np.array_equal(kept, theirs[2 : 2 + theirs[1, i], i]) for i, kept in enumerate(lists))
        bench.judge(f"neighbors of forms {low} to {high}, lists that differ", wrong, 0)
    return job


def time_flow(bench: Bench) -> None:
    gpu = bench.gpu
    module = bench.cases.load(bench.gpu, "lattice_boltzmann")
    flags = gpu.upload(np.zeros((512, 1280), np.uint8))
    even = gpu.upload(np.zeros((9, 512, 1280), f32))
    gpu.launch(gpu.function(module, "InitTubeFlow"), [10, 512], [128], [flags, even])
    odd = gpu.upload(even.read())
    rest = [gpu.upload(np.zeros(count, i32)) for count in (512 * 1280, 11, 2, 14)]
    calls = [(gpu.function(module, "OneStep"), [10, 512], [128], [flags, *pair, *rest]) for pair in ((even, odd), (odd, even))]
    ours = jobs.flow(even.read(), 0.004, 2).bind(gpu)[0]
    bench.race("flow, a step", bench.microseconds(calls) / 2, bench.microseconds(ours) / 2, 1.25)


def time_resize(bench: Bench) -> None:
    gpu = bench.gpu
    picture = np.random.default_rng(1).integers(40, 215, (1080, 1920), np.uint8)
    args = [
        bench.cases.plane_texture(gpu, picture),
        gpu.output((2160, 3840), np.uint8),
        *map(i32, (3840, 2160, 3840, 1920, 1080, 8)),
    ]
    function = gpu.function(bench.cases.load(gpu, "bicubic_lanczos"), "Subsample_Lanczos_uchar")
    theirs = bench.microseconds([(function, [120, 135], [32, 16], args)])
    for name in ("lanczos2", "lanczos3"):
        bench.race(f"resize, {name}", theirs, bench.microseconds(jobs.resize(picture, 3840, 2160, name).bind(gpu)[0]), 1.5)


def time_reduce(bench: Bench) -> None:
    gpu = bench.gpu
    count = 1 << 27
    calls, buffers = jobs.product(np.random.default_rng(1).uniform(0.999, 1.001, count)).bind(gpu)
    args = [buffers["values"], gpu.output(2112, np.float64), np.uint32(count)]
    function = gpu.function(bench.cases.load(gpu, "reduce_double"), "reduce")
    bench.race("reduce, 1 GiB", bench.microseconds([(function, [2112], [512], args, 4096)]), bench.microseconds(calls), 0.97)


def time_forces(bench: Bench) -> None:
    gpu = bench.gpu
    cases = bench.cases
    side = 32
    sites = cases.particles(bench.random, side, 11)
    count = side**3
    cells = np.indices((side,) * 3).reshape(3, -1).T[:, None] + np.indices((7,) * 3).reshape(3, -1).T - 3
    near = cells.clip(0, side - 1) @ [side * side, side, 1]
    squared = ((sites[near, :3] - sites[:, None, :3]) ** 2).sum(2)
    keep = ((cells >= 0) & (cells < side)).all(2) & (squared > 0) & (squared < 13**2)
    lists = [row[kept].astype(i32) for row, kept in zip(near, keep, strict=True)]
    lj1, lj3 = cases.pair_tables(bench.random, 11)
    charges = bench.random.uniform(-0.12, 0.12, count)
    special = np.array([1, 0, 0.25, 0.5, 1, 0, 0.5, 0.8333], f32)

    module = cases.load(gpu, "cg_cmm_long")
    inputs = [*map(gpu.upload, (sites, lj1, lj3, special))]
    charged = gpu.upload(charges)
    cases.bind(gpu, module, "pos_tex", inputs[0], 4)
    cases.bind(gpu, module, "q_tex", charged, 1)
    times = []
    for lanes in (1, 2, 4, 8, 16, 32):
        table = gpu.upload(cases.interleaved(np.arange(count), lists, lanes))
        args = [*inputs, table, table, gpu.output((count, 4), f32), gpu.output((8, count), f32), *map(i32, (1, 1, count, count))]
        args += [charged, f32(144.0), f32(332.06371), f32(0.22), i32(lanes)]
        times.append(bench.microseconds([(gpu.function(module, "kernel_pair_fast"), [count * lanes // 128], [128], args)]))
    ours = force_job(sites, lj1, lj3, special, lists, charges).bind(gpu)[0]
    bench.race("forces, against its best number of lanes", min(times), bench.microseconds(ours), 0.97)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path)
    parser.add_argument("library")
    parser.add_argument("--time", action="store_true", help="also race the kernels; meant for a GPU")
    parser.add_argument("--compare", nargs=argparse.REMAINDER, help="also give each of our launches to `softwarp compare`")
    args = parser.parse_args()
    bench = Bench(args.shared.resolve(), args.library)
    # The GPU's assembler fuses some products and sums, and its approximate functions differ in their last bits.
    checks = {agree_flow: 1e-8, agree_resize: 0, agree_reduce: 0, agree_forces: 2e-3, agree_neighbors: 0}
    for check, tolerance in checks.items():
        job = check(bench)
        if args.compare:
            with tempfile.TemporaryDirectory() as folder:
                command = [args.compare[0], "compare", str(job.save(Path(folder))), "--abs", str(tolerance), *args.compare[1:]]
                bench.judge(f"compare, {job.module}, exit status", abs(subprocess.run(command, check=False).returncode), 0)
    for race in (time_flow, time_resize, time_reduce, time_forces) if args.time else ():
        race(bench)
    return int(bench.failed)


if __name__ == "__main__":
    sys.exit(main())
