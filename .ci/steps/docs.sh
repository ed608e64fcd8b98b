#!/usr/bin/env bash
# Runs the manual's examples in a scratch folder. `cargo test` runs those of docs/library.md.
#
# In a `console` block, each line that starts with `$ ` must succeed and print the lines below it.
# A `toml` block that starts with `version = 1` is a job, which must succeed beside the examples.
set -euo pipefail

root=$PWD
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cp -r examples "$scratch"
cd "$scratch"
export PATH=$root/target/release:$PATH LC_ALL=C

for page in command jobs; do
    awk -v page=$page '
        /^```/ { kind = kind ? "" : substr($0, 4); job = ""; first = 1; next }
        kind == "console" && /^\$ / { print substr($0, 3) > (page ".sh"); next }
        kind == "console" { print > (page ".wanted") }
        kind == "toml" && first && $0 == "version = 1" { job = "examples/" page "-" NR ".job.toml" }
        job { print > job }
        { first = 0 }
    ' "$root/docs/$page.md"
    bash -euo pipefail $page.sh | diff -u $page.wanted -
done
for job in examples/*.job.toml; do
    softwarp run "$job"
done

# The README's example, with the JIT and without.
softwarp run examples/spheres.toml --out compiled
SOFTWARP_LLVM=none softwarp run examples/spheres.toml --out interpreted
cmp compiled/spheres.png interpreted/spheres.png
