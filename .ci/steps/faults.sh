#!/usr/bin/env bash
# The checker finds every planted bug and nothing in correct programs, and the profiler counts as an H100 does.
set -euo pipefail

venv=target/ci/conformance
[ -x $venv/bin/python ] || python3 -m venv $venv
$venv/bin/pip install --quiet numpy
export PATH=$PWD/$venv/bin:$PATH PYTHONDONTWRITEBYTECODE=1
softwarp=$PWD/target/release/softwarp

python conformance/faults/verify.py "$softwarp"
python conformance/profile/patterns.py verify --softwarp "$softwarp"
"$softwarp" exec --check -- python conformance/run.py --lib libcuda.so.1 programs

gallery=("$softwarp" exec --check -- target/release/softwarp-gallery --quiet)
"${gallery[@]}" forces examples/gallery/brine.in >/dev/null
"${gallery[@]}" neighbors examples/gallery/rods.in >/dev/null
"${gallery[@]}" reduce examples/gallery/factors.csv >/dev/null
"${gallery[@]}" resize --size 300x200 examples/gallery/rings.png target/ci/checked.png
