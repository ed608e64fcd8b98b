"""The memory-efficient back end, which takes a bias and `f32`."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import torch
from torch import Tensor

from softwarp.pytorch.kernels.attention import core
from softwarp.pytorch.kernels.attention.core import Dropout, Gradients, Problem, Tile, Window
from softwarp.pytorch.kernels.table import HALF_TYPES, kernel
from softwarp.pytorch.random import philox as words
from softwarp.pytorch.random.philox import WORDS_PER_BLOCK, Philox

_NO_MASK = 0
_CAUSAL_FROM_START = 1
_CAUSAL_FROM_END = 2
_LOG_SUM_ALIGNMENT = 32
_BIAS_ALIGNMENT = 16


def _uniforms(seed: int, offset: int, count: int) -> Tensor:
    """A run of the first subsequence."""
    first, skipped = divmod(offset, WORDS_PER_BLOCK)
    counters = first + torch.arange(math.ceil((skipped + count) / WORDS_PER_BLOCK))
    return words.uniform(words.blocks(seed, counters, 0)).t().flatten()[skipped : skipped + count]


def reserve_dropout(philox: Philox, problem: Problem, chance: float, per_head: int) -> list[int]:
    """Uses up the words that `with_dropout` needs, and gives their seed and offset."""
    count = problem.batch_size * problem.heads * per_head if chance else 0
    return [philox.seed, philox.take(count)]


def with_dropout(problem: Problem, chance: float, state: list[int], per_head: int) -> Problem:
    """Adds dropout in which each weight has the next word. Each head starts `per_head` further."""
    if chance == 0:
        return problem
    seed, offset = state

    def kept(tile: Tile) -> Tensor:
        starts = offset + (tile.batch * problem.heads + tile.heads) * per_head
        runs = [_uniforms(seed, start, tile.queries * tile.keys) for start in starts.tolist()]
        return torch.stack(runs).view(len(runs), tile.queries, tile.keys) > chance

    return dataclasses.replace(problem, dropout=Dropout(chance, kept))


@kernel("_fill_mem_eff_dropout_mask_")
def _fill_mask(_philox: Philox, mask: Tensor, _chance: float, seed: int, offset: int) -> Tensor:
    return mask.copy_(_uniforms(seed, offset, mask.numel()).view(mask.shape))


def _problem(
    operands: tuple[Tensor, Tensor, Tensor, Tensor | None],
    starts: tuple[Tensor | None, Tensor | None],
    mask_type: int,
    options: dict[str, Any],
) -> Problem:
    query, key, value, bias = operands
    if query.dtype not in (*HALF_TYPES, torch.float32):
        raise RuntimeError(f"cutlassF: no kernel found to launch for {query.dtype}!")
    if bias is not None and bias.dtype != query.dtype:
        raise RuntimeError("invalid dtype for bias - should match query's dtype")
    width = options.get("window_size")
    window = Window(
        left=width - 1 if width else None,
        right=None if mask_type == _NO_MASK else 0,
        is_aligned_at_end=mask_type == _CAUSAL_FROM_END,
    )
    return Problem(
        query,
        key,
        value,
        options.get("scale"),
        window,
        bias=bias,
        query_starts=starts[0],
        key_starts=starts[1],
        key_counts=options.get("seqlen_k"),
    )


def _aligned(size: int, alignment: int) -> int:
    return math.ceil(size / alignment) * alignment


@kernel("_efficient_attention_forward")
def _forward(
    philox: Philox,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    query_starts: Tensor | None,
    key_starts: Tensor | None,
    max_queries: int | None,
    max_keys: int | None,
    chance: float,
    mask_type: int,
    wants_log_sums: bool = False,
    **options: Any,
) -> tuple[Tensor, Tensor, Tensor, Tensor, int, int]:
    problem = _problem((query, key, value, bias), (query_starts, key_starts), mask_type, options)
    if query_starts is None or max_queries is None:
        max_queries = query.size(1)
    if key_starts is None or max_keys is None:
        max_keys = key.size(1)
    per_head = max_queries * max_keys
    state = reserve_dropout(philox, problem, chance, per_head)

    output = query.new_empty(*query.shape[:-1], value.size(-1))
    shape = (problem.batch_size, problem.heads, _aligned(max_queries, _LOG_SUM_ALIGNMENT))
    log_sums = torch.full(shape, math.inf, dtype=torch.float32)
    core.forward(with_dropout(problem, chance, state, per_head), output, list(log_sums), unseen=0)
    if not wants_log_sums:
        log_sums = log_sums.new_empty(*shape[:2], 0)
    seed, offset = core.state_tensor(*state)
    return output, log_sums, seed, offset, max_queries, max_keys


@kernel("_efficient_attention_backward")
def _backward(
    gradient: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    output: Tensor,
    query_starts: Tensor | None,
    key_starts: Tensor | None,
    max_queries: int,
    max_keys: int,
    log_sums: Tensor,
    chance: float,
    seed: Tensor,
    offset: Tensor,
    mask_type: int,
    wants_bias: bool,
    **options: Any,
) -> tuple[Tensor | None, ...]:
    problem = _problem((query, key, value, bias), (query_starts, key_starts), mask_type, options)
    if chance:
        state = core.state_values(seed) + core.state_values(offset)
        problem = with_dropout(problem, chance, state, max_queries * max_keys)
    of_bias = None
    if bias is not None and wants_bias:
        keys = bias.size(-1)
        shape = (problem.batch_size, problem.heads, bias.size(-2), _aligned(keys, _BIAS_ALIGNMENT))
        of_bias = bias.new_zeros(shape)[..., :keys]
    gradients = Gradients(
        query.new_empty(query.shape),
        key.new_empty(key.shape),
        value.new_empty(value.shape),
        of_bias,
    )
    core.backward(problem, gradient, output, list(log_sums), gradients)
    return tuple(gradients)


@kernel("_scaled_dot_product_efficient_attention")
def _heads_first_forward(
    philox: Philox,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    wants_log_sums: bool,
    chance: float = 0.0,
    is_causal: bool = False,
    **options: Any,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    query, key, value = core.swap_heads(query, key, value)
    mask_type = _CAUSAL_FROM_START if is_causal else _NO_MASK
    arguments: list[Any] = [query, key, value, bias, None, None, None, None]
    arguments += [chance, mask_type, wants_log_sums]
    output, log_sums, seed, offset, _, _ = _forward(philox, *arguments, **options)
    return output.transpose(1, 2), log_sums, seed, offset


@kernel("_scaled_dot_product_efficient_attention_backward")
def _heads_first_backward(
    gradient: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    output: Tensor,
    log_sums: Tensor,
    seed: Tensor,
    offset: Tensor,
    chance: float,
    wanted: list[bool],
    is_causal: bool = False,
    **options: Any,
) -> tuple[Tensor | None, ...]:
    mask_type = _CAUSAL_FROM_START if is_causal else _NO_MASK
    arguments: list[Any] = [*core.swap_heads(gradient, query, key, value), bias]
    arguments += [output.transpose(1, 2), None, None, query.size(2), key.size(2), log_sums]
    arguments += [chance, seed, offset, mask_type, wanted[3]]
    *of_operands, of_bias = _backward(*arguments, **options)
    return *core.swap_heads(*[each for each in of_operands if each is not None]), of_bias
