#!/usr/bin/env bash
# Every client in docs/compatibility.md, and numba-cuda's own tests.
set -euo pipefail
. .ci/skip.sh
.ci/steps/clients.sh
clients=$PWD/target/ci/clients
cuda=$(echo "$clients"/venv/lib/python3*/site-packages/nvidia/cu13)
export PATH="$PWD/target/release:$cuda/bin:$PATH"
jobs=../shared/clients

if [ ! -d $jobs ]; then
    skip "the other clients and numba-cuda's tests, as there is no $jobs"
    exit 0
fi
$jobs/install.sh "$clients" ffmpeg cudarc taichi halide pycuda
. "$clients/env.sh"
softwarp exec -- $jobs/ffmpeg.sh
softwarp exec -- cudarc_job
softwarp exec -- "$clients/pycuda/bin/python" $jobs/pycuda_job.py
for job in cuda_core taichi halide; do
    softwarp exec -- python $jobs/${job}_job.py
done
for device in CUDA CUDA:PTX; do
    DEV=$device softwarp exec -- python $jobs/tinygrad_job.py
done
softwarp exec -- nvcc -O1 -arch=compute_75 $jobs/thrust_job.cu -o "$clients/thrust_static"
softwarp exec -- "$clients/thrust_static"

# Some tests fail on a GPU too, so the count decides: it must reach the manual's.
softwarp exec -- python $jobs/numba_suite.py -q --timeout 600 > "$clients/numba.log" 2>&1 || true
tail -n 1 "$clients/numba.log"
passed=$(tail -n 1 "$clients/numba.log" | grep -oE '[0-9]+ passed' | cut -d' ' -f1)
claimed=$(grep -oE 'pytest reports [0-9,]+' docs/compatibility.md | tr -dc 0-9)
[ "$passed" -ge "$claimed" ]
