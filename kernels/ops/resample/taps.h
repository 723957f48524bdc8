// From an output pixel to its taps along one axis, for every resampling kernel of both backends.
//
// Bilinear and antialiased resizing are one filter: a triangle around the output pixel's centre,
// cut off at the image's edges and scaled to a sum of 1. Distances are integers, in units of
// 1 / (2 out) source pixels, so no size makes them inexact. A tap's weight is never 0, and a pixel
// that is no tap is never multiplied, so NaN goes only where it belongs.
#pragma once

#include "core/sizes.h"

#include <stdbool.h>

enum { RESAMPLE_MAX_SIZE = 1 << 29 }; // distances within a triangle fit 32 bits

typedef struct resample_axis {
    int32_t in, out;
    int32_t radius;
} resample_axis;

typedef struct resample_taps {
    int32_t first __attribute__((aligned(16)));
    int32_t count;
    int32_t distance; // of the first from the centre
    float share;      // 1 over the sum of the triangle's heights
} resample_taps;

VO_INLINE resample_axis resample_axis_of(int64_t in, int64_t out, bool antialias) {
    const resample_axis axis = {(int32_t)in, (int32_t)out,
                                (int32_t)(2 * (antialias ? vo_max(in, out) : out))};
    return axis;
}

VO_INLINE int32_t resample_most_taps(resample_axis axis) {
    return (int32_t)vo_min(vo_ceil_div(axis.radius, axis.out), axis.in);
}

// The most source pixels under `count` adjacent outputs.
VO_INLINE int64_t resample_most_span(resample_axis axis, int64_t count) {
    return vo_min(vo_ceil_div((count - 1) * axis.in + axis.radius, axis.out), axis.in);
}

VO_INLINE int32_t resample_height(resample_axis axis, int32_t distance) {
    return axis.radius - (distance < 0 ? -distance : distance);
}

VO_INLINE resample_taps resample_taps_of(resample_axis axis, int32_t output) {
    const uint32_t step = 2 * (uint32_t)axis.out;
    const int64_t centre = (2 * (int64_t)output + 1) * axis.in;
    resample_taps taps;
    taps.first = (int32_t)((uint64_t)vo_max(centre - axis.radius + axis.out, 0) / step);
    taps.distance = (int32_t)((2 * (int64_t)taps.first + 1) * axis.out - centre);
    taps.count = 0;
    int64_t sum = 0;
    for (int32_t at = taps.distance; at < axis.radius && taps.first + taps.count < axis.in;
         at += (int32_t)step, taps.count++)
        sum += resample_height(axis, at);
    // A lone tap's weight must be exactly 1.
    taps.distance = taps.count == 1 ? axis.radius - 1 : taps.distance;
    taps.share = taps.count == 1 ? 1 : 1 / (float)sum;
    return taps;
}

// None for a position outside the output, as on a canvas around it.
VO_INLINE resample_taps resample_taps_at(resample_axis axis, int32_t position) {
    const resample_taps none = {0, 0, 0, 0};
    return position >= 0 && position < axis.out ? resample_taps_of(axis, position) : none;
}

VO_INLINE float resample_weight(resample_axis axis, resample_taps taps, int32_t tap) {
    return (float)resample_height(axis, taps.distance + tap * 2 * axis.out) * taps.share;
}
