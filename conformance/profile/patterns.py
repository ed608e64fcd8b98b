#!/usr/bin/env python3
"""Access patterns whose cost on a GPU is known, to hold `--profile` against.

launch   runs each pattern as one warp's one access, for a profiler to count
verify   compares softwarp's counts with expected.tsv

expected.tsv is from `ncu --metrics METRICS python3 patterns.py launch` (Nsight Compute 2025.3.1 on an H100), with
    sectors      l1tex__t_sectors_pipe_lsu_mem_global_op_ld.sum
    wavefronts   l1tex__data_pipe_lsu_wavefronts_mem_shared_op_{ld,st}.sum
    conflicts    l1tex__data_bank_conflicts_pipe_lsu_mem_shared_op_{ld,st}.sum
"""

from __future__ import annotations

import argparse
import csv
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.dont_write_bytecode = True
sys.path.insert(0, str(HERE.parent))

import numpy as np

from cuda import Gpu

IDLE = -1
FIELDS = {"sectors": "global_sectors", "wavefronts": "shared_wavefronts", "conflicts": "bank_conflicts"}
# Each name is space_operation_bytes_shape. The function gives the index of a lane's element.
SHAPES: dict[str, Callable[[int], int]] = {
    "contiguous": lambda lane: lane,
    "offset": lambda lane: lane + 1,
    "permuted": lambda lane: lane ^ 21,
    "stride2": lambda lane: 2 * lane,
    "stride3": lambda lane: 3 * lane,
    "stride8": lambda lane: 8 * lane,
    "stride32": lambda lane: 32 * lane,
    "uniform": lambda lane: 5,
    "pairs": lambda lane: lane // 2,
    "alternate": lambda lane: lane // 4 * 2 + lane % 2,
    "halves": lambda lane: lane % 16,
    "quarters": lambda lane: lane % 8,
    "pairstride2": lambda lane: lane // 2 * 2,
    "squares": lambda lane: lane * lane % 61,
    "first8": lambda lane: lane if lane < 8 else IDLE,
    "first16": lambda lane: lane if lane < 16 else IDLE,
    "even": lambda lane: lane // 2 if lane % 2 == 0 else IDLE,
}
FORMS = {
    1: ("u8", "%a"),
    4: ("u32", "%a"),
    8: ("v2.u32", "{%a, %b}"),
    16: ("v4.u32", "{%a, %b, %c, %d}"),
}
NAMES = [f"shared_{op}_{size}_{shape}" for op in ("ld", "st") for size in FORMS for shape in SHAPES] + [
    f"global_ld_{size}_{shape}" for size in FORMS for shape in SHAPES
]


def run(gpu: Gpu, name: str) -> None:
    space, op, size, shape = name.split("_")
    suffix, data = FORMS[int(size)]
    address = "[%near]" if space == "shared" else "[%far]"
    access = f"@%on {op}.volatile.{space}.{suffix} " + (f"{data}, {address};" if op == "ld" else f"{address}, {data};")
    ptx = f""".version 8.0\n.target sm_80\n.address_size 64
        .visible .entry {name}(.param .u64 buffer, .param .align 4 .b8 offsets[128]) {{
        .shared .align 128 .b8 tile[16384];
        .reg .b32 %a, %b, %c, %d, %near, %offset;  .reg .b64 %buffer, %far;  .reg .pred %on;
        mov.u32 %a, %laneid;  mov.u64 %far, offsets;  mad.wide.u32 %far, %a, 4, %far;  ld.param.u32 %offset, [%far];
        setp.ge.s32 %on, %offset, 0;  mov.u32 %near, tile;  add.u32 %near, %near, %offset;
        ld.param.u64 %buffer, [buffer];  mad.wide.s32 %far, %offset, 1, %buffer;
        mov.u32 %b, %a;  mov.u32 %c, %a;  mov.u32 %d, %a;
        {access}
        add.u32 %a, %a, %b;  add.u32 %a, %a, %c;  add.u32 %a, %a, %d;
        st.global.u32 [%buffer], %a;
        }}"""
    buffer = gpu.upload(np.zeros(4096, np.uint32))
    offsets = np.array([SHAPES[shape](lane) * int(size) for lane in range(32)], np.int32)
    gpu.launch(gpu.function(gpu.load(ptx), name), 1, 32, [buffer, offsets])
    gpu.release()


def verify(softwarp: str) -> int:
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder) / "report.json"
        command = [softwarp, "exec", "--profile", "--report", str(report), "--", sys.executable, __file__, "launch"]
        subprocess.run(command, capture_output=True, timeout=120, check=True)
        rows = json.loads(report.read_text())["profile"]
    accesses = [row for row in rows if ".volatile." in row["locations"][0]["ptx"]]
    counted = {row["kernel"]: [row[field] for field in FIELDS.values()] for row in accesses}
    with (HERE / "expected.tsv").open() as table:
        recorded = list(csv.DictReader(table, delimiter="\t"))
    expected = {row["pattern"]: [int(row[field]) for field in FIELDS] for row in recorded}
    wrong = [name for name, count in expected.items() if counted[name] != count]
    for name in wrong:
        print(f"{name}: counted {counted[name]}, expected {expected[name]}")
    print(f"{len(expected) - len(wrong)} of {len(expected)} access patterns agree")
    return int(bool(wrong))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("mode", choices=["launch", "verify"])
    parser.add_argument("--softwarp", default="softwarp", help="the command to verify")
    args = parser.parse_args()
    if args.mode == "verify":
        return verify(args.softwarp)
    gpu = Gpu("libcuda.so.1")
    for name in NAMES:
        run(gpu, name)
    return 0


if __name__ == "__main__":
    sys.exit(main())
