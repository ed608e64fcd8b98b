"""Small operators that take or give something else on a GPU than on a CPU."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor

from softwarp.pytorch.kernels.table import aten, kernel, widen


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
