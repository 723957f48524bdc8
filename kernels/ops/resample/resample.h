// What the references and variants of resize_bilinear, preprocess and mask_postprocess share.
#pragma once

#include "kernels/operator.h"
#include "kernels/ops/resample/taps.h"
#include "visops/mask_postprocess.h"
#include "visops/preprocess.h"
#include "visops/resize_bilinear.h"

enum { RESAMPLE_INPUT, RESAMPLE_OUTPUT, MASK_STATS };
enum { FRAME_CHANNELS = 3 };
enum { RESAMPLE_FEW_CHANNELS = 4 }; // with more, CUDA's `lines` takes narrow tiles

// A resize or a preprocessing, as kernels take them. Its images have interleaved channels, so the
// planes of an NCHW input are so many images of one channel.
typedef struct resample_job {
    const void *input;
    void *output;
    visops_dtype input_dtype, dtype;
    int64_t images, channels;
    resample_axis y, x;
    int64_t input_image, input_row, input_pixel;                    // strides
    int64_t output_image, output_channel, output_row, output_pixel; // likewise
    int32_t height, width;                                          // of the output
    int32_t top, left;                                              // of the resized image in it

    // For frames: output channel i is input channel (reverses ? 2 - i : i) * gain[i] + bias[i].
    int32_t reverses;
    float gain[FRAME_CHANNELS], bias[FRAME_CHANNELS];
    float fill;
} resample_job;

VO_BEGIN_C
extern const vo_operator vo_resize_bilinear, vo_preprocess, vo_mask_postprocess;

VO_DECLARE_CPU_VARIANT(vo_resample_lines);
VO_DECLARE_CPU_VARIANT(vo_resample_pixels);
VO_DECLARE_CPU_VARIANT(vo_postprocess_strips);
extern const vo_variant vo_resample_lines_cuda, vo_resample_columns_cuda, vo_postprocess_tiles_cuda;

void vo_resample_default_order(const vo_problem *problem, const vo_device *device,
                               const visops_preference *preference, vo_order *order);

// Without a call, it has no pointers, dense tensors and as many images as the plan allows.
resample_job vo_resample_job(const vo_problem *problem, const vo_call *call);
double vo_resample_error_bound(const resample_job *job);
// The most workspace that a variant may ask for: the input's size and 1 MiB.
int64_t vo_resample_budget(const vo_problem *problem);
// Of a logit's distance from a threshold.
double vo_logit_error_bound(void);

void vo_resize_reference(const void *desc, const visops_tensor *tensors, int operand,
                         vo_expected *elements, int64_t count);
void vo_preprocess_reference(const void *desc, const visops_tensor *tensors, int operand,
                             vo_expected *elements, int64_t count);
void vo_postprocess_reference(const void *desc, const visops_tensor *tensors, int operand,
                              vo_expected *elements, int64_t count);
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
