#!/bin/sh
# Regenerates the .ptx and .fatbin files here, except the hand-written jumps.ptx.
# Needs nvcc 13.0, clang 19, and a python3 with triton 3.6 and numba-cuda; no GPU.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
scratch=/tmp/softwarp-programs # fixed, because debug sections hold the directory's name
mkdir "$scratch"
trap 'rm -r "$scratch"' EXIT
cd "$scratch"
cp "$here"/*.cu "$here"/*.cuh "$here"/*.py .

cuda() { nvcc -std=c++17 -arch=compute_80 "$@"; }
for source in *.cu; do
    case $source in link_*) cuda -ptx -rdc=true "$source" ;; *) cuda -ptx "$source" ;; esac
done
cuda -ptx -G control.cu -o control.debug.ptx
cuda -ptx -G calls.cu -o calls.debug.ptx
cuda -ptx --jump-table-density=0 control.cu -o control.tables.ptx
cuda -ptx -lineinfo barriers.cu -o barriers.lineinfo.ptx
cuda -fatbin simple.cu -o simple.default.fatbin
cuda -fatbin --compress-mode=none simple.cu -o simple.none.fatbin
cuda -fatbin --compress-mode=speed simple.cu -o simple.speed.fatbin
for name in control barriers calls; do
    "${CLANG:-clang-19}" -x cuda --cuda-device-only --cuda-gpu-arch=sm_80 --cuda-feature=+ptx78 -nocudainc -nocudalib \
        -Wno-unknown-cuda-version -O2 -S $name.cu -o $name.clang.ptx
done
for script in *_kernels.py; do # through runpy, so that the file's name stays relative
    python3 -B -c "import runpy; runpy.run_path('$script', run_name='kernels')"
done

sed -i -E "/^\s*\.file/ { s|$scratch/||; s|\"/.*/include/|\"include/|; s|\"/.*/site-packages/|\"| }" ./*.ptx
cp ./*.ptx ./*.fatbin "$here"
