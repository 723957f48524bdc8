// What the variants of arg-reduce share.
#pragma once

#include "kernels/operator.h"
#include "visops/arg_reduce.h"

enum { ARG_INPUT, ARG_OUTPUT };
enum { ARG_DEEPEST_BATCH = 24 }; // rows that a thread of `elements` loads at once

VO_BEGIN_C
extern const vo_operator vo_arg_reduce;

extern const vo_variant vo_arg_reduce_rows_cuda, vo_arg_reduce_cluster_cuda,
    vo_arg_reduce_parts_cuda, vo_arg_reduce_columns_cuda, vo_arg_reduce_elements_cuda;
VO_DECLARE_CPU_VARIANT(vo_arg_reduce_rows);
VO_DECLARE_CPU_VARIANT(vo_arg_reduce_short_rows);
VO_DECLARE_CPU_VARIANT(vo_arg_reduce_columns);

void vo_arg_reduce_default_order(const vo_problem *problem, const vo_device *device,
                                 const visops_preference *preference, vo_order *order);
VO_END_C

static inline const visops_arg_reduce_desc *arg_desc_of(const vo_problem *problem) {
    return (const visops_arg_reduce_desc *)&problem->desc;
}

VO_INLINE void arg_store(visops_dtype dtype, void *output, int64_t offset, int64_t index) {
    if (dtype == VISOPS_I64)
        ((int64_t *)output)[offset] = index;
    else if (dtype == VISOPS_I32)
        ((int32_t *)output)[offset] = (int32_t)index;
    else
        ((float *)output)[offset] = (float)(int32_t)index;
}
