#!/usr/bin/env bash
# Linux on 64-bit Arm, under QEMU: the tests, the filetests and random kernels on both engines, whose
# results must equal this machine's. Arguments go to `cargo test`, in place of all that. Needs micromamba.
#
# QEMU keeps this machine's order of memory accesses, so it cannot show a missing fence. The JIT's
# and the machine's own tests look at the fences themselves.
set -euo pipefail
. .ci/arm.sh
. .ci/python.sh
sysroot=$arm_folder/sysroot
qemu=$arm_folder/qemu

# Unpacks Debian's LLVM for Arm, with all that it needs, and leaves this system's packages alone.
make_sysroot() {
    local state=$arm_folder/apt
    mkdir -p "$state"/{lists,archives}/partial "$sysroot.new"
    touch "$state/status"
    local apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o APT::Sandbox::User="$(id -un)"
        -o Dir::State="$state" -o Dir::State::status="$state/status" -o Dir::Cache="$state")
    # A source that has nothing for Arm makes this fail, and does no harm.
    "${apt[@]}" update || true
    "${apt[@]}" install --yes --download-only --no-install-recommends libllvm15
    for package in "$state"/archives/*.deb; do
        dpkg-deb --extract "$package" "$sysroot.new"
    done
    mv "$sysroot.new" "$sysroot"
}

if [ -z "${IN_ARM_NAMESPACE:-}" ]; then
    . .ci/packages.sh
    need_packages gcc-aarch64-linux-gnu libc6-dev-arm64-cross
    [ -d "$sysroot" ] || make_sysroot
    # QEMU before 8, as in Debian 12, takes seconds and gigabytes for each device's range of addresses.
    [ -d "$qemu" ] || micromamba create --yes --quiet --prefix "$qemu" --channel conda-forge qemu-execve-aarch64=10.2.2
    IN_ARM_NAMESPACE=1 exec unshare --map-root-user --mount bash "$0" "$@"
fi

# The tests start programs, and so does the JIT. From Linux 6.7 on, a namespace can have the kernel
# hand those to QEMU, with no change to the rest of the system.
mount -t binfmt_misc binfmt_misc /proc/sys/fs/binfmt_misc
arm_elf='\x7fELF\x02\x01\x01\x00\x00\x00\x00\x00\x00\x00\x00\x00\x02\x00\xb7\x00'
mask='\xff\xff\xff\xff\xff\xff\xff\x00\xff\xff\xff\xff\xff\xff\xff\xff\xfe\xff\xff\xff'
echo ":aarch64:M::$arm_elf:$mask:$qemu/bin/qemu-execve-aarch64:" > /proc/sys/fs/binfmt_misc/register

on_arm() {
    # The plainest Armv8.0: an instruction from a later version is then illegal.
    QEMU_CPU=cortex-a72 QEMU_LD_PREFIX=$sysroot LD_LIBRARY_PATH=$sysroot/usr/lib/aarch64-linux-gnu \
        CC=aarch64-linux-gnu-gcc TESTS_NEED_JIT=1 arm_cargo test --quiet --locked "$@"
}

if [ $# -gt 0 ]; then
    on_arm "$@"
    exit
fi

RANDOM_KERNELS=25 on_arm --workspace

# Under QEMU, LLVM takes seconds for each kernel. This machine's llvmlite makes Arm's code too.
export RANDOM_KERNELS=${ARM_RANDOM_KERNELS:-1000}
llvmlite=$(llvmlite_library)
SOFTWARP_LLVM=$llvmlite on_arm --workspace --test engines

# The engines have agreed with the interpreter there. It remains to compare the two interpreters.
export RANDOM_DIGESTS=1
cargo test --quiet --workspace --test engines > "$arm_folder/digests.here" &
on_arm --workspace --test engines > "$arm_folder/digests.arm"
wait $!
diff "$arm_folder"/digests.{here,arm}
[ "$(wc -l < "$arm_folder/digests.arm")" = "$RANDOM_KERNELS" ]
echo "$RANDOM_KERNELS random kernels give the same results on Arm and on $(uname -m)"
