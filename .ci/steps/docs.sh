#!/usr/bin/env bash
# The manual's examples, the Rust reference, and the README's picture with the JIT and without.
set -euo pipefail

venv=$PWD/target/ci/conformance
[ -x "$venv/bin/python" ] || python3 -m venv "$venv"
"$venv/bin/pip" install --quiet ruff mypy cmake
# clients.sh has installed nvcc.
PATH=$venv/bin:$(echo "$PWD"/target/ci/clients/venv/lib/python3*/site-packages/nvidia/cu13/bin):$PATH

ruff check --no-cache --line-length 130 .ci examples/{programs,pytorch} crates/{abi,libraries,debug-ui}
mypy --strict --cache-dir "$venv/mypy-docs" .ci/docs.py examples/programs/saxpy.py
for generator in crates/{abi,libraries}/generate.py; do
    mypy --strict --cache-dir "$venv/mypy-docs" $generator
done
python .ci/docs.py "$@"

RUSTDOCFLAGS="-D warnings" cargo doc --quiet --no-deps -p softwarp

target/release/softwarp run examples/spheres.toml --out target/ci/compiled
SOFTWARP_LLVM=none target/release/softwarp run examples/spheres.toml --out target/ci/interpreted
cmp target/ci/{compiled,interpreted}/spheres.png
