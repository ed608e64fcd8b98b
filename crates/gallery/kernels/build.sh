#!/bin/sh
# Compiles each kernel here to the .ptx beside it. Needs nvcc 13.0 on PATH, or named by NVCC.
set -eu
cd "$(dirname "$0")"
compile() {
    name=$1
    shift
    "${NVCC:-nvcc}" -ptx -arch=compute_75 "$@" -o "$name.ptx" "$name.cu"
}
compile flow
# A checkpoint must go on with the same bits in every release, so nothing is fused after nvcc.
sed -i -E 's/^([[:space:]]*)(mul|add|sub)\.f32/\1\2.rn.f32/' flow.ptx
compile resize
compile reduce
# Which pairs lie inside a cutoff must not depend on fused rounding.
compile neighbors --fmad=false
compile forces --use_fast_math
