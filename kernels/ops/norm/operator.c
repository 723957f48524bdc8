// group_norm and layer_norm2d.
#include "kernels/ops/norm/reference.h"

#include "core/dtype.h"

#include <inttypes.h>

#define EXTENT(member) VO_EXTENT(visops_group_norm_desc, member)

// clang-format off
#define SHAPE_FIELDS                                                                               \
    VO_COMMON_FIELDS(VO_FLOAT_DTYPES),                                                             \
    {VO_FIELD(norm_desc, layout, VO_FIELD_CHOICE), VO_LAYOUT_CHOICES,                              \
     .help = "memory order of the images"},                                                        \
    {EXTENT(n), .flags = VO_REQUIRED | VO_LIVE, .live_operand = NORM_INPUT,                        \
     .help = "most images in a call"},                                                             \
    {EXTENT(c), .flags = VO_REQUIRED, .help = "channels"},                                         \
    {EXTENT(h), .flags = VO_REQUIRED, .help = "height"},                                           \
    {EXTENT(w), .flags = VO_REQUIRED, .help = "width"}
#define OPTION_FIELDS                                                                              \
    {VO_FIELD(norm_desc, eps, VO_FIELD_POSITIVE), .flags = VO_OR_ZERO | VO_NOT_IN_KEY,             \
     .help = "added to the variance"},                                                             \
    {VO_FIELD(norm_desc, act, VO_FIELD_CHOICE), VO_ACTIVATION_CHOICES, .help = "applied last"}
#define OPERANDS                                                                                   \
    {{"input", .role = VISOPS_INPUT},                                                              \
     {"gamma", .role = VISOPS_WEIGHT, .optional = true, .stored_as = {"weight"}},                  \
     {"beta", .role = VISOPS_WEIGHT, .optional = true, .stored_as = {"bias"}},                     \
     {"output", .role = VISOPS_OUTPUT, .in_place_of = "input"}}
// clang-format on

static const vo_field group_fields[] = {
    SHAPE_FIELDS,
    {EXTENT(groups), .low = 1, .flags = VO_REQUIRED, .help = "groups of channels; divides c"},
    OPTION_FIELDS,
    {0},
};

static const vo_field layer_fields[] = {SHAPE_FIELDS, OPTION_FIELDS, {0}};

static visops_status settle_groups(void *untyped) {
    const visops_group_norm_desc *desc = untyped;
    if (desc->c % desc->groups)
        return vo_invalid("c=%" PRId64 " is not a multiple of groups=%" PRId64, desc->c,
                          desc->groups);
    return VISOPS_OK;
}

static void describe(const void *untyped, visops_tensor *tensors) {
    const norm_desc *d = untyped;
    tensors[NORM_INPUT] = tensors[NORM_OUTPUT] =
        visops_image(NULL, d->dtype, d->layout, d->n, d->c, d->h, d->w);
    tensors[NORM_GAMMA] = tensors[NORM_BETA] = visops_vector(NULL, d->dtype, d->c);
}

static void classify(const void *untyped, visops_sku *sku) {
    const norm_desc *desc = untyped;
    sku->layout = desc->layout;
    sku->epilogue = vo_activation_names[desc->act];
}

norm_shape vo_norm_shape(const vo_problem *problem, const vo_call *call) {
    const norm_desc *d = call ? call->desc : &problem->desc;
    norm_shape shape = {d->n, 1, d->c, d->h * d->w, NORM_ROWS, d->act, d->eps};
    const bool planar = d->layout == VISOPS_NCHW;
    if (problem->op == &vo_group_norm) {
        shape.groups = d->c ? ((const visops_group_norm_desc *)d)->groups : 1;
        shape.width = d->c / shape.groups;
        if (!planar && shape.pixels != 1 && d->c != 1)
            shape.form = NORM_INTERLEAVED;
    } else if (planar && shape.pixels != 1 && d->c != 1) {
        shape.form = NORM_COLUMNS;
    } else {
        shape.images *= shape.pixels;
        shape.pixels = 1;
    }
    return shape;
}

norm_regions vo_norm_regions(const vo_problem *problem, int band_bytes) {
    enum { PACK_BYTES = 16, MOST_GROUPS_IN_BAND = 1024 };
    const norm_shape s = vo_norm_shape(problem, NULL);
    const int64_t group_bytes = s.width * vo_dtypes[problem->desc.common.dtype].size;
    const bool interleaved = s.form == NORM_INTERLEAVED;
    int64_t groups = interleaved ? s.groups : 1;
    if (band_bytes && problem->desc.common.align >= PACK_BYTES)
        for (int64_t fewer = vo_min(groups, MOST_GROUPS_IN_BAND); fewer * group_bytes >= band_bytes;
             fewer--)
            if (s.groups % fewer == 0 && fewer * group_bytes % PACK_BYTES == 0)
                groups = fewer;
    const int64_t pixel_bytes = groups * group_bytes, limits = pixel_bytes | PACK_BYTES;
    return (norm_regions){.in_image = s.groups / groups,
                          .count = s.images * (s.groups / groups),
                          .channels = groups * s.width,
                          .sets = groups,
                          .bytes = pixel_bytes * s.pixels,
                          .period = interleaved ? pixel_bytes / (limits & -limits) : 1,
                          .interleaved = interleaved};
}

visops_status vo_norm_accept(const norm_shape *shape, norm_form form) {
    static const char *const needs[] = {
        [NORM_ROWS] = "what is normalised together to be contiguous",
        [NORM_INTERLEAVED] = "layout=nhwc, with several pixels and channels",
        [NORM_COLUMNS] = "layout=nchw, with several pixels and channels"};
    return shape->form == form ? VISOPS_OK : vo_decline("it needs %s", needs[form]);
}

// A step can round the mean and the variance, and the activation's slope is under 1.2.
double vo_norm_error_bound(const vo_problem *problem, int64_t steps) {
    return vo_error_bound(problem->desc.common.dtype, 2 * steps + 8 + VO_ACTIVATION_ROUNDINGS);
}

int64_t vo_norm_workspace_budget(const vo_problem *problem) {
    const norm_desc *d = (const norm_desc *)&problem->desc;
    return d->n * d->c * d->h * d->w * vo_dtypes[d->dtype].size / 100 + VO_MIB -
           VO_BUFFER_ALIGNMENT;
}

static const vo_variant *const group_variants[] = {
#ifdef VO_WITH_CUDA
    &vo_norm_rows_cuda,
    &vo_norm_cluster_cuda,
    &vo_norm_grid_cuda,
    &vo_norm_passes_cuda,
    &vo_norm_direct_cuda,
#endif
    VO_CPU_VARIANT(vo_norm_short_rows),
    VO_CPU_VARIANT(vo_norm_long_rows),
    VO_CPU_VARIANT(vo_norm_interleaved),
    NULL,
};

static const vo_variant *const layer_variants[] = {
#ifdef VO_WITH_CUDA
    &vo_norm_rows_cuda,
    &vo_norm_columns_cuda,
    &vo_norm_direct_cuda,
#endif
    VO_CPU_VARIANT(vo_norm_short_rows),
    VO_CPU_VARIANT(vo_norm_long_rows),
    VO_CPU_VARIANT(vo_norm_columns),
    VO_CPU_VARIANT(vo_norm_long_columns),
    NULL,
};

const vo_operator vo_group_norm = {
    .name = "group_norm",
    .category = "normalisation",
    .summary = "normalises each image's groups of channels",
    .defaults = &(const visops_group_norm_desc)VISOPS_GROUP_NORM_DESC_INIT,
    .first_desc_size = VO_SIZE_THROUGH(visops_group_norm_desc, groups),
    .fields = group_fields,
    .operands = OPERANDS,
    .variants = group_variants,
    .default_order = vo_norm_default_order,
    .settle = settle_groups,
    .describe = describe,
    .classify = classify,
    .generate = vo_group_norm_generate,
    .reference = vo_group_norm_reference,
    .cohort = vo_group_norm_cohort,
};

const vo_operator vo_layer_norm2d = {
    .name = "layer_norm2d",
    .category = "normalisation",
    .summary = "normalises each pixel's channels",
    .defaults = &(const visops_layer_norm2d_desc)VISOPS_LAYER_NORM2D_DESC_INIT,
    .first_desc_size = VO_SIZE_THROUGH(visops_layer_norm2d_desc, eps),
    .fields = layer_fields,
    .never_borrows = true,
    .operands = OPERANDS,
    .variants = layer_variants,
    .default_order = vo_norm_default_order,
    .describe = describe,
    .classify = classify,
    .generate = vo_layer_norm2d_generate,
    .reference = vo_layer_norm2d_reference,
    .cohort = vo_layer_norm2d_cohort,
};
