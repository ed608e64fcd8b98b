#!/usr/bin/env bash
# The Python package, on PyTorch's ordinary wheel: its lints, its types, its tests and its manual.
set -euo pipefail

. .ci/python.sh
use_pytorch pytorch --requirement python/requirements.txt

ruff check --no-cache python
ruff format --no-cache --check python
mypy --strict --cache-dir target/ci/pytorch/mypy python/softwarp
softwarp exec -- pytest -q -p no:cacheprovider -m "not slow"
python .ci/docs.py --pytorch
