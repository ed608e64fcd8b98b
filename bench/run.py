#!/usr/bin/env python3
"""Times kernels on a libcuda and on the OpenCL CPU platforms present, and verifies their outputs."""

from __future__ import annotations

import argparse
import json
import re
import runpy
import sys
import time
import zlib
from dataclasses import asdict
from functools import partial
from pathlib import Path

sys.dont_write_bytecode = True
sys.path.append(str(Path(__file__).resolve().parents[1] / "conformance"))

import numpy as np

import report
from devices import Cuda, OpenCl, peer_versions
from report import OURS, Result, Row
from worker import FORK, Failure, Steps, Suite, Worker

HERE = Path(__file__).resolve().parent
LIBRARY = HERE.parent / "target" / "release" / "libcuda.so"
SUITES = {"core": HERE, "everyday": HERE / "everyday", "classics": HERE / "classics"}
TURNS = 8
LAUNCHES_PER_TURN = 3
SECONDS_PER_KERNEL = 0.5
"""An implementation stops launching a kernel once its timed launches have used this much."""
LEAST_LAUNCHES = 9
"""But not before this many, since a runtime with tiers may compile during one of the first."""
PAUSE = 0.005
"""Lets the previous implementation's idle threads stop spinning."""


def load_suite(folder: Path, pattern: str) -> Suite:
    makers = runpy.run_path(str(folder / "suite.py"))["WORKLOADS"]
    return {
        folder / "kernels" / f"{make.__name__}.cu": make(np.random.default_rng(zlib.crc32(make.__name__.encode())))
        for make in makers
        if re.search(pattern, make.__name__)
    }


def take_turn(worker: Worker, samples: list[float]) -> None:
    time.sleep(PAUSE)
    for _ in range(LAUNCHES_PER_TURN):
        if sum(samples) < SECONDS_PER_KERNEL or len(samples) < LEAST_LAUNCHES:
            samples.append(worker.ask(Steps.launch))


def measure(source: Path, workers: dict[str, Worker], turns: int) -> Row:
    """The implementations take turns, so that a change in the machine's load falls on all of them."""
    row = {name: Result() for name in workers}
    for turn in range(turns + 2):
        for name, worker in workers.items():
            result = row[name]
            if result.error:
                continue
            try:
                if turn == 0:
                    result.first_launch = worker.ask(Steps.first_launch, source)
                elif turn > turns:
                    worker.ask(Steps.verify)
                else:
                    take_turn(worker, result.samples)
            except Failure as failure:
                result.error = str(failure)
    return row


def run_suite(suite: Suite, peers: dict[str, str], args: argparse.Namespace) -> dict[str, Row]:
    """Measures each kernel, and prints its line as soon as it has one."""
    workers = {OURS: Worker(partial(Cuda, args.lib), suite, args.timeout)}
    workers |= {name: Worker(partial(OpenCl, name), suite, args.timeout) for name in peers}
    rows: dict[str, Row] = {}
    for source in suite:
        row = rows[source.stem] = measure(source, workers, turns=0 if args.check else TURNS)
        if not args.check:
            print(report.line(source.stem, row), flush=True)
    for worker in workers.values():
        worker.stop()
    return rows


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lib", default=str(LIBRARY), help="the libcuda to time (default: the release build)")
    parser.add_argument("--peers", action="store_true", help="time the peers beside --lib")
    parser.add_argument("--check", action="store_true", help="verify outputs only, with no timing")
    parser.add_argument("-k", default="", metavar="REGEX", help="only the kernels whose name matches")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every sample here, in seconds")
    parser.add_argument("--suite", help=f"only this one: {', '.join(SUITES)}, or a folder with suite.py and kernels/")
    parser.add_argument("--timeout", type=float, default=120, help="seconds for one step of one implementation")
    args = parser.parse_args()

    peers: dict[str, str] = {}
    if args.peers:
        with FORK.Pool(1) as pool:
            peers = pool.apply(peer_versions)
        if not peers:
            parser.error("no OpenCL CPU platform found: run install-peers.sh DIR, then use DIR/bin/python")
    names = [OURS, *peers]
    for name, version in peers.items():
        print(f"{name}: {version}")
    if not args.check:
        print(report.heading(names), flush=True)

    rows: dict[str, Row] = {}
    for title in [args.suite] if args.suite else SUITES:
        if suite := load_suite(SUITES.get(title, Path(title)), args.k):
            own = run_suite(suite, peers, args)
            rows |= own
            if not args.check and not args.suite:
                print(f"{title}: {report.verdict(own, OURS)}\n", flush=True)
    if not rows:
        parser.error(f"no kernel matches {args.k!r}")

    errors = report.failures(rows)
    tally = f"{len(rows) * len(names) - len(errors)} passed, {len(errors)} failed"
    print(*errors, *([tally] if args.check else report.summary(rows, names)), sep="\n")
    if args.json:
        kernels = {kernel: {name: asdict(r) for name, r in row.items()} for kernel, row in rows.items()}
        scores = {} if args.check else {name: report.score(list(rows.values()), name) for name in names}
        args.json.write_text(json.dumps({"peers": peers, "scores": scores, "kernels": kernels}, indent=1) + "\n")
    return 1 if errors else 0


if __name__ == "__main__":
    sys.exit(main())
