// conv_transpose2x2 on the FMA units, for any size and GPU and without a workspace. A thread's four
// columns are the taps of one output channel.
#include "kernels/cuda/activation.cuh"
#include "kernels/gemm/fma_tiles.cuh"
#include "kernels/ops/upscale/upscale.h"

namespace vo {
namespace {

struct Arguments {
    const void *input, *weight, *bias;
    void *output;
    FmaTiles tiles;
    WideDivisor plane, width;
    bool planar;
    visops_activation act;
};

template <typename T>
__global__ void __launch_bounds__(FmaTiles::kThreads) tiled(const Arguments a) {
    await_turn();
    const int64_t c = a.tiles.depth, out = a.tiles.columns / 4, plane = a.plane.value,
                  w = a.width.value;
    const auto pixel_at = [&](int64_t pixel) {
        const auto [image, offset] = divide(pixel, a.plane);
        const auto *input = static_cast<const T *>(a.input);
        return a.planar ? Line<T>{input + image * c * plane + offset, plane}
                        : Line<T>{input + pixel * c, 1};
    };
    const auto column_at = [&](int64_t column) {
        return Line<T>{static_cast<const T *>(a.weight) + column, 4 * out};
    };
    a.tiles.multiply(pixel_at, column_at, [&](int64_t pixel, int64_t column, FmaTiles::Sums sums) {
        const int64_t channel = column / 4;
        const float bias = a.bias ? float(static_cast<const T *>(a.bias)[channel]) : 0;
        with_activation(a.act, [&](auto activate) {
            for (float &sum : sums.values)
                sum = activate(sum + bias);
        });
        const auto [image, offset] = divide(pixel, a.plane);
        const int64_t corner = 4 * offset - 2 * divide(offset, a.width).remainder;
        T *start = static_cast<T *>(a.output) + image * 4 * plane * out +
                   channel * (a.planar ? 4 * plane : 1);
        for (int tap = 0; tap < 4; tap++)
            start[(corner + tap / 2 * 2 * w + tap % 2) * (a.planar ? 1 : out)] = T(sums[tap]);
    });
}

visops_status prepare(vo_kernel *kernel) {
    const conv_desc *d = conv_desc_of(kernel->problem);
    kernel->guarantee.error_bound = vo_conv_error_bound(d, UPSCALE_F32_LOSSES);
    const auto function =
        with_float_type(d->dtype, [](auto zero) { return &tiled<decltype(zero)>; });
    return state_of<Launch<Arguments>>(kernel).load(kernel->device, function, FmaTiles::kThreads,
                                                    0);
}

visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const auto *d = static_cast<const conv_desc *>(call->desc);
    const FmaTiles tiles = {d->n * d->h * d->w, 4 * d->out, d->c};
    return state_of<Launch<Arguments>>(kernel)(tiles.grid(), call->stream,
                                               {call->data[CONV_INPUT], call->data[CONV_WEIGHT],
                                                call->data[CONV_BIAS], call->data[CONV_OUTPUT],
                                                tiles, WideDivisor(d->h * d->w), WideDivisor(d->w),
                                                d->layout == VISOPS_NCHW, d->act});
}

} // namespace
} // namespace vo

extern "C" const vo_variant vo_conv_tiled_cuda = {
    .name = "tiled",
    .revision = 1,
    .backend = VISOPS_BACKEND_CUDA,
    .prepare = vo::prepare,
    .run = vo::run,
};
