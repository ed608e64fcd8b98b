// A matrix product in which each of 256 threads keeps a 4 by 4 tile of sums in registers.
#include "portable.h"

#define TILE 64
#define DEPTH 16

KERNEL tiled_gemm(int n, IN(float) a, IN(float) b, OUT(float) c) {
    SHARED float as[DEPTH][TILE + 1], bs[DEPTH][TILE];
    int t = THREAD_X, tx = t % 16, ty = t / 16, top = BLOCK_Y * TILE, left = BLOCK_X * TILE;
    float sums[4][4] = {{0.0f}};
    for (int first = 0; first < n; first += DEPTH) {
        for (int i = 0; i < 4; i++) {
            as[tx][ty + 16 * i] = a[(top + ty + 16 * i) * n + first + tx];
            bs[t / TILE + 4 * i][t % TILE] = b[(first + t / TILE + 4 * i) * n + left + t % TILE];
        }
        SYNC();
        for (int k = 0; k < DEPTH; k++)
            for (int i = 0; i < 4; i++)
                for (int j = 0; j < 4; j++) sums[i][j] += as[k][4 * ty + i] * bs[k][4 * tx + j];
        SYNC();
    }
    for (int i = 0; i < 4; i++)
        for (int j = 0; j < 4; j++) c[(top + 4 * ty + i) * n + left + 4 * tx + j] = sums[i][j];
}
