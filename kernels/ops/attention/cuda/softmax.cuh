// The online softmax of a warp's 16 queries, on the accumulator of their scores.
#pragma once

#include "kernels/cuda/accumulator.cuh"
#include "kernels/cuda/activation.cuh"

#include <float.h>

namespace vo::attention {

// A value for each of a lane's two rows.
using RowPair = Pack<float, 2>;

template <int kN>
__device__ __forceinline__ void scale_rows(Accumulator<kN> &sums, RowPair factors) {
#pragma unroll
    for (int i = 0; i < kN / 2; i++)
        sums.values[i] *= factors[i / 2 % 2];
}

// `count` is at least kLeast.
template <int kLeast = 0, int kN>
__device__ __forceinline__ void mask_from(Accumulator<kN> &scores, int count) {
    const int own = count - scores.column_of(0);
#pragma unroll
    for (int i = kLeast / 2; i < kN / 2; i++)
        scores.values[i] = i / 4 * 8 + i % 2 < own ? scores.values[i] : -INFINITY;
}

// For weights that will be rounded to T.
template <typename T>
struct OnlineSoftmax {
    // A finite maximum makes a masked key's weight 0, and not NaN.
    RowPair maximum = {-FLT_MAX, -FLT_MAX};
    RowPair own_total = {}; // of the lane's own slots

    // Turns scores into weights, 2^(factor * (score - maximum)). Gives the factors that bring the
    // sums under earlier weights to the new maximum.
    template <int kN>
    __device__ __forceinline__ RowPair weigh(Accumulator<kN> &scores, float factor) {
        constexpr int kSlots = Accumulator<kN>::kSlots;
        RowPair decay, offset;
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const float before = maximum[half];
            maximum[half] =
                fmaxf(before, row_max<kSlots>([&](int slot) { return scores.at(half, slot); }));
            decay[half] = fast_exp2((before - maximum[half]) * factor);
            offset[half] = fmaf(maximum[half], -factor, kLift);
        }
        if (std::is_same_v<T, float> ||
            __builtin_expect(fmaxf(fabsf(offset[0]), fabsf(offset[1])) > kMostOffset, 0)) {
#pragma unroll
            for (int i = 0; i < kN / 2; i++)
                scores.values[i] -= maximum[i / 2 % 2];
            offset = {kLift, kLift};
        }
#pragma unroll
        for (int i = 0; i < kN / 2; i++)
            scores.values[i] = fast_exp2(fmaf(scores.values[i], factor, offset[i / 2 % 2]));
#pragma unroll
        for (int half = 0; half < 2; half++)
            own_total[half] =
                fmaf(own_total[half], decay[half],
                     reduce_pairwise<kSlots>([&](int slot) { return scores.at(half, slot); },
                                             [](float a, float b) { return a + b; }));
        return decay;
    }

    __device__ __forceinline__ float total(int half) const {
        return row_sum<1>([&](int) { return own_total[half]; });
    }

    // A query without a key gets zeros.
    template <int kN>
    __device__ __forceinline__ void normalise(Accumulator<kN> &sums) const {
        const RowPair totals = {total(0), total(1)};
        scale_rows(sums, {fast_reciprocal(totals[0]), fast_reciprocal(totals[1])});
        if (__builtin_expect(totals[0] == 0 || totals[1] == 0, 0)) {
#pragma unroll
            for (int i = 0; i < kN / 2; i++)
                sums.values[i] = totals[i / 2 % 2] == 0 ? 0 : sums.values[i];
        }
    }

  private:
    // Weights of f16 reach up to 2^15, so that small ones do not underflow.
    static constexpr float kLift = std::is_same_v<T, __half> ? 15 : 0;
    // One FMA scales a score and subtracts the maximum, unless the offset's rounding would show.
    static constexpr float kMostOffset = 256;
};

} // namespace vo::attention
