#include "kernels/ops/rgb/rgb.h"
#include "plans/plan.h"

visops_status visops_rgb_decode_select(visops_context *context, const visops_rgb_decode_desc *desc,
                                       const visops_preference *preference, visops_plan **plan) {
    return vo_select_typed(context, &vo_rgb_decode, desc, preference, plan);
}

visops_status visops_rgb_decode_can_implement(const visops_plan *plan,
                                              const visops_rgb_decode_args *args) {
    return vo_call_typed(visops_can_implement, plan, &vo_rgb_decode, args);
}

visops_status visops_rgb_decode_run(const visops_plan *plan, const visops_rgb_decode_args *args) {
    return vo_call_typed(visops_run, plan, &vo_rgb_decode, args);
}
