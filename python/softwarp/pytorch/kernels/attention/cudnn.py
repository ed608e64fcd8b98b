"""cuDNN's back end. Its dropout is a secret of cuDNN's, so the mask here is not an H100's."""

from __future__ import annotations

import math
from typing import Any

from torch import Tensor

from softwarp.pytorch.kernels.attention import core
from softwarp.pytorch.kernels.attention.core import Problem, Window
from softwarp.pytorch.kernels.attention.efficient import reserve_dropout, with_dropout
from softwarp.pytorch.kernels.table import HALF_TYPES, kernel
from softwarp.pytorch.random.philox import Philox


def _positions_first(tensor: Tensor, is_packed: bool) -> Tensor:
    """Dense operands have their heads first. Packed ones do not."""
    return tensor if is_packed else tensor.transpose(1, 2)


def _problem(
    operands: tuple[Tensor, Tensor, Tensor],
    bias: Tensor | None,
    starts: tuple[Tensor | None, Tensor | None],
    is_causal: bool,
    options: dict[str, Any],
) -> Problem:
    query, key, value = (_positions_first(each, starts[0] is not None) for each in operands)
    if query.dtype not in HALF_TYPES:
        raise RuntimeError(f"cuDNN attention takes only fp16 and bf16, but got {query.dtype}")
    if options.get("block_table") is not None:
        raise NotImplementedError("softwarp does not support cuDNN attention with a block_table")
    if bias is not None and bias.dim() == 3:
        bias = bias[:, None]
    return Problem(
        query,
        key,
        value,
        options.get("scale"),
        Window(right=0 if is_causal else None),
        bias=bias,
        query_starts=starts[0],
        key_starts=starts[1],
        key_counts=options.get("seqused_k"),
    )


@kernel("_cudnn_attention_forward")
def _forward(
    philox: Philox,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    query_starts: Tensor | None,
    key_starts: Tensor | None,
    max_queries: int,
    max_keys: int,
    _wants_log_sums: bool,
    chance: float = 0.0,
    is_causal: bool = False,
    wants_debug_mask: bool = False,
    **options: Any,
) -> tuple[Any, ...]:
    core.refuse_debug_mask(wants_debug_mask)
    is_packed = query_starts is not None
    problem = _problem((query, key, value), bias, (query_starts, key_starts), is_causal, options)
    per_head = max_queries * max_keys
    state = reserve_dropout(philox, problem, chance, per_head)

    output = core.output_like(query, value)
    log_sums = core.empty_log_sums(problem)
    core.forward(
        with_dropout(problem, chance, state, per_head),
        _positions_first(output, is_packed),
        core.split_log_sums(problem, log_sums),
        unseen=-math.inf,
    )
    if not is_packed:
        log_sums = log_sums[..., None]
    seed, offset = core.state_tensor(*state)
    return output, log_sums, query_starts, key_starts, max_queries, max_keys, seed, offset, None


@kernel("_scaled_dot_product_cudnn_attention")
def _dense_forward(
    philox: Philox, query: Tensor, key: Tensor, value: Tensor, *args: Any, **options: Any
) -> tuple[Any, ...]:
    bias, *rest = args
    lengths = (query.size(2), key.size(2))
    return _forward(philox, query, key, value, bias, None, None, *lengths, *rest, **options)


@kernel("_cudnn_attention_backward", "_scaled_dot_product_cudnn_attention_backward")
def _backward(
    gradient: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    output: Tensor,
    log_sums: Tensor,
    seed: Tensor,
    offset: Tensor,
    bias: Tensor | None,
    query_starts: Tensor | None,
    key_starts: Tensor | None,
    max_queries: int,
    max_keys: int,
    chance: float,
    is_causal: bool,
    **options: Any,
) -> tuple[Tensor, ...]:
    is_packed = query_starts is not None
    problem = _problem((query, key, value), bias, (query_starts, key_starts), is_causal, options)
    if chance:
        state = core.state_values(seed) + core.state_values(offset)
        problem = with_dropout(problem, chance, state, max_queries * max_keys)
    if log_sums.dim() == query.dim():
        log_sums = log_sums[..., 0]
    gradients = core.gradients_like(problem)
    core.backward(
        problem,
        _positions_first(gradient, is_packed),
        _positions_first(output, is_packed),
        core.split_log_sums(problem, log_sums),
        gradients,
    )
    of_operands = (gradients.query, gradients.key, gradients.value)
    return tuple(_positions_first(each, is_packed) for each in of_operands)
