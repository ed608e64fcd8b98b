#!/usr/bin/env bash
# Each fuzz target, for FUZZ_SECONDS (ten minutes by default).
set -euo pipefail
export PATH="$PWD/target/ci/fuzz/bin:$PATH"
command -v cargo-fuzz > /dev/null || cargo install --quiet --locked --root target/ci/fuzz cargo-fuzz
fuzz/run.sh "${FUZZ_SECONDS:-600}"
