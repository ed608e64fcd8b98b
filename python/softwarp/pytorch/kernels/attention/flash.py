"""FlashAttention-2, dense and with sequences of several lengths."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import torch
from torch import Tensor

from softwarp.pytorch.kernels.attention import core
from softwarp.pytorch.kernels.attention.core import Dropout, Problem, Tile, Window
from softwarp.pytorch.kernels.table import HALF_TYPES, kernel
from softwarp.pytorch.random import philox as words
from softwarp.pytorch.random.philox import Philox

_LANES = 32
_PHILOX_ROUNDS = 7
_MAX_FEATURES = 256


def _dropout(chance: float, seed: int, offset: int, head_count: int) -> Dropout | None:
    """A warp covers 16 queries and 32 keys, and a lane spends one byte on each of its weights."""
    if chance == 0:
        return None
    threshold = math.floor((1 - chance) * 255)

    def kept(tile: Tile) -> Tensor:
        rows = torch.arange(math.ceil(tile.queries / 16))[:, None, None]
        columns = torch.arange(math.ceil(tile.keys / 32))[:, None]
        heads = (tile.batch * head_count + tile.heads)[:, None, None, None]
        counters = offset + heads * _LANES + torch.arange(_LANES)
        block = words.blocks(seed, counters, rows | columns << 32, _PHILOX_ROUNDS)
        is_kept = block.movedim(0, -1).contiguous().int().view(torch.uint8) <= threshold
        # The layout of `mma`'s accumulators. A lane has a row and a pair of columns, in both halves
        # of the rows and in each eight columns.
        is_kept = is_kept.view(len(heads), len(rows), len(columns), 8, 4, 4, 2, 2)
        head, row, column, lane_row, lane_pair, eight, half, in_pair = range(8)
        is_kept = is_kept.permute(head, row, half, lane_row, column, eight, lane_pair, in_pair)
        return is_kept.reshape(len(heads), len(rows) * 16, -1)[:, : tile.queries, : tile.keys]

    return Dropout(chance, kept)


def _problem(
    operands: tuple[Tensor, Tensor, Tensor],
    starts: tuple[Tensor | None, Tensor | None],
    is_causal: bool,
    options: dict[str, Any],
) -> Problem:
    query, key, value = operands
    if query.dtype not in HALF_TYPES:
        raise RuntimeError("FlashAttention only support fp16 and bf16 data type")
    if query.size(-1) > _MAX_FEATURES or query.size(-1) % 8:
        raise RuntimeError("FlashAttention needs a head dimension of at most 256, a multiple of 8")

    def limit(name: str) -> int | None:
        size = options.get(name)
        return None if size is None or size < 0 else int(size)

    right = 0 if is_causal else limit("window_size_right")
    query_starts, key_starts = starts
    key_counts = options.get("seqused_k")
    pages = options.get("block_table")
    if pages is not None:
        key = key[pages].flatten(1, 2)
        value = value[pages].flatten(1, 2)
        if key_counts is None and key_starts is not None:
            key_counts = key_starts.diff()
        key_starts = None
    return Problem(
        query,
        key,
        value,
        options.get("scale"),
        Window(limit("window_size_left"), right, is_aligned_at_end=True),
        alibi_slopes=options.get("alibi_slopes"),
        query_starts=query_starts,
        key_starts=key_starts,
        key_counts=key_counts,
    )


@kernel("_flash_attention_forward")
def _forward(
    philox: Philox,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    query_starts: Tensor | None,
    key_starts: Tensor | None,
    _max_queries: int,
    _max_keys: int,
    chance: float,
    is_causal: bool,
    wants_debug_mask: bool,
    **options: Any,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    core.refuse_debug_mask(wants_debug_mask)
    problem = _problem((query, key, value), (query_starts, key_starts), is_causal, options)
    offset = philox.take(problem.batch_size * problem.heads * _LANES if chance else 0)
    dropout = _dropout(chance, philox.seed, offset, problem.heads)
    output = core.output_like(query, value)
    log_sums = core.empty_log_sums(problem)
    problem = dataclasses.replace(problem, dropout=dropout)
    core.forward(problem, output, core.split_log_sums(problem, log_sums), unseen=math.inf)
    state = core.state_tensor(philox.seed, offset).view(torch.uint64)
    return output, log_sums, state, torch.zeros((), dtype=torch.uint64), query.new_empty(0)


@kernel("_flash_attention_forward_no_dropout_inplace")
def _forward_into(philox: Philox, output: Tensor, *args: Any, **options: Any) -> Tensor:
    result, log_sums, *_ = _forward(philox, *args, **options)
    output.copy_(result)
    return log_sums


@kernel("_flash_attention_backward")
def _backward(
    gradient: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    output: Tensor,
    log_sums: Tensor,
    query_starts: Tensor | None,
    key_starts: Tensor | None,
    _max_queries: int,
    _max_keys: int,
    chance: float,
    is_causal: bool,
    state: Tensor,
    _unused: Tensor,
    **options: Any,
) -> tuple[Tensor, Tensor, Tensor]:
    problem = _problem((query, key, value), (query_starts, key_starts), is_causal, options)
    if chance:
        seed, offset = core.state_values(state)
        problem = dataclasses.replace(
            problem, dropout=_dropout(chance, seed, offset, problem.heads)
        )
    of_log_sums = options.get("grad_logsumexp")
    gradients = core.gradients_like(problem)
    core.backward(
        problem,
        gradient,
        output,
        core.split_log_sums(problem, log_sums),
        gradients,
        None if of_log_sums is None else core.split_log_sums(problem, of_log_sums),
    )
    return gradients.query, gradients.key, gradients.value


@kernel("_scaled_dot_product_flash_attention")
def _heads_first_forward(
    philox: Philox,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    chance: float = 0.0,
    is_causal: bool = False,
    wants_debug_mask: bool = False,
    **options: Any,
) -> tuple[Any, ...]:
    lengths = (query.size(2), key.size(2))
    arguments: list[Any] = [*core.swap_heads(query, key, value), None, None, *lengths]
    arguments += [chance, is_causal, wants_debug_mask]
    output, log_sums, *rest = _forward(philox, *arguments, **options)
    return output.transpose(1, 2), log_sums, None, None, *lengths, *rest


@kernel("_scaled_dot_product_flash_attention_backward")
def _heads_first_backward(*args: Any, **options: Any) -> tuple[Tensor, ...]:
    arguments: list[Any] = [*core.swap_heads(*args[:5]), *args[5:]]
    return tuple(core.swap_heads(*_backward(*arguments, **options)))


@kernel("_flash_attention_forward.quantized", "_scaled_dot_product_flash_attention.quantized")
def _quantized(*_args: Any, **_options: Any) -> None:
    raise NotImplementedError("softwarp does not support FlashAttention-3's fp8 attention")
