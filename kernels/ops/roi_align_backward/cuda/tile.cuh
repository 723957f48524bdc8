// A block's tile of grad_input: 32 channels of a few cells, and how they are written.
#pragma once

#include "kernels/cuda/kept.cuh"
#include "kernels/ops/roi_align_backward/cuda/cell.cuh"

namespace vo::roi_backward {

struct GatherArguments {
    roi_gradients g;
    Tables tables;
    int down;       // cells of a tile
    Divisor across; // likewise; both are powers of two
    ExactDivisor<int> tiles_down, tiles_across, groups;
    int buffer_bytes; // of each of two
    bool in_vectors;  // whether rows of a planar grad_input can be written 16 bytes at a time
    int splits;       // of the boxes, as in split-K; a power of two
    void *partials;

    int64_t tile_count() const {
        return int64_t(g.shape.n) * groups.value * tiles_down.value * tiles_across.value;
    }
};

struct Tile {
    int image, channel, channels, warp;
    roi_span cells[2];
    int own[2]; // the warp's cell, which may lie beyond the map

    __device__ explicit Tile(const GatherArguments &a) {
        const auto [row, column] = divide(int(blockIdx.x), a.tiles_across);
        const auto [plane, band] = divide(row, a.tiles_down);
        const auto [number, group] = divide(plane, a.groups);
        const int top = band * a.down, left = column * a.across.value;
        warp = kept(threadIdx.x / kWarp);
        const auto [y, x] = divide(warp, a.across);
        image = number;
        channel = group * kWarp;
        channels = min(kWarp, a.g.shape.c - channel);
        cells[0] = {top, min(a.down, a.tables.cells[0] - top)};
        cells[1] = {left, min(a.across.value, a.tables.cells[1] - left)};
        own[0] = top + y;
        own[1] = left + x;
    }
};

template <typename T>
__device__ __forceinline__ void write_pixels(const GatherArguments &a, const Tile &tile,
                                             const Cell<T> &cell) {
    const roi_shape &shape = a.g.shape;
    const int lane = threadIdx.x % kWarp, top = tile.own[0] * kCell, left = tile.own[1] * kCell;
    T *const corner = static_cast<T *>(a.g.grad_input) +
                      ((int64_t(tile.image) * shape.h + top) * shape.w + left) * shape.c +
                      tile.channel + lane;
#pragma unroll
    for (int y = 0; y < kCell; y++)
#pragma unroll
        for (int x = 0; x < kCell; x++)
            if (lane < tile.channels && top + y < shape.h && left + x < shape.w)
                store_streaming(corner + (int64_t(y) * shape.w + x) * shape.c, T(cell.rows[y][x]));
}

// The tile's planes lie in shared memory with 16 bytes between them, against bank conflicts.
template <typename T>
VO_INLINE int plane_pitch(int warps) {
    return warps * kCell * kCell + kVector<T>;
}

// A thread keeps its place in the plane, and goes through the channels.
template <int N, typename T>
__device__ __forceinline__ void copy_planes(const GatherArguments &a, const Tile &tile,
                                            const T *planes) {
    constexpr int kTogether = N > 2 ? N / 2 : 1; // channels
    const roi_shape &shape = a.g.shape;
    const int places = 2 * blockDim.x / N, pitch = plane_pitch<T>(blockDim.x / kWarp);
    const int64_t plane = int64_t(shape.h) * shape.w;
    const int first_channel = N > 2 ? threadIdx.x >> (__ffs(places) - 1) : 0;
#pragma unroll 1
    for (int place = threadIdx.x & (places - 1); place < places; place += blockDim.x) {
        const auto [row, cell] = divide(place * N / kCell, a.across);
        const int y = tile.cells[0].first * kCell + row,
                  x = (tile.cells[1].first + cell) * kCell + place * N % kCell;
        if (y >= shape.h || x >= shape.w)
            continue;
        T *to = static_cast<T *>(a.g.grad_input) +
                (int64_t(tile.image) * shape.c + tile.channel + first_channel) * plane +
                int64_t(y) * shape.w + x;
        const T *from = planes + first_channel * pitch + place * N;
        const auto copy = [&] {
            store_streaming(reinterpret_cast<Pack<T, N> *>(to),
                            load(reinterpret_cast<const Pack<T, N> *>(from)));
            to += kTogether * plane;
            from += kTogether * pitch;
        };
        if (tile.channels == kWarp) {
#pragma unroll
            for (int channel = 0; channel < kWarp; channel += kTogether)
                copy();
        } else {
#pragma unroll 1
            for (int channel = first_channel; channel < tile.channels; channel += kTogether)
                copy();
        }
    }
}

template <typename T>
__device__ __forceinline__ void write_planes(const GatherArguments &a, const Tile &tile,
                                             const Cell<T> &cell, T *planes) {
    constexpr int N = kVector<T>;
    const int width = a.across.value * kCell;
    T *const corner =
        planes + threadIdx.x % kWarp * plane_pitch<T>(blockDim.x / kWarp) +
        ((tile.own[0] - tile.cells[0].first) * width + tile.own[1] - tile.cells[1].first) * kCell;
    __syncthreads();
#pragma unroll
    for (int y = 0; y < kCell; y++)
#pragma unroll
        for (int x = 0; x < kCell; x += N)
            store(reinterpret_cast<Pack<T, N> *>(corner + y * width + x),
                  convert<T>(slice<N>(cell.rows[y], x)));
    __syncthreads();
    if (a.in_vectors)
        copy_planes<N>(a, tile, planes);
    else
        copy_planes<1>(a, tile, planes);
}

} // namespace vo::roi_backward
