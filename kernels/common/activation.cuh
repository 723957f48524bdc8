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

__device__ __forceinline__ float fast_tanh(float x) {
    asm("tanh.approx.f32 %0, %0;" : "+f"(x));
    return x;
}

// What kCoarse adds to the error, in f32 roundings of |x|: tanh.approx is within 2^-11.
constexpr int kCoarseRoundings = 1 << 12;

// kCoarse makes a sigmoid from one special-function instruction in place of two. It suits a 16-bit
// result whose error counts against |x|.
template <visops_activation kAct, bool kCoarse = false>
struct Activation {
    __device__ __forceinline__ float operator()(float x) const {
        if constexpr (kAct == VISOPS_ACT_NONE) {
            return x;
        } else if constexpr (kAct == VISOPS_ACT_RELU) {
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
            x = max_or_nan(x, -128); // the sigmoid is 0 there, and -inf times 0 would be NaN
            const float slope = kAct == VISOPS_ACT_SILU
                                    ? VO_SILU_LINEAR
                                    : fmaf(x * x, VO_GELU_TANH_CUBIC, VO_GELU_TANH_LINEAR);
            if (!kCoarse)
                return x * fast_reciprocal(1 + fast_exp2(x * slope));
            const float half = x * 0.5F;
            return fmaf(half,
                        fast_tanh(kAct == VISOPS_ACT_SILU ? half : half * slope * float(-M_LN2)),
                        half);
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

// 2 * GELU(x) / kScale from x / kScale, in six instructions, for results of 16 bits. The tanh form
// gets a fifth power, which is fitted to the erf form and follows it to 2^-14 * |x|. The scale, of
// 4 or 8, is where the fit may end, so that clamping the square to 1 comes free with its product.
// Minus infinity gives NaN.
template <int kScale>
__device__ __forceinline__ float coarse_gelu(float scaled) {
    constexpr float kSquare = kScale * kScale;
    constexpr float kLinear = 0.79750788F * kScale, kCubic = 0.037005646F * kScale * kSquare,
                    kQuintic = -0.00035151681F * kScale * kSquare * kSquare;
    const float square = __saturatef(scaled * scaled);
    const float slope = fmaf(fmaf(kQuintic, square, kCubic), square, kLinear);
    return fmaf(scaled, fast_tanh(scaled * slope), scaled);
}

// Its error over |x|: the fit's, and half that of tanh.approx.
constexpr double kCoarseGeluError = 0x1p-14 + 0x1p-12;

// Calls `function` with the Activation that `act` names. One branch around a loop saves a kernel
// for each activation.
template <bool kCoarse, typename Function>
__device__ __forceinline__ void with_activation(visops_activation act, Function function) {
    if (act == VISOPS_ACT_NONE)
        function(Activation<VISOPS_ACT_NONE>());
    else if (act == VISOPS_ACT_SILU)
        function(Activation<VISOPS_ACT_SILU, kCoarse>());
    else if (act == VISOPS_ACT_RELU)
        function(Activation<VISOPS_ACT_RELU>());
    else if (act == VISOPS_ACT_GELU)
        function(Activation<VISOPS_ACT_GELU>());
    else
        function(Activation<VISOPS_ACT_GELU_TANH, kCoarse>());
}

} // namespace vo
