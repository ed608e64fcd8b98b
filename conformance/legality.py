#!/usr/bin/env python3
"""Checks that a libcuda accepts the same spellings of float, conversion, video, matrix and Hopper instructions as ptxas."""

from __future__ import annotations

import argparse
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from itertools import product
from pathlib import Path

sys.dont_write_bytecode = True

from cases._forms import spellings, width
from cases.matrices import fragment_size
from cases.warp import dimensions, register_bits
from cuda import CudaError, Gpu

HEAD = """.version 8.7
.target sm_90a
.address_size 64
.visible .entry k() { .reg .pred %r1_<8>; .reg .b8 %r8_<8>; .reg .b16 %r16_<8>; .reg .b32 %r32_<99>; .reg .b64 %r64_<99>;
"""
FLOATS = spellings("f32 f64 {f16,bf16}{,x2}")
INVALID_PTX, BATCH = 218, 3000
UNDOCUMENTED = re.compile(
    r"fma\.rz\S*\.bf16|mma\S*4\.s32\.and\.popc|mma\.sp\S*k32\S*\.f16\.f32 .*, 3$"
    r"|wmma\.mma\S*m16n16\S*\.f64|wmma\.load\.c\S*k(32|128)\.f32"
)
"""Forms that the manual lacks and ptxas lets pass. They are not compared."""


def registers(*kinds: str) -> str:
    return ", ".join(f"%r{width(kind)}_{i}" for i, kind in enumerate(kinds))


def fragment(kind: str, count: int) -> str:
    return "{" + ", ".join(f"%r{register_bits(kind)}_{i}" for i in range(max(count, 1))) + "}"


def arithmetic() -> Iterator[str]:
    rounded = "{,.rn,.rz,.approx,.full}{,.ftz}{,.sat}{,.relu}"
    table = {
        f"{{abs,neg,rcp,sqrt,rsqrt,sin,cos,ex2,lg2,tanh}}{rounded}": 2,
        f"{{add,sub,mul,div,copysign}}{rounded} {{min,max}}{{,.ftz}}{{,.NaN}}{{,.xorsign}}{{,.abs}}{{,.sat}}": 3,
        f"{{fma,mad}}{rounded}": 4,
    }
    for pattern, count in table.items():
        for opcode, kind in product(spellings(pattern), FLOATS):
            yield f"{opcode}.{kind} {registers(*[kind] * count)}"
    for test, kind in product(spellings("{.lt,.eq,.ltu,.lo}{,.ftz}"), (*FLOATS, "s32", "u16", "b64")):
        yield f"setp{test}.{kind} {registers('pred', kind, kind)}"
        yield f"setp{test}.{kind} %r1_3|{registers('pred', kind, kind)}"
        for result in (*FLOATS, "s32", "u16", "b32", "u64"):
            yield f"set{test}.{result}.{kind} {registers(result, kind, kind)}"


def conversions() -> Iterator[str]:
    kinds = (*spellings("{s,u}{8,32,64} tf32 e4m3x2"), *FLOATS)
    for modifiers, to, source in product(spellings("{,.rn,.rm,.rni,.rna}{,.ftz}{,.sat}{,.relu}{,.satfinite}"), kinds, kinds):
        pair = to.endswith("x2") and source == "f32"
        yield f"cvt{modifiers}.{to}.{source} {registers(to, *[source] * (1 + pair))}"


def video() -> Iterator[str]:
    names = "v{add,avrg,shl,mad,set}{,2,4}.{s32.u32,s32.u32.u32,u32.u32.s32}{,.lt,.wrap,.po}{,.sat}{,.add,.min,.shr7}"
    for opcode, part, last in product(spellings(names), ("", ".b1", ".h10"), ("", ", %r32_3")):
        yield f"{opcode} %r32_0{part}, %r32_1, %r32_2{last}"


def matrices() -> Iterator[str]:
    kinds = "{f16,f32}.{f16.f16,bf16.bf16,tf32.tf32,e4m3.e5m2,f16.bf16}.{f16,f32} f64.f64.f64.f64"
    kinds += " s32.{s8.u8,s8.s8,u4.u4,u4.s4,s8.s4,b1.b1}.s32"
    tails = ("", ".satfinite", ".rz", ".and.popc")
    for shape, kind, tail in product(spellings("m{8,16}n8k{4,8,16,32,64,128,256}"), spellings(kinds), tails):
        (m, n, k), types = dimensions(shape), kind.split(".")
        lanes = 8 if (shape, types[1]) == ("m8n8k4", "f16") else 32
        for selector, layouts in ((None, "row.col"), (None, "col.row"), (0, "row.col"), (1, "row.col"), (3, "row.col")):
            sizes = (m * n, m * k // (1 if selector is None else 2), k * n, m * n)
            operands = ", ".join(fragment(t, size * width(t) // lanes // register_bits(t)) for t, size in zip(types, sizes))
            name, metadata = ("mma", "") if selector is None else ("mma.sp", f", %r32_0, {selector}")
            yield f"{name}.sync.aligned.{shape}.{layouts}.{kind}{tail} {operands}{metadata}"
    for shape in spellings("m16n16k{8,16} m32n8k16 m8n32k16 m8n8k{4,32,128}"):
        for name, layout, kind in product("abc", ("row", "col"), spellings("f16 bf16 tf32 f32 f64 s8 u4 b1 s32")):
            result = fragment(kind, fragment_size(shape, name, kind))
            yield f"wmma.load.{name}.sync.aligned.{layout}.{shape}.{kind} {result}, [%r64_0]"
        for kind, layouts, tail in product(spellings(kinds), ("row.col", "col.col"), tails):
            types = kind.split(".")
            operands = ", ".join(fragment(t, fragment_size(shape, name, t)) for name, t in zip("dabc", types))
            yield f"wmma.mma.sync.aligned.{layouts}.{shape}.{kind.replace('.f16.f16.', '.')}{tail} {operands}"


def warpgroups() -> Iterator[str]:
    kinds = (
        "{f16,f32}.{f16.f16,bf16.bf16,tf32.tf32,e4m3.e5m2,f16.bf16} s32.{s8.u8,u8.u8,u4.u4}{,.satfinite} s32.b1.b1.{and,xor}.popc"
    )
    for sparse, n, k, kind in product(("", ".sp"), (8, 40, 48), (8, 16, 32, 64, 256), spellings(kinds)):
        d = fragment("b32", n * width(kind[:3]) // 64)
        for a, tail in product(("%r64_0", fragment("b32", 4)), ("", ", 1, -1", ", 1, 1, 1", ", -1, 1, 0, 1")):
            metadata = ", %r32_0, 1" * bool(sparse)
            yield f"wgmma.mma_async{sparse}.sync.aligned.m64n{n}k{k}.{kind} {d}, {a}, %r64_1{metadata}, %r1_0{tail}"


def copies() -> Iterator[str]:
    counted = "mbarrier::complete_tx::bytes"
    routes = {
        f"shared::cluster.global.{counted}": "[%r32_0], [%r64_0], 16, [%r32_1]",
        f"shared::cluster.shared::cta.{counted}": "[%r32_0], [%r32_2], 16, [%r32_1]",
        "global.shared::cta.bulk_group": "[%r64_0], [%r32_0], 16",
    }
    reductions = spellings("{add,add.noftz,min,inc,xor}.{b32,b64,u32,s32,u64,s64,f16,bf16,f32,f64}")
    for (route, operands), reduction in product(routes.items(), reductions):
        yield f"cp.reduce.async.bulk.{route}.{reduction} {operands}"
    for (route, operands), (word, more) in product(
        routes.items(), (("multicast::cluster", "%r16_0"), ("L2::cache_hint", "%r64_1"))
    ):
        yield f"cp.async.bulk.{route}.{word} {operands}, {more}"
    for rank, mode in product(range(1, 6), ("", ".tile", ".im2col", ".im2col_no_offs")):
        box = f"[%r64_0, {fragment('b32', rank)}]"
        offsets = f", {{{', '.join(['%r16_0'] * max(rank - 2, 1))}}}" * (mode == ".im2col")
        yield f"cp.async.bulk.tensor.{rank}d.shared::cluster.global{mode}.{counted} [%r32_0], {box}, [%r32_1]{offsets}"
        yield f"cp.async.bulk.tensor.{rank}d.global.shared::cta{mode}.bulk_group {box}, [%r32_0]"
        yield f"cp.reduce.async.bulk.tensor.{rank}d.global.shared::cta.add{mode}.bulk_group {box}, [%r32_0]"
        yield f"cp.async.bulk.prefetch.tensor.{rank}d.L2.global{mode} {box}{offsets}"
    for reduction in spellings("{add,min,inc,xor}.{b32,b64,u32,s32,u64,s64,f32}"):
        yield f"red.async.relaxed.cluster.shared::cluster.{counted}.{reduction} [%r32_0], {registers(reduction[4:])}, [%r32_1]"


def module(lines: list[str]) -> str:
    return HEAD + "".join(f"{line};\n" for line in lines) + "}\n"


def complaints(ptxas: str, lines: list[str]) -> list[int]:
    """The indices of the lines in which ptxas finds errors. Some may be out of range, being in its own code."""
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "k.ptx").write_text(module(lines))
        report = subprocess.run([ptxas, "-arch=sm_90a", "k.ptx"], cwd=folder, capture_output=True, text=True, check=False).stderr
    return [int(number) - 1 - HEAD.count("\n") for number in re.findall(r"line (\d+); (?:error|fatal)", report)]


def suspects_in(ptxas: str, lines: list[str]) -> set[int]:
    """The indices of the lines that ptxas refuses. It checks in stages, so it sees the rest again until no more are found."""
    rest = list(range(len(lines)))
    while found := set(complaints(ptxas, [lines[index] for index in rest])) & set(range(len(rest))):
        rest = [index for place, index in enumerate(rest) if place not in found]
    return set(range(len(lines))) - set(rest)


def accepts(gpu: Gpu, line: str) -> bool:
    try:
        gpu.load(module([line]))
    except CudaError as error:
        if error.code != INVALID_PTX:
            raise
        return False
    gpu.release()
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lib", required=True, help="the libcuda to load")
    parser.add_argument("--ptxas", default="ptxas", help="NVIDIA's assembler, from CUDA 13.0")
    args = parser.parse_args()
    if complaints(args.ptxas, []):
        parser.error(f"{args.ptxas} refuses even an empty kernel: it must be from CUDA 13.0")

    gpu, lines, wrong = Gpu(args.lib), [*arithmetic(), *conversions(), *video(), *matrices(), *warpgroups(), *copies()], 0
    lines = [line for line in lines if not UNDOCUMENTED.match(line)]
    for at in range(0, len(lines), BATCH):
        batch = lines[at : at + BATCH]
        suspects = suspects_in(args.ptxas, batch)
        for index, line in enumerate(batch):
            # ptxas may misplace an error, so where the two differ it sees the line alone.
            accepted = accepts(gpu, line)
            if accepted == (index in suspects) and accepted == bool(complaints(args.ptxas, [line])):
                print("accepted, though illegal:" if accepted else "refused, though legal:", line)
                wrong += 1
    print(f"{len(lines)} spellings, {wrong} judged wrongly")
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
