#include "kernels/ops/resample/nearest.h"
#include "kernels/ops/resample/shared.h"

#include "core/dtype.h"

typedef visops_resize_nearest_desc nearest_desc;

static const char *const rule_names[] = {"floor", "centre"};

static const vo_field fields[] = {
    VO_COMMON_FIELDS(VO_FLOAT_DTYPES | 1U << VISOPS_U8),
    RESIZE_SHAPE_FIELDS(nearest_desc),
    {VO_FIELD(nearest_desc, rule, VO_FIELD_CHOICE), .names = rule_names,
     .high = VISOPS_NEAREST_CENTRE, .flags = VO_NOT_IN_KEY,
     .help = "PyTorch's nearest, or its nearest-exact"},
    {0},
};

static void describe(const void *untyped, visops_tensor *tensors) {
    const nearest_desc *d = untyped;
    tensors[RESAMPLE_INPUT] = visops_image(NULL, d->dtype, d->layout, d->n, d->c, d->h, d->w);
    tensors[RESAMPLE_OUTPUT] =
        visops_image(NULL, d->dtype, d->layout, d->n, d->c, d->size[0], d->size[1]);
}

static void classify(const void *desc, visops_sku *sku) {
    sku->layout = ((const nearest_desc *)desc)->layout;
}

static nearest_axis axis_of(int64_t in, int64_t out, visops_nearest_rule rule) {
    return (nearest_axis){(int32_t)in, (int32_t)out, rule == VISOPS_NEAREST_CENTRE,
                          vo_max(in, out) <= NEAREST_MAX_F32_SIZE ? (float)in / (float)out : 0};
}

nearest_job vo_nearest_job(const vo_problem *problem, const vo_call *call) {
    const nearest_desc *d = call ? call->desc : &problem->desc;
    const bool is_planar = d->layout == VISOPS_NCHW;
    return (nearest_job){.input = call ? call->data[RESAMPLE_INPUT] : NULL,
                         .output = call ? call->data[RESAMPLE_OUTPUT] : NULL,
                         .images = is_planar ? d->n * d->c : d->n,
                         .channels = is_planar ? 1 : d->c,
                         .element_bytes = vo_dtypes[d->dtype].size,
                         .y = axis_of(d->h, d->size[0], d->rule),
                         .x = axis_of(d->w, d->size[1], d->rule)};
}

static int64_t source_of(const nearest_desc *d, int64_t in, int64_t out, int64_t position) {
    const long double place = (long double)position + (d->rule == VISOPS_NEAREST_CENTRE ? 0.5L : 0);
    if (vo_max(in, out) > NEAREST_MAX_F32_SIZE)
        return (int64_t)(place * in / out);
    return vo_min((int64_t)(float)(place * ((float)in / (float)out)), in - 1);
}

static void reference(const void *untyped, const visops_tensor *tensors, int operand,
                      vo_expected *elements, int64_t count) {
    const nearest_desc *d = untyped;
    const visops_tensor *input = &tensors[RESAMPLE_INPUT];
    for (vo_expected *element = elements; element < elements + count; element++) {
        int64_t at[4];
        vo_tensor_position(&tensors[operand], element->offset, at);
        element->value = vo_load(d->dtype, input->data,
                                 at[0] * input->strides[0] + at[1] * input->strides[1] +
                                     source_of(d, d->h, d->size[0], at[2]) * input->strides[2] +
                                     source_of(d, d->w, d->size[1], at[3]) * input->strides[3]);
        element->scale = fabs(element->value);
    }
}

// Shrinking reads no more than it writes.
static vo_cost cost(const void *desc, const visops_tensor *tensors) {
    (void)desc;
    const int64_t output = vo_tensor_bytes(&tensors[RESAMPLE_OUTPUT]);
    return (vo_cost){(double)(vo_min(vo_tensor_bytes(&tensors[RESAMPLE_INPUT]), output) + output),
                     0};
}

const vo_operator vo_resize_nearest = {
    .name = "resize_nearest",
    .category = "resize",
    .summary = "resizes images to any size by their nearest pixels",
    .defaults = &(const nearest_desc)VISOPS_RESIZE_NEAREST_DESC_INIT,
    .first_desc_size = VO_SIZE_THROUGH(nearest_desc, size),
    .fields = fields,
    .operands = {{"input", .role = VISOPS_INPUT, .sizes = "n c h w"},
                 {"output", .role = VISOPS_OUTPUT, .sizes = "- - size size"}},
    .variants = vo_nearest_variants,
    .describe = describe,
    .classify = classify,
    .reference = reference,
    .cost = cost,
};
