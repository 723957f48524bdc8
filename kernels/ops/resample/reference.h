// The references of the resampling operators, and the filters that they share.
#pragma once

#include "kernels/ops/resample/resample.h"

typedef struct vo_filtering {
    visops_frame_filter curve;
    bool antialias, corners;
} vo_filtering;

// One output's curve over the source pixels from `first` to before `end`.
typedef struct vo_filter {
    vo_filtering how;
    int64_t in, first, end;
    long double pixel, centre, lobe; // in a unit that keeps them exact
    long double sum;
} vo_filter;

// One channel of one image.
typedef struct vo_plane {
    double (*at)(const struct vo_plane *plane, int64_t y, int64_t x);
    const void *desc;
    const visops_tensor *tensors;
    int64_t image, channel;
} vo_plane;

vo_filter vo_filter_for(vo_filtering how, int64_t in, int64_t out, int64_t position);
double vo_filter_weight(const vo_filter *filter, int64_t pixel);
// The weighted sum, and as its scale that of the magnitudes, each raised by `slack`.
vo_expected vo_filter_plane(const vo_plane *plane, const vo_filter *y, const vo_filter *x,
                            double slack);

void vo_resize_reference(visops_frame_filter curve, const void *desc, const visops_tensor *tensors,
                         vo_expected *elements, int64_t count);
void vo_preprocess_reference(const void *desc, const visops_tensor *tensors, int operand,
                             vo_expected *elements, int64_t count);
void vo_postprocess_reference(const void *desc, const visops_tensor *tensors, int operand,
                              vo_expected *elements, int64_t count);
