// What mask_postprocess's kernels share: two resizes as one, and partial statistics of a mask.
#pragma once

#include "kernels/ops/resample/resample.h"

enum { MASK_MOST_TAPS = 4 };

// Without a canvas, the first step changes nothing.
typedef struct mask_axis {
    resample_axis to_canvas, to_size;
    int32_t offset; // of the crop on the canvas
} mask_axis;

// In rising order. Those that are left over have the weight 0, and the last one's pixel.
typedef struct mask_taps {
    int32_t pixels[MASK_MOST_TAPS] __attribute__((aligned(16)));
    float weights[MASK_MOST_TAPS];
} mask_taps;

// Of some pixels. Zeros stand for none, and partials merge by three sums and four maxima.
typedef struct mask_stats {
    int32_t counts[3]; // above the threshold, the high level and the low one
    int32_t box[4];    // the box, with x1 and y1 mirrored
} mask_stats;

typedef struct mask_job {
    const void *input;
    uint8_t *masks;
    mask_stats *stats;
    int64_t n, row_bytes;
    mask_axis y, x;
    float threshold, margin;
    int32_t in_bits;
} mask_job;

static inline mask_axis mask_axis_of(const visops_mask_postprocess_desc *d, int axis) {
    const int64_t in = axis ? d->w : d->h;
    const mask_axis steps = {
        resample_axis_of(in, d->canvas[0] ? d->canvas[axis] : in, RESAMPLE_TRIANGLE, false, false),
        resample_axis_of(d->canvas[0] ? d->crop[axis] : in, d->size[axis], RESAMPLE_TRIANGLE, false,
                         false),
        (int32_t)d->offset[axis]};
    return steps;
}

static inline int64_t mask_row_bytes(const visops_mask_postprocess_desc *d) {
    return d->out == VISOPS_MASK_BITS ? vo_ceil_div(d->size[1], 8) : d->size[1];
}

// Without pointers. Adding 0 clears the sign of a threshold of -0, which kernels would take for a
// pixel above it.
static inline mask_job mask_job_of(const void *desc) {
    const visops_mask_postprocess_desc *d = (const visops_mask_postprocess_desc *)desc;
    const mask_job job = {NULL,
                          NULL,
                          NULL,
                          d->n,
                          mask_row_bytes(d),
                          mask_axis_of(d, 0),
                          mask_axis_of(d, 1),
                          (float)d->threshold + 0.0F,
                          (float)d->margin,
                          d->out == VISOPS_MASK_BITS};
    return job;
}

static inline mask_job mask_job_for(const vo_call *call) {
    mask_job job = mask_job_of(call->desc);
    job.input = call->data[RESAMPLE_INPUT];
    job.masks = (uint8_t *)call->data[RESAMPLE_OUTPUT];
    job.stats = (mask_stats *)call->data[MASK_STATS];
    return job;
}

// Two neighbours on a canvas that is no smaller than the input share a pixel of it.
VO_INLINE int mask_most_taps(mask_axis axis) {
    const resample_axis first = axis.to_canvas;
    return first.out == first.in ? 2 : first.out > first.in ? 3 : MASK_MOST_TAPS;
}

// The last tap is split in halves until there are `least`, so that kernels may use so many blindly.
VO_INLINE mask_taps mask_taps_of(mask_axis axis, int32_t output, int least) {
    const resample_taps outer = triangle_taps_of(axis.to_size, output);
    mask_taps taps = {{0}, {0}};
    int count = 0;
    for (int32_t i = 0; i < outer.count; i++) {
        const resample_taps inner = triangle_taps_of(axis.to_canvas, axis.offset + outer.first + i);
        for (int32_t j = 0; j < inner.count; j++) {
            int at = 0;
            while (at < count && taps.pixels[at] != inner.first + j)
                at++;
            count += at == count;
            taps.pixels[at] = inner.first + j;
            taps.weights[at] +=
                triangle_weight(axis.to_size, outer, i) * triangle_weight(axis.to_canvas, inner, j);
        }
    }
    for (int i = (int)vo_max(count, 1); i < MASK_MOST_TAPS; i++) {
        taps.pixels[i] = taps.pixels[i - 1];
        if (i < least)
            taps.weights[i] = taps.weights[i - 1] /= 2;
    }
    return taps;
}

VO_INLINE int32_t mask_mirrored(int32_t coordinate) {
    return INT32_MAX - coordinate;
}

// Into the form that the operator gives.
VO_INLINE void mask_finish(mask_stats *stats) {
    for (int i = 0; i < 2 && stats->counts[0]; i++)
        stats->box[i] = mask_mirrored(stats->box[i]);
}
