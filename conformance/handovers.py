#!/usr/bin/env python3
"""Checks that on the JIT no warp goes to the interpreter, unless its own lanes wait for each other."""

from __future__ import annotations

import argparse
import ctypes
import os
import re
import sys
import tempfile
import traceback
from pathlib import Path

sys.dont_write_bytecode = True

from case import Case, Random
from cuda import Gpu
from run import load_cases

LANES_WAIT_FOR_EACH_OTHER = [
    # A collective or a barrier that the lanes reach at two places in the code.
    r" from two branches$",
    r"^warps/shuffle_across_branches$",
    r"^jumps/unaligned_barrier$",
    # A lock, and a baton, that pass from lane to lane.
    r"^waiting/(warp_spin_lock|relay)$",
]
"""The cases that must hand over. No other may."""

ROW = re.compile(r"^ *\d+ +[\d.]+ ms +(?P<engine>\S+) +(?:[\d.]+ ms|cached|-) +(?P<handovers>\d+) ", re.MULTILINE)
"""A kernel's row in the table of `--stats`."""


def stats_table(case: Case, library: str) -> str:
    """Runs a case in a process of its own, and gives what that wrote to its standard error."""
    with tempfile.TemporaryFile("w+") as log:
        if (child := os.fork()) == 0:
            os.dup2(log.fileno(), sys.stderr.fileno())
            try:
                case.run(Gpu(library), Random(case.name))
            except Exception:  # noqa: BLE001 (the missing table is then the failure)
                traceback.print_exc()
            # The table comes from one of C's exit handlers.
            ctypes.CDLL(None).exit(0)
        os.waitpid(child, 0)
        log.seek(0)
        return log.read()


def problem(case: Case, table: str) -> str | None:
    rows = list(ROW.finditer(table))
    if not rows or any(row["engine"] != "jit" for row in rows):
        return f"not all of it was compiled:\n{table}"
    handovers = sum(int(row["handovers"]) for row in rows)
    if any(re.search(pattern, case.name) for pattern in LANES_WAIT_FOR_EACH_OTHER):
        return None if handovers else "it is listed as needing the interpreter, and did not"
    return f"warps went to the interpreter {handovers} times" if handovers else None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="+", help="files of cases/, without .py")
    parser.add_argument("--lib", required=True, help="softwarp's libcuda")
    parser.add_argument("-k", default="", metavar="REGEX", help="only the cases whose name matches")
    parser.add_argument("--suite", type=Path, default=Path(__file__).parent, help="a folder with cases/")
    args = parser.parse_args()
    os.environ |= {"SOFTWARP_ENGINE": "jit", "SOFTWARP_STATS": "1"}
    # A group imports its helpers as `cases._name`.
    sys.path.insert(0, str(args.suite))

    passed = failed = 0
    for group in args.groups:
        for case in load_cases(args.suite / "cases" / f"{group}.py"):
            if not re.search(args.k, case.name):
                continue
            if why := problem(case, stats_table(case, args.lib)):
                print(f"FAIL {group}/{case.name}: {why}", flush=True)
                failed += 1
            else:
                passed += 1
    print(f"{passed} passed, {failed} failed")
    return 1 if failed or not passed else 0


if __name__ == "__main__":
    sys.exit(main())
