// What the linear layer's variants share.
#pragma once

#include "kernels/common/operator.h"
#include "visops/linear.h"

enum { LINEAR_INPUT, LINEAR_WEIGHT, LINEAR_OUTPUT };

VO_BEGIN_C
extern const vo_operator vo_linear;

VO_DECLARE_CPU_VARIANT(vo_linear_panels);
extern const vo_variant vo_linear_cublaslt, vo_linear_tiled_cuda;

// For products that each take up to `roundings` f32 roundings, and a last one to the output.
double vo_linear_error_bound(const visops_linear_desc *desc, int64_t roundings);
VO_END_C

static inline const visops_linear_desc *linear_desc_of(const vo_problem *problem) {
    return (const visops_linear_desc *)&problem->desc;
}
