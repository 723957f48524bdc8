// What the descriptions of the resampling operators share.
#pragma once

#include "kernels/ops/resample/reference.h"

#include <float.h>
#include <inttypes.h>
#include <string.h>

#define RESAMPLE_SIDE(type, member)                                                                \
    VO_FIELD(type, member, VO_FIELD_INTEGER), .low = 1, .high = RESAMPLE_MAX_SIZE
#define RESAMPLE_SIDES(type, member, least)                                                        \
    VO_FIELD(type, member, VO_FIELD_EXTENTS), .low = (least), .high = RESAMPLE_MAX_SIZE
#define RESAMPLE_ANTIALIAS(type)                                                                   \
    { VO_FIELD(type, antialias, VO_FIELD_FLAG), .help = "1 widens the filter when shrinking" }

// The keys that all three resizes have.
#define RESIZE_SHAPE_FIELDS(type)                                                                  \
    {VO_FIELD(type, layout, VO_FIELD_CHOICE), VO_LAYOUT_CHOICES,                                   \
     .help = "memory order of the images"},                                                        \
        {VO_EXTENT(type, n), .flags = VO_REQUIRED | VO_LIVE, .live_operand = RESAMPLE_INPUT,       \
         .help = "most images in a call"},                                                         \
        {VO_EXTENT(type, c), .flags = VO_REQUIRED, .help = "channels"},                            \
        {RESAMPLE_SIDE(type, h), .flags = VO_REQUIRED, .help = "height of the input"},             \
        {RESAMPLE_SIDE(type, w), .flags = VO_REQUIRED, .help = "width of the input"}, {            \
        RESAMPLE_SIDES(type, size, 1), .flags = VO_REQUIRED, .help = "of the output, height first" \
    }

// For a message about a height and a width.
#define PAIR "%" PRId64 "x%" PRId64
#define BOTH(sides) (sides)[0], (sides)[1]

extern const vo_variant *const vo_bilinear_variants[],
    *const vo_bicubic_variants[], *const vo_preprocess_variants[], *const vo_nearest_variants[];
vo_headroom vo_resample_headroom(const vo_problem *largest, const vo_device *device);

// Without pointers.
resample_job vo_resize_job(int filter, const visops_resize_bilinear_desc *desc,
                           const visops_tensor *tensors);
resample_job vo_preprocess_job(const visops_preprocess_desc *desc, const visops_tensor *tensors);

static inline bool fits_f32(double value) {
    return fabs(value) <= FLT_MAX;
}
