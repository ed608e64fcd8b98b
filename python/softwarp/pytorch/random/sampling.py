"""Random permutations, and samples of weighted categories."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from softwarp.pytorch.kernels.table import aten, kernel
from softwarp.pytorch.random import philox as words
from softwarp.pytorch.random.elementwise import exponential, integers, throwaway
from softwarp.pytorch.random.philox import WORDS_PER_BLOCK, Philox, Threads

_CHANCE_OF_DISTINCT_KEYS = 0.9
_SAMPLING_BLOCK = 128
_MAX_GRID_ROWS = 65535


@kernel("randperm.generator_out")
def _randperm(philox: Philox, n: int, *, out: Tensor, **_: Any) -> Tensor:
    """Sorts by random keys, of just enough bits that two are seldom equal."""
    aten.randperm.generator_out(n, out=out, **throwaway())
    if n == 0:
        return out
    key_count = n - (6 * n * n + 1) / (12 * math.log(_CHANCE_OF_DISTINCT_KEYS))
    bits = min(64, math.ceil(math.log2(key_count)))
    key_type = torch.iinfo(torch.int32 if bits <= 32 else torch.int64)
    keys = integers(philox, torch.empty(n, dtype=torch.int64), key_type.min, key_type.max)
    if bits < key_type.bits:
        keys &= (1 << bits) - 1
    keys, order = keys.sort(stable=True)
    _shuffle_ties(philox, keys, order)
    return out.copy_(order)


def _shuffle_ties(philox: Philox, keys: Tensor, order: Tensor) -> None:
    """Shuffles each run of equal keys, as Fisher and Yates do, in the thread of its first."""
    offset = philox.take(len(keys))
    lengths = torch.unique_consecutive(keys, return_counts=True)[1]
    starts = lengths.cumsum(0) - lengths
    for run in (lengths > 1).nonzero().flatten().tolist():
        thread = Threads(philox.seed, offset, starts[run, None])
        tied = order[starts[run] : starts[run] + lengths[run]]
        for last in range(len(tied) - 1, 0, -1):
            other = int(thread.word(torch.tensor([0]))) % (last + 1)
            tied[[last, other]] = tied[[other, last]]


@kernel("multinomial")
def _multinomial(
    philox: Philox, weights: Tensor, samples: int, replacement: bool = False, **_: Any
) -> Tensor:
    # The CPU's kernel checks the arguments.
    aten.multinomial(weights, samples, replacement, **throwaway())
    if not replacement or samples == 1:
        # The winners of a race in which each category's time is exponential, at its own rate.
        speeds = weights / exponential(philox, torch.empty_like(weights))
        if samples == 1:
            return speeds.argmax(-1, keepdim=True)
        return speeds.topk(samples).indices

    rows = weights if weights.dim() == 2 else weights[None]
    shares = rows / rows.sum(1, keepdim=True)
    grid_rows = max(1, min(len(rows), _MAX_GRID_ROWS))
    first = philox.take(math.ceil(len(rows) / grid_rows) * WORDS_PER_BLOCK) // WORDS_PER_BLOCK
    row = torch.arange(len(rows))[:, None]
    row_threads = math.ceil(samples / _SAMPLING_BLOCK) * _SAMPLING_BLOCK
    threads = row % grid_rows * row_threads + torch.arange(samples)
    points = words.uniform(words.blocks(philox.seed, first + row // grid_rows, threads)[0])
    chosen = torch.searchsorted(shares.cumsum(1), points.to(weights.dtype))
    # Rounding can land past the end, or on a category without weight: take the last that has some.
    categories = torch.arange(rows.size(1))
    last_weighted = torch.where(shares > 0, categories, 0).cummax(1).values
    chosen = last_weighted.gather(1, chosen.clamp_(max=rows.size(1) - 1))
    return chosen.view(*weights.shape[:-1], samples)
