#!/usr/bin/env bash
# The engines agree on many random kernels, and the JIT works with newer LLVMs. Those need micromamba.
set -euo pipefail

RANDOM_KERNELS=${RANDOM_KERNELS:-20000} cargo test --release -p softwarp --test engines

for version in 19 23; do
    prefix=$PWD/target/ci/llvm$version
    [ -d "$prefix" ] || micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge "libllvm$version"
    SOFTWARP_ENGINE=jit SOFTWARP_LLVM=$prefix/lib/libLLVM.so.$version.1 PYTHONDONTWRITEBYTECODE=1 \
        target/ci/conformance/bin/python conformance/run.py --lib target/release/libcuda.so programs
done
