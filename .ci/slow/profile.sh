#!/usr/bin/env bash
# A real browser shows the profile's page with its figures, and takes no name in the PTX for markup.
set -euo pipefail

. .ci/packages.sh
need_packages chromium
softwarp=$PWD/target/release/softwarp
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

echo 'out[i] = i; // </td><script>document.title = "ran"</script>' >'<img src=x>.cu'
cat >k.ptx <<'PTX'
.version 8.0
.target sm_80
.address_size 64
.file 1 "<img src=x>.cu"
.entry k(.param .u64 out) {
    .reg .u64 %p;  .reg .u32 %i;
    .loc 1 1 1
    ld.param.u64 %p, [out];
    mov.u32 %i, %tid.x;
    mad.wide.u32 %p, %i, 8, %p;
    st.global.u32 [%p], %i; // <iframe>
}
PTX
"$softwarp" run k.ptx --quiet --block 32 u32:zeros:64 --html page.html
# Chromium refuses to run as root with its sandbox.
sandbox=()
[ "$(id -u)" != 0 ] || sandbox=(--no-sandbox)
chromium --headless "${sandbox[@]}" --disable-gpu --disable-background-networking --user-data-dir=browser \
    --dump-dom "file://$PWD/page.html" 2>/dev/null >seen.html

grep -q '<title>softwarp profile</title>' seen.html
grep -q '<h2>&lt;img src=x&gt;.cu</h2>' seen.html
grep -q '>4</td><td>32.0</td><td>8.0</td>.*&lt;script&gt;' seen.html
if grep -E '<(script|img|iframe)' seen.html; then exit 1; fi
echo "the profile's page shows its figures, and names as text"
