#!/usr/bin/env python3
"""Runs acceptance cases against a libcuda and compares with what an H100 gave."""

from __future__ import annotations

import argparse
import importlib.util
import multiprocessing
import os
import re
import sys
import zlib
from collections import defaultdict
from collections.abc import Iterator
from multiprocessing.connection import Connection
from pathlib import Path

sys.dont_write_bytecode = True

import numpy as np

from case import Case, Outputs, Random
from cuda import Gpu

EXACT = {"SOFTWARP_EXACT": "1"}
HOPPER = {"SOFTWARP_CAPABILITY": "9.0"}
SETTINGS = {"exact": EXACT, "exact_edges": EXACT, "hopper": HOPPER, "hopper_edges": HOPPER | EXACT}
"""The variables that a group needs. Those that the caller has set win."""


def load_cases(path: Path) -> list[Case]:
    spec = importlib.util.spec_from_file_location(f"cases_{path.stem}", path)
    if spec is None or spec.loader is None:
        raise ImportError(f"{path} is not a Python file")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return list(module.cases())


def load_recorded(path: Path) -> dict[str, Outputs]:
    recorded: dict[str, Outputs] = defaultdict(dict)
    if path.exists():
        for key, values in np.load(path).items():
            case, output = key.rsplit("|", 1)
            recorded[case][output] = values
    return recorded


def work(cases: list[Case], library: str, salt: str, pipe: Connection) -> None:
    """Runs cases until one may have spoiled the context."""
    try:
        gpu = Gpu(library)
        for case in cases:
            outputs = {name: np.atleast_1d(v) for name, v in case.run(gpu, Random(salt + case.name)).items()}
            if not case.isolated:
                gpu.release()
            pipe.send(outputs)
            if case.isolated:
                return
    except Exception as error:  # noqa: BLE001 (whatever goes wrong is this case's failure)
        pipe.send(f"{type(error).__name__}: {error}")


def results(cases: list[Case], library: str, salt: str, timeout: float) -> Iterator[tuple[Case, Outputs | str]]:
    """Each case with its outputs or its error. A crash or a hang costs one case, not the run."""
    fork = multiprocessing.get_context("fork")
    while cases:
        receiver, sender = fork.Pipe(duplex=False)
        worker = fork.Process(target=work, args=(cases, library, salt, sender))
        worker.start()
        sender.close()
        while cases:
            case, cases = cases[0], cases[1:]
            try:
                result = receiver.recv() if receiver.poll(timeout) else f"no answer in {timeout:g} s"
            except EOFError:
                worker.join()
                result = f"the process died with status {worker.exitcode}"
            yield case, result
            if case.isolated or isinstance(result, str):
                break
        worker.kill()
        worker.join()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help="files of cases/, without .py (default: all)")
    parser.add_argument("--lib", required=True, help="the libcuda to load")
    parser.add_argument("-k", default="", metavar="REGEX", help="only the cases whose name matches")
    parser.add_argument("--record", type=Path, metavar="DIR", help="write DIR/GROUP.npz instead of comparing")
    parser.add_argument("--suite", type=Path, default=Path(__file__).parent, help="a folder with cases/ and recorded/")
    parser.add_argument("--salt", default="", help="draws other inputs; needs a recording made with the same salt")
    parser.add_argument("--timeout", type=float, default=120, help="seconds for one case")
    parser.add_argument("--one-in", type=int, default=1, metavar="N", help="only about one case in N, chosen by name")
    parser.add_argument("--seed", default="", help="changes which cases --one-in chooses")
    args = parser.parse_args()
    if args.record and (args.k or args.one_in != 1):
        parser.error("--record writes whole groups, so with -k or --one-in it would lose the other cases")

    passed = failed = 0
    inherited = dict(os.environ)
    for group in args.groups or sorted(p.stem for p in (args.suite / "cases").glob("[!_]*.py")):
        cases = [c for c in load_cases(args.suite / "cases" / f"{group}.py") if re.search(args.k, c.name)]
        cases = [c for c in cases if zlib.crc32((args.seed + c.name).encode()) % args.one_in == 0]
        os.environ.clear()
        os.environ.update(SETTINGS.get(group, {}) | inherited)
        recorded = load_recorded(args.suite / "recorded" / f"{group}.npz")
        fresh: Outputs = {}
        failed_before = failed
        for case, result in results(cases, args.lib, args.salt, args.timeout):
            problem: str | None
            if isinstance(result, str):
                problem = result
            elif args.record:
                problem = None
                fresh |= {f"{case.name}|{name}": values for name, values in result.items()}
            else:
                problem = case.mismatch(result, recorded[case.name])
            if problem:
                print(f"FAIL {group}/{case.name}: {problem}", flush=True)
            passed, failed = passed + (not problem), failed + bool(problem)
        if args.record and failed > failed_before:
            print(f"{group} is not recorded, as a case failed")
        elif args.record:
            args.record.mkdir(parents=True, exist_ok=True)
            np.savez_compressed(args.record / f"{group}.npz", **fresh)
    print(f"{passed} passed, {failed} failed")
    return 1 if failed or not passed else 0


if __name__ == "__main__":
    sys.exit(main())
