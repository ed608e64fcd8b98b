#!/bin/sh
# Compiles each .cu file here to the .ptx beside it. Needs nvcc 13.0 on PATH, but no GPU.
set -eu
cd "$(dirname "$0")"
for name in coral saxpy spheres swirl; do
    nvcc -ptx -arch=compute_80 -o $name.ptx $name.cu
done
# These are for checking and profiling, so they name their source: by its path from the top of the checkout.
for name in shift sum; do
    nvcc -ptx -arch=compute_80 -lineinfo -o $name.ptx $name.cu
    sed -i "s|\"$PWD/|\"examples/|" $name.ptx
done
# This one is for the debugger. Its debug data holds the name of the folder that it was compiled in.
cp smooth.cu /tmp
(cd /tmp && nvcc -ptx -arch=compute_80 -G -o - smooth.cu && rm smooth.cu) | sed 's|"/tmp/|"examples/|' > smooth.ptx
