#include "kernels/ops/arg_reduce/arg_reduce.h"
#include "plans/plan.h"

visops_status visops_arg_reduce_select(visops_context *context, const visops_arg_reduce_desc *desc,
                                       const visops_preference *preference, visops_plan **plan) {
    return vo_select_typed(context, &vo_arg_reduce, desc, preference, plan);
}

visops_status visops_arg_reduce_can_implement(const visops_plan *plan,
                                              const visops_arg_reduce_args *args) {
    return vo_call_typed(visops_can_implement, plan, &vo_arg_reduce, args);
}

visops_status visops_arg_reduce_run(const visops_plan *plan, const visops_arg_reduce_args *args) {
    return vo_call_typed(visops_run, plan, &vo_arg_reduce, args);
}
