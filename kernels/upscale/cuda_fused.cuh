// mask_upscale for 256 channels as one kernel. An input pixel alone decides its 4x4 outputs, so
// nothing between them leaves the registers: the sums of one product become the factors of the
// next, and the norm takes two shuffles. A slab holds the upper or the lower taps of the first
// convolution, and so gives two of the four output rows.
//
// For 16-bit masks, instruction issue and shared memory limit it, as four warps on a scheduler
// cannot hide all latencies. Memory limits the rest, except for split products, where the tensor
// cores do.
#pragma once

#include "kernels/common/activation.cuh"
#include "kernels/upscale/cuda_planning.cuh"

#include <cfloat>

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
    static constexpr int kStepBytes2 = kParts<Math> * kPartBytes<kRowColumns>;
    static constexpr int kConstantBytes = kWeights2 + 2 * kSteps2 * kStepBytes2;

    // coarse_gelu works on scaled values. Packing scales gamma, beta and the second bias, and the
    // first GELU leaves just the scale that the second wants.
    static constexpr bool kCoarse = kParts<Math> == 1;
    static constexpr float kScale1 = kCoarse ? 0.125F : 1, kScale2 = kCoarse ? 0.25F : 1;
    static constexpr float kUnscale = kCoarse ? 2 : 1;

    template <int kScale>
    __device__ static float gelu(float x) {
        return kCoarse ? coarse_gelu<kScale>(x) : Activation<VISOPS_ACT_GELU>()(x);
    }
};

struct Arguments {
    Product product;
    Enlarged output, skip1, skip0; // the skips have no data if there are none
    const void *hyper;
    float eps;
};

__device__ __forceinline__ float sum_over_group(float value) {
    value += __shfl_xor_sync(~0U, value, 1);
    return value + __shfl_xor_sync(~0U, value, 2);
}

// Step 2 for the left or the right pixels, in place.
template <typename Math>
__device__ __forceinline__ void normalise(Sums<kSlabColumns> &sums, int j, uint32_t affine,
                                          float eps) {
    const auto at = [&](int pixel, int slot) -> float & {
        return sums.at(pixel, j * kHiddenSlots + slot);
    };
    float scale[2];
#pragma unroll
    for (int pixel = 0; pixel < 2; pixel++) {
        float total = at(pixel, 0), squares = 0;
#pragma unroll
        for (int slot = 1; slot < kHiddenSlots; slot++)
            total += at(pixel, slot);
        total = sum_over_group(total);
#pragma unroll
        for (int slot = 0; slot < kHiddenSlots; slot++) {
            at(pixel, slot) = fmaf(total, -1.F / kHidden, at(pixel, slot));
            squares = fmaf(at(pixel, slot), at(pixel, slot), squares);
        }
        scale[pixel] = rsqrtf(fmaf(sum_over_group(squares), 1.F / kHidden, eps));
    }
#pragma unroll
    for (int pair = 0; pair < kHiddenSlots / 2; pair++) {
        const float4 v = load_vectors(affine, pair);
#pragma unroll
        for (int i = 0; i < 4; i++) {
            float &x = at(i / 2, 2 * pair + i % 2);
            x = Form<Math>::template gelu<8>(
                fmaf(x * scale[i / 2], i % 2 ? v.y : v.x, i % 2 ? v.w : v.z));
        }
    }
}

template <typename Math, int kWords, int kColumns>
__device__ __forceinline__ Rows<kWords> rows_of(Sums<kColumns> &sums, int first_slot) {
    Rows<kWords> rows;
#pragma unroll
    for (int i = 0; i < 2 * kWords; i++)
        rows.words[i % 2][i / 2] =
            word_of<Element<Math>>([&](int k) { return sums.at(i % 2, first_slot + k); }, i / 2);
    return rows;
}

template <typename Math>
using Hidden = Rows<2 * Form<Math>::kSteps2>;

// Step 3 for the left or the right two columns of an output row.
template <typename Engine, typename Math, bool kChannelsLast>
__device__ __forceinline__ Sums<kRowColumns>
convolve_again(const Arguments &a, const Hidden<Math> &hidden, const Spot &spot, int i, int row,
               int j, uint32_t constants) {
    using F = Form<Math>;
    auto features = load_bias<kRowColumns, kFeatureSlots>(constants + kBias2);
    add_product<Engine>(features, Factors<Math, F::kSteps2>(hidden),
                        constants + kWeights2 + row * F::kSteps2 * F::kStepBytes2, [] {});
    if (a.skip0.data) {
        Patch<Element<Math>, kChannelsLast, 4, kFeatureSlots, false>::add(
            a.skip0, a.product.pixels, spot, 2 * i + row, 2 * j, F::kScale2,
            [&](int pixel, int x, int slot) -> float & {
                return features.at(pixel, x * kFeatureSlots + slot);
            });
#pragma unroll
        for (float &feature : features.values)
            feature = F::kCoarse ? max_or_nan(feature, -FLT_MAX) : feature;
    }
#pragma unroll
    for (float &feature : features.values)
        feature = F::template gelu<4>(feature);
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

    __device__ void set(int first_x, Sums<kRowColumns> features) {
#pragma unroll
        for (int k = 0; k < kRowColumns / 2; k++)
            features.values[k] *= Form<Math>::kUnscale;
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

    __device__ void set(int first_x, Sums<kRowColumns> features) {
#pragma unroll
        for (int x = 0; x < 2; x++)
            columns_[first_x + x] = rows_of<Math, kWords>(features, x * kFeatureSlots);
    }

    __device__ void store(const Arguments &a, const Spot &spot, int row) const {
        Pack<uint32_t, kWords> hyper = first_hyper_;
        for (int first = 0;;) {
            Patch<Element<Math>, false, 4, kMasksAtOnce / 4, true, 1> patch;
#pragma unroll
            for (int first_x = 0; first_x < 4; first_x += 2) {
                Sums<8> logits[] = {multiply(columns_[first_x], hyper),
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

    __device__ static Sums<8> multiply(const Rows<kWords> &features, Pack<uint32_t, kWords> hyper) {
        const Factors<Math, kWords / 2> factors(features);
        Sums<8> logits = {};
        for_each_term<Math, kWords / 2>([&](int step, int part, int hyper_part) {
            multiply_step<Math>(logits.values, factors.of[step][part],
                                parts_of<Math>(hyper[2 * step])[hyper_part],
                                parts_of<Math>(hyper[2 * step + 1])[hyper_part]);
        });
#pragma unroll
        for (float &logit : logits.values)
            logit *= Form<Math>::kUnscale;
        return logits;
    }

    Pack<uint32_t, kWords> first_hyper_;
    Rows<kWords> columns_[4];
};

template <typename Engine, typename Math, bool kChannelsLast, typename Row>
__device__ __forceinline__ void finish(const Arguments &a, Sums<kSlabColumns> &sums,
                                       const Spot &spot, int i, uint32_t constants) {
    if (a.skip1.data)
        Patch<Element<Math>, kChannelsLast, 2, kHiddenSlots, false>::add(
            a.skip1, a.product.pixels, spot, i, 0, 1, [&](int pixel, int j, int slot) -> float & {
                return sums.at(pixel, j * kHiddenSlots + slot);
            });
    Row output(a, spot);
    Hidden<Math> hidden[2];
#pragma unroll
    for (int j = 0; j < 2; j++) {
        normalise<Math>(sums, j, constants + kAffine, a.eps);
        hidden[j] = rows_of<Math, 2 * Form<Math>::kSteps2>(sums, j * kHiddenSlots);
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
        a.product, [&](Sums<kSlabColumns> &sums, const Spot &spot, int slab, uint32_t constants) {
            finish<Engine, Math, kChannelsLast, Row>(a, sums, spot, slab, constants);
        });
#endif
}

using State = ProductLaunch<Arguments>;

// A Form's constants, at run time.
struct Traits {
    int most_warpgroups, steps2, constant_bytes;
    float scale1, scale2;
    bool is_coarse;
};

inline Traits traits_of(visops_dtype dtype, bool tf32) {
    return with_math(dtype, tf32, [](auto math) {
        using F = Form<decltype(math)>;
        return Traits{F::kMostWarpgroups, F::kSteps2, F::kConstantBytes,
                      F::kScale1,         F::kScale2, F::kCoarse};
    });
}

inline ProductShape shape_of(const mask_desc *d, bool tf32) {
    const Traits traits = traits_of(d->dtype, tf32);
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
    *proposal = {shape_of(d, wants_tf32(d->dtype, preference)).propose(device),
                 Engine::kCapability >= 90 ? 1.4 : 2.5};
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
    if (traits_of(d->dtype, tf32).is_coarse)
        losses.gelu += kCoarseGeluError;
    if (d->dtype != VISOPS_F32)
        losses.stored = vo_dtypes[d->dtype].roundoff;
    kernel->guarantee.error_bound = vo_mask_error_bound(d, losses);
    return state_of<State>(kernel).prepare(kernel, shape_of(d, tf32), function,
                                           Engine::kCapability);
}

inline visops_status pack(const vo_kernel *kernel, const vo_call *call, void *packed) {
    const ProductShape shape =
        shape_of(mask_desc_of(kernel->problem), kernel->config.values[USES_TF32]);
    const Traits traits = traits_of(shape.dtype, shape.tf32);
    const int64_t constants = shape.constants_offset();
    void *const *data = call->data;
    return state_of<State>(kernel).packer(
        call->stream,
        {static_cast<char *>(packed),
         {shape.matrix(data[MASK_CONV1_WEIGHT], kHidden, kHiddenSlots),
          {data[MASK_CONV2_WEIGHT], kHidden, kFeatures, 16 / shape.size(), kFeatureSlots, 2,
           kRowColumns, traits.steps2, constants + kWeights2}},
         {{data[MASK_CONV1_BIAS], data[MASK_CONV1_BIAS], kHidden, kHiddenSlots, 1, 1, constants},
          {data[MASK_GAMMA], data[MASK_BETA], kHidden, kHiddenSlots, 1, traits.scale1,
           constants + kAffine},
          {data[MASK_CONV2_BIAS], data[MASK_CONV2_BIAS], kFeatures, kFeatureSlots, 1, traits.scale2,
           constants + kBias2}}});
}

inline visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const auto *d = static_cast<const mask_desc *>(call->desc);
    const ProductShape shape = shape_of(d, kernel->config.values[USES_TF32]);
    const bool planar = d->layout == VISOPS_NCHW;
    const auto image = [&](int operand, bool is_planar) {
        return shape.enlarged(call->data[operand], mask_image_pitch(call, operand),
                              call->tensors[operand].shape[1], is_planar);
    };
    return state_of<State>(kernel).run(kernel, call, shape,
                                       {{},
                                        image(MASK_OUTPUT, planar || d->masks),
                                        image(MASK_SKIP1, planar),
                                        image(MASK_SKIP0, planar),
                                        call->data[MASK_HYPER],
                                        vo_f32_eps(d->eps)});
}

} // namespace vo::fused
