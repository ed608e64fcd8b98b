"""The distributions that need a fixed number of words for each element."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from softwarp.pytorch import private, tensors
from softwarp.pytorch.kernels.table import aten, kernel
from softwarp.pytorch.random import philox as words
from softwarp.pytorch.random.philox import WORDS_PER_BLOCK, Philox, Transform

_INT64_MIN = -(1 << 63)

_NEEDS_LONG_WORDS = 1 << 28
"""The range of integers from which one word would be too biased."""


def validate(operator: Any, tensor: Tensor, *args: Any) -> None:
    """Raises what PyTorch would for an in-place draw. Its checks are the same on all devices."""
    axes = zip(tensor.shape, tensor.stride(), strict=True)
    is_expanded = any(size > 1 and stride == 0 for size, stride in axes)
    sample = torch.empty(min(tensor.numel(), 1), dtype=tensor.dtype)
    operator(sample.expand(2) if is_expanded and tensor.numel() else sample, *args, **throwaway())


def throwaway() -> dict[str, torch.Generator]:
    """The keyword that lets a CPU operator draw without moving the program's CPU generator."""
    return {"generator": torch.Generator()}


def _fill(philox: Philox, tensor: Tensor, per_block: int, transform: Transform) -> Tensor:
    if tensor.numel():
        in_order = tensor.permute(tensors.memory_order(tensor))
        values = words.grid_stride(philox, tensor.numel(), per_block, transform)
        in_order.copy_(values.view(in_order.shape))
    return tensor


def fill_from_uniform(philox: Philox, tensor: Tensor, transform: Transform) -> Tensor:
    """Fills a tensor with a function of numbers in (0, 1], which are `f64` if it is."""
    if tensor.dtype == torch.float64:
        return _fill(philox, tensor, 2, lambda block: transform(words.uniform_double(block)))
    return _fill(philox, tensor, 4, lambda block: transform(words.uniform(block)))


def _fill_from_normal(philox: Philox, tensor: Tensor, transform: Transform) -> Tensor:
    if tensor.dtype == torch.float64:
        return _fill(philox, tensor, 2, lambda block: transform(words.normal_double(block)))
    return _fill(philox, tensor, 4, lambda block: transform(words.normal(block)))


def _multiply_add(values: Tensor, scale: float, shift: float) -> Tensor:
    """`values * scale + shift` with one rounding, as the GPU's fused instruction has."""
    if scale == 1 and shift == 0:
        return values
    scale, shift = torch.tensor([scale, shift], dtype=values.dtype).tolist()
    return values.double().mul_(scale).add_(shift).to(values.dtype)


def _as_real(tensor: Tensor) -> Tensor:
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor


@kernel("uniform_")
def _uniform(philox: Philox, tensor: Tensor, low: float = 0, high: float = 1, **_: Any) -> Tensor:
    real = _as_real(tensor)
    validate(aten.uniform_, real, low, high)
    bounds = torch.tensor([low, high], dtype=real.dtype)
    low, high = bounds.tolist()
    width = float(bounds[1] - bounds[0])

    def transform(values: Tensor) -> Tensor:
        # The words give (0, 1], and PyTorch promises [low, high).
        values = _multiply_add(values, width, low).to(real.dtype)
        return values.masked_fill_(values == high, low)

    fill_from_uniform(philox, real, transform)
    return tensor


@kernel("normal_")
def _normal(philox: Philox, tensor: Tensor, mean: float = 0, std: float = 1, **_: Any) -> Tensor:
    real = _as_real(tensor)
    validate(aten.normal_, real, mean, std)
    if tensor.is_complex():
        std /= math.sqrt(2)
    _fill_from_normal(philox, real, lambda values: _multiply_add(values, std, mean))
    return tensor


@kernel("normal")
def _normal_of_tensors(
    philox: Philox, mean: Tensor | float, std: Tensor | float = 1.0, **_: Any
) -> Tensor:
    # The CPU's result has the right shape and type, and its checks have passed.
    result = aten.normal(mean, std, **throwaway())
    if isinstance(std, Tensor):
        return _normal(philox, result).mul_(std).add_(mean)
    return _normal(philox, result, 0, std).add_(mean)


@kernel("log_normal_")
def _log_normal(
    philox: Philox, tensor: Tensor, mean: float = 1, std: float = 2, **_: Any
) -> Tensor:
    validate(aten.log_normal_, tensor, mean, std)
    return _fill_from_normal(philox, tensor, lambda values: _multiply_add(values, std, mean).exp_())


@kernel("cauchy_")
def _cauchy(
    philox: Philox, tensor: Tensor, median: float = 0, sigma: float = 1, **_: Any
) -> Tensor:
    validate(aten.cauchy_, tensor, median, sigma)

    def transform(values: Tensor) -> Tensor:
        if values.dtype == torch.float32:
            epsilon = torch.finfo(torch.float32).eps
            values.clamp_(epsilon, 1 - epsilon)
        return _multiply_add(values.sub_(0.5).mul_(math.pi).tan_(), sigma, median)

    return fill_from_uniform(philox, tensor, transform)


@kernel("geometric_")
def _geometric(philox: Philox, tensor: Tensor, p: float, **_: Any) -> Tensor:
    validate(aten.geometric_, tensor, p)
    return fill_from_uniform(philox, tensor, lambda u: u.log_().div_(math.log1p(-p)).ceil_())


@kernel("exponential_")
def exponential(philox: Philox, tensor: Tensor, rate: float = 1, **_: Any) -> Tensor:
    """Fills a tensor from the exponential distribution."""
    validate(aten.exponential_, tensor, rate)

    def from_uniform(values: Tensor) -> Tensor:
        # The result is never zero.
        return values.log_().clamp_(max=-torch.finfo(values.dtype).eps / 2).mul_(-1 / rate)

    def from_words(block: Tensor) -> Tensor:
        # The distribution's inverse at 1 - u, with all 32 bits of u at both ends.
        values = block.double().add_(0.5).mul_(-(2.0**-32)).log1p_().neg_().float()
        if tensor.dtype == torch.float16:
            values.clamp_(min=2.0**-24)
        return values.mul_(1 / rate)

    if private.RELEASE >= (2, 16) and tensor.dtype != torch.float64:
        return _fill(philox, tensor, 4, from_words)
    return fill_from_uniform(philox, tensor, from_uniform)


@kernel("bernoulli_.float")
def _bernoulli(philox: Philox, tensor: Tensor, p: float = 0.5, **_: Any) -> Tensor:
    validate(aten.bernoulli_.float, tensor, p)
    return fill_from_uniform(philox, tensor, lambda values: values < p)


@kernel("bernoulli_.Tensor")
def _bernoulli_of_tensor(philox: Philox, tensor: Tensor, p: Tensor, **_: Any) -> Tensor:
    aten.bernoulli_.Tensor(torch.empty_like(tensor), p, **throwaway())
    first = philox.take(10) // WORDS_PER_BLOCK
    p = p.to(torch.float64 if tensor.dtype == torch.float64 else torch.float32).expand_as(tensor)
    order = _common_order(tensor, p)
    in_order = tensor.permute(order)
    # Each thread serves four neighbours.
    threads = torch.arange(math.ceil(tensor.numel() / WORDS_PER_BLOCK))
    values = words.uniform(words.blocks(philox.seed, first, threads)).t().flatten()
    in_order.copy_(values[: tensor.numel()].view(in_order.shape) <= p.permute(order))
    return tensor


@kernel("bernoulli.out")
def _bernoulli_out(philox: Philox, p: Tensor, *, out: Tensor, **_: Any) -> Tensor:
    return _bernoulli_of_tensor(philox, out.resize_(p.shape), p)


def _common_order(first: Tensor, second: Tensor) -> list[int]:
    """The axes of two tensors, sorted by falling stride as far as both agree."""
    order = list(range(first.dim()))
    for outer in range(len(order)):
        for inner in range(outer + 1, len(order)):
            if first.size(order[outer]) == 1 or first.size(order[inner]) == 1:
                continue
            rises = [
                each.stride(order[inner]) - each.stride(order[outer]) for each in (first, second)
            ]
            if max(rises) > 0 and min(rises) >= 0:
                order[outer], order[inner] = order[inner], order[outer]
    return order


def _largest_integer(dtype: torch.dtype) -> int:
    """The end of the run of integers that a type holds."""
    if dtype == torch.bool:
        return 1
    if dtype.is_floating_point:
        return round(2 / torch.finfo(dtype).eps)
    return min(torch.iinfo(dtype).max, -_INT64_MIN - 1)


def _wrap(value: int) -> int:
    """The `int64` with the low 64 bits of an integer."""
    return (value - _INT64_MIN) % (1 << 64) + _INT64_MIN


def _unsigned_remainder(values: Tensor, modulus: int) -> Tensor:
    """The remainders of `int64` values whose bits are read as unsigned."""
    if modulus >= 1 << 63:
        # Flipping the top bit turns the unsigned order into the signed one.
        is_over = (values ^ _INT64_MIN) >= modulus + _INT64_MIN
        return torch.where(is_over, values - _wrap(modulus), values)
    # A negative value stands for itself plus 2^64.
    remainders = values % modulus
    corrected = (remainders - (modulus - (1 << 64) % modulus)) % modulus
    return torch.where(values < 0, corrected, remainders)


def _fill_integers(philox: Philox, tensor: Tensor, low: int, count: int, is_long: bool) -> Tensor:
    def from_long_words(block: Tensor) -> Tensor:
        return _unsigned_remainder(words.long_words(block), count) + low

    if is_long:
        return _fill(philox, tensor, 2, from_long_words)
    return _fill(philox, tensor, 4, lambda block: block % count + low)


@kernel("random_")
def _random(philox: Philox, tensor: Tensor, **_: Any) -> Tensor:
    validate(aten.random_.default, tensor)
    is_long = tensor.dtype in (torch.int64, torch.float64)
    return _fill_integers(philox, tensor, 0, _largest_integer(tensor.dtype) + 1, is_long)


@kernel("random_.from")
def integers(philox: Philox, tensor: Tensor, low: int, high: int | None, **_: Any) -> Tensor:
    """Fills a tensor with integers from `low` up to `high`, or to the end of its type."""
    validate(getattr(aten.random_, "from"), tensor, low, high)
    if high is None and low == _INT64_MIN:
        return _fill(philox, tensor, 2, words.long_words)
    if high is None:
        high = _largest_integer(tensor.dtype) + 1
    elif tensor.is_floating_point():
        high = _representable_end(high, tensor.dtype)
    if tensor.is_floating_point():
        low = _representable_start(low, tensor.dtype)
    return _fill_integers(philox, tensor, low, high - low, high - low >= _NEEDS_LONG_WORDS)


@kernel("random_.to")
def _integers_below(philox: Philox, tensor: Tensor, high: int, **_: Any) -> Tensor:
    return integers(philox, tensor, 0, high)


def _spacing(value: int, dtype: torch.dtype) -> int:
    """The gap between the floats around a large integer."""
    return 1 << (abs(value).bit_length() - _largest_integer(dtype).bit_length() + 1)


def _representable_start(low: int, dtype: torch.dtype) -> int:
    """Raises a lower bound, so that no integer above it is rounded to a float below it."""
    rounded = int(torch.tensor(low + 1).to(dtype))
    return rounded + _spacing(low + 1, dtype) if rounded < low else low


def _representable_end(high: int, dtype: torch.dtype) -> int:
    """Lowers an upper bound, so that no integer below it is rounded up to it."""
    rounded = int(torch.tensor(high - 1).to(dtype))
    return rounded - _spacing(high - 1, dtype) if rounded >= high else high
