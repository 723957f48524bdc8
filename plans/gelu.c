#include "kernels/ops/gelu/gelu.h"
#include "plans/plan.h"

visops_status visops_gelu_select(visops_context *context, const visops_gelu_desc *desc,
                                 const visops_preference *preference, visops_plan **plan) {
    return vo_select_typed(context, &vo_gelu, desc, preference, plan);
}

visops_status visops_gelu_can_implement(const visops_plan *plan, const visops_gelu_args *args) {
    return vo_call_typed(visops_can_implement, plan, &vo_gelu, args);
}

visops_status visops_gelu_run(const visops_plan *plan, const visops_gelu_args *args) {
    return vo_call_typed(visops_run, plan, &vo_gelu, args);
}
