// The range in which f32 can hold a variance. Every norm leaves its fast path outside it.
#pragma once

#include "core/sizes.h"

#include <float.h>
#include <math.h>
#include <stdbool.h>

// Within these, no square has overflowed, and none that matters has underflowed.
#define VO_LEAST_SQUARES 0x1p-100F
#define VO_MOST_SQUARES 0x1p100F

VO_INLINE bool vo_squares_fit(float squares) {
    return squares >= VO_LEAST_SQUARES && squares <= VO_MOST_SQUARES;
}

// The least sum of squares to trust. Beside a usual eps, underflow does no harm.
VO_INLINE float vo_least_squares(double eps) {
    return eps < VO_LEAST_SQUARES ? VO_LEAST_SQUARES : 0;
}

// 1 / sqrt(variance + eps). A subnormal deviation counts as the smallest normal one, which keeps
// this within f32.
VO_INLINE double vo_norm_gain(double variance, double eps) {
    const double deviation = sqrt(variance + eps);
    return 1 / (deviation > 0 && deviation < FLT_MIN ? FLT_MIN : deviation);
}
