"""Texture and surface forms beyond plain reads: mipmaps, offsets, cubes, queries, formatted stores and reductions."""

from __future__ import annotations

import ctypes as C
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import numpy as np

from case import Case, Outputs, Random, Rule, same_bits, within
from cases._forms import execute, operand_rows, spellings
from cases._structs import ArrayDescriptor, Resource, TextureDescriptor
from cases.textures import (
    ADDRESS_MODES,
    CUBEMAP,
    FORMATS,
    GATHER,
    LAYERED,
    LINEAR_RESOURCE,
    MIPMAP_RESOURCE,
    NORMALISED_COORDINATES,
    READ_AS_INTEGER,
    SURFACE,
    Objects,
    Size,
    copy_texels,
    texels,
)
from cuda import CudaError, Gpu

READS = 256
SRGB, EXACT_TRILINEAR, SEAMLESS = 0x10, 0x20, 0x40
LINE, PLANE, VOLUME, CUBE = (13, 0, 0), (16, 8, 0), (6, 5, 3), (4, 4, 6)
CLOSE = within(absolute=3e-7)
FILTERED = {"i1": within(absolute=3.1e-5), "f2": within(2**-10, 2**-13)}
"""The formats whose blends may be a step off."""
Column = Callable[[Random], np.ndarray]


def real(low: float, high: float) -> Column:
    return lambda random: random.uniform(low, high, READS)


def whole(low: int, high: int) -> Column:
    return lambda random: random.integers(low, high, READS)


def among(*values: float) -> Column:
    return lambda random: np.array(values, np.float32)[random.integers(0, len(values), READS)]


@dataclass
class Image:
    size: Size
    format: str = "f4"
    channels: int = 1
    kind: int = 0
    """The array's flags."""
    levels: int = 0
    address: str = "clamp"
    sampler: dict[str, Any] = field(default_factory=dict)
    fill: str = "random"
    """Or `level` or `ramp`: each texel is its level's number or its own; `special`: some are not finite;
    `linear`: no array holds them."""

    def data(self, random: Random, size: Size, level: int) -> np.ndarray:
        data = texels(random, size, self.format, self.channels)
        if self.fill == "special":
            odd = among(np.inf, -np.inf, np.nan, 1e-40, -0.0, 6e-8)(random)[: data.size].reshape(data.shape)
            return np.where(random.integers(0, 4, data.size).reshape(data.shape) == 0, odd, data).astype(self.format)
        if self.fill == "ramp":
            return np.arange(data.size).astype(self.format).reshape(data.shape)
        return np.full_like(data, level) if self.fill == "level" else data

    def resource(self, objects: Objects, random: Random) -> Resource:
        if self.fill == "linear":
            data = self.data(random, self.size, 0)
            return Resource(LINEAR_RESOURCE, objects.gpu.upload(data).address, FORMATS[self.format], self.channels, data.nbytes)
        if not self.levels:
            return Resource(0, objects.array(self.size, self.data(random, self.size, 0), self.kind).value)
        descriptor = ArrayDescriptor(*self.size, FORMATS[self.format], self.channels, self.kind)
        levels = objects.make("cuMipmappedArrayCreate", "cuMipmappedArrayDestroy", C.byref(descriptor), self.levels)
        for level in range(self.levels):
            array = C.c_uint64()
            objects.gpu.call("cuMipmappedArrayGetLevel", C.byref(array), levels, level)
            width, height, depth = (max(n >> level, min(n, 1)) for n in self.size)
            size = (width, height, self.size[2] if self.kind else depth)
            copy_texels(objects.gpu, array, self.data(random, size, level), "src", "dst")
        return Resource(MIPMAP_RESOURCE, levels.value)

    def texture(self, objects: Objects, random: Random) -> np.uint64:
        descriptor = TextureDescriptor((ADDRESS_MODES[self.address],) * 3, **self.sampler)
        return objects.texture(self.resource(objects, random), descriptor)


def rows(random: Random, handle: np.uint64, columns: tuple[Column, ...]) -> dict[str, np.ndarray]:
    """The handle is `%t`, and the columns are `%a0` and on."""
    return {"t": np.full(READS, handle), "a": np.stack([c(random).view(np.uint32) for c in (*columns, whole(0, 1))], axis=1)}


def read(name: str, image: Image, opcode: str, operands: str, *columns: Column, rule: Rule = same_bits) -> Case:
    kind = opcode.split(".")[-2]
    count = 2 if kind == "f16x2" else 4
    body = f"{opcode} {{{', '.join(f'%d{i}' for i in range(count))}}}, [%t, {operands};"

    def run(gpu: Gpu, random: Random) -> Outputs:
        with Objects(gpu) as objects:
            inputs = rows(random, image.texture(objects, random), columns)
            return execute(gpu, body, inputs, {"d": f"{kind}*{count}"})

    return Case(name, run, rule)


AT1, AT2, AT3, AT4 = "{%a0}]", "{%a0, %a1}]", "{%a0, %a1, %a2, %a2}]", "{%a0, %a1, %a2, %a3}]"
TEX2D, UNIT, AROUND, OFFSET = "tex.2d.v4.f32.f32", real(0, 1), real(-1, 1), whole(-8, 8)
NORMALISED = {"flags": NORMALISED_COORDINATES}
BORDER = {"border": (0.3, -0.6, 1.7, 0.9)}


def plain() -> Iterator[Case]:
    x, y, i, j = real(-3, 19), real(-3, 11), whole(-3, 19), whole(-3, 11)
    for mode, linear, normalised in product(ADDRESS_MODES, (0, 1), (0, 2)):
        image = Image(PLANE, kind=GATHER, address=mode, sampler={"filter": linear, "flags": normalised} | BORDER)
        label, at = f"{mode} linear={linear} normalised={normalised // 2}", (real(-1, 2),) * 2 if normalised else (x, y)
        yield read(f"whole {label}", image, "tex.2d.v4.f32.s32", AT2, i, j)
        yield read(f"offsets {label}", image, TEX2D, AT2 + ", {%a2, %a3}", *at, OFFSET, OFFSET, rule=CLOSE)
        if not linear:
            yield read(f"gather offsets {label}", image, "tld4.r.2d.v4.f32.f32", AT2 + ", {%a2, %a3}", *at, OFFSET, OFFSET)
    wide = whole(-40, 40)
    yield read("offsets wide", Image(PLANE), TEX2D, AT2 + ", {%a2, %a3}", x, y, wide, wide)
    yield read("gather offsets wide", Image(PLANE, kind=GATHER), "tld4.r.2d.v4.f32.f32", AT2 + ", {%a2, %a3}", x, y, wide, wide)
    yield read("whole offsets", Image(PLANE), "tex.2d.v4.f32.s32", AT2 + ", {%a2, %a3}", i, j, OFFSET, OFFSET)
    yield read("whole 1d", Image(LINE), "tex.1d.v4.f32.s32", AT1, i)
    yield read("whole 3d", Image(VOLUME), "tex.3d.v4.f32.s32", AT3, *[whole(-1, 6)] * 3)
    yield read("whole layered", Image(VOLUME, kind=LAYERED), "tex.a2d.v4.f32.s32", AT3, *[whole(-1, 6)] * 3)
    layers = whole(-70000, 70000)
    yield read("far layers", Image(VOLUME, kind=LAYERED), "tex.a2d.v4.f32.f32", AT3, layers, real(0, 6), real(0, 5))
    for mode in ("clamp", "border"):
        memory = Image(LINE, address=mode, sampler=BORDER, fill="linear")
        yield read(f"linear memory by float {mode}", memory, "tex.1d.v4.f32.f32", AT1, x)
        yield read(f"linear memory {mode}", memory, "tex.1d.v4.f32.s32", AT1, i)
    yield read("2d read of a line", Image(LINE), TEX2D, AT2, x, y)
    yield read("1d read of a plane", Image(PLANE), "tex.1d.v4.f32.f32", AT1, x)
    yield read("2d read of a volume", Image(VOLUME), TEX2D, AT2, x, y)
    yield read("3d read of a plane", Image(PLANE), "tex.3d.v4.f32.f32", AT3, x, y, y)
    yield read("2d read of layers", Image(VOLUME, kind=LAYERED), TEX2D, AT2, x, y)
    yield read("compare", Image(PLANE), TEX2D, AT2 + ", %a2", x, y, AROUND)
    yield read("gather compare", Image(PLANE, kind=GATHER), "tld4.r.2d.v4.f32.f32", AT2 + ", %a2", x, y, AROUND)
    yield read("gather absent channel", Image(PLANE, kind=GATHER), "tld4.a.2d.v4.f32.f32", AT2, x, y)
    yield read("gather layered", Image(VOLUME, "f4", 2, LAYERED), "tld4.g.a2d.v4.f32.f32", AT3, whole(0, 3), x, y)
    odd = among(np.nan, np.inf, -np.inf, 1e30, -1e30, -1e-40, -1e-9, 0.3, 2**24, 70000.3, -70000.3, 1 - 2**-24)
    for mode, linear, normalised in product(ADDRESS_MODES, (0, 1), (0, 2)):
        image = Image((13, 7, 0), address=mode, sampler={"filter": linear, "flags": normalised} | BORDER)
        yield read(f"special {mode} linear={linear} normalised={normalised // 2}", image, TEX2D, AT2, odd, UNIT, rule=CLOSE)
    for width, linear in product((5000, 8192, 8193, 16384, 16385, 32768, 32769, 65537, 100000), (0, 1)):
        image = Image((width, 2, 0), sampler=NORMALISED | {"filter": linear})
        yield read(f"width {width} linear={linear}", image, TEX2D, AT2, UNIT, UNIT, rule=CLOSE)


def formats() -> Iterator[Case]:
    x, y = real(-3, 19), real(-3, 11)
    for format, linear in product(("u1", "i1", "u2", "i2", "f2"), (0, 1)):
        image = Image(PLANE, format, 4, address="border", sampler={"filter": linear} | BORDER)
        yield read(
            f"border {format} linear={linear}",
            image,
            TEX2D,
            AT2,
            x,
            y,
            rule=FILTERED.get(format, same_bits) if linear else same_bits,
        )
    for format, border in product(
        ("u1", "i1", "u2"), ((0.5, 0.25, 0.75, 0.1), (0.003, 0.999, 0.6, 0.4999), (0.0019, 0.7, 0.45, -0.5))
    ):
        yield read(
            f"border {format} {border}", Image(PLANE, format, 4, address="border", sampler={"border": border}), TEX2D, AT2, x, y
        )
    for format in ("u1", "i2", "u4", "i4"):
        image = Image(PLANE, format, 4, address="border", sampler={"flags": READ_AS_INTEGER} | BORDER)
        yield read(f"border {format} as integers", image, "tex.2d.v4.u32.f32", AT2, x, y)
    yield read("u4 not as integers", Image(PLANE, "u4"), "tex.2d.v4.u32.f32", AT2, x, y)
    yield read("u1 as integers into floats", Image(PLANE, "u1", sampler={"flags": READ_AS_INTEGER}), TEX2D, AT2, x, y)
    yield read("u1 integers linear", Image(PLANE, "u1", sampler={"flags": 1, "filter": 1}), "tex.2d.v4.u32.f32", AT2, x, y)
    for linear, channels in product((0, 1), (2, 4)):
        image = Image((64, 64, 0), "u1", channels, sampler={"flags": SRGB, "filter": linear})
        yield read(
            f"srgb x{channels} linear={linear}", image, TEX2D, AT2, real(0, 64), real(0, 64), rule=within(absolute=2**-7 * linear)
        )
    image = Image((READS, 0, 0), "u1", sampler={"flags": SRGB}, fill="ramp")
    yield read("srgb every code", image, "tex.1d.v4.f32.f32", AT1, lambda random: np.arange(READS, dtype=np.float32))
    for format, linear in product(("f4", "f2"), (0, 1)):
        image = Image(PLANE, format, sampler={"filter": linear}, fill="special")
        halves = among(*np.arange(0, 16, 0.5).tolist())
        yield read(
            f"special texels {format} linear={linear}", image, TEX2D, AT2, halves, halves, rule=FILTERED.get(format, CLOSE)
        )
    for format, opcode in product(("f4", "f2", "u1"), ("tex.2d.v4.f16.f32", "tex.2d.v2.f16x2.f32")):
        yield read(f"{opcode} of {format}", Image(PLANE, format, 4), opcode, AT2, x, y)


def cubes() -> Iterator[Case]:
    direction, tied = [AROUND] * 3, [among(-1, 1, 0.3, 0)] * 3
    for linear, flags, mode in product((0, 1), (2, 0, 2 | SEAMLESS), ("clamp", "wrap", "border")):
        image = Image(CUBE, kind=CUBEMAP, address=mode, sampler={"filter": linear, "flags": flags})
        yield read(
            f"cube {mode} linear={linear} flags={flags}",
            image,
            "tex.cube.v4.f32.f32",
            AT3,
            *direction,
            rule=within(absolute=2**-7 * linear),
        )
    yield read("cube ties", Image(CUBE, kind=CUBEMAP, sampler=NORMALISED), "tex.cube.v4.f32.f32", AT3, *tied)
    yield read("cube gather", Image(CUBE, kind=CUBEMAP, sampler=NORMALISED), "tld4.r.cube.v4.f32.f32", AT3, *direction)
    image = Image((4, 4, 18), kind=CUBEMAP | LAYERED, sampler=NORMALISED)
    yield read("cube layered", image, "tex.acube.v4.f32.f32", AT4, whole(0, 5), *direction)


def same_level(got: np.ndarray, recorded: np.ndarray) -> np.ndarray:
    """A level from gradients is approximate, so the few reads near a boundary may take the next one."""
    return within(absolute=1 if np.mean(got != recorded) <= 0.01 else 0)(got, recorded)


def mipmaps() -> Iterator[Case]:
    level, slope, zero = real(-1, 6), real(-0.2, 0.2), among(0)
    by_level, by_gradient = (
        ("tex.level.2d.v4.f32.f32", AT2 + ", %a2"),
        ("tex.grad.2d.v4.f32.f32", AT2 + ", {%a2, %a3}, {%a4, %a5}"),
    )
    variants: dict[str, dict[str, float]] = {
        "point": {},
        "point biased": {"level_bias": 0.7, "min_level": 1.2, "max_level": 3.4},
        "linear": {"level_filter": 1},
        "exact": {"level_filter": 1, "flags": 2 | EXACT_TRILINEAR},
        "biased": {"level_filter": 1, "flags": 2 | EXACT_TRILINEAR, "level_bias": 0.7, "min_level": 1.2, "max_level": 3.4},
        "trilinear": {"level_filter": 1, "filter": 1},
        "unnormalised": {"flags": 0},
    }
    for (name, sampler), fill in product(variants.items(), ("level", "random")):
        image = Image((32, 16, 0), levels=6, sampler=NORMALISED | {"max_level": 9} | sampler, fill=fill)
        yield read(f"level {name} {fill}", image, *by_level, UNIT, UNIT, level, rule=CLOSE)
        if fill == "level":
            step = within(absolute=2**-7) if "level_filter" in sampler else same_level
            yield read(f"gradient {name}", image, *by_gradient, UNIT, UNIT, *[slope] * 4, rule=step)
            yield read(f"gradient along x {name}", image, *by_gradient, UNIT, UNIT, slope, *[zero] * 3, rule=step)
            yield read(f"gradient one {name}", image, *by_gradient, UNIT, UNIT, slope, slope, zero, zero, rule=step)
            yield read(f"no level {name}", image, TEX2D, AT2, UNIT, UNIT)
            yield read(f"base level {name}", image, "tex.base.2d.v4.f32.f32", AT2, UNIT, UNIT)
            yield read(f"whole level {name}", image, "tex.level.2d.v4.f32.s32", AT2 + ", %a2", *[whole(0, 2)] * 2, whole(-1, 8))
        if name == "point":
            at = (whole(-1, 20), whole(-1, 10), whole(0, 4))
            yield read(f"whole texels of levels {fill}", image, "tex.level.2d.v4.f32.s32", AT2 + ", %a2", *at)
    sampler = NORMALISED | {"max_level": 9, "filter": 1}
    yield read(
        "level 1d", Image(LINE, levels=4, sampler=sampler), "tex.level.1d.v4.f32.f32", AT1 + ", %a1", UNIT, level, rule=CLOSE
    )
    image = Image(VOLUME, levels=3, sampler=sampler)
    yield read("level 3d", image, "tex.level.3d.v4.f32.f32", AT3 + ", %a3", UNIT, UNIT, UNIT, level, rule=CLOSE)
    exact = {"max_level": 9, "level_filter": 1, "flags": 2 | EXACT_TRILINEAR}
    gradients = AT3 + ", {%a3, %a4, %a5, %a5}, {%a6, %a7, %a8, %a8}"
    image = Image((16, 16, 16), levels=5, sampler=exact, fill="level")
    yield read("gradient 3d", image, "tex.grad.3d.v4.f32.f32", gradients, *[UNIT] * 3, *[slope] * 6, rule=within(absolute=2**-7))


def query(name: str, image: Image, opcode: str) -> Case:
    surface, body = opcode.startswith("suq"), f"{opcode}.b32 %d, [%t]{', 1' * ('.level.' in opcode)};"

    def run(gpu: Gpu, random: Random) -> Outputs:
        with Objects(gpu) as objects:
            if surface:
                handle = objects.surface(objects.array(image.size, image.data(random, image.size, 0), image.kind | SURFACE))
            else:
                handle = image.texture(objects, random)
            return execute(gpu, body, {"t": np.array([handle])}, {"d": "b32"}, block=1)

    return Case(f"{opcode} {name}", run)


def queries() -> Iterator[Case]:
    images = {
        "line": Image(LINE, "u1", 4),
        "plane": Image(PLANE, "f2", 2, address="mirror", sampler=NORMALISED | {"filter": 1}),
        "volume": Image(VOLUME, "i2", address="border", sampler={"flags": READ_AS_INTEGER}),
        "layers": Image(VOLUME, "u4", kind=LAYERED, address="wrap"),
        "lines": Image((6, 0, 3), kind=LAYERED),
        "cube": Image(CUBE, kind=CUBEMAP),
        "cubes": Image((4, 4, 18), kind=CUBEMAP | LAYERED),
    }
    # NVIDIA's driver refuses a kernel that asks for anything but sizes.
    for (name, image), opcode in product(images.items(), spellings("suq.{width,height,depth}")):
        yield query(name, image, opcode)
    images |= {"mipmap": Image((16, 8, 4), levels=3, sampler=NORMALISED), "linear memory": Image(LINE, fill="linear")}
    for (name, image), opcode in product(images.items(), spellings("txq.{width,height,depth} txq.level.{width,depth}")):
        yield query(name, image, opcode)


def surface(name: str, image: Image, body: str, *columns: Column, results: int = 0, isolated: bool = False) -> Case:
    """`%index` may serve as a coordinate, and `%q` holds the last two columns."""
    wide = f".reg .b64 %q;\nmov.b64 %q, {{%a{len(columns) - 1}, %a{max(len(columns) - 2, 0)}}};\n"

    def run(gpu: Gpu, random: Random) -> Outputs:
        objects, data = Objects(gpu), image.data(random, image.size, 0)
        array = objects.array(image.size, data, image.kind | SURFACE)
        try:
            outputs = execute(
                gpu, wide + body, rows(random, objects.surface(array), columns), {"d": f"b32*{results}"} if results else {}
            )
        except CudaError as error:
            return {"error": np.array(error.code)}
        copy_texels(gpu, array, data, "dst", "src")
        objects.close()
        return outputs | {"texels": data.view(f"u{data.itemsize}")}

    return Case(name, run, isolated=isolated)


def surfaces() -> Iterator[Case]:
    def bytes_(step: int, low: int, high: int) -> Column:
        return lambda random: random.integers(low, high, READS) * np.int32(step)

    def word(random: Random) -> np.ndarray:
        return (random.bits(READS).astype(np.int32) >> random.integers(0, 32, READS)).astype(np.int32)

    def fraction(random: Random) -> np.ndarray:
        edges = operand_rows(random, ["f32"])[0][:READS].view(np.float32)
        return np.where(random.integers(0, 3, READS) == 0, edges, random.uniform(-2, 2, READS))

    for format in FORMATS:
        values = [fraction if format[0] == "f" else word] * 4
        body = "sust.p.1d.v4.b32.trap [%t, {%index}], {%a0, %a1, %a2, %a3};"
        yield surface(f"sust.p {format}", Image((READS, 0, 0), format, 2), body, *values)
    yield surface("sust.p too few", Image((READS, 0, 0), "u2", 4), "sust.p.1d.b32.trap [%t, {%index}], {%a0};", word)
    for opcode in spellings("sured.b.{add,min,max}.2d.{u32,s32,u64} sured.b.min.2d.s64 sured.b.{and,or}.2d.b32"):
        wide = opcode.endswith("64")
        body = f"{opcode}.zero [%t, {{%a0, %a1}}], {'%q' if wide else '%a2'};"
        yield surface(opcode, Image(PLANE, "u4", 1 + wide), body, bytes_(4 + 4 * wide, -2, 18), whole(-1, 9), word, word)
    for opcode, format in product(spellings("sured.p.{add,min}.2d.b32 sured.p.max.2d.b64"), ("u4", "i4")):
        wide = opcode.endswith("64")
        body = f"{opcode}.clamp [%t, {{%a0, %a1}}], {'%q' if wide else '%a2'};"
        yield surface(f"{opcode} {format}", Image(PLANE, format, 1 + wide), body, whole(-2, 18), whole(-1, 9), word, word)
    for mode in ("clamp", "zero"):
        body = f"suld.b.2d.v2.b32.{mode} {{%d0, %d1}}, [%t, {{%a0, %a1}}];"
        yield surface(f"wide load {mode}", Image((13, 7, 0), "u1"), body, bytes_(8, -2, 4), whole(-1, 8), results=2)
        body = f".reg .b16 %h;\nsuld.b.2d.b8.{mode} {{%h}}, [%t, {{%a0, %a1}}];\ncvt.u32.u16 %d0, %h;"
        yield surface(f"narrow load {mode}", Image((13, 7, 0), "i4"), body, whole(-9, 60), whole(-1, 8), results=1)
        body = f"suld.b.a2d.b32.{mode} {{%d0}}, [%t, {AT3};"
        yield surface(f"layers {mode}", Image(VOLUME, kind=LAYERED), body, whole(-2, 6), bytes_(4, 0, 6), whole(0, 5), results=1)
    body = f"suld.b.a2d.b32.trap {{%d0}}, [%t, {AT3};"
    yield surface("cube faces", Image(CUBE, kind=CUBEMAP), body, whole(0, 6), bytes_(4, 0, 4), whole(0, 4), results=1)
    body = "suld.b.1d.b32.trap {%d0}, [%t, {%a0}];"
    yield surface("outside", Image(LINE), body, bytes_(4, 0, 14), results=1, isolated=True)
    yield surface("misaligned", Image(LINE), body, whole(0, 40), results=1, isolated=True)


def cases() -> Iterator[Case]:
    for family in (plain, formats, cubes, mipmaps, queries, surfaces):
        yield from family()
