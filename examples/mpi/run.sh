#!/usr/bin/env bash
# Builds heat.cu and checks that two ranks give what one does.
# Needs softwarp and nvcc on the PATH, and Open MPI (Debian: openmpi-bin and libopenmpi-dev).
set -euo pipefail
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT

softwarp exec -- nvcc -ccbin mpicxx -DOMPI_SKIP_MPICXX "$(dirname "$0")/heat.cu" -o "$work/heat"

# Containers often run as root, and with fewer cores than ranks.
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
for ranks in 1 2; do
    mpirun --oversubscribe -n $ranks softwarp exec --threads 1 -- "$work/heat" > "$work/$ranks"
    echo "$ranks rank(s): $(cat "$work/$ranks")"
done
cmp "$work/1" "$work/2"
