"""The functions that softwarp's driver library has beside CUDA's. None starts the driver."""

from __future__ import annotations

import ctypes
import functools
import os
from collections.abc import Sequence
from typing import NamedTuple

import softwarp


class Elements(NamedTuple):
    """A strided array in memory. The strides count elements, as PyTorch's do."""

    address: int
    element_bytes: int
    sizes: Sequence[int]
    strides: Sequence[int]


@functools.cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL(str(softwarp.folder() / "libcuda.so.1"))
    library.softwarpRecover.restype = ctypes.c_char_p
    library.softwarpTakeFindings.restype = ctypes.c_char_p
    return library


def is_checking() -> bool:
    """Whether the environment asks for kernels to be checked."""
    return bool(_library().softwarpIsChecking())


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


def interrupt() -> None:
    """Stops all kernels, now and until `recover`. Any thread may call it."""
    _library().softwarpInterrupt()


def recover() -> str:
    """Waits for all work, and clears any fault. Gives those that no call has returned yet."""
    return bytes(_library().softwarpRecover()).decode()


def take_findings() -> str:
    """The text of the findings that have been made, or seen again, since the last call."""
    return bytes(_library().softwarpTakeFindings()).decode()


def report_autotune(kernel: str, message: str, file: str, line: int, text: str) -> None:
    """Adds a finding of the kind `autotune`, at a line that reads `text`."""
    _library().softwarpReportAutotune(
        kernel.encode(), message.encode(), os.fsencode(file), ctypes.c_uint32(line), text.encode()
    )
