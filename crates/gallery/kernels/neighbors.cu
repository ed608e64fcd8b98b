// Neighbour lists from cell lists, and their split by pair form. Distances are in doubles, so the pairs are exact.
//
// Sites are the atoms and their periodic images, sorted by cell. A warp works for one atom: its lanes test 32
// consecutive sites and pack the hits with a ballot. Blocks are 32 threads wide and any number of atoms high.
#include "list.cuh"
#include "warp.cuh"

// How many rows of cells surround an atom's own.
constexpr int ROWS = 9;

// How many lanes before this one hit.
__device__ __forceinline__ int rank(unsigned hits) { return __popc(hits & (1u << threadIdx.x) - 1); }

// `atom_site` and `atom_cell` place each atom. `ranges` holds, for each cell, the sites that may be within reach.
// With no `list`, this only writes each atom's number of neighbours to `starts`.
extern "C" __global__ void neighbors_search(const double *__restrict__ x, const double *__restrict__ y,
                                            const double *__restrict__ z, const int *__restrict__ atom_site,
                                            const int *__restrict__ atom_cell, const int2 *__restrict__ ranges,
                                            int atoms, double reach_squared, int *starts, unsigned *list) {
    int atom = blockIdx.x * blockDim.y + threadIdx.y;
    if (atom >= atoms) return;
    int own = atom_site[atom], found = list ? starts[atom] : 0;
    double x0 = x[own], y0 = y[own], z0 = z[own];
    const int2 *rows = ranges + (size_t)atom_cell[atom] * ROWS;
#pragma unroll 1
    for (int row = 0; row < ROWS; row++) {
        int2 range = rows[row];
#pragma unroll 1
        for (int first = range.x; first < range.y; first += 32) {
            // The coordinates are padded by a warp's width, so every lane may load.
            int site = first + threadIdx.x;
            double dx = x0 - x[site], dy = y0 - y[site], dz = z0 - z[site];
            bool hit = (dx * dx + dy * dy + dz * dz <= reach_squared) & (site < range.y) & (site != own);
            unsigned hits = __ballot_sync(ALL_LANES, hit);
            if (list && hit) list[found + rank(hits)] = site;
            found += __popc(hits);
        }
    }
    if (!list && threadIdx.x == 0) starts[atom] = found;
}

// Marks the entries of atoms that are up to three bonds away. `partners` lists those for each atom, in the form of
// entries. An image more than half a box away is not the bonded one.
extern "C" __global__ void neighbors_mark(const double *__restrict__ x, const double *__restrict__ y,
                                          const double *__restrict__ z, const int *__restrict__ atom_site,
                                          const unsigned *__restrict__ site_atom,
                                          const int *__restrict__ partner_starts, const unsigned *__restrict__ partners,
                                          int atoms, double half_x, double half_y, double half_z,
                                          const int *__restrict__ starts, unsigned *list) {
    int atom = blockIdx.x * blockDim.y + threadIdx.y;
    if (atom >= atoms) return;
    int begin = partner_starts[atom], end = partner_starts[atom + 1], own = atom_site[atom];
    if (begin == end) return;
    for (int n = starts[atom] + threadIdx.x; n < starts[atom + 1]; n += 32) {
        unsigned site = list[n], other = site_atom[site], mark = 0;
#pragma unroll 1
        for (int p = begin; p < end; p++) mark = (partners[p] & SITE_MASK) == other ? partners[p] & ~SITE_MASK : mark;
        if (mark && fabs(x[own] - x[site]) <= half_x && fabs(y[own] - y[site]) <= half_y &&
            fabs(z[own] - z[site]) <= half_z)
            list[n] = site | mark;
    }
}

// Keeps the neighbours that are inside their type pair's cutoff and whose pair form is from `low` to `high`. Bit n of
// `excluded` drops the pairs that are n bonds apart. What is kept of an atom's list starts where that list does.
extern "C" __global__ void neighbors_select(const double *__restrict__ x, const double *__restrict__ y,
                                            const double *__restrict__ z, const int *__restrict__ atom_site,
                                            const int *__restrict__ site_type, const double *__restrict__ cut_squared,
                                            const int *__restrict__ forms, int types, int atoms,
                                            const int *__restrict__ starts, const unsigned *__restrict__ list, int low,
                                            int high, unsigned excluded, unsigned *__restrict__ kept,
                                            int *__restrict__ kept_counts) {
    int atom = blockIdx.x * blockDim.y + threadIdx.y;
    if (atom >= atoms) return;
    int own = atom_site[atom], row = site_type[own] * types, begin = starts[atom], end = starts[atom + 1], found = 0;
    double x0 = x[own], y0 = y[own], z0 = z[own];
#pragma unroll 1
    for (int first = begin; first < end; first += 32) {
        int n = first + threadIdx.x;
        unsigned site = 0;
        bool hit = false;
        if (n < end) {
            site = list[n] & SITE_MASK;
            int pair = row + site_type[site];
            if (forms[pair] >= low && forms[pair] <= high && !(excluded >> (list[n] >> BONDS_SHIFT) & 1)) {
                double dx = x0 - x[site], dy = y0 - y[site], dz = z0 - z[site];
                hit = dx * dx + dy * dy + dz * dz <= cut_squared[pair];
            }
        }
        unsigned hits = __ballot_sync(ALL_LANES, hit);
        if (hit) kept[begin + found + rank(hits)] = site;
        found += __popc(hits);
    }
    if (threadIdx.x == 0) kept_counts[atom] = found;
}
