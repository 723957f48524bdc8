#include "kernels/ops/upscale/upscale.h"
#include "plans/plan.h"

visops_status visops_conv_transpose2x2_select(visops_context *context,
                                              const visops_conv_transpose2x2_desc *desc,
                                              const visops_preference *preference,
                                              visops_plan **plan) {
    return vo_select_typed(context, &vo_conv_transpose2x2, desc, preference, plan);
}

visops_status visops_conv_transpose2x2_can_implement(const visops_plan *plan,
                                                     const visops_conv_transpose2x2_args *args) {
    return vo_call_typed(visops_can_implement, plan, &vo_conv_transpose2x2, args);
}

visops_status visops_conv_transpose2x2_run(const visops_plan *plan,
                                           const visops_conv_transpose2x2_args *args) {
    return vo_call_typed(visops_run, plan, &vo_conv_transpose2x2, args);
}

visops_status visops_conv_transpose2x2_bind(const visops_plan *plan,
                                            const visops_checkpoint *checkpoint, const char *prefix,
                                            visops_conv_transpose2x2_args *args) {
    return vo_bind_typed(plan, &vo_conv_transpose2x2, checkpoint, prefix, args);
}

visops_status visops_conv_transpose2x2_pack(const visops_plan *plan,
                                            const visops_conv_transpose2x2_args *args, void *memory,
                                            uint64_t size, visops_packed *packed) {
    return vo_pack_typed(plan, &vo_conv_transpose2x2, args, memory, size, packed);
}
