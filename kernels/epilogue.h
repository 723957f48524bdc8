// The steps around a matrix product. Their vectors have an entry for each column.
#pragma once

#include "kernels/activation.h"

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

// clip(act(sum + bias))
typedef struct vo_epilogue {
    const void *bias; // or NULL
    visops_activation act;
    vo_clip clip;
} vo_epilogue;
