"""The random layers of neural networks: dropout and RReLU."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from softwarp.pytorch import private, tensors
from softwarp.pytorch.kernels.table import aten, compute_type, kernel, require_floating, widen
from softwarp.pytorch.random import philox as words
from softwarp.pytorch.random.elementwise import fill_from_uniform, throwaway
from softwarp.pytorch.random.philox import WORDS_PER_BLOCK, Philox

_VECTOR_BYTES = 16


@kernel("native_dropout")
def _native_dropout(
    philox: Philox, x: Tensor, p: float, train: bool | None
) -> tuple[Tensor, Tensor]:
    if train is False:
        return x.clone(), torch.ones_like(x, dtype=torch.bool)
    if p == 1:
        return torch.zeros_like(x), torch.zeros_like(x, dtype=torch.bool)
    return _dropout(philox, x, 1 - p)


@kernel("_fused_dropout")
def _fused_dropout(
    philox: Philox, x: Tensor, keep: float, _generator: object = None
) -> tuple[Tensor, Tensor]:
    result, mask = _dropout(philox, x, keep)
    return result, mask.to(torch.uint8)


@kernel("native_dropout_backward", "_masked_scale")
def _masked_scale(x: Tensor, mask: Tensor, scale: float) -> Tensor:
    require_floating("masked_scale", x)
    return (widen(x) * mask).mul_(scale).to(x.dtype)


def _dropout(philox: Philox, x: Tensor, keep: float) -> tuple[Tensor, Tensor]:
    mask = torch.empty_like(x, dtype=torch.bool)
    if x.numel() == 0:
        return x.clone(), mask
    require_floating("fused_dropout", x)
    keep = float(torch.tensor(keep, dtype=compute_type(x)))
    width = _vector_width(x)
    if width == 1:
        values = words.grid_stride(philox, x.numel(), WORDS_PER_BLOCK, words.uniform)
        in_order = mask
    else:
        values = _vectorised_uniforms(philox, x.numel(), width)
        in_order = mask.permute(tensors.memory_order(mask))
    in_order.copy_(values.to(compute_type(x)).view(in_order.shape) < keep)
    return _masked_scale(x, mask, 1 / keep if keep else math.inf), mask


def _vector_width(x: Tensor) -> int:
    """How many neighbours one thread takes: the most that leave no rest and are aligned."""
    if not tensors.is_packed(x):
        return 1
    return math.gcd(_VECTOR_BYTES, x.data_ptr(), x.nbytes) // x.element_size()


def _vectorised_uniforms(philox: Philox, elements: int, width: int) -> Tensor:
    threads = words.thread_count(elements)
    per_turn = max(width, WORDS_PER_BLOCK)
    if private.RELEASE >= (2, 16):
        used = per_turn
        increment = math.ceil(elements / (threads * per_turn)) * per_turn
    else:
        # Older kernels drop half of each block for pairs, and count as if for vectors of four.
        used = width
        increment = math.ceil(elements / (threads * WORDS_PER_BLOCK)) * WORDS_PER_BLOCK
    first = philox.take(increment) // WORDS_PER_BLOCK
    blocks_per_turn = per_turn // WORDS_PER_BLOCK
    # A small tensor leaves most threads without work.
    subsequences = torch.arange(min(threads, elements // width))
    values = []
    for turn in range(math.ceil(elements / (threads * used))):
        counters = first + turn * blocks_per_turn + torch.arange(blocks_per_turn)
        block = words.blocks(philox.seed, counters[:, None], subsequences)
        drawn = words.uniform(block).transpose(0, 1).flatten(0, 1)[:used]
        # From [vector, lane, thread] to the order in memory.
        values.append(torch.unflatten(drawn, 0, (-1, width)).transpose(1, 2).flatten())
    return torch.cat(values)[:elements]


@kernel("rrelu_with_noise")
def _rrelu(
    philox: Philox,
    x: Tensor,
    noise: Tensor,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = False,
    _generator: object = None,
    **_: Any,
) -> Tensor:
    require_floating("rrelu_with_noise_out_cuda", x)
    if not training:
        result: Tensor = aten.rrelu_with_noise(x, noise, lower, upper, False, **throwaway())
        return result
    slopes = fill_from_uniform(philox, torch.empty(x.shape, dtype=x.dtype), lambda values: values)
    slopes = (slopes.double() * (upper - lower) + lower).to(x.dtype)
    noise.copy_(torch.where(x <= 0, slopes, 1))
    return (x * noise).contiguous()


@kernel("rrelu_with_noise_")
def _rrelu_in_place(philox: Philox, x: Tensor, *args: Any) -> Tensor:
    return x.copy_(_rrelu(philox, x, *args))
