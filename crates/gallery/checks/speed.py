"""Times each tool on the CPU beside what a user would otherwise pick. Whole commands, the best of a few runs in turn.

Usage: speed.py GALLERY [--lammps FOLDER]
FOLDER holds sds.in and sds.data, LAMMPS's SDS monolayer. Needs ffmpeg, lmp and numpy.
"""

from __future__ import annotations

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

EXAMPLES = Path(__file__).resolve().parents[3] / "examples/gallery"
THREADS = len(os.sched_getaffinity(0))
ROUNDS = 3


def race(title: str, commands: dict[str, list[object]]) -> None:
    """The first round also fills the caches of files and of compiled kernels."""
    best = dict.fromkeys(commands, float("inf"))
    for _ in range(ROUNDS):
        for name, command in commands.items():
            start = time.perf_counter()
            subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL)
            best[name] = min(best[name], time.perf_counter() - start)
    print(f"{title}:", ", ".join(f"{name} {seconds:.3f} s" for name, seconds in best.items()), flush=True)


def flow(gallery: str) -> None:
    for width, height, steps in ((440, 82, 6000), (1280, 512, 300), (4096, 2048, 20)):
        body = f"body = [{{ circle = {{ center = [{height / 2}, {height / 2}], radius = {height / 8} }} }}]"
        scene = f"lattice = {{ width = {width}, height = {height} }}\nflow = {{ reynolds = 100, length = {height / 4} }}"
        Path("scene.toml").write_text(f"{scene}\nrun.steps = {steps}\n{body}\n")
        command = [gallery, "flow", "scene.toml", "--out", "flow"]
        said = "".join(subprocess.run(command, check=True, capture_output=True, text=True).stderr for _ in range(ROUNDS))
        rate = max(map(int, re.findall(r"(\d+) million", said)))

        # A plain loop that reads and writes as many bytes as a step does, on as many threads.
        sources, targets = np.ones((2, THREADS, 9 * width * height // THREADS), np.float32)

        def sweep(pair: tuple[np.ndarray, np.ndarray], steps: int = steps) -> None:
            for step in range(steps // 2):
                np.negative(pair[step % 2], out=pair[1 - step % 2])

        start = time.perf_counter()
        with ThreadPoolExecutor(THREADS) as pool:
            list(pool.map(sweep, zip(sources, targets, strict=True)))
        bandwidth = 72 * width * height * (steps // 2) / (time.perf_counter() - start) / 1e9
        print(f"flow {width}x{height}: {rate} million cells a second, {rate * 0.072:.1f} GB/s; a copy {bandwidth:.1f} GB/s")


def resize(gallery: str) -> None:
    ffmpeg: list[object] = ["ffmpeg", "-v", "error", "-y"]
    pattern = ["-f", "lavfi", "-i", "testsrc2=1920x1080:duration=2", "-pix_fmt", "yuv420p", "in.y4m"]
    subprocess.run([*map(str, ffmpeg), *pattern], check=True)
    for size in ("3840x2160", "710x400"):
        theirs = [*ffmpeg, "-i", "in.y4m", "-vf", f"scale={size}:flags=lanczos+accurate_rnd", "-f", "yuv4mpegpipe", "-"]
        race(f"resize 50 frames to {size}", {"ours": [gallery, "-q", "resize", "in.y4m", "-", "--size", size], "FFmpeg": theirs})


def lammps(gallery: str, folder: Path) -> None:
    lmp: list[object] = ["lmp", "-screen", "none", "-log", "none", "-nocite", "-in", "theirs.in"]
    # Most builds lack the SPICA styles; lj/cut/coul/long has the same loop and lists.
    script = (folder / "sds.in").read_text().replace("sds.data", str(folder / "sds.data"))
    script = re.sub(r"lj\d+_\d+", "", script.replace("lj/sdk", "lj/cut"))
    script = re.sub(r"(?m)^(bond|angle)_style.*", r"\1_style zero nocoeff", re.sub(r"(?m)^(fix|run|neighbor)\b.*", "", script))
    Path("theirs.in").write_text(
        f"{script}\nneighbor 0 bin\nkspace_modify compute no\ndump f all custom 1 dump id fx fy fz\nrun 0\n"
    )
    race("forces", {"ours": [gallery, "-q", "forces", folder / "sds.in", "--dump", "dump"], "LAMMPS": lmp})

    side = 46
    random = np.random.default_rng(1)
    points = (np.indices((side,) * 3).reshape(3, -1).T + random.uniform(0.3, 0.7, (side**3, 3))) * 1.5
    box = "".join(f"0 {1.5 * side} {x}lo {x}hi\n" for x in "xyz")
    atoms = "".join(f"{n} {n % 2 + 1} 1 1 {x:.4f} {y:.4f} {z:.4f}\n" for n, (x, y, z) in enumerate(points, 1))
    shapes = "".join(f"{n} 1 1 {n % 2 * 2 + 1} 1 0 0 0\n" for n in range(1, side**3 + 1))
    header = f"rods\n{side**3} atoms\n2 atom types\n{side**3} ellipsoids\n{box}"
    Path("rods.data").write_text(f"{header}\nAtoms\n\n{atoms}\nEllipsoids\n\n{shapes}")
    Path("ours.in").write_text(script := (EXAMPLES / "rods.in").read_text())
    Path("theirs.in").write_text(f"{script}\npair_modify compute no\nneighbor 0 bin\nrun 0\n")
    race(f"neighbors of {side**3} particles", {"ours": [gallery, "-q", "neighbors", "ours.in"], "LAMMPS": lmp})


def reduce(gallery: str) -> None:
    np.save("values.npy", np.random.default_rng(1).uniform(0.999, 1.001, 1 << 25))
    for op, function in (("product", "prod"), ("sum", "sum")):
        theirs: list[object] = [sys.executable, "-c", f"import numpy; print(numpy.load('values.npy').{function}())"]
        race(f"{op} of 256 MiB", {"ours": [gallery, "-q", "reduce", "values.npy", "--op", op], "numpy": theirs})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gallery", type=os.path.abspath)
    parser.add_argument("--lammps", type=lambda name: Path(name).resolve())
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for tool in (flow, resize, reduce):
            tool(args.gallery)
        if args.lammps:
            lammps(args.gallery, args.lammps)


if __name__ == "__main__":
    main()
