"""Calls through the C ABI, on whichever libraries the loader finds: softwarp's or NVIDIA's."""

import ctypes

import numpy as np
import pytest

TYPES = {"S": np.float32, "D": np.float64, "C": np.complex64, "Z": np.complex128}
# cudaDataType, and the compute types.
R32F, R64F, R16F, R8I, R32I, R16BF, E4M3 = 0, 1, 2, 3, 10, 14, 28
COMPUTE_16F, COMPUTE_32F, COMPUTE_64F, COMPUTE_32I = 64, 68, 70, 72
generator = np.random.default_rng(1)


def argument(value):
    """An integer takes a whole register or stack slot, whatever its width."""
    if isinstance(value, np.ndarray):
        return ctypes.c_void_p(value.ctypes.data)
    return ctypes.c_int64(int(value)) if isinstance(value, int | Array) else value


class Library:
    """`library.name(...)` must succeed, and `library.status("name", ...)` gives the code."""

    def __init__(self, soname, prefix):
        self.file = ctypes.CDLL(soname)
        self.prefix = prefix

    def status(self, name, *arguments):
        return getattr(self.file, self.prefix + name)(*map(argument, arguments))

    def __getattr__(self, name):
        if name.startswith(("_", "pytest")):
            raise AttributeError(name)

        def call(*arguments):
            status = self.status(name, *arguments)
            assert status == 0, f"{self.prefix}{name} gave {status}"

        return call

    def make(self, name, *arguments):
        """What a function stores through its first argument."""
        made = np.zeros(1, np.int64)
        getattr(self, name)(made, *arguments)
        return int(made[0])


cuda = Library("libcudart.so.13", "cuda")
blas = Library("libcublas.so.13", "cublas")
IS_SOFTWARP = hasattr(ctypes.CDLL("libcuda.so.1"), "softwarpIsChecking")
only_softwarp = pytest.mark.skipif(not IS_SOFTWARP, reason="a GPU does not check this")


class Array:
    """A copy of an array in device memory, in column-major order."""

    def __init__(self, values):
        self.host = np.array(values, order="F")
        self.address = cuda.make("Malloc", max(self.host.nbytes, 1))
        cuda.Memcpy(self.address, self.host, self.host.nbytes, 1)
        cuda.DeviceSynchronize()

    def __int__(self):
        return self.address

    def get(self):
        values = np.empty_like(self.host)
        cuda.DeviceSynchronize()
        cuda.Memcpy(values, self.address, values.nbytes, 2)
        return values


def pointers(arrays):
    return Array(np.array([int(array) for array in arrays]))


def random(dtype, *shape):
    values = generator.uniform(-1, 1, shape)
    if np.issubdtype(dtype, np.complexfloating):
        values = values + 1j * generator.uniform(-1, 1, shape)
    return np.asarray(values, dtype)


def padded(matrix):
    """The matrix on the device with three more rows, which hold NaN, and its leading dimension."""
    whole = np.vstack([matrix, np.full((3, matrix.shape[1]), np.nan, matrix.dtype)])
    return Array(whole), len(whole)


def close(found, expected, epsilon=None):
    """Equal but for rounding. A NaN must be where one is expected."""
    epsilon = epsilon or 100 * np.finfo(found.dtype).eps
    scale = max(np.nanmax(np.abs(expected)), 1)
    np.testing.assert_allclose(found, expected, rtol=0, atol=float(epsilon * scale))


def to_bf16(values):
    return (np.float32(values).view(np.uint32) >> 16).astype(np.uint16)


def from_bf16(bits):
    return (bits.astype(np.uint32) << 16).view(np.float32)


def replay(stream, submit, launches):
    """Captures what `submit` does, and launches the graph."""
    graph = np.zeros(1, np.int64)
    cuda.StreamBeginCapture(stream, 2)
    submit()
    cuda.StreamEndCapture(stream, graph)
    executable = cuda.make("GraphInstantiate", int(graph[0]), 0)
    for _ in range(launches):
        cuda.GraphLaunch(executable, stream)
