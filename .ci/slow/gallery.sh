#!/usr/bin/env bash
# The gallery against outside judges: Pillow, FFmpeg, LAMMPS, exact arithmetic and the Schäfer-Turek cylinder.
set -euo pipefail
. .ci/skip.sh

. .ci/packages.sh
need_packages ffmpeg lammps lammps-examples
work=$PWD/target/ci/gallery
[ -x "$work/bin/python" ] || python3 -m venv "$work"
"$work/bin/pip" install --quiet numpy pillow ruff mypy
export PATH=$work/bin:$PATH PYTHONDONTWRITEBYTECODE=1
checks=crates/gallery/checks
release=$PWD/target/release

ruff check --no-cache --config $checks/pyproject.toml $checks examples/gallery
ruff format --no-cache --check --config $checks/pyproject.toml $checks examples/gallery
mypy --cache-dir "$work/mypy" --config-file $checks/pyproject.toml $checks/*.py examples/gallery/*.py

"$release/softwarp-gallery" flow examples/gallery/mixer.toml --out "$work/mixer"

answers=()
if [ -d ../shared/references ]; then
    ../shared/references/lammps.sh "$work/lammps" >/dev/null
    answers=(--lammps "$work/lammps")
    python $checks/predecessors.py ../shared "$release/libcuda.so" --compare "$release/softwarp" --against interp
else
    skip "LAMMPS's answers and the founding kernels, as there is no ../shared/references"
fi
python $checks/outside.py "$release/softwarp-gallery" "${answers[@]}"
