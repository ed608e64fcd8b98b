#!/usr/bin/env bash
# Usage: fuzz/run.sh SECONDS [TARGET...]
# Seeds each target from the project's own files and fuzzes it, one on each core. Needs cargo-fuzz and a C++ compiler.
set -euo pipefail
cd "$(dirname "$0")"
seconds=$1
shift
[ $# -gt 0 ] || set -- ptx wrappers fatbin cubin job lammps debug_data expression
mkdir -p corpus/{ptx,wrappers,fatbin,cubin,job,lammps,debug_data,expression}

cp ../crates/softwarp/tests/filetests/*.ptx corpus/ptx/
cp ../examples/*.toml corpus/job/
for script in ../examples/gallery/*.in; do
    { cat "$script"; printf '\0'; cat "${script%.in}.data"; } > "corpus/lammps/${script##*/}"
done
sample=../examples/saxpy.ptx
{ echo 'const char *ptx ='; sed 's/.*/"&\\n"/' $sample; echo ';'; } > corpus/wrappers/string
{ echo '<html><pre>'; sed 's/</\&lt;/g' $sample; echo '</pre> Sign in'; } > corpus/wrappers/page
{ echo 'char ptx[] = {'; od -An -v -tx1 $sample | sed 's/ \(..\)/0x\1,/g'; echo '};'; } > corpus/wrappers/array
sed '1,/address_size/d; s/%ctaid.x/__cudart_i2opi_f/' $sample > corpus/wrappers/fragment
printf '\x80\x03\x00\x28\xb5\x2f\xfd\x00\x38\x1b\x00\x00z' > corpus/fatbin/zstd
printf '\x20\x03\x00\x30abc' > corpus/fatbin/lz4
# Made by `nvcc -cubin -lineinfo -arch=sm_80 saxpy.cu`.
cp seeds/saxpy.cubin corpus/cubin/
cp ../examples/smooth.ptx ../crates/cli/tests/fixtures/debugged.ptx corpus/debug_data/
printf '%s' '((dim3 *)table)[n & 1].y << 2 >= sizeof(long) ? table[0]@n : -1.5e3f / gone' > corpus/expression/sample

# The parsers have no unsafe code, so no sanitizer is needed, and with it no nightly compiler.
flags=(--sanitizer none --debug-assertions --codegen-units 16)
cargo fuzz build "${flags[@]}"
printf '%s\n' "$@" | xargs --max-procs "$(nproc)" -I{} \
    cargo fuzz run "${flags[@]}" {} -- -max_total_time="$seconds" -timeout=10 -rss_limit_mb=2048 -max_len=65536 -verbosity=0 \
    -print_final_stats=1
