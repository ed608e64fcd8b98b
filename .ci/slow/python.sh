#!/usr/bin/env bash
# The Python package's slow tests, then its others on the oldest PyTorch and llvmlite that it supports.
set -euo pipefail

. .ci/python.sh
(
    use_pytorch pytorch --requirement python/requirements.txt
    softwarp exec -- pytest -q -p no:cacheprovider -m slow
)
use_pytorch oldest-pytorch torch==2.11.0 {nvidia-cuda-{nvcc,crt,cccl},nvidia-nvvm}'==13.0.*' \
    llvmlite==0.45.0 numpy ninja setuptools expecttest hypothesis scipy pytest pytest-timeout pytest-xdist
softwarp exec -- pytest -q -p no:cacheprovider -m "not slow"
