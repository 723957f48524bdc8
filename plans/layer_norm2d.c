#include "kernels/ops/norm/norm.h"
#include "plans/plan.h"

visops_status visops_layer_norm2d_select(visops_context *context,
                                         const visops_layer_norm2d_desc *desc,
                                         const visops_preference *preference, visops_plan **plan) {
    return vo_select_typed(context, &vo_layer_norm2d, desc, preference, plan);
}

visops_status visops_layer_norm2d_can_implement(const visops_plan *plan,
                                                const visops_layer_norm2d_args *args) {
    return vo_call_typed(visops_can_implement, plan, &vo_layer_norm2d, args);
}

visops_status visops_layer_norm2d_run(const visops_plan *plan,
                                      const visops_layer_norm2d_args *args) {
    return vo_call_typed(visops_run, plan, &vo_layer_norm2d, args);
}

visops_status visops_layer_norm2d_bind(const visops_plan *plan, const visops_checkpoint *checkpoint,
                                       const char *prefix, visops_layer_norm2d_args *args) {
    return vo_bind_typed(plan, &vo_layer_norm2d, checkpoint, prefix, args);
}

visops_status visops_layer_norm2d_pack(const visops_plan *plan,
                                       const visops_layer_norm2d_args *args, void *memory,
                                       uint64_t size, visops_packed *packed) {
    return vo_pack_typed(plan, &vo_layer_norm2d, args, memory, size, packed);
}
