"""Writes the pictures, data files and table that the gallery's examples read. Needs numpy and Pillow."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

HERE = Path(__file__).parent
RANDOM = np.random.default_rng(1)


def jittered(side: int, spacing: float, jitter: float) -> NDArray[np.float64]:
    """A cubic lattice whose last axis runs fastest."""
    points = np.indices((side,) * 3).reshape(3, -1).T + 0.5
    return points * spacing + RANDOM.uniform(-jitter, jitter, points.shape)


def data_file(name: str, header: list[str], length: float, sections: dict[str, list[str]]) -> None:
    lines = ["Written by make_inputs.py", "", *header, "", *(f"0 {length:g} {x}lo {x}hi" for x in "xyz")]
    for title, rows in sections.items():
        lines += ["", title, "", *rows]
    (HERE / name).write_text("\n".join(lines) + "\n")


def brine() -> None:
    atoms: list[str] = []
    bonds: list[str] = []
    for index, (x, y, z) in enumerate(jittered(7, 4.8, 0.4)):
        row, place = divmod(index, 7)
        kind = (3, 2, 2, 2, 3, 4, 4)[place] if row % 4 == 0 else 1
        atoms.append(f"{index + 1} {row + 1} {kind} {(0, 0, -0.3, 0.3)[kind - 1]} {x:.3f} {y:.3f} {z:.3f}")
        if kind in (2, 3) and place > 0:
            bonds.append(f"{len(bonds) + 1} 1 {index} {index + 1}")
    header = [f"{len(atoms)} atoms", "4 atom types", f"{len(bonds)} bonds", "1 bond types"]
    masses = [f"{kind} 54" for kind in range(1, 5)]
    data_file("brine.data", header, 7 * 4.8, {"Masses": masses, "Atoms # full": atoms, "Bonds": bonds})


def rods() -> None:
    atoms, shapes = [], []
    for number, (x, y, z) in enumerate(jittered(5, 2.2, 0.5), 1):
        is_rod = RANDOM.random() < 0.3
        atoms.append(f"{number} {1 + is_rod} 1 1 {x:.3f} {y:.3f} {z:.3f}")
        shapes.append(f"{number} 1 1 {3 if is_rod else 1} 1 0 0 0")
    header = [f"{len(atoms)} atoms", "2 atom types", f"{len(shapes)} ellipsoids"]
    data_file("rods.data", header, 11, {"Atoms # ellipsoid": atoms, "Ellipsoids": shapes})


def pictures() -> None:
    baffles = Image.new("L", (1280, 384), "white")
    draw = ImageDraw.Draw(baffles)
    draw.ellipse((740, -90, 860, 120), fill="black")
    draw.ellipse((900, 280, 1020, 480), fill="black")
    baffles.reduce(4).save(HERE / "baffles.png", optimize=True)

    # Rings that get finer outwards show at once whether a resampler aliases.
    y, x = np.mgrid[-128:128, -128:128]
    Image.fromarray(np.where((x * x + y * y) // 160 % 2, 255, 0).astype(np.uint8)).save(HERE / "rings.png", optimize=True)


def factors() -> None:
    (HERE / "factors.csv").write_text("n\n" + "".join(f"{n}\n" for n in range(1, 201)))


if __name__ == "__main__":
    brine()
    rods()
    pictures()
    factors()
