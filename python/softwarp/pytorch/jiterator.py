"""`torch.cuda.jiterator`, which makes an elementwise operator of a C++ function template.

PyTorch would ask NVRTC for machine code. This asks it for PTX, and launches that as any program
would, so the user's function runs on softwarp and under its checks.
"""

from __future__ import annotations

import ctypes
import functools
from typing import Any

import torch
from torch import Tensor

from softwarp.pytorch import private

_BLOCK = 128

_C_TYPES = {
    torch.bool: "bool",
    torch.uint8: "unsigned char",
    torch.int8: "signed char",
    torch.int16: "short",
    torch.int32: "int",
    torch.int64: "long long",
    torch.float32: "float",
    torch.float64: "double",
}

_KERNEL = """
typedef long long int64_t;
typedef int int32_t;
typedef unsigned int uint32_t;
typedef unsigned char uint8_t;
{function}
extern "C" __global__ void {name}_kernel(long long count, {parameters}) {{
    long long index = blockIdx.x * (long long)blockDim.x + threadIdx.x;
    if (index < count) {call};
}}
"""


def install() -> None:
    """Takes over the compiling and launching."""
    private.replace_jiterator(_run)


def _run(
    code: str,
    name: str,
    returns_by_reference: bool,
    output_count: int,
    inputs: tuple[Tensor, ...],
    numbers: dict[str, Any],
) -> Tensor | tuple[Tensor, ...]:
    devices = {tensor.device for tensor in inputs if tensor.is_cuda or tensor.dim()}
    if len(devices) != 1 or not any(tensor.is_cuda for tensor in inputs):
        raise RuntimeError("Expected all tensors to be on the same device, and that to be a GPU")
    device = devices.pop()
    result_type = _common_type(inputs)
    compute_type = torch.float32 if result_type in (torch.float16, torch.bfloat16) else result_type
    if compute_type not in _C_TYPES:
        raise NotImplementedError(f"softwarp does not support the jiterator on {result_type}")

    # Other operators do the broadcasting and the conversions, so the kernel sees flat arrays.
    broadcast: list[Tensor] = torch.ops.aten.broadcast_tensors(inputs)
    operands = [tensor.detach().to(device, compute_type).contiguous() for tensor in broadcast]
    outputs = [torch.empty_like(operands[0]) for _ in range(output_count)]
    scalars = [torch.tensor(number, device=device).to(compute_type) for number in numbers.values()]
    counts = (len(operands), len(scalars), output_count)
    source = _source(code, name, _C_TYPES[compute_type], counts, returns_by_reference)
    with torch.cuda.device(device):
        if operands[0].numel():
            _launch(_load(source, name, device.index), operands + scalars + outputs)
    results = tuple(output.to(result_type) for output in outputs)
    return results[0] if output_count == 1 else results


def _common_type(inputs: tuple[Tensor, ...]) -> torch.dtype:
    # Type promotion depends on the types alone, and on which tensors have axes.
    samples = [
        torch.empty([1] * min(each.dim(), 1), dtype=each.dtype, device="cpu") for each in inputs
    ]
    return functools.reduce(torch.mul, samples).dtype


def _source(
    code: str, name: str, c_type: str, counts: tuple[int, int, int], returns_by_reference: bool
) -> str:
    input_count, number_count, output_count = counts
    inputs = [f"input{position}[index]" for position in range(input_count)]
    numbers = [f"number{position}[0]" for position in range(number_count)]
    outputs = [f"output{position}[index]" for position in range(output_count)]
    arrays = [element.partition("[")[0] for element in inputs + numbers + outputs]
    if returns_by_reference:
        call = f"{name}<{c_type}>({', '.join(inputs + numbers + outputs)})"
    else:
        call = f"{outputs[0]} = {name}<{c_type}>({', '.join(inputs + numbers)})"
    parameters = ", ".join(f"{c_type}* {array}" for array in arrays)
    return _KERNEL.format(function=code, name=name, parameters=parameters, call=call)


def _compile(source: str, name: str) -> bytes:
    nvrtc = ctypes.CDLL(private.NVRTC_LOADER)
    program = ctypes.c_void_p()
    status = nvrtc.nvrtcCreateProgram(
        ctypes.byref(program), source.encode(), f"{name}.cu".encode(), 0, None, None
    )
    assert status == 0, f"nvrtcCreateProgram failed with {status}"

    def text_of(part: str) -> bytes:
        size = ctypes.c_size_t()
        getattr(nvrtc, f"nvrtcGet{part}Size")(program, ctypes.byref(size))
        text = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{part}")(program, text)
        return text.value

    major, minor = torch.cuda.get_device_capability()
    options = [f"-arch=compute_{major}{minor}".encode(), b"-default-device", b"-lineinfo"]
    try:
        if nvrtc.nvrtcCompileProgram(
            program, len(options), (ctypes.c_char_p * len(options))(*options)
        ):
            raise RuntimeError(f"{source}\n{text_of('ProgramLog').decode()}")
        return text_of("PTX")
    finally:
        nvrtc.nvrtcDestroyProgram(ctypes.byref(program))


@functools.cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


@functools.cache
def _load(source: str, name: str, _device: int) -> ctypes.c_void_p:
    """The kernel, in the context of the current device."""
    module = ctypes.c_void_p()
    kernel = ctypes.c_void_p()
    # The driver's codes for these errors are the runtime's too.
    check = torch.cuda.check_error
    check(_driver().cuModuleLoadData(ctypes.byref(module), _compile(source, name)))
    check(_driver().cuModuleGetFunction(ctypes.byref(kernel), module, f"{name}_kernel".encode()))
    return kernel


def _launch(kernel: ctypes.c_void_p, arrays: list[Tensor]) -> None:
    count = arrays[0].numel()
    values = [ctypes.c_uint64(value) for value in (count, *[array.data_ptr() for array in arrays])]
    arguments = (ctypes.c_void_p * len(values))(*[ctypes.addressof(value) for value in values])
    grid = (-(-count // _BLOCK), 1, 1)
    stream = ctypes.c_void_p(private.current_raw_stream(private.current_device()))
    status = _driver().cuLaunchKernel(kernel, *grid, _BLOCK, 1, 1, 0, stream, arguments, None)
    torch.cuda.check_error(status)
