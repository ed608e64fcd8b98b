#!/usr/bin/env bash
# The code for 64-bit Arm compiles, without a warning. .ci/slow/arm.sh runs it.
set -euo pipefail
. .ci/skip.sh
. .ci/arm.sh

if has_arm_rust || command -v micromamba > /dev/null; then
    arm_cargo clippy --quiet --locked --all-targets -- -D warnings
else
    skip "the build for Arm, which needs micromamba or \`rustup target add $arm_target\`"
fi
