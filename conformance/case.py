"""What an acceptance case is: repeatable inputs, a run, and a rule for comparing outputs."""

from __future__ import annotations

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from cuda import Gpu

Outputs = dict[str, Any]
"""Arrays, or single numbers."""
Rule = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""Takes (got, recorded) and returns which elements agree."""


class Random:
    """SplitMix64, so that inputs are the same bits on every machine and numpy version."""

    def __init__(self, seed: str) -> None:
        self._position = zlib.crc32(seed.encode()) << 32

    def bits(self, count: int) -> np.ndarray:
        z = (np.arange(count, dtype=np.uint64) + np.uint64(self._position)) * np.uint64(0x9E3779B97F4A7C15)
        self._position += count
        z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        return z ^ (z >> np.uint64(31))

    def integers(self, low: int, high: int, count: int, dtype: type = np.int32) -> np.ndarray:
        return ((self.bits(count) % np.uint64(high - low)).astype(np.int64) + low).astype(dtype)

    def uniform(self, low: float, high: float, count: int, dtype: type = np.float32) -> np.ndarray:
        return ((self.bits(count) >> np.uint64(11)) * 2.0**-53 * (high - low) + low).astype(dtype)


def same_bits(got: np.ndarray, recorded: np.ndarray) -> np.ndarray:
    unsigned = f"u{got.dtype.itemsize}"
    return got.view(unsigned) == recorded.view(unsigned)


def same_bits_any_nan(got: np.ndarray, recorded: np.ndarray) -> np.ndarray:
    return same_bits(got, recorded) | (np.isnan(got) & np.isnan(recorded))


def within(relative: float = 0.0, absolute: float = 0.0) -> Rule:
    def rule(got: np.ndarray, recorded: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return np.isclose(got.astype(np.float64), recorded.astype(np.float64), relative, absolute, equal_nan=True)

    return rule


@dataclass
class Case:
    name: str
    run: Callable[[Gpu, Random], Outputs]
    rule: Rule | dict[str, Rule] = same_bits
    """One rule for every output, or one per output name (`same_bits` where none is named)."""
    isolated: bool = False
    """Set where the case leaves the context unusable, as a trap does."""

    def mismatch(self, got: Outputs, recorded: Outputs) -> str | None:
        if not recorded:
            return "nothing is recorded for this case"
        if unrecorded := got.keys() - recorded.keys():
            return f"nothing is recorded for {', '.join(sorted(unrecorded))}"
        for name, want in recorded.items():
            have = got.get(name)
            if have is None or (have.shape, have.dtype) != (want.shape, want.dtype):
                return f"{name}: missing, or not {want.dtype}{list(want.shape)}"
            rule = self.rule.get(name, same_bits) if isinstance(self.rule, dict) else self.rule
            have, want = have.ravel(), want.ravel()
            wrong = np.flatnonzero(~rule(have, want))
            if wrong.size:
                at = wrong[0]
                return f"{name}: {wrong.size} of {want.size} differ; [{at}] is {_show(have, at)}, recorded {_show(want, at)}"
        return None


def _show(values: np.ndarray, at: int) -> str:
    return f"{values[at]} ({int(values.view(f'u{values.dtype.itemsize}')[at]):#x})"
