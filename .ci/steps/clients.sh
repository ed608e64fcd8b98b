#!/usr/bin/env bash
# Real programs under `softwarp exec`: ours, built by nvcc in each way that it links, then numba-cuda and Thrust.
set -euo pipefail
. .ci/skip.sh
export PATH="$PWD/target/release:$PATH"
clients=$PWD/target/ci/clients
jobs=../shared/clients

if [ -d $jobs ]; then
    $jobs/install.sh "$clients" python thrust
    . "$clients/env.sh"
else
    python3 -m venv "$clients/venv"
    "$clients/venv/bin/pip" install -q nvidia-cuda-{nvcc,crt}==13.0.88 nvidia-nvvm==13.0.88 \
        nvidia-cuda-runtime==13.0.96 nvidia-cuda-cccl==13.0.85
fi
cuda=$(echo "$clients"/venv/lib/python3*/site-packages/nvidia/cu13)
ours=-L$(softwarp env --folder)
program=$clients/runtime

build() { "$cuda/bin/nvcc" crates/cuda/tests/nvcc/runtime.cu -o "$program" "$@" -L"$cuda/lib"; }

# Expects the program to fail, and softwarp to say this.
refused() {
    if softwarp exec -- "$program" > "$program.log" 2>&1; then return 1; fi
    grep -q "$1" "$program.log"
}

build "$ours" -arch=sm_80
softwarp exec -- "$program"
build "$ours" -arch=sm_80 -rdc=true -default-stream per-thread -cudart shared
softwarp exec -- "$program"
build "$ours" -gencode arch=compute_80,code=sm_80
refused "holds no PTX"
build -arch=compute_80
refused "NVIDIA's CUDA runtime linked into it"

if [ -d $jobs ]; then
    softwarp exec -- python $jobs/numba_job.py
    softwarp exec -- thrust_job
else
    skip "numba-cuda and Thrust, as there is no $jobs"
fi
