"""cuFFT against numpy."""

import numpy as np
import pytest
from client import IS_SOFTWARP, TYPES, Array, Library, close, cuda, random, replay

fft = Library("libcufft.so.12", "cufft")
CODES = {"R2C": 0x2A, "C2R": 0x2C, "C2C": 0x29, "D2Z": 0x6A, "Z2D": 0x6C, "Z2Z": 0x69}
each_shape = pytest.mark.parametrize("shape", [(64,), (127,), (12, 10), (6, 15), (5, 6, 8)])


def plan(kind, shape, batch, source=(0, 1, 0), target=(0, 1, 0)):
    return fft.make("PlanMany", len(shape), np.int32(shape), *source, *target, CODES[kind], batch)


def rows(values):
    """On the device in row-major order."""
    return Array(values.T)


@each_shape
@pytest.mark.parametrize("t", "CZ")
def test_complex(shape, t):
    x, axes = random(TYPES[t], 3, *shape), range(1, len(shape) + 1)
    source, target, made = rows(x), rows(0 * x), plan(f"{t}2{t}", shape, 3)
    execute = getattr(fft, f"Exec{t}2{t}")
    execute(made, source, target, -1)
    close(target.get().T, np.fft.fftn(x, axes=axes))
    execute(made, target, target, 1)
    close(target.get().T, x * x[0].size)


@each_shape
@pytest.mark.parametrize("kind", ["R2C", "D2Z"])
@pytest.mark.parametrize("is_in_place", [False, True])
def test_real(shape, kind, is_in_place):
    x, n = random(np.float32 if kind == "R2C" else np.float64, 2, *shape), shape[-1]
    spectrum = np.fft.rfftn(x, axes=range(1, len(shape) + 1)).astype(TYPES[kind[2]])
    padding = [(0, 0)] * len(shape) + [(0, (2 - n % 2) * is_in_place)]
    source = rows(np.pad(x, padding))
    target = source if is_in_place else rows(0 * spectrum)
    getattr(fft, f"Exec{kind}")(plan(kind, shape, 2), source, target)
    close(target.get().T.view(spectrum.dtype), spectrum)
    getattr(fft, f"Exec{kind[::-1]}")(plan(kind[::-1], shape, 2), target, source)
    close(source.get().T[..., :n], x * x[0].size)


def test_an_advanced_layout_leaves_the_gaps_alone():
    x, y = random(np.complex64, 4, 9, 3), random(np.complex64, 3, 5, 8)
    target = rows(y)
    made = plan("C2C", (4, 6), 3, (np.int32([4, 9]), 3, 1), (np.int32([5, 8]), 1, 40))
    fft.ExecC2C(made, rows(x), target, -1)
    y[:, :4, :6] = np.fft.fft2(x[:, :6].transpose(2, 0, 1))
    close(target.get().T, y)


def test_it_is_captured():
    x = random(np.complex64, 4, 8)
    data, stream = rows(x), cuda.make("StreamCreate")
    made = fft.make("Plan2d", 4, 8, CODES["C2C"])
    fft.SetStream(made, stream)
    replay(stream, lambda: fft.ExecC2C(made, data, data, -1), 2)
    close(data.get().T, np.fft.fft2(np.fft.fft2(x)))


def test_bad_arguments():
    place, data = np.zeros(1, np.int32), Array(np.zeros(8, np.complex64))
    assert fft.status("Plan1d", place, 0, CODES["C2C"], 1) == 8
    assert fft.status("Plan1d", place, 8, 5, 1) == 3
    made = fft.make("Plan1d", 8, CODES["C2C"], 1)
    if IS_SOFTWARP:
        # On a GPU these are faults of a kernel.
        assert fft.status("ExecC2C", made, 0, data, -1) == 4
        assert fft.status("ExecC2C", made, data, int(data) + 8, -1) == 4
    fft.Destroy(made)
    assert fft.status("ExecC2C", made, data, data, -1) == 1
