// A mean of finite numbers is finite, but its rounded weights can add up to more than 1. Where the
// dtype has no headroom, a kernel's first pass therefore takes half of each weight.
#pragma once

#include "kernels/cuda/pack.cuh"

namespace vo {

template <typename T>
constexpr float kMeanShare = std::is_floating_point_v<T> ? 0.5F : 1;

// Undoes kMeanShare. Rounding towards zero turns an overflow into the largest number.
template <typename T>
__device__ __forceinline__ Real<T> whole_mean(Real<T> halved) {
    if constexpr (std::is_same_v<T, float>)
        return __fadd_rz(halved, halved);
    else if constexpr (std::is_same_v<T, double>)
        return __dadd_rz(halved, halved);
    else
        return halved;
}

template <typename T, int N>
__device__ __forceinline__ Pack<Real<T>, N> whole_mean(Pack<Real<T>, N> halved) {
#pragma unroll
    for (int i = 0; i < N; i++)
        halved[i] = whole_mean<T>(halved[i]);
    return halved;
}

} // namespace vo
