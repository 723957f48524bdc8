// Activations: their names, their f64 reference, and the constants of their f32 forms.
#pragma once

#include "core/sizes.h"
#include "visops/activation.h"

// GELU is max(x, 0) - a * Q(a), where a = |x| and Q is the normal distribution's upper tail. Unlike
// 1 + erf, that does not cancel for negative x. Q(a) is 2 to the power of this polynomial in a,
// highest term first, for a up to VO_GELU_REACH, where Q leaves the normal range of f32.
#define VO_GELU_TAIL_POLYNOMIAL                                                                    \
    {                                                                                              \
        1.1882853e-10F, -7.87473375e-09F, 2.19445397e-07F, -3.2957098e-06F, 2.76078517e-05F,       \
            -0.000100699042F, -0.000380728627F, 0.00740429293F, -0.0527312979F, -0.459136575F,     \
            -1.15111208F, -1.0F                                                                    \
    }
#define VO_GELU_REACH 13.25F

// SiLU and GELU's quick and tanh forms are x / (1 + 2^t), with t = x * (LINEAR + CUBIC * x * x).
#define VO_SILU_LINEAR (-1.442695041F)
#define VO_QUICK_GELU_LINEAR (-2.455466960F)
#define VO_GELU_TANH_LINEAR (-2.302208198F)
#define VO_GELU_TANH_CUBIC (-0.1029432396F)

// The f32 forms are within this many f32 roundings of vo_activated_scale(act, x, |x|).
enum { VO_ACTIVATION_ROUNDINGS = 8 };

// The steepest slope of any activation.
#define VO_ACTIVATION_SLOPE 1.13

#define VO_ACTIVATION_CHOICES .names = vo_activation_names, .high = VISOPS_ACT_QUICK_GELU

VO_BEGIN_C
extern const char *const vo_activation_names[VISOPS_ACT_QUICK_GELU + 1];

double vo_activation_reference(visops_activation act, double x);
// The scale of act(x)'s error, from that of x's. Only the sigmoid can be larger than its argument.
double vo_activated_scale(visops_activation act, double x, double scale);
VO_END_C
