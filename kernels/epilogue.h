// The steps around a matrix product. Their vectors have an entry for each column.
#pragma once

#include "kernels/activation.h"
#include "kernels/addend.h"

// It is rounded to the matrix's dtype before use, so clipping adds no rounding of its own.
typedef struct vo_bound {
    const void *data;
    bool is_f32;    // or else of the matrix's dtype
    bool by_column; // or else one value for all
} vo_bound;

// min(max(x, low), high), which is NaN if any of the three is. Without data, it does nothing.
typedef struct vo_clip {
    vo_bound low, high;
} vo_clip;

static inline vo_bound vo_call_bound(const vo_call *call, int operand) {
    const visops_tensor *tensor = &call->tensors[operand];
    const vo_bound bound = {call->data[operand], tensor->dtype == VISOPS_F32, tensor->shape[0] > 1};
    return bound;
}

// clip(act(sum + bias)), or with a gate act(clip(first)) * clip(second), where both have a bias.
// The gain multiplies that, and the addend joins the sum or the product.
typedef struct vo_epilogue {
    const void *bias; // or NULL
    visops_activation act;
    vo_clip clip;
    // Whether each column has two sums. The weights, the bias and the bounds of all the first ones
    // come before those of the second.
    bool gates;
    visops_add add;
    const void *gain; // or NULL
    vo_repeated_rows addend;
} vo_epilogue;

// Whether the result meets another value, so that it cannot be clipped after its rounding.
VO_INLINE bool vo_epilogue_combines(const vo_epilogue *epilogue) {
    return epilogue->gates || epilogue->add || epilogue->gain;
}
