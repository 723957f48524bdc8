#include "kernels/ops/roi_align/roi_align.h"
#include "plans/plan.h"

visops_status visops_roi_align_fpn_select(visops_context *context,
                                          const visops_roi_align_fpn_desc *desc,
                                          const visops_preference *preference, visops_plan **plan) {
    return vo_select_typed(context, &vo_roi_align_fpn, desc, preference, plan);
}

visops_status visops_roi_align_fpn_can_implement(const visops_plan *plan,
                                                 const visops_roi_align_fpn_args *args) {
    return vo_call_typed(visops_can_implement, plan, &vo_roi_align_fpn, args);
}

visops_status visops_roi_align_fpn_run(const visops_plan *plan,
                                       const visops_roi_align_fpn_args *args) {
    return vo_call_typed(visops_run, plan, &vo_roi_align_fpn, args);
}
