// conv_transpose2x2 on tensor cores. A slab holds all four taps of 32 output channels, so a lane's
// sums are whole 2x2 patches, which it activates and stores where they belong. Memory limits it
// while a slab is shallow, and then L2 does, from which every slab reads all the input.
#pragma once

#include "kernels/common/activation.cuh"
#include "kernels/upscale/cuda_planning.cuh"

namespace vo::conv {

constexpr int kSlots = 8, kSlabChannels = 4 * kSlots;

template <typename Math>
constexpr int kMostWarpgroups = kParts<Math> == 2 ? 2 : 3;

struct Arguments {
    Product product;
    Enlarged output;
    visops_activation act;
};

template <typename T, bool kChannelsLast>
__device__ __forceinline__ void finish(const Arguments &a, Sums<kSlabColumns> &sums,
                                       const Spot &spot, int slab) {
    with_activation<false>(a.act, [&](auto activate) {
#pragma unroll
        for (float &sum : sums.values)
            sum = activate(sum);
    });
#pragma unroll
    for (int i = 0; i < 2; i++) {
        Patch<T, kChannelsLast, 2, kSlots, true> patch;
        patch.set(0, [&](int pixel, int j, int slot) -> float & {
            return sums.at(pixel, (2 * i + j) * kSlots + slot);
        });
        patch.store(a.output, a.product.pixels, spot, i, slab * kSlabChannels);
    }
}

template <typename Engine, typename Math, bool kChannelsLast>
__global__ void __launch_bounds__(kMostWarpgroups<Math> *kWarpgroup, 1)
    convolve([[maybe_unused]] const __grid_constant__ Arguments a) {
#if __CUDA_ARCH__ >= 800
    using T = Element<Math>;
    multiply_tiles<Engine, Math, kChannelsLast, kPairs<T, !kChannelsLast, 2>, kSlots, 0>(
        a.product, [&](Sums<kSlabColumns> &sums, const Spot &spot, int slab, uint32_t) {
            finish<T, kChannelsLast>(a, sums, spot, slab);
        });
#endif
}

using State = ProductLaunch<Arguments>;
static_assert(sizeof(State) <= CONV_STATE_BYTES);

inline ProductShape shape_of(const conv_desc *d, bool tf32) {
    const int most_warpgroups =
        with_math(d->dtype, tf32, [](auto math) { return kMostWarpgroups<decltype(math)>; });
    return {d->dtype,
            tf32,
            d->align,
            d->layout,
            d->n,
            d->c,
            d->h,
            d->w,
            vo_ceil_div(d->out, kSlabChannels),
            kVectorsBytes<kSlots>,
            kVectorsBytes<kSlots>,
            most_warpgroups,
            false};
}

template <typename Engine>
visops_status propose(const vo_problem *problem, const vo_device *device,
                      const visops_preference *preference, vo_proposal *proposal) {
    const conv_desc *d = conv_desc_of(problem);
    ProductShape shape = shape_of(d, wants_tf32(d->dtype, preference));
    // A third warpgroup pays only where the slab passes through the ring, which they then share.
    if (shape.slots(device, 2) == shape.chunks())
        shape.most_warpgroups = 2;
    *proposal = {shape.propose(device), Engine::kCapability >= 90 ? 1.3 : 2.5};
    return VISOPS_OK;
}

template <typename Engine>
visops_status prepare(vo_kernel *kernel) {
    const conv_desc *d = conv_desc_of(kernel->problem);
    const bool tf32 = kernel->config.values[USES_TF32];
    const auto function = with_math(d->dtype, tf32, [&](auto math) {
        using Math = decltype(math);
        return d->layout == VISOPS_NHWC ? &convolve<Engine, Math, true>
                                        : &convolve<Engine, Math, false>;
    });
    kernel->guarantee.error_bound = vo_conv_error_bound(d, tensor_core_losses(d->dtype, tf32));
    return state_of<State>(kernel).prepare(kernel, shape_of(d, tf32), function,
                                           Engine::kCapability);
}

inline visops_status pack(const vo_kernel *kernel, const vo_call *call, void *packed) {
    const conv_desc *d = conv_desc_of(kernel->problem);
    const ProductShape shape = shape_of(d, kernel->config.values[USES_TF32]);
    const void *bias = call->data[CONV_BIAS];
    return state_of<State>(kernel).packer(
        call->stream,
        {static_cast<char *>(packed),
         {shape.matrix(call->data[CONV_WEIGHT], d->out, kSlots)},
         {{bias, bias, int(d->out), kSlots, int(shape.slabs), 1, shape.constants_offset()}}});
}

inline visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const auto *d = static_cast<const conv_desc *>(call->desc);
    const ProductShape shape = shape_of(d, kernel->config.values[USES_TF32]);
    const Enlarged output = shape.enlarged(call->data[CONV_OUTPUT], 4 * shape.plane() * d->out,
                                           d->out, d->layout == VISOPS_NCHW);
    return state_of<State>(kernel).run(kernel, call, shape, {{}, output, d->act});
}

} // namespace vo::conv
