#include "kernels/ops/roi_align_backward/roi_align_backward.h"
#include "plans/plan.h"

visops_status visops_roi_align_backward_select(visops_context *context,
                                               const visops_roi_align_backward_desc *desc,
                                               const visops_preference *preference,
                                               visops_plan **plan) {
    return vo_select_typed(context, &vo_roi_align_backward, desc, preference, plan);
}

visops_status visops_roi_align_backward_can_implement(const visops_plan *plan,
                                                      const visops_roi_align_backward_args *args) {
    return vo_call_typed(visops_can_implement, plan, &vo_roi_align_backward, args);
}

visops_status visops_roi_align_backward_run(const visops_plan *plan,
                                            const visops_roi_align_backward_args *args) {
    return vo_call_typed(visops_run, plan, &vo_roi_align_backward, args);
}
