#!/usr/bin/env bash
# The checker finds every planted bug between streams and on the host, and nothing in their correct twins.
set -euo pipefail

# The step for clients has usually installed these.
venv=target/ci/clients/venv
[ -x $venv/bin/python ] || python3 -m venv $venv
$venv/bin/pip install -q nvidia-cuda-{nvcc,crt}==13.0.88 nvidia-nvvm==13.0.88 \
    nvidia-cuda-runtime==13.0.96 nvidia-cuda-cccl==13.0.85

python3 conformance/streams/verify.py target/release/softwarp "$PWD"/$venv/lib/python3*/site-packages/nvidia/cu13/bin/nvcc
