"""Layer, group and RMS normalisation.

A GPU wants the parameters in the input's type. For half-precision input, it keeps the statistics of
layer and RMS normalisation in `f32`.
"""

from __future__ import annotations

import torch
from torch import Tensor

from softwarp.pytorch.kernels.table import (
    aten,
    compute_type,
    kernel,
    require_floating,
    require_same_type,
    widen,
    widen_optional,
)


@kernel("native_layer_norm")
def _layer_norm(
    x: Tensor, shape: list[int], weight: Tensor | None, bias: Tensor | None, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    require_same_type(x, weight, bias)
    result, mean, scale = aten.native_layer_norm(
        widen(x), shape, widen_optional(weight), widen_optional(bias), eps
    )
    return result.to(x.dtype), mean, scale


@kernel("native_layer_norm_backward")
def _layer_norm_backward(
    gradient: Tensor,
    x: Tensor,
    shape: list[int],
    mean: Tensor,
    scale: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    wanted: list[bool],
) -> tuple[Tensor | None, ...]:
    parameters = (widen_optional(weight), widen_optional(bias))
    gradients = aten.native_layer_norm_backward(
        widen(gradient), widen(x), shape, mean, scale, *parameters, wanted
    )
    return tuple(None if each is None else each.to(x.dtype) for each in gradients)


@kernel("native_group_norm")
def _group_norm(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, *options: float
) -> tuple[Tensor, ...]:
    require_same_type(x, weight, bias)
    parameters = (widen_optional(weight), widen_optional(bias))
    results = aten.native_group_norm(widen(x), *parameters, *options)
    return tuple(result.to(x.dtype) for result in results)


@kernel("_fused_rms_norm")
def _rms_norm(
    x: Tensor, shape: list[int], weight: Tensor | None, eps: float | None
) -> tuple[Tensor, Tensor]:
    require_floating("RMSNormKernelImpl", x)
    require_same_type(x, weight)
    axes = list(range(-len(shape), 0))
    if eps is None:
        eps = torch.finfo(compute_type(x)).eps
    wide = widen(x).contiguous()
    scale = wide.square().mean(axes, keepdim=True).add_(eps).rsqrt_()
    result = wide * scale
    if weight is not None:
        result *= weight
    return result.to(x.dtype), scale


@kernel("_fused_rms_norm_backward")
def _rms_norm_backward(
    gradient: Tensor,
    x: Tensor,
    shape: list[int],
    scale: Tensor,
    weight: Tensor | None,
    wanted: list[bool],
) -> tuple[Tensor | None, Tensor | None]:
    axes = list(range(-len(shape), 0))
    wide = widen(gradient).contiguous()
    normalized = x.contiguous() * scale
    of_input = None
    of_weight = None
    if wanted[0]:
        weighted = wide if weight is None else wide * weight
        along_input = normalized * (weighted * normalized).mean(axes, keepdim=True)
        of_input = ((weighted - along_input) * scale).to(x.dtype)
    if wanted[1] and weight is not None:
        of_weight = (wide * normalized).sum_to_size(weight.shape).to(weight.dtype)
    return of_input, of_weight
