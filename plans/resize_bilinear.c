#include "kernels/ops/resample/resample.h"
#include "plans/plan.h"

visops_status visops_resize_bilinear_select(visops_context *context,
                                            const visops_resize_bilinear_desc *desc,
                                            const visops_preference *preference,
                                            visops_plan **plan) {
    return vo_select_typed(context, &vo_resize_bilinear, desc, preference, plan);
}

visops_status visops_resize_bilinear_can_implement(const visops_plan *plan,
                                                   const visops_resize_bilinear_args *args) {
    return vo_call_typed(visops_can_implement, plan, &vo_resize_bilinear, args);
}

visops_status visops_resize_bilinear_run(const visops_plan *plan,
                                         const visops_resize_bilinear_args *args) {
    return vo_call_typed(visops_run, plan, &vo_resize_bilinear, args);
}
