// A ray tracer: 32 spheres, one for each lane of a warp, in a spiral on a polished floor.

constexpr int SPHERES = 32;
constexpr int BOUNCES = 3;

struct Vec {
    float x, y, z;
};

__device__ Vec operator+(Vec a, Vec b) { return {a.x + b.x, a.y + b.y, a.z + b.z}; }
__device__ Vec operator-(Vec a, Vec b) { return {a.x - b.x, a.y - b.y, a.z - b.z}; }
__device__ Vec operator*(Vec a, Vec b) { return {a.x * b.x, a.y * b.y, a.z * b.z}; }
__device__ Vec operator*(Vec a, float k) { return {a.x * k, a.y * k, a.z * k}; }
__device__ float dot(Vec a, Vec b) { return a.x * b.x + a.y * b.y + a.z * b.z; }
__device__ Vec unit(Vec a) { return a * (1.0f / sqrtf(dot(a, a))); }
__device__ Vec mix(Vec a, Vec b, float k) { return a + (b - a) * k; }
__device__ Vec xyz(float4 a) { return {a.x, a.y, a.z}; }

// Each thread makes one sphere: its centre and radius, and its colour.
extern "C" __global__ void place(float4* spheres, float4* colours) {
    int i = threadIdx.x;
    float growth = __expf(0.066f * (i - SPHERES + 1));
    float angle = 0.5f * i + 1.75f, reach = 3.7f * growth, radius = 0.86f * growth;
    spheres[i] = {reach * __cosf(angle), radius, -reach * __sinf(angle), radius};

    float hue = 0.2f * i + 0.9f;
    Vec tint = {0.52f + 0.46f * __cosf(hue), 0.5f + 0.42f * __cosf(hue - 2.0f), 0.54f + 0.44f * __cosf(hue + 2.2f)};
    colours[i] = {tint.x * tint.x, tint.y * tint.y, tint.z * tint.z, 0.0f};
}

__device__ Vec sky(Vec ray, Vec sun) {
    float lamp = __saturatef((dot(ray, sun) - 0.955f) * 60.0f);
    return mix({0.93f, 0.88f, 0.84f}, {0.42f, 0.58f, 0.86f}, __saturatef(1.3f * ray.y)) + Vec{14, 13, 11} * lamp;
}

// The light that falls on a point: the sun with soft shadows, and the share of the sky that no sphere hides.
__device__ Vec light(const float4* spheres, Vec point, Vec normal, Vec sun) {
    float direct = __saturatef(dot(normal, sun)), ambient = 0.62f + 0.38f * normal.y;
    for (int i = 0; i < SPHERES; i++) {
        float4 sphere = spheres[i];
        Vec to = xyz(sphere) - point;
        float squared = dot(to, to), along = dot(to, sun), nearness = 1.0f / sqrtf(squared);
        ambient *= 1.0f - __saturatef(dot(normal, to) * nearness) * sphere.w * sphere.w * nearness * nearness;
        float miss = sqrtf(fmaxf(squared - along * along, 0.0f)) - sphere.w;
        float edge = __saturatef(0.5f + 3.0f * miss * nearness);
        if (along > 0.0f) direct *= edge * edge * (3.0f - 2.0f * edge);
    }
    return Vec{0.78f, 0.68f, 0.54f} * direct + Vec{0.42f, 0.48f, 0.60f} * ambient;
}

__device__ Vec trace(const float4* spheres, const float4* colours, Vec point, Vec ray) {
    Vec sun = unit({-0.62f, 0.68f, -0.39f}), seen = {0, 0, 0};
    float share = 1.0f;
    for (int bounce = 0; bounce < BOUNCES && share > 0.02f; bounce++) {
        float nearest = ray.y < 0.0f ? -point.y / ray.y : 1e9f;
        int hit = -1;
        for (int i = 0; i < SPHERES; i++) {
            float4 sphere = spheres[i];
            Vec to = xyz(sphere) - point;
            float along = dot(to, ray), inside = sphere.w * sphere.w - dot(to, to) + along * along;
            if (inside > 0.0f && along > 0.0f && along - sqrtf(inside) < nearest) {
                nearest = along - sqrtf(inside);
                hit = i;
            }
        }
        if (nearest > 1e3f) break;

        point = point + ray * nearest;
        Vec normal = hit < 0 ? Vec{0, 1, 0} : unit(point - xyz(spheres[hit]));
        Vec colour = hit < 0 ? Vec{0.80f, 0.79f, 0.78f} : xyz(colours[hit]) * 1.25f;
        point = point + normal * 1e-3f;
        float facing = -dot(ray, normal), grazing = (1.0f - facing) * (1.0f - facing);
        float mirror = (hit < 0 ? 0.12f : 0.07f) + 0.7f * grazing * grazing;
        seen = seen + colour * light(spheres, point, normal, sun) * (share * (1.0f - mirror));
        share *= mirror;
        ray = ray + normal * (2.0f * facing);
    }
    return seen + sky(ray, sun) * share;
}

// Each thread makes one RGB pixel from `samples` rays.
extern "C" __global__ void render(const float4* spheres, const float4* colours, unsigned char* picture, int width,
                                  int height, int samples) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= width || y >= height) return;

    Vec eye = {-0.6f, 5.0f, -9.6f}, ahead = unit(Vec{-0.6f, 0.42f, 0.25f} - eye), up = {0.0f, ahead.z, -ahead.y};
    Vec sum = {0, 0, 0};
    for (int sample = 0; sample < samples; sample++) {
        float across = (sample + 0.5f) / samples, down = 0.25f + 0.618f * sample;
        float u = (x + across - 0.5f * width) / height, v = (0.5f * height - y - down + floorf(down)) / height;
        Vec seen = trace(spheres, colours, eye, unit(ahead * 2.1f + Vec{u, 0, 0} + up * v));
        sum = sum + Vec{__saturatef(seen.x), __saturatef(seen.y), __saturatef(seen.z)} * (1.0f / samples);
    }
    unsigned char* pixel = picture + 3 * (y * width + x);
    pixel[0] = 255.0f * sqrtf(sum.x) + 0.49f;
    pixel[1] = 255.0f * sqrtf(sum.y) + 0.49f;
    pixel[2] = 255.0f * sqrtf(sum.z) + 0.49f;
}
