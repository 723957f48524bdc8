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

template <typename Function, int N>
__device__ __forceinline__ Pack<float, N> activate_each(Function activate, Pack<float, N> values) {
#pragma unroll
    for (int i = 0; i < N; i++)
        values[i] = activate(values[i]);
    return values;
}

// 1 / (1 + 2^t). tanh.approx would save an instruction, but 1 + tanh cancels, which leaves nothing
// of the tail.
__device__ __forceinline__ float logistic(float t) {
    return fast_reciprocal(1 + fast_exp2(t));
}

// Every logistic factor is 0 from there down, and -inf times 0 would be NaN.
__device__ __forceinline__ float above_tail(float x) {
    return max_or_nan(x, -128);
}

// SiLU, quick GELU or the sigmoid, by values in registers: as fast as one, in the code of one.
struct Logistic {
    float slope;
    int multiplies;

    __device__ __forceinline__ explicit Logistic(visops_activation act)
        : slope(act == VISOPS_ACT_QUICK_GELU ? VO_QUICK_GELU_LINEAR : VO_SILU_LINEAR),
          multiplies(act != VISOPS_ACT_SIGMOID) {}

    __device__ __forceinline__ float operator()(float x) const {
        x = above_tail(x);
        float y = logistic(x * slope);
        // In C++, this would cost a select or a second copy of the caller's loop.
        asm("{ .reg .pred p; setp.ne.s32 p, %2, 0; @p mul.rn.f32 %0, %0, %1; }"
            : "+f"(y)
            : "f"(x), "r"(multiplies));
        return y;
    }

    template <int N>
    __device__ __forceinline__ Pack<float, N> operator()(Pack<float, N> values) const {
        return activate_each(*this, values);
    }
};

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
        } else if constexpr (kAct == VISOPS_ACT_GELU_TANH) {
            x = above_tail(x);
            return x * logistic(x * fmaf(x * x, VO_GELU_TANH_CUBIC, VO_GELU_TANH_LINEAR));
        } else {
            return Logistic(kAct)(x);
        }
    }

    template <int N>
    __device__ __forceinline__ Pack<float, N> operator()(Pack<float, N> values) const {
        return activate_each(*this, values);
    }
};

// Calls `function` with the activation that `act` names. One branch around a loop saves a kernel
// for each activation.
template <Precision kPrecision = Precision::kF32, typename Function>
__device__ __forceinline__ void with_activation(visops_activation act, Function function) {
    if (act == VISOPS_ACT_NONE)
        function(Activation<VISOPS_ACT_NONE>());
    else if (act == VISOPS_ACT_SILU || act >= VISOPS_ACT_SIGMOID)
        function(Logistic(act));
    else if (act == VISOPS_ACT_RELU)
        function(Activation<VISOPS_ACT_RELU>());
    else if (act == VISOPS_ACT_GELU)
        function(Activation<VISOPS_ACT_GELU, kPrecision>());
    else
        function(Activation<VISOPS_ACT_GELU_TANH>());
}

} // namespace vo
