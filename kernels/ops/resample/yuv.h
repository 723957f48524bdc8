// From a pixel's luma and chroma to its red, green and blue, for both backends.
#pragma once

#include "core/sizes.h"

enum { YUV_BITS = 20 }; // of the fraction in fixed point

// A colour is luma * max(y, least_luma) + u * U + v * V + bias, clamped to 0 to 255.
// Red has no term in U, and blue none in V.
typedef struct yuv_matrix {
    float least_luma, luma;
    float u[3], v[3], bias[3];
} yuv_matrix;

// The same in fixed point, for round=pillow. The bias holds the half that rounds.
typedef struct yuv_byte_matrix {
    int32_t least_luma, luma;
    int32_t u[3], v[3], bias[3];
} yuv_byte_matrix;

VO_INLINE float yuv_level(const yuv_matrix *m, int colour, float y, float u, float v) {
    const float level = m->luma * (y > m->least_luma ? y : m->least_luma) +
                        (m->u[colour] * u + (m->v[colour] * v + m->bias[colour]));
    return level < 0 ? 0 : level > 255 ? 255 : level;
}

VO_INLINE int32_t yuv_unclamped_byte(const yuv_byte_matrix *m, int colour, int32_t y, int32_t u,
                                     int32_t v) {
    return (m->luma * (y > m->least_luma ? y : m->least_luma) + m->u[colour] * u +
            m->v[colour] * v + m->bias[colour]) >>
           YUV_BITS;
}

VO_INLINE int32_t yuv_byte(const yuv_byte_matrix *m, int colour, int32_t y, int32_t u, int32_t v) {
    const int32_t level = yuv_unclamped_byte(m, colour, y, u, v);
    return level < 0 ? 0 : level > 255 ? 255 : level;
}
