// What the descriptions of group_norm and layer_norm2d share.
#pragma once

#include "kernels/ops/norm/reference.h"

// clang-format off
#define NORM_SHAPE_FIELDS                                                                          \
    VO_COMMON_FIELDS(VO_FLOAT_DTYPES),                                                             \
    {VO_FIELD(norm_desc, layout, VO_FIELD_CHOICE), VO_LAYOUT_CHOICES,                              \
     .help = "memory order of the images"},                                                        \
    {VO_EXTENT(norm_desc, n), .flags = VO_REQUIRED | VO_LIVE, .live_operand = NORM_INPUT,          \
     .help = "most images in a call"},                                                             \
    {VO_EXTENT(norm_desc, c), .flags = VO_REQUIRED, .help = "channels"},                           \
    {VO_EXTENT(norm_desc, h), .flags = VO_REQUIRED, .help = "height"},                             \
    {VO_EXTENT(norm_desc, w), .flags = VO_REQUIRED, .help = "width"}
#define NORM_OPTION_FIELDS(type)                                                                   \
    {VO_FIELD(type, eps, VO_FIELD_POSITIVE), .flags = VO_OR_ZERO | VO_NOT_IN_KEY,                  \
     .help = "added to the variance"},                                                             \
    {VO_FIELD(type, act, VO_FIELD_CHOICE), VO_ACTIVATION_CHOICES, .help = "applied last"},         \
    VO_PITCHED_FIELD(type, VO_CHANNEL_SLICES),                                                     \
    VO_WEIGHT_DTYPE_FIELD(type, "type of gamma and beta")
#define NORM_OPERANDS                                                                              \
    {{"input", .role = VISOPS_INPUT, .sizes = "n c h w", .view = VO_PIXELS},                       \
     {"gamma", .role = VISOPS_WEIGHT, .optional = true, .stored_as = {"weight"}},                  \
     {"beta", .role = VISOPS_WEIGHT, .optional = true, .stored_as = {"bias"}},                     \
     {"output", .role = VISOPS_OUTPUT, .view = VO_PIXELS, .in_place_of = "input"}}
// clang-format on

void vo_norm_describe(const void *desc, visops_dtype weight_dtype, visops_tensor *tensors);
void vo_norm_classify(const void *desc, visops_sku *sku);
vo_headroom vo_norm_headroom(const vo_problem *largest, const vo_device *device);
