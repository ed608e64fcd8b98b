"""A thin ctypes client of the CUDA driver API, for NVIDIA's libcuda or a stand-in for it."""

from __future__ import annotations

import ctypes as C
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

JIT_ERROR_LOG_BUFFER, JIT_ERROR_LOG_BUFFER_SIZE = 5, 6
FUNC_MAX_DYNAMIC_SHARED_BYTES = 8


class CudaError(RuntimeError):
    def __init__(self, call: str, code: int, log: str = "") -> None:
        super().__init__(f"{call} returned {code} {log}".strip())
        self.code = code


@dataclass
class Buffer:
    """A device allocation that remembers the array it was made from."""

    gpu: Gpu
    address: int
    dtype: np.dtype
    shape: tuple[int, ...]

    def read(self) -> np.ndarray:
        out = np.empty(self.shape, self.dtype)
        self.gpu.call("cuMemcpyDtoH_v2", C.c_void_p(out.ctypes.data), C.c_uint64(self.address), C.c_size_t(out.nbytes))
        return out

    def write(self, data: np.ndarray) -> None:
        data = np.ascontiguousarray(data)
        self.gpu.call("cuMemcpyHtoD_v2", C.c_uint64(self.address), C.c_void_p(data.ctypes.data), C.c_size_t(data.nbytes))


class Gpu:
    """Device 0's primary context."""

    def __init__(self, library: str) -> None:
        self.lib = C.CDLL(library)
        self.call("cuInit", 0)
        self.context = C.c_void_p()
        self.call("cuDevicePrimaryCtxRetain", C.byref(self.context), 0)
        self.call("cuCtxSetCurrent", self.context)
        self._buffers: list[int] = []
        self._modules: list[C.c_void_p] = []

    def status(self, name: str, *args: object) -> int:
        """Calls a driver function and returns its CUresult."""
        return getattr(self.lib, name)(*args)

    def call(self, name: str, *args: object) -> None:
        if code := self.status(name, *args):
            raise CudaError(name, code)

    def load(self, ptx: str | bytes) -> C.c_void_p:
        image = ptx.encode() if isinstance(ptx, str) else ptx
        module, log = C.c_void_p(), C.create_string_buffer(4096)
        keys = (C.c_int * 2)(JIT_ERROR_LOG_BUFFER, JIT_ERROR_LOG_BUFFER_SIZE)
        values = (C.c_void_p * 2)(C.addressof(log), len(log))
        if code := self.status("cuModuleLoadDataEx", C.byref(module), image + b"\0", 2, keys, values):
            raise CudaError("cuModuleLoadDataEx", code, log.value.decode(errors="replace"))
        self._modules.append(module)
        return module

    def function(self, module: C.c_void_p, name: str) -> C.c_void_p:
        function = C.c_void_p()
        self.call("cuModuleGetFunction", C.byref(function), module, name.encode())
        return function

    def upload(self, data: np.ndarray) -> Buffer:
        address = C.c_uint64()
        self.call("cuMemAlloc_v2", C.byref(address), C.c_size_t(data.nbytes))
        self._buffers.append(address.value)
        buffer = Buffer(self, address.value, data.dtype, data.shape)
        buffer.write(data)
        return buffer

    def output(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> Buffer:
        """A buffer filled with 0xCD bytes, so that an element nothing wrote shows."""
        data: np.ndarray = np.empty(shape, dtype)
        data.view(np.uint8)[...] = 0xCD
        return self.upload(data)

    def launch(
        self,
        function: C.c_void_p,
        grid: int | Sequence[int],
        block: int | Sequence[int],
        args: Sequence[Buffer | np.generic | np.ndarray],
        shared: int = 0,
        wait: bool = True,
    ) -> None:
        """Arguments are buffers, numpy scalars, or arrays passed by value."""
        values = [np.array(a.address, np.uint64) if isinstance(a, Buffer) else np.array(a) for a in args]
        params = (C.c_void_p * len(values))(*(v.ctypes.data for v in values))
        if shared > 48 * 1024:
            self.call("cuFuncSetAttribute", function, FUNC_MAX_DYNAMIC_SHARED_BYTES, shared)
        self.call("cuLaunchKernel", function, *_dim3(grid), *_dim3(block), shared, None, params, None)
        if wait:
            self.call("cuCtxSynchronize")

    def release(self) -> None:
        """Frees what `upload`, `output` and `load` made."""
        while self._buffers:
            self.call("cuMemFree_v2", C.c_uint64(self._buffers.pop()))
        while self._modules:
            self.call("cuModuleUnload", self._modules.pop())


def _dim3(size: int | Sequence[int]) -> tuple[int, ...]:
    return (*((size,) if isinstance(size, int) else size), 1, 1)[:3]
