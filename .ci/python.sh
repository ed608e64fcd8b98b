# shellcheck shell=bash
# Puts an environment with PyTorch's ordinary wheel (6 GB), and the release build, on PATH.
# Usage: use_pytorch NAME PIP-ARGUMENTS...
use_pytorch() {
    local venv=$PWD/target/ci/$1
    shift
    . .ci/packages.sh
    # Triton builds a small C module, and extensions are C++.
    need_packages g++ python3-dev
    [ -x "$venv/bin/python" ] || python3 -m venv "$venv"
    "$venv/bin/pip" install --quiet --no-compile "$@"
    export PATH=$PWD/target/release:$venv/bin:$PATH SOFTWARP_CACHE=$venv/cache
}

# Installs llvmlite, and prints the value of SOFTWARP_LLVM that chooses it.
llvmlite_library() {
    local venv=$PWD/target/ci/llvmlite
    [ -x "$venv/bin/python" ] || python3 -m venv "$venv"
    "$venv/bin/pip" install --quiet llvmlite >&2
    ls "$venv"/lib/python3*/site-packages/llvmlite/binding/libllvmlite.so
}
