"""The functions that softwarp's driver library has beside CUDA's. None starts the driver."""

from __future__ import annotations

import ctypes
import functools
import os
from collections.abc import Sequence
from typing import NamedTuple


class Elements(NamedTuple):
    """A strided array in memory. The strides count elements, as PyTorch's do."""

    address: int
    element_bytes: int
    sizes: Sequence[int]
    strides: Sequence[int]


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL(os.path.join(os.environ["SOFTWARP_LIBRARIES"], "libcuda.so.1"))


def is_checking() -> bool:
    """Whether the environment asks for kernels to be checked."""
    library = _library()
    return hasattr(library, "softwarpIsChecking") and bool(library.softwarpIsChecking())


def declare_access(name: str, stream: int, elements: Elements, *, is_write: bool) -> None:
    """Tells the checker that the host has read or written `elements` on behalf of a stream."""
    rank = len(elements.sizes)
    _library().softwarpDeclareAccess(
        name.encode(),
        ctypes.c_uint64(stream),
        ctypes.c_uint64(elements.address),
        ctypes.c_uint64(elements.element_bytes),
        ctypes.c_uint32(rank),
        (ctypes.c_uint64 * rank)(*elements.sizes),
        (ctypes.c_uint64 * rank)(*elements.strides),
        ctypes.c_int(is_write),
    )
