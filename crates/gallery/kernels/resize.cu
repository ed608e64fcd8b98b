// Separable resampling of 8-bit and 16-bit samples, packed in 32-bit words.
//
// The filter only ever runs down columns, where a warp reads whole words with unit stride and shares its weights. To
// filter along rows, the host transposes the picture before and after.

// Fractional bits of an 8-bit filter's weights: all that 32 bits leave after the sample, its sign and its overshoot.
constexpr int FRACTION = 22;
// How many output rows a block of `filter` makes, and how many words of each row a thread of `transpose` moves.
constexpr int RUN = 8;

template <int BITS>
__device__ __forceinline__ unsigned sample(unsigned word, int n) {
    return word >> n * BITS & (1u << BITS) - 1;
}

// Row x * channels + c of the output is the weighted sum of rows (first + k) * channels + c of the input, for k below
// `count`. `windows` holds first and count for each x, and `weights` holds `taps` values for each x.
template <int BITS, typename Weight>
__device__ __forceinline__ void filter(const unsigned *in, unsigned *out, int words, int rows, int channels,
                                       const int2 *windows, const Weight *weights, int taps, int brightest) {
    constexpr int PER_WORD = 32 / BITS;
    int column = blockIdx.y * blockDim.x + threadIdx.x;
    if (column >= words) return;
    int begin = blockIdx.x * RUN, end = min(begin + RUN, rows);
    int x = begin / channels, channel = begin - x * channels;
#pragma unroll 1
    for (int row = begin; row < end; row++) {
        int2 window = windows[x];
        const unsigned *from = in + (size_t)(window.x * channels + channel) * words + column;
        const Weight *weight = weights + (size_t)x * taps;
        Weight sum[PER_WORD];
#pragma unroll
        for (int n = 0; n < PER_WORD; n++) sum[n] = BITS == 8 ? Weight(1 << FRACTION - 1) : Weight(0);
#pragma unroll 2
        for (int k = 0; k < window.y; k++, from += channels * words) {
            unsigned word = *from;
#pragma unroll
            for (int n = 0; n < PER_WORD; n++) sum[n] += weight[k] * Weight(int(sample<BITS>(word, n)));
        }
        unsigned packed = 0;
#pragma unroll
        for (int n = 0; n < PER_WORD; n++) {
            int level = BITS == 8 ? int(sum[n]) >> FRACTION : int(sum[n] + 0.5f);
            packed |= unsigned(min(max(level, 0), brightest)) << n * BITS;
        }
        out[(size_t)row * words + column] = packed;
        if (++channel == channels) channel = 0, x++;
    }
}

// Each thread turns squares of samples one word wide. Both pictures have whole squares: their rows are padded.
template <int BITS>
__device__ __forceinline__ void transpose(const unsigned *in, unsigned *out, int in_words, int out_words) {
    constexpr int PER_WORD = 32 / BITS;
    int out_column = blockIdx.y * blockDim.x + threadIdx.x;
    if (out_column >= out_words) return;
    int begin = blockIdx.x * RUN, end = min(begin + RUN, in_words);
#pragma unroll 2
    for (int column = begin; column < end; column++) {
        unsigned square[PER_WORD];
#pragma unroll
        for (int n = 0; n < PER_WORD; n++) square[n] = in[(out_column * PER_WORD + n) * in_words + column];
#pragma unroll
        for (int m = 0; m < PER_WORD; m++) {
            unsigned word = 0;
#pragma unroll
            for (int n = 0; n < PER_WORD; n++) word |= sample<BITS>(square[n], m) << n * BITS;
            out[(column * PER_WORD + m) * out_words + out_column] = word;
        }
    }
}

extern "C" __global__ void filter_8(const unsigned *__restrict__ in, unsigned *__restrict__ out, int words, int rows,
                                    int channels, const int2 *__restrict__ windows, const int *__restrict__ weights,
                                    int taps, int brightest) {
    filter<8>(in, out, words, rows, channels, windows, weights, taps, brightest);
}

extern "C" __global__ void filter_16(const unsigned *__restrict__ in, unsigned *__restrict__ out, int words, int rows,
                                     int channels, const int2 *__restrict__ windows, const float *__restrict__ weights,
                                     int taps, int brightest) {
    filter<16>(in, out, words, rows, channels, windows, weights, taps, brightest);
}

extern "C" __global__ void transpose_8(const unsigned *__restrict__ in, unsigned *__restrict__ out, int in_words,
                                       int out_words) {
    transpose<8>(in, out, in_words, out_words);
}

extern "C" __global__ void transpose_16(const unsigned *__restrict__ in, unsigned *__restrict__ out, int in_words,
                                        int out_words) {
    transpose<16>(in, out, in_words, out_words);
}
