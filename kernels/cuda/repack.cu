// A block takes 8 packs of 64 pixels, and turns planes through shared memory. DRAM limits it.
#include "kernels/cuda/repack.cuh"

namespace vo {
namespace repack {

constexpr int kThreads = 256, kTilePacks = 8, kTilePixels = 64;

struct Arguments {
    const void *input;
    uint4 *output;
    int channels, pixels, packs_in_pixel;
    ExactDivisor<int> tiles_of_pixels, tiles_of_packs;
    int64_t gap;
};

template <typename T, bool kPlanar>
__global__ void __launch_bounds__(kThreads) copy(const Arguments a) {
    constexpr int N = kVector<T>;
    __shared__ uint4 tile[kPlanar ? kTilePixels : 1][kTilePacks + 1];
    const auto [band, across] = divide(int(blockIdx.x), a.tiles_of_pixels);
    const auto [image, down] = divide(band, a.tiles_of_packs);
    const int first_pixel = across * kTilePixels, first_pack = down * kTilePacks;
    const int64_t pitch = a.channels + (kPlanar ? 0 : a.gap);
    const T *input = static_cast<const T *>(a.input) + int64_t(image) * a.pixels * pitch;
    uint4 *output = a.output + int64_t(image) * a.pixels * a.packs_in_pixel;
    const auto gather = [&](int64_t pixel, int pack) {
        const uint32_t step = kPlanar ? a.pixels : 1;
        const T *first = input + int64_t(pack * N) * step + pixel * (kPlanar ? 1 : pitch);
        const int count = pixel < a.pixels ? a.channels - pack * N : 0;
        Pack<T, N> values = {};
#pragma unroll
        for (int i = 0; i < N; i++)
            if (i < count)
                values[i] = __ldg(opaque(first) + uint64_t(step) * i);
        return bit_cast<uint4>(values);
    };
    await_turn();
    if constexpr (kPlanar) {
#pragma unroll
        for (int step = 0; step < kTilePixels * kTilePacks; step += kThreads) {
            const int pixel = threadIdx.x % kTilePixels, pack = (step + threadIdx.x) / kTilePixels;
            tile[pixel][pack] = gather(first_pixel + pixel, first_pack + pack);
        }
        __syncthreads();
    }
#pragma unroll
    for (int step = 0; step < kTilePixels * kTilePacks; step += kThreads) {
        const int column = threadIdx.x % kTilePacks, row = (step + threadIdx.x) / kTilePacks;
        const int pixel = first_pixel + row, pack = first_pack + column;
        if (pixel < a.pixels && pack < a.packs_in_pixel)
            output[int64_t(pixel) * a.packs_in_pixel + pack] =
                kPlanar ? tile[row][column] : gather(pixel, pack);
    }
}

template <typename T>
auto copy_from(bool is_planar) {
    return is_planar ? &copy<T, true> : &copy<T, false>;
}

} // namespace repack

using namespace repack;

int64_t Repacker::count_blocks(const Images &images) const {
    return images.count * vo_ceil_div(images.pixels, kTilePixels) *
           vo_ceil_div(packs_in_pixel(images.channels), kTilePacks);
}

visops_status Repacker::load(const vo_device *device, visops_dtype dtype, const Images &most) {
    size_ = int(visops_dtype_size(dtype));
    if (vo_max(most.pixels, most.channels) > INT32_MAX - 1024)
        return vo_decline("it counts an image's pixels and channels in 32 bits");
    VO_TRY(accept_blocks(count_blocks(most)));
    const auto function = size_ == 2   ? copy_from<Bits<2>>(most.is_planar)
                          : size_ == 4 ? copy_from<Bits<4>>(most.is_planar)
                                       : copy_from<Bits<8>>(most.is_planar);
    return launch_.load(device, function, kThreads, 0);
}

visops_status Repacker::operator()(const Images &from, void *to, void *stream) const {
    const int64_t blocks = count_blocks(from), packs = packs_in_pixel(from.channels);
    if (!blocks)
        return VISOPS_OK;
    return launch_(dim3(unsigned(blocks)), stream,
                   {from.data, static_cast<uint4 *>(to), int(from.channels), int(from.pixels),
                    int(packs), ExactDivisor<int>(int(vo_ceil_div(from.pixels, kTilePixels))),
                    ExactDivisor<int>(int(vo_ceil_div(packs, kTilePacks))), from.gap});
}

} // namespace vo
