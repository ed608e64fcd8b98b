"""Integer results that a GPU has and a CPU lacks: saturated conversions, and division by zero."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor

from softwarp.pytorch.kernels.table import aten, kernel, not_implemented_for

_SIGNED_TYPES = (torch.int8, torch.int16, torch.int32, torch.int64)


def _is_integer(value: Tensor | complex) -> bool:
    if isinstance(value, Tensor):
        return not (value.is_floating_point() or value.is_complex())
    return isinstance(value, int)


@kernel("copy_")
def _copy(target: Tensor, source: Tensor, _non_blocking: bool = False) -> Tensor:
    if source.is_floating_point() and target.dtype in (torch.uint8, *_SIGNED_TYPES):
        source = _saturated(source, target.dtype)
    return target.copy_(source)


def _saturated(source: Tensor, dtype: torch.dtype) -> Tensor:
    """Floats as `cvt.rzi` converts them. A narrow type then keeps the low bits."""
    wide_type = torch.int64 if dtype in (torch.uint8, torch.int64) else torch.int32
    limits = torch.iinfo(wide_type)
    floats = source if source.dtype == torch.float64 else source.float()
    is_narrow = wide_type == torch.int32 and floats.dtype == torch.float32
    # The bounds are powers of two, which floats hold exactly.
    integers = (
        floats.nan_to_num(0 if is_narrow else limits.min).clamp_(min=limits.min).to(wide_type)
    )
    return integers.masked_fill_(floats >= -float(limits.min), limits.max)


def _divide(operator: Any, dividend: Any, divisor: Any, **options: Any) -> Tensor:
    """Integer division by zero raises nothing on a GPU. The quotient and remainder are all ones."""
    is_rounded = options.get("rounding_mode", "trunc") is not None
    if not (is_rounded and _is_integer(dividend) and _is_integer(divisor)):
        quotient: Tensor = operator(dividend, divisor, **options)
        return quotient
    is_zero = torch.as_tensor(divisor == 0)
    if is_zero.any():
        divisor = divisor.masked_fill(is_zero, 1) if isinstance(divisor, Tensor) else 1
    result: Tensor = operator(dividend, divisor, **options)
    # Small 64-bit operands are divided in 32 bits.
    return result.masked_fill_(is_zero, torch.tensor(0xFFFFFFFF).to(result.dtype))


def _divide_into(
    operator: Any, dividend: Any, divisor: Any, *, out: Tensor, **options: Any
) -> Tensor:
    return _divide(operator, dividend, divisor, out=out, **options)


for _packet, _functional, _into in [
    ("div", "Tensor_mode", "out_mode"),
    ("floor_divide", "default", "out"),
    ("remainder", "Tensor", "Tensor_out"),
    ("fmod", "Tensor", "Tensor_out"),
]:
    _operator = getattr(aten, _packet)
    _in_place = "Tensor" if _functional == "default" else _functional
    kernel(f"{_packet}.{_functional}".removesuffix(".default"))(
        functools.partial(_divide, _operator)
    )
    kernel(f"{_packet}.{_into}")(functools.partial(_divide_into, _operator))
    kernel(f"{_packet}_.{_in_place}")(functools.partial(_divide, getattr(aten, f"{_packet}_")))


@kernel("abs.out")
def _abs(x: Tensor, *, out: Tensor) -> Tensor:
    if x.dtype == torch.bool:
        return torch.logical_or(x, x, out=out)
    if x.dtype == torch.complex32:
        return out.resize_(x.shape).copy_(x.to(torch.complex64).abs())
    return torch.abs(x, out=out)


@kernel("histc")
def _histogram(x: Tensor, *options: float) -> Tensor:
    if x.dtype == torch.bool:
        raise not_implemented_for("histc", x.dtype)
    counts: Tensor = aten.histc(x.double() if _is_integer(x) else x, *options)
    return counts.to(x.dtype)


@kernel("trace")
def _trace(matrix: Tensor) -> Tensor:
    if matrix.dim() != 2:
        raise RuntimeError("expected a matrix")
    if matrix.dtype == torch.complex32:
        return matrix.to(torch.complex64).trace().to(matrix.dtype)
    return matrix.diagonal().sum()
