// Finding an operator's tensors in a checkpoint, before there is a plan.
#pragma once

#include "kernels/operator.h"
#include "visops/checkpoint.h"

// An entry of the checkpoint, or zeros.
typedef struct vo_stored {
    const char *name;
    const visops_tensor *tensor;
} vo_stored;

// Fills in an entry for each operand, unchecked. Fails if one is missing that any plan would need.
visops_status vo_find_module(const vo_operator *op, const visops_checkpoint *checkpoint,
                             const char *prefix, vo_stored stored[VO_MAX_OPERANDS]);
