// The tile scheduler: which tile of the output a block takes, and which blocks of K.
#pragma once

#include "kernels/cuda/divisor.cuh"
#include "kernels/cuda/swizzle.cuh"

namespace vo::gemm {

struct Tile {
    int row, column;
};

// Blocks of a cluster with neighbouring tiles multicast their loads. Those along K split one tile.
// Each extent is a power of two, and one with `k` has no other.
struct ClusterShape {
    int m = 1, n = 1, k = 1;

    __host__ __device__ int multicast() const { return m * n; }
    __host__ __device__ int blocks() const { return m * n * k; }

    // The grid's x is the block within its cluster.
    __device__ int own_m() const { return blockIdx.x & (m - 1); }
    __device__ int own_n() const { return blockIdx.x >> (m - 1) & (n - 1); }
    __device__ int own_k() const { return blockIdx.x & (k - 1); }
};

// The clusters walk down one band of columns after another, so that its weights stay in L2; with
// `walks_down`, it is one tile wide. K is cut into k-blocks, each one swizzled row long.
struct Scheduler {
    int tile_m, tile_n;
    ClusterShape cluster;
    int pipelines; // of a block, which split K further
    int k_blocks;
    ExactDivisor<int> band_width, last_band_width, band_size; // in clusters
    int whole_bands, count;

    Scheduler() = default;
    Scheduler(int64_t m, int64_t n, int64_t k_bytes, int rows, int columns, ClusterShape shape = {},
              int block_pipelines = 1, bool walks_down = false)
        : tile_m(rows), tile_n(columns), cluster(shape), pipelines(block_pipelines),
          k_blocks(int(vo_ceil_div(k_bytes, kSwizzleBytes))) {
        constexpr int kBandColumns = 4096;
        const int height = int(vo_ceil_div(m, cluster.m * tile_m));
        const int width = int(vo_ceil_div(n, cluster.n * tile_n));
        const int band = walks_down ? 1 : int(vo_ceil_div(width, vo_ceil_div(n, kBandColumns)));
        band_width = ExactDivisor<int>(band);
        last_band_width = ExactDivisor<int>(width % band ? width % band : band);
        band_size = ExactDivisor<int>(band * height);
        whole_bands = width / band;
        count = height * width;
    }

    __host__ __device__ int splits() const { return cluster.k * pipelines; }
    __device__ int split_of(int pipeline) const { return cluster.own_k() * pipelines + pipeline; }
    __device__ int first_k_block(int split) const {
        return split * k_blocks >> (__ffs(splits()) - 1);
    }

    // This block's tile in the cluster's `index`, which is below `count`.
    __device__ Tile at(int index) const {
        const auto [band, within] = divide(index, band_size);
        const auto [y, x] = divide(within, band < whole_bands ? band_width : last_band_width);
        return {(y * cluster.m + cluster.own_m()) * tile_m,
                ((band * band_width.value + x) * cluster.n + cluster.own_n()) * tile_n};
    }
};

} // namespace vo::gemm
