#!/usr/bin/env bash
# Each way to install softwarp, from the last commit, must give a command that works outside the checkout.
set -euo pipefail
. .ci/skip.sh

root=$PWD
work=$root/target/ci/install
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export CARGO_TARGET_DIR=$work/target SOFTWARP_CACHE=$scratch/cache
# Cargo takes what it built from git or a package for current, so only the dependencies may stay from an earlier run.
rm -rf "$CARGO_TARGET_DIR"/*/{.fingerprint,build}/softwarp* "$CARGO_TARGET_DIR/package"
git clone --quiet . "$scratch/source"
cp -r examples "$scratch"
cd "$scratch"

# Python that finds the package as PyTorch does.
entry_points='from importlib.metadata import entry_points
entry_points(group="torch.backends")["softwarp"].load()
import softwarp.pytorch'

# Runs the README's example, and programs under `exec`, with the command in this folder.
try() {
    rm -f spheres.png
    "$1/softwarp" run examples/spheres.toml
    test -s spheres.png
    "$1/softwarp" exec -- python3 examples/programs/saxpy.py | grep -Fx '1.0 3.5 6.0 8.5 ... 2498.5'
    "$1/softwarp" exec -- python3 -c "$entry_points"
}

# Only the wheel runs real work. The other routes are built unoptimised, in a third of the time.
export CARGO_PROFILE_RELEASE_OPT_LEVEL=0

echo "== cargo install --git"
cargo install --quiet --locked --git "file://$scratch/source" softwarp-cli --root cargo
try cargo/bin
cargo install --quiet --locked --git "file://$scratch/source" softwarp-gallery --root cargo
cargo/bin/softwarp-gallery reduce examples/gallery/factors.csv

echo "== cargo install --path"
(cd source && cargo install --quiet --locked --path crates/cli --root ../from-path)
try from-path/bin

echo "== pip, from a git URL"
python3 -m venv from-git
from-git/bin/pip install --quiet "git+file://$scratch/source"
try from-git/bin

echo "== pip, from a wheel built by maturin"
unset CARGO_PROFILE_RELEASE_OPT_LEVEL
python3 -m venv from-file
from-file/bin/pip install --quiet maturin
(cd source && ../from-file/bin/maturin build --quiet --release --out ../dist)
from-file/bin/pip install --quiet dist/softwarp-*.whl
try from-file/bin
from-file/bin/python -I -c "$entry_points"

echo "== that wheel, with the system's LLVM hidden"
# Runs a command in the wheel's environment alone, on an overlay of Debian's libraries that lacks LLVM.
without_system_llvm() {
    env -u SOFTWARP_LLVM -u LD_LIBRARY_PATH -u CONDA_PREFIX PATH="$scratch/from-file/bin:/usr/bin:/bin" \
        unshare --map-root-user --mount bash -ec '
            folder=/usr/lib/$(uname -m)-linux-gnu
            mkdir -p layers && mount -t tmpfs none layers && mkdir layers/{upper,work}
            # An overlay takes the device 0:0 for a deleted file.
            for library in "$folder"/libLLVM*; do mknod "layers/upper/${library##*/}" c 0 0; done
            mount -t overlay none -o "lowerdir=$folder,upperdir=layers/upper,workdir=layers/work,userxattr" "$folder"
            exec "$@"' bash "$@"
}
without_system_llvm softwarp doctor | grep "^ok  LLVM .*/from-file/.*/libllvmlite.so"
without_system_llvm softwarp exec --engine jit --stats -- python3 examples/programs/saxpy.py 2>&1 | grep -E ' jit .* saxpy'
if [ -f "$root/../shared/ml/test_user.py" ]; then
    cp "$root/../shared/ml/test_user.py" .
    from-file/bin/pip install --quiet --no-compile torch numpy pytest ninja setuptools 'cuda-toolkit[nvcc,cccl]'
    without_system_llvm softwarp exec -- pytest -q test_user.py
    # Its kernels are too short to be worth compiling, unless that is asked for.
    without_system_llvm softwarp exec --engine jit -- pytest -q test_user.py
else
    skip "PyTorch and Triton under the wheel, as there is no ../shared/ml"
fi

jobs=$root/../shared/clients
if [ -d "$jobs" ]; then
    clients=${CLIENTS:-$root/target/ci/clients}
    [ -f "$clients/env.sh" ] || "$jobs/install.sh" "$clients" python
    (. "$clients/env.sh" && from-file/bin/softwarp exec -- python "$jobs/numba_job.py")
else
    skip "numba-cuda under the wheel's command, as there is no ../shared/clients"
fi

echo "== cargo package"
# Cargo keeps the crates that it has unpacked by the target folder's path, so each run needs a new one.
ln -s "$CARGO_TARGET_DIR" target
(cd source && cargo package --quiet --locked --workspace --target-dir "$scratch/target")
try "$CARGO_TARGET_DIR/debug"
