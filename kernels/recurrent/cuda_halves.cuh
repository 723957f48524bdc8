// An f32 factor as a high and a low f16 part. That keeps 22 bits, of a state within the range of
// f16 and of a weight near the largest of its row, if scales keep the low parts from being
// subnormal.
#pragma once

#include "kernels/common/reduce.cuh"

namespace vo::recurrent {

constexpr float kLowStateScale = 0x1p11F;

__device__ __forceinline__ float low_part(float x) {
    return x - float(__half(x));
}

// For a warp: the power of two that takes the largest of weight(0) to weight(count - 1) to between
// 2^14 and 2^15.
template <typename Weight>
__device__ int scale_exponent(Weight weight, int64_t count) {
    float largest = 0;
    for (int64_t k = threadIdx.x % kWarp; k < count; k += kWarp)
        largest = fmaxf(largest, fabsf(weight(k)));
    const int biased_exponent = max_in_warp(__float_as_int(largest) >> 23);
    return min(14 - (biased_exponent - 127), 126);
}

} // namespace vo::recurrent
