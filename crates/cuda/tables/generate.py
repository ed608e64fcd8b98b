#!/usr/bin/env python3
"""Lists the names and numbers that a CUDA toolkit's headers declare. Usage: generate.py INCLUDE_FOLDER"""

import re
import sys
from collections import defaultdict
from pathlib import Path


def read(folder: Path, *names: str) -> str:
    return re.sub(
        r"/\*.*?\*/|//[^\n]*",
        "",
        "".join((folder / name).read_text() for name in names),
        flags=re.DOTALL,
    )


def codes(folder: Path) -> list[str]:
    """Each code's number, and its name in each API, or `-`."""
    driver = {
        int(n): name
        for name, n in re.findall(
            r"\b(CUDA_(?:SUCCESS|ERROR_\w+)) += (\d+)", read(folder, "cuda.h")
        )
    }
    types = read(folder, "driver_types.h")
    runtime = {
        int(n): name
        for name, n in re.findall(r"\b(cuda(?:Success|Error\w+)) += +(\d+)\b", types)
    }
    return [
        f"{n} {driver.get(n, '-')} {runtime.get(n, '-')}"
        for n in sorted(driver | runtime)
    ]


def versions(folder: Path) -> list[str]:
    """Each driver function, its per-thread suffix or `-`, and the version at which each signature of it came."""
    found: dict[str, set[int]] = defaultdict(set)
    suffixes: dict[str, str] = {}
    text = read(folder, "cudaTypedefs.h", "cudaGLTypedefs.h", "cudaProfilerTypedefs.h")
    for name, version, suffix in re.findall(r"\*PFN_(\w+?)_v(\d+)(?:_(pt..))?\)", text):
        if suffix:
            suffixes[name] = suffix
        else:
            found[name].add(int(version))
    return [
        f"{name} {suffixes.get(name, '-')} {' '.join(map(str, sorted(found[name])))}"
        for name in sorted(found)
    ]


if __name__ == "__main__":
    for table in (codes, versions):
        Path(__file__).with_name(f"{table.__name__}.txt").write_text(
            "\n".join(table(Path(sys.argv[1]))) + "\n"
        )
