// D2Q9 lattice Boltzmann: incompressible, with multiple relaxation times.
//
// A state is nine planes of populations after collision, less their rest weights, and then each edge cell's density
// and x velocity. A step pulls from one state and writes each cell of the other once, so it has no race.
//
// Most cells pull straight from their neighbours, with unit stride and no branch. The rest are listed as edge cells
// and run in the grid's first blocks. There a population may come from a rule, which the host made for a wall, a body,
// the inlet or the outlet.
#include "warp.cuh"

constexpr int Q = 9;
__device__ constexpr int along_x(int k) { return (k == 1 || k == 5 || k == 8) - (k == 3 || k == 6 || k == 7); }
__device__ constexpr int along_y(int k) { return (k == 2 || k == 5 || k == 6) - (k == 4 || k == 7 || k == 8); }

// The relaxation rate of the energy and flux moments.
constexpr float RATE = 1.2f;
// The lattice's speed of sound, squared. A flow that reaches it has diverged.
constexpr float SOUND_SQUARED = 1.0f / 3.0f;
constexpr float SOUND = 0.57735027f;

// One direction's rules for 32 edge cells:
// weight[0] * state[source[0]] + weight[1] * state[source[1]] + driven * ramp + open * the outlet's density.
struct Rules {
    int source[2][32];
    float weight[2][32];
    float driven[32];
    float open[32];
};

struct Fluid {
    float density, ux, uy;
};

__device__ __forceinline__ Fluid moments(const float (&f)[Q]) {
    float rising = f[5] - f[7], falling = f[8] - f[6];
    float axes = (f[1] + f[3]) + (f[2] + f[4]), diagonals = (f[5] + f[7]) + (f[6] + f[8]);
    return {f[0] + axes + diagonals, (f[1] - f[3]) + (rising + falling), (f[2] - f[4]) + (rising - falling)};
}

// Relaxes the moments of Lallemand and Luo, and stores the result. Each change is divided by its basis vector's norm.
__device__ __forceinline__ Fluid collide(float (&f)[Q], float stress_rate, float *out, int plane) {
    Fluid m = moments(f);
    float rising = f[5] - f[7], falling = f[8] - f[6];
    float axes = (f[1] + f[3]) + (f[2] + f[4]), diagonals = (f[5] + f[7]) + (f[6] + f[8]);
    float xx = m.ux * m.ux, yy = m.uy * m.uy, kinetic = 3.0f * (xx + yy);

    float energy = (RATE / 36) * (kinetic - 2.0f * m.density - (2.0f * diagonals - axes - 4.0f * f[0]));
    float square = (RATE / 36) * (m.density - kinetic - (diagonals - 2.0f * axes + 4.0f * f[0]));
    float flux_x = (RATE / 12) * (2.0f * (f[1] - f[3]) - (rising + falling) - m.ux);
    float flux_y = (RATE / 12) * (2.0f * (f[2] - f[4]) - (rising - falling) - m.uy);
    float normal = 0.25f * stress_rate * (xx - yy - ((f[1] + f[3]) - (f[2] + f[4])));
    float shear = 0.25f * stress_rate * (m.ux * m.uy - ((f[5] + f[7]) - (f[6] + f[8])));

    float axis = -energy - 2.0f * square, diagonal = 2.0f * energy + square;
    const float change[Q] = {
        4.0f * (square - energy),
        (axis + normal) - 2.0f * flux_x,
        (axis - normal) - 2.0f * flux_y,
        (axis + normal) + 2.0f * flux_x,
        (axis - normal) + 2.0f * flux_y,
        (diagonal + shear) + (flux_x + flux_y),
        (diagonal - shear) - (flux_x - flux_y),
        (diagonal + shear) - (flux_x + flux_y),
        (diagonal - shear) + (flux_x - flux_y),
    };
#pragma unroll
    for (int k = 0; k < Q; k++) out[k * plane] = f[k] += change[k];
    return m;
}

// Keeps the first step, and in it the first cell, at which the flow diverged.
__device__ __forceinline__ void watch(Fluid m, unsigned step, int cell, unsigned long long *alarm) {
    if (!(m.ux * m.ux + m.uy * m.uy < SOUND_SQUARED)) atomicMin(alarm, (unsigned long long)step << 32 | cell);
}

// `plain` is 1 for each cell that pulls from its neighbours, and is padded to whole blocks. `edge_ruled` has a bit for
// each direction that has a rule. The first `outlets` edge cells are the outlet's, and `inflow` enters at full ramp.
// Blocks are 32 threads wide.
extern "C" __global__ void flow_step(const float *__restrict__ before, float *__restrict__ after,
                                     const unsigned char *__restrict__ plain, int width, int plane,
                                     const int *__restrict__ edge_cell, const unsigned *__restrict__ edge_ruled,
                                     const Rules *__restrict__ rules, int edges, int edge_blocks, int outlets,
                                     float inflow, float ramp, float stress_rate, unsigned step,
                                     unsigned long long *alarm) {
    float f[Q];
    if ((int)blockIdx.x >= edge_blocks) {
        int cell = ((blockIdx.x - edge_blocks) * blockDim.y + threadIdx.y) * 32 + threadIdx.x;
        if (!plain[cell]) return;
        const float *here = before + cell;
#pragma unroll
        for (int k = 0; k < Q; k++) f[k] = here[k * plane - along_y(k) * width - along_x(k)];
        watch(collide(f, stress_rate, after + cell, plane), step, cell, alarm);
        return;
    }

    int warp = blockIdx.x * blockDim.y + threadIdx.y, lane = threadIdx.x, edge = warp * 32 + lane;
    int densities = Q * plane, velocities = densities + edges;

    // The outlet has the density of a plane wave that carries the excess outflow away, so sound is not reflected.
    float outlet_density = 0.0f;
    if (warp * 32 < outlets) {
        float outflow = 0.0f;
        for (int first = 0; first < outlets; first += 32)
            if (first + lane < outlets) outflow += before[velocities + first + lane];
        outlet_density = (lane_sum<32>(outflow) - inflow * ramp) / (SOUND * outlets);
    }
    if (edge >= edges) return;

    int cell = edge_cell[edge];
    unsigned ruled = edge_ruled[edge];
#pragma unroll
    for (int k = 0; k < Q; k++) {
        if (ruled >> k & 1) {
            const Rules &rule = rules[warp * Q + k];
            f[k] = rule.weight[0][lane] * before[rule.source[0][lane]] +
                   rule.weight[1][lane] * before[rule.source[1][lane]] + rule.driven[lane] * ramp +
                   rule.open[lane] * outlet_density;
        } else {
            f[k] = before[cell + k * plane - along_y(k) * width - along_x(k)];
        }
    }
    watch(collide(f, stress_rate, after + cell, plane), step, cell, alarm);
    // Summed from what was stored, so that a checkpoint need not hold them.
    Fluid m = moments(f);
    after[densities + edge] = m.density;
    after[velocities + edge] = m.ux;
}

// Writes three planes of `cells` values: density, x velocity and y velocity.
extern "C" __global__ void flow_fields(const float *__restrict__ state, int plane, int cells,
                                       float *__restrict__ fields) {
    int cell = blockIdx.x * blockDim.x + threadIdx.x;
    if (cell >= cells) return;
    float f[Q];
#pragma unroll
    for (int k = 0; k < Q; k++) f[k] = state[k * plane + cell];
    Fluid m = moments(f);
    fields[cell] = m.density;
    fields[cells + cell] = m.ux;
    fields[2 * cells + cell] = m.uy;
}

// Picks out the few populations that forces and sensors are made from.
extern "C" __global__ void flow_pick(const float *__restrict__ state, const int *__restrict__ sources, int count,
                                     float *__restrict__ picked) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) picked[i] = state[sources[i]];
}
