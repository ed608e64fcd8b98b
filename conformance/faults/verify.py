#!/usr/bin/env python3
"""Runs each planted bug and its twin under `softwarp exec --check`, and compares the reports with expected.tsv."""

from __future__ import annotations

import argparse
import csv
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent


def check(softwarp: str, name: str) -> tuple[int, list[dict[str, Any]]]:
    """The exit status and the findings of one kernel."""
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder) / "report.json"
        launch = [sys.executable, str(HERE / "launch.py"), "--lib", "libcuda.so.1", name]
        command = [softwarp, "exec", "--check", "--report", str(report), "--", *launch]
        status = subprocess.run(command, capture_output=True, timeout=120, check=False).returncode
        return status, json.loads(report.read_text())["findings"]


def complaint(softwarp: str, name: str, kind: str, lines: set[int]) -> str | None:
    status, findings = check(softwarp, name)
    right = [finding for finding in findings if finding["kind"] == kind]
    named = {at["line"] for finding in right for at in finding["locations"] if at["file"] == f"{name}.cu"}
    if status != 1 or right != findings or not lines <= named:
        return f"wanted {kind} at lines {sorted(lines)}; got status {status} and {findings}"
    status, findings = check(softwarp, f"{name}.fixed")
    return f"its twin gave status {status} and {findings}" if status or findings else None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("softwarp", help="the command to test")
    softwarp = parser.parse_args().softwarp
    with (HERE / "expected.tsv").open() as table:
        faults = list(csv.DictReader(table, delimiter="\t"))
    failed = 0
    for fault in faults:
        if why := complaint(softwarp, fault["name"], fault["kind"], set(map(int, fault["lines"].split(",")))):
            print(f"{fault['name']}: {why}")
            failed += 1
    print(f"{len(faults) - failed} of {len(faults)} bugs found, with clean twins")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
