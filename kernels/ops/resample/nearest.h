// What resize_nearest's kernels share: the pixel that an output copies.
#pragma once

#include "kernels/ops/resample/resample.h"

// Up to here, positions are in f32, as PyTorch's are: exact ones would sometimes choose the next
// pixel. Beyond, f32 would be off by whole pixels.
enum { NEAREST_MAX_F32_SIZE = 1 << 23 };

typedef struct nearest_axis {
    int32_t in, out;
    int32_t is_centred;
    float scale; // 0 where positions are exact
} nearest_axis;

// Both tensors are dense. The planes of an NCHW input are so many images of one channel.
typedef struct nearest_job {
    const void *input;
    void *output;
    int64_t images, channels, element_bytes;
    nearest_axis y, x;
} nearest_job;

VO_BEGIN_C
VO_DECLARE_CPU_VARIANT(vo_nearest_rows);
extern const vo_variant vo_nearest_gather_cuda;

// Without a call, it has no pointers, and as many images as the plan allows.
nearest_job vo_nearest_job(const vo_problem *problem, const vo_call *call);
VO_END_C

// It never falls as the output rises.
VO_INLINE int32_t nearest_pixel(nearest_axis axis, int32_t output) {
    if (axis.scale == 0)
        return (int32_t)((2 * (int64_t)output + axis.is_centred) * axis.in /
                         (2 * (int64_t)axis.out));
    const int32_t pixel = (int32_t)(((float)output + (axis.is_centred ? 0.5F : 0)) * axis.scale);
    return pixel < axis.in ? pixel : axis.in - 1;
}
