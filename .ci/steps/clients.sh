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
    "$clients/venv/bin/pip" install -q nvidia-cuda-{nvcc,crt,nvrtc}==13.0.88 nvidia-nvvm==13.0.88 \
        nvidia-cuda-runtime==13.0.96 nvidia-cuda-cccl==13.0.85
fi
cuda=$(echo "$clients"/venv/lib/python3*/site-packages/nvidia/cu13)
tests=crates/cuda/tests/nvcc
program=$clients/program

# Builds a test under `exec` with these flags, and runs it.
passes() {
    softwarp exec -- "$cuda/bin/nvcc" -o "$program" "$@"
    softwarp exec -- "$program"
}

# Expects a command to fail, and softwarp to say this.
says() {
    if "${@:2}" > "$program.log" 2>&1; then return 1; fi
    grep -q "$1" "$program.log"
}

passes $tests/runtime.cu -gencode arch=compute_80,code=sm_80
passes $tests/runtime.cu -arch=sm_80 -rdc=true -default-stream per-thread -cudart shared
passes $tests/nested.cu -arch=native -rdc=true -G -Werror all-warnings -L"$cuda/lib"
passes $tests/memory.cu
[ -e /dev/nvidiactl ] || says "run .softwarp exec" env IMPORTER=1 "$program" < /dev/null
PATH=$cuda/bin:$PATH passes $tests/nvrtc.cpp -l:libnvrtc.so.13 -lcuda

# Of several targets in one program, the one runs that an H200 chose.
chooses() { SOFTWARP_CAPABILITY=9.0 passes $tests/target.cu -DEXPECTED="\"$1\"" "${@:2}" -L"$cuda/lib"; }
chooses 900a -arch=sm_90a
chooses 900a -arch=sm_90a -rdc=true
chooses 900a -gencode arch=compute_90a,code=sm_90a -gencode arch=compute_90,code=compute_90
chooses 900 -gencode arch=compute_90,code=sm_90 -gencode arch=compute_90a,code=compute_90a
chooses 900 -gencode arch=compute_90,code=sm_90 -gencode arch=compute_80,code=compute_80
chooses 750 -gencode arch=compute_80,code=sm_80 -gencode arch=compute_75,code=compute_75

# Builds outside `exec`.
build() { "$cuda/bin/nvcc" examples/programs/squares.cu -o "$program" "$@" -L"$cuda/lib"; }
build -L"$(softwarp env --folder)" -arch=compute_80
softwarp exec -- "$program"
build -L"$(softwarp env --folder)" -gencode arch=compute_80,code=sm_80
says "holds no PTX" softwarp exec -- "$program"
build -arch=compute_80
says "NVIDIA's CUDA runtime linked into it" softwarp exec -- "$program"

# A program for CUDA 12, linked against NVIDIA's own runtime. Its headers need 13's `crt` folder.
old=$clients/cuda12/nvidia/cuda_runtime
[ -d "$old" ] ||
    "$clients/venv/bin/python" -m pip install -q --target "$clients/cuda12" nvidia-cuda-runtime-cu12==12.9.79
cc $tests/cuda12.c -o "$program" -I"$old/include" -I"$cuda/include" "$old/lib/libcudart.so.12"
softwarp exec -- "$program"

if [ -d $jobs ]; then
    softwarp exec -- python $jobs/numba_job.py
    softwarp exec -- thrust_job
else
    skip "numba-cuda and Thrust, as there is no $jobs"
fi
