// conv_transpose2x2 on tensor cores. A slab holds all four taps of 32 output channels, so a lane's
// sums are whole 2x2 patches, which it activates and stores where they belong. Memory limits it
// while a slab is shallow, and then the tensor cores do.
#pragma once

#include "kernels/common/activation.cuh"
#include "kernels/upscale/cuda_product.cuh"

namespace vo::conv {

constexpr int kSlots = 8, kSlabChannels = 4 * kSlots;

template <typename Math>
constexpr int kMostWarpgroups = kParts<Math> == 2 ? 2 : 3;

struct Arguments {
    Product product;
    Enlarged output;
    visops_activation act;
};

template <typename Engine, typename Math, bool kChannelsLast>
__global__ void __launch_bounds__(kMostWarpgroups<Math> *kWarpgroup, 1)
    convolve([[maybe_unused]] const __grid_constant__ Arguments a) {
#if __CUDA_ARCH__ >= 800
    multiply_tiles<Engine, Math, kChannelsLast, kSlots, 0>(
        a.product, [&](Sums<kSlabColumns> &sums, const Spot &spot, int slab, const uint4 *) {
            with_activation<false>(a.act, [&](auto activate) {
#pragma unroll
                for (float &sum : sums.values)
                    sum = activate(sum);
            });
#pragma unroll
            for (int i = 0; i < 2; i++)
                Patch<Element<Math>, kChannelsLast, 2, kSlots>(a.output, a.product.pixels, spot, i,
                                                               slab * kSlabChannels)
                    .store([&](int pixel, int j, int slot) -> float & {
                        return sums.at(pixel, (2 * i + j) * kSlots + slot);
                    });
        });
#endif
}

using State = ProductLaunch<Arguments>;
static_assert(sizeof(State) <= CONV_STATE_BYTES);

inline ProductShape shape_of(const conv_desc *d) {
    return {d->dtype, d->align, d->layout, d->n,
            d->c,     d->h,     d->w,      vo_ceil_div(d->out, kSlabChannels),
            2,        1};
}

inline int most_warpgroups(visops_dtype dtype, bool tf32) {
    return with_math(dtype, tf32, [](auto math) { return kMostWarpgroups<decltype(math)>; });
}

template <typename Engine>
visops_status propose(const vo_problem *problem, const vo_device *device,
                      const visops_preference *preference, vo_proposal *proposal) {
    const conv_desc *d = conv_desc_of(problem);
    const bool tf32 = wants_tf32(d->dtype, preference);
    *proposal = {propose_product(shape_of(d), device, tf32, most_warpgroups(d->dtype, tf32)),
                 Engine::kCapability >= 90 ? 1.3 : 2.5};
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
    return state_of<State>(kernel).template prepare<Engine>(
        kernel, shape_of(d), function, most_warpgroups(d->dtype, tf32), kVectorsBytes<kSlots>,
        kVectorsBytes<kSlots>);
}

inline visops_status pack(const vo_kernel *kernel, const vo_call *call, void *packed) {
    const conv_desc *d = conv_desc_of(kernel->problem);
    const State &state = state_of<State>(kernel);
    const void *bias = call->data[CONV_BIAS];
    return state.packer()(
        call->stream,
        {static_cast<char *>(packed),
         {state.matrix(call->data[CONV_WEIGHT], d->c, d->out, kSlots)},
         {{bias, bias, int(d->out), kSlots, state.slabs().count, 1, state.constants_offset()}}});
}

inline visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const auto *d = static_cast<const conv_desc *>(call->desc);
    const ProductShape shape = shape_of(d);
    const bool planar = d->layout == VISOPS_NCHW, paired = shape.pairs(planar);
    const Enlarged output =
        shape.enlarged(call->data[CONV_OUTPUT], 4 * shape.plane() * d->out, d->out, planar, paired);
    return state_of<State>(kernel).run(kernel, call, shape, paired, {{}, output, d->act});
}

} // namespace vo::conv
