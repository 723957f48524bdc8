#include "kernels/ops/upscale/upscale.h"
#include "plans/plan.h"

visops_status visops_mask_upscale_select(visops_context *context,
                                         const visops_mask_upscale_desc *desc,
                                         const visops_preference *preference, visops_plan **plan) {
    return vo_select_typed(context, &vo_mask_upscale, desc, preference, plan);
}

visops_status visops_mask_upscale_can_implement(const visops_plan *plan,
                                                const visops_mask_upscale_args *args) {
    return vo_call_typed(visops_can_implement, plan, &vo_mask_upscale, args);
}

visops_status visops_mask_upscale_run(const visops_plan *plan,
                                      const visops_mask_upscale_args *args) {
    return vo_call_typed(visops_run, plan, &vo_mask_upscale, args);
}

visops_status visops_mask_upscale_bind(const visops_plan *plan, const visops_checkpoint *checkpoint,
                                       const char *prefix, visops_mask_upscale_args *args) {
    return vo_bind_typed(plan, &vo_mask_upscale, checkpoint, prefix, args);
}

visops_status visops_mask_upscale_pack(const visops_plan *plan,
                                       const visops_mask_upscale_args *args, void *memory,
                                       uint64_t size, visops_packed *packed) {
    return vo_pack_typed(plan, &vo_mask_upscale, args, memory, size, packed);
}
