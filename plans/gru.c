#include "kernels/ops/recurrent/recurrent.h"
#include "plans/plan.h"

visops_status visops_gru_select(visops_context *context, const visops_gru_desc *desc,
                                const visops_preference *preference, visops_plan **plan) {
    return vo_select_typed(context, &vo_gru, desc, preference, plan);
}

visops_status visops_gru_can_implement(const visops_plan *plan, const visops_gru_args *args) {
    return vo_call_typed(visops_can_implement, plan, &vo_gru, args);
}

visops_status visops_gru_run(const visops_plan *plan, const visops_gru_args *args) {
    return vo_call_typed(visops_run, plan, &vo_gru, args);
}

visops_status visops_gru_pack(const visops_plan *plan, const visops_gru_args *args, void *memory,
                              uint64_t size, visops_packed *packed) {
    return vo_pack_typed(plan, &vo_gru, args, memory, size, packed);
}
