// For references: how the steps after a sum carry its value and the scale of its error along.
#pragma once

#include "kernels/activation.h"
#include "kernels/operator.h"

#include <float.h>
#include <math.h>

static inline vo_expected vo_expected_activation(visops_activation act, vo_expected x) {
    return (vo_expected){.value = vo_activation_reference(act, x.value),
                         .scale = vo_activated_scale(act, x.value, x.scale),
                         .spread = vo_activated_scale(act, x.value, x.spread)};
}

// Later steps round relative to the value, which a clip may have raised. What a clip or an
// activation makes of an infinite sum is exact.
static inline vo_expected vo_expected_operand(vo_expected x) {
    const double least = fmax(fabs(x.value), FLT_MIN);
    const bool is_exact = isinf(x.scale);
    return (vo_expected){.value = x.value,
                         .scale = is_exact ? least : fmax(x.scale, least),
                         .spread = is_exact ? least : fmax(x.spread, least)};
}

static inline bool vo_expected_may_overflow(vo_expected x) {
    return x.scale == VO_SCALE_UNBOUNDED || (isfinite(x.scale) && x.scale > FLT_MAX);
}

static inline vo_expected vo_expected_plus(vo_expected x, double addend) {
    const bool is_unbounded = vo_expected_may_overflow(x);
    x = vo_expected_operand(x);
    return (vo_expected){.value = x.value + addend,
                         .scale = is_unbounded ? VO_SCALE_UNBOUNDED : x.scale + fabs(addend),
                         .spread = x.spread + fabs(addend)};
}
