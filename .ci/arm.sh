# shellcheck shell=bash
# The Rust that builds for Linux on 64-bit Arm: rustup's, if it has that target, or else
# conda-forge's, which needs micromamba.
arm_target=aarch64-unknown-linux-gnu
arm_folder=$PWD/target/ci/arm

has_arm_rust() {
    [ -d "$(rustc --print target-libdir --target $arm_target)" ]
}

# Runs cargo for Arm, in a target folder of its own. Usage: arm_cargo COMMAND ARGUMENTS...
arm_cargo() {
    local rust=$arm_folder/rust path=$PATH
    if ! has_arm_rust; then
        [ -d "$rust" ] || micromamba create --yes --quiet --prefix "$rust" --channel conda-forge \
            rust=1.94.0 rust-std-$arm_target=1.94.0
        path=$rust/bin:$PATH
    fi
    PATH=$path CARGO_TARGET_DIR=$arm_folder/target CARGO_BUILD_TARGET=$arm_target \
        CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc cargo "$@"
}
