// A small map has too few cells to fill the GPU, however many boxes there are. The boxes are then
// dealt out in shares, each of which is summed apart. A last kernel adds the shares in their order.
#pragma once

#include "kernels/ops/roi_align/cuda/pooling.cuh"
#include "kernels/ops/roi_align_backward/cuda/tile.cuh"

namespace vo::roi_backward {

// A share's sums lie in the workspace as the blocks hold them: by tile, warp, row and lane.
template <typename real>
__device__ Pack<real, kCell> *row_of_share(const Gathering &a, int tile, int warp, int row,
                                           int share) {
    const int64_t cell = (int64_t(tile) * a.shares + share) * (a.down * a.across.value) + warp;
    return static_cast<Pack<real, kCell> *>(a.share_sums) + (cell * kCell + row) * kWarp +
           threadIdx.x % kWarp;
}

inline int64_t share_bytes(const Gathering &a, visops_dtype dtype) {
    const int64_t cells = a.tile_count() * a.shares * a.down * a.across.value;
    return a.shares > 1 ? cells * kCell * kWarp * row_bytes(dtype) : 0;
}

template <typename T>
__device__ __forceinline__ void write_share(const Gathering &a, const Tile &tile,
                                            const Cell<T> &cell) {
    auto *const rows = row_of_share<Real<T>>(a, blockIdx.x, tile.warp, 0, blockIdx.y);
#pragma unroll
    for (int y = 0; y < kCell; y++)
        rows[y * kWarp] = cell.rows[y];
}

// Blocks are those of the tiles, once for each row of a cell.
template <typename T>
__global__ void add_shares(const __grid_constant__ Gathering a) {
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
    for (int share = 0; share < a.shares; share++)
        accumulate(sums, real(1),
                   load_row(row_of_share<real>(a, blockIdx.x, tile.warp, blockIdx.y, share)));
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
