"""Texture and surface objects. Host arrays are indexed [z or layer][y][x][channel].

These rules were fitted to the H100's recording, and give its 1D, 2D and 3D reads of random texels within the cases' limits:
- A normalised coordinate is rounded down to a multiple of 2^-21, then multiplied by the size exactly.
- Without normalised coordinates, wrap and mirror act as clamp.
- Linear filtering takes round(256 * (x - 0.5)), ties up: the texel index above 8 bits of fraction a (b for y, c for z).
  In clamp mode, x is first held within [0.5, size - 0.5].
- The weights are whole 256ths that sum to 1, not products. The two z planes get P = 256 - c and P = c. In a plane, the
  right column gets R = round(P * a / 256), ties up, and the left L = P - R. The second row takes round(R * b / 256),
  ties up, from the right column and round(L * b / 256), ties down, from the left.
- A 1D array is filtered as a 2D one at y = 0, so border mode blends half of the border colour into every read.
- Filtered f16 texels give an f16 value. Filtered 8- and 16-bit fractions give a multiple of 1/65535, or 1/32767 if signed.
- Channels that the format lacks read as 0, the fourth too.
"""

from __future__ import annotations

import ctypes as C
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from case import Case, Outputs, Random, Rule, same_bits, within
from cases._programs import blank, kernel, launch
from cases._structs import ARRAY, HOST, ArrayDescriptor, Copy3D, Resource, TextureDescriptor
from cuda import Gpu

FORMATS = {"u1": 1, "u2": 2, "u4": 3, "i1": 8, "i2": 9, "i4": 10, "f2": 16, "f4": 32}
ADDRESS_MODES = {"wrap": 0, "clamp": 1, "mirror": 2, "border": 3}
ARRAY_RESOURCE, MIPMAP_RESOURCE, LINEAR_RESOURCE, PITCH_RESOURCE = range(4)
LAYERED, SURFACE, CUBEMAP, GATHER = 1, 2, 4, 8
ARRAY_FLAGS = {"layered": LAYERED, "cubemap": CUBEMAP, "gather": GATHER}
READ_AS_INTEGER, NORMALISED_COORDINATES = 1, 2
BORDER = (0.25, 0.5, 0.75, 1.0)
READS = 512

Size = tuple[int, int, int]
"""Width, height and depth or layers, with 0 for a dimension that is absent."""


def texels(random: Random, size: Size, format: str, channels: int) -> np.ndarray:
    shape = (*(max(n, 1) for n in reversed(size)), channels)
    count = int(np.prod(shape))
    return (random.uniform(-1, 1, count) if format[0] == "f" else random.bits(count)).astype(format).reshape(shape)


def copy_texels(gpu: Gpu, array: C.c_uint64, data: np.ndarray, source: str, target: str) -> None:
    """`source` and `target` name the ends of the copy that the host and the array take."""
    depth, height, row = *data.shape[:2], data[0, 0].nbytes
    host = {"type": HOST, "host": data.ctypes.data, "pitch": row, "height": height}
    ends = {f"{source}_{k}": v for k, v in host.items()} | {f"{target}_type": ARRAY, f"{target}_array": array.value}
    gpu.call("cuMemcpy3D_v2", C.byref(Copy3D(**ends, bytes=row, height=height, depth=depth)))


class Objects(ExitStack):
    """Makes arrays, textures and surfaces, and destroys them on exit."""

    def __init__(self, gpu: Gpu) -> None:
        super().__init__()
        self.gpu = gpu

    def make(self, create: str, destroy: str, *args: object) -> C.c_uint64:
        handle = C.c_uint64()
        self.gpu.call(create, C.byref(handle), *args)
        self.callback(self.gpu.call, destroy, handle)
        return handle

    def array(self, size: Size, data: np.ndarray, flags: int) -> C.c_uint64:
        descriptor = ArrayDescriptor(*size, FORMATS[data.dtype.str[1:]], data.shape[-1], flags)
        array = self.make("cuArray3DCreate_v2", "cuArrayDestroy", C.byref(descriptor))
        copy_texels(self.gpu, array, data, "src", "dst")
        return array

    def texture(self, resource: Resource, descriptor: TextureDescriptor) -> np.uint64:
        return np.uint64(self.make("cuTexObjectCreate", "cuTexObjectDestroy", C.byref(resource), C.byref(descriptor), None).value)

    def surface(self, array: C.c_uint64) -> np.uint64:
        resource = Resource(ARRAY_RESOURCE, array.value)
        return np.uint64(self.make("cuSurfObjectCreate", "cuSurfObjectDestroy", C.byref(resource)).value)


@dataclass
class Texture:
    reader: str
    """The kernel of programs/textures.cu, without its suffix."""
    size: Size
    format: str = "f4"
    channels: int = 1
    address: str = "clamp"
    """One mode, or one for each dimension."""
    normalised: bool = False
    linear: bool = False
    as_float: bool = False
    """Integer texels are read as fractions."""
    pitched: bool = False

    @property
    def result(self) -> str:
        return "f" if self.as_float else self.format[0]

    def resource(self, objects: Objects, data: np.ndarray) -> Resource:
        format, (width, height, _) = FORMATS[self.format], self.size
        if self.reader == "fetch":
            return Resource(LINEAR_RESOURCE, objects.gpu.upload(data).address, format, self.channels, data.nbytes)
        if self.pitched:
            rows = np.full((height, 512), 0xCD, np.uint8)
            rows[:, : data[0, 0].nbytes] = data.reshape(height, -1).view(np.uint8)
            return Resource(PITCH_RESOURCE, objects.gpu.upload(rows).address, format, self.channels, width, height, 512)
        flags = sum(flag for prefix, flag in ARRAY_FLAGS.items() if self.reader.startswith(prefix))
        return Resource(ARRAY_RESOURCE, objects.array(self.size, data, flags).value)

    def descriptor(self) -> TextureDescriptor:
        modes = [ADDRESS_MODES[mode] for mode in self.address.split() * 3][:3]
        flags = NORMALISED_COORDINATES * self.normalised | READ_AS_INTEGER * (self.result != "f")
        return TextureDescriptor(tuple(modes), self.linear, flags, border=BORDER if self.result == "f" else (0,) * 4)

    def coordinates(self, random: Random) -> np.ndarray:
        """Points from a little over one size before the texture to as far after; a quarter lie on half texels."""
        if self.reader == "cubemap":
            return random.uniform(-1, 1, 4 * READS).reshape(-1, 4)
        extent = np.array([*(max(n, 1) for n in self.size), 1])
        at = random.uniform(0, 1, 4 * READS, np.float64).reshape(-1, 4)
        at[::2] = at[::2] * 3.5 - 1.25
        at *= extent
        at[: READS // 4] = np.floor(at[: READS // 4] * 2) / 2
        scaled = at / extent if self.normalised else at.copy()
        if self.reader.startswith("layered"):
            axis = int(self.reader[-2])
            scaled[:, axis] = at[:, 2]
        return scaled.astype(np.float32)

    def read(self, gpu: Gpu, data: np.ndarray, at: np.ndarray) -> np.ndarray:
        with Objects(gpu) as objects:
            texture = objects.texture(self.resource(objects, data), self.descriptor())
            return sample(gpu, self.reader, self.result, texture, at)

    def read_random(self, gpu: Gpu, random: Random) -> np.ndarray:
        return self.read(gpu, texels(random, self.size, self.format, self.channels), self.coordinates(random))


def sample(gpu: Gpu, reader: str, result: str, texture: np.uint64, at: np.ndarray) -> np.ndarray:
    function = kernel(gpu, "textures", f"{reader}_{result}")
    return launch(gpu, function, len(at) // 128, 128, [texture, at, blank(at.size, f"{result}4")])["out"].reshape(-1, 4)


def reads(name: str, textures: Texture | dict[str, Texture], rule: Rule = same_bits) -> Case:
    named = textures if isinstance(textures, dict) else {"out": textures}
    return Case(name, lambda gpu, random: {key: t.read_random(gpu, random) for key, t in named.items()}, rule)


def formats(reader: str, size: Size, names: str, **options: Any) -> dict[str, Texture]:
    return {f"{f}x{n}": Texture(reader, size, f, n, **options) for f, n in product(names.split(), (1, 2, 4))}


def point_sampling() -> Iterator[Case]:
    line, plane, volume = (13, 0, 0), (13, 7, 0), (6, 5, 3)
    yield reads("fetch.floats", formats("fetch", (100, 0, 0), "f2 f4"))
    yield reads("fetch.integers", formats("fetch", (100, 0, 0), "u1 i1 u2 i2 u4 i4"))
    yield reads("fetch.fractions", formats("fetch", (300, 0, 0), "u1 i1 u2 i2", as_float=True))
    yield reads("point.floats", formats("tex2d", plane, "f2 f4"))
    yield reads("point.integers", formats("tex2d", plane, "u1 i2 u4"))
    yield reads("point.fractions", formats("tex2d", plane, "u1 i2", as_float=True))
    yield reads("point.pitched", formats("tex2d", plane, "u1 f4", pitched=True))
    for mode in ADDRESS_MODES:
        shapes = {"tex1d": line, "tex2d": plane, "tex3d": volume}
        yield reads(f"point.{mode}", {r: Texture(r, size, address=mode) for r, size in shapes.items()})
        yield reads(f"point.{mode}.normalised", {r: Texture(r, s, address=mode, normalised=True) for r, s in shapes.items()})
    yield reads("point.mixed_modes", Texture("tex3d", (8, 4, 2), "f4", 4, "wrap border mirror", normalised=True))
    yield reads("point.layered", {"1d": Texture("layered1d", (13, 0, 4), "i2", 2), "2d": Texture("layered2d", volume)})
    yield reads("point.cubemap", Texture("cubemap", (4, 4, 6), normalised=True))
    yield reads("gather.floats", {m: Texture("gather0", (16, 8, 0), address=m, normalised=True) for m in ADDRESS_MODES})
    yield reads("gather.integers", Texture("gather2", plane, "u1", 4))


def weights(dimensions: int) -> Case:
    """Each channel is 1 at one corner of a cell and 0 at the others, so a read gives the filter's weights."""

    def run(gpu: Gpu, random: Random) -> Outputs:
        size = (2, 2 * (dimensions > 1), 2 * (dimensions > 2))
        at = random.uniform(0.5, 1.5, 4 * 2048).reshape(-1, 4)
        at[:1024, 0] = 0.5 + np.arange(1024) / 1024
        corners = np.eye(8, dtype=np.float32)[: 2**dimensions].reshape(*(max(n, 1) for n in reversed(size)), 8)
        texture = Texture(f"tex{dimensions}d", size, "f4", 4, linear=True)
        halves = [corners[..., :4], corners[..., 4:]][: 1 + (dimensions == 3)]
        return {"weights": np.hstack([texture.read(gpu, half.copy(), at) for half in halves])}

    return Case(f"linear.weights{dimensions}d", run)


def filtering() -> Iterator[Case]:
    line, plane, volume, close = (13, 0, 0), (13, 7, 0), (6, 5, 3), within(absolute=2e-7)
    yield from map(weights, (1, 2, 3))
    for reader, size in {"tex1d": line, "tex2d": plane, "tex3d": volume}.items():
        yield reads(f"linear.{reader}", {m: Texture(reader, size, address=m, linear=True) for m in ("clamp", "border")}, close)
    for name, size in {"power_of_two": (16, 8, 0), "odd": plane}.items():
        modes = {m: Texture("tex2d", size, address=m, normalised=True, linear=True) for m in ADDRESS_MODES}
        yield reads(f"linear.normalised.{name}", modes, close)
    yield reads("linear.pitched", Texture("tex2d", plane, "f4", 2, linear=True, pitched=True), close)
    yield reads("linear.layered", Texture("layered2d", volume, "f4", 4, linear=True), close)
    yield reads("linear.halves", formats("tex2d", plane, "f2", linear=True), within(absolute=5e-4))
    fractions = formats("tex2d", plane, "u1 i1 u2 i2", linear=True, as_float=True)
    yield reads("linear.fractions", fractions, within(absolute=3.1e-5))


def special_coordinates(gpu: Gpu, random: Random) -> Outputs:
    values = np.array([np.nan, np.inf, -np.inf, 1e30, -1e30, -0.0, 1e-40, -1e-40, -1e-9, 1, 8, 2**24, 2**31], np.float32)
    at, data = np.resize(values, 128).repeat(4).reshape(-1, 4), texels(random, (8, 0, 0), "f4", 1)
    textures = {m: Texture("tex1d", (8, 0, 0), address=m, normalised=m in ("wrap", "mirror")) for m in ADDRESS_MODES}
    return {mode: texture.read(gpu, data, at)[: len(values), 0] for mode, texture in textures.items()}


def mipmap(gpu: Gpu, random: Random) -> Outputs:
    with Objects(gpu) as objects:
        descriptor = ArrayDescriptor(8, 8, 0, FORMATS["f4"], 1, 0)
        levels = objects.make("cuMipmappedArrayCreate", "cuMipmappedArrayDestroy", C.byref(descriptor), 4)
        for level in range(4):
            array = C.c_uint64()
            gpu.call("cuMipmappedArrayGetLevel", C.byref(array), levels, level)
            copy_texels(gpu, array, texels(random, (8 >> level, 8 >> level, 0), "f4", 1), "src", "dst")
        sampler = TextureDescriptor(flags=NORMALISED_COORDINATES, max_level=3)
        at = random.uniform(0, 1, 4 * READS).reshape(-1, 4)
        at[:, 2] = random.integers(-4, 20, READS) / 4
        return {"out": sample(gpu, "level2d", "f", objects.texture(Resource(MIPMAP_RESOURCE, levels.value), sampler), at)}


def sizes(gpu: Gpu, random: Random) -> Outputs:
    """Only the dimensions that a texture has are compared."""
    outputs, function = {}, kernel(gpu, "textures", "texture_size")
    for texture in (Texture("tex1d", (13, 0, 0)), Texture("tex2d", (13, 7, 0), pitched=True), Texture("tex3d", (6, 5, 3))):
        with Objects(gpu) as objects:
            handle = objects.texture(texture.resource(objects, texels(random, texture.size, "f4", 1)), texture.descriptor())
            outputs[texture.reader] = launch(gpu, function, 1, 1, [handle, blank(3)])["out"][: np.count_nonzero(texture.size)]
    return outputs


def surfaces(name: str, size: Size, format: str, channels: int, block: Size, flags: int = 0) -> Case:
    def run(gpu: Gpu, random: Random) -> Outputs:
        with Objects(gpu) as objects:
            source, target = (texels(random, size, format, channels) for _ in range(2))
            arrays = [objects.array(size, data, SURFACE | flags) for data in (source, target)]
            launch(gpu, kernel(gpu, "surfaces", f"surface_{name}"), 1, block, [objects.surface(a) for a in arrays])
            copy_texels(gpu, arrays[1], target, "dst", "src")
            return {"out": target}

    return Case(f"surface.{name}", run)


def cases() -> Iterator[Case]:
    yield from point_sampling()
    yield from filtering()
    yield Case("point.special_coordinates", special_coordinates)
    yield Case("point.mipmap", mipmap)
    yield Case("sizes", sizes)
    yield surfaces("1d", (50, 0, 0), "u2", 1, (64, 1, 1))
    yield surfaces("2d", (13, 7, 0), "u1", 4, (16, 8, 1))
    yield surfaces("3d", (6, 5, 3), "f4", 4, (6, 5, 3))
    yield surfaces("layered", (6, 5, 3), "u4", 1, (6, 4, 3), LAYERED)
