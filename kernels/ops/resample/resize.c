// resize_bilinear and resize_bicubic, which differ only in their filters.
#include "kernels/ops/resample/shared.h"

typedef visops_resize_bilinear_desc resize_desc;

_Static_assert(sizeof(visops_resize_bicubic_desc) == sizeof(resize_desc) &&
                   offsetof(visops_resize_bicubic_desc, corners) == offsetof(resize_desc, corners),
               "both descriptors are read as one");

static const vo_field fields[] = {
    VO_COMMON_FIELDS(VO_FLOAT_DTYPES),
    RESIZE_SHAPE_FIELDS(resize_desc),
    RESAMPLE_ANTIALIAS(resize_desc),
    VO_PITCHED_FIELD(resize_desc, VO_CHANNEL_SLICES),
    {VO_FIELD(resize_desc, corners, VO_FIELD_FLAG), .help = "1 is PyTorch's align_corners"},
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

resample_job vo_resize_job(int filter, const resize_desc *d, const visops_tensor *tensors) {
    const int64_t *from = tensors[RESAMPLE_INPUT].strides, *to = tensors[RESAMPLE_OUTPUT].strides;
    const bool is_planar = d->layout == VISOPS_NCHW;
    return (resample_job){.input_dtype = d->dtype,
                          .dtype = d->dtype,
                          .images = is_planar ? d->n * d->c : d->n,
                          .channels = is_planar ? 1 : d->c,
                          .y = resample_axis_of(d->h, d->size[0], filter, d->antialias, d->corners),
                          .x = resample_axis_of(d->w, d->size[1], filter, d->antialias, d->corners),
                          .input_image = d->h * from[2],
                          .input_row = from[2],
                          .input_pixel = from[3],
                          .output_image = d->size[0] * to[2],
                          .output_channel = 1,
                          .output_row = to[2],
                          .output_pixel = to[3],
                          .height = (int32_t)d->size[0],
                          .width = (int32_t)d->size[1],
                          .merge = 1,
                          .repeat = 1};
}

static void bilinear_reference(const void *desc, const visops_tensor *tensors, int operand,
                               vo_expected *elements, int64_t count) {
    (void)operand;
    vo_resize_reference(VISOPS_FILTER_BILINEAR, desc, tensors, elements, count);
}

static void bicubic_reference(const void *desc, const visops_tensor *tensors, int operand,
                              vo_expected *elements, int64_t count) {
    (void)operand;
    vo_resize_reference(VISOPS_FILTER_BICUBIC, desc, tensors, elements, count);
}

#define RESIZE_MEMBERS                                                                             \
    .category = "resize", .fields = fields,                                                        \
    .operands = {{"input", .role = VISOPS_INPUT, .sizes = "n c h w", .view = VO_PIXELS},           \
                 {"output", .role = VISOPS_OUTPUT, .sizes = "- - size size", .view = VO_PIXELS}},  \
    .default_order = vo_resample_default_order, .describe = describe, .classify = classify,        \
    .headroom = vo_resample_headroom

const vo_operator vo_resize_bilinear = {
    .name = "resize_bilinear",
    .summary = "resizes images bilinearly, with or without antialiasing",
    .defaults = &(const resize_desc)VISOPS_RESIZE_BILINEAR_DESC_INIT,
    .first_desc_size = VO_SIZE_THROUGH(resize_desc, size),
    .variants = vo_bilinear_variants,
    .reference = bilinear_reference,
    RESIZE_MEMBERS,
};

const vo_operator vo_resize_bicubic = {
    .name = "resize_bicubic",
    .summary = "resizes images bicubically, with or without antialiasing",
    .defaults = &(const visops_resize_bicubic_desc)VISOPS_RESIZE_BICUBIC_DESC_INIT,
    .first_desc_size = VO_SIZE_THROUGH(resize_desc, corners),
    .variants = vo_bicubic_variants,
    .reference = bicubic_reference,
    RESIZE_MEMBERS,
};
