#include "kernels/linear/linear.h"
#include "plans/plan.h"

visops_status visops_linear_select(visops_context *context, const visops_linear_desc *desc,
                                   const visops_preference *preference, visops_plan **plan) {
    return vo_select_typed(context, &vo_linear, desc, preference, plan);
}

visops_status visops_linear_can_implement(const visops_plan *plan, const visops_linear_args *args) {
    return vo_call_typed(visops_can_implement, plan, &vo_linear, args);
}

visops_status visops_linear_run(const visops_plan *plan, const visops_linear_args *args) {
    return vo_call_typed(visops_run, plan, &vo_linear, args);
}

visops_status visops_linear_pack(const visops_plan *plan, const visops_linear_args *args,
                                 void *memory, uint64_t size, visops_packed *packed) {
    return vo_pack_typed(plan, &vo_linear, args, memory, size, packed);
}
