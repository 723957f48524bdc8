#include "kernels/ops/reverse/reverse.h"
#include "plans/plan.h"

visops_status visops_reverse_select(visops_context *context, const visops_reverse_desc *desc,
                                    const visops_preference *preference, visops_plan **plan) {
    return vo_select_typed(context, &vo_reverse, desc, preference, plan);
}

visops_status visops_reverse_can_implement(const visops_plan *plan,
                                           const visops_reverse_args *args) {
    return vo_call_typed(visops_can_implement, plan, &vo_reverse, args);
}

visops_status visops_reverse_run(const visops_plan *plan, const visops_reverse_args *args) {
    return vo_call_typed(visops_run, plan, &vo_reverse, args);
}
