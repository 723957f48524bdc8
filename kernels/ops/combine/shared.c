#include "kernels/ops/combine/combine.h"

const vo_variant *const vo_combine_variants[] = {
#ifdef VO_WITH_CUDA
    &vo_combine_packs_cuda,
#endif
    VO_CPU_VARIANT(vo_combine_rows),
    NULL,
};

static combine_call gather_call(const vo_call *call) {
    const visops_gather_desc *d = call->desc;
    return (combine_call){d->rows,
                          d->c,
                          vo_call_rows(call, GATHER_TABLE),
                          vo_call_rows(call, GATHER_ADDEND),
                          vo_call_rows(call, GATHER_OUTPUT),
                          call->data[GATHER_INDEX],
                          d->dtype,
                          .has_long_index = call->tensors[GATHER_INDEX].dtype == VISOPS_I64};
}

static vo_repeated_rows joined(vo_repeated_rows rows, int64_t period) {
    return (vo_repeated_rows){rows.data, rows.count / period, rows.pitch * period};
}

combine_call vo_combine_call(const vo_kernel *kernel, const vo_call *call) {
    if (kernel->problem->op == &vo_gather)
        return gather_call(call);
    const visops_combine_desc *d = call->desc;
    const vo_repeated_rows input = vo_call_rows(call, COMBINE_INPUT),
                           other = vo_call_rows(call, COMBINE_OTHER),
                           output = vo_call_rows(call, COMBINE_OUTPUT);
    const bool is_dense = input.pitch == d->c && other.pitch == d->c && output.pitch == d->c;
    const int64_t period = is_dense ? other.count : 1;
    return (combine_call){d->rows / period,       d->c * period,
                          joined(input, period),  joined(other, period),
                          joined(output, period), .dtype = d->dtype,
                          .act = d->act,          .multiplies = d->op == VISOPS_COMBINE_MULTIPLY};
}

combine_size vo_combine_size(const vo_problem *problem) {
    const visops_gather_desc *gather = (const visops_gather_desc *)&problem->desc;
    const visops_combine_desc *combine = (const visops_combine_desc *)&problem->desc;
    return problem->op == &vo_gather ? (combine_size){gather->rows, gather->c}
                                     : (combine_size){combine->rows, combine->c};
}

double vo_combine_error_bound(const vo_problem *problem) {
    const visops_dtype dtype = problem->desc.common.dtype;
    if (problem->op == &vo_gather)
        return ((const visops_gather_desc *)&problem->desc)->add ? vo_error_bound(dtype, 1) : 0;
    const bool activates = ((const visops_combine_desc *)&problem->desc)->act != VISOPS_ACT_NONE;
    return vo_error_bound(dtype, 1 + (activates ? VO_ACTIVATION_ROUNDINGS : 0));
}
