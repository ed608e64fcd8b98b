// The Gray-Scott model: two chemicals that spread and react on a torus, and grow into coral.

struct Rates {
    float feed, kill;
};

__constant__ Rates rates;

// Fills the field with the first chemical, and puts a drop of the second wherever `noise` is nearly 1.
extern "C" __global__ void sow(const float* noise, float* u, float* v, int width, int height) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= width || y >= height) return;
    u[y * width + x] = 1.0f;
    v[y * width + x] = noise[y / 8 * (width / 8) + x / 8] > 0.96f ? 0.5f : 0.0f;
}

extern "C" __global__ void react(const float* __restrict__ u, const float* __restrict__ v, float* next_u,
                                 float* next_v, int width, int height) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= width || y >= height) return;
    int here = y * width + x;
    int left = x > 0 ? here - 1 : here + width - 1, right = x + 1 < width ? here + 1 : here - x;
    int above = y > 0 ? here - width : (height - 1) * width + x, below = y + 1 < height ? here + width : x;

    float a = u[here], b = v[here], reaction = a * b * b;
    float spread_u = u[left] + u[right] + u[above] + u[below] - 4.0f * a;
    float spread_v = v[left] + v[right] + v[above] + v[below] - 4.0f * b;
    next_u[here] = a + 0.2f * spread_u - reaction + rates.feed * (1.0f - a);
    next_v[here] = b + 0.1f * spread_v + reaction - (rates.feed + rates.kill) * b;
}
