#include "kernels/ops/resize_nearest2x/resize_nearest2x.h"

#include "core/dtype.h"

#define EXTENT(member) VO_EXTENT(visops_resize_nearest2x_desc, member)

static const vo_field fields[] = {
    VO_COMMON_FIELDS(VO_FLOAT_DTYPES),
    {VO_FIELD(visops_resize_nearest2x_desc, layout, VO_FIELD_CHOICE), VO_LAYOUT_CHOICES,
     .help = "memory order of the images"},
    {EXTENT(n), .flags = VO_REQUIRED | VO_LIVE, .live_operand = NEAREST_INPUT,
     .help = "most images in a call"},
    {EXTENT(c), .flags = VO_REQUIRED, .help = "channels"},
    {EXTENT(h), .flags = VO_REQUIRED, .help = "height of the input"},
    {EXTENT(w), .flags = VO_REQUIRED, .help = "width of the input"},
    VO_PITCHED_FIELD(visops_resize_nearest2x_desc, VO_CHANNEL_SLICES),
    {0},
};

static void describe(const void *untyped, visops_tensor *tensors) {
    const visops_resize_nearest2x_desc *d = untyped;
    tensors[NEAREST_INPUT] = visops_image(NULL, d->dtype, d->layout, d->n, d->c, d->h, d->w);
    tensors[NEAREST_OUTPUT] =
        visops_image(NULL, d->dtype, d->layout, d->n, d->c, 2 * d->h, 2 * d->w);
}

static void classify(const void *untyped, visops_sku *sku) {
    const visops_resize_nearest2x_desc *desc = untyped;
    sku->layout = desc->layout;
}

static void reference(const void *untyped, const visops_tensor *tensors, int operand,
                      vo_expected *elements, int64_t count) {
    (void)operand;
    (void)untyped;
    const visops_tensor *input = &tensors[NEAREST_INPUT];
    for (vo_expected *element = elements; element < elements + count; element++) {
        int64_t at[4], source = 0;
        vo_tensor_position(&tensors[NEAREST_OUTPUT], element->offset, at);
        for (int axis = 0; axis < VO_COUNT(at); axis++)
            source += (axis < 2 ? at[axis] : at[axis] / 2) * input->strides[axis];
        element->value = vo_load(input->dtype, input->data, source);
        element->scale = 1;
    }
}

nearest_shape vo_nearest_shape(const void *untyped) {
    const visops_resize_nearest2x_desc *d = untyped;
    return d->layout == VISOPS_NCHW ? (nearest_shape){d->n * d->c * d->h, d->w, 1}
                                    : (nearest_shape){d->n * d->h, d->w, d->c};
}

int64_t vo_nearest_output_bytes(const vo_problem *problem) {
    const nearest_shape shape = vo_nearest_shape(&problem->desc);
    return 4 * shape.rows * shape.width * shape.depth * vo_dtypes[problem->desc.common.dtype].size;
}

int vo_nearest_unit_bytes(const void *desc) {
    const vo_desc *d = desc;
    const int64_t size = vo_dtypes[d->dtype].size;
    const int64_t limits = vo_nearest_shape(desc).depth * size | vo_max(d->align, size) | 16;
    return (int)(limits & -limits);
}

bool vo_nearest_doubles_in_registers(const void *desc) {
    const visops_resize_nearest2x_desc *d = desc;
    const nearest_shape shape = vo_nearest_shape(desc);
    return shape.depth == 1 && !d->pitched && d->align >= 16 &&
           shape.width * vo_dtypes[d->dtype].size % 8 == 0;
}

static const vo_variant *const variants[] = {
#ifdef VO_WITH_CUDA
    &vo_resize_nearest2x_direct_cuda,
    &vo_resize_nearest2x_tiles_cuda,
    &vo_resize_nearest2x_slices_cuda,
#endif
    VO_CPU_VARIANT(vo_resize_nearest2x_windows),
    VO_CPU_VARIANT(vo_resize_nearest2x_pixels),
    NULL,
};

const vo_operator vo_resize_nearest2x = {
    .name = "resize_nearest2x",
    .category = "resize",
    .summary = "repeats each pixel twice along both axes",
    .defaults = &(const visops_resize_nearest2x_desc)VISOPS_RESIZE_NEAREST2X_DESC_INIT,
    .first_desc_size = VO_SIZE_THROUGH(visops_resize_nearest2x_desc, pitched),
    .fields = fields,
    .operands = {{"input", .role = VISOPS_INPUT, .sizes = "n c h w", .view = VO_PIXELS},
                 {"output", .role = VISOPS_OUTPUT, .view = VO_PIXELS}},
    .variants = variants,
    .default_order = vo_nearest_default_order,
    .describe = describe,
    .classify = classify,
    .reference = reference,
};
