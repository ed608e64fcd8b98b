#!/usr/bin/env bash
# What was released is still there: the C symbols, flags and variables that are listed in .ci/released.
# `cargo test` runs the released tests of the Rust API, and opens the stored files of each version.
set -euo pipefail
export LC_ALL=C PATH=$PWD/target/release:$PATH
released=.ci/released

# Fails with the lines of a list that standard input lacks.
keeps() {
    local lost
    lost=$(comm -23 <(sort "$released/$1.txt") <(sort -u))
    [ -z "$lost" ] || { printf 'released %s are gone:\n%s\n' "$1" "$lost"; return 1; }
    echo "all $(wc -l < "$released/$1.txt") released $1 are there"
}

symbols() { nm --dynamic --defined-only --just-symbols "$@" | sed 's/@.*//'; }
folder=$(softwarp env --folder)
symbols target/release/libcuda.so | keeps symbols
symbols "$folder/libcuda.so.1" "$folder/libcudart.so.13" | keeps symbols

cut -d' ' -f1,2 $released/flags.txt | uniq | while read -r command; do
    $command --help | grep -oE '^ +(-[a-zA-Z], )?--[a-z-]+' | grep -oE -- '-[-a-zA-Z]+' | sed "s/^/$command /"
done | keeps flags

grep -rohE 'SOFTWARP_[A-Z_]+' crates/*/src | keeps variables
