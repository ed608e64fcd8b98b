"""Matrix products that only a GPU has: with a wider result, with scales, and with 4-bit weights."""

from __future__ import annotations

import functools
import itertools
import math
from typing import Any

import torch
from torch import Tensor

from softwarp.pytorch.kernels.table import HALF_TYPES, aten, kernel, require_same_type, widen

_SCALE_BLOCK = 128
_FP8_TYPES = (torch.float8_e4m3fn, torch.float8_e5m2)


def _with_result_type(operator: Any, *args: Any, **factors: float) -> Tensor:
    *operands, result_type = args
    left, right = operands[-2:]
    require_same_type(left, right)
    if result_type != left.dtype and not (
        left.dtype in HALF_TYPES and result_type == torch.float32
    ):
        raise RuntimeError("out_dtype must be the same as input dtype or fp32 for fp16/bf16 inputs")
    result: Tensor = operator(*[widen(operand) for operand in operands], **factors)
    return result.to(result_type)


for _name in ("mm", "bmm", "addmm", "baddbmm"):
    kernel(f"{_name}.dtype", f"{_name}.dtype_out")(
        functools.partial(_with_result_type, getattr(aten, _name))
    )


def _check_fp8_operands(left: Tensor, right: Tensor) -> None:
    """Refuses what cuBLASLt does on an H100."""
    if left.dim() != 2 or right.dim() != 2:
        raise RuntimeError("mat1 and mat2 must be matrices")
    shapes = f"{left.size(0)}x{left.size(1)} and {right.size(0)}x{right.size(1)}"
    if left.size(1) != right.size(0):
        raise RuntimeError(f"mat1 and mat2 shapes cannot be multiplied ({shapes})")
    if right.size(0) % 16 or right.size(1) % 16:
        raise RuntimeError(f"Expected the sizes of mat2 to be divisible by 16 ({shapes})")
    for operand in (left, right):
        if operand.dtype not in _FP8_TYPES:
            raise RuntimeError(f"Expected a Float8 matrix, but got {operand.dtype}")
    if left.dtype == right.dtype == torch.float8_e5m2:
        raise RuntimeError("Multiplication of two Float8_e5m2 matrices is not supported")
    if left.stride(1) != 1 or right.stride(0) != 1:
        raise RuntimeError(
            "Only multiplication of row-major and column-major matrices is supported by cuBLASLt"
        )


def _scaled(matrix: Tensor, scale: Tensor) -> Tensor:
    """An fp8 matrix times its scales: one for all, or one for each row, column or block of 128."""
    if scale.dtype != torch.float32:
        raise NotImplementedError(f"softwarp does not support scales of dtype {scale.dtype}")
    if scale.numel() == 1:
        return matrix.float() * scale.flatten()
    for axis, size in enumerate(matrix.shape):
        if scale.dim() != 2 or scale.size(axis) not in (1, size, math.ceil(size / _SCALE_BLOCK)):
            raise RuntimeError(
                f"Invalid scaling configuration: scales of shape {list(scale.shape)} for a matrix "
                f"of shape {list(matrix.shape)}"
            )
        if scale.size(axis) not in (1, size):
            scale = scale.repeat_interleave(_SCALE_BLOCK, axis).narrow(axis, 0, size)
    return matrix.float() * scale


def _rounded(product: Tensor, dtype: torch.dtype) -> Tensor:
    if dtype in _FP8_TYPES:
        # cuBLASLt saturates.
        product = product.clamp(torch.finfo(dtype).min, torch.finfo(dtype).max)
    return product.to(dtype)


@kernel("_scaled_mm")
def _scaled_mm(
    left: Tensor,
    right: Tensor,
    left_scale: Tensor,
    right_scale: Tensor,
    bias: Tensor | None = None,
    _result_scale: Tensor | None = None,
    result_type: torch.dtype | None = None,
    _fast_accumulation: bool = False,
) -> Tensor:
    _check_fp8_operands(left, right)
    product = _scaled(left, left_scale) @ _scaled(right, right_scale)
    if bias is not None:
        product += bias
    return _rounded(product, result_type or left.dtype)


_BLOCKS_1X128 = 4
_BLOCKS_128X128 = 5
"""Values of `torch.nn.functional.ScalingType`."""


@kernel("_scaled_mm_v2")
def _scaled_mm_by_recipe(
    left: Tensor,
    right: Tensor,
    left_scales: list[Tensor],
    left_recipes: list[int],
    _left_swizzles: list[int],
    right_scales: list[Tensor],
    right_recipes: list[int],
    _right_swizzles: list[int],
    bias: Tensor | None,
    result_type: torch.dtype | None,
    *_options: Any,
) -> Tensor:
    if len(left_scales) != 1 or len(right_scales) != 1:
        raise NotImplementedError("softwarp does not support aten::_scaled_mm_v2 with two scales")
    # Scales of 128 x 128 blocks come with the inner axis first and padded, and the others with it
    # last.
    inner_blocks = math.ceil(left.size(1) / _SCALE_BLOCK)
    left_scale = left_scales[0]
    right_scale = right_scales[0]
    if left_recipes == [_BLOCKS_128X128]:
        left_scale = left_scale[:inner_blocks].t()
    if right_recipes == [_BLOCKS_128X128]:
        right_scale = right_scale[:inner_blocks]
    elif right_recipes == [_BLOCKS_1X128]:
        right_scale = right_scale.t()
    return _scaled_mm(left, right, left_scale, right_scale, bias, None, result_type)


@kernel("_scaled_grouped_mm")
def _scaled_grouped_mm(
    left: Tensor,
    right: Tensor,
    left_scale: Tensor,
    right_scale: Tensor,
    ends: Tensor | None = None,
    bias: Tensor | None = None,
    _result_scale: Tensor | None = None,
    result_type: torch.dtype | None = None,
    _fast_accumulation: bool = False,
) -> Tensor:
    """One product for each group, scaled by row and column. `ends` divides a 2D operand."""
    if bias is not None or result_type not in (None, torch.bfloat16):
        raise RuntimeError("Only bf16 output without a bias is supported for grouped gemm")
    if (ends is None) != (left.dim() == right.dim() == 3):
        raise RuntimeError("Have to provide offsets if there is a 2d matrix, and only then")
    if left.dim() == right.dim() == 2:
        assert ends is not None
        bounds = itertools.pairwise([0, *ends.tolist()])
        parts = [left[:, start:end].float() @ right[start:end].float() for start, end in bounds]
        scales = left_scale.view(len(ends), -1, 1) * right_scale.view(len(ends), 1, -1)
        return (torch.stack(parts) * scales).bfloat16()
    left = left.float() * left_scale[..., None]
    right = right.float() * right_scale[..., None, :]
    product: Tensor = aten._grouped_mm(left, right, ends)
    return product.bfloat16()


@kernel("_scaled_grouped_mm_v2")
def _scaled_grouped_mm_by_recipe(
    left: Tensor,
    right: Tensor,
    left_scales: list[Tensor],
    _left_recipes: list[int],
    _left_swizzles: list[int],
    right_scales: list[Tensor],
    _right_recipes: list[int],
    _right_swizzles: list[int],
    ends: Tensor | None = None,
    bias: Tensor | None = None,
    result_type: torch.dtype | None = None,
    *_options: Any,
) -> Tensor:
    if [scale.dtype for scale in left_scales + right_scales] != [torch.float32] * 2:
        raise NotImplementedError("softwarp supports aten::_scaled_grouped_mm_v2 only by row")
    scales = (left_scales[0], right_scales[0])
    return _scaled_grouped_mm(left, right, *scales, ends, bias, None, result_type)


@kernel("_convert_weight_to_int4pack")
def _pack_weights(nibbles: Tensor, inner_tiles: int) -> Tensor:
    """The shape is the GPU's. The order within it is private to `_weight_int4pack_mm`."""
    rows, row_bytes = nibbles.shape
    if (
        nibbles.dtype != torch.uint8
        or inner_tiles not in (2, 4, 8)
        or row_bytes % (8 * inner_tiles)
    ):
        raise RuntimeError("Expected uint8 weights whose rows hold whole groups of 2, 4 or 8 tiles")
    padded = torch.nn.functional.pad(nibbles, (0, 0, 0, -rows % 8)).contiguous()
    return padded.view(torch.int32).view(len(padded) // 8, -1, 32, inner_tiles // 2)


@kernel("_weight_int4pack_mm")
def _int4_product(x: Tensor, packed: Tensor, group_size: int, scales_and_zeros: Tensor) -> Tensor:
    if x.dtype != torch.bfloat16:
        raise RuntimeError(f"Expected bfloat16 activations, but got {x.dtype}")
    pairs = packed.view(torch.uint8).view(packed.size(0) * 8, -1)
    nibbles = torch.stack([pairs >> 4, pairs & 15], -1).view(len(pairs), -1, group_size)
    scales, zeros = scales_and_zeros.float().permute(2, 1, 0)[..., None]
    weights: Tensor = ((nibbles.float() - 8) * scales + zeros).bfloat16().flatten(1)
    return (x.float() @ weights.float().t()).bfloat16()


@kernel("_int_mm")
def _int8_product(left: Tensor, right: Tensor) -> Tensor:
    product: Tensor = aten._int_mm(left, right)
    if left.size(0) <= 16:
        raise RuntimeError(f"self.size(0) needs to be greater than 16, but got {left.size(0)}")
    if any(size == 0 or size % 8 for size in right.shape):
        raise RuntimeError(f"mat2's sizes need to be multiples of 8, but got {list(right.shape)}")
    return product
