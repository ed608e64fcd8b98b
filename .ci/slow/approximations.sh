#!/usr/bin/env bash
# Each one-operand f32 approximation of --exact, on all 2^32 inputs, against an H100's checksums.
set -euo pipefail

cargo test --release -p softwarp-machine --lib -- --ignored all_inputs_give_the_checksums_of_an_h100
