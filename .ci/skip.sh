# shellcheck shell=bash
# A check that cannot run says so: at once, and again when .ci/run ends. .ci/full then fails.
skipped_list=$PWD/target/ci/skipped

skip() {
    mkdir -p "$(dirname "$skipped_list")"
    echo "SKIPPED: $1" | tee -a "$skipped_list"
}
