#!/usr/bin/env bash
# The Python package, on PyTorch's ordinary wheel: its lints, its types, its tests and its manual.
set -euo pipefail

. .ci/python.sh
use_pytorch pytorch --requirement python/requirements.txt

ruff check --no-cache python
ruff format --no-cache --check python
jit_script=crates/jit/src/llvm/llvmlite.py
ruff check --no-cache --config python/ruff.toml $jit_script
ruff format --no-cache --check --config python/ruff.toml $jit_script
mypy --strict --cache-dir target/ci/pytorch/mypy python/softwarp $jit_script
softwarp exec -- pytest -q -p no:cacheprovider -m "not slow"
# The examples run in a new folder each time, and a cached Triton kernel would name the last one.
rm -rf target/ci/examples-cache
SOFTWARP_CACHE=$PWD/target/ci/examples-cache python .ci/docs.py --pytorch
