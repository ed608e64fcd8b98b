"""Floating-point arithmetic, comparisons and approximations in f32, f64, f16 and bf16."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import cycle

import numpy as np

from case import Case, Outputs, Random, Rule, same_bits, same_bits_any_nan
from cases._forms import (
    FLOATS,
    SOURCES,
    Pool,
    decode,
    encode,
    execute,
    form,
    instruction,
    operand_rows,
    paired,
    pool,
    restricted,
    sequence,
    spellings,
    type_of,
    uniform_forms,
    width,
)
from cuda import Gpu

ROUNDED = "{.rn,.rz,.rm,.rp}"
HALVES, BFLOATS = "f16{,x2}", "bf16{,x2}"
TESTS = spellings("{eq,ne,lt,le,gt,ge}{,u} num nan")


def single() -> Iterator[Case]:
    yield from uniform_forms(f"{{rcp,sqrt}}{ROUNDED}{{,.ftz}}.f32 {{abs,neg}}{{,.ftz}}.f32", 1)
    yield from uniform_forms(f"{{add,sub,mul}}{{,.rn,.rz,.rm,.rp}}{{,.ftz}}{{,.sat}}.f32 div{ROUNDED}{{,.ftz}}.f32", 2)
    yield from uniform_forms("{min,max}{,.ftz}{,.NaN}{,.xorsign.abs}.f32 copysign.f32", 2)
    yield from uniform_forms(f"{{fma,mad}}{ROUNDED}{{,.ftz}}{{,.sat}}.f32", 3)


def double() -> Iterator[Case]:
    yield from uniform_forms(f"{{rcp,sqrt}}{ROUNDED}.f64 {{abs,neg}}.f64", 1, same_bits_any_nan)
    yield from uniform_forms(f"{{add,sub,mul}}{{,.rn,.rz,.rm,.rp}}.f64 div{ROUNDED}.f64 {{min,max}}.f64", 2, same_bits_any_nan)
    yield from uniform_forms("copysign.f64", 2)
    yield from uniform_forms(f"{{fma,mad}}{ROUNDED}.f64", 3, same_bits_any_nan)


def half() -> Iterator[Case]:
    yield from uniform_forms(f"{{abs,neg}}{{,.ftz}}.{HALVES} {{abs,neg}}.{BFLOATS}", 1)
    yield from uniform_forms(f"{{add,sub,mul}}{{,.rn}}{{,.ftz}}{{,.sat}}.{HALVES} {{add,sub,mul}}{{,.rn}}.{BFLOATS}", 2)
    yield from uniform_forms(f"{{min,max}}{{,.ftz}}{{,.NaN}}{{,.xorsign.abs}}.{HALVES}", 2)
    yield from uniform_forms(f"{{min,max}}{{,.NaN}}{{,.xorsign.abs}}.{BFLOATS}", 2)
    yield from uniform_forms(f"fma.rn{{,.ftz}}{{,.sat,.relu}}.{HALVES} fma.rn{{,.relu}}.{BFLOATS}", 3)


def fusing() -> Iterator[Case]:
    """`fma` must round once, and a `mul.rn` must not be fused with the `add.rn` after it."""
    for kind in ("f16", "bf16", "f32", "f64"):
        rule = exact(f"fma.{kind}")
        body = f"mul.rn.{kind} %d, %a, %b;\nneg.{kind} %d, %d;\nfma.rn.{kind} %d, %a, %b, %d;"
        yield sequence(f"fma.rn.{kind} error of a product", body, {"d": kind}, kind, kind, rule=rule)
        body = f"mul.rn.{kind} %d, %a, %b;\nadd.rn.{kind} %d, %d, %c;"
        yield sequence(f"mul.rn.{kind} then add.rn.{kind}", body, {"d": kind}, kind, kind, kind, rule=rule)


def constants() -> Iterator[Case]:
    for constant in ("0f3DCCCCCD", "0f00000001", "0fFF800000", "0d3FB999999999999A", "0.1", "-2.5e-3"):
        yield form("mul.rn.f32", "f32", "f32", operands=f"%d, %a, {constant}")
    for constant in ("0d3FB999999999999A", "0d0000000000000001", "0.1", "-2.5e-3"):
        yield form("mul.rn.f64", "f64", "f64", operands=f"%d, %a, {constant}", rule=same_bits_any_nan)


def comparisons() -> Iterator[Case]:
    for opcode in spellings("testp.{finite,infinite,number,notanumber,normal,subnormal}.f{32,64}"):
        yield form(opcode, "pred", type_of(opcode))
    results = {
        "f32": "u32 s32 f32 f16 bf16",
        "f64": "u32 s32 f32 f16 bf16",
        "f16": "u16 s16 u32 s32 f16",
        "bf16": "u16 s16 u32 s32",
        "f16x2": "u32 s32 f16x2",
        "bf16x2": "u32 s32 bf16x2",
    }
    tests = cycle(TESTS[2:])
    for kind, kinds in results.items():
        both = "%d|%q, %a, %b" if kind.endswith("x2") else ""
        for ftz in ("", ".ftz") if kind in ("f32", "f16", "f16x2") else ("",):
            usable = cycle(result for result in kinds.split() if not (ftz and result == "bf16"))
            for test, result in zip(TESTS, usable):
                yield form(f"setp.{test}{ftz}.{kind}", "pred", kind, kind, operands=both)
                yield form(f"set.{test}{ftz}.{result}.{kind}", result, kind, kind)
            for combine, test, result in zip(("and", "or", "xor"), tests, usable):
                operands = "%d, %a, %b, !%c" if width(kind) == 16 else "%d|%q, %a, %b, !%c"
                yield form(f"setp.{test}.{combine}{ftz}.{kind}", "pred", kind, kind, "pred", operands=operands)
                yield form(f"set.{test}.{combine}{ftz}.{result}.{kind}", result, kind, kind, "pred")


def least_normal(kind: str) -> float:
    return 2.0 ** (2 - 2 ** (FLOATS[kind][0] - 1))


def close(opcode: str, ulps: float = 0, relative: float = 0, absolute: float = 0) -> Rule:
    """Within the largest of the bounds, plus the half ulp by which a correctly rounded result is itself off."""
    kind = type_of(opcode).removesuffix("x2")
    fraction, normal = FLOATS[kind][1], least_normal(kind)

    def rule(got: np.ndarray, recorded: np.ndarray) -> np.ndarray:
        have, want = decode(got, kind), decode(recorded, kind)
        with np.errstate(all="ignore"):
            ulp = np.ldexp(1.0, np.frexp(np.maximum(abs(want), normal))[1] - 1 - fraction)
            bound = np.maximum(np.maximum(ulps * ulp, relative * abs(want)), absolute)
            near = np.isfinite(want) & (abs(have - want) <= np.maximum(bound + ulp / 2, ulp))
        if not absolute:
            near &= np.signbit(have) == np.signbit(want)
        if ".ftz" in opcode:
            near &= (have == 0) | (abs(have) >= normal)
        return near | exact(opcode)(got, recorded)

    return rule


def exact(opcode: str) -> Rule:
    return same_bits_any_nan if type_of(opcode) == "f64" else same_bits


def approximation(opcode: str, *sources: str | Pool, note: str = "", **bounds: float) -> Case:
    """Rows with a zero, an infinity, a NaN or a flushed subnormal among the sources are `special`, and exact."""
    kind = type_of(opcode)
    normal = least_normal(kind.removesuffix("x2"))

    def run(gpu: Gpu, random: Random) -> Outputs:
        rows = operand_rows(random, sources)
        result = execute(gpu, instruction(opcode, len(rows)), dict(zip(SOURCES, rows)), {"d": kind})["d"]
        sizes = abs(np.stack([decode(column, kind) for column in rows]))
        special = (~np.isfinite(sizes) | (sizes < normal if ".ftz" in opcode else sizes == 0)).any(axis=0)
        return {"special": result[special], "ordinary": result[~special]}

    return Case(f"{opcode} {note}".strip(), run, {"special": exact(opcode), "ordinary": close(opcode, **bounds)})


def between(kind: str, low: float, high: float, everywhere: bool = True) -> Pool:
    """Draws from an interval. The finite edges outside it stay only if the error bound holds `everywhere`."""
    if kind.endswith("x2"):
        return paired(between(kind[:-2], low, high, everywhere))
    edges = pool(kind) if everywhere else sized(kind, 0, high)
    return Pool(width(kind), edges.edges, lambda random, count: encode(random.uniform(low, high, count, np.float64), kind))


def sized(kind: str, low: float, high: float) -> Pool:
    """Magnitudes from `low` to `high`, and zeros, infinities and NaNs."""

    def allowed(bits: np.ndarray) -> np.ndarray:
        size = abs(decode(bits, kind))
        return (size == 0) | ~np.isfinite(size) | (size >= low) & (size <= high)

    return restricted(pool(kind), allowed, int(encode([high], kind)[0]))


def approximations() -> Iterator[Case]:
    """The bounds are those of the PTX manual. It gives none for f64, where they are about twice the measured error."""
    for ftz in ("", ".ftz"):
        yield approximation(f"rcp.approx{ftz}.f32", "f32", ulps=1)
        yield approximation(f"sqrt.approx{ftz}.f32", "f32", relative=2**-23)
        yield approximation(f"rsqrt.approx{ftz}.f32", "f32", relative=2**-22.9)
        yield approximation(f"div.full{ftz}.f32", "f32", "f32", ulps=2)
        yield approximation(f"div.approx{ftz}.f32", "f32", sized("f32", 2.0**-126, 2.0**126), ulps=2)
        huge = Pool(32, (0x7E800001, 0xFF7FFFFF), lambda random, count: random.integers(0x7E800001, 0x7F800000, count))
        yield form(f"div.approx{ftz}.f32", "f32", "f32", huge, note="divisor past 2^126")
        yield approximation(f"ex2.approx{ftz}.f32", between("f32", -155, 130), ulps=2)
        yield approximation(f"ex2.approx{ftz}.f32", between("f32", -2, 2), note="near 0", ulps=2)
        yield approximation(f"lg2.approx{ftz}.f32", "f32", relative=2**-22, absolute=2**-22)
        yield approximation(f"lg2.approx{ftz}.f32", between("f32", 0.5, 2), note="near 1", relative=2**-22, absolute=2**-22)
        for name in ("sin", "cos"):
            for note, limit, error in (("", 6.28, 2**-20.5), ("to 100 pi", 314, 2**-14.7)):
                angles = between("f32", -limit, limit, everywhere=False)
                yield approximation(f"{name}.approx{ftz}.f32", angles, note=note, absolute=error)
    yield approximation("tanh.approx.f32", between("f32", -6, 6), relative=2**-11)
    # These two read only the upper word, which in some NaNs is that of an infinity.
    plain = restricted(pool("f64"), lambda bits: (bits << 1 >> 33 != 0x7FF00000) | (bits << 32 == 0), 0)
    yield approximation("rcp.approx.ftz.f64", plain, relative=2**-19)
    yield approximation("rsqrt.approx.ftz.f64", plain, relative=2**-19)
    yield approximation("rsqrt.approx.f64", "f64", ulps=2)
    for pair in ("", "x2"):
        yield approximation(f"ex2.approx.f16{pair}", between(f"f16{pair}", -26, 17), relative=2**-9.9)
        yield approximation(f"ex2.approx.ftz.bf16{pair}", between(f"bf16{pair}", -30, 30), relative=2**-7)
        yield approximation(f"tanh.approx.f16{pair}", between(f"f16{pair}", -5, 5), absolute=2**-10.987)
        yield approximation(f"tanh.approx.bf16{pair}", between(f"bf16{pair}", -5, 5), absolute=2**-8)


def cases() -> Iterator[Case]:
    for family in (single, double, half, fusing, constants, comparisons, approximations):
        yield from family()
