"""Recovers the tables of a GPU's special function unit from its results, and takes its checksums.

    python3 conformance/special_functions.py --lib libcuda.so.1

rewrites `tables.rs` and `checksums.txt` in `crates/machine/src/routine/special`.

The unit interpolates with a quadratic. The leading bits of its argument pick a row of a table,
and the next 17 bits are `x`. In units of 2^-40,

    Y = constant + slope * x + curve * S(x)

where `S` is a truncated square. The result is Y, cut toward zero to 24 significant bits. So each
result confines Y to an interval. Least squares over a row gives its slope and its curve, which
are whole numbers, and the constant is then what all the row's intervals have in common.
"""

from __future__ import annotations

import argparse
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cuda import Gpu

FOLDER = Path(__file__).resolve().parent.parent / "crates/machine/src/routine/special"
HEADER = ".version 8.0\n.target sm_75\n.address_size 64\n"
FLUSHING = ("rcp", "sqrt", "rsqrt", "ex2", "lg2", "sin", "cos")
FORMS = (*(f"{name}.approx{ftz}.f32" for name in FLUSHING for ftz in ("", ".ftz")), "tanh.approx.f32")

UNIT_BITS = 40
X_BITS = 17
ONE = 0x3F80_0000
BINADE = 1 << 23
TANH_ROWS = (1, 1, 1, 2, 2, 4, 4, 4, 8, 16, 8)
"""How many rows each binade from 2^-8 to 8 has."""
TURNS_PER_RADIAN = float(np.uint32(0x3E22_F983).view(np.float32))

Unit = Callable[[str, np.ndarray], np.ndarray]
"""Gives the results of a PTX form on an array of f32."""


@dataclass(frozen=True)
class Row:
    constant: int
    slope: int
    curve: int


@dataclass(frozen=True)
class Samples:
    """Results of one row: for each `x`, `low <= Y < high`."""

    x: np.ndarray
    low: np.ndarray
    high: np.ndarray


def truncated_squares() -> np.ndarray:
    """S(x) for every x: the partial products of the square that weigh 2^19 or more, over 2^19."""
    x = np.arange(1 << X_BITS, dtype=np.int64)
    total = np.zeros_like(x)
    for i, j in itertools.combinations_with_replacement(range(X_BITS), 2):
        weight = i + j + (i != j)
        if weight >= 19:
            total += (x >> i & x >> j & 1) << (weight - 19)
    return total


SQUARES = truncated_squares()


def floats(first: int, count: int, step: int = 1) -> np.ndarray:
    """The f32 whose bits count up from `first`."""
    return (first + step * np.arange(count, dtype=np.uint32)).view(np.float32)


def intervals(results: np.ndarray, scale: int = UNIT_BITS) -> tuple[np.ndarray, np.ndarray]:
    """The ranges of whole numbers that, over 2^scale and cut to 24 bits, give these magnitudes."""
    size = np.abs(results)
    low = np.ceil(np.ldexp(size.astype(np.float64), scale))
    high = np.ceil(np.ldexp(np.nextafter(size, np.float32(np.inf)).astype(np.float64), scale))
    return low.astype(np.int64), high.astype(np.int64)


def split(results: np.ndarray, rows: int, scale: int = UNIT_BITS) -> Iterator[Samples]:
    """Cuts the results of evenly spaced arguments into rows."""
    for part in np.split(results, rows):
        x = np.arange(0, 1 << X_BITS, (1 << X_BITS) // len(part))
        yield Samples(x, *intervals(part, scale))


def without_first(samples: Samples) -> Samples:
    """Leaves out x = 0, where the unit gives an exact result without its table."""
    return Samples(samples.x[1:], samples.low[1:], samples.high[1:])


def reciprocal(unit: Unit) -> Iterator[Samples]:
    return split(unit("rcp.approx.ftz.f32", floats(ONE, BINADE)), 128)


def square_root(unit: Unit) -> Iterator[Samples]:
    return split(unit("sqrt.approx.ftz.f32", floats(ONE, 2 * BINADE)), 128)


def reciprocal_root(unit: Unit) -> Iterator[Samples]:
    rows = split(unit("rsqrt.approx.ftz.f32", floats(ONE, 2 * BINADE)), 128)
    yield without_first(next(rows))
    yield from rows


def exponential(unit: Unit) -> Iterator[Samples]:
    # From 1 to 2 the result is twice Y.
    return split(unit("ex2.approx.ftz.f32", floats(ONE, BINADE)), 64, UNIT_BITS - 1)


def logarithm(unit: Unit) -> Iterator[Samples]:
    """Only Y >> 4 is used. Its low bits show above 1 in the first rows, and below 1 in the last."""
    scale = UNIT_BITS - 4
    above = split(unit("lg2.approx.ftz.f32", floats(ONE, BINADE)), 64, scale)
    below = split(unit("lg2.approx.ftz.f32", floats(ONE - BINADE, BINADE)), 64, scale)
    for row, (positive, negative) in enumerate(zip(above, below)):
        # The magnitude of a negative result is the one's complement.
        low = np.maximum(positive.low, (1 << scale) - negative.high)
        high = np.minimum(positive.high, (1 << scale) - negative.low)
        samples = Samples(positive.x, low << 4, high << 4)
        yield without_first(samples) if row == 0 else samples


def sine(unit: Unit) -> Iterator[Samples]:
    # The unit takes turns with 25 fraction bits. Aim at the middle of each step of a quarter turn.
    turns = (np.arange(BINADE) + 0.5) / (4 * BINADE)
    return split(unit("sin.approx.ftz.f32", (turns / TURNS_PER_RADIAN).astype(np.float32)), 64)


def hyperbolic_tangent(unit: Unit) -> Iterator[Samples]:
    for binade, rows in enumerate(TANH_ROWS):
        # The bits below the row's and x are ignored.
        count = rows << X_BITS
        arguments = floats(ONE + (binade - 8) * BINADE, count, BINADE // count)
        yield from split(unit("tanh.approx.f32", arguments), rows)


TABLES = {
    "RCP": reciprocal,
    "SQRT": square_root,
    "RSQ": reciprocal_root,
    "EX2": exponential,
    "LG2": logarithm,
    "SIN": sine,
    "TANH": hyperbolic_tangent,
}


def fit(samples: Samples) -> Row:
    """The row that gives every one of the samples."""
    squares = SQUARES[samples.x]
    middles = (samples.low + samples.high - 1) / 2
    columns = np.stack([samples.x - samples.x.mean(), squares - squares.mean()], axis=1)
    estimate = np.linalg.solve(columns.T @ columns, columns.T @ (middles - middles.mean()))
    # Where results hardly change along a row, as in the last of tanh, the estimate is rough.
    for slope_step, curve_step in itertools.product((0, -1, 1, -2, 2, -3, 3), repeat=2):
        slope = round(estimate[0]) + slope_step
        curve = round(estimate[1]) + curve_step
        known = slope * samples.x + curve * squares
        least = int((samples.low - known).max())
        if least < (samples.high - known).min():
            return Row(least, slope, curve)
    raise ValueError(f"no row near the slope {estimate[0]} and the curve {estimate[1]} fits")


def as_rust(tables: dict[str, list[Row]]) -> str:
    lines = [
        "//! The rows of an H100's special function unit, as `conformance/special_functions.py` measured",
        "//! them. That program writes this file.",
        "",
        "use super::unit::Row;",
    ]
    for name, rows in tables.items():
        cells = [f"Row({row.constant}, {row.slope}, {row.curve})," for row in rows]
        lines += ["", "#[rustfmt::skip]", f"pub(super) static {name}: [Row; {len(rows)}] = ["]
        lines += ["    " + " ".join(cells[at : at + 2]) for at in range(0, len(cells), 2)]
        lines.append("];")
    return "\n".join(lines) + "\n"


def apply(gpu: Gpu, form: str, arguments: np.ndarray) -> np.ndarray:
    """Runs a form on f32 from memory. The assembler would evaluate it on a constant itself."""
    text = f"""{HEADER}
    .visible .entry apply(.param .u64 data) {{
        .reg .b32 %block, %thread, %x;
        .reg .b64 %address;
        ld.param.u64 %address, [data];
        mov.u32 %block, %ctaid.x;
        mov.u32 %thread, %tid.x;
        mad.wide.u32 %address, %block, 1024, %address;
        mad.wide.u32 %address, %thread, 4, %address;
        ld.global.b32 %x, [%address];
        {form} %x, %x;
        st.global.b32 [%address], %x;
        ret;
    }}"""
    data = gpu.upload(arguments)
    gpu.launch(gpu.function(gpu.load(text), "apply"), len(arguments) // 256, 256, [data])
    results = data.read()
    gpu.release()
    return results


def checksums(gpu: Gpu, form: str) -> np.ndarray:
    """For each top byte, the sum of `form(x) * (x * 0x9E3779B1 mod 2^32 | 1)` over all bits x."""
    text = f"""{HEADER}
    .visible .entry sum(.param .u64 sums) {{
        .reg .b32 %block, %thread, %x, %y, %weight, %low;
        .reg .b64 %address, %sum;
        .reg .pred %more;
        mov.u32 %block, %ctaid.x;
        mov.u32 %thread, %tid.x;
        mad.lo.u32 %x, %block, 256, %thread;
        shl.b32 %x, %x, 16;
        mov.u64 %sum, 0;
    next:
        {form} %y, %x;
        mul.lo.u32 %weight, %x, 0x9E3779B1;
        or.b32 %weight, %weight, 1;
        mad.wide.u32 %sum, %y, %weight, %sum;
        add.u32 %x, %x, 1;
        and.b32 %low, %x, 0xFFFF;
        setp.ne.u32 %more, %low, 0;
        @%more bra next;
        ld.param.u64 %address, [sums];
        mad.wide.u32 %address, %block, 8, %address;
        red.global.add.u64 [%address], %sum;
        ret;
    }}"""
    sums = gpu.upload(np.zeros(256, np.uint64))
    gpu.launch(gpu.function(gpu.load(text), "sum"), 256, 256, [sums])
    return sums.read()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--lib", required=True, help="the libcuda of a GPU of sm_75 or later")
    parser.add_argument("--into", type=Path, default=FOLDER, help="the folder to write to")
    args = parser.parse_args()
    gpu = Gpu(args.lib)

    lines = [f"{form} {int(checksums(gpu, form).sum()):016x}\n" for form in FORMS]
    (args.into / "checksums.txt").write_text("".join(lines))

    def unit(form: str, arguments: np.ndarray) -> np.ndarray:
        return apply(gpu, form, arguments)

    tables = {name: [fit(row) for row in rows(unit)] for name, rows in TABLES.items()}
    (args.into / "tables.rs").write_text(as_rust(tables))


if __name__ == "__main__":
    main()
