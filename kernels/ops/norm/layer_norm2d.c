#include "kernels/ops/norm/shared.h"

static const vo_field fields[] = {
    NORM_SHAPE_FIELDS, NORM_OPTION_FIELDS(visops_layer_norm2d_desc), {0}};

static void describe(const void *desc, visops_tensor *tensors) {
    vo_norm_describe(desc, ((const visops_layer_norm2d_desc *)desc)->weight_dtype, tensors);
}

static const vo_variant *const variants[] = {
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

const vo_operator vo_layer_norm2d = {
    .name = "layer_norm2d",
    .category = "normalisation",
    .summary = "normalises each pixel's channels",
    .defaults = &(const visops_layer_norm2d_desc)VISOPS_LAYER_NORM2D_DESC_INIT,
    .first_desc_size = VO_SIZE_THROUGH(visops_layer_norm2d_desc, eps),
    .fields = fields,
    .never_borrows = true,
    .operands = NORM_OPERANDS,
    .variants = variants,
    .default_order = vo_norm_default_order,
    .describe = describe,
    .classify = vo_norm_classify,
    .headroom = vo_norm_headroom,
    .generate = vo_layer_norm2d_generate,
    .reference = vo_layer_norm2d_reference,
    .cohort = vo_layer_norm2d_cohort,
};
