#include "kernels/ops/resample/resample.h"
#include "plans/plan.h"

visops_status visops_mask_postprocess_select(visops_context *context,
                                             const visops_mask_postprocess_desc *desc,
                                             const visops_preference *preference,
                                             visops_plan **plan) {
    return vo_select_typed(context, &vo_mask_postprocess, desc, preference, plan);
}

visops_status visops_mask_postprocess_can_implement(const visops_plan *plan,
                                                    const visops_mask_postprocess_args *args) {
    return vo_call_typed(visops_can_implement, plan, &vo_mask_postprocess, args);
}

visops_status visops_mask_postprocess_run(const visops_plan *plan,
                                          const visops_mask_postprocess_args *args) {
    return vo_call_typed(visops_run, plan, &vo_mask_postprocess, args);
}
