#include "kernels/ops/norm/shared.h"

#include <inttypes.h>

static const vo_field fields[] = {
    NORM_SHAPE_FIELDS,
    {VO_EXTENT(visops_group_norm_desc, groups), .low = 1, .flags = VO_REQUIRED,
     .help = "groups of channels; divides c"},
    NORM_OPTION_FIELDS(visops_group_norm_desc),
    {0},
};

static visops_status settle(void *untyped) {
    const visops_group_norm_desc *desc = untyped;
    if (desc->c % desc->groups)
        return vo_invalid("c=%" PRId64 " is not a multiple of groups=%" PRId64, desc->c,
                          desc->groups);
    return VISOPS_OK;
}

static void describe(const void *desc, visops_tensor *tensors) {
    vo_norm_describe(desc, ((const visops_group_norm_desc *)desc)->weight_dtype, tensors);
}

static const vo_variant *const variants[] = {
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

const vo_operator vo_group_norm = {
    .name = "group_norm",
    .category = "normalisation",
    .summary = "normalises each image's groups of channels",
    .defaults = &(const visops_group_norm_desc)VISOPS_GROUP_NORM_DESC_INIT,
    .first_desc_size = VO_SIZE_THROUGH(visops_group_norm_desc, groups),
    .fields = fields,
    .operands = NORM_OPERANDS,
    .variants = variants,
    .default_order = vo_norm_default_order,
    .settle = settle,
    .describe = describe,
    .classify = vo_norm_classify,
    .headroom = vo_norm_headroom,
    .generate = vo_group_norm_generate,
    .reference = vo_group_norm_reference,
    .cohort = vo_group_norm_cohort,
};
