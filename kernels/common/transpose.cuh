// From planes to channels-last pixels, padded to whole packs of 16 bytes. DRAM limits it.
#pragma once

#include "kernels/common/launch.cuh"

namespace vo {

constexpr int kTransposeThreads = 256, kTilePacks = 8, kTilePixels = 64;

struct Transposition {
    const void *input;
    void *output;
    int channels, pixels, packs_in_pixel;

    dim3 grid(int images) const {
        return dim3(unsigned(vo_ceil_div(pixels, kTilePixels)),
                    unsigned(vo_ceil_div(packs_in_pixel, kTilePacks)), unsigned(images));
    }
};

// A block turns 64 pixels of 8 packs. Channels that only fill the last pack repeat the last one.
template <typename T>
__global__ void __launch_bounds__(kTransposeThreads) transpose(const Transposition a) {
    constexpr int N = kVector<T>;
    __shared__ uint4 tile[kTilePixels][kTilePacks + 1];
    const int first_pixel = blockIdx.x * kTilePixels, first_pack = blockIdx.y * kTilePacks;
    const T *input = static_cast<const T *>(a.input) + int64_t(blockIdx.z) * a.channels * a.pixels;
    uint4 *output =
        static_cast<uint4 *>(a.output) + int64_t(blockIdx.z) * a.pixels * a.packs_in_pixel;
    await_turn();
#pragma unroll
    for (int step = 0; step < kTilePixels * kTilePacks; step += kTransposeThreads) {
        const int pixel = threadIdx.x % kTilePixels, pack = (step + threadIdx.x) / kTilePixels;
        Pack<T, N> values;
#pragma unroll
        for (int i = 0; i < N; i++)
            values[i] = input[int64_t(min((first_pack + pack) * N + i, a.channels - 1)) * a.pixels +
                              min(first_pixel + pixel, a.pixels - 1)];
        tile[pixel][pack] = bit_cast<uint4>(values);
    }
    __syncthreads();
#pragma unroll
    for (int step = 0; step < kTilePixels * kTilePacks; step += kTransposeThreads) {
        const int pack = threadIdx.x % kTilePacks, pixel = (step + threadIdx.x) / kTilePacks;
        if (first_pixel + pixel < a.pixels && first_pack + pack < a.packs_in_pixel)
            output[(first_pixel + pixel) * a.packs_in_pixel + first_pack + pack] =
                tile[pixel][pack];
    }
}

} // namespace vo
