"""Holds softwarp-gallery to outside judges: Pillow, FFmpeg, LAMMPS, exact arithmetic and the Schäfer-Turek cylinder.

Usage: outside.py GALLERY [CHECK...] [--device gpu] [--lammps FOLDER]
FOLDER holds LAMMPS's answers for its own examples: sds.in, sds.forces, sds.reference, ellipse.in and ellipse.pairs.
"""

from __future__ import annotations

import argparse
import decimal
import json
import math
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter

EXAMPLES = Path(__file__).resolve().parents[3] / "examples/gallery"
Array = NDArray[Any]


class Judge:
    def __init__(self, args: argparse.Namespace, folder: Path) -> None:
        self.args = args
        self.folder = folder
        self.failed = False

    def run(self, *words: object) -> Any:
        command = [self.args.gallery, "--device", self.args.device, "--quiet", *map(str, words)]
        return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout or "null")

    def at_most(self, name: str, value: float, limit: float) -> None:
        self.failed |= not value <= limit
        print(f"{'ok  ' if value <= limit else 'FAIL'} {name}: {value:.3g} (at most {limit:g})", flush=True)

    def near(self, name: str, value: float, wanted: float, limit: float) -> None:
        self.at_most(f"{name} is {value:.6g} for {wanted:.6g}, off by", abs(value / wanted - 1), limit)


def pillow(judge: Judge) -> None:
    random = np.random.default_rng(1)
    noise = Image.fromarray(random.integers(0, 256, (301, 403, 4), np.uint8))
    soft = noise.filter(ImageFilter.GaussianBlur(1))
    pictures = [
        soft.convert("RGB"),
        soft.convert("L"),
        noise.convert("RGB"),
        Image.open(EXAMPLES / "rings.png"),
        noise,
        noise.convert("LA"),
    ]
    source, target = judge.folder / "in.png", judge.folder / "out.png"
    for name, window in (("lanczos3", Image.Resampling.LANCZOS), ("catmull-rom", Image.Resampling.BICUBIC)):
        worst = 0
        unequal = 0.0
        for picture in pictures:
            picture.save(source)
            width, height = picture.size
            # Recent versions of Pillow swap the passes where the height shrinks far more than the width.
            for size in ((2 * width, 2 * height), (round(0.37 * width), round(0.37 * height)), (33, 517), (width, 7), (1, 1)):
                judge.run("resize", source, target, "--size", "{}x{}".format(*size), "--filter", name)
                error = abs(np.asarray(Image.open(target), int) - np.asarray(picture.resize(size, window)))
                worst = max(worst, error.max())
                unequal = max(unequal, np.mean(error > 0))
        judge.at_most(f"{name}, levels from Pillow", worst, 1)
        judge.at_most(f"{name}, share of unequal samples", unequal, 0.005)


def ffmpeg(judge: Judge) -> None:
    """FFmpeg must read what we write, and its own scaler must give nearly the same video."""
    source, target = judge.folder / "in.y4m", judge.folder / "out.y4m"
    command = ["ffmpeg", "-v", "error", "-y"]
    for layout in ("yuv420p", "yuv422p10le", "yuv444p", "gray16le"):
        pattern = ["-f", "lavfi", "-i", "testsrc2=322x182:duration=0.12,gblur=sigma=3", "-pix_fmt", layout, "-strict", "-1"]
        subprocess.run([*command, *pattern, source], check=True)
        judge.run("resize", source, target, "--size", "500x100")
        scaled = ["-i", str(source), "-vf", "scale=500:100:flags=lanczos+accurate_rnd"]
        bits = 8 if layout.endswith("p") else int(layout[-4:-2])
        ours, theirs = (
            np.frombuffer(subprocess.check_output([*command, *words, "-f", "rawvideo", "-"]), "u1" if bits == 8 else "<u2")
            for words in (["-i", str(target)], scaled)
        )
        judge.at_most(f"{layout}, mean 8-bit levels from FFmpeg", abs(ours.astype(int) - theirs).mean() / 2 ** (bits - 8), 0.5)


def judge_forces(judge: Judge, name: str, script: Path, forces: Array, totals: list[float]) -> None:
    ours = judge.run("forces", script, "--dump", judge.folder / "ours.dump", "--json")
    dump = np.loadtxt(judge.folder / "ours.dump", skiprows=9)
    assert np.array_equal(dump[:, 0], forces[:, 0])
    judge.at_most(f"{name}, forces", float(np.linalg.norm(dump - forces) / np.linalg.norm(forces[:, 1:])), 1e-4)
    judge.near(f"{name}, e_vdwl", ours["e_vdwl"], totals[0], 1e-5)
    judge.near(f"{name}, e_coul", ours["e_coul"], totals[1], 1e-5)
    judge.at_most(f"{name}, virial", abs(np.subtract(ours["virial"], totals[2:])).max() / abs(np.array(totals[2:])).max(), 1e-4)


def lammps_examples(judge: Judge) -> None:
    if not (folder := judge.args.lammps):
        print("skipped LAMMPS's own examples: no --lammps")
        return
    totals = [float(line.split()[1]) for line in (folder / "sds.reference").read_text().splitlines()[1:9]]
    judge_forces(judge, "sds", folder / "sds.in", np.loadtxt(folder / "sds.forces"), totals)
    judge.run("neighbors", folder / "ellipse.in", "--pairs", judge.folder / "pairs", "--json")
    ours, theirs = (np.loadtxt(path, int, usecols=range(4)) for path in (judge.folder / "pairs", folder / "ellipse.pairs"))
    judge.at_most(f"ellipse, lists of {len(theirs)} pairs that differ", not np.array_equal(ours, theirs), 0)


# Most builds lack the SPICA styles. mie/cut with the same powers, plus coul/long, is the same function.
AS_MIE = [
    (r"pair_style +\S+ +(\S+)", r"pair_style hybrid/overlay mie/cut \1 coul/long \1"),
    (r"lj(\d+)_(\d+) +(\S+) +(\S+)", r"mie/cut \3 \4 \1 \2"),
    (r"(read_data.*)", r"\1\npair_coeff * * coul/long"),
    (
        r"\nrun .*",
        """
kspace_modify compute no
pair_modify table 0
compute p all pressure NULL pair
thermo_style custom evdwl ecoul c_p[*]
dump f all custom 1 theirs.dump id fx fy fz
dump_modify f sort id format float %.17g
run 0
print "$(evdwl) $(ecoul) $(c_p[1]) $(c_p[2]) $(c_p[3]) $(c_p[4]) $(c_p[5]) $(c_p[6]) $(vol)" file totals""",
    ),
]


def lammps(judge: Judge) -> None:
    """What LAMMPS's own example leaves out: charged special pairs, fractional weights, and other boxes."""
    script, data = ((EXAMPLES / f"brine.{kind}").read_text() for kind in ("in", "data"))
    variants = {
        "brine": (script, data),
        "shifted, with a dielectric": (script.replace("bond_coeff", "pair_modify shift yes\ndielectric 2.5\nbond_coeff"), data),
        "a cutoff above half the box": (script.replace("long 12.0", "long 21.0"), data),
        "a tilted box": (script, data.replace("zhi\n", "zhi\n4.8 -9.6 14.4 xy xz yz\n")),
        "a slab": ("boundary p p f\n" + script.replace("gewald", "slab 3.0 gewald"), data),
    }
    for name, (text, atoms) in variants.items():
        (judge.folder / "brine.data").write_text(atoms)
        (judge.folder / "ours.in").write_text(text)
        for pattern, replacement in AS_MIE:
            text = re.sub(pattern, replacement, text)
        subprocess.run(["lmp", "-screen", "none", "-nocite"], input=text, text=True, cwd=judge.folder, check=True)
        e_vdwl, e_coul, *pressure, volume = np.loadtxt(judge.folder / "totals")
        totals = [e_vdwl, e_coul, *(part * volume / 68568.415 for part in pressure)]
        judge_forces(judge, name, judge.folder / "ours.in", np.loadtxt(judge.folder / "theirs.dump", skiprows=9), totals)


def exact(judge: Judge) -> None:
    random = np.random.default_rng(1)
    count = 1_000_000
    decimal.setcontext(decimal.Context(prec=60, Emin=decimal.MIN_EMIN, Emax=decimal.MAX_EMAX))
    wild = random.normal(size=count) * 10.0 ** random.integers(-320, 300, count)
    for name, values in (("near 1", random.uniform(0.99, 1.01, count)), ("of every size", np.where(wild == 0, 1, wild))):
        np.save(judge.folder / "values.npy", values)
        product = math.prod(map(decimal.Decimal, values.tolist()), start=decimal.Decimal(1))
        for op, wanted in {"product": product, "sum": math.fsum(values), "min": values.min(), "max": values.max()}.items():
            ours = decimal.Decimal(judge.run("reduce", judge.folder / "values.npy", "--op", op, "--json")["text"])
            judge.at_most(f"{op} of a million values {name}", abs(float(ours / decimal.Decimal(wanted) - 1)), 1e-9)


def cylinder(judge: Judge) -> None:
    steady, shedding = (
        judge.run("flow", EXAMPLES / f"cylinder-re{reynolds}.toml", "--out", judge.folder / "flow", "--json")["bodies"][0]
        for reynolds in (20, 100)
    )
    judge.near("drag at Re 20", steady["drag"]["mean"], 5.58, 0.02)
    judge.near("greatest drag at Re 100", shedding["drag"]["max"], 3.23, 0.02)
    judge.near("Strouhal number at Re 100", shedding["strouhal"], 0.30, 0.02)


def main() -> int:
    checks = {check.__name__: check for check in (pillow, ffmpeg, lammps, lammps_examples, exact, cylinder)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gallery")
    parser.add_argument("checks", nargs="*", default=list(checks), help=", ".join(checks))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--lammps", type=Path)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        judge = Judge(args, Path(folder))
        for name in args.checks:
            if (program := {"ffmpeg": "ffmpeg", "lammps": "lmp"}.get(name)) and not shutil.which(program):
                print(f"skipped {name}: {program} is not installed")
            else:
                checks[name](judge)
    return int(judge.failed)


if __name__ == "__main__":
    sys.exit(main())
