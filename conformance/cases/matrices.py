"""Sparse products, rounding and special values in products, and which lane holds what in `wmma`."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import product

import numpy as np

from case import Case, Outputs, Random, same_bits_any_nan
from cases._forms import encode, execute, spellings, vector, width
from cases.warp import dimensions, elements, mma, register_bits
from cuda import Gpu

ROWS = 64


def registers(random: Random, kind: str, count: int, data: str = "") -> np.ndarray:
    size = register_bits(kind) // 8
    return elements(random, kind, ROWS * count * size, data).view(f"u{size}").reshape(ROWS, -1)


def result_type(kind: str, count: int) -> dict[str, str]:
    return {"d": f"{'f16x2' if kind == 'f16' else kind}*{count}"}


def sparse(shape: str, kinds: str, selector: int, satfinite: str = "", ordered: bool = True) -> Case:
    opcode = f"mma.sp.sync.aligned.{shape}.row.col{satfinite}.{kinds}"
    (m, n, k), types = dimensions(shape), dict(zip("dabc", kinds.split(".")))
    sizes = {"d": m * n, "a": m * k // 2, "b": k * n, "c": m * n}
    counts = {name: sizes[name] * width(kind) // 1024 for name, kind in types.items()}
    body = f"{opcode} {', '.join(vector(name, count) for name, count in counts.items())}, %e, {selector};"
    pairs = [4, 14] if types["a"] == "tf32" else [4, 8, 12, 9, 13, 14] + [1, 2, 3, 6, 7, 11] * (not ordered)

    def run(gpu: Gpu, random: Random) -> Outputs:
        inputs = {name: registers(random, types[name], counts[name]) for name in "abc"}
        nibbles = np.array(pairs, np.uint32)[random.integers(0, len(pairs), ROWS * 8)].reshape(ROWS, 8)
        inputs["e"] = (nibbles << 4 * np.arange(8, dtype=np.uint32)).sum(axis=1, dtype=np.uint32)
        return execute(gpu, body, inputs, result_type(types["d"], counts["d"]), block=ROWS)

    return Case(f"{opcode} selector {selector}{'' if ordered else ' unordered'}", run)


def sparse_products() -> Iterator[Case]:
    halves, bytes_, nibbles = "f16.f16.f16.f16 f32.f16.f16.f32 f32.bf16.bf16.f32", "s32.{s,u}8.s8.s32", "s32.{s,u}4.u4.s32"
    table = [(16, halves, 4), (32, halves, 2), (8, "f32.tf32.tf32.f32", 4), (16, "f32.tf32.tf32.f32", 2)]
    table += [(32, bytes_, 2), (64, f"{bytes_} f32.e4m3.e5m2.f32", 1), (64, nibbles, 2), (128, nibbles, 1)]
    for k, kinds, selectors in table:
        for kind, selector in product(spellings(kinds), range(selectors)):
            yield sparse(f"m16n8k{k}", kind, selector, ".satfinite" * kind.startswith("s32.u"))
    yield sparse("m16n8k32", "f32.f16.f16.f32", 1, ordered=False)


def special_values(kinds: str) -> Case:
    """Small whole numbers, among which a few elements are infinite, NaN, subnormal or minus zero."""
    types = dict(zip("dabc", kinds.split(".")))
    counts = {"d": width(types["d"]) // 8, "a": 2, "b": 1, "c": width(types["c"]) // 8}
    opcode = f"mma.sync.aligned.m16n8k{128 // width(types['a'])}.row.col.{kinds}"
    body = f"{opcode} {', '.join(vector(name, count) for name, count in counts.items())};"

    def run(gpu: Gpu, random: Random) -> Outputs:
        outputs = {}
        for label in ("infinite", "zero", "subnormal"):
            inputs = {}
            for name in "abc":
                kind = types[name]
                values = registers(random, kind, counts[name]).view(f"u{width(kind) // 8}")
                odd = encode([np.inf, -np.inf, np.nan], kind)[random.integers(0, 3, values.size)].reshape(values.shape)
                if label == "infinite":
                    values = np.where(random.integers(0, 50, values.size).reshape(values.shape) == 0, odd, values)
                elif name != "b":
                    least = 1 << 13 if kind == "tf32" else 1
                    sizes = random.integers(0, 4, values.size).reshape(values.shape) * least * (label == "subnormal")
                    values = (values & encode([-0.0], kind)[0] | sizes.astype(values.dtype)) * (name == "a" or label == "zero")
                inputs[name] = np.ascontiguousarray(values).view(np.uint32)
            outputs[label] = execute(gpu, body, inputs, result_type(types["d"], counts["d"]), block=ROWS)["d"]
        return outputs

    return Case(f"{opcode} special values", run)


def rounded(shape: str, rounding: str) -> Case:
    m, n, k = dimensions(shape)
    counts = {"d": m * n // 32, "a": m * k // 32, "b": k * n // 32, "c": m * n // 32}
    opcode = f"mma.sync.aligned.{shape}.row.col{rounding}.f64.f64.f64.f64"
    body = f"{opcode} {', '.join(vector(name, count) for name, count in counts.items())};"

    def run(gpu: Gpu, random: Random) -> Outputs:
        inputs = {name: registers(random, "f64", counts[name], "random") for name in "abc"}
        return execute(gpu, body, inputs, result_type("f64", counts["d"]), block=ROWS)

    return Case(opcode, run, same_bits_any_nan)


def fragment_size(shape: str, name: str, kind: str) -> int:
    m, n, k = dimensions(shape)
    size = math.prod({"a": (m, k), "b": (k, n)}.get(name, (m, n)))
    return 8 if name in "ab" and kind == "f16" else size * width(kind) // 32 // register_bits(kind)


def fragment(shape: str, name: str, kind: str, layout: str) -> Case:
    """The manual leaves the layout open, but kernels that scale rows or columns in registers count on it."""
    count, stride = fragment_size(shape, name, kind), max(32, 256 // width(kind))
    opcode = f"wmma.load.{name}.sync.aligned.{layout}.{shape}.global.{kind}"

    def run(gpu: Gpu, random: Random) -> Outputs:
        size = width(kind)
        data = np.arange(1024).astype(f"u{size // 8}") if size > 8 else random.bits(128).view(np.uint8)
        body = f"{opcode} {vector('d', count)}, [%matrix], {stride};"
        outputs = {"d": f"{'f64' if kind == 'f64' else 'b32'}*{count}"}
        return execute(gpu, body, {}, outputs, block=32, arguments={"matrix": gpu.upload(data)})

    return Case(opcode, run)


def in_registers(shape: str, layouts: str, kinds: str, prefix: str = "", suffix: str = "") -> Case:
    """A product of fragments that no load made. Where a fragment holds copies, they differ."""
    types = dict(zip("dabc", kinds.split(".")))
    spelled = f"{types['d']}.{types['c']}" if types["a"] == "f16" else kinds
    opcode = f"wmma.mma{prefix}.sync.aligned.{layouts}.{shape}.{spelled}{suffix}"
    counts = {name: fragment_size(shape, name, kind) for name, kind in types.items()}
    body = f"{opcode} {', '.join(vector(name, count) for name, count in counts.items())};"

    def run(gpu: Gpu, random: Random) -> Outputs:
        inputs = {name: registers(random, types[name], counts[name]) for name in "abc"}
        return execute(gpu, body, inputs, result_type(types["d"], counts["d"]), block=ROWS)

    return Case(opcode, run)


def fragments() -> Iterator[Case]:
    table = dict.fromkeys(("m16n16k16", "m32n8k16", "m8n32k16"), ("f16 bf16 s8", "f16 f32 s32"))
    table |= {"m16n16k8": ("tf32", "f32"), "m8n8k4": ("f64", "f64"), "m8n8k32": ("s4", "s32"), "m8n8k128": ("b1", "s32")}
    for (shape, (sources, sums)), layout in product(table.items(), ("row", "col")):
        for name, kinds in (("a", sources), ("b", sources), ("c", sums)):
            for kind in kinds.split():
                if width(kind) >= 8 or (name == "a") == (layout == "row"):
                    yield fragment(shape, name, kind, layout)
    for shape, layouts in product(("m16n16k16", "m32n8k16", "m8n32k16"), ("row.col", "col.row")):
        for kinds in spellings("{f16,f32}.f16.f16.{f16,f32} f32.bf16.bf16.f32"):
            yield in_registers(shape, layouts, kinds)
        yield in_registers(shape, layouts, "s32.s8.s8.s32", suffix=".satfinite")
    yield in_registers("m16n16k8", "col.row", "f32.tf32.tf32.f32")
    yield in_registers("m8n8k4.rz", "col.row", "f64.f64.f64.f64")
    yield in_registers("m8n8k32", "row.col", "s32.u4.u4.s32")
    for operation in (".xor.popc", ".and.popc"):
        yield in_registers("m8n8k128", "row.col", "s32.b1.b1.s32", prefix=operation)


def cases() -> Iterator[Case]:
    yield from sparse_products()
    yield from map(special_values, ("f16.f16.f16.f16", "f32.f16.f16.f32", "f32.bf16.bf16.f32", "f32.tf32.tf32.f32"))
    for shape, rounding in product(("m8n8k4", "m16n8k16"), (".rn", ".rz", ".rm", ".rp")):
        yield rounded(shape, rounding)
    yield from mma("m16n8k32", "s32.s4.u4.s32")
    yield from fragments()
