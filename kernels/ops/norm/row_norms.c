#include "kernels/ops/norm/row_norms.h"

const vo_field vo_row_norm_fields[] = {
    VO_COMMON_FIELDS(VO_FLOAT_DTYPES),
    {VO_EXTENT(row_norm_desc, rows), .flags = VO_REQUIRED | VO_LIVE, .live_operand = NORM_INPUT,
     .help = "most rows in a call"},
    {VO_EXTENT(row_norm_desc, c), .flags = VO_REQUIRED, .help = "elements of a row"},
    {VO_FIELD(row_norm_desc, eps, VO_FIELD_POSITIVE), .flags = VO_OR_ZERO | VO_NOT_IN_KEY,
     .help = "added under the root"},
    {VO_FIELD(row_norm_desc, act, VO_FIELD_CHOICE), VO_ACTIVATION_CHOICES,
     .help = "applied after gamma and beta"},
    VO_ADD_FIELD(row_norm_desc, "adds an addend before the norm, or after the activation"),
    {VO_FIELD(row_norm_desc, sum, VO_FIELD_FLAG),
     .help = "1, with add=before, also gives input + addend"},
    {VO_FIELD(row_norm_desc, sandwich, VO_FIELD_FLAG),
     .help = "1, with sum=1, also normalises the input before the addition"},
    {VO_FIELD(row_norm_desc, clip, VO_FIELD_FLAG), .help = "1 clips the output"},
    VO_PITCHED_FIELD(row_norm_desc, "gaps between the rows of every operand"),
    VO_WEIGHT_DTYPE_FIELD(row_norm_desc, "type of gamma and beta"),
    {0},
};

visops_status vo_row_norm_settle(void *untyped) {
    const row_norm_desc *d = untyped;
    if (d->sandwich && !d->sum)
        return vo_invalid("sandwich=1 needs sum=1");
    return d->sum && d->add != VISOPS_ADD_BEFORE ? vo_invalid("sum=1 needs add=before") : VISOPS_OK;
}

void vo_row_norm_describe(const void *untyped, visops_tensor *tensors) {
    const row_norm_desc *d = untyped;
    tensors[NORM_INPUT] = tensors[ROW_NORM_OUTPUT] = visops_matrix(NULL, d->dtype, d->rows, d->c);
    tensors[NORM_GAMMA] = tensors[NORM_BETA] = visops_vector(NULL, d->weight_dtype, d->c);
    tensors[ROW_NORM_ADDEND] = visops_matrix(NULL, d->dtype, d->add ? d->rows : 0, d->c);
    tensors[ROW_NORM_BRANCH_GAMMA] =
        visops_vector(NULL, vo_affine_dtype(d->dtype, d->weight_dtype), d->sandwich ? d->c : 0);
    tensors[ROW_NORM_OUTPUT_MIN] = tensors[ROW_NORM_OUTPUT_MAX] =
        visops_vector(NULL, d->dtype, d->clip ? d->c : 0);
    tensors[ROW_NORM_SUM] = visops_matrix(NULL, d->dtype, d->sum ? d->rows : 0, d->c);
}

void vo_row_norm_classify(const void *desc, visops_sku *sku) {
    sku->epilogue = vo_activation_names[((const row_norm_desc *)desc)->act];
}

norm_shape vo_row_norm_shape(const vo_problem *problem, const vo_call *call) {
    const row_norm_desc *d = call ? call->desc : &problem->desc;
    return (norm_shape){.images = d->rows,
                        .groups = 1,
                        .width = d->c,
                        .pixels = 1,
                        .input_gap = call ? vo_pitch(call, NORM_INPUT) - d->c : 0,
                        .output_gap = call ? vo_pitch(call, ROW_NORM_OUTPUT) - d->c : 0,
                        .eps = d->eps,
                        .form = NORM_ROWS,
                        .act = d->act,
                        .weight_dtype = vo_affine_dtype(d->dtype, d->weight_dtype),
                        .pitched = d->pitched,
                        .is_fused = d->add || d->clip || problem->op == &vo_rms_norm};
}

row_norm_call vo_row_norm_call(const vo_kernel *kernel, const vo_call *call) {
    const row_norm_desc *d = call->desc;
    return (row_norm_call){.rows = d->rows,
                           .width = d->c,
                           .input = vo_call_rows(call, NORM_INPUT),
                           .addend = vo_call_rows(call, ROW_NORM_ADDEND),
                           .output = vo_call_rows(call, ROW_NORM_OUTPUT),
                           .sum = vo_call_rows(call, ROW_NORM_SUM),
                           .gamma = call->data[NORM_GAMMA],
                           .beta = call->data[NORM_BETA],
                           .branch_gamma = call->data[ROW_NORM_BRANCH_GAMMA],
                           .clip = {vo_call_bound(call, ROW_NORM_OUTPUT_MIN),
                                    vo_call_bound(call, ROW_NORM_OUTPUT_MAX)},
                           .eps = d->eps,
                           .dtype = d->dtype,
                           .weight_dtype = vo_affine_dtype(d->dtype, d->weight_dtype),
                           .act = d->act,
                           .add = d->add,
                           .centres = kernel->problem->op == &vo_layer_norm,
                           .is_sandwich = d->sandwich};
}
