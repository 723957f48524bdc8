// How the blocks of the Hopper product divide its work, and what they are given.
#pragma once

#include "kernels/common/epilogue.cuh"
#include "kernels/common/launch.cuh"
#include "kernels/common/tensor_map.cuh"
#include "kernels/common/wgmma.cuh"

namespace vo::gemm {

constexpr int kWarpgroupThreads = 128, kWarpgroupRows = 64, kMostWarpgroups = 2;
constexpr int kMostStages = 16;

struct Tile {
    int row, column;
};

// A cluster is either `down` by `across` neighbouring tiles, which share their loads, or the
// `parts` of one tile's depth. The clusters walk down one band of columns after another, so that
// its weights stay in L2.
struct Tiling {
    int tile_rows, tile_columns;
    int down, across, parts;
    int slices;                                               // of the depth, each a box wide
    ExactDivisor<int> band_width, last_band_width, band_size; // in clusters
    int whole_bands, count;

    __host__ __device__ int sharers() const { return down * across; }
    __host__ __device__ int stage_bytes() const {
        return (tile_rows + tile_columns) * kBoxRowBytes;
    }

    // The grid is [block of a cluster, cluster].
    __device__ int place_down() const { return blockIdx.x & (down - 1); }
    __device__ int place_across() const { return blockIdx.x >> (down - 1) & (across - 1); }
    __device__ int first_slice(int later = 0) const {
        return parts == 1 ? later * slices : int((blockIdx.x + later) * slices / parts);
    }
    __device__ int end_slice() const { return first_slice(1); }

    __device__ Tile at(int index) const {
        const auto [band, within] = divide(index, band_size);
        const auto [y, x] = divide(within, band < whole_bands ? band_width : last_band_width);
        return {(y * down + place_down()) * tile_rows,
                ((band * band_width.value + x) * across + place_across()) * tile_columns};
    }
};

struct Output {
    TensorMap map; // [sheet down, sheet across, row, column]
    char *data;
    ExactDivisor<int> sheet_rows, sheet_columns;
    int rows, columns;
    int grain; // bytes that a thread stores at once, or 0 where the map serves
    int buffers;
};

struct Arguments {
    TensorMap input, weight;
    Output output;
    Tiling tiling;
    int depth, stages;
    vo_clip input_clip;
    vo_epilogue epilogue;
    int skew, prefetch;
};

} // namespace vo::gemm
