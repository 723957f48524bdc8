// resize_bilinear, preprocess and mask_postprocess.
#include "kernels/ops/resample/masks.h"

#include "core/dtype.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>

typedef visops_resize_bilinear_desc resize_desc;
typedef visops_preprocess_desc frame_desc;
typedef visops_mask_postprocess_desc logits_desc;

#define SIDE(type, member)                                                                         \
    VO_FIELD(type, member, VO_FIELD_INTEGER), .low = 1, .high = RESAMPLE_MAX_SIZE
#define SIDES(type, member, least)                                                                 \
    VO_FIELD(type, member, VO_FIELD_EXTENTS), .low = (least), .high = RESAMPLE_MAX_SIZE
#define ANTIALIAS(type)                                                                            \
    { VO_FIELD(type, antialias, VO_FIELD_FLAG), .help = "1 widens the filter when shrinking" }

static const char *const order_names[] = {"rgb", "bgr"};
static const char *const format_names[] = {"u8", "bits"};

static const vo_field resize_fields[] = {
    VO_COMMON_FIELDS(VO_FLOAT_DTYPES),
    {VO_FIELD(resize_desc, layout, VO_FIELD_CHOICE), VO_LAYOUT_CHOICES,
     .help = "memory order of the images"},
    {VO_EXTENT(resize_desc, n), .flags = VO_REQUIRED | VO_LIVE, .live_operand = RESAMPLE_INPUT,
     .help = "most images in a call"},
    {VO_EXTENT(resize_desc, c), .flags = VO_REQUIRED, .help = "channels"},
    {SIDE(resize_desc, h), .flags = VO_REQUIRED, .help = "height of the input"},
    {SIDE(resize_desc, w), .flags = VO_REQUIRED, .help = "width of the input"},
    {SIDES(resize_desc, size, 1), .flags = VO_REQUIRED, .help = "of the output, height first"},
    ANTIALIAS(resize_desc),
    {0},
};

static const vo_field frame_fields[] = {
    VO_COMMON_FIELDS(VO_FLOAT_DTYPES),
    {VO_FIELD(frame_desc, layout, VO_FIELD_CHOICE), VO_LAYOUT_CHOICES,
     .help = "memory order of the output"},
    {VO_EXTENT(frame_desc, n), .flags = VO_REQUIRED | VO_LIVE, .live_operand = RESAMPLE_INPUT,
     .help = "most frames in a call"},
    {SIDE(frame_desc, h), .flags = VO_REQUIRED, .help = "height of a frame"},
    {SIDE(frame_desc, w), .flags = VO_REQUIRED, .help = "width of a frame"},
    {SIDES(frame_desc, size, 1), .flags = VO_REQUIRED,
     .help = "of the resized frame, height first"},
    {SIDES(frame_desc, canvas, 0), .follows = "size", .help = "size of the output"},
    {SIDES(frame_desc, offset, 0), .flags = VO_NOT_IN_KEY,
     .help = "of the resized frame on the canvas, from the top and the left"},
    {VO_FIELD(frame_desc, fill, VO_FIELD_REAL), .flags = VO_NOT_IN_KEY,
     .help = "the output's value around the frame"},
    ANTIALIAS(frame_desc),
    {VO_FIELD(frame_desc, order, VO_FIELD_CHOICE), .names = order_names, .high = VISOPS_ORDER_BGR,
     .flags = VO_NOT_IN_KEY, .help = "of a frame's channels; the output is RGB"},
    {VO_FIELD(frame_desc, mean, VO_FIELD_REAL), .flags = VO_NOT_IN_KEY,
     .help = "of red, green and blue, with bytes scaled to 0 to 1"},
    {VO_FIELD(frame_desc, std, VO_FIELD_REAL), .flags = VO_NOT_IN_KEY, .help = "likewise; not 0"},
    {0},
};

static const vo_field mask_fields[] = {
    VO_COMMON_FIELDS(VO_FLOAT_DTYPES),
    {VO_EXTENT(logits_desc, n), .flags = VO_REQUIRED | VO_LIVE, .live_operand = RESAMPLE_INPUT,
     .help = "most masks in a call"},
    {SIDE(logits_desc, h), .flags = VO_REQUIRED, .help = "height of the logits"},
    {SIDE(logits_desc, w), .flags = VO_REQUIRED, .help = "width of the logits"},
    {SIDES(logits_desc, canvas, 0),
     .help = "size after a first resize, height first; 0x0 has none"},
    {SIDES(logits_desc, crop, 0), .follows = "canvas",
     .help = "the top left part of the canvas that is kept"},
    {SIDES(logits_desc, size, 1), .flags = VO_REQUIRED, .help = "of a mask"},
    {VO_FIELD(logits_desc, threshold, VO_FIELD_REAL), .flags = VO_NOT_IN_KEY,
     .help = "a mask holds the pixels with a higher logit"},
    {VO_FIELD(logits_desc, margin, VO_FIELD_POSITIVE), .flags = VO_OR_ZERO | VO_NOT_IN_KEY,
     .help = "from the threshold, for the two counts of stability"},
    {VO_FIELD(logits_desc, out, VO_FIELD_CHOICE), .names = format_names, .high = VISOPS_MASK_BITS,
     .help = "a byte or a bit for each pixel"},
    {0},
};

static bool fits_f32(double value) {
    return fabs(value) <= FLT_MAX;
}

static visops_status settle_frame(void *untyped) {
    const frame_desc *d = untyped;
    if (d->offset[0] + d->size[0] > d->canvas[0] || d->offset[1] + d->size[1] > d->canvas[1])
        return vo_invalid("size=%" PRId64 "x%" PRId64 " at offset=%" PRId64 "x%" PRId64
                          " reaches outside canvas=%" PRId64 "x%" PRId64,
                          d->size[0], d->size[1], d->offset[0], d->offset[1], d->canvas[0],
                          d->canvas[1]);
    if (isfinite(d->fill) && !fits_f32(d->fill))
        return vo_invalid("fill=%g is beyond the range of f32", d->fill);
    for (int i = 0; i < FRAME_CHANNELS; i++) {
        if (d->std[i] == 0)
            return vo_invalid("std[%d] is 0, and the output is divided by it", i);
        if (fabs(d->std[i]) > 1e30)
            return vo_invalid("std[%d]=%g: must be at most 1e30", i, d->std[i]);
        if (!fits_f32((1 + fabs(d->mean[i])) / d->std[i]))
            return vo_invalid("mean[%d]=%g and std[%d]=%g take the output beyond the range of f32",
                              i, d->mean[i], i, d->std[i]);
    }
    return VISOPS_OK;
}

static visops_status settle_mask(void *untyped) {
    const logits_desc *d = untyped;
    const int64_t *canvas = d->canvas, *crop = d->crop;
    if (!canvas[0] && !canvas[1] && (crop[0] || crop[1]))
        return vo_invalid("crop=%" PRId64 "x%" PRId64 " needs a canvas", crop[0], crop[1]);
    if (!canvas[0] != !canvas[1] || !crop[0] != !crop[1])
        return vo_invalid("%s has one side of 0", !canvas[0] != !canvas[1] ? "canvas" : "crop");
    if (crop[0] > canvas[0] || crop[1] > canvas[1])
        return vo_invalid("crop=%" PRId64 "x%" PRId64 " reaches outside canvas=%" PRId64
                          "x%" PRId64,
                          crop[0], crop[1], canvas[0], canvas[1]);
    if (d->size[0] * d->size[1] > INT32_MAX)
        return vo_invalid("size=%" PRId64 "x%" PRId64
                          " has more pixels than the i32 of stats can count",
                          d->size[0], d->size[1]);
    if (!fits_f32(fabs(d->threshold) + d->margin))
        return vo_invalid("threshold=%g and margin=%g go beyond the range of f32", d->threshold,
                          d->margin);
    return VISOPS_OK;
}

static void describe_resize(const void *untyped, visops_tensor *tensors) {
    const resize_desc *d = untyped;
    tensors[RESAMPLE_INPUT] = visops_image(NULL, d->dtype, d->layout, d->n, d->c, d->h, d->w);
    tensors[RESAMPLE_OUTPUT] =
        visops_image(NULL, d->dtype, d->layout, d->n, d->c, d->size[0], d->size[1]);
}

static void describe_frame(const void *untyped, visops_tensor *tensors) {
    const frame_desc *d = untyped;
    tensors[RESAMPLE_INPUT] =
        visops_frames(NULL, VISOPS_U8, d->n, d->h, d->w, FRAME_CHANNELS * d->w);
    tensors[RESAMPLE_OUTPUT] =
        visops_image(NULL, d->dtype, d->layout, d->n, FRAME_CHANNELS, d->canvas[0], d->canvas[1]);
}

static void describe_mask(const void *untyped, visops_tensor *tensors) {
    const logits_desc *d = untyped;
    const int64_t row = mask_row_bytes(d);
    tensors[RESAMPLE_INPUT] = visops_dense(NULL, d->dtype, 3, (const int64_t[]){d->n, d->h, d->w});
    tensors[RESAMPLE_OUTPUT] =
        visops_dense(NULL, VISOPS_U8, 3, (const int64_t[]){d->n, d->size[0], row});
    tensors[MASK_STATS] = visops_matrix(NULL, VISOPS_I32, d->n, VISOPS_MASK_STATS);
}

static void classify_resize(const void *desc, visops_sku *sku) {
    sku->layout = ((const resize_desc *)desc)->layout;
}

static void classify_frame(const void *desc, visops_sku *sku) {
    sku->auxiliary_dtype = VISOPS_U8;
    sku->layout = ((const frame_desc *)desc)->layout;
}

static void classify_mask(const void *desc, visops_sku *sku) {
    (void)desc;
    sku->auxiliary_dtype = VISOPS_U8;
}

// A mask's statistics share its pixels.
static int64_t mask_cohort(const void *desc, int operand, int64_t offset) {
    (void)desc;
    return operand == MASK_STATS ? offset / VISOPS_MASK_STATS : offset;
}

static resample_job resize_job(const resize_desc *d) {
    const int64_t channels = d->layout == VISOPS_NHWC ? d->c : 1;
    return (resample_job){.input_dtype = d->dtype,
                          .dtype = d->dtype,
                          .images = d->layout == VISOPS_NHWC ? d->n : d->n * d->c,
                          .channels = channels,
                          .y = resample_axis_of(d->h, d->size[0], d->antialias),
                          .x = resample_axis_of(d->w, d->size[1], d->antialias),
                          .input_image = d->h * d->w * channels,
                          .input_row = d->w * channels,
                          .output_image = d->size[0] * d->size[1] * channels,
                          .output_channel = 1,
                          .output_row = d->size[1] * channels,
                          .output_pixel = channels,
                          .height = (int32_t)d->size[0],
                          .width = (int32_t)d->size[1]};
}

static resample_job frame_job(const frame_desc *d, const visops_tensor *tensors) {
    const int64_t *from = tensors[RESAMPLE_INPUT].strides, *to = tensors[RESAMPLE_OUTPUT].strides;
    resample_job job = {.input_dtype = VISOPS_U8,
                        .dtype = d->dtype,
                        .images = d->n,
                        .channels = FRAME_CHANNELS,
                        .y = resample_axis_of(d->h, d->size[0], d->antialias),
                        .x = resample_axis_of(d->w, d->size[1], d->antialias),
                        .input_image = from[0],
                        .input_row = from[1],
                        .output_image = to[0],
                        .output_channel = to[1],
                        .output_row = to[2],
                        .output_pixel = to[3],
                        .height = (int32_t)d->canvas[0],
                        .width = (int32_t)d->canvas[1],
                        .top = (int32_t)d->offset[0],
                        .left = (int32_t)d->offset[1],
                        .reverses = d->order == VISOPS_ORDER_BGR,
                        .fill = (float)d->fill};
    for (int i = 0; i < FRAME_CHANNELS; i++) {
        job.gain[i] = (float)(1 / (255 * d->std[i]));
        job.bias[i] = (float)(-d->mean[i] / d->std[i]);
    }
    return job;
}

resample_job vo_resample_job(const vo_problem *problem, const vo_call *call) {
    const void *desc = call ? call->desc : &problem->desc;
    visops_tensor dense[RESAMPLE_OUTPUT + 1];
    if (!call)
        problem->op->describe(desc, dense);
    resample_job job = problem->op == &vo_preprocess ? frame_job(desc, call ? call->tensors : dense)
                                                     : resize_job(desc);
    job.input = call ? call->data[RESAMPLE_INPUT] : NULL;
    job.output = call ? call->data[RESAMPLE_OUTPUT] : NULL;
    return job;
}

// Along each axis, a rounding for each tap and four for its weight. A frame takes three more, and
// splitting a tap to fill a round takes up to seven.
double vo_resample_error_bound(const resample_job *job) {
    return vo_error_bound(job->dtype,
                          (int64_t)resample_most_taps(job->y) + resample_most_taps(job->x) + 18);
}

// Along each axis, four taps, each with a weight from two others; and the thresholds' own.
double vo_logit_error_bound(void) {
    return 32 * VO_ROUNDING;
}

int64_t vo_resample_budget(const vo_problem *problem) {
    visops_tensor tensors[VO_MAX_OPERANDS];
    problem->op->describe(&problem->desc, tensors);
    return vo_tensor_bytes(&tensors[RESAMPLE_INPUT]) + VO_MIB - VO_BUFFER_ALIGNMENT;
}

static const vo_variant *const resample_variants[] = {
#ifdef VO_WITH_CUDA
    &vo_resample_lines_cuda,           &vo_resample_columns_cuda,
#endif
    VO_CPU_VARIANT(vo_resample_lines), VO_CPU_VARIANT(vo_resample_pixels), NULL,
};

static const vo_variant *const mask_variants[] = {
#ifdef VO_WITH_CUDA
    &vo_postprocess_tiles_cuda,
#endif
    VO_CPU_VARIANT(vo_postprocess_strips),
    NULL,
};

const vo_operator vo_resize_bilinear = {
    .name = "resize_bilinear",
    .category = "resize",
    .summary = "resizes images bilinearly, with or without antialiasing",
    .defaults = &(const resize_desc)VISOPS_RESIZE_BILINEAR_DESC_INIT,
    .first_desc_size = VO_SIZE_THROUGH(resize_desc, size),
    .fields = resize_fields,
    .operands = {{"input", .role = VISOPS_INPUT}, {"output", .role = VISOPS_OUTPUT}},
    .variants = resample_variants,
    .default_order = vo_resample_default_order,
    .describe = describe_resize,
    .classify = classify_resize,
    .reference = vo_resize_reference,
};

const vo_operator vo_preprocess = {
    .name = "preprocess",
    .category = "conversion",
    .summary = "resizes, normalises and pads frames of bytes",
    .defaults = &(const frame_desc)VISOPS_PREPROCESS_DESC_INIT,
    .first_desc_size = VO_SIZE_THROUGH(frame_desc, reserved),
    .fields = frame_fields,
    .operands = {{"input", .role = VISOPS_INPUT, .pitched = true},
                 {"output", .role = VISOPS_OUTPUT}},
    .variants = resample_variants,
    .default_order = vo_resample_default_order,
    .settle = settle_frame,
    .describe = describe_frame,
    .classify = classify_frame,
    .reference = vo_preprocess_reference,
};

const vo_operator vo_mask_postprocess = {
    .name = "mask_postprocess",
    .category = "conversion",
    .summary = "resizes logits to masks, with their areas, counts of stability and boxes",
    .defaults = &(const logits_desc)VISOPS_MASK_POSTPROCESS_DESC_INIT,
    .first_desc_size = VO_SIZE_THROUGH(logits_desc, reserved),
    .fields = mask_fields,
    .operands = {{"input", .role = VISOPS_INPUT},
                 {"masks", .role = VISOPS_OUTPUT},
                 {"stats", .role = VISOPS_OUTPUT, .unaligned = true}},
    .variants = mask_variants,
    .settle = settle_mask,
    .describe = describe_mask,
    .classify = classify_mask,
    .reference = vo_postprocess_reference,
    .cohort = mask_cohort,
};
