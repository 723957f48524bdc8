// Reading a gamma or a beta. Its type is known only at run time: T, which is the data's, or f32.
#pragma once

#include "kernels/cuda/pack.cuh"

namespace vo {

// Calls `function` with a value of the weights' type.
template <typename T, typename Function>
__device__ __forceinline__ auto with_weight_type(visops_dtype dtype, Function function) {
    if (std::is_same_v<T, float> || dtype == VISOPS_F32)
        return function(float());
    return function(T());
}

template <typename T>
__device__ __forceinline__ float weight_or(const void *weights, visops_dtype dtype, int64_t index,
                                           float absent) {
    if (!weights)
        return absent;
    return with_weight_type<T>(dtype, [&](auto zero) {
        return float(static_cast<const decltype(zero) *>(weights)[index]);
    });
}

// The aligned weights of a pack of T.
template <typename T, typename W>
__device__ __forceinline__ Floats<T> load_weights(const W *weights) {
    Floats<T> values;
#pragma unroll
    for (int first = 0; first < kVector<T>; first += kVector<W>) {
        const Floats<W> part = widen<W>(*reinterpret_cast<const uint4 *>(weights + first));
#pragma unroll
        for (int i = 0; i < kVector<W>; i++)
            values[first + i] = part[i];
    }
    return values;
}

} // namespace vo
