// The activations in f32, each with one or two special-function instructions.
#pragma once

#include "kernels/common/activation.h"
#include "kernels/common/pack.cuh"

namespace vo {

// Unlike fmaxf, this gives NaN if either value is.
__device__ __forceinline__ float max_or_nan(float a, float b) {
#if __CUDA_ARCH__ >= 800
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
#else
    return a > b || a != a ? a : b;
#endif
}

// These two are within two units in the last place, and flush subnormal numbers.
__device__ __forceinline__ float fast_exp2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

__device__ __forceinline__ float fast_reciprocal(float x) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

template <visops_activation kAct>
__device__ __forceinline__ float activate(float x) {
    if constexpr (kAct == VISOPS_ACT_RELU) {
        return max_or_nan(x, 0);
    } else if constexpr (kAct == VISOPS_ACT_GELU) {
        constexpr float kTerms[] = VO_GELU_TAIL_POLYNOMIAL;
        const float a = fminf(fabsf(x), VO_GELU_REACH);
        float exponent = kTerms[0];
#pragma unroll
        for (int i = 1; i < VO_COUNT(kTerms); i++)
            exponent = fmaf(exponent, a, kTerms[i]);
        return fmaf(-a, fast_exp2(exponent), max_or_nan(x, 0));
    } else {
        x = max_or_nan(x, -128); // the gate is 0 there, and -inf times 0 would be NaN
        const float slope = kAct == VISOPS_ACT_SILU
                                ? VO_SILU_LINEAR
                                : fmaf(x * x, VO_GELU_TANH_CUBIC, VO_GELU_TANH_LINEAR);
        return x * fast_reciprocal(1 + fast_exp2(x * slope));
    }
}

template <visops_activation kAct, int N>
__device__ __forceinline__ Pack<float, N> activate(Pack<float, N> values) {
#pragma unroll
    for (int i = 0; i < N; i++)
        values[i] = activate<kAct>(values[i]);
    return values;
}

// Takes a float or a pack. The branch is uniform, and saves a kernel for each activation.
template <typename Values>
__device__ __forceinline__ Values activate(visops_activation act, const Values &values) {
    if (act == VISOPS_ACT_NONE)
        return values;
    if (act == VISOPS_ACT_SILU)
        return activate<VISOPS_ACT_SILU>(values);
    if (act == VISOPS_ACT_RELU)
        return activate<VISOPS_ACT_RELU>(values);
    return act == VISOPS_ACT_GELU ? activate<VISOPS_ACT_GELU>(values)
                                  : activate<VISOPS_ACT_GELU_TANH>(values);
}

} // namespace vo
