"""Where the manual is silent about sm_90a: interleaved tensors, odd copies, faults, and sparse products of any values."""

from __future__ import annotations

import ctypes as C
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from case import Case, Outputs, Random
from cases import _clusters, _copies, _wgmma
from cases._copies import COUNTED, LOAD, PLACES, PLAIN, STORE, box_at, each, encoding_errors
from cases._forms import encode, spellings
from cases._hopper import FLUSH, HEADER, Tensor, config, execute, expect, scene, start, unwritten, wait
from cases._wgmma import HALF, WIDE, Matrix, Product
from cuda import CudaError, Gpu

ROOM = 4096
AWAITED = 8192
COUNT_BYTES = f"""
    @!%leader bra counted;
    mov.u32 %r7, 0;
settle:
    nanosleep.u32 20000;
    add.u32 %r7, %r7, 1;
    setp.lt.u32 %p, %r7, 40;
    @%p bra settle;
    mov.u32 %d0, {AWAITED};
count:
    mbarrier.test_wait.parity.shared::cta.b64 %p, [%bar], 0;
    setp.le.or.s32 %p, %d0, 0, %p;
    @%p bra counted;
    mbarrier.complete_tx.relaxed.cta.shared::cta.b64 [%bar], 4;
    sub.u32 %d0, %d0, 4;
    bra count;
counted:
"""
"""Lets a copy end, and then leaves in `%d0` how many of the `AWAITED` bytes it brought."""


def or_error(case: Case) -> Case:
    """Compares the outputs, or else the error that ends the case."""

    def run(gpu: Gpu, random: Random) -> Outputs:
        try:
            return case.run(gpu, random)
        except CudaError as error:
            return {str(error).split()[0]: np.array(error.code)}

    return Case(case.name, run, isolated=True)


def numbered(size: int) -> np.ndarray:
    """Each 16 bits hold their own index, with room to spare for a copy that strays."""
    return np.arange(size // 2 + 2048, dtype=np.uint16)


def measured(name: str, tensor: Tensor, corner: Sequence[int], offsets: Sequence[int] = ()) -> Case:
    """A tensor load, in im2col mode if there are offsets. Gives what it wrote and the bytes that it counted."""
    moves, box = box_at(corner)
    moves += "".join(f"mov.u16 %h{i}, {offset};\n" for i, offset in enumerate(offsets))
    mode, tail = (".im2col", f", {{{', '.join(f'%h{i}' for i in range(len(offsets)))}}}") if offsets else ("", "")
    copy = f"cp.async.bulk.tensor.{len(corner)}d.shared::cluster.global{mode}.{COUNTED} [%tile], {box}, [%bar]{tail};"
    body = f"{PLACES['parameter']}\n{moves}{expect(AWAITED)}\n@%leader {copy}\n{COUNT_BYTES}"

    def run(gpu: Gpu, random: Random) -> Outputs:
        tensor_map = tensor.map(gpu.upload(numbered(tensor.strides[-1])))
        outputs = execute(gpu, body, tiles=unwritten(random, ROOM), tensor_map=tensor_map, results=1)
        return {"shared": outputs["shared"].view(np.uint16), "bytes": outputs["d"][:1]}

    return Case(f"load {name}", run)


def interleaved() -> Iterator[Case]:
    cube = Tensor("u16", (12, 6, 4), (8, 3, 2), interleave=16)
    four = Tensor("u16", (10, 5, 4, 3), (8, 2, 3, 2), interleave=16)
    five = Tensor("u32", (6, 4, 3, 3, 3), (4, 2, 2, 2, 2), interleave=16)
    yield measured("interleave 3d", cube, (2, 1, 1))
    yield measured("interleave 3d across the start", cube, (-3, 5, -1))
    yield measured("interleave 3d outside in the second", cube, (0, 6, 0))
    yield measured("interleave 4d", four, (1, 1, 1, 1))
    yield measured("interleave 4d across the end", four, (5, 4, 2, 2))
    yield measured("interleave 4d steps", replace(four, box=(8, 4, 4, 3), steps=(3, 2, 2, 2)), (1, 1, 0, 0))
    yield measured("interleave 5d", five, (1, 1, 1, 1, 1))
    for unit, span in ((16, 32), (16, 64), (16, 128), (32, 0), (32, 32), (32, 64), (32, 128)):
        yield or_error(measured(f"interleave {unit} swizzle {span}", replace(four, interleave=unit, swizzle=span), (1, 1, 1, 1)))
    short = Tensor("u64", (10, 5, 4, 3), (2, 3, 1, 2), 128, interleave=16)
    yield or_error(measured("interleave 16 swizzle 128 of short rows", short, (1, 1, 1, 1)))
    image = Tensor("u16", (7, 5, 3, 3), (8, 40), interleave=16, corners=((-1, 0), (-1, -1)))
    yield or_error(measured("interleave im2col", image, (2, 1, 1, 0), (1, 1)))
    yield or_error(measured("interleave im2col of 16 channels", replace(image, box=(16, 40)), (2, 1, 1, 0), (0, 0)))
    yield or_error(
        measured("interleave 32 im2col", replace(image, box=(16, 20), interleave=32, swizzle=32), (2, 1, 1, 0), (0, 0))
    )
    yield or_error(_copies.store("interleave 4d", four, 5, 1, 1, 1))


def odd_loads() -> Iterator[Case]:
    image = Tensor("u16", (24, 7, 5, 4), (8, 60), corners=((-1, -1), (-1, -1)))
    yield measured("im2col with a step between images", replace(image, steps=(1, 1, 1, 2)), (8, 3, 2, 0), (0, 0))
    yield measured("im2col steps 3 from between them", replace(image, steps=(1, 3, 2, 1)), (0, 1, 0, 0), (1, 0))
    yield measured("im2col of short swizzled rows", replace(image, box=(8, 20), swizzle=64), (0, 0, 0, 0), (0, 0))
    yield measured("im2col across the channels", replace(image, box=(16, 9)), (16, 0, 0, -1), (0, 1))
    yield or_error(measured("im2col from past the box", image, (0, 6, 1, 0), (0, 0)))
    yield or_error(measured("im2col from before the box", image, (0, -3, 1, 0), (0, 0)))
    yield or_error(measured("im2col from below the box", image, (0, 0, 4, 0), (0, 0)))
    yield or_error(measured("im2col with a large offset", image, (0, 0, 0, 0), (257, 0)))
    yield or_error(measured("im2col through a tiled map", Tensor("u16", (24, 7, 5), (8, 2, 2)), (0, 0, 0), (0,)))
    yield or_error(measured("tiled through an im2col map", image, (0, 0, 0, 0)))
    yield or_error(measured("1d through a 2d map", PLAIN, (8,)))
    yield or_error(measured("3d through a 2d map", PLAIN, (8, 1, 0)))
    yield measured("1d swizzled", Tensor("u16", (300,), (16,), 128), (8,))
    yield measured("steps 4, 1", replace(PLAIN, steps=(4, 1)), (8, 3))


def odd_stores() -> Iterator[Case]:
    image = Tensor("u16", (24, 7, 5, 3), (16, 48), corners=((1, 0), (-2, -1)))
    yield or_error(_copies.store("im2col within corners", image, 8, 2, 1, 1))
    yield or_error(_copies.store("im2col with padding", replace(image, corners=((-1, -1), (1, 1))), 8, 2, 1, 1))
    yield or_error(_copies.store("wholly outside", PLAIN, 400, 3))
    yield or_error(_copies.store("of short swizzled rows", replace(PLAIN, box=(16, 9), swizzle=128), 8, 3))
    pattern = "add.{u8,u16,s64,f64,tf32.ftz} min.{u16,f32,f64} inc.{s32,u64} and.{u16,f16,f32,s64,f64}"
    for operation, kind in (form.split(".", 1) for form in spellings(pattern)):
        case = _copies.store(kind, Tensor(kind, (16, 4), (16, 4)), 0, 0, operation=f".{operation}")
        yield _copies.as_doubles(case) if (operation, kind) == ("add", "f64") else or_error(case)


def faults() -> Iterator[Case]:
    def attempt(name: str, body: str) -> Case:
        return or_error(scene(name, body, "shared global", block=128, size=256))

    yield attempt(
        "bulk load of no bytes", f"mov.u32 %r0, 0;\n{expect(0)}\n@%leader {LOAD} [%tile], [%memory], %r0, [%bar];\n{wait()}"
    )
    yield attempt("bulk store of 40 bytes", f"shr.u32 %r0, 40, %block;\n@%leader {STORE} [%memory], [%tile], %r0;\n{FLUSH}")
    yield attempt("bulk store to address 4096", f"mov.u64 %x0, 4096;\n@%leader {STORE} [%x0], [%tile], 64;\n{FLUSH}")
    yield attempt("bulk store from past shared memory", f"@%leader {STORE} [%memory], [%tile+65536], 64;\n{FLUSH}")
    handed = """
        cvt.u64.u32 %x0, %tile;
        cvta.shared.u64 %x0, %x0;
        @%leader st.shared::cluster.u64 [%far+8], %x0;
        barrier.cluster.arrive;
        barrier.cluster.wait;
        ld.shared.u64 %x1, [%tile+8];
        ld.u32 %d0, [%x1+64];
        getctarank.u64 %d1, %x1;
        mapa.u64 %x2, %x1, %rank;
        setp.eq.u64 %p, %x2, %x0;
        selp.u32 %d2, 1, 0, %p;
    """
    yield scene("a block's own pointer, used by another", handed, "d", 6, 32, cluster=3, results=3)
    far = replace(HALF, b=Matrix(start=200 << 10))
    yield or_error(_wgmma.case(far, "past shared memory"))


def sizes(dynamic: int) -> Case:
    names = spellings("%reserved_smem_offset_{begin,end,cap,0,1} %{total,aggr,dynamic}_smem_size")
    body = "".join(f"mov.u32 %d{i}, {name};\n" for i, name in enumerate(names))
    return scene(f"sizes of shared memory, {dynamic + 16} bytes", body, "d", block=1, size=dynamic, results=len(names))


def products() -> Iterator[Case]:
    def with_nans(random: Random, operand: str, kind: str, size: int) -> np.ndarray:
        values = _wgmma.small_integers(random, operand, kind, size)
        if operand == "b":
            values.view(np.uint16)[random.integers(0, 40, size // 2) == 0] = 0x7FFF
        return values

    yield _wgmma.case(replace(HALF, selector=0), "with NaNs in B", with_nans)
    for span in (32, 64):
        yield _wgmma.case(replace(HALF, a=Matrix(span), b=Matrix(span, leading=512), selector=0))
    for span in (0, 32, 64):
        yield _wgmma.case(replace(HALF, n=40, a=Matrix(span, True), b=Matrix(span, True), selector=1))
    yield _wgmma.case(Product("s32.u8.s8", 48, WIDE, Matrix(64), selector=0, satfinite=True))
    yield _wgmma.case(Product("f16.e5m2.e4m3", 24, None, Matrix(64), selector=0, signs=(-1, 1)))
    yield _wgmma.case(Product("f32.tf32.tf32", 8, Matrix(32), Matrix(64), selector=0))
    yield _wgmma.case(Product("s32.s8.u8", 256, WIDE, WIDE))
    yield _wgmma.case(replace(HALF, a=Matrix(0, base=3), b=Matrix(64, start=128, base=6)))
    yield _wgmma.case(replace(HALF, a=Matrix(128, start=112), b=Matrix(32, start=16)))
    yield _wgmma.case(replace(HALF, n=64, a=Matrix(64, True, 32), b=Matrix(128, True, 96)))

    def any_values(random: Random, operand: str, kind: str, size: int) -> np.ndarray:
        return encode(random.uniform(-2, 2, size) * 2.0 ** random.integers(-5, 4, size), kind).view(np.uint8)[:size]

    for kinds in spellings("f32.{f16.f16,bf16.bf16,tf32.tf32,e4m3.e5m2} f16.{f16.f16,e4m3.e4m3}"):
        yield _wgmma.case(Product(kinds, selector=0), "exact", any_values)


def cluster_calls(gpu: Gpu, random: Random) -> Outputs:
    def ask(call: str, *args: object) -> list[int]:
        value = C.c_int(-1)
        return [gpu.status(call, C.byref(value), *args), value.value]

    seen: dict[str, object] = {}
    for directives in ("", ".reqnctapercluster 2", ".maxclusterrank 4", ".explicitcluster"):
        function = _clusters.geometry_kernel(gpu, directives)
        for grid, cluster in ((64, None), (64, 2), (64, 4), (64, 16), (3, 2), (0, 2)):
            how = C.byref(config(grid, 128, cluster=cluster))
            seen[f"{directives} size {grid} {cluster}"] = ask("cuOccupancyMaxPotentialClusterSize", function, how)
            code, count = ask("cuOccupancyMaxActiveClusters", function, how)
            seen[f"{directives} count {grid} {cluster}"] = [code, min(count, 1)]
    function, result = _clusters.geometry_kernel(gpu), gpu.output((256, 16), np.uint32)
    for attribute, value in ((10, 1), (11, -1), (11, 40), (11, 2), (14, 2), (14, 1), (15, 2), (15, 3)):
        code = gpu.status("cuFuncSetAttribute", function, attribute, value)
        seen[f"set {attribute} to {value}"] = [code, *ask("cuFuncGetAttribute", attribute, function)]
    seen["only a width"] = start(gpu, function, config(4, 1), [result])
    for attribute in (12, 13):
        gpu.call("cuFuncSetAttribute", function, attribute, 1)
    for shape in (2, 4, (0, 0, 0)):
        seen[f"set to 2, launched as {shape}"] = start(gpu, function, config(4, 1, cluster=shape), [result])
    how = C.byref(config(64, 128))
    seen["largest non-portable"] = ask("cuOccupancyMaxPotentialClusterSize", function, how)
    function = _clusters.geometry_kernel(gpu)
    gpu.call("cuFuncSetAttribute", function, _clusters.NON_PORTABLE, 1)
    seen["largest non-portable, unset"] = ask("cuOccupancyMaxPotentialClusterSize", function, how)
    old = gpu.function(gpu.load(f"{HEADER.replace('sm_90a', 'sm_80')}.visible .entry form() {{ ret; }}"), "form")
    seen["sm_80 in clusters"] = start(gpu, old, config(4, 1, cluster=2), [])
    seen["afterwards"] = gpu.status("cuCtxSynchronize")
    return {name: np.array(value) for name, value in seen.items()}


def registers(name: str, directives: str, grid: int, cluster: tuple[int, int, int] | None) -> Case:
    def run(gpu: Gpu, random: Random) -> Outputs:
        function = _clusters.geometry_kernel(gpu, directives, HEADER.replace("8.7", "9.0"))
        result = gpu.output((8, 16), np.uint32)
        code = start(gpu, function, config(grid, 1, cluster=cluster), [result])
        return {"code": np.array(code), "d": result.read()}

    return Case(f"cluster registers, {name}", run)


def encodings() -> Iterator[Case]:
    cube = Tensor("u16", (16, 8, 8), (16, 4, 4), interleave=16)
    boxes = each("box", (1, 1, 1), (4, 4, 4), (8, 1, 1), (256, 8, 57), (256, 8, 58), (256, 8, 8), (256, 1, 64))
    yield encoding_errors("interleaved boxes", cube, *boxes, *each("strides", (272, 4096), interleave=2))
    steps = each("box", (256, 16, 57), (256, 17, 57), (256, 15, 58), (256, 16, 58), steps=(1, 2, 1))
    yield encoding_errors("stepped boxes", replace(cube, interleave=0), *steps, {"box": (256, 16, 57), "steps": (2, 1, 1)})
    image = Tensor("u16", (16, 8, 6, 2), (16, 32), corners=((0, 0), (0, 0)))
    large = each("pixels", 456, 457, channels=256)
    yield encoding_errors("boxes", image, *large, {"swizzle": 1, "channels": 24}, *each("lower", (0, 5), (0, 6)))
    lower = each("lower", (15, 0), (16, 0), (0, 7), (0, 8), interleave=1)
    yield encoding_errors("interleaved", image, *lower, *each("channels", 4, 8, 16, 32, interleave=1))
    for rank, reach in ((3, 1 << 15), (5, 16)):
        tensor = Tensor("u16", (16,) * rank, (16, 32), corners=((0, 0, 0), (0, 0, 0)))
        yield encoding_errors(
            f"{rank}d", tensor, *each("lower", (-reach,), (-reach - 1,)), *each("upper", (reach - 1,), (reach,))
        )


def cases() -> Iterator[Case]:
    for family in (interleaved, odd_loads, odd_stores, faults, products, encodings):
        yield from family()
    yield from map(sizes, (16, 1008, 1024))
    yield Case("cluster calls", cluster_calls)
    yield registers("none", "", 4, None)
    yield registers("0x0x0", "", 4, (0, 0, 0))
    yield registers(".blocksareclusters", ".reqntid 1 .reqnctapercluster 2 .blocksareclusters", 3, None)
