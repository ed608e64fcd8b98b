"""A program that wants a GPU: it runs ../saxpy.ptx through NVIDIA's driver API, with only the standard library."""

import sys
from ctypes import CDLL, addressof, byref, c_float, c_int, c_size_t, c_uint64, c_void_p, sizeof
from pathlib import Path

COUNT = 1000
BLOCK = 256
Vector = c_float * COUNT

cuda = CDLL("libcuda.so.1")


def call(name: str, *arguments: object) -> None:
    if status := cuda[name](*arguments):
        sys.exit(f"error: {name} returned {status}")


def upload(values: list[float]) -> c_uint64:
    address = c_uint64()
    call("cuMemAlloc_v2", byref(address), c_size_t(sizeof(Vector)))
    call("cuMemcpyHtoD_v2", address, Vector(*values), c_size_t(sizeof(Vector)))
    return address


context, module, kernel = c_void_p(), c_void_p(), c_void_p()
call("cuInit", 0)
call("cuDevicePrimaryCtxRetain", byref(context), 0)
call("cuCtxSetCurrent", context)
call("cuModuleLoad", byref(module), bytes(Path(__file__).parent / "../saxpy.ptx"))
call("cuModuleGetFunction", byref(kernel), module, b"saxpy")

x, y = upload(list(range(COUNT))), upload([1.0] * COUNT)
count, factor = c_int(COUNT), c_float(2.5)
pointers = (c_void_p * 4)(addressof(count), addressof(factor), addressof(x), addressof(y))
call("cuLaunchKernel", kernel, -(-COUNT // BLOCK), 1, 1, BLOCK, 1, 1, 0, None, pointers, None)

result = Vector()
call("cuMemcpyDtoH_v2", result, y, c_size_t(sizeof(Vector)))
print(*result[:4], "...", result[COUNT - 1])
