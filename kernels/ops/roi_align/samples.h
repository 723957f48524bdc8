// Where the references put RoIAlign's samples. The kernels share none of this.
#pragma once

#include "kernels/ops/roi_align/roi_align.h"

#include "core/dtype.h"

#include <math.h>

typedef struct axis {
    bool in_f64;
    double start, bin;
    int64_t grid, size;
} axis;

// Rounding a double operation on floats gives exactly the float operation.
static inline double rounded(const axis *a, double value) {
    return a->in_f64 ? value : (double)(float)value;
}

// False if the box is not finite along this axis.
static inline bool make_axis(const visops_roi_align_desc *desc, double low, double high,
                             int64_t size, int64_t bins, axis *a) {
    *a = (axis){.in_f64 = desc->dtype == VISOPS_F64, .size = size};
    const double scale = rounded(a, desc->scale), shift = desc->aligned ? 0.5 : 0;
    a->start = rounded(a, rounded(a, low * scale) - shift);
    const double length = rounded(a, rounded(a, rounded(a, high * scale) - shift) - a->start);
    if (!isfinite(length))
        return false;
    a->bin = rounded(a, (desc->aligned ? length : fmax(length, 1)) / (double)bins);
    a->grid = desc->sampling ? desc->sampling : (int64_t)fmin(fmax(ceil(a->bin), 0), ROI_MAX_GRID);
    return true;
}

// The box's image, or -1 if the row gives zeros.
static inline int64_t read_box(const visops_roi_align_desc *desc, const visops_tensor *rois,
                               int64_t box, axis *y, axis *x) {
    double row[ROI_BOX_VALUES];
    for (int i = 0; i < ROI_BOX_VALUES; i++)
        row[i] = vo_load(rois->dtype, rois->data, box * ROI_BOX_VALUES + i);
    if (!(row[0] > -1 && row[0] < (double)desc->n) ||
        !make_axis(desc, row[2], row[4], desc->h, desc->pooled[0], y) ||
        !make_axis(desc, row[1], row[3], desc->w, desc->pooled[1], x) || !y->grid || !x->grid)
        return -1;
    return (int64_t)row[0];
}

static inline double sample_at(const axis *a, int64_t bin, int64_t i) {
    const double origin = rounded(a, a->start + rounded(a, (double)bin * a->bin));
    const double cell = rounded(a, rounded(a, (double)i) + 0.5);
    return rounded(a, origin + rounded(a, rounded(a, cell * a->bin) / rounded(a, (double)a->grid)));
}

// How many of a bin's rising samples are at most `limit`.
static inline int64_t samples_up_to(const axis *a, int64_t bin, double limit) {
    int64_t count = 0;
    for (int64_t step = ROI_MAX_GRID; step; step /= 2)
        if (count + step <= a->grid && sample_at(a, bin, count + step - 1) <= limit)
            count += step;
    return count;
}

typedef struct range {
    int64_t first, end;
} range;

// Covers all samples that read the pixels, and skips the billions of a huge box that do not.
static inline range samples_near(const axis *a, int64_t bin, range pixels) {
    if (a->bin < 0 || a->grid <= 16)
        return (range){0, a->grid};
    return (range){samples_up_to(a, bin, (double)pixels.first - 3),
                   samples_up_to(a, bin, (double)pixels.end * (1 + 0x1p-20) + 1)};
}

typedef struct neighbours {
    int64_t pixel[2];
    double weight[2];
} neighbours;

static inline bool locate(const axis *a, double position, neighbours *found) {
    if (position < -1 || position > rounded(a, (double)a->size))
        return false;
    position = fmin(fmax(position, 0), (double)(a->size - 1));
    const double below = floor(position);
    *found = (neighbours){{(int64_t)below, vo_min((int64_t)below + 1, a->size - 1)},
                          {1 - (position - below), position - below}};
    return true;
}

// The pixels from the first sample's neighbours to the last one's.
static inline range pixels_under(const axis *a, int64_t bins) {
    const double first = sample_at(a, 0, 0), last = sample_at(a, bins - 1, a->grid - 1);
    const double size = (double)a->size;
    return (range){(int64_t)fmin(fmax(fmin(first, last), 0), size - 1),
                   (int64_t)fmin(fmax(fmax(first, last), 0) + 2, size)};
}
