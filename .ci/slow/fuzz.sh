#!/usr/bin/env bash
# Each fuzz target, for FUZZ_SECONDS (a minute by default). A new or changed parser deserves ten.
set -euo pipefail
export PATH="$PWD/target/ci/fuzz/bin:$PATH"
command -v cargo-fuzz > /dev/null || cargo install --quiet --locked --root target/ci/fuzz cargo-fuzz
fuzz/run.sh "${FUZZ_SECONDS:-60}"
