// What the linear layer's variants share.
#pragma once

#include "kernels/common/operator.h"
#include "visops/linear.h"

enum { LINEAR_INPUT, LINEAR_WEIGHT, LINEAR_OUTPUT };

VO_BEGIN_C
extern const vo_operator vo_linear;

VO_DECLARE_CPU_VARIANT(vo_linear_panels);
extern const vo_variant vo_linear_cublaslt, vo_linear_tiled_cuda;
VO_END_C

static inline const visops_linear_desc *linear_desc_of(const vo_problem *problem) {
    return (const visops_linear_desc *)&problem->desc;
}
