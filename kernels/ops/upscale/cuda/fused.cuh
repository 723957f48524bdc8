// mask_upscale for 256 channels as one kernel. An input pixel alone decides its 4x4 outputs, so
// nothing between them leaves the registers: one product's accumulator becomes the A of the
// next, and the norm takes two shuffles. A slab holds the upper or the lower taps of the first
// convolution, and so gives two of the four output rows.
//
// For 16-bit masks, instruction issue and shared memory limit it, as four warps on a scheduler
// cannot hide all latencies. Memory limits the rest, except for split products, where the tensor
// cores do.
#pragma once

#include "kernels/cuda/activation.cuh"
#include "kernels/ops/upscale/cuda/fused_norm.cuh"
#include "kernels/ops/upscale/cuda/planning.cuh"

#include <cstdio>

namespace vo::fused {

constexpr int kChannels = 256, kHidden = kChannels / 4, kFeatures = kChannels / 8;
constexpr int kHiddenSlots = kHidden / 4, kFeatureSlots = kFeatures / 4;
constexpr int kMasksAtOnce = 8;

// The second product gives one output row at a time: two taps of all features.
constexpr int kRowColumns = 2 * kFeatures;

// Byte offsets within the constants.
constexpr int kAffine = kVectorsBytes<kHiddenSlots>, kBias2 = 2 * kAffine;
constexpr int kWeights2 = kBias2 + kVectorsBytes<kFeatureSlots>;

template <typename Math>
struct Form {
    using T = Element<Math>;
    static constexpr int kMostWarpgroups = sizeof(T) == 2 ? 4 : 2;
    static constexpr int kSteps2 = kHidden / kPerWord<Math> / kStepWords;
    static constexpr bool kShortGelu = kParts<Math> == 1;

    __device__ static float gelu(float x) {
        return kShortGelu ? short_gelu(x) : Activation<VISOPS_ACT_GELU>()(x);
    }
};

// Where the engine can split the second weights itself, they stay whole. The kernel then fits 99
// KiB.
template <typename Engine, typename Math>
constexpr int kStoredParts2 = std::is_same_v<Engine, Mma> ? 1 : kParts<Math>;
template <typename Engine, typename Math>
constexpr int kRowBytes2 =
    Form<Math>::kSteps2 *kStoredParts2<Engine, Math> *kPartBytes<kRowColumns>;

struct Arguments {
    Product product;
    Enlarged output, skip1, skip0; // the skips have no data if there are none
    const void *hyper;
    RescaledEps eps;
};

// Step 2 for the left or the right pixels, in place.
template <typename Math>
__device__ __forceinline__ void normalise(Accumulator<kSlabColumns> &sums, int j, uint32_t affine,
                                          const RescaledEps &eps) {
    const auto at = [&](int pixel, int slot) -> float & {
        return sums.at(pixel, j * kHiddenSlots + slot);
    };
    const Pack<float, 2> gains = centre<kHiddenSlots>(at, eps);
#pragma unroll
    for (int pair = 0; pair < kHiddenSlots / 2; pair++) {
        const float4 v = load_vectors(affine, pair);
#pragma unroll
        for (int i = 0; i < 4; i++) {
            float &x = at(i / 2, 2 * pair + i % 2);
            x = Form<Math>::gelu(fmaf(x * gains[i / 2], i % 2 ? v.y : v.x, i % 2 ? v.w : v.z));
        }
    }
}

template <typename Math>
using Hidden = Operand<Form<Math>::kSteps2>;

// Step 3 for the left or the right two columns of an output row.
template <typename Engine, typename Math, bool kChannelsLast>
__device__ __forceinline__ Accumulator<kRowColumns>
convolve_again(const Arguments &a, const Hidden<Math> &hidden, const Spot &spot, int i, int row,
               int j, uint32_t constants) {
    using F = Form<Math>;
    auto features = load_bias<kRowColumns, kFeatureSlots>(constants + kBias2);
    add_product<Engine, Math, kStoredParts2<Engine, Math>>(
        features, hidden, SplitOperand<Math, F::kSteps2>(hidden),
        constants + kWeights2 + row * kRowBytes2<Engine, Math>, [] {});
    if (a.skip0.data)
        Patch<Element<Math>, kChannelsLast, 4, kFeatureSlots, false>::add(
            a.skip0, a.product.pixels, spot, 2 * i + row, 2 * j,
            [&](int pixel, int x, int slot) -> float & {
                return features.at(pixel, x * kFeatureSlots + slot);
            });
#pragma unroll
    for (float &feature : features.values)
        feature = F::gelu(feature);
    return features;
}

// A lane's words of `hyper` for the mask in its group's column. Column 2 * place + slot of the
// product is the mask in that slot, for runs of 1.
template <typename Math>
__device__ __forceinline__ auto load_hyper(const Arguments &a, int image, int first_mask) {
    using T = Element<Math>;
    const int masks = a.output.channels;
    const int mask = min(first_mask + channel_in(1, lane_group() / 2, lane_group() % 2), masks - 1);
    const T *row = static_cast<const T *>(a.hyper) + (int64_t(image) * masks + mask) * kFeatures;
    Pack<uint4, kFeatureSlots / kVector<T>> runs;
#pragma unroll
    for (int i = 0; i < kFeatureSlots / kVector<T>; i++) {
        const T *at = row + channel_in(kVector<T>, lane_place(), i * kVector<T>);
        runs[i] = a.output.access == Access::kElements ? load_elements<uint4>(at)
                                                       : *reinterpret_cast<const uint4 *>(at);
    }
    return bit_cast<Pack<uint32_t, kFeatureSlots / kPerWord<Math>>>(runs);
}

// Where an output row goes: to memory as it is.
template <typename Math, bool kChannelsLast>
class FeatureRow {
  public:
    __device__ FeatureRow(const Arguments &, const Spot &) {}

    __device__ void set(int first_x, Accumulator<kRowColumns> features) {
        patch_.set(first_x, [&](int pixel, int x, int slot) -> float & {
            return features.at(pixel, x * kFeatureSlots + slot);
        });
    }

    __device__ void store(const Arguments &a, const Spot &spot, int row) {
        patch_.store(a.output, a.product.pixels, spot, row);
    }

  private:
    Patch<Element<Math>, kChannelsLast, 4, kFeatureSlots, false> patch_;
};

// Or through step 4, with `hyper` in the place of weights. All a tile's pixels are in one image.
template <typename Math>
class MaskRow {
  public:
    __device__ MaskRow(const Arguments &a, const Spot &spot)
        : first_hyper_(load_hyper<Math>(a, spot.image[0], 0)) {}

    __device__ void set(int first_x, Accumulator<kRowColumns> features) {
#pragma unroll
        for (int x = 0; x < 2; x++)
            columns_[first_x + x] =
                as_operand<Element<Math>, kWords / 2>(features, x * kFeatureSlots);
    }

    __device__ void store(const Arguments &a, const Spot &spot, int row) const {
        Pack<uint32_t, kWords> hyper = first_hyper_;
        for (int first = 0;;) {
            Patch<Element<Math>, false, 4, kMasksAtOnce / 4, true, 1> patch;
#pragma unroll
            for (int first_x = 0; first_x < 4; first_x += 2) {
                Accumulator<8> logits[] = {multiply(columns_[first_x], hyper),
                                           multiply(columns_[first_x + 1], hyper)};
                patch.set(first_x, [&](int pixel, int x, int slot) -> float & {
                    return logits[x].at(pixel, slot);
                });
            }
            patch.store(a.output, a.product.pixels, spot, row, first);
            if ((first += kMasksAtOnce) >= a.output.channels)
                return;
            hyper = load_hyper<Math>(a, spot.image[0], first);
        }
    }

  private:
    static constexpr int kWords = kFeatureSlots / kPerWord<Math>;

    __device__ static Accumulator<8> multiply(const Operand<kWords / 2> &features,
                                              Pack<uint32_t, kWords> hyper) {
        const SplitOperand<Math, kWords / 2> split(features);
        Accumulator<8> product = {};
        for_each_term<Math, kWords / 2>([&](auto math, int step, int part, int hyper_part) {
            mma_sync<decltype(math)>(product.values, split.parts[part].steps[step],
                                     parts_of<Math, true>(hyper[2 * step])[hyper_part],
                                     parts_of<Math, true>(hyper[2 * step + 1])[hyper_part]);
        });
        if (kParts<Math> == 1)
            return product;
        Accumulator<8> logits = {};
        add_mended(logits, product, features, [&](int word, int place, int column) {
            return __uint_as_float(__shfl_sync(~0U, hyper[word], 4 * column + place));
        });
        return logits;
    }

    Pack<uint32_t, kWords> first_hyper_;
    Operand<kWords / 2> columns_[4];
};

template <typename Engine, typename Math, bool kChannelsLast, typename Row>
__device__ __forceinline__ void finish(const Arguments &a, Accumulator<kSlabColumns> &sums,
                                       const Spot &spot, int i, uint32_t constants) {
    if (a.skip1.data)
        Patch<Element<Math>, kChannelsLast, 2, kHiddenSlots, false>::add(
            a.skip1, a.product.pixels, spot, i, 0, [&](int pixel, int j, int slot) -> float & {
                return sums.at(pixel, j * kHiddenSlots + slot);
            });
    Row output(a, spot);
    Hidden<Math> hidden[2];
#pragma unroll
    for (int j = 0; j < 2; j++) {
        normalise<Math>(sums, j, constants + kAffine, a.eps);
        hidden[j] = as_operand<Element<Math>, Form<Math>::kSteps2>(sums, j * kHiddenSlots);
    }
#pragma unroll 1
    for (int row = 0; row < 2; row++) {
#pragma unroll
        for (int j = 0; j < 2; j++)
            output.set(2 * j, convolve_again<Engine, Math, kChannelsLast>(a, hidden[j], spot, i,
                                                                          row, j, constants));
        output.store(a, spot, 2 * i + row);
    }
}

template <typename Engine, typename Math, bool kChannelsLast, bool kMasks>
__global__ void __launch_bounds__(Form<Math>::kMostWarpgroups *kWarpgroup, 1)
    upscale([[maybe_unused]] const __grid_constant__ Arguments a) {
#if __CUDA_ARCH__ >= 800
    constexpr bool kWritesPlanes = kMasks || !kChannelsLast;
    constexpr bool kPaired = kPairs<Element<Math>, kWritesPlanes, 4>;
    using Row = std::conditional_t<kMasks, MaskRow<Math>, FeatureRow<Math, kChannelsLast>>;
    multiply_tiles<Engine, Math, kChannelsLast, kPaired, kHiddenSlots, kChannels>(
        a.product,
        [&](Accumulator<kSlabColumns> &sums, const Spot &spot, int slab, uint32_t constants) {
            finish<Engine, Math, kChannelsLast, Row>(a, sums, spot, slab, constants);
        });
#endif
}

using State = ProductLaunch<Arguments>;

// A Form's constants, at run time.
struct Traits {
    int most_warpgroups, steps2, constant_bytes;
    bool keeps_whole, has_short_gelu;
};

template <typename Engine>
Traits traits_of(visops_dtype dtype, bool tf32) {
    return with_math(dtype, tf32, [](auto math) {
        using Math = decltype(math);
        using F = Form<Math>;
        return Traits{F::kMostWarpgroups, F::kSteps2, kWeights2 + 2 * kRowBytes2<Engine, Math>,
                      kStoredParts2<Engine, Math> < kParts<Math>, F::kShortGelu};
    });
}

template <typename Engine>
ProductShape shape_of(const mask_desc *d, bool tf32) {
    const Traits traits = traits_of<Engine>(d->dtype, tf32);
    return {d->dtype,    tf32,
            d->align,    d->layout,
            d->n,        d->c,
            d->h,        d->w,
            2,           traits.constant_bytes,
            0,           traits.most_warpgroups,
            d->masks > 0};
}

template <typename Engine>
visops_status propose(const vo_problem *problem, const vo_device *device,
                      const visops_preference *preference, vo_proposal *proposal) {
    const mask_desc *d = mask_desc_of(problem);
    proposal->config = shape_of<Engine>(d, wants_tf32(d->dtype, preference)).propose(device);
    return VISOPS_OK;
}

template <typename Engine>
visops_status prepare(vo_kernel *kernel) {
    const mask_desc *d = mask_desc_of(kernel->problem);
    if (d->c != kChannels)
        return vo_decline("it needs c=%d", kChannels);
    const bool tf32 = kernel->config.values[USES_TF32];
    const auto function = with_math(d->dtype, tf32, [&](auto math) {
        using Math = decltype(math);
        if (d->layout == VISOPS_NHWC)
            return d->masks ? &upscale<Engine, Math, true, true>
                            : &upscale<Engine, Math, true, false>;
        return d->masks ? &upscale<Engine, Math, false, true>
                        : &upscale<Engine, Math, false, false>;
    });
    upscale_losses losses = tensor_core_losses(d->dtype, tf32);
    if (traits_of<Engine>(d->dtype, tf32).has_short_gelu)
        losses.gelu += kShortGeluError;
    if (d->dtype != VISOPS_F32)
        losses.stored = vo_dtypes[d->dtype].roundoff;
    kernel->guarantee.error_bound = vo_mask_error_bound(d, losses);
    VO_TRY(state_of<State>(kernel).prepare(kernel, shape_of<Engine>(d, tf32), function,
                                           Engine::kCapability));
    if (traits_of<Engine>(d->dtype, tf32).keeps_whole)
        snprintf(kernel->packed_layout, sizeof kernel->packed_layout, "slabs, the second whole");
    return VISOPS_OK;
}

template <typename Engine>
visops_status pack(const vo_kernel *kernel, const vo_call *call, void *packed) {
    const ProductShape shape =
        shape_of<Engine>(mask_desc_of(kernel->problem), kernel->config.values[USES_TF32]);
    const Traits traits = traits_of<Engine>(shape.dtype, shape.tf32);
    const int64_t constants = shape.constants_offset();
    void *const *data = call->data;
    return state_of<State>(kernel).packer(
        call->stream,
        {static_cast<char *>(packed),
         {shape.matrix(data[MASK_CONV1_WEIGHT], kHidden, kHiddenSlots),
          {data[MASK_CONV2_WEIGHT], kHidden, kFeatures, 16 / shape.size(), kFeatureSlots, 2,
           kRowColumns, traits.steps2, constants + kWeights2, traits.keeps_whole}},
         {{data[MASK_CONV1_BIAS], data[MASK_CONV1_BIAS], kHidden, kHiddenSlots, 1, constants},
          {data[MASK_GAMMA], data[MASK_BETA], kHidden, kHiddenSlots, 1, constants + kAffine},
          {data[MASK_CONV2_BIAS], data[MASK_CONV2_BIAS], kFeatures, kFeatureSlots, 1,
           constants + kBias2}}});
}

template <typename Engine>
visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const auto *d = static_cast<const mask_desc *>(call->desc);
    const ProductShape shape = shape_of<Engine>(d, kernel->config.values[USES_TF32]);
    const bool planar = d->layout == VISOPS_NCHW;
    return state_of<State>(kernel).run(kernel, call, shape, {call->data[MASK_INPUT], d->c},
                                       {{},
                                        shape.enlarged(call, MASK_OUTPUT, planar || d->masks),
                                        shape.enlarged(call, MASK_SKIP1, planar),
                                        shape.enlarged(call, MASK_SKIP0, planar),
                                        call->data[MASK_HYPER],
                                        RescaledEps(d->eps)});
}

} // namespace vo::fused
