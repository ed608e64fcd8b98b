"""The order of an operator among the kernels of a CUDA stream.

An operator waits for the work that its stream has, then runs on the calling thread. Later work of
that stream is submitted only after it returns.
"""

from __future__ import annotations

import ctypes
import functools
import time
from collections.abc import Callable

import torch

from softwarp import checking
from softwarp.pytorch import private

_CYCLES_PER_SECOND = 1.98e9

HostFunction = ctypes.CFUNCTYPE(None, ctypes.c_void_p)

_CAPTURE_MODE_RELAXED = 2


@functools.cache
def _runtime() -> ctypes.CDLL:
    """The CUDA runtime that PyTorch has loaded. A call of it lets go of the GIL."""
    assert torch.version.cuda is not None
    runtime = ctypes.CDLL(f"libcudart.so.{torch.version.cuda.partition('.')[0]}")
    runtime.cudaStreamSynchronize.argtypes = [ctypes.c_void_p]
    runtime.cudaLaunchHostFunc.argtypes = [ctypes.c_void_p, HostFunction, ctypes.c_void_p]
    return runtime


def synchronize(stream: int) -> None:
    """Waits for a raw stream of the current device, and raises the error of a failed kernel."""
    runtime = _runtime()
    # A GPU would not wait here, so another stream's capture must not forbid it.
    mode = ctypes.byref(ctypes.c_int(_CAPTURE_MODE_RELAXED))
    runtime.cudaThreadExchangeStreamCaptureMode(mode)
    status = runtime.cudaStreamSynchronize(stream)
    runtime.cudaThreadExchangeStreamCaptureMode(mode)
    if status:
        # A fault lasts, so PyTorch meets it too, and raises what it would on a GPU.
        torch.cuda.current_stream().synchronize()
        torch.cuda.check_error(status)


def synchronize_device(device: int) -> None:
    """Waits for the current stream of any device."""
    with torch.cuda.device(device):
        synchronize(private.current_raw_stream(device))


def sleep(cycles: int) -> None:
    """Lets some of an H100's clock cycles pass. Like any operator, it does so on the host."""
    if not private.is_capturing():
        with checking.in_place_of_gpu():
            synchronize_device(private.current_device())
        time.sleep(max(cycles, 0) / _CYCLES_PER_SECOND)


def add_host_function(stream: int, function: Callable[[], None]) -> object:
    """Adds a call to a raw stream. The caller keeps the result for as long as that may happen."""
    callback = HostFunction(lambda _: function())
    torch.cuda.check_error(_runtime().cudaLaunchHostFunc(stream, callback, None))
    return callback
