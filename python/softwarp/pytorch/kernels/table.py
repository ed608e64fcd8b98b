"""The table of kernels that are written here, and what they share.

A kernel takes and gives CPU tensors, with the arguments of its operator's schema. That of a random
operator takes a `Philox` state first.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor

aten: Any = torch.ops.aten

HALF_TYPES = (torch.float16, torch.bfloat16)

_Function = TypeVar("_Function", bound=Callable[..., Any])

KERNELS: dict[str, Callable[..., Any]] = {}
"""By the name of an overload, such as `mm.dtype`, or of all that an operator has."""

_TYPE_NAMES = {
    torch.bool: "Bool",
    torch.uint8: "Byte",
    torch.int8: "Char",
    torch.int16: "Short",
    torch.int32: "Int",
    torch.int64: "Long",
    torch.float16: "Half",
    torch.bfloat16: "BFloat16",
    torch.float32: "Float",
    torch.float64: "Double",
    torch.complex32: "ComplexHalf",
    torch.complex64: "ComplexFloat",
    torch.complex128: "ComplexDouble",
}


def kernel(*names: str) -> Callable[[_Function], _Function]:
    """Makes a function the kernel of some operators. It serves their `out=` forms too."""

    def register(function: _Function) -> _Function:
        for name in names:
            assert name not in KERNELS, f"{name} has two kernels"
            KERNELS[name] = function
        return function

    return register


def type_name(dtype: torch.dtype) -> str:
    """What PyTorch's errors call a type."""
    return _TYPE_NAMES.get(dtype, str(dtype).removeprefix("torch.").capitalize())


def not_implemented_for(name: str, dtype: torch.dtype) -> NotImplementedError:
    """The error of a GPU's kernel that was not built for a type."""
    return NotImplementedError(f"\"{name}\" not implemented for '{type_name(dtype)}'")


def require_floating(name: str, tensor: Tensor) -> None:
    """Refuses all but the four ordinary floating types."""
    if tensor.dtype not in (*HALF_TYPES, torch.float32, torch.float64):
        raise not_implemented_for(name, tensor.dtype)


def require_same_type(first: Tensor, *others: Tensor | None) -> None:
    """Refuses tensors whose types differ."""
    for other in others:
        if other is not None and other.dtype != first.dtype:
            raise RuntimeError(
                f"expected scalar type {type_name(first.dtype)} but found {type_name(other.dtype)}"
            )


def compute_type(tensor: Tensor) -> torch.dtype:
    """The type in which a GPU's kernels compute on a tensor."""
    return torch.float32 if tensor.dtype in HALF_TYPES else tensor.dtype


def widen(tensor: Tensor) -> Tensor:
    """A tensor in its `compute_type`."""
    return tensor.to(compute_type(tensor))


def widen_optional(tensor: Tensor | None) -> Tensor | None:
    """As `widen`, for an argument that may be absent."""
    return None if tensor is None else widen(tensor)
