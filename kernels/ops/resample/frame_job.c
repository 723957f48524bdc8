// From preprocess's descriptor to what its kernels take.
#include "kernels/ops/resample/shared.h"

typedef visops_preprocess_desc frame_desc;

// What a step of each byte adds to red, green and blue.
typedef struct yuv_gains {
    double luma, u[FRAME_CHANNELS], v[FRAME_CHANNELS];
} yuv_gains;

static yuv_gains gains_of(const frame_desc *d) {
    const bool is_709 = d->matrix == VISOPS_MATRIX_BT709, is_full = d->range == VISOPS_RANGE_FULL;
    const double red = is_709 ? 0.2126 : 0.299, blue = is_709 ? 0.0722 : 0.114;
    const double green = 1 - red - blue, swing = is_full ? 2 : 2 * 255.0 / 224;
    const double u = swing * (1 - blue), v = swing * (1 - red);
    return (yuv_gains){
        is_full ? 1 : 255.0 / 219, {0, -u * blue / green, u}, {v, -v * red / green, 0}};
}

static int32_t in_fixed_point(double gain) {
    return (int32_t)lround(gain * (1 << YUV_BITS));
}

// OpenCV has only BT.601 in the limited range. There, luma below black counts as black, and its
// gains have three decimals, so these bytes are OpenCV's own.
static void set_matrices(const frame_desc *d, resample_job *job) {
    static const yuv_gains opencv = {1.164, {0, -0.391, 2.018}, {1.596, -0.813, 0}};
    const int black = d->range == VISOPS_RANGE_FULL ? 0 : 16;
    const bool is_opencv = black && d->matrix == VISOPS_MATRIX_BT601;
    const yuv_gains exact = gains_of(d), *rounded = is_opencv ? &opencv : &exact;
    yuv_matrix *levels = &job->to_levels;
    yuv_byte_matrix *bytes = &job->to_bytes;
    bytes->least_luma = is_opencv ? black : 0;
    bytes->luma = in_fixed_point(rounded->luma);
    levels->least_luma = (float)bytes->least_luma;
    levels->luma = (float)exact.luma;
    for (int i = 0; i < FRAME_CHANNELS; i++) {
        levels->u[i] = (float)exact.u[i];
        levels->v[i] = (float)exact.v[i];
        levels->bias[i] = (float)(-black * exact.luma - 128 * (exact.u[i] + exact.v[i]));
        bytes->u[i] = in_fixed_point(rounded->u[i]);
        bytes->v[i] = in_fixed_point(rounded->v[i]);
        bytes->bias[i] =
            in_fixed_point(0.5) - black * bytes->luma - 128 * (bytes->u[i] + bytes->v[i]);
    }
}

static void set_patch_strides(const frame_desc *d, const visops_tensor *output, resample_job *job) {
    const int64_t side = d->patch, features = output->shape[2];
    const int64_t block = features * d->merge * d->merge;
    // One pixel, held once, has its channels side by side in either order.
    const bool is_hwc = d->patch_order == VISOPS_PATCH_HWC || features == FRAME_CHANNELS;
    job->output_pixel = is_hwc ? FRAME_CHANNELS : 1;
    job->output_row = side * job->output_pixel;
    job->output_time = side * job->output_row;
    job->output_channel = is_hwc ? 1 : d->repeat * job->output_time;
    job->patches_across = (patch_strides){features, block};
    job->patches_down =
        (patch_strides){features * d->merge, block * (d->canvas[1] / side / d->merge)};
}

static resample_axis axis_of(const frame_desc *d, int64_t in, int64_t out) {
    static const int filters[] = {[VISOPS_FILTER_BILINEAR] = RESAMPLE_TRIANGLE,
                                  [VISOPS_FILTER_BICUBIC] = RESAMPLE_CUBIC,
                                  [VISOPS_FILTER_LANCZOS] = RESAMPLE_LANCZOS};
    return resample_axis_of(in, out, filters[d->filter], d->antialias, false);
}

resample_job vo_preprocess_job(const frame_desc *d, const visops_tensor *tensors) {
    const visops_tensor *input = &tensors[RESAMPLE_INPUT];
    const int64_t *to = tensors[RESAMPLE_OUTPUT].strides;
    resample_job job = {.input_dtype = VISOPS_U8,
                        .dtype = d->dtype,
                        .images = d->n,
                        .channels = FRAME_CHANNELS,
                        .y = axis_of(d, d->h, d->size[0]),
                        .x = axis_of(d, d->w, d->size[1]),
                        .input_image = input->strides[0],
                        .input_row = input->strides[1],
                        .input_pixel = input->rank == 4 ? input->shape[3] : 1,
                        .output_image = to[0],
                        .output_channel = to[1],
                        .output_row = to[2],
                        .output_pixel = to[3],
                        .height = (int32_t)d->canvas[0],
                        .width = (int32_t)d->canvas[1],
                        .top = (int32_t)d->offset[0],
                        .left = (int32_t)d->offset[1],
                        .format = d->format,
                        .reverses = d->order == VISOPS_ORDER_BGR,
                        .rounds = d->round == VISOPS_ROUND_PILLOW,
                        .patch = d->patch,
                        .merge = d->merge,
                        .repeat = d->repeat,
                        .chroma_image = tensors[FRAME_CHROMA].strides[0],
                        .chroma_row = tensors[FRAME_CHROMA].strides[1]};
    for (int i = 0; i < FRAME_CHANNELS; i++) {
        job.gain[i] = d->dtype == VISOPS_U8 ? 1 : (float)(1 / (255 * d->std[i]));
        job.bias[i] = (float)(-d->mean[i] / d->std[i]);
        job.fill[i] = (float)d->fills[i];
    }
    if (d->patch)
        set_patch_strides(d, &tensors[RESAMPLE_OUTPUT], &job);
    if (d->format == VISOPS_FORMAT_NV12)
        set_matrices(d, &job);
    return job;
}
