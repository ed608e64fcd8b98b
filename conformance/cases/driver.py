"""What the driver API can be seen to do. An output that is a single number is a CUresult, unless named otherwise."""

from __future__ import annotations

import ctypes as C
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from case import Case, Outputs, Random
from cases._programs import PROGRAMS, kernel, ptx, words
from cases._structs import DEVICE, HOST, Copy2D, Copy3D
from cuda import Buffer, Gpu

Pointer = C.c_void_p
Size = C.c_size_t
Address = C.c_uint64
Triple = tuple[int, int, int]

NON_BLOCKING, DISABLE_TIMING, DEVICE_MAP, INPUT_PTX = 1, 2, 2, 1
MAX_THREADS, STATIC_SHARED, MAX_DYNAMIC_SHARED = 0, 1, 8
MEMORY_TYPE, RANGE_START, RANGE_SIZE = 2, 11, 12
HEADER = b".version 7.8\n.target sm_80\n.address_size 64\n"


def made(gpu: Gpu, call: str, *args: object, kind: type = Pointer) -> Any:
    """The value that a call returns through its first argument."""
    value = kind()
    gpu.call(call, C.byref(value), *args)
    return value


def start(
    gpu: Gpu, function: Pointer, *args: C._SimpleCData, grid: Triple = (1, 1, 1), block: Triple = (64, 1, 1), shared: int = 0,
    stream: Pointer | None = None,
) -> int:  # fmt: skip
    params = (Pointer * len(args))(*map(C.addressof, args))
    return gpu.status("cuLaunchKernel", function, *grid, *block, shared, stream, params, None)


def at(buffer: Buffer, offset: int = 0) -> Address:
    return Address(buffer.address + offset)


def host(array: np.ndarray) -> Pointer:
    return Pointer(array.ctypes.data)


def stepped(gpu: Gpu, random: Random, function: Pointer) -> np.ndarray:
    """Runs a kernel that changes 64 words in place."""
    data = gpu.upload(words(random, 64))
    gpu.launch(function, 1, 64, [data, np.uint32(5)])
    return data.read()


def launch_dimensions(gpu: Gpu, random: Random) -> Outputs:
    data = gpu.upload(words(random, 1024))
    step = partial(start, gpu, kernel(gpu, "simple", "step"), at(data), C.c_uint(1))
    grids = [(0, 1, 1), (1, 1, 0), (1, 65536, 1), (1, 1, 65536), (2**31, 1, 1)]
    blocks = [(0, 1, 1), (1025, 1, 1), (32, 33, 1), (1, 1, 65), (1024, 1, 1)]
    seen = {f"grid {grid}": step(grid=grid) for grid in grids} | {f"block {block}": step(block=block) for block in blocks}
    seen["over launch bounds"] = start(gpu, kernel(gpu, "simple", "bounded"), at(data), block=(65, 1, 1))
    return seen | {"afterwards": gpu.status("cuCtxSynchronize"), "data": data.read()}


def shared_limits(gpu: Gpu, random: Random) -> Outputs:
    """The kernel has 1 KB of static shared memory."""
    function, data = kernel(gpu, "simple", "bounded"), gpu.upload(words(random, 64))
    run = partial(start, gpu, function, at(data))
    return {
        "47 KB": run(shared=47 << 10),
        "one byte more": run(shared=(47 << 10) + 1),
        "opt in to 16 MB": gpu.status("cuFuncSetAttribute", function, MAX_DYNAMIC_SHARED, 16 << 20),
        "opt in to 60 KB": gpu.status("cuFuncSetAttribute", function, MAX_DYNAMIC_SHARED, 60 << 10),
        "60 KB": run(shared=60 << 10),
        "61 KB": run(shared=61 << 10),
        "afterwards": gpu.status("cuCtxSynchronize"),
    }


def function_attributes(gpu: Gpu, random: Random) -> Outputs:
    function, mixed = kernel(gpu, "simple", "bounded"), kernel(gpu, "simple", "mixed")
    asked = (MAX_THREADS, STATIC_SHARED, MAX_DYNAMIC_SHARED)
    attributes = [made(gpu, "cuFuncGetAttribute", a, function, kind=C.c_int).value for a in asked]
    seen, offset, size = {"attributes": np.array(attributes)}, Size(), Size()
    for index in range(6):
        gpu.call("cuFuncGetParamInfo", mixed, Size(index), C.byref(offset), C.byref(size))
        seen[f"offset and size {index}"] = np.array([offset.value, size.value])
    return seen | {"past the last": gpu.status("cuFuncGetParamInfo", mixed, Size(6), C.byref(offset), C.byref(size))}


def missing_names(gpu: Gpu, random: Random) -> Outputs:
    module, found = gpu.load(ptx("simple")), C.byref(Pointer())
    return {
        "function": gpu.status("cuModuleGetFunction", found, module, b"absent"),
        "variable as function": gpu.status("cuModuleGetFunction", found, module, b"launches"),
        "variable": gpu.status("cuModuleGetGlobal_v2", found, None, module, b"absent"),
        "file": gpu.status("cuModuleLoad", found, bytes(PROGRAMS / "absent.ptx")),
        "device": gpu.status("cuDeviceGet", found, 1000),
    }


def invalid_ptx(gpu: Gpu, random: Random) -> Outputs:
    def entry(body: bytes) -> bytes:
        return HEADER + b".visible .entry k() { .reg .b32 %r; .reg .b64 %d; " + body + b" ret; }"

    images = {
        "not PTX": b"plain words and nothing else",
        "cut short": entry(b"")[:-3],
        "unknown instruction": entry(b"frobnicate.u32 %r;"),
        "undeclared register": entry(b"mov.u32 %q, 1;"),
        "wrong operand size": entry(b"add.u32 %r, %d, 1;"),
        "missing label": entry(b"bra NOWHERE;"),
        "future version": entry(b"").replace(b"7.8", b"99.0"),
        "unresolved call": HEADER + b".extern .func absent();\n.visible .entry k() { call absent; ret; }",
    }
    seen = {name: gpu.status("cuModuleLoadData", C.byref(Pointer()), image) for name, image in images.items()}
    return seen | {"afterwards": stepped(gpu, random, kernel(gpu, "simple", "step"))}


def error_names(gpu: Gpu, random: Random) -> Outputs:
    names, name = b"", C.c_char_p()
    for code in (0, 1, 2, 200, 201, 218, 400, 500, 600, 700, 701, 710, 716, 719, 801):
        gpu.call("cuGetErrorName", code, C.byref(name))
        names += (name.value or b"") + b"\n"
    return {"names": np.frombuffer(names, np.uint8), "unknown": gpu.status("cuGetErrorName", 12345, C.byref(name))}


def allocation(gpu: Gpu, random: Random) -> Outputs:
    address = made(gpu, "cuMemAlloc_v2", Size(1000), kind=Address)
    return {
        "address modulo 256": address.value % 256,
        "zero bytes": gpu.status("cuMemAlloc_v2", C.byref(Address()), Size(0)),
        "a petabyte": gpu.status("cuMemAlloc_v2", C.byref(Address()), Size(1 << 50)),
        "free null": gpu.status("cuMemFree_v2", Address(0)),
        "free the middle": gpu.status("cuMemFree_v2", Address(address.value + 256)),
        "free": gpu.status("cuMemFree_v2", address),
        "free again": gpu.status("cuMemFree_v2", address),
    }


def copy_ranges(gpu: Gpu, random: Random) -> Outputs:
    data, other, source = gpu.upload(words(random, 250)), gpu.upload(words(random, 1024)), words(random, 1024)
    return {
        "to the last byte": gpu.status("cuMemcpyHtoD_v2", at(data, 901), host(source), Size(99)),
        "one byte over": gpu.status("cuMemcpyHtoD_v2", at(data, 901), host(source), Size(100)),
        "read over": gpu.status("cuMemcpyDtoH_v2", host(source), at(data), Size(4096)),
        "device to device over": gpu.status("cuMemcpyDtoD_v2", at(data), at(other), Size(4096)),
        "to null": gpu.status("cuMemcpyHtoD_v2", Address(0), host(source), Size(4)),
        "nothing to null": gpu.status("cuMemcpyHtoD_v2", Address(0), host(source), Size(0)),
        "set over": gpu.status("cuMemsetD8_v2", at(data), 1, Size(4096)),
        "set misaligned": gpu.status("cuMemsetD32_v2", at(data, 2), 1, Size(4)),
        "data": data.read(),
    }


def pointer_attributes(gpu: Gpu, random: Random) -> Outputs:
    data, base, size, plain = gpu.output(1000, np.uint8), Address(), Size(), np.zeros(4)
    gpu.call("cuMemGetAddressRange_v2", C.byref(base), C.byref(size), at(data, 777))
    asked = (MEMORY_TYPE, RANGE_START, RANGE_SIZE)
    kind, first, length = (made(gpu, "cuPointerGetAttribute", a, at(data, 5), kind=Address).value for a in asked)
    return {
        "range": np.array([base.value - data.address, size.value]),
        "attributes": np.array([kind, first - data.address, length]),
        "plain host memory": gpu.status("cuPointerGetAttribute", C.byref(base), MEMORY_TYPE, host(plain)),
    }


def memsets(gpu: Gpu, random: Random) -> Outputs:
    data = gpu.output(2048, np.uint8)
    for index, (bits, value) in enumerate({8: 0x11, 16: 0x2233, 32: 0x44556677}.items()):
        gpu.call(f"cuMemsetD{bits}_v2", at(data, 100 * index + bits // 8), value, Size(13))
        gpu.call(f"cuMemsetD2D{bits}_v2", at(data, 512 * index + 512), Size(64), value, Size(5), Size(7))
    return {"data": data.read(), "wider than pitch": gpu.status("cuMemsetD2D8_v2", at(data), Size(64), 0, Size(65), Size(2))}


def copies_2d(gpu: Gpu, random: Random) -> Outputs:
    source, back, pitch = random.integers(0, 256, 40 * 9, np.uint8), np.zeros((9, 50), np.uint8), Size()
    device = made(gpu, "cuMemAllocPitch_v2", C.byref(pitch), Size(45), Size(9), 4, kind=Address)
    gpu.call("cuMemsetD2D8_v2", device, pitch, 7, Size(45), Size(9))
    up = Copy2D(3, 1, HOST, source.ctypes.data, 0, 0, 40, 6, 2, DEVICE, 0, device.value, 0, pitch.value, bytes=33, height=6)
    down = Copy2D(0, 0, DEVICE, 0, device.value, 0, pitch.value, 2, 0, HOST, back.ctypes.data, 0, 0, 50, bytes=45, height=9)
    for copy in (up, down):
        gpu.call("cuMemcpy2D_v2", C.byref(copy))
    up.bytes = 41
    return {
        "wider than pitch": gpu.status("cuMemcpy2D_v2", C.byref(up)),
        "data": back,
        "free": gpu.status("cuMemFree_v2", device),
    }


def copies_3d(gpu: Gpu, random: Random) -> Outputs:
    source = random.integers(0, 256, 20 * 6 * 5, np.uint8)
    first, second = gpu.output((6, 8, 32), np.uint8), gpu.output((4, 5, 64), np.uint8)
    up = Copy3D(2, 1, 1, 0, HOST, source.ctypes.data, 0, 0, 0, 20, 6, 5, 3, 2, 0, DEVICE, 0, first.address, 0, 0, 32, 8, 17, 4, 3)
    across = Copy3D(
        4, 2, 2, 0, DEVICE, 0, first.address, 0, 0, 32, 8, 9, 0, 1, 0, DEVICE, 0, second.address, 0, 0, 64, 5, 12, 5, 2
    )
    for copy in (up, across):
        gpu.call("cuMemcpy3D_v2", C.byref(copy))
    return {"first": first.read(), "second": second.read()}


def step_mapped(gpu: Gpu, memory: Pointer) -> None:
    mapped = made(gpu, "cuMemHostGetDevicePointer_v2", memory, 0, kind=Address)
    gpu.launch(kernel(gpu, "simple", "step"), 1, 64, [np.uint64(mapped.value), np.uint32(9)])


def pinned_memory(gpu: Gpu, random: Random) -> Outputs:
    memory = made(gpu, "cuMemHostAlloc", Size(256), DEVICE_MAP)
    data = np.ctypeslib.as_array(C.cast(memory, C.POINTER(C.c_uint32)), (64,))
    data[:] = words(random, 64)
    step_mapped(gpu, memory)
    kind = made(gpu, "cuPointerGetAttribute", MEMORY_TYPE, memory, kind=C.c_int).value
    return {"data": data.copy(), "memory type": kind, "free": gpu.status("cuMemFreeHost", memory)}


def registered_memory(gpu: Gpu, random: Random) -> Outputs:
    data = words(random, 64)
    register = partial(gpu.status, "cuMemHostRegister_v2", host(data), Size(data.nbytes), DEVICE_MAP)
    seen = {"register": register(), "register again": register()}
    step_mapped(gpu, host(data))
    unregister = partial(gpu.status, "cuMemHostUnregister", host(data))
    return seen | {"data": data, "unregister": unregister(), "unregister again": unregister()}


def stream_order(gpu: Gpu, random: Random) -> Outputs:
    """Two streams take turns on one buffer, held in order by an event that is recorded anew each time."""
    step, data, back = kernel(gpu, "simple", "step"), gpu.upload(words(random, 64)), np.zeros(64, np.uint32)
    gpu.call("cuCtxSynchronize")
    streams, event = [made(gpu, "cuStreamCreate", NON_BLOCKING) for _ in range(2)], made(gpu, "cuEventCreate", DISABLE_TIMING)
    for turn in range(10):
        stream = streams[turn % 2]
        gpu.call("cuStreamWaitEvent", stream, event, 0)
        start(gpu, step, at(data), C.c_uint(turn), stream=stream)
        gpu.call("cuMemsetD32Async", at(data, 4 * turn), turn, Size(1), stream)
        gpu.call("cuEventRecord", event, stream)
    gpu.call("cuMemcpyDtoHAsync_v2", host(back), at(data), Size(256), stream)
    gpu.call("cuStreamSynchronize", stream)
    seen = {"data": back, "stream query": gpu.status("cuStreamQuery", stream), "event query": gpu.status("cuEventQuery", event)}
    gpu.call("cuEventDestroy_v2", event)
    return seen | {"destroy": np.array([gpu.status("cuStreamDestroy_v2", s) for s in streams])}


def event_timing(gpu: Gpu, random: Random) -> Outputs:
    first, second, untimed = events = [made(gpu, "cuEventCreate", flags) for flags in (0, 0, DISABLE_TIMING)]
    milliseconds = C.c_float(-1)
    elapsed = partial(gpu.status, "cuEventElapsedTime", C.byref(milliseconds))
    seen = {"query unrecorded": gpu.status("cuEventQuery", first), "time unrecorded": elapsed(first, second)}
    for event in events:
        gpu.call("cuEventRecord", event, None)
    gpu.call("cuEventSynchronize", untimed)
    seen |= {"time untimed": elapsed(first, untimed), "time": elapsed(first, second), "is not negative": milliseconds.value >= 0}
    return seen | {"destroy": np.array([gpu.status("cuEventDestroy_v2", e) for e in events])}


def host_functions(gpu: Gpu, random: Random) -> Outputs:
    """A host function sees the launches before it and none after it."""
    count, stream = kernel(gpu, "simple", "count"), made(gpu, "cuStreamCreate", 0)
    memory = made(gpu, "cuMemHostAlloc", Size(4), DEVICE_MAP)
    mapped, log = made(gpu, "cuMemHostGetDevicePointer_v2", memory, 0, kind=Address), []
    note = C.CFUNCTYPE(None, Pointer)(lambda tag: log.append((tag, C.c_uint.from_address(memory.value).value)))
    for tag in (1, 2, 3):
        start(gpu, count, mapped, block=(1, 1, 1), stream=stream)
        gpu.call("cuLaunchHostFunc", stream, note, Pointer(tag))
    gpu.call("cuStreamSynchronize", stream)
    gpu.call("cuStreamDestroy_v2", stream)
    gpu.call("cuMemFreeHost", memory)
    return {"log": np.array(log)}


def stream_allocation(gpu: Gpu, random: Random) -> Outputs:
    step, out, stream = kernel(gpu, "simple", "step"), gpu.output(64, np.uint32), made(gpu, "cuStreamCreate", 0)
    scratch = made(gpu, "cuMemAllocAsync", Size(256), stream, kind=Address)
    gpu.call("cuMemsetD32Async", scratch, 41, Size(64), stream)
    start(gpu, step, scratch, C.c_uint(3), stream=stream)
    gpu.call("cuMemcpyDtoDAsync_v2", at(out), scratch, Size(256), stream)
    gpu.call("cuMemFreeAsync", scratch, stream)
    return {"data, read through the default stream": out.read(), "destroy": gpu.status("cuStreamDestroy_v2", stream)}


def extra_buffer(gpu: Gpu, random: Random) -> Outputs:
    function, out = kernel(gpu, "simple", "mixed"), gpu.output(5, np.uint64)
    packed = np.array([(200, random.bits(1)[0], 60000, 1e15, 7, out.address)], np.dtype("u1,u8,u2,f8,u4,u8", align=True))
    size = Size(packed.nbytes)
    extra, params = (Pointer * 5)(1, packed.ctypes.data, 2, C.addressof(size), 0), (Pointer * 6)(*[packed.ctypes.data] * 6)
    run = partial(gpu.status, "cuLaunchKernel", function, 1, 1, 1, 1, 1, 1, 0, None)
    return {"extra": run(None, extra), "both": run(params, extra), "neither": run(None, None), "data": out.read()}


def separate_modules(gpu: Gpu, random: Random) -> Outputs:
    """Each load of one image has its own variables."""
    first, second, out, counts = kernel(gpu, "simple", "count"), kernel(gpu, "simple", "count"), gpu.output(1, np.uint32), []
    for function in (first, first, second, first):
        gpu.launch(function, 1, 1, [out])
        counts.append(out.read())
    return {"counts": np.concatenate(counts)}


def link(*programs: str) -> Callable[[Gpu, Random], Outputs]:
    def run(gpu: Gpu, random: Random) -> Outputs:
        state, image, size = Pointer(), Pointer(), Size()
        gpu.call("cuLinkCreate_v2", 0, None, None, C.byref(state))
        for program in programs:
            text = ptx(program) + b"\0"
            gpu.call("cuLinkAddData_v2", state, INPUT_PTX, text, Size(len(text)), program.encode(), 0, None, None)
        seen: Outputs = {"did complete": gpu.status("cuLinkComplete", state, C.byref(image), C.byref(size)) == 0}
        if seen["did complete"]:
            function, data = gpu.function(gpu.load(C.string_at(image, size.value)), "linked"), gpu.upload(words(random, 64))
            gpu.launch(function, 1, 64, [data])
            seen["data"] = data.read()
        return seen | {"destroy": gpu.status("cuLinkDestroy", state)}

    return run


def library(gpu: Gpu, random: Random) -> Outputs:
    image = ptx("simple")
    loaded = made(gpu, "cuLibraryLoadData", image, None, None, 0, None, None, 0)
    step, size = made(gpu, "cuLibraryGetKernel", loaded, b"step"), Size()
    variable = made(gpu, "cuLibraryGetGlobal", C.byref(size), loaded, b"launches", kind=Address)
    return {
        "as function": stepped(gpu, random, made(gpu, "cuKernelGetFunction", step)),
        "as kernel": stepped(gpu, random, step),
        "through module": stepped(gpu, random, gpu.function(made(gpu, "cuLibraryGetModule", loaded), "step")),
        "variable": Buffer(gpu, variable.value, np.dtype(np.uint32), (size.value // 4,)).read(),
        "missing": gpu.status("cuLibraryGetKernel", C.byref(Pointer()), loaded, b"absent"),
        "unload": gpu.status("cuLibraryUnload", loaded),
    }


def proc_address(gpu: Gpu, random: Random) -> Outputs:
    """Each look-up gives its CUresult, its CUdriverProcAddressQueryResult, and whether it found a function."""
    seen: Outputs = {}
    found, outcome = Pointer(), C.c_int()
    for name, version in (("cuAbsent", 12000), ("cuMemAlloc_v2", 12000), ("cuLibraryLoadData", 11000), ("cuMemsetD32", 12000)):
        code = gpu.status("cuGetProcAddress_v2", name.encode(), C.byref(found), version, C.c_uint64(0), C.byref(outcome))
        seen[f"{name} at {version}"] = np.array([code, outcome.value, bool(found)])
    data = gpu.output(8, np.uint32)
    seen["call"] = C.CFUNCTYPE(C.c_int, Address, C.c_uint, Size)(found.value or 0)(data.address, 77, 5)
    return seen | {"data": data.read()}


def fatbin(compression: str) -> Callable[[Gpu, Random], Outputs]:
    def run(gpu: Gpu, random: Random) -> Outputs:
        module = gpu.load((PROGRAMS / f"simple.{compression}.fatbin").read_bytes())
        return {"data": stepped(gpu, random, gpu.function(module, "step"))}

    return run


def graph_replay(gpu: Gpu, random: Random) -> Outputs:
    """The capture forks to a second stream and joins again."""
    step, data, copy = kernel(gpu, "simple", "step"), gpu.upload(words(random, 64)), gpu.output(64, np.uint32)
    main, side, event = made(gpu, "cuStreamCreate", 0), made(gpu, "cuStreamCreate", 0), made(gpu, "cuEventCreate", DISABLE_TIMING)
    graph, nodes = Pointer(), Size()
    gpu.call("cuStreamBeginCapture_v2", main, 0)
    gpu.call("cuMemcpyDtoDAsync_v2", at(copy), at(data), Size(256), main)
    for signals, waits, buffer in ((main, side, copy), (side, main, data)):
        gpu.call("cuEventRecord", event, signals)
        gpu.call("cuStreamWaitEvent", waits, event, 0)
        start(gpu, step, at(buffer), C.c_uint(1 + (buffer is data)), stream=waits)
    gpu.call("cuStreamEndCapture", main, C.byref(graph))
    gpu.call("cuGraphGetNodes", graph, None, C.byref(nodes))
    seen = {"node count": nodes.value, "before any launch": data.read()}
    executable = made(gpu, "cuGraphInstantiateWithFlags", graph, C.c_uint64(0))
    gpu.call("cuGraphDestroy", graph)
    for _ in range(3):
        gpu.call("cuGraphLaunch", executable, main)
    gpu.call("cuStreamSynchronize", main)
    gpu.call("cuGraphExecDestroy", executable)
    gpu.call("cuEventDestroy_v2", event)
    for stream in (main, side):
        gpu.call("cuStreamDestroy_v2", stream)
    return seen | {"data": data.read(), "copy": copy.read()}


def capture_errors(gpu: Gpu, random: Random) -> Outputs:
    stream, graph = made(gpu, "cuStreamCreate", 0), Pointer()
    return {
        "end without begin": gpu.status("cuStreamEndCapture", stream, C.byref(graph)),
        "begin on the default stream": gpu.status("cuStreamBeginCapture_v2", None, 0),
        "begin": gpu.status("cuStreamBeginCapture_v2", stream, 0),
        "synchronize": gpu.status("cuStreamSynchronize", stream),
        "end": gpu.status("cuStreamEndCapture", stream, C.byref(graph)),
        "afterwards": gpu.status("cuStreamSynchronize", stream),
        "destroy": gpu.status("cuStreamDestroy_v2", stream),
    }


def context_stack(gpu: Gpu, random: Random) -> Outputs:
    popped = made(gpu, "cuCtxPopCurrent_v2")
    return {
        "popped the primary": popped.value == gpu.context.value,
        "none is current": not made(gpu, "cuCtxGetCurrent"),
        "allocate without one": gpu.status("cuMemAlloc_v2", C.byref(Address()), Size(4)),
        "pop again": gpu.status("cuCtxPopCurrent_v2", C.byref(Pointer())),
        "push": gpu.status("cuCtxPushCurrent_v2", popped),
        "afterwards": stepped(gpu, random, kernel(gpu, "simple", "step")),
    }


def failure(name: str, target: Callable[[Buffer], Address] = at) -> Callable[[Gpu, Random], Outputs]:
    """A kernel fails, and its error sticks to the context."""

    def run(gpu: Gpu, random: Random) -> Outputs:
        function, step, data = kernel(gpu, "failing", name), kernel(gpu, "simple", "step"), gpu.output(64, np.uint32)
        back = np.zeros(1, np.uint32)
        return {
            "launch": start(gpu, function, target(data)),
            "synchronize": gpu.status("cuCtxSynchronize"),
            "synchronize again": gpu.status("cuCtxSynchronize"),
            "allocate": gpu.status("cuMemAlloc_v2", C.byref(Address()), Size(4)),
            "copy": gpu.status("cuMemcpyDtoH_v2", host(back), at(data), Size(4)),
            "next launch": start(gpu, step, at(data), C.c_uint(0)),
            "device count": gpu.status("cuDeviceGetCount", C.byref(C.c_int())),
        }

    return run


def cases() -> Iterator[Case]:
    for run in (
        launch_dimensions, shared_limits, function_attributes, missing_names, invalid_ptx, error_names, allocation,
        copy_ranges, pointer_attributes, memsets, copies_2d, copies_3d, pinned_memory, registered_memory, stream_order,
        event_timing, host_functions, stream_allocation, extra_buffer, separate_modules, library, proc_address,
        graph_replay, capture_errors, context_stack,
    ):  # fmt: skip
        yield Case(run.__name__, run)
    yield Case("link", link("link_main", "link_library"))
    yield Case("link.unresolved", link("link_main"))
    for compression in ("none", "default", "speed"):
        yield Case(f"fatbin.{compression}", fatbin(compression))
    yield Case("failure.trap", failure("trap"), isolated=True)
    yield Case("failure.assert", failure("assertion"), isolated=True)
    yield Case("failure.null_pointer", failure("store", lambda _: Address(0)), isolated=True)
    yield Case("failure.wild_pointer", failure("store", lambda _: Address(0x123_4567_8000)), isolated=True)
    yield Case("failure.misaligned", failure("store", lambda data: at(data, 2)), isolated=True)
