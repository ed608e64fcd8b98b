"""Small operators that take or give something else on a GPU than on a CPU."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor

from softwarp.pytorch.kernels.table import aten, kernel, widen
from softwarp.pytorch.tensors import map_tensors

_BAG_SUM = 0
_BAG_MAX = 2


def _softmax(operator: Any, x: Tensor, axis: int, half_to_float: bool) -> Tensor:
    result: Tensor = operator(x.float() if half_to_float else x, axis, False)
    return result


def _softmax_backward(
    operator: Any, gradient: Tensor, output: Tensor, axis: int, input_type: torch.dtype
) -> Tensor:
    result: Tensor = operator(gradient, output, axis, gradient.dtype)
    return result.to(input_type)


for _name in ("_softmax", "_log_softmax"):
    _backward = f"{_name}_backward_data"
    kernel(_name)(functools.partial(_softmax, getattr(aten, _name)))
    kernel(_backward)(functools.partial(_softmax_backward, getattr(aten, _backward)))


@kernel("log_sigmoid_forward")
def _log_sigmoid(x: Tensor) -> tuple[Tensor, Tensor]:
    """A GPU keeps no buffer for the backward pass."""
    return torch.empty_like(x).copy_(aten.log_sigmoid_forward(widen(x))[0]), x.new_empty(0)


@kernel("log_sigmoid_backward")
def _log_sigmoid_backward(gradient: Tensor, x: Tensor, _buffer: Tensor) -> Tensor:
    return (widen(gradient) * widen(x).neg().sigmoid()).to(x.dtype)


@kernel("_weight_norm_interface")
def _weight_norm(direction: Tensor, length: Tensor, axis: int = 0) -> tuple[Tensor, Tensor]:
    weight, norms = aten._weight_norm_interface(widen(direction), widen(length), axis)
    return weight.to(direction.dtype), norms


@kernel("_weight_norm_interface_backward")
def _weight_norm_backward(
    gradient: Tensor, direction: Tensor, length: Tensor, norms: Tensor, axis: int
) -> tuple[Tensor, Tensor]:
    of_direction, of_length = aten._weight_norm_interface_backward(
        widen(gradient), widen(direction), widen(length), norms, axis
    )
    return of_direction.to(direction.dtype), of_length.to(length.dtype)


@kernel("max_unpool2d")
def _max_unpool(x: Tensor, indices: Tensor, size: list[int]) -> Tensor:
    result: Tensor = aten.max_unpool2d(x.contiguous(), indices.contiguous(), size)
    return result.contiguous()


@kernel("unique_consecutive")
def _unique_consecutive(
    x: Tensor, wants_inverse: bool = False, wants_counts: bool = False, axis: int | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    values, inverse, counts = aten.unique_consecutive(x, wants_inverse, wants_counts, axis)
    nothing = torch.empty(0, dtype=torch.int64)
    return values, inverse if wants_inverse else nothing, counts if wants_counts else nothing


@kernel("_embedding_bag", "_embedding_bag_forward_only")
def _embedding_bag(
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scales_by_frequency: bool = False,
    mode: int = 0,
    *options: Any,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """A GPU always says which bag each index is in, and where the maxima are only for that mode."""
    wide_options = map_tensors(widen, options)
    bags, _, sizes, maxima = aten._embedding_bag(
        widen(weight), indices, offsets, scales_by_frequency, mode, *wide_options
    )
    positions = torch.arange(len(indices))
    bag_of_index = torch.searchsorted(offsets.contiguous(), positions, right=True).sub_(1)
    padded_sizes = sizes.new_zeros(offsets.shape)
    if mode != _BAG_SUM:
        padded_sizes[: len(bags)] = sizes[: len(bags)]
    if mode != _BAG_MAX:
        maxima = maxima.new_empty(0)
    return bags.to(weight.dtype), bag_of_index.to(sizes.dtype), padded_sizes, maxima


@kernel("nansum")
def _nansum(
    x: Tensor, axes: list[int] | None = None, keeps: bool = False, **options: Any
) -> Tensor:
    """A CPU has it only for real numbers."""
    if not x.is_complex():
        return torch.nansum(x, axes, keeps, **options)
    dtype = options.get("dtype") or x.dtype
    wide = x.to(torch.promote_types(dtype, torch.complex64))
    return wide.masked_fill(wide.isnan(), 0).sum(axes, keeps).to(dtype)


@kernel("nansum.out")
def _nansum_into(x: Tensor, *args: Any, out: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    if not x.is_complex():
        return torch.nansum(x, *args, dtype=dtype, out=out)
    total = _nansum(x, *args, dtype=out.dtype)
    return out.resize_(total.shape).copy_(total)
