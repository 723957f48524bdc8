// conv_transpose2x2 on the FMA units, for any size and GPU and without a workspace. A thread's four
// columns are the taps of one output channel.
#include "kernels/cuda/activation.cuh"
#include "kernels/gemm/fma_tiles.cuh"
#include "kernels/ops/upscale/upscale.h"

namespace vo {
namespace {

// In either layout.
struct Image {
    void *data;
    int64_t image_stride, channel_stride, pixel_stride;

    Image(const vo_call *call, int operand)
        : data(call->data[operand]), image_stride(call->tensors[operand].strides[0]),
          channel_stride(call->tensors[operand].strides[1]), pixel_stride(vo_pitch(call, operand)) {
    }

    template <typename T>
    __device__ T *at(int64_t image, int64_t channel, int64_t pixel) const {
        return static_cast<T *>(data) + image * image_stride + channel * channel_stride +
               pixel * pixel_stride;
    }
};

struct Arguments {
    Image input, output;
    const void *weight, *bias;
    FmaTiles tiles;
    WideDivisor plane, width;
    visops_activation act;
};

template <typename T>
__global__ void __launch_bounds__(FmaTiles::kThreads) tiled(const Arguments a) {
    await_turn();
    const auto pixel_at = [&](int64_t pixel) {
        const auto [image, offset] = divide(pixel, a.plane);
        return Line<T>{a.input.at<T>(image, 0, offset), a.input.channel_stride};
    };
    const auto column_at = [&](int64_t column) {
        return Line<T>{static_cast<const T *>(a.weight) + column, a.tiles.columns};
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
        for (int tap = 0; tap < 4; tap++)
            *a.output.at<T>(image, channel, corner + tap / 2 * 2 * a.width.value + tap % 2) =
                T(sums[tap]);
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
    return state_of<Launch<Arguments>>(kernel)(
        tiles.grid(), call->stream,
        {Image(call, CONV_INPUT), Image(call, CONV_OUTPUT), call->data[CONV_WEIGHT],
         call->data[CONV_BIAS], tiles, WideDivisor(d->h * d->w), WideDivisor(d->w), d->act});
}

} // namespace
} // namespace vo

extern "C" const vo_variant vo_conv_tiled_cuda = {
    .name = "tiled",
    .revision = 1,
    .backend = VISOPS_BACKEND_CUDA,
    .takes_pitches = true,
    .prepare = vo::prepare,
    .run = vo::run,
};
