// A small map has too few cells to fill the GPU, however many boxes there are. The sum over the
// boxes is then split, as in split-K: box i goes to split i % splits. A last kernel adds the
// partials in their order.
#pragma once

#include "kernels/ops/roi_align/cuda/pooling.cuh"
#include "kernels/ops/roi_align_backward/cuda/tile.cuh"

namespace vo::roi_backward {

// The partials lie in the workspace as the blocks hold them: by tile, warp, row and lane.
template <typename real>
__device__ Pack<real, kCell> *row_of_partial(const GatherArguments &a, int tile, int warp, int row,
                                             int split) {
    const int64_t cell = (int64_t(tile) * a.splits + split) * (a.down * a.across.value) + warp;
    return static_cast<Pack<real, kCell> *>(a.partials) + (cell * kCell + row) * kWarp +
           threadIdx.x % kWarp;
}

inline int64_t partials_bytes(const GatherArguments &a, visops_dtype dtype) {
    const int64_t cells = a.tile_count() * a.splits * a.down * a.across.value;
    return a.splits > 1 ? cells * kCell * kWarp * row_bytes(dtype) : 0;
}

template <typename T>
__device__ __forceinline__ void write_partial(const GatherArguments &a, const Tile &tile,
                                              const Cell<T> &cell) {
    auto *const rows = row_of_partial<Real<T>>(a, blockIdx.x, tile.warp, 0, blockIdx.y);
#pragma unroll
    for (int y = 0; y < kCell; y++)
        rows[y * kWarp] = cell.rows[y];
}

// Blocks are those of the tiles, once for each row of a cell.
template <typename T>
__global__ void reduce_partials(const __grid_constant__ GatherArguments a) {
    using real = Real<T>;
    const roi_shape &shape = a.g.shape;
    const Tile tile(a);
    const int lane = threadIdx.x % kWarp, y = tile.own[0] * kCell + blockIdx.y,
              left = tile.own[1] * kCell;
    await_turn();
    if (lane >= tile.channels || y >= shape.h || left >= shape.w)
        return;
    Pack<real, kCell> sums = {};
#pragma unroll 4
    for (int split = 0; split < a.splits; split++)
        accumulate(sums, real(1),
                   load_row(row_of_partial<real>(a, blockIdx.x, tile.warp, blockIdx.y, split)));
    const roi_strides strides = roi_strides_of(&shape, shape.levels);
    T *const to = static_cast<T *>(a.g.grad_input) + tile.image * strides.image +
                  (tile.channel + lane) * strides.channel +
                  (int64_t(y) * shape.w + left) * strides.pixel;
    if (shape.is_planar && a.in_vectors)
        store_vectors(to, sums, shape.w - left);
    else
        store_elements(to, strides.pixel, sums, shape.w - left);
}

} // namespace vo::roi_backward
