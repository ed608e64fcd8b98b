#!/usr/bin/env python3
"""Checks that --check finds each bug of cases.cu at its marked lines and nothing in its correct
twin, and that --schedule changes the results of races and of nothing else.

Usage: verify.py SOFTWARP NVCC
"""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

SOURCE = Path(__file__).resolve().with_name("cases.cu")
MARK = re.compile(r"// (\w+): ([a-z-]+)$")
SEEDS = range(8)
ORDER_MATTERS = ["read_after_write", "graph_without_edge", "host_reuses_staging", "host_reads_early"]
"""Each of these must give the right result with some seed, and a wrong one with another."""


class Program:
    """cases.cu, built in a scratch folder."""

    def __init__(self, softwarp: str, nvcc: str, folder: Path) -> None:
        self.exec = [softwarp, "exec", "--devices", "2", "--capability", "9.0", "--timeout", "60"]
        self.path = folder / "cases"
        self.report = folder / "report.json"
        build = [nvcc, "-arch=compute_90", "-g", "-lineinfo", str(SOURCE), "-o", str(self.path)]
        subprocess.run([*self.exec, "--", *build], check=True)

    def run(self, flags: list[str], *arguments: str) -> subprocess.CompletedProcess[str]:
        command = [*self.exec, *flags, "--", str(self.path), *arguments]
        return subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)

    def judge_bug(self, case: str, kind: str, lines: set[int]) -> str | None:
        """What is wrong with the findings of a planted bug, if anything."""
        done = self.run(["--check", "--report", str(self.report)], case)
        findings = json.loads(self.report.read_text())["findings"]
        if done.returncode != 1 or [finding["kind"] for finding in findings] != [kind]:
            return f"expected one finding of the kind {kind}\n{done.stderr}"
        places = findings[0]["locations"]
        named = {place["line"] for place in places if place["file"].endswith(SOURCE.name)}
        if not lines <= named or not findings[0]["help"]:
            return f"expected the lines {sorted(lines)}, and a cure\n{done.stderr}"
        return None

    def judge_twin(self, case: str, seed: int) -> str | None:
        """Likewise for a correct twin, in the usual order and in another."""
        for flags in (["--check"], ["--check", "--schedule", str(seed)]):
            done = self.run(flags, case, "fixed")
            if done.returncode != 0:
                return f"its correct twin fails with {' '.join(flags)}\n{done.stderr}"
        return None

    def judge_schedules(self, case: str) -> str | None:
        """Likewise for the results that seeds give a planted bug."""

        def statuses() -> list[int]:
            return [self.run(["--schedule", str(seed)], case).returncode for seed in SEEDS]

        first = statuses()
        if set(first) != {0, 1}:
            return f"the seeds give the statuses {first}"
        return None if statuses() == first else "a seed does not repeat"


def main() -> int:
    planted: dict[str, tuple[str, set[int]]] = {}
    for number, line in enumerate(SOURCE.read_text().splitlines(), 1):
        if mark := MARK.search(line):
            planted.setdefault(mark[1], (mark[2], set()))[1].add(number)

    failures = 0
    with tempfile.TemporaryDirectory() as folder:
        program = Program(sys.argv[1], sys.argv[2], Path(folder))
        cases = program.run([]).stdout.split()
        assert set(cases) == set(planted), set(cases) ^ set(planted)
        for seed, case in enumerate(cases):
            problem = program.judge_bug(case, *planted[case]) or program.judge_twin(case, seed)
            if problem is None and case in ORDER_MATTERS:
                problem = program.judge_schedules(case)
            if problem is not None:
                print(f"FAIL {case}: {problem}")
                failures += 1
    print(f"{len(cases) - failures} passed, {failures} failed")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
