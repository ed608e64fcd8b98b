// Heat spreading through a plate. Each MPI rank steps a band of rows on a device of its own, and swaps the rows at its
// edges with its neighbours. Every cell sees the same arithmetic however the plate is cut, so the result is the same.
#include <mpi.h>

#include <cstdint>
#include <cstdio>
#include <cstring>
#include <utility>
#include <vector>

constexpr int WIDTH = 256, HEIGHT = 192, STEPS = 400;

static void check(cudaError_t error) {
    if (error == cudaSuccess) return;
    std::fprintf(stderr, "CUDA: %s\n", cudaGetErrorString(error));
    MPI_Abort(MPI_COMM_WORLD, 1);
}

// Rows 0 and rows + 1 are the halo. The plate's own edge stays cold.
__global__ void step(const float* now, float* next, int rows) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y + 1;
    if (x < 1 || x >= WIDTH - 1 || y > rows) return;
    int at = y * WIDTH + x;
    next[at] = now[at] + 0.2f * (now[at - 1] + now[at + 1] + now[at - WIDTH] + now[at + WIDTH] - 4 * now[at]);
}

// Sends one row of the band to a rank while another rank's arrives. At the plate's edge there is no such rank.
static void shift(float* band, int sent_row, int to, int received_row, int from) {
    float sent[WIDTH], received[WIDTH] = {};
    check(cudaMemcpy(sent, band + sent_row * WIDTH, sizeof sent, cudaMemcpyDeviceToHost));
    MPI_Sendrecv(sent, WIDTH, MPI_FLOAT, to, 0, received, WIDTH, MPI_FLOAT, from, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    check(cudaMemcpy(band + received_row * WIDTH, received, sizeof received, cudaMemcpyHostToDevice));
}

static void report(const std::vector<float>& plate) {
    double heat = 0;
    uint64_t hash = 0;
    for (float cell : plate) {
        uint32_t bits;
        std::memcpy(&bits, &cell, sizeof bits);
        heat += cell;
        hash = hash * 1000003 + bits;
    }
    std::printf("heat %.3f, centre %.6f, hash %016llx\n", heat, plate[HEIGHT / 2 * WIDTH + WIDTH / 2], (unsigned long long)hash);
}

int main(int argc, char** argv) {
    int rank, ranks, devices;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (HEIGHT % ranks != 0) {
        std::fprintf(stderr, "the number of ranks must divide %d\n", HEIGHT);
        MPI_Abort(MPI_COMM_WORLD, 2);
    }
    check(cudaGetDeviceCount(&devices));
    check(cudaSetDevice(rank % devices));

    // A hot disc lies across the middle, where two ranks meet.
    const int rows = HEIGHT / ranks, cells = (rows + 2) * WIDTH;
    std::vector<float> band(cells);
    for (int at = WIDTH; at < cells - WIDTH; at++) {
        int x = at % WIDTH - WIDTH / 2, y = rank * rows + at / WIDTH - 1 - HEIGHT / 2 + 10;
        band[at] = x * x + y * y < 20 * 20 ? 100 : 0;
    }
    float *now, *next;
    for (float** buffer : {&now, &next}) {
        check(cudaMalloc(buffer, cells * sizeof(float)));
        check(cudaMemcpy(*buffer, band.data(), cells * sizeof(float), cudaMemcpyHostToDevice));
    }

    const int above = rank > 0 ? rank - 1 : MPI_PROC_NULL, below = rank < ranks - 1 ? rank + 1 : MPI_PROC_NULL;
    for (int count = 0; count < STEPS; count++) {
        shift(now, 1, above, rows + 1, below);
        shift(now, rows, below, 0, above);
        step<<<dim3(WIDTH / 32, (rows + 7) / 8), dim3(32, 8)>>>(now, next, rows);
        check(cudaGetLastError());
        std::swap(now, next);
    }

    std::vector<float> plate(WIDTH * HEIGHT);
    check(cudaMemcpy(band.data(), now, cells * sizeof(float), cudaMemcpyDeviceToHost));
    MPI_Gather(&band[WIDTH], rows * WIDTH, MPI_FLOAT, plate.data(), rows * WIDTH, MPI_FLOAT, 0, MPI_COMM_WORLD);
    if (rank == 0) report(plate);
    check(cudaFree(now));
    check(cudaFree(next));
    MPI_Finalize();
}
