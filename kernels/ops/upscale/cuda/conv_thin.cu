// conv_transpose2x2 of planes into a few channels, as in a network's last layer, where a slab of
// the tensor-core variants would be mostly padding. A thread takes a pack of pixels down all input
// channels, for one output channel. DRAM limits it, and with several outputs L2.
#include "kernels/cuda/activation.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/ragged.cuh"
#include "kernels/ops/upscale/upscale.h"

namespace vo {
namespace {

constexpr int kThreads = 128, kMostOutputs = 4, kMostChannels = 2048;

using Taps = Pack<float, 4>;

struct Arguments {
    Bounds input;
    const void *weight, *bias;
    void *output;
    int64_t images, plane;
    int channels;
    ExactDivisor<int> outputs;
    WideDivisor plane_packs, width;
    visops_activation act;
};

template <typename T, bool kAligned>
__global__ void __launch_bounds__(kThreads) thin(const Arguments a) {
    constexpr int N = kVector<T>;
    extern __shared__ Taps weights[];
    const int outputs = a.outputs.value;
    const auto [block, out] = divide(int(blockIdx.x), a.outputs);
    const auto [image, pack] = divide(int64_t(block) * kThreads + threadIdx.x, a.plane_packs);
    await_turn();
    for (int i = threadIdx.x; i < 4 * a.channels; i += kThreads)
        weights[i / 4][i % 4] =
            float(static_cast<const T *>(a.weight)[(i / 4 * outputs + out) * 4 + i % 4]);
    const float bias = a.bias ? float(static_cast<const T *>(a.bias)[out]) : 0;
    __syncthreads();
    if (image >= a.images)
        return;

    Taps sums[N];
#pragma unroll
    for (Taps &taps : sums)
        taps = {bias, bias, bias, bias};
    const T *start =
        reinterpret_cast<const T *>(a.input.begin) + image * a.channels * a.plane + pack * N;
    for_each_pack<kAligned, kAligned ? 8 : 4>(start, a.plane, 0, a.channels, 1, a.input,
                                              [&](int channel, uint4 bits) {
                                                  const Floats<T> values = widen<T>(bits);
                                                  const Taps taps = load(weights + channel);
#pragma unroll
                                                  for (int i = 0; i < N; i++)
                                                      accumulate(sums[i], values[i], taps);
                                              });
    with_activation(a.act, [&](auto activate) {
#pragma unroll
        for (Taps &taps : sums)
            taps = activate(taps);
    });

    T *output = static_cast<T *>(a.output) + (image * outputs + out) * 4 * a.plane;
#pragma unroll
    for (int i = 0; i < N; i++) {
        const int64_t pixel = pack * N + i;
        T *corner = output + 4 * pixel - 2 * divide(pixel, a.width).remainder;
        for (int row = 0; row < 2 && pixel < a.plane; row++, corner += 2 * a.width.value) {
            const auto pair = convert<T>(slice<2>(sums[i], 2 * row));
            if (kAligned || phase_of(a.output) % sizeof pair == 0)
                store(reinterpret_cast<Pack<T, 2> *>(corner), pair);
            else
                corner[0] = pair[0], corner[1] = pair[1];
        }
    }
}

int64_t plane_packs(const conv_desc *d) {
    return vo_ceil_div(d->h * d->w * visops_dtype_size(d->dtype), kPackBytes);
}

int64_t count_blocks(const conv_desc *d) {
    return vo_ceil_div(d->n * plane_packs(d), kThreads) * d->out;
}

visops_status prepare(vo_kernel *kernel) {
    const conv_desc *d = conv_desc_of(kernel->problem);
    if (d->layout != VISOPS_NCHW || d->out > kMostOutputs || d->c > kMostChannels)
        return vo_decline("it takes layout=nchw, from up to %d channels to up to %d", kMostChannels,
                          kMostOutputs);
    VO_TRY(accept_blocks(count_blocks(d)));
    kernel->guarantee.error_bound = vo_conv_error_bound(d, UPSCALE_F32_LOSSES);
    const auto function = with_float_type(d->dtype, [=](auto zero) {
        using T = decltype(zero);
        return d->align >= kPackBytes && d->h * d->w % kVector<T> == 0 ? &thin<T, true>
                                                                       : &thin<T, false>;
    });
    return state_of<Launch<Arguments>>(kernel).load(kernel->device, function, kThreads,
                                                    d->c * sizeof(Taps));
}

visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const auto *d = static_cast<const conv_desc *>(call->desc);
    return state_of<Launch<Arguments>>(kernel)(
        dim3(unsigned(count_blocks(d))), call->stream,
        {Bounds(call->data[CONV_INPUT], vo_tensor_bytes(&call->tensors[CONV_INPUT])),
         call->data[CONV_WEIGHT], call->data[CONV_BIAS], call->data[CONV_OUTPUT], d->n, d->h * d->w,
         int(d->c), ExactDivisor<int>(int(d->out)), WideDivisor(plane_packs(d)), WideDivisor(d->w),
         d->act});
}

} // namespace
} // namespace vo

extern "C" const vo_variant vo_conv_thin_cuda = {
    .name = "thin",
    .revision = 1,
    .backend = VISOPS_BACKEND_CUDA,
    .prepare = vo::prepare,
    .run = vo::run,
};
