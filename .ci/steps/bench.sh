#!/usr/bin/env bash
# The speed suite's kernels give the right results. Nothing is timed.
set -euo pipefail

venv=target/ci/conformance
[ -x $venv/bin/python ] || python3 -m venv $venv
$venv/bin/pip install --quiet numpy ruff mypy
export PATH=$PWD/$venv/bin:$PATH

(cd bench && ruff check --no-cache . && mypy --cache-dir ../$venv/mypy-bench .)
SOFTWARP_ENGINE=jit python bench/run.py --check
