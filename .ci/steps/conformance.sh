#!/usr/bin/env bash
# Every recorded case on the interpreter; whole programs, warps, Hopper and a tenth of the rest on the JIT.
set -euo pipefail
. .ci/skip.sh

venv=target/ci/conformance
[ -x $venv/bin/python ] || python3 -m venv $venv
$venv/bin/pip install --quiet numpy ruff mypy
export PATH=$PWD/$venv/bin:$PATH PYTHONDONTWRITEBYTECODE=1
library=$PWD/target/release/libcuda.so

(cd conformance && ruff check --no-cache . && mypy --cache-dir ../$venv/mypy .)

SOFTWARP_ENGINE=interp python conformance/run.py --lib "$library"
SOFTWARP_ENGINE=jit python conformance/run.py --lib "$library" programs warp hopper hopper_edges
python conformance/handovers.py --lib "$library" programs warp
SOFTWARP_ENGINE=jit python conformance/run.py --lib "$library" --one-in 10 --seed "$(git rev-parse HEAD 2>/dev/null)" \
    spelling integer float convert memory textures rare matrices sampling exact exact_edges
for engine in interp jit; do
    SOFTWARP_EXACT=0 SOFTWARP_ENGINE=$engine python conformance/run.py --lib "$library" exact exact_edges \
        -k '^fusing(?!.*reciprocal)'
done

# The cases that hold other people's code.
if [ -d ../shared/acceptance ]; then
    for engine in interp jit; do
        SOFTWARP_ENGINE=$engine python ../shared/acceptance/run.py --lib "$library" founding
        SOFTWARP_ENGINE=$engine python ../shared/acceptance/run.py --lib "$library" programs \
            -k '^(maths|physics|cub|groups|grid_sync)\b'
        SOFTWARP_CAPABILITY=9.0 SOFTWARP_ENGINE=$engine python ../shared/acceptance/run.py \
            --lib "$library" hopper -k '^clusters/'
    done
    python conformance/handovers.py --lib "$library" --suite ../shared/acceptance programs \
        -k '^(maths|physics|cub|groups|grid_sync)\b'
else
    skip "the cases with other people's code, as there is no ../shared/acceptance"
fi
