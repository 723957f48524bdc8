// What a halo kernel is launched with, and what its parts share.
#pragma once

#include "kernels/cuda/kept.cuh"
#include "kernels/cuda/ptx/tma.cuh"
#include "kernels/cuda/ptx/warps.cuh"
#include "kernels/ops/conv/cuda/halo/tiling.cuh"

namespace vo::halo {

// With strides in bytes.
struct Images {
    char *data;
    int64_t image, channel, row, pixel;
};

struct Axis {
    int input, output, kernel, stride, padding, dilation;
    ExactDivisor<int> tiles;

    // Where an output's window starts.
    __device__ int input_of(int at) const { return at * stride - padding; }
    __device__ bool has(int at) const { return unsigned(at) < unsigned(input); }
};

struct Arguments {
    CUtensorMap input_map, output_map; // over [image, y, x, group, word], where TMA is used
    WeightLayout weights;
    Tiling tiling;
    Axis y, x;
    int tiles;
    Divisor tile_width, group_tiles; // the last counts tiles of columns
    Divisor pixel_cells, row_units;  // see cell_copier.cuh
    const char *packed;
    bool weights_are_settled; // the previous kernel does not write them
    Images input, addend, output;
    visops_activation act;
    visops_add add;
    int step_offsets[kMostSteps]; // in a patch of packs, from a window's first pixel
};

// The first output pixel of a tile or a slice.
struct Corner {
    int image, y, x;
};

// A block's output channels: their group, and the first one's number in it.
struct Columns {
    int group, first;
};

// Tiles go to the blocks in turn, and a block's to its teams in turn.
__device__ __forceinline__ Corner corner_of(const Arguments &a, int tile) {
    const auto [band, across] = divide(tile, a.x.tiles);
    const auto [image, down] = divide(band, a.y.tiles);
    return {image, down * a.tiling.tile.height, across * a.tiling.tile.width};
}

struct Team {
    int number;

    __device__ void meet() const { bar_sync(1 + number, kWarpgroup); }
    __device__ static bool is_leader() { return threadIdx.x % kWarpgroup == 0; }
};

// Places in shared memory are offsets. With in_shared, nvcc 13.0 never finishes these kernels.
template <typename T>
__device__ __forceinline__ T *shared_at(uint32_t offset) {
    extern __shared__ __align__(kBoxAlignment) char memory[];
    return reinterpret_cast<T *>(memory + offset);
}

__device__ __forceinline__ uint32_t address_of(uint32_t offset) {
    return shared_address(shared_at<char>(0)) + offset;
}

// The number in its slice of the pixel that is a row of the calling warp.
__device__ __forceinline__ int number_in_slice(const Arguments &a, int row) {
    const bool pairs = a.tiling.access == Access::kPixelPairs;
    return threadIdx.x / kWarp % 4 * kWarpRows + (pairs ? row % 8 * 2 + row / 8 : row);
}

// Its y and x. Rows that the slice leaves over repeat its last line.
__device__ __forceinline__ Division<int> place_in_slice(const Arguments &a, int row) {
    const auto [y, x] = divide(number_in_slice(a, row), a.tile_width);
    return {min(y, a.tiling.slice_height - 1), x};
}

} // namespace vo::halo
