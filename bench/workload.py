"""What a benchmark is: one launch of one kernel, and what it has to produce."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from case import within


@dataclass
class Output:
    """An array argument that the kernel writes."""

    want: np.ndarray
    """The right values of `array[where]`."""
    initial: np.ndarray
    tolerance: float = 0.0
    """Both relative and absolute."""
    where: slice | np.ndarray | tuple[slice | np.ndarray, ...] = ()
    """Narrows the comparison where numpy would take too long over the whole array."""
    outliers: float = 0.0
    """The share of elements that may differ, where rounding decides a branch."""

    def mismatch(self, array: np.ndarray) -> str | None:
        got = array[self.where].ravel()
        want = self.want.ravel()
        agree = within(self.tolerance, self.tolerance)(got, want) if self.tolerance else got == want
        wrong = np.flatnonzero(~agree)
        if wrong.size <= self.outliers * want.size:
            return None
        return f"{wrong.size} of {want.size} differ; one is {got[wrong[0]]}, not {want[wrong[0]]}"


Argument = np.generic | np.ndarray | Output


@dataclass
class Workload:
    grid: tuple[int, int]
    block: tuple[int, int]
    args: list[Argument]


def blank(shape: int | tuple[int, ...], dtype: type = np.float32) -> np.ndarray:
    """An array of 0xCD bytes, so that an element nothing wrote shows."""
    array: np.ndarray = np.empty(shape, dtype)
    array.view(np.uint8)[...] = 0xCD
    return array


def uniform(rng: np.random.Generator, low: float, high: float, *shape: int) -> np.ndarray:
    values = rng.random(shape, np.float32)
    values *= high - low
    values += low
    return values


def starts_of(lengths: np.ndarray) -> np.ndarray:
    """Where each of several runs starts, and where the last ends."""
    return np.append(0, lengths.cumsum()).astype(np.int32)


def cover(size: tuple[int, int], block: tuple[int, int], *args: Argument) -> Workload:
    """A launch with enough blocks for `size` threads in x and y."""
    return Workload((-(-size[0] // block[0]), -(-size[1] // block[1])), block, list(args))
