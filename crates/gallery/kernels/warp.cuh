// Sums across the lanes of a warp.
#pragma once

constexpr unsigned ALL_LANES = 0xffffffffu;

// Gives every lane the sum over its aligned group of LANES lanes. The whole warp must call it.
template <int LANES, typename T>
__device__ __forceinline__ T lane_sum(T value) {
#pragma unroll
    for (int step = LANES / 2; step > 0; step /= 2) value += __shfl_xor_sync(ALL_LANES, value, step);
    return value;
}
