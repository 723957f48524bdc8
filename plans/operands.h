// Checking one of a call's tensors against its operand.
#pragma once

#include "plans/plan.h"

// A call as it is being checked.
typedef struct vo_checked {
    visops_args args;
    int64_t sizes[VO_MAX_LIVE];              // in the order of the plan's range
    vo_problem live;                         // the plan's problem at those
    visops_tensor expected[VO_MAX_OPERANDS]; // and its operands
    const vo_kernel *kernel;                 // at first the plan's for its largest sizes
    vo_call call;
} vo_checked;

static inline const visops_tensor *vo_given(const vo_checked *checked, int index) {
    return index < checked->args.tensor_count ? checked->args.tensors[index] : NULL;
}

// Comes before anything reads the tensor's shape.
visops_status vo_check_rank(const visops_plan *plan, int index, const visops_tensor *given);
// These enter the operand's data in the call. A run's kernel must be able to take it as it lies,
visops_status vo_check_operand(const visops_plan *plan, int index, vo_checked *checked);
// and packing only to copy it.
visops_status vo_check_weight(const visops_plan *plan, int index, vo_checked *checked);
// The output for the call's first operand, whose leading axes it takes if both fold.
visops_tensor vo_output_like_input(const visops_plan *plan, int index, const vo_checked *checked);
