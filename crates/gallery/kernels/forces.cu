// The pair term of the SPICA force field: one of four Lennard-Jones forms, and the real-space part of an Ewald sum.
//
// Coordinates are integers that wrap, in units of 2^-28 of a length near the cutoff. The difference between two
// neighbours is then exact however large the box is, which floats would not give. All else is in units of that length.
// A block is LANES threads wide, which share an atom, and any number of atoms high.
#include "list.cuh"
#include "warp.cuh"

constexpr float QUANTUM = 0x1p-28f;
// Force, both energies, and the virial's xx, yy, zz, xy, xz and yz. Each pair is counted from both ends.
constexpr int RESULTS = 11;

// A type pair's energy is repel / r^m - attract / r^n inside its cutoff.
struct __align__(16) Pair {
    float cut_squared, repel, attract;
    int powers;  // m * 256 + n, for 9-6, 12-4, 12-5 or 12-6
};

// erfc(x) / exp(-x * x), by formula 7.1.26 of Abramowitz and Stegun.
__device__ __forceinline__ float scaled_erfc(float x) {
    float t = 1.0f / (1.0f + 0.3275911f * x);
    return t * (0.254829592f + t * (-0.284496736f + t * (1.421413741f + t * (-1.453152027f + t * 1.061405429f))));
}

template <int LANES>
__device__ __forceinline__ void forces(const int4 *sites, const float *charges, const int *atom_site, int atoms,
                                       const int *starts, const unsigned *list, const Pair *pairs, const float *shifts,
                                       int types, const float2 *bonded, float coulomb_squared, float ewald,
                                       float *results) {
    // Threads past the last atom repeat it, as the whole warp must reach the sums.
    int slot = blockIdx.x * blockDim.y + threadIdx.y, atom = min(slot, atoms - 1);
    int4 own = sites[atom_site[atom]];
    float own_charge = charges[atom_site[atom]];
    int row = own.w * types, end = starts[atom + 1];
    float sum[RESULTS] = {};

#pragma unroll 1
    for (int n = starts[atom] + threadIdx.x; n < end; n += LANES) {
        unsigned entry = list[n], site = entry & SITE_MASK;
        int4 other = sites[site];
        Pair pair = pairs[row + other.w];
        float dx = QUANTUM * int(unsigned(own.x) - other.x), dy = QUANTUM * int(unsigned(own.y) - other.y);
        float dz = QUANTUM * int(unsigned(own.z) - other.z);
        float r2 = dx * dx + dy * dy + dz * dz, inverse = rsqrtf(r2);
        float2 weight = {1.0f, 1.0f};
        if (entry > SITE_MASK) weight = bonded[entry >> BONDS_SHIFT];

        float i2 = inverse * inverse, i3 = i2 * inverse, i4 = i2 * i2, i6 = i3 * i3;
        int high = pair.powers >> 8, low = pair.powers & 255;
        float repel = pair.repel * i6 * (high == 9 ? i3 : i6);
        float attract = pair.attract * i4 * (low == 6 ? i2 : low == 5 ? inverse : 1.0f);
        float energy = repel - attract;
        if (shifts) energy -= shifts[row + other.w];
        // A pair with no weight may be so close that its terms overflow.
        bool counts = (r2 < pair.cut_squared) & (weight.x != 0.0f);
        sum[3] += counts ? weight.x * energy : 0.0f;
        // The force times the distance.
        float push = counts ? weight.x * (high * repel - low * attract) : 0.0f;

        // Most coarse-grained beads are neutral.
        if (own_charge != 0.0f) {
            float bare = r2 < coulomb_squared ? own_charge * charges[site] * inverse : 0.0f;
            float x = ewald * r2 * inverse, bell = __expf(-x * x);
            float screened = scaled_erfc(x) * bell - (1.0f - weight.y);
            sum[4] += bare * screened;
            push += bare * (screened + 1.12837917f * x * bell);
        }

        float fx = push * i2 * dx, fy = push * i2 * dy, fz = push * i2 * dz;
        sum[0] += fx, sum[1] += fy, sum[2] += fz;
        sum[5] += fx * dx, sum[6] += fy * dy, sum[7] += fz * dz;
        sum[8] += fx * dy, sum[9] += fx * dz, sum[10] += fy * dz;
    }

#pragma unroll
    for (int k = 0; k < RESULTS; k++) sum[k] = lane_sum<LANES>(sum[k]);
    if (threadIdx.x == 0 && slot < atoms) {
#pragma unroll
        for (int k = 0; k < RESULTS; k++) results[(size_t)atom * RESULTS + k] = sum[k];
    }
}

// `sites` holds x, y, z and type. `charges` include the root of Coulomb's constant. `shifts` may be null. `bonded` holds
// the Lennard-Jones and Coulomb weights by the number of bonds between two atoms.
#define KERNEL(name, LANES)                                                                                          \
    extern "C" __global__ void name(const int4 *__restrict__ sites, const float *__restrict__ charges,               \
                                    const int *__restrict__ atom_site, int atoms, const int *__restrict__ starts,    \
                                    const unsigned *__restrict__ list, const Pair *__restrict__ pairs,               \
                                    const float *__restrict__ shifts, int types, const float2 *__restrict__ bonded,  \
                                    float coulomb_squared, float ewald, float *__restrict__ results) {               \
        forces<LANES>(sites, charges, atom_site, atoms, starts, list, pairs, shifts, types, bonded, coulomb_squared, \
                      ewald, results);                                                                               \
    }

// A GPU wastes fewer lanes with 8 for an atom. A CPU is fastest when a whole warp shares one.
KERNEL(forces_8, 8)
KERNEL(forces_32, 32)
