// What the variants of the resizes, preprocess and mask_postprocess share.
#pragma once

#include "kernels/operator.h"
#include "kernels/ops/resample/pillow.h"
#include "kernels/ops/resample/yuv.h"
#include "visops/mask_postprocess.h"
#include "visops/preprocess.h"
#include "visops/resize_bicubic.h"
#include "visops/resize_bilinear.h"
#include "visops/resize_nearest.h"

enum { RESAMPLE_INPUT, RESAMPLE_OUTPUT, MASK_STATS, FRAME_CHROMA = MASK_STATS };
enum { FRAME_CHANNELS = 3 };
enum { RESAMPLE_FEW_CHANNELS = 4 }; // with more, CUDA's `lines` takes narrow tiles

// Strides along one axis of an output of patches. A block is `merge` patches on a side.
typedef struct patch_strides {
    int64_t patch, block;
} patch_strides;

// A filtered resize or a preprocessing, as kernels take them. Its images have interleaved channels,
// so the planes of an NCHW input are so many images of one channel.
typedef struct resample_job {
    const void *input;
    void *output;
    visops_dtype input_dtype, dtype; // the first is u8 for frames, and only for them
    int64_t images, channels;        // of the output
    resample_axis y, x;
    int64_t input_image, input_row, input_pixel; // strides; a frame's pixel has 1, 3 or 4 bytes
    int64_t output_image, output_channel, output_row, output_pixel; // likewise, or within a patch
    int32_t height, width;                                          // of the canvas
    int32_t top, left; // of the resized image on it; it may stick out on any side

    // The rest is for frames. Output channel i is the resized colour i * gain[i] + bias[i], or
    // fill[i] around the frame. For dtype=u8, that is then clamped and rounded to nearest.
    visops_frame_format format;
    int32_t reverses;     // the bytes of a pixel are blue, green and red
    int32_t rounds;       // as Pillow does; see pillow.h
    int32_t patch, merge; // the first is 0 for an image
    int32_t repeat;       // each element is written so many times, `output_time` apart
    int64_t output_time;
    patch_strides patches_down, patches_across;
    float gain[FRAME_CHANNELS], bias[FRAME_CHANNELS], fill[FRAME_CHANNELS];

    // For NV12. The pairs of U and V may lie at any address.
    const uint8_t *chroma;
    int64_t chroma_image, chroma_row;
    yuv_matrix to_levels;
    yuv_byte_matrix to_bytes;
} resample_job;

VO_BEGIN_C
extern const vo_operator vo_resize_bilinear, vo_resize_bicubic, vo_resize_nearest, vo_preprocess,
    vo_mask_postprocess;

VO_DECLARE_CPU_VARIANT(vo_resample_lines);
VO_DECLARE_CPU_VARIANT(vo_resample_pixels);
VO_DECLARE_CPU_VARIANT(vo_resample_planes);
VO_DECLARE_CPU_VARIANT(vo_preprocess_transposed);
VO_DECLARE_CPU_VARIANT(vo_preprocess_gathered);
VO_DECLARE_CPU_VARIANT(vo_preprocess_pixels);
VO_DECLARE_CPU_VARIANT(vo_postprocess_strips);
extern const vo_variant vo_resample_lines_cuda, vo_resample_columns_cuda, vo_resample_planes_cuda,
    vo_bicubic_packs_cuda, vo_preprocess_taps_cuda, vo_preprocess_imma_cuda,
    vo_preprocess_warps_cuda, vo_postprocess_tiles_cuda;

void vo_resample_default_order(const vo_problem *problem, const vo_device *device,
                               const visops_preference *preference, vo_order *order);

// Without a call, it has no pointers, dense tensors and as many images as the plan allows.
resample_job vo_resample_job(const vo_problem *problem, const vo_call *call);
// Every variant states this very bound, which the reference of bytes relies on.
double vo_resample_error_bound(const resample_job *job);
// The most workspace that a variant may ask for: the input's size and 1 MiB.
int64_t vo_resample_budget(const vo_problem *problem);
// Of a logit's distance from a threshold.
double vo_logit_error_bound(void);
VO_END_C

// How many channels the output has side by side.
static inline int64_t resample_abreast(const resample_job *job) {
    return job->output_channel == 1 ? job->channels : 1;
}

// How many adjacent channels one access of up to 16 bytes can take.
static inline int resample_pack_length(const vo_problem *problem, const resample_job *job) {
    const int length = (int)(16 / visops_dtype_size(job->dtype));
    return problem->desc.common.align >= 16 && job->channels % length == 0 ? length : 1;
}

// A curve overshoots, so its first pass could overflow where its result does not. In bf16, a kernel
// multiplies that pass's weights by this, and divides the second's. In f32, a mean's share does it.
VO_INLINE float resample_first_share(const resample_job *job) {
    return job->input_dtype == VISOPS_BF16 && job->x.filter != RESAMPLE_TRIANGLE ? 0.5F : 1;
}

// The outputs of one axis that lie on a canvas of `size`, and so have to be computed.
VO_INLINE resample_window resample_visible(resample_axis axis, int32_t offset, int32_t size) {
    const resample_window outputs = {offset < 0 ? -offset : 0,
                                     size - offset < axis.out ? size - offset : axis.out};
    return outputs;
}

VO_INLINE int64_t resample_offset_along(const resample_job *job, int32_t position, int64_t stride,
                                        patch_strides patches) {
    if (!job->patch)
        return position * stride;
    const int32_t patch = position / job->patch;
    return position % job->patch * stride + patch % job->merge * patches.patch +
           patch / job->merge * patches.block;
}

// An element's offset in the output is the sum of these two, its image's and its channel's.
VO_INLINE int64_t resample_row_offset(const resample_job *job, int32_t y) {
    return resample_offset_along(job, y, job->output_row, job->patches_down);
}

VO_INLINE int64_t resample_column_offset(const resample_job *job, int32_t x) {
    return resample_offset_along(job, x, job->output_pixel, job->patches_across);
}

// Which byte of a frame's pixel holds a colour, other than in NV12.
VO_INLINE int frame_byte_of(const resample_job *job, int colour) {
    return job->input_pixel == 1 ? 0 : job->reverses ? FRAME_CHANNELS - 1 - colour : colour;
}

// A colour of a frame's pixel, as it goes into the resizing. With `rounds`, it is a whole number.
VO_INLINE float frame_colour(const resample_job *job, int64_t image, int32_t y, int32_t x,
                             int colour) {
    const uint8_t *pixel = (const uint8_t *)job->input + image * job->input_image +
                           y * job->input_row + x * job->input_pixel;
    if (job->format != VISOPS_FORMAT_NV12)
        return pixel[frame_byte_of(job, colour)];
    const uint8_t *uv =
        job->chroma + image * job->chroma_image + y / 2 * job->chroma_row + (x & ~1);
    return job->rounds ? (float)yuv_byte(&job->to_bytes, colour, *pixel, uv[0], uv[1])
                       : yuv_level(&job->to_levels, colour, *pixel, uv[0], uv[1]);
}
