"""Convolutions and grid sampling, with the layouts of cuDNN's results."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from softwarp.pytorch import private
from softwarp.pytorch.kernels.table import aten, kernel, widen, widen_optional

_BILINEAR = 0
_ZERO_PADDING = 0


def _memory_format(x: Tensor, weight: Tensor) -> torch.memory_format:
    """Channels come last in the result if they do in either operand. Inductor counts on that."""
    if x.dtype != torch.float64 and torch.backends.cudnn.enabled:
        for operand in (x, weight):
            memory_format = private.suggest_memory_format(operand)
            if memory_format != torch.contiguous_format:
                return memory_format
    return torch.contiguous_format


def _rounded(result: Tensor, like: Tensor, memory_format: torch.memory_format) -> Tensor:
    rounded = torch.empty(result.shape, dtype=like.dtype, memory_format=memory_format)
    return rounded.copy_(result)


@kernel("convolution", "_convolution")
def _convolution(x: Tensor, weight: Tensor, bias: Tensor | None, *options: Any) -> Tensor:
    for name, operand in (("weight", weight), ("bias", bias)):
        if operand is not None and operand.dtype != x.dtype:
            raise RuntimeError(
                f"Input type ({x.dtype}) and {name} type ({operand.dtype}) should be the same"
            )
    # After the geometry come the switches of cuDNN.
    result = aten.convolution(widen(x), widen(weight), widen_optional(bias), *options[:6])
    return _rounded(result, x, _memory_format(x, weight))


@kernel("convolution_backward")
def _convolution_backward(
    gradient: Tensor, x: Tensor, weight: Tensor, *options: Any
) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
    wants_input, wants_weight, wants_bias = options[-1]
    of_input, of_weight, of_bias = aten.convolution_backward(
        widen(gradient), widen(x), widen(weight), *options
    )
    memory_format = _memory_format(x, weight)
    return (
        _rounded(of_input, x, memory_format) if wants_input else None,
        _rounded(of_weight, weight, memory_format) if wants_weight else None,
        of_bias.to(gradient.dtype) if wants_bias else None,
    )


@kernel("cudnn_convolution")
def _cudnn_convolution(
    x: Tensor,
    weight: Tensor,
    padding: list[int],
    stride: list[int],
    dilation: list[int],
    groups: int,
    *_switches: bool,
) -> Tensor:
    return _convolution(x, weight, None, stride, padding, dilation, False, [0], groups)


@kernel("cudnn_convolution_transpose")
def _cudnn_convolution_transpose(
    x: Tensor,
    weight: Tensor,
    padding: list[int],
    output_padding: list[int],
    stride: list[int],
    dilation: list[int],
    groups: int,
    *_switches: bool,
) -> Tensor:
    return _convolution(x, weight, None, stride, padding, dilation, True, output_padding, groups)


@kernel("cudnn_convolution_relu")
def _cudnn_convolution_relu(x: Tensor, weight: Tensor, *args: Any) -> Tensor:
    bias, stride, padding, dilation, groups = args
    return _convolution(x, weight, bias, stride, padding, dilation, False, [0], groups).relu_()


@kernel("cudnn_convolution_add_relu")
def _cudnn_convolution_add_relu(
    x: Tensor, weight: Tensor, addend: Tensor, alpha: float | None, *args: Any
) -> Tensor:
    bias, stride, padding, dilation, groups = args
    result = _convolution(x, weight, bias, stride, padding, dilation, False, [0], groups)
    return result.add_(addend, alpha=1 if alpha is None else alpha).relu_()


@kernel("_conv_depthwise2d", "conv_depthwise3d")
def _depthwise(x: Tensor, weight: Tensor, _kernel_size: list[int], *args: Any) -> Tensor:
    bias, stride, padding, dilation = args
    result = _convolution(x, weight, bias, stride, padding, dilation, False, [0], x.size(1))
    return result.contiguous()


@kernel("cudnn_grid_sampler")
def _cudnn_grid_sampler(x: Tensor, grid: Tensor) -> Tensor:
    result: Tensor = aten.grid_sampler_2d(widen(x), widen(grid), _BILINEAR, _ZERO_PADDING, True)
    return result.to(x.dtype)


@kernel("cudnn_grid_sampler_backward")
def _cudnn_grid_sampler_backward(
    x: Tensor, grid: Tensor, gradient: Tensor
) -> tuple[Tensor, Tensor]:
    of_input, of_grid = aten.grid_sampler_2d_backward(
        widen(gradient), widen(x), widen(grid), _BILINEAR, _ZERO_PADDING, True, [True, True]
    )
    return of_input.to(x.dtype), of_grid.to(grid.dtype)


@kernel("cudnn_affine_grid_generator")
def _cudnn_affine_grid(theta: Tensor, *size: int) -> Tensor:
    grid: Tensor = aten.affine_grid_generator(theta, size, True)
    return grid


@kernel("cudnn_affine_grid_generator_backward")
def _cudnn_affine_grid_backward(gradient: Tensor, *size: int) -> Tensor:
    of_theta: Tensor = aten.affine_grid_generator_backward(gradient, size, True)
    return of_theta


@kernel("_use_cudnn_ctc_loss", "_use_miopen_ctc_loss")
def _use_library_ctc_loss(*_args: Any) -> bool:
    """PyTorch's own kernel computes the same."""
    return False
