// What the descriptions of rgb_encode and rgb_decode share. The encoder's descriptor is the start
// of the decoder's.
#pragma once

#include "kernels/ops/rgb/rgb.h"

typedef visops_rgb_encode_desc rgb_desc;
_Static_assert(offsetof(visops_rgb_decode_desc, out) == sizeof(rgb_desc), "a common start");

#define RGB_EXTENT(member) VO_FIELD(rgb_desc, member, VO_FIELD_INTEGER), .high = INT64_C(1) << 40

// clang-format off
#define RGB_FIELDS                                                                                 \
    VO_COMMON_FIELDS(VO_FLOAT_DTYPES),                                                             \
    {RGB_EXTENT(n), .flags = VO_REQUIRED | VO_LIVE, .live_operand = RGB_INPUT,                     \
     .help = "most frames in a call"},                                                             \
    {RGB_EXTENT(h), .flags = VO_REQUIRED, .help = "height of a frame"},                            \
    {RGB_EXTENT(w), .flags = VO_REQUIRED, .help = "width of a frame"},                             \
    {VO_FIELD(rgb_desc, factor, VO_FIELD_INTEGER), .low = 1, .high = 256,                          \
     .help = "views along each axis; divides h and w"},                                            \
    {VO_FIELD(rgb_desc, encoding, VO_FIELD_CHOICE), .names = vo_encoding_names,                    \
     .high = VISOPS_ENCODING_SYMMETRIC, .help = "bytes stand for 0 to 1, or for -1 to 1"}
// clang-format on

extern const char *const vo_encoding_names[VISOPS_ENCODING_SYMMETRIC + 1];

visops_status vo_rgb_settle(void *desc);
visops_tensor vo_rgb_views(const rgb_desc *desc);
visops_tensor vo_rgb_frames(const rgb_desc *desc, visops_dtype dtype);
