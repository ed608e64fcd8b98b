"""Times a 2048³ cublasSgemm beside numpy. Run it under `softwarp exec`."""

import time

import numpy as np
from client import Array, blas, cuda, random

N = 2048
a, b, c = (random(np.float32, N, N) for _ in range(3))
handle, da, db, dc = blas.make("Create_v2"), Array(a), Array(b), Array(c)
one, zero = np.array(1, np.float32), np.array(0, np.float32)


def sgemm():
    blas.Sgemm_v2(handle, 0, 0, N, N, N, one, da, N, db, N, zero, dc, N)
    cuda.DeviceSynchronize()


for name, work in [("cublasSgemm", sgemm), ("numpy", lambda: np.matmul(a, b, out=c))]:
    times = []
    for _ in range(5):
        wall, busy = time.perf_counter(), time.process_time()
        work()
        times.append((time.perf_counter() - wall, time.process_time() - busy))
    wall, busy = (1000 * min(column) for column in zip(*times, strict=True))
    print(f"{name}: {wall:.0f} ms, and {busy:.0f} ms of processor time")
