"""What the per-instruction groups share: pools of operand values, and the kernel around one instruction."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from case import Case, Outputs, Random, Rule, same_bits
from cuda import Buffer, Gpu

HEADER = ".version 8.4\n.target sm_90\n.address_size 64\n"
BLOCK = 128
MOST_EDGE_ROWS, FEWEST_RANDOM_ROWS = 768, 256
SOURCES = "abce"
"""The source registers of a form, in order. The destination is `%d`."""

FLOATS = {"f64": (11, 52), "f32": (8, 23), "tf32": (8, 10), "bf16": (8, 7), "f16": (5, 10), "e5m2": (5, 2), "e4m3": (4, 3)}
"""Exponent bits and fraction bits."""


def spellings(pattern: str) -> list[str]:
    """Expands alternatives: `mul.{lo,hi}{,.sat}` gives four opcodes. Spaces separate patterns."""
    return [
        "".join(choice)
        for word in pattern.split()
        for choice in itertools.product(*(part.split(",") for part in re.split(r"[{}]", word)))
    ]


def type_of(opcode: str) -> str:
    return opcode.rsplit(".", 1)[1]


def width(kind: str) -> int:
    """The bits that a value of a PTX type takes."""
    if kind.endswith("x2"):
        return 2 * width(kind[:-2])
    return {"pred": 1, "e4m3": 8, "e5m2": 8}.get(kind) or int(kind.lstrip("bfstu"))


def dtype(kind: str) -> np.dtype:
    """How one element of a type is recorded: as unsigned bits where numpy has no such type."""
    kind = kind.removesuffix("x2")
    return np.dtype(f"{ {'s': 'i', 'f': 'f'}.get(kind[0], 'u') }{max(1, width(kind) // 8)}")


def encode(values: Iterable[float] | np.ndarray, kind: str) -> np.ndarray:
    """The bits of `values` in a float type. Types that numpy lacks are cut from the next wider one."""
    if kind == "e4m3":
        half = encode(np.asarray(values) / 256, "f16")
        return (half >> 8 & 0x80 | half >> 7 & 0x7F).astype(np.uint8)
    if kind == "e5m2":
        return (encode(values, "f16") >> 8).astype(np.uint8)
    if kind == "bf16":
        return (encode(values, "f32") >> 16).astype(np.uint16)
    if kind == "tf32":
        return encode(values, "f32") >> 13 << 13
    with np.errstate(over="ignore", under="ignore"):
        return np.asarray(values, np.float64).astype(dtype(kind)).view(f"u{width(kind) // 8}")


def decode(bits: np.ndarray, kind: str) -> np.ndarray:
    """f16, bf16, f32 or f64 elements as float64."""
    with np.errstate(invalid="ignore"):
        if kind.startswith("bf16"):
            return (bits.view(np.uint16).astype(np.uint32) << 16).view(np.float32).astype(np.float64)
        return bits.view(dtype(kind)).astype(np.float64)


# Pools


@dataclass(frozen=True)
class Pool:
    """The values of one operand, as bit patterns."""

    bits: int
    edges: Sequence[int]
    """The most telling first: a form with several operands crosses only the first few."""
    draw: Callable[[Random, int], np.ndarray]

    def sample(self, random: Random, count: int) -> np.ndarray:
        """Drawn values, one in eight of them an edge."""
        edges = _bits(self.edges)[random.integers(0, len(self.edges), count)]
        return np.where(random.integers(0, 8, count) == 0, edges, self.draw(random, count).astype(np.uint64))

    def registers(self, values: np.ndarray) -> np.ndarray:
        return values & 1 == 1 if self.bits == 1 else values.astype(f"u{self.bits // 8}")


def small(low: int, high: int, *edges: int) -> Pool:
    """32-bit counts and positions: the edges, then draws from [low, high)."""
    return Pool(32, edges, lambda random, count: random.integers(low, high, count, np.int64))


def widened(values: Pool, bits: int) -> Pool:
    """The same values in a wider register. Drawn values have noise in the bits above the type."""
    low = (1 << values.bits) - 1

    def draw(random: Random, count: int) -> np.ndarray:
        return values.sample(random, count) & np.uint64(low) | random.bits(count) << np.uint64(values.bits)

    return values if bits == values.bits else Pool(bits, [edge & low for edge in values.edges], draw)


def paired(values: Pool) -> Pool:
    """Two values in a register. The low halves run through the edges in order."""
    low, edges = (1 << values.bits) - 1, values.edges

    def draw(random: Random, count: int) -> np.ndarray:
        return values.sample(random, count) & np.uint64(low) | values.sample(random, count) << np.uint64(values.bits)

    return Pool(2 * values.bits, [e & low | edges[(i ^ 5) % len(edges)] << values.bits for i, e in enumerate(edges)], draw)


@cache
def pool(kind: str) -> Pool:
    if kind == "pred":
        return Pool(1, (0, 1), Random.bits)
    if kind.endswith("x2"):
        return paired(pool(kind[:-2]))
    if kind in ("e4m3", "e5m2"):
        return Pool(8, range(256), Random.bits)
    return _floats(kind) if kind in FLOATS else _integers(width(kind))


def _bits(values: Iterable[int]) -> np.ndarray:
    return np.array([int(value) % 2**64 for value in values], np.uint64)


def _distinct(values: Iterable[int], bits: int) -> list[int]:
    return list(dict.fromkeys(int(value) % 2**bits for value in values))


def _integers(bits: int) -> Pool:
    top, half = 1 << bits - 1, 1 << bits // 2
    edges = [0, -1, top, 1, top - 1, 0x9E3779B97F4A7C15, 2, -2, half - 1, half, top + 1, top - 2, 3, -3, 7, -7, -half]
    edges += [0x5555555555555555, 0xAAAAAAAAAAAAAAAA, 0x80FF7F0180FF7F01, 0x7F, 0x80, 0x7FFFFF, 0x800000, 0xFFFFFF, half // 2]
    limits = [(1 << power) + step for power in range(bits) for step in ((-1, 0, 1) if power % 8 in (0, 7) else (0,))]
    ties = [
        ((1 << digits) + odd << shift) + step
        for digits in (8, 11, 24, 53)
        if digits < bits - 1
        for shift in (0, bits - digits - 2, bits - digits - 1)
        for odd in (1, 3)
        for step in (0, 1)
    ]
    edges += [sign * value for value in (*limits, *ties, 65504, 65519, 65520) for sign in (1, -1)]

    def draw(random: Random, count: int) -> np.ndarray:
        short = random.bits(count) >> random.integers(64 - bits, 64, count, np.uint64)
        shifted = short << random.integers(0, bits, count, np.uint64)
        return np.choose(random.integers(0, 5, count), [random.bits(count), random.bits(count), short, ~short, shifted])

    return Pool(bits, _distinct(edges, bits), draw)


def _floats(kind: str) -> Pool:
    exponent, fraction = FLOATS[kind]
    bits, bias = width(kind), (1 << exponent - 1) - 1
    minus, normal = 1 << bits - 1, 1 << fraction
    one, infinity, quiet = bias * normal, (2 * bias + 1) * normal, normal // 2
    edges = [0, minus, one + 1, one + quiet, minus | 1, infinity, infinity | quiet | 5, minus | infinity - 1, normal]
    edges += [one, minus | one, minus | infinity, minus | infinity | 3, 1, normal - 1, infinity - 1, one - 1, one - 2]
    edges += [normal + 1, minus | normal, one - normal, one + normal, minus | one + 1, minus | normal - 1]
    edges += [one - (fraction + 1) * normal, minus | one + normal + quiet, minus - 1, infinity | 1]
    edges += [infinity | quiet, minus | infinity | quiet, -1]
    landmarks = [0.5, 1.5, 2.5, 3.5, 448.0, 464.0, 2.0**fraction - 0.5]
    landmarks += [2.0**power + step for power in (7, 8, 15, 16, 31, 32, 63, 64) for step in (-1, -0.5, 0)]
    for narrow_exponent, narrow_fraction in FLOATS.values():
        if narrow_fraction < fraction:
            top, ulp = 2.0 ** (2 ** (narrow_exponent - 1) - 1), 2.0**-narrow_fraction
            landmarks += [1 + ulp / 2, 1 + 3 * ulp / 2, top * (2 - ulp), top * (2 - ulp / 2)]
            landmarks += [2 / top * scale for scale in (1, 1 - ulp / 2, 1 - ulp / 4, ulp / 2, 3 * ulp / 2)]
    edges += [sign | int(at) + step for at in encode(landmarks, kind) if at for step in (0, -1, 1) for sign in (0, minus)]
    # Exponent ranges. A row's operands share one, so that they overlap, cancel, underflow and overflow together.
    ranges = [(0, 2 * bias + 2), (bias - 3, bias + 2), (bias - 1, bias + 1), (bias - fraction - 3, bias + fraction + 3), (0, 3)]
    ranges += [(bias - 2, min(bias + 66, 2 * bias + 1)), (max(0, bias - 152), bias), (bias // 2 - 3, bias // 2 + 3)]

    def draw(random: Random, count: int) -> np.ndarray:
        exponents = np.choose(np.arange(count) % len(ranges), [random.integers(*r, count, np.uint64) for r in ranges])
        zeros = random.integers(0, fraction, count, np.uint64) * (random.bits(count) & np.uint64(1))
        return random.bits(count) >> zeros << zeros & np.uint64(minus | normal - 1) | exponents << np.uint64(fraction)

    return Pool(bits, _distinct(edges, bits), draw)


def restricted(values: Pool, allowed: Callable[[np.ndarray], np.ndarray], filler: int) -> Pool:
    """Only the values that `allowed` passes, given their registers. Other draws become `filler`."""

    def draw(random: Random, count: int) -> np.ndarray:
        drawn = values.draw(random, count).astype(np.uint64)
        return np.where(allowed(values.registers(drawn)), drawn, np.uint64(filler))

    kept = allowed(values.registers(_bits(values.edges)))
    return replace(values, edges=list(itertools.compress(values.edges, kept)), draw=draw)


def operand_rows(random: Random, sources: Sequence[str | Pool]) -> list[np.ndarray]:
    """A column per source: the cross product of the edges, then drawn values. Whole blocks of rows."""
    pools = [pool(source) if isinstance(source, str) else source for source in sources]
    sizes = [len(p.edges) for p in pools]
    while math.prod(sizes) > MOST_EDGE_ROWS:
        sizes[sizes.index(max(sizes))] -= 1
    crossed = np.meshgrid(*(_bits(p.edges[:size]) for p, size in zip(pools, sizes)), indexing="ij")
    drawn = FEWEST_RANDOM_ROWS + -math.prod(sizes) % BLOCK
    return [p.registers(np.concatenate([edges.ravel(), p.sample(random, drawn)])) for p, edges in zip(pools, crossed)]


# Kernels


def vector(name: str, count: int) -> str:
    """`{%a0, %a1}`: the registers of a two-dimensional input or of an output such as `b32*2`."""
    return "{" + ", ".join(f"%{name}{i}" for i in range(count)) + "}"


def execute(
    gpu: Gpu,
    body: str,
    inputs: Mapping[str, np.ndarray],
    outputs: Mapping[str, str],
    *,
    block: int = BLOCK,
    arguments: Mapping[str, Buffer | np.ndarray] | None = None,
    declarations: str = "",
) -> Outputs:
    """Runs `body` in a thread per row of the inputs, or in one block, and returns its output registers.

    An input or output `x` is the register `%x`. A buffer `x` among the arguments has its address in `%x`;
    an array is passed by value as `x_param`. `%thread` counts in the block and `%index` in the grid.
    """
    rows, arguments = max(map(len, inputs.values()), default=block), arguments or {}
    before, after, results = [], [], {}
    for name, values in inputs.items():
        bits, count = 1 if values.dtype == bool else 8 * values.itemsize, values.shape[1] if values.ndim > 1 else 0
        before += [_declare(name, bits, count), *_transfer(name, bits, count, load=True)]
    for name, spec in outputs.items():
        kind, _, repeat = spec.partition("*")
        bits, count = width(kind), int(repeat or 0)
        before.append(_declare(name, bits, count))
        after += _transfer(name, bits, count, load=False)
        results[name] = gpu.output(rows * max(count, 1) * (2 if kind.endswith("x2") else 1), dtype(kind))
    for name, value in arguments.items():
        if isinstance(value, Buffer):
            before += [f".reg .b64 %{name};", f"ld.param.u64 %{name}, [{name}_param];"]
    passed = {**{name: gpu.upload(values) for name, values in inputs.items()}, **results, **arguments}
    parameters = ", ".join(
        f".param .u64 {name}_param" if isinstance(value, Buffer) else f".param .align 16 .b8 {name}_param[{value.nbytes}]"
        for name, value in passed.items()
    )
    lines = [_PROLOGUE, *before, body, *after, "ret;"]
    text = "".join(f"    {line.strip()}\n" for line in "\n".join(lines).splitlines() if line.strip())
    module = gpu.load(f"{HEADER}{declarations}\n.visible .entry form({parameters})\n{{\n{text}}}\n")
    gpu.launch(gpu.function(module, "form"), rows // block, block, list(passed.values()))
    return {name: buffer.read() for name, buffer in results.items()}


_PROLOGUE = """
    .reg .b32 %thread, %block, %threads, %index, %flag;
    .reg .b64 %row;
    mov.u32 %thread, %tid.x;
    mov.u32 %block, %ctaid.x;
    mov.u32 %threads, %ntid.x;
    mad.lo.u32 %index, %block, %threads, %thread;
"""


def _declare(name: str, bits: int, count: int) -> str:
    return f".reg {'.pred' if bits == 1 else f'.b{bits}'} %{name}{f'<{count}>' if count else ''};"


def _transfer(name: str, bits: int, count: int, load: bool) -> list[str]:
    """Moves a thread's row between its array and its registers. A predicate is a byte in memory."""
    size, registers = max(1, bits // 8), [f"%{name}{i}" for i in range(count)] or [f"%{name}"]
    lines = [f"ld.param.u64 %row, [{name}_param];", f"mad.wide.u32 %row, %index, {size * len(registers)}, %row;"]
    for i, register in enumerate(registers):
        at = f"[%row+{i * size}]" if i else "[%row]"
        if bits > 1:
            lines.append(f"ld.global.b{bits} {register}, {at};" if load else f"st.global.b{bits} {at}, {register};")
        elif load:
            lines += [f"ld.global.u8 %flag, {at};", f"setp.ne.u32 {register}, %flag, 0;"]
        else:
            lines += [f"selp.u32 %flag, 1, 0, {register};", f"st.global.u8 {at}, %flag;"]
    return lines


# Cases


def sequence(name: str, body: str, outputs: Mapping[str, str], *sources: str | Pool, rule: Rule = same_bits) -> Case:
    """A case that runs `body` on rows of `%a`, `%b`, `%c` and `%e`."""

    def run(gpu: Gpu, random: Random) -> Outputs:
        return execute(gpu, body, dict(zip(SOURCES, operand_rows(random, sources))), outputs)

    return Case(name, run, rule)


def instruction(opcode: str, sources: int) -> str:
    return f"{opcode} %d, {', '.join(f'%{name}' for name in SOURCES[:sources])};"


def form(opcode: str, result: str, *sources: str | Pool, operands: str = "", note: str = "", rule: Rule = same_bits) -> Case:
    """A case of one instruction. Unusual `operands` are spelled out, and go into the name; `%q` is a predicate result."""
    name = " ".join(filter(None, (opcode, operands.replace("%", "").replace("|", "/"), note)))
    body = f"{opcode} {operands};" if operands else instruction(opcode, len(sources))
    return sequence(name, body, {"d": result} | ({"q": "pred"} if "%q" in operands else {}), *sources, rule=rule)


def uniform_forms(pattern: str, sources: int, rule: Rule = same_bits) -> list[Case]:
    """Forms whose destination and sources all have the type that ends the opcode."""
    return [form(opcode, *[type_of(opcode)] * (sources + 1), rule=rule) for opcode in spellings(pattern)]
