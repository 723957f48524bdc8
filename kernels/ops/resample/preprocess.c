#include "kernels/ops/resample/shared.h"

#include <inttypes.h>

typedef visops_preprocess_desc frame_desc;

static const char *const order_names[] = {"rgb", "bgr"};

static const vo_field fields[] = {
    VO_COMMON_FIELDS(VO_FLOAT_DTYPES),
    {VO_FIELD(frame_desc, layout, VO_FIELD_CHOICE), VO_LAYOUT_CHOICES,
     .help = "memory order of the output"},
    {VO_EXTENT(frame_desc, n), .flags = VO_REQUIRED | VO_LIVE, .live_operand = RESAMPLE_INPUT,
     .help = "most frames in a call"},
    {RESAMPLE_SIDE(frame_desc, h), .flags = VO_REQUIRED, .help = "height of a frame"},
    {RESAMPLE_SIDE(frame_desc, w), .flags = VO_REQUIRED, .help = "width of a frame"},
    {RESAMPLE_SIDES(frame_desc, size, 1), .flags = VO_REQUIRED,
     .help = "of the resized frame, height first"},
    {RESAMPLE_SIDES(frame_desc, canvas, 0), .follows = "size", .help = "size of the output"},
    {RESAMPLE_SIDES(frame_desc, offset, 0), .flags = VO_NOT_IN_KEY,
     .help = "of the resized frame on the canvas, from the top and the left"},
    {VO_FIELD(frame_desc, fill, VO_FIELD_REAL), .flags = VO_NOT_IN_KEY,
     .help = "the output's value around the frame"},
    RESAMPLE_ANTIALIAS(frame_desc),
    {VO_FIELD(frame_desc, order, VO_FIELD_CHOICE), .names = order_names, .high = VISOPS_ORDER_BGR,
     .flags = VO_NOT_IN_KEY, .help = "of a frame's channels; the output is RGB"},
    {VO_FIELD(frame_desc, mean, VO_FIELD_REAL), .flags = VO_NOT_IN_KEY,
     .help = "of red, green and blue, with bytes scaled to 0 to 1"},
    {VO_FIELD(frame_desc, std, VO_FIELD_REAL), .flags = VO_NOT_IN_KEY, .help = "likewise; not 0"},
    {0},
};

static visops_status settle(void *untyped) {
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

static void describe(const void *untyped, visops_tensor *tensors) {
    const frame_desc *d = untyped;
    tensors[RESAMPLE_INPUT] =
        visops_frames(NULL, VISOPS_U8, d->n, d->h, d->w, FRAME_CHANNELS * d->w);
    tensors[RESAMPLE_OUTPUT] =
        visops_image(NULL, d->dtype, d->layout, d->n, FRAME_CHANNELS, d->canvas[0], d->canvas[1]);
}

static void classify(const void *desc, visops_sku *sku) {
    sku->auxiliary_dtype = VISOPS_U8;
    sku->layout = ((const frame_desc *)desc)->layout;
}

resample_job vo_preprocess_job(const frame_desc *d, const visops_tensor *tensors) {
    const int64_t *from = tensors[RESAMPLE_INPUT].strides, *to = tensors[RESAMPLE_OUTPUT].strides;
    resample_job job = {.input_dtype = VISOPS_U8,
                        .dtype = d->dtype,
                        .images = d->n,
                        .channels = FRAME_CHANNELS,
                        .y = resample_axis_of(d->h, d->size[0], d->antialias),
                        .x = resample_axis_of(d->w, d->size[1], d->antialias),
                        .input_image = from[0],
                        .input_row = from[1],
                        .input_pixel = FRAME_CHANNELS,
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

const vo_operator vo_preprocess = {
    .name = "preprocess",
    .category = "conversion",
    .summary = "resizes, normalises and pads frames of bytes",
    .defaults = &(const frame_desc)VISOPS_PREPROCESS_DESC_INIT,
    .first_desc_size = VO_SIZE_THROUGH(frame_desc, reserved),
    .fields = fields,
    .operands = {{"input", .role = VISOPS_INPUT, .sizes = "n h w", .view = VO_FRAMES,
                  .folds = true},
                 {"output", .role = VISOPS_OUTPUT, .folds = true}},
    .variants = vo_resample_variants,
    .default_order = vo_resample_default_order,
    .settle = settle,
    .describe = describe,
    .classify = classify,
    .headroom = vo_resample_headroom,
    .reference = vo_preprocess_reference,
};
