"""Batch normalisation: PyTorch's own, cuDNN's, and the steps of `SyncBatchNorm`.

A GPU keeps the statistics in `f32` for half-precision input, and gives them in evaluation too.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from softwarp.pytorch.kernels.table import aten, kernel, widen, widen_optional

Gradients = tuple[Tensor | None, Tensor | None, Tensor | None]


@kernel("native_batch_norm", "_native_batch_norm_legit")
def _batch_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> tuple[Tensor, Tensor, Tensor]:
    running = (running_mean, running_var)
    wide = [widen_optional(each) for each in (weight, bias, *running)]
    result, mean, scale = aten.native_batch_norm(widen(x), *wide, training, momentum, eps)
    if training:
        for statistic, updated in zip(running, wide[2:], strict=True):
            if statistic is not None and updated is not None:
                statistic.copy_(updated)
    elif running_mean is not None and running_var is not None:
        mean = widen(running_mean).clone()
        scale = (widen(running_var) + eps).rsqrt()
    return result.to(x.dtype), mean, scale


@kernel("_native_batch_norm_legit.no_stats", "_native_batch_norm_legit.no_stats_out")
def _batch_norm_without_statistics(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, *options: Any
) -> tuple[Tensor, Tensor, Tensor]:
    return _batch_norm(x, weight, bias, None, None, *options)


def _no_reserve() -> Tensor:
    return torch.empty(0, dtype=torch.uint8)


@kernel("_batch_norm_with_update")
def _batch_norm_with_update(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor,
    running_var: Tensor,
    *options: float,
) -> tuple[Tensor, ...]:
    return *_batch_norm(x, weight, bias, running_mean, running_var, True, *options), _no_reserve()


@kernel("cudnn_batch_norm")
def _cudnn_batch_norm(*args: Any) -> tuple[Tensor, ...]:
    result, mean, scale = _batch_norm(*args)
    training = args[5]
    if not training:
        mean = mean.new_empty(0)
        scale = scale.new_empty(0)
    return result, mean, scale, _no_reserve()


@kernel("native_batch_norm_backward", "batch_norm_backward")
def _batch_norm_backward(
    gradient: Tensor,
    x: Tensor,
    weight: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    mean: Tensor | None,
    scale: Tensor | None,
    training: bool,
    eps: float,
    wanted: list[bool],
    _reserve: Tensor | None = None,
) -> Gradients:
    wide = [widen_optional(each) for each in (weight, running_mean, running_var, mean, scale)]
    of_input, of_weight, of_bias = aten.native_batch_norm_backward(
        widen(gradient), widen(x), *wide, training, eps, wanted
    )
    parameter = x if weight is None else weight
    return _like(of_input, x), _like(of_weight, parameter), _like(of_bias, parameter)


def _like(gradient: Tensor | None, tensor: Tensor) -> Tensor | None:
    return None if gradient is None else gradient.to(tensor.dtype)


@kernel("cudnn_batch_norm_backward")
def _cudnn_batch_norm_backward(x: Tensor, gradient: Tensor, *args: Any) -> Gradients:
    weight, running_mean, running_var, mean, scale, eps, _reserve = args
    statistics = (running_mean, running_var, mean, scale)
    return _batch_norm_backward(gradient, x, weight, *statistics, True, eps, [True] * 3)


def _other_axes(x: Tensor) -> list[int]:
    return [0, *range(2, x.dim())]


def _by_channel(values: Tensor, x: Tensor) -> Tensor:
    return widen(values).view(-1, *[1] * (x.dim() - 2))


def _inverse_deviation(variance: Tensor, eps: float) -> Tensor:
    return torch.where(variance + eps == 0, 0, (variance + eps).rsqrt())


@kernel("batch_norm_stats")
def _local_statistics(x: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    variance, mean = torch.var_mean(widen(x), _other_axes(x), correction=0)
    return mean, _inverse_deviation(variance, eps)


@kernel("batch_norm_gather_stats", "batch_norm_gather_stats_with_counts")
def _joint_statistics(
    _x: Tensor,
    means: Tensor,
    scales: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    momentum: float,
    eps: float,
    counts: Tensor | int,
) -> tuple[Tensor, Tensor]:
    """Joins the statistics of all ranks, which have a row each."""
    weights = torch.as_tensor(counts, dtype=means.dtype).expand(len(means))[:, None]
    total = weights.sum()
    mean = (weights * means).sum(0) / total
    squares = (weights * (scales**-2 - eps + (means - mean) ** 2)).sum(0)
    for running, value in ((running_mean, mean), (running_var, squares / (total - 1))):
        if running is not None:
            running.copy_((1 - momentum) * widen(running) + momentum * value)
    return mean, _inverse_deviation(squares / total, eps)


@kernel("batch_norm_elemt")
def _apply_statistics(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, mean: Tensor, scale: Tensor, _eps: float
) -> Tensor:
    result = (widen(x) - _by_channel(mean, x)) * _by_channel(scale, x)
    if weight is not None:
        result *= _by_channel(weight, x)
    if bias is not None:
        result += _by_channel(bias, x)
    return result.to(x.dtype)


@kernel("batch_norm_backward_reduce")
def _local_gradient_sums(
    gradient: Tensor,
    x: Tensor,
    mean: Tensor,
    scale: Tensor,
    weight: Tensor | None,
    wants_input: bool,
    wants_weight: bool,
    wants_bias: bool,
) -> tuple[Tensor | None, ...]:
    plain_sum = widen(gradient).sum(_other_axes(x))
    centred_sum = (widen(gradient) * (widen(x) - _by_channel(mean, x))).sum(_other_axes(x))
    parameter = mean if weight is None else weight
    return (
        plain_sum if wants_input else None,
        centred_sum if wants_input else None,
        _like(centred_sum * scale, parameter) if wants_weight else None,
        _like(plain_sum, parameter) if wants_bias else None,
    )


@kernel("batch_norm_backward_elemt")
def _input_gradient(
    gradient: Tensor,
    x: Tensor,
    mean: Tensor,
    scale: Tensor,
    weight: Tensor | None,
    plain_sum: Tensor,
    centred_sum: Tensor,
    counts: Tensor,
) -> Tensor:
    total = counts.sum()
    centred = widen(x) - _by_channel(mean, x)
    along_input = centred * _by_channel(scale**2 * centred_sum / total, x)
    factor = scale if weight is None else scale * weight
    result = widen(gradient) - _by_channel(plain_sum / total, x) - along_input
    return (result * _by_channel(factor, x)).to(x.dtype)
