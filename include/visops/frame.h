/* Frames: interleaved RGB pixels, as cameras, decoders and displays hold them. */
#ifndef VISOPS_FRAME_H
#define VISOPS_FRAME_H

#include "visops/tensor.h"

/* The range that the bytes 0 to 255 stand for. */
typedef int32_t visops_encoding;
enum {
    VISOPS_ENCODING_UNIT = 0,     /* 0 to 1 */
    VISOPS_ENCODING_SYMMETRIC = 1 /* -1 to 1 */
};

/* [n, h, w, 3], with rows `row_pitch` elements apart. Raise strides[0] for gaps between frames. */
VISOPS_VIEW visops_tensor visops_frames(const void *data, visops_dtype dtype, int64_t n, int64_t h,
                                        int64_t w, int64_t row_pitch) {
    const int64_t shape[4] = {n, h, w, 3};
    visops_tensor tensor = visops_dense(data, dtype, 4, shape);
    tensor.strides[0] = (int64_t)((uint64_t)h * (uint64_t)row_pitch);
    tensor.strides[1] = row_pitch;
    return tensor;
}

#endif
