"""Half precision as a GPU has it: the work is done in `f32`, and the result rounded once."""

from __future__ import annotations

import functools
import re
from typing import Any

import torch
from torch import Tensor

from softwarp.pytorch.call import Compute, HostArguments
from softwarp.pytorch.kernels.table import HALF_TYPES
from softwarp.pytorch.signature import Args, Kwargs, Signature
from softwarp.pytorch.tensors import map_tensors, tensors_in

_ALWAYS_WIDENED = frozenset(
    """
    mm addmm addmm_ _addmm_activation bmm baddbmm baddbmm_ addbmm addbmm_ addmv addmv_ dot vdot
    embedding_dense_backward native_group_norm_backward nll_loss_forward
    nll_loss2d_forward prod cumprod cumprod_ _fft_r2c _fft_c2c _fft_c2r sparse_sampled_addmm
    """.split()
)
"""A CPU is up to 50 times slower at these in half precision, rounds at each step, or lacks them."""

_TAKES_WIDE_NUMBERS = frozenset(
    {"add.Tensor", "add_.Tensor", "add.out", "sub.Tensor", "sub_.Tensor", "sub.out"}
)
"""On a CPU these round a number to the tensor's type first."""

_NEVER_WIDENED = re.compile(
    r"_?(linalg_|cholesky|geqrf|ormqr|triangular_solve|special_|cdist_|pdist_|ctc_loss)"
)
"""A GPU lacks these in half precision too."""

_LACKS_HALF = re.compile(r"not implemented for '(Half|BFloat16|ComplexHalf)'")

_COMPLEX_OF = {torch.float16: torch.complex32}
"""The complex results of `bfloat16` stay wide."""
_REAL_OF = {complex_type: real for real, complex_type in _COMPLEX_OF.items()}
_WIDE = dict.fromkeys(HALF_TYPES, torch.float32) | dict.fromkeys(_REAL_OF, torch.complex64)


def as_on_a_gpu(signature: Signature) -> Compute:
    """An operator's CPU kernel, widened where it must be."""
    if signature.packet in _ALWAYS_WIDENED:
        return functools.partial(_widen_if_all_half, signature)
    if signature.short_name in _TAKES_WIDE_NUMBERS:
        return functools.partial(_widen_beside_number, signature)
    if _NEVER_WIDENED.match(signature.packet):
        return signature.operator
    return functools.partial(_widen_if_lacking, signature)


def _widen_if_all_half(signature: Signature, /, *args: Any, **kwargs: Any) -> Any:
    """Runs a CPU kernel, in `f32` if all its floating tensors have one half-precision type."""
    if args[0].dtype not in _WIDE:
        return signature.operator(*args, **kwargs)
    # A mixture goes to the CPU's kernel as it is, to be refused.
    types = {_REAL_OF.get(dtype, dtype) for dtype in _floating_types(args, kwargs)}
    if len(types) == 1 and types <= set(HALF_TYPES):
        return _in_single_precision(signature, types.pop(), args, kwargs)
    return signature.operator(*args, **kwargs)


def _widen_beside_number(signature: Signature, x: Any, other: Any, /, **kwargs: Any) -> Any:
    if type(other) not in (int, float) or not isinstance(x, Tensor) or x.dtype not in HALF_TYPES:
        return signature.operator(x, other, **kwargs)
    if signature.outputs:
        return _widen_if_all_half(signature, x, other, **kwargs)
    result = signature.operator(x.float(), other, **kwargs)
    return x.copy_(result) if signature.packet.endswith("_") else result.to(x.dtype)


def _widen_if_lacking(signature: Signature, /, *args: Any, **kwargs: Any) -> Any:
    try:
        return signature.operator(*args, **kwargs)
    except RuntimeError as error:
        narrow = [dtype for dtype in _floating_types(args, kwargs) if dtype in _WIDE]
        if not narrow or not _LACKS_HALF.search(str(error)):
            raise
    return _in_single_precision(signature, _REAL_OF.get(narrow[0], narrow[0]), args, kwargs)


def _floating_types(args: Args, kwargs: Kwargs) -> list[torch.dtype]:
    types = [tensor.dtype for tensor in tensors_in([*args, *kwargs.values()])]
    if kwargs.get("dtype") is not None:
        types.append(kwargs["dtype"])
    return [dtype for dtype in types if dtype.is_floating_point or dtype.is_complex]


def _in_single_precision(
    signature: Signature, half: torch.dtype, args: Args, kwargs: Kwargs
) -> Any:
    wide = HostArguments(lambda tensor: tensor.to(_WIDE.get(tensor.dtype)), args, kwargs)
    if kwargs.get("dtype") in _WIDE:
        wide.kwargs["dtype"] = _WIDE[kwargs["dtype"]]
    result = signature.operator(*wide.args, **wide.kwargs)

    written = {id(wide.stand_in(tensor)): tensor for tensor in signature.written(args, kwargs)}
    for tensor in written.values():
        computed = wide.stand_in(tensor)
        if computed is not tensor:
            if tensor.shape != computed.shape:
                tensor.resize_(computed.shape)
            tensor.copy_(computed)

    narrow = {torch.float32: half, torch.complex64: _COMPLEX_OF.get(half)}

    def round_result(tensor: Tensor) -> Tensor:
        argument = written.get(id(tensor))
        return tensor.to(narrow.get(tensor.dtype)) if argument is None else argument

    return map_tensors(round_result, result)
