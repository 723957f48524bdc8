// What the variants of pool2d share. They take an NCHW tensor as images of one channel each.
//
// A mean adds up its terms times a power of two that is at most half the reciprocal of their count.
// That is exact but among subnormals, and no sum can overflow in whatever order it is taken.
#pragma once

#include "kernels/operator.h"
#include "visops/pool2d.h"

enum { POOL_INPUT, POOL_OUTPUT };

typedef struct pool_axis {
    int64_t input, output; // the extents
    int kernel, stride, padding;
} pool_axis;

typedef struct pool_shape {
    int64_t images, depth;
    pool_axis y, x;
    float share;   // of each term of a mean
    float divisor; // which takes their sum to the mean
    bool is_mean;
} pool_shape;

// The part of a window that lies within the image, which is never empty.
typedef struct pool_span {
    int64_t first;
    int count;
} pool_span;

VO_INLINE pool_span pool_span_at(const pool_axis *axis, int64_t output) {
    const int64_t start = output * axis->stride - axis->padding, first = vo_max(start, 0);
    const pool_span span = {first, (int)(vo_min(start + axis->kernel, axis->input) - first)};
    return span;
}

VO_INLINE int64_t pool_taps(const pool_shape *shape) {
    return (int64_t)shape->y.kernel * shape->x.kernel;
}

VO_INLINE int64_t pool_output_pixels(const pool_shape *shape) {
    return shape->images * shape->y.output * shape->x.output;
}

VO_BEGIN_C
extern const vo_operator vo_pool2d;

extern const vo_variant vo_pool_windows_cuda, vo_pool_tiles_cuda;
VO_DECLARE_CPU_VARIANT(vo_pool_lines);
VO_DECLARE_CPU_VARIANT(vo_pool_pixels);

pool_shape vo_pool_shape(const void *desc);
// The elements from one pixel to the next.
int64_t vo_pool_pitch(const vo_call *call, int operand);
double vo_pool_error_bound(const vo_problem *problem);
void vo_pool_default_order(const vo_problem *problem, const vo_device *device,
                           const visops_preference *preference, vo_order *order);
VO_END_C
