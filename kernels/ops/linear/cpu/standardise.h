// The input's norm on the CPU: a copy with standardised rows. Its moments are in f64, which holds
// those of any values.
#pragma once

#include "arch/simd_lanes.h"
#include "kernels/ops/linear/linear.h"
#include "kernels/variance.h"

typedef struct standardising {
    const visops_linear_desc *desc;
    const void *from;
    int64_t pitch;
    void *to; // dense
} standardising;

// The mean of the distances from `centre`, or of their squares.
VO_INLINE double mean_about(visops_dtype dtype, const standardising *s, int64_t row, double centre,
                            bool squares) {
    const int64_t width = s->desc->in;
    double sums[VO_LANES] = {0}, sum = 0;
    for (int64_t k = 0; k < width; k += VO_LANES) {
        const vo_vec x = vo_vec_load_some(dtype, s->from, row * s->pitch + k, width - k);
        const int count = (int)vo_min(width - k, VO_LANES);
        for (int i = 0; i < VO_LANES; i++) {
            const double distance = i < count ? x[i] - centre : 0;
            sums[i] += squares ? distance * distance : distance;
        }
    }
    for (int i = 0; i < VO_LANES; i++)
        sum += sums[i];
    return sum / (double)width;
}

VO_INLINE void standardise_as(visops_dtype dtype, const standardising *s, int64_t row) {
    const int64_t width = s->desc->in;
    const double sum = mean_about(dtype, s, row, 0, false);
    const double mean = s->desc->norm == VISOPS_NORM_LAYER ? sum : 0 * sum; // an infinity makes NaN
    const double gain = vo_norm_gain(mean_about(dtype, s, row, mean, true), s->desc->eps);
    for (int64_t k = 0; k < width; k += VO_LANES) {
        vo_vec x = vo_vec_load_some(dtype, s->from, row * s->pitch + k, width - k);
        for (int i = 0; i < VO_LANES; i++)
            x[i] = (float)((x[i] - mean) * gain);
        vo_vec_store_some(dtype, s->to, row * width + k, x, width - k);
    }
}

static inline void standardise_row(const void *argument, int64_t row, int worker) {
    (void)worker;
    const standardising *s = argument;
    VO_WITH_CONSTANT_DTYPE(s->desc->dtype, standardise_as(DTYPE, s, row));
}
