// The activations in f32, each with one or two special-function instructions.
#pragma once

#include "kernels/activation.h"
#include "kernels/cuda/pack.cuh"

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

// See VO_GELU_TAIL_POLYNOMIAL.
template <int kCount>
__device__ __forceinline__ float gelu_with_tail(float x, const float (&terms)[kCount]) {
    const float a = fminf(fabsf(x), VO_GELU_REACH);
    float exponent = terms[0];
#pragma unroll
    for (int i = 1; i < kCount; i++)
        exponent = fmaf(exponent, a, terms[i]);
    return fmaf(-a, fast_exp2(exponent), max_or_nan(x, 0));
}

// For results of 16 bits or TF32. Its error is within kShortGeluError of the result, or of 2^-14
// where that is larger.
__device__ __forceinline__ float short_gelu(float x) {
    constexpr float kTerms[] = {-0.00036041799F, 0.0062209995F, -0.04959594F,
                                -0.4621844F,     -1.1501971F,   -1};
    return gelu_with_tail(x, kTerms);
}
constexpr double kShortGeluError = 0x1p-13;

// Of the result. With k16Bits, GELU is short_gelu.
enum class Precision { kF32, k16Bits };

// tanh.approx would save an instruction, but 1 + tanh cancels, which leaves nothing of the tail.
template <visops_activation kAct, Precision kPrecision = Precision::kF32>
struct Activation {
    __device__ __forceinline__ float operator()(float x) const {
        if constexpr (kAct == VISOPS_ACT_NONE) {
            return x;
        } else if constexpr (kAct == VISOPS_ACT_RELU) {
            return max_or_nan(x, 0);
        } else if constexpr (kAct == VISOPS_ACT_GELU) {
            constexpr float kTerms[] = VO_GELU_TAIL_POLYNOMIAL;
            return kPrecision == Precision::k16Bits ? short_gelu(x) : gelu_with_tail(x, kTerms);
        } else {
            x = max_or_nan(x, -128); // the sigmoid is 0 there, and -inf times 0 would be NaN
            const float slope = kAct == VISOPS_ACT_SILU
                                    ? VO_SILU_LINEAR
                                    : fmaf(x * x, VO_GELU_TANH_CUBIC, VO_GELU_TANH_LINEAR);
            return x * fast_reciprocal(1 + fast_exp2(x * slope));
        }
    }

    template <int N>
    __device__ __forceinline__ Pack<float, N> operator()(Pack<float, N> values) const {
#pragma unroll
        for (int i = 0; i < N; i++)
            values[i] = (*this)(values[i]);
        return values;
    }
};

// Calls `function` with the Activation that `act` names. One branch around a loop saves a kernel
// for each activation.
template <Precision kPrecision = Precision::kF32, typename Function>
__device__ __forceinline__ void with_activation(visops_activation act, Function function) {
    if (act == VISOPS_ACT_NONE)
        function(Activation<VISOPS_ACT_NONE>());
    else if (act == VISOPS_ACT_SILU)
        function(Activation<VISOPS_ACT_SILU>());
    else if (act == VISOPS_ACT_RELU)
        function(Activation<VISOPS_ACT_RELU>());
    else if (act == VISOPS_ACT_GELU)
        function(Activation<VISOPS_ACT_GELU, kPrecision>());
    else
        function(Activation<VISOPS_ACT_GELU_TANH>());
}

} // namespace vo
