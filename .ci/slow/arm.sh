#!/usr/bin/env bash
# Linux on 64-bit Arm, under QEMU: the tests, the filetests and random kernels on both engines, whose
# results must equal this machine's. Arguments go to `cargo test`, in place of all that.
# Needs Debian 12 and micromamba.
#
# QEMU keeps this machine's order of memory accesses, so it cannot show a missing fence. The JIT's
# and the machine's own tests look at the fences themselves.
set -euo pipefail
. .ci/arm.sh
. .ci/python.sh
sysroot=$arm_folder/sysroot
qemu=$arm_folder/qemu

# Unpacks Debian's packages with all that they need, and leaves this system's own alone.
# Usage: unpack FOLDER ARCHITECTURE SUITE PACKAGES...
unpack() {
    local folder=$1 architecture=$2 suite=$3 state=$1.apt
    shift 3
    mkdir -p "$state"/{lists,archives}/partial "$folder.new"
    touch "$state/status"
    local archive
    archive=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' 'Codename: bookworm' | sort -u | sed -n 1p)
    echo "deb $archive $suite main" > "$state/sources.list"
    local apt=(apt-get -qq -o APT::Architecture="$architecture" -o APT::Architectures="$architecture"
        -o APT::Sandbox::User="$(id -un)" -o Dir::State="$state" -o Dir::State::status="$state/status"
        -o Dir::Cache="$state" -o Dir::Etc::SourceList="$state/sources.list" -o Dir::Etc::SourceParts=/nonexistent)
    "${apt[@]}" update
    "${apt[@]}" install --yes --download-only --no-install-recommends "$@"
    for package in "$state"/archives/*.deb; do
        dpkg-deb --extract "$package" "$folder.new"
    done
    mv "$folder.new" "$folder"
}

if [ -z "${IN_ARM_NAMESPACE:-}" ]; then
    . .ci/packages.sh
    need_packages gcc-aarch64-linux-gnu libc6-dev-arm64-cross
    # The tests run a shell and a few commands under `softwarp exec`, so those are Arm's too.
    [ -d "$sysroot" ] || unpack "$sysroot" arm64 bookworm libllvm15 dash coreutils
    ln -sf "$(command -v aarch64-linux-gnu-gcc)" "$sysroot/bin/cc"
    ln -sf "$(command -v aarch64-linux-gnu-ld)" "$sysroot/bin/ld"
    # Debian 12's own QEMU takes seconds and gigabytes for each device's range of addresses.
    [ -d "$qemu" ] || unpack "$qemu" "$(dpkg --print-architecture)" bookworm-backports qemu-user
    IN_ARM_NAMESPACE=1 exec unshare --map-root-user --mount bash "$0" "$@"
fi

# The tests start programs, and so does the JIT. From Linux 6.7 on, a namespace can have the kernel
# hand those to QEMU, with no change to the rest of the system.
mount -t binfmt_misc binfmt_misc /proc/sys/fs/binfmt_misc
arm_elf='\x7fELF\x02\x01\x01\x00\x00\x00\x00\x00\x00\x00\x00\x00\x02\x00\xb7\x00'
mask='\xff\xff\xff\xff\xff\xff\xff\x00\xff\xff\xff\xff\xff\xff\xff\xff\xfe\xff\xff\xff'
echo ":aarch64:M::$arm_elf:$mask:$qemu/usr/bin/qemu-aarch64:" > /proc/sys/fs/binfmt_misc/register

on_arm() {
    # The plainest Armv8.0: an instruction from a later version is then illegal.
    QEMU_CPU=cortex-a72 QEMU_LD_PREFIX=$sysroot LD_LIBRARY_PATH=$sysroot/usr/lib/aarch64-linux-gnu \
        CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER="timeout 3600 env PATH=$sysroot/bin:$sysroot/usr/bin:/usr/bin:/bin" \
        TESTS_NEED_JIT=1 TESTS_TIME_LIMIT=300 arm_cargo test --quiet --locked "$@"
}

if [ $# -gt 0 ]; then
    on_arm "$@"
    exit
fi

# These limit or measure the process's memory and files, which here would be QEMU's.
left_out=(a_cache_that_cannot_be_written of_address_space leave_address_space ptx_that_needs_more_memory memory_stays_flat)
echo "left out under QEMU: ${left_out[*]}"
# QEMU can deadlock in a `fork` while another thread is busy, so these run one at a time.
RUST_TEST_THREADS=1 RANDOM_KERNELS=10 on_arm --workspace --no-fail-fast -- "${left_out[@]/#/--skip=}"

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
