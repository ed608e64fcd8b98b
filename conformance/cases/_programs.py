"""Loads the PTX of programs/, and describes the cases that are a single launch."""

from __future__ import annotations

import ctypes as C
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from case import Case, Outputs, Random, Rule, same_bits
from cuda import Buffer, Gpu

PROGRAMS = Path(__file__).parent.parent / "programs"


@dataclass
class Out:
    """A buffer argument that is compared afterwards. It starts as `data`."""

    data: np.ndarray
    name: str = "out"


Argument = Out | np.ndarray | np.generic | int
"""An array is uploaded, a numpy scalar is passed as it is, and an int is passed as 32 bits."""
Dim = int | Sequence[int]


def blank(count: int, dtype: DTypeLike = np.uint32, name: str = "out") -> Out:
    """An output of 0xCD bytes, so that an element nothing wrote shows."""
    return Out(np.full(count * np.dtype(dtype).itemsize, 0xCD, np.uint8).view(dtype), name)


def zeros(count: int, dtype: type = np.uint32, name: str = "out") -> Out:
    return Out(np.zeros(count, dtype), name)


def words(random: Random, count: int) -> np.ndarray:
    return random.bits(count).astype(np.uint32)


def ptx(program: str, folder: Path = PROGRAMS) -> bytes:
    return (folder / f"{program}.ptx").read_bytes()


def kernel(gpu: Gpu, program: str, name: str, folder: Path = PROGRAMS) -> C.c_void_p:
    return gpu.function(gpu.load(ptx(program, folder)), name)


def launch(gpu: Gpu, function: C.c_void_p, grid: Dim, block: Dim, arguments: Sequence[Argument], shared: int = 0) -> Outputs:
    def place(argument: Argument) -> Buffer | np.generic:
        if isinstance(argument, Out):
            return gpu.upload(argument.data)
        if isinstance(argument, np.ndarray):
            return gpu.upload(argument)
        return np.int32(argument) if isinstance(argument, int) else argument

    placed = [place(argument) for argument in arguments]
    gpu.launch(function, grid, block, placed, shared)
    pairs = zip(arguments, placed)
    return {argument.name: at.read() for argument, at in pairs if isinstance(argument, Out) and isinstance(at, Buffer)}


def one_launch(
    path: str,
    grid: Dim,
    block: Dim,
    arguments: Callable[[Random], Sequence[Argument]] | None = None,
    rule: Rule | dict[str, Rule] = same_bits,
    shared: int = 0,
    label: str = "",
    folder: Path = PROGRAMS,
) -> Case:
    """`path` is PROGRAM/KERNEL. Without `arguments`, each thread gets one random word and gives one word."""
    threads = int(np.prod(grid) * np.prod(block))

    def run(gpu: Gpu, random: Random) -> Outputs:
        program, name = path.split("/")
        values: Sequence[Argument] = arguments(random) if arguments else [words(random, threads), blank(threads)]
        return launch(gpu, kernel(gpu, program, name, folder), grid, block, values, shared)

    return Case(f"{path}.{label}" if label else path, run, rule)
