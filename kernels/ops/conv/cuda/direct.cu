// Any convolution, with a thread for each output element. Loads from L1 limit it.
#include "kernels/cuda/activation.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/ops/conv/conv.h"

namespace vo {
namespace {

constexpr int kThreads = 256;

struct Arguments {
    visops_conv2d_desc d;
    conv2d_axis y, x;
    const void *input, *weight, *bias, *addend;
    void *output;
    conv2d_strides of_input, of_addend, of_output;
    int64_t count;
};

template <typename T>
__global__ void __launch_bounds__(kThreads) convolve(const Arguments a) {
    const visops_conv2d_desc &d = a.d;
    const int64_t pixels = a.y.output * a.x.output, channels = d.c / d.groups;
    await_turn();
    for (int64_t i = int64_t(blockIdx.x) * kThreads + threadIdx.x; i < a.count;
         i += int64_t(gridDim.x) * kThreads) {
        const int64_t image = i / (pixels * d.out);
        const int64_t out = d.layout == VISOPS_NCHW ? i / pixels % d.out : i % d.out;
        const int64_t pixel = d.layout == VISOPS_NCHW ? i % pixels : i / d.out % pixels;
        const auto offset = [&](const conv2d_strides &s, int64_t channel, int64_t at) {
            return image * s.image + channel * s.channel + at * s.pixel;
        };
        const T *weight =
            static_cast<const T *>(a.weight) + out * channels * a.y.kernel * a.x.kernel;
        const int64_t first = out / (d.out / d.groups) * channels;
        float sum = a.bias ? float(static_cast<const T *>(a.bias)[out]) : 0;
        for (int64_t c = first; c < first + channels; c++)
            for (int ty = 0; ty < a.y.kernel; ty++)
                for (int tx = 0; tx < a.x.kernel; tx++, weight++) {
                    const int64_t y =
                        pixel / a.x.output * a.y.stride - a.y.padding + ty * a.y.dilation >>
                        d.upsample;
                    const int64_t x =
                        pixel % a.x.output * a.x.stride - a.x.padding + tx * a.x.dilation >>
                        d.upsample;
                    if (y >= 0 && y < d.h && x >= 0 && x < d.w)
                        sum = fmaf(
                            static_cast<const T *>(a.input)[offset(a.of_input, c, y * d.w + x)],
                            *weight, sum);
                }
        const float addend =
            d.add ? float(static_cast<const T *>(a.addend)[offset(a.of_addend, out, pixel)]) : 0;
        if (d.add == VISOPS_ADD_BEFORE)
            sum += addend;
        with_activation(d.act, [&](auto activate) { sum = activate(sum); });
        static_cast<T *>(a.output)[offset(a.of_output, out, pixel)] =
            T(d.add == VISOPS_ADD_AFTER ? sum + addend : sum);
    }
}

visops_status prepare(vo_kernel *kernel) {
    const visops_conv2d_desc *d = conv2d_desc_of(kernel->problem);
    kernel->guarantee.error_bound =
        vo_conv2d_error_bound(d, double(conv2d_depth(d) + 1) * VO_ROUNDING);
    const auto function =
        with_float_type(d->dtype, [](auto zero) { return &convolve<decltype(zero)>; });
    return state_of<Launch<Arguments>>(kernel).load(kernel->device, function, kThreads, 0);
}

visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const auto *d = static_cast<const visops_conv2d_desc *>(call->desc);
    const int64_t count = conv2d_output_pixels(d) * d->out;
    return state_of<Launch<Arguments>>(kernel)(
        strided_grid(vo_ceil_div(count, kThreads)), call->stream,
        {*d, vo_conv2d_axis(d, 0), vo_conv2d_axis(d, 1), call->data[CONV2D_INPUT],
         call->data[CONV2D_WEIGHT], call->data[CONV2D_BIAS], call->data[CONV2D_ADDEND],
         call->data[CONV2D_OUTPUT], vo_conv2d_strides(call, CONV2D_INPUT),
         vo_conv2d_strides(call, CONV2D_ADDEND), vo_conv2d_strides(call, CONV2D_OUTPUT), count});
}

} // namespace
} // namespace vo

extern "C" const vo_variant vo_conv2d_direct_cuda = {.name = "direct",
                                                     .revision = 1,
                                                     .backend = VISOPS_BACKEND_CUDA,
                                                     .takes_pitches = true,
                                                     .prepare = vo::prepare,
                                                     .run = vo::run};
