#!/usr/bin/env python3
"""Runs each planted bug and its twin under the checker.

Those of this folder go through `softwarp exec`, and expected.tsv says what must be found. Those of the folders below go through
`softwarp run`, and say it themselves: the kind in the first line, and the places by `// BUG`. Their twins must also give one
result under several schedules.
"""

from __future__ import annotations

import argparse
import csv
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
USUAL_FLAGS = "--grid 2 --block 128"
SEEDS = range(4)

Findings = list[dict[str, Any]]


def check(softwarp: str, name: str) -> tuple[int, Findings]:
    """The exit status and the findings of one kernel."""
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder) / "report.json"
        launch = [sys.executable, str(HERE / "launch.py"), "--lib", "libcuda.so.1", name]
        command = [softwarp, "exec", "--check", "--report", str(report), "--", *launch]
        status = subprocess.run(command, capture_output=True, timeout=120, check=False).returncode
        return status, json.loads(report.read_text())["findings"]


def run(softwarp: str, ptx: Path, flags: list[str]) -> tuple[int, Findings, str]:
    """The exit status, the findings and the output of one kernel of the folders below."""
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder) / "report.json"
        buffers = ["in=u32:range:4096", "out=u32:zeros:4096", "--print", "out"]
        command = [softwarp, "run", str(ptx), *buffers, *flags, "--check", "--report", str(report)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
        return done.returncode, json.loads(report.read_text())["findings"], done.stdout


def is_found(findings: Findings, file: str, kind: str, lines: set[int]) -> bool:
    """Whether all findings are of the right kind, and together name the lines."""
    named = {at["line"] for finding in findings for at in finding["locations"] if Path(at["file"]).name == file}
    return {finding["kind"] for finding in findings} == {kind} and lines <= named


def complaint(softwarp: str, name: str, kind: str, lines: set[int]) -> str | None:
    status, findings = check(softwarp, name)
    if status != 1 or not is_found(findings, f"{name}.cu", kind, lines):
        return f"wanted {kind} at lines {sorted(lines)}; got status {status} and {findings}"
    status, findings = check(softwarp, f"{name}.fixed")
    return f"its twin gave status {status} and {findings}" if status or findings else None


def complaint_about_source(softwarp: str, source: Path) -> str | None:
    text = source.read_text()
    kind = re.findall(r"^// ([\w-]+):", text)[0]
    lines = {number for number, line in enumerate(text.splitlines(), 1) if line.endswith("// BUG")}
    own_flags = re.search(r"^// run: (.*)", text, re.MULTILINE)
    flags = (own_flags[1] if own_flags else USUAL_FLAGS).split()

    status, findings, _ = run(softwarp, source.with_suffix(".ptx"), flags)
    if status == 0 or not is_found(findings, source.name, kind, lines):
        return f"wanted {kind} at lines {sorted(lines)}; got status {status} and {findings}"

    outputs = set()
    for schedule in [[], *(["--schedule", str(seed)] for seed in SEEDS)]:
        status, findings, output = run(softwarp, source.with_suffix(".fixed.ptx"), flags + schedule)
        if status or findings:
            return f"its twin gave status {status} and {findings}, with the flags {flags + schedule}"
        outputs.add(output)
    return "its twin's result depends on the schedule" if len(outputs) > 1 else None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("softwarp", help="the command to test")
    softwarp = parser.parse_args().softwarp
    complaints = {}
    with (HERE / "expected.tsv").open() as table:
        for fault in csv.DictReader(table, delimiter="\t"):
            lines = set(map(int, fault["lines"].split(",")))
            complaints[fault["name"]] = complaint(softwarp, fault["name"], fault["kind"], lines)
    for folder in ("hopper", "subtle"):
        for source in sorted((HERE / folder).glob("*.cu")):
            complaints[f"{folder}/{source.stem}"] = complaint_about_source(softwarp, source)

    failures = {name: why for name, why in complaints.items() if why}
    for name, why in failures.items():
        print(f"{name}: {why}")
    print(f"{len(complaints) - len(failures)} of {len(complaints)} bugs found, with clean twins")
    return int(bool(failures))


if __name__ == "__main__":
    sys.exit(main())
