"""The functions that softwarp's driver library has beside CUDA's. None starts the driver."""

from __future__ import annotations

import ctypes
import functools
import os
from collections.abc import Sequence

import softwarp


@functools.cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL(str(softwarp.folder() / "libcuda.so.1"))
    library.softwarpRecover.restype = ctypes.c_char_p
    library.softwarpTakeFindings.restype = ctypes.c_char_p
    library.softwarpOpenMemory.restype = ctypes.c_uint64
    library.softwarpHideWaits.restype = ctypes.c_uint64
    return library


def is_checking() -> bool:
    """Whether the environment asks for kernels to be checked."""
    return bool(_library().softwarpIsChecking())


def mark_written(
    address: int, element_bytes: int, sizes: Sequence[int], strides: Sequence[int]
) -> None:
    """Tells the checker that the host has written an array, whose strides count elements."""
    axes = ctypes.c_uint64 * len(sizes)
    _library().softwarpMarkWritten(
        ctypes.c_uint64(address),
        ctypes.c_uint64(element_bytes),
        ctypes.c_size_t(len(sizes)),
        axes(*sizes),
        axes(*strides),
    )


def declare_operator(name: str, stream: int, words: Sequence[int]) -> None:
    """Tells the checker of an operator that has just run. `words` describes its arrays."""
    _library().softwarpDeclareOperator(
        name.encode(),
        ctypes.c_uint64(stream),
        ctypes.c_size_t(len(words)),
        (ctypes.c_uint64 * len(words))(*words),
    )


def forget_accesses(address: int, size: int) -> None:
    """Has the checker forget the operations that have touched a range."""
    _library().softwarpForgetAccesses(ctypes.c_uint64(address), ctypes.c_uint64(size))


def note_tensors_are_freed() -> None:
    """Tells the checker that a GPU would not call `cudaFree`, so its wait orders nothing."""
    _library().softwarpFreesTensors()


def open_memory() -> int:
    """Lets the host touch device memory, until the result is given to `close_memory`."""
    return int(_library().softwarpOpenMemory())


def close_memory(token: int) -> None:
    """Undoes `open_memory`, on any thread."""
    _library().softwarpCloseMemory(ctypes.c_uint64(token))


def hide_waits() -> int:
    """Has this thread's waits order nothing, until it gives the result to `show_waits`."""
    return int(_library().softwarpHideWaits())


def show_waits(token: int) -> None:
    """Undoes `hide_waits`."""
    _library().softwarpShowWaits(ctypes.c_uint64(token))


def set_caller(file: bytes, line: int, function: str) -> None:
    """Has this thread's calls count as made at a line, or with line 0, from where they are."""
    _library().softwarpSetCaller(file, ctypes.c_uint32(line), function.encode())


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
