#!/usr/bin/env bash
# Every recorded case on the JIT, the routines at each vector level, and the spellings that ptxas accepts.
set -euo pipefail

venv=target/ci/conformance
[ -x $venv/bin/python ] || python3 -m venv $venv
$venv/bin/pip install --quiet numpy nvidia-cuda-nvcc==13.0.88
export PATH=$PWD/$venv/bin:$PATH PYTHONDONTWRITEBYTECODE=1
library=$PWD/target/release/libcuda.so

SOFTWARP_ENGINE=jit python conformance/run.py --lib "$library"

levels=(sse2)
grep -qw avx2 /proc/cpuinfo && levels+=(avx2)
grep -qw avx512vl /proc/cpuinfo && levels+=(avx512)
for level in "${levels[@]}"; do
    for engine in interp jit; do
        echo "$level, $engine"
        SOFTWARP_SIMD=$level SOFTWARP_ENGINE=$engine python conformance/run.py --lib "$library" \
            programs textures sampling matrices exact hopper_edges
    done
done

python conformance/legality.py --lib "$library" --ptxas "$(find "$PWD/$venv" -name ptxas -type f)"
