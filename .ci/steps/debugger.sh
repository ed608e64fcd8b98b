#!/usr/bin/env bash
# The debugger's two faces, the prompt through a terminal and the adapter as an editor drives it, and
# its values against cuda-gdb's.
set -euo pipefail
. .ci/packages.sh
command -v npm > /dev/null || need_packages nodejs npm

work=$PWD/target/ci/debugger
tests=$PWD/crates/debug-ui/tests
mkdir -p "$work"
# clients.sh has installed nvcc.
PATH=${BIN:-$PWD/target/release}:$(echo "$PWD"/target/ci/clients/venv/lib/python3*/site-packages/nvidia/cu13/bin):$PATH
export SOFTWARP_CACHE=$work/cache

venv=$PWD/target/ci/conformance
[ -x "$venv/bin/python" ] || python3 -m venv "$venv"
"$venv/bin/pip" install --quiet pexpect
npm install --silent --no-audit --no-fund --prefix "$work" @vscode/debugadapter-testsupport@1.68.0
softwarp exec -- nvcc -G -arch=compute_80 "$tests/program.cu" -o "$work/program"

"$venv/bin/python" "$tests/terminal.py" "$work/program"
NODE_PATH=$work/node_modules node "$tests/adapter.js" "$work/program"
node --check editors/vscode/extension.js
python3 conformance/debugger.py --softwarp softwarp
