#!/usr/bin/env bash
# The oldest Rust that the manual promises accepts all of the code. Needs micromamba.
set -euo pipefail

version=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
prefix=$PWD/target/ci/rust-$version
[ -d "$prefix" ] || micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge "rust=$version"
export PATH=$prefix/bin:$PATH
rustc --version | grep -F " $version."
cargo check --quiet --locked --all-targets --target-dir "$prefix/target"
