// What the variants of rgb_encode and rgb_decode share.
#pragma once

#include "kernels/operator.h"
#include "visops/rgb_decode.h"
#include "visops/rgb_encode.h"

enum { RGB_INPUT, RGB_OUTPUT };

// A cell is `factor` adjacent pixels of a frame's row. Its 3 * factor values go to as many adjacent
// planes of the views, so each row of a frame is transposed: row y * factor + dy of frame b holds
// row y of the planes from (b * factor + dy) * 3 * factor on.
typedef struct rgb_shape {
    int64_t frames;
    int64_t rows, cells;            // a view's height and width
    int64_t row_pitch, image_pitch; // of the frames, in elements
    int factor;
    visops_encoding encoding;
    visops_dtype view_dtype, frame_dtype;
} rgb_shape;

// fma(byte, HIGH, byte * LOW) is byte / 255, correctly rounded, for every byte.
#define RGB_RECIPROCAL_HIGH 0x1.010102p-8F
#define RGB_RECIPROCAL_LOW (-0x1.fdfdfep-33F)

VO_BEGIN_C
extern const vo_operator vo_rgb_encode, vo_rgb_decode;

extern const vo_variant vo_rgb_tiles_cuda;
VO_DECLARE_CPU_VARIANT(vo_rgb_encode_planes);
VO_DECLARE_CPU_VARIANT(vo_rgb_decode_interleave);

// Without a call, the frames are dense and as many as the plan allows.
rgb_shape vo_rgb_shape(const vo_problem *problem, const vo_call *call);
VO_END_C
