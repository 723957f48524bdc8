// How the blocks of the Hopper product divide its work, and what they are given.
#pragma once

#include "kernels/cuda/kept.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/matrix.cuh"
#include "kernels/cuda/ptx/tma.cuh"
#include "kernels/cuda/ptx/wgmma.cuh"
#include "kernels/gemm/epilogue.cuh"

namespace vo::gemm {

constexpr int kLoadingWarps = 4, kMultiplyingWarps = 8;
constexpr int kThreads = (kLoadingWarps + kMultiplyingWarps) * kWarp;
constexpr int kMostStages = 16;
constexpr int kStepBytes = 32; // of a row, in one product
// Products start in groups. One must last as long as it takes to start the next, which calls for a
// whole slice, but wider tiles have the registers for only half.
constexpr int kWidestInOneGroup = 128;

// Of one lane, and always the same. The compiler then knows that there is only one.
__device__ __forceinline__ bool is_elected() {
    uint32_t elected;
    asm volatile("{ .reg .pred one; elect.sync _|one, ~0; selp.u32 %0, 1, 0, one; }"
                 : "=r"(elected));
    return elected;
}

// Where a lane's row starts in a box, for ldmatrix and stmatrix on the 16 columns of a step.
__device__ __forceinline__ int step_offset(int step) {
    return swizzled(threadIdx.x % 16, 2 * step + threadIdx.x % kWarp / 16);
}

// A lane's words of a box are alternately of its two rows. If each lane holds a vector's entries
// for two of the box's columns, this is the one that has those of a word.
__device__ __forceinline__ int holder(int word) {
    return word / 2 * 4 + threadIdx.x % 4;
}

struct Tile {
    int row, column;
};

// A block has two warpgroups for 64 rows each. If its tile has only 64, they divide the depth, each
// on a track with its own stages. A cluster is either `down` by `across` neighbouring tiles, which
// share their loads, or `layers` of blocks that divide one tile's depth further. The clusters walk
// down one band of columns after another, so that its weights stay in L2.
struct Tiling {
    int tile_rows, tile_columns;
    int tracks, down, across, layers;
    int slices;                                               // of the depth, each a box wide
    ExactDivisor<int> band_width, last_band_width, band_size; // in clusters
    int whole_bands, count;

    __host__ __device__ int sharers() const { return down * across; }
    __host__ __device__ int parts() const { return layers * tracks; }
    __host__ __device__ int stage_bytes() const {
        return (tile_rows + tile_columns) * kBoxRowBytes;
    }

    // The grid is [block of a cluster, cluster].
    __device__ int place_down() const { return blockIdx.x & (down - 1); }
    __device__ int place_across() const { return blockIdx.x >> (down - 1) & (across - 1); }
    __device__ int layer() const { return blockIdx.x & (layers - 1); }
    __device__ int part(int track) const { return layer() * tracks + track; }
    __device__ int first_slice(int part) const { return part * slices >> (__ffs(parts()) - 1); }

    __device__ Tile at(int index) const {
        const auto [band, within] = divide(index, band_size);
        const auto [y, x] = divide(within, band < whole_bands ? band_width : last_band_width);
        return {(y * down + place_down()) * tile_rows,
                ((band * band_width.value + x) * across + place_across()) * tile_columns};
    }
};

// A multiplying warp's rows and slices of each tile.
struct Share {
    int track, warp; // within the track
    int first, end;

    __device__ Share(const Tiling &t, int block_warp)
        : track(block_warp * t.tracks / kMultiplyingWarps),
          warp(block_warp - track * kMultiplyingWarps / 2), first(t.first_slice(t.part(track))),
          end(t.first_slice(t.part(track) + 1)) {}
};

struct Output {
    TensorMap map; // [sheet down, sheet across, row, column]
    char *data;
    ExactDivisor<int> sheet_rows, sheet_columns;
    int rows, columns;
    int grain; // bytes that a thread stores at once, or 0 where the map serves
};

struct Arguments {
    TensorMap input, weight;
    Output output;
    Tiling tiling;
    int depth;
    int stages; // of a track
    vo_clip input_clip;
    vo_epilogue epilogue;
    Matrix input_rows, weight_rows; // what the maps describe
};

} // namespace vo::gemm
