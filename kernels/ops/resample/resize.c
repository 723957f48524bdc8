#include "kernels/ops/resample/shared.h"

typedef visops_resize_bilinear_desc resize_desc;

static const vo_field fields[] = {
    VO_COMMON_FIELDS(VO_FLOAT_DTYPES),
    {VO_FIELD(resize_desc, layout, VO_FIELD_CHOICE), VO_LAYOUT_CHOICES,
     .help = "memory order of the images"},
    {VO_EXTENT(resize_desc, n), .flags = VO_REQUIRED | VO_LIVE, .live_operand = RESAMPLE_INPUT,
     .help = "most images in a call"},
    {VO_EXTENT(resize_desc, c), .flags = VO_REQUIRED, .help = "channels"},
    {RESAMPLE_SIDE(resize_desc, h), .flags = VO_REQUIRED, .help = "height of the input"},
    {RESAMPLE_SIDE(resize_desc, w), .flags = VO_REQUIRED, .help = "width of the input"},
    {RESAMPLE_SIDES(resize_desc, size, 1), .flags = VO_REQUIRED,
     .help = "of the output, height first"},
    RESAMPLE_ANTIALIAS(resize_desc),
    VO_PITCHED_FIELD(resize_desc, VO_CHANNEL_SLICES),
    {0},
};

static void describe(const void *untyped, visops_tensor *tensors) {
    const resize_desc *d = untyped;
    tensors[RESAMPLE_INPUT] = visops_image(NULL, d->dtype, d->layout, d->n, d->c, d->h, d->w);
    tensors[RESAMPLE_OUTPUT] =
        visops_image(NULL, d->dtype, d->layout, d->n, d->c, d->size[0], d->size[1]);
}

static void classify(const void *desc, visops_sku *sku) {
    sku->layout = ((const resize_desc *)desc)->layout;
}

resample_job vo_resize_job(const resize_desc *d, const visops_tensor *tensors) {
    const int64_t *from = tensors[RESAMPLE_INPUT].strides, *to = tensors[RESAMPLE_OUTPUT].strides;
    const bool is_planar = d->layout == VISOPS_NCHW;
    return (resample_job){.input_dtype = d->dtype,
                          .dtype = d->dtype,
                          .images = is_planar ? d->n * d->c : d->n,
                          .channels = is_planar ? 1 : d->c,
                          .y = resample_axis_of(d->h, d->size[0], d->antialias),
                          .x = resample_axis_of(d->w, d->size[1], d->antialias),
                          .input_image = d->h * from[2],
                          .input_row = from[2],
                          .input_pixel = from[3],
                          .output_image = d->size[0] * to[2],
                          .output_channel = 1,
                          .output_row = to[2],
                          .output_pixel = to[3],
                          .height = (int32_t)d->size[0],
                          .width = (int32_t)d->size[1]};
}

const vo_operator vo_resize_bilinear = {
    .name = "resize_bilinear",
    .category = "resize",
    .summary = "resizes images bilinearly, with or without antialiasing",
    .defaults = &(const resize_desc)VISOPS_RESIZE_BILINEAR_DESC_INIT,
    .first_desc_size = VO_SIZE_THROUGH(resize_desc, size),
    .fields = fields,
    .operands = {{"input", .role = VISOPS_INPUT, .sizes = "n c h w", .view = VO_PIXELS},
                 {"output", .role = VISOPS_OUTPUT, .sizes = "- - size size", .view = VO_PIXELS}},
    .variants = vo_resample_variants,
    .default_order = vo_resample_default_order,
    .describe = describe,
    .classify = classify,
    .headroom = vo_resample_headroom,
    .reference = vo_resize_reference,
};
