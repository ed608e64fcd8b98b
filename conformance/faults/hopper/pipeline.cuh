// Hopper's asynchronous instructions. Each kernel here runs as 2 blocks of 128 threads. `in` is
// 4,096 words that hold their own indices, and `out` is as many zeros.
#pragma once

#include "../common.cuh"

using u64 = unsigned long long;

#define INLINE __device__ __forceinline__

// A tile has a word for each thread.
constexpr u32 THREADS = 128;
constexpr u32 TILE_BYTES = 4 * THREADS;

INLINE u32 shared(const void* pointer) { return __cvta_generic_to_shared(pointer); }

INLINE void fence_proxy() { asm volatile("fence.proxy.async;" ::: "memory"); }

INLINE void init(u64& barrier, u32 arrivals) {
    if (T == 0) {
        asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(shared(&barrier)), "r"(arrivals));
        fence_proxy();
    }
    __syncthreads();
}

INLINE void arrive(u64& barrier) {
    asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(shared(&barrier)) : "memory");
}

INLINE void expect(u64& barrier, u32 bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;"
                 ::"r"(shared(&barrier)), "r"(bytes) : "memory");
}

INLINE void wait(u64& barrier, u32 parity) {
    for (u32 done = 0; !done;) {
        asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2;"
                     "selp.u32 %0, 1, 0, p; }"
                     : "=r"(done) : "r"(shared(&barrier)), "r"(parity) : "memory");
    }
}

INLINE void copy_in(u32* tile, const u32* from, u64& barrier) {
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%0], [%1], %2, [%3];"
                 ::"r"(shared(tile)), "l"(from), "n"(TILE_BYTES), "r"(shared(&barrier)) : "memory");
}

// One copy, as the whole of a phase.
INLINE void fetch(u32* tile, const u32* from, u64& barrier) {
    expect(barrier, TILE_BYTES);
    copy_in(tile, from, barrier);
}

// One copy, as a group of its own.
INLINE void store(u32* to, const u32* tile) {
    asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;"
                 "cp.async.bulk.commit_group;"
                 ::"l"(to), "r"(shared(tile)), "n"(TILE_BYTES) : "memory");
}

INLINE void wait_for_source() { asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory"); }

INLINE void wait_for_store() { asm volatile("cp.async.bulk.wait_group 0;" ::: "memory"); }

// Two halves that are both 1.
constexpr u32 ONES = 0x3c003c00;

// Adds the columns of a 16 by 8 matrix of halves to `sums`, as a group of its own. The matrix is
// the first 64 words of the tile.
INLINE void multiply(float (&sums)[4], const u32* tile) {
    const u64 descriptor = shared(tile) >> 4 | 8 << 16 | 8ull << 32;
    asm volatile("wgmma.fence.sync.aligned;"
                 "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16"
                 " {%0, %1, %2, %3}, {%4, %4, %4, %4}, %5, 1, 1, 1, 0;"
                 "wgmma.commit_group.sync.aligned;"
                 : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
                 : "r"(ONES), "l"(descriptor) : "memory");
}

template <int PENDING>
INLINE void wait_for_products(float (&sums)[4]) {
    asm volatile("wgmma.wait_group.sync.aligned %4;"
                 : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
                 : "n"(PENDING) : "memory");
}

#define CLUSTER_KERNEL extern "C" __global__ __cluster_dims__(2) void kernel(u32* in, u32* out)

INLINE void cluster_arrive() { asm volatile("barrier.cluster.arrive;" ::: "memory"); }

INLINE void cluster_wait() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

INLINE void cluster_sync() {
    cluster_arrive();
    cluster_wait();
}

INLINE u32* in_block(u32 rank, u32* tile) {
    return static_cast<u32*>(__cluster_map_shared_rank(tile, rank));
}
