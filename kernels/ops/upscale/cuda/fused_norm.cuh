// The statistics of the fused kernel's norm, on two pixels whose channels lie in four lanes.
#pragma once

#include "kernels/cuda/accumulator.cuh"
#include "kernels/variance.h"

namespace vo::fused {

// A pixel whose variance does not fit f32 is rescaled by one of these, and measured again.
constexpr float kShrink = 0x1p-80F, kGrow = 0x1p90F;

struct RescaledEps {
    float plain, shrunk, grown;

    explicit RescaledEps(double eps)
        : plain(narrowed(eps)), shrunk(narrowed(eps * kShrink * kShrink)),
          grown(narrowed(eps * kGrow * kGrow)) {}

  private:
    // One that f32 would flush must still keep a constant pixel from giving NaN.
    static float narrowed(double eps) {
        return eps > 0 ? float(fmin(fmax(eps, FLT_MIN), FLT_MAX)) : 0;
    }
};

// Subtracts the mean from a pixel's value(slot), and gives their variance.
template <int kSlots, bool kMayOverflow, typename Value>
__device__ __forceinline__ float centre_pixel(Value value) {
    constexpr float kShare = 1.F / (4 * kSlots);
    float total = row_sum<kSlots>(value), squares = 0;
    if (kMayOverflow && !(fabsf(total) < VO_MOST_SQUARES))
        total = 0; // which keeps the values for the second try
#pragma unroll
    for (int slot = 0; slot < kSlots; slot++) {
        value(slot) = fmaf(total, -kShare, value(slot));
        squares = fmaf(value(slot), value(slot), squares);
    }
    return row_sum<1>([=](int) { return squares; }) * kShare;
}

__device__ __forceinline__ bool fits(float variance, const RescaledEps &eps) {
    return !(variance > VO_MOST_SQUARES || variance + eps.plain < VO_LEAST_SQUARES);
}

// The second try, which gives the pixel's gain. One that fits stays as it is.
template <int kSlots, typename Value>
__device__ __forceinline__ float rescale_pixel(Value value, float variance,
                                               const RescaledEps &eps) {
    constexpr float kMostGain = 1 / (FLT_MIN * kGrow); // as in vo_norm_gain
    const bool shrinks = variance > VO_MOST_SQUARES, stays = fits(variance, eps);
    float rescaled[kSlots];
#pragma unroll
    for (int slot = 0; slot < kSlots; slot++)
        rescaled[slot] = value(slot) * (shrinks ? kShrink : kGrow);
    const float sum =
        centre_pixel<kSlots, false>([&](int slot) -> float & { return rescaled[slot]; }) +
        (shrinks ? eps.shrunk : eps.grown);
#pragma unroll
    for (int slot = 0; slot < kSlots; slot++)
        value(slot) = stays ? value(slot) : rescaled[slot];
    const float gain = rsqrtf(stays ? variance + eps.plain : sum);
    return !stays && !shrinks && sum > 0 ? fminf(gain, kMostGain) : gain;
}

// For a whole warp. Centres each pixel's at(pixel, slot), and gives the gains that normalise them.
template <int kSlots, typename At>
__device__ __forceinline__ Pack<float, 2> centre(At at, const RescaledEps &eps) {
    const auto of = [&](int pixel) { return [=](int slot) -> float & { return at(pixel, slot); }; };
    const float first = centre_pixel<kSlots, true>(of(0)),
                second = centre_pixel<kSlots, true>(of(1));
    if (__builtin_expect(!__all_sync(~0U, fits(first, eps) && fits(second, eps)), 0))
        return {rescale_pixel<kSlots>(of(0), first, eps),
                rescale_pixel<kSlots>(of(1), second, eps)};
    return {rsqrtf(first + eps.plain), rsqrtf(second + eps.plain)};
}

} // namespace vo::fused
