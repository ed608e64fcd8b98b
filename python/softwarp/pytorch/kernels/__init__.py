"""The choice of what computes an operator: PyTorch's CPU kernel, or one that is written here."""

from __future__ import annotations

import functools
import importlib
import inspect
import warnings
from typing import Any

from torch import Tensor

from softwarp.pytorch import private
from softwarp.pytorch.call import Compute
from softwarp.pytorch.kernels import precision, refusals
from softwarp.pytorch.kernels.table import KERNELS
from softwarp.pytorch.signature import Signature
from softwarp.pytorch.tensors import tensors_in

_MODULES = """
    kernels.attention.cudnn kernels.attention.efficient kernels.attention.flash kernels.batch_norm
    kernels.conventions kernels.convolution kernels.integers kernels.linalg kernels.normalization
    kernels.products kernels.recurrent random.elementwise random.layers random.rejection
    random.sampling
    """.split()
"""The modules that fill the table."""


@functools.cache
def _table() -> dict[str, Compute]:
    for module in _MODULES:
        importlib.import_module(f"softwarp.pytorch.{module}")
    return KERNELS


def dense_kernel(signature: Signature) -> Compute:
    """What computes an operator on ordinary tensors."""
    own = _table().get(signature.short_name) or _table().get(signature.packet)
    if own is not None:
        compute = _with_outputs(signature, own)
    elif private.can_dispatch(signature.name, "CPU") and not signature.is_random:
        compute = precision.as_on_a_gpu(signature)
    else:
        raise NotImplementedError(
            f"softwarp does not support {signature.name} on CUDA tensors: PyTorch has it only as "
            "GPU machine code. Skip the test here, or compute the same with other operators."
        )
    return refusals.guarded(signature, compute)


def sparse_or_nested_kernel(signature: Signature) -> Compute:
    """What computes an operator on sparse or nested tensors."""
    return precision.as_on_a_gpu(signature)


def _with_outputs(signature: Signature, compute: Compute) -> Compute:
    """Makes an `out=` form of a kernel that gives fresh results."""
    if all(name in inspect.signature(compute).parameters for name in signature.outputs):
        return compute

    def compute_into(*args: Any, **kwargs: Any) -> Tensor | tuple[Tensor, ...]:
        outputs = tuple(kwargs.pop(name) for name in signature.outputs)
        results = tensors_in(compute(*args, **kwargs))
        for output, result in zip(outputs, results, strict=True):
            _store(result, output)
        return outputs[0] if len(outputs) == 1 else outputs

    return compute_into


def _store(result: Tensor, output: Tensor) -> None:
    if output.dtype != result.dtype:
        raise RuntimeError(
            f"Expected out tensor to have dtype {result.dtype}, but got {output.dtype} instead"
        )
    if output.shape != result.shape:
        old_shape = list(output.shape)
        had_elements = output.numel() > 0
        output.resize_(result.shape)
        if had_elements:
            warnings.warn(
                f"An output with one or more elements was resized since it had shape {old_shape}, "
                f"which does not match the required output shape {list(result.shape)}.",
                stacklevel=1,
            )
    output.copy_(result)
