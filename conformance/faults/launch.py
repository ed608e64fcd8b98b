#!/usr/bin/env python3
"""Launches one kernel with a planted bug (NAME), or its correct twin (NAME.fixed), and prints the CUresult."""

from __future__ import annotations

import argparse
import ctypes as C
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.dont_write_bytecode = True
sys.path.insert(0, str(HERE.parent))

import numpy as np

from cuda import Gpu

JIT_GENERATE_LINE_INFO = 13


def launch(gpu: Gpu, name: str) -> int:
    module, source, target = C.c_void_p(), C.c_uint64(), C.c_uint64()
    keys, values = (C.c_int * 1)(JIT_GENERATE_LINE_INFO), (C.c_void_p * 1)(1)
    gpu.call("cuModuleLoadDataEx", C.byref(module), (HERE / f"{name}.ptx").read_bytes(), 1, keys, values)
    function, data = gpu.function(module, "kernel"), np.arange(128, dtype=np.uint32)
    for address in (source, target):
        gpu.call("cuMemAlloc_v2", C.byref(address), C.c_size_t(data.nbytes))
    gpu.call("cuMemcpyHtoD_v2", source, C.c_void_p(data.ctypes.data), C.c_size_t(data.nbytes))
    if name == "use_after_free":
        gpu.call("cuMemFree_v2", source)
    gpu.launch(function, 2, 64, [np.uint64(source.value), np.uint64(target.value)], wait=False)
    return gpu.status("cuCtxSynchronize")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=sorted(p.stem for p in HERE.glob("*.ptx")), metavar="NAME")
    parser.add_argument("--lib", required=True, help="the libcuda to load")
    args = parser.parse_args()
    code = launch(Gpu(args.lib), args.name)
    print(f"{args.name}: CUresult {code}")
    return int(code != 0)


if __name__ == "__main__":
    sys.exit(main())
