// What GELU's variants share.
#pragma once

#include "kernels/activation.h"
#include "kernels/operator.h"
#include "visops/gelu.h"

enum { GELU_INPUT, GELU_OUTPUT };
enum { GELU_TABLE_ENTRIES = 1 << 16 }; // one for each 16-bit input

VO_BEGIN_C
extern const vo_operator vo_gelu;

extern const vo_variant vo_gelu_packs_cuda;
VO_DECLARE_CPU_VARIANT(vo_gelu_polynomial);
VO_DECLARE_CPU_VARIANT(vo_gelu_table);

void vo_gelu_default_order(const vo_problem *problem, const vo_device *device,
                           const visops_preference *preference, vo_order *order);

double vo_gelu_error_bound(const visops_gelu_desc *desc);
VO_END_C

static inline const visops_gelu_desc *gelu_desc_of(const vo_problem *problem) {
    return (const visops_gelu_desc *)&problem->desc;
}
