// Deducing the keys that a problem line leaves out from a call's tensors.
#pragma once

#include "kernels/operator.h"

enum { VO_USUAL_ALIGN = 16 }; // every descriptor's default; tensors never raise it

// The largest `align` up to the usual one that the tensor's address allows.
static inline int32_t vo_address_align(const visops_tensor *tensor) {
    return 1 << __builtin_ctzll((uintptr_t)tensor->data | VO_USUAL_ALIGN);
}

static inline bool vo_is_well_formed(const visops_tensor *tensor) {
    return tensor->struct_size == sizeof *tensor && tensor->rank >= 0 &&
           tensor->rank <= VISOPS_MAX_RANK;
}

// Checks that each is well formed, and copies them to `operands`.
visops_status vo_gather_tensors(const vo_operator *op, const visops_tensor *const *tensors,
                                int64_t count, const visops_tensor **operands);
bool vo_is_deducible(const vo_operator *op, const vo_field *field);
// Completes and settles a problem, of whose fields the line gave those with a bit in `given`. There
// is a tensor of a valid rank, or NULL, for each operand.
visops_status vo_deduce(vo_problem *problem, uint64_t given, const visops_tensor *const *tensors);
