#include "kernels/ops/resize_nearest2x/resize_nearest2x.h"
#include "plans/plan.h"

visops_status visops_resize_nearest2x_select(visops_context *context,
                                             const visops_resize_nearest2x_desc *desc,
                                             const visops_preference *preference,
                                             visops_plan **plan) {
    return vo_select_typed(context, &vo_resize_nearest2x, desc, preference, plan);
}

visops_status visops_resize_nearest2x_can_implement(const visops_plan *plan,
                                                    const visops_resize_nearest2x_args *args) {
    return vo_call_typed(visops_can_implement, plan, &vo_resize_nearest2x, args);
}

visops_status visops_resize_nearest2x_run(const visops_plan *plan,
                                          const visops_resize_nearest2x_args *args) {
    return vo_call_typed(visops_run, plan, &vo_resize_nearest2x, args);
}
