"""Numba kernels. Writes numba_NAME.ptx for each, with the entry renamed NAME; needs no GPU."""

import re
from collections.abc import Callable
from pathlib import Path

from numba import cuda, float64, int32, void


def smooth(image, out):
    y, x = cuda.grid(2)
    if y < image.shape[0] and x < image.shape[1]:
        total = 0.0
        for dy in range(-1, 2):
            for dx in range(-1, 2):
                total += image[(y + dy) % image.shape[0], (x + dx) % image.shape[1]]
        out[y, x] = total / 9


def digits(values, counts):
    near = cuda.shared.array(10, int32)
    if cuda.threadIdx.x < 10:
        near[cuda.threadIdx.x] = 0
    cuda.syncthreads()
    for i in range(cuda.grid(1), values.size, cuda.gridsize(1)):
        value = values[i]
        while value > 0:
            cuda.atomic.add(near, value % 10, 1)
            value //= 10
    cuda.syncthreads()
    if cuda.threadIdx.x < 10:
        cuda.atomic.add(counts, cuda.threadIdx.x, near[cuda.threadIdx.x])


def write(kernel: Callable, *types: object) -> None:
    ptx, _ = cuda.compile_ptx(kernel, void(*types), cc=(8, 0))
    entry = re.findall(r"\.entry (\w+)", ptx)[0]
    Path(f"numba_{kernel.__name__}.ptx").write_text(ptx.replace(entry, kernel.__name__))


write(smooth, float64[:, :], float64[:, :])
write(digits, int32[::1], int32[::1])
