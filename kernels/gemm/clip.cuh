// Clips of a GEMM's operands.
#pragma once

#include "kernels/cuda/accumulator.cuh"
#include "kernels/cuda/clip.cuh"

namespace vo {

template <int kSteps, typename LimitsOfWord>
__device__ __forceinline__ void clip_words(Operand<kSteps> &a, LimitsOfWord limits_of) {
#pragma unroll
    for (int i = 0; i < 4 * kSteps; i++)
        a.steps[i / 4][i % 4] = limits_of(i)(a.steps[i / 4][i % 4]);
}

// The bounds of two clips in the first column, and infinities for one that is switched off.
template <typename T>
struct UniformLimits {
    Limits<T> input, output;

    // For a whole warp. Four lanes load a bound each, so that their misses overlap.
    __device__ __forceinline__ UniformLimits(const vo_clip &of_input, const vo_clip &of_output) {
        const bool is_high = threadIdx.x & 1;
        const vo_clip &clip = threadIdx.x & 2 ? of_output : of_input;
        const uint32_t own =
            Limits<T>::spread(is_high ? clip.high : clip.low, is_high ? INFINITY : -INFINITY);
        input = {__shfl_sync(~0U, own, 0), __shfl_sync(~0U, own, 1)};
        output = {__shfl_sync(~0U, own, 2), __shfl_sync(~0U, own, 3)};
    }
};

} // namespace vo
