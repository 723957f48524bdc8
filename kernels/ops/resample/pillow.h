// The arithmetic of Pillow's `resize` on bytes, for both backends. A pass along one axis starts at
// PILLOW_HALF, adds each tap's byte times its coefficient, and ends with pillow_byte.
//
// The taps are those of resample_reach_of. Pillow may count one more at either end, or the
// neighbours of a lone tap, but their coefficients are 0. It skips an axis that keeps its size,
// which changes nothing.
#pragma once

#include "kernels/ops/resample/taps.h"

enum {
    PILLOW_BITS = 22, // of a coefficient's fraction; with its sign, it fits 24
    PILLOW_HALF = 1 << (PILLOW_BITS - 1)
};

// An output's filter. The last bit of a coefficient can depend on each rounding in these functions,
// so they take Pillow's very steps.
typedef struct pillow_filter {
    double centre, narrowing;
    int32_t first, end; // the pixels whose heights make up the sum
} pillow_filter;

VO_INLINE pillow_filter pillow_filter_of(resample_axis axis, int32_t output) {
    const double scale = (double)axis.in / axis.out, widening = scale > 1 ? scale : 1;
    const double centre = (output + 0.5) * scale, support = resample_lobes(axis) * widening;
    const pillow_filter filter = {centre, 1 / widening,
                                  (int32_t)vo_max((int64_t)floor(centre - support + 0.5), 0),
                                  (int32_t)vo_min((int64_t)floor(centre + support + 0.5), axis.in)};
    return filter;
}

VO_INLINE double pillow_sinc(double x) {
    return x == 0 ? 1 : sin(x * RESAMPLE_PI) / (x * RESAMPLE_PI);
}

VO_INLINE double pillow_height(resample_axis axis, pillow_filter filter, int32_t pixel) {
    const double place = (pixel - filter.centre + 0.5) * filter.narrowing, x = fabs(place);
    if (axis.filter == RESAMPLE_TRIANGLE)
        return x < 1 ? 1 - x : 0;
    if (axis.filter == RESAMPLE_CUBIC)
        return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0;
    return place >= -3 && place < 3 ? pillow_sinc(x) * pillow_sinc(x / 3) : 0;
}

// In this order.
VO_INLINE double pillow_sum(resample_axis axis, pillow_filter filter) {
    double sum = 0;
    for (int32_t pixel = filter.first; pixel < filter.end; pixel++)
        sum += pillow_height(axis, filter, pixel);
    return sum;
}

VO_INLINE int32_t pillow_coefficient(double height, double sum) {
    const double scaled = height / sum * (1 << PILLOW_BITS);
    return (int32_t)(scaled < 0 ? scaled - 0.5 : scaled + 0.5);
}

VO_INLINE int32_t pillow_byte(int32_t sum) {
    const int32_t level = sum >> PILLOW_BITS;
    return level < 0 ? 0 : level > 255 ? 255 : level;
}

// Pillow resizes across first, except to shrink a very tall image.
VO_INLINE bool pillow_goes_down_first(resample_axis y, resample_axis x) {
    return y.in > 100 * (int64_t)x.in && y.out < y.in;
}
