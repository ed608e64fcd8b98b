#!/usr/bin/env python3
"""Runs every kernel under NVIDIA's compute-sanitizer on a real GPU, and prints expected.tsv. The reports go to stderr."""

from __future__ import annotations

import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HERE = Path(__file__).resolve().parent
TOOLS = {"memcheck": ["--padding", "128"], "racecheck": [], "initcheck": [], "synccheck": []}
"""Without padding, memcheck misses global_read_past_end, whose read lands in the next allocation."""
COLUMNS = ("name", "kind", "lines", "h100_result", "sanitizer_found_with", "sanitizer_on_twin")


def output(name: str, tool: str | None = None) -> str:
    sanitizer = ["compute-sanitizer", "--tool", tool, *TOOLS[tool], "--print-limit", "3"] if tool else []
    command = [*sanitizer, sys.executable, str(HERE / "launch.py"), "--lib", "libcuda.so.1", name]
    text = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=120, check=False).stdout
    sys.stderr.write(f"## {name} {tool}\n{text}")
    if f"{name}: CUresult" not in text:
        raise RuntimeError(f"{name} did not run under {tool}")
    return text


def row(source: Path) -> tuple[str, ...]:
    """A tool has found a bug if its report names one of the marked lines. `h100_result` is the CUresult with no tool."""
    name, text = source.stem, source.read_text()
    lines = [str(number) for number, line in enumerate(text.splitlines(), 1) if line.endswith("// BUG")]
    found = [tool for tool in TOOLS if re.search(rf"{name}\.cu:({'|'.join(lines)})\b", output(name, tool))]
    alarms = [tool for tool in TOOLS if "SUMMARY: 0 " not in output(f"{name}.fixed", tool)]
    kind, result = re.findall(r"^// ([\w-]+):", text)[0], output(name).split()[-1]
    return name, kind, ",".join(lines), result, ",".join(found) or "missed", ",".join(alarms) or "clean"


if __name__ == "__main__":
    with ThreadPoolExecutor(10) as pool:
        for fields in (COLUMNS, *pool.map(row, sorted(HERE.glob("*.cu")))):
            print(*fields, sep="\t")
