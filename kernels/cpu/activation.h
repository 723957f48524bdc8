// The activations in f32. They take VO_BATCH vectors and go through them step by step, as one
// vector's chain of dependent operations would leave most of the FMA pipeline empty.
#pragma once

#include "arch/simd_lanes.h"
#include "kernels/activation.h"

#include <float.h>

// The coefficients start with the highest term's.
VO_INLINE void vo_polynomial(const float *coefficients, int count, const vo_vec x[VO_BATCH],
                             vo_vec y[VO_BATCH]) {
    VO_UNROLL for (int i = 0; i < VO_BATCH; i++) {
        y[i] = vo_splat(coefficients[0]);
    }
    VO_UNROLL for (int term = 1; term < count; term++) {
        VO_UNROLL for (int i = 0; i < VO_BATCH; i++) {
            y[i] = vo_fma(y[i], x[i], vo_splat(coefficients[term]));
        }
    }
}

// 2^t, for t up to 128. It is 0 below -126.5 and infinite from 127.5, and NaN stays.
VO_INLINE void vo_exp2(vo_vec t[VO_BATCH]) {
    static const float near_zero[] = {0.00132647273F, 0.00967151299F, 0.0555073358F,
                                      0.240222424F,   0.693147004F,   1};
    // A sum with this has the nearest integer, plus the exponent's bias, in its low bits.
    const float rounder = 0x1.8p23F + 127;
    vo_vec whole[VO_BATCH], fraction[VO_BATCH];
    VO_UNROLL for (int i = 0; i < VO_BATCH; i++) {
        const vo_vec limited = vo_vec_max(vo_splat(-127), t[i]);
        whole[i] = limited + rounder;
        fraction[i] = limited - (whole[i] - rounder);
    }
    vo_polynomial(near_zero, VO_COUNT(near_zero), fraction, t);
    VO_UNROLL for (int i = 0; i < VO_BATCH; i++) {
        t[i] *= (vo_vec)((vo_vec_bits)whole[i] << 23);
    }
}

VO_INLINE void vo_gelu_erf(vo_vec x[VO_BATCH]) {
    static const float log2_tail[] = VO_GELU_TAIL_POLYNOMIAL;
    vo_vec distance[VO_BATCH], tail[VO_BATCH];
    VO_UNROLL for (int i = 0; i < VO_BATCH; i++) {
        distance[i] = vo_vec_min(vo_vec_abs(x[i]), vo_splat(VO_GELU_REACH));
    }
    vo_polynomial(log2_tail, VO_COUNT(log2_tail), distance, tail);
    vo_exp2(tail);
    VO_UNROLL for (int i = 0; i < VO_BATCH; i++) {
        x[i] = vo_fma(-distance[i], tail[i], vo_vec_max(vo_splat(0), x[i]));
    }
}

// x / (1 + 2^t), which is SiLU, or GELU's quick or tanh form.
VO_INLINE void vo_gate(visops_activation act, vo_vec x[VO_BATCH]) {
    const float linear = act == VISOPS_ACT_SILU ? VO_SILU_LINEAR : VO_QUICK_GELU_LINEAR;
    vo_vec t[VO_BATCH];
    VO_UNROLL for (int i = 0; i < VO_BATCH; i++) {
        const vo_vec slope =
            act != VISOPS_ACT_GELU_TANH
                ? vo_splat(linear)
                : vo_fma(x[i] * x[i], vo_splat(VO_GELU_TANH_CUBIC), vo_splat(VO_GELU_TANH_LINEAR));
        t[i] = vo_vec_min(x[i] * slope, vo_splat(128));
    }
    vo_exp2(t);
    // A finite numerator makes -inf give 0.
    VO_UNROLL for (int i = 0; i < VO_BATCH; i++) {
        x[i] = vo_vec_max(vo_splat(-FLT_MAX), x[i]) / (t[i] + 1);
    }
}

// Splits e^x into power * (1 + x), for x from -87 to 88.5, where the power ends as infinity. Unlike
// vo_exp2, it loses no accuracy far from 0, and gives e^x - 1 accurately near 0.
VO_INLINE void vo_split_exp(vo_vec x[VO_BATCH], vo_vec power[VO_BATCH]) {
    static const float beyond_linear[] = {0.00138825143F, 0.00836655777F, 0.0416672006F,
                                          0.166665435F, 0.49999997F};
    const float rounder = 0x1.8p23F + 127, log2_e = 1.44269502F;
    const float ln2_head = 0.693359375F,
                ln2_tail = -2.12194442e-4F; // the head's multiples are exact
    vo_vec curve[VO_BATCH];
    VO_UNROLL for (int i = 0; i < VO_BATCH; i++) {
        const vo_vec biased = vo_fma(x[i], vo_splat(log2_e), vo_splat(rounder));
        const vo_vec whole = biased - rounder;
        power[i] = (vo_vec)((vo_vec_bits)biased << 23);
        x[i] = vo_fma(whole, vo_splat(-ln2_tail), vo_fma(whole, vo_splat(-ln2_head), x[i]));
    }
    vo_polynomial(beyond_linear, VO_COUNT(beyond_linear), x, curve);
    VO_UNROLL for (int i = 0; i < VO_BATCH; i++) {
        x[i] = vo_fma(x[i] * x[i], curve[i], x[i]);
    }
}

VO_INLINE void vo_sigmoid(vo_vec x[VO_BATCH]) {
    vo_vec power[VO_BATCH];
    VO_UNROLL for (int i = 0; i < VO_BATCH; i++) {
        x[i] = vo_vec_min(vo_splat(88.5F), vo_vec_max(vo_splat(-87), -x[i]));
    }
    vo_split_exp(x, power);
    VO_UNROLL for (int i = 0; i < VO_BATCH; i++) {
        x[i] = 1 / vo_fma(x[i] + 1, power[i], vo_splat(1));
    }
}

// m / (m + 2), where m is e^2x - 1.
VO_INLINE void vo_tanh(vo_vec x[VO_BATCH]) {
    vo_vec power[VO_BATCH];
    VO_UNROLL for (int i = 0; i < VO_BATCH; i++) {
        x[i] = vo_vec_min(vo_splat(20), vo_vec_max(vo_splat(-20), x[i] + x[i]));
    }
    vo_split_exp(x, power);
    VO_UNROLL for (int i = 0; i < VO_BATCH; i++) {
        const vo_vec m = vo_fma(x[i], power[i], power[i] - 1);
        x[i] = m / (m + 2);
    }
}

VO_INLINE void vo_activate(visops_activation act, vo_vec x[VO_BATCH]) {
    if (act == VISOPS_ACT_RELU) {
        VO_UNROLL for (int i = 0; i < VO_BATCH; i++) {
            x[i] = vo_vec_max(vo_splat(0), x[i]);
        }
    } else if (act == VISOPS_ACT_GELU) {
        vo_gelu_erf(x);
    } else if (act == VISOPS_ACT_SIGMOID) {
        vo_sigmoid(x);
    } else if (act != VISOPS_ACT_NONE) {
        vo_gate(act, x);
    }
}
