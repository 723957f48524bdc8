#include "kernels/ops/nms/nms.h"
#include "plans/plan.h"

visops_status visops_nms_select(visops_context *context, const visops_nms_desc *desc,
                                const visops_preference *preference, visops_plan **plan) {
    return vo_select_typed(context, &vo_nms, desc, preference, plan);
}

visops_status visops_nms_can_implement(const visops_plan *plan, const visops_nms_args *args) {
    return vo_call_typed(visops_can_implement, plan, &vo_nms, args);
}

visops_status visops_nms_run(const visops_plan *plan, const visops_nms_args *args) {
    return vo_call_typed(visops_run, plan, &vo_nms, args);
}
