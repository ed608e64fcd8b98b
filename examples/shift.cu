// Moves each of 64 values down by one place. It has a race: no barrier stands between the read and the write.
extern "C" __global__ void shift(unsigned* values) {
    __shared__ unsigned slots[64];
    unsigned t = threadIdx.x;
    slots[t] = values[t];
    __syncthreads();
    unsigned next = slots[(t + 1) % 64];
    slots[t] = next;
    __syncthreads();
    values[t] = slots[t];
}
