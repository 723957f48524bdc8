// What the descriptions of resize_bilinear, preprocess and mask_postprocess share.
#pragma once

#include "kernels/ops/resample/resample.h"

#include <float.h>
#include <math.h>

#define RESAMPLE_SIDE(type, member)                                                                \
    VO_FIELD(type, member, VO_FIELD_INTEGER), .low = 1, .high = RESAMPLE_MAX_SIZE
#define RESAMPLE_SIDES(type, member, least)                                                        \
    VO_FIELD(type, member, VO_FIELD_EXTENTS), .low = (least), .high = RESAMPLE_MAX_SIZE
#define RESAMPLE_ANTIALIAS(type)                                                                   \
    { VO_FIELD(type, antialias, VO_FIELD_FLAG), .help = "1 widens the filter when shrinking" }

// Of resize_bilinear and preprocess.
extern const vo_variant *const vo_resample_variants[];
vo_headroom vo_resample_headroom(const vo_problem *largest, const vo_device *device);

// Without pointers.
resample_job vo_resize_job(const visops_resize_bilinear_desc *desc, const visops_tensor *tensors);
resample_job vo_preprocess_job(const visops_preprocess_desc *desc, const visops_tensor *tensors);

static inline bool fits_f32(double value) {
    return fabs(value) <= FLT_MAX;
}
