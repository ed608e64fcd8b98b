#!/usr/bin/env bash
# cuBLAS, cuBLASLt, cuFFT, cuRAND and NVML against numpy and an H100's recorded numbers.
set -euo pipefail

venv=target/ci/conformance
[ -x $venv/bin/python ] || python3 -m venv $venv
$venv/bin/pip install --quiet numpy pytest

PYTHONDONTWRITEBYTECODE=1 target/release/softwarp exec -- \
    $venv/bin/pytest -q -rs -p no:cacheprovider conformance/libraries
