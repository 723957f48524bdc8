#include "kernels/ops/resample/resample.h"
#include "plans/plan.h"

visops_status visops_preprocess_select(visops_context *context, const visops_preprocess_desc *desc,
                                       const visops_preference *preference, visops_plan **plan) {
    return vo_select_typed(context, &vo_preprocess, desc, preference, plan);
}

visops_status visops_preprocess_can_implement(const visops_plan *plan,
                                              const visops_preprocess_args *args) {
    return vo_call_typed(visops_can_implement, plan, &vo_preprocess, args);
}

visops_status visops_preprocess_run(const visops_plan *plan, const visops_preprocess_args *args) {
    return vo_call_typed(visops_run, plan, &vo_preprocess, args);
}
