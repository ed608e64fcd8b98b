#!/usr/bin/env bash
# The engines agree on many random kernels, and the JIT works with pip's LLVM and with newer ones. Those need micromamba.
set -euo pipefail
. .ci/python.sh

engines=(cargo test --release -p softwarp --test engines)
TESTS_NEED_JIT=1 RANDOM_KERNELS=${RANDOM_KERNELS:-1500} "${engines[@]}"

# The tests of the compiler's process, and then other kernels, with llvmlite.
llvmlite=$(llvmlite_library)
SOFTWARP_LLVM=$llvmlite cargo test --quiet --workspace --lib llvm::
SOFTWARP_LLVM=$llvmlite TESTS_NEED_JIT=1 RANDOM_SEED=100000 RANDOM_KERNELS=300 "${engines[@]}"

# The generator makes only what NVIDIA's assembler accepts. .ci/run has installed that.
kernels=$PWD/target/ci/random-kernels
ptxas=$(echo "$PWD"/target/ci/clients/venv/lib/python3*/site-packages/nvidia/cu13/bin/ptxas)
rm -rf "$kernels"
RANDOM_WRITE=$kernels RANDOM_KERNELS=1000 "${engines[@]}"
for kernel in "$kernels"/*.ptx; do
    "$ptxas" -O0 -arch sm_90 -o /dev/null "$kernel"
done

for version in 19 23; do
    prefix=$PWD/target/ci/llvm$version
    [ -d "$prefix" ] || micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge "libllvm$version"
    SOFTWARP_ENGINE=jit SOFTWARP_LLVM=$prefix/lib/libLLVM.so.$version.1 PYTHONDONTWRITEBYTECODE=1 \
        target/ci/conformance/bin/python conformance/run.py --lib target/release/libcuda.so programs
done
