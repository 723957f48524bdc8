#include "kernels/ops/norm/norm.h"
#include "plans/plan.h"

visops_status visops_group_norm_select(visops_context *context, const visops_group_norm_desc *desc,
                                       const visops_preference *preference, visops_plan **plan) {
    return vo_select_typed(context, &vo_group_norm, desc, preference, plan);
}

visops_status visops_group_norm_can_implement(const visops_plan *plan,
                                              const visops_group_norm_args *args) {
    return vo_call_typed(visops_can_implement, plan, &vo_group_norm, args);
}

visops_status visops_group_norm_run(const visops_plan *plan, const visops_group_norm_args *args) {
    return vo_call_typed(visops_run, plan, &vo_group_norm, args);
}

visops_status visops_group_norm_bind(const visops_plan *plan, const visops_checkpoint *checkpoint,
                                     const char *prefix, visops_group_norm_args *args) {
    return vo_bind_typed(plan, &vo_group_norm, checkpoint, prefix, args);
}

visops_status visops_group_norm_pack(const visops_plan *plan, const visops_group_norm_args *args,
                                     void *memory, uint64_t size, visops_packed *packed) {
    return vo_pack_typed(plan, &vo_group_norm, args, memory, size, packed);
}
