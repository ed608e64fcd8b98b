#!/bin/sh
# Compiles each .cu file here to the .ptx beside it. Needs nvcc 13.0 on PATH, but no GPU.
set -eu
cd "$(dirname "$0")"
for source in *.cu; do
    nvcc -ptx -arch=compute_80 -o "${source%.cu}.ptx" "$source"
done
