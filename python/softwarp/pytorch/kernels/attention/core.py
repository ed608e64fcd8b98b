"""Attention, forward and backward, in `f32`.

Tensors here are `[batch, position, head, feature]`, or `[position, head, feature]` with the
sequences packed end to end. Callers allocate the results, since each back end has its own strides.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from softwarp.pytorch import tensors

_MAX_SCORES = 1 << 22
"""Heads are taken a few at a time, so that memory does not grow with their number."""


class Tile(NamedTuple):
    """Some heads of one sequence."""

    batch: int
    heads: Tensor
    queries: int
    keys: int


@dataclass(frozen=True)
class Dropout:
    """Which attention weights are dropped."""

    chance: float
    kept: Callable[[Tile], Tensor]
    """A mask of `[head, query, key]`."""


@dataclass(frozen=True)
class Window:
    """How many keys a query sees on each side of its own position. `None` is no limit."""

    left: int | None = None
    right: int | None = None
    is_aligned_at_end: bool = False
    """Whether the last query stands at the last key. If not, the first stands at the first."""


@dataclass(frozen=True)
class Problem:
    """The arguments that the two passes share."""

    query: Tensor
    key: Tensor
    value: Tensor
    scale: float | None
    window: Window
    dropout: Dropout | None = None
    bias: Tensor | None = None
    """It broadcasts to `[batch, head, query, key]`."""
    alibi_slopes: Tensor | None = None
    query_starts: Tensor | None = None
    """Where each packed sequence starts, and where the last ends."""
    key_starts: Tensor | None = None
    key_counts: Tensor | None = None
    """How many keys of each sequence count, if not all."""

    def __post_init__(self) -> None:
        if not self.query.dtype == self.key.dtype == self.value.dtype:
            raise RuntimeError("query, key and value must have the same dtype")
        if self.heads % self.key.size(-2) or self.heads % self.value.size(-2):
            raise RuntimeError("Number of heads in key/value must divide number of heads in query")

    @property
    def heads(self) -> int:
        """The number of query heads."""
        return self.query.size(-2)

    @property
    def batch_size(self) -> int:
        """The number of sequences."""
        return len(self.query) if self.query_starts is None else len(self.query_starts) - 1

    def by_query(self, tensor: Tensor) -> list[Tensor]:
        """Each sequence's view of a tensor that is laid out as the queries are, heads first."""
        return _sequences(tensor, self.query_starts)

    def by_key(self, tensor: Tensor) -> list[Tensor]:
        """The same for a tensor that is laid out as the keys are."""
        sequences = _sequences(tensor, self.key_starts)
        if self.key_counts is None:
            return sequences
        counts = self.key_counts.tolist()
        return [each[:, :count] for each, count in zip(sequences, counts, strict=True)]


def _sequences(tensor: Tensor, starts: Tensor | None) -> list[Tensor]:
    if starts is None:
        return list(tensor.transpose(1, 2))
    packed = tensor.flatten(0, -3).transpose(0, 1)
    return [packed[:, start:end] for start, end in itertools.pairwise(starts.tolist())]


class _Operands(NamedTuple):
    tile: Tile
    query: Tensor
    key: Tensor
    value: Tensor


def _tiles(problem: Problem) -> Iterator[_Operands]:
    sequences = zip(
        problem.by_query(problem.query),
        problem.by_key(problem.key),
        problem.by_key(problem.value),
        strict=True,
    )
    for batch, (query, key, value) in enumerate(sequences):
        heads_at_once = max(1, _MAX_SCORES // max(1, query.size(1) * key.size(1)))
        for heads in torch.split(torch.arange(problem.heads), heads_at_once):
            yield _Operands(
                Tile(batch, heads, query.size(1), key.size(1)),
                query[heads].float(),
                key[_shared_heads(problem, heads, key)].float(),
                value[_shared_heads(problem, heads, value)].float(),
            )


def _shared_heads(problem: Problem, heads: Tensor, sequence: Tensor) -> Tensor:
    """The key or value head that each query head uses."""
    return heads // (problem.heads // len(sequence))


def _scale(problem: Problem) -> float:
    return 1 / math.sqrt(problem.query.size(-1)) if problem.scale is None else problem.scale


def _scores(problem: Problem, operands: _Operands) -> Tensor:
    tile = operands.tile
    scores = (operands.query @ operands.key.mT).mul_(_scale(problem))
    if problem.bias is not None:
        bias = problem.bias.expand(problem.batch_size, problem.heads, -1, -1)
        scores += bias[tile.batch, tile.heads, : tile.queries, : tile.keys]

    window = problem.window
    if window.left is None and window.right is None and problem.alibi_slopes is None:
        return scores
    shift = tile.keys - tile.queries if window.is_aligned_at_end else 0
    ahead = torch.arange(tile.keys) - torch.arange(shift, shift + tile.queries)[:, None]
    if problem.alibi_slopes is not None:
        slopes = problem.alibi_slopes.expand(problem.batch_size, -1)[tile.batch, tile.heads]
        scores -= slopes[:, None, None] * ahead.abs()
    if window.left is not None:
        scores.masked_fill_(ahead < -window.left, -math.inf)
    if window.right is not None:
        scores.masked_fill_(ahead > window.right, -math.inf)
    return scores


def _weights(scores: Tensor, log_sums: Tensor) -> Tensor:
    # A query that sees no key has weights of zero.
    return scores.sub_(log_sums.masked_fill(log_sums == -math.inf, 0)[..., None]).exp_()


def _dropout_factors(problem: Problem, tile: Tile) -> Tensor | None:
    dropout = problem.dropout
    if dropout is None:
        return None
    return dropout.kept(tile).float().mul_(1 / (1 - dropout.chance) if dropout.chance < 1 else 0)


def forward(problem: Problem, output: Tensor, log_sums: list[Tensor], unseen: float) -> None:
    """Fills the output, and each sequence's log-sum-exp of `[head, query]`, which may be padded.

    `unseen` is the log-sum-exp of a query that sees no key.
    """
    outputs = problem.by_query(output.zero_())
    for operands in _tiles(problem):
        tile = operands.tile
        scores = _scores(problem, operands)
        sums = scores.logsumexp(-1)
        weights = _weights(scores, sums)
        factors = _dropout_factors(problem, tile)
        if factors is not None:
            weights *= factors
        outputs[tile.batch][tile.heads] = (weights @ operands.value).to(output.dtype)
        sums.masked_fill_(sums == -math.inf, unseen)
        log_sums[tile.batch][tile.heads, : tile.queries] = sums


class Gradients(NamedTuple):
    """The gradients of a problem's tensors, in their layouts."""

    query: Tensor
    key: Tensor
    value: Tensor
    bias: Tensor | None = None
    """Of `[batch, head, query, key]`, if it is wanted."""


def backward(
    problem: Problem,
    gradient: Tensor,
    output: Tensor,
    log_sums: list[Tensor],
    into: Gradients,
    log_sum_gradients: list[Tensor] | None = None,
) -> None:
    """Fills the gradients.

    Like a GPU's kernels, it trusts the output and the log-sum-exp that it is given. Ring attention
    relies on that: it passes those of the whole sequence with a part of the keys.
    """
    key_sums = torch.zeros(problem.key.shape, dtype=torch.float32)
    value_sums = torch.zeros(problem.value.shape, dtype=torch.float32)
    of_keys = problem.by_key(key_sums)
    of_values = problem.by_key(value_sums)
    of_queries = problem.by_query(into.query.zero_())
    of_outputs = problem.by_query(gradient)
    outputs = problem.by_query(output)

    for operands in _tiles(problem):
        tile = operands.tile
        batch = tile.batch
        heads = tile.heads
        weights = _weights(_scores(problem, operands), log_sums[batch][heads, : tile.queries])
        factors = _dropout_factors(problem, tile)
        of_output = of_outputs[batch][heads].float()
        of_weights = of_output @ operands.value.mT
        kept_weights = weights
        if factors is not None:
            of_weights *= factors
            kept_weights = weights * factors
        mean = (of_output * outputs[batch][heads]).sum(-1)
        if log_sum_gradients is not None:
            mean -= log_sum_gradients[batch][heads, : tile.queries]
        of_scores = of_weights.sub_(mean[..., None]).mul_(weights)
        if into.bias is not None:
            into.bias[batch, heads, : tile.queries, : tile.keys] = of_scores.to(into.bias.dtype)

        of_scores *= _scale(problem)
        of_queries[batch][heads] = (of_scores @ operands.key).to(into.query.dtype)
        key_heads = _shared_heads(problem, heads, of_keys[batch])
        of_keys[batch].index_add_(0, key_heads, of_scores.mT @ operands.query)
        value_heads = _shared_heads(problem, heads, of_values[batch])
        of_values[batch].index_add_(0, value_heads, kept_weights.mT @ of_output)
    into.key.copy_(key_sums)
    into.value.copy_(value_sums)


def output_like(query: Tensor, value: Tensor) -> Tensor:
    """An unwritten output whose axes lie in memory as the query's do."""
    if query.size(-1) == value.size(-1):
        return torch.empty_like(query)
    shape = (*query.shape[:-1], value.size(-1))
    return torch.empty_permuted(shape, tensors.memory_order(query), dtype=query.dtype)


def gradients_like(problem: Problem) -> Gradients:
    """Unwritten gradients with the strides of their tensors."""
    return Gradients(
        torch.empty_like(problem.query),
        torch.empty_like(problem.key),
        torch.empty_like(problem.value),
    )


def empty_log_sums(problem: Problem) -> Tensor:
    """Zeros for a log-sum-exp of `[batch, head, query]`, or of `[head, query]` if packed."""
    *batch, queries, heads, _features = problem.query.shape
    return torch.zeros(*batch, heads, queries, dtype=torch.float32)


def split_log_sums(problem: Problem, log_sums: Tensor) -> list[Tensor]:
    """Each sequence's view of a tensor like `empty_log_sums`."""
    return [each[..., 0] for each in problem.by_query(log_sums.mT[..., None])]


def swap_heads(*operands: Tensor) -> list[Tensor]:
    """Turns `[batch, head, position, feature]` into this module's order, or back."""
    return [operand.transpose(1, 2) for operand in operands]


def state_tensor(*values: int) -> Tensor:
    """Unsigned seeds and offsets, as the bits of an `int64` tensor."""
    return torch.tensor(values, dtype=torch.uint64).view(torch.int64)


def state_values(state: Tensor) -> list[int]:
    """The inverse of `state_tensor`."""
    return list(state.flatten().view(torch.uint64).tolist())


def refuse_debug_mask(is_wanted: bool) -> None:
    """The mask shows a kernel's inner tiles, which do not exist here."""
    if is_wanted:
        raise NotImplementedError("softwarp does not support attention with return_debug_mask=True")
