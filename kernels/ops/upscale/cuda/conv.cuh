// conv_transpose2x2 on tensor cores. A slab holds all four taps of 32 output channels, so a lane's
// sums are whole 2x2 patches, which it activates and stores where they belong. Memory limits it
// while a slab is shallow, and then L2 does, from which every slab reads all the input. That makes
// it pay to repack an input whose lines cannot be copied 16 bytes at a time.
#pragma once

#include "kernels/cuda/activation.cuh"
#include "kernels/cuda/pass.cuh"
#include "kernels/cuda/repack.cuh"
#include "kernels/cuda/sectors.cuh"
#include "kernels/ops/upscale/cuda/planning.cuh"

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
__device__ __forceinline__ void finish(const Arguments &a, Accumulator<kSlabColumns> &sums,
                                       const Spot &spot, int slab) {
    with_activation(a.act, [&](auto activate) {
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

// Prefetches the sectors that a tile shares with the output's gaps. A lane takes one of the taps.
template <typename T>
struct PrefetchEdges {
    const Arguments &a;

    __device__ __forceinline__ void operator()(const Spot &spot, int slab) const {
        const int tap = lane_place(), width = a.product.pixels.width.value;
#pragma unroll
        for (int pixel = 0; pixel < 2; pixel++) {
            const int offset =
                (2 * spot.corner[pixel] + tap / 2 * width + spot.x[pixel]) * 2 + tap % 2;
            const T *first = static_cast<const T *>(a.output.data) +
                             spot.image[pixel] * a.output.image_pitch +
                             int64_t(offset) * a.output.pitch;
            const T *last = first + a.output.channels - 1;
            if (is_in_shared_sector(first, slab == 0, false))
                prefetch_to_l2(first);
            if (is_in_shared_sector(last, false, slab == gridDim.x - 1))
                prefetch_to_l2(last);
        }
    }
};

template <typename Engine, typename Math, bool kReadsPixels, bool kChannelsLast,
          bool kSharesSectors = false>
__global__ void __launch_bounds__(kMostWarpgroups<Math> *kWarpgroup, 1)
    convolve([[maybe_unused]] const __grid_constant__ Arguments a) {
#if __CUDA_ARCH__ >= 800
    using T = Element<Math>;
    const auto start = [&] {
        if constexpr (kSharesSectors)
            return PrefetchEdges<T>{a};
        else
            return NoStart();
    };
    multiply_tiles<Engine, Math, kReadsPixels, kPairs<T, !kChannelsLast, 2>, kSlots, 0>(
        a.product,
        [&](Accumulator<kSlabColumns> &sums, const Spot &spot, int slab, uint32_t) {
            finish<T, kChannelsLast>(a, sums, spot, slab);
        },
        start());
#endif
}

struct State : ProductLaunch<Arguments> {
    ProductLaunch<Arguments> sharing; // for pitched=1; prefetching would slow the other calls
    Repacker repack;                  // for NCHW
    PassLaunch pad;                   // for NHWC
};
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

inline Images planes_of(const conv_desc *d, const void *data) {
    return {data, d->n, d->c, d->h * d->w, true};
}

template <typename Engine, bool kRepacks>
visops_status propose(const vo_problem *problem, const vo_device *device,
                      const visops_preference *preference, vo_proposal *proposal) {
    const conv_desc *d = conv_desc_of(problem);
    const ProductShape given = shape_of(d, wants_tf32(d->dtype, preference));
    ProductShape shape = kRepacks ? given.repacked() : given;
    // A third warpgroup pays only where the slab passes through the ring, which they then share.
    if (shape.slots(device, 2) == shape.chunks())
        shape.most_warpgroups = 2;
    proposal->config = shape.propose(device);
    return VISOPS_OK;
}

template <typename Engine, bool kRepacks>
visops_status prepare(vo_kernel *kernel) {
    const conv_desc *d = conv_desc_of(kernel->problem);
    const bool tf32 = kernel->config.values[USES_TF32];
    const ProductShape shape = shape_of(d, tf32);
    State &state = state_of<State>(kernel);
    const auto function = with_math(d->dtype, tf32, [&](auto math) {
        using Math = decltype(math);
        return d->layout == VISOPS_NHWC ? &convolve<Engine, Math, true, true>
                                        : &convolve<Engine, Math, kRepacks, false>;
    });
    kernel->guarantee.error_bound = vo_conv_error_bound(d, tensor_core_losses(d->dtype, tf32));
    if (d->pitched) {
        const auto sharing = with_math(d->dtype, tf32, [](auto math) {
            return &convolve<Engine, decltype(math), true, true, true>;
        });
        VO_TRY(state.sharing.prepare(kernel, shape, sharing, Engine::kCapability));
    }
    VO_TRY(state.prepare(kernel, shape, function, Engine::kCapability));
    if (!kRepacks)
        return VISOPS_OK;
    if (d->layout == VISOPS_NHWC && shape.grain() == 16)
        return vo_decline("the input needs no repacking");
    kernel->workspace_bytes += d->n * shape.plane() * shape.repacked().channels * shape.size();
    return d->layout == VISOPS_NHWC
               ? state.pad.load(kernel->device, d->dtype)
               : state.repack.load(kernel->device, d->dtype, planes_of(d, nullptr));
}

inline visops_status pack(const vo_kernel *kernel, const vo_call *call, void *packed) {
    const conv_desc *d = conv_desc_of(kernel->problem);
    const ProductShape shape = shape_of(d, kernel->config.values[USES_TF32]);
    const void *bias = call->data[CONV_BIAS];
    return state_of<State>(kernel).packer(
        call->stream,
        {static_cast<char *>(packed),
         {shape.matrix(call->data[CONV_WEIGHT], d->out, kSlots)},
         {{bias, bias, int(d->out), kSlots, int(shape.slabs), shape.constants_offset()}}});
}

template <bool kRepacks>
visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const auto *d = static_cast<const conv_desc *>(call->desc);
    const State &state = state_of<State>(kernel);
    const ProductShape shape = shape_of(d, kernel->config.values[USES_TF32]);
    const bool planar = d->layout == VISOPS_NCHW;
    const Matrix input = {call->data[CONV_INPUT], vo_pitch(call, CONV_INPUT)};
    const Arguments arguments = {{}, shape.enlarged(call, CONV_OUTPUT, planar), d->act};
    const Enlarged &output = arguments.output;
    const bool shares = d->pitched && shares_sectors(output.data, output.channels * shape.size(),
                                                     output.pitch * shape.size());
    const ProductLaunch<Arguments> &launch = shares ? state.sharing : state;
    if (!kRepacks)
        return launch.run(kernel, call, shape, input, arguments);

    const ProductShape repacked = shape.repacked();
    const int64_t pixels = d->n * shape.plane();
    void *copy = static_cast<char *>(call->workspace) + kernel->packed_bytes;
    VO_TRY(planar
               ? state.repack(planes_of(d, input.data), copy, call->stream)
               : state.pad({input, pixels, d->c, copy, pixels, repacked.channels}, call->stream));
    return launch.run(kernel, call, repacked, {copy, repacked.channels}, arguments);
}

template <typename Engine, bool kRepacks>
constexpr vo_variant variant(const char *name) {
    return {.name = name,
            .revision = 2,
            .backend = VISOPS_BACKEND_CUDA,
            .least_capability = Engine::kCapability,
            .takes_pitches = true,
            .knobs = VO_PRODUCT_KNOBS(3),
            .propose = propose<Engine, kRepacks>,
            .prepare = prepare<Engine, kRepacks>,
            .pack = pack,
            .run = run<kRepacks>};
}

} // namespace vo::conv
