"""A libcuda and an OpenCL platform behind one interface."""

from __future__ import annotations

import os
import warnings
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from cuda import Gpu
from workload import Workload

NO_DISK_CACHES = {"CUDA_CACHE_DISABLE": "1", "POCL_KERNEL_CACHE": "0", "PYOPENCL_NO_CACHE": "1"}
PEER_SETTINGS = {"POCL_VECTORIZER_PREFER_VECTOR_WIDTH": "512"}
WITHOUT_AVX512 = {"CL_CONFIG_CPU_VECTORIZER_MODE": "16"}
SHORT_NAMES = {"Portable Computing Language": "pocl", "Intel(R) OpenCL": "intel"}


class Device(Protocol):
    def upload(self, data: np.ndarray) -> Any: ...
    def write(self, buffer: Any, data: np.ndarray) -> None: ...
    def read(self, buffer: Any, like: np.ndarray) -> np.ndarray: ...
    def compile(self, source: Path, workload: Workload, args: list[Any]) -> None: ...
    def launch(self) -> None:
        """Runs what was last compiled, to completion."""

    def release(self) -> None: ...


class Cuda:
    def __init__(self, library: str, settings: dict[str, str] | None = None) -> None:
        os.environ.update(NO_DISK_CACHES | (settings or {}))
        self._gpu = Gpu(library)

    def upload(self, data: np.ndarray) -> Any:
        return self._gpu.upload(data)

    def write(self, buffer: Any, data: np.ndarray) -> None:
        buffer.write(data)

    def read(self, buffer: Any, like: np.ndarray) -> np.ndarray:
        return buffer.read()

    def compile(self, source: Path, workload: Workload, args: list[Any]) -> None:
        module = self._gpu.load(source.with_suffix(".ptx").read_bytes())
        self._launch = (self._gpu.function(module, source.stem), workload.grid, workload.block, args)

    def launch(self) -> None:
        self._gpu.launch(*self._launch)

    def release(self) -> None:
        self._gpu.release()


class OpenCl:
    def __init__(self, name: str) -> None:
        self._cl = cl = _pyopencl()
        self._context = cl.Context([_cpu_devices()[name]])
        self._queue = cl.CommandQueue(self._context)
        self._buffers: list[Any] = []

    def upload(self, data: np.ndarray) -> Any:
        buffer = self._cl.Buffer(self._context, self._cl.mem_flags.READ_WRITE, data.nbytes)
        self._buffers.append(buffer)
        self.write(buffer, data)
        return buffer

    def write(self, buffer: Any, data: np.ndarray) -> None:
        self._cl.enqueue_copy(self._queue, buffer, np.ascontiguousarray(data))

    def read(self, buffer: Any, like: np.ndarray) -> np.ndarray:
        out = np.empty(like.shape, like.dtype)
        self._cl.enqueue_copy(self._queue, out, buffer)
        return out

    def compile(self, source: Path, workload: Workload, args: list[Any]) -> None:
        (gx, gy), (bx, by) = workload.grid, workload.block
        header = Path(__file__).with_name("portable.h").read_text()
        text = source.read_text().replace('#include "portable.h"', header)
        program = self._cl.Program(self._context, text).build()
        kernel = self._cl.Kernel(program, source.stem)
        kernel.set_args(*args)
        dimensions = 1 if gy * by == 1 else 2
        self._launch = (kernel, (gx * bx, gy * by)[:dimensions], (bx, by)[:dimensions])

    def launch(self) -> None:
        self._cl.enqueue_nd_range_kernel(self._queue, *self._launch)
        self._queue.finish()

    def release(self) -> None:
        while self._buffers:
            self._buffers.pop().release()


def peer_versions() -> dict[str, str]:
    """The OpenCL CPU platforms present. This starts their threads, so do not fork afterwards."""
    try:
        devices = _cpu_devices()
    except ImportError:
        return {}
    return {name: f"{device.name}, {device.driver_version}" for name, device in devices.items()}


def _cpu_devices() -> dict[str, Any]:
    cl = _pyopencl()
    try:
        platforms = cl.get_platforms()
    except cl.LogicError:  # How the loader says that there are none.
        return {}
    return {
        SHORT_NAMES.get(platform.name, platform.name): device
        for platform in platforms
        for device in platform.get_devices()
        if device.type & cl.device_type.CPU
    }


def _pyopencl() -> Any:
    for_this_cpu = {} if "avx512f" in Path("/proc/cpuinfo").read_text() else WITHOUT_AVX512
    for name, value in (NO_DISK_CACHES | PEER_SETTINGS | for_this_cpu).items():
        os.environ.setdefault(name, value)
    import pyopencl

    warnings.simplefilter("ignore", pyopencl.CompilerWarning)
    return pyopencl
