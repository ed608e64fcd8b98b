#!/usr/bin/env bash
# Programs that exit while LLVM is compiling end with 0 and the right result, and their kernel still reaches the cache.
set -euo pipefail

softwarp=${SOFTWARP:-target/release/softwarp}
wanted=${EXITS:-200}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# One long basic block, which takes LLVM longer than any of the runs.
{
    echo '.version 8.0 .target sm_80 .address_size 64 .entry churn(.param .u64 out) { .reg .b32 %r; .reg .b64 %d;'
    echo 'ld.param.u64 %d, [out]; mov.u32 %r, %tid.x;'
    for step in $(seq 500); do echo "mad.lo.u32 %r, %r, %r, $step;"; done
    echo 'st.global.u32 [%d], %r; }'
} > "$scratch/churn.ptx"

# A client of the drop-in library, which returns from `main` as any C program does.
cat > "$scratch/client.c" <<'C'
#include <stdio.h>
#include <stdlib.h>
int cudaMalloc(void **, size_t), cuModuleLoad(void **, const char *), cuModuleGetFunction(void **, void *, const char *);
int cuLaunchKernel(void *, int, int, int, int, int, int, int, void *, void **, void **), cuMemcpyDtoH_v2(void *, void *, size_t);
int main(int count, char **words) {
    void *out, *module, *kernel, *arguments[] = {&out};
    unsigned result, expected = 0;
    if (cudaMalloc(&out, 4) || cuModuleLoad(&module, words[1]) || cuModuleGetFunction(&kernel, module, "churn")) return 1;
    for (int launch = 0; launch < atoi(words[2]); launch++)
        if (cuLaunchKernel(kernel, 512, 1, 1, 1, 1, 1, 0, NULL, arguments, NULL)) return 1;
    for (unsigned step = 1; step <= 500; step++) expected = expected * expected + step;
    return cuMemcpyDtoH_v2(&result, out, 4) || result != expected;
}
C
export SOFTWARP_CACHE=$scratch/cache
cc "$scratch/client.c" -o "$scratch/client" -L"$("$softwarp" env --folder)" -lcuda
client() { timeout 60 "$softwarp" exec --stats -- "$scratch/client" "$scratch/churn.ptx" "$1" 2>&1; }

run=0
during=0
while [ "$during" -lt "$wanted" ]; do
    run=$((run + 1))
    [ "$run" -le $((20 * wanted)) ] || { echo "only $during programs ended during a compilation"; exit 1; }
    # With no entry, at least every third run compiles. Their lengths differ, to end at every stage.
    rm -f "$SOFTWARP_CACHE"/*.kernel
    stats=$(client $((1 + run % 20))) || { echo "run $run failed with $?: $stats"; exit 1; }
    [[ $stats != *"still at work"* ]] || during=$((during + 1))
done
echo "$run programs exited with 0, $during of them during a compilation"

for _ in $(seq 100); do
    [[ $(client 1) != *cached* ]] || exit 0
    sleep 0.3
done
echo "the kernel never reached the cache"
exit 1
