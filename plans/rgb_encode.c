#include "kernels/ops/rgb/rgb.h"
#include "plans/plan.h"

visops_status visops_rgb_encode_select(visops_context *context, const visops_rgb_encode_desc *desc,
                                       const visops_preference *preference, visops_plan **plan) {
    return vo_select_typed(context, &vo_rgb_encode, desc, preference, plan);
}

visops_status visops_rgb_encode_can_implement(const visops_plan *plan,
                                              const visops_rgb_encode_args *args) {
    return vo_call_typed(visops_can_implement, plan, &vo_rgb_encode, args);
}

visops_status visops_rgb_encode_run(const visops_plan *plan, const visops_rgb_encode_args *args) {
    return vo_call_typed(visops_run, plan, &vo_rgb_encode, args);
}
