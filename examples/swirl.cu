// Twists a texture around the middle of the picture. The texture unit does the blending and the tiling.

extern "C" __global__ void swirl(cudaTextureObject_t tile, float4* picture, int size, float twist) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= size || y >= size) return;
    float u = (x + 0.5f) / size - 0.5f, v = (y + 0.5f) / size - 0.5f;
    float angle = twist * __expf(-12.0f * (u * u + v * v)), sine = __sinf(angle), cosine = __cosf(angle);
    picture[y * size + x] = tex2D<float4>(tile, 3.0f * (u * cosine - v * sine), 3.0f * (u * sine + v * cosine));
}
