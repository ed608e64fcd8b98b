"""What a CPU's kernels accept and a GPU's do not. Code that passes here should run there."""

from __future__ import annotations

from typing import Any

import torch

from softwarp.pytorch.call import Compute
from softwarp.pytorch.kernels.table import HALF_TYPES, not_implemented_for
from softwarp.pytorch.signature import Signature
from softwarp.pytorch.tensors import tensors_in

_INTEGERS = frozenset({torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64})

_MISSING_TYPES = [
    ("addmm_cuda", "mm addmm addmm_ _addmm_activation addbmm addbmm_", _INTEGERS),
    ("baddbmm_cuda", "bmm baddbmm baddbmm_", _INTEGERS),
    ("addmv_impl_cuda", "addmv addmv_", _INTEGERS),
    ("dot", "dot vdot", _INTEGERS),
    ("convolution_cuda", "convolution _convolution", _INTEGERS),
    ("avg_pool_cuda", "avg_pool2d avg_pool3d", _INTEGERS),
    ("max_pool_cuda", "max_pool2d_with_indices max_pool3d_with_indices", _INTEGERS),
    ("upsample_cuda", "upsample_bilinear2d upsample_bicubic2d", _INTEGERS),
    ("upsample_cuda", "_upsample_bilinear2d_aa _upsample_bicubic2d_aa", _INTEGERS),
    ("igamma_cuda", "igamma igamma_ igammac igammac_", frozenset(HALF_TYPES)),
    ("histc", "histc", frozenset(HALF_TYPES)),
]
"""The name in PyTorch's error, the operators, and the types of a first argument that they lack."""

_MISSING_BY_OPERATOR = {
    packet: (name, types) for name, packets, types in _MISSING_TYPES for packet in packets.split()
}


def guarded(signature: Signature, compute: Compute) -> Compute:
    """A kernel that first refuses what the GPU's would."""
    if signature.packet.startswith("_fft_"):
        return _guard_fft(compute)
    if signature.packet not in _MISSING_BY_OPERATOR:
        return compute
    name, missing = _MISSING_BY_OPERATOR[signature.packet]

    def checked(*args: Any, **kwargs: Any) -> Any:
        first = tensors_in(args)[0]
        if first.dtype in missing:
            raise not_implemented_for(name, first.dtype)
        return compute(*args, **kwargs)

    return checked


def _guard_fft(compute: Compute) -> Compute:
    def checked(x: torch.Tensor, axes: list[int], scaling: int, option: int, **kwargs: Any) -> Any:
        sizes = [x.size(axis) for axis in axes]
        # Only the transform from complex to real has a number here: the length of its result.
        if not isinstance(option, bool):
            sizes[-1] = option
        is_half = x.dtype in (torch.float16, torch.complex32)
        if is_half and any(size & (size - 1) for size in sizes):
            raise RuntimeError(
                "cuFFT only supports dimensions whose sizes are powers of two when computing in "
                f"half precision, but got a signal size of{sizes}"
            )
        return compute(x, axes, scaling, option, **kwargs)

    return checked
