// out-of-bounds: a pointer from a table, with an index that takes it into another buffer.
#include "../common.cuh"

KERNEL {
    __shared__ u32* table[2];
    __shared__ int offset;
    if (T < 2) table[T] = T == 0 ? out : in;
    if (T == 0) offset = FIXED ? 0 : in - out;
    __syncthreads();
    table[in[0]][offset + 1024 + int(I)] = 1;  // BUG
}
