// Moves rows between global memory, where they start and end anywhere, and a block's shared memory,
// where each starts on a pack. What a kernel does in between is then the same for every size.
#pragma once

#include "kernels/common/divisor.cuh"
#include "kernels/common/ragged.cuh"

#include <cuda_pipeline_primitives.h>

namespace vo {

struct Tile {
    uint4 *packs; // in shared memory
    int pitch;    // in packs
    int rows, row_bytes;

    // Whether each row is whole packs in global memory too.
    __device__ bool is_aligned_at(const void *global, int64_t pitch_bytes) const {
        return (phase_of(global) | row_bytes | (rows > 1 ? int(pitch_bytes) : 0)) % kPackBytes == 0;
    }

    template <typename T>
    __device__ T *row(int index) const {
        return reinterpret_cast<T *>(packs + index * pitch);
    }
};

VO_INLINE int packs_for(int64_t bytes) {
    return int(uint64_t(bytes + kPackBytes - 1) / kPackBytes);
}

// For a whole block; the tile is ready on return. A row's last pack may end in stray bytes.
template <typename T>
__device__ __forceinline__ void load_tile(const Tile &tile, const T *global, int64_t pitch,
                                          Bounds bounds) {
    constexpr int kBatch = 2;
    const Divisor width(packs_for(tile.row_bytes));
    const int count = tile.rows * width.value;
    const auto source = [&](int index) {
        const auto [row, pack] = divide(index, width);
        return global + row * pitch + pack * kVector<T>;
    };
    const auto target = [&](int index) {
        const auto [row, pack] = divide(index, width);
        return tile.row<uint4>(row) + pack;
    };
    if (tile.is_aligned_at(global, pitch * sizeof(T))) {
        for (int index = threadIdx.x; index < count; index += blockDim.x)
            __pipeline_memcpy_async(target(index), source(index), kPackBytes);
        __pipeline_commit();
        __pipeline_wait_prior(0);
    } else {
        for_each_pack<false, kBatch>(threadIdx.x, count, blockDim.x, bounds, source,
                                     [&](int index, uint4 bits) { *target(index) = bits; });
    }
    __syncthreads();
}

// For a whole block; first waits for its writes to the tile.
template <typename T>
__device__ __forceinline__ void store_tile(const Tile &tile, T *global, int64_t pitch) {
    constexpr int N = kVector<T>;
    const Divisor width(packs_for(tile.row_bytes));
    const int length = tile.row_bytes / int(sizeof(T)), count = tile.rows * width.value;
    __syncthreads();
    if (tile.is_aligned_at(global, pitch * sizeof(T))) {
        for (int index = threadIdx.x; index < count; index += blockDim.x) {
            const auto [row, pack] = divide(index, width);
            reinterpret_cast<uint4 *>(global + row * pitch)[pack] = tile.row<uint4>(row)[pack];
        }
        return;
    }
    for (int index = threadIdx.x; index < count; index += blockDim.x) {
        const auto [row, pack] = divide(index, width);
        T *start = global + row * pitch;
        const int head = (kPackBytes - phase_of(start)) % kPackBytes;
        const uint4 *packs = tile.row<uint4>(row) + pack;
        if (head + (pack + 1) * kPackBytes <= tile.row_bytes)
            reinterpret_cast<uint4 *>(start + head / sizeof(T))[pack] =
                realign(packs[0], packs[head > 0], head);
    }
    for (unsigned index = threadIdx.x; index < tile.rows * 2 * N; index += blockDim.x) {
        const int row = index / (2 * N), edge = index % (2 * N);
        const Span span(global + row * pitch, length);
        if (edge < span.edges)
            global[row * pitch + span.edge(edge)] = tile.row<T>(row)[span.edge(edge)];
    }
}

} // namespace vo
