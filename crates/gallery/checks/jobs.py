"""Launches of the gallery's kernels on plain arrays, to run through a libcuda or to save as jobs for `softwarp compare`."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

KERNELS = Path(__file__).resolve().parents[1] / "kernels"
Array = NDArray[Any]
i32, u32, f32, f64 = np.int32, np.uint32, np.float32, np.float64
DIRECTIONS = [(0, 0), (1, 0), (0, 1), (-1, 0), (0, -1), (1, 1), (-1, 1), (-1, -1), (1, -1)]
OPPOSITE = [0, 3, 4, 1, 2, 7, 8, 5, 6]
SITE_MASK = (1 << 30) - 1


@dataclass
class Job:
    """Buffers by name, and launches as (kernel, grid, block, arguments), where a string names a buffer."""

    module: str
    buffers: dict[str, Array]
    launches: list[tuple[str, list[int], list[int], list[Any]]] = field(default_factory=list)

    def bind(self, gpu: Any) -> tuple[list[tuple[Any, ...]], dict[str, Any]]:
        """The arguments of `gpu.launch` for each launch, and the buffers on the device."""
        module = gpu.load((KERNELS / f"{self.module}.ptx").read_text())
        buffers = {name: gpu.upload(values) for name, values in self.buffers.items()}
        calls = [
            (gpu.function(module, name), grid, block, [buffers[a] if isinstance(a, str) else a for a in args])
            for name, grid, block, args in self.launches
        ]
        return calls, buffers

    def run(self, gpu: Any) -> dict[str, Array]:
        calls, buffers = self.bind(gpu)
        for call in calls:
            gpu.launch(*call)
        return {name: buffer.read() for name, buffer in buffers.items()}

    def save(self, folder: Path) -> Path:
        lines = ["version = 1", f'module = "{KERNELS / self.module}.ptx"', "[buffers]"]
        for name, values in self.buffers.items():
            np.save(folder / f"{self.module}-{name}.npy", values)
            lines.append(f'{name} = {{ file = "{self.module}-{name}.npy" }}')
        for kernel, grid, block, args in self.launches:
            words = json.dumps([a if isinstance(a, str) else a.item() for a in args])
            lines += ["[[steps]]", f'kernel = "{kernel}"', f"grid = {grid}", f"block = {block}", f"args = {words}"]
        path = folder / f"{self.module}.toml"
        path.write_text("\n".join(lines) + "\n")
        return path


def blocks(threads: int, block: int) -> int:
    return -(-threads // block)


def flow(populations: Array, viscosity: float, steps: int, threads: int = 256) -> Job:
    """A box with bounce-back on every side. The state after an even number of steps is `even`."""
    _, height, width = populations.shape
    cells = width * height
    plane = (blocks(cells, 32) | 1) * 32
    plain = np.pad(np.ones((height - 2, width - 2), np.uint8), 1).ravel()
    edges = np.flatnonzero(plain == 0).astype(i32)
    ruled = np.zeros(len(edges), u32)
    rules = np.zeros((blocks(len(edges), 32), 9, 6, 32), i32)
    for k, (dx, dy) in enumerate(DIRECTIONS):
        x, y = edges % width - dx, edges // width - dy
        at = np.flatnonzero((x < 0) | (x >= width) | (y < 0) | (y >= height))
        ruled[at] |= u32(1 << k)
        rules[at // 32, k, 0, at % 32] = rules[at // 32, k, 1, at % 32] = OPPOSITE[k] * plane + edges[at]
        rules.view(f32)[at // 32, k, 2, at % 32] = 1
    state = np.zeros(9 * plane + 2 * len(edges), f32)
    state[: 9 * plane].reshape(9, plane)[:, :cells] = populations.reshape(9, cells)
    buffers = {"even": state, "odd": state, "plain": np.pad(plain, (0, -cells % threads)), "edges": edges}
    job = Job("flow", buffers | {"ruled": ruled, "rules": rules, "alarm": np.array([2**64 - 1], np.uint64)})
    edge_blocks = blocks(len(edges), threads)
    for step in range(steps):
        args = [*(("odd", "even") if step % 2 else ("even", "odd")), "plain", i32(width), i32(plane), "edges", "ruled"]
        args += ["rules", i32(len(edges)), i32(edge_blocks), i32(0), f32(0), f32(1), f32(1 / (3 * viscosity + 0.5))]
        job.launches.append(
            ("flow_step", [edge_blocks + blocks(cells, threads)], [32, threads // 32], [*args, u32(step), "alarm"])
        )
    return job


def window(name: str, x: Array) -> Array:
    if name == "bicubic":
        return np.where(x < 1, (1.25 * x - 2.25) * x * x + 1, np.where(x < 2, (((x - 5) * x + 8) * x - 4) * -0.75, 0))
    lobes = int(name[-1])
    return np.where(x < lobes, np.sinc(x) * np.sinc(x / lobes), 0)


def resize(picture: Array, width: int, height: int, name: str) -> Job:
    """Enlarges 8-bit grey. The result is in `out`, whose rows are padded to whole words."""

    def padded(rows: int, columns: int) -> Array:
        return np.zeros((blocks(rows, 4) * 4, blocks(columns, 4) * 4), np.uint8)

    rows, columns = picture.shape
    shapes = {"source": (rows, columns), "turned": (columns, rows), "wide": (width, rows), "back": (rows, width)}
    job = Job("resize", {key: padded(*shape) for key, shape in (shapes | {"out": (height, width)}).items()})
    job.buffers["source"][:rows, :columns] = picture
    words = {key: values.shape[1] // 4 for key, values in job.buffers.items()}

    def transpose(source: str, target: str) -> None:
        grid = [blocks(words[source], 8), blocks(words[target], 128)]
        job.launches.append(("transpose_8", grid, [128], [source, target, i32(words[source]), i32(words[target])]))

    def resample(source: str, target: str, before: int, after: int) -> None:
        radius = 3 if name == "lanczos3" else 2
        centre = (np.arange(after) + 0.5) * before / after
        first, end = (np.clip(np.floor(centre + side + 0.5), 0, before).astype(i32) for side in (-radius, radius))
        inputs = first[:, None] + np.arange(2 * radius)
        weights = window(name, abs(inputs + 0.5 - centre[:, None])) * (inputs < end[:, None])
        job.buffers[f"{target}_windows"] = np.stack([first, end - first], 1)
        job.buffers[f"{target}_weights"] = np.round(weights / weights.sum(1, keepdims=True) * 2**22).astype(i32)
        args = [source, target, i32(words[target]), i32(after), i32(1), f"{target}_windows", f"{target}_weights"]
        grid = [blocks(after, 8), blocks(words[target], 128)]
        job.launches.append(("filter_8", grid, [128], [*args, i32(2 * radius), i32(255)]))

    transpose("source", "turned")
    resample("turned", "wide", columns, width)
    transpose("wide", "back")
    resample("back", "out", rows, height)
    return job


def product(values: Array, threads: int = 256, per_thread: int = 256) -> Job:
    grid = blocks(len(values), threads * per_thread)
    args = ["values", i32(len(values)), i32(threads * per_thread), "partials"]
    buffers = {"values": values, "partials": np.zeros((grid * threads // 32, 3))}
    return Job("reduce", buffers, [("reduce_product", [grid], [threads], args)])


def packed(lists: list[Array]) -> dict[str, Array]:
    starts = np.cumsum([0, *map(len, lists)]).astype(i32)
    return {"own": np.arange(len(lists), dtype=i32), "starts": starts, "list": np.concatenate(lists).view(u32)}


FORCE_LENGTH = 16.0


def forces(sites: Array, charges: Array, lists: list[Array], table: Array, bonded: Array, settings: Array, lanes: int = 8) -> Job:
    """`table` has the squared cutoff, m, n, both factors and the shift of each pair of types. `settings` has the squared
    Coulomb cutoff, Coulomb's constant and the Ewald parameter. Forces in `results` are times FORCE_LENGTH."""
    length = FORCE_LENGTH
    cut, m, n, repel, attract, shift = np.moveaxis(table.astype(f64), -1, 0)
    pairs = np.stack([cut / length**2, repel / length**m, attract / length**n, m], -1).astype(f32)
    pairs.view(i32)[..., 3] = m * 256 + n
    buffers = packed(lists) | {
        "sites": np.round(sites.astype(f64) * [*[2**28 / length] * 3, 1]).astype(np.int64).astype(i32),
        "charges": (charges * np.sqrt(settings[1] / length)).astype(f32),
        "pairs": pairs.view(i32),
        "shifts": shift.astype(f32),
        "bonded": np.ascontiguousarray(bonded, f32),
        "results": np.zeros((len(sites), 11), f32),
    }
    args = ["sites", "charges", "own", i32(len(sites)), "starts", "list", "pairs", "shifts", i32(len(table)), "bonded"]
    args += [f32(settings[0] / length**2), f32(settings[2] * length), "results"]
    return Job("forces", buffers, [(f"forces_{lanes}", [blocks(len(sites), 128 // lanes)], [lanes, 128 // lanes], args)])


def select(sites: Array, lists: list[Array], cut_squared: Array, forms: Array, low: int, high: int) -> Job:
    buffers = packed(lists) | {axis: sites[:, n].astype(f64) for n, axis in enumerate("xyz")}
    buffers |= {"types": sites[:, 3].astype(i32), "cuts": cut_squared.astype(f64), "forms": forms.astype(i32)}
    buffers |= {"kept": np.zeros_like(buffers["list"]), "counts": np.zeros(len(sites), i32)}
    args = ["x", "y", "z", "own", "types", "cuts", "forms", i32(len(forms)), i32(len(sites)), "starts", "list"]
    args += [i32(low), i32(high), u32(0), "kept", "counts"]
    return Job("neighbors", buffers, [("neighbors_select", [blocks(len(sites), 4)], [32, 4], args)])
