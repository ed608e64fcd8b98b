#!/usr/bin/env bash
# Each way to install softwarp, from the last commit, must give a command that works outside the checkout.
set -euo pipefail

root=$PWD
work=$root/target/ci/install
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export CARGO_TARGET_DIR=$work/target SOFTWARP_CACHE=$scratch/cache
git clone --quiet . "$scratch/source"
cp -r examples "$scratch"
cd "$scratch"

# Runs the README's example, and a program under `exec`, with the command in this folder.
try() {
    rm -f spheres.png
    "$1/softwarp" run examples/spheres.toml
    test -s spheres.png
    "$1/softwarp" exec -- python3 -c '
import ctypes
cuda, count = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
assert cuda.softwarpVersion and cuda.cuInit(0) == 0
assert cuda.cuDeviceGetCount(ctypes.byref(count)) == 0 and count.value == 1'
}

echo "== cargo install --git"
cargo install --quiet --locked --git "file://$scratch/source" softwarp-cli --root cargo
try cargo/bin

echo "== pip, from a git URL"
python3 -m venv from-git
from-git/bin/pip wheel --quiet --no-deps --wheel-dir wheels "git+file://$scratch/source"
from-git/bin/pip install --quiet wheels/softwarp-*.whl
try from-git/bin

echo "== pip, from a wheel built by maturin"
python3 -m venv from-file
from-file/bin/pip install --quiet maturin
(cd source && ../from-file/bin/maturin build --quiet --release --out ../dist)
from-file/bin/pip install --quiet dist/softwarp-*.whl
try from-file/bin

jobs=$root/../shared/clients
if [ -d "$jobs" ]; then
    clients=${CLIENTS:-$root/target/ci/clients}
    [ -f "$clients/env.sh" ] || "$jobs/install.sh" "$clients" python
    (. "$clients/env.sh" && from-file/bin/softwarp exec -- python "$jobs/numba_job.py")
fi

echo "== cargo package"
(cd source && cargo package --quiet --locked --workspace)
try "$CARGO_TARGET_DIR/debug"
