#include "kernels/ops/norm/row_norms.h"

static void reference(const void *desc, const visops_tensor *tensors, int operand,
                      vo_expected *elements, int64_t count) {
    vo_row_norm_reference(true, desc, tensors, operand, elements, count);
}

static const vo_variant *const variants[] = {
#ifdef VO_WITH_CUDA
    &vo_norm_registers_cuda,
    &vo_norm_rows_cuda,
    &vo_norm_fused_rows_cuda,
#endif
    VO_CPU_VARIANT(vo_norm_short_rows),
    VO_CPU_VARIANT(vo_norm_long_rows),
    VO_CPU_VARIANT(vo_norm_fused_rows),
    NULL,
};

const vo_operator vo_layer_norm = {
    .name = "layer_norm",
    .summary = "normalises each row, with a residual before or after",
    .defaults = &(const visops_layer_norm_desc)VISOPS_LAYER_NORM_DESC_INIT,
    .variants = variants,
    .reference = reference,
    ROW_NORM_MEMBERS,
};
