// From an output pixel to its taps along one axis, for every resampling kernel of both backends.
//
// A filter is a curve around the output pixel's centre, which antialiasing widens by the shrinking
// factor. Distances are integers, in units of 1 / (2 outputs) source pixels, so no size makes them
// inexact. A pixel at or beyond the filter's reach is no tap, and an output that lies right on a
// pixel has that tap alone, so NaN goes only where it belongs.
#pragma once

#include "core/sizes.h"

#include <math.h>
#include <stdbool.h>

// Distances within a filter fit 32 bits.
enum { RESAMPLE_MAX_SIZE = 1 << 29, LANCZOS_MAX_SIZE = 1 << 28 };

#define RESAMPLE_PI 3.14159265358979323846

// All but RESAMPLE_CLAMPED_CUBIC are cut off at the image's edges, and scaled to a sum of 1.
enum {
    RESAMPLE_TRIANGLE,
    RESAMPLE_CUBIC,         // Keys's, with a = -0.5
    RESAMPLE_CLAMPED_CUBIC, // with a = -0.75; never widened, and the edge pixels repeat
    RESAMPLE_LANCZOS        // with three lobes
};

typedef struct resample_axis {
    int32_t in, out;
    int32_t filter;
    int32_t pixels, outputs; // so many outputs take the room of so many source pixels
    int32_t origin;          // the centre of output 0
    int32_t lobe;            // from the filter's centre to its first zero
} resample_axis;

typedef struct resample_taps {
    int32_t first __attribute__((aligned(16)));
    int32_t count;
    int32_t distance; // of the first from the centre
    float share;      // 1 over the sum of the filter's heights; a kernel may scale it
} resample_taps;

// Source pixels, from `first` to before `end`.
typedef struct resample_window {
    int32_t first, end;
} resample_window;

// With both `antialias` and `corners`, PyTorch changes the scale alone, and so does this.
VO_INLINE resample_axis resample_axis_of(int64_t in, int64_t out, int filter, bool antialias,
                                         bool corners) {
    const int32_t pixels = (int32_t)(!corners ? in : out > 1 ? in - 1 : 0);
    const int32_t outputs = (int32_t)vo_max(out - corners, 1);
    const resample_axis axis = {(int32_t)in,
                                (int32_t)out,
                                filter == RESAMPLE_CUBIC && !antialias ? RESAMPLE_CLAMPED_CUBIC
                                                                       : filter,
                                pixels,
                                outputs,
                                corners && !antialias ? outputs : pixels,
                                2 * (antialias && pixels > outputs ? pixels : outputs)};
    return axis;
}

// On each side of the centre.
VO_INLINE int resample_lobes(resample_axis axis) {
    return axis.filter == RESAMPLE_TRIANGLE ? 1 : axis.filter == RESAMPLE_LANCZOS ? 3 : 2;
}

VO_INLINE int64_t resample_radius(resample_axis axis) {
    return (int64_t)resample_lobes(axis) * axis.lobe;
}

VO_INLINE int64_t resample_centre(resample_axis axis, int32_t output) {
    return 2 * (int64_t)output * axis.pixels + axis.origin;
}

// The most source pixels under `count` adjacent outputs.
VO_INLINE int64_t resample_most_span(resample_axis axis, int64_t count) {
    return vo_min(vo_ceil_div((count - 1) * axis.pixels + resample_radius(axis), axis.outputs),
                  axis.in);
}

VO_INLINE int32_t resample_most_taps(resample_axis axis) {
    return (int32_t)resample_most_span(axis, 1);
}

VO_INLINE int32_t resample_pixel_at(resample_axis axis, int64_t distance_from_edge) {
    const uint32_t step = 2 * (uint32_t)axis.outputs;
    return (int32_t)((uint64_t)vo_max(distance_from_edge, 0) / step);
}

// It holds all taps of the outputs from `first` to `last`, and is within resample_most_span. Their
// own taps do not bound it, as a lone tap may lie within its neighbours'.
VO_INLINE resample_window resample_window_of(resample_axis axis, int32_t first, int32_t last) {
    const int64_t radius = resample_radius(axis);
    const resample_window window = {
        resample_pixel_at(axis, resample_centre(axis, first) - radius + axis.outputs),
        resample_pixel_at(axis, vo_min(resample_centre(axis, last) + radius + axis.outputs - 1,
                                       2 * (int64_t)axis.outputs * axis.in))};
    return window;
}

VO_INLINE uint32_t resample_magnitude(int32_t distance) {
    return (uint32_t)(distance < 0 ? -distance : distance);
}

VO_INLINE int32_t resample_distance(resample_axis axis, resample_taps taps, int32_t tap) {
    return (int32_t)((uint32_t)taps.distance + (uint32_t)tap * 2 * (uint32_t)axis.outputs);
}

// ---- The triangle, for kernels that know that they have it

VO_INLINE int32_t triangle_height(resample_axis axis, int32_t distance) {
    return axis.lobe - (int32_t)resample_magnitude(distance);
}

VO_INLINE resample_taps triangle_taps_of(resample_axis axis, int32_t output) {
    const int64_t centre = resample_centre(axis, output);
    resample_taps taps;
    taps.first = resample_pixel_at(axis, centre - axis.lobe + axis.outputs);
    taps.distance = (int32_t)((2 * (int64_t)taps.first + 1) * axis.outputs - centre);
    taps.count = 0;
    int64_t sum = 0;
    for (int32_t at = taps.distance; at < axis.lobe && taps.first + taps.count < axis.in;
         at += 2 * axis.outputs, taps.count++)
        sum += triangle_height(axis, at);
    // A lone tap's weight must be exactly 1.
    taps.distance = taps.count == 1 ? axis.lobe - 1 : taps.distance;
    taps.share = taps.count == 1 ? 1 : 1 / (float)sum;
    return taps;
}

VO_INLINE float triangle_weight(resample_axis axis, resample_taps taps, int32_t tap) {
    return (float)triangle_height(axis, resample_distance(axis, taps, tap)) * taps.share;
}

// ---- The curves. Their zeros are factored out in integers, so small heights are accurate too.

// The magnitude is at most two lobes.
VO_INLINE float cubic_height(resample_axis axis, uint32_t magnitude) {
    const float a = axis.filter == RESAMPLE_CUBIC ? -0.5F : -0.75F, scale = 1 / (float)axis.lobe;
    const uint32_t lobe = (uint32_t)axis.lobe;
    if (magnitude < lobe) {
        const float x = (float)magnitude * scale;
        return (float)(lobe - magnitude) * scale * (1 + x * (1 - (a + 2) * x));
    }
    const float rest = (float)(2 * lobe - magnitude) * scale;
    return a * ((float)(magnitude - lobe) * scale) * rest * rest;
}

// sin(pi * part / whole), for a part from 0 to the whole, within 1e-9 of itself.
VO_INLINE double resample_arch(uint32_t part, uint32_t whole) {
    const double x = RESAMPLE_PI * (part < whole - part ? part : whole - part) / whole, s = x * x;
    const double tail = 1.0 / 362880 - s * (1.0 / 39916800 - s * (1.0 / 6227020800));
    return x * (1 - s * (1.0 / 6 - s * (1.0 / 120 - s * (1.0 / 5040 - s * tail))));
}

VO_INLINE float lanczos_height(resample_axis axis, uint32_t magnitude) {
    const uint32_t lobe = (uint32_t)axis.lobe, lobes = magnitude / lobe;
    const double x = RESAMPLE_PI * magnitude / lobe;
    const double sines = resample_arch(magnitude % lobe, lobe) * resample_arch(magnitude, 3 * lobe);
    return magnitude ? (float)((lobes == 1 ? -3 : 3) * sines / (x * x)) : 1;
}

VO_INLINE float curve_height(resample_axis axis, resample_taps taps, int32_t tap) {
    const int32_t distance = resample_distance(axis, taps, tap), pixel = taps.first + tap;
    if (axis.filter == RESAMPLE_LANCZOS)
        return lanczos_height(axis, resample_magnitude(distance));
    float height = cubic_height(axis, resample_magnitude(distance));
    if (axis.filter == RESAMPLE_CLAMPED_CUBIC && (!pixel || pixel == axis.in - 1))
        for (int64_t beyond = (int64_t)(pixel ? distance : -distance) + axis.lobe;
             beyond < 2 * (int64_t)axis.lobe; beyond += axis.lobe)
            height += cubic_height(axis, (uint32_t)beyond);
    return height;
}

// Their share is 1.
VO_INLINE resample_taps curve_taps_of(resample_axis axis, int32_t output) {
    const resample_window window = resample_window_of(axis, output, output);
    const int64_t centre = resample_centre(axis, output);
    const int32_t nearest = (int32_t)vo_min(resample_pixel_at(axis, centre), axis.in - 1);
    const bool is_lone =
        axis.lobe == 2 * axis.outputs && (2 * (int64_t)nearest + 1) * axis.outputs == centre;
    resample_taps taps;
    taps.first = is_lone ? nearest : window.first;
    taps.count = is_lone ? 1 : window.end - window.first;
    taps.distance = (int32_t)((2 * (int64_t)taps.first + 1) * axis.outputs - centre);
    taps.share = 1;
    return taps;
}

// ---- Any filter

// For those who need only `first` and `count`.
VO_INLINE resample_taps resample_reach_of(resample_axis axis, int32_t output) {
    return axis.filter == RESAMPLE_TRIANGLE ? triangle_taps_of(axis, output)
                                            : curve_taps_of(axis, output);
}

VO_INLINE resample_taps resample_taps_of(resample_axis axis, int32_t output) {
    resample_taps taps = resample_reach_of(axis, output);
    if ((axis.filter == RESAMPLE_CUBIC || axis.filter == RESAMPLE_LANCZOS) && taps.count > 1) {
        double sum = 0;
        for (int32_t tap = 0; tap < taps.count; tap++)
            sum += curve_height(axis, taps, tap);
        taps.share = 1 / (float)sum;
    }
    return taps;
}

// None for a position outside the output, as on a canvas around it.
VO_INLINE resample_taps resample_taps_at(resample_axis axis, int32_t position) {
    const resample_taps none = {0, 0, 0, 0};
    return position >= 0 && position < axis.out ? resample_taps_of(axis, position) : none;
}

VO_INLINE float resample_weight(resample_axis axis, resample_taps taps, int32_t tap) {
    if (axis.filter == RESAMPLE_TRIANGLE)
        return triangle_weight(axis, taps, tap);
    return taps.count == 1 ? taps.share : curve_height(axis, taps, tap) * taps.share;
}
