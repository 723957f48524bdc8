// The typed entry points that all operators have alike, as include/visops/NAME.h declares them.
#include "kernels/ops/list.h"
#include "plans/plan.h"
#include "visops/visops.h"

#define NO_WEIGHTS(op)                                                                             \
    visops_status visops_##op##_select(visops_context *context, const visops_##op##_desc *desc,    \
                                       const visops_preference *preference, visops_plan **plan) {  \
        return vo_select_typed(context, &vo_##op, desc, preference, plan);                         \
    }                                                                                              \
    visops_status visops_##op##_select_range(                                                      \
        visops_context *context, const visops_##op##_desc *least, const visops_##op##_desc *most,  \
        const visops_preference *preference, visops_plan **plan) {                                 \
        return vo_select_typed_range(context, &vo_##op, least, most, preference, plan);            \
    }                                                                                              \
    visops_status visops_##op##_can_implement(const visops_plan *plan,                             \
                                              const visops_##op##_args *args) {                    \
        return vo_call_typed(visops_can_implement, plan, &vo_##op, args);                          \
    }                                                                                              \
    visops_status visops_##op##_run(const visops_plan *plan, const visops_##op##_args *args) {     \
        return vo_call_typed(visops_run, plan, &vo_##op, args);                                    \
    }

#define PACK(op)                                                                                   \
    NO_WEIGHTS(op)                                                                                 \
    visops_status visops_##op##_pack(const visops_plan *plan, const visops_##op##_args *args,      \
                                     void *memory, uint64_t size, visops_packed *packed) {         \
        return vo_pack_typed(plan, &vo_##op, args, memory, size, packed);                          \
    }

#define BIND_AND_PACK(op)                                                                          \
    PACK(op)                                                                                       \
    visops_status visops_##op##_bind(const visops_plan *plan, const visops_checkpoint *checkpoint, \
                                     const char *prefix, visops_##op##_args *args) {               \
        return vo_bind_typed(plan, &vo_##op, checkpoint, prefix, args);                            \
    }

#define ENTRY_POINTS(op, weights) weights(op)
VO_FOR_EACH_OPERATOR(ENTRY_POINTS)
