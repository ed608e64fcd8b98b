"""Whole kernels as compilers emit them, named PROGRAM/KERNEL after their source in programs/."""

from __future__ import annotations

import ctypes as C
import os
import tempfile
from collections.abc import Iterator

import numpy as np

from case import Case, Outputs, Random, within
from cases._programs import Argument, Out, blank, kernel, launch, one_launch, ptx, words, zeros
from cuda import Buffer, Gpu

F32, F64, U64 = np.float32, np.float64, np.uint64
RECORD = np.dtype([("tag", "i1"), ("weight", "f8"), ("counts", "i2", 3), ("id", "u8"), ("flag", "?")], align=True)
TRITON_SCRATCH = [U64(0), U64(0)]


def floats(random: Random, count: int, low: int, high: int, dtype: type = F32) -> np.ndarray:
    """Values of either sign whose exponents are spread evenly from `low` up to `high`."""
    fractions = random.uniform(1, 2, count, dtype) * random.integers(0, 2, count).choose([-1, 1]).astype(dtype)
    return np.ldexp(fractions, random.integers(low, high, count))


def eighths(random: Random, count: int, dtype: type) -> np.ndarray:
    """Values whose products add up exactly in any order."""
    return (random.integers(-16, 17, count) / 8).astype(dtype)


def control_flow() -> Iterator[Case]:
    for name in ("collatz", "three_squares", "interpreter", "local_sort", "backtracking"):
        yield one_launch(f"control/{name}", 2, 64)
    yield one_launch("control/mandelbrot", (3, 4), (16, 6), lambda r: [blank(45 * 22, np.uint8), 45, 22])
    for name in ("interpreter", "local_sort"):
        yield one_launch(f"control.debug/{name}", 1, 64)
    yield one_launch("control.tables/interpreter", 2, 64)
    for name in ("interpreter", "three_squares", "backtracking"):
        yield one_launch(f"control.clang/{name}", 2, 64)
    for name in ("irreducible", "indexed_branch", "unaligned_barrier"):
        yield one_launch(f"jumps/{name}", 1, 96)
    for name in ("vote_loop", "shrinking_mask", "shuffle_across_branches", "match_groups"):
        yield one_launch(f"warps/{name}", 2, 64)


def barriers() -> Iterator[Case]:
    def matrices(random: Random) -> list[Argument]:
        return [eighths(random, 20 * 37, F32), eighths(random, 37 * 25, F32), blank(20 * 25, F32), 20, 25, 37]

    yield one_launch("barriers/life", 1, 256)
    yield one_launch("barriers/barrier_after_exit", 2, 256)
    yield one_launch("barriers/barrier_in_callee", 3, 77)
    yield one_launch("barriers/barrier_in_callee", 1, 1024, label="1024")
    yield one_launch("barriers/barrier_votes", 2, 70)
    yield one_launch("barriers/named_barriers", 2, 96)
    yield one_launch("barriers/large_shared", 2, 128, shared=90 * 1024)
    yield one_launch("barriers/block_shape", 3, 45, label="45")
    yield one_launch("barriers/block_shape", (2, 3, 2), (5, 3, 7), label="5x3x7")
    yield one_launch("barriers/block_shape", (7, 5, 3), 1, label="1")
    yield one_launch("barriers.lineinfo/tiled_matmul", (2, 2), (16, 16), matrices)
    yield one_launch("barriers.clang/tiled_matmul", (2, 2), (16, 16), matrices)
    yield one_launch("barriers.clang/barrier_in_callee", 3, 77)


def calls() -> Iterator[Case]:
    def record(random: Random) -> list[Argument]:
        start = np.zeros(1, RECORD)
        start[0] = (-5, 1.25, random.integers(-999, 999, 3), random.bits(1)[0], True)
        return [np.uint8(7), start[0], words(random, 96), blank(96)]

    for program in ("calls", "calls.debug", "calls.clang"):
        for name in ("recursion", "function_pointers", "virtual_calls", "generic_pointers"):
            yield one_launch(f"{program}/{name}", 2, 48)
        yield one_launch(f"{program}/struct_arguments", 2, 48, record)


def module_variables(gpu: Gpu, random: Random) -> Outputs:
    module = gpu.load(ptx("variables"))

    def variable(name: str, dtype: type) -> Buffer:
        address, size = C.c_uint64(), C.c_size_t()
        gpu.call("cuModuleGetGlobal_v2", C.byref(address), C.byref(size), module, name.encode())
        return Buffer(gpu, address.value, np.dtype(dtype), (size.value // np.dtype(dtype).itemsize,))

    weights = variable("weights", np.uint32)
    initial = weights.read()
    weights.write(initial + words(random, 16))
    outputs = launch(gpu, gpu.function(module, "module_variables"), 2, 64, [words(random, 128), blank(128)])
    next_offset = variable("head", U64).read()[1] - U64(variable("middle", U64).address)
    return outputs | {"initial": initial, "total": variable("total", U64).read(), "next_offset": next_offset}


def variables() -> Iterator[Case]:
    yield Case("variables/module_variables", module_variables)
    yield one_launch("variables/grid_constant", 2, 64, lambda r: [words(r, 900).view("V3600")[0], blank(128)])
    yield one_launch("variables/dynamic_stack", 2, 64)


def cooperation() -> Iterator[Case]:
    def scan(random: Random) -> list[Argument]:
        return [words(random, 40 * 64), blank(40 * 64), np.zeros(40, U64), zeros(1, name="tiles")]

    def last_block(random: Random) -> list[Argument]:
        return [words(random, 30 * 32), np.zeros(30, np.uint32), zeros(1, name="finished"), blank(1)]

    def histogram(random: Random) -> list[Argument]:
        return [random.integers(0, 256, 3001, np.uint8), zeros(64), Out(np.ones(1, U64), "product"), 3001]

    yield one_launch("waiting/warp_spin_lock", 2, 64)
    yield one_launch("waiting/relay", 1, 40)
    yield one_launch("waiting/producer_consumer", 2, 64)
    yield one_launch("waiting/ticket_lock", 24, 32, lambda r: [words(r, 24), zeros(3)])
    yield one_launch("waiting/look_back_scan", 40, 64, scan)
    yield one_launch("waiting/last_block", 30, 32, last_block)
    yield one_launch("waiting/histogram", 3, 96, histogram)


def arithmetic() -> Iterator[Case]:
    for name in ("half_pairs", "bfloat_pairs"):
        yield one_launch(f"halves/{name}", 2, 128, lambda r: [floats(r, 1024, -9, 2), blank(256 * 6, np.uint16)])
    yield one_launch("int128/int128", 1, 64, lambda r: [r.bits(128), blank(64 * 6, U64)])


def heap(gpu: Gpu, random: Random) -> Outputs:
    module, heads, out = gpu.load(ptx("services")), gpu.output(96, U64), gpu.output(96, np.uint32)
    gpu.launch(gpu.function(module, "build_lists"), 2, 48, [gpu.upload(words(random, 96)), heads])
    gpu.launch(gpu.function(module, "free_lists"), 2, 48, [heads, out])
    return {"out": out.read()}


def printing(name: str, threads: int, calls: int) -> Case:
    """Compares what printf returned, and the lines that reached descriptor 1 in sorted order."""

    def run(gpu: Gpu, random: Random) -> Outputs:
        function, original = kernel(gpu, "services", name), os.dup(1)
        with tempfile.TemporaryFile() as capture:
            os.dup2(capture.fileno(), 1)
            try:
                outputs = launch(gpu, function, 1, threads, [words(random, threads), blank(calls, np.int32, "returned")])
            finally:
                C.CDLL(None).fflush(None)
                os.dup2(original, 1)
                os.close(original)
            capture.seek(0)
            return outputs | {"text": np.frombuffer(b"".join(sorted(capture)), np.uint8)}

    return Case(f"services/{name}", run)


def libraries() -> Iterator[Case]:
    def halves(random: Random) -> list[Argument]:
        a, b = (eighths(random, count, np.float16) for count in (32 * 64, 48 * 64))
        return [a, b, Out(eighths(random, 32 * 48, F32)), 48, 64]

    def bytes_(random: Random) -> list[Argument]:
        a, b = (random.integers(-128, 128, count, np.int8) for count in (32 * 64, 48 * 64))
        return [a, b, Out(random.integers(-9999, 9999, 32 * 48)), 48, 64]

    yield Case("services/heap", heap)
    yield printing("print_threads", 40, 40)
    yield printing("print_formats", 1, 5)
    yield one_launch("wmma/wmma_half", 2, (32, 3), halves, within())
    yield one_launch("wmma/wmma_int8", 2, (32, 3), bytes_)


def numba_array(buffer: Buffer, transposed: bool = False) -> list[Buffer | np.generic]:
    """Numba passes an array as two unused pointers, its size, item size, data, shape and strides."""
    like = np.empty(buffer.shape, buffer.dtype)
    like = like.T if transposed else like
    return [*map(np.int64, (0, 0, like.size, like.itemsize)), buffer, *map(np.int64, like.shape + like.strides)]


def numba_smooth(gpu: Gpu, random: Random) -> Outputs:
    image, out = gpu.upload(random.uniform(0, 1, 13 * 21, F64).reshape(13, 21)), gpu.output((21, 13), F64)
    gpu.launch(kernel(gpu, "numba_smooth", "smooth"), (3, 2), (8, 8), numba_array(image, transposed=True) + numba_array(out))
    return {"out": out.read()}


def numba_digits(gpu: Gpu, random: Random) -> Outputs:
    values, counts = gpu.upload(random.integers(-9999, 999999, 700)), gpu.upload(np.zeros(10, np.int32))
    gpu.launch(kernel(gpu, "numba_digits", "digits"), 3, 64, numba_array(values) + numba_array(counts))
    return {"counts": counts.read()}


def python_compilers() -> Iterator[Case]:
    def add(random: Random) -> list[Argument]:
        return [random.uniform(-9, 9, 1200), random.uniform(-9, 9, 1200), blank(1536, F32), 1200, *TRITON_SCRATCH]

    def softmax(random: Random) -> list[Argument]:
        return [random.uniform(-6, 6, 5 * 333), blank(5 * 333, F32), 333, *TRITON_SCRATCH]

    def matmul(random: Random) -> list[Argument]:
        a, b = (eighths(random, count, np.float16) for count in (32 * 128, 128 * 64))
        return [a, b, blank(32 * 64, F32), 128, *TRITON_SCRATCH]

    yield one_launch("triton_add/add", 3, 128, add)
    yield one_launch("triton_softmax/softmax", 5, 128, softmax, within(4e-6), shared=16)
    yield one_launch("triton_matmul/matmul", (1, 2), 128, matmul, within(), shared=8192)
    yield Case("numba_smooth/smooth", numba_smooth)
    yield Case("numba_digits/digits", numba_digits)


def cases() -> Iterator[Case]:
    for family in (control_flow, barriers, calls, variables, cooperation, arithmetic, libraries, python_compilers):
        yield from family()
