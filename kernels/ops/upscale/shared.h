// What the descriptions of conv_transpose2x2 and mask_upscale share.
#pragma once

#include "kernels/ops/upscale/reference.h"

// clang-format off
#define UPSCALE_FIELDS(type, ...)                                                                  \
    VO_COMMON_FIELDS(VO_FLOAT_DTYPES),                                                             \
    {VO_FIELD(type, layout, VO_FIELD_CHOICE), VO_LAYOUT_CHOICES,                                   \
     .help = "memory order of the images"},                                                        \
    {VO_EXTENT(type, n), .flags = VO_REQUIRED | VO_LIVE, .help = "most images in a call"},         \
    {__VA_ARGS__},                                                                                 \
    {VO_EXTENT(type, h), .flags = VO_REQUIRED, .help = "the input's height"},                      \
    {VO_EXTENT(type, w), .flags = VO_REQUIRED, .help = "the input's width"}
// clang-format on

static inline visops_tensor upscale_weight(visops_dtype dtype, int64_t from, int64_t to) {
    return visops_dense(NULL, dtype, 4, (const int64_t[]){from, to, 2, 2});
}

static inline double upscale_sum_loss(int64_t terms, upscale_losses losses) {
    return (double)(terms + 2) * losses.step + losses.factors;
}
