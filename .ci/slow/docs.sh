#!/usr/bin/env bash
# The manual's examples that take long or need other programs.
set -euo pipefail

. .ci/packages.sh
need_packages ffmpeg openmpi-bin libopenmpi-dev
bash .ci/steps/docs.sh --slow
