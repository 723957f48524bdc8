// The entry point that `linear` alone has: a layer's descriptor from a checkpoint.
#include "kernels/ops/linear/linear.h"
#include "plans/bind.h"
#include "plans/plan.h"

visops_status visops_linear_look_up(const visops_checkpoint *checkpoint, const char *prefix,
                                    visops_linear_desc *desc) {
    visops_linear_desc known = VISOPS_LINEAR_DESC_INIT;
    VO_TRY(
        vo_import_struct("the descriptor", desc, vo_linear.first_desc_size, &known, sizeof known));
    vo_stored stored[VO_MAX_OPERANDS];
    VO_TRY(vo_find_module(&vo_linear, checkpoint, prefix, stored));
    const char *name = stored[LINEAR_WEIGHT].name;
    const visops_tensor *weight = stored[LINEAR_WEIGHT].tensor;
    if (weight->struct_size != sizeof *weight)
        return vo_invalid("'%s' is not set up with VISOPS_TENSOR_INIT", name);
    if (weight->dtype < VISOPS_F32 || weight->dtype > VISOPS_BF16)
        return vo_invalid("'%s' is not of f32, f16 or bf16", name);
    bool is_matrix = weight->rank >= 2 && weight->rank <= VISOPS_MAX_RANK && weight->shape[0] >= 0;
    int64_t in = 1;
    for (int axis = 1; axis < weight->rank && is_matrix; axis++)
        is_matrix =
            weight->shape[axis] >= 0 && !__builtin_mul_overflow(in, weight->shape[axis], &in);
    if (!is_matrix)
        return vo_invalid("'%s' has no shape that flattens to [out, in]", name);
    if (known.gate && weight->shape[0] % 2)
        return vo_invalid("'%s' has an odd count of rows, but gate=1 takes two halves", name);
    desc->dtype = weight->dtype;
    desc->in = in;
    desc->out = weight->shape[0] / (known.gate ? 2 : 1);
    desc->bias = stored[LINEAR_BIAS].tensor != NULL;
    desc->clip = stored[LINEAR_INPUT_MIN].tensor || stored[LINEAR_OUTPUT_MIN].tensor;
    return VISOPS_OK;
}
